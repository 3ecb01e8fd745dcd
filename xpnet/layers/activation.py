"""Activations as layers, for those with settings or weights."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Unpack

from xpnet import activations, constraints, initializers, regularizers
from xpnet._base.arguments import number
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.attached import as_mask, is_same, mask_of, spread
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import (
    as_activation,
    as_axes,
    as_axis,
    check_rank,
    feature_axes,
    feature_axis,
    fixed_once_built,
    not_a_setting,
    weight_checks,
)
from xpnet.layers.symbols import OpenShape
from xpnet.layers.weights import add_configured
from xpnet.storage.checked import Checks, finite, optional


class Activation(Layer):
    """Apply an activation function, given by name or as a function.

    Args:
        activation: A function, or the name of one in `xpnet.activations`. `None` changes nothing.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    supports_masking = True
    checks: ClassVar[Checks] = {"activation": as_activation}

    def __init__(
        self, activation: activations.ActivationLike, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**options)
        self.activation: Any = activation

    def call(self, x: Array) -> Array:
        return self.activation(as_float(x))


class ReLU(Layer):
    """`x` above `threshold`, up to `max_value`, and `negative_slope * (x - threshold)` below.

    Args:
        max_value: The greatest output, or `None` for no limit.
        negative_slope: The slope below `threshold`, at least 0.
        threshold: The input above which values pass unchanged, at least 0.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    supports_masking = True
    checks: ClassVar[Checks] = {
        "max_value": optional(number),
        "negative_slope": number,
        "threshold": number,
    }

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.max_value, self.negative_slope, self.threshold = max_value, negative_slope, threshold

    def call(self, x: Array) -> Array:
        return activations.relu(as_float(x), self.negative_slope, self.max_value, self.threshold)


class LeakyReLU(ReLU):
    """`x` above 0, and `negative_slope * x` below.

    Args:
        negative_slope: The slope below 0. It is at least 0.
        alpha: Keras 2's name for `negative_slope`. Pass only one of the two.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {"alpha": not_a_setting("Assign negative_slope.")}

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

    Args:
        alpha_initializer: Gives the first values of the slopes: a name, an initializer or a
            function.
        alpha_regularizer: A penalty on the slopes: a name, a regularizer, a function or `None`.
        alpha_constraint: A limit on the slopes: a name, a constraint, a function or `None`.
        shared_axes: The axes along which one slope is shared. `[1, 2]` gives images one slope for
            each channel.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    supports_masking = True
    checks: ClassVar[Checks] = {
        "shared_axes": fixed_once_built(as_axes),
        **weight_checks("alpha"),
    }

    def __init__(
        self,
        alpha_initializer: initializers.InitializerLike = "zeros",
        alpha_regularizer: regularizers.RegularizerLike = None,
        *,
        alpha_constraint: constraints.ConstraintLike = None,
        shared_axes: int | Sequence[int] | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.alpha_initializer, self.alpha_regularizer = alpha_initializer, alpha_regularizer
        self.alpha_constraint = alpha_constraint
        self.shared_axes: Any = shared_axes

    def build(self, input_shape: OpenShape) -> None:
        check_rank(input_shape, "(batch, ..., features)", at_least=2)
        self.alpha = add_configured(self, "alpha", self.__slopes(input_shape))

    def call(self, x: Array) -> Array:
        x = as_float(x)
        if self.__slopes(x.shape) != self.alpha.shape:
            raise ShapeError(f"it was built with slopes of shape {self.alpha.shape}.")
        return array_namespace(x).where(x > 0, x, x * self.alpha.value)

    def __slopes(self, shape: OpenShape) -> OpenShape:
        shared = feature_axes(self.shared_axes, len(shape))
        return tuple(1 if axis in shared else shape[axis] for axis in range(1, len(shape)))


class ELU(Layer):
    """`x` above 0, and `alpha * (exp(x) - 1)` below.

    Args:
        alpha: The output approaches `-alpha` for very negative inputs.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    supports_masking = True
    checks: ClassVar[Checks] = {"alpha": finite}

    def __init__(self, alpha: float = 1.0, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.alpha = alpha

    def call(self, x: Array) -> Array:
        return activations.elu(as_float(x), self.alpha)


class Softmax(Layer):
    """`exp(x)` scaled to sum to 1 along `axis`.

    Masked steps along `axis` get 0, as do the places where a call's `mask` is false. That mask
    broadcasts against `x`.

    Args:
        axis: The axis of the classes. It cannot be the batch's.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    supports_masking = True
    checks: ClassVar[Checks] = {"axis": as_axis}

    def __init__(self, axis: int = -1, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.axis = axis

    def call(self, x: Array, mask: Array | None = None) -> Array:
        x = as_float(x)
        xp, axis = array_namespace(x), feature_axis(self.axis, x.ndim)
        if mask is not None and is_same(mask, mask_of(x)):
            mask = spread(mask, x) if axis < mask.ndim else None
        if mask is None:
            return activations.softmax(x, axis)
        mask = as_mask(mask, x)
        lengths = zip(mask.shape[::-1], x.shape[::-1], strict=False)
        if mask.ndim > x.ndim or any(n != m and n != 1 for n, m in lengths):
            raise ShapeError(f"a mask of shape {tuple(mask.shape)} does not broadcast to that.")
        mask = xp.broadcast_to(mask, x.shape)
        some = xp.any(mask, axis=axis, keepdims=True)
        logits = xp.where(some, xp.where(mask, x, -math.inf), 0.0)
        y = activations.softmax(logits, axis)
        return y if axis == x.ndim - 1 else xp.where(some, y, 0.0)  # A loss looks for this ending.
