"""A folder with a subfolder of images for each class."""

import collections
import copy
import hashlib
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from xpnet._base import job
from xpnet._base.arguments import integer
from xpnet._base.tracebacks import warn
from xpnet.data.images.decoding import Shape, for_each, measure, some_values
from xpnet.data.images.listing import Listing, PathLike, class_name, has_classes, parts_of, top_of
from xpnet.data.images.preprocessing import ImagePreprocessing
from xpnet.data.images.rows import CACHE_BYTES, ImageRows
from xpnet.data.images.tones import FULL, Levels, Tones, levels_of
from xpnet.data.labels import as_classes, listed
from xpnet.data.lazy import Labelled
from xpnet.data.splitting import split_groups
from xpnet.errors import DataError
from xpnet.graph.program import Rows
from xpnet.storage import limits

_LONGEST = 224
_MEASURED = 1000  # Images whose median size stands for that of all.
_DECODED = 200  # Deep images whose levels stand for those of all.


class ImageFolder(Labelled):
    """The images in `root/<class>/`, which `fit` and `evaluate` take in place of `x` and `y`.

    Images are decoded when they are needed, to uint8 pixels from 0 to 255. `x` holds those, `y` the
    indices into `classes`, and `ignored` the paths that were left out.

    Args:
        root: A folder with a subfolder of images for each class.
        size: One length, or `(height, width)`. By default the images' median, shrunk to at most 224
            pixels a side.
        channels: 1 for grey or 3 for colour. By default 1 if every image is grey.
        crop: As for `ImagePreprocessing`. By default images are stretched to `size`.
        classes: The classes in the order of the output units. By default the folders' names,
            sorted.
        cache_bytes: If all decoded images fit in this, each is decoded once. Otherwise none is
            kept.
        levels: As for `ImagePreprocessing`. By default, those that the images use.
        background: As for `ImagePreprocessing`.
    """

    x: ImageRows
    classes: list[Any]

    def __init__(
        self,
        root: PathLike,
        size: int | Sequence[int] | None = None,
        *,
        channels: int | None = None,
        crop: float | None = None,
        classes: Sequence[Any] | None = None,
        cache_bytes: int = CACHE_BYTES,
        levels: Levels | None = None,
        background: str = "contrast",
    ) -> None:
        integer(cache_bytes, "cache_bytes", 0)
        known = [] if classes is None else as_classes(classes)
        self.root = top_of(root, list(map(class_name, known)))
        if parts := parts_of(self.root):
            raise DataError(
                f"{self.root!r} is divided into {' and '.join(sorted(parts))} images. Pass one of "
                f"them, such as {parts['train']!r}, or use ImageFolder.train_test."
            )
        listing = Listing()
        found = listing.classes(self.root)
        known = known or sorted(found)
        index = {class_name(name): n for n, name in enumerate(known)}
        if unknown := sorted(found.keys() - index.keys()):
            raise DataError(
                f"{self.root!r} has the folders {listed(unknown)}, which are not among the classes "
                f"{listed(known)}. Rename them or move them away."
            )
        paths = [path for each in found.values() for path in each]
        y = np.repeat([index[name] for name in found], [len(each) for each in found.values()])
        (height, width, colours), deep = _survey(paths)
        if levels is None and deep:
            levels = _levels_in(deep)
        self.preprocessing = ImagePreprocessing(
            shrunk((height, width), _LONGEST) if size is None else size,
            colours if channels is None else channels,
            crop,
            levels=None if levels == FULL else levels,
            background=background,
        )
        tones = Tones(self.preprocessing.levels, background)
        x = ImageRows(paths, self.preprocessing.shape, crop, tones, cache_bytes)
        super().__init__(x, y, known)
        self.ignored = listing.ignored
        listing.report()

    @classmethod
    def train_test(
        cls, root: PathLike, *, fraction: float = 0.2, seed: int = 0, **options: Any
    ) -> tuple[Self, Self]:
        """Return images to train on and images to test on, with the same classes and shape.

        Args:
            root: A folder with a train folder and a test or validation folder. One that is not
                divided so is split at random.
            fraction: The share of each class that a random split holds out.
            seed: Fixes a random split.
            **options: The constructor's other arguments, such as `size`.
        """
        top = top_of(root)
        parts = parts_of(top)
        training, held = cls(parts.get("train", top), **options), None
        for path in (parts[part] for part in ("test", "validation") if part in parts):
            if held is None and has_classes(path):
                *size, channels = training.preprocessing.shape
                alike: dict[str, Any] = {
                    "size": size,
                    "channels": channels,
                    "classes": training.classes,
                    "levels": training.preprocessing.levels or FULL,
                }
                held = cls(path, **options | alike)
            else:
                why = "another folder is tested on" if held else "it has no folders of classes"
                warn(f"Left out {path!r}: {why}.")
        return training.split(fraction, seed=seed) if held is None else (training, held)

    def split(self, fraction: float = 0.2, *, seed: int = 0) -> tuple[Self, Self]:
        """Split at random into images to train on and images to hold out.

        Copies of one file stay on one side.

        Args:
            fraction: The share of each class to hold out.
            seed: Fixes the random choice.

        Returns:
            Two `ImageFolder`s: the training images, and the held-out ones.
        """
        kept, held = split_groups(_originals(self.paths), fraction, seed, self.y)
        return self.subset(kept), self.subset(held)

    @property
    def paths(self) -> list[str]:
        """The file of each row."""
        return list(self.x.sources)

    def subset(self, rows: Rows | Sequence[int] | slice) -> Self:
        """Return an `ImageFolder` with only some of the images.

        Args:
            rows: Row numbers counted from 0, a mask or a slice.
        """
        part, x, chosen = copy.copy(self), self.x, np.arange(len(self))[rows]
        part.x = ImageRows(
            [x.sources[n] for n in chosen], x.row_shape, x.crop, x.tones, x.cache_bytes
        )
        part.y = self.y[chosen]
        return part

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        return (
            f"<ImageFolder {self.root!r}: {len(self):,} images of shape {self.x.row_shape}, "
            f"{len(self.classes)} classes>"
        )


def shrunk(size: Sequence[int], longest: int) -> tuple[int, ...]:
    """Return a size with the same proportions and no side above `longest`."""
    return tuple(max(1, round(side * min(1, longest / max(size)))) for side in size)


def _originals(paths: Sequence[str]) -> Rows:
    """Return for each file the first with the same bytes. One of a unique size is not read."""
    sizes = list(map(os.path.getsize, paths))
    counts, first = collections.Counter(sizes), dict[int | bytes, int]()
    keys = (
        size if counts[size] == 1 else _digest(path)
        for path, size in zip(paths, sizes, strict=True)
    )
    return np.array([first.setdefault(key, row) for row, key in enumerate(keys)])


def _digest(path: str) -> bytes:
    with open(path, "rb") as file:
        limits.check_file(file, limits.IMAGE, repr(path))
        return hashlib.file_digest(file, "sha256").digest()


def _levels_in(paths: Sequence[str]) -> Levels:
    samples = {}
    for_each(lambda path: samples.update({path: some_values(path)}), paths, parallel=True)
    return levels_of(list(samples.values()))


def _survey(paths: Sequence[str]) -> tuple[Shape, list[str]]:
    """Return the images' usual shape, and a sample of those that have more than 8 bits.

    Reading the headers also finds the files that are no images before any training. Ranks divide
    that check. They all read one sample, and every header only if the sample is grey.
    """
    shapes: dict[str, tuple[Shape, bool]] = {}

    def read(some: Sequence[str]) -> list[Shape]:
        new = [path for path in dict.fromkeys(some) if path not in shapes]
        for_each(lambda path: shapes.update({path: measure(path)}), new)
        return [shapes[path][0] for path in some]

    rank, size, _ = job.place()
    rows = np.random.default_rng(0).permutation(len(paths))[:_MEASURED]
    sample = [paths[row] for row in rows]
    read([*paths[rank::size], *sample])
    height, width, _ = np.median(read(sample), axis=0)
    coloured = any(channels == 3 for some in (sample, paths) for *_, channels in read(some))
    deep = [path for path in sample if shapes[path][1]]
    return (int(height), int(width), 3 if coloured else 1), deep[:_DECODED]
