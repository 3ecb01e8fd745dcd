"""Compiled functions, and the cache that `jit`, `fit`, `evaluate` and `predict` keep them in."""

import collections
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xpnet._base.locks import ProcessLocks
from xpnet.backends import Backend
from xpnet.compiler import Jit, build_program
from xpnet.graph.nodes import Graph, with_bodies
from xpnet.graph.program import Program
from xpnet.graph.recording import Assumptions
from xpnet.graph.repeatability import first_difference
from xpnet.graph.taps import TappedProgram, with_taps
from xpnet.graph.tracing import Spec, Symbols, Trace, trace
from xpnet.random import active_stream
from xpnet.retracing import Arguments, Retracing

_BUDGET = 2**29  # Bytes, for all caches together.
_ALWAYS_KEPT = 4  # Functions in each cache: a step, its last batch, validation and a prediction.
_NODE_BYTES, _NOTE_BYTES = 400, 2000
_MEASUREMENTS = 16  # While so much as the budget is added.

_clock = itertools.count()

Rewrite = Callable[[Graph], Graph]
"""Gives the graph to run in the place of a traced one, with the same outputs and updates."""


class CompiledFunction(NamedTuple):
    """A function's trace for one set of shapes, and the program that runs it."""

    trace: Trace
    program: Program


@dataclass(eq=False, slots=True)
class _Entry:
    """A function or a note. `nbytes` leaves out the assumptions and the program."""

    value: Any
    assumptions: Assumptions
    nbytes: int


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
        _budget.caches.add(weakref.ref(self, _budget.caches.discard))

    def compile(
        self,
        key: Hashable,
        function: Callable[..., Any],
        specs: Sequence[Spec],
        backend: Backend,
        symbols: Symbols | None = None,
        arguments: Arguments | None = None,
        rewrite: Rewrite | None = None,
    ) -> CompiledFunction:
        """Return `function`, which `key` stands for, ready to run on such inputs.

        It runs on the backend of the Variables that it uses, or on `backend` if it uses none.
        `arguments` names what the user passed, for a warning. `key` also stands for `rewrite`.
        """
        key = (key, tuple(specs), backend, active_stream(), symbols and symbols.padded)
        with self._locks.mine():
            variants = self._functions.get(key, ())
            numbers = symbols.numbers if symbols else ()
            entry = next((each for each in variants if _serves(each.value.trace, numbers)), None)
            if entry and entry.assumptions.hold():
                entry.assumptions.last_used = next(_clock)
                found: CompiledFunction = entry.value
                return found
            culprit = entry.assumptions.culprit() if entry else None
            traced = trace_at_home(lambda home: trace(function, specs, home, symbols), backend)
            if entry:
                self.drop([(key, entry)])
            if entry and _has_same_program(entry.value, traced):
                compiled = CompiledFunction(traced, entry.value.program)
            else:
                compiled = CompiledFunction(traced, program_for(traced, self.jit, rewrite))
            new = _Entry(compiled, traced.assumptions, _graph_bytes(traced))
            traced.assumptions.last_used = next(_clock)
            self._functions[key] = new, *self._functions.get(key, ())
            self._retracing.check_guards(traced.assumptions.guards)
            if culprit:
                self._retracing.after_change(culprit)
            elif not (entry or (symbols and symbols.padded and not variants)):
                deciding = traced.tape.deciding() if traced.tape else set()
                self._retracing.for_call(arguments(deciding) if arguments else None, specs)
        _budget.add(new)
        return compiled

    def remember(self, key: Hashable, note: Any, assumptions: Assumptions) -> None:
        """Keep a note for as long as `assumptions` hold."""
        entry = self._notes[key] = _Entry(note, assumptions, _NOTE_BYTES)
        assumptions.last_used = next(_clock)
        _budget.add(entry)

    def recall(self, key: Hashable) -> Any:
        """Return a note, or `None` if there is none or it is stale. This takes no lock."""
        entry = self._notes.get(key)
        if entry is None or not entry.assumptions.hold():
            return None
        entry.assumptions.last_used = next(_clock)
        return entry.value

    def forget_notes(self) -> None:
        """Make every caller work its inputs out again."""
        self._notes = {}

    def clear(self) -> None:
        """Drop every function, and with it its code and working memory."""
        with self._locks.mine():
            self._functions = {}
            self.forget_notes()

    def entries(self) -> list[tuple[Hashable, _Entry]]:
        """List the functions, the last used first, and then the notes."""
        functions = [(k, e) for k, entries in self._functions.copy().items() for e in entries]
        functions.sort(key=lambda pair: -pair[1].assumptions.last_used)
        return [*functions, *self._notes.copy().items()]

    def drop(self, entries: Sequence[tuple[Hashable, _Entry]]) -> None:
        """Remove entries. This takes no lock: at worst, another thread's entry is lost too."""
        for key, entry in entries:
            if rest := tuple(each for each in self._functions.get(key, ()) if each is not entry):
                self._functions[key] = rest
            else:
                self._functions.pop(key, None)
        gone = {entry.assumptions for _, entry in entries}  # A note may hold on to a program.
        self._notes = {k: n for k, n in self._notes.copy().items() if n.assumptions not in gone}


def trace_at_home(record: Callable[[Backend], Trace], backend: Backend) -> Trace:
    """Trace for the backend of the Variables that a function uses, or else for `backend`."""
    traced = record(backend)
    if any(v.backend != traced.backend for v in traced.graph.variables()):
        # A random draw that came before any Variable took the arguments' backend.
        return record(traced.backend)
    return traced


def program_for(traced: Trace, jit: Jit, rewrite: Rewrite | None = None) -> Program:
    """Make a trace ready to run."""
    graph = with_taps(traced.graph, traced.taps)
    graph = rewrite(graph) if rewrite else graph
    program = build_program(graph, traced.backend, jit)
    if not traced.taps:
        return program
    outputs = graph.outputs[: len(traced.graph.outputs)]
    return TappedProgram(program, Graph(graph.inputs, outputs, graph.updates), traced.taps)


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
    nodes = with_bodies(traced.graph.nodes())
    return sum(_NODE_BYTES + getattr(node.param, "nbytes", 0) for node in nodes)


class _Budget:
    """Keeps all caches together within `_BUDGET`, and measures them only now and then.

    A program takes most of its memory when it first runs, so it is counted when the next is added.
    """

    def __init__(self) -> None:
        self.caches: set[weakref.ref[FunctionCache]] = set()
        self._newest: Callable[[], Program | None] = lambda: None
        self._added = 0

    def add(self, entry: _Entry) -> None:
        """Count a new entry, and trim the caches if enough have come."""
        self._added += entry.nbytes
        if isinstance(entry.value, CompiledFunction):
            before, self._newest = self._newest(), weakref.ref(entry.value.program)
            self._added += before.nbytes if before else 0
        self._added += entry.assumptions.nbytes
        if self._added > _BUDGET // _MEASUREMENTS:
            self._added = 0
            self._trim()

    def _trim(self) -> None:
        """Drop the entries that were used longest ago, leaving room until the next time."""
        counted: set[Assumptions] = set()  # A note may share its function's.
        spare = []
        for cache in filter(None, (reference() for reference in self.caches.copy())):
            for place, (key, entry) in enumerate(cache.entries()):
                is_function = isinstance(entry.value, CompiledFunction)
                nbytes = entry.nbytes + (entry.value.program.nbytes if is_function else 0)
                nbytes += 0 if entry.assumptions in counted else entry.assumptions.nbytes
                counted.add(entry.assumptions)
                if not is_function or place >= _ALWAYS_KEPT:
                    spare.append((entry.assumptions.last_used, nbytes, cache, key, entry))
        excess = sum(each[1] for each in spare) - _BUDGET + _BUDGET // _MEASUREMENTS
        doomed = collections.defaultdict(list)
        for _, nbytes, cache, key, entry in sorted(spare, key=lambda each: each[0]):
            if excess > 0:
                doomed[cache].append((key, entry))
                excess -= nbytes
        for cache, entries in doomed.items():
            cache.drop(entries)


_budget = _Budget()
