import copy
import pickle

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


def drifting(backend, norm, **options):
    """A model whose first bias grows by 1 in each update, and with it the mean that `norm` sees."""
    x = xpnet.Input((1,))
    shifted = xpnet.layers.Dense(1, kernel_initializer="zeros")(x)
    model = xpnet.Model(x, [shifted, norm(shifted)])
    optimizer = SGD(1, use_ema=True, ema_momentum=0.9, **options)
    model.compile(optimizer, lambda y_true, y_pred: -y_pred, loss_weights=[1, 0], jit=backend.jit)
    return model


X = np.zeros((2, 1), "float32")


def by_fit(model, steps, **options):
    rows = np.zeros((steps, 1))
    model.fit(rows, [rows, rows], batch_size=2, epochs=2, verbose=0, **options)


def by_source(model, steps):
    model.fit([(X, [X, X])] * steps, verbose=0)


def by_batches(model, steps):
    for _ in range(steps):
        model.train_on_batch(X, [X, X])


def by_own_loop(model, steps, prepare=lambda step: step):
    def step(x):
        def loss():
            return -xpnet.array_namespace().mean(model(x, training=True)[0])

        weights = model.trainable_weights
        model.optimizer.apply(xpnet.grad(loss, wrt=weights)(), weights)

    step = prepare(step)
    step(model.backend.asarray(X))  # Any trace is made before the optimizer knows the model.
    with model.optimizer.training(model):
        for _ in range(steps):
            step(model.backend.asarray(X))


def by_compiled_loop(model, steps):
    by_own_loop(model, steps, xpnet.jit)


def lag(model):
    """How far the mean is behind the bias. Each batch saw the bias of one update earlier."""
    return (model.get_weights()[1] - model.get_weights()[-2]).item()


@pytest.mark.parametrize("momentum", [0, 0.8, 0.9])
@pytest.mark.parametrize("train", [by_fit, by_source, by_batches, by_own_loop, by_compiled_loop])
def test_batch_statistics_are_as_old_as_the_averaged_weights(backend, train, momentum):
    model = drifting(backend, xpnet.layers.BatchNormalization(momentum=momentum))
    train(model, 80)
    assert lag(model) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("steps", [10, 40, 160])
def test_slow_batch_statistics_are_not_made_older_in_a_short_run(backend, steps):
    model = drifting(backend, xpnet.layers.BatchNormalization(momentum=0.95))
    model.optimizer.ema_momentum = 0.995
    by_fit(model, steps)
    assert lag(model) == pytest.approx(1, abs=0.15 * steps)


def test_batch_statistics_count_their_age_in_updates(backend):
    norm = xpnet.layers.BatchNormalization(momentum=0.9)
    by_fit(model := drifting(backend, norm, gradient_accumulation_steps=4), 320)
    assert lag(model) == pytest.approx(1, abs=0.5)


def test_what_a_users_layer_tracks_is_averaged_but_not_its_state_or_its_masks(backend):
    class Centre(xpnet.Layer):
        def build(self, input_shape):
            self.mean = self.add_weight((), "zeros", trainable=False)
            self.mask = xpnet.Variable(-np.inf, trainable=False)
            self.calls = self.add_state()

        def call(self, x, training=False):
            if training:
                self.mean.assign(xpnet.array_namespace(x).mean(x))
                self.calls.assign(self.calls.value + 1)
            return x - self.mean.value

    by_fit(drifting(backend, centre := Centre()), 4)
    found = [each.numpy() for each in (centre.mean, centre.mask, centre.calls)]
    assert found == pytest.approx([average(0, 1, 2, 3), -np.inf, 4])


def test_frozen_statistics_stay_as_they_are(backend):
    by_fit(model := drifting(backend, norm := xpnet.layers.BatchNormalization(momentum=0)), 4)
    norm.trainable, before, during = False, norm.get_weights(), []
    watch = LambdaCallback(on_train_batch_end=lambda *_: during.append(norm.get_weights()))
    by_fit(model, 4, callbacks=[watch])
    assert_same_weights(before, during[0])
    assert_same_weights(before, norm.get_weights())


@pytest.mark.parametrize("how", ["file", "pickle", "copy", "state"])
def test_averaged_statistics_resume_exactly(backend, tmp_path, how):
    def fit(model):
        model.fit(*blobs(), batch_size=30, epochs=2, verbose=0)
        return model

    def fresh():
        model = classifier(backend)
        model.optimizer.use_ema, model.layers[1].momentum = True, 0.5
        return model

    model = fit(fresh())
    if how == "file":
        model.save(tmp_path / "model.xpnet")
        twin = xpnet.load(tmp_path / "model.xpnet")
    elif how == "state":
        (twin := fresh()).set_state(model.get_state())
    else:
        twin = copy.deepcopy(model) if how == "copy" else pickle.loads(pickle.dumps(model))
    assert_same_weights(fit(model).get_weights(), fit(twin.to(model.backend)).get_weights())


def test_averaged_weights_classify_images_as_well_as_with_statistics_computed_anew():
    data = xpnet.datasets.load("fashion-sample")
    x, y, test = data.x_train[:1600], data.y_train[:1600], (data.x_test, data.y_test)
    stack = [xpnet.layers.Rescaling(1 / 255), xpnet.layers.Flatten()]
    for _ in range(3):
        stack += [xpnet.layers.Dense(32, "relu"), xpnet.layers.BatchNormalization(momentum=0.9)]
    model = xpnet.Sequential([*stack, xpnet.layers.Dense(10)])
    optimizer = xpnet.optimizers.Adam(0.01, use_ema=True, ema_momentum=0.999)
    model.compile(optimizer, "crossentropy", ["accuracy"])
    history = model.fit(x, y, epochs=10, validation_data=test, verbose=0).history
    for layer in stack[3::2]:
        layer.momentum = 0
    model(x, training=True)
    assert history["val_accuracy"][-1] > model.evaluate(*test)["accuracy"] - 0.02 > 0.75


def test_a_weight_that_the_step_only_reads_is_not_averaged(backend):
    class Pruned(xpnet.Layer):
        def build(self, input_shape):
            self.kernel = self.add_weight((2, 1), "ones")
            self.mask = self.add_weight((2, 1), "ones", trainable=False)

        def call(self, x):
            return x @ (self.kernel.value * self.mask.value)

    model = xpnet.Sequential([xpnet.Input((2,)), layer := Pruned()])
    model.compile(xpnet.optimizers.SGD(0.1, use_ema=True), "mse", jit=backend.jit)
    prune = xpnet.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: batch == 2 and layer.mask.assign([[1], [0]])
    )
    model.fit(np.ones((5, 2)), np.zeros(5), 1, callbacks=prune, verbose=0)
    assert layer.mask.numpy().tolist() == [[1], [0]]
    assert model.optimizer.get_state([layer.mask])["weights"] == [None]
