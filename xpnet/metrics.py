"""Metrics. Any loss, and any function `f(y_true, y_pred)` of each row, can be one."""

from collections.abc import Callable
from typing import TypeAlias

from xpnet import losses, ops
from xpnet.backends import Array
from xpnet.errors import DataError
from xpnet.graph.tracer import Tracer, array_namespace
from xpnet.links import Link, is_raw
from xpnet.losses import MeanSquaredError
from xpnet.measures import FromFunction, Measure, MeasureFunction, Targets, named, units_of

__all__ = [
    "Accuracy",
    "BinaryAccuracy",
    "CategoricalAccuracy",
    "MeanSquaredError",
    "Metric",
    "SparseCategoricalAccuracy",
    "get",
]

MetricLike: TypeAlias = str | Measure | MeasureFunction


class Metric(Measure):
    """The base of metrics. Subclasses define `call(y_true, y_pred)`, giving each row a value."""

    def wants_probabilities(self, units: int) -> bool:
        """Tell whether a model that gives logits must turn them into probabilities for `call`."""
        return False

    def checked_rows(self, y_true: Array, y_pred: Array) -> Array:
        if self.wants_probabilities(units_of(y_pred)):
            xp, traced = array_namespace(y_pred), isinstance(y_pred, Tracer)
            if is_raw(y_pred) if traced else xp.any((y_pred < 0) | (y_pred > 1)):
                raise DataError(
                    f"{self.name!r} takes probabilities. Apply xpnet.ops.sigmoid first."
                )
        return super().checked_rows(y_true, y_pred)


class Accuracy(Metric):
    """The share of rows whose highest unit is the true class; for one unit, `BinaryAccuracy`."""

    direction = "max"
    threshold = 0.5

    def wants_probabilities(self, units: int) -> bool:
        return units == 1

    def expects(self, units: int, link: Link | None) -> Targets:
        return "probabilities" if self.wants_probabilities(units) else "one class"

    def call(self, y_true: Array, y_pred: Array) -> Array:
        xp = array_namespace(y_pred)
        units, indexed = units_of(y_pred), y_true.ndim < y_pred.ndim
        if self.wants_probabilities(units):
            wanted = ops.one_hot(y_true, units) if indexed else y_true
            return (y_pred > self.threshold) == (wanted > 0.5)
        return xp.argmax(y_pred, axis=-1) == (y_true if indexed else xp.argmax(y_true, axis=-1))


class CategoricalAccuracy(Accuracy):
    """Keras's name for `Accuracy` with one-hot targets."""


class SparseCategoricalAccuracy(Accuracy):
    """Keras's name for `Accuracy` with class indices."""


class BinaryAccuracy(Accuracy):
    """The share of units whose probability lies on the right side of `threshold`."""

    def __init__(self, *, name: str | None = None, threshold: float = 0.5) -> None:
        super().__init__(name=name)
        if not 0 < threshold < 1:
            raise ValueError(
                f"threshold is a probability between 0 and 1, also for a model that gives logits, "
                f"not {threshold!r}."
            )
        self.threshold = float(threshold)

    def wants_probabilities(self, units: int) -> bool:
        return True


_NAMED: dict[str, Callable[..., Measure]] = {
    "accuracy": Accuracy,
    "acc": Accuracy,
    "binary_accuracy": BinaryAccuracy,
    "categorical_accuracy": CategoricalAccuracy,
    "sparse_categorical_accuracy": SparseCategoricalAccuracy,
    **losses.NAMED,
}


def get(metric: MetricLike) -> Measure:
    """Return the metric for a name or a function."""
    if isinstance(metric, type):
        metric = metric()
    if isinstance(metric, Measure):
        return metric
    metric = losses.name_of(metric)
    return FromFunction(metric) if callable(metric) else named(metric, _NAMED, "metric")
