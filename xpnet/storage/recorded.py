"""Objects that remember their constructor's arguments, and what has been assigned since."""

import abc
import contextlib
import dataclasses
import functools
import inspect
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from xpnet._base.tracebacks import entry_point
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.graph.variable import Variable
from xpnet.storage.composites import is_ours, snapshot
from xpnet.storage.copying import deep_copy

SCALARS = (type(None), bool, int, float, str)
DELETED = object()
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
            vars(self)["_provenance"] = Record(snapshot(args), snapshot(kwargs))
            self.__init__(*args, **kwargs)
            self._take_stock()
            return self

        @property
        def __signature__(cls):
            return inspect.signature(functools.partial(cls.__init__, None))


class Recorded(metaclass=_Recording):
    """Needs no config method: it is rebuilt from its constructor's arguments and its Variables.

    Public attributes that are assigned later are saved too. Private ones are saved only if a
    user's class brought them in.
    """

    _provenance: Record
    _unsaved: ClassVar[frozenset[str]] = frozenset()
    """Public attributes that are no settings."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return deep_copy(self, memo, (Recorded, Variable))

    def _amend(self, **changes: Any) -> None:
        vars(self)["_provenance"] = dataclasses.replace(self._provenance, **changes)

    def _saved_attributes(self) -> dict[str, Any]:
        hidden = reserved(type(self))
        ours = is_ours(type(self))
        return {
            name: value
            for name, value in vars(self).items()
            if name not in hidden and not (ours and name.startswith("_"))
        }

    def _holdings(self) -> tuple[list[Variable], list[Any]]:
        """Return the Variables and the layers that this object holds directly."""
        return [x for x in leaves(self._saved_attributes()) if isinstance(x, Variable)], []

    def _take_stock(self) -> None:
        variables, layers = self._holdings()
        self._amend(
            made=map_leaves(lambda x: x, self._saved_attributes()),
            variables=tuple(dict.fromkeys(variables)),
            layers=tuple(layers),
        )

    def _reassigned(self) -> dict[str, Any]:
        """Return the attributes that are not as the constructor or `build` left them."""
        made = self._provenance.made or {}
        return {
            name: value
            for name, value in (dict.fromkeys(made, DELETED) | self._saved_attributes()).items()
            if not same(value, made.get(name, DELETED))
        }

    @contextlib.contextmanager
    def _completing(self) -> Iterator[None]:
        """Count what the block assigns as part of making the object."""
        if (before := self._provenance).made is None:
            yield
            return
        self._amend(early=map_leaves(lambda x: x, self._reassigned()), made=None)
        try:
            yield
        except BaseException:
            vars(self)["_provenance"] = before
            raise
        self._take_stock()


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
def reserved(kind: type) -> frozenset[str]:
    """Return the attributes that xpnet's own classes among the bases keep their books in."""
    names: set[str] = set()
    unsaved: set[str] = set()
    for base in filter(is_ours, kind.__mro__):
        unsaved |= vars(base).get("_unsaved", frozenset())
        names |= {*vars(base), *inspect.get_annotations(base)}
        for member in vars(base).values():
            method = getattr(member, "fset", member)
            if inspect.isfunction(method):
                names |= {*inspect.unwrap(method).__code__.co_names}
    return frozenset(name for name in names if name.startswith("_")) | unsaved
