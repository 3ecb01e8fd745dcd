"""The share of right answers."""

from collections.abc import Mapping
from typing import Any, ClassVar

from xpnet._base.arguments import integer
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.measures.base import Targets, units_of
from xpnet.measures.endings import Link, split_link
from xpnet.metrics.base import Metric, probability, true_class, true_units
from xpnet.storage.checked import Check


class Accuracy(Metric):
    """The share of rows whose highest unit is the true class; for one unit, `BinaryAccuracy`.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
    """

    checks: ClassVar[Mapping[str, Check]] = {"threshold": probability}
    direction = "max"
    threshold = 0.5

    def wants_probabilities(self, units: int, link: Link | None) -> bool:
        return units == 1

    def expects(self, units: int, link: Link | None) -> Targets:
        return "probabilities" if self.wants_probabilities(units, link) else "one class"

    def call(self, y_true: Array, y_pred: Array) -> Array:
        if self.wants_probabilities(units_of(y_pred), None):
            return (y_pred > self.threshold) == true_units(y_true, y_pred)
        return array_namespace(y_pred).argmax(y_pred, axis=-1) == true_class(y_true, y_pred)


class CategoricalAccuracy(Accuracy):
    """Keras's name for `Accuracy` with one-hot targets.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
    """


class SparseCategoricalAccuracy(Accuracy):
    """Keras's name for `Accuracy` with class indices.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
    """


class BinaryAccuracy(Accuracy):
    """The share of units whose probability lies on the right side of `threshold`.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        threshold: The probability above which a unit means yes, below 1. A threshold of 0
            is compared with logits.
        dtype: `None` or `"float32"`.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "threshold": lambda value, what: 0.0 if value == 0 else probability(value, what)
    }
    __xpnet_by_unit__ = True

    def __init__(self, name: str | None = None, dtype: Any = None, threshold: float = 0.5) -> None:
        super().__init__(name, dtype)
        self.threshold = threshold

    def wants_probabilities(self, units: int, link: Link | None) -> bool:
        return self.threshold != 0

    def expects(self, units: int, link: Link | None) -> Targets:
        return "probabilities"

    def call(self, y_true: Array, y_pred: Array) -> Array:
        scores = y_pred if self.threshold else split_link(y_pred)[1]
        return (scores > self.threshold) == true_units(y_true, y_pred)


class TopKCategoricalAccuracy(Metric):
    """The share of rows whose true class is among the `k` highest units. Ties go to the first.

    Args:
        k: How many of the highest units count. It must be below the number of classes.
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
    """

    checks: ClassVar[Mapping[str, Check]] = {"k": integer}
    direction = "max"

    def __init__(self, k: int = 5, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name, dtype)
        self.k = k

    def expects(self, units: int, link: Link | None) -> Targets:
        return "one class"

    def call(self, y_true: Array, y_pred: Array) -> Array:
        xp, units = array_namespace(y_pred), units_of(y_pred)
        if self.k >= units:
            raise ShapeError(
                f"The top {self.k} of {units} output units always hold the true class. Use "
                "xpnet.metrics.TopKCategoricalAccuracy(k) with a smaller k, or 'accuracy'."
            )
        index = xp.astype(true_class(y_true, y_pred), xp.int32)[..., None]
        positions = xp.arange(units, dtype=xp.int32, device=y_pred.device)
        own = xp.sum(xp.where(positions == index, y_pred, 0.0), axis=-1, keepdims=True)
        ahead = (y_pred > own) | ((y_pred == own) & (positions < index))
        return xp.sum(xp.astype(ahead, xp.float32), axis=-1) < self.k


class SparseTopKCategoricalAccuracy(TopKCategoricalAccuracy):
    """Keras's name for top-k accuracy with class indices. Both take either form.

    Args:
        k: How many of the highest units count. It must be below the number of classes.
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
    """
