"""Repeated one-row predictions take a shorter path, which must notice every change."""

import numpy as np
import pytest

import xpnet
from xpnet import layers
from xpnet.errors import DataError

ROW = np.array([[1, 2]], np.float32)


@pytest.fixture
def model(backend):
    model = xpnet.Sequential([xpnet.Input((2,)), layers.Rescaling(1.0), layers.Dense(1)])
    model.compile("sgd", "mse", jit=backend.jit)
    model.set_weights([np.array([[3], [4]]), np.zeros(1)])
    for _ in range(4):
        assert model.predict(ROW).tolist() == [[11]]
    return model


def test_new_values_weights_and_settings_count(model):
    assert model.predict(2 * ROW).tolist() == [[22]]
    model.set_weights([np.array([[1], [1]]), np.zeros(1)])
    assert model.predict(ROW).tolist() == [[3]]
    model.layers[0].scale = 10.0
    assert model.predict(ROW).tolist() == [[30]]
    model.close()
    assert model.predict(ROW).tolist() == [[30]]


def test_values_are_still_checked(model):
    with pytest.raises(DataError, match="row 0, column 1"):
        model.predict(np.array([[1, np.nan]], np.float32))


def test_a_layer_holding_a_constant_array_gives_one_output(backend):
    class Shift(xpnet.Layer):
        def call(self, x):
            return x + xpnet.array_namespace(x).asarray([10.0, 20.0])

    model = xpnet.Sequential([xpnet.Input((2,)), Shift()])
    model.compile("sgd", "mse", jit=backend.jit)
    assert model.evaluate(ROW, [[11, 24]])["loss"] == 2


def test_a_familiar_training_batch_is_still_checked():
    model = xpnet.Sequential([xpnet.Input((2,)), xpnet.layers.Dense(3)])
    model.compile("sgd", "crossentropy")
    x, y = np.ones((4, 2), np.float32), np.array([0, 1, 2, 0])
    for _ in range(3):
        model.train_on_batch(x, y)
    before = model.get_weights()
    with pytest.raises(ValueError, match="holds the label 3 at row 2"):
        model.train_on_batch(x, y + 1)
    with pytest.raises(ValueError, match="holds inf at row 0"):
        model.train_on_batch(x * np.inf, y)
    np.testing.assert_equal(model.get_weights(), before)
