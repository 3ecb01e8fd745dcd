"""Layers that disturb their input in training, and leave it alone otherwise."""

import contextlib
from collections.abc import Sequence
from typing import Any, ClassVar, Unpack

from xpnet import random
from xpnet._base.arguments import number
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.primitives import Shape
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import check_images, fixed_once_built, one_array
from xpnet.layers.symbols import OpenShape
from xpnet.storage.checked import Checks, fraction, optional, optional_seed

_LOWEST_SELU = -1.7580993408473766


class Stochastic(Layer):
    """With a `seed`, a layer's random draws depend on nothing else, not even `xpnet.seed`."""

    __stream: random.Stream | None = None
    checks: ClassVar[Checks] = {"seed": fixed_once_built(optional_seed)}

    def __init__(self, seed: int | None, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.seed = seed

    def build(self, input_shape: OpenShape) -> None:
        if self.seed is not None:
            self.__stream = random.Stream(self.seed)
            self._xpnet.state_variables = [self.__stream.state]

    def __xpnet_drawing__(self) -> contextlib.AbstractContextManager[None]:
        """Make the draws within the block come from this layer's seed, if it has one."""
        return self.__stream.active() if self.__stream else contextlib.nullcontext()


def _as_noise_shape(shape: Any, what: str) -> tuple[int | None, ...]:
    if not isinstance(shape, tuple | list):
        raise ValueError(f"{what} is a tuple such as (None, 1, None), not {shape!r}.")
    return tuple(shape)


def dropped(x: Array, rate: float, mask_shape: Shape | None = None) -> Array:
    """Zero each element with probability `rate`, and scale up the rest."""
    if rate == 0:
        return x
    xp, kept = array_namespace(x), random.bernoulli(mask_shape or x.shape, 1 - rate, like=x)
    return xp.where(kept, x * (1 / (1 - rate)), xp.zeros_like(x))


class Dropout(Stochastic):
    """In training, zero each element with probability `rate`, and scale up the rest.

    Args:
        rate: The probability of zeroing, from 0 to below 1. The rest is divided by `1 - rate`.
        noise_shape: Has a 1 for each axis that shares one draw, and `None` for the others. It
            includes the batch.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.

    Examples:
        >>> layer, x = xpnet.layers.Dropout(0.5, seed=0), np.ones((1, 100))
        >>> np.unique(layer(x, training=True)).tolist()
        [0.0, 2.0]
        >>> np.unique(layer(x)).tolist()
        [1.0]
    """

    supports_masking = True
    checks: ClassVar[Checks] = {"rate": fraction, "noise_shape": optional(_as_noise_shape)}

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(seed, **options)
        self.rate, self.noise_shape = rate, noise_shape

    def call(self, x: Array, training: bool = False) -> Array:
        x = as_float(x)
        shape = _mask_shape(self.noise_shape, tuple(x.shape))
        if not training:
            return x
        with self.__xpnet_drawing__():
            return dropped(x, self.rate, shape)


def _mask_shape(noise_shape: Sequence[int | None] | None, shape: Shape) -> Shape:
    if noise_shape is None:
        return shape
    pairs = list(zip(noise_shape, shape, strict=False))
    if len(noise_shape) != len(shape) or any(n not in (None, 1, m) for n, m in pairs):
        raise ShapeError(f"noise_shape={noise_shape} needs a 1 or None for each axis.")
    return tuple(n or length for n, length in pairs)


class AlphaDropout(Dropout):
    """Dropout for SELU, which keeps a mean of 0 and a variance of 1: Klambauer and others (2017).

    A dropped element takes SELU's lowest value. Then all are scaled and shifted. The arguments are
    those of `Dropout`.
    """

    def call(self, x: Array, training: bool = False) -> Array:
        x = as_float(x)
        xp, shape = array_namespace(x), _mask_shape(self.noise_shape, tuple(x.shape))
        if not training or self.rate == 0:
            return x
        with self.__xpnet_drawing__():
            kept = random.bernoulli(shape, 1 - self.rate, like=x)
        mean = self.rate * _LOWEST_SELU
        variance = 1 - self.rate + mean * _LOWEST_SELU - mean**2
        return (xp.where(kept, x, xp.full_like(x, _LOWEST_SELU)) - mean) * variance**-0.5


class GaussianDropout(Stochastic):
    """In training, multiply by normal noise of mean 1 and variance `rate / (1 - rate)`.

    Args:
        rate: The rate at which `Dropout` would add as much variance, from 0 to below 1.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    supports_masking = True
    checks: ClassVar[Checks] = {"rate": fraction}

    def __init__(
        self, rate: float, seed: int | None = None, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(seed, **options)
        self.rate = rate

    def call(self, x: Array, training: bool = False) -> Array:
        x = as_float(x)
        if not training or self.rate == 0:
            return x
        spread = (self.rate / (1 - self.rate)) ** 0.5
        with self.__xpnet_drawing__():
            return x * random.normal(x.shape, mean=1.0, stddev=spread, like=x)


class SpatialDropout(Dropout):
    """Dropout of whole channels, since neighbouring values in a channel are much alike.

    Args:
        rate: The probability of zeroing a row's channel, from 0 to below 1.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    rank: ClassVar[int]

    def __init__(
        self, rate: float, *, seed: int | None = None, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(rate, (None, *[1] * self.rank, None), seed, **options)

    def call(self, x: Array, training: bool = False) -> Array:
        check_images(one_array(x).shape, self.rank)
        return super().call(x, training)


class GaussianNoise(Stochastic):
    """In training, add normal noise of mean 0.

    Args:
        stddev: The standard deviation of the noise.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    supports_masking = True
    checks: ClassVar[Checks] = {"stddev": number}

    def __init__(
        self, stddev: float, seed: int | None = None, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(seed, **options)
        self.stddev = stddev

    def call(self, x: Array, training: bool = False) -> Array:
        x = as_float(x)
        if not training or self.stddev == 0:
            return x
        with self.__xpnet_drawing__():
            return x + random.normal(x.shape, stddev=self.stddev, like=x)


class SpatialDropout1D(SpatialDropout):
    """`SpatialDropout` over `(batch, steps, channels)`.

    The arguments are those of `SpatialDropout`.
    """

    rank = 1


class SpatialDropout2D(SpatialDropout):
    """`SpatialDropout` over `(batch, height, width, channels)`.

    The arguments are those of `SpatialDropout`.
    """

    rank = 2


class SpatialDropout3D(SpatialDropout):
    """`SpatialDropout` over `(batch, depth, height, width, channels)`.

    The arguments are those of `SpatialDropout`.
    """

    rank = 3
