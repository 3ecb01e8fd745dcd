"""The bases of metrics."""

import abc
import numbers
from collections.abc import Iterator
from typing import Any

from xpnet import ops
from xpnet._base.arguments import flag
from xpnet.backends import Array
from xpnet.errors import DataError
from xpnet.graph.tracer import Tracer, array_namespace
from xpnet.measures.base import Condition, Measure, Targets, units_of
from xpnet.measures.endings import Link, is_raw


class Metric(Measure):
    """The base of metrics. Subclasses define `call(y_true, y_pred)`, giving each row a value."""

    def wants_probabilities(self, units: int, link: Link | None) -> bool:
        """Tell whether a model that gives logits must turn them into probabilities first."""
        return False

    def conditions(self, y_true: Array, y_pred: Array) -> Iterator[Condition]:
        if self.wants_probabilities(units_of(y_pred), None):
            xp, traced = array_namespace(y_pred), isinstance(y_pred, Tracer)
            if is_raw(y_pred) if traced else xp.any((y_pred < 0) | (y_pred > 1)):
                raise DataError(
                    f"{self.name!r} takes probabilities. Apply xpnet.ops.sigmoid or softmax first."
                )
        yield from super().conditions(y_true, y_pred)
        yield ~array_namespace(y_pred).isnan(y_pred), "predictions without NaN"


class PooledMetric(Metric, abc.ABC):
    """A metric that is no mean over rows. The step observes each row, and a tally finishes it."""

    @abc.abstractmethod
    def observations(self, y_true: Array, y_pred: Array, link: Link | None) -> list[Array]:
        """Return arrays that differ from `y_pred` in the length of their last axis alone.

        `link` is "sigmoid" if the model treats each unit as a question of its own.
        """

    def observe(self, y_true: Array, y_pred: Array, link: Link | None, ndim: int) -> list[Array]:
        y_pred = y_pred[:, None] if y_pred.ndim == 1 else y_pred
        return self.observations(self._aligned(y_true, y_pred), y_pred, link)

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
        """Return the score of real arrays."""
        tally = self.tally()
        self._record(tally, y_true, y_pred, sample_weight)
        return tally.result()


class ClassMetric(PooledMetric):
    """A pooled metric of classes, which are rivals, or else labels that a row has any number of."""

    direction = "max"

    def __init__(self, multi_label: bool | None, name: str | None) -> None:
        super().__init__(name=name)
        self.multi_label = None if multi_label is None else flag(multi_label, "multi_label")

    def is_multi_label(self, units: int, link: Link | None) -> bool:
        """Tell whether each of several units stands for a label of its own."""
        return units > 1 and (link == "sigmoid" if self.multi_label is None else self.multi_label)

    def expects(self, units: int, link: Link | None) -> Targets:
        return "probabilities" if units == 1 or self.is_multi_label(units, link) else "one class"


def true_class(y_true: Array, y_pred: Array) -> Array:
    """Return the index of each true class, given indices or rows shaped like the output."""
    return y_true if y_true.ndim < y_pred.ndim else array_namespace(y_pred).argmax(y_true, axis=-1)


def true_units(y_true: Array, y_pred: Array, rivals: bool = False) -> Array:
    """Mark the units of the true classes. Among `rivals`, that is exactly one."""
    if rivals or y_true.ndim < y_pred.ndim:
        y_true = ops.one_hot(true_class(y_true, y_pred), y_pred.shape[-1])
    return y_true > 0.5


def probability(value: Any, what: str) -> float:
    """Return a checked threshold."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(
            f"{what} is one probability between 0 and 1, also for a model that gives logits, "
            f"not {value!r}."
        )
    return float(value)
