"""A callback's settings are checked when they are assigned later, as in its constructor."""

import pytest

from nets import blobs, classifier
from xpnet import callbacks


@pytest.mark.parametrize(
    ("callback", "name", "bad"),
    [
        (callbacks.EarlyStopping(), "patience", -3),
        (callbacks.EarlyStopping(), "mode", "banana"),
        (callbacks.EarlyStopping(), "baseline", "high"),
        (callbacks.ReduceLROnPlateau(), "factor", 1.0),
        (callbacks.LearningRateScheduler(abs), "schedule", 0.1),
        (callbacks.ModelCheckpoint("m.xpnet"), "save_freq", "batch"),
    ],
)
def test_a_bad_value_is_refused_and_changes_nothing(callback, name, bad):
    before = getattr(callback, name)
    with pytest.raises((TypeError, ValueError), match=name):
        setattr(callback, name, bad)
    assert getattr(callback, name) == before


@pytest.mark.parametrize("backend", ["numpy-interpreted"], indirect=True)
def test_a_frequency_that_is_assigned_takes_effect(backend, tmp_path):
    saving = callbacks.ModelCheckpoint(tmp_path / "{batch}.xpnet")
    saving.save_freq = 2
    classifier(backend).fit(*blobs(), batch_size=20, callbacks=[saving], verbose=0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["2.xpnet", "4.xpnet"]
