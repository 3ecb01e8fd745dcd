"""The base of losses."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array
from xpnet.graph import recording
from xpnet.graph.attached import spread
from xpnet.graph.tracer import array_namespace
from xpnet.measures.base import (
    Direction,
    Measure,
    checked_arrays,
    keep_settings,
    unreduced,
    weighted_rows,
    with_mask,
)
from xpnet.storage.checked import Check, one_of, optional
from xpnet.storage.recorded import record_of

MEAN = "sum_over_batch_size"


class Reduction:
    """Keras's constants for three of the reductions."""

    NONE, SUM, SUM_OVER_BATCH_SIZE = "none", "sum", MEAN


class Loss(Measure):
    """The base of losses. Subclasses define `call(y_true, y_pred)`, with one value for each row.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        reduction: `"sum_over_batch_size"` or `"mean"` averages the weighted values, `"sum"` adds
            them, and `"mean_with_sample_weight"` divides their sum by that of the weights. With
            `"none"` or `None` a call returns them all, and `fit` averages them.
        dtype: `None` or `"float32"`.

    Examples:
        >>> class Cubic(xpnet.losses.Loss):
        ...     def call(self, y_true, y_pred):
        ...         return abs(y_pred - y_true) ** 3
        >>> float(Cubic()(np.array([0.0, 0.0]), np.array([1.0, 2.0])))
        4.5
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "reduction": optional(one_of([MEAN, "mean", "sum", "mean_with_sample_weight", "none"]))
    }
    direction: Direction = "min"
    reduction: str | None = MEAN
    __given: str | None = MEAN

    def __init__(
        self, name: str | None = None, reduction: str | None = MEAN, dtype: Any = None
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        keep_settings(self, reduction=reduction)
        self.__given = reduction

    def __reduces_by(self, *names: str | None) -> bool:
        """Tell whether `reduction` is one of these. A subclass may mean something else by it."""
        if self.reduction not in names:
            return False
        if (record_of(self).made or {}).get("reduction", self.__given) != self.__given:
            raise ValueError(
                f"{type(self).__name__} assigns self.reduction itself. To have its values combined "
                f"that way, as in Keras, call super().__init__(reduction={self.reduction!r}). For "
                "a setting that only its own code reads, use another name, as in self.how = ..."
            )
        return True

    def check_ending(self, y_pred: Array) -> None:
        """Refuse a traced output whose last steps do not suit this loss.

        Args:
            y_pred: The model's traced output.
        """

    def __xpnet_counted__(self, y_true: Array, y_pred: Array) -> Array | None:
        """Return 1 for each value that counts and 0 for the others, if any may be ignored."""
        return None

    def rows(self, y_true: Array, y_pred: Array, weights: Array | None = None) -> Array:
        """Return a value for each row, so that their mean is the loss under its `reduction`."""
        weights = with_mask(weights, y_pred)
        xp, (rows, shape) = array_namespace(y_pred), weighted_rows(self, y_true, y_pred, weights)
        if self.__reduces_by("sum"):
            recording.note_possible_mixing()
            return rows * math.prod(shape)
        shares = with_mask(self.__xpnet_counted__(y_true, y_pred), y_pred)
        # By default a batch of one class would cancel its weights if their sum divided it.
        if self.__reduces_by("mean_with_sample_weight") and weights is not None:
            shares = (
                weights if shares is None else spread(shares, weights) * spread(weights, shares)
            )
        if shares is None:
            return rows
        recording.note_possible_mixing()
        share = xp.mean(shares)
        return rows / xp.where(share > 0, share, 1.0)

    @entry_point
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Array:
        """Return the loss under its `reduction`, for real or traced arrays.

        Args:
            y_true: The targets: numbers shaped like `y_pred`, or class indices, which lack its last
                axis.
            y_pred: The model's output, with the rows along the first axis.
            sample_weight: A weight of at least 0 for each row, or for each vector along the
                output's last axis.
        """
        if self.__reduces_by("none", None):
            return unreduced(self, y_true, y_pred, sample_weight)
        with checked_arrays(self, y_true, y_pred, sample_weight) as (arrays, factor):
            return array_namespace(arrays[1]).mean(self.rows(*arrays) * factor)


class PlainLoss(Loss):
    """A loss with no settings of its own, whose first argument is the reduction.

    `Loss` describes the arguments.
    """

    def __init__(
        self, reduction: str | None = MEAN, name: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__(name, reduction, dtype)
