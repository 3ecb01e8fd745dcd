"""Normalization."""

import math
from typing import Unpack

from xpnet import initializers, ops
from xpnet.arguments import flag, integer, number, positive
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import check_rank, feature_axis
from xpnet.layers.symbols import OpenShape


class BatchNormalization(Layer):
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
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.axis = integer(axis, "axis", minimum=-64)
        self.momentum = number(momentum, "BatchNormalization's momentum", below=1)
        self.epsilon = positive(epsilon, "BatchNormalization's epsilon")
        self.center, self.scale = flag(center, "center"), flag(scale, "scale")
        self.beta_initializer = initializers.get(beta_initializer)
        self.gamma_initializer = initializers.get(gamma_initializer)

    def build(self, input_shape: OpenShape) -> None:
        check_rank(input_shape, "(batch, ..., channels)", at_least=2)
        shape = (input_shape[feature_axis(self.axis, len(input_shape))],)
        self.gamma = self.beta = None
        if self.scale:
            self.gamma = self.add_weight(shape, self.gamma_initializer, name="gamma")
        if self.center:
            self.beta = self.add_weight(shape, self.beta_initializer, name="beta")
        self.moving_mean = self.add_weight(shape, "zeros", trainable=False, name="moving_mean")
        self.moving_variance = self.add_weight(
            shape, "ones", trainable=False, name="moving_variance"
        )
        self.mass = self.add_state(shape, name="mass")  # 1 - momentum**steps

    def call(self, x: Array, training: bool = False) -> Array:
        x = as_float(x)
        xp, axis = array_namespace(x), feature_axis(self.axis, x.ndim)
        (channels,) = self.moving_mean.shape
        if x.shape[axis] != channels:
            raise ShapeError(f"it was built for {channels} channels, not {x.shape[axis]}.")
        others = tuple(a for a in range(x.ndim) if a != axis)
        count = math.prod(x.shape[a] for a in others)

        def spread(per_channel: Array) -> Array:
            return xp.reshape(per_channel, (channels, *[1] * (x.ndim - axis - 1)))

        if training and self.trainable and count > 1:
            mean = xp.mean(x, axis=others)
            centred = x - spread(mean)
            variance = xp.mean(centred * centred, axis=others)
            self._track(
                ops.stop_gradient(mean), ops.stop_gradient(variance) * (count / (count - 1))
            )
        else:
            centred, variance = x - spread(self.moving_mean.value), self.moving_variance.value
        gain = 1.0 if self.gamma is None else self.gamma.value
        y = centred * spread(gain / xp.sqrt(variance + self.epsilon))
        return y if self.beta is None else y + spread(self.beta.value)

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
