"""Linear models, which are hard to beat on small tables and take a moment to fit exactly."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_RIDGE = np.logspace(-3, 4, 15)
_LOGISTIC = (20.0, 2.0, 0.2)
_STEPS = 100


def ridge(x: NDArray[Any], y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return a kernel and a bias, with the penalty that gives the least leave-one-out error."""
    x, y = x.astype(np.float64), y.astype(np.float64)
    x_mean, y_mean = x.mean(axis=0), y.mean(axis=0)
    left, singular, right = np.linalg.svd(x - x_mean, full_matrices=False)
    projected, squares = left.T @ (y - y_mean), left**2

    def error(penalty: float) -> float:
        kept = singular**2 / (singular**2 + penalty)
        residuals = y - y_mean - left @ (kept[:, None] * projected)
        leverage = squares @ kept + 1 / len(x)
        return float(np.mean((residuals / (1 - leverage)[:, None]) ** 2))

    gains = singular / (singular**2 + min(_RIDGE, key=error))
    kernel = right.T @ (gains[:, None] * projected)
    return kernel, y_mean - x_mean @ kernel


def logistic(
    x: NDArray[Any], y: NDArray[Any], classes: int, penalties: Sequence[float]
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Yield a softmax regression's kernel and bias for each L2 penalty.

    It takes Nesterov's steps in the basis of the singular vectors, where Böhning's (1992) bound on
    the curvature is diagonal.
    """
    mean = x.mean(axis=0, dtype=np.float64)
    left, singular, right = np.linalg.svd(x - mean, full_matrices=False)
    rotated, truth = np.c_[left * singular, np.ones(len(x))], np.eye(classes)[y]
    weights = np.zeros((rotated.shape[1], classes))
    for penalty in penalties:
        decay = np.r_[np.full(len(singular), penalty), 0][:, None]
        curvature, ahead = np.r_[singular**2, len(x)][:, None] / 2 + decay, weights
        for step in range(_STEPS):
            gradient = rotated.T @ (np.exp(_log_softmax(rotated @ ahead)) - truth) + decay * ahead
            before, weights = weights, ahead - gradient / curvature
            ahead = weights + step / (step + 3) * (weights - before)
        kernel = right.T @ weights[:-1]
        yield kernel, weights[-1] - mean @ kernel


def best_logistic(
    x: NDArray[Any], y: NDArray[Any], classes: int, folds: NDArray[np.bool_]
) -> tuple[float, float]:
    """Return the least mean validation loss over the `folds`, and the penalty that gives it."""
    losses = np.zeros(len(_LOGISTIC))
    for rows in folds:
        for i, (kernel, bias) in enumerate(logistic(x[~rows], y[~rows], classes, _LOGISTIC)):
            logs = _log_softmax(x[rows] @ kernel + bias)
            losses[i] -= np.take_along_axis(logs, y[rows, None], axis=1).mean() / len(folds)
    return float(losses.min()), _LOGISTIC[losses.argmin()]


def _log_softmax(z: NDArray[Any]) -> NDArray[Any]:
    z = z - z.max(axis=1, keepdims=True)
    return np.asarray(z - np.log(np.exp(z).sum(axis=1, keepdims=True)))
