"""The tracing namespace's functions that rearrange, join and index arrays."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet.backends import Array, is_array, to_numpy
from xpnet.errors import ShapeError, TraceError
from xpnet.graph.creation import (
    INDEX,
    arange,
    as_shape,
    asarray,
    broadcast_arrays,
    broadcast_to,
)
from xpnet.graph.elementwise import promote, where
from xpnet.graph.primitives import Primitive, Shape
from xpnet.graph.tracer import Tracer, emit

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
    return x if final == x.shape else emit(Primitive.RESHAPE, [x], final, x.dtype)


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
    return getitem(x, tuple(slice(None, None, -1 if a in axes else 1) for a in range(x.ndim)))


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    parts = promote(*arrays)
    if axis is None:
        parts, axis = [reshape(part, -1) for part in parts], 0
    (axis,) = checked_axes(axis, parts[0].shape)
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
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
    for a, by in zip(axes, np.broadcast_to(shift, len(axes)).tolist(), strict=True):
        cut, before = -by % max(x.shape[a], 1), (slice(None),) * a
        x = concat([x[*before, cut:, ...], x[*before, :cut, ...]], axis=a)
    return x


def tile(x: Array, repetitions: Sequence[int], /) -> Array:
    counts = (1,) * (x.ndim - len(repetitions)) + tuple(repetitions)
    pairs = list(zip(counts, (1,) * (len(counts) - x.ndim) + tuple(x.shape), strict=True))
    spread = reshape(x, [n for _, length in pairs for n in (1, length)])
    spread = broadcast_to(spread, [n for pair in pairs for n in pair])
    return reshape(spread, [count * length for count, length in pairs])


def repeat(x: Array, repeats: int, /, *, axis: int | None = None) -> Array:
    if axis is None:
        x, axis = reshape(x, -1), 0
    (axis,) = checked_axes(axis, x.shape)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = broadcast_to(expand_dims(x, axis + 1), (*before, length, repeats, *after))
    return reshape(spread, (*before, length * repeats, *after))


def tril(x: Array, /, *, k: int = 0) -> Array:
    return where(arange(x.shape[-2])[:, None] + k >= arange(x.shape[-1]), x, False)


def triu(x: Array, /, *, k: int = 0) -> Array:
    return where(arange(x.shape[-2])[:, None] + k <= arange(x.shape[-1]), x, False)


def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """A traced index that is out of range gives NaN, or 0 where the dtype has no NaN."""
    x = asarray(x)
    if axis is None:
        x, axis = reshape(x, -1), 0
    (axis,) = checked_axes(axis, x.shape)
    rows = _positions(indices, x.shape[axis])
    table = moveaxis(x, axis, 0)
    rest = table.shape[1:]
    taken = emit(Primitive.TAKE, [table, reshape(rows, -1)], (rows.size, *rest), x.dtype)
    return reshape(moveaxis(taken, 0, axis), (*x.shape[:axis], *rows.shape, *x.shape[axis + 1 :]))


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    (axis,) = checked_axes(axis, x.shape)
    grid = [reshape(arange(n), (n, *[1] * (x.ndim - a - 1))) for a, n in enumerate(x.shape)]
    return _gather(asarray(x), [*grid[:axis], indices, *grid[axis + 1 :]])


def getitem(x: Array, key: Any) -> Array:
    """Index with integers, slices, `None`, `...` and integer arrays."""
    x, keys = asarray(x), list(key) if isinstance(key, tuple) else [key]
    spare = x.ndim - sum(k is not None and k is not ... for k in keys)
    if spare < 0:
        raise IndexError(f"An array of shape {x.shape} has only {x.ndim} axes to index.")
    at = next((i for i, k in enumerate(keys) if k is ...), len(keys))
    keys[at : at + 1] = [slice(None)] * spare
    if any(_is_index_array(k) for k in keys):
        return _index_by_arrays(x, keys)
    lengths, shape, ranges = iter(x.shape), [], []
    for k in keys:
        if k is None:
            shape.append(1)
        elif isinstance(k, slice):
            ranges.append(range(next(lengths))[k])
            shape.append(len(ranges[-1]))
        else:
            length = next(lengths)
            if not -length <= operator.index(k) < length:
                raise IndexError(f"Index {k} is outside an axis of length {length} in {x.shape}.")
            ranges.append(range(k % length, k % length + 1))
    if ranges != [range(n) for n in x.shape]:
        x = emit(Primitive.SLICE, [x], map(len, ranges), x.dtype, tuple(ranges))
    return reshape(x, shape)


def _is_index_array(key: object) -> bool:
    return isinstance(key, list) or (is_array(key) and not isinstance(key, np.integer))


def _index_by_arrays(x: Tracer, keys: list[Any]) -> Array:
    basic = [k is None or isinstance(k, slice) for k in keys]
    x = getitem(x, tuple(k if plain else slice(None) for k, plain in zip(keys, basic, strict=True)))
    axes = [axis for axis, plain in enumerate(basic) if not plain]
    picked = _gather(moveaxis(x, axes, range(len(axes))), [keys[axis] for axis in axes])
    if axes[-1] - axes[0] >= len(axes):  # As in NumPy, indices that stand apart come first.
        return picked
    rank = picked.ndim - x.ndim + len(axes)
    return moveaxis(picked, range(rank), range(axes[0], axes[0] + rank))


def _gather(x: Tracer, indices: list[Array]) -> Array:
    """Index the leading axes of `x` with one array each."""
    lengths, rest = x.shape[: len(indices)], x.shape[len(indices) :]
    flat: Array = 0
    inside: Array = True
    for index, n in zip(broadcast_arrays(*map(_positions, indices, lengths)), lengths, strict=True):
        flat, inside = flat * n + asarray(index, dtype=INDEX), inside & (index >= 0) & (index < n)
    count = math.prod(lengths)
    return take(reshape(x, (count, *rest)), where(inside, flat, count), axis=0)


def _positions(indices: Any, length: int) -> Array:
    """Count negative indices from the end. Those still out of range stay so."""
    rows: Array = asarray(indices)
    if rows.dtype.kind == "b":
        raise TraceError(
            "Indexing with a boolean mask gives a shape that depends on values, which cannot be "
            "traced. Write xp.where(mask, x, 0) instead."
        )
    if rows.dtype.kind == "f":
        raise TraceError("Indices must be integers. Convert them with xp.astype(i, xp.int32).")
    if not isinstance(indices, Tracer):
        known = to_numpy(indices)
        if (outside := known[(known < -length) | (known >= length)]).size:
            raise IndexError(f"Index {outside[0]} is outside an axis of length {length}.")
    if rows.dtype != INDEX:
        rows = asarray(rows, dtype=INDEX if rows.dtype.itemsize < INDEX.itemsize else "int64")
    return where(rows < 0, rows + length, rows)
