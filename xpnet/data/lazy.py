"""Data whose rows are read only when they are needed."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xxhash

from xpnet.graph.program import Rows

_BLOCK_BYTES = 2**23


class LazyRows(abc.ABC):
    """An array that is read in parts. Subclasses set `shape` and `dtype`, and define `take`.

    `fit`, `evaluate` and `predict` take one as `x`, and read it a block of rows at a time, one
    block ahead of the model, in another thread.

    Examples:
        >>> class Squares(xpnet.data.LazyRows):
        ...     shape, dtype = (1000, 1), np.dtype("float32")
        ...
        ...     def take(self, rows):
        ...         return np.square(rows, dtype=self.dtype)[:, None]
        >>> Squares().take(np.array([3, 2])).tolist()
        [[9.0], [4.0]]
    """

    shape: tuple[int, ...]
    """The number of rows, and then the shape of each."""
    dtype: np.dtype[Any]
    __xpnet_reach__: int | None = None
    """For windows of a series, how many later ones begin before one ends."""

    @abc.abstractmethod
    def take(self, rows: Rows) -> np.ndarray[Any, Any]:
        """Read some rows.

        Args:
            rows: An array of row numbers, counted from 0, in any order. They may repeat.

        Returns:
            A NumPy array of this `dtype` and of shape `(len(rows), *shape[1:])`, in that order.
        """

    def identity(self) -> object:
        """Return text or an array that differs for other data, by which a checkpoint knows it.

        By default it is a checksum of all rows, which takes one pass over them.
        """
        row_bytes = math.prod(self.shape[1:]) * np.dtype(self.dtype).itemsize
        checksum, step = xxhash.xxh3_128(), max(1, _BLOCK_BYTES // row_bytes)
        for start in range(0, len(self), step):
            rows = np.arange(start, min(start + step, len(self)))
            checksum.update(np.asarray(self.take(rows)).tobytes())
        return checksum.hexdigest()

    def whole(self) -> np.ndarray[Any, Any] | None:
        """Return all rows if they are already in memory, and otherwise `None`.

        A model then uses that array directly, and does not copy it block by block.
        """
        return None

    @property
    def ndim(self) -> int:
        """The number of axes, the rows included."""
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]


class ComputedRows(LazyRows):
    """Rows that a function makes from their numbers."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, make: Callable[[Rows], Any]) -> None:
        self.shape, self.dtype, self.__make = shape, np.dtype(dtype), make

    def take(self, rows: Rows) -> np.ndarray[Any, Any]:
        return np.asarray(self.__make(rows), self.dtype)


class Labelled:
    """Inputs with their targets, which `fit` and `evaluate` take in place of `x` and `y`.

    Args:
        x: The inputs, such as an array or a `LazyRows`.
        y: The targets, one for each row of `x`.
        classes: The names of the classes, if `y` holds indices into them. A model without classes
            takes these on, and one that has classes matches them by name.
    """

    def __init__(self, x: Any, y: Any, classes: Sequence[Any] | None = None) -> None:
        self.x, self.y, self.classes = x, y, classes
