"""Where an epoch's batches come from: arrays of rows, or a source of batches."""

import abc
import collections
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xpnet.backends import Array, to_numpy
from xpnet.data.lazy import LazyRows
from xpnet.data.streams import BatchSource
from xpnet.errors import DataError, ShapeError
from xpnet.graph.program import Rows
from xpnet.training.checksums import checksum, of_columns
from xpnet.training.samples import Samples
from xpnet.training.source_history import Blocks, SourceHistory, row_sum

_KEPT_BYTES = 2**26


class Position(NamedTuple):
    """How far training has come in an epoch."""

    epoch: int | None
    steps: int
    rows: int


class Loader(abc.ABC):
    """Checked data, to train on or to score."""

    steps: int | None
    """How many batches an epoch has, if that is known."""
    batch_size: int | None
    """With `None`, each block is one training batch, and scoring chooses its own size."""

    sample: Samples
    """All of the rows, or a source's first batch."""
    usual_rows: int | None = None
    """The size of most batches in the epoch under way, if it has several."""
    titles: Sequence[str] = ()
    """What errors call each column."""

    @abc.abstractmethod
    def remaining(self, done: Position) -> Blocks:
        """Yield the rows of an epoch that are left to train on, in order, in whole batches."""

    @abc.abstractmethod
    def blocks(self) -> Blocks:
        """Yield the rows to score."""

    @abc.abstractmethod
    def identity(self) -> dict[str, Any]:
        """Describe the data, as a checkpoint compares it."""

    def watch(self) -> SourceHistory | None:
        """Record what is trained on from now on, if `identity` cannot cover it."""
        return None

    def close(self) -> None:  # noqa: B027
        """Stop any reading ahead."""


class ArrayLoader(Loader):
    """`order(rows, again)` gives the rows of the next epoch, or `again` those of the last.

    An epoch is one pass, or else so many `steps` of whole batches, which go round the rows.
    """

    def __init__(
        self,
        samples: Samples,
        batch_size: int | None,
        titles: Sequence[str] = (),
        order: Callable[[Rows, bool], Rows] | None = None,
        steps: int | None = None,
    ) -> None:
        self.titles = titles
        self.sample, self.batch_size, self._order = samples, batch_size, order
        one_pass = -(-len(samples.rows) // (batch_size or 1))
        self.steps = steps or one_pass
        self._count = None if self.steps == one_pass else self.steps * (batch_size or 1)
        self.usual_rows = batch_size if self.steps > 1 else None

    def remaining(self, done: Position) -> Blocks:
        return self.left(done).blocks(self.batch_size or 1)

    def left(self, done: Position) -> Samples:
        """Return the rows of an epoch that are left to train on, and read none."""
        rows = self.sample.rows
        rows = self._order(rows, done.steps > 0) if self._order else rows
        if self._count:  # Unless it is shuffled, an epoch goes on where the last one ended.
            start = 0 if self._order else (done.epoch or 0) * self._count
            rows = rows[np.arange(start, start + self._count) % len(rows)]
        return replace(self.sample, rows=rows[done.rows :])

    def blocks(self) -> Blocks:
        yield self.sample

    def identity(self) -> dict[str, Any]:
        return of_columns(self.titles, self.sample.columns, _digest)


class SourceLoader(Loader):
    """A source whose batches `prepare` checks as they come.

    `first` holds the batch that `source` was peeked at for, in `epoch`.
    """

    batch_size = None

    def __init__(
        self,
        source: BatchSource,
        prepare: Callable[[Any], Samples],
        first: Samples,
        epoch: int | None,
    ) -> None:
        self.source, self._prepare, self.steps = source, prepare, source.length
        self.titles = [source.what]
        self.sample, self._epoch = first, epoch
        self._kept: list[Samples] | None = None
        self._checksum: int | None = None
        self._history: SourceHistory | None = None

    def remaining(self, done: Position) -> Blocks:
        epoch, history = done.epoch, self._history
        blocks = history.recorded(epoch) if history and epoch is not None else self._read(epoch)
        with contextlib.closing(blocks):
            for step, block in enumerate(blocks):
                if not step and self.steps != 1:
                    self.usual_rows = len(block.rows)
                if step >= done.steps:
                    yield block

    def once(self) -> Blocks:
        """Yield the rows to score, for the only time."""
        return self._read(None)

    def count(self, validation: Loader | None) -> int:
        """Read the first epoch to count its batches, and go back to its start."""
        source, start = self.source, self.source.before
        count = sum(1 for _ in source.read(None))
        if not isinstance(validation, SourceLoader):  # Or training could repeat that one's draws.
            source.rewind(self._epoch, start)
        return count

    def blocks(self) -> Blocks:
        """Yield the same rows each time. Few are kept in memory, and many are checked."""
        if self._kept is not None:
            yield from self._kept
            return
        kept, size, total = [], 0, 0
        with contextlib.closing(self._read(None)) as blocks:
            for samples in blocks:
                size += sum(to_numpy(column).nbytes for column in samples.columns)
                total += row_sum(samples)
                kept.append(samples)
                if size > _KEPT_BYTES:
                    kept.clear()
                yield samples
        if self._checksum not in (None, total):
            raise DataError(
                f"{self.source.what} gave other rows than in the last epoch, so its scores cannot "
                "be compared. Leave random augmentation and drop_last out of it."
            )
        self._kept, self._checksum = kept or None, total

    def identity(self) -> dict[str, Any]:
        what = self.source.what
        if self._epoch is None:  # It is for validation, so every pass has the same rows.
            collections.deque(self.blocks(), maxlen=0)
        return {
            f"the number of batches in {what}": self.steps,
            f"the shape of a row of {what}": [list(c.shape[1:]) for c in self.sample.columns],
            f"the values of {what}": self._checksum,
        }

    def watch(self) -> SourceHistory:
        self._history = SourceHistory(self.source, self._read, self.sample, self._epoch or 0)
        return self._history

    def close(self) -> None:
        self.source.close()

    def _read(self, epoch: int | None) -> Blocks:
        with contextlib.closing(self.source.read(epoch)) as batches:
            for index, batch in enumerate(batches):
                yield self._checked(index, batch)

    def _checked(self, index: int, batch: Any) -> Samples:
        try:
            samples = self._prepare(batch)
        except (DataError, ShapeError) as error:
            error.args = (f"In batch {index + 1} of {self.source.what}: {error}",)
            raise
        return samples.as_one_batch()


def _digest(column: Array) -> int:
    values: Any = column.identity() if isinstance(column, LazyRows) else column
    if not hasattr(values, "shape"):
        values = np.frombuffer(ascii(values).encode(), np.uint8)
    return checksum([values])
