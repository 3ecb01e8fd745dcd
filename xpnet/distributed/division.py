"""Which rank holds which positions along one axis of an array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from xpnet.graph.primitives import Shape

Table: TypeAlias = np.ndarray[Any, Any]


def even_shares(length: int, ranks: int) -> Table:
    """Return each rank's run of positions. Places past the end repeat the last position."""
    width = -(-length // ranks)
    return np.minimum(np.arange(ranks * width), length - 1).reshape(ranks, width)


@dataclass(frozen=True)
class Division:
    """The `axis` is cut into blocks of `unit` positions. Rank `r` holds the blocks `table[r]`.

    Shares are equally wide, so a block may be held several times, with the same values. Its first
    place in the table is the one that counts in a sum. Blocks are as long as they can be, so that
    two divisions are equal if they give each rank the same positions.
    """

    axis: int
    unit: int
    table: Table = field(compare=False)
    _entries: bytes

    @classmethod
    def of(cls, axis: int, unit: int, table: Table) -> Division:
        starts = np.flatnonzero((np.diff(table, prepend=-2) != 1).any(axis=0))
        cuts: list[Any] = [starts, table[:, starts].ravel(), [table.shape[1], table.max() + 1]]
        run = int(np.gcd.reduce(np.hstack(cuts)))
        table = table[:, ::run] // run
        return cls(axis, unit * run, table, table.tobytes())

    @classmethod
    def joined(cls, parts: Sequence[Division]) -> Division:
        """Divide a concatenation, of which each rank holds its shares of the parts in turn."""
        unit = math.gcd(*(part.unit for part in parts))
        starts = np.cumsum([0, *(part.length // unit for part in parts)])
        tables = [part.in_units(unit) + at for part, at in zip(parts, starts, strict=False)]
        return cls.of(parts[0].axis, unit, np.hstack(tables))

    @property
    def blocks(self) -> int:
        return int(self.table.max()) + 1

    @property
    def length(self) -> int:
        return self.blocks * self.unit

    @property
    def width(self) -> int:
        """The number of blocks in a share."""
        return int(self.table.shape[1])

    def local(self, shape: Shape) -> Shape:
        """Return the shape of a share."""
        return *shape[: self.axis], self.width * self.unit, *shape[self.axis + 1 :]

    def along(self, axis: int | None) -> Division | None:
        """Return the same division of another axis, if there is one."""
        return None if axis is None else replace(self, axis=axis)

    def first_places(self) -> Table:
        """Return where each block first occurs in the flattened table."""
        return np.unique(self.table, return_index=True)[1]

    def part(self, span: range) -> tuple[Division, range] | None:
        """Divide a slice, and say where it lies in a share, if that is one place on all ranks."""
        if span.step != 1 or not span:
            return None
        unit = math.gcd(self.unit, span.start, span.stop)
        table = self.in_units(unit) - span.start // unit
        kept = (table >= 0) & (table < len(span) // unit)
        slots = np.flatnonzero(kept[0])
        if (kept != kept[0]).any() or slots[-1] - slots[0] >= len(slots):
            return None
        place = range(int(slots[0]) * unit, (int(slots[-1]) + 1) * unit)
        return Division.of(self.axis, unit, table[:, slots]), place

    def reshaped(self, old: Shape, new: Shape) -> Division | None:
        """Return the division under which a reshaped share is the reshaped array's share."""
        block = self.unit * math.prod(old[self.axis + 1 :])
        period = block * self.blocks
        for axis, length in enumerate(new):
            inner = math.prod(new[axis + 1 :])
            if length == 1 or block % inner:
                continue
            moved = replace(self, axis=axis, unit=block // inner)
            if not inner * length % period:  # Earlier axes have joined it.
                return Division.joined([moved] * (inner * length // period))
            repeats, rest = divmod(period, inner * length)
            first = None if rest else moved.part(range(length))
            if first and Division.joined([first[0]] * repeats) == moved:
                return first[0]
        return None

    def in_units(self, unit: int) -> Table:
        """Return the table for shorter blocks."""
        count = self.unit // unit
        table: Table = self.table[..., None] * count + np.arange(count)
        return table.reshape(len(table), -1)
