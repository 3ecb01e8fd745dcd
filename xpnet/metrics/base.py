"""The bases of metrics."""

import abc
import numbers
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, TypeAlias, get_args

from xpnet import ops
from xpnet._base.arguments import flag
from xpnet.backends import Array
from xpnet.errors import DataError
from xpnet.graph.tracer import Tracer, array_namespace
from xpnet.measures.base import (
    Condition,
    Measure,
    Targets,
    add_batch,
    aligned_targets,
    note_users_code,
    units_of,
)
from xpnet.measures.endings import Link, is_raw
from xpnet.storage.checked import Check, one_of, optional

Average: TypeAlias = Literal["macro", "micro", "weighted"]


class Metric(Measure):
    """The base of metrics. Subclasses define `call(y_true, y_pred)`, giving each row a value.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.

    Examples:
        >>> class Close(xpnet.metrics.Metric):
        ...     direction = "max"
        ...
        ...     def call(self, y_true, y_pred):
        ...         return abs(y_pred - y_true) < 0.5
        >>> float(Close()(np.array([1.0, 2.0]), np.array([1.1, 3.0])))
        0.5
    """

    def wants_probabilities(self, units: int, link: Link | None) -> bool:
        """Tell whether a model that gives logits must turn them into probabilities first.

        Args:
            units: The length of the output's last axis.
            link: `"softmax"` or `"sigmoid"` if the output is read through that function, else
                `None`.
        """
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


class PooledMetric(Metric):
    """A metric that is not a mean over rows, such as F1.

    The compiled step computes `observations` of each row, and a tally on the host combines those of
    all batches into the score.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
    """

    @abc.abstractmethod
    def observations(self, y_true: Array, y_pred: Array, link: Link | None) -> list[Array]:
        """Return arrays that differ from `y_pred` in the length of their last axis alone.

        Args:
            y_true: The targets: float32 in the shape of `y_pred`, or int32 class indices, which
                lack its last axis.
            y_pred: The model's output, as float32.
            link: `"sigmoid"` if the model treats each unit as a question of its own.
        """

    def observe(self, y_true: Array, y_pred: Array, link: Link | None, ndim: int) -> list[Array]:
        note_users_code(self)
        y_pred = y_pred[:, None] if y_pred.ndim == 1 else y_pred
        return self.observations(aligned_targets(self, y_true, y_pred), y_pred, link)

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
        """Return the score of real arrays, as a float.

        Args:
            y_true: The targets: numbers shaped like `y_pred`, or class indices, which lack its last
                axis.
            y_pred: The model's output, with the rows along the first axis.
            sample_weight: A weight of at least 0 for each row, or for each vector along the
                output's last axis.
        """
        tally = self.tally()
        add_batch(self, tally, y_true, y_pred, sample_weight)
        return tally.result()


class ClassMetric(PooledMetric):
    """A pooled metric of classes that exclude each other, or of labels that do not.

    Args:
        multi_label: Whether a row can have several labels. `None` means yes if the model ends in a
            sigmoid or its loss is binary.
        name: The key in logs and scores. By default it is the class's name in snake case.
    """

    checks: ClassVar[Mapping[str, Check]] = {"multi_label": optional(flag)}
    direction = "max"

    def __init__(self, multi_label: bool | None, name: str | None) -> None:
        super().__init__(name=name)
        self.multi_label = multi_label

    def is_multi_label(self, units: int, link: Link | None) -> bool:
        """Tell whether each of several units stands for a label of its own.

        Args:
            units: The length of the output's last axis.
            link: `"softmax"` or `"sigmoid"` if the output is read through that function, else
                `None`.
        """
        return units > 1 and (link == "sigmoid" if self.multi_label is None else self.multi_label)

    def expects(self, units: int, link: Link | None) -> Targets:
        return "probabilities" if units == 1 or self.is_multi_label(units, link) else "one class"


def true_class(y_true: Array, y_pred: Array) -> Array:
    """Return the index of each true class, given indices or rows shaped like the output."""
    return y_true if y_true.ndim < y_pred.ndim else array_namespace(y_pred).argmax(y_true, axis=-1)


def true_units(y_true: Array, y_pred: Array, exclusive: bool = False) -> Array:
    """Mark the units of the true classes. If classes are `exclusive`, a row has exactly one."""
    if exclusive or y_true.ndim < y_pred.ndim:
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


averaging = one_of(get_args(Average))
