"""JAX, which by default has no 64-bit numbers."""

import numpy as np
import pytest

import xpnet
from numerics import require
from xpnet import layers

pytestmark = [
    pytest.mark.parametrize("backend", ["jax"], indirect=True),
    pytest.mark.filterwarnings("error::UserWarning"),
]


def test_timestamps_keep_their_digits(backend, tmp_path):
    x = 1.7e9 + np.arange(8.0)[:, None]
    scaler = layers.Normalization()
    scaler.adapt(x)
    model = xpnet.Sequential([xpnet.Input((1,), dtype="float64"), scaler])
    model.save(tmp_path / "model.xpnet")
    loaded = xpnet.load(tmp_path / "model.xpnet", backend=backend.backend)
    for found in (model.predict(x), model(x), loaded.predict(x)):
        np.testing.assert_allclose(found, (x - x.mean()) / x.std(), atol=1e-6)


def test_training_on_timestamps_learns_what_numpy_does(backend):
    x, y = 1.7e9 + np.arange(64.0)[:, None], np.linspace(-1, 1, 64)

    def trained(on):
        xpnet.seed(0)
        with xpnet.use_backend(on):
            (scaler := layers.Normalization()).adapt(x)
            model = xpnet.Sequential([xpnet.Input((1,), dtype="float64"), scaler, layers.Dense(1)])
        model.compile("sgd", "mse")
        return model.fit(x, y, validation_split=0.25, epochs=2, verbose=0).history["val_loss"]

    np.testing.assert_allclose(trained(backend.backend), trained("numpy"), 1e-4)


def test_variables_keep_64_bits_and_jax_keeps_its_setting(backend):
    count = xpnet.Variable(np.int64([2**40]), backend=backend.backend)
    time = xpnet.Variable(np.float64([1.7e9]), backend=backend.backend)
    xpnet.jit(lambda: (count.assign(count + 1), time.assign(time + 0.25)))()
    count.assign(count + 1)
    time.assign(time + 0.25)
    assert (count.numpy().tolist(), time.numpy().tolist()) == ([2**40 + 2], [1.7e9 + 0.5])
    assert require("jax.numpy").zeros(1).dtype == np.float32


def test_functions_of_real_arrays_keep_64_bits(backend):
    x = backend.asarray(1.7e9 + np.arange(3.0))
    np.testing.assert_allclose(xpnet.ops.softmax(x), np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum())
    assert xpnet.ops.sigmoid(x).dtype == np.float64
    pixels = backend.asarray(np.full(2**25, 255, "uint8"))
    assert xpnet.array_namespace(pixels).sum(pixels).item() == 255 * 2**25
