"""Layers that standardise their input, then apply a learned scale and shift."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Unpack

from xpnet import constraints, initializers, ops, regularizers
from xpnet._base.arguments import flag, integer, positive
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.attached import filled, mask_of, spread
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import (
    as_axes,
    as_axis,
    broadcast_along,
    check_rank,
    feature_axes,
    fixed_once_built,
    not_a_setting,
    weight_checks,
)
from xpnet.layers.masks import checked_mask
from xpnet.layers.symbols import OpenShape
from xpnet.layers.weights import add_configured
from xpnet.storage.checked import (
    Checks,
    OwnerCheck,
    fraction,
    setting_name,
)


class _AffineOptions(LayerOptions, total=False):
    beta_initializer: initializers.InitializerLike
    gamma_initializer: initializers.InitializerLike
    beta_regularizer: regularizers.RegularizerLike
    gamma_regularizer: regularizers.RegularizerLike
    beta_constraint: constraints.ConstraintLike
    gamma_constraint: constraints.ConstraintLike


def _mask_along(layer: Layer, x: Array, axes: Sequence[int]) -> Array | None:
    """Return the mask of `x`, if it has one and any of `axes` is one of steps."""
    mask = mask_of(x) if layer.reads_masks else None
    return None if mask is None or min(axes) >= mask.ndim else mask


def _average(x: Array, axes: tuple[int, ...], mask: Array | None = None) -> Array:
    """Return the mean over `axes`, which are kept. It is 0 where all steps are masked."""
    xp = array_namespace(x)
    mean = (ops.batch_mean if 0 in axes else xp.mean)(filled(x, mask, 0), axis=axes, keepdims=True)
    if mask is None:
        return mean
    share = _average(xp.astype(spread(mask, x), x.dtype), axes)
    return mean / xp.where(share > 0, share, 1.0)


def _moments(x: Array, axes: tuple[int, ...], mask: Array | None = None) -> tuple[Array, Array]:
    """Return the mean and the variance over `axes`, which are kept."""
    mean = _average(x, axes, mask)
    # Any constant serves as the centre. With one, the gradient by the mean does not wait for the
    # gradient by the variance, which saves a pass over x.
    centre = ops.stop_gradient(mean)
    deviations, offset = x - centre, mean - centre
    return mean, _average(deviations * deviations, axes, mask) - offset * offset


class _Affine(Layer):
    """Owns `gamma` and `beta`, with one value for each position along some axes."""

    supports_masking = True
    checks: ClassVar[Checks] = {
        "epsilon": positive,
        "center": fixed_once_built(flag),
        "scale": fixed_once_built(flag),
        **weight_checks("beta"),
        **weight_checks("gamma"),
    }

    def __init__(
        self,
        epsilon: float,
        center: bool,
        scale: bool,
        beta_initializer: initializers.InitializerLike = "zeros",
        gamma_initializer: initializers.InitializerLike = "ones",
        beta_regularizer: regularizers.RegularizerLike = None,
        gamma_regularizer: regularizers.RegularizerLike = None,
        beta_constraint: constraints.ConstraintLike = None,
        gamma_constraint: constraints.ConstraintLike = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.epsilon, self.center, self.scale = epsilon, center, scale
        self.beta_initializer, self.beta_regularizer = beta_initializer, beta_regularizer
        self.gamma_initializer, self.gamma_regularizer = gamma_initializer, gamma_regularizer
        self.beta_constraint, self.gamma_constraint = beta_constraint, gamma_constraint

    def __xpnet_add_affine__(self, input_shape: OpenShape, axes: Sequence[int]) -> OpenShape:
        """Make `gamma` and `beta`, and return their shape: the input's lengths along `axes`."""
        check_rank(input_shape, "(batch, ..., channels)", at_least=2)
        shape = tuple(input_shape[a] for a in feature_axes(axes, len(input_shape)))
        self.gamma = add_configured(self, "gamma", shape) if self.scale else None
        self.beta = add_configured(self, "beta", shape) if self.center else None
        return shape


def _checked_axes(x: Array, axes: Sequence[int], built_shape: OpenShape) -> tuple[int, ...]:
    """Count `axes` from 0, refusing lengths along them other than `built_shape`."""
    found = feature_axes(axes, x.ndim)
    if (lengths := tuple(x.shape[axis] for axis in found)) != built_shape:
        built, given = ("x".join(map(str, shape)) for shape in (built_shape, lengths))
        raise ShapeError(f"it was built for {built} channels, not {given}.")
    return found


def _standardise(
    x: Array, axes: tuple[int, ...], epsilon: float, mask: Array | None = None
) -> Array:
    if math.prod(x.shape[axis] for axis in axes) == 1:
        raise ShapeError(
            "it would standardise each value alone, which always gives 0. Normalise over "
            "more values, or remove the layer."
        )
    mean, variance = _moments(x, axes, mask)
    return (x - mean) * (1 / array_namespace(x).sqrt(variance + epsilon))


def _scale_and_shift(layer: _Affine, y: Array, axes: tuple[int, ...]) -> Array:
    y = y if layer.gamma is None else y * broadcast_along(layer.gamma.value, axes, y.ndim)
    return y if layer.beta is None else y + broadcast_along(layer.beta.value, axes, y.ndim)


class LayerNormalization(_Affine):
    """Standardise each row over `axis`, one or several: Ba and others (2016).

    Args:
        axis: The axis or axes to standardise over. `gamma` and `beta` have a value for each
            position along them.
        epsilon: A positive number that is added to the variance, to avoid dividing by zero.
        center: Whether to add the learned shift `beta`.
        scale: Whether to multiply by the learned scale `gamma`.
        **options: The initializers, regularizers and constraints of `beta` and `gamma`, as
            for `BatchNormalization`, and the options of `Layer`.
    """

    checks: ClassVar[Checks] = {"axis": fixed_once_built(as_axes)}

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        **options: Unpack[_AffineOptions],
    ) -> None:
        super().__init__(epsilon, center, scale, **options)
        self.axis: Any = axis

    def build(self, input_shape: OpenShape) -> None:
        self.__shape = self.__xpnet_add_affine__(input_shape, self.axis)

    def call(self, x: Array) -> Array:
        x = as_float(x)
        axes = _checked_axes(x, self.axis, self.__shape)
        return _scale_and_shift(
            self, _standardise(x, axes, self.epsilon, _mask_along(self, x, axes)), axes
        )


class RMSNormalization(Layer):
    """Zhang and Sennrich (2019): `scale * x / sqrt(mean(x ** 2) + epsilon)`, in each row.

    Args:
        axis: The axis or axes of the mean. `scale` has a value for each position along them.
        epsilon: A positive number that avoids dividing by zero.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    supports_masking = True
    checks: ClassVar[Checks] = {"axis": fixed_once_built(as_axes), "epsilon": positive}

    def __init__(
        self, axis: int | Sequence[int] = -1, epsilon: float = 1e-6, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**options)
        self.axis: Any = axis
        self.epsilon = epsilon

    def build(self, input_shape: OpenShape) -> None:
        check_rank(input_shape, "(batch, ..., channels)", at_least=2)
        shape = [input_shape[axis] for axis in feature_axes(self.axis, len(input_shape))]
        self.scale = self.add_weight(shape, "ones", name="scale")

    def call(self, x: Array) -> Array:
        x = as_float(x)
        xp, axes = array_namespace(x), _checked_axes(x, self.axis, self.scale.shape)
        size = xp.sqrt(_average(x * x, axes, _mask_along(self, x, axes)) + self.epsilon)
        return x / size * broadcast_along(self.scale.value, axes, x.ndim)


def unit_vectors(x: Array, axis: int | tuple[int, ...], least: float = 1e-12) -> Array:
    """Divide by the Euclidean norm along `axis`, or by `least` where that is greater."""
    xp = array_namespace(x)
    return x / xp.sqrt(xp.clip(xp.sum(x * x, axis=axis, keepdims=True), least**2))


class UnitNormalization(Layer):
    """Scale each vector along `axis` to a Euclidean norm of 1. One of zeros stays as it is.

    Args:
        axis: The axis or axes of one vector.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    supports_masking = True
    checks: ClassVar[Checks] = {"axis": as_axes}

    def __init__(self, axis: int | Sequence[int] = -1, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.axis: Any = axis

    def call(self, x: Array) -> Array:
        x = as_float(x)
        axes = feature_axes(self.axis, x.ndim)
        return unit_vectors(filled(x, _mask_along(self, x, axes), 0), axes)


class GroupNormalization(_Affine):
    """Standardise each row within `groups` runs of channels: Wu and He (2018).

    Args:
        groups: The number of runs, which must divide the channels. -1 gives each channel its own,
            which is instance normalization.
        axis: The axis of the channels.
        epsilon: A positive number that is added to the variance, to avoid dividing by zero.
        center: Whether to add the learned shift `beta`.
        scale: Whether to multiply by the learned scale `gamma`.
        **options: The initializers, regularizers and constraints of `beta` and `gamma`, as
            for `BatchNormalization`, and the options of `Layer`.
    """

    __shape: OpenShape = ()  # Until it is built.

    def __check_groups(self, name: str, value: Any) -> int:
        what = setting_name(self, name)
        groups = -1 if value == -1 else integer(value, what)
        if any(channels and channels % groups for channels in self.__shape):
            raise ValueError(f"{what}={groups} must divide its {self.__shape[0]} channels.")
        return groups

    checks: ClassVar[Checks] = {
        "groups": OwnerCheck(__check_groups),
        "axis": fixed_once_built(as_axis),
    }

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
        self.groups, self.axis = groups, axis

    def build(self, input_shape: OpenShape) -> None:
        self.__shape = self.__xpnet_add_affine__(input_shape, [self.axis])
        (channels,) = self.__shape
        if channels is None or channels % self.groups:
            raise ShapeError(f"groups={self.groups} must divide its {channels} channels.")

    def call(self, x: Array, mask: Array | None = None) -> Array:
        x = as_float(x)
        xp, (axis,) = array_namespace(x), _checked_axes(x, [self.axis], self.__shape)
        groups = x.shape[axis] if self.groups == -1 else self.groups
        grouped = xp.reshape(x, (*x.shape[:axis], groups, -1, *x.shape[axis + 1 :]))
        within = tuple(a for a in range(1, grouped.ndim) if a != axis)
        if mask is not None:
            mask = spread(checked_mask(mask, x), x)
            mask = xp.reshape(xp.broadcast_to(mask, x.shape), grouped.shape)
        y = xp.reshape(_standardise(grouped, within, self.epsilon, mask), x.shape)
        return _scale_and_shift(self, y, (axis,))


class BatchNormalization(_Affine):
    """Ioffe and Szegedy (2015): `gamma * (x - mean) / sqrt(variance + epsilon) + beta`.

    Training uses the batch's statistics, and keeps moving averages of its mean and unbiased
    variance. The averages are debiased, so they are right from the first step. Prediction, a frozen
    layer, or a batch with one value for each channel uses them and changes nothing. Masked steps
    are left out.

    Args:
        axis: The axis of the channels. Statistics are taken over all other axes.
        momentum: The weight of the old value in the moving averages, from 0 to below 1.
        epsilon: A positive number that is added to the variance, to avoid dividing by zero.
        center: Whether to add the learned shift `beta`.
        scale: Whether to multiply by the learned scale `gamma`.
        beta_initializer: Gives the first values of `beta`: a name, an initializer or a function.
        gamma_initializer: Gives the first values of `gamma`: a name, an initializer or a function.
        beta_regularizer: A penalty on `beta`: a name, a regularizer, a function or `None`.
        gamma_regularizer: A penalty on `gamma`: a name, a regularizer, a function or `None`.
        beta_constraint: A limit on `beta`: a name, a constraint, a function or `None`.
        gamma_constraint: A limit on `gamma`: a name, a constraint, a function or `None`.
        moving_mean_initializer: Gives the mean to predict with before any training.
        moving_variance_initializer: The same for the variance.
        synchronized: Changes nothing: under MPI, the statistics are always those of all ranks.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {
        "axis": fixed_once_built(as_axis),
        "momentum": fraction,
        "moving_mean_initializer": not_a_setting("Pass it to the constructor."),
        "moving_variance_initializer": not_a_setting("Pass it to the constructor."),
        "synchronized": not_a_setting("The statistics are always those of all ranks."),
    }
    __initializers: tuple[Any, ...] = ("zeros", "ones")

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
        beta_constraint: constraints.ConstraintLike = None,
        gamma_constraint: constraints.ConstraintLike = None,
        moving_mean_initializer: initializers.InitializerLike = "zeros",
        moving_variance_initializer: initializers.InitializerLike = "ones",
        synchronized: bool = False,
        **options: Unpack[LayerOptions],
    ) -> None:
        flag(synchronized, "synchronized")
        given = moving_mean_initializer, moving_variance_initializer
        self.__initializers = tuple(map(initializers.get, given))
        roles = beta_initializer, gamma_initializer, beta_regularizer, gamma_regularizer
        super().__init__(
            epsilon, center, scale, *roles, beta_constraint, gamma_constraint, **options
        )
        self.axis, self.momentum = axis, momentum

    def build(self, input_shape: OpenShape) -> None:
        shape = self.__shape = self.__xpnet_add_affine__(input_shape, [self.axis])
        mean, variance = self.__initializers
        self.moving_mean = self.add_weight(shape, mean, trainable=False, name="moving_mean")
        self.moving_variance = self.add_weight(
            shape, variance, trainable=False, name="moving_variance"
        )
        self.mass = self.add_state(shape, name="mass")  # 1 - momentum**steps

    def call(self, x: Array, training: bool = False, mask: Array | None = None) -> Array:
        x = as_float(x)
        xp, axes = array_namespace(x), _checked_axes(x, [self.axis], self.__shape)
        others = tuple(a for a in range(x.ndim) if a not in axes)
        count = ops.batch_size(x) * math.prod(x.shape[a] for a in others[1:])

        def along(per_channel: Array) -> Array:
            return broadcast_along(per_channel, axes, x.ndim)

        if training and self.trainable and count > 1:
            mask = mask_of(x) if mask is None else checked_mask(mask, x)
            mean, variance = (xp.reshape(each, self.__shape) for each in _moments(x, others, mask))
            enough = None
            if mask is not None:
                count *= xp.reshape(_average(xp.astype(spread(mask, x), x.dtype), others), (-1,))
                count = xp.where(enough := count > 1.5, count, 2.0)
                mean = xp.where(enough, mean, self.moving_mean.value)
                variance = xp.where(enough, variance, self.moving_variance.value)
            centred = x - along(mean)
            self.__update_averages(
                ops.stop_gradient(mean), ops.stop_gradient(variance) * (count / (count - 1)), enough
            )
        else:
            centred, variance = x - along(self.moving_mean.value), self.moving_variance.value
        gain = 1.0 if self.gamma is None else self.gamma.value
        y = centred * along(gain / xp.sqrt(variance + self.epsilon))
        return y if self.beta is None else y + along(self.beta.value)

    def __xpnet_variances__(self) -> list[Variable]:
        return [self.moving_variance] if self.built else []

    def __update_averages(self, mean: Array, variance: Array, only: Array | None) -> None:
        xp = array_namespace(mean)
        old_mean, old_variance = self.moving_mean.value, self.moving_variance.value
        mass = self.mass.value
        # `set_weights` may have brought the initial statistics back, or another model's.
        known = (old_mean != 0) | (old_variance != 1)
        mass = xp.where(known & (mass > 0), mass, xp.astype(known, xp.float32))
        mass = mass * self.momentum + (1 - self.momentum)
        share = (1 - self.momentum) / mass
        if only is not None:
            mass, share = xp.where(only, mass, self.mass.value), xp.where(only, share, 0.0)
        self.mass.assign(mass)
        self.moving_mean.assign(old_mean * (1 - share) + mean * share)
        self.moving_variance.assign(old_variance * (1 - share) + variance * share)
