"""Functions of images: one of shape `(height, width, channels)`, or a batch of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from xpnet._base.arguments import choose, integers
from xpnet._base.porting import missing_from
from xpnet.backends import Array, dtype_of
from xpnet.errors import ShapeError
from xpnet.graph.primitives import Window
from xpnet.ops.arguments import Floats, array, counting, floats, op, xp
from xpnet.ops.creation import cast
from xpnet.ops.elementwise import clip, where
from xpnet.ops.functions import pad
from xpnet.ops.nn import depthwise_conv
from xpnet.ops.reductions import max as greatest
from xpnet.ops.reductions import mean, sum
from xpnet.ops.reductions import min as least
from xpnet.ops.resampling import resized, sampled
from xpnet.ops.shaping import along, broadcast_to, reshape, stack, transpose, unstack, windows_along
from xpnet.ops.spatial import Padding, Sizes, check_windows_fit, with_padding

__all__ = [
    "affine_transform",
    "crop_images",
    "extract_patches",
    "extract_patches_3d",
    "gaussian_blur",
    "hsv_to_rgb",
    "map_coordinates",
    "pad_images",
    "resize",
    "rgb_to_grayscale",
    "rgb_to_hsv",
    "sobel_edges",
    "ssim",
]

if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())


def _size(images: Array, channels: int | None = None) -> tuple[int, int]:
    """Return the height and the width, if these are images."""
    if images.ndim not in (3, 4) or channels not in (None, images.shape[-1]):
        raise ShapeError(
            f"Images have shape (height, width, {channels or 'channels'}), or a batch before that, "
            f"not {tuple(images.shape)}."
        )
    return images.shape[-3], images.shape[-2]


def _padded(images: Array, rows: Sequence[int], columns: Sequence[int], **options: Any) -> Array:
    return pad(images, [*[(0, 0)] * (images.ndim - 3), rows, columns, (0, 0)], **options)


@op
def resize(
    images: Array,
    size: Sequence[int],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Array:
    """Stretch images to another size. "nearest" keeps the dtype, and the others give floats.

    Args:
        size: The new `(height, width)`.
        interpolation: "nearest", "bilinear", "bicubic", "lanczos3" or "lanczos5".
        antialias: Whether shrinking takes all pixels into account, and not only the nearest few.
        crop_to_aspect_ratio: Whether to cut out the middle first, so that nothing is distorted.
        pad_to_aspect_ratio: Whether to add margins first, to the same end.
        fill_mode: Only "constant".
    """
    if not isinstance(size, tuple) or len(size) != 2:
        raise ValueError(f"size is a pair (height, width), not {size!r}.")
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise ValueError("Choose one of crop_to_aspect_ratio and pad_to_aspect_ratio.")
    choose(fill_mode, {"constant": None}, "fill_mode")
    (height, width), (rows, columns) = _size(images), integers(size, 2, "size")
    fitting = width * rows // columns, height * columns // rows
    if crop_to_aspect_ratio:
        for axis, old, new in zip((-3, -2), (height, width), fitting, strict=True):
            kept = max(1, min(old, new))
            images = along(images, axis, slice((old - kept) // 2, (old + kept) // 2))
    elif pad_to_aspect_ratio:
        top, left = max(0, fitting[0] - height) // 2, max(0, fitting[1] - width) // 2
        images = _padded(images, (top, top), (left, left), constant_values=fill_value)
    images = resized(images, -3, rows, interpolation, antialias)
    return resized(images, -2, columns, interpolation, antialias)


def _margins(before: Any, after: Any, target: Any, length: int, sign: int) -> tuple[int, int]:
    """Work out what to add to both ends of an axis, or with a `sign` of -1 to cut from them."""
    if [before, after, target].count(None) != 1:
        raise ValueError(
            "For the height and for the width, give two of the three: both margins and the "
            f"target. These are {before}, {after} and {target}."
        )
    before = sign * (target - length) - after if before is None else before
    after = sign * (target - length) - before if after is None else after
    if min(before, after, length + sign * (before + after)) < 0:
        raise ValueError(f"A side of {length} pixels cannot have the margins {before} and {after}.")
    return before, after


@op
def pad_images(
    images: Array,
    top_padding: int | None = None,
    left_padding: int | None = None,
    bottom_padding: int | None = None,
    right_padding: int | None = None,
    target_height: int | None = None,
    target_width: int | None = None,
    data_format: str | None = None,
) -> Array:
    """Surround images with zeros. For each direction, give two of its three numbers.

    Args:
        top_padding: The rows to add above.
        left_padding: The columns to add on the left.
        bottom_padding: The rows to add below.
        right_padding: The columns to add on the right.
    """
    height, width = _size(images)
    rows = _margins(top_padding, bottom_padding, target_height, height, 1)
    return _padded(images, rows, _margins(left_padding, right_padding, target_width, width, 1))


@op
def crop_images(
    images: Array,
    top_cropping: int | None = None,
    left_cropping: int | None = None,
    bottom_cropping: int | None = None,
    right_cropping: int | None = None,
    target_height: int | None = None,
    target_width: int | None = None,
    data_format: str | None = None,
) -> Array:
    """Cut the edges off images. For each direction, give two of its three numbers.

    Args:
        top_cropping: The rows to cut above.
        left_cropping: The columns to cut on the left.
        bottom_cropping: The rows to cut below.
        right_cropping: The columns to cut on the right.
    """
    height, width = _size(images)
    top, bottom = _margins(top_cropping, bottom_cropping, target_height, height, -1)
    left, right = _margins(left_cropping, right_cropping, target_width, width, -1)
    return images[..., top : height - bottom, left : width - right, :]


def _patches(x: Array, rank: int, size: Any, strides: Any, dilation: Any, padding: str) -> Array:
    if x.ndim == rank + 1:
        return _patches(x[None, ...], rank, size, strides, dilation, padding)[0, ...]
    if x.ndim != rank + 2:
        raise ShapeError(f"Patches of {rank} axes do not fit an array of shape {tuple(x.shape)}.")
    settings = {"size": size, "strides": strides or size, "dilation_rate": dilation}
    windows = tuple(map(Window, *(integers(v, rank, name) for name, v in settings.items())))
    windows = check_windows_fit(x, with_padding(x, windows, padding, ("valid", "same")))
    x = pad(x, [(0, 0), *((window.before, window.after) for window in windows), (0, 0)])
    for axis, window in reversed(list(enumerate(windows, 1))):
        x = windows_along(x, axis, window.size, window.stride, window.dilation)
    x = transpose(x, (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1))
    return reshape(x, (*x.shape[: rank + 1], math.prod(x.shape[rank + 1 :])))


@op
def extract_patches(
    images: Array,
    size: Sizes,
    strides: Sizes | None = None,
    dilation_rate: Sizes = 1,
    padding: Padding = "valid",
    data_format: str | None = None,
) -> Array:
    """Return a grid of patches, each flattened into the last axis.

    Args:
        size: A patch's height and width, or one number for both. Three numbers cut volumes.
        strides: The step between patches. By default it is `size`.

    Examples:
        >>> xpnet.ops.image.extract_patches(np.zeros((8, 32, 32, 3)), 4).shape
        (8, 8, 8, 48)
    """
    rank = 3 if isinstance(size, tuple) and len(size) == 3 else 2
    return _patches(images, rank, size, strides, dilation_rate, padding)


@op
def extract_patches_3d(
    volumes: Array,
    size: Sizes,
    strides: Sizes | None = None,
    dilation_rate: Sizes = 1,
    padding: Padding = "valid",
    data_format: str | None = None,
) -> Array:
    """Return `extract_patches` in three dimensions.

    Args:
        volumes: An array of shape `(depth, height, width, channels)`, or a batch of them.
        size: A patch's three lengths, or one number for all.
        strides: The step between patches. By default it is `size`.
    """
    return _patches(volumes, 3, size, strides, dilation_rate, padding)


@op
def map_coordinates(
    inputs: Array,
    coordinates: Array,
    order: int,
    fill_mode: str = "constant",
    fill_value: float = 0,
) -> Array:
    """Read an array at any points, between its elements and beyond its edges.

    Args:
        coordinates: For each axis of `inputs`, an array with each point's position along it.
        order: 0 takes the nearest element, and 1 interpolates linearly.
    """
    if order not in (0, 1):
        raise ValueError(f"order is 0 or 1, not {order!r}.")
    if coordinates.shape[:1] != (inputs.ndim,):
        raise ShapeError(
            f"The first axis of coordinates must have length {inputs.ndim}, the rank of inputs. "
            f"Their shape is {tuple(coordinates.shape)}."
        )
    return sampled(inputs, unstack(coordinates), order == 1, fill_mode, fill_value)


@op
def affine_transform(
    images: Array,
    transform: Floats,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: str | None = None,
) -> Array:
    """Shift, turn, stretch or tilt images.

    Args:
        transform: `[a0, a1, a2, b0, b1, b2, c0, c1]`, for all images or for each. The pixel in
            column `x` and row `y` is read from column `(a0 x + a1 y + a2) / k` and row
            `(b0 x + b1 y + b2) / k`, where `k = c0 x + c1 y + 1`.
        interpolation: "nearest" or "bilinear".
    """
    height, width = _size(images)
    if transform.ndim not in (1, 2) or transform.shape[-1] != 8:
        raise ShapeError(f"transform has shape (8,) or (batch, 8), not {tuple(transform.shape)}.")
    linear = choose(interpolation, {"nearest": False, "bilinear": True}, "interpolation")
    batch = images if images.ndim == 4 else images[None, ...]
    a0, a1, a2, b0, b1, b2, c0, c1 = unstack(transform[..., None, None, :], axis=-1)
    y, x = (cast(counting(*axis, 2), dtype_of(transform)) for axis in ((height, 0), (width, 1)))
    k = c0 * x + c1 * y + 1
    points = counting(batch.shape[0], 0, 3), (b0 * x + b1 * y + b2) / k, (a0 * x + a1 * y + a2) / k
    moved = sampled(batch, points, linear, fill_mode, fill_value)
    return moved if images.ndim == 4 else moved[0, ...]


@op
def rgb_to_grayscale(images: Array, data_format: str | None = None) -> Array:
    """Return the brightness of images, as one channel of their dtype."""
    if images.ndim in (3, 4) and images.shape[-1] == 1:
        return images
    _size(images, 3)
    red, green, blue = unstack(floats(images), axis=-1)
    return cast((0.2989 * red + 0.587 * green + 0.114 * blue)[..., None], dtype_of(images))


def _channels(images: Array) -> list[Array]:
    _size(images, 3)
    if dtype_of(images).kind != "f":
        raise TypeError(f"Colours are floats from 0 to 1, not {dtype_of(images)}. Divide by 255.")
    return unstack(images, axis=-1)


@op
def rgb_to_hsv(images: Array, data_format: str | None = None) -> Array:
    """Turn red, green and blue into hue, saturation and value. All are floats from 0 to 1."""
    red, green, blue = _channels(images)
    value = greatest(images, -1)
    spread = value - least(images, -1)
    sixths = where(value == red, green - blue, red - green + 4 * spread)
    sixths = where(value == green, blue - red + 2 * spread, sixths) / where(spread > 0, spread, 1)
    saturation = where(value > 0, spread / where(value > 0, value, 1), 0)
    return stack([where(sixths < 0, sixths + 6, sixths) / 6, saturation, value], -1)


@op
def hsv_to_rgb(images: Array, data_format: str | None = None) -> Array:
    """Turn hue, saturation and value into red, green and blue. All are floats from 0 to 1."""
    hue, saturation, value = _channels(images)
    sixths = (hue - xp.floor(hue)) * 6
    pure = xp.abs(sixths - 3) - 1, 2 - xp.abs(sixths - 2), 2 - xp.abs(sixths - 4)
    return stack([value * (1 + saturation * (clip(each, 0, 1) - 1)) for each in pure], -1)


def _filtered(images: Array, down: Array, across: Array, padding: Padding) -> Array:
    """Convolve each channel with one vector down its columns and another along its rows."""
    _size(images)
    x = images if images.ndim == 4 else images[None, ...]
    for taps, shape in ((down, (-1, 1, 1, 1)), (across, (1, -1, 1, 1))):
        kernel = reshape(array(taps, dtype_of(x)), shape)
        kernel = broadcast_to(kernel, (*kernel.shape[:2], x.shape[-1], 1))
        x = depthwise_conv(x, kernel, padding=padding)
    return x if images.ndim == 4 else x[0, ...]


def _bell(size: int, sigma: Any) -> Array:
    weights = xp.exp(-0.5 * ((floats(counting(size)) - (size - 1) / 2) / sigma) ** 2)
    return weights / sum(weights)


@op
def gaussian_blur(
    images: Floats,
    kernel_size: Sizes = (3, 3),
    sigma: Floats = (1.0, 1.0),
    data_format: str | None = None,
) -> Array:
    """Blur images, with zeros beyond their edges.

    Args:
        kernel_size: The kernel's height and width.
        sigma: The standard deviations along those, in pixels.
    """
    bells = map(_bell, integers(kernel_size, 2, "kernel_size"), unstack(broadcast_to(sigma, 2)))
    return _filtered(images, next(bells), next(bells), "same")


@op
def sobel_edges(images: Floats, data_format: str | None = None) -> Array:
    """Return Sobel's estimates of the slopes downwards and rightwards, along a new last axis."""
    slope, smooth = [-1, 0, 1], [1, 2, 1]
    pairs = (slope, smooth), (smooth, slope)
    return stack([_filtered(images, *pair, "same") for pair in pairs], -1)


@op
def ssim(
    image1: Floats,
    image2: Floats,
    max_val: float = 1.0,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    data_format: str | None = None,
) -> Array:
    """Return the structural similarity of each pair of images: Wang and others (2004).

    Args:
        image1: An image, or a batch of them.
        image2: The same number of images, of the same size.
        filter_size: The side of the Gaussian window.
        filter_sigma: Its standard deviation.
        k1: Steadies the comparison of brightness.
        k2: Steadies the comparison of contrast.
    """
    bell = _bell(filter_size, filter_sigma)
    products = image1, image2, image1 * image2, image1 * image1 + image2 * image2
    a, b, cross, squares = (_filtered(x, bell, bell, "valid") for x in products)
    c1, c2 = (k1 * max_val) ** 2, (k2 * max_val) ** 2
    brightness = (2 * a * b + c1) / (a * a + b * b + c1)
    structure = (2 * (cross - a * b) + c2) / (squares - a * a - b * b + c2)
    return mean(brightness * structure, (-3, -2, -1))
