"""The trace being recorded in this thread, and what would make it stale."""

from __future__ import annotations

import contextlib
import contextvars
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Number
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from xpnet._base.locks import fork_safe_lock
from xpnet.backends import NUMPY, Backend
from xpnet.graph.nodes import Node

if TYPE_CHECKING:
    from xpnet.graph.padding import Padding
    from xpnet.graph.primitives import Primitive, Shape
    from xpnet.graph.symbolic import Tape
    from xpnet.graph.taps import Tap
    from xpnet.graph.variable import Variable

_Seen: TypeAlias = weakref.ref[Any] | tuple[Any]  # A value, held weakly if it can be.

_UNSET = object()
_GUARD_BYTES, _ATTRIBUTE_BYTES = 300, 120


class Guard(NamedTuple):
    """A Python value that a trace relied on: `look(at)` must still be the `expected` object."""

    label: str
    """The value as its user would name it."""
    name: Any
    look: Callable[[Any], Any]
    at: Any
    expected: Any
    nbytes: int = 0
    put: Callable[[Any], None] | None = None
    """Assigns the value, if it has a name."""


class Assumptions:
    """What a trace took as given: attributes of `Watched` objects, and guarded Python values.

    `hold` is asked before every call of a compiled function, so it must cost almost nothing. Each
    object therefore tells its readers when one of those attributes is assigned, and only then are
    the values compared. Objects are referred to weakly: a model owns its traces, which would
    otherwise keep it alive. Only users' code needs guards, which are checked each time.
    """

    def __init__(self) -> None:
        self._seen: dict[int, tuple[weakref.ref[Any], dict[str, _Seen]]] = {}
        self._unchecked = True
        self.last_used = 0  # For the caches: a function and its notes age together.
        self.nbytes = 0  # An estimate, made when the trace is finished.
        self.guards: Sequence[Guard] = ()
        self._columns: Sequence[Sequence[Any]] = ()

    def note(self, owner: object, name: str) -> None:
        """Record the present value of an attribute."""
        entry = self._seen.get(id(owner))
        if entry is None or entry[0]() is not owner:
            entry = self._seen[id(owner)] = weakref.ref(owner), {}
        value = _attributes(owner).get(name, _UNSET)
        entry[1][name] = weakref.ref(value) if type(value).__weakrefoffset__ else (value,)

    def renew(self, owner: object, name: str) -> bool:
        """Record the value that the trace itself assigned, if it had read the one before."""
        if was_read := name in self._seen.get(id(owner), (None, ()))[1]:
            self.note(owner, name)
        return was_read

    def forget(self, owner: object, name: str) -> None:
        """Stop relying on an attribute."""
        self._seen.get(id(owner), (None, {}))[1].pop(name, None)

    def guard(self, guards: Iterable[Guard]) -> None:
        """Rely on these values too."""
        self.guards = list(guards)
        self._columns = list(zip(*(guard[2:5] for guard in self.guards), strict=True))
        self.nbytes = _ATTRIBUTE_BYTES * sum(len(values) for _, values in self._seen.values())
        self.nbytes += sum(_GUARD_BYTES + guard.nbytes for guard in self.guards)

    def read(self) -> list[tuple[Watched, list[str]]]:
        """List the objects that are still alive, and which attributes were read from each."""
        pairs = ((reference(), [*values]) for reference, values in self._seen.values())
        return [(owner, names) for owner, names in pairs if owner is not None]

    def hold(self) -> bool:
        """Tell whether tracing again would see the same values."""
        if self._unchecked and not self._compare():
            return False
        if not self._columns:
            return True
        looks, places, expected = self._columns
        try:
            if all(map(operator.is_, map(operator.call, looks, places), expected)):
                return True
        except Exception:  # A value has been deleted, or has become something else.
            return False
        return all(map(holds, self.guards))

    def culprit(self) -> str:
        """Name a value that has changed."""
        names = (f"{type(owner).__name__}.{name}" for owner, name in self.assigned())
        return next(names, None) or next((g.label for g in self.guards if not holds(g)), "")

    def assigned(self) -> Iterator[tuple[object, str]]:
        """Yield the attributes that have another value now."""
        for reference, values in self._seen.values():
            # An object that is gone was made and dropped while tracing, or its holder has changed.
            if (owner := reference()) is not None:
                attributes = _attributes(owner)
                for name, seen in values.items():
                    now = attributes.get(name, _UNSET)
                    before = seen[0] if isinstance(seen, tuple) else seen()
                    if not _is_same(now, before) or (now is None and isinstance(seen, weakref.ref)):
                        yield owner, name

    def notice(self, owner: object, name: str) -> None:
        """Take the news that an attribute has been assigned."""
        if name in self._seen[id(owner)][1]:
            self._unchecked = True

    def _compare(self) -> bool:
        with _comparing:
            for owner, _ in self.read():
                _subscribe(self, owner)
            self._unchecked = any(self.assigned())
            return not self._unchecked


def holds(guard: Guard) -> bool:
    """Tell whether a guarded value is unchanged."""
    with contextlib.suppress(Exception):
        return _is_same(guard.look(guard.at), guard.expected)
    return False


def _is_same(a: object, b: object) -> bool:
    """Tell whether two values are one object, or equal numbers or texts. 0.0 is not -0.0."""
    return a is b or (type(a) is type(b) and isinstance(a, Number | str) and str(a) == str(b))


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


class Store(NamedTuple):
    """An assignment to an attribute, and whether the trace had read that before."""

    owner: Watched
    name: str
    after_read: bool


@dataclass(eq=False)
class Recording:
    """The state of one trace."""

    reads: dict[Variable, Node] = field(default_factory=dict)
    values: dict[Variable, Node] = field(default_factory=dict)  # Those assigned so far.
    assumptions: Assumptions = field(default_factory=Assumptions)
    origin: str = ""
    gradient_of: Primitive | None = None
    ran_users_code: bool = False
    users_origins: set[str] = field(default_factory=set)  # Where it ran.
    weighted: set[Node] = field(default_factory=set)  # Values whose weight may be 0.
    logits: set[Node] = field(default_factory=set)  # Values that may be masked with -inf.
    outputs: set[Node] = field(default_factory=set)  # What losses take.
    masks: dict[Node, Node | None] = field(default_factory=dict)  # See `attached`.
    may_mix_rows: bool = False
    loops: int = 0  # How many loops' steps are being recorded.
    findings: dict[Node, Any] = field(default_factory=dict)  # Costly facts about nodes.
    backend: Backend = NUMPY  # That of the arguments.
    roots: list[Any] = field(default_factory=list)  # Users' values that no attribute leads to.
    tape: Tape | None = None  # If some numbers are symbolic.
    padding: Padding | None = None  # If the number of rows is one of them.
    shapes: dict[Node, Shape] = field(default_factory=dict)  # Without the padding.
    added_losses: dict[Any, list[Node]] = field(default_factory=dict)  # By layer.
    differentiated: list[Node] = field(default_factory=list)  # What `grad` was taken of.
    demands: dict[Node, str] = field(default_factory=dict)  # Each is NaN if the data fails it.
    optimizers: list[Any] = field(default_factory=list)  # One entry for each update.
    taps: list[Tap] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    broadcasts: list[Sequence[Node]] | None = None  # The operands of each, if someone asks.
    entering: Callable[[Any], Any] | None = None  # What a branch of a choice does to each operand.
    counting: Callable[[], None] | None = None  # Is called for each node, and may refuse it.
    fold: Callable[[Node], Any] | None = None  # Computes a node, if it depends on constants alone.
    evaluate: Callable[[Node], Any] | None = None  # If it is for one call, whose inputs are known.

    def home(self) -> Backend:
        """Return where the graph will run: with its Variables, or else with its arguments."""
        backends = (variable.backend for variable in self.reads)
        return next((backend for backend in backends if backend != self.backend), self.backend)


class LossesSince:
    """The terms that layers add from now on. A layer that starts afresh gets a new list of them."""

    def __init__(self, state: Recording) -> None:
        self._all = state.added_losses
        self._before = {layer: (terms, len(terms)) for layer, terms in self._all.items()}

    def __iter__(self) -> Iterator[Node]:
        return (term for terms, new in self._places() for term in terms[new])

    def replace(self, function: Callable[[Node], Node]) -> None:
        for terms, new in self._places():
            terms[new] = map(function, terms[new])

    def undo(self) -> None:
        self._all.clear()
        for layer, (terms, count) in self._before.items():
            del terms[count:]
            self._all[layer] = terms

    def _places(self) -> Iterator[tuple[list[Node], slice]]:
        for layer, terms in self._all.items():
            known, count = self._before.get(layer, (terms, 0))
            yield terms, slice(count if known is terms else 0, None)


_current: contextvars.ContextVar[Recording | None] = contextvars.ContextVar("trace", default=None)
current = _current.get
undo_log: contextvars.ContextVar[dict[Variable, Any] | None]
undo_log = contextvars.ContextVar("undo", default=None)
"""What Variables held before a trial on real arrays. What a trace would not record is not in it."""
lookups: contextvars.ContextVar[list[tuple[Any, Any]]] = contextvars.ContextVar("lookups")
"""Each table that is read and the ids that it gets, if someone asks. A loop stacks its steps'."""
_open: list[Recording] = []  # In any thread.
_switching = fork_safe_lock()


@contextlib.contextmanager
def recording(state: Recording | None) -> Iterator[None]:
    """Record into `state` within the block; with `None`, compute on real arrays."""
    if state:
        _watch(state, True)
    token, log = _current.set(state), undo_log.set(None)
    try:
        yield
    finally:
        _current.reset(token)
        undo_log.reset(log)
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
def origin(name: str, gradient_of: Primitive | None = None) -> Iterator[None]:
    """Mark the nodes made within the block as coming from the layer `name`, or its gradient."""
    state = current() or Recording()
    outer = state.origin, state.gradient_of
    state.origin, state.gradient_of = name, gradient_of
    try:
        yield
    finally:
        state.origin, state.gradient_of = outer


def note_users_code() -> None:
    """Say that the trace runs code which may take its numbers from anywhere."""
    if state := current():
        state.ran_users_code = state.may_mix_rows = True
        state.users_origins.add(state.origin)


def note_reachable(*values: Any) -> None:
    """Say that the trace may read from these values, which come from the user."""
    if state := current():
        state.roots += values


def note_possible_mixing() -> None:
    """Say that one row's result may depend on the other rows of its batch."""
    if state := current():
        state.may_mix_rows = True


class Watched:
    """An object whose attributes traces may bake in: assigning one makes its readers stale."""

    __xpnet_has_settings__: ClassVar[bool] = False
    """Whether its public attributes are the user's, who may change a list or an array in place."""

    if not TYPE_CHECKING:  # Type checkers would accept any attribute name.

        def __setattr__(self, name, value):
            object.__setattr__(self, name, value)
            _announce(self, name)
            if state := current():
                state.stores.append(Store(self, name, state.assumptions.renew(self, name)))

        def __delattr__(self, name):
            object.__delattr__(self, name)
            _announce(self, name)
