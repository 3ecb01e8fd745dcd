"""Calling one program with many numbers of rows, and with any value of its integer arguments.

A batch is padded to a *capacity*, and the program is told how many rows are real. The capacity
follows from the number of rows and the function's cost alone, never from earlier calls, so equal
calls give equal bits.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from xpnet.backends import Array, Backend
from xpnet.compiled import CompiledFunction, FunctionCache
from xpnet.compiler import choose_engine
from xpnet.compiler.rounding import power_above
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.repeatability import UnrepeatableError
from xpnet.graph.stand_ins import stand_ins
from xpnet.graph.symbolic import NeedsConcrete, NeedsStandIns
from xpnet.graph.tracing import Spec, Symbols
from xpnet.random import active_stream
from xpnet.retracing import Arguments

_FEW_ROWS, _LEAST_CAPACITY = 4, 32
_SPARE_CYCLES = 1_000_000  # Padding may cost this much, or else a quarter of the step.
_LONG_CYCLES = 100_000_000  # A longer step soon repays a program of its own.
_LADDER = (16, 20, 24, 25, 28, 32)  # Sixteenths of a power of two. 25 gives 50, 100 and 200.


class Call:
    """A compiled function, and how to fit a batch of so many `rows` to it."""

    def __init__(
        self, compiled: CompiledFunction, padded: Sequence[int] = (), rows: int = 0
    ) -> None:
        self.trace, self.program = compiled
        self._padded, self._rows = padded, rows
        self._cuts = [
            tuple(slice(k * rows or None) for k in each) for each in self.trace.output_rows
        ]
        self._last: tuple[Sequence[int] | None, tuple[list[Any], list[Array]] | None]
        self._last = None, None

    def outputs(self, arrays: Sequence[Array]) -> list[Array]:
        """Run a function that takes no integers."""
        found = self(arrays)
        assert found is not None
        return found[0]

    def serves(self, numbers: Sequence[int]) -> bool:
        """Tell whether its trace is right for these integers."""
        return self.trace.tape is None or self._replayed(numbers) is not None

    def _replayed(self, numbers: Sequence[int]) -> tuple[list[Any], list[Array]] | None:
        given, replayed = self._last
        if given != numbers and self.trace.tape:
            replayed = self.trace.tape.replay((*numbers, self._rows) if self._padded else numbers)
            if replayed and (backend := self.program.backend).name != "numpy":
                replayed = replayed[0], list(map(backend.asarray, replayed[1]))
            self._last = numbers, replayed
        return replayed

    def __call__(
        self,
        arrays: Sequence[Array],
        numbers: Sequence[int] = (),
        run: Callable[..., list[Array]] | None = None,
    ) -> tuple[list[Array], list[Any]] | None:
        """Return the outputs and the tape's values, or `None` if `numbers` need another trace."""
        run, tape, backend = run or self.program, self.trace.tape, self.program.backend
        if tape is None:
            return run(*arrays), []
        if (replayed := self._replayed(numbers)) is None:
            return None
        values, scalars = replayed
        if not self._padded:
            return run(*arrays, *scalars), values
        arrays = list(arrays)
        with backend.scope():
            for position in self._padded:
                node = self.trace.graph.inputs[position]
                room = backend.xp.zeros(node.shape, dtype=node.dtype)
                room[: self._rows] = backend.asarray(arrays[position], node.dtype)
                arrays[position] = room
            outputs = zip(run(*arrays, *scalars), self._cuts, strict=True)
            return [y[cut] if cut else y for y, cut in outputs], values


def may_pad(cache: FunctionCache, backend: Backend, rows: int) -> bool:
    """Tell whether such a batch is ever padded. The usual sizes and the interpreter's are not."""
    usual = rows <= _FEW_ROWS or (rows == power_above(rows) and rows >= _LEAST_CAPACITY)
    return not usual and choose_engine(backend, cache.jit) is not Interpreter


def prepare(
    cache: FunctionCache,
    key: Hashable,
    function: Callable[..., Any],
    specs: Sequence[Spec],
    backend: Backend,
    padded: tuple[int, ...] = (),
    numbers: tuple[int, ...] = (),
    arguments: Arguments | None = None,
) -> Call:
    """Compile `function(*arrays, *numbers)`. The arrays at `padded` have one batch's rows.

    Whatever goes wrong with symbolic numbers is tried again with fewer, and at last with none. So
    an error that gets out is the one that Python would raise.
    """
    note = "call", key, *specs, backend, padded, active_stream()
    call: Call | None = cache.recall(note)
    if call is None or not call.serves(numbers):
        call = _prepare(cache, key, function, specs, backend, padded, numbers, arguments)
        cache.remember(note, call, call.trace.assumptions)
    return call


def _prepare(
    cache: FunctionCache,
    key: Hashable,
    function: Callable[..., Any],
    specs: Sequence[Spec],
    backend: Backend,
    padded: tuple[int, ...],
    numbers: tuple[int, ...],
    arguments: Arguments | None,
) -> Call:
    def attempt(capacity: int = 0) -> CompiledFunction | None:
        sized, symbols = list(specs), Symbols(numbers)
        if capacity:
            symbols = Symbols((*numbers, rows), padded)
            for position in padded:
                sized[position] = Spec(
                    (capacity, *specs[position].shape[1:]), specs[position].dtype
                )
        try:
            try:
                return cache.compile(key, function, sized, backend, symbols, arguments)
            except NeedsStandIns:
                with stand_ins():
                    return cache.compile(key, function, sized, backend, symbols, arguments)
        except (Warning, UnrepeatableError):
            raise
        except (NeedsConcrete, Exception):
            return None

    rows = specs[padded[0]].shape[0] if padded else 0
    if may_pad(cache, backend, rows):
        capacity = max(_LEAST_CAPACITY, power_above(rows))
        compiled = attempt(capacity)
        fitting = _capacity(rows, capacity, compiled.trace.padded_cycles) if compiled else capacity
        if fitting != capacity:
            compiled = attempt(fitting) if fitting != rows else None
        if compiled:
            return Call(compiled, padded, rows)
    if not numbers:
        return Call(cache.compile(key, function, specs, backend, None, arguments))
    if compiled := attempt():
        return Call(compiled)

    def with_values(*given: Any) -> Any:
        return function(*given[: len(specs)], *map(int, given[len(specs) :]))

    return Call(cache.compile(key, with_values, specs, backend, Symbols(numbers), arguments))


def _capacity(rows: int, most: int, cycles: float) -> int:
    """Choose a capacity, given the largest and its cost."""
    if cycles * (most - rows) / most <= _SPARE_CYCLES:
        return most
    if cycles * rows / most > _LONG_CYCLES:
        return rows
    octave = power_above(rows) // 2
    return min(size for step in _LADDER if (size := octave * step // 16) >= rows)
