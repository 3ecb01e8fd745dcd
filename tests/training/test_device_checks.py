"""`train_on_batch` on a GPU's arrays waits once, and still refuses what it does on NumPy's."""

import itertools
import re
import warnings

import numpy as np
import pytest

import xpnet
from numerics import sample
from xpnet import layers
from xpnet.errors import DataError, DivergenceError

X, INDICES = sample((6, 4)), np.arange(6) % 3
IDS, ONE_HOT = np.arange(24).reshape(6, 4) % 5, np.eye(3, dtype="float32")[INDICES]


def spoilt(array, value):
    array = array.copy()
    array.flat[4] = value
    return array


def dense(loss, ending=None, metrics=()):
    def build(backend):
        stack = [xpnet.Input((4,)), layers.BatchNormalization(), layers.Dropout(0.3)]
        model = xpnet.Sequential([*stack, layers.Dense(3, ending)], backend=backend)
        model.compile(xpnet.optimizers.Adam(0.01, epsilon=0.01), loss, metrics)
        return model

    return build


def two_of_each(backend):
    numbers, words = xpnet.Input((4,)), xpnet.Input((4,), dtype="int32")
    both = layers.concatenate([numbers, layers.Flatten()(layers.Embedding(5, 2)(words))])
    outputs = [layers.Dense(3)(both), layers.Dense(3)(both)]
    model = xpnet.Model([numbers, words], outputs, backend=backend)
    model.compile("sgd", ["crossentropy", "mse"])
    return model


# A model, a good batch, and batches that are refused.
CASES = {
    "indices": (
        dense("crossentropy", metrics=["accuracy"]),
        (X, INDICES),
        [(spoilt(X, np.nan), INDICES), *((X, spoilt(INDICES, y)) for y in (3, -1, 2**32))],
    ),
    "indices as floats in a column": (
        dense("crossentropy"),
        (X.astype("float64"), INDICES[:, None] * 1.0),
        [
            (spoilt(X.astype("float64"), 1e39), INDICES[:, None] * 1.0),
            *((X.astype("float64"), spoilt(INDICES[:, None] * 1.0, y)) for y in (0.5, np.nan)),
        ],
    ),
    "one-hot rows": (
        dense("crossentropy"),
        (X, ONE_HOT),
        [(X, spoilt(ONE_HOT, y)) for y in (0.5, 2, -1, np.inf)],
    ),
    "numbers": (dense("mse"), (X, X[:, :3]), [(X, spoilt(X[:, :3], np.nan))]),
    "counts": (dense("poisson", "exponential"), (X, ONE_HOT), [(X, spoilt(ONE_HOT, -1))]),
    "ids and two outputs": (
        two_of_each,
        ([X, IDS], [INDICES, ONE_HOT]),
        [
            *(([X, spoilt(IDS, bad)], [INDICES, ONE_HOT]) for bad in (5, -1, 2**32)),
            ([X, IDS], [INDICES, spoilt(ONE_HOT, np.inf)]),
        ],
    ),
}


def moved(backend, batch):
    return xpnet.graph.tracing.map_leaves(backend.asarray, batch)


def pair(build, gpu):
    models = []
    for backend in ("numpy", gpu):
        xpnet.seed(0)
        models.append(build(backend))
    return models


def unnumbered(error):
    """Leave out the numbers in layers' names."""
    return re.sub(r"_\d+", "", str(error))


def assert_same_weights(ours, reference):
    for actual, expected in zip(ours.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_a_refused_batch_leaves_no_trace(last_gpu, name):
    build, good, faulty = CASES[name]
    reference, model = pair(build, last_gpu)
    for bad in faulty:
        expected = reference.train_on_batch(*good)
        assert model.train_on_batch(*moved(last_gpu, good)) == pytest.approx(expected, rel=1e-4)
        with pytest.raises(DataError) as wanted:
            reference.train_on_batch(*bad)
        with pytest.raises(DataError) as caught:
            model.train_on_batch(*moved(last_gpu, bad))
        assert unnumbered(caught.value) == unnumbered(wanted.value)
    reference.train_on_batch(*good)
    model.train_on_batch(*moved(last_gpu, good))
    assert_same_weights(model, reference)
    assert model.optimizer.iterations == len(faulty) + 1


@pytest.mark.parametrize(
    ("name", "on_host"),
    [
        *itertools.product(["indices", "one-hot rows", "numbers"], [False, True]),
        ("ids and two outputs", False),
    ],
)
def test_a_step_waits_once(computer, last_gpu, name, on_host):
    build, batch, _ = CASES[name]
    model, batch = build(last_gpu), batch if on_host else moved(last_gpu, batch)
    for _ in range(2):
        computer.counts.clear()
        model.train_on_batch(*batch)
    assert (computer.counts["wait"], computer.counts["replay"]) == (1, 1)


def test_so_do_steps_with_a_new_rate_and_batches_of_two_sizes_in_turn(computer, last_gpu):
    model = dense("crossentropy")(last_gpu)
    for number, rows in enumerate([6, 4, 6, 4]):
        batch = moved(last_gpu, (X[:rows], INDICES[:rows]))
        model.optimizer.learning_rate = 0.01 / (number + 1)
        computer.counts.clear()
        model.train_on_batch(*batch)
        assert number < 2 or computer.counts["wait"] == 1


def test_classes_that_are_given_later_are_obeyed(last_gpu):
    reference, model = pair(dense("crossentropy"), last_gpu)
    for classes in (None, None, [2, 1, 0], [*"abc"]):
        reference.classes = model.classes = classes
        reference.train_on_batch(X, INDICES)
        model.train_on_batch(*moved(last_gpu, (X, INDICES)))
    assert_same_weights(model, reference)


def test_a_later_batch_can_still_warn_and_train(last_gpu):
    reference, model = pair(dense("mse", "sigmoid"), last_gpu)
    for y, count in ((ONE_HOT, 0), (ONE_HOT, 0), (ONE_HOT * 3, 1), (ONE_HOT, 0)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            reference.train_on_batch(X, y)
            model.train_on_batch(*moved(last_gpu, (X, y)))
        assert sum("only gives 0 to 1" in str(each.message) for each in caught) == 2 * count
    assert_same_weights(model, reference)


def test_a_later_batch_can_still_show_that_rows_have_several_labels(last_gpu):
    model = dense("binary_crossentropy", "sigmoid")(last_gpu)
    for y, shape in ((ONE_HOT, (6,)), (ONE_HOT, (6,)), (np.ones_like(ONE_HOT), (6, 3))):
        model.train_on_batch(*moved(last_gpu, (X, y)))
        assert model.predict_classes(X).shape == shape
    assert model.optimizer.iterations == 3


@pytest.mark.parametrize(
    ("loss", "y", "classes"),
    [
        ("crossentropy", 2 - INDICES, [2, 1, 0]),
        ("crossentropy", INDICES.astype("float16"), None),
        ("hinge", 2 * ONE_HOT - 1, None),
        ("binary_crossentropy", ONE_HOT > 0, None),
    ],
)
def test_targets_that_only_the_host_can_encode(last_gpu, loss, y, classes):
    reference, model = pair(dense(loss), last_gpu)
    reference.classes = model.classes = classes
    for _ in range(3):
        reference.train_on_batch(X, y)
        model.train_on_batch(*moved(last_gpu, (X, y)))
    assert_same_weights(model, reference)


def test_divergence_is_no_refusal(last_gpu):
    model, batch = dense("crossentropy")(last_gpu), moved(last_gpu, (X, INDICES[:, None]))
    model.train_on_batch(*batch)
    model.layers[-1].kernel.assign(np.full((4, 3), np.nan))
    with pytest.raises(DivergenceError, match="stopped being finite"):
        model.train_on_batch(*batch)
