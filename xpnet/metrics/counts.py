"""How many yes-or-no answers were right or wrong, in each of the four ways."""

from collections.abc import Mapping
from typing import Any, ClassVar

from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace
from xpnet.measures.base import Targets
from xpnet.measures.endings import Link
from xpnet.measures.tallies import Sum, Tally
from xpnet.metrics.base import PooledMetric, probability, true_units
from xpnet.storage.checked import Check, optional


class _Count(PooledMetric):
    """The weighted number of units with one pair of a target and a prediction."""

    checks: ClassVar[Mapping[str, Check]] = {"thresholds": optional(probability)}
    __xpnet_pair__: ClassVar[tuple[bool, bool]]

    def __init__(
        self, thresholds: float | None = None, name: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self.thresholds = thresholds

    def wants_probabilities(self, units: int, link: Link | None) -> bool:
        return True

    def expects(self, units: int, link: Link | None) -> Targets:
        return "probabilities"

    def observations(self, y_true: Array, y_pred: Array, link: Link | None) -> list[Array]:
        xp, (is_true, is_predicted) = array_namespace(y_pred), self.__xpnet_pair__
        true, predicted = true_units(y_true, y_pred), y_pred > (self.thresholds or 0.5)
        both = (true if is_true else ~true) & (predicted if is_predicted else ~predicted)
        return [xp.sum(xp.astype(both, xp.float32), axis=-1, keepdims=True)]

    def tally(self) -> Tally:
        return Sum()


class TruePositives(_Count):
    """The number of units that say yes where the target is yes.

    Args:
        thresholds: The probability above which a unit says yes. `None` means 0.5.
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
    """

    __xpnet_pair__ = True, True
    direction = "max"


class FalsePositives(_Count):
    """The number of units that say yes where the target is no.

    Args:
        thresholds: The probability above which a unit says yes. `None` means 0.5.
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
    """

    __xpnet_pair__ = False, True
    direction = "min"


class TrueNegatives(_Count):
    """The number of units that say no where the target is no.

    Args:
        thresholds: The probability above which a unit says yes. `None` means 0.5.
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
    """

    __xpnet_pair__ = False, False
    direction = "max"


class FalseNegatives(_Count):
    """The number of units that say no where the target is yes.

    Args:
        thresholds: The probability above which a unit says yes. `None` means 0.5.
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
    """

    __xpnet_pair__ = True, False
    direction = "min"
