"""Pooling."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Unpack

from xpnet import ops
from xpnet.arguments import flag, integers
from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import as_padding, check_images


class _Pooling(Layer):
    pool: ClassVar[Callable[..., Array]]

    def __init__(
        self,
        pool_size: int | Sequence[int] = 2,
        strides: int | Sequence[int] | None = None,
        padding: str = "valid",
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.pool_size = integers(pool_size, 2, "pool_size")
        self.strides = None if strides is None else integers(strides, 2, "strides")
        self.padding = as_padding(padding)

    def call(self, x: Array) -> Array:
        x = as_float(x)
        check_images(x.shape)
        return type(self).pool(x, self.pool_size, self.strides, self.padding)


class MaxPooling2D(_Pooling):
    """Take each window's maximum. `strides` defaults to `pool_size`, and padding never wins."""

    pool = ops.max_pool


class AveragePooling2D(_Pooling):
    """Take each window's mean. `strides` defaults to `pool_size`, and padding does not count."""

    pool = ops.average_pool


class GlobalAveragePooling2D(Layer):
    """Average each channel over the whole image."""

    def __init__(self, *, keepdims: bool = False, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.keepdims = flag(keepdims, "keepdims")

    def call(self, x: Array) -> Array:
        x = as_float(x)
        check_images(x.shape)
        return array_namespace(x).mean(x, axis=(1, 2), keepdims=self.keepdims)
