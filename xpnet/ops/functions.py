"""Activations, softmax and other functions of arrays of any shape."""

import math
import operator
from collections.abc import Sequence

import array_api_compat as compat
import numpy as np

from xpnet.backends import Array, dtype_of
from xpnet.backends.cupy_arrays import on_gpu_of_arguments
from xpnet.errors import ShapeError
from xpnet.graph.masking import note_logits
from xpnet.graph.primitives import Primitive
from xpnet.graph.tracer import Tracer, array_namespace
from xpnet.ops.dispatch import apply, as_array, elementwise, floating


def stop_gradient(x: Array) -> Array:
    """Return `x`, but treat it as a constant when differentiating.

    Args:
        x: An array.
    """
    return elementwise(Primitive.STOP_GRADIENT, as_array(x))


@on_gpu_of_arguments
def relu(x: Array) -> Array:
    """Return `max(x, 0)`. NaN stays NaN, and the gradient at 0 is 0.

    Args:
        x: An array.
    """
    return elementwise(Primitive.RELU, floating(x))


@on_gpu_of_arguments
def erf(x: Array) -> Array:
    """Return the Gauss error function of `x`.

    Args:
        x: An array.
    """
    return elementwise(Primitive.ERF, floating(x))


@on_gpu_of_arguments
def erfc(x: Array) -> Array:
    """Return `1 - erf(x)`, exact also where that is tiny.

    Args:
        x: An array.
    """
    xp = array_namespace(x := floating(x))
    far = tail = xp.clip(x, 1.5, 30.0)
    for term in range(24 if dtype_of(x) == np.float32 else 120, 0, -1):  # Laplace's fraction.
        tail = far + term / 2 / tail
    return xp.where(x > 1.5, xp.exp(-far * far) / (math.sqrt(math.pi) * tail), 1 - erf(x))


@on_gpu_of_arguments
def erfinv(x: Array) -> Array:
    """Return the value whose `erf` is `x`.

    Args:
        x: An array of values from -1 to 1.
    """
    xp = array_namespace(x := floating(x))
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
    xp = array_namespace(x)
    return xp.exp(xp.where(x > 0, -x, x))


@on_gpu_of_arguments
def sigmoid(x: Array) -> Array:
    """Return `1 / (1 + exp(-x))`, without overflow in the value or the gradient.

    Args:
        x: An array.
    """
    xp = array_namespace(x := floating(x))
    decay = _decay(x)
    return xp.where(x > 0, xp.ones_like(x), decay) / (1 + decay)


@on_gpu_of_arguments
def softplus(x: Array) -> Array:
    """Return `log(1 + exp(x))`, without overflow in the value or the gradient.

    Args:
        x: An array.
    """
    x = floating(x)
    return relu(x) + array_namespace(x).log1p(_decay(x))


def _peak(x: Array, axis: int) -> Array:
    """Return what to subtract before `exp`. It cancels, so it needs no gradient."""
    xp = array_namespace(x)
    note_logits(x)
    peak = stop_gradient(xp.max(x, axis=axis, keepdims=True))
    return xp.where(peak == -math.inf, xp.zeros_like(peak), peak)


def _nonzero(total: Array) -> Array:
    """Replace the sum of a wholly masked row with 1, which is safe to divide by."""
    xp = array_namespace(total)
    return xp.where(total == 0, xp.ones_like(total), total)


@on_gpu_of_arguments
def softmax(x: Array, axis: int = -1) -> Array:
    """Return `exp(x)` scaled to sum to 1 along `axis`.

    A logit of minus infinity gives 0, even if the whole row is masked in that way.

    Args:
        x: An array of logits.
        axis: The axis of the classes.
    """
    xp = array_namespace(x := floating(x))
    weights = xp.exp(x - _peak(x, axis))
    return weights / _nonzero(xp.sum(weights, axis=axis, keepdims=True))


@on_gpu_of_arguments
def log_softmax(x: Array, axis: int = -1) -> Array:
    """Return `log(softmax(x))`, exact even where the probability underflows.

    Args:
        x: An array of logits.
        axis: The axis of the classes.
    """
    xp = array_namespace(x := floating(x))
    shifted = x - _peak(x, axis)
    return shifted - xp.log(_nonzero(xp.sum(xp.exp(shifted), axis=axis, keepdims=True)))


@on_gpu_of_arguments
def logsumexp(x: Array, axis: int = -1, *, keepdims: bool = False) -> Array:
    """Return `log(sum(exp(x)))` along `axis`, without overflow.

    A row that is all minus infinity gives minus infinity, and has a gradient of 0.

    Args:
        x: An array.
        axis: The axis to sum over.
        keepdims: Whether that axis stays, with length 1.
    """
    xp = array_namespace(x := floating(x))
    peak = _peak(x, axis)
    peak = xp.where(xp.isfinite(peak), peak, xp.zeros_like(peak))
    total = xp.sum(xp.exp(x - peak), axis=axis, keepdims=True)
    total = xp.where(total == 0, xp.full_like(total, -math.inf), peak + xp.log(_nonzero(total)))
    return total if keepdims else xp.squeeze(total, axis=axis)


@on_gpu_of_arguments
def one_hot(labels: Array, classes: int) -> Array:
    """Return float32 rows with a 1 at each label. A label outside `range(classes)` gives zeros.

    Args:
        labels: An array of class indices.
        classes: The number of classes, which is the length of the new last axis.
    """
    if operator.index(classes) < 1:
        raise ValueError(f"classes must be a positive integer, not {classes!r}.")
    labels = as_array(labels)
    xp = array_namespace(labels)
    if dtype_of(labels).itemsize < 4:
        labels = xp.astype(labels, xp.int32)
    positions = xp.arange(classes, dtype=xp.int32, device=compat.device(labels))
    return xp.astype(labels[..., None] == xp.astype(positions, labels.dtype), xp.float32)


def pad(x: Array, widths: Sequence[tuple[int, int]]) -> Array:
    """Return `x` surrounded with zeros.

    Args:
        x: An array.
        widths: A `(before, after)` pair of non-negative integers for each axis, the first included.
    """
    x, given = as_array(x), np.asarray(widths, object)
    if given.shape != (x.ndim, 2) or (given < 0).any():
        raise ShapeError(
            f"An array of shape {tuple(x.shape)} needs {x.ndim} (before, after) pairs of "
            f"non-negative widths, not {widths}."
        )
    sides = list(zip(widths, x.shape, strict=True))
    room = x.node.shape if isinstance(x, Tracer) else x.shape  # A batch may have spare rows.
    spans = tuple(range(before, before + n) for (before, _), n in zip(widths, room, strict=True))
    shape = tuple(sum(pair) + n if any(pair) else n for pair, n in sides)
    return apply(Primitive.PAD, [x], shape, spans)
