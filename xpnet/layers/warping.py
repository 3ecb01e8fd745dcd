"""Random turns and zooms of `(batch, height, width, channels)` images, drawn for each image."""

import math
from collections.abc import Sequence
from typing import Unpack

from xpnet import random
from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace
from xpnet.layers.augmentation import FILLS, Resampling, as_images, counting, span_of
from xpnet.layers.base import LayerOptions


class _Warp(Resampling):
    """Reads each pixel from the place that `_source` gives."""

    def call(self, x: Array, training: bool = False) -> Array:
        x = as_images(x)
        if not training:
            return x
        xp, (height, width) = array_namespace(x), x.shape[1:3]
        middle, centre = (height - 1) / 2, (width - 1) / 2
        down = xp.astype(counting(x, height), xp.float32)[None, :, None] - middle
        across = xp.astype(counting(x, width), xp.float32)[None, None, :] - centre
        with self._drawing():
            down, across = xp.broadcast_arrays(*self._source(down, across, x))
        rows, columns = down + middle, across + centre
        if self.interpolation == "nearest":
            return self._pixels(x, xp.floor(rows + 0.5), xp.floor(columns + 0.5))
        top, left = xp.floor(rows), xp.floor(columns)
        upper, lower = (
            _blend(self._pixels(x, row, left), self._pixels(x, row, left + 1), columns - left)
            for row in (top, top + 1)
        )
        return _blend(upper, lower, rows - top)

    def _source(self, down: Array, across: Array, x: Array) -> tuple[Array, Array]:
        """Map offsets from the output's centre to offsets from the input's."""
        raise NotImplementedError

    def _pixels(self, x: Array, rows: Array, columns: Array) -> Array:
        xp, (count, height, width, channels) = array_namespace(x), x.shape
        rows, columns = xp.astype(rows, xp.int32), xp.astype(columns, xp.int32)
        fill = FILLS[self.fill_mode]
        row, column = fill(xp, rows, height), fill(xp, columns, width)
        places = (counting(x, count)[:, None, None] * height + row) * width + column
        taken = xp.take(xp.reshape(x, (-1, channels)), xp.reshape(places, (-1,)), axis=0)
        taken = xp.reshape(taken, x.shape)
        if self.fill_mode != "constant":
            return taken
        inside = (row == rows) & (column == columns)
        return xp.where(inside[..., None], taken, xp.full_like(taken, self.fill_value))


class RandomRotation(_Warp):
    """Turn each image about its centre by up to a share of a full circle, either way.

    `factor` may be a pair `(least, most)`, in which positive is anticlockwise. The other arguments
    are those of `RandomTranslation`.
    """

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
        self.factor = span_of(factor, "factor", "a full circle")

    def _source(self, down: Array, across: Array, x: Array) -> tuple[Array, Array]:
        xp, angle = array_namespace(x), 2 * math.pi * _share(self.factor, x)
        cos, sin = xp.cos(angle), xp.sin(angle)
        return cos * down + sin * across, cos * across - sin * down


class RandomZoom(_Warp):
    """Zoom each image in or out by up to a share of its size, keeping its shape.

    A factor may be a pair `(least, most)`, in which positive zooms out. Without `width_factor`,
    proportions are kept. The other arguments are those of `RandomTranslation`.
    """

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
        self.height_factor = span_of(height_factor, "height_factor")
        self.width_factor = None if width_factor is None else span_of(width_factor, "width_factor")

    def _source(self, down: Array, across: Array, x: Array) -> tuple[Array, Array]:
        tall = 1 + _share(self.height_factor, x)
        wide = tall if self.width_factor is None else 1 + _share(self.width_factor, x)
        return tall * down, wide * across


def _share(span: tuple[float, float], x: Array) -> Array:
    """Draw a number within `span` for each image."""
    return span[0] + (span[1] - span[0]) * random.uniform((x.shape[0], 1, 1), like=x)


def _blend(first: Array, second: Array, share: Array) -> Array:
    return first + share[..., None] * (second - first)
