"""Checksums of what a source gave, to tell whether it gives the same when a run resumes."""

import contextlib
import enum
import itertools
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from xpnet.backends import to_numpy
from xpnet.data.streams import BatchSource
from xpnet.training.checksums import digest
from xpnet.training.samples import Samples

Blocks = Generator[Samples, None, None]


def row_sum(samples: Samples) -> int:
    """Return a checksum of the rows that adds up over blocks, whatever their order."""
    columns = [to_numpy(column) for column in samples.columns]
    flat = [np.ascontiguousarray(c).reshape(len(c), -1).view(np.uint8) for c in columns]
    return sum(xxhash.xxh32_intdigest(row.data) for row in np.concatenate(flat, axis=1))


class Match(enum.Enum):
    """How a source's batches compare with the recorded ones."""

    DIFFERENT = enum.auto()
    UNKNOWN = enum.auto()  # They differ, but chance may be the cause.
    SAME = enum.auto()  # The same rows, perhaps in another order.


@dataclass
class EpochRecord:
    """One pass as far as it has come, and the state of the generators at its ends."""

    epoch: int
    before: dict[str, Any]
    after: str | None = None
    sums: list[int] = field(default_factory=list)
    """A checksum of each batch."""


class SourceHistory:
    """Keeps a record of a source's last whole pass, and of the one under way.

    `first` is the first batch of the fit, which begins at `epoch`.
    """

    def __init__(
        self, source: BatchSource, read: Callable[[int], Blocks], first: Samples, epoch: int
    ) -> None:
        self._source, self._read = source, read
        self._first, self._epoch = row_sum(first), epoch
        self._records: list[EpochRecord] = []

    def recorded(self, epoch: int) -> Blocks:
        """Yield the batches of an epoch, and record them."""
        with contextlib.closing(self._read(epoch)) as blocks:
            first = next(blocks)
            record = EpochRecord(epoch, self._source.before)
            self._records = [*(r for r in self._records if r.epoch == epoch - 1), record]
            for samples in itertools.chain([first], blocks):
                record.sums.append(row_sum(samples))
                yield samples
        record.after, self._records = digest(self._source.after), [record]

    def get_state(self, within: bool) -> dict[str, Any]:
        """Return plain data. `within` says that a pass is under way."""
        records = [vars(r) | {"sums": np.array(r.sums, np.uint64)} for r in self._records]
        now = None if within else self._source.snapshot()
        return {"records": records, "now": now, "first": self._first}

    def resume(self, state: dict[str, Any]) -> Match:
        """Read the recorded batches again, and leave the source where that run was."""
        records = [EpochRecord(**r | {"sums": r["sums"].tolist()}) for r in state["records"]]
        if self._source.onward:
            within = state["now"] is None
            same = state["first"] == self._first and self._catch_up(records, within)
            if not (same or within) and self._source.reshuffles:  # No epoch was cut short.
                same = sum(map(row_sum, self._read(self._epoch))) == sum(records[-1].sums)
            self._records, self._first = records, state["first"]
            return Match.SAME if same else Match.UNKNOWN
        self._source.close()
        present, verdicts = self._source.snapshot(), list(map(self._repeats, records))
        if Match.DIFFERENT in verdicts:
            self._source.rewind(None, present)
            return Match.DIFFERENT
        self._records = records
        if state["now"] is None:
            self._source.rewind(records[-1].epoch, records[-1].before)
        elif records:
            self._source.rewind(records[-1].epoch + 1, state["now"])
        return Match.UNKNOWN if Match.UNKNOWN in verdicts else Match.SAME

    def _catch_up(self, records: list[EpochRecord], within: bool) -> bool:
        """Read all finished epochs of a stream that cannot be wound back. Tell if they match."""
        sums = {}
        for epoch in range(self._epoch, records[-1].epoch + (not within)):
            sums = {epoch: list(map(row_sum, self._read(epoch)))}
        return all(sums.get(record.epoch, record.sums) == record.sums for record in records)

    def _repeats(self, record: EpochRecord) -> Match:
        whole = record.after is not None
        sums = self._again(record, None if whole else len(record.sums))
        if sum(sums) == sum(record.sums):
            return Match.SAME
        after = digest(self._source.after if whole else self._source.snapshot())
        if self._source.turns_over:  # It may have shuffled in a way that cannot be wound back.
            unsure = after != digest(record.before) or (whole and after != record.after)
        elif whole:
            unsure = after != record.after  # Something else drew from the same generators.
        else:
            unsure = after != digest(record.before) and sums[0] == record.sums[0]
        if unsure or self._again(record, len(sums)) != sums:
            return Match.UNKNOWN
        return Match.DIFFERENT

    def _again(self, record: EpochRecord, count: int | None) -> list[int]:
        self._source.rewind(record.epoch, record.before)
        with contextlib.closing(self._read(record.epoch)) as blocks:
            return list(map(row_sum, itertools.islice(blocks, count)))
