"""95% confidence intervals for scores, also where rows are not independent of each other.

A score's error is, to first order, the mean of one number for each row: its influence. The variance
of that mean is taken from the influences' sums over clusters, which are the groups of rows or
stretches of time that can be taken for independent. No resampling is needed.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Interval: TypeAlias = tuple[float, float]

_Z = 1.96
_LARGEST_EXPONENT = 30.0


class Estimate(NamedTuple):
    """A score, and each row's influence on it. Influences sum to zero."""

    value: float
    influence: NDArray[np.float64]


def mean_of(values: NDArray[Any]) -> Estimate:
    """Estimate the mean of one number for each row."""
    return Estimate(float(values.mean()), values - values.mean(dtype=np.float64))


def share_interval(
    share: Estimate, clusters: NDArray[Any] | None, trials: float, heavy_tails: bool = False
) -> Interval:
    """Return Wilson's interval for a score from 0 to 1, with the trials that its variance implies.

    `trials` is the most that the rows can be worth. It decides where all of them agree.
    `heavy_tails` is for a score that a few rows can sway.
    """
    p, margin = share.value, _margin(share.influence, clusters, heavy_tails)
    if margin > 1e-12 and 0 < p < 1:
        trials = min(trials, p * (1 - p) * (_Z / margin) ** 2)
    elif clusters is not None:
        trials = min(trials, len(np.unique(clusters)))
    pull = _Z**2 / trials
    centre, half = p + pull / 2, math.sqrt(max(pull * p * (1 - p), 0) + pull**2 / 4)
    low, high = (centre - half) / (1 + pull), (centre + half) / (1 + pull)
    return min(max(low, 0.0), p), max(min(high, 1.0), p)


def error_interval(error: Estimate, clusters: NDArray[Any] | None) -> Interval:
    """Return an interval for a positive score, symmetric in its logarithm."""
    if error.value <= 0:
        return error.value, error.value
    margin = _margin(error.influence, clusters, heavy_tails=True)
    factor = math.exp(min(margin / error.value, _LARGEST_EXPONENT))
    return error.value / factor, error.value * factor


def _margin(influence: NDArray[Any], clusters: NDArray[Any] | None, heavy_tails: bool) -> float:
    """Return half the width of Student's interval. Clusters can widen it, and never narrow it."""
    count = len(influence)
    ways: list[tuple[Any, Any]] = [(influence, np.ones(count))]
    if clusters is not None:
        _, places, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
        ways.append((np.bincount(places, influence), sizes))
    margins = [0.0]
    for sums, rows in ways:
        squares = (sums / count) ** 2 / np.maximum(1 - rows / count, 1 / count)
        if len(sums) > 1 and (variance := squares.sum()) > 0:
            freedom = len(sums) - 1.0
            if heavy_tails:  # Satterthwaite: if a few rows make up the variance, it is uncertain.
                freedom = min(freedom, max(2, 1 / ((squares / variance) ** 2).sum()))
            margins.append(_student(freedom) * math.sqrt(variance))
    return max(margins)


def _student(freedom: float) -> float:
    """Return the 97.5% quantile of Student's t, by its series in 1 / freedom."""
    if freedom < 2:
        return 12.706
    return float(np.polyval([1.1, 1.590, 2.556, 2.823, 2.372, _Z], 1 / freedom))
