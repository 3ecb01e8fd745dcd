"""The functions that neural networks need and the Array API standard lacks.

They take real arrays of any backend and traced arrays alike. Images are channels last:
`(batch, *space, channels)`, with any number of spatial axes.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import array_api_compat as compat
import numpy as np

from xpnet.backends import Array, backend_of, dtype_of, is_array
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.creation import asarray
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Primitive, Shape, Window, Windows, slid
from xpnet.graph.reference import REFERENCE
from xpnet.graph.tracer import array_namespace, emit

__all__ = [
    "average_pool",
    "conv",
    "erf",
    "log_softmax",
    "logsumexp",
    "max_pool",
    "one_hot",
    "pad",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
    "stop_gradient",
]

Padding: TypeAlias = Literal["valid", "same"]
Sizes: TypeAlias = int | Sequence[int]


def _apply(op: Primitive, operands: Sequence[Array], shape: Shape, param: Any = None) -> Array:
    """Record a primitive, or compute it now. The result has the first operand's dtype."""
    dtype = dtype_of(operands[0])
    if recording.current() is not None:
        return emit(op, [asarray(x, dtype=dtype) for x in operands], shape, dtype, param)
    backend = backend_of(operands[0])
    with backend.scope():
        arrays = [backend.asarray(x, dtype) for x in operands]
        return REFERENCE[op](backend, Node(op, (), tuple(shape), dtype, param), *arrays)


def _array(x: Any) -> Array:
    """Accept lists and numbers, whose floats are float32 here as they are in a trace."""
    if recording.current() is not None:
        return asarray(x)
    if is_array(x):
        return x
    host = np.asarray(x)
    return host.astype(np.float32) if host.dtype.kind == "f" else host


def _floating(x: Any) -> Array:
    x = _array(x)
    xp = array_namespace(x)
    return x if dtype_of(x).kind == "f" else xp.astype(x, xp.float32)


def _elementwise(op: Primitive, x: Array) -> Array:
    return _apply(op, [x], x.shape)


def stop_gradient(x: Array) -> Array:
    """Return `x`, but treat it as a constant when differentiating."""
    return _elementwise(Primitive.STOP_GRADIENT, _array(x))


def relu(x: Array) -> Array:
    """Return `max(x, 0)`. NaN stays NaN, and the gradient at 0 is 0."""
    return _elementwise(Primitive.RELU, _floating(x))


def erf(x: Array) -> Array:
    """Return the Gauss error function of `x`."""
    return _elementwise(Primitive.ERF, _floating(x))


def _decay(x: Array) -> Array:
    """Return `exp(-|x|)`, with the left side's gradient at 0."""
    xp = array_namespace(x)
    return xp.exp(xp.where(x > 0, -x, x))


def sigmoid(x: Array) -> Array:
    """Return `1 / (1 + exp(-x))`, without overflow in the value or the gradient."""
    x, xp = _floating(x), array_namespace(x)
    decay = _decay(x)
    return xp.where(x > 0, xp.ones_like(x), decay) / (1 + decay)


def softplus(x: Array) -> Array:
    """Return `log(1 + exp(x))`, without overflow in the value or the gradient."""
    x = _floating(x)
    return relu(x) + array_namespace(x).log1p(_decay(x))


def _peak(x: Array, axis: int) -> Array:
    """Return what to subtract before `exp`. It cancels, so it needs no gradient."""
    return stop_gradient(array_namespace(x).max(x, axis=axis, keepdims=True))


def softmax(x: Array, axis: int = -1) -> Array:
    """Return `exp(x)` scaled to sum to 1 along `axis`."""
    x, xp = _floating(x), array_namespace(x)
    weights = xp.exp(x - _peak(x, axis))
    return weights / xp.sum(weights, axis=axis, keepdims=True)


def log_softmax(x: Array, axis: int = -1) -> Array:
    """Return `log(softmax(x))`, exact even where the probability underflows."""
    x, xp = _floating(x), array_namespace(x)
    shifted = x - _peak(x, axis)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=axis, keepdims=True))


def logsumexp(x: Array, axis: int = -1, *, keepdims: bool = False) -> Array:
    """Return `log(sum(exp(x)))` along `axis`, without overflow."""
    x, xp = _floating(x), array_namespace(x)
    peak = _peak(x, axis)
    peak = xp.where(xp.isfinite(peak), peak, xp.zeros_like(peak))
    total = peak + xp.log(xp.sum(xp.exp(x - peak), axis=axis, keepdims=True))
    return total if keepdims else xp.squeeze(total, axis=axis)


def one_hot(labels: Array, classes: int) -> Array:
    """Return float32 rows with a 1 at each label. A label outside `range(classes)` gives zeros."""
    if operator.index(classes) < 1:
        raise ValueError(f"classes must be a positive integer, not {classes!r}.")
    labels = _array(labels)
    xp = array_namespace(labels)
    if dtype_of(labels).itemsize < 4:
        labels = xp.astype(labels, xp.int32)
    positions = xp.arange(classes, dtype=xp.int32, device=compat.device(labels))
    return xp.astype(labels[..., None] == xp.astype(positions, labels.dtype), xp.float32)


def pad(x: Array, widths: Sequence[tuple[int, int]]) -> Array:
    """Surround `x` with zeros, given one `(before, after)` pair for each axis."""
    x, given = _array(x), np.asarray(widths, object)
    if given.shape != (x.ndim, 2) or (given < 0).any():
        raise ShapeError(
            f"An array of shape {tuple(x.shape)} needs {x.ndim} (before, after) pairs of "
            f"non-negative widths, not {widths}."
        )
    sides = list(zip(widths, x.shape, strict=True))
    spans = tuple(range(before, before + n) for (before, _), n in sides)
    return _apply(Primitive.PAD, [x], tuple(sum(pair) + n for pair, n in sides), spans)


def conv(
    x: Array,
    kernel: Array,
    strides: Sizes = 1,
    padding: Padding = "valid",
    dilation_rate: Sizes = 1,
) -> Array:
    """Slide a `(*size, in_channels, out_channels)` kernel over `x`, unflipped, as Keras does.

    With `padding="same"`, an odd amount of padding puts the extra zero last.
    """
    x, kernel = _floating(x), _floating(kernel)
    if kernel.ndim != x.ndim or x.ndim < 3 or kernel.shape[-2] != x.shape[-1]:
        raise ShapeError(
            f"A kernel of shape {tuple(kernel.shape)} does not fit images of shape "
            f"{tuple(x.shape)}: (*size, in, out) goes with (batch, *space, in)."
        )
    windows = _windows(x, tuple(kernel.shape[:-2]), strides, padding, dilation_rate)
    shape = slid(x.shape, windows, kernel.shape[-1])
    return _apply(Primitive.CONV, [x, kernel], shape, windows)


def max_pool(
    x: Array, pool_size: Sizes, strides: Sizes | None = None, padding: Padding = "valid"
) -> Array:
    """Take each window's maximum. Padding never wins, and the first maximum gets the gradient."""
    x = _floating(x)
    windows = _windows(x, pool_size, pool_size if strides is None else strides, padding)
    return _apply(Primitive.MAX_POOL, [x], slid(x.shape, windows, x.shape[-1]), windows)


def average_pool(
    x: Array, pool_size: Sizes, strides: Sizes | None = None, padding: Padding = "valid"
) -> Array:
    """Take each window's mean. Padding does not count."""
    x = _floating(x)
    windows = _windows(x, pool_size, pool_size if strides is None else strides, padding)
    total = _apply(Primitive.SUM_POOL, [x], slid(x.shape, windows, x.shape[-1]), windows)
    sides = []
    for window, length in zip(windows, x.shape[1:-1], strict=True):
        first = window.source(0, 0) + window.stride * np.arange(window.outputs(length))
        sides.append(np.minimum(first + window.size, length) - np.maximum(first, 0))
    counts = functools.reduce(np.multiply.outer, sides)[..., None]
    if counts.min() == counts.max():
        return total / int(counts.max())
    xp = array_namespace(x)
    return total / xp.asarray(counts.tolist(), dtype=total.dtype, device=compat.device(total))


def _windows(
    x: Array, size: Sizes, strides: Sizes, padding: Padding, dilation: Sizes = 1
) -> Windows:
    space = tuple(x.shape[1:-1])
    if padding not in ("valid", "same"):
        raise ValueError(f"padding must be 'valid' or 'same', not {padding!r}.")
    if not space:
        raise ShapeError(f"Images have shape (batch, *space, channels), not {tuple(x.shape)}.")
    settings = []
    for name, value in (("size", size), ("strides", strides), ("dilation_rate", dilation)):
        settings.append(tuple(value) if isinstance(value, Sequence) else (value,) * len(space))
        valid = [isinstance(n, int | np.integer) and n > 0 for n in settings[-1]]
        if valid != [True] * len(space):
            raise ValueError(f"{name} must be one positive integer or {len(space)}, not {value!r}.")
    windows = []
    for length, *setting in zip(space, *settings, strict=True):
        window = Window(*map(operator.index, setting))
        if padding == "same":
            total = max(0, window.span - 1 - (length - 1) % window.stride)
            window = window._replace(before=total // 2, after=total - total // 2)
        windows.append(window)
    if any(window.outputs(length) < 1 for window, length in zip(windows, space, strict=True)):
        raise ShapeError(
            f"the {'x'.join(str(window.span) for window in windows)} window does not fit its "
            f"{'x'.join(map(str, space))} input (channels last). Use padding='same', a smaller "
            "window, or less pooling before it."
        )
    return tuple(windows)
