"""The functions of neural networks: activations, convolutions, normalisations and losses."""

from __future__ import annotations

import math
from collections.abc import Callable

from xpnet.backends import Array, dtype_of
from xpnet.errors import ShapeError
from xpnet.graph.shaping import checked_axes
from xpnet.ops.activation import (  # noqa: F401
    celu,
    elu,
    gelu,
    glu,
    hard_shrink,
    hard_sigmoid,
    hard_silu,
    hard_swish,
    hard_tanh,
    leaky_relu,
    log_sigmoid,
    relu6,
    selu,
    silu,
    soft_shrink,
    softsign,
    sparse_plus,
    sparse_sigmoid,
    sparsemax,
    squareplus,
    swish,
    tanh_shrink,
    threshold,
)
from xpnet.ops.arguments import Axes, DType, Floats, op, xp
from xpnet.ops.attention import dot_product_attention  # noqa: F401
from xpnet.ops.creation import cast
from xpnet.ops.elementwise import clip, maximum, where
from xpnet.ops.functions import log_softmax, one_hot, relu, sigmoid, softmax, softplus  # noqa: F401
from xpnet.ops.products import norm
from xpnet.ops.reductions import max, mean, sum, var
from xpnet.ops.settings import epsilon as usual_epsilon
from xpnet.ops.shaping import along, moveaxis, reshape, stack, transpose
from xpnet.ops.spatial import Padding, Sizes, average_pool, conv, conv_transpose, max_pool  # noqa: F401


@op
def depthwise_conv(
    inputs: Floats,
    kernel: Floats,
    strides: Sizes = 1,
    padding: Padding = "valid",
    data_format: str | None = None,
    dilation_rate: Sizes = 1,
) -> Array:
    """Convolve each channel alone.

    Args:
        kernel: Weights of shape `(*size, channels, filters for each channel)`.
    """
    channels = inputs.shape[-1]
    if kernel.ndim != inputs.ndim or kernel.shape[-2] != channels:
        raise ShapeError(
            f"A kernel of shape {tuple(kernel.shape)} does not fit images of shape "
            f"{tuple(inputs.shape)}: (*size, channels, n) goes with (batch, *space, channels)."
        )
    grouped = reshape(kernel, (*kernel.shape[:-2], 1, -1))
    return conv(inputs, grouped, strides, padding, dilation_rate=dilation_rate, groups=channels)


@op
def separable_conv(
    inputs: Floats,
    depthwise_kernel: Floats,
    pointwise_kernel: Floats,
    strides: Sizes = 1,
    padding: Padding = "valid",
    data_format: str | None = None,
    dilation_rate: Sizes = 1,
) -> Array:
    """Convolve each channel alone, and then mix the channels.

    Args:
        depthwise_kernel: The kernel for `depthwise_conv`.
        pointwise_kernel: A kernel of size 1 for `conv`.
    """
    filtered = depthwise_conv(inputs, depthwise_kernel, strides, padding, None, dilation_rate)
    return conv(filtered, pointwise_kernel)


def _adaptive(x: Array, sizes: Sizes, reduce: Callable[..., Array]) -> Array:
    counts = (sizes,) * (x.ndim - 2) if isinstance(sizes, int) else sizes
    if len(counts) != x.ndim - 2 or min(counts, default=0) < 1:
        raise ShapeError(f"output_size={sizes} does not fit images of shape {tuple(x.shape)}.")
    for axis, count in enumerate(counts, 1):
        length = x.shape[axis]
        spans = (slice(n * length // count, -(-(n + 1) * length // count)) for n in range(count))
        x = stack([reduce(along(x, axis, span), axis) for span in spans], axis)
    return x


@op
def adaptive_average_pool(
    inputs: Floats, output_size: Sizes, data_format: str | None = None
) -> Array:
    """Take the means of as many windows as `output_size` asks for."""
    return _adaptive(inputs, output_size, mean)


@op
def adaptive_max_pool(inputs: Floats, output_size: Sizes, data_format: str | None = None) -> Array:
    """Take the maxima of as many windows as `output_size` asks for."""
    return _adaptive(inputs, output_size, max)


@op
def depth_to_space(x: Array, block_size: int, data_format: str = "channels_last") -> Array:
    """Spread the channels of each pixel over a square of pixels."""
    (rows, height, width, channels), n = x.shape, block_size
    if channels % (n * n):
        raise ShapeError(f"{channels} channels cannot be shared among {n}x{n} pixels.")
    blocks = reshape(x, (rows, height, width, n, n, channels // n**2))
    shape = (rows, height * n, width * n, channels // n**2)
    return reshape(transpose(blocks, (0, 1, 3, 2, 4, 5)), shape)


@op
def space_to_depth(x: Array, block_size: int, data_format: str = "channels_last") -> Array:
    """Gather each square of pixels into the channels of one."""
    (rows, height, width, channels), n = x.shape, block_size
    if height % n or width % n:
        raise ShapeError(f"An image of {height}x{width} pixels cannot be cut into {n}x{n} blocks.")
    blocks = reshape(x, (rows, height // n, n, width // n, n, channels))
    shape = (rows, height // n, width // n, channels * n * n)
    return reshape(transpose(blocks, (0, 1, 3, 2, 4, 5)), shape)


@op
def multi_hot(
    inputs: Array, num_classes: int, axis: int = -1, dtype: DType = None, sparse: bool = False
) -> Array:
    """Return a row with a 1 at each of several class indices, for a vector or each row."""
    return max(one_hot(cast(inputs, "int32"), num_classes, axis, dtype), min(inputs.ndim - 1, 1))


@op
def moments(
    x: Floats, axes: Axes, keepdims: bool = False, synchronized: bool = False
) -> tuple[Array, Array]:
    """Return the mean and the variance.

    Args:
        axes: The axes to reduce.
        synchronized: Has no effect: a distributed step always takes the rows of all ranks.
    """
    return mean(x, axes, keepdims), var(x, axes, keepdims)


@op
def normalize(x: Floats, axis: Axes = -1, order: int = 2, epsilon: float | None = None) -> Array:
    """Return `x` divided by its norm, or by `epsilon` if that is greater.

    Args:
        order: Which norm.
    """
    epsilon = usual_epsilon() if epsilon is None else epsilon
    if order == 2:
        return x / xp.sqrt(maximum(sum(x * x, axis, True), epsilon**2))
    return x / maximum(norm(x, order, axis, True), epsilon)


def _spread(weights: Array, x: Array, axis: Axes) -> Array:
    """Shape weights for some axes so that they broadcast against `x`."""
    axes, weights = checked_axes(axis, x.shape), cast(weights, dtype_of(x))
    if weights.ndim in (0, x.ndim) or math.prod(weights.shape) == 1:
        return weights
    return reshape(weights, [n if a in axes else 1 for a, n in enumerate(x.shape)])


def _scaled(x: Array, scale: Array, offset: Array, axis: Axes) -> Array:
    x = x if scale is None else x * _spread(scale, x, axis)
    return x if offset is None else x + _spread(offset, x, axis)


@op
def batch_normalization(
    x: Floats,
    mean: Floats,
    variance: Floats,
    axis: int,
    offset: Floats | None = None,
    scale: Floats | None = None,
    epsilon: float = 0.001,
) -> Array:
    """Return `(x - mean) / sqrt(variance + epsilon) * scale + offset`.

    Args:
        mean: A vector along the axis, as are the next three.
        variance: The variances.
        offset: What to add, if anything.
        scale: What to multiply by, if anything.
    """
    standard = (x - _spread(mean, x, axis)) / xp.sqrt(_spread(variance, x, axis) + epsilon)
    return _scaled(standard, scale, offset, axis)


@op
def layer_normalization(
    x: Floats,
    gamma: Floats | None = None,
    beta: Floats | None = None,
    axis: Axes = -1,
    epsilon: float | None = None,
) -> Array:
    """Give `x` the mean 0 and the variance 1 along some axes, and then scale and shift it.

    Args:
        gamma: What to multiply by, if anything.
        beta: What to add, if anything.
    """
    centre, variance = moments(x, axis, True)
    standard = (x - centre) / xp.sqrt(variance + (usual_epsilon() if epsilon is None else epsilon))
    return _scaled(standard, gamma, beta, axis)


@op
def rms_normalization(
    x: Floats, scale: Floats | None = None, axis: Axes = -1, epsilon: float | None = None
) -> Array:
    """Divide `x` by the root of its mean square along some axes.

    Args:
        scale: What to multiply by, if anything.
    """
    squares = mean(x * x, axis, True) + (usual_epsilon() if epsilon is None else epsilon)
    return _scaled(x / xp.sqrt(squares), scale, None, axis)


def _same_shape(target: Array, output: Array) -> Array:
    if tuple(target.shape) != tuple(output.shape):
        raise ShapeError(
            f"target has shape {tuple(target.shape)} and output {tuple(output.shape)}, but they "
            "must be the same. Reshape one, or for class indices use the sparse cross-entropy."
        )
    return cast(target, dtype_of(output))


@op
def binary_crossentropy(target: Floats, output: Floats, from_logits: bool = False) -> Array:
    """Return the cross-entropy of each element.

    Args:
        target: The true probabilities, usually 0 or 1.
    """
    target = _same_shape(target, output)
    if from_logits:
        return target * softplus(-output) + (1 - target) * softplus(output)
    chance = clip(output, usual_epsilon(), 1 - usual_epsilon())
    return -target * xp.log(chance) - (1 - target) * xp.log(1 - chance)


@op
def categorical_crossentropy(
    target: Floats, output: Floats, from_logits: bool = False, axis: int = -1
) -> Array:
    """Return the cross-entropy over the axis of the classes.

    Args:
        target: The true probabilities, usually one-hot.
    """
    target = _same_shape(target, output)
    if from_logits:
        logs = log_softmax(output, axis)
    else:
        logs = xp.log(clip(output / sum(output, axis, True), usual_epsilon(), 1 - usual_epsilon()))
    masked = (target == 0) & (logs == -math.inf)
    return -sum(target * where(masked, 0, logs), axis)


@op
def sparse_categorical_crossentropy(
    target: Array, output: Floats, from_logits: bool = False, axis: int = -1
) -> Array:
    """Return the cross-entropy over the axis of the classes.

    Args:
        target: The true class indices.
    """
    labels = target[..., 0] if target.ndim == output.ndim and target.shape[-1] == 1 else target
    output = moveaxis(output, axis, -1)
    wanted = one_hot(cast(labels, "int32"), output.shape[-1])
    return categorical_crossentropy(wanted, output, from_logits)


@op
def psnr(x1: Floats, x2: Floats, max_val: Floats) -> Array:
    """Return the peak signal-to-noise ratio of two arrays, in decibels."""
    return 20 * xp.log10(max_val) - 10 * xp.log10(mean((_same_shape(x1, x2) - x2) ** 2))
