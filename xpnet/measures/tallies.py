"""Finishing scores on the host, from what a step observed of each row."""

import abc
from typing import Any, ClassVar, TypeAlias

import numpy as np

from xpnet.backends import Array, to_numpy

Host: TypeAlias = np.ndarray[Any, Any]


class Tally(abc.ABC):
    """What a measure has observed so far, on the host and in float64."""

    arrays: ClassVar[int] = 2
    """How many arrays each observation has."""

    running: ClassVar[bool] = True
    """Whether `result` is cheap enough to ask for after every step."""

    def add(self, observed: list[Array], weights: Array | None) -> None:
        """Take in arrays of shape `(..., columns)`, and weights for their first axes.

        Cases with a weight of 0 are left out, as their values need not be finite.
        """
        arrays = [to_numpy(array).reshape(-1, array.shape[-1]) for array in observed]
        if weights is not None:
            weights = to_numpy(weights).astype(np.float64).reshape(-1)
            weights = np.repeat(weights, len(arrays[0]) // weights.size)
            if not weights.all():
                arrays, weights = [array[weights > 0] for array in arrays], weights[weights > 0]
        self.update(arrays, weights)

    @abc.abstractmethod
    def update(self, arrays: list[Host], weights: Host | None) -> None:
        """Take in matrices with a row, and perhaps a weight, for each case."""

    @abc.abstractmethod
    def result(self) -> float:
        """Return the score of all cases so far."""


class Mean(Tally):
    """The weighted mean of a column."""

    arrays = 1
    total = weight = 0.0

    def update(self, arrays: list[Host], weights: Host | None) -> None:
        values = arrays[0][:, 0]
        self.total += float((values if weights is None else values * weights).sum(dtype=np.float64))
        self.weight += len(values) if weights is None else float(weights.sum())

    def result(self) -> float:
        return float(self.finish(np, np.float64(self.total), np.float64(self.weight)))

    def finish(self, xp: Any, total: Array, weight: Array) -> Array:
        """Return the score for a total and a weight, real or traced."""
        return total / xp.where(weight == 0, xp.nan, weight)


class MeanOrZero(Mean):
    """The weighted mean of a column, which is 0 while that is empty."""

    def finish(self, xp: Any, total: Array, weight: Array) -> Array:
        return total / xp.where(weight == 0, 1.0, weight)


class Sum(Mean):
    """The weighted sum of a column."""

    def finish(self, xp: Any, total: Array, weight: Array) -> Array:
        return total


def add_in_order(total: float, values: Array) -> float:
    """Add one value after another, so that it does not matter how many come at once."""
    terms = to_numpy(values).astype(np.float64)
    terms[0] += total
    return float(np.add.accumulate(terms)[-1])
