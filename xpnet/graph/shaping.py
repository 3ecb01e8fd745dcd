"""The tracing namespace's functions that rearrange and join arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet.backends import Array, to_numpy
from xpnet.errors import ShapeError
from xpnet.graph.creation import (
    arange,
    as_shape,
    asarray,
    broadcast_arrays,
    broadcast_to,
    has_shape,
)
from xpnet.graph.elementwise import promote, where
from xpnet.graph.primitives import Primitive, Shape
from xpnet.graph.tracer import emit

Axes = int | Sequence[int]


def checked_axes(axes: Axes | None, shape: Shape) -> tuple[int, ...]:
    """Return axes counted from 0; `None` means all of them."""
    rank = len(shape)
    given = tuple(range(rank)) if axes is None else as_shape(axes)
    if not all(-rank <= axis < rank for axis in given):
        raise ShapeError(f"An array of shape {shape} has no axis {axes}: it has {rank} axes.")
    if len({axis % rank for axis in given}) < len(given):
        raise ShapeError(f"The axes {axes} name one axis twice.")
    return tuple(axis % rank for axis in given)


def reshape(x: Array, /, shape: Axes, *, copy: bool | None = None) -> Array:
    x, wanted = asarray(x), as_shape(shape)
    known = math.prod(n for n in wanted if n != -1)
    final = wanted
    if wanted.count(-1) == 1 and known:
        final = tuple(x.size // known if n == -1 else n for n in wanted)
    if math.prod(final) != x.size or any(n < 0 for n in final):
        raise ShapeError(
            f"An array of shape {x.shape} has {x.size} elements and cannot be reshaped to {wanted}."
        )
    return x if has_shape(x, final) else emit(Primitive.RESHAPE, [x], final, x.dtype)


def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    x = asarray(x)
    order = checked_axes(axes, x.shape)
    if len(order) != x.ndim:
        raise ShapeError(f"The order {tuple(axes)} must name every axis of shape {x.shape}.")
    if order == tuple(range(x.ndim)):
        return x
    return emit(Primitive.TRANSPOSE, [x], (x.shape[axis] for axis in order), x.dtype, order)


def moveaxis(x: Array, source: Axes, destination: Axes, /) -> Array:
    sources, targets = checked_axes(source, x.shape), checked_axes(destination, x.shape)
    if len(sources) != len(targets):
        raise ShapeError(f"The axes {source} need as many places to go, not {destination}.")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return permute_dims(x, order)


def matrix_transpose(x: Array, /) -> Array:
    return moveaxis(x, -1, -2)


def expand_dims(x: Array, /, axis: Axes = 0) -> Array:
    shape = list(x.shape)
    for position in sorted(checked_axes(axis, (*shape, *[1] * len(as_shape(axis))))):
        shape.insert(position, 1)
    return reshape(x, shape)


def squeeze(x: Array, /, axis: Axes) -> Array:
    axes = checked_axes(axis, x.shape)
    if any(x.shape[a] != 1 for a in axes):
        raise ShapeError(f"Axis {axis} of shape {x.shape} cannot be squeezed: its length is not 1.")
    return reshape(x, [n for a, n in enumerate(x.shape) if a not in axes])


def flip(x: Array, /, *, axis: Axes | None = None) -> Array:
    axes = checked_axes(axis, x.shape)
    return asarray(x)[tuple(slice(None, None, -1 if a in axes else 1) for a in range(x.ndim))]


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    parts = promote(*arrays)
    if not parts:
        raise ShapeError("There are no arrays to join.")
    if axis is None:
        parts, axis = [reshape(part, -1) for part in parts], 0
    (axis,) = checked_axes(axis, parts[0].shape)
    others = [(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts]
    if any(each != others[0] for each in others):
        raise ShapeError(
            f"Shapes {', '.join(str(part.shape) for part in parts)} cannot be joined along axis "
            f"{axis}: every other axis must have equal lengths."
        )
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return emit(Primitive.CONCAT, parts, shape, parts[0].dtype, axis)


def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    return concat([expand_dims(part, axis) for part in promote(*arrays)], axis=axis)


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(moveaxis(x, axis, 0))


def roll(x: Array, /, shift: Axes, *, axis: Axes | None = None) -> Array:
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, axis=0), x.shape)
    axes = checked_axes(axis, x.shape)
    for a, by in np.transpose(np.broadcast_arrays(axes, shift)).tolist():
        cut, before = -by % max(x.shape[a], 1), (slice(None),) * a
        x = concat([x[*before, cut:, ...], x[*before, :cut, ...]], axis=a)
    return x


def tile(x: Array, repetitions: Sequence[int], /) -> Array:
    counts = (1,) * (x.ndim - len(repetitions)) + tuple(repetitions)
    pairs = list(zip(counts, (1,) * (len(counts) - x.ndim) + tuple(x.shape), strict=True))
    spread = reshape(x, [n for _, length in pairs for n in (1, length)])
    spread = broadcast_to(spread, [n for pair in pairs for n in pair])
    return reshape(spread, [count * length for count, length in pairs])


def repeat(x: Array, repeats: Any, /, *, axis: int | None = None) -> Array:
    if axis is None:
        x, axis = reshape(x, -1), 0
    (axis,) = checked_axes(axis, x.shape)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not isinstance(repeats, int):
        return asarray(x)[*[slice(None)] * axis, np.arange(length).repeat(to_numpy(repeats))]
    spread = broadcast_to(expand_dims(x, axis + 1), (*before, length, repeats, *after))
    return reshape(spread, (*before, length * repeats, *after))


def meshgrid(*arrays: Array, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}.")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shapes = ([-1 if a == axis else 1 for a in range(len(axes))] for axis in axes)
    return broadcast_arrays(*map(reshape, arrays, shapes))


def tril(x: Array, /, *, k: int = 0) -> Array:
    return where(arange(x.shape[-2:][0])[:, None] + k >= arange(x.shape[-1]), x, False)


def triu(x: Array, /, *, k: int = 0) -> Array:
    return where(arange(x.shape[-2:][0])[:, None] + k <= arange(x.shape[-1]), x, False)
