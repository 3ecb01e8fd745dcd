"""Picking, placing, sorting and searching. Indices come back as int32."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

from xpnet._base.arguments import choose
from xpnet.backends import Array, dtype_of, is_array
from xpnet.errors import ShapeError
from xpnet.graph.creation import as_shape
from xpnet.graph.primitives import Primitive
from xpnet.graph.tracer import Tracer
from xpnet.graph.variable import value_of
from xpnet.ops import reductions
from xpnet.ops.arguments import Operand, array, counting, op, setting, xp
from xpnet.ops.creation import cast, full, ones_like
from xpnet.ops.dispatch import apply
from xpnet.ops.elementwise import add, clip, maximum, minimum, multiply, where
from xpnet.ops.shaping import along, broadcast_to, ravel, reshape, unstack

Combine = Callable[[Array, Array], Array]
COMBINE: dict[str, Combine] = {"add": add, "max": maximum, "min": minimum, "mul": multiply}


def _indices(x: Array) -> Array:
    if dtype_of(x).kind not in "iu" and 0 not in x.shape:
        raise TypeError(f"Indices are integers, not {dtype_of(x)}. Use ops.cast(x, 'int32').")
    return x if dtype_of(x) == "int64" else cast(x, "int32")


@op
def get_item(x: Array, key: Any) -> Array:
    """Return `x[key]`.

    Args:
        key: Integers, slices, `None`, `...` and arrays of indices, alone or in a tuple.
    """
    parts = map(value_of, key if isinstance(key, tuple) else (key,))
    keys = [array(k) if is_array(k) or isinstance(k, list) else k for k in parts]
    return x[*keys] if any(k is ... for k in keys) else x[*keys, ...]


@op
def take(x: Array, indices: Array, axis: int | None = None) -> Array:
    """Pick slices along an axis. Without an `axis`, `x` is flattened."""
    x, axis = (ravel(x), 0) if axis is None else (x, axis)
    picked, axis = xp.take(x, ravel(_indices(indices)), axis=axis), axis % x.ndim
    return reshape(picked, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@op
def take_along_axis(x: Array, indices: Array, axis: int | None = None) -> Array:
    """Pick elements along an axis, with indices of their own for each place on the other axes."""
    x, axis = (ravel(x), 0) if axis is None else (x, axis)
    return xp.take_along_axis(x, _indices(indices), axis=axis)


def _starts(x: Array, start_indices: Any, shape: Sequence[int]) -> list[Any]:
    """Return where a block starts, moved back if need be so that it fits."""
    given = value_of(start_indices)
    given = unstack(given) if is_array(given) else list(map(value_of, given))
    if not len(given) == len(shape) == x.ndim:
        raise ShapeError(f"An array of shape {tuple(x.shape)} needs a start and a length per axis.")
    starts = []
    for start, length, room in zip(given, shape, x.shape, strict=True):
        if length > room:
            raise ShapeError(f"A block of shape {tuple(shape)} does not fit in {tuple(x.shape)}.")
        if isinstance(start, Tracer):
            starts.append(clip(where(start < 0, start + room, start), 0, room - max(length, 0)))
        else:
            start = setting(start)
            starts.append(max(0, min(start + room if start < 0 else start, room - max(length, 0))))
    return starts


@op
def slice(inputs: Array, start_indices: Any, shape: Sequence[int]) -> Array:
    """Return a block of `inputs`.

    Args:
        shape: The block's lengths. -1 takes all that is left of an axis.
    """
    starts = _starts(inputs, start_indices, shape)
    for axis, (start, length) in enumerate(zip(starts, shape, strict=True)):
        if length == -1:
            inputs = along(inputs, axis, builtins.slice(setting(start), None))
        elif isinstance(start, Tracer):
            inputs = take(inputs, start + counting(length), axis)
        elif length != inputs.shape[axis]:
            inputs = along(inputs, axis, builtins.slice(start, start + length))
    return inputs


@op
def slice_update(inputs: Array, start_indices: Any, updates: Array) -> Array:
    """Return a copy of `inputs` with one block replaced by `updates`."""
    inside, spread = array(True), cast(updates, dtype_of(inputs))
    for axis, start in enumerate(_starts(inputs, start_indices, updates.shape)):
        if (length := updates.shape[axis]) != inputs.shape[axis]:
            if not length:
                return inputs
            place = counting(inputs.shape[axis], axis, inputs.ndim) - start
            inside = inside & (place >= 0) & (place < length)
            spread = take(spread, ravel(clip(place, 0, length - 1)), axis)
    return where(inside, spread, inputs)


@op
def placed(old: Array, targets: Array, new: Array, combine: Any) -> Array:
    """Combine each row of `old` with the rows of `new` that aim at it, or else take the last.

    A target outside `old` is dropped.

    Args:
        old: An array.
        targets: A row number for each row of `new`.
        new: Rows like those of `old`.
        combine: A function of two arrays, or `None`.
    """
    if 0 in targets.shape:
        return old
    if combine is add and dtype_of(old).kind == "f":
        return old + apply(Primitive.SCATTER_ADD, [new, _indices(targets)], old.shape)

    def column(flags: Array) -> Array:
        return reshape(flags, (flags.shape[0], *[1] * (old.ndim - 1)))

    # Sorted by their targets, the updates for a row are neighbours, and can be looked up.
    order, count = argsort(targets), targets.shape[0]
    targets, new = take(targets, order), take(new, order, 0)
    for bit in range((count - 1).bit_length() if combine else 0):  # A scan within each row.
        earlier = maximum(counting(count) - 2**bit, 0)
        same = (counting(count) >= 2**bit) & (take(targets, earlier) == targets)
        new = where(column(same), combine(take(new, earlier, 0), new), new)
    rows = counting(old.shape[0])
    last = maximum(searchsorted(targets, rows, side="right") - 1, 0)
    new = take(new, last, 0)
    return where(column(take(targets, last) == rows), combine(old, new) if combine else new, old)


@op
def scatter_update(
    inputs: Array, indices: Array, updates: Array, reduction: str | None = None
) -> Array:
    """Return a copy of `inputs` with some elements or slices replaced. Those outside are dropped.

    Args:
        indices: For each update, its place along the first axes of `inputs`.
        reduction: "add", "max", "min" or "mul" combines the updates with what is there.
    """
    depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
    lengths, rest = inputs.shape[:depth], inputs.shape[depth:]
    flat, inside = array(0), array(True)
    for index, length in zip(unstack(_indices(indices), axis=-1), lengths, strict=True):
        inside = inside & (index >= -length) & (index < length)
        flat = add(flat * length, index % length)
    new = broadcast_to(cast(updates, dtype_of(inputs)), (*indices.shape[:-1], *rest))
    rows = placed(
        reshape(inputs, (math.prod(lengths), *rest)),
        ravel(where(inside, flat, -1)),
        reshape(new, (count, *rest)),
        reduction and choose(reduction, COMBINE, "reduction"),
    )
    return reshape(rows, inputs.shape)


@op
def scatter(indices: Array, values: Array, shape: Sequence[int]) -> Array:
    """Return an array of zeros with `values` added at some places.

    Args:
        indices: For each value, its place along the first axes of the result.
        values: The elements or slices to add.
    """
    return scatter_update(full(shape, 0, dtype_of(values)), indices, values, "add")


def _segments(data: Array, ids: Array, count: int | None, combine: Combine, start: Any) -> Array:
    count = setting(reductions.max(ids)) + 1 if count is None else count
    return placed(full((count, *data.shape[1:]), start, dtype_of(data)), ids, data, combine)


def _limit(x: Array, sign: int) -> float:
    if dtype_of(x).kind == "f":
        return sign * math.inf
    return int(xp.iinfo(x.dtype).max if sign > 0 else xp.iinfo(x.dtype).min)


@op
def segment_sum(
    data: Array, segment_ids: Array, num_segments: int | None = None, sorted: bool = False
) -> Array:
    """Add up the rows that have the same id."""
    return _segments(data, segment_ids, num_segments, add, 0)


@op
def segment_prod(
    data: Array, segment_ids: Array, num_segments: int | None = None, sorted: bool = False
) -> Array:
    """Multiply the rows that have the same id."""
    return _segments(data, segment_ids, num_segments, multiply, 1)


@op
def segment_max(
    data: Array, segment_ids: Array, num_segments: int | None = None, sorted: bool = False
) -> Array:
    """Return the maximum of the rows that have the same id."""
    return _segments(data, segment_ids, num_segments, maximum, _limit(data, -1))


@op
def segment_min(
    data: Array, segment_ids: Array, num_segments: int | None = None, sorted: bool = False
) -> Array:
    """Return the minimum of the rows that have the same id."""
    return _segments(data, segment_ids, num_segments, minimum, _limit(data, 1))


@op
def bincount(
    x: Array, weights: Array | None = None, minlength: int = 0, sparse: bool = False
) -> Array:
    """Count how often each of 0, 1, 2, ... occurs in a vector, or in each row of a matrix.

    Args:
        weights: What each element counts as, by default 1.
        minlength: The least length of the result. In a trace it is the length, and is needed.
    """
    traced = isinstance(x, Tracer) and minlength
    length = minlength if traced else max(minlength, setting(reductions.max(x, initial=-1)) + 1)
    weights = ones_like(x, "int32") if weights is None else weights
    weights = cast(weights, "int32") if dtype_of(weights).kind == "b" else weights
    rows = math.prod(x.shape[:-1])
    ids = reshape(_indices(x), (rows, x.shape[-1]))
    ids = where((ids >= 0) & (ids < length), add(ids, counting(rows, 0, 2) * length), -1)
    return reshape(segment_sum(ravel(weights), ravel(ids), rows * length), (*x.shape[:-1], length))


@op
def sort(x: Array, axis: int | None = -1) -> Array:
    """Return `x` in ascending order, with NaN last."""
    return xp.sort(ravel(x) if axis is None else x, axis=axis or 0)


@op
def argsort(x: Array, axis: int | None = -1) -> Array:
    """Return the indices that sort `x`. Equal elements keep their order."""
    return cast(xp.argsort(ravel(x) if axis is None else x, axis=axis or 0, stable=True), "int32")


@op
def top_k(x: Array, k: int, sorted: bool = True, is_stable: bool = True) -> tuple[Array, Array]:
    """Return the `k` greatest elements along the last axis, and their indices.

    Args:
        k: How many.
        sorted: Has no effect: the greatest always comes first.
        is_stable: Has no effect: equal elements always keep their order.
    """
    if not 0 <= k <= x.shape[-1]:
        raise ShapeError(f"The last axis of shape {tuple(x.shape)} has no {k} greatest elements.")
    indices = cast(xp.argsort(x, axis=-1, descending=True, stable=True)[..., :k], "int32")
    return take_along_axis(x, indices, -1), indices


@op
def in_top_k(targets: Array, predictions: Array, k: int) -> Array:
    """Tell for each row whether fewer than `k` classes score higher than its target. NaN is no hit.

    Args:
        targets: A class index for each row.
        predictions: A score for each row and class.
        k: How many classes count.
    """
    own = take_along_axis(predictions, targets[..., None], -1)
    return (reductions.sum(predictions > own, -1) < k) & (own == own)[..., 0]


@op
def searchsorted(sorted_sequence: Operand, values: Operand, side: str = "left") -> Array:
    """Return where each value would go in an ascending vector.

    Args:
        sorted_sequence: The vector.
        values: An array.
        side: Whether a value goes to the "left" or the "right" of equal ones.
    """
    return cast(xp.searchsorted(sorted_sequence, values, side=side), "int32")


@op
def digitize(x: Operand, bins: Operand) -> Array:
    """Return the number of the bin that each element is in. A bin holds its lower edge.

    Args:
        bins: The edges, ascending or descending.
    """
    rising = bins[0] <= bins[-1]
    places = searchsorted(where(rising, bins, xp.flip(bins)), x, side="right")
    return where(rising, places, bins.shape[0] - places)


@op
def isin(x1: Operand, x2: Operand, assume_unique: bool = False, invert: bool = False) -> Array:
    """Return where the elements of `x1` occur in `x2`.

    Args:
        assume_unique: Has no effect.
        invert: Whether to return where they do not.
    """
    if 0 in x2.shape:
        return full(x1.shape, invert, "bool")
    table = sort(x2, None)
    found = take(table, minimum(searchsorted(table, x1), table.shape[0] - 1)) == x1
    return ~found if invert else found


@op
def unravel_index(indices: Array, shape: Sequence[int]) -> tuple[Array, ...]:
    """Turn indices into a flattened array of this shape into indices along each of its axes."""
    shape = as_shape(shape)
    return tuple(indices // math.prod(shape[a + 1 :]) % n for a, n in enumerate(shape))
