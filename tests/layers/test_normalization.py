import numpy as np
import pytest

import xpnet
from nets import assert_same_weights, compiled
from numerics import run, sample
from xpnet import layers


def training_step(backend, layer):
    return backend.prepare(lambda x: layer(x, training=True))


def test_normalises_with_the_biased_variance_and_tracks_the_unbiased(backend):
    layer, x = layers.BatchNormalization(), np.array([[2], [4], [9]], "float32")
    y = run(backend, lambda x: layer(x, training=True), x)
    np.testing.assert_allclose(y, (x - 5) / np.sqrt(8.666667 + 1e-3), rtol=1e-5)
    np.testing.assert_allclose(layer.get_weights()[2:], [[5], [13]], rtol=1e-5)


def test_statistics_are_a_debiased_average_with_momentum_on_the_old_value(backend):
    layer, batches = layers.BatchNormalization(momentum=0.99), 50 + sample((20, 8, 3))
    step = training_step(backend, layer)
    for batch in batches:
        step(backend.asarray(batch))
    shares = 0.99 ** np.arange(20)[::-1]
    _, _, mean, variance = layer.get_weights()
    np.testing.assert_allclose(mean, np.average(batches.mean(1), 0, shares), rtol=1e-5)
    np.testing.assert_allclose(variance, np.average(batches.var(1, ddof=1), 0, shares), rtol=1e-4)


def test_given_statistics_are_continued_and_not_replaced(backend):
    layer = layers.BatchNormalization(momentum=0.9)
    layer.build((None, 1))
    layer.set_weights([[1], [0], [15], [3]])
    training_step(backend, layer)(backend.float32([[2], [4], [9]]))
    np.testing.assert_allclose(layer.get_weights()[2:], [[14], [4]], rtol=1e-5)


def test_a_large_mean_does_not_swamp_the_variance(backend):
    layer, x = layers.BatchNormalization(), 10_000 + np.array([[-1], [0], [1]], "float32")
    y = run(backend, lambda x: layer(x, training=True), x)
    np.testing.assert_allclose(y, (x - 10_000) / np.sqrt(2 / 3 + 1e-3), atol=2e-3)


def test_a_last_batch_of_one_row_leaves_the_statistics_alone(backend):
    norm = layers.BatchNormalization()
    model = compiled(backend, [xpnet.Input((1,)), norm], "mse")
    history = model.fit([2, 4, 9, 1000], [0, 0, 0, 0], batch_size=3, shuffle=False, verbose=0)
    assert np.isfinite(history.history["loss"]).all()
    np.testing.assert_allclose(norm.get_weights()[2:], [[5], [13]], rtol=1e-5)


def test_a_frozen_layer_uses_its_statistics_and_changes_nothing(backend):
    norm, x = layers.BatchNormalization(), 3 + sample((8, 2))
    model = compiled(backend, [xpnet.Input((2,)), norm, layers.Dense(2)], "mse")
    model.train_on_batch(x, x)
    norm.trainable = False
    before, inference_loss = norm.get_weights(), model.evaluate(2 * x, x)["loss"]
    assert model.train_on_batch(2 * x, x) == pytest.approx(inference_loss, rel=1e-5)
    assert_same_weights(before, norm.get_weights())


def test_weights_are_those_of_keras():
    layer = layers.BatchNormalization(name="norm")
    layer.build((None, 3))
    names = ["norm/gamma", "norm/beta", "norm/moving_mean", "norm/moving_variance"]
    assert [weight.name for weight in layer.weights] == names
    assert [weight.name for weight in layer.trainable_weights] == names[:2]


def test_setting_the_initial_weights_again_starts_the_statistics_afresh(backend):
    layer, x = layers.BatchNormalization(momentum=0.9), backend.float32([[2], [4], [9]])
    layer.build((None, 1))
    initial, step = layer.get_weights(), training_step(backend, layer)
    for _ in range(5):
        step(x)
    layer.set_weights(initial)
    step(x)
    np.testing.assert_allclose(layer.get_weights()[2:], [[5], [13]], rtol=1e-5)
