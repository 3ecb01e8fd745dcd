"""What the `flow` methods of `ImageDataGenerator` return."""

import copy
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xpnet._base.arguments import flag, integer
from xpnet.data.pydataset import PyDataset
from xpnet.errors import DataError
from xpnet.graph.tracing import map_leaves
from xpnet.random import next_seed
from xpnet.utils.images import save_img


class Rows(NamedTuple):
    """The `numbers` of the rows in use, a function that reads an image, and whole columns."""

    numbers: NDArray[Any]
    image: Callable[[int], NDArray[Any]]
    y: Any = None
    weights: Any = None
    other_inputs: Sequence[NDArray[Any]] = ()
    images_as_y: bool = False


class Copies(NamedTuple):
    """Where to write each image that is made."""

    folder: Any
    prefix: str
    suffix: str


class Iterator(PyDataset):
    """Batches of changed images. `fit` and `predict` read each once, and `next` never ends.

    One that reads files has `filenames`, `filepaths`, `labels` and `image_shape`. If the files have
    classes, it also has `classes`, `class_indices` and `num_classes`.

    Args:
        rows: The images and what goes with them.
        change: Takes an image and a seed, and returns the image to train on.
        batch_size: The number of images in a batch.
        shuffle: Whether each pass takes them in a new order.
        seed: Fixes the order and the changes.
        copies: Where to save the changed images.
    """

    def __init__(
        self,
        rows: Rows,
        change: Callable[[NDArray[Any], int], NDArray[Any]],
        batch_size: int,
        shuffle: bool,
        seed: int | None,
        copies: Copies,
    ) -> None:
        super().__init__()
        if not len(rows.numbers):
            raise DataError("There are no images to read. Check the data and validation_split.")
        self.n = self.samples = len(rows.numbers)
        self.batch_size, self.seed, self.batch_index = integer(batch_size, "batch_size"), seed, 0
        self._rows, self._change, self._copies = rows, change, copies
        self._random = np.random.default_rng(next_seed() if seed is None else seed)
        self._each_pass: np.random.Generator | None = None  # What each pass begins to draw with.
        self._lock = threading.Lock()
        self.shuffle = shuffle

    @property
    def shuffle(self) -> bool:
        """Whether each pass has a new order. Setting it to `False` restores the rows' own."""
        return self._shuffle

    @shuffle.setter
    def shuffle(self, shuffle: bool) -> None:
        self._shuffle = flag(shuffle, "shuffle")
        self.on_epoch_end()

    def __len__(self) -> int:
        return -(-self.n // self.batch_size)

    def __getitem__(self, index: int) -> Any:
        return self._batch(*self._draw(index))

    def __iter__(self) -> "Iterator":
        return self

    def __next__(self) -> Any:
        with self._lock:
            drawn = self._draw(self.batch_index)
            self.batch_index = (self.batch_index + 1) % len(self)
            if not self.batch_index:
                self.on_epoch_end()
        return self._batch(*drawn)

    next = __next__

    def reset(self) -> None:
        """Make `next` start again from the first batch."""
        self.batch_index = 0

    def on_epoch_begin(self) -> None:
        if self._each_pass is not None:
            self._random = copy.deepcopy(self._each_pass)

    def on_epoch_end(self) -> None:
        self.index_array = self._random.permutation(self.n) if self.shuffle else np.arange(self.n)

    def __xpnet_repeating__(self) -> "Iterator":
        """Return a copy to validate on, whose passes all have the same order and changes."""
        twin = copy.copy(self)
        twin.index_array = copy.copy(self.index_array)
        twin._each_pass = copy.deepcopy(self._random)  # noqa: SLF001
        return twin

    def _draw(self, index: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return a batch's rows, and a seed for each. So images and masks get the same changes."""
        if not 0 <= index < len(self):
            raise IndexError(f"There is no batch {index}: there are {len(self)}.")
        if self.index_array is None:  # That is how a Keras script asks for a new order.
            self.on_epoch_end()
        places = self.index_array[index * self.batch_size :][: self.batch_size]
        return self._rows.numbers[places], self._random.integers(2**32, size=len(places))

    def _batch(self, numbers: NDArray[Any], seeds: NDArray[Any]) -> Any:
        rows, pairs = self._rows, list(zip(numbers.tolist(), seeds.tolist(), strict=True))
        images = np.stack([self._change(rows.image(row), seed) for row, seed in pairs])
        if self._copies.folder:
            folder, prefix, suffix = self._copies
            os.makedirs(folder, exist_ok=True)
            for image, (row, seed) in zip(images, pairs, strict=True):
                save_img(Path(folder, f"{prefix}_{row}_{seed}.{suffix}"), image)
        others = [column[numbers] for column in rows.other_inputs]
        x = [images, *others] if others else images
        if rows.y is None and not rows.images_as_y:
            return x
        y = images.copy() if rows.images_as_y else map_leaves(lambda y: y[numbers], rows.y)
        return (x, y) if rows.weights is None else (x, y, rows.weights[numbers])
