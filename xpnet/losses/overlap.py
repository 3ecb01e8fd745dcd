"""Losses for segmentation, which ask the predicted region to overlap the true one."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from xpnet._base.arguments import integer, number
from xpnet.backends import Array
from xpnet.graph import attached, recording
from xpnet.graph.tracer import array_namespace
from xpnet.losses.base import MEAN, Loss
from xpnet.measures.base import Targets, true_shares
from xpnet.measures.endings import Link, is_raw
from xpnet.storage.checked import Check, optional

_EPSILON = 1e-7  # Keeps the loss of two empty regions finite.


def _axes(value: Any, what: str) -> int | tuple[int, ...]:
    if isinstance(value, Sequence):
        return tuple(integer(each, what, minimum=-32) for each in value)
    return integer(value, what, minimum=-32)


class Tversky(Loss):
    """`1 - hits / (hits + alpha * false alarms + beta * misses)`, counted with probabilities.

    Args:
        alpha: The weight of false positives.
        beta: The weight of false negatives.
        reduction: How a call combines the values. See `Loss`.
        name: The key in logs and scores. By default it is the class's name in snake case.
        axis: The axes to count over. `None` is all of them, so the batch is one region.
        dtype: `None` or `"float32"`.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "alpha": number,
        "beta": number,
        "axis": optional(_axes),
    }

    def __init__(
        self,
        alpha: float = 0.5,
        beta: float = 0.5,
        reduction: str | None = MEAN,
        name: str | None = None,
        axis: int | tuple[int, ...] | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(name, reduction, dtype)
        self.alpha, self.beta, self.axis = alpha, beta, axis

    def expects(self, units: int, link: Link | None) -> Targets:
        return "probabilities"

    def check_ending(self, y_pred: Array) -> None:
        if is_raw(y_pred):
            raise ValueError(
                f"{self.name!r} takes probabilities. End the model in sigmoid or softmax."
            )

    def call(self, y_true: Array, y_pred: Array) -> Array:
        self.check_ending(y_pred)
        recording.note_possible_mixing()
        xp, wanted = array_namespace(y_pred), true_shares(y_true, y_pred)
        mask = attached.mask_of(y_pred)
        wanted, y_pred = (attached.filled(x, mask, 0) for x in (wanted, y_pred))
        hits, true, predicted = (
            xp.sum(x, axis=self.axis) for x in (wanted * y_pred, wanted, y_pred)
        )
        wrong = self.alpha * (predicted - hits) + self.beta * (true - hits)
        return 1 - hits / (hits + wrong + _EPSILON)


class Dice(Tversky):
    """`1 - 2 * sum(y_true * y_pred) / (sum(y_true) + sum(y_pred))`.

    `Tversky` describes the arguments.
    """

    def __init__(
        self,
        reduction: str | None = MEAN,
        name: str | None = None,
        axis: int | tuple[int, ...] | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(0.5, 0.5, reduction, name, axis, dtype)
