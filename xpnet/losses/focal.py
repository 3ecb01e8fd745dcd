"""Focal losses (Lin et al., 2017): cross-entropy times `(1 - p)**gamma`, so easy rows fade."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, cast

from xpnet import ops
from xpnet._base.arguments import flag, number
from xpnet.backends import Array
from xpnet.graph.masking import times
from xpnet.graph.tracer import array_namespace
from xpnet.losses.base import MEAN
from xpnet.losses.crossentropy import (
    CategoricalCrossentropy,
    Crossentropy,
    as_multiplier,
    unit_weights,
)
from xpnet.measures.endings import Link
from xpnet.storage.checked import Check, fraction

_SMALLEST = 1e-30  # At 0, a power below 1 has no finite gradient.
_LARGEST = 1e20  # Only a masked logit gives a larger loss.
_DEFAULT_ALPHA = 0.25
_NEEDS_BALANCING = "alpha has no effect without apply_class_balancing=True."


class FocalCrossentropy(Crossentropy):
    """Cross-entropy times `(1 - p)**gamma`, where `p` is the probability of the true answer.

    It is binary or categorical as the output calls for, like `Crossentropy`.

    Args:
        gamma: The exponent of `1 - p`, at least 0. The higher it is, the less easy rows count.
        from_logits: Whether the output holds logits, and not probabilities. `None` reads that from
            the model, so it is needed only where that cannot be told.
        label_smoothing: The share of each target that is spread evenly over the classes, from 0 to
            below 1.
        name: The key in logs and scores. By default it is the class's name in snake case.
        axis: The axis of the output that holds the classes.
        reduction: How a call combines the values. See `Loss`.
        dtype: `None` or `"float32"`.
    """

    checks: ClassVar[Mapping[str, Check]] = {"gamma": number}

    def __init__(
        self,
        gamma: float = 2.0,
        from_logits: bool | None = None,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = MEAN,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(from_logits, label_smoothing, axis, reduction, name, dtype)
        self.gamma = gamma

    def each_unit(self, wanted: Array, logits: Array) -> Array:
        missed = wanted * ops.sigmoid(-logits) + (1 - wanted) * ops.sigmoid(logits)
        return self.__modulated(super().each_unit(wanted, logits), missed)

    def each_class(self, wanted: Array, log_p: Array) -> Array:
        missed = -array_namespace(log_p).expm1(log_p)
        return self.__modulated(super().each_class(wanted, log_p), missed)

    def __modulated(self, loss: Array, missed: Array) -> Array:
        xp = array_namespace(missed)
        # Where a mask rules the true answer out, `missed` is flat, and 0 * inf would be NaN.
        missed = xp.where(abs(loss) < _LARGEST, missed, ops.stop_gradient(missed))
        if self.gamma == 2:
            return missed * missed * loss
        return xp.exp(self.gamma * xp.log(xp.where(missed > _SMALLEST, missed, _SMALLEST))) * loss


class BinaryFocalCrossentropy(FocalCrossentropy):
    """The focal loss with each unit a yes-or-no question, averaged over the units.

    Args:
        apply_class_balancing: Whether to weight a yes by `alpha`, and a no by `1 - alpha`.
        alpha: From 0 to below 1, and 0.25 if `None`. It needs `apply_class_balancing=True`.
        gamma: The exponent of `1 - p`, at least 0. The higher it is, the less easy rows count.
        from_logits: Whether the output holds logits, and not probabilities. `None` reads that from
            the model, so it is needed only where that cannot be told.
        label_smoothing: The share of each target that is spread evenly over the classes, from 0 to
            below 1.
        name: The key in logs and scores. By default it is the class's name in snake case.
        axis: The axis of the output that holds the classes.
        reduction: How a call combines the values. See `Loss`.
        dtype: `None` or `"float32"`.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "apply_class_balancing": flag,
        "alpha": lambda value, what: _DEFAULT_ALPHA if value is None else fraction(value, what),
    }

    def __init__(
        self,
        apply_class_balancing: bool = False,
        alpha: float | None = None,
        gamma: float = 2.0,
        from_logits: bool | None = None,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = MEAN,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(gamma, from_logits, label_smoothing, axis, reduction, name, dtype)
        self.apply_class_balancing = apply_class_balancing
        if alpha is not None and not apply_class_balancing:
            raise ValueError(_NEEDS_BALANCING)
        self.alpha = cast("float", alpha)  # Its check replaces None.

    def is_binary(self, units: int, link: Link | None) -> bool:
        return True

    def each_unit(self, wanted: Array, logits: Array) -> Array:
        loss = super().each_unit(wanted, logits)
        if not self.apply_class_balancing:
            # The two may be assigned in either order, so they are compared only when used.
            if self.alpha != _DEFAULT_ALPHA:
                raise ValueError(f"{_NEEDS_BALANCING} Set that, or set alpha to None.")
            return loss
        return (wanted * self.alpha + (1 - wanted) * (1 - self.alpha)) * loss


class CategoricalFocalCrossentropy(FocalCrossentropy, CategoricalCrossentropy):
    """The focal loss over classes that exclude each other.

    Args:
        alpha: A factor on the loss: one number, or one for each class.
        gamma: The exponent of `1 - p`, at least 0. The higher it is, the less easy rows count.
        from_logits: Whether the output holds logits, and not probabilities. `None` reads that from
            the model, so it is needed only where that cannot be told.
        label_smoothing: The share of each target that is spread evenly over the classes, from 0 to
            below 1.
        name: The key in logs and scores. By default it is the class's name in snake case.
        axis: The axis of the output that holds the classes.
        reduction: How a call combines the values. See `Loss`.
        dtype: `None` or `"float32"`.
    """

    checks: ClassVar[Mapping[str, Check]] = {"alpha": unit_weights}

    def __init__(
        self,
        alpha: float | Sequence[float] = 0.25,
        gamma: float = 2.0,
        from_logits: bool | None = None,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = MEAN,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(gamma, from_logits, label_smoothing, axis, reduction, name, dtype)
        self.alpha = alpha

    def each_class(self, wanted: Array, log_p: Array) -> Array:
        return times(as_multiplier(self.alpha, log_p, "alpha"), super().each_class(wanted, log_p))
