import numpy as np
import pytest

import xpnet
from xpnet import layers

RNG = np.random.default_rng(0)


def test_alpha_dropout_keeps_the_mean_and_the_variance():
    x, layer = RNG.normal(size=(400, 500)).astype("float32"), layers.AlphaDropout(0.3)
    y = layer(x, training=True)
    assert (y.mean(), y.var()) == pytest.approx((0, 1), abs=0.01)
    dropped = np.median(y[y < -0.9])
    assert (y == dropped).mean() == pytest.approx(0.3, abs=0.01)
    np.testing.assert_array_equal(layer(x), x)


def test_gaussian_dropout_has_the_variance_of_dropout():
    x, layer = np.full((400, 500), 2.0), layers.GaussianDropout(0.2)
    y = layer(x, training=True)
    assert (y.mean(), y.var()) == pytest.approx((2, 4 * 0.2 / 0.8), rel=0.01)
    np.testing.assert_array_equal(layer(x), x)


def test_spectral_normalization_trains_from_the_normalized_kernel(backend):
    dense = layers.Dense(2, use_bias=False)
    model = xpnet.Sequential([xpnet.Input((3,)), layers.SpectralNormalization(dense, 30)])
    model.compile(xpnet.optimizers.SGD(0.1), "mse", jit=backend.jit)
    x, y = RNG.normal(size=(4, 3)), RNG.normal(size=(4, 2))
    dense.kernel.assign(kernel := np.array([[3.0, 1.0], [-2.0, 0.5], [4.0, 0.0]]))
    np.testing.assert_allclose(model.predict(x), x @ kernel, rtol=1e-5)
    for _ in range(2):
        model.train_on_batch(x, y)
        kernel = kernel / np.linalg.norm(kernel, 2)
        kernel -= 0.1 * x.T @ (x @ kernel - y) / 4
        np.testing.assert_allclose(dense.kernel.numpy(), kernel, atol=1e-5)


def test_spectral_normalization_waits_while_the_kernel_is_zero():
    layer = layers.SpectralNormalization(layers.Dense(2, kernel_initializer="zeros"), 5)
    assert not layer(np.eye(2), training=True).any()
    layer.kernel.assign([[4, 0], [0, 1]])
    np.testing.assert_allclose(layer(np.eye(2), training=True), [[1, 0], [0, 0.25]], atol=1e-4)
    with pytest.raises(TypeError, match="`kernel` or `embeddings`"):
        layers.SpectralNormalization(layers.ReLU())(np.eye(2))
