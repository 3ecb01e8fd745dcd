"""Cross-entropy and the Kullback-Leibler divergence, always computed from logits."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from xpnet import ops
from xpnet._base.arguments import flag, number
from xpnet.backends import Array
from xpnet.backends.cupy_arrays import off_the_gpu
from xpnet.errors import ShapeError
from xpnet.graph.masking import note_logits, times, weighted
from xpnet.graph.tracer import array_namespace
from xpnet.losses.base import MEAN, Loss
from xpnet.measures import endings
from xpnet.measures.base import (
    Condition,
    Targets,
    any_axis,
    any_label,
    is_called_directly,
    keep_settings,
    units_of,
)
from xpnet.measures.pairing import holds_indices
from xpnet.storage.checked import Check, fraction, optional

_SMALLEST = 1e-37  # Stands in for a probability of 0, whose logit is unknown.
_MASKED = 1e30  # A logit of this size is a mask: infinity, or about the limit of a float.
_ROUNDING = 1e-4  # How far a computed probability may pass 1.


class Crossentropy(Loss):
    """Cross-entropy of the kind that the output calls for, always computed from logits.

    With one unit, or after a sigmoid, each unit is a yes-or-no question. Otherwise the units are
    classes that exclude each other. Targets are class indices, or probabilities shaped like the
    output. A logit of minus infinity rules its class out, and smoothing gives that class no share.

    Args:
        from_logits: Whether the output holds logits, and not probabilities. `None` reads that from
            the model, so it is needed only where that cannot be told.
        label_smoothing: The share of each target that is spread evenly over the classes, from 0 to
            below 1.
        name: The key in logs and scores. By default it is the class's name in snake case.
        axis: The axis of the output that holds the classes.
        reduction: How a call combines the values. See `Loss`.
        dtype: `None` or `"float32"`.

    Examples:
        >>> loss = xpnet.losses.Crossentropy(from_logits=False)
        >>> round(float(loss(np.array([0]), np.array([[0.5, 0.25, 0.25]]))), 4)  # -log(0.5)
        0.6931
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "from_logits": optional(flag),
        "label_smoothing": fraction,
        "axis": any_axis,
    }
    axis = -1

    def __init__(
        self,
        from_logits: bool | None = None,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = MEAN,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(name, reduction, dtype)
        keep_settings(self, axis=axis)
        self.from_logits = from_logits
        self.label_smoothing = label_smoothing

    def is_binary(self, units: int, link: endings.Link | None) -> bool:
        """Tell whether each unit has a probability of its own.

        Args:
            units: The length of the output's last axis.
            link: `"softmax"` or `"sigmoid"` if the output is read through that function, else
                `None`.
        """
        return units == 1 or link == "sigmoid"

    def expects(self, units: int, link: endings.Link | None) -> Targets:
        return "probabilities" if self.is_binary(units, link) else "distributions"

    def __xpnet_arranged__(self, y_true: Array, y_pred: Array) -> tuple[Array, Array]:
        if self.axis in (-1, y_pred.ndim - 1):
            return y_true, y_pred
        if not -y_pred.ndim <= self.axis < y_pred.ndim:
            raise ShapeError(f"An output of shape {tuple(y_pred.shape)} has no axis {self.axis}.")
        xp = array_namespace(y_pred)
        y_true = xp.moveaxis(y_true, self.axis, -1) if y_true.ndim == y_pred.ndim else y_true
        return y_true, xp.moveaxis(y_pred, self.axis, -1)

    def __reads_logits(self, y_pred: Array) -> bool | None:
        """Return `from_logits`. Keras's classes take what a caller brings as probabilities."""
        own = type(self).is_binary is Crossentropy.is_binary and not isinstance(self, KLDivergence)
        if self.from_logits is not None or own or not is_called_directly():
            return self.from_logits
        return False if endings.is_given(y_pred) or endings.ending_of(y_pred) == "unclear" else None

    def conditions(self, y_true: Array, y_pred: Array) -> Iterator[Condition]:
        from_logits = self.__reads_logits(y_pred)
        if from_logits is None and endings.is_opaque(y_pred):
            raise ValueError(
                f"{type(self).__name__} cannot tell whether these values are logits or "
                "probabilities. Make it with from_logits=True or from_logits=False."
            )
        yield from super().conditions(y_true, y_pred)
        if from_logits is False and (self.from_logits is None or endings.is_opaque(y_pred)):
            valid = (y_pred >= 0) & (y_pred <= 1 + _ROUNDING)
            yield valid, "from_logits=True for values outside 0 to 1"

    def check_ending(self, y_pred: Array) -> None:
        self.call(y_pred, y_pred)

    def call(self, y_true: Array, y_pred: Array) -> Array:
        xp = array_namespace(y_pred)
        if self.axis not in (-1, y_pred.ndim - 1) and not is_called_directly():
            raise ValueError(
                f"A model's classes lie along its last axis, not axis={self.axis}. End the model "
                "in a Permute layer, and leave axis out."
            )
        if y_pred.ndim == 1:
            y_true, y_pred = xp.reshape(y_true, (-1, 1)), xp.reshape(y_pred, (-1, 1))
        units, indexed = y_pred.shape[-1], y_true.ndim < y_pred.ndim
        logits, binary = self.__logits(y_pred)
        note_logits(logits)
        wanted = ops.one_hot(y_true, units) if indexed else y_true
        share = self.label_smoothing
        if binary:
            if share:
                wanted = xp.where(abs(logits) < _MASKED, wanted * (1 - share) + share / 2, wanted)
            return self.each_unit(wanted, logits)
        log_p = ops.log_softmax(logits)
        if share:
            possible = xp.astype(log_p > -_MASKED, log_p.dtype)
            count = xp.clip(xp.sum(possible, axis=-1, keepdims=True), min=1.0)
            wanted = wanted * (1 - share) + possible * (share / count)
        if not indexed:  # Such targets may have a gradient of their own, as a teacher's do.
            log_p = xp.where((wanted != 0) | xp.isfinite(log_p), log_p, xp.zeros_like(log_p))
        terms = self.each_class(wanted, log_p)
        return -xp.sum(xp.where(wanted == 0, xp.zeros_like(terms), terms), axis=-1)

    def each_unit(self, wanted: Array, logits: Array) -> Array:
        """Return the loss of each yes-or-no question.

        Args:
            wanted: Each unit's target probability of yes, after smoothing.
            logits: Each unit's predicted log-odds of yes.
        """
        return _yes_or_no(wanted, 1 - wanted, logits)

    def each_class(self, wanted: Array, log_p: Array) -> Array:
        """Return each class's term. The loss is minus the sum of those where `wanted` is not 0.

        Args:
            wanted: Each class's target probability, after smoothing.
            log_p: The logarithm of each class's predicted probability.
        """
        return wanted * log_p

    def __logits(self, y_pred: Array) -> tuple[Array, bool]:
        """Return the logits behind `y_pred`, and whether they are for a sigmoid."""
        link, logits = endings.split_link(y_pred)
        ending = endings.ending_of(y_pred, from_logits := self.__reads_logits(y_pred))
        self.__check_link(y_pred, link, ending)
        implied = None if link else endings.link_of(ending)
        binary = self.is_binary(y_pred.shape[-1], link or implied)
        if binary and (link == "softmax" or ending == "log_softmax"):
            logits = log_odds(logits)
        elif link == "sigmoid" and not binary:
            logits = -ops.softplus(-logits)
        elif implied or (link is None and from_logits is False):
            logits = _log(y_pred) - _log(1 - y_pred) if binary else _log(y_pred)
        return logits, binary

    def __check_link(
        self, y_pred: Array, link: endings.Link | None, ending: endings.Ending
    ) -> None:
        if endings.repeats_link(y_pred):
            raise ValueError(f"The model applies {link} twice at its end. Remove one.")
        if self.from_logits and link:
            raise ValueError(
                f"from_logits=True, but the model ends in {link}, which gives probabilities. "
                "Leave from_logits out, or remove that activation."
            )
        if self.from_logits is False and endings.is_raw(y_pred):
            raise ValueError(
                "from_logits=False, but the model ends without softmax or sigmoid, so it gives "
                "logits. Leave from_logits out, or add that activation."
            )
        if ending == "unclear":
            raise ValueError(
                "The model computes further after its last softmax or sigmoid, or divides by a "
                "sum of either sign, so it may give logits or probabilities. Make softmax or "
                "sigmoid the last step, or say which with "
                "loss=xpnet.losses.Crossentropy(from_logits=...)."
            )


def log_odds(logits: Array) -> Array:
    """Return `log(p / (1 - p))` for each class of a softmax, exact even where `p` rounds to 1."""
    xp, log_p = array_namespace(logits), ops.log_softmax(logits)
    leads = ops.one_hot(xp.argmax(log_p, axis=-1), log_p.shape[-1]) > 0
    others = xp.where(leads, xp.full_like(log_p, -math.inf), log_p)
    rest = xp.where(leads, ops.logsumexp(others, -1, keepdims=True), xp.log1p(-xp.exp(others)))
    return log_p - rest


def unit_weights(values: float | Sequence[float], what: str) -> float | tuple[float, ...]:
    """Check a weight for all output units, or a sequence with one for each."""
    given = np.asarray(off_the_gpu(values)).tolist()
    if not isinstance(given, list):
        return number(given, what)
    return tuple(number(value, what) for value in given)


def as_multiplier(values: float | Sequence[float], like: Array, what: str) -> Array:
    """Return the result of `unit_weights` in a form that can multiply `like`."""
    if not isinstance(values, Sequence):
        return values
    if len(values) != like.shape[-1]:
        raise ShapeError(f"{what} has {len(values)} entries, for {like.shape[-1]} output units.")
    xp = array_namespace(like)
    return xp.asarray(values, dtype=xp.float32, device=like.device)


class BinaryCrossentropy(Crossentropy):
    """Cross-entropy with each unit a yes-or-no question, averaged: the multi-label loss.

    Args:
        from_logits: Whether the output holds logits, and not probabilities. `None` reads that from
            the model, so it is needed only where that cannot be told.
        label_smoothing: The share of each target that is spread evenly over the classes, from 0 to
            below 1.
        pos_weight: A factor on the loss of a missed yes: one number, or one for each unit.
        name: The key in logs and scores. By default it is the class's name in snake case.
        axis: The axis of the output that holds the classes.
        reduction: How a call combines the values. See `Loss`.
        dtype: `None` or `"float32"`.
    """

    checks: ClassVar[Mapping[str, Check]] = {"pos_weight": unit_weights}

    def __init__(
        self,
        from_logits: bool | None = None,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = MEAN,
        name: str | None = None,
        dtype: Any = None,
        *,
        pos_weight: float | Sequence[float] = 1.0,
    ) -> None:
        super().__init__(from_logits, label_smoothing, axis, reduction, name, dtype)
        self.pos_weight = pos_weight

    def is_binary(self, units: int, link: endings.Link | None) -> bool:
        return True

    def each_unit(self, wanted: Array, logits: Array) -> Array:
        yes = wanted * as_multiplier(self.pos_weight, logits, "pos_weight")
        return _yes_or_no(yes, 1 - wanted, logits)


class CategoricalCrossentropy(Crossentropy):
    """Cross-entropy over classes that exclude each other, with one unit for each.

    `Crossentropy` describes the arguments.
    """

    def is_binary(self, units: int, link: endings.Link | None) -> bool:
        return False

    def call(self, y_true: Array, y_pred: Array) -> Array:
        # A contrastive loss has a unit for each row, and an epoch's last batch may have one row.
        if units_of(y_pred) == 1 and not (is_called_directly() and tuple(y_pred.shape) == (1, 1)):
            raise ShapeError(
                "Categorical cross-entropy over one output unit is always 0, so nothing can be "
                "learned. Use loss='crossentropy', or one unit for each class."
            )
        return super().call(y_true, y_pred)


class SparseCategoricalCrossentropy(CategoricalCrossentropy):
    """Keras's name for categorical cross-entropy with class indices. Both take either form.

    `Crossentropy` describes the other arguments.

    Args:
        ignore_class: A label whose cases add nothing, and do not count in a batch's mean.
        axis: The axis of the output that holds the classes.
        reduction: How a call combines the values. See `Loss`.
        dtype: `None` or `"float32"`.
    """

    checks: ClassVar[Mapping[str, Check]] = {"ignore_class": optional(any_label)}
    ignore_class: int | None = None

    def __init__(
        self,
        from_logits: bool | None = None,
        label_smoothing: float = 0.0,
        *,
        ignore_class: int | None = None,
        axis: int = -1,
        reduction: str | None = MEAN,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(from_logits, label_smoothing, axis, reduction, name, dtype)
        keep_settings(self, ignore_class=ignore_class)

    def __xpnet_counted__(self, y_true: Array, y_pred: Array) -> Array | None:
        if self.ignore_class is None or not holds_indices(y_true.shape, y_pred.shape):
            return None
        xp = array_namespace(y_pred)
        labels = xp.reshape(xp.astype(y_true, xp.int32), y_pred.shape[:-1])
        return xp.astype(labels != self.ignore_class, xp.float32)

    def call(self, y_true: Array, y_pred: Array) -> Array:
        values, counted = super().call(y_true, y_pred), self.__xpnet_counted__(y_true, y_pred)
        return values if counted is None else weighted(counted, values)


class KLDivergence(Crossentropy):
    """The sum of `y_true * log(y_true / p)`: cross-entropy less the targets' own entropy.

    `Crossentropy` describes the arguments.
    """

    def each_unit(self, wanted: Array, logits: Array) -> Array:
        own = wanted * _log(wanted) + (1 - wanted) * _log(1 - wanted)
        return super().each_unit(wanted, logits) + own

    def each_class(self, wanted: Array, log_p: Array) -> Array:
        return wanted * (log_p - _log(wanted))


def _yes_or_no(yes: Array, no: Array, logits: Array) -> Array:
    """Return `yes * softplus(-logits) + no * softplus(logits)`, also for infinite logits."""
    xp, positive = array_namespace(logits), logits > 0
    size = xp.where(positive, logits, -logits)  # Unlike abs, it has a gradient at 0.
    return (yes + no) * xp.log1p(xp.exp(-size)) + times(xp.where(positive, no, yes), size)


def _log(p: Array) -> Array:
    xp = array_namespace(p)
    return xp.log(xp.clip(p, min=_SMALLEST))
