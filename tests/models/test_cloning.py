import numpy as np
import pytest

import xpnet
from xpnet import layers
from xpnet.models import clone_model

X = np.random.default_rng(0).normal(size=(5, 4)).astype("float32")


class Twice(xpnet.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, x):
        return self.inner(self.inner(x))


class Stacked(xpnet.Model):
    def __init__(self, units):
        super().__init__()
        self.first, self.last = layers.Dense(units, "relu"), layers.Dense(2)

    def call(self, x):
        return self.last(self.first(x))


class Wired(xpnet.Model):
    def __init__(self, units):
        x = xpnet.Input((4,))
        super().__init__(x, layers.Dense(units)(x))


class Extended(xpnet.Model):
    """Has methods of its own, but not a constructor."""


def sequential():
    model = xpnet.Sequential([xpnet.Input((4,)), layers.Dense(4), Twice(layers.Dense(4))])
    model.layers[0].activation, model.layers[0].trainable = "tanh", False
    model.layers[1].inner.trainable = False
    model.add(layers.Dense(4))
    model.classes = list("abcd")
    return model


def functional():
    x, shared = xpnet.Input((4,), name="x"), layers.Dense(4, name="shared")
    inner = xpnet.Sequential([shared, layers.BatchNormalization()])
    return Extended({"x": x}, inner(shared(x), training=False) + 2 * x)


def subclassed():
    model = Stacked(3)
    model.predict(X)
    model.first.trainable = False
    return model


@pytest.mark.parametrize("make", [sequential, functional, subclassed, lambda: Wired(3)])
def test_a_clone_has_new_weights_and_computes_the_same_from_the_old(make):
    model = make()
    model.compile("adam", "mse")
    twin = clone_model(model)
    assert (type(twin), twin.name, twin.classes) == (type(model), model.name, model.classes)
    assert twin.optimizer is None
    assert not {*twin.weights} & {*model.weights}
    assert len(twin.trainable_weights) == len(model.trainable_weights)
    assert not np.allclose(twin.predict(X), model.predict(X))
    twin.set_weights(model.get_weights())
    np.testing.assert_array_equal(twin.predict(X), model.predict(X))


def test_clone_function_gets_each_layer_once_and_may_keep_it():
    model, seen = functional(), []
    twin = clone_model(model, clone_function=lambda x: seen.append(x) or x, recursive=True)
    assert [type(x).__name__ for x in seen[:2]] == ["Dense", "BatchNormalization"]
    assert len(set(seen)) == len(seen)
    assert twin.weights == model.weights
    with pytest.raises(ValueError, match="makes its own layers"):
        clone_model(subclassed(), clone_function=lambda x: x)


def test_call_function_adds_layers_on_given_inputs():
    x, new = xpnet.Input((4,)), xpnet.Input((4,), name="new")
    model = xpnet.Model(x, layers.Dense(3)(x))
    twin = clone_model(model, new, lambda x: x, lambda layer, x: layers.ReLU()(layer(x)))
    np.testing.assert_array_equal(twin.predict({"new": X}), model.predict(X).clip(0))
