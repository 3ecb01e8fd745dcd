import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from xpnet.auto import Scores
from xpnet.auto.scores import (
    absent_class_notes,
    baseline_scores,
    class_scores,
    number_scores,
    score_notes,
)


def told(scores, baseline, spread=0.01):
    intervals = {name: (value - spread, value + spread) for name, value in scores.items()}
    return " ".join(score_notes(Scores(scores, intervals), Scores(baseline), 400, "rows"))


def test_flattering_scores_are_explained():
    assert "it is 0.550" in told({"accuracy": 0.99, "balanced_accuracy": 0.55}, {"accuracy": 0.9})
    assert "no better" in told({"r2": -3.0}, {"r2": -9.0})
    assert "not clearly better" in told({"r2": 0.1}, {"r2": 0.0}, spread=0.2)
    assert not told({"r2": 0.4}, {"r2": 0.0})
    assert "none held out: 'b'." in absent_class_notes("abc", np.array([0, 2]))[0]


def test_no_other_note_hides_that_the_baseline_is_as_good():
    notes = told({"accuracy": 0.94, "balanced_accuracy": 0.5, "auc": 0.8}, {"accuracy": 0.94})
    assert "common classes" in notes and "no better" in notes and "AUC of 0.800" in notes


def test_a_good_target_does_not_hide_a_hopeless_one():
    y = np.random.default_rng(0).normal(size=(200, 2))
    scores = number_scores(y, y * [0.9, -0.1], ["good", "bad"])
    (note,) = score_notes(scores, baseline_scores(y, y, ["good", "bad"]), 200, "rows")
    assert scores["r2"] > 0.3 and note.startswith("For 'bad', the model does no better")


@pytest.mark.parametrize("classes", [2, 4])
def test_the_auc_is_scikit_learns_with_ties(classes):
    rng = np.random.default_rng(0)
    truth = rng.integers(classes, size=300)
    votes = rng.integers(1, 4, (300, classes)) + np.eye(classes)[truth]
    p = votes / votes.sum(axis=1, keepdims=True)
    expected = metrics.roc_auc_score(truth, p[:, 1] if classes == 2 else p, multi_class="ovr")
    assert class_scores(truth, p.argmax(axis=1), p)["auc"] == pytest.approx(expected)
    assert "auc" not in class_scores(truth * 0, truth, p)


@pytest.mark.parametrize("right", [0, 150, 197, 200])
def test_the_accuracy_of_independent_rows_has_wilsons_interval(right):
    scores = class_scores(np.zeros(200, int), (np.arange(200) >= right) * 1, None, np.arange(200))
    expected = stats.binomtest(right, 200).proportion_ci(method="wilson")
    assert scores.intervals["accuracy"] == pytest.approx(tuple(expected), abs=1e-3)


def noise(rng, kind):
    """Return 300 standard normal values, and the clusters in which they depend on each other."""
    rows, own = np.arange(300), rng.normal(size=300)
    if kind == "groups":
        return 0.8 * rng.normal(size=15)[rows // 20] + 0.6 * own, rows // 20
    if kind == "time":
        return np.convolve(rng.normal(size=315), np.full(16, 0.25), "valid"), rows // 60
    return own, None


@pytest.mark.parametrize("kind", ["independent", "groups", "time"])
def test_intervals_cover_the_true_scores(kind):
    rng, normal = np.random.default_rng(0), stats.norm.cdf
    true = {"r2": 0.8, "mae": (2 / np.pi) ** 0.5, "rmse": 1, "auc": normal(2**0.5)}
    true |= dict.fromkeys(["accuracy", "balanced_accuracy"], normal(1))
    covered = []
    for _ in range(200):
        (error, clusters), signal = noise(rng, kind), 2 * rng.normal(size=300)
        found = number_scores((signal + error)[:, None], signal[:, None], ["y"], clusters).intervals
        truth = (noise(rng, kind)[0] > 0) * 1
        p = normal(2 * truth - 1 + error)
        found |= class_scores(truth, (p > 0.5) * 1, np.c_[1 - p, p], clusters).intervals
        covered.append([found[name][0] <= value <= found[name][1] for name, value in true.items()])
    shares = np.mean(covered, axis=0)
    assert shares.min() > 0.9 and shares.mean() < 0.985
