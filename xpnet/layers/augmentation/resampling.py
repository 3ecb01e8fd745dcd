"""Random shifts, turns and zooms, which read images between their pixels and beyond their edges."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias, Unpack

from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace
from xpnet.layers.augmentation.base import (
    Geometric,
    Move,
    arange,
    as_range,
    draw_integers,
    draw_within,
    take_per_image,
)
from xpnet.layers.base import LayerOptions
from xpnet.ops.functions import FILLS
from xpnet.storage.checked import Checks, finite, one_of, optional

_STEPS = 256  # To a pixel. Shifts are whole steps, so that no backend rounds one differently.


class Resampling(Geometric):
    """A layer that reads images between their pixels and beyond their edges."""

    checks: ClassVar[Checks] = {
        "fill_mode": one_of(["reflect", "wrap", "nearest", "constant"]),
        "interpolation": one_of(["bilinear", "nearest"]),
        "fill_value": finite,
    }

    def __init__(
        self,
        fill_mode: str,
        interpolation: str,
        seed: int | None,
        fill_value: float,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(seed, **options)
        self.fill_mode, self.interpolation, self.fill_value = fill_mode, interpolation, fill_value

    def __xpnet_filled__(self, inside: Array, x: Array, is_mask: bool) -> Array:
        """Return `x` where it is `inside` the image. Outside, a mask has the label 0."""
        xp = array_namespace(x)
        return xp.where(
            inside, x, xp.zeros_like(x) if is_mask else xp.full_like(x, self.fill_value)
        )


class RandomTranslation(Resampling):
    """In training, shift each image by up to a share of its height and width, either way.

    Args:
        height_factor: The greatest shift as a share of the height, or a pair `(least, most)` in
            which positive is down.
        width_factor: The same for the width, where positive is right.
        fill_mode: What comes in beside the pixels `a b c`: `c b a` for "reflect", `a b c` for
            "wrap", `c c c` for "nearest", and `fill_value` for "constant".
        interpolation: "bilinear" blends neighbouring pixels, and "nearest" takes the closest one.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        fill_value: The value outside the image, if `fill_mode` is "constant".
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {"height_factor": as_range, "width_factor": as_range}

    def __init__(
        self,
        height_factor: float | Sequence[float],
        width_factor: float | Sequence[float],
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, **options)
        self.height_factor: Any = height_factor
        self.width_factor: Any = width_factor

    def __xpnet_axes__(self, size: Sequence[int]) -> Sequence[int]:
        return _axes_with(self.height_factor, self.width_factor)

    def __xpnet_draw__(self, images: Array, training: bool) -> list[Move]:
        moves: list[Move] = []
        for axis, span in ((1, self.height_factor), (2, self.width_factor)):
            if training and any(span):
                length = images.shape[axis]
                steps = draw_integers(images, *(round(share * length * _STEPS) for share in span))
                moves.append(functools.partial(self.__shift, axis, length, steps))
        return moves

    def __shift(self, axis: int, drawn_for: int, steps: Array, x: Array, is_mask: bool) -> Array:
        xp, length, lead = array_namespace(x), x.shape[axis], (slice(None),) * axis
        if length != drawn_for:
            if self.interpolation == "nearest":  # The images move by whole pixels.
                steps = (steps + _STEPS // 2) // _STEPS * _STEPS
            steps = steps * max(length // drawn_for, 1) // max(drawn_for // length, 1)
        if is_mask or self.interpolation == "nearest":
            whole = (steps + _STEPS // 2) // _STEPS
            return self.__read(x, axis, arange(x, length) - whole, is_mask)
        wide = self.__read(x, axis, arange(x, length + 1) - steps // _STEPS - 1, is_mask)
        before, here = wide[*lead, :-1, ...], wide[*lead, 1:, ...]
        share = xp.astype(steps % _STEPS, xp.float32) * (1 / _STEPS)
        return here + xp.reshape(share, (-1, 1, 1, 1)) * (before - here)

    def __read(self, x: Array, axis: int, positions: Array, is_mask: bool) -> Array:
        xp = array_namespace(x)
        inside = FILLS[self.fill_mode](xp, positions, x.shape[axis])
        picked = take_per_image(x, axis, inside)
        if self.fill_mode != "constant":
            return picked
        shape = [n if a in (0, axis) else 1 for a, n in enumerate(picked.shape)]
        return self.__xpnet_filled__(xp.reshape(inside == positions, tuple(shape)), picked, is_mask)


Source: TypeAlias = Callable[[Array, Array], Sequence[Array]]
"""Maps offsets down and across from the output's centre to offsets from the input's."""


class _Warp(Resampling):
    """Reads each pixel from the place that `__xpnet_source__` draws."""

    def __xpnet_draw__(self, images: Array, training: bool) -> list[Move]:
        source = self.__xpnet_source__(images) if training else None
        return [functools.partial(self.__warp, source)] if source else []

    def __xpnet_source__(self, images: Array) -> Source | None:
        """Draw where each image's pixels come from. With factors of 0, return `None`."""
        raise NotImplementedError

    def __warp(self, source: Source, x: Array, is_mask: bool) -> Array:
        xp, (height, width) = array_namespace(x), x.shape[1:3]
        middle, centre = (height - 1) / 2, (width - 1) / 2
        down = xp.astype(arange(x, height), xp.float32)[None, :, None] - middle
        across = xp.astype(arange(x, width), xp.float32)[None, None, :] - centre
        down, across = xp.broadcast_arrays(*source(down, across))
        rows, columns = down + middle, across + centre
        pixels = functools.partial(self.__pixels, x, is_mask)
        if is_mask or self.interpolation == "nearest":
            return pixels(xp.floor(rows + 0.5), xp.floor(columns + 0.5))
        top, left = xp.floor(rows), xp.floor(columns)
        upper, lower = (
            _blend(pixels(row, left), pixels(row, left + 1), columns - left)
            for row in (top, top + 1)
        )
        return _blend(upper, lower, rows - top)

    def __pixels(self, x: Array, is_mask: bool, rows: Array, columns: Array) -> Array:
        xp, (count, height, width, channels) = array_namespace(x), x.shape
        rows, columns = xp.astype(rows, xp.int32), xp.astype(columns, xp.int32)
        fill = FILLS[self.fill_mode]
        row, column = fill(xp, rows, height), fill(xp, columns, width)
        places = (arange(x, count)[:, None, None] * height + row) * width + column
        taken = xp.take(xp.reshape(x, (-1, channels)), xp.reshape(places, (-1,)), axis=0)
        taken = xp.reshape(taken, x.shape)
        if self.fill_mode != "constant":
            return taken
        inside = (row == rows) & (column == columns)
        return self.__xpnet_filled__(inside[..., None], taken, is_mask)


class RandomRotation(_Warp):
    """In training, turn each image about its centre by a random angle, either way.

    Args:
        factor: The greatest turn as a share of a full circle, or a pair `(least, most)` in which
            positive is anticlockwise.
        fill_mode: What comes in beside the pixels `a b c`: `c b a` for "reflect", `a b c` for
            "wrap", `c c c` for "nearest", and `fill_value` for "constant".
        interpolation: "bilinear" blends neighbouring pixels, and "nearest" takes the closest one.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        fill_value: The value outside the image, if `fill_mode` is "constant".
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {"factor": functools.partial(as_range, whole="a full circle")}

    def __init__(
        self,
        factor: float | Sequence[float],
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, **options)
        self.factor: Any = factor

    def __xpnet_source__(self, images: Array) -> Source | None:
        xp, angle = array_namespace(images), 2 * math.pi * draw_within(self.factor, images)
        if not any(self.factor):
            return None
        cos, sin = xp.cos(angle), xp.sin(angle)
        return lambda down, across: (cos * down + sin * across, cos * across - sin * down)


class RandomZoom(_Warp):
    """In training, zoom each image in or out by up to a share of its size, keeping its shape.

    Args:
        height_factor: The greatest zoom as a share of the height, or a pair `(least, most)` in
            which positive zooms out.
        width_factor: The same for the width. `None` keeps the proportions.
        fill_mode: What comes in beside the pixels `a b c`: `c b a` for "reflect", `a b c` for
            "wrap", `c c c` for "nearest", and `fill_value` for "constant".
        interpolation: "bilinear" blends neighbouring pixels, and "nearest" takes the closest one.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        fill_value: The value outside the image, if `fill_mode` is "constant".
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {"height_factor": as_range, "width_factor": optional(as_range)}

    def __init__(
        self,
        height_factor: float | Sequence[float],
        width_factor: float | Sequence[float] | None = None,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, **options)
        self.height_factor: Any = height_factor
        self.width_factor: Any = width_factor

    def __xpnet_axes__(self, size: Sequence[int]) -> Sequence[int]:
        return _axes_with(self.height_factor, self.width_factor or self.height_factor)

    def __xpnet_source__(self, images: Array) -> Source | None:
        tall = 1 + draw_within(self.height_factor, images)
        wide = tall if self.width_factor is None else 1 + draw_within(self.width_factor, images)
        if not any(self.height_factor + (self.width_factor or ())):
            return None
        return lambda down, across: (tall * down, wide * across)


def _axes_with(*spans: tuple[float, float]) -> list[int]:
    """Return the axes, of the height and the width, whose factors are not 0."""
    return [axis for axis, span in enumerate(spans, 1) if any(span)]


def _blend(first: Array, second: Array, share: Array) -> Array:
    return first + share[..., None] * (second - first)
