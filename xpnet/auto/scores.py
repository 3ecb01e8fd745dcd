"""The scores that automatic training reports, for a model's answers and a baseline's alike."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def class_scores(truth: NDArray[Any], answers: NDArray[Any]) -> dict[str, float]:
    """Return the accuracy, and its mean over the classes that occur."""
    right, classes = truth == answers, np.unique(truth, return_inverse=True)[1]
    recalls = np.bincount(classes, right) / np.bincount(classes)
    return {"accuracy": float(right.mean()), "balanced_accuracy": float(recalls.mean())}


def number_scores(truth: NDArray[Any], answers: NDArray[Any]) -> dict[str, float]:
    """Return R², the mean absolute error and the root mean squared error, averaged over targets.

    As in scikit-learn, a constant target has an R² of 1 if it is met exactly, and otherwise 0.
    """
    errors = answers - truth
    squares, spread = np.mean(errors**2, axis=0), np.var(truth - truth[0], axis=0)
    r2 = np.where(spread > 0, 1 - squares / np.where(spread > 0, spread, 1), squares == 0)
    scores = {"r2": r2, "mae": np.abs(errors), "rmse": np.sqrt(squares)}
    return {name: float(values.mean()) for name, values in scores.items()}
