"""Convolutions. Each kind is written once, for any number of spatial axes."""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias, Unpack

from xpnet import constraints, initializers, ops, regularizers
from xpnet._base.arguments import integer
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import as_float
from xpnet.layers.checks import check_images, fixed_once_built, per_axis, weight_checks
from xpnet.layers.core import Projection, ProjectionOptions, bias_and_activation
from xpnet.layers.symbols import OpenShape
from xpnet.layers.weights import add_configured
from xpnet.storage.checked import Checks, OwnerCheck, one_of, setting_name

Sizes: TypeAlias = int | Sequence[int]


class _Sliding(Projection):
    """A projection of each window of `(batch, *space, channels)` images."""

    rank: ClassVar[int]
    # Each is assigned `Sizes`, and holds a tuple with an integer for each axis.
    kernel_size: Any
    strides: Any
    dilation_rate: Any

    padding: Any  # One of `ops.spatial.Padding`.

    checks: ClassVar[Checks] = {
        "kernel_size": fixed_once_built(per_axis()),
        "strides": per_axis(),
        "padding": one_of(["valid", "same"], any_case=True),
        "dilation_rate": per_axis(),
    }

    def build(self, input_shape: OpenShape) -> None:
        check_images(input_shape, self.rank)
        self.__channels = input_shape[-1]
        if self.__channels is None:
            raise ShapeError("it needs the number of channels. Give the Input a fixed last length.")
        self.__xpnet_add_bias__(self.__xpnet_add_kernels__(self.__channels))

    def call(self, x: Array) -> Array:
        x = as_float(x)
        check_images(x.shape, self.rank)
        if x.shape[-1] != self.__channels:
            raise ShapeError(f"it was built for {self.__channels} channels, not {x.shape[-1]}.")
        return bias_and_activation(self, self.__xpnet_convolve__(x))

    def __xpnet_add_kernels__(self, channels: int) -> int:
        """Make the kernels, and return the number of output channels."""
        raise NotImplementedError

    def __xpnet_convolve__(self, x: Array) -> Array:
        """Apply the kernels to `x`, without the bias and the activation."""
        raise NotImplementedError


def _slide(layer: _Sliding, x: Array, kernel: Array, groups: int) -> Array:
    return ops.conv(
        x, kernel, layer.strides, layer.padding, None, layer.dilation_rate, groups=groups
    )


def _slide_by_channel(layer: _Sliding, x: Array, kernel: Array) -> Array:
    grouped = array_namespace(kernel).reshape(kernel, (*layer.kernel_size, 1, -1))
    return _slide(layer, x, grouped, groups=x.shape[-1])


def _filters_or_groups(layer: "Conv", name: str, value: Any) -> int:
    """Check one of the two against the other, which the constructor may not have assigned yet."""
    count = integer(value, setting_name(layer, name))
    filters = count if name == "filters" else layer.filters
    groups = count if name == "groups" else getattr(layer, "groups", 1)
    if filters % groups:
        what = setting_name(layer, "groups")
        raise ValueError(f"{what}={groups} must divide its {filters} filters.")
    return count


class Conv(_Sliding):
    """Slide `filters` kernels, stored as `(*kernel_size, channels / groups, filters)`.

    Args:
        filters: The number of output channels.
        kernel_size: The window's length: one integer, or one for each spatial axis.
        strides: The step between windows: one integer, or one for each spatial axis.
        padding: "valid" adds no zeros. "same" gives `ceil(length / stride)` outputs, and puts an
            odd zero last. Conv1D also takes "causal", which puts all the zeros first.
        dilation_rate: The distance between the inputs that a kernel reads: one integer, or one for
            each spatial axis.
        groups: Splits the channels and the filters into this many runs, and must divide both. Each
            run of filters sees only its own run of channels.
        kernel_initializer: Gives the first values of the kernel: a name, an initializer or a
            function.
        kernel_regularizer: A penalty on the kernel: a name, a regularizer, a function or `None`.
        kernel_constraint: A limit on the kernel: a name, a constraint, a function or `None`.
        **options: `activation`, `use_bias`, `bias_initializer`, `bias_regularizer` and
            `bias_constraint`, as for `Dense`, and the options of `Layer`.
    """

    checks: ClassVar[Checks] = {
        "filters": fixed_once_built(OwnerCheck(_filters_or_groups)),
        "groups": fixed_once_built(OwnerCheck(_filters_or_groups)),
        **weight_checks("kernel"),
    }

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
        kernel_constraint: constraints.ConstraintLike = None,
        **options: Unpack[ProjectionOptions],
    ) -> None:
        super().__init__(**options)
        self.kernel_size, self.strides = kernel_size, strides
        self.padding, self.dilation_rate = padding, dilation_rate
        self.kernel_initializer, self.kernel_regularizer = kernel_initializer, kernel_regularizer
        self.kernel_constraint = kernel_constraint
        self.filters = filters
        self.groups = groups

    def __xpnet_add_kernels__(self, channels: int) -> int:
        if channels % self.groups:
            raise ShapeError(f"groups={self.groups} must divide its {channels} channels.")
        shape = (*self.kernel_size, channels // self.groups, self.filters)
        self.kernel = add_configured(self, "kernel", shape)
        return self.filters

    def __xpnet_convolve__(self, x: Array) -> Array:
        return _slide(self, x, self.kernel.value, self.groups)


class ConvTranspose(_Sliding):
    """The transpose of a convolution, with a `(*kernel_size, filters, channels)` kernel.

    Args:
        filters: The number of output channels.
        kernel_size: The window's length: one integer, or one for each spatial axis.
        strides: The strides of the convolution that is transposed, so the factor by which lengths
            grow: one integer, or one for each spatial axis.
        padding: "valid" or "same". Without `output_padding`, "same" multiplies each length by its
            stride.
        output_padding: Chooses among the lengths that the convolution would map to the input's: one
            integer below the stride, or one for each spatial axis.
        dilation_rate: The distance between the inputs that a kernel reads: one integer, or one for
            each spatial axis.
        kernel_initializer: Gives the first values of the kernel: a name, an initializer or a
            function.
        kernel_regularizer: A penalty on the kernel: a name, a regularizer, a function or `None`.
        kernel_constraint: A limit on the kernel: a name, a constraint, a function or `None`.
        **options: `activation`, `use_bias`, `bias_initializer`, `bias_regularizer` and
            `bias_constraint`, as for `Dense`, and the options of `Layer`.
    """

    checks: ClassVar[Checks] = {
        "filters": fixed_once_built(integer),
        "output_padding": per_axis(minimum=0, allow_none=True),
        **weight_checks("kernel"),
    }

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
        kernel_constraint: constraints.ConstraintLike = None,
        **options: Unpack[ProjectionOptions],
    ) -> None:
        super().__init__(**options)
        self.kernel_size, self.strides = kernel_size, strides
        self.padding, self.dilation_rate = padding, dilation_rate
        self.kernel_initializer, self.kernel_regularizer = kernel_initializer, kernel_regularizer
        self.kernel_constraint = kernel_constraint
        self.filters = filters
        self.output_padding = output_padding

    def __xpnet_add_kernels__(self, channels: int) -> int:
        self.kernel = add_configured(self, "kernel", (*self.kernel_size, self.filters, channels))
        return self.filters

    def __xpnet_convolve__(self, x: Array) -> Array:
        window = self.strides, self.padding, self.output_padding, None, self.dilation_rate
        return ops.conv_transpose(x, self.kernel.value, *window)


class DepthwiseConv(_Sliding):
    """Filter each channel alone, with a `(*kernel_size, channels, depth_multiplier)` kernel.

    Args:
        kernel_size: The window's length: one integer, or one for each spatial axis.
        strides: The step between windows: one integer, or one for each spatial axis.
        padding: "valid" adds no zeros. "same" gives `ceil(length / stride)` outputs, and puts an
            odd zero last.
        depth_multiplier: The number of output channels for each input channel.
        dilation_rate: The distance between the inputs that a kernel reads: one integer, or one for
            each spatial axis.
        depthwise_initializer: Gives the first values of the kernel: a name, an initializer or a
            function.
        depthwise_regularizer: A penalty on the kernel: a name, a regularizer, a function or `None`.
        depthwise_constraint: A limit on the kernel: a name, a constraint, a function or `None`.
        **options: `activation`, `use_bias`, `bias_initializer`, `bias_regularizer` and
            `bias_constraint`, as for `Dense`, and the options of `Layer`.
    """

    checks: ClassVar[Checks] = {
        "depth_multiplier": fixed_once_built(integer),
        **weight_checks("depthwise"),
    }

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
        depthwise_constraint: constraints.ConstraintLike = None,
        **options: Unpack[ProjectionOptions],
    ) -> None:
        super().__init__(**options)
        self.kernel_size, self.strides = kernel_size, strides
        self.padding, self.dilation_rate = padding, dilation_rate
        self.depthwise_initializer = depthwise_initializer
        self.depthwise_regularizer = depthwise_regularizer
        self.depthwise_constraint = depthwise_constraint
        self.depth_multiplier = depth_multiplier

    def __xpnet_add_kernels__(self, channels: int) -> int:
        shape = (*self.kernel_size, channels, self.depth_multiplier)
        self.kernel = add_configured(self, "depthwise", shape, name="kernel")
        return channels * self.depth_multiplier

    def __xpnet_convolve__(self, x: Array) -> Array:
        return _slide_by_channel(self, x, self.kernel.value)


class SeparableConv(_Sliding):
    """A depthwise convolution, then a pointwise one that mixes its channels into `filters`.

    Args:
        filters: The number of output channels.
        kernel_size: The window's length: one integer, or one for each spatial axis.
        strides: The step between windows: one integer, or one for each spatial axis.
        padding: "valid" adds no zeros. "same" gives `ceil(length / stride)` outputs, and puts an
            odd zero last.
        dilation_rate: The distance between the inputs that a kernel reads: one integer, or one for
            each spatial axis.
        depth_multiplier: The number of channels that the depthwise step makes from each input
            channel.
        depthwise_initializer: Gives the first values of the depthwise kernel: a name, an
            initializer or a function.
        pointwise_initializer: Gives the first values of the pointwise kernel: a name, an
            initializer or a function.
        depthwise_regularizer: A penalty on the depthwise kernel: a name, a regularizer, a function
            or `None`.
        pointwise_regularizer: A penalty on the pointwise kernel: a name, a regularizer, a function
            or `None`.
        depthwise_constraint: A limit on the depthwise kernel: a name, a constraint or a function.
        pointwise_constraint: The same for the pointwise kernel.
        **options: `activation`, `use_bias`, `bias_initializer`, `bias_regularizer` and
            `bias_constraint`, as for `Dense`, and the options of `Layer`.
    """

    checks: ClassVar[Checks] = {
        "filters": fixed_once_built(integer),
        "depth_multiplier": fixed_once_built(integer),
        **weight_checks("depthwise"),
        **weight_checks("pointwise"),
    }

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
        depthwise_constraint: constraints.ConstraintLike = None,
        pointwise_constraint: constraints.ConstraintLike = None,
        **options: Unpack[ProjectionOptions],
    ) -> None:
        super().__init__(**options)
        self.kernel_size, self.strides = kernel_size, strides
        self.padding, self.dilation_rate = padding, dilation_rate
        self.depthwise_initializer = depthwise_initializer
        self.depthwise_regularizer = depthwise_regularizer
        self.depthwise_constraint = depthwise_constraint
        self.pointwise_initializer = pointwise_initializer
        self.pointwise_regularizer = pointwise_regularizer
        self.pointwise_constraint = pointwise_constraint
        self.filters = filters
        self.depth_multiplier = depth_multiplier

    def __xpnet_add_kernels__(self, channels: int) -> int:
        deep = (*self.kernel_size, channels, self.depth_multiplier)
        point = (*[1] * self.rank, channels * self.depth_multiplier, self.filters)
        self.depthwise_kernel = add_configured(self, "depthwise", deep, name="depthwise_kernel")
        self.pointwise_kernel = add_configured(self, "pointwise", point, name="pointwise_kernel")
        return self.filters

    def __xpnet_convolve__(self, x: Array) -> Array:
        filtered = _slide_by_channel(self, x, self.depthwise_kernel.value)
        return ops.conv(filtered, self.pointwise_kernel.value)


class Conv1D(Conv):
    """`Conv` over `(batch, steps, channels)`. With `padding="causal"` no step sees a later one.

    The arguments are those of `Conv`.
    """

    rank = 1
    checks: ClassVar[Checks] = {"padding": one_of(["valid", "same", "causal"], any_case=True)}


class Conv2D(Conv):
    """`Conv` over `(batch, height, width, channels)`.

    The arguments are those of `Conv`.

    Examples:
        >>> layer = xpnet.layers.Conv2D(8, 3, strides=2, padding="same", activation="relu")
        >>> layer(np.ones((1, 28, 28, 3))).shape
        (1, 14, 14, 8)
    """

    rank = 2


class Conv3D(Conv):
    """`Conv` over `(batch, depth, height, width, channels)`.

    The arguments are those of `Conv`.
    """

    rank = 3


class Conv1DTranspose(ConvTranspose):
    """`ConvTranspose` over `(batch, steps, channels)`.

    The arguments are those of `ConvTranspose`.
    """

    rank = 1


class Conv2DTranspose(ConvTranspose):
    """`ConvTranspose` over `(batch, height, width, channels)`.

    The arguments are those of `ConvTranspose`.
    """

    rank = 2


class Conv3DTranspose(ConvTranspose):
    """`ConvTranspose` over `(batch, depth, height, width, channels)`.

    The arguments are those of `ConvTranspose`.
    """

    rank = 3


class DepthwiseConv1D(DepthwiseConv):
    """`DepthwiseConv` over `(batch, steps, channels)`.

    The arguments are those of `DepthwiseConv`.
    """

    rank = 1


class DepthwiseConv2D(DepthwiseConv):
    """`DepthwiseConv` over `(batch, height, width, channels)`.

    The arguments are those of `DepthwiseConv`.
    """

    rank = 2


class SeparableConv1D(SeparableConv):
    """`SeparableConv` over `(batch, steps, channels)`.

    The arguments are those of `SeparableConv`.
    """

    rank = 1


class SeparableConv2D(SeparableConv):
    """`SeparableConv` over `(batch, height, width, channels)`.

    The arguments are those of `SeparableConv`.
    """

    rank = 2
