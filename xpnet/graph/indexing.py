"""The tracing namespace's indexing: slices, and picking by arrays of positions."""

import math
import operator
from typing import Any

import numpy as np

from xpnet.backends import Array, is_array, to_numpy
from xpnet.errors import ShapeError, TraceError
from xpnet.graph.creation import INDEX, arange, asarray, broadcast_arrays
from xpnet.graph.elementwise import where
from xpnet.graph.primitives import Primitive
from xpnet.graph.shaping import checked_axes, moveaxis, reshape
from xpnet.graph.tracer import Tracer, emit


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
    if indices.ndim != x.ndim:
        raise ShapeError(
            f"Indices of shape {indices.shape} need as many axes as the array of shape {x.shape}. "
            "Add one with indices[..., None]."
        )
    grid = [reshape(arange(n), (n, *[1] * (x.ndim - a - 1))) for a, n in enumerate(x.shape)]
    return _gather(asarray(x), [*grid[:axis], indices, *grid[axis + 1 :]])


def getitem(x: Array, key: Any) -> Array:
    """Index with integers, slices, `None`, `...` and integer arrays."""
    x, keys = asarray(x), list(key) if isinstance(key, tuple) else [key]
    spare = x.ndim - sum(k is not None and k is not ... for k in keys)
    if spare < 0:
        raise IndexError(f"An array of shape {x.shape} has only {x.ndim} axes to index.")
    if sum(k is ... for k in keys) > 1:
        raise IndexError("An index can hold only one `...`.")
    at = next((i for i, k in enumerate(keys) if k is ...), len(keys))
    keys[at : at + 1] = [slice(None)] * spare
    if any(_is_index_array(k) for k in keys):
        return _index_by_arrays(x, keys)
    axes, shape = iter(range(x.ndim)), []
    ranges, lengths = [range(n) for n in x.node.shape], list(x.shape)
    for k in keys:
        if k is None:
            shape.append(1)
            continue
        length = lengths[axis := next(axes)]
        if not isinstance(k, slice):
            if not -length <= (k := operator.index(k)) < length:
                raise IndexError(f"Index {k} is outside an axis of length {length} in {x.shape}.")
            ranges[axis], lengths[axis] = range(length)[k:][:1], 1
            continue
        if not (k.stop is None and k.start in (None, 0) and k.step in (None, 1)):
            ranges[axis] = range(length)[k]
            lengths[axis] = len(ranges[axis])
        shape.append(lengths[axis])
    if ranges != [range(n) for n in x.node.shape]:
        x = emit(Primitive.SLICE, [x], lengths, x.dtype, tuple(ranges))
    return reshape(x, shape)


def _is_index_array(key: object) -> bool:
    return isinstance(key, list | bool) or (is_array(key) and not isinstance(key, np.integer))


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
    rows: Array = asarray(
        indices, dtype=INDEX if isinstance(indices, list) and not indices else None
    )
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
