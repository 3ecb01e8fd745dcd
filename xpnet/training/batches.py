"""Running a program over many rows, in calls short enough for progress and Ctrl-C."""

import contextlib
import math
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from xpnet.backends import Array, Backend
from xpnet.compiled import CompiledFunction, FunctionCache
from xpnet.compiler import choose_engine
from xpnet.graph.program import Program, Rows
from xpnet.graph.row_mixing import mixes_rows
from xpnet.graph.tracing import trace_once
from xpnet.training.samples import Samples

_CALL_SECONDS = 0.1
_GROWTH = 32  # One quick call is no proof that a far longer one would be quick too.
_CALL_ELEMENTS = 2**20  # Of results, which tallies copy several times over.
_PROBE_ROWS = 4

_steps_per_call: weakref.WeakKeyDictionary[Program, int] = weakref.WeakKeyDictionary()


class Pace:
    """Sizes a program's calls by earlier ones' time and memory. Results never depend on it."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.steps = _steps_per_call.get(program, 1)
        self._start = time.perf_counter()

    @contextlib.contextmanager
    def sweep(self, columns: Sequence[Array], batches: Rows) -> Iterator[list[Array]]:
        """Take a step for each row of `batches`, and give the block each output, stacked by step.

        The time runs until the block ends, so it includes the block's wait for a GPU. The memory
        is that of the arrays which the list then holds.
        """
        self._start = time.perf_counter()
        results = self._program.sweep(columns, batches)
        yield results
        self.finished(len(batches), results)

    def finished(self, steps: int, results: Sequence[Array] = ()) -> None:
        """Note that `steps` steps have run since the clock was started, and what they gave."""
        seconds = max(time.perf_counter() - self._start, 1e-9)
        elements = sum(math.prod(result.shape) for result in results)
        fitting = max(
            1, int(steps * min(_CALL_SECONDS / seconds, _CALL_ELEMENTS / (elements or 1)))
        )
        if steps == self.steps or seconds > _CALL_SECONDS:
            _steps_per_call[self._program] = min(fitting, steps * _GROWTH)


@dataclass(frozen=True)
class RowFunction:
    """A function from a batch of each column to arrays with a result for each row.

    Batches come in a few sizes, so that few programs are ever built, and the last is padded with
    repeated rows. That would change the results of a function that mixes the rows of a batch, such
    as a contrastive loss. It gets exactly the batches that were asked for.
    """

    cache: FunctionCache
    key: Hashable
    function: Callable[..., list[Array]]
    backend: Backend
    unrounded: "RowFunction | None" = None
    """For a function that gives classes, the one that gives the numbers behind them."""

    def map(self, samples: Samples, batch_size: int | None) -> Iterator[list[Array]]:
        """Yield the function's arrays for one run of rows after another."""
        compiled, exact = self.compile(samples, batch_size)
        size = compiled.program.graph.inputs[0].shape[0]
        with contextlib.closing(samples.blocks(size)) as blocks:
            for block in blocks:
                rest = len(block.rows) % size if exact else 0
                yield from _sweep(compiled.program, block.columns, block.rows[: -rest or None])
                if rest:
                    last = self._sized(samples, rest).program
                    yield from _sweep(last, block.columns, block.rows[-rest:])

    def compile(self, samples: Samples, batch_size: int | None) -> tuple[CompiledFunction, bool]:
        """Return the function for a whole batch of `samples`, and whether it takes no padding."""
        if not samples.fixed_batch:
            compiled = self._padded(samples, batch_size)
            mixes = compiled.trace.may_mix_rows and self._mixes_rows(samples, compiled)
            if not (mixes or compiled.trace.taps):  # A tap must see no padding either.
                return compiled, False
        return self._sized(samples, samples.first_rows(batch_size)), True

    def _sized(self, samples: Samples, rows: int) -> CompiledFunction:
        return self.cache.compile(self.key, self.function, samples.specs(rows), self.backend)

    def _padded(self, samples: Samples, batch_size: int | None) -> CompiledFunction:
        bits = (len(samples.rows) - 1).bit_length()
        size = 1 << (bits if bits > 8 else bits + bits % 2)  # 1, 4, 16, 64, 256, 512, 1024...
        if batch_size is not None or size <= _PROBE_ROWS:
            compiled = self._sized(samples, size := min(size, batch_size or size))
            if batch_size is not None and len(samples.rows) >= batch_size:
                return compiled
        else:
            width = max(math.prod(column.shape[1:]) for column in samples.columns)
            engine = choose_engine(self.backend, self.cache.jit)
            best = engine.best_batch(width, lambda: self._sized(samples, _PROBE_ROWS).program)
            compiled = self._sized(samples, size := min(size, best))
        better = compiled.program.batch_for(len(samples.rows))
        return compiled if better == size else self._sized(samples, better)

    def _mixes_rows(self, samples: Samples, compiled: CompiledFunction) -> bool:
        judged = self.unrounded or self
        key = "mixes rows", judged.key, *samples.specs(1)
        if (mixes := self.cache.recall(key)) is None:
            try:
                mixes = mixes_rows(
                    lambda n: trace_once(judged.function, samples.specs(n), self.backend).graph
                )
            except Exception:  # It works for some numbers of rows and not for others.
                mixes = True
            self.cache.remember(key, mixes, compiled.trace.assumptions)
        return bool(mixes)


def _sweep(program: Program, columns: Sequence[Array], rows: Rows) -> Iterator[list[Array]]:
    xp, size, start = program.backend.xp, program.graph.inputs[0].shape[0], 0
    if len(rows) == size == columns[0].shape[0] and (rows == np.arange(size)).all():
        yield program(*columns)
        return
    while start < len(rows):
        pace = Pace(program)
        part = rows[start : start + pace.steps * size]
        steps = -(-len(part) // size)
        with pace.sweep(columns, np.resize(part, (steps, size))) as stacked:
            with program.backend.scope():
                flat = [xp.reshape(y, (steps * size, *y.shape[2:])) for y in stacked]
                flat = [y[: len(part), ...] for y in flat]
            yield flat
        start += len(part)
