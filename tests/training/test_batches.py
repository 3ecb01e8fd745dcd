"""Code that compares the rows of a batch gets the batches that were asked for, and no padding."""

import numpy as np
import pytest

import xpnet
from nets import compiled, echo
from numerics import sample
from xpnet import layers, ops

X = sample((100, 4))


def contrastive(y_true, z):
    return -xpnet.array_namespace(z).linalg.diagonal(ops.log_softmax(z @ z.mT))


def contrastive_in_numpy(z):
    products = z @ z.T
    return np.log(np.exp(products).sum(axis=1)) - np.diag(products)


class Centred(xpnet.losses.Loss):
    def call(self, y_true, z):
        return (z - xpnet.array_namespace(z).mean(z, axis=0)) ** 2


LOSSES = {
    "pairs": (contrastive, contrastive_in_numpy),
    "a class": (Centred(), lambda z: ((z - z.mean(axis=0)) ** 2).mean(axis=1)),
    "the count": (lambda y, z: z * z * z.shape[0], lambda z: (z * z).mean(axis=1) * len(z)),
    "neighbours": (
        lambda y, z: z * xpnet.array_namespace(z).roll(z, 1, axis=0),
        lambda z: (z * np.roll(z, 1, axis=0)).mean(axis=1),
    ),
    "a transpose": (
        lambda y, z: xpnet.array_namespace(z).reshape(z.mT, z.shape) * z,
        lambda z: (z.T.reshape(z.shape) * z).mean(axis=1),
    ),
    "a lookup": (
        lambda y, z: z * z[xpnet.array_namespace(z).arange(z.shape[0]) // 2, ...],
        lambda z: (z * z[np.arange(len(z)) // 2]).mean(axis=1),
    ),
    "running sums": (
        lambda y, z: xpnet.array_namespace(z).cumulative_sum(z * z, axis=0),
        lambda z: np.cumsum(z * z, axis=0).mean(axis=1),
    ),
}


def by_batch(function, size):
    return np.concatenate([function(X[i : i + size].astype(float)) for i in range(0, 100, size)])


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_sees_the_same_batches_in_training_and_validation(backend, name):
    loss, reference = LOSSES[name]
    model = echo(backend, 4, loss=loss, optimizer=xpnet.optimizers.SGD(0.0))
    logs = model.fit(X, X, 40, shuffle=False, validation_data=(X, X), verbose=0).history
    expected = pytest.approx([by_batch(reference, 40).mean()], rel=1e-4)
    assert (logs["loss"], logs["val_loss"]) == (expected, expected)


def test_each_way_to_score_has_its_own_batches(backend):
    model = echo(backend, 4, loss=contrastive, optimizer=xpnet.optimizers.SGD(0.0))
    source = [(X[:70], X[:70]), (X[70:], X[70:])]
    fitted = model.fit(X, X, validation_data=(X, X), validation_batch_size=9, verbose=0)
    found = {
        32: model.evaluate(X, X)["loss"],
        50: model.evaluate(X, X, batch_size=50)["loss"],
        70: model.evaluate(source)["loss"],
        100: model.test_on_batch(X, X),
        9: fitted.history["val_loss"][0],
    }
    expected = {size: by_batch(contrastive_in_numpy, size).mean() for size in found}
    assert found == pytest.approx(expected, rel=1e-4)


def centred(z):
    return z - xpnet.array_namespace(z).mean(z, axis=0)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: layers.Lambda(centred),
        lambda: layers.Activation(centred),
        lambda: layers.Lambda(lambda z: z - ops.batch_mean(z)),
    ],
)
def test_a_layer_predicts_without_padding(backend, layer):
    model = compiled(backend, [xpnet.Input((4,)), layer()], "mse")
    for _ in range(2):  # The second call may take the fast path.
        np.testing.assert_allclose(model.predict(X[:5]), X[:5] - X[:5].mean(axis=0), atol=1e-5)
        np.testing.assert_allclose(model.predict(X), by_batch(centred, 32), atol=1e-5)
        np.testing.assert_allclose(model.predict_on_batch(X), by_batch(centred, 100), atol=1e-5)


def test_batch_normalization_that_is_always_in_training(backend):
    x = xpnet.Input((4,))
    model = xpnet.Model(x, layers.BatchNormalization(epsilon=1e-9)(x, training=True))
    expected = (X[:5] - X[:5].mean(axis=0)) / X[:5].std(axis=0)
    np.testing.assert_allclose(model.predict(X[:5]), expected, atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda z: 2 * z,
        lambda z: 2 * z + np.zeros(z.shape, "float32"),
        lambda z: 2 * z + 1e-9 * xpnet.random.normal(z.shape),
        lambda z: 2 * xpnet.array_namespace(z).take(z, np.arange(4), axis=1),
    ],
)
def test_code_that_keeps_rows_apart_still_shares_its_programs(backend, monkeypatch, function):
    model = compiled(backend, [xpnet.Input((4,)), layers.Lambda(function)], "mse")
    model.predict(X[:60])
    monkeypatch.delattr("xpnet.compiled.build_program")
    for rows in (17, 33, 59):
        np.testing.assert_allclose(model.predict(X[:rows]), 2 * X[:rows], atol=1e-6)


def test_rows_come_in_the_order_that_they_are_named(backend):
    (found,) = echo(backend, 4, loss="mse").layer_outputs(X[:4], rows=[3, 1, 0, 2]).values()
    np.testing.assert_allclose(found, X[[3, 1, 0, 2]], rtol=1e-6)
