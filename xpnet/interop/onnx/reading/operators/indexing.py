"""Operators that pick and place elements by index, and that sort."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.primitives import Shape
from xpnet.graph.shaping import checked_axes
from xpnet.interop.onnx.reading.operators.shapes import cut
from xpnet.interop.onnx.reading.tensors import Tensor, Unsupported, numbers, xp
from xpnet.ops.indexing import COMBINE, placed


def _check_inside(indices: Tensor, lengths: Any) -> None:
    """Refuse fixed indices, such as positions, that lie outside. Others can only give NaN."""
    if indices.fixed:
        found, lengths = np.broadcast_arrays(indices.computed(), lengths)
        if (outside := (found < -lengths) | (found >= lengths)).any():
            raise ShapeError(
                f"the index {found[outside].max()} is outside an axis of length "
                f"{lengths[outside].max()}."
            )


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    (axis,) = checked_axes(axis, x.shape)
    _check_inside(indices, x.shape[axis])
    if indices.known and indices.array.size == 1:
        at = indices.array.item() % x.shape[axis]
        picked = cut(x, {axis: slice(at, at + 1)})
    else:
        picked = x.like(xp.take(x.array, xp.reshape(indices.value, -1), axis=x.order.index(axis)))
    return picked.reshaped((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _grid(shape: Shape, rank: int) -> list[Array]:
    """Count along each axis of `shape`, which are the first of `rank` axes."""
    return [xp.reshape(xp.arange(n), (n, *[1] * (rank - a - 1))) for a, n in enumerate(shape)]


def _along(x: Tensor, indices: Tensor, axis: int) -> list[Array]:
    """Return an index for each axis of `x`, given those for one."""
    (axis,) = checked_axes(axis, x.shape)
    sides = enumerate(zip(indices.shape, x.shape, strict=False))
    if indices.rank != x.rank or any(n > most for a, (n, most) in sides if a != axis):
        raise ShapeError(f"indices of shape {indices.shape} do not fit the shape {x.shape}.")
    _check_inside(indices, x.shape[axis])
    grid = _grid(indices.shape, x.rank)
    return [*grid[:axis], indices.value, *grid[axis + 1 :]]


def _tuples(x: Tensor, indices: Tensor, batch_dims: int = 0) -> list[Array]:
    """Return an index for each of the first axes of `x`, from the last axis of `indices`."""
    lengths = x.shape[batch_dims:][: indices.shape[-1]]
    if len(lengths) != indices.shape[-1] or indices.shape[:batch_dims] != x.shape[:batch_dims]:
        raise ShapeError(f"indices of shape {indices.shape} do not fit the shape {x.shape}.")
    _check_inside(indices, lengths)
    return [*_grid(x.shape[:batch_dims], indices.rank - 1), *xp.unstack(indices.value, axis=-1)]


def _scattered(x: Tensor, index: Sequence[Array], updates: Tensor, reduction: str) -> Tensor:
    """Put `updates` where `x[index]` would pick. Those whose index lies outside are dropped."""
    lengths, rest = x.shape[: len(index)], x.shape[len(index) :]
    index, count = xp.broadcast_arrays(*index), math.prod(lengths)
    if updates.shape != (*index[0].shape, *rest):
        raise ShapeError(f"updates of shape {updates.shape} do not fit their indices.")
    if reduction not in ("none", *COMBINE):
        raise Unsupported(f"reduction={reduction!r} is not supported")
    if not index[0].size or not count:
        return x
    numbered = xp.reshape(xp.arange(1, count + 1), lengths)  # An index outside picks 0.
    targets = xp.reshape(numbered[*index], -1) - 1
    old, new = xp.reshape(x.value, (count, *rest)), xp.reshape(updates.value, (targets.size, *rest))
    y = placed(old, targets, new, None if reduction == "none" else COMBINE[reduction])
    return Tensor.of(xp.reshape(y, x.shape))


def _scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    return _scattered(x, _along(x, indices, axis), updates, reduction)


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    return _scattered(x, _tuples(x, indices), updates, reduction)


def _top_k(x: Tensor, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    (axis,), (count,) = checked_axes(axis, x.shape), numbers(k, "a count")
    if not 0 <= count <= x.shape[axis]:
        raise ShapeError(f"axis {axis} of shape {x.shape} does not have {count} elements.")
    order = xp.argsort(x.value, axis=axis, descending=bool(largest))
    best = cut(Tensor.of(xp.astype(order, "int64")), {axis: slice(count)})
    return [Tensor.of(xp.take_along_axis(x.value, best.value, axis=axis)), best]


def _hardmax(x: Tensor, axis: int, onwards: bool = False) -> Tensor:
    """Before opset 13, it runs over all axes from `axis` onwards."""
    (axis,) = checked_axes(axis, x.shape)
    y = xp.reshape(x.value, (*x.shape[:axis], -1)) if onwards else x.value
    hits = _grid(y.shape, y.ndim)[axis] == xp.argmax(y, axis=axis, keepdims=True)
    return Tensor.of(xp.reshape(xp.astype(hits, y.dtype), x.shape))


def _trilu(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    checked_axes(-2, x.shape)
    offset = xp.reshape(k.value, ()) if k else 0
    return Tensor.of((xp.triu if upper else xp.tril)(x.value, k=offset))


def _reverse_sequence(x: Tensor, lengths: Tensor, batch_axis: int, time_axis: int) -> Tensor:
    steps = _grid(x.shape, x.rank)[time_axis]
    ends = xp.reshape(lengths.value, (-1, *[1] * (x.rank - batch_axis - 1)))
    sources = xp.where(steps < ends, ends - 1 - steps, steps)
    return Tensor.of(xp.take_along_axis(x.value, sources, axis=time_axis))


def _picking(index: Callable[..., list[Array]]) -> Callable[..., Tensor]:
    @functools.wraps(index)
    def pick(x: Tensor, indices: Tensor, **attributes: int) -> Tensor:
        return Tensor.of(x.value[*index(x, indices, **attributes)])

    return pick


OPERATORS: dict[str, Callable[..., Any]] = {
    "Gather": gather,
    "GatherElements": _picking(_along),
    "GatherND": _picking(_tuples),
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TopK": _top_k,
    "Hardmax": _hardmax,
    "Trilu": _trilu,
    "ReverseSequence": _reverse_sequence,
}
