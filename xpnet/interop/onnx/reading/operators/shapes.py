"""Operators that compute shapes, and that reshape, cut, join and pad."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpnet import ops
from xpnet.errors import ShapeError
from xpnet.graph.shaping import checked_axes
from xpnet.interop.onnx.layout import places
from xpnet.interop.onnx.reading.tensors import Batch, Tensor, Unsupported, numbers, shared_order, xp


def _constant_of_shape(shape: Tensor, value: Any = None) -> Tensor:
    fill = np.zeros((), "float32") if value is None else value.reshape(())
    return Tensor.of(xp.broadcast_to(fill, numbers(shape, "a shape")))


def _range(start: Tensor, limit: Tensor, delta: Tensor, stash_type: int = 1) -> Tensor:
    first, stop, step = (numbers(each, "a range")[0] for each in (start, limit, delta))
    return Tensor.of(xp.arange(first, stop, step, dtype=start.array.dtype))


def target(shape: Tensor, batch: Batch | None) -> list[int]:
    """Read a shape, in which the file may have written its own batch size."""
    lengths = numbers(shape, "a shape")
    if batch and (shape.literal or lengths[:1] == [batch.declared]):
        return batch.resized(lengths)
    return lengths


def _reshape(x: Tensor, shape: Tensor, batch: Batch | None, allowzero: int = 0) -> Tensor:
    return x.reshaped(
        [n or (0 if allowzero else x.shape[a]) for a, n in enumerate(target(shape, batch))]
    )


def _flatten(x: Tensor, axis: int) -> Tensor:
    return x.reshaped([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


def _squeeze(x: Tensor, axes: Any = None, *, batch: Batch | None) -> Tensor:
    ones = [axis for axis, n in enumerate(x.shape) if n == 1 and (axis or not batch)]
    return x.reshaped(xp.squeeze(x.value, ones if axes is None else numbers(axes, "an axis")).shape)


def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    return x.reshaped(xp.expand_dims(x.value, numbers(axes, "an axis")).shape)


def _transpose(x: Tensor, perm: list[int] | None = None) -> Tensor:
    axes = checked_axes(perm or range(x.rank)[::-1], x.shape)
    return Tensor(xp.asarray(x.array), places(axes, x.order))


def _expand(x: Tensor, shape: Tensor, batch: Batch | None) -> Tensor:
    lengths = numbers(shape, "a shape")
    lengths = target(shape, batch) if len(lengths) == x.rank else lengths
    lengths = list(xp.broadcast_shapes(x.shape, tuple(lengths)))
    if len(lengths) > x.rank:
        return Tensor.of(xp.broadcast_to(x.value, lengths))
    return x.like(xp.broadcast_to(x.array, [lengths[axis] for axis in x.order]))


def _tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = numbers(repeats, "a count")
    return x.like(xp.tile(x.array, [counts[axis] for axis in x.order]))


def _concat(*parts: Tensor, axis: int, batch: Batch | None) -> Tensor:
    order, (axis,), arrays = shared_order(parts), checked_axes(axis, parts[0].shape), []
    for part in parts:
        if batch and part.literal and axis and (part.array == (row := part.array[:1])).all():
            part = Tensor.of(xp.broadcast_to(row, batch.resized(list(part.shape))))
        arrays.append(part.stored(order))
    return Tensor(xp.concat(arrays, axis=order.index(axis)), order)


def _cut(x: Tensor, cuts: dict[int, slice]) -> Tensor:
    return x.like(xp.asarray(x.array)[tuple(cuts.get(axis, slice(None)) for axis in x.order)])


def _split(x: Tensor, split: Any = None, *, axis: int, num_outputs: int) -> list[Tensor]:
    (axis,), sizes = checked_axes(axis, x.shape), numbers(split, "a size")
    if sizes and sum(sizes) != x.shape[axis]:
        raise ShapeError(f"the sizes {sizes} do not add up to axis {axis} of shape {x.shape}.")
    edges = itertools.accumulate(
        sizes or [-(-x.shape[axis] // num_outputs)] * num_outputs, initial=0
    )
    return [_cut(x, {axis: slice(*ends)}) for ends in itertools.pairwise(edges)]


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, ends = numbers(starts, "a position"), numbers(ends, "a position")
    axes = checked_axes(numbers(axes, "an axis") or range(len(starts)), x.shape)
    starts = [max(start, -x.shape[axis]) for start, axis in zip(starts, axes, strict=True)]
    cuts = map(slice, starts, ends, numbers(steps, "a step") or [1] * len(starts))
    return _cut(x, dict(zip(axes, cuts, strict=True)))


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    (axis,) = checked_axes(axis, x.shape)
    if (
        indices.known
        and indices.array.size == 1
        and -x.shape[axis] <= indices.array.item() < x.shape[axis]
    ):
        at = indices.array.item() % x.shape[axis]
        picked = _cut(x, {axis: slice(at, at + 1)})
    else:
        rows = indices.array.ravel() if indices.known else xp.reshape(indices.value, -1)
        picked = x.like(xp.take(x.array, rows, axis=x.order.index(axis)))
    return picked.reshaped((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """Join the indexed axes into one, and gather along that."""
    if batch_dims or not indices.known:
        raise Unsupported("batch_dims, and indices that depend on the input, are not supported")
    lengths, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    counted = indices.array + (indices.array < 0) * np.array(lengths)
    flat = np.ravel_multi_index(tuple(np.moveaxis(counted, -1, 0)), lengths)
    return gather(x.reshaped([math.prod(lengths), *rest]), Tensor.of(np.asarray(flat)), 0)


def _one_hot(indices: Tensor, depth: Tensor, values: Tensor, axis: int) -> Tensor:
    count, ids = int(numbers(depth, "a depth")[0]), xp.astype(indices.value, "int64")
    hits = xp.where(ids < 0, ids + count, ids)[..., None] == xp.arange(count, dtype="int64")
    return Tensor.of(xp.moveaxis(xp.where(hits, values.value[1], values.value[0]), -1, axis))


def _pad(x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str) -> Tensor:
    pads, axes = numbers(pads, "a width"), checked_axes(numbers(axes, "an axis") or None, x.shape)
    sides = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    crops = {a: slice(max(-b, 0), max(x.shape[a] + min(e, 0), 0)) for a, (b, e) in sides.items()}
    full, x = x.shape, _cut(x, crops)
    for axis, (before, after) in sides.items():
        if not x.shape[axis]:  # Cropping may reach into the other side's padding.
            sides[axis] = full[axis] + before + after, 0
    widths = [(max(b, 0), max(e, 0)) for b, e in (sides.get(axis, (0, 0)) for axis in x.order)]
    if mode == "constant":
        y, fill = ops.pad(x.array, widths), numbers(value, "a padding value")
        if any(fill):
            inside = ops.pad(
                xp.ones([n if any(w) else 1 for n, w in zip(x.array.shape, widths, strict=True)]),
                widths,
            )
            y = xp.where(inside > 0, y, xp.asarray(fill[0], dtype=y.dtype))
        return x.like(y)
    if mode not in ("edge", "reflect", "wrap"):
        raise Unsupported(f"mode={mode!r} is not supported")
    y = x.array
    for place, pair in enumerate(widths):
        if any(pair):
            y = xp.take(y, np.pad(np.arange(y.shape[place]), pair, mode), axis=place)  # type: ignore[call-overload]
    return x.like(y)


def _depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    rows, _, height, width = x.shape
    depth, moves = [blocksize, blocksize, -1], [0, 3, 4, 1, 5, 2]
    if mode != "DCR":
        depth, moves = [-1, blocksize, blocksize], [0, 1, 4, 2, 5, 3]
    blocks = _transpose(x.reshaped([rows, *depth, height, width]), moves)
    return blocks.reshaped([rows, -1, height * blocksize, width * blocksize])


def _space_to_depth(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    rows, depth, height, width = x.shape
    height, width = height // blocksize, width // blocksize
    blocks = x.reshaped([rows, depth, height, blocksize, width, blocksize])
    moves = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return _transpose(blocks, moves).reshaped([rows, -1, height, width])


OPERATORS: dict[str, Callable[..., Any]] = {
    "Shape": lambda x, start=0, end=None: Tensor.of(np.array(x.shape[start:end], "int64")),
    "Size": lambda x: Tensor.of(np.array(math.prod(x.shape), "int64")),
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": _transpose,
    "Expand": _expand,
    "Tile": _tile,
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Gather": gather,
    "GatherND": _gather_nd,
    "OneHot": _one_hot,
    "Pad": _pad,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
