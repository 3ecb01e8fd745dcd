"""A loader that every rank has, and of whose batches each trains on its share."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from xpnet.backends import Array
from xpnet.data import arrays, mapped
from xpnet.data.lazy import LazyRows
from xpnet.distributed.agreement import require_same
from xpnet.distributed.division import even_shares
from xpnet.distributed.mpi import MpiRanks
from xpnet.training.checksums import checksum, of_columns
from xpnet.training.loaders import ArrayLoader, Loader, Position
from xpnet.training.samples import Samples
from xpnet.training.source_history import Blocks, SourceHistory

_SAMPLED_ROWS = 8
_SAME_BATCHES = (
    "Each rank takes its own share of every batch, so a source must give all ranks the same "
    "batches. Seed its shuffling and augmentation, and use no sampler that divides the rows."
)


class ShardedLoader(Loader):
    """Wraps a loader. The blocks to score stay whole."""

    def __init__(self, loader: Loader, ranks: MpiRanks) -> None:
        self._loader, self._ranks = loader, ranks
        self.steps, self.batch_size = loader.steps, loader.batch_size
        self.titles = loader.titles

    def remaining(self, done: Position) -> Blocks:
        if isinstance(loader := self._loader, ArrayLoader):
            yield from shares(loader.left(done), loader.batch_size or 1, self._ranks)
            return
        with contextlib.closing(self._compared(loader.remaining(done))) as batches:
            for batch in batches:
                yield from shares(batch, len(batch.rows), self._ranks)

    def blocks(self) -> Blocks:
        blocks = self._loader.blocks()
        return blocks if isinstance(self._loader, ArrayLoader) else self._compared(blocks)

    def identity(self) -> dict[str, Any]:
        # One rank is enough to read arrays through. A source must be read alike on all.
        skips_checksum = self._ranks.rank and isinstance(self._loader, ArrayLoader)
        found = {} if skips_checksum else self._loader.identity()
        return self._ranks.broadcast(found, "describing the data")

    def outline(self) -> dict[str, Any]:
        """Describe the data, as ranks compare it."""
        found: dict[str, Any] = {f"the number of batches in {self.titles[0]}": self.steps}
        if isinstance(self._loader, ArrayLoader):
            found |= of_columns(self.titles, next(self._loader.blocks()).columns, _fingerprint)
        return found

    def watch(self) -> SourceHistory | None:
        return self._loader.watch()

    def _compared(self, batches: Blocks) -> Blocks:
        with contextlib.closing(batches):
            for batch in batches:
                facts = {"the values of a batch": checksum(batch.columns)}
                require_same(self._ranks, facts, "reading a batch", _SAME_BATCHES)
                yield batch
        self._ranks.gather(None, "past the last batch")


def shares(samples: Samples, batch_size: int, ranks: MpiRanks) -> Blocks:
    """Yield blocks with this rank's share of each batch. It reads no other rows."""
    whole = len(samples.rows) // batch_size * batch_size
    for rows in (samples.rows[:whole].reshape(-1, batch_size), samples.rows[None, whole:]):
        if rows.size:
            places = even_shares(rows.shape[1], ranks.size)[ranks.rank]
            mine = dataclasses.replace(samples, rows=rows[:, places].ravel())
            with contextlib.closing(mine.blocks(len(places))) as blocks:
                for block in blocks:
                    yield dataclasses.replace(block, whole_batch=rows.shape[1])


def _fingerprint(column: Array) -> int:
    """Hash a column, or a few rows of one that no rank is to read whole."""
    if isinstance(column, LazyRows) or mapped.is_mapped(column):
        rows = np.linspace(0, len(column) - 1, _SAMPLED_ROWS).astype(np.int64)
        column = arrays.take(column, np.unique(rows))
    return checksum([column])
