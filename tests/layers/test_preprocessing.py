import tracemalloc

import numpy as np
import pytest

import xpnet
from nets import compiled
from numerics import require, run, sample
from xpnet import layers
from xpnet.backends import to_numpy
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


def test_data_is_refused_until_there_are_statistics(backend):
    x, layer = np.array([[1.0], [5.0]]), layers.Normalization()
    stack = [xpnet.Input((1,)), xpnet.Sequential([layer]), layers.Dense(1, None, False, "ones")]
    model = compiled(backend, stack, "mse")
    initial, traced = model.get_weights(), xpnet.jit(lambda x: model(x))
    uses = [model.fit, model.evaluate, model.train_on_batch, lambda x, y: model(x)]
    for _ in range(2):
        for use in (lambda x, y: model.predict(x[:1]), *uses):
            with pytest.raises(DataError, match=rf"{layer.name}.*adapt\(x_train\)"):
                use(x, x)
        assert np.isnan(to_numpy(traced(backend.asarray(x)))).all()
        layer.adapt(x)
        assert to_numpy(traced(backend.asarray(x))).tolist() == [[-1], [1]]
        assert model.predict(x[:1]).tolist() == [[-1]]
        model.set_weights(initial)


def test_statistics_may_come_from_elsewhere(backend):
    def predicted(give):
        layer = layers.Normalization()
        model = compiled(backend, [xpnet.Input((2,)), layer], "mse")
        give(layer)
        return model.predict([[3, 7]]).tolist()

    assert predicted(lambda n: n.set_weights([[0, 1], [1, 4], 0])) == [[3, 3]]  # Keras counts 0.
    assert predicted(lambda n: n.mean.assign([0, 1])) == [[3, 6]]
    assert predicted(lambda n: n.adapt([[-1, 1], [1, -1]])) == [[3, 7]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounding_errors_are_no_variance(dtype):
    column = np.full((3, 1), 0.3, dtype)
    column[1] = np.nextafter(column[1], 1)
    np.testing.assert_allclose(adapted(column)([[0.8]]), [[0.5]], rtol=1e-6)


@pytest.mark.parametrize(
    ("kind", "weights"),
    [(layers.Normalization, [[1], [-2], 5]), (layers.BatchNormalization, [[1], [0], [3], [-2]])],
)
def test_a_negative_variance_is_refused(kind, weights):
    model = xpnet.Sequential([xpnet.Input((1,)), kind()])
    before = model.get_weights()
    with pytest.raises(DataError, match="variance' cannot be negative"):
        model.set_weights(weights)
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.parametrize("bad", [[], "a", np.nan, [1, np.inf]])
def test_settings_must_be_finite_numbers(bad):
    with pytest.raises(ValueError, match="offset must be finite"):
        layers.Rescaling(1, bad)
    with pytest.raises(ValueError, match="must be finite"):
        layers.Normalization(mean=bad, variance=1)


@pytest.mark.parametrize("scale", [[[1], [2]], [1, 2], [[[1]]]])
def test_rescaling_treats_all_rows_alike(scale):
    with pytest.raises(ShapeError, match="one for each channel"):
        layers.Rescaling(scale)(np.ones((2, 3)))
