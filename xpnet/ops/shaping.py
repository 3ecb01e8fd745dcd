"""Rearranging, joining, splitting and padding arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from xpnet.backends import Array, dtype_of
from xpnet.errors import ShapeError
from xpnet.graph.creation import as_shape
from xpnet.graph.shaping import checked_axes
from xpnet.ops.arguments import Arrays, Axes, Operand, array, counting, op, xp
from xpnet.ops.elementwise import where
from xpnet.storage import rebuilding

Lengths = int | Sequence[int]


def along(x: Array, axis: int, key: Any) -> Array:
    """Index one axis."""
    return x[*[slice(None)] * normalize_axis_index(axis, x.ndim), key, ...]


@op
def reshape(x: Array, newshape: Lengths) -> Array:
    """Return the elements of `x` in another shape.

    Args:
        newshape: The new lengths. One may be -1, which takes what is left.
    """
    return xp.reshape(x, as_shape(newshape))


@op
def ravel(x: Array) -> Array:
    """Return the elements of `x` as a vector."""
    return xp.reshape(x, (math.prod(x.shape),))


@op
def transpose(x: Array, axes: Sequence[int] | None = None) -> Array:
    """Return `x` with its axes in another order.

    Args:
        axes: For each new axis, which old one it is. By default they are reversed.
    """
    return xp.permute_dims(x, tuple(reversed(range(x.ndim))) if axes is None else axes)


@op
def swapaxes(x: Array, axis1: int, axis2: int) -> Array:
    """Return `x` with two axes exchanged."""
    order = list(range(x.ndim))
    first, second = (normalize_axis_index(axis, x.ndim) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return transpose(x, order)


@op
def moveaxis(x: Array, source: Lengths, destination: Lengths) -> Array:
    """Return `x` with some axes moved.

    Args:
        source: The axis or axes to move.
        destination: Where each is to go.
    """
    return xp.moveaxis(x, source, destination)


@op
def expand_dims(x: Array, axis: Lengths) -> Array:
    """Return `x` with new axes of length 1 at these places."""
    shape = list(x.shape)
    for place in sorted(checked_axes(axis, (*shape, *[1] * len(as_shape(axis))))):
        shape.insert(place, 1)
    return reshape(x, shape)


@op
def squeeze(x: Array, axis: Axes = None) -> Array:
    """Return `x` without axes of length 1: those named, or else all."""
    ones = tuple(place for place, length in enumerate(x.shape) if axis is None and length == 1)
    return xp.squeeze(x, axis=ones if axis is None else axis)


@op
def broadcast_to(x: Array, shape: Lengths) -> Array:
    """Return `x` repeated along new axes and those of length 1, so that it has this shape."""
    return xp.broadcast_to(x, as_shape(shape))


@op
def tile(x: Array, repeats: Lengths) -> Array:
    """Return copies of `x` side by side.

    Args:
        repeats: How many along each of the last axes.
    """
    return xp.tile(x, as_shape(repeats))


@op
def repeat(x: Array, repeats: Lengths, axis: int | None = None) -> Array:
    """Return `x` with each element repeated.

    Args:
        repeats: How often: one number, or one for each place along the axis.
    """
    x, axis = (ravel(x), 0) if axis is None else (x, axis)
    if isinstance(repeats, int):
        return xp.repeat(x, repeats, axis=axis)
    length = x.shape[axis]
    rebuilding.check_table(length + sum(repeats) * (length if len(repeats) == 1 else 1))
    return xp.take(x, array(np.arange(length).repeat(repeats), "int32"), axis=axis)


@op
def flip(x: Array, axis: Axes = None) -> Array:
    """Return `x` with the order of its elements reversed."""
    return xp.flip(x, axis=axis)


@op
def fliplr(x: Array) -> Array:
    """Return `x` reversed along axis 1."""
    return flip(x, 1)


@op
def flipud(x: Array) -> Array:
    """Return `x` reversed along axis 0."""
    return flip(x, 0)


@op
def rot90(array: Array, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    """Return an array turned by quarters, from the first of two axes towards the second.

    Args:
        array: An array.
        k: The number of quarter turns.
        axes: The two axes.
    """
    first, second = checked_axes(axes, array.shape)
    for _ in range(k % 4):
        array = swapaxes(flip(array, second), first, second)
    return array


@op
def roll(x: Array, shift: Lengths, axis: Axes = None) -> Array:
    """Return `x` shifted, with what leaves at one end coming in at the other.

    Args:
        shift: By how many places, for all the axes or for each.
    """
    return xp.roll(x, shift, axis=axis)


@op
def concatenate(xs: Arrays, axis: int | None = 0) -> Array:
    """Join arrays along an axis that they have."""
    return xp.concat(xs, axis=axis)


@op
def append(x1: Operand, x2: Operand, axis: int | None = None) -> Array:
    """Join two arrays. Without an `axis`, both are flattened."""
    return concatenate([x1, x2], axis)


@op
def stack(x: Arrays, axis: int = 0) -> Array:
    """Join a list of arrays along a new axis."""
    return xp.stack(x, axis=axis)


@op
def hstack(xs: Arrays) -> Array:
    """Join arrays along axis 1, or vectors end to end."""
    parts = [x if x.ndim else x[None] for x in xs]
    return concatenate(parts, min(1, parts[0].ndim - 1))


@op
def vstack(xs: Arrays) -> Array:
    """Join arrays along axis 0, taking vectors as rows."""
    return concatenate([x if x.ndim > 1 else reshape(x, (1, -1)) for x in xs])


@op
def column_stack(xs: Arrays) -> Array:
    """Join arrays along axis 1, taking vectors as columns."""
    return concatenate([x if x.ndim > 1 else reshape(x, (-1, 1)) for x in xs], 1)


@op
def dstack(xs: Arrays) -> Array:
    """Join arrays along axis 2, taking matrices as channels."""
    parts = [x if x.ndim > 1 else reshape(x, (1, -1)) for x in xs]
    return concatenate([x if x.ndim > 2 else x[..., None] for x in parts], 2)


@op
def unstack(x: Array, num: int | None = None, axis: int = 0) -> list[Array]:
    """List the slices of `x` along an axis.

    Args:
        num: If given, the length that the axis must have.
    """
    if num not in (None, x.shape[axis]):
        raise ShapeError(f"Axis {axis} of shape {tuple(x.shape)} does not have num={num} slices.")
    return [along(x, axis, place) for place in range(x.shape[axis])]


@op
def array_split(x: Array, indices_or_sections: Lengths, axis: int = 0) -> list[Array]:
    """Cut `x` into a list of parts. The first may be longer by one."""
    cuts = indices_or_sections
    if isinstance(cuts, int):
        if cuts < 1:
            raise ValueError(f"An array is split into at least 1 part, not {cuts}.")
        rebuilding.check_loop(cuts)
        each, extra = divmod(x.shape[axis], cuts)
        cuts = [part * each + min(part, extra) for part in range(1, cuts)]
    return [along(x, axis, slice(*ends)) for ends in itertools.pairwise([None, *cuts, None])]


@op
def split(x: Array, indices_or_sections: Lengths, axis: int = 0) -> list[Array]:
    """Cut `x` into a list of parts. A number of parts must divide the axis."""
    if isinstance(count := indices_or_sections, int) and count > 0 and x.shape[axis] % count:
        raise ShapeError(
            f"Axis {axis} of shape {tuple(x.shape)} cannot be split into {count} equal parts. "
            "Use array_split, or list where to cut."
        )
    return array_split(x, indices_or_sections, axis)


@op
def hsplit(x: Array, indices_or_sections: Lengths) -> list[Array]:
    """Return `split` along axis 1, or along a vector."""
    return split(x, indices_or_sections, min(1, x.ndim - 1))


@op
def vsplit(x: Array, indices_or_sections: Lengths) -> list[Array]:
    """Return `split` along axis 0."""
    return split(x, indices_or_sections, 0)


@op
def dsplit(x: Array, indices_or_sections: Lengths) -> list[Array]:
    """Return `split` along axis 2."""
    return split(x, indices_or_sections, 2)


@op
def meshgrid(*x: Array, indexing: str = "xy") -> list[Array]:
    """List the coordinates of a grid's points, given a vector for each axis.

    Args:
        indexing: "ij" keeps the order of the axes, and "xy" exchanges the first two.
    """
    return list(xp.meshgrid(*x, indexing=indexing))


@op
def tril(x: Array, k: int = 0) -> Array:
    """Return matrices with zeros above a diagonal."""
    return xp.tril(x, k=k)


@op
def triu(x: Array, k: int = 0) -> Array:
    """Return matrices with zeros below a diagonal."""
    return xp.triu(x, k=k)


@op
def diagonal(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """Return the diagonal of two axes, as the last axis."""
    return xp.linalg.diagonal(moveaxis(x, (axis1, axis2), (-2, -1)), offset=offset)


@op
def diagflat(x: Array, k: int = 0) -> Array:
    """Return a matrix with the elements of `x` on a diagonal."""
    values = concatenate([ravel(x), xp.broadcast_to(array(0, dtype_of(x)), (abs(k),))])
    rows, columns = counting(values.shape[0], 0, 2), counting(values.shape[0])
    return where(rows + k == columns, values[:, None] if k > 0 else values, False)


@op
def diag(x: Array, k: int = 0) -> Array:
    """Return the diagonal of a matrix, or a matrix with a vector on its diagonal."""
    if x.ndim not in (1, 2):
        raise ShapeError(f"diag takes a vector or a matrix, not shape {tuple(x.shape)}.")
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


def windows_along(x: Array, axis: int, size: int, stride: int, dilation: int = 1) -> Array:
    """Replace an axis with two: the windows that fit along it, and the places within each."""
    count = max(0, (x.shape[axis] - (size - 1) * dilation - 1) // stride + 1)
    if (stride, dilation) == (size, 1):
        picked = along(x, axis, slice(count * size))
    else:
        places = counting(count, 0, 2) * stride + counting(size) * dilation
        picked = xp.take(x, ravel(places), axis=axis)
    return reshape(picked, (*x.shape[:axis], count, size, *x.shape[axis + 1 :]))


@op
def extract_sequences(x: Array, sequence_length: int, sequence_stride: int) -> Array:
    """Replace the last axis with two: the windows along it, and the places within each.

    Args:
        sequence_length: The length of a window.
        sequence_stride: The step between windows.
    """
    return windows_along(x, x.ndim - 1, sequence_length, sequence_stride)
