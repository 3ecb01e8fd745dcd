"""Compiled functions, and the cache that `jit`, `fit`, `evaluate` and `predict` keep them in."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from xpnet._base.locks import ProcessLocks
from xpnet.backends import Backend
from xpnet.compiler import Jit, build_program
from xpnet.graph.program import Program
from xpnet.graph.recording import Assumptions
from xpnet.graph.tracing import Spec, Trace, trace
from xpnet.random import active_stream

_MOST_FUNCTIONS = 32
_MOST_NOTES = 256


class CompiledFunction(NamedTuple):
    """A function's trace for one set of shapes, and the program that runs it."""

    trace: Trace
    program: Program


class FunctionCache:
    """The most recently used compiled functions of one model, or of one `jit`.

    Beside them it keeps *notes*: whatever a caller has worked out about a kind of input and wants
    to skip next time. Functions and notes alike are good until an attribute that their trace read
    is assigned.
    """

    def __init__(self, jit: Jit = "auto") -> None:
        self.jit = jit
        self._functions: OrderedDict[Hashable, CompiledFunction] = OrderedDict()
        self._notes: dict[Hashable, tuple[Any, Assumptions]] = {}
        self._locks = ProcessLocks()

    def compile(
        self, key: Hashable, function: Callable[..., Any], specs: Sequence[Spec], backend: Backend
    ) -> CompiledFunction:
        """Return `function`, which `key` stands for, ready to run on such inputs.

        It runs on the backend of the Variables that it uses, or on `backend` if it uses none.
        """
        key = (key, tuple(specs), backend, active_stream())
        with self._locks.mine():
            compiled = self._functions.pop(key, None)
            if compiled is None or not compiled.trace.assumptions.hold():
                if compiled is not None or len(self._functions) >= _MOST_FUNCTIONS:
                    self.forget_notes()  # They may hold on to the program that is dropped.
                traced = trace(function, specs, backend)
                if any(v.backend != traced.backend for v in traced.graph.variables()):
                    # A random draw that came before any Variable took the arguments' backend.
                    traced = trace(function, specs, traced.backend)
                program = build_program(traced.graph, traced.backend, self.jit)
                compiled = CompiledFunction(traced, program)
            self._functions[key] = compiled
            if len(self._functions) > _MOST_FUNCTIONS:
                self._functions.popitem(last=False)
            return compiled

    def remember(self, key: Hashable, note: Any, assumptions: Assumptions) -> None:
        """Keep a note for as long as `assumptions` hold."""
        if len(self._notes) >= _MOST_NOTES:
            self.forget_notes()
        self._notes[key] = note, assumptions

    def recall(self, key: Hashable) -> Any:
        """Return a note, or `None` if there is none or it is stale. This takes no lock."""
        entry = self._notes.get(key)
        return entry[0] if entry is not None and entry[1].hold() else None

    def forget_notes(self) -> None:
        """Make every caller work its inputs out again."""
        self._notes = {}

    def clear(self) -> None:
        """Drop every function, and with it its code and working memory."""
        with self._locks.mine():
            self._functions.clear()
            self.forget_notes()
