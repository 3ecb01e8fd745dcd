"""Convolution and pooling. They leave their results channels last."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpnet import ops
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.primitives import Primitive, Window, Windows, slid
from xpnet.interop.onnx.layout import Order, channels_last
from xpnet.interop.onnx.reading.tensors import Tensor, Unsupported, xp
from xpnet.ops import spatial
from xpnet.ops.dispatch import apply, floating

Sizes = Sequence[int] | None


def kernel_order(rank: int) -> Order:
    """Store ONNX's `(out, in, *size)` as xpnet's `(*size, in, out)`."""
    return (*range(2, rank), 1, 0)


def _windows(
    x: Array, size: Sequence[int], strides: Sizes, dilations: Sizes, pads: Sizes
) -> Windows:
    rank = x.ndim - 2
    pads = pads or [0] * 2 * rank
    settings = size, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:]
    if (
        rank < 1
        or set(map(len, settings)) != {rank}
        or min(map(min, settings[:3])) < 1
        or min(pads) < 0
    ):
        raise ShapeError(f"size, strides, dilations and pads {settings} do not suit {rank} axes.")
    return tuple(map(Window, *settings))


def _shared(window: Window, total: int, auto_pad: str) -> Window:
    """Share padding out between the two ends."""
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return window._replace(before=before, after=total - before)


def _auto_padded(x: Array, windows: Windows, auto_pad: str) -> Windows:
    if auto_pad in ("NOTSET", "VALID", ""):
        return windows
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
        raise Unsupported(f"auto_pad={auto_pad!r} is not supported")
    same = spatial.with_padding(x, windows, "same", ["same"])
    return tuple(_shared(window, window.before + window.after, auto_pad) for window in same)


def _is_narrow(windows: Windows) -> bool:
    """Tell whether no window lies wholly in the padding."""
    return all(max(window.before, window.after) < window.span for window in windows)


def _padded(x: Array, windows: Windows) -> Array:
    return ops.pad(x, [(0, 0), *((window.before, window.after) for window in windows), (0, 0)])


def _operands(x: Tensor, w: Tensor) -> tuple[Array, Array]:
    if not x.rank == w.rank > 2:
        raise ShapeError(f"a kernel of shape {w.shape} does not fit an input of shape {x.shape}.")
    return floating(x.stored(channels_last(x.rank))), w.stored(kernel_order(w.rank))


def _biased(y: Array, bias: Tensor | None) -> Tensor:
    return Tensor(y if bias is None else y + bias.value, channels_last(y.ndim))


def _conv(
    x: Tensor, w: Tensor, bias: Tensor | None = None, *, auto_pad: str, group: int,
    kernel_shape: Sizes = None, strides: Sizes = None, dilations: Sizes = None, pads: Sizes = None,
) -> Tensor:  # fmt: skip
    images, kernel = _operands(x, w)
    if w.shape[1] * group != x.shape[1] or w.shape[0] % group:
        raise ShapeError(f"a kernel of shape {w.shape} in {group} groups does not fit {x.shape}.")
    windows = _auto_padded(
        images, _windows(images, w.shape[2:], strides, dilations, pads), auto_pad
    )
    if not _is_narrow(windows):
        images, windows = _padded(images, windows), tuple(Window(*each[:3]) for each in windows)
    shape = slid(images.shape, spatial.check_windows_fit(images, windows), w.shape[0])
    return _biased(apply(Primitive.CONV, [images, kernel], shape, windows), bias)


def _conv_transpose(
    x: Tensor, w: Tensor, bias: Tensor | None = None, *, auto_pad: str, group: int,
    kernel_shape: Sizes = None, strides: Sizes = None, dilations: Sizes = None, pads: Sizes = None,
    output_padding: Sizes = None, output_shape: Sizes = None,
) -> Tensor:  # fmt: skip
    images, kernel = _operands(x, w)
    if w.shape[0] != x.shape[1] or group < 1 or w.shape[0] % group:
        raise ShapeError(f"a kernel of shape {w.shape} in {group} groups does not fit {x.shape}.")
    windows, lengths, cuts, widths = [], [], [], []
    for axis, window in enumerate(_windows(images, w.shape[2:], strides, dilations, pads)):
        count, extra = x.shape[axis + 2], output_padding[axis] if output_padding else 0
        reach = (count - 1) * window.stride + window.span
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis + 2 - x.rank] if output_shape else count * window.stride
            spare = reach + extra - wanted
            window = _shared(window, spare, auto_pad)
            window = window if spare >= 0 else window._replace(before=0, after=spare)
        # A convolution's padding can stand for this much of the cropping. The rest follows.
        before, after = window.before, window.after - extra
        first, last = (
            min(before, window.span - 1),
            min(max(after, 1 - window.stride), window.span - 1),
        )
        windows.append(window._replace(before=first, after=max(last, 0)))
        lengths.append(reach - first - last)
        cuts.append(slice(before - first, lengths[-1] - max(after - last, 0)))
        widths.append((0, max(last - after, 0)))
        if reach - before - after < 1:
            raise ShapeError(f"the pads {pads} leave nothing of an input of shape {x.shape}.")
    shape = (x.shape[0], *lengths, w.shape[1] * group)
    y = apply(Primitive.CONV_INPUT_GRAD, [images, kernel], shape, tuple(windows))[:, *cuts, :]
    return _biased(ops.pad(y, [(0, 0), *widths, (0, 0)]) if np.any(widths) else y, bias)


def _pooled(op: Primitive, x: Array, windows: Windows) -> Array:
    shape = slid(x.shape, spatial.check_windows_fit(x, windows), x.shape[-1])
    if _is_narrow(windows) and all(window.dilation == 1 for window in windows):
        return apply(op, [x], shape, windows)
    padded = _padded(x, windows)
    if op is Primitive.MAX_POOL:
        inside = _padded(xp.ones((1, *x.shape[1:-1], 1)), windows)
        padded = xp.where(inside > 0, padded, -math.inf)
    reads = [
        [slice(at, at + n * w.stride, w.stride) for at in range(0, w.span, w.dilation)]
        for w, n in zip(windows, shape[1:], strict=False)
    ]
    views = (padded[:, *tap, :] for tap in itertools.product(*reads))
    return functools.reduce(xp.maximum if op is Primitive.MAX_POOL else xp.add, views)


def _pool(op: Primitive) -> Callable[..., Tensor]:
    def pool(
        x: Tensor, *, auto_pad: str, kernel_shape: Sequence[int], strides: Sizes = None,
        dilations: Sizes = None, pads: Sizes = None, ceil_mode: int = 0, count_include_pad: int = 0,
        storage_order: int = 0,
    ) -> Tensor:  # fmt: skip
        images = floating(x.stored(order := channels_last(x.rank)))
        given = _auto_padded(
            images, _windows(images, kernel_shape, strides, dilations, pads), auto_pad
        )
        windows = tuple(map(spatial.with_ceil_mode, given, x.shape[2:])) if ceil_mode else given
        y = _pooled(op, images, windows)
        if op is Primitive.SUM_POOL:
            if count_include_pad and windows != given and max(dilations or [1]) > 1:
                raise Unsupported("count_include_pad with dilations and ceil_mode is not supported")
            sides = []
            for window, length, count in zip(given, x.shape[2:], y.shape[1:], strict=False):
                read = window.source(np.arange(count)[:, None], np.arange(window.size))  # type: ignore[arg-type]
                before, after = (window.before, window.after) if count_include_pad else (0, 0)
                sides.append(np.sum((read >= -before) & (read < length + after), axis=1))
            counts = functools.reduce(np.multiply.outer, sides)[..., None].astype(y.dtype)
            y = y / (counts.max() if counts.min() == counts.max() else counts)
        return Tensor(xp.astype(y, x.array.dtype), order)

    return pool


def _lp_pool(
    x: Tensor, *, p: int, auto_pad: str, kernel_shape: Sequence[int], strides: Sizes = None,
    dilations: Sizes = None, pads: Sizes = None, ceil_mode: int = 0,
) -> Tensor:  # fmt: skip
    images = x.stored(order := channels_last(x.rank))
    given = _auto_padded(images, _windows(images, kernel_shape, strides, dilations, pads), auto_pad)
    windows = tuple(map(spatial.with_ceil_mode, given, x.shape[2:])) if ceil_mode else given
    total = _pooled(Primitive.SUM_POOL, xp.abs(images) ** p, windows)
    return Tensor(xp.where(total == 0, 0, xp.where(total == 0, 1, total) ** (1 / p)), order)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "LpPool": _lp_pool,
    "MaxPool": _pool(Primitive.MAX_POOL),
    "AveragePool": _pool(Primitive.SUM_POOL),
}
