"""The scores that automatic training reports, and notes on how far they can be trusted."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet._base.text import first_few
from xpnet.auto.result import Task

_ROUGH_BELOW = 100


def class_scores(truth: NDArray[Any], predictions: NDArray[Any]) -> dict[str, float]:
    """Return the accuracy, and its mean over the classes that occur."""
    right, classes = truth == predictions, np.unique(truth, return_inverse=True)[1]
    recalls = np.bincount(classes, right) / np.bincount(classes)
    return {"accuracy": float(right.mean()), "balanced_accuracy": float(recalls.mean())}


def number_scores(truth: NDArray[Any], predictions: NDArray[Any]) -> dict[str, float]:
    """Return R², the mean absolute error and the root mean squared error, averaged over targets.

    As in scikit-learn, a constant target has an R² of 1 if it is met exactly, and otherwise 0.
    """
    errors = predictions - truth
    squares, spread = np.mean(errors**2, axis=0), np.var(truth - truth[0], axis=0)
    r2 = np.where(spread > 0, 1 - squares / np.where(spread > 0, spread, 1), squares == 0)
    scores = {"r2": r2, "mae": np.abs(errors), "rmse": np.sqrt(squares)}
    return {name: float(values.mean()) for name, values in scores.items()}


def baseline_scores(known: NDArray[Any], held: NDArray[Any], task: Task) -> dict[str, float]:
    """Score always answering with the commonest class, or the mean, of `known`."""
    if task == "classification":
        return class_scores(held, np.bincount(known).argmax(axis=0, keepdims=True))
    return number_scores(held, known.mean(axis=0))


def score_notes(
    scores: Mapping[str, float], baseline: Mapping[str, float], count: int, unit: str
) -> list[str]:
    """Return notes on scores that come from few rows or images, or that flatter the model."""
    notes, name = [], next(iter(scores))
    if count < _ROUGH_BELOW:
        notes.append(f"With only {count} held-out {unit}, the scores are rough.")
    if scores[name] - scores.get("balanced_accuracy", np.inf) > 0.15:
        notes.append(
            "The accuracy is mostly that of the common classes. With every class counting the "
            f"same, it is {scores['balanced_accuracy']:.3f}."
        )
    elif scores[name] <= max(baseline[name], 0):
        notes.append("The model does no better than one that always gives the same answer.")
    return notes


def absent_class_notes(classes: Sequence[Any], held: NDArray[Any]) -> list[str]:
    """Return a note on classes whose index is not among the `held` ones."""
    absent = [classes[index] for index in np.setdiff1d(np.arange(len(classes)), held)]
    note = f"The scores say nothing of classes that had none held out: {first_few(absent)}."
    return [note] if absent else []
