"""Random changes to the colours of images, drawn for each image. Masks stay as they are."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias, Unpack

from xpnet import ops, random
from xpnet._base.arguments import number
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.layers.augmentation.base import IMAGES, ImageLayer, as_range, draw_within
from xpnet.layers.base import LayerOptions
from xpnet.storage.checked import Checks, finite, optional, share

Factor: TypeAlias = float | Sequence[float]
Span: TypeAlias = tuple[float, float]

_TINY = 1e-7


def _shares(factor: Any, what: str, both_ways: bool = False) -> Span:
    """Read two numbers from 0 to 1. One number stands for both, or else for the second after 0."""
    pair = factor if isinstance(factor, tuple | list) else (factor if both_ways else 0, factor)
    shares = [number(each, what) for each in pair]
    if len(shares) != 2 or max(shares) > 1 or not (both_ways or shares[0] <= shares[1]):
        order = "(down, up)" if both_ways else "(least, most)"
        raise ValueError(f"{what} is a number from 0 to 1, or a pair {order}, not {factor!r}.")
    return shares[0], shares[1]


def _value_range(pair: Any, what: str) -> Span:
    ends = [finite(end, what) for end in pair] if isinstance(pair, tuple | list) else []
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError(f"{what} is a pair (black, white), such as (0, 255), not {pair!r}.")
    return ends[0], ends[1]


_brightness_range = functools.partial(as_range, whole="value_range")
_contrast_range = functools.partial(_shares, both_ways=True)


def _drawn(span: Span, x: Array) -> Array:
    return draw_within(span, x)[..., None]


def _in_colour(x: Array) -> Array:
    if x.shape[3] != 3:
        raise ShapeError(
            f"it needs red, green and blue, but the images have {x.shape[3]} channels."
        )
    return x


def _brightness(x: Array, factor: Span, black: float, white: float) -> Array:
    return x + _drawn(factor, x) * (white - black)


def _contrast(x: Array, factor: Span, black: float, white: float) -> Array:
    mean = array_namespace(x).mean(x, axis=(1, 2), keepdims=True)
    return mean + (x - mean) * _drawn((1 - factor[0], 1 + factor[1]), x)


def _saturation(x: Array, factor: Span, black: float, white: float) -> Array:
    """Scale the S of HSV. That moves each channel to or from the brightest, which stays."""
    xp, drawn = array_namespace(x), _drawn(factor, x)
    top, bottom = (end(_in_colour(x), axis=3, keepdims=True) for end in (xp.max, xp.min))
    to_full = (top - black) / (top - bottom + _TINY * (white - black))
    return top - (top - x) * xp.minimum(drawn / (1 - drawn + _TINY), to_full)


def _hue(x: Array, factor: Span, black: float, white: float) -> Array:
    xp, turn = array_namespace(x), _drawn(factor, x) / 2
    turn = xp.where(random.bernoulli(turn.shape, like=x), turn, -turn)
    hsv = ops.image.rgb_to_hsv((_in_colour(x) - black) / (white - black))
    hue = hsv[..., :1] + turn
    turned = xp.concat([hue - xp.floor(hue), hsv[..., 1:]], axis=3)
    return black + ops.image.hsv_to_rgb(turned) * (white - black)


class Colouring(ImageLayer):
    """A layer that changes values and moves no pixels. Of a list of images, it changes the first.

    The others may hold anything that has a value for each place, such as depths.
    """

    def __xpnet_changed__(self, pictures: dict[str, Any], training: bool) -> dict[str, Any]:
        if not training:
            return pictures
        first = leaves(pictures[IMAGES])[0]
        with self.__xpnet_drawing__():
            new = self.__xpnet_recoloured__(first)
        return pictures | {IMAGES: map_leaves(lambda x: new if x is first else x, pictures[IMAGES])}

    def __xpnet_recoloured__(self, x: Array) -> Array:
        raise NotImplementedError


class _ByFactor(Colouring):
    """A layer that makes one change, whose strength it draws by `factor`."""

    checks: ClassVar[Checks] = {"factor": _shares, "value_range": _value_range}
    __xpnet_change__: ClassVar[Any]

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(seed, **options)
        self.factor, self.value_range = factor, value_range

    def __xpnet_recoloured__(self, x: Array) -> Array:
        changed = type(self).__xpnet_change__(x, self.factor, *self.value_range)
        return array_namespace(x).clip(changed, *self.value_range)


class RandomBrightness(_ByFactor):
    """In training, add one random number to all values of an image.

    Args:
        factor: The greatest change either way, as a share of `value_range`, or a pair
            `(least, most)` in which positive is brighter.
        value_range: The values of black and white in the images. Results stay within them.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {"factor": _brightness_range}
    __xpnet_change__ = _brightness


class RandomContrast(_ByFactor):
    """In training, scale the distance of each value from its channel's mean in the image.

    Args:
        factor: The scale is drawn from `1 - factor` to `1 + factor`. With a pair `(down, up)`, it
            is drawn from `1 - down` to `1 + up`.
        value_range: The values of black and white in the images. Results stay within them.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {"factor": _contrast_range}
    __xpnet_change__ = _contrast


class _ByFactorInColour(_ByFactor):
    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        *,
        seed: int | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(factor, value_range, seed, **options)


class RandomSaturation(_ByFactorInColour):
    """In training, make the colours of each image paler or stronger.

    Args:
        factor: A pair `(least, most)` to draw from, where 0 is grey, 0.5 changes nothing and 1 is
            fully saturated. One number means `(0, factor)`.
        value_range: The values of black and white in the images. Results stay within them.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    __xpnet_change__ = _saturation


class RandomHue(_ByFactorInColour):
    """In training, turn the colours of each image around the colour wheel, either way.

    Args:
        factor: The greatest turn as a share of half the wheel, or a pair `(least, most)`.
        value_range: The values of black and white in the images. Results stay within them.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    __xpnet_change__ = _hue


class RandomColorJitter(Colouring):
    """In training, change the brightness, contrast, saturation and hue, in that order.

    Args:
        value_range: The values of black and white in the images. Results stay within them.
        brightness_factor: The factor of `RandomBrightness`. `None` leaves that change out.
        contrast_factor: Likewise that of `RandomContrast`.
        saturation_factor: Likewise that of `RandomSaturation`.
        hue_factor: Likewise that of `RandomHue`.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {
        "value_range": _value_range,
        "brightness_factor": optional(_brightness_range),
        "contrast_factor": optional(_contrast_range),
        "saturation_factor": optional(_shares),
        "hue_factor": optional(_shares),
    }

    def __init__(
        self,
        value_range: Sequence[float] = (0, 255),
        brightness_factor: Factor | None = None,
        contrast_factor: Factor | None = None,
        saturation_factor: Factor | None = None,
        hue_factor: Factor | None = None,
        seed: int | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(seed, **options)
        self.value_range = value_range
        self.brightness_factor, self.contrast_factor = brightness_factor, contrast_factor
        self.saturation_factor, self.hue_factor = saturation_factor, hue_factor

    def __xpnet_recoloured__(self, x: Array) -> Array:
        factors: dict[Any, Any] = {
            _brightness: self.brightness_factor,
            _contrast: self.contrast_factor,
            _saturation: self.saturation_factor,
            _hue: self.hue_factor,
        }
        for change, factor in factors.items():
            if factor is not None:
                x = array_namespace(x).clip(change(x, factor, *self.value_range), *self.value_range)
        return x


class RandomGrayscale(Colouring):
    """In training, turn some images grey. They keep their three channels.

    Args:
        factor: The probability of that for each image.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {"factor": share}

    def __init__(
        self, factor: float = 0.5, *, seed: int | None = None, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(seed, **options)
        self.factor = factor

    def __xpnet_recoloured__(self, x: Array) -> Array:
        chosen = random.bernoulli((x.shape[0], 1, 1, 1), self.factor, like=x)
        return array_namespace(x).where(chosen, ops.image.rgb_to_grayscale(_in_colour(x)), x)
