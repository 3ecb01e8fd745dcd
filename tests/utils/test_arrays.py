"""The helpers for arrays and batches, against Keras's."""

import os

import numpy as np
import pytest

import xpnet
from numerics import require
from xpnet import utils
from xpnet.errors import DataError

X = np.random.default_rng(0).normal(size=(10, 3)).astype("float32") * (np.arange(10) > 0)[:, None]


@pytest.fixture
def keras():
    os.environ.setdefault("KERAS_BACKEND", "torch")
    return require("keras")


@pytest.mark.parametrize("options", [{}, {"axis": 0}, {"order": 1}])
def test_normalize_matches_keras_also_when_traced(keras, options):
    expected = keras.utils.normalize(X, **options)
    np.testing.assert_array_equal(utils.normalize(X, **options), expected, strict=True)
    traced = xpnet.jit(lambda x: utils.normalize(x, **options))(X)
    np.testing.assert_allclose(traced, expected, atol=1e-6)


def test_packing_matches_keras(keras):
    for parts in [("x",), (["a", "b"],), ({"a": 1}, "y"), ("x", "y", "w")]:
        batch = utils.pack_x_y_sample_weight(*parts)
        assert batch == keras.utils.pack_x_y_sample_weight(*parts)
        assert utils.unpack_x_y_sample_weight(batch) == keras.utils.unpack_x_y_sample_weight(batch)
    with pytest.raises(DataError, match="4 parts"):
        utils.unpack_x_y_sample_weight((1, 2, 3, 4))


@pytest.mark.parametrize(
    ("sizes", "left", "right"),
    [((0.75,), range(8), [8, 9]), ((None, 3), range(7), [7, 8, 9]), ((2, 0.1), [0, 1], [9])],
)
def test_split_dataset_takes_both_ends(sizes, left, right):
    parts = utils.split_dataset([X, np.arange(10)], *sizes)
    for part, rows in zip(parts, (left, right), strict=True):
        ((x, y),) = part.batch(32)
        assert y.tolist() == list(rows)
        np.testing.assert_array_equal(x, X[rows])


def test_split_dataset_shuffles_once_and_refuses_an_overlap():
    left, right = (list(map(int, x)) for x in utils.split_dataset(np.arange(10), 6, shuffle=True))
    assert left + right != sorted(left + right) == list(range(10))
    with pytest.raises(ValueError, match="10 rows cannot be split into 6 and 6"):
        utils.split_dataset(X, 6, 6)


def test_a_progress_bar_shows_means_by_step(capsys):
    bar = utils.Progbar(4, stateful_metrics=["rate"])
    bar.add(1, [("loss", 5.0), ("rate", 9)])
    bar.update(4, [("loss", np.array([0.0, 2.0])), ("rate", 1)])
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("4/4")
    assert line.endswith("loss: 2.0000 - rate: 1.0000")
