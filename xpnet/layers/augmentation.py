"""Random changes to `(batch, height, width, channels)` images in training, drawn for each image.

Given a dict, a layer moves its "images" and its "segmentation_masks" by the same draw. A mask takes
the nearest pixel's value and keeps its dtype, so labels stay labels.
"""

import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any, ClassVar, TypeAlias, Unpack

import array_api_compat as compat

from xpnet import random
from xpnet._base.arguments import integer, number
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.layers.base import LayerOptions, as_float
from xpnet.layers.checks import check_images, one_array
from xpnet.layers.noise import Stochastic
from xpnet.storage.checked import Checks, finite, one_of, optional

Move: TypeAlias = Callable[[Array, bool], Array]
"""Applies one draw to a batch, given whether that holds masks."""

IMAGES, MASKS = "images", "segmentation_masks"
Moved: TypeAlias = list[tuple["Geometric", Sequence[int], Array]]
_moved: contextvars.ContextVar[Moved] = contextvars.ContextVar("moved")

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


@contextlib.contextmanager
def moved_alone() -> Iterator[Moved]:
    """List each layer that moves images and no masks in the block, with its axes and its result."""
    token = _moved.set([])
    try:
        yield _moved.get()
    finally:
        _moved.reset(token)


class Geometric(Stochastic):
    """A layer that moves pixels. It takes images, or a dict of images and their masks."""

    def call(self, x: Any, training: bool = False) -> Any:
        data = _checked_dict(x) if isinstance(x, dict) else {IMAGES: one_array(x)}
        images = map_leaves(_as_images, data[IMAGES])
        first = leaves(images)[0]
        with self.__xpnet_drawing__():
            moves = self.__xpnet_draw__(first, training)

        def apply(batch: Array, is_mask: bool) -> Array:
            flat = is_mask and one_array(batch).ndim == 3
            batch = batch[..., None] if flat else batch
            if batch is not first:
                _check_same_view(first, batch, isinstance(self, RandomFlip))
            for move in moves:
                batch = move(batch, is_mask)
            return batch[..., 0] if flat else batch

        result = data | {IMAGES: map_leaves(lambda each: apply(each, False), images)}
        if MASKS in data:
            result[MASKS] = map_leaves(lambda each: apply(each, True), data[MASKS])
        elif training and moves:
            axes = self.__xpnet_axes__(first.shape[1:3])
            _moved.get([]).extend((self, axes, each) for each in leaves(result[IMAGES]))
        return result if isinstance(x, dict) else result[IMAGES]

    def __xpnet_draw__(self, images: Array, training: bool) -> list[Move]:
        """Draw how each of these images is to move."""
        raise NotImplementedError

    def __xpnet_axes__(self, size: Sequence[int]) -> Sequence[int]:
        """Return the axes along which the pixels move in images of this height and width."""
        return 1, 2


def _checked_dict(data: dict[str, Any]) -> dict[str, Any]:
    if not leaves(data.get(IMAGES, [])) or not data.keys() <= {IMAGES, MASKS, "labels"}:
        raise ShapeError(
            f"a dict needs {IMAGES!r}, and may also have {MASKS!r} and 'labels', which stay as "
            f"they are. This one has the keys {list(data)}."
        )
    return data


def _check_same_view(images: Array, other: Array, any_size: bool) -> None:
    """Refuse an array that cannot show what the images do, at their size or at another."""
    if other.ndim == 4 and other.shape[0] == images.shape[0]:
        tall, wide = (Fraction(other.shape[axis], images.shape[axis]) for axis in (1, 2))
        if any_size or (tall == wide and 1 in (tall.numerator, tall.denominator)):
            return
    raise ShapeError(
        f"an array of shape {tuple(other.shape)} cannot move with images of shape "
        f"{tuple(images.shape)}. It needs their rows, and their height and width, or both times "
        "or divided by one whole number."
    )


class RandomFlip(Geometric):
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

    def __xpnet_axes__(self, size: Sequence[int]) -> Sequence[int]:
        return _FLIPS[self.mode]

    def __xpnet_draw__(self, images: Array, training: bool) -> list[Move]:
        xp, shape = array_namespace(images), (images.shape[0], 1, 1, 1)

        def flip(axis: int, chosen: Array) -> Move:
            return lambda x, is_mask: xp.where(chosen, xp.flip(x, axis=axis), x)

        axes = _FLIPS[self.mode] if training else ()
        return [flip(axis, random.bernoulli(shape, like=images)) for axis in axes]


class RandomCrop(Geometric):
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

    def __xpnet_axes__(self, size: Sequence[int]) -> Sequence[int]:
        return [axis for axis, n in enumerate((self.height, self.width), 1) if n != size[axis - 1]]

    def __xpnet_draw__(self, images: Array, training: bool) -> list[Move]:
        if self.height > images.shape[1] or self.width > images.shape[2]:
            raise ShapeError(
                f"a {self.height}x{self.width} crop does not fit. Put ZeroPadding2D before it, or "
                "crop less."
            )

        def crop(axis: int, length: int, spare: int) -> Move:
            start = _draw_integers(images, 0, spare) if training else spare // 2

            def move(x: Array, is_mask: bool) -> Array:
                if not (k := x.shape[axis] // images.shape[axis]):
                    raise ShapeError("it cannot crop an array that is smaller than the images.")
                if training:
                    return _take_per_image(x, axis, k * start + _arange(x, k * length))
                return x[*[slice(None)] * axis, k * start : k * (start + length), ...]

            return move

        sizes = enumerate((self.height, self.width), 1)
        return [crop(axis, n, spare) for axis, n in sizes if (spare := images.shape[axis] - n)]


class Resampling(Geometric):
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

    def __xpnet_axes__(self, size: Sequence[int]) -> Sequence[int]:
        return _axes_with(self.height_factor, self.width_factor)

    def __xpnet_draw__(self, images: Array, training: bool) -> list[Move]:
        moves: list[Move] = []
        for axis, span in ((1, self.height_factor), (2, self.width_factor)):
            if training and any(span):
                length = images.shape[axis]
                steps = _draw_integers(images, *(round(share * length * _STEPS) for share in span))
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
            return self.__read(x, axis, _arange(x, length) - whole, is_mask)
        wide = self.__read(x, axis, _arange(x, length + 1) - steps // _STEPS - 1, is_mask)
        before, here = wide[*lead, :-1, ...], wide[*lead, 1:, ...]
        share = xp.astype(steps % _STEPS, xp.float32) * (1 / _STEPS)
        return here + xp.reshape(share, (-1, 1, 1, 1)) * (before - here)

    def __read(self, x: Array, axis: int, positions: Array, is_mask: bool) -> Array:
        xp = array_namespace(x)
        inside = _FILLS[self.fill_mode](xp, positions, x.shape[axis])
        picked = _take_per_image(x, axis, inside)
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
        down = xp.astype(_arange(x, height), xp.float32)[None, :, None] - middle
        across = xp.astype(_arange(x, width), xp.float32)[None, None, :] - centre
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
        fill = _FILLS[self.fill_mode]
        row, column = fill(xp, rows, height), fill(xp, columns, width)
        places = (_arange(x, count)[:, None, None] * height + row) * width + column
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

    def __xpnet_source__(self, images: Array) -> Source | None:
        xp, angle = array_namespace(images), 2 * math.pi * _draw_within(self.factor, images)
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

    def __xpnet_axes__(self, size: Sequence[int]) -> Sequence[int]:
        return _axes_with(self.height_factor, self.width_factor or self.height_factor)

    def __xpnet_source__(self, images: Array) -> Source | None:
        tall = 1 + _draw_within(self.height_factor, images)
        wide = tall if self.width_factor is None else 1 + _draw_within(self.width_factor, images)
        if not any(self.height_factor + (self.width_factor or ())):
            return None
        return lambda down, across: (tall * down, wide * across)


def _axes_with(*spans: tuple[float, float]) -> list[int]:
    """Return the axes, of the height and the width, whose factors are not 0."""
    return [axis for axis, span in enumerate(spans, 1) if any(span)]


def _as_images(x: Array) -> Array:
    """Return a batch of 2D images as float32."""
    x = as_float(x)
    check_images(x.shape)
    return x


def _draw_integers(x: Array, low: int, high: int) -> Array:
    """Draw a column with an integer from `low` to `high` for each image."""
    xp = array_namespace(x)
    drawn = xp.astype(random.uniform((x.shape[0], 1), 0, high - low + 1, like=x), xp.int32) + low
    return xp.clip(drawn, low, high)  # This shows MPI's ranks that they need only their own images.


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
