"""A run that is interrupted and resumed ends as an unbroken one does, to the last bit."""

import collections
import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import xpnet
from nets import assert_same_weights, blobs, classifier, compiled
from xpnet import callbacks, layers, optimizers, schedules
from xpnet.errors import DivergenceError, ModelFileError
from xpnet.objectives import tracker
from xpnet.training import batches

X, Y = blobs()
WEIGHTS = np.random.default_rng(1).random(len(X))
pytestmark = pytest.mark.parametrize("backend", ["numpy-compiled", "cupy-compiled"], indirect=True)


class Interrupt(callbacks.Callback):
    """Sends this process a signal after a step."""

    def __init__(self, epoch, step, number=signal.SIGINT):
        self.when, self.number = (epoch, step), int(number)

    def on_epoch_begin(self, epoch, logs):
        self.epoch = epoch

    def on_train_batch_end(self, batch, logs):
        if (self.epoch, batch + 1) == self.when:
            signal.raise_signal(self.number)


class Meter:
    def __init__(self):
        self.total = 0.0


class Diary(callbacks.Callback):
    """Has each kind of state that a checkpoint keeps unasked, and changes the model."""

    def __init__(self):
        self.rng, self.meter = np.random.default_rng(0), Meter()
        self.recent, self.rows = collections.deque(maxlen=2), collections.defaultdict(list)

    def on_epoch_end(self, epoch, logs):
        self.meter.total += logs["loss"]
        self.recent.append(np.float32(logs["loss"]))
        self.rows[epoch % 2].append((self.rng.random(), np.arange(epoch)))
        logs["diary"] = self.meter.total + sum(self.recent) + sum(r for r, _ in self.rows[0])
        self.model.layers[0].trainable = epoch != 0
        self.model.layers[3].rate = 0.3


OPTIMIZERS = {
    "schedule": lambda: optimizers.Adam(schedules.CosineDecay(0.03, 60)),
    "stretched": lambda: optimizers.SGD(schedules.OneCycle(0.1), momentum=0.9),
    "averages": lambda: optimizers.Adam(0.03, use_ema=True, gradient_accumulation_steps=3),
}


def run(backend, home, kind="schedule", extra=(), epochs=5, seed=0, keep=True):
    """Return all that a script would end with."""
    if seed is not None:
        xpnet.seed(seed)
    home.mkdir(exist_ok=True)
    model = classifier(backend)
    metrics = {"metrics": ["accuracy", "auc", "f1"], "weighted_metrics": ["accuracy"]}
    model.compile(OPTIMIZERS[kind](), "crossentropy", jit=backend.jit, **metrics)
    hooks = [
        Diary(),
        callbacks.ReduceLROnPlateau("val_accuracy", patience=2, factor=0.5),
        callbacks.EarlyStopping("val_accuracy", patience=9, restore_best_weights=True),
        callbacks.CSVLogger(home / "log.csv"),
    ]
    options = {"validation_split": 0.2, "sample_weight": WEIGHTS, "batch_size": 9, "verbose": 0}
    folder = home / "run" if keep else None
    history = model.fit(
        X, Y, epochs=epochs, callbacks=[*hooks, *extra], checkpoint=folder, **options
    )
    arrays = [array.tobytes() for array in model.get_state()[0].values()]
    return history.epoch, history.history, arrays, (home / "log.csv").read_text()


def fit(model, folder, x=X, y=Y, **options):
    return model.fit(x, y, checkpoint=folder, **{"epochs": 2, "verbose": 0} | options)


def test_three_epochs_and_then_two_more_are_five(backend, tmp_path):
    expected = run(backend, tmp_path / "whole", keep=False)
    assert run(backend, tmp_path / "parts", epochs=3)[0] == [0, 1, 2]
    assert run(backend, tmp_path / "parts") == expected
    forbidden = callbacks.LambdaCallback(on_epoch_begin=lambda *_: pytest.fail("It trained."))
    assert run(backend, tmp_path / "parts", extra=[forbidden]) == expected


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_ctrl_c_and_sigterm_resume_within_an_epoch(backend, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(tracker, "_GROUP_ROWS", 16)
    expected, steps = run(backend, tmp_path / "whole", kind, keep=False), []
    with pytest.raises(KeyboardInterrupt):
        run(backend, tmp_path, kind, [Interrupt(0, 8)])  # The last step.
    with pytest.raises(SystemExit, match="143"):
        run(backend, tmp_path, kind, [Interrupt(2, 4, signal.SIGTERM)])
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    count = callbacks.LambdaCallback(on_train_batch_begin=lambda batch, _: steps.append(batch))
    assert run(backend, tmp_path, kind, [count]) == expected
    assert steps == [4, 5, 6, 7, *range(8), *range(8)]


@pytest.mark.parametrize("call", [2, 3, 4, 5])
def test_a_signal_between_long_calls_or_in_validation_resumes(backend, tmp_path, monkeypatch, call):
    def script(folder):
        xpnet.seed(0)
        model = compiled(backend, [layers.Dense(1)], "mse", metrics=["r2", "rmse"])
        x = np.random.default_rng(0).normal(size=(9000, 2))
        options = {"validation_split": 0.5, "batch_size": 100}
        return fit(model, folder, x, x[:, 0], **options).history

    expected, calls, finished = script(None), iter(range(99)), batches.Pace.finished

    def interrupting(pace, steps, results):
        finished(pace, steps, results)
        if next(calls) == call:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(batches.Pace, "finished", interrupting)
        script(tmp_path)
    monkeypatch.setattr(batches, "_CALL_SECONDS", 0)  # As on a far slower machine.
    assert script(tmp_path) == expected


def test_a_script_without_a_seed_resumes(backend, tmp_path, monkeypatch):
    expected = run(backend, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        run(backend, tmp_path, extra=[Interrupt(1, 3)])
    monkeypatch.setattr(xpnet.random, "_given_seed", None)  # The next model draws other numbers.
    assert run(backend, tmp_path, seed=None) == expected
    with pytest.raises(ModelFileError, match=r"xpnet.seed was 0 and is now 1"):
        run(backend, tmp_path, seed=1)


def test_fine_tuning_from_other_weights_is_another_run(backend, tmp_path):
    def script(warming):
        xpnet.seed(0)
        fit(model := classifier(backend), tmp_path / "warm", epochs=warming)
        return fit(model, tmp_path / "tune").history

    assert script(1) == script(1)
    with pytest.raises(ModelFileError, match="initial weights differ"):
        script(2)


def test_a_cell_that_failed_after_its_rate_changed_resumes(backend, tmp_path):
    halve = callbacks.LearningRateScheduler(lambda epoch: 0.1 / 2**epoch)
    expected = fit(classifier(backend), None, callbacks=halve).history
    xpnet.seed(0)
    crash = callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: 1 / (epoch - 1))
    with pytest.raises(ZeroDivisionError):
        fit(model := classifier(backend), tmp_path, callbacks=[halve, crash])
    assert fit(model, tmp_path, callbacks=halve).history == expected


def test_the_same_objects_resume_as_in_a_notebook(backend, tmp_path, capsys):
    whole, halve = classifier(backend), callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
    expected = fit(whole, None, epochs=3, callbacks=[halve]).history
    xpnet.seed(0)
    model = classifier(backend)
    with pytest.raises(KeyboardInterrupt):
        fit(model, tmp_path, epochs=3, callbacks=[halve, Interrupt(1, 2)])
    assert fit(model, tmp_path, epochs=3, callbacks=[halve], verbose=2).history == expected
    assert_same_weights(model.get_weights(), whole.get_weights())
    assert "after step 2 of epoch 2" in capsys.readouterr().out


def test_a_long_epoch_is_saved_on_the_way(backend, tmp_path):
    def crash(batch, logs):
        assert batch < 2, "crash"

    seen, hook = [], callbacks.LambdaCallback
    with pytest.raises(AssertionError, match="crash"):
        fit(classifier(backend), tmp_path, checkpoint_every=0, callbacks=hook(on_batch_end=crash))
    fit(classifier(backend), tmp_path, callbacks=hook(on_batch_end=lambda b, _: seen.append(b)))
    assert seen == [2, 0, 1, 2]


def test_a_stopped_run_stays_stopped_while_its_callback_is_there(backend, tmp_path):
    def epochs(*hooks):
        return fit(classifier(backend), tmp_path, epochs=4, callbacks=hooks).epoch

    for _ in range(2):
        assert epochs(callbacks.EarlyStopping("loss", min_delta=9)) == [0, 1]
    assert epochs(callbacks.EarlyStopping("loss", min_delta=9, patience=2)) == [0, 1, 2]
    assert epochs() == [0, 1, 2, 3]


def test_a_run_whose_patience_just_ran_out_stays_stopped(backend, tmp_path):
    for _ in range(2):
        stopper = callbacks.EarlyStopping("loss", min_delta=9, patience=1)
        assert fit(classifier(backend), tmp_path, epochs=4, callbacks=[stopper]).epoch == [0, 1]


def test_a_run_within_its_second_epoch_is_not_one_of_a_single_epoch(backend, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(classifier(backend), tmp_path, callbacks=[Interrupt(1, 1)])
    with pytest.raises(ModelFileError, match="has reached epoch 2, but epochs=1"):
        fit(classifier(backend), tmp_path, epochs=1)


def test_running_a_cell_again_never_undoes_training_that_is_not_kept(backend, tmp_path):
    model = classifier(backend)
    for stage in "abab":
        fit(model, tmp_path / stage)
    fit(model, None)
    with pytest.raises(ModelFileError, match="later training it would undo"):
        fit(model, tmp_path / "b")
    assert model.optimizer.iterations == 3 * 2 * 3


def test_automatic_names_of_outputs_do_not_matter(backend, tmp_path):
    def history(epochs):
        x = xpnet.Input((4,))
        model = xpnet.Model(x, [layers.Dense(3)(x), layers.Dense(1)(x)])
        model.compile("sgd", ["crossentropy", "mse"], jit=backend.jit)
        return fit(model, tmp_path, y=[Y, Y], epochs=epochs).history, model.metrics_names

    history(1)
    found, names = history(2)
    assert {name: len(row) for name, row in found.items()} == dict.fromkeys(names, 2)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({"units": 5}, {}, r"\(Dense\) units was 3 and is now 5"),
        ({"optimizer": "sgd"}, {}, "optimizer was Adam and is now SGD"),
        ({"optimizer": optimizers.Adam(0.5)}, {}, "learning_rate was 0.001 and is now 0.5"),
        ({"metrics": ["accuracy"]}, {}, "metrics was"),
        ({}, {"batch_size": 8}, "batch_size was 32 and is now 8"),
        ({}, {"x": X[:80], "y": Y[:80]}, r"x was float32\[90, 4\] and is now float32\[80, 4\]"),
        ({}, {"x": np.where(X[47, 2] == X, 0, X)}, "values of x differ"),
        ({}, {"y": Y[::-1]}, "values of y differ"),
        ({}, {"class_weight": {0: 2}}, "class weights was absent"),
        ({}, {"validation_data": (X, Y)}, "validation x was absent"),
        ({}, {"validation_split": 0.1}, "validation_split was 0 and is now 0.1"),
        ({}, {"epochs": 1}, "reached epoch 2, but epochs=1"),
    ],
)
def test_another_run_is_refused_with_the_difference(backend, tmp_path, model, options, message):
    def build(units=3, **settings):
        return compiled(backend, [xpnet.Input((4,)), layers.Dense(units)], **settings)

    fit(build(), tmp_path)
    saved, other = (tmp_path / "checkpoint.safetensors").read_bytes(), build(**model)
    weights = other.get_weights()
    with pytest.raises(ModelFileError, match=message):
        fit(other, tmp_path, **options)
    assert (tmp_path / "checkpoint.safetensors").read_bytes() == saved
    assert_same_weights(other.get_weights(), weights)
    assert fit(build(), tmp_path, x=np.asfortranarray(X), epochs=3).epoch == [0, 1, 2]


def test_a_damaged_checkpoint_is_refused_and_kept(backend, tmp_path):
    fit(classifier(backend), tmp_path)
    path = tmp_path / "checkpoint.safetensors"
    path.write_bytes(damaged := path.read_bytes()[:-5])
    with pytest.raises(ModelFileError, match=r"damaged.*delete the folder"):
        fit(classifier(backend), tmp_path)
    assert path.read_bytes() == damaged


def test_two_runs_cannot_share_a_folder(backend, tmp_path):
    def second_run(epoch, logs):
        with pytest.raises(BlockingIOError, match="Another run is using"):
            fit(classifier(backend), tmp_path)
        logs["refused"] = 1

    hook = callbacks.LambdaCallback(on_epoch_end=second_run)
    assert fit(classifier(backend), tmp_path, callbacks=hook).history["refused"] == [1, 1]


def test_an_unwritable_folder_is_reported_before_training(backend, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "locked").mkdir(0o555)
    model, places = classifier(backend), [tmp_path / "file", tmp_path / "file" / "run"]
    for place in places + [tmp_path / "locked"] * (not os.access(tmp_path / "locked", os.W_OK)):
        with pytest.raises(OSError, match="Cannot keep a checkpoint"):
            fit(model, place)
    with pytest.raises(TypeError, match="name of a folder"):
        fit(model, True)
    assert model.optimizer.iterations == 0


def test_a_full_disk_leaves_the_last_checkpoint(backend, tmp_path, monkeypatch):
    def half_written(arrays, path, metadata):
        Path(path).write_bytes(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    expected = run(backend, tmp_path / "whole")
    run(backend, tmp_path, epochs=2)
    with monkeypatch.context() as patch:
        patch.setattr(safetensors.numpy, "save_file", half_written)
        with pytest.raises(OSError, match=r"disk is full.*earlier file is unchanged"):
            run(backend, tmp_path)
        with pytest.raises(OSError, match="disk is full"):
            fit(model := classifier(backend), tmp_path / "new")
    assert model.optimizer.iterations == 0
    assert run(backend, tmp_path) == expected


def test_divergence_keeps_the_last_good_checkpoint(backend, tmp_path):
    def ruin(epoch, logs):
        model.optimizer.learning_rate = 1e30 if epoch == 2 else 0.01

    def build():
        xpnet.seed(0)
        return compiled(backend, [xpnet.Input((4,)), layers.Dense(1)], "mse", "sgd")

    model, whole, later = build(), build(), build()
    with pytest.raises(DivergenceError, match="Epoch 3/4"):
        fit(model, tmp_path, epochs=4, callbacks=callbacks.LambdaCallback(on_epoch_begin=ruin))
    assert fit(later, tmp_path, epochs=4).history == fit(whole, None, epochs=4).history


def test_state_that_cannot_be_kept_is_named_or_left_to_the_callback(backend, tmp_path):
    class Collector(callbacks.Callback):
        def on_train_begin(self, logs):
            self.stream, self.items = sys.stdout, []

        def on_epoch_end(self, epoch, logs):
            self.items.append(complex(epoch))

    class Explicit(Collector):
        def get_state(self):
            return [item.real for item in self.items]

        def set_state(self, state):
            self.items = list(map(complex, state))

    with pytest.warns(UserWarning, match=r"Collector\.items") as caught:
        fit(classifier(backend), tmp_path / "a", callbacks=Collector())
    assert len(caught) == 1
    for epochs in (1, 3):
        fit(classifier(backend), tmp_path / "b", epochs=epochs, callbacks=(hook := Explicit()))
    assert hook.items == [0, 1, 2]


def test_an_appending_log_keeps_other_runs_and_repeats_no_epoch(backend, tmp_path):
    def script(folder, epochs, **hooks):
        log = callbacks.CSVLogger(tmp_path / "log.csv", append=True)
        both = [log, callbacks.LambdaCallback(**hooks)]
        fit(classifier(backend), folder, epochs=epochs, callbacks=both, checkpoint_every=0)

    for fatal in (0, 0, 1, 1):
        with pytest.raises(ZeroDivisionError):
            script(tmp_path, 2, on_epoch_end=lambda epoch, _, fatal=fatal: 1 / (epoch - fatal))
    script(tmp_path, 2)
    script(None, 1)
    script(tmp_path, 3)
    lines = (tmp_path / "log.csv").read_text().splitlines()
    assert [line.split(",")[0] for line in lines] == ["epoch", "0", "1", "0", "2"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="The trial forks its runs.")
def test_runs_that_are_killed_resume_to_the_same_bits(backend):
    if backend.id != "numpy-compiled":
        pytest.skip("The trial runs on the CPU.")
    command = [sys.executable, "-m", "ci.benchmarks.kills", "4"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert "4 identical" in done.stdout, done.stderr
