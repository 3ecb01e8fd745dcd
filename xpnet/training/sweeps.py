"""Running a program over many rows, in calls short enough for progress and Ctrl-C."""

import contextlib
import functools
import math
import time
import weakref
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnet.backends import Array, Backend, dtype_of
from xpnet.compiler import choose_engine
from xpnet.data import arrays
from xpnet.data.lazy import LazyRows
from xpnet.data.mapped import large_map
from xpnet.data.streams import prefetched
from xpnet.graph.program import Program, Rows
from xpnet.graph.sharding import Shard
from xpnet.graph.tracing import Spec
from xpnet.transforms import Programs

_CALL_SECONDS = 0.1
_GROWTH = 32  # One quick call is no proof that a far longer one would be quick too.
_CALL_ELEMENTS = 2**20  # Of results, which tallies copy several times over.
_PROBE_ROWS = 4
_BLOCK_BYTES = 2**23

_steps_per_call: weakref.WeakKeyDictionary[Program, int] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Table:
    """Columns, and the numbers of the rows in use."""

    columns: Sequence[Array]
    rows: Rows
    origins: Rows | None = None
    """For a block of a larger table, each row's number there."""
    shard: Shard | None = None
    """Set if `rows` are one rank's share of each batch."""

    @functools.cached_property
    def streamed(self) -> bool:
        """Whether some column is read a block of rows at a time."""
        return any(isinstance(c, LazyRows) or large_map(c) for c in self.columns)

    def specs(self, batch_size: int) -> list[Spec]:
        """Describe one batch."""
        return [Spec((batch_size, *c.shape[1:]), dtype_of(c)) for c in self.columns]

    def resident(self, backend: Backend) -> "Table":
        """Return the table with its columns on the device, as far as they fit."""
        if self.streamed:
            return self
        distinct = {id(column): column for column in self.columns}  # An autoencoder's x is its y.
        moved = {key: backend.resident(column) for key, column in distinct.items()}
        return Table([moved[id(column)] for column in self.columns], self.rows)

    def blocks(self, batch_size: int) -> Generator["Table", None, None]:
        """Yield the rows in order, in tables of whole batches that programs can gather from."""
        table = Table(list(map(_at_hand, self.columns)), self.rows) if self.streamed else self
        if not table.streamed:
            yield table
            return
        columns = table.columns
        batch_bytes = sum(math.prod(s.shape) * s.dtype.itemsize for s in self.specs(batch_size))
        size = batch_size * max(1, _BLOCK_BYTES // batch_bytes)

        def read(start: int) -> Table:
            rows, distinct = self.rows[start : start + size], {id(c): c for c in columns}
            found = {key: arrays.take(column, rows) for key, column in distinct.items()}
            return Table([found[id(column)] for column in columns], np.arange(len(rows)), rows)

        yield from prefetched(map(read, range(0, len(self.rows), size)))


def _at_hand(column: Array) -> Array:
    whole = column.whole() if isinstance(column, LazyRows) else None
    return column if whole is None else whole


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


def program_for(
    programs: Programs,
    key: Hashable,
    function: Callable[..., Any],
    table: Table,
    backend: Backend,
    batch_size: int | None,
) -> Program:
    """Return `function` for batches of one of a few sizes, so that few programs are ever built."""
    bits = (len(table.rows) - 1).bit_length()  # They are 1, 4, 16, 64, 256, 512, 1024 and so on.
    size = 1 << (bits if bits > 8 else bits + bits % 2)

    def sized(rows: int) -> Program:
        return programs.get(key, function, table.specs(rows), backend)[1]

    if batch_size is not None or size <= _PROBE_ROWS:
        return sized(min(size, batch_size or size))
    width = max(math.prod(column.shape[1:]) for column in table.columns)
    engine = choose_engine(backend, programs.jit)
    program = sized(size := min(size, engine.best_batch(width, lambda: sized(_PROBE_ROWS))))
    return program if program.affordable_rows == size else sized(program.affordable_rows)


def map_rows(
    programs: Programs,
    key: Hashable,
    function: Callable[..., Any],
    table: Table,
    backend: Backend,
    batch_size: int | None,
) -> Iterator[list[Array]]:
    """Yield `function`'s arrays for one run of rows after another. Repeated rows pad the last."""
    program = program_for(programs, key, function, table, backend, batch_size)
    size = program.graph.inputs[0].shape[0]
    if not table.streamed:
        yield from _map_block(program, table, size)
        return
    with contextlib.closing(table.blocks(size)) as blocks:
        for block in blocks:
            yield from _map_block(program, block, size)


def _map_block(program: Program, table: Table, size: int) -> Iterator[list[Array]]:
    xp, start, count = program.backend.xp, 0, len(table.rows)
    if count == size == table.columns[0].shape[0]:
        yield program(*table.columns)
        return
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
