"""What `fit` accepts as arrays, and what it refuses before any weight changes."""

import tracemalloc

import numpy as np
import pytest

import xpnet
from nets import assert_same_weights, blobs, classifier, compiled, echo
from xpnet import layers
from xpnet.data import arrays
from xpnet.errors import DataError, ShapeError

X, Y = blobs(12)


def spoilt(array, place, value, dtype=None):
    array = array.astype(dtype or array.dtype)
    array[place] = value
    return array


REFUSED = {
    "wrong shape": (X[:, :3], Y, r"x has shape \(12, 3\).*\(None, 4\)"),
    "one example": (X[0], Y, r"x\[None\]"),
    "unequal": (X, Y[:-1], "x has 12 and y has 11"),
    "empty": (X[:0], Y[:0], "x is empty"),
    "no y": (X, None, "y must be an array.*None"),
    "nan": (spoilt(X, (11, 2), np.nan), Y, "nan at row 11, column 2"),
    "infinity": (spoilt(X, (3, 0), -np.inf), Y, "-inf at row 3, column 0"),
    "1e39": (spoilt(X, (5, 1), 1e39, "f8"), Y, r"1e\+39 at row 5, column 1"),
    "none": (spoilt(X, (5, 1), None, object), Y, "nan at row 5, column 1"),
    "text": (spoilt(X, (5, 1), "high", object), Y, "only numbers.*high"),
    "complex": (X.astype(complex), Y, "real numbers"),
    "masked": (np.ma.masked_greater(X, 3), Y, "masked"),
    "ragged": ([[1, 2, 3, 4], [1, 2]], [0, 1], "same shape"),
    "generator": ((row for row in X), Y, "not a generator"),
    "label too high": (X, Y + 1, "label 3 at row 8.*0 to 2"),
    "negative label": (X, spoilt(Y, 11, -1), "label -1 at row 11"),
    "fractional label": (X, spoilt(Y, 4, 1.5, "f4"), "label 1.5 at row 4"),
    "nan label": (X, spoilt(Y, 4, np.nan, "f4"), "label nan at row 4"),
    "wrapping label": (X, spoilt(Y, 4, 2**32), "label 4294967296"),
    "missing name": (X, spoilt(np.array(list("abc"))[Y], 2, None, object), "None at row 2"),
    "too few names": (X, np.array(list("abb"))[Y], "2 classes.*3 units"),
    "too many columns": (X, np.eye(4)[Y], r"y has shape \(12, 4\)"),
    "not one-hot": (X, spoilt(np.eye(3)[Y], (7, 0), 1), "row 7 sums to 2"),
    "negative target": (X, spoilt(np.eye(3)[Y], 7, [2, -1, 0]), "2.0 at row 7, column 0"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_data_is_refused_before_any_change(backend, case):
    (x, y, message), model = REFUSED[case], classifier(backend)
    before = model.get_weights()
    with pytest.raises((DataError, ShapeError), match=message):
        model.fit(x, y, batch_size=2, shuffle=False)
    with pytest.raises((DataError, ShapeError), match=r"validation [xy]"):
        model.fit(X, np.array(list("abc"))[Y] if "missing" in case else Y, validation_data=(x, y))
    assert_same_weights(before, model.get_weights())
    assert (model.optimizer.iterations, model.classes) == (0, None)


@pytest.mark.parametrize("case", ["nan", "infinity", "negative label", "not one-hot"])
def test_device_arrays_are_checked_too(backend, case):
    x, y, message = REFUSED[case]
    with pytest.raises(DataError, match=message):
        classifier(backend).fit(backend.asarray(x), backend.asarray(y))


def test_the_culprit_is_found_far_into_images(backend):
    images = spoilt(np.zeros((700, 9, 11, 3), "f4"), (650, 8, 2, 1), np.nan)
    for array in (backend.asarray(images), np.asfortranarray(images), images.astype(">f8")):
        with pytest.raises(DataError, match=r"row 650, position \(8, 2, 1\)"):
            arrays.check_fits(array, "x")


def test_huge_finite_values_are_accepted(backend):
    x = np.float32([[3e38], [-3e38]])
    np.testing.assert_array_equal(echo(backend, 1, loss="mse").predict(x), x)


def test_an_integer_input_refuses_what_a_cast_would_change(backend):
    model = compiled(backend, [xpnet.Input((1,), dtype="uint8"), layers.Rescaling(1)], "mse")
    assert model.predict([[255.0]]).item() == 255
    for value in (256, -1, 0.5, np.nan):
        with pytest.raises(DataError, match="no uint8 number"):
            model.predict([[value]])


def test_every_memory_layout_trains_alike(backend, tmp_path):
    x = (X > 1).astype("float32")
    np.save(tmp_path / "x.npy", x)
    read_only = np.frombuffer(x.tobytes(), "float32").reshape(x.shape)
    unaligned = np.frombuffer(b"-" + x.tobytes(), "float32", offset=1).reshape(x.shape)
    layouts = [
        np.asfortranarray(x),
        np.repeat(x, 2, axis=1)[:, ::2],
        x[::-1].copy()[::-1],
        read_only,
        unaligned,
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        *(x.astype(dtype) for dtype in (">f4", "f8", "f2", "u1", ">i2", bool, object)),
        x.tolist(),
        backend.asarray(x),
    ]
    model = compiled(backend, [xpnet.Input((4,)), layers.Dense(3)], optimizer="sgd")
    start, results = model.get_weights(), []
    for layout in (x, *layouts):
        model.set_weights(start)
        model.fit(layout, Y.astype(">i8"), batch_size=4, shuffle=False, verbose=0)
        results.append(backend.to_numpy(model.predict(layout)))
        np.testing.assert_allclose(results[-1], results[0], atol=1e-6)
    assert {weight.dtype for weight in model.get_weights()} == {np.dtype("float32")}


def test_fit_makes_no_float_copy_of_images_and_memory_is_flat(backend):
    x, y = np.ones((60_000, 28, 28, 1), "uint8"), np.arange(60_000) % 2
    stack = [xpnet.Input((28, 28, 1)), layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(2)]
    model, held = compiled(backend, stack), []
    options = {"batch_size": 1000, "validation_split": 0.1, "verbose": 0}
    model.fit(x, y, **options)

    class Gauge(xpnet.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            held.append(tracemalloc.get_traced_memory())

    tracemalloc.start()
    try:
        model.fit(x, y, epochs=2, callbacks=[Gauge()], **options)
    finally:
        tracemalloc.stop()
    assert held[-1][1] < x.nbytes / 2
    assert held[-1][0] - held[0][0] < 200_000


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_an_array_known_only_through_dlpack_is_read_in_place():
    assert np.shares_memory(arrays.as_array(OnlyDLPack(X), "x"), X)
