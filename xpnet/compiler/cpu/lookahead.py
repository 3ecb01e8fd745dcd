"""Fetching the next step's rows while this step multiplies.

A step too small for several threads can wait longer for its shuffled rows to come from memory
than it computes. Its products therefore pause now and then to prefetch a piece of the next batch.
"""

from collections.abc import Iterator, Sequence

from xpnet.compiler.cpu.ir import INT64, Int, divided
from xpnet.compiler.cpu.stage import CACHE_LINE, Stage
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.kernels import Buffer, Kernel, View
from xpnet.compiler.rounding import ceil_div
from xpnet.compiler.simplify import ANY_LENGTH

_STEPS_PER_PIECE = 32  # Of depth. Faster than this, memory does not keep up.
_LINES_PER_PIECE = 16
_WIDE_ROW = 4 * CACHE_LINE  # The processor fetches many shorter rows at once by itself.


class Lookahead:
    """Walks through `table[rows]` for the batch of row numbers that follows the current one."""

    def __init__(self, table: View, rows: View) -> None:
        self._table, self._rows = table, rows
        self._cursor = Buffer(1, INT64).view(())

    @classmethod
    def find(cls, kernels: Sequence[Kernel]) -> "Lookahead | None":
        """Return the lookahead for the widest column that `kernels` gather from, if any."""
        gathers = [
            k.operands for k in kernels if k.operands and k.operands[0].shape[:1] == (ANY_LENGTH,)
        ]
        wide = [
            (t, rows) for t, rows in gathers if t.strides[0] * t.buffer.dtype.itemsize >= _WIDE_ROW
        ]
        return cls(*max(wide, key=lambda pair: pair[0].buffer.nbytes)) if wide else None

    def rewind(self, target: Target) -> Stage:
        """Return the stage that starts each step's walk."""
        stage = Stage(target)
        self._move(stage, 0)
        return stage

    def between(self, stage: Stage, steps: Int) -> Iterator[tuple[Int, Int]]:
        """Loop over `steps` of depth as (start, count) runs, prefetching a piece before each."""
        for start in stage.loop(0, steps, _STEPS_PER_PIECE):
            self._advance(stage)
            yield start, stage.minimum(_STEPS_PER_PIECE, steps - start)

    def _advance(self, stage: Stage) -> None:
        itemsize, (batch,) = self._table.buffer.dtype.itemsize, self._rows.shape
        lines = ceil_div(self._table.strides[0] * itemsize, CACHE_LINE) + 1
        pieces = max(1, lines // _LINES_PER_PIECE)
        length, line = ceil_div(lines, pieces), CACHE_LINE // itemsize
        position = stage.address(self._cursor).index()
        with stage.when(position < batch * pieces):
            self._move(stage, position + 1)
            number, piece = divided(position, pieces, batch * pieces)
            row = (stage.address(self._rows) + (number + stage.size(batch))).index()
            start = stage.address(self._table, [row]) + piece * stage.size(length * line)
            for offset in stage.loop(0, length * line, line):
                (start + offset).prefetch()

    def _move(self, stage: Stage, position: Int) -> None:
        stage.statement(f"store i64 {position}, ptr {stage.address(self._cursor).name}")
