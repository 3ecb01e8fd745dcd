"""The tracing namespace's reductions."""

import builtins
import math
from collections.abc import Callable
from typing import Any

from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.creation import (
    BOOL,
    INDEX,
    arange,
    asarray,
    astype,
    broadcast_to,
    floating,
    full,
)
from xpnet.graph.elementwise import (
    add,
    isnan,
    logical_not,
    multiply,
    not_equal,
    promote,
    root_of_squares,
    square,
    subtract,
    where,
)
from xpnet.graph.primitives import Primitive
from xpnet.graph.shaping import (
    Axes,
    checked_axes,
    concat,
    moveaxis,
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


def _widened(op: Primitive, x: Array, axis: Axes | None, dtype: Any) -> Array:
    """Give integers room for their sum or product: int32 if that surely holds it, or 64 bits."""
    x = asarray(x)
    if dtype is not None or x.dtype.kind == "f" or x.dtype.itemsize == 8:
        return asarray(x, dtype=dtype)
    largest = 1 if x.dtype == BOOL else 256**x.dtype.itemsize
    terms = math.prod(x.node.shape[a] for a in checked_axes(axis, x.shape))  # With any padding.
    bound = largest * terms if op is Primitive.SUM else largest ** builtins.min(terms, 32)
    return astype(x, INDEX if bound < 2**31 else "int64")


def sum(
    x: Array, /, *, axis: Axes | None = None, dtype: Any = None, keepdims: bool = False
) -> Array:
    return _reduce(Primitive.SUM, _widened(Primitive.SUM, x, axis, dtype), axis, keepdims)


def prod(
    x: Array, /, *, axis: Axes | None = None, dtype: Any = None, keepdims: bool = False
) -> Array:
    return _reduce(Primitive.PROD, _widened(Primitive.PROD, x, axis, dtype), axis, keepdims)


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
    return sum(floating(x), axis=axis, keepdims=keepdims) / _count(x, axis)


def var(
    x: Array, /, *, axis: Axes | None = None, correction: float = 0, keepdims: bool = False
) -> Array:
    deviation = x - mean(x, axis=axis, keepdims=True)
    freedom = builtins.max(_count(x, axis) - correction, 0)
    return sum(square(deviation), axis=axis, keepdims=keepdims) / freedom


def std(
    x: Array, /, *, axis: Axes | None = None, correction: float = 0, keepdims: bool = False
) -> Array:
    return root_of_squares(var(x, axis=axis, correction=correction, keepdims=keepdims))


def count_nonzero(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    return sum(astype(x, BOOL), axis=axis, keepdims=keepdims)


def any(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    flags = astype(astype(x, BOOL), "uint8")
    if 0 in (flags.node.shape[a] for a in checked_axes(axis, flags.shape)):
        return count_nonzero(flags, axis=axis, keepdims=keepdims) > 0  # It has no maximum.
    return astype(max(flags, axis=axis, keepdims=keepdims), BOOL)


def all(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    return ~any(logical_not(x), axis=axis, keepdims=keepdims)


def _first(x: Array, extreme: Array, axis: int | None, keepdims: bool) -> Array:
    axes = checked_axes(axis, x.shape)
    count = _count(x, axis)
    positions = reshape(arange(count), [n if a in axes else 1 for a, n in enumerate(x.shape)])
    return min(where((extreme == x) | isnan(x), positions, count), axis=axis, keepdims=keepdims)


def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    return _first(x, max(x, axis=axis, keepdims=True), axis, keepdims)


def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    return _first(x, min(x, axis=axis, keepdims=True), axis, keepdims)


def _cumulative(op: Primitive, combine: Callable[..., Array], neutral: int) -> Callable[..., Array]:
    def scan(
        x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Array:
        if axis is None and x.ndim != 1:
            raise ShapeError(f"Say which axis of shape {x.shape} to accumulate along.")
        total = moveaxis(_widened(op, x, axis, dtype), axis or 0, 0)
        if include_initial:
            total = concat([full((1, *total.shape[1:]), neutral, dtype=total.dtype), total])
        reach = 1
        while reach < total.shape[0]:
            total = concat([total[:reach], combine(total[reach:], total[:-reach])])
            reach *= 2
        return moveaxis(total, 0, axis or 0)

    return scan


cumulative_sum = _cumulative(Primitive.SUM, add, 0)
cumulative_prod = _cumulative(Primitive.PROD, multiply, 1)


def diff(
    x: Array, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None
) -> Array:
    if n < 0:
        raise ValueError(f"n counts differences and cannot be {n}.")
    edge = list(x.shape)
    edge[checked_axes(axis, x.shape)[0]] = 1
    parts = promote(*(part for part in (prepend, x, append) if part is not None))
    x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis=axis)
    x = moveaxis(x, axis, 0)
    for _ in range(n):
        x = (not_equal if x.dtype == BOOL else subtract)(x[1:], x[:-1])
    return moveaxis(x, 0, axis)
