import numpy as np
import pytest

import xpnet
from nets import assert_same_weights, blobs, classifier, echo
from xpnet.callbacks import EarlyStopping, LambdaCallback
from xpnet.optimizers import SGD


def halving(backend):
    """A model whose bias goes 8, 4, 2, 1 as it trains on zeros, a row at a time."""
    model = echo(backend, 1, loss="mse", optimizer=SGD(0.25, use_ema=True, ema_momentum=0.9))
    model.set_weights([np.ones((1, 1)), np.array([8])])
    return model


def train(model, steps=1, **options):
    return model.fit([0.0] * steps, [0.0] * steps, batch_size=1, verbose=0, **options).history


def bias(model):
    return model.predict([0.0]).item()


def average(*values):
    return np.average(values, weights=0.9 ** np.arange(len(values))[::-1])


def test_scores_use_averages_without_the_initial_weights_and_training_goes_on(backend):
    model = halving(backend)
    history = train(model, epochs=3, validation_data=([0.0], [0.0]))
    assert history["loss"] == [64, 16, 4]
    assert np.sqrt(history["val_loss"]) == pytest.approx([4, average(4, 2), average(4, 2, 1)])
    assert model.evaluate([0.0], [0.0])["loss"] == history["val_loss"][-1]
    model.close()
    model.set_weights(model.get_weights())
    assert train(model)["loss"] == [1]
    assert model.train_on_batch([0.0], [0.0]) == 0.25
    assert bias(model) == pytest.approx(average(4, 2, 1, 0.5, 0.25))


def test_assigned_weights_are_trained_on_and_averaged_afresh(backend):
    model = halving(backend)
    train(model, 3)
    model.set_weights([np.ones((1, 1)), np.array([-40])])
    train(model, 2)
    assert bias(model) == pytest.approx(average(-20, -10))


def test_turning_averaging_off_continues_from_the_averages(backend):
    model = halving(backend)
    train(model, 2)
    model.optimizer.use_ema = False
    train(model)
    assert bias(model) == pytest.approx(average(4, 2) / 2)
    model.optimizer.use_ema = True
    train(model)
    assert bias(model) == pytest.approx(average(4, 2) / 4)


def test_an_interrupted_fit_leaves_the_averages(backend):
    def interrupt(batch, logs):
        if batch == 1:
            raise KeyboardInterrupt

    model = halving(backend)
    with pytest.raises(KeyboardInterrupt):
        train(model, 5, callbacks=[LambdaCallback(on_train_batch_end=interrupt)])
    assert bias(model) == pytest.approx(average(4, 2))
    assert train(model)["loss"] == [4]


def test_the_best_weights_are_the_averages_that_were_validated(backend):
    model, stop = halving(backend), EarlyStopping(patience=9, restore_best_weights=True)
    train(model, epochs=5, validation_data=([0.0], [3.0]), callbacks=[stop])
    assert bias(model) == pytest.approx(average(4, 2))


def test_a_layer_frozen_after_training_keeps_its_averages(backend):
    model = classifier(backend)
    model.optimizer.use_ema = True
    model.fit(*blobs(), batch_size=30, verbose=0)
    first = model.layers[0]
    first.trainable, before, during = False, first.get_weights(), []
    watch = LambdaCallback(on_train_batch_end=lambda *_: during.append(first.get_weights()))
    model.fit(*blobs(), batch_size=30, callbacks=[watch], verbose=0)
    assert_same_weights(before, during[0])
    assert_same_weights(before, first.get_weights())


def test_averaging_that_is_switched_off_and_on_starts_afresh(backend):
    dense = xpnet.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = xpnet.Sequential([xpnet.Input((1,)), dense])
    optimizer = SGD(1, use_ema=True, ema_momentum=0.5)
    model.compile(optimizer, lambda y_true, y_pred: -y_pred, jit=backend.jit)
    seen = []
    for optimizer.use_ema in (True, True, False, True):  # Each step adds 1.
        model.train_on_batch(np.ones((1, 1)), np.ones(1))
        seen.append(model.get_weights()[0].item())
    assert seen == pytest.approx([1, 5 / 3, 8 / 3, 11 / 3])
