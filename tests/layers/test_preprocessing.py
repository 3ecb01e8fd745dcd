import tracemalloc

import numpy as np
import pytest

import xpnet
from nets import compiled
from numerics import require, run, sample
from xpnet import layers
from xpnet.errors import DataError, ShapeError


def adapted(data, **options):
    layer = layers.Normalization(**options)
    layer.adapt(data)
    return layer


@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_timestamps_keep_their_last_digit(backend, dtype):
    x = np.array([1700000001, 1700000003], dtype)
    inner = xpnet.Sequential([layers.Flatten(), adapted(backend.asarray(x))])
    model = compiled(
        backend, [xpnet.Input((1,)), inner, layers.Dense(1, None, False, "ones")], "mse"
    )
    assert model.fit(x, [-1, 1], verbose=0).history["loss"] == [0]
    model.set_weights(model.get_weights())
    assert model.predict(x).tolist() == model(x).tolist() == [[-1], [1]]


def test_digits_survive_concatenation(backend):
    times, doses = np.array([[1700000001], [1700000003]]), np.array([[4], [2]], "float32")
    inputs = [xpnet.Input((1,)), xpnet.Input((1,))]
    model = xpnet.Model(inputs, adapted(np.hstack([times, doses]))(layers.concatenate(inputs)))
    assert model.predict([times, doses]).tolist() == [[-1, 1], [1, -1]]


def test_a_constant_column_is_only_shifted(backend):
    layer = adapted(np.tile([4, 0.1], (1001, 1)))
    np.testing.assert_allclose(run(backend, layer, np.array([[4.5, 0.6]])), [[0.5, 0.5]])


def test_adapt_matches_scikit_learn_in_bounded_memory():
    x = sample((2_000_000, 3)) + np.linspace(0, 1e4, 2_000_000, dtype="float32")[:, None]
    scaler = require("sklearn.preprocessing").StandardScaler().fit(x.astype(float))
    tracemalloc.start()
    mean, variance, count = adapted(x).get_weights()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose([mean, variance], [scaler.mean_, scaler.var_], rtol=1e-10)
    assert count == len(x)
    assert peak < x.nbytes / 3


def test_axes_given_statistics_and_inverting(backend):
    x = sample((6, 3, 4, 2))
    expected = (x - x.mean((0, 2), keepdims=True)) / x.std((0, 2), keepdims=True)
    back = layers.Normalization((1, 3), x.mean((0, 2)), x.var((0, 2)), invert=True)
    some, whole = adapted(x, axis=(3, 1)), adapted(x, axis=None)
    found = run(backend, lambda x: [some(x), back(some(x)), whole(x)], x)
    np.testing.assert_allclose(found, [expected, x, (x - x.mean()) / x.std()], atol=1e-5)


def test_bad_data_changes_nothing():
    layer = adapted([[1, 2], [3, 2]])
    with pytest.raises(DataError, match="row 1, column 0"):
        layer.adapt([[1, 2], [np.nan, 2]])
    with pytest.raises(ShapeError, match=r"statistics of shape \(2,\)"):
        layer.adapt(np.ones((2, 3)))
    assert layer.mean.numpy().tolist() == [2, 2]
