"""From a picture in any size and mode to uint8 pixels of one shape."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from xpnet._base.cores import thread_count
from xpnet._base.extras import need
from xpnet.data.images.tones import Tones, deep_colours, eight_bit, is_deep, opaque, upright
from xpnet.errors import DataError
from xpnet.storage import limits

T = TypeVar("T")
Pixels = np.ndarray[Any, np.dtype[np.uint8]]
Shape = tuple[int, int, int]

# Pillow knows more, but hands some, such as EPS, to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "HEIF")
_GREY = ("1", "L", "LA", "I", "F")
_ORIENTATION = 0x0112
_RUN = 8  # Pictures that a thread takes at a time.
_SAMPLED = 20_000
_NAMED = 5  # Unreadable files in one message.


def decode(source: Any, shape: Shape, crop: float | None, tones: Tones) -> Pixels:
    """Return the pixels of a file, a Pillow image or a uint8 array, upright and resized."""
    pillow, (height, width, channels) = need("PIL.Image", "data"), shape
    with _opened(source) as image:
        if image is not source:
            # A JPEG decodes much faster at a half, a quarter or an eighth of its size.
            image.draft(None, (round(2 * max(height, width) / (crop or 1)),) * 2)
        colours = _colours(image, source) if tones.levels else None
        image = opaque(eight_bit(image, tones.levels, colours), tones.background)
        if image.mode != (mode := "RGB" if channels == 3 else "L"):
            image = image.convert("RGB").convert(mode)
        box = None if crop is None else _middle(image.size, (width, height), crop)
        return np.asarray(image.resize((width, height), pillow.BICUBIC, box)).reshape(shape)


def picture(source: Any, mode: str, keep_depth: bool = False) -> Any:
    """Return a file's Pillow image, upright and at its own size, in the mode L, RGB or RGBA.

    With `keep_depth`, grey values of more than 8 bits stay as they are.
    """
    with _opened(source) as image:
        if keep_depth and image.mode.partition(";")[0] == "I":
            return upright(image)
        image = eight_bit(image, None, None)
        return (image if mode == "RGBA" else opaque(image, "contrast")).convert(mode)


def measure(path: str) -> tuple[Shape, bool]:
    """Return from a file's header its upright shape, and whether it has more than 8 bits."""
    with _opened(path) as image:
        width, height = image.size
        # PNG's own getexif would decode the pixels, and TIFF's size is upright already.
        turn = need("PIL.Image", "data").Image.getexif(image).get(_ORIENTATION)
        if turn in (5, 6, 7, 8) and image.format != "TIFF":
            width, height = height, width
        return (height, width, 1 if image.mode.partition(";")[0] in _GREY else 3), is_deep(image)


def some_values(path: str) -> np.ndarray[Any, Any]:
    """Return a random sample of a deep image's values."""
    with _opened(path) as image:
        colours = _colours(image, path)
        values = np.ravel(image if colours is None else colours)
    return np.random.default_rng(0).choice(values, _SAMPLED) if len(values) > _SAMPLED else values


def _colours(image: Any, source: Any) -> np.ndarray[Any, Any] | None:
    """Return the values of 16-bit colour, if a picture has them and is from a file."""
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "filename", None)
    if not path or not image.mode.startswith("RGB"):
        return None
    with _opened(path) as again:
        return deep_colours(image, again)


def needs_threads(sources: Sequence[Any], shape: Shape) -> bool:
    """Tell whether threads would help. On tiny images they mostly wait for Python's lock."""
    some = sources[:: len(sources) // 16 + 1]
    sizes = [os.path.getsize(s) for s in some if isinstance(s, str) and os.path.isfile(s)]
    return shape[0] * shape[1] >= 128**2 or sum(sizes) > 4096 * len(some)


def for_each(work: Callable[[T], None], items: Sequence[T], *, parallel: bool = False) -> None:
    """Do `work` on each item, and raise one error for all unreadable pictures."""
    from concurrent.futures import ThreadPoolExecutor

    def attempt(start: int) -> list[str]:
        faults = []
        for item in items[start : start + _RUN]:
            try:
                work(item)
            except DataError as error:
                faults.append(str(error))
        return faults

    with ThreadPoolExecutor(thread_count() if parallel else 1) as pool:
        faults = [f for some in pool.map(attempt, range(0, len(items), _RUN)) for f in some]
    if faults:
        more = f" And {len(faults) - _NAMED} more." if len(faults) > _NAMED else ""
        them = "it" if len(faults) == 1 else "them"
        raise DataError(f"{' '.join(faults[:_NAMED])}{more} Replace or remove {them}.")


@contextlib.contextmanager
def _opened(source: Any) -> Iterator[Any]:
    pillow, is_file = need("PIL.Image", "data"), isinstance(source, str | os.PathLike)
    try:
        if is_file:
            # Given a path, Pillow maps an uncompressed TIFF, and scrambles a rotated one.
            with open(source, "rb") as file:
                limits.check_file(file, limits.IMAGE, "it")
                with pillow.open(file, formats=_formats(pillow)) as image:
                    yield image
        elif hasattr(source, "read"):
            yield pillow.open(source, formats=_formats(pillow))
        elif isinstance(source, np.ndarray):
            yield pillow.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
        else:
            yield source
    except (OSError, ValueError, SyntaxError, EOFError, pillow.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        if isinstance(error, pillow.UnidentifiedImageError):
            reason = "it is not a JPEG, PNG, BMP, GIF, TIFF, WebP, PNM or AVIF file"
        name = os.fspath(source) if is_file else source
        raise DataError(f"Cannot read the image {name!r}: {reason.rstrip('.')}.") from error


def _formats(pillow: Any) -> list[str]:
    pillow.init()
    return [name for name in _FORMATS if name in pillow.OPEN]


def _middle(size: tuple[int, int], wanted: tuple[int, int], share: float) -> tuple[float, ...]:
    """Return `share` of the largest centred box that has the proportions of `wanted`."""
    scale = share * min(size[0] / wanted[0], size[1] / wanted[1])
    left, top = (max(0, (had - scale * new) / 2) for had, new in zip(size, wanted, strict=True))
    return left, top, size[0] - left, size[1] - top
