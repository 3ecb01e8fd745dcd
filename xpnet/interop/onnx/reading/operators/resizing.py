"""Resize, one axis at a time, with positions and weights that are worked out while tracing."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.shaping import checked_axes
from xpnet.interop.onnx.reading.tensors import Tensor, Unsupported, numbers, xp

# Where outputs `i` of `new` lie among `old` inputs, for a scale `s`.
_POSITIONS: dict[str, Callable[..., Any]] = {
    "asymmetric": lambda i, old, new, s: i / s,
    "half_pixel": lambda i, old, new, s: (i + 0.5) / s - 0.5,
    "pytorch_half_pixel": lambda i, old, new, s: (i + 0.5) / s - 0.5 if new > 1 else i * 0.0,
    "half_pixel_symmetric": lambda i, old, new, s: (old - new / s) / 2 + (i + 0.5) / s - 0.5,
    "tf_half_pixel_for_nn": lambda i, old, new, s: (i + 0.5) / s,
    "align_corners": lambda i, old, new, s: i * (old - 1) / max(new - 1, 1),
}
_POLICIES = ("stretch", "not_larger", "not_smaller")
_ROUNDINGS: dict[str, Callable[..., Any]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


def _resize(
    x: Tensor, roi: Any = None, scales: Any = None, sizes: Tensor | None = None, *,
    mode: str, coordinate_transformation_mode: str, nearest_mode: str,
    cubic_coeff_a: float = -0.75, exclude_outside: int = 0, extrapolation_value: float = 0,
    antialias: int = 0, axes: list[int] | None = None, keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:  # fmt: skip
    for name, value, known in (
        ("mode", mode, ("nearest", "linear", "cubic")),
        ("coordinate_transformation_mode", coordinate_transformation_mode, _POSITIONS),
        ("nearest_mode", nearest_mode, _ROUNDINGS),
        ("keep_aspect_ratio_policy", keep_aspect_ratio_policy, _POLICIES),
    ):
        if value not in known:
            raise Unsupported(f"{name}={value!r} is not supported")
    chosen = checked_axes(axes, x.shape)
    olds, factors = [x.shape[axis] for axis in chosen], numbers(scales, "a scale")
    if sizes is None or factors:
        news = [int(np.float32(old) * np.float32(s)) for old, s in zip(olds, factors, strict=True)]
    else:
        news = numbers(sizes, "a size")
        factors = [new / old for new, old in zip(news, olds, strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            factor = min(factors) if keep_aspect_ratio_policy == "not_larger" else max(factors)
            factors, news = [factor] * len(olds), [int(old * factor + 0.5) for old in olds]
    if not 0 < min(news) <= max(news) <= 2**24:
        raise ShapeError(f"shape {x.shape} cannot be resized to the lengths {news}.")
    y = xp.asarray(x.array)
    for place, old, new, scale in zip(x.axes(chosen), olds, news, factors, strict=True):
        if (new, scale) == (old, 1):
            continue
        at = _POSITIONS[coordinate_transformation_mode](np.arange(new), old, new, scale)
        if mode == "nearest":
            y = _picked(y, _ROUNDINGS[nearest_mode](at), place)
            continue
        stretch = max(1 / scale, 1) if antialias else 1
        reach = math.ceil(stretch * (1 if mode == "linear" else 2))
        taps = np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]
        gaps = np.abs(taps - at) / stretch
        weights = np.maximum(1 - gaps, 0) if mode == "linear" else _cubic(gaps, cubic_coeff_a)
        weights = weights * ((taps >= 0) & (taps < old)) if exclude_outside else weights
        weights = (weights / weights.sum(axis=0)).reshape(-1, new, *[1] * (x.rank - place - 1))
        shares = xp.asarray(weights, dtype=xp.result_type(y, 0.0))
        y = functools.reduce(
            xp.add, [_picked(y, tap, place) * shares[n] for n, tap in enumerate(taps)]
        )
    return x.like(xp.astype(y, x.array.dtype))


def _picked(x: Array, positions: Any, axis: int) -> Array:
    length = x.shape[axis]
    rows, times = np.clip(positions, 0, length - 1).astype("int32"), len(positions) // length
    if np.array_equal(rows, np.arange(length).repeat(times)):
        return xp.repeat(x, times, axis=axis)
    return xp.take(x, rows, axis=axis)


def _cubic(gap: Any, a: float) -> Any:
    """Return the weights of Keys (1981)."""
    near, far = ((a + 2) * gap - (a + 3)) * gap**2 + 1, a * (((gap - 5) * gap + 8) * gap - 4)
    return np.where(gap <= 1, near, np.where(gap < 2, far, 0))


def _upsample(x: Tensor, scales: Any, mode: str) -> Tensor:
    """Also Resize in opset 10, whose nearest neighbour rounds up when it shrinks."""
    for axis, scale in enumerate(numbers(scales, "a scale")):
        x = _resize(
            x, scales=[scale], axes=[axis], mode=mode.replace("bilinear", "linear"),
            coordinate_transformation_mode="asymmetric",
            nearest_mode="ceil" if scale < 1 else "floor",
        )  # fmt: skip
    return x


OPERATORS: dict[str, Callable[..., Any]] = {"Resize": _resize, "Upsample": _upsample}
