"""Compiled functions, and the cache that `jit`, `fit`, `evaluate` and `predict` keep them in."""

import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xpnet._base.locks import ProcessLocks
from xpnet.backends import Backend
from xpnet.compiler import Jit, build_program
from xpnet.graph.program import Program
from xpnet.graph.recording import Assumptions
from xpnet.graph.repeatability import first_difference
from xpnet.graph.taps import TappedProgram, with_taps
from xpnet.graph.tracing import Spec, Symbols, Trace, trace
from xpnet.random import active_stream
from xpnet.retracing import Arguments, Retracing

_BUDGET = 2**28  # Bytes, for all caches together.
_ALWAYS_KEPT = 4  # Functions in each cache: a step, its last batch, validation and a prediction.
_NODE_BYTES, _NOTE_BYTES = 400, 2000
_NOTES_BETWEEN_TRIMS = 64

_caches: set[weakref.ref["FunctionCache"]] = set()
_clock, _notes_made = itertools.count(), itertools.count(1)


class CompiledFunction(NamedTuple):
    """A function's trace for one set of shapes, and the program that runs it."""

    trace: Trace
    program: Program


@dataclass(eq=False, slots=True)
class _Entry:
    """A function or a note. `nbytes` leaves out the program, which grows when it first runs."""

    value: Any
    assumptions: Assumptions
    nbytes: int
    last_used: int


class FunctionCache:
    """The compiled functions of one model, or of one `jit`.

    Beside them it keeps *notes*: whatever a caller has worked out about a kind of input and wants
    to skip next time. Functions and notes alike are good while their assumptions hold. When all
    caches together outgrow their budget, what was used longest ago goes first.
    """

    def __init__(self, jit: Jit = "auto") -> None:
        self.jit = jit
        # A function with symbolic numbers has a trace for each way that they lead through it.
        self._functions: dict[Hashable, tuple[_Entry, ...]] = {}
        self._notes: dict[Hashable, _Entry] = {}
        self._retracing = Retracing()
        self._locks = ProcessLocks()
        _caches.add(weakref.ref(self, _caches.discard))

    def compile(
        self,
        key: Hashable,
        function: Callable[..., Any],
        specs: Sequence[Spec],
        backend: Backend,
        symbols: Symbols | None = None,
        arguments: Arguments | None = None,
    ) -> CompiledFunction:
        """Return `function`, which `key` stands for, ready to run on such inputs.

        It runs on the backend of the Variables that it uses, or on `backend` if it uses none.
        `arguments` names what the user passed, for a warning.
        """
        key = (key, tuple(specs), backend, active_stream(), symbols and symbols.padded)
        with self._locks.mine():
            variants = self._functions.get(key, ())
            numbers = symbols.numbers if symbols else ()
            entry = next((each for each in variants if _serves(each.value.trace, numbers)), None)
            if entry and entry.assumptions.hold():
                entry.last_used = next(_clock)
                found: CompiledFunction = entry.value
                return found
            culprit = entry.assumptions.culprit() if entry else None
            traced = trace_at_home(lambda home: trace(function, specs, home, symbols), backend)
            if entry:
                self.drop(key, entry)
            if entry and _has_same_program(entry.value, traced):
                compiled = CompiledFunction(traced, entry.value.program)
            else:
                compiled = CompiledFunction(traced, program_for(traced, self.jit))
            nbytes = traced.assumptions.nbytes + _graph_bytes(traced)
            new = _Entry(compiled, traced.assumptions, nbytes, next(_clock))
            self._functions[key] = new, *self._functions.get(key, ())
            if culprit:
                self._retracing.after_change(culprit)
            elif not (entry or (symbols and symbols.padded and not variants)):
                self._retracing.for_call(specs, arguments, bool(variants))
        _trim()
        return compiled

    def remember(self, key: Hashable, note: Any, assumptions: Assumptions) -> None:
        """Keep a note for as long as `assumptions` hold."""
        self._notes[key] = _Entry(note, assumptions, _NOTE_BYTES, next(_clock))
        if not next(_notes_made) % _NOTES_BETWEEN_TRIMS:
            _trim()

    def recall(self, key: Hashable) -> Any:
        """Return a note, or `None` if there is none or it is stale. This takes no lock."""
        entry = self._notes.get(key)
        return entry.value if entry is not None and entry.assumptions.hold() else None

    def forget_notes(self) -> None:
        """Make every caller work its inputs out again."""
        self._notes = {}

    def clear(self) -> None:
        """Drop every function, and with it its code and working memory."""
        with self._locks.mine():
            self._functions = {}
            self.forget_notes()

    def spare_entries(self) -> list[tuple[Hashable, _Entry, int]]:
        """List what may be dropped, with its size."""
        functions = [(k, e) for k, entries in self._functions.copy().items() for e in entries]
        functions.sort(key=lambda pair: pair[1].last_used)
        spare = [(k, e, e.nbytes + e.value.program.nbytes) for k, e in functions[:-_ALWAYS_KEPT]]
        counted = {entry.assumptions for _, entry in functions}
        for key, note in self._notes.copy().items():
            own = 0 if note.assumptions in counted else note.assumptions.nbytes
            spare.append((key, note, note.nbytes + own))
            counted.add(note.assumptions)
        return spare

    def drop(self, key: Hashable, entry: _Entry) -> None:
        """Remove an entry. This takes no lock: at worst, another thread's entry is lost too."""
        if self._notes.get(key) is entry:
            self._notes.pop(key, None)
            return
        if rest := tuple(each for each in self._functions.get(key, ()) if each is not entry):
            self._functions[key] = rest
        else:
            self._functions.pop(key, None)
        notes = self._notes.copy().items()  # Some hold on to the program.
        self._notes = {k: note for k, note in notes if note.assumptions is not entry.assumptions}


def trace_at_home(record: Callable[[Backend], Trace], backend: Backend) -> Trace:
    """Trace for the backend of the Variables that a function uses, or else for `backend`."""
    traced = record(backend)
    if any(v.backend != traced.backend for v in traced.graph.variables()):
        # A random draw that came before any Variable took the arguments' backend.
        return record(traced.backend)
    return traced


def program_for(traced: Trace, jit: Jit) -> Program:
    """Make a trace ready to run."""
    program = build_program(with_taps(traced.graph, traced.taps), traced.backend, jit)
    return TappedProgram(program, traced.graph, traced.taps) if traced.taps else program


def _serves(traced: Trace, numbers: Sequence[int]) -> bool:
    return traced.tape is None or traced.tape.replay(numbers) is not None


def _has_same_program(old: CompiledFunction, new: Trace) -> bool:
    """Tell whether a stale function came out the same when it was traced again."""
    return (
        not (old.trace.taps or new.taps)
        and old.program.is_usable
        and old.trace.graph.variables() == new.graph.variables()
        and [*old.trace.graph.updates] == [*new.graph.updates]
        and first_difference(old.trace.graph, new.graph) is None
    )


def _graph_bytes(traced: Trace) -> int:
    return sum(_NODE_BYTES + getattr(node.param, "nbytes", 0) for node in traced.graph.nodes())


def _trim() -> None:
    """Drop the entries that were used longest ago, until all caches fit the budget."""
    caches = filter(None, (reference() for reference in _caches.copy()))
    entries = [(cache, *each) for cache in caches for each in cache.spare_entries()]
    excess = sum(nbytes for *_, nbytes in entries) - _BUDGET
    entries.sort(key=lambda each: -each[2].last_used)
    while excess > 0:
        cache, key, entry, nbytes = entries.pop()
        cache.drop(key, entry)
        excess -= nbytes
