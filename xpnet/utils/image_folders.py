"""A folder of images as batches, with the arguments, the pixels and the splits of Keras."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet import ops
from xpnet._base.arguments import choose, integers
from xpnet._base.tracebacks import entry_point
from xpnet.backends import to_numpy, use_backend
from xpnet.data.images.decoding import Shape, picture
from xpnet.data.images.listing import Listing, PathLike
from xpnet.data.images.rows import CACHE_BYTES, ImageRows
from xpnet.data.images.tones import Tones
from xpnet.utils.folders import batched, folder_dataset
from xpnet.utils.images import MODES, channel_axis

_ROUNDING = 1e-6


class _ResizedRows(ImageRows):
    """Images as `ops.image.resize` makes them with some `options`."""

    dtype = np.dtype(np.float32)

    def __init__(self, paths: list[str], shape: Shape, mode: str, options: dict[str, Any]) -> None:
        super().__init__(paths, shape, None, Tones(), CACHE_BYTES)
        self._mode, self._options = mode, options

    def decoded(self, source: Any) -> NDArray[Any]:
        return self.resized(np.atleast_3d(np.asarray(picture(source, self._mode))))

    def resized(self, pixels: NDArray[Any]) -> NDArray[Any]:
        had, size, options = np.array(pixels.shape[:2]), self.row_shape[:2], dict(self._options)
        if tuple(had) == size:
            return pixels
        # Here Keras adds the borders after resizing, and `ops.image.resize` does it before.
        padded = options.pop("pad_to_aspect_ratio")
        exact = had / np.max(had / size) if padded else np.array(size)
        inner = np.maximum(exact + _ROUNDING, 1).astype(int)
        before = ((size - exact + _ROUNDING) // 2).astype(int)
        with use_backend("numpy"):
            pixels = to_numpy(ops.image.resize(pixels, inner.tolist(), **options))
        return np.pad(pixels, [*zip(before, size - inner - before, strict=True), (0, 0)])


@entry_point
def image_dataset_from_directory(
    directory: PathLike,
    labels: str | Sequence[Any] | None = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    color_mode: str = "rgb",
    batch_size: int | None = 32,
    image_size: int | Sequence[int] = (256, 256),
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    interpolation: str = "bilinear",
    follow_links: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    data_format: str | None = None,
    *,
    verbose: bool = True,
) -> Any:
    """Read `directory/<class>/` as batches of float32 images from 0 to 255, and their labels.

    Args:
        directory: A folder with a subfolder of images for each class. Without inferred labels, any
            folder of images.
        labels: "inferred" from the subfolders, `None`, or a label for each file in sorted order.
        label_mode: "int" for indices, "categorical" for one-hot rows, "binary" for a column of 0
            and 1, or `None` for no labels.
        class_names: The subfolders to read, in the order of the labels. By default all, sorted.
        color_mode: "rgb", "rgba" or "grayscale".
        batch_size: The number of images in a batch, or `None` for single images.
        image_size: `(height, width)` to resize to.
        shuffle: Whether each pass takes the images in a new order.
        seed: Fixes that order and the split. With or without `shuffle`, a seed gives the split that
            it gives in Keras with `shuffle`.
        validation_split: The share of the images to hold out.
        subset: Which part of that split to return: "training", "validation" or "both".
        interpolation: As for `ops.image.resize`.
        follow_links: Accepted for Keras's sake. Links to folders are always followed.
        crop_to_aspect_ratio: Whether to cut off the sides, in place of stretching an image.
        pad_to_aspect_ratio: Whether to add black borders, in place of stretching it.
        data_format: "channels_last", which is the default, or "channels_first".
        verbose: Whether to print how many files there are.

    Returns:
        A dataset, or a list of two for "both". It has `class_names` and `file_paths`, and the
        methods `map`, `take`, `skip`, `batch`, `unbatch`, `shuffle`, `repeat`, `cache`,
        `prefetch`, `cardinality` and `as_numpy_iterator` of `tf.data`.
    """
    mode, first = choose(color_mode, MODES, "color_mode"), channel_axis(data_format) == 0
    height, width = integers(image_size, 2, "image_size")
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise ValueError("Choose one of crop_to_aspect_ratio and pad_to_aspect_ratio.")
    options = {
        "interpolation": interpolation.lower(),
        "crop_to_aspect_ratio": crop_to_aspect_ratio,
        "pad_to_aspect_ratio": pad_to_aspect_ratio,
    }

    def read(paths: list[str]) -> ImageRows:
        x = _ResizedRows(paths, (height, width, len(mode)), mode, options)
        x.resized(np.zeros((height + 1, 1, 1), np.uint8))  # This checks the options.
        return x

    found, split = (directory, labels, label_mode, class_names), (validation_split, subset)
    whole = folder_dataset(read, Listing(), *found, shuffle, seed, *split, verbose)
    datasets = [each.map(_channels_first) if first else each for each in whole]
    return batched(datasets, batch_size)


def _channels_first(image: NDArray[Any], *label: Any) -> Any:
    moved = np.moveaxis(image, -1, 0)
    return (moved, *label) if label else moved
