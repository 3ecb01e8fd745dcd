"""Prediction intervals for a regression, from its errors on held-out rows.

This is split conformal prediction with normalised errors. Each error is divided by a scale, and an
interval is the prediction plus or minus a quantile of those ratios times the new row's scale. The
scale is a product of a few curves, each of the prediction or of one input. A curve is only used if
the errors clearly depend on it, as the same rows give the curves and the quantiles.
"""

import math
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

_PREDICTION = -1  # In the place of an input's column.
_MOST_CURVES = 3
_MOST_BINS = 10
_BIN_ROWS = 30
_MOST_QUANTILES = 999
_LEAST_SCALE = 0.1  # Of the mean error, for one curve.


class Errors(TypedDict):
    """What a saved model knows of one target's errors, in plain values."""

    curves: list[tuple[int, NDArray[np.float64], NDArray[np.float64]]]
    """A column of the encoder's numbers, some of its values, and the scale at each."""
    quantiles: NDArray[np.float64]
    """Of m of these, the j-th is exceeded by at most 1 - j / (m + 1) of new rows' ratios."""
    floor: float


def calibrate(
    truth: NDArray[Any],
    predictions: NDArray[Any],
    x: NDArray[Any],
    inputs: Sequence[int],
    floor: float,
) -> Errors:
    """Describe one target's errors. Their scale may depend on these `inputs`, columns of `x`."""
    ratios, curves = np.abs(truth - predictions), list[Any]()
    count = min(_MOST_BINS, len(truth) // _BIN_ROWS)
    candidates = {_PREDICTION: predictions} | {place: x[:, place] for place in inputs}
    bins = {place: _bins(values, count) for place, values in candidates.items() if count > 1}
    while bins and len(curves) < _MOST_CURVES:
        ranks = np.searchsorted(np.sort(ratios), ratios) / len(ratios)
        evidence = {place: _evidence(ranks, each) for place, each in bins.items()}
        best = max(evidence, key=evidence.__getitem__)
        if evidence[best] < 6 + 2 * math.log(len(candidates)):
            break
        values, own = candidates[best], bins.pop(best)
        known, sizes = ~np.isnan(values), np.bincount(own[~np.isnan(values)])
        points, scales = (
            np.bincount(own[known], each[known])[sizes > 0] / sizes[sizes > 0]
            for each in (values, ratios / ratios.mean())
        )
        curves.append((best, points, np.maximum(scales, _LEAST_SCALE)))
        ratios = ratios / _scale(curves[-1:], predictions, x)
    kept = min(len(ratios), _MOST_QUANTILES)
    places = -(-np.arange(1, kept + 1) * (len(ratios) + 1) // (kept + 1)) - 1
    return {"curves": curves, "quantiles": np.sort(ratios)[places], "floor": floor}


def highest_coverage(errors: Errors) -> float:
    """Return the greatest coverage that so many held-out rows can vouch for."""
    return len(errors["quantiles"]) / (len(errors["quantiles"]) + 1)


def bounds(
    errors: Errors, predictions: NDArray[Any], x: NDArray[Any], coverage: float
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the lower and upper ends of intervals that hold this share of new rows' targets."""
    quantiles = errors["quantiles"]
    ratio = quantiles[math.ceil(round(coverage * (len(quantiles) + 1), 9)) - 1]
    margin = (ratio * _scale(errors["curves"], predictions, x)).astype(predictions.dtype)
    lower = np.maximum(predictions - margin, np.minimum(predictions, errors["floor"]))
    return lower, predictions + margin


def _scale(curves: Sequence[Any], predictions: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
    scale = np.ones(len(predictions))
    for place, points, scales in curves:
        values = predictions if place == _PREDICTION else x[:, place]
        scale *= np.where(np.isnan(values), 1, np.interp(values, points, scales))
    return scale


def _bins(values: NDArray[Any], count: int) -> NDArray[np.intp]:
    """Sort rows into about `count` bins of equal size. Equal values share one."""
    ordered = np.sort(values)
    middle = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
    return middle * count // (2 * len(values))


def _evidence(ranks: NDArray[Any], bins: NDArray[np.intp]) -> float:
    """Return the Kruskal-Wallis statistic, less twice what chance gives."""
    sizes, sums = np.bincount(bins), np.bincount(bins, ranks - ranks.mean())
    return float(12 * (sums**2 / np.maximum(sizes, 1)).sum() - 2 * (np.count_nonzero(sizes) - 1))
