import json

import numpy as np
import pytest

import xpnet
from xpnet import layers, ops

X = np.random.default_rng(0).normal(size=(5, 4)).astype("float32")


class Shifted(xpnet.Layer):
    def __init__(self, by):
        super().__init__()
        self.by = by

    def call(self, x, times=1):
        return x + self.by * times

    def get_config(self):
        return {"by": self.by}


class Headed(xpnet.Model):
    def __init__(self, units):
        super().__init__()
        self.head = layers.Dense(units)

    def call(self, x):
        return self.head(x)

    def get_config(self):
        return {"units": self.head.units}


class Twice(xpnet.Layer):
    def __init__(self, inner, **options):
        super().__init__(**options)
        self.inner = inner

    def call(self, x):
        return self.inner(self.inner(x))


def sequential():
    frozen = layers.Dense(4, "tanh", trainable=False)
    return xpnet.Sequential([xpnet.Input((4,)), frozen, Shifted(2), Twice(layers.Dense(4))])


def functional():
    x, shared = xpnet.Input((4,), name="x"), layers.Dense(4)
    y = Shifted(1)(shared(shared(sequential()(x))), times=3)
    return xpnet.Model(x, {"mean": ops.mean(y[:, 1:] * 2, axis=1), "head": Headed(2)(y)})


@pytest.mark.parametrize("make", [sequential, functional, lambda: xpnet.Sequential([Headed(2)])])
def test_a_config_makes_the_same_model_with_new_weights(make):
    model = make()
    twin = type(model).from_config(model.get_config())
    wanted, _ = model(X), twin(X)
    assert not np.array_equal(twin.get_weights()[0], model.get_weights()[0])
    assert not {*twin.weights} & {*model.weights}
    assert [each.name for each in twin.layers] == [each.name for each in model.layers]
    assert len(twin.trainable_weights) == len(model.trainable_weights)
    twin.set_weights(model.get_weights())
    np.testing.assert_equal(twin(X), wanted)


def test_a_config_of_plain_layers_passes_through_json():
    a, b = xpnet.Input((4,), name="a"), xpnet.Input((), dtype="int32", name="b")
    model = xpnet.Model([a, b], layers.add([layers.Dense(2)(a), layers.Embedding(5, 2)(b)]))
    twin = xpnet.Model.from_config(json.loads(json.dumps(model.get_config())))
    twin.set_weights(model.get_weights())
    data = {"a": X, "b": np.arange(5)}
    np.testing.assert_array_equal(twin(data), model(data))


def test_custom_objects_choose_the_class():
    class Other(Shifted):
        pass

    twin = xpnet.Sequential.from_config(sequential().get_config(), {"Shifted": Other})
    assert type(twin.layers[1]) is Other


def test_a_config_of_the_other_kind_is_refused():
    with pytest.raises(ValueError, match=r"Sequential\.from_config"):
        xpnet.Model.from_config(sequential().get_config())
    with pytest.raises(ValueError, match=r"Model\.from_config"):
        xpnet.Sequential.from_config(functional().get_config())
