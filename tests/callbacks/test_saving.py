"""ModelCheckpoint."""

import numpy as np
import pytest

import xpnet
from nets import assert_same_weights, blobs, compiled
from xpnet import layers
from xpnet.callbacks import LambdaCallback, ModelCheckpoint

X, Y = blobs()
pytestmark = pytest.mark.parametrize("backend", ["numpy-compiled", "cupy-compiled"], indirect=True)


def build(backend, *front):
    return compiled(backend, [xpnet.Input((4,)), *front, layers.Dense(3)], metrics=["accuracy"])


def test_a_worse_or_resumed_score_never_overwrites_the_best(backend, tmp_path):
    scores, weights = [0.9, 0.4, np.nan, 0.6, 0.5], {}

    def script(epochs):
        def note(epoch, logs):
            logs["score"], weights[epoch] = scores[epoch], model.get_weights()

        model = build(backend)
        best = ModelCheckpoint(tmp_path / "best.xpnet", "score", save_best_only=True, mode="min")
        hooks = [LambdaCallback(on_epoch_end=note), best]
        model.fit(X, Y, epochs=epochs, callbacks=hooks, checkpoint=tmp_path / "run", verbose=0)
        return best.best

    assert script(3) == script(5) == 0.4
    assert_same_weights(xpnet.load(tmp_path / "best.xpnet").get_weights(), weights[1])


def test_another_runs_best_file_is_kept(backend, tmp_path, capsys):
    def script(**options):
        best = ModelCheckpoint(tmp_path / "best.xpnet", "loss", save_best_only=True, **options)
        (model := build(backend)).fit(X, Y, epochs=2, callbacks=best, verbose=0)
        return model.get_weights()

    runs = {name: script() for name in ("best.1.xpnet", "best.2.xpnet", "best.xpnet")}
    assert capsys.readouterr().err.count("is kept as") == 2
    runs["best.xpnet"] = script(initial_value_threshold=99)
    assert {path.name for path in tmp_path.iterdir()} == set(runs)
    for name, weights in runs.items():
        assert_same_weights(xpnet.load(tmp_path / name).get_weights(), weights)


def test_names_hold_the_epoch_and_scores_and_folders_are_made(backend, tmp_path):
    model, hook = build(backend), ModelCheckpoint(tmp_path / "a" / "b" / "{epoch:02d}-{loss:.2f}")
    losses = model.fit(X, Y, epochs=2, callbacks=hook, verbose=0).history["loss"]
    names = sorted(path.name for path in (tmp_path / "a" / "b").iterdir())
    assert names == [f"01-{losses[0]:.2f}", f"02-{losses[1]:.2f}"]


def test_save_freq_counts_batches_across_epochs(backend, tmp_path):
    model, twin = build(backend), build(backend)
    hook = ModelCheckpoint(tmp_path / "{epoch}-{batch}", save_weights_only=True, save_freq=2)
    model.fit(X, Y, epochs=2, callbacks=hook, verbose=0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1-2", "2-1", "2-3"]
    twin.load_weights(tmp_path / "2-3")
    assert_same_weights(twin.get_weights(), model.get_weights())


def test_nothing_is_saved_until_the_threshold_is_beaten(backend, tmp_path):
    hook = ModelCheckpoint(tmp_path / "m", "accuracy", 0, True, initial_value_threshold=1.0)
    build(backend).fit(X, Y, epochs=2, callbacks=hook, verbose=0)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m", {"save_best_only": True}, "monitors 'val_loss'"),
        ("m", {"save_best_only": True, "save_freq": 5}, "no 'val_loss' after a batch"),
        ("{val_acc}", {}, r"names \{val_acc\}"),
        ("file/m", {}, "Cannot write"),
        ("", {}, "is a folder"),
        ("m", {}, "save_weights"),
    ],
)
def test_what_could_not_be_saved_is_refused_before_training(
    backend, tmp_path, name, options, message
):
    (tmp_path / "file").touch()
    model = build(backend)
    model.layers[0].add_weight((1,))  # No constructor would make it again.
    with pytest.raises((ValueError, OSError), match=message):
        model.fit(X, Y, callbacks=ModelCheckpoint(tmp_path / name, **options))
    assert model.optimizer.iterations == 0
