"""Layers that join several arrays into one."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Unpack

from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import as_axis, feature_axis
from xpnet.layers.precision import rearranged
from xpnet.storage.checked import (
    Checks,
)


class Merge(Layer):
    """A layer that is called on a list of arrays."""

    def __xpnet_accept__(self, inputs: Sequence[Array]) -> list[Array]:
        if not isinstance(inputs, list | tuple) or not inputs:
            raise ShapeError("it takes a list of arrays, as in layer([a, b]).")
        parts = [as_float(x) for x in inputs]
        if len({(x.ndim, x.shape[0]) for x in parts}) > 1:
            raise ShapeError("its inputs need equally many rows and axes. Use Flatten or Reshape.")
        return parts


class _Elementwise(Merge):
    """An axis of length 1, other than the batch, is repeated to fit."""

    function: ClassVar[str]  # Of the Array API, for two arrays.

    def call(self, parts: Sequence[Array]) -> Array:
        if any(
            len({*lengths} - {1}) > 1 for lengths in zip(*(x.shape for x in parts), strict=True)
        ):
            raise ShapeError("the shapes differ. Bring one to fit with a Dense or 1x1 Conv2D.")
        return functools.reduce(getattr(array_namespace(*parts), self.function), parts)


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


class Multiply(_Elementwise):
    """Multiply a list of arrays, element by element.

    The arguments are those of `Layer`.
    """

    function = "multiply"


class Maximum(_Elementwise):
    """Take the greatest of a list of arrays, element by element.

    The arguments are those of `Layer`.
    """

    function = "maximum"


class Minimum(_Elementwise):
    """Take the least of a list of arrays, element by element.

    The arguments are those of `Layer`.
    """

    function = "minimum"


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
        axis = feature_axis(self.axis, parts[0].ndim)
        if len({(*x.shape[:axis], *x.shape[axis + 1 :]) for x in parts}) > 1:
            raise ShapeError(
                f"the shapes may differ only on axis {self.axis}. For images, use padding='same' "
                "and equal strides in each branch."
            )
        return rearranged(lambda *xs: array_namespace(*xs).concat(xs, axis=axis), *parts)


def add(inputs: Sequence[Any], **options: Unpack[LayerOptions]) -> Any:
    """Return `Add()(inputs)`.

    Args:
        inputs: A list of arrays or symbols with equally many axes.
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
        inputs: A list of arrays or symbols with equally many axes.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """
    return Average(**options)(inputs)


def subtract(inputs: Sequence[Any], **options: Unpack[LayerOptions]) -> Any:
    """Return `Subtract()(inputs)`.

    Args:
        inputs: A list of two arrays or symbols with equally many axes.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """
    return Subtract(**options)(inputs)


def multiply(inputs: Sequence[Any], **options: Unpack[LayerOptions]) -> Any:
    """Return `Multiply()(inputs)`.

    Args:
        inputs: A list of arrays or symbols with equally many axes.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """
    return Multiply(**options)(inputs)


def maximum(inputs: Sequence[Any], **options: Unpack[LayerOptions]) -> Any:
    """Return `Maximum()(inputs)`.

    Args:
        inputs: A list of arrays or symbols with equally many axes.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """
    return Maximum(**options)(inputs)


def minimum(inputs: Sequence[Any], **options: Unpack[LayerOptions]) -> Any:
    """Return `Minimum()(inputs)`.

    Args:
        inputs: A list of arrays or symbols with equally many axes.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """
    return Minimum(**options)(inputs)
