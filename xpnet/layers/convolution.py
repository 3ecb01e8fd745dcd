"""Convolutions. Each kind is written once, for any number of spatial axes."""

from collections.abc import Sequence
from typing import ClassVar, TypeAlias, Unpack

from xpnet import initializers, ops, regularizers
from xpnet._base.arguments import choose, integer, integers
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import as_float
from xpnet.layers.checks import check_images
from xpnet.layers.core import Projection, ProjectionOptions
from xpnet.layers.symbols import OpenShape

Sizes: TypeAlias = int | Sequence[int]


class _Sliding(Projection):
    """A projection of each window of `(batch, *space, channels)` images."""

    rank: ClassVar[int]
    _paddings: ClassVar[tuple[ops.Padding, ...]] = ("valid", "same")

    def _set_window(self, size: Sizes, strides: Sizes, padding: str, dilation: Sizes) -> None:
        self.kernel_size = integers(size, self.rank, self._own("kernel_size"))
        self.strides = integers(strides, self.rank, self._own("strides"))
        self.padding = choose(str(padding).lower(), {p: p for p in self._paddings}, "padding")
        self.dilation_rate = integers(dilation, self.rank, self._own("dilation_rate"))

    def _own(self, argument: str) -> str:
        return f"{type(self).__name__}'s {argument}"

    def build(self, input_shape: OpenShape) -> None:
        check_images(input_shape, self.rank)
        self._channels = input_shape[-1]
        if self._channels is None:
            raise ShapeError("it needs the number of channels. Give the Input a fixed last length.")
        self._add_bias(self._add_kernels(self._channels))

    def call(self, x: Array) -> Array:
        x = as_float(x)
        check_images(x.shape, self.rank)
        if x.shape[-1] != self._channels:
            raise ShapeError(f"it was built for {self._channels} channels, not {x.shape[-1]}.")
        return self._finish(self._project(x))

    def _add_kernels(self, channels: int) -> int:
        """Make the kernels, and return the number of output channels."""
        raise NotImplementedError

    def _project(self, x: Array) -> Array:
        raise NotImplementedError

    def _slide(self, x: Array, kernel: Array, groups: int) -> Array:
        return ops.conv(x, kernel, self.strides, self.padding, self.dilation_rate, groups=groups)

    def _slide_by_channel(self, x: Array, kernel: Array) -> Array:
        grouped = array_namespace(kernel).reshape(kernel, (*self.kernel_size, 1, -1))
        return self._slide(x, grouped, self._channels)


class Conv(_Sliding):
    """Slide `filters` kernels, stored as `(*kernel_size, channels / groups, filters)`.

    `padding="same"` gives `ceil(length / stride)` outputs, and puts an odd zero last. Each of
    `groups` runs of filters sees only its own run of channels.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str = "valid",
        *,
        dilation_rate: Sizes = 1,
        groups: int = 1,
        kernel_initializer: initializers.InitializerLike = "glorot_uniform",
        kernel_regularizer: regularizers.RegularizerLike = None,
        **options: Unpack[ProjectionOptions],
    ) -> None:
        super().__init__(**options)
        self._set_window(kernel_size, strides, padding, dilation_rate)
        self._configure("kernel", kernel_initializer, kernel_regularizer)
        self.filters = integer(filters, self._own("filters"))
        self.groups = integer(groups, self._own("groups"))
        if self.filters % self.groups:
            raise ValueError(f"{self._own('groups')}={groups} must divide its {filters} filters.")

    def _add_kernels(self, channels: int) -> int:
        if channels % self.groups:
            raise ShapeError(f"groups={self.groups} must divide its {channels} channels.")
        shape = (*self.kernel_size, channels // self.groups, self.filters)
        self.kernel = self._add_configured("kernel", shape)
        return self.filters

    def _project(self, x: Array) -> Array:
        return self._slide(x, self.kernel.value, self.groups)


class ConvTranspose(_Sliding):
    """The transpose of a convolution, with a `(*kernel_size, filters, channels)` kernel.

    `padding="same"` multiplies each length by its stride. `output_padding`, below the stride,
    chooses among the lengths that the convolution would map to the input's.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str = "valid",
        output_padding: Sizes | None = None,
        *,
        dilation_rate: Sizes = 1,
        kernel_initializer: initializers.InitializerLike = "glorot_uniform",
        kernel_regularizer: regularizers.RegularizerLike = None,
        **options: Unpack[ProjectionOptions],
    ) -> None:
        super().__init__(**options)
        self._set_window(kernel_size, strides, padding, dilation_rate)
        self._configure("kernel", kernel_initializer, kernel_regularizer)
        self.filters = integer(filters, self._own("filters"))
        self.output_padding = output_padding
        if output_padding is not None:
            what = self._own("output_padding")
            self.output_padding = integers(output_padding, self.rank, what, minimum=0)

    def _add_kernels(self, channels: int) -> int:
        self.kernel = self._add_configured("kernel", (*self.kernel_size, self.filters, channels))
        return self.filters

    def _project(self, x: Array) -> Array:
        window = self.strides, self.padding, self.output_padding, self.dilation_rate
        return ops.conv_transpose(x, self.kernel.value, *window)


class DepthwiseConv(_Sliding):
    """Filter each channel alone, with a `(*kernel_size, channels, depth_multiplier)` kernel."""

    def __init__(
        self,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        *,
        dilation_rate: Sizes = 1,
        depthwise_initializer: initializers.InitializerLike = "glorot_uniform",
        depthwise_regularizer: regularizers.RegularizerLike = None,
        **options: Unpack[ProjectionOptions],
    ) -> None:
        super().__init__(**options)
        self._set_window(kernel_size, strides, padding, dilation_rate)
        self._configure("depthwise", depthwise_initializer, depthwise_regularizer)
        self.depth_multiplier = integer(depth_multiplier, self._own("depth_multiplier"))

    def _add_kernels(self, channels: int) -> int:
        shape = (*self.kernel_size, channels, self.depth_multiplier)
        self.kernel = self._add_configured("depthwise", shape, name="kernel")
        return channels * self.depth_multiplier

    def _project(self, x: Array) -> Array:
        return self._slide_by_channel(x, self.kernel.value)


class SeparableConv(_Sliding):
    """A depthwise convolution, then a pointwise one that mixes its channels into `filters`."""

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str = "valid",
        *,
        dilation_rate: Sizes = 1,
        depth_multiplier: int = 1,
        depthwise_initializer: initializers.InitializerLike = "glorot_uniform",
        pointwise_initializer: initializers.InitializerLike = "glorot_uniform",
        depthwise_regularizer: regularizers.RegularizerLike = None,
        pointwise_regularizer: regularizers.RegularizerLike = None,
        **options: Unpack[ProjectionOptions],
    ) -> None:
        super().__init__(**options)
        self._set_window(kernel_size, strides, padding, dilation_rate)
        self._configure("depthwise", depthwise_initializer, depthwise_regularizer)
        self._configure("pointwise", pointwise_initializer, pointwise_regularizer)
        self.filters = integer(filters, self._own("filters"))
        self.depth_multiplier = integer(depth_multiplier, self._own("depth_multiplier"))

    def _add_kernels(self, channels: int) -> int:
        deep = (*self.kernel_size, channels, self.depth_multiplier)
        point = (*[1] * self.rank, channels * self.depth_multiplier, self.filters)
        self.depthwise_kernel = self._add_configured("depthwise", deep, name="depthwise_kernel")
        self.pointwise_kernel = self._add_configured("pointwise", point, name="pointwise_kernel")
        return self.filters

    def _project(self, x: Array) -> Array:
        filtered = self._slide_by_channel(x, self.depthwise_kernel.value)
        return ops.conv(filtered, self.pointwise_kernel.value)


class Conv1D(Conv):
    """`Conv` over `(batch, steps, channels)`. With `padding="causal"` no step sees a later one."""

    rank = 1
    _paddings = ("valid", "same", "causal")


class Conv2D(Conv):
    """`Conv` over `(batch, height, width, channels)`."""

    rank = 2


class Conv3D(Conv):
    """`Conv` over `(batch, depth, height, width, channels)`."""

    rank = 3


class Conv1DTranspose(ConvTranspose):
    """`ConvTranspose` over `(batch, steps, channels)`."""

    rank = 1


class Conv2DTranspose(ConvTranspose):
    """`ConvTranspose` over `(batch, height, width, channels)`."""

    rank = 2


class Conv3DTranspose(ConvTranspose):
    """`ConvTranspose` over `(batch, depth, height, width, channels)`."""

    rank = 3


class DepthwiseConv1D(DepthwiseConv):
    """`DepthwiseConv` over `(batch, steps, channels)`."""

    rank = 1


class DepthwiseConv2D(DepthwiseConv):
    """`DepthwiseConv` over `(batch, height, width, channels)`."""

    rank = 2


class SeparableConv1D(SeparableConv):
    """`SeparableConv` over `(batch, steps, channels)`."""

    rank = 1


class SeparableConv2D(SeparableConv):
    """`SeparableConv` over `(batch, height, width, channels)`."""

    rank = 2
