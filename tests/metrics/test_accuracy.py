import numpy as np
import pytest

from nets import echo
from numerics import require, sample
from xpnet import metrics
from xpnet.errors import DataError


@pytest.mark.parametrize(
    ("activation", "loss", "expected"),
    [
        (None, "crossentropy", 1),
        ("sigmoid", "crossentropy", 1),
        ("sigmoid", "mse", 1),
        (None, "mse", 0),
    ],
)
def test_one_unit_is_judged_by_its_probability(backend, activation, loss, expected):
    model = echo(backend, 1, activation, loss, metrics=["accuracy", "binary_accuracy"])
    assert model.evaluate([[0.3]], [1])[1:] == (expected, expected)


@pytest.mark.parametrize("loss", ["crossentropy", "binary_crossentropy", "mse"])
def test_a_model_that_is_always_wrong_scores_zero_whatever_the_loss(backend, loss):
    model = echo(backend, 10, "softmax", loss, metrics=["accuracy"])
    assert model.evaluate(30 * np.eye(10), np.roll(np.eye(10), 1, axis=0))["accuracy"] == 0


def test_accuracy_matches_scikit_learn(backend):
    z, y = sample((101, 5)), np.random.default_rng(0).integers(0, 5, 101)
    expected = require("sklearn.metrics").accuracy_score(y, z.argmax(1))
    model = echo(backend, 5, metrics=["acc", metrics.SparseCategoricalAccuracy()])
    for targets in (y, y[:, None], np.eye(5, dtype=bool)[y]):
        scores = model.evaluate(z, targets, return_dict=True)
        assert scores["acc"] == scores["sparse_categorical_accuracy"] == pytest.approx(expected)
    assert float(metrics.Accuracy()(y, backend.asarray(z))) == pytest.approx(expected)


def test_several_labels_a_row_need_binary_accuracy(backend):
    z, y = [[2, -2, 0.3], [2, 2, -2]], [[1, 0, 1], [1, 0, 0]]
    model = echo(backend, 3, loss="binary_crossentropy", metrics=["binary_accuracy"])
    assert model.evaluate(z, y)["binary_accuracy"] == pytest.approx(5 / 6)
    with pytest.raises(DataError, match=r"row 0 marks several.*binary_accuracy"):
        echo(backend, 3, loss="binary_crossentropy", metrics=["accuracy"]).evaluate(z, y)


def test_a_threshold_is_never_applied_to_what_may_be_logits(backend):
    model = echo(backend, 1, loss=lambda y, p: abs(y - p), metrics=["accuracy"])
    with pytest.raises(ValueError, match="cannot tell"):
        model.evaluate([0.3], [1])
    with pytest.raises(DataError, match="takes probabilities"):
        metrics.Accuracy()([1], backend.float32([[-0.3]]))
    with pytest.raises(ValueError, match="probability"):
        metrics.BinaryAccuracy(threshold=-0.5)
    on_logits = metrics.BinaryAccuracy(threshold=0.0)
    assert on_logits([1, 0], backend.float32([[0.3], [-2]])) == 1
    model = echo(backend, 1, "sigmoid", metrics=[on_logits])
    assert model.evaluate([0.3, -2], [1, 0])[1] == 1


def test_two_scores_cannot_share_a_name(backend):
    with pytest.raises(ValueError, match="Two scores are named 'accuracy'"):
        echo(backend, 2, metrics=["accuracy", metrics.Accuracy()])


def test_class_indices_are_not_thresholded():
    with pytest.raises(DataError, match="0 to 1"):
        metrics.Accuracy()([0, 1, 2], [0, 1, 1])


def test_nan_outputs_do_not_pass_for_class_zero(backend):
    model = echo(backend, 3, metrics=["accuracy"])
    model.layers[0].bias.assign([np.nan] * 3)
    assert np.isnan(model.evaluate([[1, 0, 0]], [0])).all()


def test_a_threshold_is_a_probability(backend):
    model = echo(backend, 1, metrics=[metrics.BinaryAccuracy(threshold=0.6)])
    assert model.evaluate([[0.3], [0.5]], [0, 1])[1] == 1  # Probabilities 0.574 and 0.622.


@pytest.mark.parametrize("name", ["accuracy", "f1", "auc"])
def test_a_row_without_a_class_does_not_pass_for_class_zero(backend, name):
    y, p = np.array([[0, 1, 0], [0, 0, 0]]), np.full((2, 3), 1 / 3)
    with pytest.raises(DataError, match="row 1 marks several classes, or none"):
        echo(backend, 3, "softmax", "mse", metrics=[name]).evaluate(p, y)
    with pytest.raises(DataError, match="one class a row"):
        metrics.get(name)(y, p)


@pytest.mark.parametrize("name", ["accuracy", "binary_accuracy", "top_k_accuracy"])
def test_nan_from_elsewhere_is_no_right_answer(name):
    with pytest.raises(DataError, match="without NaN"):
        metrics.get(name)(np.zeros(2, int), np.full((2, 6), np.nan))
