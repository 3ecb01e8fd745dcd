"""The scores that automatic training reports, and notes on how far they can be trusted."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet._base.text import first_few
from xpnet.auto.uncertainty import Estimate, Interval, error_interval, mean_of, share_interval

_ROUGH_BELOW = 100


class Scores(dict[str, float]):
    """A dict of scores by name, which also knows how uncertain each is.

    Args:
        values: The scores. "accuracy", or "r2", comes first.
        intervals: For each score, the ends of its 95% confidence interval.
        by_target: For a regression, each target's own `Scores`.
    """

    def __init__(
        self,
        values: Mapping[str, float],
        intervals: Mapping[str, Interval] | None = None,
        by_target: Mapping[str, "Scores"] | None = None,
    ) -> None:
        super().__init__(values)
        self.intervals, self.by_target = dict(intervals or {}), dict(by_target or {})

    def to_dict(self) -> dict[str, Any]:
        """Return the scores, "intervals" and any "by_target", as JSON can hold them."""
        found = {**self, "intervals": {name: list(ends) for name, ends in self.intervals.items()}}
        targets = {name: scores.to_dict() for name, scores in self.by_target.items()}
        return found | {"by_target": targets} if targets else found


def class_scores(
    truth: NDArray[Any],
    predictions: NDArray[Any],
    probabilities: NDArray[Any] | None = None,
    clusters: NDArray[Any] | None = None,
) -> Scores:
    """Return the accuracy, its mean over the classes that occur, and the AUC if two or more do.

    `truth` holds indices of the columns of `probabilities`. Rows with the same entry in `clusters`
    are not independent.
    """
    right = truth == predictions
    _, places, sizes = np.unique(truth, return_inverse=True, return_counts=True)
    recalls, weights = np.bincount(places, right) / sizes, len(truth) / (len(sizes) * sizes)
    balanced = Estimate(float(recalls.mean()), (right - recalls[places]) * weights[places])
    even = len(sizes) ** 2 / (1 / sizes).sum()  # As many rows in equal classes would tell as much.
    found = {"accuracy": (mean_of(right), len(truth)), "balanced_accuracy": (balanced, even)}
    if probabilities is not None and (auc := _auc(truth, probabilities)):
        found["auc"] = auc, 3 * even if auc.value < 1 else even
    return Scores(
        {name: share.value for name, (share, _) in found.items()},
        {
            name: share_interval(share, clusters, most, heavy_tails=name == "auc")
            for name, (share, most) in found.items()
        },
    )


def number_scores(
    truth: NDArray[Any],
    predictions: NDArray[Any],
    names: Sequence[str],
    clusters: NDArray[Any] | None = None,
) -> Scores:
    """Return R², the mean absolute error and the root mean squared error, averaged over targets."""

    def scores(targets: Sequence[Sequence[Estimate]]) -> Scores:
        left, mae, rmse = map(_average, zip(*targets, strict=True))
        low, high = error_interval(left, clusters)
        return Scores(
            {"r2": 1 - left.value, "mae": mae.value, "rmse": rmse.value},
            {
                "r2": (1 - high, 1 - low),
                "mae": error_interval(mae, clusters),
                "rmse": error_interval(rmse, clusters),
            },
        )

    errors = list(map(_errors, truth.T, (predictions - truth).T))
    found = scores(errors)
    found.by_target = {name: scores([own]) for name, own in zip(names, errors, strict=True)}
    return found


def baseline_scores(
    known: NDArray[Any],
    held: NDArray[Any],
    names: Sequence[str] = (),
    clusters: NDArray[Any] | None = None,
) -> Scores:
    """Score always answering with the commonest class, or the targets' means, of `known`."""
    if known.ndim > 1:
        return number_scores(held, known.mean(axis=0), names, clusters)
    found = class_scores(held, np.bincount(known).argmax(axis=0, keepdims=True), None, clusters)
    if held.min() < held.max():
        found["auc"], found.intervals["auc"] = 0.5, (0.5, 0.5)
    return found


def score_rows(
    scores: Scores, baseline: Scores | None
) -> Iterator[tuple[str, str | None, float, Interval, float | None]]:
    """Yield each score's name, target, value, interval and baseline, for a table of them.

    The overall scores come first, with no target. Several targets each get rows of their own.
    """
    targets = scores.by_target if len(scores.by_target) > 1 else {}
    for target, own in [(None, scores), *targets.items()]:
        rival = baseline.by_target[target] if baseline and target is not None else baseline
        for name, value in own.items():
            yield name, target, value, own.intervals[name], rival[name] if rival else None


def score_notes(scores: Scores, baseline: Scores, count: int, unit: str) -> list[str]:
    """Return notes on scores that come from few rows or images, or that flatter the model."""
    notes = []
    if count < _ROUGH_BELOW:
        notes.append(f"With only {count} held-out {unit}, the scores are rough.")
    if scores.get("accuracy", 0) - scores.get("balanced_accuracy", 1) > 0.15:
        notes.append(
            "The accuracy is mostly that of the common classes. With every class counting the "
            f"same, it is {scores['balanced_accuracy']:.3f}."
        )
    if len(scores.by_target) < 2:
        return notes + _against_baseline(scores, baseline, "The model")
    for name, own in scores.by_target.items():
        notes += _against_baseline(own, baseline.by_target[name], f"For {name!r}, the model")
    return notes


def absent_class_notes(classes: Sequence[Any], held: NDArray[Any]) -> list[str]:
    """Return a note on classes whose index is not among the `held` ones."""
    absent = [classes[index] for index in np.setdiff1d(np.arange(len(classes)), held)]
    note = f"The scores say nothing of classes that had none held out: {first_few(absent)}."
    return [note] if absent else []


def _against_baseline(scores: Scores, baseline: Scores, subject: str) -> list[str]:
    name, rival = next(iter(scores)), "one that always gives the same answer"
    if scores.intervals[name][0] > (bar := max(baseline[name], 0)):
        return []
    if scores[name] <= bar:
        note = f"{subject} does no better than the baseline, {rival}."
    else:
        note = (
            f"{subject} is not clearly better than the baseline, {rival}: its lead may be chance."
        )
    if "auc" in scores and scores.intervals["auc"][0] > 0.5:
        note += (
            " That is by accuracy. Its probabilities do rank better than chance, with an AUC of "
            f"{scores['auc']:.3f}."
        )
    return [note]


def _errors(truth: NDArray[Any], errors: NDArray[Any]) -> list[Estimate]:
    """Return 1 - R², the mean absolute error and the root mean squared error of one target.

    As in scikit-learn, a constant target has an R² of 1 if it is met exactly, and otherwise 0.
    """
    offsets = truth - truth[0]
    squares, spread = mean_of(errors**2), mean_of((offsets - offsets.mean()) ** 2)
    left = Estimate(float(squares.value > 0), np.zeros(len(truth)))
    if spread.value > 0:
        ratio = squares.value / spread.value
        left = Estimate(ratio, (squares.influence - ratio * spread.influence) / spread.value)
    root = squares.value**0.5
    return [left, mean_of(np.abs(errors)), Estimate(root, squares.influence / (2 * root or 1))]


def _auc(truth: NDArray[Any], probabilities: NDArray[Any]) -> Estimate | None:
    """Rank each class against the rest, and average."""
    present = np.unique(truth[truth >= 0]).astype(int)
    if len(present) < 2:
        return None
    ranked = present[1:] if probabilities.shape[1] == 2 else present
    return _average(_area(truth == index, probabilities[:, index]) for index in ranked)


def _area(own: NDArray[np.bool_], probabilities: NDArray[Any]) -> Estimate:
    """Return the area under one ROC curve, with the influences of DeLong et al. (1988)."""
    levels, places = np.unique(probabilities, return_inverse=True)
    counts = [np.bincount(places, side, len(levels)) for side in (own, ~own)]
    own_below, rest_below = (((np.cumsum(n) - n / 2) / n.sum())[places] for n in counts)
    area, share = float(rest_below[own].mean()), own.mean()
    return Estimate(
        area, np.where(own, (rest_below - area) / share, (1 - own_below - area) / (1 - share))
    )


def _average(estimates: Iterable[Estimate]) -> Estimate:
    values, influence = [], np.zeros(1)
    for each in estimates:
        values.append(each.value)
        influence = influence + each.influence
    return Estimate(sum(values) / len(values), influence / len(values))
