"""The expected orders are those that Keras 3 gives for the same code."""

import xpnet
from xpnet import layers


def test_layers_are_listed_as_keras_lists_them():
    x = xpnet.Input((3,), name="x")
    shortcut, shared = layers.Dense(3, name="shortcut")(x), layers.Dense(3, name="shared")
    branch = layers.Dense(3, name="second")(layers.Dense(3, name="first")(x))
    joined = layers.Add(name="join")([branch, shortcut])
    z, a = layers.Dense(1, name="z")(shared(shared(joined))), layers.Dense(1, name="a")(joined)
    model = xpnet.Model(x, {"z": z, "a": a})
    expected = ["x", "first", "second", "shortcut", "join", "shared", "a", "z"]
    assert [layer.name for layer in model.layers] == expected
    kernels = [f"{name}/kernel" for name in expected if name not in ("x", "join")]
    assert [weight.name for weight in model.weights[::2]] == kernels


def test_a_layers_trainable_weights_come_first():
    layer = xpnet.Layer()
    counter, gain, bias = (layer.add_weight(trainable=flag) for flag in (False, True, True))
    layer.trainable = False
    assert layer.weights == [gain, bias, counter]
