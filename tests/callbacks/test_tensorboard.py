"""The logs, as TensorBoard's own reader finds them."""

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import xpnet
from nets import blobs
from xpnet import callbacks, layers

X, Y = blobs(30)


def fit(callback, epochs=2, **options):
    xpnet.seed(0)
    inner = xpnet.Sequential([layers.Dense(3, name="last")], name="<b>")
    model = xpnet.Sequential([xpnet.Input((4,)), inner])
    model.compile(xpnet.optimizers.SGD(0.5), "crossentropy", ["accuracy"], jit=False)
    model.fit(X, Y, 10, epochs, validation_data=(X, Y), callbacks=[callback], verbose=0, **options)
    return model


def read(folder):
    events = EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload()
    return {
        tag: [(each.step, make_ndarray(each.tensor_proto)) for each in events.Tensors(tag)]
        for tag in events.Tags()["tensors"]
    }


def test_scores_and_weights_are_logged_with_the_tags_of_keras(tmp_path):
    model = fit(callbacks.TensorBoard(tmp_path / "new/logs", histogram_freq=1, update_freq=2))
    train, held = (read(tmp_path / "new/logs" / run) for run in ("train", "validation"))
    for name, values in model.history.history.items():
        found = (held if name.startswith("val_") else train)[f"epoch_{name.removeprefix('val_')}"]
        np.testing.assert_allclose(found, list(enumerate(values)), rtol=1e-6)
    assert train["epoch_learning_rate"] == [(0, 0.5), (1, 0.5)]
    assert [step for step, _ in train["batch_loss"]] == [2, 4, 6]
    assert [step for step, _ in held["evaluation_loss_vs_iterations"]] == [3, 6]
    bins, kernel = train["<b>/last/kernel/histogram"][-1][1], model.get_weights()[0]
    np.testing.assert_allclose(bins[:, 2], np.histogram(kernel.astype(float), 30)[0])
    assert all(line.startswith(b"    ") for line in train["model"][0][1].item().splitlines())


def test_a_run_that_resumes_continues_the_curve(tmp_path):
    for epochs in (1, 3):
        fit(callbacks.TensorBoard(tmp_path / "logs"), epochs, checkpoint=tmp_path / "run")
    assert [step for step, _ in read(tmp_path / "logs/train")["epoch_loss"]] == [0, 1, 2]


def test_it_costs_no_speed_by_default_and_says_what_it_cannot_do(tmp_path):
    assert not callbacks.CallbackList([callbacks.TensorBoard()]).watches("train")
    with pytest.warns(UserWarning, match="ignores profile_batch"):
        callbacks.TensorBoard(profile_batch=(1, 2))
    (tmp_path / "file").touch()
    with pytest.raises(PermissionError, match="not a folder"):
        fit(callbacks.TensorBoard(tmp_path / "file/logs"))
