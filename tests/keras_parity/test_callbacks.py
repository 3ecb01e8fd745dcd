"""Every shared callback against Keras's, in a `fit` of the same small model."""

import csv
from pathlib import Path

import numpy as np

from keras_parity.cases import Also, Per, Table, compare, eagerly
from keras_parity.names import keras, subclasses

X, Y = np.array([[[1], [2]], [[3], [5]]], "float32")
SCORES = [0.9, 0.7, 0.69, 0.8, 0.75, 0.5, 0.6, 0.6]
HOOKS = [
    "epoch_begin",
    "epoch_end",
    "train_begin",
    "train_end",
    "train_batch_begin",
    "train_batch_end",
]
RESULTS = {"EarlyStopping": ["best", "best_epoch", "stopped_epoch"], "History": ["epoch"]}
CALLS = []
# The first is no callback to give to `fit`. Keras's TensorBoard needs TensorFlow, so ours is read
# back by TensorBoard itself, in tests/callbacks.
ELSEWHERE = "CallbackList TensorBoard"


def note(*arguments, **named):
    *count, logs = *arguments, *named.values()
    CALLS.append((*count, "loss" in (logs or {})))


CALLBACKS = Table(
    [each for each in subclasses(keras.callbacks.Callback) if not each.matches(ELSEWHERE)],
    {
        "CSVLogger": {"filename": "log.csv"},
        "EarlyStopping": {"monitor": "score", "mode": "min", "patience": 2},
        "History LambdaCallback TerminateOnNaN": {},
        "LearningRateScheduler": {"schedule": lambda epoch, rate: rate / (1 + epoch)},
        "ModelCheckpoint": {"filepath": "{epoch:02d}.keras", "monitor": "score", "mode": "min"},
        "ReduceLROnPlateau": {"monitor": "score", "mode": "min", "patience": 1},
    },
    {
        "*": {
            **{f"on_{hook}": [Per(lambda k: note)] for hook in HOOKS},
            "append": [True],
            "baseline": [0.1],
            "cooldown": [2],
            "factor": [0.5],
            "min_delta": [0.05],
            "min_lr": [0.005],
            "mode": ["max", Also(mode="auto", monitor="loss")],
            "restore_best_weights": [True, Also(restore_best_weights=True, patience=9)],
            "separator": [";"],
            "start_from_epoch": [3],
            "verbose": [1],
        },
        "EarlyStopping ReduceLROnPlateau": {"patience": [0, 3]},
        "LearningRateScheduler": {"schedule": [Per(lambda k: lambda epoch: 0.1 * 0.5**epoch)]},
        "ModelCheckpoint": {
            "initial_value_threshold": [Also(save_best_only=True, initial_value_threshold=0.6)],
            "mode": [Also(save_best_only=True, mode="max")],
            "save_best_only": [True],
            "save_freq": [5],
            "save_weights_only": [Also(save_weights_only=True, filepath="{epoch}.weights.h5")],
        },
    },
)


def fitted(library, *callbacks, **options):
    """Fit a line for eight epochs of two batches. Each epoch logs one of `SCORES`."""

    class Score(library.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            logs["score"] = SCORES[epoch]

    model = library.Sequential([library.Input((1,)), library.layers.Dense(1, None, False, "ones")])
    model.compile(library.optimizers.SGD(0.02), "mse", **eagerly(library))
    options = {"epochs": len(SCORES), "shuffle": False, "verbose": 0} | options
    return model, model.fit(X, Y, 1, callbacks=[Score(), *callbacks], **options)


def cell(text):
    try:
        return float(text)
    except ValueError:
        return text


def table(path, separator):
    with path.open(newline="") as file:
        rows = csv.DictReader(file, delimiter=separator)
        return [{name: cell(text) for name, text in row.items()} for row in rows]


def test_every_callback_and_argument_has_a_case():
    assert not (gaps := CALLBACKS.gaps), f"These need a case: {gaps}"


@CALLBACKS.each
def test_a_callback(case, tmp_path, monkeypatch, capsys, recwarn):
    def observe(case, library):
        (folder := tmp_path / library.__name__).mkdir()
        monkeypatch.chdir(folder)
        Path("log.csv").write_text("epoch,loss,score,val_loss\n7,1.0,2.0,3.0\n")
        CALLS.clear()
        callback = case.make(library)
        model, history = fitted(library, callback, validation_data=(X, -Y))
        return {
            "history": {k: np.array(v, "float32") for k, v in history.history.items()},
            "weights": model.get_weights(),
            "files": sorted(path.name for path in folder.iterdir()),
            "log": table(Path("log.csv"), case.changed.get("separator", ",")),
            "calls": CALLS.copy(),
            "prints": bool(capsys.readouterr().out),
            **{a: getattr(callback, a) for a in RESULTS.get(case.shared.name, ())},
        }

    compare(case, observe)
