"""Random changes to `(batch, height, width, channels)` images in training, drawn for each image."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import array_api_compat as compat

from xpnet import random
from xpnet._base.arguments import choose, integer, number
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import LayerOptions, as_float
from xpnet.layers.checks import check_images
from xpnet.layers.noise import Stochastic

_FLIPS = {"horizontal": (2,), "vertical": (1,), "horizontal_and_vertical": (1, 2)}
_STEPS = 256  # To a pixel. Shifts are whole steps, so that no backend rounds one differently.


class RandomFlip(Stochastic):
    """Mirror each image with probability 1/2: "horizontal" swaps left and right."""

    def __init__(
        self,
        mode: str = "horizontal_and_vertical",
        seed: int | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(seed, **options)
        choose(mode, _FLIPS, "mode")
        self.mode = mode

    def call(self, x: Array, training: bool = False) -> Array:
        x = as_images(x)
        xp = array_namespace(x)
        for axis in _FLIPS[self.mode] if training else ():
            with self._drawing():
                flipped = random.bernoulli((x.shape[0], 1, 1, 1), like=x)
            x = xp.where(flipped, xp.flip(x, axis=axis), x)
        return x


class RandomCrop(Stochastic):
    """Cut `height` by `width` pixels from anywhere in training, and from the centre otherwise."""

    def __init__(
        self, height: int, width: int, seed: int | None = None, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(seed, **options)
        self.height = integer(height, "RandomCrop's height")
        self.width = integer(width, "RandomCrop's width")

    def call(self, x: Array, training: bool = False) -> Array:
        x = as_images(x)
        if self.height > x.shape[1] or self.width > x.shape[2]:
            raise ShapeError(
                f"a {self.height}x{self.width} crop does not fit. Put ZeroPadding2D before it, or "
                "crop less."
            )
        for axis, length in ((1, self.height), (2, self.width)):
            spare = x.shape[axis] - length
            if training and spare:
                with self._drawing():
                    x = _picked(x, axis, _draw(x, 0, spare) + counting(x, length))
            else:
                x = x[*[slice(None)] * axis, spare // 2 : spare // 2 + length, ...]
        return x


class Resampling(Stochastic):
    """A layer that reads images between their pixels and beyond their edges."""

    def __init__(
        self,
        fill_mode: str,
        interpolation: str,
        seed: int | None,
        fill_value: float,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(seed, **options)
        choose(fill_mode, FILLS, "fill_mode")
        choose(interpolation, dict.fromkeys(["bilinear", "nearest"]), "interpolation")
        self.fill_mode, self.interpolation = fill_mode, interpolation
        self.fill_value = number(fill_value, "fill_value", low=-math.inf)


class RandomTranslation(Resampling):
    """Shift each image by up to a share of its height and width, either way.

    A factor may be a pair `(least, most)`, in which positive is down or right. `fill_mode` says
    what comes in beside `a b c`: "reflect" `c b a`, "wrap" `a b c`, "nearest" `c c c`, and
    "constant" `fill_value`.
    """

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
        self.height_factor = span_of(height_factor, "height_factor")
        self.width_factor = span_of(width_factor, "width_factor")

    def call(self, x: Array, training: bool = False) -> Array:
        x = as_images(x)
        for axis, span in ((1, self.height_factor), (2, self.width_factor)):
            if training and any(span):
                with self._drawing():
                    steps = _draw(x, *(round(share * x.shape[axis] * _STEPS) for share in span))
                x = self._shifted(x, axis, steps)
        return x

    def _shifted(self, x: Array, axis: int, steps: Array) -> Array:
        xp, length, lead = array_namespace(x), x.shape[axis], (slice(None),) * axis
        if self.interpolation == "nearest":
            return self._read(x, axis, counting(x, length) - (steps + _STEPS // 2) // _STEPS)
        wide = self._read(x, axis, counting(x, length + 1) - steps // _STEPS - 1)
        before, here = wide[*lead, :-1, ...], wide[*lead, 1:, ...]
        share = xp.astype(steps % _STEPS, xp.float32) * (1 / _STEPS)
        return here + xp.reshape(share, (-1, 1, 1, 1)) * (before - here)

    def _read(self, x: Array, axis: int, positions: Array) -> Array:
        xp = array_namespace(x)
        inside = FILLS[self.fill_mode](xp, positions, x.shape[axis])
        picked = _picked(x, axis, inside)
        if self.fill_mode != "constant":
            return picked
        shape = [n if a in (0, axis) else 1 for a, n in enumerate(picked.shape)]
        fill = xp.full_like(picked, self.fill_value)
        return xp.where(xp.reshape(inside == positions, tuple(shape)), picked, fill)


def _reflected(xp: Any, positions: Array, length: int) -> Array:
    folded = positions % (2 * length)
    return xp.minimum(folded, 2 * length - 1 - folded)


def _clamped(xp: Any, positions: Array, length: int) -> Array:
    return xp.clip(positions, 0, length - 1)


FILLS: dict[str, Callable[[Any, Array, int], Array]] = {
    "reflect": _reflected,
    "wrap": lambda xp, positions, length: positions % length,
    "nearest": _clamped,
    "constant": _clamped,
}


def as_images(x: Array) -> Array:
    """Return a batch of 2D images as float32."""
    x = as_float(x)
    check_images(x.shape)
    return x


def span_of(factor: Any, what: str, whole: str = "the image") -> tuple[float, float]:
    """Read a factor as the least and the most share."""
    pair = factor if isinstance(factor, tuple | list) else (-number(factor, what), factor)
    shares = [number(share, what, low=-math.inf) for share in pair]
    if len(shares) != 2 or not -1 <= shares[0] <= shares[1] <= 1:
        raise ValueError(
            f"{what} is a share of {whole} up to 1, or a pair (least, most) between -1 and 1, "
            f"not {factor!r}."
        )
    return shares[0], shares[1]


def _draw(x: Array, low: int, high: int) -> Array:
    """Draw a column with an integer from `low` to `high` for each image."""
    xp = array_namespace(x)
    return xp.astype(random.uniform((x.shape[0], 1), 0, high - low + 1, like=x), xp.int32) + low


def counting(x: Array, count: int) -> Array:
    """Return 0, 1, 2 and so on, on the device of `x`."""
    xp = array_namespace(x)
    return xp.arange(count, dtype=xp.int32, device=compat.device(x))


def _picked(x: Array, axis: int, positions: Array) -> Array:
    """Take each image's own row of `positions` along `axis`."""
    xp, before, after = array_namespace(x), x.shape[:axis], x.shape[axis + 1 :]
    starts = xp.reshape(counting(x, math.prod(before)), (x.shape[0], -1, 1)) * x.shape[axis]
    rows = xp.reshape(starts + positions[:, None, :], (-1,))
    taken = xp.take(xp.reshape(x, (-1, math.prod(after))), rows, axis=0)
    return xp.reshape(taken, (*before, positions.shape[1], *after))
