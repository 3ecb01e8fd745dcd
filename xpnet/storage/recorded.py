"""Objects that remember their constructor's arguments, and what has been assigned since."""

import abc
import contextlib
import dataclasses
import functools
import inspect
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, SupportsIndex

import numpy as np

from xpnet._base.pickling import reduce_once
from xpnet._base.tracebacks import entry_point
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.graph.variable import Variable
from xpnet.storage.composites import is_ours, snapshot
from xpnet.storage.copying import deep_copy

SCALARS = (type(None), bool, int, float, str)
DELETED = object()
_RECORD = "_xpnet_record"
_serials = itertools.count()


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """How an object came to be. A shallow copy of the object shares it, so it never changes."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    serial: int = dataclasses.field(default_factory=_serials.__next__)
    # The attributes that were assigned before `build`.
    early: dict[str, Any] = dataclasses.field(default_factory=dict)
    # As the constructor or `build` left them: the attributes, the Variables and the inner layers.
    # `made` is None while either is running.
    made: dict[str, Any] | None = None
    variables: tuple[Variable, ...] = ()
    layers: tuple[Any, ...] = ()
    constraints: tuple[Any, ...] = ()  # Of those Variables.


class _Recording(abc.ABCMeta):
    if not TYPE_CHECKING:
        # Those of ABCMeta are several times slower, and every walk over a model uses them.
        __instancecheck__, __subclasscheck__ = type.__instancecheck__, type.__subclasscheck__

        def __init__(cls, name, bases, members, /, **options):
            super().__init__(name, bases, members, **options)
            if members.get("__slots__"):
                raise TypeError(f"Remove __slots__ from {name}: xpnet cannot find their values.")

        @entry_point
        def __call__(cls, /, *args, **kwargs):
            self = cls.__new__(cls, *args, **kwargs)
            vars(self)[_RECORD] = Record(snapshot(args), snapshot(kwargs))
            self.__init__(*args, **kwargs)
            _take_stock(self)
            return self

        @property
        def __signature__(cls):
            return inspect.signature(functools.partial(cls.__init__, None))


class Recorded(metaclass=_Recording):
    """Needs no config method: it is rebuilt from its constructor's arguments and its Variables.

    Public attributes that are assigned later are saved too. Private ones are saved only if a
    user's class brought them in.
    """

    __xpnet_unsaved__: ClassVar[frozenset[str]] = frozenset()
    """Public attributes that are no settings."""
    __xpnet_in_data__: ClassVar[frozenset[str]] = frozenset()
    """Settings that a checkpoint need not compare, as they show in its checksum of the data."""
    __xpnet_later__: ClassVar[frozenset[str]] = frozenset()
    """Arguments that earlier checkpoints lack, and so are compared only away from their default."""

    def __xpnet_holdings__(self) -> tuple[list[Variable], list[Any]]:
        """Return the Variables and the layers that this object holds directly."""
        return [x for x in leaves(saved_attributes(self)) if isinstance(x, Variable)], []

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return deep_copy(self, memo, (Recorded, Variable))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return reduce_once(self)


def record_of(thing: Recorded) -> Record:
    """Return how an object came to be."""
    record: Record = vars(thing)[_RECORD]
    return record


def amend_record(thing: Recorded, **changes: Any) -> None:
    """Replace some fields of an object's record."""
    vars(thing)[_RECORD] = dataclasses.replace(record_of(thing), **changes)


def saved_attributes(thing: Recorded) -> dict[str, Any]:
    """Return an object's attributes, without those that are xpnet's own bookkeeping."""
    prefixes, names = _bookkeeping(type(thing))
    return {k: v for k, v in vars(thing).items() if not (k in names or k.startswith(prefixes))}


def is_reserved(kind: type, name: str) -> bool:
    """Tell whether xpnet keeps its own books in this attribute."""
    prefixes, names = _bookkeeping(kind)
    return name in names or name.startswith(prefixes)


def reassigned_attributes(thing: Recorded) -> dict[str, Any]:
    """Return the attributes that are not as the constructor or `build` left them."""
    made = record_of(thing).made or {}
    return {
        name: value
        for name, value in (dict.fromkeys(made, DELETED) | saved_attributes(thing)).items()
        if not same(value, made.get(name, DELETED))
    }


@contextlib.contextmanager
def still_constructing(thing: Recorded) -> Iterator[None]:
    """Count what the block assigns as part of making the object."""
    if (before := record_of(thing)).made is None:
        yield
        return
    amend_record(thing, early=map_leaves(lambda x: x, reassigned_attributes(thing)), made=None)
    try:
        yield
    except BaseException:
        vars(thing)[_RECORD] = before
        raise
    _take_stock(thing)


def _take_stock(thing: Recorded) -> None:
    variables, layers = thing.__xpnet_holdings__()
    amend_record(
        thing,
        made=map_leaves(lambda x: x, saved_attributes(thing)),
        variables=tuple(dict.fromkeys(variables)),
        layers=tuple(layers),
        constraints=tuple(variable.constraint for variable in dict.fromkeys(variables)),
    )


def same(a: Any, b: Any) -> bool:
    """Compare containers by content, numbers and text by value, and all else by identity."""
    if a is b:
        return True
    if isinstance(a, dict) and isinstance(b, dict):
        return same(list(a.items()), list(b.items()))
    if type(a) is not type(b):
        return False
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return isinstance(a, (*SCALARS, np.generic)) and bool(a == b or (a != a and b != b))


@functools.cache
def _bookkeeping(kind: type) -> tuple[tuple[str, ...], frozenset[str]]:
    """Return the prefixes and the whole names of the attributes that are xpnet's own.

    Its classes use no name like `_gain`, which is left to subclasses. They write `__gain`, which
    Python turns into `_Dense__gain`, or else `_xpnet`.
    """
    ours = [base for base in kind.__mro__ if is_ours(base)]
    names = frozenset().union(*(vars(base).get("__xpnet_unsaved__", ()) for base in ours))
    if is_ours(kind):
        return ("_",), names
    shared = {base.__name__ for base in kind.__mro__ if not is_ours(base)}
    mangled = (f"_{b.__name__.lstrip('_')}__" for b in ours if b.__name__ not in shared)
    return ("_xpnet", *mangled), names
