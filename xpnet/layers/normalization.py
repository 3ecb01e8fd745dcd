"""Layers that standardise their input, then apply a learned scale and shift."""

import math
from collections.abc import Sequence
from typing import Unpack

from xpnet import initializers, ops, regularizers
from xpnet._base.arguments import flag, integer, number, positive
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import as_axes, check_rank, feature_axes, spread
from xpnet.layers.symbols import OpenShape


class _AffineOptions(LayerOptions, total=False):
    beta_initializer: initializers.InitializerLike
    gamma_initializer: initializers.InitializerLike
    beta_regularizer: regularizers.RegularizerLike
    gamma_regularizer: regularizers.RegularizerLike


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the mean and the variance over `axes`, which are kept."""
    average = ops.batch_mean if 0 in axes else array_namespace(x).mean
    mean = average(x, axis=axes, keepdims=True)
    # Any constant serves as the centre. With one, the gradient by the mean does not wait for the
    # gradient by the variance, which saves a pass over x.
    centre = ops.stop_gradient(mean)
    deviations, offset = x - centre, mean - centre
    return mean, average(deviations * deviations, axis=axes, keepdims=True) - offset * offset


class _Affine(Layer):
    """Owns `gamma` and `beta`, with one value for each position along some axes."""

    def __init__(
        self,
        epsilon: float,
        center: bool,
        scale: bool,
        beta_initializer: initializers.InitializerLike = "zeros",
        gamma_initializer: initializers.InitializerLike = "ones",
        beta_regularizer: regularizers.RegularizerLike = None,
        gamma_regularizer: regularizers.RegularizerLike = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.epsilon = positive(epsilon, f"{type(self).__name__}'s epsilon")
        self.center, self.scale = flag(center, "center"), flag(scale, "scale")
        self._configure("beta", beta_initializer, beta_regularizer)
        self._configure("gamma", gamma_initializer, gamma_regularizer)

    def _add_affine(self, input_shape: OpenShape, axes: Sequence[int]) -> OpenShape:
        check_rank(input_shape, "(batch, ..., channels)", at_least=2)
        self._shape = tuple(input_shape[a] for a in feature_axes(axes, len(input_shape)))
        self.gamma = self._add_configured("gamma", self._shape) if self.scale else None
        self.beta = self._add_configured("beta", self._shape) if self.center else None
        return self._shape

    def _fitting(self, x: Array, axes: Sequence[int]) -> tuple[int, ...]:
        """Count `axes` from 0, refusing lengths other than the weights'."""
        found = feature_axes(axes, x.ndim)
        if (lengths := tuple(x.shape[axis] for axis in found)) != self._shape:
            built, given = ("x".join(map(str, shape)) for shape in (self._shape, lengths))
            raise ShapeError(f"it was built for {built} channels, not {given}.")
        return found

    def _standardised(self, x: Array, axes: tuple[int, ...]) -> Array:
        if math.prod(x.shape[axis] for axis in axes) == 1:
            raise ShapeError(
                "it would standardise each value alone, which always gives 0. Normalise over "
                "more values, or remove the layer."
            )
        mean, variance = _moments(x, axes)
        return (x - mean) * (1 / array_namespace(x).sqrt(variance + self.epsilon))

    def _affine(self, y: Array, axes: tuple[int, ...]) -> Array:
        y = y if self.gamma is None else y * spread(self.gamma.value, axes, y.ndim)
        return y if self.beta is None else y + spread(self.beta.value, axes, y.ndim)


class LayerNormalization(_Affine):
    """Standardise each row over `axis`, one or several: Ba and others (2016)."""

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        **options: Unpack[_AffineOptions],
    ) -> None:
        super().__init__(epsilon, center, scale, **options)
        self.axis = as_axes(axis, "axis")

    def build(self, input_shape: OpenShape) -> None:
        self._add_affine(input_shape, self.axis)

    def call(self, x: Array) -> Array:
        x = as_float(x)
        axes = self._fitting(x, self.axis)
        return self._affine(self._standardised(x, axes), axes)


class GroupNormalization(_Affine):
    """Standardise each row within `groups` runs of channels: Wu and He (2018).

    `groups=-1` gives each channel its own, which is instance normalization.
    """

    def __init__(
        self,
        groups: int = 32,
        axis: int = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        **options: Unpack[_AffineOptions],
    ) -> None:
        super().__init__(epsilon, center, scale, **options)
        self.groups = -1 if groups == -1 else integer(groups, "GroupNormalization's groups")
        self.axis = integer(axis, "axis", minimum=-64)

    def build(self, input_shape: OpenShape) -> None:
        (channels,) = self._add_affine(input_shape, [self.axis])
        if channels is None or channels % self.groups:
            raise ShapeError(f"groups={self.groups} must divide its {channels} channels.")

    def call(self, x: Array) -> Array:
        x = as_float(x)
        xp, (axis,) = array_namespace(x), self._fitting(x, [self.axis])
        groups = x.shape[axis] if self.groups == -1 else self.groups
        grouped = xp.reshape(x, (*x.shape[:axis], groups, -1, *x.shape[axis + 1 :]))
        within = tuple(a for a in range(1, grouped.ndim) if a != axis)
        return self._affine(xp.reshape(self._standardised(grouped, within), x.shape), (axis,))


class BatchNormalization(_Affine):
    """Ioffe and Szegedy (2015): `gamma * (x - mean) / sqrt(variance + epsilon) + beta`.

    Training uses the batch's statistics, and tracks its mean and unbiased variance. `momentum`
    weights the old value. The averages are debiased, so they are right from the first step. A
    frozen layer, or a batch with one value for each channel, uses them and changes nothing.
    """

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: initializers.InitializerLike = "zeros",
        gamma_initializer: initializers.InitializerLike = "ones",
        *,
        beta_regularizer: regularizers.RegularizerLike = None,
        gamma_regularizer: regularizers.RegularizerLike = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        roles = beta_initializer, gamma_initializer, beta_regularizer, gamma_regularizer
        super().__init__(epsilon, center, scale, *roles, **options)
        self.axis = integer(axis, "axis", minimum=-64)
        self.momentum = number(momentum, "BatchNormalization's momentum", below=1)

    def build(self, input_shape: OpenShape) -> None:
        shape = self._add_affine(input_shape, [self.axis])
        self.moving_mean = self.add_weight(shape, "zeros", trainable=False, name="moving_mean")
        self.moving_variance = self.add_weight(
            shape, "ones", trainable=False, name="moving_variance"
        )
        self.mass = self.add_state(shape, name="mass")  # 1 - momentum**steps

    def call(self, x: Array, training: bool = False) -> Array:
        x = as_float(x)
        xp, axes = array_namespace(x), self._fitting(x, [self.axis])
        others = tuple(a for a in range(x.ndim) if a not in axes)
        count = ops.batch_size(x) * math.prod(x.shape[a] for a in others[1:])

        def along(per_channel: Array) -> Array:
            return spread(per_channel, axes, x.ndim)

        if training and self.trainable and count > 1:
            mean, variance = (xp.reshape(each, self._shape) for each in _moments(x, others))
            centred = x - along(mean)
            self._track(
                ops.stop_gradient(mean), ops.stop_gradient(variance) * (count / (count - 1))
            )
        else:
            centred, variance = x - along(self.moving_mean.value), self.moving_variance.value
        gain = 1.0 if self.gamma is None else self.gamma.value
        y = centred * along(gain / xp.sqrt(variance + self.epsilon))
        return y if self.beta is None else y + along(self.beta.value)

    def __xpnet_variances__(self) -> list[Variable]:
        return [self.moving_variance] if self.built else []

    def _track(self, mean: Array, variance: Array) -> None:
        xp = array_namespace(mean)
        old_mean, old_variance = self.moving_mean.value, self.moving_variance.value
        mass = self.mass.value
        # `set_weights` may have brought the initial statistics back, or another model's.
        known = (old_mean != 0) | (old_variance != 1)
        mass = xp.where(known & (mass > 0), mass, xp.astype(known, xp.float32))
        mass = mass * self.momentum + (1 - self.momentum)
        share = (1 - self.momentum) / mass
        self.mass.assign(mass)
        self.moving_mean.assign(old_mean * (1 - share) + mean * share)
        self.moving_variance.assign(old_variance * (1 - share) + variance * share)
