"""The trace being recorded in this thread, and what would make it stale."""

from __future__ import annotations

import contextlib
import contextvars
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from xpnet._base.locks import fork_safe_lock
from xpnet.backends import NUMPY, Backend
from xpnet.graph.nodes import Node

if TYPE_CHECKING:
    from xpnet.graph.sharding import Shard
    from xpnet.graph.variable import Variable

_UNSET = object()


class Assumptions:
    """The attributes of `Watched` objects that a trace read, and the values that it saw.

    `hold` is asked before every call of a compiled function, so it must cost almost nothing. Each
    object therefore tells its readers when one of those attributes is assigned, and only then are
    the values compared. Objects are referred to weakly: a model owns its traces, which would
    otherwise keep it alive.
    """

    def __init__(self) -> None:
        self._seen: dict[int, tuple[weakref.ref[object], dict[str, Callable[[], object]]]] = {}
        self._unchecked = True

    def note(self, owner: object, name: str) -> None:
        """Record the present value of an attribute."""
        entry = self._seen.get(id(owner))
        if entry is None or entry[0]() is not owner:
            entry = self._seen[id(owner)] = weakref.ref(owner), {}
        value = _attributes(owner).get(name, _UNSET)
        entry[1][name] = weakref.ref(value) if type(value).__weakrefoffset__ else lambda: value

    def hold(self) -> bool:
        """Tell whether tracing again would see the same values."""
        return not self._unchecked or self._compare()

    def notice(self, owner: object, name: str) -> None:
        """Take the news that an attribute has been assigned."""
        if name in self._seen[id(owner)][1]:
            self._unchecked = True

    def _compare(self) -> bool:
        with _comparing:
            for reference, values in self._seen.values():
                if (owner := reference()) is None:
                    continue  # It was made and dropped while tracing, or its holder has changed.
                _subscribe(self, owner)
                attributes = _attributes(owner)
                for name, seen in values.items():
                    now, before = attributes.get(name, _UNSET), seen()
                    if now is not before or (now is None and isinstance(seen, weakref.ref)):
                        return False
            self._unchecked = False
            return True


# For each watched object, by id, the assumptions that have been checked against it.
_readers: dict[int, set[weakref.ref[Assumptions]]] = {}
_comparing = fork_safe_lock(reentrant=True)


def _subscribe(reader: Assumptions, owner: object) -> None:
    if (readers := _readers.get(id(owner))) is None:
        readers = _readers[id(owner)] = set()
        weakref.finalize(owner, _readers.pop, id(owner), None).atexit = False
    readers.add(weakref.ref(reader, readers.discard))


def _announce(owner: object, name: str) -> None:
    if readers := _readers.get(id(owner)):
        with _comparing:
            for reference in tuple(readers):
                if (reader := reference()) is not None:
                    reader.notice(owner, name)


def _attributes(owner: object) -> dict[str, Any]:
    attributes: dict[str, Any] = object.__getattribute__(owner, "__dict__")
    return attributes


@dataclass(eq=False)
class Recording:
    """The state of one trace."""

    reads: dict[Variable, Node] = field(default_factory=dict)
    values: dict[Variable, Node] = field(default_factory=dict)  # Those assigned so far.
    assumptions: Assumptions = field(default_factory=Assumptions)
    origin: str = ""
    ran_users_code: bool = False
    may_mix_rows: bool = False
    findings: dict[Node, Any] = field(default_factory=dict)  # Costly facts about nodes.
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
        state.assumptions.note(self, name)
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
        state.ran_users_code = state.may_mix_rows = True


def note_possible_mixing() -> None:
    """Say that one row's result may depend on the other rows of its batch."""
    if state := current():
        state.may_mix_rows = True


class Watched:
    """An object whose attributes traces may bake in: assigning one makes its readers stale."""

    if not TYPE_CHECKING:  # Type checkers would accept any attribute name.

        def __setattr__(self, name, value):
            object.__setattr__(self, name, value)
            _announce(self, name)
            if state := current():
                state.assumptions.note(self, name)

        def __delattr__(self, name):
            object.__delattr__(self, name)
            _announce(self, name)
