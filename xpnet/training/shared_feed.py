"""A feed that every rank has, and of whose batches each trains on its share."""

import contextlib
from typing import Any

import numpy as np

from xpnet.backends import Array, Backend
from xpnet.backends.ranks import Ranks
from xpnet.data import arrays, mapped
from xpnet.data.lazy import LazyRows
from xpnet.training.agreement import require_same
from xpnet.training.facts import checksum, of_columns
from xpnet.training.feeds import Feed, TableFeed
from xpnet.training.passes import Passes, Tables
from xpnet.training.sharing import shares
from xpnet.training.trainer import Pass

_SAMPLED_ROWS = 8
_SAME_BATCHES = (
    "Each rank takes its own share of every batch, so a source must give all ranks the same "
    "batches. Seed its shuffling and augmentation, and use no sampler that divides the rows."
)


class SharedFeed(Feed):
    """Wraps a feed. The tables to score stay whole."""

    def __init__(self, feed: Feed, ranks: Ranks, backend: Backend) -> None:
        self._feed, self._ranks, self._backend = feed, ranks, backend
        self.steps, self.batch_size = feed.steps, feed.batch_size

    def remaining(self, current: Pass) -> Tables:
        if isinstance(feed := self._feed, TableFeed):
            yield from shares(feed.left(current), feed.batch_size or 1, self._ranks, self._backend)
            return
        with contextlib.closing(self._compared(feed.remaining(current))) as batches:
            for batch in batches:
                yield from shares(batch, len(batch.rows), self._ranks, self._backend)

    def tables(self) -> Tables:
        tables = self._feed.tables()
        return tables if isinstance(self._feed, TableFeed) else self._compared(tables)

    def identity(self, titles: list[str]) -> dict[str, Any]:
        # One rank is enough to read a table through. A source must be read alike on all.
        spared = self._ranks.rank and isinstance(self._feed, TableFeed)
        found = {} if spared else self._feed.identity(titles)
        return self._ranks.broadcast(found, "describing the data")

    def outline(self, titles: list[str]) -> dict[str, Any]:
        """Describe the data, as ranks compare it."""
        found: dict[str, Any] = {f"the number of batches in {titles[0]}": self.steps}
        if isinstance(self._feed, TableFeed):
            found |= of_columns(titles, next(self._feed.tables()).columns, _fingerprint)
        return found

    def watch(self) -> Passes | None:
        return self._feed.watch()

    def _compared(self, batches: Tables) -> Tables:
        with contextlib.closing(batches):
            for batch in batches:
                facts = {"the values of a batch": checksum(batch.columns)}
                require_same(self._ranks, facts, "reading a batch", _SAME_BATCHES)
                yield batch
        self._ranks.gather(None, "past the last batch")


def _fingerprint(column: Array) -> int:
    """Hash a column, or a few rows of one that no rank is to read whole."""
    if isinstance(column, LazyRows) or mapped.is_mapped(column):
        rows = np.linspace(0, len(column) - 1, _SAMPLED_ROWS).astype(np.int64)
        column = arrays.take(column, np.unique(rows))
    return checksum([column])
