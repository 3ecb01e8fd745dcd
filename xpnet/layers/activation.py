"""Activations as layers, for those with settings or weights."""

import math
from collections.abc import Sequence
from typing import Unpack

from xpnet import activations, initializers, regularizers
from xpnet._base.arguments import integer, number
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import as_axes, check_rank, feature_axes, feature_axis
from xpnet.layers.symbols import OpenShape


class Activation(Layer):
    """Apply an activation function, given by name or as a function."""

    def __init__(
        self, activation: activations.ActivationLike, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**options)
        self.activation = activations.get(activation)

    def call(self, x: Array) -> Array:
        return self.activation(as_float(x))


class ReLU(Layer):
    """`x` above `threshold`, up to `max_value`, and `negative_slope * (x - threshold)` below."""

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.max_value = None if max_value is None else number(max_value, "max_value")
        self.negative_slope = number(negative_slope, "negative_slope")
        self.threshold = number(threshold, "threshold")

    def call(self, x: Array) -> Array:
        return activations.relu(as_float(x), self.negative_slope, self.max_value, self.threshold)


class LeakyReLU(ReLU):
    """`x` above 0, and `negative_slope * x` below."""

    def __init__(
        self,
        negative_slope: float = 0.3,
        *,
        alpha: float | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        if alpha is not None and negative_slope != 0.3:
            raise ValueError("alpha is Keras 2's name for negative_slope. Pass only one.")
        super().__init__(negative_slope=negative_slope if alpha is None else alpha, **options)


class PReLU(Layer):
    """Leaky ReLU with a learned slope for each value of a row: He and others (2015).

    `shared_axes=[1, 2]` gives images one slope for each channel.
    """

    def __init__(
        self,
        alpha_initializer: initializers.InitializerLike = "zeros",
        alpha_regularizer: regularizers.RegularizerLike = None,
        *,
        shared_axes: int | Sequence[int] | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self._configure("alpha", alpha_initializer, alpha_regularizer)
        self.shared_axes = as_axes(shared_axes, "shared_axes")

    def build(self, input_shape: OpenShape) -> None:
        check_rank(input_shape, "(batch, ..., features)", at_least=2)
        self.alpha = self._add_configured("alpha", self._slopes(input_shape))

    def call(self, x: Array) -> Array:
        x = as_float(x)
        if self._slopes(x.shape) != self.alpha.shape:
            raise ShapeError(f"it was built with slopes of shape {self.alpha.shape}.")
        return array_namespace(x).where(x > 0, x, x * self.alpha.value)

    def _slopes(self, shape: OpenShape) -> OpenShape:
        shared = feature_axes(self.shared_axes, len(shape))
        return tuple(1 if axis in shared else shape[axis] for axis in range(1, len(shape)))


class ELU(Layer):
    """`x` above 0, and `alpha * (exp(x) - 1)` below."""

    def __init__(self, alpha: float = 1.0, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.alpha = number(alpha, "alpha", low=-math.inf)

    def call(self, x: Array) -> Array:
        return activations.elu(as_float(x), self.alpha)


class Softmax(Layer):
    """`exp(x)` scaled to sum to 1 along `axis`."""

    def __init__(self, axis: int = -1, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.axis = integer(axis, "axis", minimum=-64)

    def call(self, x: Array) -> Array:
        x = as_float(x)
        return activations.softmax(x, feature_axis(self.axis, x.ndim))
