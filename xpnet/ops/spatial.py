"""Convolution and pooling, in any number of dimensions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import array_api_compat as compat
import numpy as np

from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.primitives import Primitive, Window, Windows, slid
from xpnet.graph.tracer import array_namespace
from xpnet.ops.arguments import Floats, op
from xpnet.ops.dispatch import apply
from xpnet.storage import rebuilding

Padding: TypeAlias = Literal["valid", "same", "causal"]
"""No padding; enough to keep the length at stride 1; or that much, all before the start."""
Sizes: TypeAlias = int | Sequence[int]


@op
def conv(
    inputs: Floats,
    kernel: Floats,
    strides: Sizes = 1,
    padding: Padding = "valid",
    data_format: str | None = None,
    dilation_rate: Sizes = 1,
    *,
    groups: int = 1,
) -> Array:
    """Slide a kernel over images, unflipped, in any number of dimensions.

    Args:
        inputs: Images or sequences of shape `(batch, *space, channels)`.
        kernel: Weights of shape `(*size, in_channels / groups, out_channels)`.
        strides: The step between windows, for all spatial axes or for each.
        padding: "valid" adds none. "same" keeps the length at stride 1, and puts an odd extra zero
            last. "causal" puts all of that padding first.
        dilation_rate: The distance between the kernel's taps, for all spatial axes or for each.
        groups: Splits the channels into this many runs. Each run of output channels sees only its
            own run of input channels.

    Returns:
        An array of shape `(batch, *new_space, out_channels)`.

    Examples:
        >>> x, kernel = np.arange(4.0).reshape(1, 4, 1), np.ones((2, 1, 1))
        >>> xpnet.ops.conv(x, kernel).ravel().tolist()
        [1.0, 3.0, 5.0]
    """
    x = inputs
    fits = kernel.ndim == x.ndim >= 3 and groups >= 1 and kernel.shape[-2] * groups == x.shape[-1]
    if not fits or kernel.shape[-1] % groups:
        rule = "(*size, in, out) goes with (batch, *space, in)"
        if kernel.ndim == x.ndim >= 3 and 0 < kernel.shape[-2] < x.shape[-1]:
            rule += ". For a grouped convolution, pass groups="
        if groups != 1:
            rule = f"{groups} groups need (*size, in / groups, out), and must divide in and out"
        raise ShapeError(f"{_shape_mismatch(x, kernel)}: {rule}.")
    windows = _windows(x, tuple(kernel.shape[:-2]), strides, dilation_rate)
    windows = check_windows_fit(x, with_padding(x, windows, padding, ("valid", "same", "causal")))
    return apply(Primitive.CONV, [x, kernel], slid(x.shape, windows, kernel.shape[-1]), windows)


@op
def conv_transpose(
    inputs: Floats,
    kernel: Floats,
    strides: Sizes = 1,
    padding: Padding = "valid",
    output_padding: Sizes | None = None,
    data_format: str | None = None,
    dilation_rate: Sizes = 1,
) -> Array:
    """Apply the transpose of `conv`, which makes images larger. Sizes are as in Keras.

    Args:
        inputs: Images or sequences of shape `(batch, *space, channels)`.
        kernel: Weights of shape `(*size, out_channels, in_channels)`.
        strides: The result's step for each step in the input, for all spatial axes or for each.
        padding: "valid" keeps all that the kernel reaches. "same" multiplies each length by its
            stride, unless `output_padding` is given.
        output_padding: Chooses among the lengths that `conv` would map to the input's. It must be
            less than the stride.
        dilation_rate: The distance between the kernel's taps, for all spatial axes or for each.

    Returns:
        An array of shape `(batch, *new_space, out_channels)`.
    """
    x = inputs
    if kernel.ndim != x.ndim or x.ndim < 3 or kernel.shape[-1] != x.shape[-1]:
        raise ShapeError(
            f"{_shape_mismatch(x, kernel)}: (*size, out, in) goes with (batch, *space, in)."
        )
    _check_padding(padding, ("valid", "same"))
    extras = _per_axis(
        x, 0 if output_padding is None else output_padding, "output_padding", least=0
    )
    plain, windows, lengths = _windows(x, tuple(kernel.shape[:-2]), strides, dilation_rate), [], []
    for window, count, extra in zip(plain, x.shape[1:], extras, strict=False):
        reach = (count - 1) * window.stride + window.span
        if output_padding is None:
            length = max(count * window.stride, reach if padding == "valid" else 0)
        else:
            length = reach + extra - (0 if padding == "valid" else window.span // 2 * 2)
        if extra >= window.stride or length < 1:
            raise ValueError(
                f"output_padding={output_padding!r} must be less than strides={strides!r}, and "
                "leave an output."
            )
        windows.append(_centred(window, reach - length))
        lengths.append(length)
    shape = (x.shape[0], *lengths, kernel.shape[-2])
    return apply(Primitive.CONV_INPUT_GRAD, [x, kernel], shape, tuple(windows))


@op
def max_pool(
    inputs: Floats,
    pool_size: Sizes,
    strides: Sizes | None = None,
    padding: Padding | Sizes = "valid",
    data_format: str | None = None,
    *,
    ceil_mode: bool = False,
) -> Array:
    """Take each window's maximum. Padding never wins, and the first maximum gets the gradient.

    Args:
        inputs: Images or sequences of shape `(batch, *space, channels)`.
        pool_size: The window's length, for all spatial axes or for each.
        strides: The step between windows. By default it is `pool_size`.
        padding: "valid", "same", or the width to add on each side, up to half the window.
        ceil_mode: Whether to keep a last window that hangs over the edge, unless it would hold only
            padding.

    Returns:
        An array of shape `(batch, *new_space, channels)`.
    """
    x = inputs
    windows = _pool_windows(x, pool_size, strides, padding, ceil_mode)
    return apply(Primitive.MAX_POOL, [x], slid(x.shape, windows, x.shape[-1]), windows)


@op
def average_pool(
    inputs: Floats,
    pool_size: Sizes,
    strides: Sizes | None = None,
    padding: Padding | Sizes = "valid",
    data_format: str | None = None,
    *,
    ceil_mode: bool = False,
) -> Array:
    """Take each window's mean. Padding does not count.

    Args:
        inputs: Images or sequences of shape `(batch, *space, channels)`.
        pool_size: The window's length, for all spatial axes or for each.
        strides: The step between windows. By default it is `pool_size`.
        padding: "valid", "same", or the width to add on each side, up to half the window.
        ceil_mode: Whether to keep a last window that hangs over the edge, unless it would hold only
            padding.

    Returns:
        An array of shape `(batch, *new_space, channels)`.
    """
    x = inputs
    windows = _pool_windows(x, pool_size, strides, padding, ceil_mode)
    total = apply(Primitive.SUM_POOL, [x], slid(x.shape, windows, x.shape[-1]), windows)
    sides, axes = [], list(zip(windows, x.shape[1:-1], strict=True))
    if all(w.source(0, 0) >= 0 and w.source(w.outputs(n) - 1, 0) + w.size <= n for w, n in axes):
        return total / math.prod(window.size for window in windows)
    rebuilding.check_table(math.prod(total.shape[1:-1]))
    for window, length in axes:
        first = window.source(0, 0) + window.stride * np.arange(window.outputs(length))
        sides.append(np.minimum(first + window.size, length) - np.maximum(first, 0))
    counts = functools.reduce(np.multiply.outer, sides)[..., None]
    if counts.min() == counts.max():
        return total / int(counts.max())
    xp = array_namespace(x)
    return total / xp.asarray(counts.tolist(), dtype=total.dtype, device=compat.device(total))


def _shape_mismatch(x: Array, kernel: Array) -> str:
    return f"A kernel of shape {tuple(kernel.shape)} does not fit images of shape {tuple(x.shape)}"


def _per_axis(x: Array, value: Sizes, name: str, least: int = 1) -> list[int]:
    """Return a setting's value for each spatial axis of `x`."""
    rank = x.ndim - 2
    if rank < 1:
        raise ShapeError(f"Images have shape (batch, *space, channels), not {tuple(x.shape)}.")
    values = list(value) if isinstance(value, Sequence) else [value] * rank
    if [isinstance(n, int | np.integer) and n >= least for n in values] != [True] * rank:
        kind = "positive" if least else "non-negative"
        raise ValueError(f"{name} must be one {kind} integer or {rank}, not {value!r}.")
    return list(map(int, values))


def _windows(x: Array, size: Sizes, strides: Sizes, dilation: Sizes = 1) -> Windows:
    settings = {"size": size, "strides": strides, "dilation_rate": dilation}
    return tuple(map(Window, *(_per_axis(x, value, name) for name, value in settings.items())))


def _check_padding(padding: object, allowed: Sequence[str]) -> None:
    if padding not in allowed:
        raise ValueError(f"padding must be {' or '.join(map(repr, allowed))}, not {padding!r}.")


def _centred(window: Window, padding: int) -> Window:
    padding = max(padding, 0)
    return window._replace(before=padding // 2, after=padding - padding // 2)


def with_padding(x: Array, windows: Windows, padding: str, allowed: Sequence[str]) -> Windows:
    """Return the windows with the padding of that name, which must be one of those `allowed`."""
    _check_padding(padding, allowed)
    if padding == "causal":
        return tuple(window._replace(before=window.span - 1) for window in windows)
    if padding == "same":
        pairs = zip(windows, x.shape[1:], strict=False)
        return tuple(_centred(w, w.span - 1 - (length - 1) % w.stride) for w, length in pairs)
    return windows


def _pool_windows(
    x: Array, size: Sizes, strides: Sizes | None, padding: str | Sizes, ceil_mode: bool
) -> Windows:
    windows = _windows(x, size, size if strides is None else strides)
    if isinstance(padding, str):
        windows = with_padding(x, windows, padding, ("valid", "same"))
    else:
        pairs = list(zip(windows, _per_axis(x, padding, "padding", least=0), strict=True))
        if any(2 * width > window.size for window, width in pairs):
            raise ValueError(f"padding={padding!r} must be at most half of pool_size={size!r}.")
        windows = tuple(_centred(window, 2 * width) for window, width in pairs)
    return check_windows_fit(
        x, tuple(map(with_ceil_mode, windows, x.shape[1:])) if ceil_mode else windows
    )


def with_ceil_mode(window: Window, length: int) -> Window:
    """Pad for one more window, if input is left over that it would start on."""
    longer = window._replace(
        after=window.after + -(window.before + length + window.after - window.span) % window.stride
    )
    return longer if longer.source(longer.outputs(length) - 1, 0) < length else window


def check_windows_fit(x: Array, windows: Windows) -> Windows:
    """Return the windows if they fit `x` at least once along each axis."""
    space = tuple(x.shape[1:-1])
    if any(window.outputs(length) < 1 for window, length in zip(windows, space, strict=True)):
        raise ShapeError(
            f"the {'x'.join(str(window.span) for window in windows)} window does not fit its "
            f"{'x'.join(map(str, space))} input (channels last). Use padding='same', a smaller "
            "window, or less pooling before it."
        )
    return windows
