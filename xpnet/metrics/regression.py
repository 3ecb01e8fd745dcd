"""Scores of a regression."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from xpnet import losses
from xpnet._base.arguments import choose, flag
from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace
from xpnet.measures.endings import Link
from xpnet.measures.tallies import Host, Mean, Tally
from xpnet.metrics.base import Metric, PooledMetric
from xpnet.storage.checked import Check

Aggregation: TypeAlias = Literal["uniform_average", "variance_weighted_average"]


class MeanSquaredError(Metric):
    """The mean of `(y_pred - y_true)**2`. Unlike the loss, it divides by the weights' sum.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
    """

    direction = "min"
    takes_indices = False

    def call(self, y_true: Array, y_pred: Array) -> Array:
        return losses.MeanSquaredError().call(y_true, y_pred)


class MeanAbsoluteError(Metric):
    """The mean of `|y_pred - y_true|`. Unlike the loss, it divides by the weights' sum.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
    """

    direction = "min"
    takes_indices = False

    def call(self, y_true: Array, y_pred: Array) -> Array:
        return losses.MeanAbsoluteError().call(y_true, y_pred)


class RootMeanSquaredError(PooledMetric):
    """The root of the mean squared error over all rows.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
    """

    direction = "min"
    takes_indices = False

    def observations(self, y_true: Array, y_pred: Array, link: Link | None) -> list[Array]:
        error = y_pred - y_true
        return [array_namespace(y_pred).mean(error * error, axis=-1, keepdims=True)]

    def tally(self) -> Tally:
        return _RootOfMean()


class _RootOfMean(Mean):
    def finish(self, xp: Any, total: Array, weight: Array) -> Array:
        return xp.sqrt(super().finish(xp, total, weight))


class R2Score(PooledMetric):
    """The share of the targets' variance that the model explains, averaged over the units.

    As in scikit-learn, a constant target scores 1 if it is met exactly, and otherwise 0.

    Args:
        class_aggregation: `"uniform_average"` for the mean over units, or
            `"variance_weighted_average"` to weigh each by the variance of its targets.
        name: The key in logs and scores.
        dtype: `None` or `"float32"`.
    """

    checks: ClassVar[Mapping[str, Check]] = {"by_variance": flag}
    direction = "max"
    takes_indices = False

    def __init__(
        self,
        class_aggregation: Aggregation = "uniform_average",
        *,
        name: str | None = "r2_score",
        dtype: Any = None,
    ) -> None:
        super().__init__(name, dtype)
        self.class_aggregation = class_aggregation

    @property
    def class_aggregation(self) -> Aggregation:
        """How the units' scores are averaged. It is stored as the flag `by_variance`."""
        return "variance_weighted_average" if self.by_variance else "uniform_average"

    @class_aggregation.setter
    def class_aggregation(self, value: Aggregation) -> None:
        kinds = {"uniform_average": False, "variance_weighted_average": True}
        self.by_variance = choose(value, kinds, "class_aggregation")

    def observations(self, y_true: Array, y_pred: Array, link: Link | None) -> list[Array]:
        return [y_true, y_pred]

    def tally(self) -> Tally:
        return _SumsOfSquares(self.by_variance)


class _SumsOfSquares(Tally):
    """Each column's squared errors, and its squares about the mean (Chan et al., 1979)."""

    def __init__(self, by_variance: bool) -> None:
        self._by_variance, self._weight = by_variance, 0.0
        self._origin: Host | None = None  # A target: about it, a constant column is exactly 0.
        self._mean: Any = 0.0
        self._spread: Any = 0.0
        self._missed: Any = 0.0

    def update(self, arrays: list[Host], weights: Host | None) -> None:
        targets, outputs = (array.astype(np.float64) for array in arrays)
        weights = np.ones(len(targets)) if weights is None else weights
        if not (weight := float(weights.sum())):
            return
        if self._origin is None:
            self._origin = targets[weights.argmax()].copy()
        self._missed += np.einsum("i,ij", weights, (outputs - targets) ** 2)
        targets -= self._origin
        mean = np.einsum("i,ij", weights, targets) / weight
        shift, share = mean - self._mean, weight / (self._weight + weight)
        self._spread += np.einsum("i,ij", weights, (targets - mean) ** 2)
        self._spread += shift**2 * self._weight * share
        self._mean += shift * share
        self._weight += weight

    def result(self) -> float:
        if not self._weight:
            return math.nan
        varies = self._spread > 0
        explained = 1 - self._missed / np.where(varies, self._spread, 1)
        shares = self._spread if self._by_variance and varies.any() else None
        return float(np.average(np.where(varies, explained, self._missed == 0), weights=shares))
