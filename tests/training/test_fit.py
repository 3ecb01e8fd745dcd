import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xpnet
from nets import assert_same_weights, blobs, classifier, compiled, echo
from numerics import require, sample
from xpnet import layers
from xpnet.callbacks import Callback
from xpnet.errors import DivergenceError
from xpnet.optimizers import SGD
from xpnet.testing import BACKENDS, OTHER_BACKENDS
from xpnet.training import batches
from xpnet.training.step import RunningSums

X, Y = blobs()


def row_is_the_loss(y_true, y_pred):
    return y_pred


def test_epochs_with_a_short_last_batch_track_torch(backend):
    torch, x = require("torch"), X[::4]
    model = compiled(
        backend, [layers.Dense(5, "tanh", input_dim=4), layers.Dense(3)], optimizer=SGD(0.1, 0.9)
    )
    w1, b1, w2, b2 = weights = [torch.tensor(w, requires_grad=True) for w in model.get_weights()]
    optimizer, expected = torch.optim.SGD(weights, 0.1, 0.9), np.zeros(3)
    for epoch in range(3):
        for batch, labels in zip(*(torch.tensor(a).split(10) for a in (x, Y[::4])), strict=True):
            loss = torch.nn.functional.cross_entropy((batch @ w1 + b1).tanh() @ w2 + b2, labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            expected[epoch] += loss.item() * len(batch) / len(x)
    history = model.fit(x, Y[::4], epochs=3, batch_size=10, shuffle=False, verbose=0)
    assert (history.epoch, model.optimizer.iterations) == ([0, 1, 2], 9)
    np.testing.assert_allclose(history.history["loss"], expected, rtol=1e-5)
    for ours, theirs in zip(model.get_weights(), weights, strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)


@pytest.mark.parametrize("backend", BACKENDS + OTHER_BACKENDS, indirect=True)
def test_a_seed_gives_the_same_cnn_training_on_every_library(backend):
    x, y = sample((24, 6, 5, 2), "uint8"), np.arange(24) % 3

    def train(where, jit):
        xpnet.seed(3)
        stack = [
            layers.Rescaling(1 / 255),
            layers.Conv2D(4, 3, padding="same", use_bias=False),
            layers.BatchNormalization(),
            layers.Activation("relu"),
            layers.MaxPooling2D(),
            layers.Dropout(0.3),
            layers.Flatten(),
            layers.Dense(3, "softmax"),
        ]
        model = xpnet.Sequential(stack, backend=where)
        # With its usual epsilon, Adam would hide a gradient of the wrong size.
        model.compile(xpnet.optimizers.Adam(0.01, epsilon=0.01), "crossentropy", ["accuracy"], jit)
        data = map(xpnet.get_backend(where).asarray, (x, y.astype("int32")))
        history = model.fit(*data, epochs=4, batch_size=8, validation_split=1 / 3, verbose=0)
        return list(history.history.values()), model.predict_proba(x)

    actual, expected = train(backend.backend, backend.jit), train("numpy", False)
    assert actual[0][0][-1] < actual[0][0][0]
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-4)
    np.testing.assert_allclose(actual[1], expected[1], atol=1e-4)


def test_results_do_not_depend_on_how_the_work_is_sliced(backend, monkeypatch):
    def train(calls):
        xpnet.seed(1)
        model = classifier(backend)
        losses = [model.fit(X, Y, epochs=n, batch_size=9, verbose=0).history["loss"] for n in calls]
        return [np.concatenate(losses), *model.get_weights()]

    whole = train([3])
    monkeypatch.setattr(batches, "_CALL_SECONDS", 0)
    assert_same_weights(whole, train([1, 2]))


def test_each_epoch_shuffles_every_row_anew(backend):
    model, means = echo(backend, 1, loss=row_is_the_loss, optimizer=SGD(0)), []

    class Record(Callback):
        def on_train_batch_end(self, batch, logs):
            means.append(logs["loss"] * (batch + 1))

    model.fit(np.arange(12), np.zeros(12), epochs=2, batch_size=1, callbacks=[Record()], verbose=0)
    first, second = np.diff(np.reshape(means, (2, 12)), prepend=0).round().tolist()
    assert sorted(first) == sorted(second) == list(range(12)) != first != second


@pytest.mark.parametrize("batch_size", [1, 4, 5, 100])
def test_means_are_over_rows_whatever_the_batch_size(backend, batch_size):
    model, x = echo(backend, 1, loss=row_is_the_loss, optimizer=SGD(0)), [1, 1, 1, 1, 11]
    assert model.evaluate(x, x, batch_size) == (3,)
    assert model.fit(x, x, batch_size=batch_size, verbose=0).history == {"loss": [3]}


def test_totals_stay_exact_past_the_precision_of_float32(backend):
    totals = RunningSums(1)
    totals.reset(backend.backend)
    add = backend.prepare(totals.add)
    for value in [2.0**24, *[1] * 50]:
        add(backend.float32([value]))
    assert totals.sums.numpy().item() == 2**24 + 50


@pytest.mark.parametrize(
    "y", [Y, np.eye(3)[Y], np.array(list("abc"))[Y]], ids=["int", "hot", "text"]
)
def test_validation_split_is_stratified_fixed_and_never_trained_on(backend, y):
    def share_of(unit):
        def share(y_true, y_pred):
            return y_true == unit if y_true.ndim == 1 else y_true[:, unit]

        share.__name__ = f"share_{unit}"
        return share

    def row(y_true, y_pred):
        return y_pred[:, 0]

    model = echo(backend, 3, optimizer=SGD(0), metrics=[share_of(0), share_of(2), row])
    x = np.arange(90)[:, None] * np.ones(3)
    first, again = (
        model.fit(x, y, epochs=2, validation_split=0.2, verbose=0).history for _ in "ab"
    )
    assert first["val_share_0"] == first["val_share_2"] == [6 / 18] * 2
    assert first["val_row"] == again["val_row"] == first["val_row"][::-1]
    assert 72 * first["row"][0] + 18 * first["val_row"][0] == pytest.approx(sum(range(90)))


def test_a_tail_split_validates_on_the_last_rows(backend):
    model, x = echo(backend, 1, loss=row_is_the_loss, optimizer=SGD(0)), np.arange(10)
    history = model.fit(x, x, validation_split=0.2, split="tail", verbose=0)
    assert history.history == {"loss": [3.5], "val_loss": [8.5]}


def test_validation_scores_are_those_of_evaluate(backend):
    model = classifier(backend)
    history = model.fit(X, Y, batch_size=45, validation_data=(X[::2], Y[::2]), verbose=0).history
    assert list(history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert (history["val_loss"][0], history["val_accuracy"][0]) == model.evaluate(X[::2], Y[::2])


def test_the_next_step_obeys_a_new_rate_and_freezing(backend):
    first, second = layers.Dense(4), layers.Dense(3)
    model = compiled(backend, [xpnet.Input((4,)), first, second], optimizer="adamw")

    def changed():
        before = [layer.kernel.numpy() for layer in (first, second)]
        model.train_on_batch(X, Y)
        return [
            (layer.kernel.numpy() != old).any()
            for layer, old in zip(model.layers, before, strict=True)
        ]

    assert changed() == [True, True]
    model.optimizer.learning_rate = 0
    assert changed() == [False, False]
    model.optimizer.learning_rate, first.trainable = 0.01, False
    assert changed() == [False, True]
    first.trainable = True
    assert changed() == [True, True]


def test_a_model_with_nothing_to_train_warns(backend):
    with pytest.warns(UserWarning, match="no trainable weights"):
        echo(backend, 1, loss="mse", trainable=False).fit([1], [2], verbose=0)


def test_targets_that_the_last_activation_cannot_reach_warn(backend):
    with pytest.warns(UserWarning, match="-2 to 3.*only gives 0 to inf"):
        echo(backend, 1, "relu", "mse").fit([1, 2], [-2, 3], verbose=0)


@pytest.mark.parametrize("bad", [-1, 0])
def test_a_loss_that_stops_being_finite_is_reported_with_its_step(backend, bad):
    def log_of_target(y_true, y_pred):
        return y_pred + xpnet.array_namespace(y_pred).log(y_true)

    y = np.ones(40)
    y[13] = bad
    with pytest.raises(DivergenceError, match=r"Epoch 1/3.*step 7\b"):
        echo(backend, 1, loss=log_of_target).fit(y, y, epochs=3, batch_size=2, shuffle=False)


def test_ctrl_c_leaves_a_usable_model(backend, monkeypatch):
    model, finished = classifier(backend), batches.Pace.finished

    def interrupt_in_the_second_epoch(pace, steps, results):
        finished(pace, steps)
        if model.optimizer.iterations > 10:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(batches.Pace, "finished", interrupt_in_the_second_epoch)
        model.fit(X, Y, epochs=1000, batch_size=9, verbose=0)
    assert model.history.epoch == [0]
    model.fit(X, Y, epochs=3, batch_size=9, verbose=0)
    assert model.evaluate(X, Y)["accuracy"] > 0.95


def test_calls_are_sized_to_a_tenth_of_a_second(monkeypatch):
    now, sizes = [0.0], []
    monkeypatch.setattr(batches.time, "perf_counter", lambda: now[0])
    program = Callback()  # Any object can stand for one.
    for step_seconds in [2**-12] * 4 + [2**-4, 4, 4]:
        pace = batches.Pace(program)
        now[0] += pace.steps * step_seconds
        pace.finished(pace.steps)
        sizes.append(pace.steps)
    assert sizes == [1, 32, 409, 409, 409, 1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 3}, "epoch"),
        ({"epochs": 2.5}, "epochs"),
        ({"batch_size": 0}, "batch_size"),
        ({"shuffle": "batch"}, "shuffle"),
        ({"verbose": 3}, "verbose"),
        ({"validation_split": 1}, "validation_split"),
        ({"validation_split": 0.1, "split": "last"}, "split"),
        ({"validation_split": 0.1, "validation_data": (X, Y)}, "not both"),
        ({"validation_data": X}, "pair"),
        ({"callbacks": [print]}, "Callback"),
    ],
)
def test_bad_options_are_refused(options, message):
    model = xpnet.Sequential([layers.Dense(3, input_dim=4)])
    with pytest.raises(ValueError, match="compile"):
        model.fit(X, Y)
    model.compile("sgd", "crossentropy")
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X, Y, **options)
    assert model.optimizer.iterations == 0


def test_a_last_step_that_ruins_the_weights_is_reported(backend):
    def distance(y_true, y_pred):  # At 0 it is finite, and its gradient is not.
        return xpnet.array_namespace(y_pred).sqrt((y_pred - y_true) * (y_pred - y_true))

    with pytest.raises(DivergenceError, match=r"NaN or infinity in the weight '.*/kernel'"):
        echo(backend, 1, loss=distance).fit([[1]], [1], verbose=0)


def test_every_model_holds_out_the_same_rows(backend):
    def held_mean(seed):
        xpnet.seed(seed)
        model = echo(backend, 1, loss=row_is_the_loss, optimizer=SGD(0.0))
        return model.fit(X[:, 0], X[:, 0], validation_split=0.2, verbose=0).history["val_loss"]

    assert held_mean(1) == held_mean(2)


def test_threads_that_train_one_model_take_turns(backend):
    model, x = echo(backend, 1, loss=row_is_the_loss, optimizer=SGD(0.0)), np.ones((200, 1))

    class Slow(Callback):
        def on_train_batch_end(self, batch, logs):
            time.sleep(0.001)

    def losses(scale):
        return model.fit(scale * x, x, batch_size=20, callbacks=Slow(), verbose=0).history["loss"]

    assert losses(1) == [1]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(losses, [1, 2, 3])) == [[1], [2], [3]]
    assert model.optimizer.iterations == 40


@pytest.mark.parametrize(
    ("hook", "action", "message"),
    [
        ("on_train_batch_end", lambda model: model.train_on_batch(X, Y), "middle of an epoch"),
        ("on_epoch_end", lambda model: model.compile("sgd", "crossentropy"), "fit that is running"),
    ],
)
def test_a_hook_cannot_upset_the_running_fit(backend, hook, action, message):
    model, callback = classifier(backend), Callback()
    setattr(callback, hook, lambda *_: action(model))
    with pytest.raises(RuntimeError, match=message):
        model.fit(X, Y, batch_size=90, callbacks=[callback], verbose=0)
    assert model.optimizer.iterations == 1
    action(model)


def test_a_single_step_with_nothing_to_train_warns_too(backend):
    model = classifier(backend)
    model.trainable = False
    with pytest.warns(UserWarning, match="no trainable weights") as caught:
        model.train_on_batch(X, Y)
    assert caught[0].filename == __file__


def test_calls_return_about_a_million_values_at_most(monkeypatch):
    monkeypatch.setattr(batches, "_CALL_SECONDS", 1e6)
    model, x = xpnet.Sequential([xpnet.layers.Dense(1)]), np.ones((64, 2**16, 1), "float32")
    sizes = []

    class Watched(xpnet.metrics.RootMeanSquaredError):
        def tally(self):
            tally = super().tally()
            tally.update = lambda arrays, weights: sizes.append(arrays[0].size)
            return tally

    model.compile("sgd", "mse", [Watched()], jit=False)
    model.fit(x, x, batch_size=2, verbose=0)
    model.evaluate(x, x)
    assert (sum(sizes), max(sizes)) == (2 * x.size, 2**18)
