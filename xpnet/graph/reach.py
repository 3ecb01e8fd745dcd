"""Finding the Python values that users' traced code can reach, and guarding each of them.

Layers, losses and optimizers announce assignments (`Watched`). A global, a closure, a list or an
array announces nothing, so it gets a *guard*, which is checked before each call. The search starts
from the user's functions and follows only the names in their bytecode. A data set that merely lies
beside a setting, or whose length is taken, is therefore never compared.

A guard too many costs a needless trace. A guard too few gives a wrong result, so every doubt is
settled in favour of guarding.
"""

import collections
import contextlib
import contextvars
import enum
import functools
import gc
import inspect
import operator
import os
import pickle
import random
import sys
import types
import weakref
from collections.abc import Callable, Container, ItemsView, Iterable, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np

from xpnet.graph.bytecode import Key, Mentions, Path, names_in
from xpnet.graph.python_values import (
    array_guard,
    is_foreign,
    is_generated,
    is_generator,
    is_library,
    same_items,
    same_pickle,
    users_classes,
    wrapped,
)
from xpnet.graph.recording import Guard, Watched

LENGTH = "__len__"  # The name of a guard on a length.

_ATOMS = (type(None), int, float, complex, str, bytes, range, np.number, np.bool, np.dtype)
_VIEWS = (types.MappingProxyType, KeysView, ValuesView, ItemsView)
_CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
_BOUND_TO_CLASS = (classmethod, staticmethod)
_SIZES = ("__len__", "shape", "size", "ndim", "dtype")
_ADDING = ("append", "appendleft", "extend", "add")
_ACCESSORS = ("__getitem__", "__getattr__", "__call__", "__iter__", "__array__", "__float__")
_PRINTING = {"__repr__", "__str__", "__del__"}
_LIFECYCLE = {"__init__", "__post_init__", "__new__", "__init_subclass__", *_PRINTING}
_ENTROPY = {"default_rng", "RandomState", "Random", "SystemRandom", "secrets", "urandom", "seed"}
_ITEM_BYTES = 200  # Checking an item takes about as long as comparing so many bytes.
_FEW_ITEMS = 32  # A larger dict has one guard for all of its items.


class Reach:
    """What some values, and the attributes read from `Watched` objects, lead to.

    The `skipped` functions are not run while tracing.
    """

    def __init__(
        self,
        roots: Iterable[Any],
        read: Iterable[tuple[Watched, Iterable[str]]],
        skipped: frozenset[types.CodeType],
    ) -> None:
        self.guards: dict[tuple[int, Any], Guard] = {}
        self.generators: dict[str, Any] = {}
        """Python's and NumPy's random generators, by the name that leads to each."""
        self.has_code = self.has_effects = False
        self.stored: set[Any] = set()
        self.used: set[Any] = set()
        self.may_seed = False
        """Whether the code may make a generator of its own."""
        self._attributes: Mentions = collections.defaultdict(set, transform={()})
        self.any_attribute = self._passes_self = False
        self._skipped = skipped
        self.grown: dict[int, Any] = {}
        """The lists and sets that the code adds to, by id."""
        self._seen: dict[tuple[int, Path], Any] = {}
        self._open: dict[int, tuple[Any, str]] = {}  # Objects whose attributes go by name.
        self._pending: list[tuple[Any, Path, str]] = [(root, (), _name(root)) for root in roots]
        own = [each for owner, names in read for each in self._watched(owner, names)]
        self._settle(own)
        # xpnet's code read these, or code that did not spell them out.
        self._pending += [
            (value, (), label) for n, value, label in own if n not in self._attributes
        ]
        self._settle(own)
        self.has_effects |= any(owner in self.grown for owner, _ in self.guards)

    def is_count(self, guard: Guard) -> bool:
        """Match a number that the code both assigns and uses, or a growing list's length."""
        if guard.name == LENGTH:
            return id(guard.at) in self.grown and isinstance(guard.at, list | collections.deque)
        both = guard.name in self.used and not self.stored.isdisjoint([guard.name, None])
        return both and guard.put is not None and type(guard.look(guard.at)) in (int, float)

    def _settle(self, own: list[tuple[str, Any, str]]) -> None:
        """Visit values until new code brings no new names."""
        while True:
            for name, value, label in own:
                self._pending += [(value, path, label) for path in self._attributes.get(name, ())]
            for owner, label in list(self._open.values()):
                self._named_attributes(owner, label)
            before = len(self._seen)
            while self._pending:
                value, path, label = self._pending.pop()
                if not isinstance(value, _ATOMS) and (id(value), path) not in self._seen:
                    self._seen[id(value), path] = value  # Kept, so that its id stays its own.
                    self._visit(value, path, label)
            if len(self._seen) == before:
                return

    def _watched(self, owner: Watched, names: Iterable[str]) -> list[tuple[str, Any, str]]:
        """Follow what was read from a layer or the like. Return a user's own attributes."""
        kind, attributes, own = type(owner), vars(owner), []
        theirs = users_classes(kind)
        private = (
            "_xpnet",
            *(f"_{base.__name__}__" for base in kind.__mro__ if base not in theirs),
        )
        for name in [*names, *("__call__", "__getattr__") * bool(theirs)]:
            value, label = attributes.get(name), f"{kind.__name__}.{name}"
            if theirs and name != "build" and not name.startswith(private):
                self._class_attribute(kind, name, (), label)
                own.append((name, value, label))
            elif not name.startswith(private) and kind.__xpnet_has_settings__:
                self._pending.append((value, (), label))
            else:
                inside = value.values() if isinstance(value, dict) else [value]
                self._pending += [(each, (), label) for each in inside if is_foreign(each)]
        if theirs:
            self._open[id(kind)] = kind, kind.__name__  # For `super()` and `type(self)`.
        return own

    def _visit(self, value: Any, path: Path, label: str) -> None:
        kind = type(value)
        self.may_seed |= isinstance(value, random.SystemRandom)
        if isinstance(value, types.FunctionType):
            self._function(value, label)
            if path and not is_library(value.__globals__.get("__name__")):
                self._attribute(value, path, label)
        elif isinstance(value, types.ModuleType | type):
            self._namespace(value, path, label)
        elif is_generator(value):
            self.generators[label] = value
        elif isinstance(value, Watched):
            self._class_attribute(kind, "__call__", (), label)
        elif kind.__module__.startswith("xpnet."):
            pass
        elif isinstance(value, types.MethodType):
            self._pending += [(value.__func__, (), label), (value.__self__, ("__self__",), label)]
        elif isinstance(value, weakref.ref | contextvars.ContextVar):
            look = operator.call if callable(value) else operator.methodcaller("get", None)
            self._pending.append((self._guard(value, None, label, look, value), (), label))
        elif isinstance(value, _VIEWS) and kind.__module__ == "builtins":
            self._pending += [(mapping, (), label) for mapping in gc.get_referents(value)]
        elif parts := wrapped(value):
            self._pending += [(part, (), label) for part in parts]
        elif hasattr(kind, "__dlpack__") or isinstance(value, np.void):  # An array of any library.
            if not (path and path[0] in _SIZES) and (guard := array_guard(value, label)):
                self.guards[id(value), None] = guard
                if isinstance(value, np.ndarray) and value.dtype == object:
                    self._pending += [(item, (), label) for item in value.flat]
        else:
            if isinstance(value, _CONTAINERS):
                self._container(value, () if users_classes(kind) else path, label)
            if kind not in _CONTAINERS:
                self._instance(value, path, label)

    def _guard(
        self, owner: object, key: Any, label: str, look: Callable[[Any], Any], at: Any, *more: Any
    ) -> Any:
        """Guard that `look(at)` keeps giving the same object, and return that."""
        if (guard := self.guards.get((id(owner), key))) is None:
            guard = self.guards[id(owner), key] = Guard(label, key, look, at, look(at), *more)
        return guard.expected

    def _entry(self, mapping: dict[Any, Any], key: Any, label: str) -> Any:
        put = functools.partial(mapping.__setitem__, key)
        return self._guard(mapping, key, label, functools.partial(dict.get, mapping), key, 0, put)

    def _length(self, sized: Any, label: str) -> None:
        length = len(sized)
        self._guard(sized, LENGTH, label, lambda x: len(x) == length, sized)

    def _function(self, function: types.FunctionType, label: str) -> None:
        code, cells = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It has no value yet.
                cells[name] = cell, cell.cell_contents
        if is_library(function.__globals__.get("__name__")):  # It may wrap a user's function.
            self._pending += [(value, (), label) for _, value in cells.values() if callable(value)]
            self._pending.append((vars(function).get("registry"), (), label))  # `singledispatch`
            if function is os.getenv:
                self._pending.append((os.environ, (), "os.environ"))
            return
        names, scope = names_in(code, self._skipped), function.__globals__
        self.has_code, self.any_attribute = True, self.any_attribute or names.any_attribute
        self.has_effects |= names.has_effects
        self.stored |= names.stored
        self.used |= names.used
        self._passes_self |= names.passes_self
        self.may_seed |= not _ENTROPY.isdisjoint(
            [*names.globals, *names.attributes, *names.imports]
        )
        for name, paths in names.attributes.items():
            self._attributes[name] |= paths
        for part in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, part):
                value = self._guard(function, part, label, operator.attrgetter(part), function)
                self._pending += [] if value is code else [(value, (), f"a default of {label}")]
        for name, paths in names.globals.items():
            value = self._entry(scope, name, name)
            self._pending += [(value, path, name) for path in paths]
        for name, (cell, value) in cells.items():
            if name != "__class__" and name in names.cells:
                put = functools.partial(setattr, cell, "cell_contents")
                self._guard(cell, name, name, operator.attrgetter("cell_contents"), cell, 0, put)
                self._pending += [(value, path, name) for path in names.cells[name]]
        for name in names.imports:  # A relative import has no dots here.
            for full in (name, name.partition(".")[0], f"{scope.get('__package__')}.{name}"):
                self._pending.append((sys.modules.get(full.rstrip(".")), (), full))

    def _namespace(self, space: types.ModuleType | type, path: Path, label: str) -> None:
        """Visit a module or a class."""
        if path and isinstance(path[0], str) and path[0] != "__self__":
            self._attribute(space, path, label)
            return
        self._open[id(space)] = space, label
        if isinstance(space, type):  # The code may make an instance.
            self._special_methods(space, _PRINTING)
            self._special_methods(type(space), _LIFECYCLE)
        if isinstance(space, type) and issubclass(space, Watched):  # xpnet may call any method.
            for name in {name for base in users_classes(space) for name in vars(base)}:
                if not name.startswith("__"):
                    self._class_attribute(space, name, (), f"{label}.{name}")

    def _instance(self, value: Any, path: Path, label: str) -> None:
        kind, first = type(value), path[0] if path else None
        attributes = getattr(value, "__dict__", {})
        if first in attributes:
            self._attribute(value, path, label)
            return
        self._open[id(value)] = value, label
        if isinstance(first, str):
            for name in ("__getattr__", "__getattribute__", *[first] * (first == "__len__")):
                self._class_attribute(kind, name, (), label)
        else:
            self._special_methods(kind, _LIFECYCLE)
        if hasattr(value, "__dict__"):
            self._length(attributes, label)
        if not isinstance(value, (*_CONTAINERS, enum.Enum)):
            self._library_state(value, first, label)

    def _library_state(self, value: Any, first: str | Key | None, label: str) -> None:
        """A library's methods are not read, so they might use any of an object's state."""
        bases = [base for base in type(value).__mro__[:-1] if is_library(base.__module__)]
        named = isinstance(first, str) and first != "__self__"
        methods = [first, "__getattr__"] if named else [*_ACCESSORS, *self._attributes]
        if not any(name in vars(base) for base in bases for name in methods):
            return
        if first in ("__len__", "shape"):
            measure = len if first == "__len__" else operator.attrgetter("shape")
            size = measure(value)
            self._guard(value, first, label, lambda x: measure(x) == size, value)
            return
        try:
            pickled = pickle.dumps(value)
        except Exception:  # It holds a lock, a file or the like.
            for name, each in getattr(value, "__dict__", {}).items():
                if isinstance(value, Mapping) or isinstance(each, bool):
                    self._attribute(value, (name,), label)
        else:
            same = functools.partial(same_pickle, pickled)
            self._guard(value, pickle, label, same, value, len(pickled))

    def _special_methods(self, kind: type, skipped: Container[str]) -> None:
        """Follow methods such as `__call__`, but not those that a dataclass gets for all fields."""
        for base in users_classes(kind):
            for name, member in vars(base).items():
                special = name[:2] == name[-2:] == "__" and name not in skipped
                function = member.__func__ if type(member) in _BOUND_TO_CLASS else member
                if (
                    special
                    and inspect.isfunction(function)
                    and not is_generated(kind, name, function)
                ):
                    self._class_attribute(kind, name, (), f"{kind.__name__}.{name}")

    def _named_attributes(self, owner: Any, label: str) -> None:
        kind = owner if isinstance(owner, type) else type(owner)
        present = {*getattr(owner, "__dict__", ())}
        for each in {kind, type(owner)}:  # A class has its metaclass's attributes too.
            present.update(name for base in users_classes(each) for name in vars(base))
        if self._passes_self and not isinstance(owner, type | types.ModuleType):
            self._special_methods(kind, _LIFECYCLE)
        library = isinstance(owner, types.ModuleType) and is_library(owner.__name__)
        for name in sorted(present & self._attributes.keys()):
            for path in self._attributes[name]:
                self._attribute(owner, (name, *path), label)
        if self.any_attribute and not library:
            for name in sorted(present):
                if not name.startswith("__") and name != "build":
                    self._attribute(owner, (name,), label)

    def _attribute(self, owner: Any, path: Path, label: str) -> None:
        name, rest = path[0], path[1:]
        if not isinstance(name, str):
            return
        label = f"{label}.{name}"
        if isinstance(owner, type):
            self._class_attribute(owner, name, rest, label)
            self._class_attribute(type(owner), name, rest, label)
            if any(name in vars(base) for base in users_classes(type(owner))):
                self._open.setdefault(id(owner), (owner, owner.__name__))
            return
        attributes = getattr(owner, "__dict__", {})
        if isinstance(owner, types.ModuleType) and is_library(owner.__name__):
            value = attributes.get(name)
            if not isinstance(value, (*_CONTAINERS, type)):  # Such as sys.modules.
                self._pending.append((value, rest, label))
            return
        if not isinstance(attributes, dict):  # An alias such as `list[int]` shows its class's.
            return
        value = self._entry(attributes, name, label)
        if inspect.ismemberdescriptor(getattr(type(owner), name, None)):  # One of `__slots__`.
            value = self._guard(owner, name, label, lambda x: getattr(x, name, None), owner)
        elif name not in attributes:
            self._class_attribute(type(owner), name, rest, label)
        self._pending.append((value, rest, label))

    def _class_attribute(self, kind: type, name: str, rest: Path, label: str) -> None:
        """Guard a name in each of a user's classes, since `super()` may get to any of them."""
        for base in users_classes(kind):
            put = functools.partial(setattr, base, name)
            member = self._guard(base, name, label, vars(base).get, name, 0, put)
            self._pending.append((member, rest, label))
            if isinstance(member, classmethod):  # It may read any of the class's attributes.
                self._pending.append((kind, (), kind.__name__))

    def _container(self, value: Any, path: Path, label: str) -> None:
        first, mutable = path[0] if path else None, not isinstance(value, tuple | frozenset)
        if first in _ADDING and not isinstance(value, dict):
            self.grown[id(value)] = value
            return
        if isinstance(value, dict) and first == "get" and isinstance(last := path[-1], Key):
            self._item(value, last.key, (), label)
        elif isinstance(value, dict) and isinstance(first, Key):
            self._item(value, first.key, path[1:], label)
        elif type(value) is list and isinstance(first, Key) and first.key in range(len(value)):
            label, put = f"{label}[{first.key}]", functools.partial(value.__setitem__, first.key)
            item = self._guard(value, first.key, label, value.__getitem__, first.key, 0, put)
            self._pending.append((item, path[1:], label))
        elif first == "__len__":
            if mutable:
                self._length(value, label)
        elif isinstance(value, dict) and len(value) <= _FEW_ITEMS:
            self._guard(value, iter, label, functools.partial(same_items, value), [*value])
            for key in value:
                self._item(value, key, (), label)
                self._pending.append((key, (), label))
        else:
            parts = [value, dict.values(value)] if isinstance(value, dict) else [value]
            for number, part in enumerate(parts if mutable else ()):
                same = functools.partial(same_items, part)
                self._guard(value, (iter, number), label, same, [*part], _ITEM_BYTES * len(part))
            self._pending += [
                (item, (), label) for part in parts for item in part if type(item) not in _ATOMS
            ]

    def _item(self, mapping: dict[Any, Any], key: Any, rest: Path, label: str) -> None:
        label = f"{label}[{key!r}]"
        value = self._entry(mapping, key, label)
        self._pending.append((value, rest, label))


def _name(value: object) -> str:
    return value.__name__ if inspect.isfunction(value) else type(value).__name__
