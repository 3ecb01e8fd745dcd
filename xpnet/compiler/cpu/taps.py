"""Which taps of a kernel meet real input at each position, and tiles that skip the others."""

import functools
import math
import sys
from typing import NamedTuple

from xpnet.compiler.rounding import ceil_div
from xpnet.graph.primitives import Window


class Axis(NamedTuple):
    """Which source positions each result position reads along one axis.

    Tap `t` of position `p` reads `(p * up + t * dilation - shift) / down`, if that is a whole
    number inside the source. The input gradient has this form too, with the kernel flipped.
    """

    taps: int
    dilation: int
    shift: int
    up: int
    down: int
    source_length: int

    @classmethod
    def of(cls, window: Window, source_length: int, backwards: bool) -> "Axis":
        if backwards:
            shift = window.span - 1 - window.before
            return cls(window.size, window.dilation, shift, 1, window.stride, source_length)
        return cls(window.size, window.dilation, window.before, window.stride, 1, source_length)

    @property
    def tap_step(self) -> int:
        return self.down // math.gcd(self.down, self.dilation)

    @property
    def source_step(self) -> int:
        return self.tap_step * self.dilation // self.down

    def source(self, position: int, tap: int) -> int | None:
        source, left = divmod(position * self.up + tap * self.dilation - self.shift, self.down)
        return source if not left and 0 <= source < self.source_length else None

    def is_inside(self, first: int, last: int) -> bool:
        """Tell whether no tap of the positions from `first` to `last` lies beyond an edge."""
        farthest = last * self.up + (self.taps - 1) * self.dilation - self.shift
        return first * self.up >= self.shift and farthest < self.source_length * self.down

    def reads(self, position: int) -> tuple[int, int, int]:
        """Return how many taps of a position count, the first of them, and what it reads."""
        if self.down == 1 and self.is_inside(position, position):
            return self.taps, 0, position * self.up - self.shift
        found = [(t, s) for t in range(self.taps) if (s := self.source(position, t)) is not None]
        return (len(found), *found[0]) if found else (0, 0, 0)


class Run(NamedTuple):
    """Successive taps that reach the same rows of a tile. `source` is the first's, for row 0."""

    rows: range
    tap: int
    taps: int
    source: int


Kind = tuple[int, tuple[Run, ...]]  # A tile's rows, and its runs.


def _kind(axis: Axis, start: int, height: int) -> Kind:
    positions = range(start, start + height * axis.down, axis.down)
    base = (start * axis.up - axis.shift) // axis.down
    runs: list[Run] = []
    for tap in range(axis.taps):
        if rows := [n for n, p in enumerate(positions) if axis.source(p, tap) is not None]:
            span, last = range(rows[0], rows[-1] + 1), runs[-1] if runs else None
            if last and last.rows == span and tap == last.tap + last.taps * axis.tap_step:
                runs[-1] = last._replace(taps=last.taps + 1)
            else:
                source = (start * axis.up + tap * axis.dilation - axis.shift) // axis.down
                runs.append(Run(span, tap, 1, source - base))
    return height, tuple(runs)


def _exactly(count: int, height: int) -> list[tuple[int, int, int]]:
    """Cover `count` rows. Give each tile's first row, its rows, and how many of them repeat."""
    return [(first, min(height, count - first), 0) for first in range(0, count, height)]


def _heights(height: int) -> list[int]:
    return [height, ceil_div(2 * height, 3), ceil_div(height, 3)]


def overlapping(count: int, height: int) -> list[tuple[int, int, int]]:
    """Cover at least two tiles' rows with tiles of three heights.

    The last tile is a full one. The one before it takes what is left, and may repeat some rows.
    """
    last = count - height
    tiles = [(first, height, 0) for first in range(0, last - height + 1, height)]
    if left := last % height:
        rows = min(rows for rows in _heights(height) if rows >= left)
        tiles.append((last - rows, rows, rows - left))
    return [*tiles, (last, height, 0)]


@functools.lru_cache(256)
def _inner_kind(axis: Axis, phase: int, height: int) -> Kind:
    """Return the kind of a tile that meets no edge."""
    endless = axis._replace(source_length=sys.maxsize)
    return _kind(endless, phase + abs(axis.shift) * axis.down, height)


def cut(
    axis: Axis, length: int, height: int, overlap: bool
) -> tuple[list[Kind], list[tuple[int, ...]]]:
    """Cut the last spatial axis into tiles. If they may `overlap`, all lengths have the same kinds.

    Return the different kinds of tile, and the series of successive tiles of one kind. A series is
    its number of tiles, their kind, the rows that an earlier tile has computed already, the rows of
    a tile, its first position, and the source position that its runs count from.
    """
    kinds: dict[Kind, int] = {}
    series: list[tuple[int, ...]] = []
    for phase in range(min(axis.down, length)):
        for rows in _heights(height) if overlap else ():
            kinds.setdefault(_inner_kind(axis, phase, rows), len(kinds))
        count = len(range(phase, length, axis.down))
        for first, rows, repeated in (overlapping if overlap else _exactly)(count, height):
            start = phase + first * axis.down
            if axis.is_inside(start, start + (rows - 1) * axis.down):
                kind = _inner_kind(axis, phase, rows)
            else:
                kind = _kind(axis, start, rows)
            base = (start * axis.up - axis.shift) // axis.down
            number = kinds.setdefault(kind, len(kinds))
            if first and not repeated and series[-1][1:3] == (number, 0):
                series[-1] = (series[-1][0] + 1, *series[-1][1:])
            else:
                series.append((1, number, repeated, rows, start, base))
    return list(kinds), series
