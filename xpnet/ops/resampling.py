"""Reading arrays between their elements and beyond their edges."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpnet._base.arguments import choose
from xpnet.backends import Array, dtype_of
from xpnet.ops.arguments import array, floats, xp
from xpnet.ops.creation import cast
from xpnet.ops.elementwise import where
from xpnet.ops.functions import FILLS
from xpnet.ops.indexing import take
from xpnet.ops.shaping import reshape
from xpnet.storage import rebuilding


def _cubic(x: Array) -> Array:
    """Keys's kernel (1981)."""
    return np.where(x < 1, 1 + x * x * (1.5 * x - 2.5), 0.5 * (1 - x) * (2 - x) ** 2)


# Each kernel's radius, and its weight at a distance within that.
_KERNELS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "bilinear": (1, lambda x: 1 - x),
    "bicubic": (2, _cubic),
    "lanczos3": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
    "lanczos5": (5, lambda x: np.sinc(x) * np.sinc(x / 5)),
}
_INTERPOLATIONS = {"nearest": None, **_KERNELS}


def resized(x: Array, axis: int, length: int, interpolation: str, antialias: bool) -> Array:
    """Stretch one axis. An element stands for the middle of its pixel."""
    old, kernel = x.shape[axis], choose(interpolation, _INTERPOLATIONS, "interpolation")
    if old == length:
        return x if kernel is None else floats(x)
    rebuilding.check_table(10 * (length + old))
    if kernel is None:
        return take(x, array((2 * np.arange(length) + 1) * old // (2 * length), "int32"), axis)
    (radius, weigh), width = kernel, max(old / length, 1) if antialias else 1
    middles = (np.arange(length) + 0.5) * old / length - 0.5
    taps = np.floor(middles - radius * width) + 1 + np.c_[: math.ceil(2 * radius * width)]
    distances = abs(taps - middles) / width
    weights = np.where((distances < radius) & (taps >= 0) & (taps < old), weigh(distances), 0)
    weights = (weights / weights.sum(0)).reshape(*taps.shape, *[1] * (x.ndim - 1 - axis % x.ndim))
    total = None
    for places, shares in zip(taps.clip(0, old - 1), weights, strict=True):
        picked = floats(take(x, array(places, "int32"), axis))
        part = picked * array(shares, dtype_of(picked))
        total = part if total is None else total + part
    return total


def sampled(
    x: Array, coordinates: Sequence[Array], linear: bool, fill_mode: str, fill_value: Any
) -> Array:
    """Read the first axes of `x` at these coordinates, which broadcast. The other axes follow."""
    fold, rank = choose(fill_mode, FILLS, "fill_mode"), len(coordinates)
    lengths, rest = x.shape[:rank], x.shape[rank:]
    table = reshape(floats(x) if linear else x, (math.prod(lengths), *rest))

    def neighbours(at: Array) -> list[tuple[Array, Array]]:
        if dtype_of(at).kind != "f":
            return [(cast(at, "int32"), None)]
        if not linear:
            return [(cast(xp.sign(at) * xp.floor(xp.abs(at) + 0.5), "int32"), None)]
        below, share = cast(xp.floor(at), "int32"), cast(at - xp.floor(at), dtype_of(table))
        return [(below, 1 - share), (below + 1, share)]

    def widened(values: Array) -> Array:
        return values[..., *[None] * len(rest)]

    parts = []
    for corner in itertools.product(*map(neighbours, coordinates)):
        flat, inside = array(0), array(True)
        for (index, _), length in zip(corner, lengths, strict=True):
            flat = flat * length + fold(xp, index, length)
            inside = inside & (index >= 0) & (index < length)
        part = take(table, flat, 0)
        if fill_mode == "constant":
            part = where(widened(inside), part, cast(fill_value, dtype_of(table)))
        shares = [share for _, share in corner if share is not None]
        parts.append(part * widened(functools.reduce(operator.mul, shares)) if shares else part)
    y = functools.reduce(operator.add, parts)
    return y if dtype_of(y) == dtype_of(x) else cast(xp.floor(y + 0.5), dtype_of(x))
