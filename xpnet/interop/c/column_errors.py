"""Judging the error of each column of an output against that column's spread."""

import functools
import math
from typing import NamedTuple

import numpy as np

from xpnet.interop.frozen import Values

_TOLERANCE = 0.08  # The error that a column may have, as a share of its spread.
_EXTREME_SHARES = (0, 0.003, 0.1)  # What each view sets aside.
_FENCE = 2  # An outlier is over so many octaves further from the centre than any of the rest.
_OCTAVES = np.arange(-50, 51)


class _Views(NamedTuple):
    """Each field is (views, columns)."""

    fences: Values
    """The last octave that is in the view."""
    counts: Values
    varying: Values
    """How many values are off the centre."""
    spreads: Values


class ColumnErrors:
    """Limits the squared error of each column, in several views of its values.

    The first view has all values. An outlier swells its spread, and so hides the others' errors.
    Each further view sets aside a share of the most extreme values, and leaves out of both error
    and spread those that lie far beyond the rest. Without outliers, the views are all the same.
    """

    def __init__(self, sample: Values, least_spreads: Values, has_outliers: bool) -> None:
        self._width, self._least_spreads = len(least_spreads), least_spreads
        self._shares = _EXTREME_SHARES if has_outliers else _EXTREME_SHARES[:1]
        self._centre = np.median(self._finite(sample), axis=0)
        # By the octave of the distance from the centre: values, their sum, their sum of squares.
        self._moments = np.zeros((3, len(_OCTAVES), self._width))

    def observe(self, wanted: Values) -> None:
        """Take in some rows of the float output. All come before any is judged."""
        offsets = self._finite(wanted) - self._centre
        places = (_octave(offsets) * self._width + np.arange(self._width)).ravel()
        for moment, terms in zip(self._moments, (offsets**0, offsets, offsets**2), strict=True):
            np.add.at(moment.reshape(-1), places, terms.ravel())

    def squares(self, wanted: Values, got: Values) -> Values:
        """Return the squared errors, as (rows, views, columns)."""
        with np.errstate(all="ignore"):
            errors = np.where(np.isfinite(wanted), got.astype(float) - wanted, 0)
            squares = np.fmin(errors**2, 1e200).reshape(len(got), -1, self._width)
        octaves = _octave(self._finite(wanted) - self._centre).reshape(squares.shape)
        views = [(squares * (octaves <= fence)).sum(axis=1) for fence in self._views.fences]
        return np.stack(views, axis=1)

    def limits(self) -> Values:
        """Return what the `squares` of all rows may add up to.

        Among many columns with few values each, some look bad by chance. For n values, the least of
        c spreads is about c ** (-1 / (n - 1)) of the true one, and the largest of c errors is about
        1 + sqrt(log(c) / n) times the true one.
        """
        _, counts, varying, spreads = self._views
        shrunk = self._width ** (1 / np.maximum(varying - 1, 0.5))
        swollen = 1 + np.sqrt(math.log(self._width) / counts)
        tolerated = _TOLERANCE * swollen * np.clip(_usual(spreads), spreads, spreads * shrunk)
        return np.asarray(counts * tolerated**2)

    def errors(self, squares: Values) -> Values:
        """Return each column's error as a share of its spread, in its worst view."""
        return np.asarray((np.sqrt(squares / self._views.counts) / self._views.spreads).max(axis=0))

    @functools.cached_property
    def _views(self) -> _Views:
        within = self._moments.cumsum(axis=1)
        total, central = within[0, -1], within[0, 0]
        # Where most values are the same, such as 0, at least half of the others stay.
        aside = np.minimum(np.ceil(np.outer(self._shares, total)), (total - central) // 2)
        last = np.array([(within[0] < total - each).sum(axis=0) for each in aside])
        fences = np.minimum(last + _FENCE, len(_OCTAVES) - 1)
        counts, sums, squares = within[:, fences, np.arange(self._width)]
        spreads = np.sqrt(np.maximum(squares / counts - (sums / counts) ** 2, 0))
        spreads = np.maximum(spreads, self._least_spreads)
        # A constant column is judged by its size, and one of zeros by the others' spread.
        spreads = np.where(spreads > 0, spreads, np.abs(self._centre))
        spreads = np.where(spreads > 0, spreads, _usual(spreads))
        return _Views(fences, counts, counts - central, np.where(spreads > 0, spreads, 1.0))

    def _finite(self, values: Values) -> Values:
        """Return (values, columns). Masked logits, which are infinite, count as 0."""
        return np.where(np.isfinite(values), values, 0).astype(float).reshape(-1, self._width)


def _octave(offsets: Values) -> Values:
    """Return positions in `_OCTAVES`. The first is for offsets of 0."""
    exponents = np.clip(np.frexp(offsets)[1], _OCTAVES[1], _OCTAVES[-1])
    return np.where(offsets == 0, 0, exponents - _OCTAVES[0])


def _usual(spreads: Values) -> Values:
    return np.asarray(np.sqrt(np.mean(spreads**2, axis=1, keepdims=True)))
