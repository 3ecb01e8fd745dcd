"""Losses that pull each output towards a number."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from xpnet._base.arguments import positive
from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace
from xpnet.losses.base import MEAN, PlainLoss
from xpnet.measures import endings
from xpnet.measures.base import Condition, Targets, any_axis
from xpnet.storage.checked import Check

_EPSILON = 1e-7  # Keeps the logarithm of 0, and a division by it, finite.


class Regression(PlainLoss):
    """A loss whose targets have the shape of the output.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
    """

    takes_indices = False


class MeanSquaredError(Regression):
    """The mean of `(y_pred - y_true)**2`.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
        reduction: How a call combines the values. See `Loss`.
    """

    def call(self, y_true: Array, y_pred: Array) -> Array:
        error = y_pred - y_true
        return error * error


class MeanAbsoluteError(Regression):
    """The mean of `|y_pred - y_true|`.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
        reduction: How a call combines the values. See `Loss`.
    """

    def call(self, y_true: Array, y_pred: Array) -> Array:
        return array_namespace(y_pred).abs(y_pred - y_true)


class MeanAbsolutePercentageError(Regression):
    """The mean of `100 * |y_pred - y_true| / |y_true|`. A target of 0 counts as 1e-7.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
        reduction: How a call combines the values. See `Loss`.
    """

    def call(self, y_true: Array, y_pred: Array) -> Array:
        xp = array_namespace(y_pred)
        return 100 * xp.abs(y_pred - y_true) / xp.clip(xp.abs(y_true), _EPSILON, None)


class MeanSquaredLogarithmicError(Regression):
    """The mean of `(log(1 + y_pred) - log(1 + y_true))**2`. Values below 1e-7 count as that.

    `Loss` describes the arguments.
    """

    def call(self, y_true: Array, y_pred: Array) -> Array:
        xp = array_namespace(y_pred)
        error = xp.log1p(xp.clip(y_pred, min=_EPSILON)) - xp.log1p(xp.clip(y_true, min=_EPSILON))
        return error * error


class CosineSimilarity(Regression):
    """Minus the cosine of the angle between target and output, or 0 if either is all zeros.

    Args:
        axis: The axis along which the vectors lie.
        name: The key in logs and scores. By default it is the class's name in snake case.
        reduction: How a call combines the values. See `Loss`.
        dtype: `None` or `"float32"`.
    """

    checks: ClassVar[Mapping[str, Check]] = {"axis": any_axis}

    def __init__(
        self,
        axis: int = -1,
        reduction: str | None = MEAN,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(reduction, name, dtype)
        self.axis = axis

    def call(self, y_true: Array, y_pred: Array) -> Array:
        xp = array_namespace(y_pred)
        squares = (xp.sum(y * y, axis=self.axis) for y in (y_true, y_pred))
        true, predicted = (xp.sqrt(xp.clip(each, min=_EPSILON**2)) for each in squares)
        return -xp.sum(y_true * y_pred, axis=self.axis) / (true * predicted)


class Huber(Regression):
    """Half the squared error up to `delta`, and growing by `delta` for each unit beyond.

    Args:
        delta: The size of error at which the loss turns from quadratic to linear. Above 0.
        name: The key in logs and scores. By default it is the class's name in snake case.
        reduction: How a call combines the values. See `Loss`.
        dtype: `None` or `"float32"`.
    """

    checks: ClassVar[Mapping[str, Check]] = {"delta": positive}

    def __init__(
        self,
        delta: float = 1.0,
        reduction: str | None = MEAN,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(reduction, name, dtype)
        self.delta = delta

    def call(self, y_true: Array, y_pred: Array) -> Array:
        xp = array_namespace(y_pred)
        size = xp.abs(y_pred - y_true)
        near = xp.where(size < self.delta, size, self.delta)
        return near * (size - 0.5 * near)


class LogCosh(Regression):
    """The mean of `log(cosh(y_pred - y_true))`, accurate for tiny and for huge errors.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
        reduction: How a call combines the values. See `Loss`.
    """

    def call(self, y_true: Array, y_pred: Array) -> Array:
        xp = array_namespace(y_pred)
        size = xp.abs(y_pred - y_true)
        # Past 10, cosh(x) is exp(x) / 2 in float32. Below, cosh(x) - 1 is (e^x - 1)^2 / (2 e^x).
        grown = xp.expm1(xp.where(size < 10, size, 0.0))
        return xp.where(size < 10, xp.log1p(grown * grown / (2 * grown + 2)), size - math.log(2))


class Poisson(Regression):
    """The mean of `y_pred - y_true * log(y_pred)`, for counts and their predicted rates.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
        reduction: How a call combines the values. See `Loss`.
    """

    def expects(self, units: int, link: endings.Link | None) -> Targets:
        return "counts"

    def check_ending(self, y_pred: Array) -> None:
        if endings.may_be_negative(y_pred):
            raise ValueError(
                "The Poisson loss takes the logarithm of the output, which this model can make "
                "negative. Give the last layer activation='softplus' or 'exponential'."
            )

    def conditions(self, y_true: Array, y_pred: Array) -> Iterator[Condition]:
        yield from super().conditions(y_true, y_pred)
        yield y_pred >= 0, "predicted rates of at least 0"

    def call(self, y_true: Array, y_pred: Array) -> Array:
        self.check_ending(y_pred)
        return y_pred - y_true * array_namespace(y_pred).log(y_pred + _EPSILON)
