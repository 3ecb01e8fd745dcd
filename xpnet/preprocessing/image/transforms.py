"""Moving and shading one image on the host, as `ImageDataGenerator` does."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet.ops.functions import FILLS

Image = NDArray[Any]
_ROUNDING = 1e-9


def moved(image: Image, how: Mapping[str, Any], linear: bool, fill: str, value: float) -> Image:
    """Turn, shift, shear and zoom an image about its centre."""
    turn, shear = math.radians(how.get("theta", 0)), math.radians(how.get("shear", 0))
    shift, zoom = (how.get("tx", 0), how.get("ty", 0)), (how.get("zx", 1), how.get("zy", 1))
    if (turn, shear, shift, zoom) == (0, 0, (0, 0), (1, 1)):
        return image
    # These take a pixel's (column, row) to the place that it is read from.
    rotation = np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]])
    matrix = rotation @ [[1, -math.sin(shear)], [0, math.cos(shear)]] * zoom
    height, width = image.shape[:2]
    last = np.array([[width - 1], [height - 1]])
    pixels = np.indices((height, width))[::-1].reshape(2, -1)
    places = matrix @ (pixels - last / 2) + last / 2 + (rotation @ shift)[:, None]
    result = _read(image, places[1], places[0], linear, fill)
    if fill == "constant":
        result[((places < -_ROUNDING) | (places > last + _ROUNDING)).any(axis=0)] = value
    return result.reshape(image.shape)


def _read(image: Image, rows: Image, columns: Image, linear: bool, fill: str) -> Image:
    """Return the pixels at these places. For one small image, `ops.image` has too much overhead."""
    height, width = image.shape[:2]
    fold, table = FILLS[fill], image.reshape(height * width, -1)

    def at(row: Image, column: Image) -> Image:
        return np.asarray(table.take(fold(np, row, height) * width + fold(np, column, width), 0))

    top, left = (np.floor(x if linear else x + 0.5).astype(np.intp) for x in (rows, columns))
    if not linear:
        return at(top, left)
    down, right = (x.astype(image.dtype)[:, None] for x in (rows - top, columns - left))
    upper, lower = (at(r, left) * (1 - right) + at(r, left + 1) * right for r in (top, top + 1))
    return np.asarray(upper * (1 - down) + lower * down)


def brightened(image: Image, factor: float) -> Image:
    """Scale the distance from black, which is 0 unless the image leaves the range of bytes."""
    low, high = float(image.min()), float(image.max())
    black, white = (low, high) if low < 0 or high > 255 else (0, 255)
    return np.asarray(np.minimum(black + (image - black) * float(factor), white))
