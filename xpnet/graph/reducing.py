"""The tracing namespace's reductions and matrix products."""

import math
from collections.abc import Sequence
from typing import Any

from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.creation import (
    BOOL,
    FLOAT,
    INDEX,
    arange,
    asarray,
    astype,
    broadcast_shapes,
    broadcast_to,
    zeros,
)
from xpnet.graph.elementwise import isnan, multiply, promote, sqrt, square, where
from xpnet.graph.primitives import Primitive
from xpnet.graph.shaping import (
    Axes,
    checked_axes,
    concat,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
)
from xpnet.graph.tracer import emit


def _reduce(op: Primitive, x: Array, axis: Axes | None, keepdims: bool) -> Array:
    x = asarray(x)
    axes = checked_axes(axis, x.shape)
    if op in (Primitive.MAX, Primitive.MIN) and 0 in [x.shape[a] for a in axes]:
        raise ShapeError(f"An empty axis of shape {x.shape} has no {op.name.lower()}imum.")
    if long := tuple(a for a in sorted(axes) if x.shape[a] != 1):
        x = emit(op, [x], (1 if a in long else n for a, n in enumerate(x.shape)), x.dtype, long)
    return x if keepdims else squeeze(x, axes)


def _widened(x: Array, dtype: Any) -> Array:
    x = asarray(x)
    return asarray(x, dtype=INDEX if dtype is None and x.dtype.itemsize < 4 else dtype)


def sum(
    x: Array, /, *, axis: Axes | None = None, dtype: Any = None, keepdims: bool = False
) -> Array:
    return _reduce(Primitive.SUM, _widened(x, dtype), axis, keepdims)


def prod(
    x: Array, /, *, axis: Axes | None = None, dtype: Any = None, keepdims: bool = False
) -> Array:
    return _reduce(Primitive.PROD, _widened(x, dtype), axis, keepdims)


def max(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    x = asarray(x)
    if x.dtype == BOOL:
        return any(x, axis=axis, keepdims=keepdims)
    return _reduce(Primitive.MAX, x, axis, keepdims)


def min(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    x = asarray(x)
    if x.dtype == BOOL:
        return all(x, axis=axis, keepdims=keepdims)
    return _reduce(Primitive.MIN, x, axis, keepdims)


def _count(x: Array, axis: Axes | None) -> int:
    return math.prod(x.shape[a] for a in checked_axes(axis, x.shape))


def mean(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    x = asarray(x)
    total = sum(x, axis=axis, dtype=x.dtype if x.dtype.kind == "f" else FLOAT, keepdims=keepdims)
    return total / _count(x, axis)


def var(
    x: Array, /, *, axis: Axes | None = None, correction: float = 0, keepdims: bool = False
) -> Array:
    deviation = x - mean(x, axis=axis, keepdims=True)
    return sum(square(deviation), axis=axis, keepdims=keepdims) / (_count(x, axis) - correction)


def std(
    x: Array, /, *, axis: Axes | None = None, correction: float = 0, keepdims: bool = False
) -> Array:
    return sqrt(var(x, axis=axis, correction=correction, keepdims=keepdims))


def count_nonzero(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    return sum(astype(x, BOOL), axis=axis, keepdims=keepdims)


def any(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    return count_nonzero(x, axis=axis, keepdims=keepdims) > 0


def all(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    return count_nonzero(x, axis=axis, keepdims=keepdims) == _count(x, axis)


def _first(x: Array, extreme: Array, axis: int | None, keepdims: bool) -> Array:
    axes = checked_axes(axis, x.shape)
    count = _count(x, axis)
    positions = reshape(arange(count), [n if a in axes else 1 for a, n in enumerate(x.shape)])
    return min(where((extreme == x) | isnan(x), positions, count), axis=axis, keepdims=keepdims)


def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    return _first(x, max(x, axis=axis, keepdims=True), axis, keepdims)


def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    return _first(x, min(x, axis=axis, keepdims=True), axis, keepdims)


def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    if axis is None and x.ndim != 1:
        raise ShapeError(f"cumulative_sum needs an axis for an array of shape {x.shape}.")
    total = moveaxis(_widened(x, dtype), axis or 0, 0)
    if include_initial:
        total = concat([zeros((1, *total.shape[1:]), dtype=total.dtype), total])
    reach = 1
    while reach < total.shape[0]:
        total = concat([total[:reach], total[reach:] + total[:-reach]])
        reach *= 2
    return moveaxis(total, 0, axis or 0)


def diff(x: Array, /, *, axis: int = -1, n: int = 1) -> Array:
    x = moveaxis(x, axis, 0)
    for _ in range(n):
        x = x[1:] - x[:-1]
    return moveaxis(x, 0, axis)


def matmul(x1: Array, x2: Array, /) -> Array:
    left, right = promote(x1, x2)
    if 0 in (left.ndim, right.ndim) or left.shape[-1] != right.shape[-2:][0]:
        raise ShapeError(
            f"Shapes {left.shape} and {right.shape} cannot be multiplied as matrices: the first's "
            "last axis must be as long as the second's next-to-last."
        )
    if right.ndim == 1:
        return matmul(left, right[:, None])[..., 0]
    if left.ndim == 1:
        return matmul(left[None, :], right)[..., 0, :]
    *batch, rows, depth = left.shape
    columns = right.shape[-1]
    if left.dtype.kind != "f":  # Several libraries have no integer matrix product.
        return sum(left[..., None] * right[..., None, :, :], axis=-2, dtype=left.dtype)
    if batch and right.ndim == 2:  # One large product is faster than many small ones.
        flat = reshape(left, (math.prod(batch) * rows, depth))
        return reshape(matmul(flat, right), (*batch, rows, columns))
    shared = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    operands = [broadcast_to(side, (*shared, *side.shape[-2:])) for side in (left, right)]
    return emit(Primitive.MATMUL, operands, (*shared, rows, columns), left.dtype)


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    return sum(multiply(x1, x2), axis=axis)


def tensordot(x1: Array, x2: Array, /, *, axes: int | Sequence[Sequence[int]] = 2) -> Array:
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    sides, kept = [], []
    for x, inner in zip((x1, x2), pairs, strict=True):
        summed = checked_axes(inner, x.shape)
        outer = [a for a in range(x.ndim) if a not in summed]
        kept += [x.shape[a] for a in outer]
        sides.append(reshape(permute_dims(x, (*outer, *summed)), (-1, _count(x, summed))))
    return reshape(matmul(sides[0], sides[1].mT), kept)
