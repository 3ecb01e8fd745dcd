"""Running a program over many rows, in calls short enough for progress and Ctrl-C."""

import math
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnet.backends import Array, Backend, dtype_of
from xpnet.graph.program import Program, Rows
from xpnet.graph.tracing import Spec
from xpnet.transforms import Programs

_CALL_SECONDS = 0.1
_GROWTH = 32  # One quick call is no proof that a far longer one would be quick too.
_CALL_ELEMENTS = 2**20  # Of results, which tallies copy several times over.
_INFERENCE_ELEMENTS = 2**18

_steps_per_call: weakref.WeakKeyDictionary[Program, int] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Table:
    """Columns, and the numbers of the rows in use."""

    columns: Sequence[Array]
    rows: Rows

    def specs(self, batch_size: int) -> list[Spec]:
        """Describe one batch."""
        return [Spec((batch_size, *c.shape[1:]), dtype_of(c)) for c in self.columns]

    def resident(self, backend: Backend) -> "Table":
        """Return the table with its columns on the device, as far as they fit."""
        distinct = {id(column): column for column in self.columns}  # An autoencoder's x is its y.
        moved = {key: backend.resident(column) for key, column in distinct.items()}
        return Table([moved[id(column)] for column in self.columns], self.rows)


class Pace:
    """Sizes a program's calls by earlier ones' time and memory. Results never depend on it."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.steps = _steps_per_call.get(program, 1)
        self._start = time.perf_counter()

    def finished(self, steps: int, results: Sequence[Array] = ()) -> None:
        """Note that `steps` steps have run since this object was made, and what they gave."""
        seconds = max(time.perf_counter() - self._start, 1e-9)
        elements = sum(math.prod(result.shape) for result in results)
        fitting = max(
            1, int(steps * min(_CALL_SECONDS / seconds, _CALL_ELEMENTS / (elements or 1)))
        )
        if steps == self.steps or seconds > _CALL_SECONDS:
            _steps_per_call[self._program] = min(fitting, steps * _GROWTH)


def map_rows(
    programs: Programs,
    key: Hashable,
    function: Callable[..., Any],
    table: Table,
    backend: Backend,
    batch_size: int | None,
) -> Iterator[list[Array]]:
    """Yield `function`'s arrays for one run of rows after another.

    Batches are padded with repeated rows to one of a few sizes, so few programs are ever built.
    """
    count = len(table.rows)
    bits = (count - 1).bit_length()  # The sizes are 1, 4, 16, 64, 256, 512, 1024 and so on.
    size = min(batch_size or _inference_batch(table), 1 << (bits if bits > 8 else bits + bits % 2))
    _, program = programs.get(key, function, table.specs(size), backend)
    if count == size == table.columns[0].shape[0]:
        yield program(*table.columns)
        return
    xp, start = program.backend.xp, 0
    while start < count:
        pace = Pace(program)
        rows = table.rows[start : start + pace.steps * size]
        steps = -(-len(rows) // size)
        stacked = program.sweep(table.columns, np.resize(rows, (steps, size)))
        with program.backend.scope():
            flat = [xp.reshape(y, (steps * size, *y.shape[2:]))[: len(rows), ...] for y in stacked]
        yield flat
        pace.finished(steps, stacked)
        start += len(rows)


def _inference_batch(table: Table) -> int:
    """Choose a power of two, from 4 to 256, that keeps a batch of inputs near a megabyte."""
    width = max(int(np.prod(column.shape[1:])) for column in table.columns)
    return 1 << min(8, max(2, (_INFERENCE_ELEMENTS // width).bit_length() - 1))
