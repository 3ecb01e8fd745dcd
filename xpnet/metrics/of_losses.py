"""Losses under the names of Keras's metrics. As metrics, they divide by the sum of the weights.

`Metric` comes first among each one's bases, so that calls and arguments are those of a metric.
"""

from typing import Any

from xpnet import losses
from xpnet.backends import Array
from xpnet.metrics.base import Metric


class MeanAbsolutePercentageError(Metric, losses.MeanAbsolutePercentageError):
    """The loss of this name. `Metric` describes the arguments."""


class MeanSquaredLogarithmicError(Metric, losses.MeanSquaredLogarithmicError):
    """The loss of this name. `Metric` describes the arguments."""


class Poisson(Metric, losses.Poisson):
    """The loss of this name. `Metric` describes the arguments."""


class Hinge(Metric, losses.Hinge):
    """The loss of this name. `Metric` describes the arguments."""


class SquaredHinge(Metric, losses.SquaredHinge):
    """The loss of this name. `Metric` describes the arguments."""


class CategoricalHinge(Metric, losses.CategoricalHinge):
    """The loss of this name. `Metric` describes the arguments."""


class KLDivergence(Metric, losses.KLDivergence):
    """The loss of this name. `Metric` describes the arguments."""


class LogCoshError(Metric, losses.LogCosh):
    """The loss `LogCosh`. `Metric` describes the arguments."""

    def __init__(self, name: str | None = "logcosh", dtype: Any = None) -> None:
        super().__init__(name, dtype)


class CosineSimilarity(Metric, losses.CosineSimilarity):
    """The cosine of the angle between target and output, which is minus the loss of this name.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
        axis: The axis along which the vectors lie.
    """

    direction = "max"

    def __init__(self, name: str | None = None, dtype: Any = None, axis: int = -1) -> None:
        super().__init__(name, dtype)
        self.axis = axis

    def call(self, y_true: Array, y_pred: Array) -> Array:
        return -super().call(y_true, y_pred)


class _Entropy(Metric, losses.Crossentropy):
    def __init__(
        self,
        name: str | None = None,
        dtype: Any = None,
        from_logits: bool | None = None,
        *,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(name, dtype)
        self.from_logits, self.label_smoothing = from_logits, label_smoothing


class BinaryCrossentropy(_Entropy, losses.BinaryCrossentropy):
    """The loss of this name. `Crossentropy` describes the arguments."""


class CategoricalCrossentropy(_Entropy, losses.CategoricalCrossentropy):
    """The loss of this name. `Crossentropy` describes the arguments."""


class SparseCategoricalCrossentropy(_Entropy, losses.SparseCategoricalCrossentropy):
    """The loss of this name. `Crossentropy` describes the arguments."""
