"""Layers that join several arrays into one."""

import functools
import math
import string
from collections.abc import Sequence
from typing import Any, ClassVar, Unpack

import array_api_compat as compat

from xpnet import ops
from xpnet._base.arguments import flag, integers
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.attached import filled, mask_of, spread
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import as_axis, feature_axis
from xpnet.layers.masks import check_kept, checked_mask, either, note_dropped
from xpnet.layers.normalization import unit_vectors
from xpnet.layers.precision import rearranged
from xpnet.storage.checked import (
    Checks,
)


class Merge(Layer):
    """A layer that is called on a list of arrays."""

    needs_every_mask = False
    """Whether an input without a mask leaves the result without one, as in Keras 3."""

    def __xpnet_accept__(self, inputs: Sequence[Array]) -> list[Array]:
        if not isinstance(inputs, list | tuple) or not inputs:
            raise ShapeError("it takes a list of arrays, as in layer([a, b]).")
        parts = [as_float(x) for x in inputs]
        if len({x.shape[:1] for x in parts}) > 1:
            raise ShapeError("its inputs need equally many rows.")
        return parts


def _masks_for(parts: Sequence[Array], masks: Any) -> list[Array | None]:
    """Check the masks of some arrays."""
    if not isinstance(masks, list | tuple) or len(masks) != len(parts):
        raise ShapeError(f"mask is a list with an array or None for each of {len(parts)} inputs.")
    return [None if m is None else checked_mask(m, x) for x, m in zip(parts, masks, strict=True)]


def _joined(parts: Sequence[Array], masks: Any) -> Array | None:
    """Keep each step of broadcast arrays that any of their masks keeps."""
    xp, rank = array_namespace(*parts), max(x.ndim for x in parts)
    pairs = zip(parts, _masks_for(parts, masks), strict=True)
    found = [_with_rank(m, m.ndim + rank - x.ndim) for x, m in pairs if m is not None]
    if not found:
        return None
    deepest = max(found, key=lambda m: m.ndim)
    mask = either(m if m.ndim == deepest.ndim else spread(m, deepest) for m in found)
    shapes = ((x.shape[0], *[1] * (rank - x.ndim), *x.shape[1:]) for x in parts)
    shape = (deepest.shape[0], *map(max, [*zip(*shapes, strict=True)][1 : deepest.ndim]))
    return mask if mask is None or mask.shape == shape else xp.broadcast_to(mask, shape)


def _merged_mask(layer: Merge, parts: Sequence[Array], masks: Any) -> Array | None:
    if masks is None or (layer.needs_every_mask and any(m is None for m in masks)):
        return None
    return _joined(parts, masks)


def _with_rank(x: Array, rank: int) -> Array:
    """Add axes of length 1 after the batch."""
    shape = (x.shape[0], *[1] * (rank - x.ndim), *x.shape[1:])
    return x if x.ndim == rank else array_namespace(x).reshape(x, shape)


class _Elementwise(Merge):
    """An axis of length 1, other than the batch, is repeated to fit.

    An input with fewer axes than another gets such axes after its batch.
    """

    function: ClassVar[str]  # Of the Array API, for two arrays.

    def call(self, parts: Sequence[Array]) -> Array:
        xp, rank = array_namespace(*parts), max(x.ndim for x in parts)
        parts = [_with_rank(x, rank) for x in parts]
        if any(
            len({*lengths} - {1}) > 1 for lengths in zip(*(x.shape for x in parts), strict=True)
        ):
            raise ShapeError("the shapes differ. Bring one to fit with a Dense or 1x1 Conv2D.")
        return functools.reduce(getattr(xp, self.function), parts)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return _merged_mask(self, inputs, mask)


class _Skipping(_Elementwise):
    """A masked step is left out, unless all inputs have it masked."""

    neutral: ClassVar[float]

    def call(self, parts: Sequence[Array]) -> Array:
        masks = [mask_of(x) if self.reads_masks else None for x in parts]
        y = super().call([filled(x, m, self.neutral) for x, m in zip(parts, masks, strict=True)])
        if any(m is None for m in masks):
            return y
        # Keras's values, for the layers that count masked steps.
        blank = 0.0 if self.function == "multiply" else _with_rank(parts[0], y.ndim)
        return array_namespace(y).where(spread(_joined(parts, masks), y), y, blank)


class Add(_Elementwise):
    """Add a list of arrays.

    The arguments are those of `Layer`.
    """

    function = "add"


class Average(Add):
    """Average a list of arrays.

    The arguments are those of `Layer`.
    """

    def call(self, parts: Sequence[Array]) -> Array:
        return super().call(parts) / len(parts)


class Subtract(_Elementwise):
    """Subtract the second of two arrays from the first.

    The arguments are those of `Layer`.
    """

    function = "subtract"

    def call(self, parts: Sequence[Array]) -> Array:
        if len(parts) != 2:
            raise ShapeError(f"it takes two arrays, not {len(parts)}.")
        return super().call(parts)


class Multiply(_Skipping):
    """Multiply a list of arrays, element by element.

    The arguments are those of `Layer`.
    """

    function, neutral = "multiply", 1.0


class Maximum(_Skipping):
    """Take the greatest of a list of arrays, element by element.

    The arguments are those of `Layer`.
    """

    function, neutral = "maximum", -math.inf


class Minimum(_Skipping):
    """Take the least of a list of arrays, element by element.

    The arguments are those of `Layer`.
    """

    function, neutral = "minimum", math.inf


class Concatenate(Merge):
    """Join a list of arrays along `axis`, by default the features or channels.

    Args:
        axis: The axis to join along, which cannot be the batch's. All other lengths must agree.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {"axis": as_axis}

    def __init__(self, axis: int = -1, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.axis = axis

    def call(self, parts: Sequence[Array]) -> Array:
        if len({x.ndim for x in parts}) > 1:
            raise ShapeError("its inputs need equally many axes. Use Flatten or Reshape.")
        axis = feature_axis(self.axis, parts[0].ndim)
        if len({(*x.shape[:axis], *x.shape[axis + 1 :]) for x in parts}) > 1:
            raise ShapeError(
                f"the shapes may differ only on axis {self.axis}. For images, use padding='same' "
                "and equal strides in each branch."
            )
        return rearranged(lambda *xs: array_namespace(*xs).concat(xs, axis=axis), *parts)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        masks = [] if mask is None else _masks_for(inputs, mask)
        xp, axis = array_namespace(*inputs), feature_axis(self.axis, inputs[0].ndim)
        if axis >= (ndim := max((m.ndim for m in masks if m is not None), default=0)):
            return _merged_mask(self, inputs, mask)
        check_kept(self, [x for x, m in zip(inputs, masks, strict=True) if m is None], None)

        def whole(x: Array, m: Array | None) -> Array:
            ones = xp.ones(x.shape[:ndim], dtype=xp.bool, device=compat.device(x))
            return ones if m is None else ones & spread(m, ones)

        return xp.concat(list(map(whole, inputs, masks)), axis=axis)


class Dot(Merge):
    """Multiply two arrays row by row, and sum over one axis of each.

    The result has the batch, the other axes of the first array, and those of the second. Two
    vectors give shape `(batch, 1)`.

    Args:
        axes: The axis to sum over: one for both arrays, or a pair.
        normalize: Whether to scale the vectors along it to norm 1 first, which gives cosines.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {
        "axes": lambda value, what: integers(value, 2, what, minimum=-64),
        "normalize": flag,
    }

    def __init__(
        self, axes: int | Sequence[int], normalize: bool = False, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**options)
        self.axes: Any = axes
        self.normalize = normalize

    def call(self, parts: Sequence[Array], mask: Any = None) -> Array:
        if len(parts) != 2:
            raise ShapeError(f"it takes two arrays, not {len(parts)}.")
        x, y = parts if mask is None else map(filled, parts, _masks_for(parts, mask), [0.0] * 2)
        i, j = feature_axis(self.axes[0], x.ndim), feature_axis(self.axes[1], y.ndim)
        if x.shape[i] != y.shape[j]:
            raise ShapeError(f"axes={self.axes} have lengths {x.shape[i]} and {y.shape[j]}.")
        if self.normalize:
            x, y = unit_vectors(x, i, 1e-7), unit_vectors(y, j, 1e-7)
        return dot_by_row(x, y, i, j)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        first, second = [None] * 2 if mask is None else _masks_for(inputs, mask)
        i, j = (feature_axis(axis, x.ndim) for axis, x in zip(self.axes, inputs, strict=True))
        if second is not None and j >= second.ndim:
            if inputs[0].ndim == 2:  # The second array's steps come first in the result.
                return second
            note_dropped(self)
        return first if first is not None and i >= first.ndim else None


def dot_by_row(x: Array, y: Array, i: int, j: int) -> Array:
    """Multiply `x` and `y` row by row, and sum along their axes `i` and `j`."""
    left, right = string.ascii_lowercase[: x.ndim], string.ascii_uppercase[: y.ndim]
    right = left[0] + right[1:].replace(right[j], left[i])
    product = ops.einsum(f"{left},{right}->{(left + right[1:]).replace(left[i], '')}", x, y)
    return ops.expand_dims(product, 1) if product.ndim == 1 else product


def dot(
    inputs: Sequence[Any],
    axes: int | Sequence[int] = -1,
    normalize: bool = False,
    **options: Unpack[LayerOptions],
) -> Any:
    """Return `Dot(axes, normalize)(inputs)`.

    Args:
        inputs: A list of two arrays or symbols.
        axes: The axis to sum over: one for both arrays, or a pair.
        normalize: Whether to scale the vectors along it to norm 1 first, which gives cosines.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """
    return Dot(axes, normalize, **options)(inputs)


def add(inputs: Sequence[Any], **options: Unpack[LayerOptions]) -> Any:
    """Return `Add()(inputs)`.

    Args:
        inputs: A list of arrays or symbols.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """
    return Add(**options)(inputs)


def concatenate(inputs: Sequence[Any], axis: int = -1, **options: Unpack[LayerOptions]) -> Any:
    """Return `Concatenate(axis)(inputs)`.

    Args:
        inputs: A list of arrays or symbols with equally many axes.
        axis: The axis to join along, which cannot be the batch's. All other lengths must agree.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """
    return Concatenate(axis, **options)(inputs)


def average(inputs: Sequence[Any], **options: Unpack[LayerOptions]) -> Any:
    """Return `Average()(inputs)`.

    Args:
        inputs: A list of arrays or symbols.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """
    return Average(**options)(inputs)


def subtract(inputs: Sequence[Any], **options: Unpack[LayerOptions]) -> Any:
    """Return `Subtract()(inputs)`.

    Args:
        inputs: A list of two arrays or symbols.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """
    return Subtract(**options)(inputs)


def multiply(inputs: Sequence[Any], **options: Unpack[LayerOptions]) -> Any:
    """Return `Multiply()(inputs)`.

    Args:
        inputs: A list of arrays or symbols.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """
    return Multiply(**options)(inputs)


def maximum(inputs: Sequence[Any], **options: Unpack[LayerOptions]) -> Any:
    """Return `Maximum()(inputs)`.

    Args:
        inputs: A list of arrays or symbols.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """
    return Maximum(**options)(inputs)


def minimum(inputs: Sequence[Any], **options: Unpack[LayerOptions]) -> Any:
    """Return `Minimum()(inputs)`.

    Args:
        inputs: A list of arrays or symbols.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """
    return Minimum(**options)(inputs)
