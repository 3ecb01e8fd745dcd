"""Activations, softmax and other functions of arrays of any shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpnet._base.arguments import choose, integer
from xpnet.backends import Array, dtype_of
from xpnet.errors import ShapeError
from xpnet.graph.masking import note_logits
from xpnet.graph.primitives import Primitive
from xpnet.graph.shaping import checked_axes
from xpnet.graph.tracer import Tracer
from xpnet.ops.arguments import Axes, DType, Floats, array, counting, op, xp
from xpnet.ops.dispatch import apply, elementwise


def _folded(xp: Any, positions: Array, period: int, last: int) -> Array:
    wrapped = positions % period
    return xp.minimum(wrapped, last - wrapped)


FILLS: dict[str, Callable[[Any, Array, int], Array]] = {
    "reflect": lambda xp, at, length: _folded(xp, at, 2 * length, 2 * length - 1),
    "wrap": lambda xp, at, length: at % length,
    "nearest": lambda xp, at, length: xp.clip(at, 0, length - 1),
    "constant": lambda xp, at, length: xp.clip(at, 0, length - 1),
    "mirror": lambda xp, at, length: _folded(xp, at, *[max(2 * length - 2, 1)] * 2),
}
"""For each `fill_mode`, where within an axis of some length to read any position."""

Widths = int | Sequence[int] | Sequence[Sequence[int]]

_PAD_MODES = {"constant": "", "reflect": "mirror", "symmetric": "reflect"}
_UNSAID: Any = ...


@op
def stop_gradient(variable: Array) -> Array:
    """Return the array, but treat it as a constant when differentiating."""
    return elementwise(Primitive.STOP_GRADIENT, variable)


@op
def relu(x: Floats) -> Array:
    """Return `max(x, 0)`. NaN stays NaN, and the gradient at 0 is 0."""
    return elementwise(Primitive.RELU, x)


@op
def erf(x: Floats) -> Array:
    """Return the Gauss error function of `x`."""
    return elementwise(Primitive.ERF, x)


@op
def erfc(x: Floats) -> Array:
    """Return `1 - erf(x)`, exact also where that is tiny."""
    far = tail = xp.clip(x, 1.5, 30.0)
    for term in range(24 if dtype_of(x) == np.float32 else 120, 0, -1):  # Laplace's fraction.
        tail = far + term / 2 / tail
    return xp.where(x > 1.5, xp.exp(-far * far) / (math.sqrt(math.pi) * tail), 1 - erf(x))


@op
def erfinv(x: Floats) -> Array:
    """Return the value whose `erf` is `x`.

    Args:
        x: An array of values from -1 to 1.
    """
    inside = xp.abs(x) < 1
    size = xp.where(inside, xp.where(x < 0, -x, x), xp.zeros_like(x))
    # Winitzki's approximation (2008) is good to three digits. Newton's method does the rest.
    log = xp.log1p(-size) + xp.log1p(size)
    middle = 2 / (math.pi * 0.147) + log / 2
    y = xp.sqrt(xp.clip(xp.sqrt(middle * middle - log / 0.147) - middle, min=0.0))
    for _ in range(2 if dtype_of(x) == np.float32 else 5):
        y = stop_gradient(y)  # The last step alone has the right gradient.
        excess = xp.where(size < 0.9, erf(y) - size, (1 - size) - erfc(y))
        y = y - excess * (math.sqrt(math.pi) / 2) * xp.exp(y * y)
    edge = xp.where(xp.abs(x) == 1, xp.full_like(x, math.inf), xp.full_like(x, math.nan))
    y = xp.where(inside, y, edge)
    return xp.where(x < 0, -y, y)


def _decay(x: Array) -> Array:
    """Return `exp(-|x|)`, with the left side's gradient at 0."""
    return xp.exp(xp.where(x > 0, -x, x))


@op
def sigmoid(x: Floats) -> Array:
    """Return `1 / (1 + exp(-x))`, without overflow in the value or the gradient."""
    decay = _decay(x)
    return xp.where(x > 0, xp.ones_like(x), decay) / (1 + decay)


@op
def softplus(x: Floats) -> Array:
    """Return `log(1 + exp(x))`, without overflow in the value or the gradient."""
    return relu(x) + xp.log1p(_decay(x))


def _peak(x: Array, axis: Axes) -> Array:
    """Return what to subtract before `exp`. It cancels, so it needs no gradient."""
    note_logits(x)
    peak = stop_gradient(xp.max(x, axis=axis, keepdims=True))
    return xp.where(peak == -math.inf, xp.zeros_like(peak), peak)


def _nonzero(total: Array) -> Array:
    """Replace the sum of a wholly masked row with 1, which is safe to divide by."""
    return xp.where(total == 0, xp.ones_like(total), total)


@op
def softmax(x: Floats, axis: Axes = -1) -> Array:
    """Return `exp(x)` scaled to sum to 1 along `axis`.

    A logit of minus infinity gives 0, even if the whole row is masked in that way.

    Args:
        x: An array of logits.
        axis: The axis of the classes.
    """
    weights = xp.exp(x - _peak(x, axis))
    return weights / _nonzero(xp.sum(weights, axis=axis, keepdims=True))


@op
def log_softmax(x: Floats, axis: Axes = -1) -> Array:
    """Return `log(softmax(x))`, exact even where the probability underflows.

    Args:
        x: An array of logits.
        axis: The axis of the classes.
    """
    shifted = x - _peak(x, axis)
    return shifted - xp.log(_nonzero(xp.sum(xp.exp(shifted), axis=axis, keepdims=True)))


@op
def logsumexp(x: Floats, axis: Axes = _UNSAID, keepdims: bool = False) -> Array:
    """Return `log(sum(exp(x)))` along `axis`, without overflow.

    A row that is all minus infinity gives minus infinity, and has a gradient of 0.

    Args:
        axis: The axis or axes to sum over, or `None` for all. Only a vector can go without.
    """
    if axis is _UNSAID and x.ndim > 1:
        raise ShapeError(
            f"Say which axes of shape {tuple(x.shape)} to sum over: logsumexp(x, axis=-1) gives a "
            "value for each row, as xpnet 0.1 did, and logsumexp(x, axis=None) one for all, as "
            "Keras does."
        )
    axis = checked_axes(None if axis is _UNSAID else axis, x.shape)
    peak = _peak(x, axis)
    peak = xp.where(xp.isfinite(peak), peak, xp.zeros_like(peak))
    total = xp.sum(xp.exp(x - peak), axis=axis, keepdims=True)
    total = xp.where(total == 0, xp.full_like(total, -math.inf), peak + xp.log(_nonzero(total)))
    return total if keepdims else xp.squeeze(total, axis=axis)


@op
def row_logsumexp(x: Floats, axis: Axes = -1, keepdims: bool = False) -> Array:
    """Return what `ops.logsumexp` means in a model that release 0.1.0 saved."""
    return logsumexp(x, axis, keepdims)


@op
def one_hot(
    x: Array, num_classes: int, axis: int = -1, dtype: DType = None, sparse: bool = False
) -> Array:
    """Return rows with a 1 at each class index. One outside `range(num_classes)` gives zeros.

    Args:
        x: An array of class indices.
        axis: Where the new axis of the classes goes.
        dtype: "float32" by default.
    """
    positions = counting(integer(num_classes, "num_classes"))
    labels = array(x, "int32") if dtype_of(x).itemsize < 4 else x
    hot = array(labels[..., None] == xp.astype(positions, labels.dtype), dtype or "float32")
    return xp.moveaxis(hot, -1, axis)


@op
def pad(
    x: Array, pad_width: Widths, mode: str = "constant", constant_values: Array | None = None
) -> Array:
    """Return `x` with more elements at the ends of its axes.

    Args:
        pad_width: A `(before, after)` pair of non-negative integers for each axis, the first
            included. One pair, or one number, counts for all.
        mode: What comes after `a b c`: `constant_values` for "constant", `b a` for "reflect", and
            `c b a` for "symmetric".
        constant_values: One number, by default 0.
    """
    fill, given = choose(mode, _PAD_MODES, "mode"), np.asarray(pad_width, object)
    fits = given.shape in ((), (1,), (2,), (1, 2), (x.ndim, 2))
    if not fits or not all(isinstance(n, int) and n >= 0 for n in given.flat):
        raise ShapeError(
            f"An array of shape {tuple(x.shape)} needs {x.ndim} (before, after) pairs of "
            f"non-negative widths, not {pad_width}."
        )
    if constant_values is not None and (fill or constant_values.ndim):
        raise ValueError("constant_values is one number, and goes with mode='constant' only.")
    widths = np.broadcast_to(given, (x.ndim, 2)).tolist()
    y, inside = x if fill else _among_zeros(x, widths), None
    for axis, ((before, after), length) in enumerate(zip(widths, x.shape, strict=True)):
        if fill and (before or after):
            places = counting(before + length + after) - before
            y = xp.take(y, FILLS[fill](xp, places, length), axis=axis)
        elif constant_values is not None and (before or after):
            places = counting(before + length + after, axis, x.ndim) - before
            inside = (places >= 0) & (places < length) & (True if inside is None else inside)
    return y if inside is None else xp.where(inside, y, array(constant_values, dtype_of(x)))


def _among_zeros(x: Array, widths: list[list[int]]) -> Array:
    room = x.node.shape if isinstance(x, Tracer) else x.shape  # A batch may have spare rows.
    spans = tuple(range(before, before + n) for (before, _), n in zip(widths, room, strict=True))
    sides = zip(widths, x.shape, strict=True)
    shape = tuple(sum(pair) + n if any(pair) else n for pair, n in sides)
    return apply(Primitive.PAD, [x], shape, spans)
