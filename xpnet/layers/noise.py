"""Layers that disturb their input in training, and leave it alone otherwise."""

import contextlib
from collections.abc import Sequence
from typing import ClassVar, Unpack

from xpnet import random
from xpnet._base.arguments import integer, number
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.primitives import Shape
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import check_images
from xpnet.layers.symbols import OpenShape


class Stochastic(Layer):
    """With a `seed`, a layer's random draws depend on nothing else, not even `xpnet.seed`."""

    _stream: random.Stream | None = None

    def __init__(self, seed: int | None, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.seed = None if seed is None else integer(seed, "seed", minimum=0)

    def build(self, input_shape: OpenShape) -> None:
        if self.seed is not None:
            self._stream = random.Stream(self.seed)
            self._xpnet.state_variables = [self._stream.state]

    def _drawing(self) -> contextlib.AbstractContextManager[None]:
        return self._stream.active() if self._stream else contextlib.nullcontext()


class Dropout(Stochastic):
    """In training, zero each element with probability `rate`, and scale up the rest.

    `noise_shape` has a 1 for each axis that shares one draw, and `None` for the others.
    """

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(seed, **options)
        self.rate = number(rate, f"{type(self).__name__}'s rate", below=1)
        if not isinstance(noise_shape, tuple | list | None):
            raise ValueError(
                f"noise_shape is a tuple such as (None, 1, None), not {noise_shape!r}."
            )
        self.noise_shape = None if noise_shape is None else tuple(noise_shape)

    def call(self, x: Array, training: bool = False) -> Array:
        x = as_float(x)
        xp, shape = array_namespace(x), self._mask_shape(tuple(x.shape))
        if not training or self.rate == 0:
            return x
        with self._drawing():
            kept = random.bernoulli(shape, 1 - self.rate, like=x)
        return xp.where(kept, x * (1 / (1 - self.rate)), xp.zeros_like(x))

    def _mask_shape(self, shape: Shape) -> Shape:
        if self.noise_shape is None:
            return shape
        pairs = list(zip(self.noise_shape, shape, strict=False))
        if len(self.noise_shape) != len(shape) or any(n not in (None, 1, m) for n, m in pairs):
            raise ShapeError(f"noise_shape={self.noise_shape} needs a 1 or None for each axis.")
        return tuple(n or length for n, length in pairs)


class SpatialDropout(Dropout):
    """Dropout of whole channels, as neighbouring values in one say much the same."""

    rank: ClassVar[int]

    def __init__(
        self, rate: float, *, seed: int | None = None, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(rate, (None, *[1] * self.rank, None), seed, **options)

    def _mask_shape(self, shape: Shape) -> Shape:
        check_images(shape, self.rank)
        return super()._mask_shape(shape)


class GaussianNoise(Stochastic):
    """In training, add normal noise of mean 0."""

    def __init__(
        self, stddev: float, seed: int | None = None, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(seed, **options)
        self.stddev = number(stddev, "GaussianNoise's stddev")

    def call(self, x: Array, training: bool = False) -> Array:
        x = as_float(x)
        if not training or self.stddev == 0:
            return x
        with self._drawing():
            return x + random.normal(x.shape, stddev=self.stddev, like=x)


class SpatialDropout1D(SpatialDropout):
    """`SpatialDropout` over `(batch, steps, channels)`."""

    rank = 1


class SpatialDropout2D(SpatialDropout):
    """`SpatialDropout` over `(batch, height, width, channels)`."""

    rank = 2


class SpatialDropout3D(SpatialDropout):
    """`SpatialDropout` over `(batch, depth, height, width, channels)`."""

    rank = 3
