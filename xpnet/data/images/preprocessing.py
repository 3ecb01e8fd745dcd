"""How a model turns pictures into its input."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from xpnet._base.arguments import integer, integers, positive
from xpnet._base.tracebacks import warn
from xpnet.backends import dtype_of
from xpnet.backends.cupy_arrays import first_cupy_array, off_the_gpu
from xpnet.data import arrays
from xpnet.data.images.listing import Listing
from xpnet.data.images.rows import CACHE_BYTES, ImageRows
from xpnet.data.images.tones import BACKGROUNDS, Levels, Tones
from xpnet.data.lazy import LazyRows
from xpnet.data.preprocessing import Preprocessing
from xpnet.errors import DataError, ShapeError
from xpnet.storage import rebuilding
from xpnet.storage.checked import Check, Checked, one_of, optional
from xpnet.storage.recorded import amend_record, record_of


def _image_shape(value: Any, what: str) -> tuple[int, ...]:
    if not isinstance(value, tuple | list) or len(value) != 3:
        raise ValueError(f"{what} must be (height, width, channels), not {value!r}.")
    *size, channels = value
    if integer(channels, "channels") not in (1, 3):
        raise ValueError(f"channels must be 1 for grey or 3 for colour, not {channels}.")
    return *integers(size, 2, "An image's size"), channels


def _crop(value: Any, what: str) -> Any:
    if positive(value, what) > 1:
        raise ValueError(f"{what} is a share of each side, up to 1, not {value!r}.")
    return value


def _levels(value: Any, what: str) -> tuple[int, ...]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ValueError(f"{what} must be (black, white), such as (0, 4095), not {value!r}.")
    black = integer(value[0], f"Black in {what}", -(2**31))
    return black, integer(value[1], f"White in {what}", black + 1)


class ImagePreprocessing(Preprocessing, Checked, extensible=True):
    """Lets a model take paths, folders and Pillow images, as pixels from 0 to 255.

    Args:
        size: One length, or `(height, width)`, that each image is resized to.
        channels: 1 for grey or 3 for colour.
        crop: `None` stretches an image to `size`. A number up to 1 keeps its proportions: it takes
            that share of each side of the largest centred part that has the proportions of `size`.
        levels: The values that are black and white in images of more than 8 bits, such as
            `(0, 4095)` for 12 bits. By default 0 and 65535. An `ImageFolder` works them out.
        background: What is put behind transparent pixels: "white", "black", or by default
            "contrast", which is white unless all that the image shows is nearly white too.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "shape": _image_shape,
        "crop": optional(_crop),
        "levels": optional(_levels),
        "background": one_of(BACKGROUNDS),
    }
    dtype = np.dtype(np.float32)  # What exports take. Pixels stay uint8 until the first layer.
    levels: Levels | None = None
    background = "white"  # For a file or a pickle that names none.
    __xpnet_in_data__ = frozenset({"levels", "background"})

    def __init__(
        self,
        size: int | Sequence[int],
        channels: int = 3,
        crop: float | None = None,
        *,
        levels: Levels | None = None,
        background: str | None = None,
    ) -> None:
        height, width = integers(size, 2, "An image's size")
        self.shape: tuple[int, int, int] = height, width, channels
        self.crop, self.levels = crop, levels
        if background is None and type(self) is ImagePreprocessing and not rebuilding.current():
            background = "contrast"
            amend_record(self, kwargs=record_of(self).kwargs | {"background": background})
        self.background = "white" if background is None else background

    def __rows(self, sources: Any, cache_bytes: int = CACHE_BYTES) -> ImageRows:
        return ImageRows(
            sources, self.shape, self.crop, Tones(self.levels, self.background), cache_bytes
        )

    def numbers(self, raw: Any, what: str = "x") -> Any:
        if isinstance(raw, ImageRows):
            if (levels := raw.tones.levels) and self.levels is None:
                warn(
                    f"The images in {what} use the levels {levels[0]} to {levels[1]}, but this "
                    "model reads 0 to 65535. Before you train it on them, set "
                    f"model.preprocessing.levels = {levels}."
                )
            mine = (self.shape, self.crop, self.levels, self.background)
            same = (raw.row_shape, raw.crop, *raw.tones) == mine
            return raw if same else self.__rows(raw.sources, raw.cache_bytes)
        if (pictures := pictures_in(raw, what)) is not None:
            return self.__rows(pictures)
        lazy = isinstance(raw, LazyRows)
        x = raw if lazy else arrays.as_numbers(arrays.as_array(raw, what), what)
        row = tuple(x.shape[1:])
        if row != self.shape and (*row, 1) != self.shape:
            x = off_the_gpu(x)  # Pillow resizes on the host.
            if isinstance(x, np.ndarray) and x.dtype == np.uint8 and row[2:] in ((1,), (3,), (4,)):
                return self.__rows(x)
            raise ShapeError(
                f"{what} has shape {tuple(x.shape)}, but the model takes images of shape "
                f"{self.shape}, one for each row. Paths, and lists of uint8 images of any size, "
                "are resized for you."
            )
        if not lazy:
            arrays.check_fits(x, what)
            if dtype_of(x).kind == "f" and 0 < arrays.bounds(x)[1] <= 1:
                raise DataError(
                    f"{what} is at most 1, but this model takes pixels from 0 to 255. Leave out "
                    "the division by 255. Images that really are so dark may be passed as uint8."
                )
        return x


def pictures_in(raw: Any, what: str = "x") -> list[Any] | None:
    """List the pictures of a file, a folder, a Pillow image or a list of them; else `None`."""
    if _is_picture(raw):
        raw = [raw]
    elif getattr(raw, "ndim", None) == 1 and np.asarray(off_the_gpu(raw)).dtype.kind in "OUT":
        raw = np.asarray(raw).tolist()
    elif not isinstance(raw, list | tuple):
        return None
    raw = list(map(off_the_gpu, raw)) if first_cupy_array(raw) is not None else raw
    if not any(_is_picture(each) or _is_pixels(each) for each in raw):
        return None
    listing, found = Listing(), []
    for row, each in enumerate(raw):
        if isinstance(each, str | os.PathLike):
            found += _files(os.path.expanduser(each), listing)
        elif _is_picture(each) or _is_pixels(each):
            found.append(each)
        else:
            raise DataError(
                f"Row {row} of {what} is a {type(each).__name__}, not a path, a Pillow image or a "
                "uint8 array of shape (height, width, channels)."
            )
    listing.report()
    return found


def _files(path: str, listing: Listing) -> list[str]:
    if not os.path.exists(path):
        raise DataError(f"There is no file or folder {path!r}.")
    if not (found := listing.images(path) if os.path.isdir(path) else [path]):
        raise DataError(f"There are no images in {path!r}.")
    return found


def _is_picture(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) or hasattr(value, "getbands")


def _is_pixels(value: Any) -> bool:
    return (
        isinstance(value, np.ndarray)
        and value.dtype == np.uint8
        and value.ndim >= 2
        and value.shape[2:] in ((), (1,), (3,), (4,))
    )
