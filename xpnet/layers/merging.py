"""Layers that join several arrays into one."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Unpack

from xpnet.arguments import integer
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import feature_axis


class Merge(Layer):
    """A layer that is called on a list of arrays."""

    def _accept(self, inputs: Sequence[Array]) -> list[Array]:
        if not isinstance(inputs, list | tuple) or not inputs:
            raise ShapeError("it takes a list of arrays, as in layer([a, b]).")
        parts = [as_float(x) for x in inputs]
        if len({(x.ndim, x.shape[0]) for x in parts}) > 1:
            raise ShapeError("its inputs need equally many rows and axes. Use Flatten or Reshape.")
        return parts


class Add(Merge):
    """Add a list of arrays. An axis of length 1, other than the batch, is repeated to fit."""

    def call(self, parts: Sequence[Array]) -> Array:
        if any(
            len({*lengths} - {1}) > 1 for lengths in zip(*(x.shape for x in parts), strict=True)
        ):
            raise ShapeError("the shapes differ. Bring one to fit with a Dense or 1x1 Conv2D.")
        return functools.reduce(operator.add, parts)


class Concatenate(Merge):
    """Join a list of arrays along `axis`, by default the features or channels."""

    def __init__(self, axis: int = -1, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.axis = integer(axis, "axis", minimum=-64)

    def call(self, parts: Sequence[Array]) -> Array:
        axis = feature_axis(self.axis, parts[0].ndim)
        if len({(*x.shape[:axis], *x.shape[axis + 1 :]) for x in parts}) > 1:
            raise ShapeError(
                f"the shapes may differ only on axis {self.axis}. For images, use padding='same' "
                "and equal strides in each branch."
            )
        return array_namespace(*parts).concat(parts, axis=axis)


def add(inputs: Sequence[Any], **options: Unpack[LayerOptions]) -> Any:
    """Return `Add()(inputs)`."""
    return Add(**options)(inputs)


def concatenate(inputs: Sequence[Any], axis: int = -1, **options: Unpack[LayerOptions]) -> Any:
    """Return `Concatenate(axis)(inputs)`."""
    return Concatenate(axis, **options)(inputs)
