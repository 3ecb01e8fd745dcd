"""The trace being recorded in this thread, and what would make it stale."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from xpnet._base.locks import fork_safe_lock
from xpnet.backends import NUMPY, Backend
from xpnet.graph.nodes import Node

if TYPE_CHECKING:
    from xpnet.graph.sharding import Shard
    from xpnet.graph.variable import Variable

_UNSET = object()


class Assumptions:
    """The attributes of `Watched` objects that a trace read, and the values it saw."""

    assignments: ClassVar[int] = 0  # To any Watched object; spares most checks.

    def __init__(self) -> None:
        self._seen: dict[tuple[int, str], tuple[dict[str, Any], str, object]] = {}
        self._checked = -1

    def note(self, attributes: dict[str, Any], name: str) -> None:
        self._seen[id(attributes), name] = (attributes, name, attributes.get(name, _UNSET))

    def hold(self) -> bool:
        """Tell whether tracing again would see the same values."""
        now = Assumptions.assignments
        if now != self._checked:
            for attributes, name, value in self._seen.values():
                if attributes.get(name, _UNSET) is not value:
                    return False
            self._checked = now
        return True


@dataclass(eq=False)
class Recording:
    """The state of one trace."""

    reads: dict[Variable, Node] = field(default_factory=dict)
    values: dict[Variable, Node] = field(default_factory=dict)  # Those assigned so far.
    assumptions: Assumptions = field(default_factory=Assumptions)
    origin: str = ""
    ran_users_code: bool = False
    backend: Backend = NUMPY  # That of the arguments.
    shard: Shard | None = None  # If the inputs are one rank's share of a batch.
    numbering: Callable[[tuple[int, ...]], Any] | None = None  # Of a random draw's elements.

    def home(self) -> Backend:
        """Return where the graph will run: with its Variables, or else with its arguments."""
        backends = (variable.backend for variable in self.reads)
        return next((backend for backend in backends if backend != self.backend), self.backend)


_current: contextvars.ContextVar[Recording | None] = contextvars.ContextVar("trace", default=None)
current = _current.get
_open: list[Recording] = []  # In any thread.
_switching = fork_safe_lock()


@contextlib.contextmanager
def recording(state: Recording | None) -> Iterator[None]:
    """Record into `state` within the block; with `None`, compute on real arrays."""
    if state:
        _watch(state, True)
    token = _current.set(state)
    try:
        yield
    finally:
        _current.reset(token)
        if state:
            _watch(state, False)


def _watch(state: Recording, starting: bool) -> None:
    """Hook reads of attributes only while some thread records, as the hook slows every one."""
    with _switching:
        (_open.append if starting else _open.remove)(state)
        if len(_open) == starting:
            Watched.__getattribute__ = _noting if starting else object.__getattribute__  # type: ignore[method-assign]


def _noting(self: object, name: str) -> Any:
    if state := current():
        state.assumptions.note(object.__getattribute__(self, "__dict__"), name)
    return object.__getattribute__(self, name)


@contextlib.contextmanager
def origin(name: str) -> Iterator[None]:
    """Mark the nodes made within the block as coming from the layer `name`."""
    state = current() or Recording()
    outer, state.origin = state.origin, name
    try:
        yield
    finally:
        state.origin = outer


def note_users_code() -> None:
    """Say that the trace runs code which may take its numbers from anywhere."""
    if state := current():
        state.ran_users_code = True


class Watched:
    """An object whose attributes traces may bake in: assigning one retires those that read it."""

    if not TYPE_CHECKING:  # Type checkers would accept any attribute name.

        def __setattr__(self, name, value):
            object.__setattr__(self, name, value)
            Assumptions.assignments += 1
            if state := current():
                state.assumptions.note(self.__dict__, name)

        def __delattr__(self, name):
            object.__delattr__(self, name)
            Assumptions.assignments += 1
