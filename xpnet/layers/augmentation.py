"""Random changes to `(batch, height, width, channels)` images in training, drawn for each image."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Unpack

import array_api_compat as compat

from xpnet import random
from xpnet._base.arguments import integer, number
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import LayerOptions, as_float
from xpnet.layers.checks import check_images
from xpnet.layers.noise import Stochastic
from xpnet.storage.checked import Checks, finite, one_of, optional

_FLIPS = {"horizontal": (2,), "vertical": (1,), "horizontal_and_vertical": (1, 2)}
_STEPS = 256  # To a pixel. Shifts are whole steps, so that no backend rounds one differently.


def _reflected(xp: Any, positions: Array, length: int) -> Array:
    folded = positions % (2 * length)
    return xp.minimum(folded, 2 * length - 1 - folded)


def _clamped(xp: Any, positions: Array, length: int) -> Array:
    return xp.clip(positions, 0, length - 1)


_FILLS: dict[str, Callable[[Any, Array, int], Array]] = {
    "reflect": _reflected,
    "wrap": lambda xp, positions, length: positions % length,
    "nearest": _clamped,
    "constant": _clamped,
}


def _as_range(factor: Any, what: str, whole: str = "the image") -> tuple[float, float]:
    """Read a factor as the least and the most share."""
    pair = factor if isinstance(factor, tuple | list) else (-number(factor, what), factor)
    shares = [finite(share, what) for share in pair]
    if len(shares) != 2 or not -1 <= shares[0] <= shares[1] <= 1:
        raise ValueError(
            f"{what} is a share of {whole} up to 1, or a pair (least, most) between -1 and 1, "
            f"not {factor!r}."
        )
    return shares[0], shares[1]


class RandomFlip(Stochastic):
    """In training, mirror each image with probability 1/2.

    Args:
        mode: "horizontal" swaps left and right, "vertical" swaps top and bottom, and
            "horizontal_and_vertical" draws for each of the two.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {"mode": one_of(_FLIPS)}

    def __init__(
        self,
        mode: str = "horizontal_and_vertical",
        seed: int | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(seed, **options)
        self.mode = mode

    def call(self, x: Array, training: bool = False) -> Array:
        x = _as_images(x)
        xp = array_namespace(x)
        for axis in _FLIPS[self.mode] if training else ():
            with self.__xpnet_drawing__():
                flipped = random.bernoulli((x.shape[0], 1, 1, 1), like=x)
            x = xp.where(flipped, xp.flip(x, axis=axis), x)
        return x


class RandomCrop(Stochastic):
    """Cut `height` by `width` pixels from anywhere in training, and from the centre otherwise.

    Args:
        height: The output's height, at most the input's.
        width: The output's width, at most the input's.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {"height": integer, "width": integer}

    def __init__(
        self, height: int, width: int, seed: int | None = None, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(seed, **options)
        self.height, self.width = height, width

    def call(self, x: Array, training: bool = False) -> Array:
        x = _as_images(x)
        if self.height > x.shape[1] or self.width > x.shape[2]:
            raise ShapeError(
                f"a {self.height}x{self.width} crop does not fit. Put ZeroPadding2D before it, or "
                "crop less."
            )
        for axis, length in ((1, self.height), (2, self.width)):
            spare = x.shape[axis] - length
            if training and spare:
                with self.__xpnet_drawing__():
                    x = _take_per_image(x, axis, _draw_integers(x, 0, spare) + _arange(x, length))
            else:
                x = x[*[slice(None)] * axis, spare // 2 : spare // 2 + length, ...]
        return x


class Resampling(Stochastic):
    """A layer that reads images between their pixels and beyond their edges."""

    checks: ClassVar[Checks] = {
        "fill_mode": one_of(_FILLS),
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

    checks: ClassVar[Checks] = {"height_factor": _as_range, "width_factor": _as_range}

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

    def call(self, x: Array, training: bool = False) -> Array:
        x = _as_images(x)
        for axis, span in ((1, self.height_factor), (2, self.width_factor)):
            if training and any(span):
                with self.__xpnet_drawing__():
                    steps = _draw_integers(
                        x, *(round(share * x.shape[axis] * _STEPS) for share in span)
                    )
                x = self.__shift(x, axis, steps)
        return x

    def __shift(self, x: Array, axis: int, steps: Array) -> Array:
        xp, length, lead = array_namespace(x), x.shape[axis], (slice(None),) * axis
        if self.interpolation == "nearest":
            return self.__read(x, axis, _arange(x, length) - (steps + _STEPS // 2) // _STEPS)
        wide = self.__read(x, axis, _arange(x, length + 1) - steps // _STEPS - 1)
        before, here = wide[*lead, :-1, ...], wide[*lead, 1:, ...]
        share = xp.astype(steps % _STEPS, xp.float32) * (1 / _STEPS)
        return here + xp.reshape(share, (-1, 1, 1, 1)) * (before - here)

    def __read(self, x: Array, axis: int, positions: Array) -> Array:
        xp = array_namespace(x)
        inside = _FILLS[self.fill_mode](xp, positions, x.shape[axis])
        picked = _take_per_image(x, axis, inside)
        if self.fill_mode != "constant":
            return picked
        shape = [n if a in (0, axis) else 1 for a, n in enumerate(picked.shape)]
        fill = xp.full_like(picked, self.fill_value)
        return xp.where(xp.reshape(inside == positions, tuple(shape)), picked, fill)


class _Warp(Resampling):
    """Reads each pixel from the place that `__xpnet_source__` gives."""

    def call(self, x: Array, training: bool = False) -> Array:
        x = _as_images(x)
        if not training:
            return x
        xp, (height, width) = array_namespace(x), x.shape[1:3]
        middle, centre = (height - 1) / 2, (width - 1) / 2
        down = xp.astype(_arange(x, height), xp.float32)[None, :, None] - middle
        across = xp.astype(_arange(x, width), xp.float32)[None, None, :] - centre
        with self.__xpnet_drawing__():
            down, across = xp.broadcast_arrays(*self.__xpnet_source__(down, across, x))
        rows, columns = down + middle, across + centre
        if self.interpolation == "nearest":
            return self.__pixels(x, xp.floor(rows + 0.5), xp.floor(columns + 0.5))
        top, left = xp.floor(rows), xp.floor(columns)
        upper, lower = (
            _blend(self.__pixels(x, row, left), self.__pixels(x, row, left + 1), columns - left)
            for row in (top, top + 1)
        )
        return _blend(upper, lower, rows - top)

    def __xpnet_source__(self, down: Array, across: Array, x: Array) -> tuple[Array, Array]:
        """Map offsets from the output's centre to offsets from the input's."""
        raise NotImplementedError

    def __pixels(self, x: Array, rows: Array, columns: Array) -> Array:
        xp, (count, height, width, channels) = array_namespace(x), x.shape
        rows, columns = xp.astype(rows, xp.int32), xp.astype(columns, xp.int32)
        fill = _FILLS[self.fill_mode]
        row, column = fill(xp, rows, height), fill(xp, columns, width)
        places = (_arange(x, count)[:, None, None] * height + row) * width + column
        taken = xp.take(xp.reshape(x, (-1, channels)), xp.reshape(places, (-1,)), axis=0)
        taken = xp.reshape(taken, x.shape)
        if self.fill_mode != "constant":
            return taken
        inside = (row == rows) & (column == columns)
        return xp.where(inside[..., None], taken, xp.full_like(taken, self.fill_value))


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

    checks: ClassVar[Checks] = {"factor": functools.partial(_as_range, whole="a full circle")}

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

    def __xpnet_source__(self, down: Array, across: Array, x: Array) -> tuple[Array, Array]:
        xp, angle = array_namespace(x), 2 * math.pi * _draw_within(self.factor, x)
        cos, sin = xp.cos(angle), xp.sin(angle)
        return cos * down + sin * across, cos * across - sin * down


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

    checks: ClassVar[Checks] = {"height_factor": _as_range, "width_factor": optional(_as_range)}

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

    def __xpnet_source__(self, down: Array, across: Array, x: Array) -> tuple[Array, Array]:
        tall = 1 + _draw_within(self.height_factor, x)
        wide = tall if self.width_factor is None else 1 + _draw_within(self.width_factor, x)
        return tall * down, wide * across


def _as_images(x: Array) -> Array:
    """Return a batch of 2D images as float32."""
    x = as_float(x)
    check_images(x.shape)
    return x


def _draw_integers(x: Array, low: int, high: int) -> Array:
    """Draw a column with an integer from `low` to `high` for each image."""
    xp = array_namespace(x)
    return xp.astype(random.uniform((x.shape[0], 1), 0, high - low + 1, like=x), xp.int32) + low


def _arange(x: Array, count: int) -> Array:
    """Return 0, 1, 2 and so on, on the device of `x`."""
    xp = array_namespace(x)
    return xp.arange(count, dtype=xp.int32, device=compat.device(x))


def _take_per_image(x: Array, axis: int, positions: Array) -> Array:
    """Take each image's own row of `positions` along `axis`."""
    xp, before, after = array_namespace(x), x.shape[:axis], x.shape[axis + 1 :]
    starts = xp.reshape(_arange(x, math.prod(before)), (x.shape[0], -1, 1)) * x.shape[axis]
    rows = xp.reshape(starts + positions[:, None, :], (-1,))
    taken = xp.take(xp.reshape(x, (-1, math.prod(after))), rows, axis=0)
    return xp.reshape(taken, (*before, positions.shape[1], *after))


def _draw_within(span: tuple[float, float], x: Array) -> Array:
    """Draw a number within `span` for each image."""
    return span[0] + (span[1] - span[0]) * random.uniform((x.shape[0], 1, 1), like=x)


def _blend(first: Array, second: Array, share: Array) -> Array:
    return first + share[..., None] * (second - first)
