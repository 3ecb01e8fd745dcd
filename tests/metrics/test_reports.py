import numpy as np
import pytest

import xpnet
from nets import echo
from numerics import require, sample
from xpnet import metrics
from xpnet.errors import DataError, ShapeError

NAMES = ["cow", "ant", "bee", "owl"]
LOGITS = sample((60, 4))
TRUTH = (LOGITS + sample((60, 4), seed=1))[:, :3].argmax(1)  # No row is an owl.
WEIGHTS = np.arange(60) % 4 / 2


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_a_models_reports_match_scikit_learn(backend, weights):
    sk, model = require("sklearn.metrics"), echo(backend, 4, classes=NAMES)
    pair = TRUTH, LOGITS.argmax(1)
    table = sk.classification_report(
        *pair, target_names=NAMES, sample_weight=weights, output_dict=True, zero_division=0
    )
    for y in (TRUTH, np.array(NAMES)[TRUTH], backend.float32(np.eye(4)[TRUTH])):
        matrix = model.confusion_matrix(backend.float32(LOGITS), y, sample_weight=weights)
        assert matrix.classes == NAMES
        np.testing.assert_allclose(matrix, sk.confusion_matrix(*pair, sample_weight=weights))
        report = model.classification_report(LOGITS, y, sample_weight=weights)
        assert report.accuracy == pytest.approx(table["accuracy"])
        rows = {**report, **{f"{a} avg": report.averages[a] for a in ("macro", "weighted")}}
        for name, row in rows.items():
            assert list(row.values()) == pytest.approx(list(table[name].values())), name


def test_several_labels_a_row_have_a_report_and_no_matrix(backend):
    y, model = sample((60, 4), seed=2) > 0, echo(backend, 4, loss="binary_crossentropy")
    expected = require("sklearn.metrics").precision_recall_fscore_support(y, LOGITS > 0)
    report = model.classification_report(LOGITS, y)
    np.testing.assert_allclose(
        [list(row.values()) for row in report.values()], np.transpose(expected)
    )
    assert report.accuracy is None
    assert "micro average" in str(report)
    with pytest.raises(DataError, match="classification_report"):
        model.confusion_matrix(LOGITS, y)
    assert model.confusion_matrix(np.eye(4), np.eye(4)).counts.trace() == 4


def test_one_of_several_outputs_is_chosen_by_name(backend):
    x = xpnet.Input((4,))
    outputs = {"size": xpnet.layers.Dense(1)(x), "kind": xpnet.layers.Activation("softmax")(x)}
    model = xpnet.Model(x, outputs, classes={"kind": NAMES})
    model.compile("sgd", {"size": "mse", "kind": "crossentropy"}, jit=backend.jit)
    assert model.confusion_matrix(np.eye(4), NAMES, output="kind").counts.trace() == 4
    with pytest.raises(ValueError, match="output="):
        model.confusion_matrix(np.eye(4), NAMES)


def test_small_integer_labels_do_not_wrap():
    matrix = metrics.confusion_matrix(np.uint8([19]), np.uint8([19]), range(20))
    assert np.flatnonzero(matrix).tolist() == [399]


def test_both_print_as_tables():
    pair = ["cat", "cat", "cat", "dog"], ["cat", "cat", "dog", "dog"]
    assert str(metrics.confusion_matrix(*pair)).splitlines() == [
        "true \\ predicted  cat  dog",
        "cat                 2    1",
        "dog                 0    1",
    ]
    assert str(metrics.classification_report(*pair)).splitlines() == [
        "class             precision  recall      f1  support",
        "cat                  1.0000  0.6667  0.8000        3",
        "dog                  0.5000  1.0000  0.6667        1",
        "",
        "accuracy                             0.7500        4",
        "macro average        0.7500  0.8333  0.7333        4",
        "weighted average     0.8750  0.7500  0.7667        4",
    ]


def test_printing_suits_long_hostile_and_many_names():
    names = [f"{i} is a rather long name" for i in range(8)] + ["\x1b[2J[red]"]
    text = str(metrics.confusion_matrix(names, names))
    assert "\x1b" not in text
    assert "[red]" in text
    assert max(map(len, text.splitlines())) < 80
    many = metrics.confusion_matrix([*range(100), 7, 7], [*range(100), 9, 9])
    assert many.mistakes() == [(7, 9, 2)]
    assert str(many).splitlines()[-1].split() == ["7", "9", "2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [0.2, 0.9]), "0.2 at row 0, which is no class"),
        (([0, 1], [[0.2, 0.8], [0.9, 0.1]]), "predict_classes"),
        ((["a", "c"], ["a", "b"], ["a", "b"]), "'c' at row 1"),
        ((np.arange(6000), np.arange(6000)), "up to 5000"),
    ],
)
def test_what_is_no_pair_of_labels_is_refused(arguments, message):
    with pytest.raises((DataError, ShapeError), match=message):
        metrics.confusion_matrix(*arguments)
