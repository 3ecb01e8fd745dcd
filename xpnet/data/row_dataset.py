"""Rows that are read by number, behind the everyday methods of a `tf.data.Dataset`."""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from xpnet._base.arguments import flag, integer
from xpnet.backends import to_numpy
from xpnet.data import arrays
from xpnet.data.eager_array import EagerArray
from xpnet.data.tf_data import INFINITE
from xpnet.data.windows import Windows, reach_of
from xpnet.errors import DataError
from xpnet.graph.program import Rows
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.random import given_seed


class RowDataset:
    """What `image_dataset_from_directory` and `split_dataset` return: a source of batches.

    Its methods return new datasets, as those of `tf.data` do. `take` and `skip` choose the same
    rows in every pass, so parts that are made with them never overlap. Of windows that overlap,
    they choose by time, even after `shuffle`.
    """

    class_names: list[str] | None = None
    """The classes that the labels index, for the files of a folder."""
    paths: Sequence[str] = ()

    reach = 0
    """If the rows are windows in the order of time, how many later ones each overlaps."""

    def __init__(self, data: Any, rows: Rows, seed: int | None = None) -> None:
        self._data, self.rows = data, rows
        self._size: int | None = None
        self._for_rows: tuple[Callable[..., Any], ...] = ()
        self._for_batches: tuple[Callable[..., Any], ...] = ()
        self._passes: int | None = 1
        self._shuffles = self._drops = False
        # Never left to chance, as all ranks need one order. A checkpoint winds it back.
        self._generator = np.random.default_rng((given_seed() or 0) if seed is None else seed)

    @classmethod
    def of(cls, data: Any) -> Self:
        """Make a dataset of the rows of an array, or of a tuple, list or dict of arrays."""
        if isinstance(data, list) and all(getattr(part, "ndim", 0) for part in data):
            data = tuple(data)

        def read(part: Any) -> Any:
            if isinstance(part, dict):
                return {key: read(value) for key, value in part.items()}
            several = isinstance(part, tuple)
            return tuple(map(read, part)) if several else arrays.as_array(part, "The dataset")

        data = read(data)
        parts = {f"array {n + 1}": x for n, x in enumerate(leaves(data))}
        dataset = cls(data, np.arange(arrays.count_rows(parts)))
        dataset.reach = reach_of(parts.values())
        return dataset

    @property
    def file_paths(self) -> list[str]:
        """The file of each row, in the order in which `predict` takes them."""
        if not self.paths:
            raise AttributeError("This dataset was not read from files.")
        return [self.paths[row] for row in self.rows]

    def subset(self, rows: Rows) -> Self:
        """Keep only these of `rows`, in this order."""
        return self._with(rows=rows)

    def part(self, span: slice) -> Self:
        """Keep a span of the rows. For windows that overlap, it is a span of time."""
        if not self.reach:
            return self.subset(self.rows[span])
        return self.subset(self.rows[np.isin(self.rows, np.sort(self.rows)[span])])

    def recordings(self, rows: Rows) -> Rows | None:
        """If these rows come sorted by their targets, number the runs that share one."""
        targets = leaves(self._data[1:2]) if isinstance(self._data, tuple) else []
        if not targets or targets[0].ndim > 2:
            return None
        y = to_numpy(arrays.take(targets[0], rows)).reshape(len(rows), -1)
        starts = np.r_[True, (y[1:] != y[:-1]).any(axis=1)]
        few = starts.sum() * self.reach < len(rows)
        once = few and len(set(map(tuple, y[starts].tolist()))) == starts.sum()
        return np.cumsum(starts) if once else None

    def in_order(self) -> Self:
        """Give the rows in the order of `rows`, or windows of a series in the order of time."""
        return self.cache().subset(np.sort(self.rows) if self._windows() else self.rows)

    def as_rows(self) -> "BatchedRows | None":
        """Describe a run of windows that nothing maps or repeats. Otherwise return `None`."""
        plain = not (self._for_rows or self._for_batches or self._drops) and self._passes == 1
        if not (plain and self._size and self._windows()):
            return None
        rows = np.sort(self.rows) if self._shuffles else self.rows
        if not len(rows) or (np.diff(rows) != 1).any():
            return None
        (x, *y), span = leaves(self._data), slice(rows[0], rows[-1] + 1)
        return BatchedRows(x.part(span), y[0][span] if y else None, self._size, self._shuffles)

    def _windows(self) -> bool:
        return isinstance(leaves(self._data)[0], Windows)

    def batch(self, batch_size: int, drop_remainder: bool = False) -> Self:
        """Join single examples into batches."""
        if self._size is not None:
            raise DataError(f"This dataset already gives batches of {self._size}. Leave batch out.")
        size = integer(batch_size, "batch_size")
        return self._with(_size=size, _drops=flag(drop_remainder, "drop_remainder"))

    def unbatch(self) -> Self:
        """Give single examples."""
        if self._for_batches:
            raise DataError("This dataset maps whole batches. Call unbatch before map.")
        return self._with(_size=None, _drops=False)

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: Any = None,
        deterministic: Any = None,
    ) -> Self:
        """Apply a function to each element whenever it is read. It gets NumPy arrays."""
        if self._size is None:
            return self._with(_for_rows=(*self._for_rows, map_func))
        return self._with(_for_batches=(*self._for_batches, map_func))

    def take(self, count: int) -> Self:
        """Keep the first `count` elements, or all for -1."""
        return self if count == -1 else self.part(slice(self._rows_in(count)))

    def skip(self, count: int) -> Self:
        """Leave the first `count` elements out."""
        return self.part(slice(self._rows_in(count), None))

    def shuffle(
        self,
        buffer_size: Any = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool = True,
    ) -> Self:
        """Shuffle all rows, whatever `buffer_size` is. By default each pass has a new order."""
        again = self._shuffles or flag(reshuffle_each_iteration, "reshuffle_each_iteration")
        generator = copy.deepcopy(self._generator) if seed is None else np.random.default_rng(seed)
        rows = generator.permutation(self.rows)  # For what `take` and `skip` choose.
        return self._with(rows=rows, _shuffles=again, _generator=generator)

    def reshuffled(self) -> Self:
        """Like `shuffle`, for rows that are in a random order already."""
        return self._with(_shuffles=True)

    def cache(self, filename: str = "") -> Self:
        """Keep the order of `rows` in every pass. Decoded images are kept anyway, if they fit."""
        return self._with(_shuffles=False)

    def prefetch(self, buffer_size: Any = None) -> Self:
        """Return this dataset, as `fit` reads ahead anyway."""
        return self

    def repeat(self, count: int | None = None) -> Self:
        """Go through the elements `count` times, or without end."""
        endless = count in (None, -1) or self._passes is None
        return self._with(
            _passes=None if endless else integer(count, "count") * (self._passes or 1)
        )

    def cardinality(self) -> Any:
        """Count the elements. An endless dataset has -1."""
        return np.array(INFINITE if self._passes is None else len(self)).view(EagerArray)

    def __len__(self) -> int:
        if self._passes is None:
            raise TypeError("The dataset never ends.")
        return len(self._starts()) * self._passes

    def __repr__(self) -> str:
        how = "one by one" if self._size is None else f"in batches of {self._size}"
        return f"<dataset of {len(self.rows):,} rows, {how}>"

    def __iter__(self) -> Iterator[Any]:
        for element in self.as_numpy_iterator():
            yield map_leaves(lambda x: to_numpy(x).view(EagerArray), element)

    def as_numpy_iterator(self) -> Iterator[Any]:
        """Yield each element as plain NumPy arrays."""
        for _ in itertools.count() if self._passes is None else range(self._passes):
            rows = self._generator.permutation(self.rows) if self._shuffles else self.rows
            if not (starts := self._starts()):
                return
            for start in starts:
                yield self._element(rows[start : start + (self._size or 1)])

    def batches(self) -> Iterator[Any]:
        """Like `as_numpy_iterator`, for a model, which cannot take single examples."""
        if self._size is None:
            raise DataError("The dataset gives single examples. Pass dataset.batch(32).")
        return self.as_numpy_iterator()

    def _starts(self) -> range:
        size = self._size or 1
        return range(0, len(self.rows) - self._drops * (size - 1), size)

    def _element(self, rows: Rows) -> Any:
        batch = map_leaves(lambda column: to_numpy(arrays.take(column, rows)), self._data)
        if self._size is None or self._for_rows:
            singles = [_mapped(self._for_rows, _row(batch, n)) for n in range(len(rows))]
            if self._size is None:
                return singles[0]
            columns = zip(*map(leaves, singles), strict=True)
            batch = map_leaves(lambda _: np.stack(next(columns)), singles[0])
        return _mapped(self._for_batches, batch)

    def _rows_in(self, count: int) -> int:
        rows = integer(count, "count", 0) * (self._size or 1)
        if self._passes != 1:
            raise DataError("This dataset repeats. Call take and skip before repeat.")
        return rows

    def _with(self, **changes: Any) -> Self:
        twin = copy.copy(self)
        vars(twin).update({"_generator": copy.deepcopy(self._generator)} | changes)
        return twin


class BatchedRows(NamedTuple):
    """The arguments of `fit` that give the same batches as a dataset."""

    x: Any
    y: Any
    size: int
    shuffle: bool


def as_rows(given: Any) -> BatchedRows | None:
    """Return a dataset as rows if it can be, as a program then takes many batches in one call."""
    return given.as_rows() if isinstance(given, RowDataset) else None


def _row(batch: Any, number: int) -> Any:
    return map_leaves(lambda x: x[number, ...] if x.dtype == object else x[number], batch)


def _mapped(functions: tuple[Callable[..., Any], ...], element: Any) -> Any:
    for function in functions:
        result = function(*element) if isinstance(element, tuple) else function(element)
        element = map_leaves(to_numpy, tuple(result) if isinstance(result, list) else result)
    return element
