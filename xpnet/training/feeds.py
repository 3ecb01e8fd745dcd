"""Where an epoch's batches come from: a table of rows, or a source of batches."""

import abc
import collections
import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from xpnet.backends import Array, to_numpy
from xpnet.data.lazy import LazyRows
from xpnet.data.streams import BatchSource
from xpnet.errors import DataError, ShapeError
from xpnet.graph.program import Rows
from xpnet.training.facts import checksum, of_columns
from xpnet.training.passes import Passes, Tables, row_sum
from xpnet.training.sweeps import Table
from xpnet.training.trainer import Pass

_KEPT_BYTES = 2**26


class Feed(abc.ABC):
    """Checked data, to train on or to score."""

    steps: int | None
    """How many batches an epoch has, if that is known."""
    batch_size: int | None
    """With `None`, each table is one training batch, and scoring chooses its own size."""

    @abc.abstractmethod
    def remaining(self, current: Pass) -> Tables:
        """Yield the rows that `current` has yet to train on, in order, in whole batches."""

    @abc.abstractmethod
    def tables(self) -> Tables:
        """Yield the rows to score."""

    @abc.abstractmethod
    def identity(self, titles: list[str]) -> dict[str, Any]:
        """Describe the data, given a title for each column, as a checkpoint compares it."""

    def watch(self) -> Passes | None:
        """Record what is trained on from now on, if `identity` cannot cover it."""
        return None

    def close(self) -> None:  # noqa: B027
        """Stop any reading ahead."""


class TableFeed(Feed):
    """`order(rows, again)` gives the rows of the next epoch, or `again` those of the last."""

    def __init__(
        self,
        table: Table,
        batch_size: int | None,
        order: Callable[[Rows, bool], Rows] | None = None,
    ) -> None:
        self._table, self.batch_size, self._order = table, batch_size, order
        self.steps = -(-len(table.rows) // (batch_size or 1))

    def remaining(self, current: Pass) -> Tables:
        return self.left(current).blocks(self.batch_size or 1)

    def left(self, current: Pass) -> Table:
        """Return the rows that `current` has yet to train on, and read none."""
        rows = self._table.rows
        rows = self._order(rows, current.steps > 0) if self._order else rows
        return Table(self._table.columns, rows[current.rows :])

    def tables(self) -> Tables:
        yield self._table

    def identity(self, titles: list[str]) -> dict[str, Any]:
        return of_columns(titles, self._table.columns, _digest)


class SourceFeed(Feed):
    """A source whose batches `prepare(x, y, sample_weight)` checks as they come.

    `first` is the table of the batch that `source` was peeked at for, in `epoch`.
    """

    batch_size = None

    def __init__(
        self,
        source: BatchSource,
        prepare: Callable[[Any, Any, Any], Table],
        first: Table,
        epoch: int | None,
    ) -> None:
        self._source, self._prepare, self.steps = source, prepare, source.length
        self._first, self._epoch = first, epoch
        self._kept: list[Table] | None = None
        self._checksum: int | None = None
        self._passes: Passes | None = None

    def remaining(self, current: Pass) -> Tables:
        epoch, passes = current.epoch, self._passes
        tables = passes.noted(epoch) if passes and epoch is not None else self._read(epoch)
        with contextlib.closing(tables):
            yield from itertools.islice(tables, current.steps, None)

    def once(self) -> Tables:
        """Yield the rows to score, for the only time."""
        return self._read(None)

    def tables(self) -> Tables:
        """Yield the same rows each time. Few are kept in memory, and many are checked."""
        if self._kept is not None:
            yield from self._kept
            return
        kept, size, total = [], 0, 0
        with contextlib.closing(self._read(None)) as tables:
            for table in tables:
                size += sum(to_numpy(column).nbytes for column in table.columns)
                total += row_sum(table)
                kept.append(table)
                if size > _KEPT_BYTES:
                    kept.clear()
                yield table
        if self._checksum not in (None, total):
            raise DataError(
                f"{self._source.what} gave other rows than in the last epoch, so its scores cannot "
                "be compared. Leave random augmentation and drop_last out of it."
            )
        self._kept, self._checksum = kept or None, total

    def identity(self, titles: list[str]) -> dict[str, Any]:
        what = self._source.what
        if self._epoch is None:  # It is for validation, so every pass has the same rows.
            collections.deque(self.tables(), maxlen=0)
        return {
            f"the number of batches in {what}": self.steps,
            f"the shape of a row of {what}": [list(c.shape[1:]) for c in self._first.columns],
            f"the values of {what}": self._checksum,
        }

    def watch(self) -> Passes:
        self._passes = Passes(self._source, self._read, self._first, self._epoch or 0)
        return self._passes

    def close(self) -> None:
        self._source.close()

    def _read(self, epoch: int | None) -> Tables:
        with contextlib.closing(self._source.read(epoch)) as batches:
            for index, batch in enumerate(batches):
                yield self._table(index, batch)

    def _table(self, index: int, batch: Any) -> Table:
        try:
            return self._prepare(*parts_of(batch, self._source.what))
        except (DataError, ShapeError) as error:
            error.args = (f"In batch {index + 1} of {self._source.what}: {error}",)
            raise


def parts_of(batch: Any, what: str) -> tuple[Any, Any, Any]:
    """Return a batch's x, y and sample weights."""
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise DataError(
            f"Each batch of {what} must be a pair, (x, y), or (x, y, sample_weight), not a "
            f"{type(batch).__name__}. For arrays, pass x and y apart."
        )
    return batch[0], batch[1], batch[2] if len(batch) > 2 else None


def _digest(column: Array) -> int:
    values: Any = column.identity() if isinstance(column, LazyRows) else column
    if not hasattr(values, "shape"):
        values = np.frombuffer(ascii(values).encode(), np.uint8)
    return checksum([values])
