"""Focal losses (Lin et al., 2017): cross-entropy times `(1 - p)**gamma`, so easy rows fade."""

from collections.abc import Sequence

from xpnet import ops
from xpnet._base.arguments import flag, number
from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace
from xpnet.losses.crossentropy import CategoricalCrossentropy, Crossentropy, by_unit, factors
from xpnet.measures.endings import Link

_SMALLEST = 1e-30  # At 0, a power below 1 has no finite gradient.


class FocalCrossentropy(Crossentropy):
    """The focal loss of the kind that the output calls for, as with `Crossentropy`."""

    def __init__(
        self,
        gamma: float = 2.0,
        from_logits: bool | None = None,
        label_smoothing: float = 0.0,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(from_logits, label_smoothing, name=name)
        self.gamma = number(gamma, "gamma")

    def each_unit(self, wanted: Array, logits: Array) -> Array:
        missed = wanted * ops.sigmoid(-logits) + (1 - wanted) * ops.sigmoid(logits)
        return self._focus(missed) * super().each_unit(wanted, logits)

    def each_class(self, wanted: Array, log_p: Array) -> Array:
        missed = -array_namespace(log_p).expm1(log_p)
        return self._focus(missed) * super().each_class(wanted, log_p)

    def _focus(self, missed: Array) -> Array:
        if self.gamma == 2:
            return missed * missed
        xp = array_namespace(missed)
        return xp.exp(self.gamma * xp.log(xp.where(missed > _SMALLEST, missed, _SMALLEST)))


class BinaryFocalCrossentropy(FocalCrossentropy):
    """Each unit is a yes-or-no question. Balancing weights yes by `alpha`, no by `1 - alpha`."""

    def __init__(
        self,
        apply_class_balancing: bool = False,
        alpha: float | None = None,
        gamma: float = 2.0,
        from_logits: bool | None = None,
        label_smoothing: float = 0.0,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(gamma, from_logits, label_smoothing, name=name)
        self.apply_class_balancing = flag(apply_class_balancing, "apply_class_balancing")
        if alpha is not None and not apply_class_balancing:
            raise ValueError("alpha has no effect without apply_class_balancing=True.")
        self.alpha = 0.25 if alpha is None else number(alpha, "alpha", below=1)

    def is_binary(self, units: int, link: Link | None) -> bool:
        return True

    def each_unit(self, wanted: Array, logits: Array) -> Array:
        loss = super().each_unit(wanted, logits)
        if not self.apply_class_balancing:
            return loss
        return (wanted * self.alpha + (1 - wanted) * (1 - self.alpha)) * loss


class CategoricalFocalCrossentropy(FocalCrossentropy, CategoricalCrossentropy):
    """The units are rival classes, weighted by `alpha`: one number, or one for each class."""

    def __init__(
        self,
        alpha: float | Sequence[float] = 0.25,
        gamma: float = 2.0,
        from_logits: bool | None = None,
        label_smoothing: float = 0.0,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(gamma, from_logits, label_smoothing, name=name)
        self.alpha = factors(alpha, "alpha")

    def each_class(self, wanted: Array, log_p: Array) -> Array:
        return by_unit(self.alpha, log_p, "alpha") * super().each_class(wanted, log_p)
