"""Batches that are asked for by number, as Keras's `PyDataset` gives them."""

import itertools
from collections.abc import Iterator, Sized
from typing import Any

import numpy as np


class PyDataset:
    """A source of batches. Subclasses define `__len__` and `__getitem__`, which returns a batch.

    `fit` takes the batches in a new order in each epoch, unless it has `shuffle=False`. One thread
    reads ahead of the model, whatever the arguments are. `Sequence` is another name for this class.

    Args:
        workers: Accepted for Keras's sake.
        use_multiprocessing: Accepted for Keras's sake.
        max_queue_size: Accepted for Keras's sake.

    Examples:
        >>> class Squares(xpnet.utils.PyDataset):
        ...     def __len__(self):
        ...         return 3
        ...
        ...     def __getitem__(self, index):
        ...         x = np.full((8, 1), index, "float32")
        ...         return x, x**2
        >>> [y[0].item() for x, y in Squares()]
        [0.0, 1.0, 4.0]
    """

    def __init__(
        self, workers: int = 1, use_multiprocessing: bool = False, max_queue_size: int = 10
    ) -> None:
        self.workers, self.use_multiprocessing = workers, use_multiprocessing
        self.max_queue_size = max_queue_size

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs `__getitem__(self, index)`.")

    def __iter__(self) -> Iterator[Any]:
        count = self.num_batches
        return map(self.__getitem__, itertools.count() if count is None else range(count))

    @property
    def num_batches(self) -> int | None:
        """The length. A subclass whose batches never end has this return `None`."""
        if not isinstance(self, Sized):
            raise NotImplementedError(
                f"{type(self).__name__} needs `__len__(self)`, which counts its batches."
            )
        return len(self)

    def on_epoch_begin(self) -> None:
        """Run before each pass over the batches."""

    def on_epoch_end(self) -> None:
        """Run after each epoch of training. This is the place to shuffle rows."""


class ShuffledBatches:
    """The batches of a `PyDataset`, in an order that depends only on the epoch.

    So all ranks agree on it, and so does a run that resumes.
    """

    def __init__(self, dataset: Any) -> None:
        self.dataset, self._epoch = dataset, 0
        self.on_epoch_begin, self.on_epoch_end = dataset.on_epoch_begin, dataset.on_epoch_end

    def __len__(self) -> int:
        return int(self.dataset.num_batches)

    def __iter__(self) -> Iterator[Any]:
        order = np.random.default_rng(self._epoch).permutation(len(self))
        return map(self.dataset.__getitem__, order.tolist())

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(epoch)
