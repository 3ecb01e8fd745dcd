"""Going between image files, Pillow's images and arrays."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet._base.arguments import choose, flag, integers
from xpnet._base.extras import need
from xpnet._base.tracebacks import entry_point
from xpnet.backends import to_numpy
from xpnet.data.images.decoding import picture
from xpnet.data.images.tones import opaque
from xpnet.errors import DataError, ShapeError
from xpnet.storage import atomic_path

MODES = {"grayscale": "L", "rgb": "RGB", "rgba": "RGBA"}
_FILTERS = {n: n.upper() for n in ("nearest", "bilinear", "bicubic", "hamming", "box", "lanczos")}


def channel_axis(data_format: str | None) -> int:
    """Return where one image has its channels."""
    axes = {"channels_last": -1, "channels_first": 0}
    return choose(data_format or "channels_last", axes, "data_format")


@entry_point
def load_img(
    path: Any,
    color_mode: str = "rgb",
    target_size: Sequence[int] | None = None,
    interpolation: str = "nearest",
    keep_aspect_ratio: bool = False,
) -> Any:
    """Read a file as a Pillow image, upright. `img_to_array` makes an array of that.

    Args:
        path: A file's name, or an open binary file.
        color_mode: "rgb", "rgba" or "grayscale". Unless it is "rgba", what is transparent gets a
            background, as in `ImageFolder`. Only "grayscale" keeps 16 bits.
        target_size: `(height, width)` to resize to. By default the image keeps its size.
        interpolation: "nearest", "bilinear", "bicubic", "hamming", "box" or "lanczos".
        keep_aspect_ratio: Whether to cut off the sides, in place of stretching the image.
    """
    mode = choose(color_mode, MODES, "color_mode")
    method = need("PIL.Image", "data").Resampling[choose(interpolation, _FILTERS, "interpolation")]
    image = picture(path if hasattr(path, "read") else os.fsdecode(path), mode, mode == "L")
    if target_size is None:
        return image
    if len(np.shape(target_size)):  # Scripts often pass a whole input shape, with its channels.
        target_size = tuple(target_size)[:2]
    height, width = integers(target_size, 2, "target_size")
    box = None
    if flag(keep_aspect_ratio, "keep_aspect_ratio"):
        wide = min(image.width, max(1, image.height * width // height))
        tall = min(image.height, max(1, image.width * height // width))
        left, top = (image.width - wide) // 2, (image.height - tall) // 2
        box = left, top, left + wide, top + tall
    return image.resize((width, height), method, box)


@entry_point
def img_to_array(img: Any, data_format: str | None = None, dtype: Any = None) -> NDArray[Any]:
    """Return an image's values as they are, with an axis for the channels even if it is grey.

    Args:
        img: A Pillow image, or an array.
        data_format: "channels_last", which is the default, or "channels_first".
        dtype: The result's type. By default float32.
    """
    x = np.array(to_numpy(img), dtype or np.float32)
    if x.ndim not in (2, 3):
        raise ShapeError(f"img_to_array takes one image, not the shape {x.shape}.")
    return np.moveaxis(np.atleast_3d(x), -1, channel_axis(data_format))


@entry_point
def array_to_img(
    x: Any, data_format: str | None = None, scale: bool = True, dtype: Any = None
) -> Any:
    """Make a Pillow image of an array.

    Args:
        x: One image, with 1, 3 or 4 channels.
        data_format: "channels_last", which is the default, or "channels_first".
        scale: Whether to stretch the values so that the least is 0 and the greatest 255. Otherwise
            they are clipped to that range, unless the image is grey and goes beyond 255.
        dtype: The type that the values are first cast to. By default float32.

    Examples:
        >>> image = xpnet.utils.array_to_img(np.array([[[0.0], [0.2], [1.0]]]))
        >>> xpnet.utils.img_to_array(image).ravel().tolist()
        [0.0, 51.0, 255.0]
    """
    values, axis = to_numpy(x).astype(dtype or np.float32), channel_axis(data_format)
    if values.ndim != 3 or values.shape[axis] not in (1, 3, 4):
        raise ShapeError(
            f"An image has a height, a width and 1, 3 or 4 channels, not the shape {values.shape}. "
            "Pass x[0] for one of a batch, or x[..., None] for a grey one."
        )
    if not np.isfinite(values).all():
        raise DataError("The image holds NaN or infinity, which no picture can show.")
    values = np.moveaxis(values, axis, -1).astype(np.result_type(values, np.float32))
    if flag(scale, "scale"):
        values = (values - values.min()) / (np.ptp(values) or 1) * 255
    pillow, grey = need("PIL.Image", "data"), values.shape[2] == 1
    if grey and values.max() > 255:
        return pillow.fromarray(values[..., 0].astype(np.int32))
    return pillow.fromarray((values[..., 0] if grey else values).clip(0, 255).astype(np.uint8))


@entry_point
def save_img(
    path: Any,
    x: Any,
    data_format: str | None = None,
    file_format: str | None = None,
    scale: bool = True,
    **options: Any,
) -> None:
    """Write an array as an image file. If that fails, an earlier file stays as it was.

    Args:
        path: A file's name, or an open binary file.
        x: One image, as for `array_to_img`.
        data_format: "channels_last", which is the default, or "channels_first".
        file_format: Such as "png" or "jpeg". By default it goes by the name's suffix.
        scale: As for `array_to_img`.
        **options: Passed on to Pillow's `save`, such as `quality`.
    """
    image, is_open = array_to_img(x, data_format, scale), hasattr(path, "write")
    suffix = f".{file_format}" if file_format or is_open else os.path.splitext(path)[1]
    kind = need("PIL.Image", "data").registered_extensions().get(suffix.lower(), file_format)
    if kind is None:
        raise ValueError(f"Cannot tell a format from {path!r}. Pass one, as in file_format='png'.")
    if kind == "JPEG" and image.mode == "RGBA":
        image = opaque(image, "contrast").convert("RGB")
    if is_open:
        image.save(path, kind, **options)
    else:
        with atomic_path(path) as draft:
            image.save(draft, kind, **options)
