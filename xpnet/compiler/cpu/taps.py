"""Which taps of a kernel meet real input at each position, and tiles that skip the others."""

import math
from typing import NamedTuple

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

    def reads(self, position: int) -> tuple[int, int, int]:
        """Return how many taps of a position count, the first of them, and what it reads."""
        found = [(t, s) for t in range(self.taps) if (s := self.source(position, t)) is not None]
        return (len(found), *found[0]) if found else (0, 0, 0)


class Run(NamedTuple):
    """Successive taps that reach the same rows of a tile. `source` is the first's, for row 0."""

    rows: range
    tap: int
    taps: int
    source: int


def cut(
    axis: Axis, length: int, height: int
) -> tuple[list[tuple[int, tuple[Run, ...]]], list[tuple[int, ...]]]:
    """Cut the last spatial axis into tiles.

    Return the different kinds of tile, as (rows, runs), and for each tile its kind, number of
    rows, first position and the source position that its runs count from.
    """
    kinds: dict[tuple[int, tuple[Run, ...]], int] = {}
    tiles: list[tuple[int, ...]] = []
    for phase in range(min(axis.down, length)):
        for start in range(phase, length, height * axis.down):
            positions = range(start, length, axis.down)[:height]
            base = (start * axis.up - axis.shift) // axis.down
            reached = {}
            for tap in range(axis.taps):
                if rows := [n for n, p in enumerate(positions) if axis.source(p, tap) is not None]:
                    reached[tap] = range(rows[0], rows[-1] + 1)
            runs: list[Run] = []
            for tap, span in reached.items():
                last = runs[-1] if runs else None
                if last and last.rows == span and tap == last.tap + last.taps * axis.tap_step:
                    runs[-1] = last._replace(taps=last.taps + 1)
                else:
                    source = (start * axis.up + tap * axis.dilation - axis.shift) // axis.down
                    runs.append(Run(span, tap, 1, source - base))
            kind = kinds.setdefault((len(positions), tuple(runs)), len(kinds))
            tiles.append((kind, len(positions), start, base))
    return list(kinds), tiles
