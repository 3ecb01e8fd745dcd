"""Convolution."""

from collections.abc import Sequence
from typing import Unpack

from xpnet import activations, initializers, ops
from xpnet.arguments import integer, integers
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.layers.base import LayerOptions, as_float
from xpnet.layers.checks import as_padding, check_images
from xpnet.layers.core import Projection
from xpnet.layers.symbols import OpenShape


class Conv2D(Projection):
    """Slide `filters` kernels over `(batch, height, width, channels)` images.

    The kernel has shape `(*kernel_size, channels, filters)`. `padding="same"` gives
    `ceil(length / stride)` outputs, and puts an odd zero last.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        padding: str = "valid",
        *,
        activation: activations.ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: initializers.InitializerLike = "glorot_uniform",
        bias_initializer: initializers.InitializerLike = "zeros",
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(activation, use_bias, kernel_initializer, bias_initializer, options)
        self.filters = integer(filters, "Conv2D's filters")
        self.kernel_size = integers(kernel_size, 2, "Conv2D's kernel_size")
        self.strides = integers(strides, 2, "Conv2D's strides")
        self.padding = as_padding(padding)

    def build(self, input_shape: OpenShape) -> None:
        check_images(input_shape)
        self._add_kernel((*self.kernel_size, input_shape[-1], self.filters))

    def call(self, x: Array) -> Array:
        x, channels = as_float(x), self.kernel.shape[-2]
        check_images(x.shape)
        if x.shape[-1] != channels:
            raise ShapeError(f"it was built for {channels} channels, not {x.shape[-1]}.")
        return self._finish(ops.conv(x, self.kernel.value, self.strides, self.padding))
