"""A folder of images as batches, with the arguments, the pixels and the splits of Keras."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet import ops
from xpnet._base.arguments import choose, flag, integers, number
from xpnet._base.tracebacks import entry_point
from xpnet.backends import to_numpy, use_backend
from xpnet.data.images.decoding import Shape, picture
from xpnet.data.images.listing import Listing, PathLike, class_name, subfolders
from xpnet.data.images.rows import CACHE_BYTES, ImageRows
from xpnet.data.images.tones import Tones
from xpnet.data.labels import listed
from xpnet.data.row_dataset import RowDataset
from xpnet.errors import DataError
from xpnet.random import given_seed
from xpnet.utils.arrays import to_categorical
from xpnet.utils.images import MODES, channel_axis

_ROUNDING = 1e-6
_SUBSETS = {"training": ["training"], "validation": ["validation"]}
_SUBSETS["both"] = list(_SUBSETS)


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
    share = number(validation_split or 0, "validation_split", below=1)
    if bool(share) != bool(subset):
        raise ValueError("Pass validation_split and subset together, or neither.")
    # In sorted order, the last files are all of the last classes.
    by_class = isinstance(labels, str) and label_mode is not None
    if (flag(shuffle, "shuffle") or by_class) and share and seed is None:
        raise ValueError(
            "Pass a seed with validation_split, the same for both subsets, so that they never "
            "overlap and each has all classes."
        )
    parts = choose(subset, _SUBSETS, "subset") if subset else []
    paths, y, names = _find(directory, None if label_mode is None else labels, class_names)
    options = {
        "interpolation": interpolation.lower(),
        "crop_to_aspect_ratio": crop_to_aspect_ratio,
        "pad_to_aspect_ratio": pad_to_aspect_ratio,
    }
    x = _ResizedRows(paths, (height, width, len(mode)), mode, options)
    x.resized(np.zeros((height + 1, 1, 1), np.uint8))  # This checks the options.
    rows = np.arange(len(paths))
    if shuffle or (share and seed is not None):
        np.random.RandomState(((given_seed() or 0) if seed is None else seed) % 2**32).shuffle(rows)
    whole = RowDataset(x if y is None else (x, _encoded(y, label_mode, len(names))), rows, seed)
    whole.class_names = names or None
    if first:
        whole = whole.map(_channels_first)
    if batch_size is not None:
        whole = whole.batch(batch_size)
    say = print if verbose else lambda text: None
    say(f"Found {len(paths)} files{f' in {len(names)} classes' if names else ''}.")
    cut, datasets = len(rows) - int(share * len(rows)), []
    for part in parts:
        chosen = rows[:cut] if part == "training" else rows[cut:]
        datasets.append(whole.subset(chosen if shuffle else np.sort(chosen)))
        if not (count := len(datasets[-1].rows)):
            raise DataError(f"validation_split={share} leaves none of the images for {part}.")
        say(f"Using {count} files for {part}.")
    dataset, *others = datasets or [whole]
    dataset = dataset.reshuffled() if shuffle else dataset
    return [dataset, *others] if others else dataset


def _find(
    directory: PathLike, labels: Any, class_names: Sequence[str] | None
) -> tuple[list[str], NDArray[Any] | None, list[str]]:
    """Return the images' paths, and their labels and the classes if they have any."""
    root, listing = os.path.expanduser(directory), Listing()
    if not os.path.isdir(root):
        raise DataError(f"There is no folder {root!r}.")
    y: NDArray[Any] | None
    if isinstance(labels, str):
        choose(labels, {"inferred": None}, "labels")
        found = listing.classes(root)
        # An empty folder keeps its place, so that the labels of training and test images agree.
        present = subfolders(root)
        names = present if class_names is None else list(class_names)
        if unknown := [name for name in names if class_name(name) not in present]:
            raise DataError(f"{root!r} has the folders {listed(present)}, but no {unknown[0]!r}.")
        groups = [sorted(found.get(class_name(name), []), key=os.path.split) for name in names]
        paths = [path for group in groups for path in group]
        y = np.repeat(np.arange(len(names), dtype=np.int32), list(map(len, groups)))
        listing.report()
    elif class_names is not None:
        raise ValueError("class_names goes with labels='inferred' and a label_mode. Leave it out.")
    else:
        paths = sorted(listing.images(root), key=os.path.split)
        if labels is not None and len(labels) != len(paths):
            raise DataError(
                f"There are {len(labels)} labels for the {len(paths)} images in {root!r}."
            )
        y = None if labels is None else np.asarray(labels)
        names = [] if y is None else list(map(str, np.unique(y)))
    if not paths:
        raise DataError(f"{root!r} has no images.")
    return paths, y, names


def _encoded(y: NDArray[Any], label_mode: str | None, classes: int) -> Any:
    choose(label_mode, dict.fromkeys(["int", "categorical", "binary"]), "label_mode")
    if label_mode == "binary":
        if classes != 2:
            raise DataError(f"label_mode='binary' needs 2 classes, but there are {classes}.")
        return y.astype(np.float32)[:, None]
    return y if label_mode == "int" else to_categorical(y, classes)


def _channels_first(image: NDArray[Any], *label: Any) -> Any:
    moved = np.moveaxis(image, -1, 0)
    return (moved, *label) if label else moved
