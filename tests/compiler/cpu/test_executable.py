"""Work that is kept between calls, and steps that run side by side."""

import numpy as np
import pytest

import xpnet
from xpnet import layers

RNG = np.random.default_rng(0)


def by_hand(model, x):
    kernel, bias, gamma, beta, mean, variance = (w.astype(float) for w in model.get_weights())
    return (x @ kernel + bias - mean) * gamma / np.sqrt(variance + 1e-3) + beta


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setenv("XPNET_THREADS", "3")
    made = xpnet.Sequential([xpnet.Input((301,)), layers.Dense(270), layers.BatchNormalization()])
    made.compile(xpnet.optimizers.SGD(0.1), "mse", jit=True)
    return made


@pytest.mark.parametrize("rows", [1, 3, 2001])
def test_packed_weights_follow_every_kind_of_change(model, rows):
    x, batch = RNG.normal(size=(rows, 301)), (RNG.normal(size=(9, 301)), RNG.normal(size=(9, 270)))
    kernel = model.layers[0].kernel
    changes = [
        lambda: None,
        lambda: model.train_on_batch(*batch),
        lambda: model.fit(*batch, verbose=0),
        lambda: model.set_weights([1.5 * weight for weight in model.get_weights()]),
        lambda: kernel.assign(-kernel.value),
        xpnet.jit(lambda: kernel.assign(kernel * 2), compile=True),
        xpnet.jit(lambda: kernel.assign(kernel * 2), compile=False),
    ]
    for change in changes * 2:
        change()
        for _ in range(2):
            expected = by_hand(model, x)
            np.testing.assert_allclose(model.predict(x), expected, atol=1e-5 * abs(expected).max())


def test_work_on_weights_is_not_kept_if_it_is_fused_with_work_on_inputs():
    first, second, x = (RNG.normal(size=(40, 40)) for _ in range(3))
    a, b = xpnet.Variable(first), xpnet.Variable(second)

    def formula(a, b, x):
        xp = xpnet.array_namespace(x)
        squashed = xp.tanh(a)  # Its kernel also fills half of an array that holds x.
        return xp.concat([squashed, x]) @ (squashed @ b)

    compiled = xpnet.jit(lambda x: formula(a.value, b.value, x), compile=True)
    for scale in (1, 2):
        a.assign(scale * first)
        np.testing.assert_allclose(compiled(x), formula(scale * first, second, x), atol=1e-4)


def test_steps_side_by_side_give_each_row_its_own_result(model):
    x = RNG.normal(size=(1003, 301)).astype(np.float32)
    for _ in range(3):  # Calls grow longer.
        np.testing.assert_allclose(model.predict(x, batch_size=8), by_hand(model, x), atol=2e-5)
        np.testing.assert_allclose(model.predict(x[7::3]), by_hand(model, x[7::3]), atol=2e-5)


@pytest.mark.parametrize("features", [700, 701])
def test_a_product_in_two_halves_trains_as_calculus_says(features):
    x, y = RNG.normal(size=(40, features)), RNG.normal(size=(40, 100))
    model = xpnet.Sequential([xpnet.Input((features,)), layers.Dense(100, use_bias=False)])
    model.compile(xpnet.optimizers.SGD(1.0), "mse", jit=True)
    (kernel,) = model.get_weights()
    error = x @ kernel - y
    assert model.train_on_batch(x, y) == pytest.approx(np.mean(error**2), rel=1e-5)
    np.testing.assert_allclose(model.get_weights()[0], kernel - 2 * x.T @ error / y.size, atol=1e-6)


def test_training_steps_never_run_side_by_side(monkeypatch):
    # On a busy machine one thread may take every lane in order, so the weights need not tell.
    monkeypatch.delattr("xpnet.compiler.cpu.workspace.Workspace.side_by_side")
    monkeypatch.setenv("XPNET_THREADS", "3")
    x, y = RNG.normal(size=(9600, 64)), RNG.normal(size=(9600, 32))
    model = xpnet.Sequential([xpnet.Input((64,)), layers.Dense(32, use_bias=False)])
    model.compile(xpnet.optimizers.SGD(0.1), "mse", jit=True)
    (kernel,) = model.get_weights()
    model.fit(x, y, batch_size=16, shuffle=False, verbose=0)
    for rows, wanted in zip(np.split(x, 600), np.split(y, 600), strict=True):
        kernel = kernel - 0.2 * rows.T @ (rows @ kernel - wanted) / wanted.size
    np.testing.assert_allclose(model.get_weights()[0], kernel, atol=1e-5)
