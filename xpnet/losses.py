"""Losses. Any function `f(y_true, y_pred)` that gives one value for each row can be one."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from xpnet import links, ops
from xpnet.arguments import flag
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.measures import FromFunction, Measure, MeasureFunction, Targets, named

__all__ = [
    "BinaryCrossentropy",
    "CategoricalCrossentropy",
    "Crossentropy",
    "Loss",
    "MeanSquaredError",
    "SparseCategoricalCrossentropy",
    "binary_crossentropy",
    "categorical_crossentropy",
    "get",
    "mean_squared_error",
    "sparse_categorical_crossentropy",
]

_SMALLEST = 1e-37  # Stands in for a probability of 0, whose logit is unknown.
_ROUNDING = 1e-4  # How far a computed probability may pass 1.


class Loss(Measure):
    """The base of losses. Subclasses define `call(y_true, y_pred)`, with one value for each row."""

    direction = "min"


LossLike: TypeAlias = str | Loss | MeasureFunction


class MeanSquaredError(Loss):
    """The mean of `(y_pred - y_true)**2`."""

    takes_indices = False

    def call(self, y_true: Array, y_pred: Array) -> Array:
        error = y_pred - y_true
        return error * error


class Crossentropy(Loss):
    """Cross-entropy of the kind that the output calls for, always computed from logits.

    One unit, or a final sigmoid, makes each unit a yes-or-no question. Otherwise the units are
    rival classes. Targets are class indices, or probabilities shaped like the output.
    `from_logits` is read from the model, and is needed only for arrays that come from elsewhere.
    """

    def __init__(self, from_logits: bool | None = None, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.from_logits = None if from_logits is None else flag(from_logits, "from_logits")

    def is_binary(self, units: int, link: links.Link | None) -> bool:
        """Tell whether each unit has a probability of its own."""
        return units == 1 or link == "sigmoid"

    def expects(self, units: int, link: links.Link | None) -> Targets:
        return "probabilities" if self.is_binary(units, link) else "distributions"

    def checked_rows(self, y_true: Array, y_pred: Array) -> Array:
        if self.from_logits is None and links.is_opaque(y_pred):
            raise ValueError(
                f"{type(self).__name__} cannot tell whether these values are logits or "
                "probabilities. Make it with from_logits=True or from_logits=False."
            )
        values = super().checked_rows(y_true, y_pred)
        if self.from_logits is False and links.is_opaque(y_pred):
            valid = (y_pred >= 0) & (y_pred <= 1 + _ROUNDING)
            return self._provided(valid, "from_logits=True for values outside 0 to 1", values)
        return values

    def call(self, y_true: Array, y_pred: Array) -> Array:
        xp = array_namespace(y_pred)
        if y_pred.ndim == 1:
            y_true, y_pred = xp.reshape(y_true, (-1, 1)), xp.reshape(y_pred, (-1, 1))
        units, indexed = y_pred.shape[-1], y_true.ndim < y_pred.ndim
        logits, binary = self._logits(y_pred)
        wanted = ops.one_hot(y_true, units) if indexed else y_true
        if binary:
            return wanted * ops.softplus(-logits) + (1 - wanted) * ops.softplus(logits)
        log_p = ops.log_softmax(logits)
        terms = log_p if indexed else wanted * log_p
        return -xp.sum(xp.where(wanted == 0, xp.zeros_like(terms), terms), axis=-1)

    def _logits(self, y_pred: Array) -> tuple[Array, bool]:
        """Return the logits behind `y_pred`, and whether they are for a sigmoid."""
        xp = array_namespace(y_pred)
        link, logits = links.split_link(y_pred)
        self._check_ending(y_pred, link)
        binary = self.is_binary(y_pred.shape[-1], link)
        if link == "softmax" and binary:
            logits = _log_odds(ops.log_softmax(logits))
        elif link == "sigmoid" and not binary:
            logits = -ops.softplus(-logits)
        elif link is None and self.from_logits is False:
            logits = xp.log(xp.clip(y_pred, min=_SMALLEST))
            if binary:
                logits = logits - xp.log(xp.clip(1 - y_pred, min=_SMALLEST))
        return logits, binary

    def _check_ending(self, y_pred: Array, link: links.Link | None) -> None:
        if links.repeats_link(y_pred):
            raise ValueError(f"The model applies {link} twice at its end. Remove one.")
        if self.from_logits and link:
            raise ValueError(
                f"from_logits=True, but the model ends in {link}, which gives probabilities. "
                "Leave from_logits out, or remove that activation."
            )
        if self.from_logits is False and links.is_raw(y_pred):
            raise ValueError(
                "from_logits=False, but the model ends without softmax or sigmoid, so it gives "
                "logits. Leave from_logits out, or add that activation."
            )
        if self.from_logits is None and not link and links.hides_link(y_pred):
            raise ValueError(
                "The model computes further after its last softmax or sigmoid, so it may give "
                "logits or probabilities. Make that activation the last step, or say which with "
                "loss=xpnet.losses.Crossentropy(from_logits=...)."
            )


def _log_odds(log_p: Array) -> Array:
    """Return `log(p / (1 - p))` for each class of a softmax, exact even where `p` rounds to 1."""
    xp = array_namespace(log_p)
    leads = ops.one_hot(xp.argmax(log_p, axis=-1), log_p.shape[-1]) > 0
    others = xp.where(leads, xp.full_like(log_p, -math.inf), log_p)
    rest = xp.where(leads, ops.logsumexp(others, keepdims=True), xp.log1p(-xp.exp(others)))
    return log_p - rest


class BinaryCrossentropy(Crossentropy):
    """Cross-entropy with each unit a yes-or-no question, averaged over the units."""

    def is_binary(self, units: int, link: links.Link | None) -> bool:
        return True


class CategoricalCrossentropy(Crossentropy):
    """Cross-entropy with the units as rival classes."""

    def is_binary(self, units: int, link: links.Link | None) -> bool:
        if units == 1:
            raise ShapeError(
                "Categorical cross-entropy over one output unit is always 0, so nothing can be "
                "learned. Use loss='crossentropy', or one unit for each class."
            )
        return False


class SparseCategoricalCrossentropy(CategoricalCrossentropy):
    """Keras's name for categorical cross-entropy with class indices. Both take either form."""


class _FunctionLoss(FromFunction, Loss):
    pass


NAMED: dict[str, Callable[..., Loss]] = {
    "crossentropy": Crossentropy,
    "binary_crossentropy": BinaryCrossentropy,
    "categorical_crossentropy": CategoricalCrossentropy,
    "sparse_categorical_crossentropy": SparseCategoricalCrossentropy,
    "mean_squared_error": MeanSquaredError,
    "mse": MeanSquaredError,
}


def _function(name: str) -> Callable[..., Array]:
    def rows(y_true: Any, y_pred: Any, **options: Any) -> Array:
        """Return the loss of each row. The options are those of the class of the same name."""
        return NAMED[name](name=name, **options).compare(y_true, y_pred)

    rows.__name__ = rows.__qualname__ = name
    return rows


binary_crossentropy = _function("binary_crossentropy")
categorical_crossentropy = _function("categorical_crossentropy")
sparse_categorical_crossentropy = _function("sparse_categorical_crossentropy")
mean_squared_error = _function("mean_squared_error")


def name_of(loss: Any) -> Any:
    """Return the name of one of this module's functions, and anything else as it is."""
    return loss.__name__ if getattr(loss, "__module__", None) == __name__ else loss


def get(loss: LossLike) -> Loss:
    """Return the loss for a name or a function."""
    if isinstance(loss, type):
        loss = loss()
    if isinstance(loss, Loss):
        return loss
    loss = name_of(loss)
    return _FunctionLoss(loss) if callable(loss) else named(loss, NAMED, "loss")
