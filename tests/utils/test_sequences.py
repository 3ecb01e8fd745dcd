import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import xpnet
from keras_parity.names import keras
from xpnet import layers
from xpnet.data.windows import in_time, reach_of
from xpnet.errors import DataError
from xpnet.utils import pad_sequences, split_dataset, timeseries_dataset_from_array

RNG = np.random.default_rng(0)
SERIES = RNG.normal(size=(200, 2)).astype("float32")


def windows(series, length, stride=1):
    return np.stack([series[n : n + length] for n in range(0, len(series) - length + 1, stride)])


def test_padding_is_that_of_keras():
    ids, steps = [[1, 2, 3], [], np.array([4])], [np.ones((3, 2)) / 2, np.ones((1, 2))]
    sides = ["pre", "post"]
    for maxlen, padding, truncating in itertools.product([None, 2, 5], sides, sides):
        for given, dtype, value in ((ids, "int32", 0.0), (steps, "float32", -1.5)):
            arguments = given, maxlen, dtype, padding, truncating, value
            expected = keras.utils.pad_sequences(*arguments)
            np.testing.assert_array_equal(pad_sequences(*arguments), expected, strict=True)
    for dtype in (object, str):
        words = pad_sequences([["a", "long"], []], dtype=dtype, value="-")
        assert words.tolist() == [["a", "long"], ["-", "-"]]
    for given, words in (([1, 2], "item 0"), ([[2**40]], "no int32"), ([["a"]], "'a'")):
        with pytest.raises(DataError, match=words):
            pad_sequences(given)


def test_windows_and_their_targets():
    frame = pd.DataFrame({"up": range(20), "down": -np.arange(20.0)})
    options = {"sequence_stride": 4, "sampling_rate": 2, "start_index": 1, "end_index": 18}
    batches = list(
        timeseries_dataset_from_array(frame, 10 * frame["up"], 3, **options, batch_size=3)
    )
    assert [y.tolist() for _, y in batches] == [[10, 50, 90], [130]]
    assert batches[1][0].tolist() == [[[13, -13], [15, -15], [17, -17]]]
    assert len(timeseries_dataset_from_array(frame, [1, 2], 3, batch_size=None)) == 2
    with pytest.raises(DataError, match="No window of 21 steps"):
        timeseries_dataset_from_array(frame, None, 21)


def test_windows_are_not_copied():
    series = np.arange(2_000_000, dtype="float32")  # All windows would take 4 TB.
    dataset = timeseries_dataset_from_array(series, None, 1_000_000, batch_size=1)
    assert next(iter(dataset.skip(7)))[0, :2].tolist() == [7, 8]


def forecaster(**options):
    xpnet.seed(0)
    model = xpnet.Sequential([layers.Flatten(), layers.Dense(1)], backend=options.get("backend"))
    model.compile("sgd", "mse", jit=options.get("jit", False))
    return model


def test_a_dataset_trains_as_its_arrays_do(backend):
    dataset = timeseries_dataset_from_array(SERIES, SERIES[5:, 0], 5, batch_size=16).skip(1)
    x, y = windows(SERIES, 5)[16:-1], SERIES[21:, 0]
    one, other = (forecaster(backend=backend.backend, jit=backend.jit) for _ in "ab")
    xpnet.seed(0)
    found = one.fit(dataset, validation_data=dataset, verbose=0).history
    xpnet.seed(0)
    expected = other.fit(x, y, 16, validation_data=(x, y), shuffle=False, verbose=0).history
    assert all(found[name] == pytest.approx(expected[name], rel=1e-5) for name in expected)
    np.testing.assert_allclose(one.predict(dataset.shuffle()), other.predict(x), atol=1e-5)


def rows_used(x, y=None, units=1, **options):
    """Return the numbers of the rows that fit trains on, and of those that it validates on."""
    model = xpnet.Sequential([layers.Flatten(), layers.Dense(units)])
    model.compile("sgd", "mse" if units == 1 else "crossentropy", jit=False)
    examples, network = xpnet.network.examples, xpnet.network.network.network_of(model)
    given = examples.RawData(x, np.zeros(len(x)) if y is None else y)
    split = examples.Split(0.25, options.get("tail", False))
    _, loaders = examples.loaders_for(network, given, split, 8, None, False, 0, None, None)
    return [loader.sample.rows.tolist() for loader in loaders]


def test_validation_split_holds_out_the_last_windows_and_drops_those_that_overlap():
    x = windows(SERIES[:49], 10)
    assert rows_used(x) == [[*range(21)], [*range(30, 40)]]
    assert rows_used(x, tail=True) == [[*range(30)], [*range(30, 40)]]
    with pytest.warns(UserWarning, match="too hopeful"):
        assert rows_used(windows(SERIES[:59], 40)) == [[*range(15)], [*range(15, 20)]]
    kept, held = rows_used(windows(SERIES[:161], 2), np.arange(160) // 80, units=2)
    assert held == [*range(60, 80), *range(140, 160)] and kept == [*range(59), *range(81, 139)]


@pytest.mark.parametrize(
    "series",
    [SERIES, SERIES[:, 0], SERIES[:, :1].round(1), np.arange(200) + SERIES[:, 0]],
    ids=["2", "flat", "1", "trend"],
)
@pytest.mark.parametrize("stride", [1, 3])
def test_shuffled_windows_with_gaps_are_split_by_time_too(series, stride):
    whole = windows(series, 12, stride)
    times = np.random.default_rng(1).permutation(len(whole))[: int(0.9 * len(whole))]
    kept, held = (times[rows] for rows in rows_used(whole[times]))
    assert (held.min() - kept.max()) * stride >= 12 and len(kept) > len(times) / 2


def test_shuffled_windows_of_ids_are_recognised():
    assert in_time([RNG.permutation(windows(RNG.integers(0, 50, 300), 10))])[1] == 9


def test_the_last_of_short_recordings_is_trained_on_too():
    labels = np.arange(160) // 40
    kept, held = rows_used(windows(SERIES[:165], 6), labels, units=4)
    assert set(labels[kept]) == set(labels[held]) == {0, 1, 2, 3}
    assert np.abs(np.subtract.outer(kept, held)).min() == 6


def test_a_checkpoint_keeps_its_split(tmp_path, monkeypatch, capsys):
    x, y = windows(SERIES[:49], 10), np.arange(40.0)

    def scores(folder, epochs):
        model = xpnet.Sequential([layers.Flatten(), layers.Dense(1, kernel_initializer="zeros")])
        model.compile(xpnet.optimizers.SGD(0.0), "mae", jit=False)
        options = {"epochs": epochs, "validation_split": 0.25, "checkpoint": tmp_path / folder}
        return model.fit(x, y, **options).history["val_loss"]

    with monkeypatch.context() as patch:  # As release 0.1.0 did.
        patch.setattr(xpnet.network.examples, "in_time", lambda columns: None)
        (at_random,) = scores("old", 1)
    with pytest.warns(UserWarning, match="split them at random"):
        assert scores("old", 2) == [at_random] * 2 != [y[30:].mean()] * 2
    assert "by time" not in capsys.readouterr().out
    assert scores("new", 1) + scores("new", 2) == [y[30:].mean()] * 3
    assert "21 to train on, 10 to validate on, and 9 left out" in capsys.readouterr().out


def test_an_estimator_stops_early_by_later_windows(monkeypatch):
    from xpnet.sklearn import MLPRegressor, base

    seen, kind = [], base.ValidationSet
    monkeypatch.setattr(base, "ValidationSet", lambda *parts: seen.extend(parts) or kind(*parts))
    x = windows(SERIES[:49, 0], 10)
    MLPRegressor(early_stopping=True, tol=9, n_iter_no_change=1).fit(x, x[:, 0])
    np.testing.assert_array_equal(seen[0], x[36:])


def test_fit_splits_a_shuffled_dataset_by_time():
    time = np.arange(100.0)
    dataset = timeseries_dataset_from_array(0 * time, time[:80], 4, sampling_rate=2, shuffle=True)
    model = forecaster()
    model.compile(xpnet.optimizers.SGD(0.0), "mae", jit=False)
    logs = model.fit(dataset, validation_split=0.25, verbose=0).history
    assert logs == {"loss": [time[:54].mean()], "val_loss": [time[60:80].mean()]}


def test_datasets_of_windows_are_split_by_time():
    def times(dataset):
        return [int(y) for _, y in dataset]

    made = timeseries_dataset_from_array(SERIES, np.arange(40), 5, batch_size=None, shuffle=True)
    assert times(made) != sorted(times(made))
    assert sorted(times(made.take(30))) + sorted(times(made.skip(30))) == [*range(40)]
    for dataset in (made, (windows(SERIES[:44], 5), np.arange(40))):
        left, right = map(times, split_dataset(dataset, 0.75, shuffle=True))
        assert sorted(left) == [*range(26)] != left and sorted(right) == [*range(30, 40)]


def test_a_shuffled_split_of_recordings_sorted_by_class_has_each_class_on_both_sides():
    x, y = windows(np.arange(165) + SERIES[:165, 0] / 9, 6), np.arange(160) // 40
    for labels in (y, np.eye(4)[y]):
        parts = split_dataset((x, labels), 0.75, shuffle=True)
        kept, held = (np.array([round(float(x[0])) for x, _ in part]) for part in parts)
        assert sorted(held) == [n for n in range(160) if n % 40 >= 30]
        assert set(y[kept]) == {0, 1, 2, 3} and np.abs(np.subtract.outer(kept, held)).min() == 6


def test_a_table_of_lags_is_held_out_by_time():
    from xpnet.auto.holdout import hold_out

    lags = windows(SERIES[:104, 0], 5)
    table = xpnet.data.read_table(pd.DataFrame(lags, columns=[*"abcd", "next"]))
    found = hold_out(table, None, ["next"], [], lags[:, 4:], np.arange(100), 0)
    assert found.held.tolist() == [*range(80, 100)]


IDS = RNG.integers(0, 4, 300)
WINDOWS = {
    "steps and features": (windows(SERIES, 12), 11),
    "a stride": (windows(SERIES, 12, 5), 2),
    "two lags": (sliding_window_view(SERIES[:, 0], 2), 1),
    "flattened": (windows(SERIES, 6).reshape(-1, 12), 5),
    "time last": (sliding_window_view(SERIES, 7, axis=0), 6),
    "newest first": (windows(SERIES, 4)[::-1], 3),
    "one-hot characters": (np.eye(4, dtype=bool)[windows(IDS, 20, 3)], 6),
    "several series": (np.concatenate([windows(part, 5) for part in np.split(SERIES, 8)]), 4),
    "end to end": (windows(SERIES, 5, 5), 0),
    "noise": (RNG.normal(size=(50, 6, 2)), 0),
    "flags": (RNG.integers(0, 2, (500, 3)), 0),
    "sorted flags": (np.c_[np.sort(IDS), SERIES.ravel()[:300], np.sort(IDS)], 0),
    "one-hot rows in turn": (np.eye(5)[np.arange(200) % 5], 0),
    "sorted rows": (np.sort(RNG.integers(0, 30, (3000, 5))), 0),
    "walks from one start": (np.cumsum(RNG.integers(0, 3, (3000, 10)), axis=1), 0),
    "repeated rows": (np.repeat(np.tile(SERIES[:5], 3), 20, axis=0), 0),
    "padded texts": (pad_sequences([[1, *IDS[n : n + n % 7], 1] for n in range(99)]), 0),
}


@pytest.mark.parametrize("kind", WINDOWS)
def test_overlap_is_recognised(kind):
    x, reach = WINDOWS[kind]
    assert reach_of([x]) == reach
    assert reach or (in_time([x]) is None and in_time([x.astype(float)]) is None)


def test_images_are_no_windows():
    fashion = xpnet.datasets.load("fashion-sample")
    x = fashion.x_train[np.argsort(fashion.y_train)]
    forms = x, x[..., 0], x.reshape(len(x), -1) / 255, x[..., 0] > 100
    assert in_time([*forms, np.eye(10)[np.sort(fashion.y_train)]]) is None
    shifted = np.concatenate(
        [np.pad(x[:300, ..., 0], [(0, 0), (n, 2 - n), (0, 0)]) for n in (0, 1)]
    )
    assert in_time([shifted, shifted.reshape(600, -1) / 255]) is None


def test_blank_rows_are_not_compared_at_every_shift(monkeypatch):
    rolls, roll = [], np.roll
    monkeypatch.setattr(np, "roll", lambda *args, **axis: rolls.append(1) or roll(*args, **axis))
    assert reach_of([np.zeros((10, 1000))]) == 0 and 0 < len(rolls) < 100
