"""The tracing namespace's matrix products, and the parts of `xp.linalg` that factorise nothing."""

import math
from collections.abc import Sequence
from typing import Any

from xpnet.backends import Array
from xpnet.errors import ShapeError, TraceError
from xpnet.graph.creation import asarray, broadcast_shapes, broadcast_to, floating
from xpnet.graph.elementwise import abs, multiply, promote, root_of_squares, square, where
from xpnet.graph.primitives import Primitive
from xpnet.graph.reducing import max, min, sum
from xpnet.graph.shaping import Axes, checked_axes, moveaxis, permute_dims, reshape, roll
from xpnet.graph.tracer import emit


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
    sides, kept, lengths = [], [], []
    for x, inner in zip((x1, x2), pairs, strict=True):
        summed = checked_axes(inner, x.shape)
        free = [a for a in range(x.ndim) if a not in summed]
        kept += [x.shape[a] for a in free]
        lengths.append([x.shape[a] for a in summed])
        matrix = [math.prod(x.shape[a] for a in part) for part in (free, summed)]
        sides.append(reshape(permute_dims(x, (*free, *summed)), matrix))
    if lengths[0] != lengths[1]:
        raise ShapeError(f"The axes {axes} of shapes {x1.shape} and {x2.shape} differ in length.")
    return reshape(matmul(sides[0], sides[1].mT), kept)


def outer(x1: Array, x2: Array, /) -> Array:
    if (x1.ndim, x2.ndim) != (1, 1):
        raise ShapeError(f"outer takes two vectors, not shapes {x1.shape} and {x2.shape}.")
    return multiply(x1[:, None], x2)


def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        raise ShapeError(f"cross needs length 3 on axis {axis} of {x1.shape} and {x2.shape}.")
    turned = a * roll(b, -1, axis=-1) - roll(a, -1, axis=-1) * b
    return moveaxis(roll(turned, -1, axis=-1), -1, axis)


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    checked_axes(-2, x.shape)
    x = asarray(x)[..., offset:] if offset >= 0 else asarray(x)[..., -offset:, :]
    *batch, rows, columns = x.shape
    return reshape(x, (*batch, rows * columns))[..., : columns * columns : columns + 1]


def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def vector_norm(
    x: Array, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2
) -> Array:
    x = floating(x)
    if ord == 2:
        return root_of_squares(sum(square(x), axis=axis, keepdims=keepdims))
    if math.isinf(ord):
        return (max if ord > 0 else min)(abs(x), axis=axis, keepdims=keepdims)
    if ord == 0:
        return sum(x != 0, axis=axis, dtype=x.dtype, keepdims=keepdims)
    total = sum(abs(x) ** ord, axis=axis, keepdims=keepdims)
    return where(total == 0, total, where(total == 0, 1, total) ** (1 / ord))


def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if isinstance(ord, str) or ord not in (1, -1, math.inf, -math.inf):
        raise TraceError(
            f"matrix_norm(ord={ord!r}) cannot be traced. Use 'fro', 1, -1, inf or -inf, which "
            "need no singular values."
        )
    totals = sum(abs(floating(x)), axis=-1 if math.isinf(ord) else -2, keepdims=True)
    return (max if ord > 0 else min)(totals, axis=(-2, -1), keepdims=keepdims)
