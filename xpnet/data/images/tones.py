"""From any bit depth and transparency to opaque pixels of 8 bits."""

import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xpnet._base.extras import need

Levels: TypeAlias = tuple[int, int]
"""The values in an image of more than 8 bits that become black and white."""

FULL = (0, 65535)
BACKGROUNDS = ("contrast", "white", "black")
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_OUTLIERS = 0.01  # The percentage of pixels at each end that may be dead or hot.
_NEARLY_WHITE = 224


class Tones(NamedTuple):
    """The settings of `ImagePreprocessing` that have these names."""

    levels: Levels | None = None
    background: str = "white"


def is_deep(image: Any) -> bool:
    """Tell, before its pixels are loaded, whether an image has integers of more than 8 bits."""
    return image.mode.partition(";")[0] == "I" or _deep_colour(image) is not None


def _deep_colour(image: Any) -> re.Match[str] | None:
    layouts = (
        t.args[0] if isinstance(t.args, tuple) else t.args
        for t in getattr(image, "tile", ())
        if t.args
    )
    return _DEEP_COLOUR.fullmatch(str(next(layouts, "")))


def deep_colours(image: Any, again: Any) -> NDArray[Any] | None:
    """Return the upright values of 16-bit colour without alpha, or None for any other image.

    Pillow keeps only the high bytes. It gives the low ones from `again`, the same file just opened,
    if that is decoded in the other byte order.
    """
    if (layout := _deep_colour(again)) is None or (again.size, again.mode) != (
        image.size,
        image.mode,
    ):
        return None
    is_big = layout[2] == "B" or (layout[2] == "N" and sys.byteorder == "big")
    other = layout[1] + ("L" if is_big else "B")
    again.tile = [
        tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
        for tile in again.tile
    ]
    high, low = (np.asarray(upright(each), np.uint16)[..., :3] for each in (image, again))
    return high << 8 | low


def upright(image: Any) -> Any:
    return need("PIL.ImageOps", "data").exif_transpose(image)


def levels_of(samples: Sequence[NDArray[Any]]) -> Levels:
    """Choose black and white for images with these values.

    They are the limits of the fewest bits that hold the values. If the values fill less than a
    quarter of that range, as those of a thermal camera do, they are the limits of the values.
    """
    values = np.concatenate(samples)
    low, high = map(round, np.percentile(values, [_OUTLIERS, 100 - _OUTLIERS]).tolist())
    levels = (0, 2 ** max(8, int(values.max()).bit_length()) - 1)
    if low < 0 or 0 < 4 * (high - low) < levels[1]:
        levels = (low, max(high, low + 1))
    return levels


def stretched(values: NDArray[Any], levels: Levels) -> NDArray[np.uint8]:
    """Map `levels` to 0 and 255. Refuse an image that is mostly far beyond them."""
    black, white = levels
    shares = (values.astype(np.float64) - black) / (white - black)
    if np.mean(np.abs(shares - 0.5) > 1.5) > 0.5:
        raise ValueError(
            f"its values run from {values.min()} to {values.max()}, far outside the levels {black} "
            f"to {white}. Save all images at one bit depth, or set `levels`"
        )
    return np.asarray(np.rint(255 * shares.clip(0, 1)), np.uint8)


def eight_bit(image: Any, levels: Levels | None, colours: NDArray[Any] | None) -> Any:
    """Turn an image upright, and scale a deep one. `colours` are its `deep_colours`."""
    pillow = need("PIL.Image", "data")
    if levels and colours is not None:
        scaled = pillow.fromarray(stretched(colours, levels))
        if image.mode == "RGBA":
            scaled.putalpha(upright(image).getchannel("A"))
        return scaled
    image = upright(image)
    kind = image.mode.partition(";")[0]
    if levels and kind == "I":
        return pillow.fromarray(stretched(np.asarray(image), levels))
    if (white := {"I": FULL[1], "F": 1}.get(kind)) is None:
        return image
    values = np.asarray(image, np.float32)
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(
            f"its values run from {values.min():g} to {values.max():g}, outside 0 to {white}"
        )
    return pillow.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def opaque(image: Any, background: str) -> Any:
    """Put a background behind what is transparent. "contrast" is white, unless the picture is."""
    if not image.has_transparency_data:
        return image
    pillow, image = need("PIL.Image", "data"), image.convert("RGBA")
    if background == "contrast":
        pixels = np.asarray(image)
        alpha = pixels[..., 3]
        darkest = np.minimum(np.minimum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])
        # Even a thin outline shows a white shape on white.
        lost = 100 * alpha[darkest < _NEARLY_WHITE].sum() < alpha.sum()
        background = "black" if lost else "white"
    return pillow.alpha_composite(pillow.new("RGBA", image.size, background), image)
