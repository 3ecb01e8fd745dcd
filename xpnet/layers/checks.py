"""Checks that several layers share. `Layer` puts the name and the shape before each message."""

from collections.abc import Sequence

from xpnet._base.arguments import integer
from xpnet.backends import Array, is_array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.symbols import OpenShape

_SPACES = {1: "steps", 2: "height, width", 3: "depth, height, width"}


def one_array(x: Array) -> Array:
    """Return `x`, unless it is a list or anything else that is not an array."""
    if not is_array(x):
        raise ShapeError(f"it takes one array, not a {type(x).__name__}.")
    return x


def check_images(shape: OpenShape, rank: int = 2) -> None:
    """Refuse anything but a batch of images with `rank` spatial axes."""
    layout = f"(batch, {_SPACES[rank]}, channels)"
    if len(shape) == rank + 1 and all(isinstance(n, int | None) for n in shape):
        raise ShapeError(
            f"it takes shape {layout}. For one channel, as in grey images, make the Input's shape "
            f"{(*shape[1:], 1)}, or put layers.Reshape before it."
        )
    check_rank(tuple(shape), layout, rank + 2, rank + 2)


def check_rank(shape: OpenShape, layout: str, at_least: int, at_most: int = 64) -> None:
    """Refuse a shape that does not have the axes that `layout` names."""
    if isinstance(shape, list | dict) or any(isinstance(n, tuple) for n in shape):
        raise ShapeError("it takes one array. Join several with layers.Concatenate or layers.Add.")
    if not at_least <= len(shape) <= at_most:
        raise ShapeError(
            f"it takes shape {layout}. Change the Input's shape, or put layers.Reshape before it."
        )


def feature_axis(axis: int, rank: int) -> int:
    """Count `axis` from 0, refusing the batch axis."""
    if not 0 < abs(axis) < rank:
        raise ShapeError(f"axis={axis} must name an axis after the batch, from 1 to {rank - 1}.")
    return axis % rank


def feature_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """Count several axes from 0, in ascending order."""
    found = {feature_axis(axis, rank) for axis in axes}
    if len(found) < len(axes):
        raise ShapeError(f"axis={tuple(axes)} names one axis twice.")
    return tuple(sorted(found))


def as_axes(axes: int | Sequence[int] | None, what: str) -> tuple[int, ...]:
    """Return an argument that names no axis, one or several, as a tuple."""
    given = () if axes is None else axes if isinstance(axes, tuple | list) else (axes,)
    return tuple(integer(axis, what, minimum=-64) for axis in given)


def spread(values: Array, axes: Sequence[int], rank: int) -> Array:
    """Shape `values` to broadcast against an array of `rank` axes, along its ascending `axes`."""
    lengths = dict(zip(axes, values.shape, strict=True))
    shape = tuple(lengths.get(axis, 1) for axis in range(min(axes, default=rank), rank))
    return array_namespace(values).reshape(values, shape)
