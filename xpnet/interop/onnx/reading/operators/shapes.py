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
from xpnet.interop.onnx.reading.tensors import (
    Tensor,
    Unsupported,
    dtype_for,
    numbers,
    shared_order,
    xp,
)


def _constant_of_shape(shape: Tensor, value: Any = None) -> Tensor:
    fill = np.zeros((), "float32") if value is None else value.reshape(())
    return Tensor.of(xp.broadcast_to(fill, numbers(shape, "a shape")))


def _range(start: Tensor, limit: Tensor, delta: Tensor, stash_type: int = 1) -> Tensor:
    first, stop, step = (numbers(each, "a range")[0] for each in (start, limit, delta))
    return Tensor.of(xp.arange(first, stop, step, dtype=start.array.dtype))


def _eye_like(x: Tensor, k: int, dtype: int | None = None) -> Tensor:
    eye = xp.eye(*x.shape, k=k, dtype=x.array.dtype if dtype is None else dtype_for(dtype))
    return Tensor(eye, (0, 1), from_constants=True)


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    lengths = numbers(shape, "a shape")
    if not allowzero and 0 in lengths[x.rank :]:
        raise ShapeError(f"the shape {x.shape} cannot be made {tuple(lengths)}.")
    return x.reshaped([n or (0 if allowzero else x.shape[a]) for a, n in enumerate(lengths)])


def _flatten(x: Tensor, axis: int) -> Tensor:
    return x.reshaped([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


def _squeeze(x: Tensor, axes: Any = None, *, keep_rows: bool) -> Tensor:
    ones = [axis for axis, n in enumerate(x.shape) if n == 1 and (axis or not keep_rows)]
    return x.reshaped(xp.squeeze(x.value, ones if axes is None else numbers(axes, "an axis")).shape)


def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    return x.reshaped(xp.expand_dims(x.value, numbers(axes, "an axis")).shape)


def _transpose(x: Tensor, perm: list[int] | None = None) -> Tensor:
    axes = checked_axes(perm or range(x.rank)[::-1], x.shape)
    return Tensor(xp.asarray(x.array), places(axes, x.order))


def _expand(x: Tensor, shape: Tensor) -> Tensor:
    lengths = xp.broadcast_shapes(x.shape, tuple(numbers(shape, "a shape")))
    if len(lengths) > x.rank:
        return Tensor.of(xp.broadcast_to(x.value, lengths))
    return x.like(xp.broadcast_to(x.array, [lengths[axis] for axis in x.order]))


def _tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = numbers(repeats, "a count")
    return x.like(xp.tile(x.array, [counts[axis] for axis in x.order]))


def _concat(*parts: Tensor, axis: int) -> Tensor:
    order, (axis,) = shared_order(parts), checked_axes(axis, parts[0].shape)
    return Tensor(xp.concat([part.stored(order) for part in parts], axis=order.index(axis)), order)


def cut(x: Tensor, cuts: dict[int, slice]) -> Tensor:
    return x.like(xp.asarray(x.array)[tuple(cuts.get(axis, slice(None)) for axis in x.order)])


def _split(x: Tensor, split: Any = None, *, axis: int, num_outputs: int) -> list[Tensor]:
    (axis,), sizes = checked_axes(axis, x.shape), numbers(split, "a size")
    if sizes and sum(sizes) != x.shape[axis]:
        raise ShapeError(f"the sizes {sizes} do not add up to axis {axis} of shape {x.shape}.")
    edges = itertools.accumulate(
        sizes or [-(-x.shape[axis] // num_outputs)] * num_outputs, initial=0
    )
    return [cut(x, {axis: slice(*ends)}) for ends in itertools.pairwise(edges)]


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, ends = numbers(starts, "a position"), numbers(ends, "a position")
    axes = checked_axes(numbers(axes, "an axis") or range(len(starts)), x.shape)
    starts = [max(start, -x.shape[axis]) for start, axis in zip(starts, axes, strict=True)]
    cuts = map(slice, starts, ends, numbers(steps, "a step") or [1] * len(starts))
    return cut(x, dict(zip(axes, cuts, strict=True)))


def _one_hot(indices: Tensor, depth: Tensor, values: Tensor, axis: int) -> Tensor:
    count, ids = int(numbers(depth, "a depth")[0]), xp.astype(indices.value, "int64")
    hits = xp.where(ids < 0, ids + count, ids)[..., None] == xp.arange(count, dtype="int64")
    return Tensor.of(xp.moveaxis(xp.where(hits, values.value[1], values.value[0]), -1, axis))


def _pad(x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str) -> Tensor:
    pads, axes = numbers(pads, "a width"), checked_axes(numbers(axes, "an axis") or None, x.shape)
    sides = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    crops = {a: slice(max(-b, 0), max(x.shape[a] + min(e, 0), 0)) for a, (b, e) in sides.items()}
    full, x = x.shape, cut(x, crops)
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
    "EyeLike": _eye_like,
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
    "OneHot": _one_hot,
    "Pad": _pad,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
