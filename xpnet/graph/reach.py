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
import enum
import functools
import inspect
import operator
import os
import pickle
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from xpnet.backends import to_numpy
from xpnet.graph.bytecode import Key, Mentions, Path, names_in
from xpnet.graph.recording import Guard, Watched

_LIBRARIES = sys.stdlib_module_names | {
    *("xpnet", "array_api_compat", "array_api_strict", "numpy", "scipy", "cupy", "cupyx"),
    *("pandas", "polars", "pyarrow", "sklearn", "matplotlib", "torch", "jax", "jaxlib", "_pytest"),
}
_ATOMS = (type(None), int, float, complex, str, bytes, range, np.generic, np.dtype, enum.Enum)
_CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
_SIZES = ("__len__", "shape", "size", "ndim", "dtype")
_ADDING = ("append", "appendleft", "extend", "add")
_ACCESSORS = ("__getitem__", "__getattr__", "__call__", "__iter__", "__array__", "__float__")
_LIFECYCLE = {"__init__", "__post_init__", "__new__", "__init_subclass__", "__repr__", "__del__"}
_ENTROPY = {"default_rng", "RandomState", "Random", "SystemRandom", "secrets", "urandom", "seed"}
_FEW_ITEMS = 32  # A larger dict has one guard for all of its items.


class Reach:
    """What some values, and the attributes read from `Watched` objects, lead to."""

    def __init__(self, roots: Iterable[Any], read: Iterable[tuple[Watched, Iterable[str]]]) -> None:
        self.guards: dict[tuple[int, Any], Guard] = {}
        self.generators: dict[str, Any] = {}
        """Python's and NumPy's random generators, by the name that leads to each."""
        self.has_code = self.has_effects = False
        self.tested: set[str] = set()
        self.may_seed = False
        """Whether the code may make a generator of its own."""
        self._attributes: Mentions = collections.defaultdict(set, transform={()})
        self._any_attribute = False
        self._grown: set[int] = set()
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
        self.has_effects |= any(owner in self._grown for owner, _ in self.guards)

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
        theirs = _users_classes(kind)
        private = (
            "_xpnet",
            *(f"_{base.__name__}__" for base in kind.__mro__ if base not in theirs),
        )
        for name in [*names, *("__call__", "__getattr__") * bool(theirs)]:
            value, label = attributes.get(name), f"{kind.__name__}.{name}"
            if theirs and name != "build" and not name.startswith(private):
                self._class_attribute(kind, name, (), label)
                own.append((name, value, label))
            elif name[0] != "_" and kind.__xpnet_has_settings__:
                self._pending.append((value, (), label))
            else:
                inside = value.values() if isinstance(value, dict) else [value]
                self._pending += [(each, (), label) for each in inside if _is_foreign(each)]
        if theirs:
            self._open[id(kind)] = kind, kind.__name__  # For `super()` and `type(self)`.
        return own

    def _visit(self, value: Any, path: Path, label: str) -> None:
        kind = type(value)
        if isinstance(value, types.FunctionType):
            self._function(value, label)
            if path and not _is_library(value.__globals__.get("__name__")):
                self._attribute(value, path, label)
        elif isinstance(value, types.ModuleType | type):
            self._namespace(value, path, label)
        elif _is_generator(value):
            self.generators[label] = value
        elif isinstance(value, Watched) or kind.__module__.startswith("xpnet."):
            pass
        elif parts := _wrapped(value):
            self._pending += [(part, (), label) for part in parts]
        elif hasattr(kind, "__dlpack__"):  # An array of any library.
            if not (path and path[0] in _SIZES) and (guard := _array_guard(value, label)):
                self.guards[id(value), None] = guard
        else:
            if isinstance(value, _CONTAINERS):
                self._container(value, path, label)
            if kind not in _CONTAINERS:
                self._instance(value, path, label)

    def _guard(
        self, owner: object, key: Any, label: str, look: Callable[[Any], Any], at: Any
    ) -> Any:
        """Guard that `look(at)` keeps giving the same object, and return that."""
        if (guard := self.guards.get((id(owner), key))) is None:
            guard = self.guards[id(owner), key] = Guard(label, key, look, at, look(at))
        return guard.expected

    def _length(self, sized: Any, label: str) -> None:
        self._guard(sized, len, label, lambda n: len(sized) == n, len(sized))

    def _function(self, function: types.FunctionType, label: str) -> None:
        code, cells = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It has no value yet.
                cells[name] = cell, cell.cell_contents
        if _is_library(function.__globals__.get("__name__")):  # It may wrap a user's function.
            self._pending += [(value, (), label) for _, value in cells.values() if callable(value)]
            if function is os.getenv:
                self._pending.append((os.environ, (), "os.environ"))
            return
        names, scope = names_in(code), function.__globals__
        self.has_code, self._any_attribute = True, self._any_attribute or names.any_attribute
        self.has_effects |= names.has_effects
        self.tested |= names.tested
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
            value = self._guard(scope, name, name, scope.get, name)
            self._pending += [(value, path, name) for path in paths]
        for name, (cell, value) in cells.items():
            if name != "__class__" and name in names.cells:
                self._guard(cell, name, name, operator.attrgetter("cell_contents"), cell)
                self._pending += [(value, path, name) for path in names.cells[name]]
        for name in names.imports:  # A relative import has no dots here.
            for full in (name, name.partition(".")[0], f"{scope.get('__package__')}.{name}"):
                self._pending.append((sys.modules.get(full.rstrip(".")), (), full))

    def _namespace(self, space: types.ModuleType | type, path: Path, label: str) -> None:
        """Visit a module or a class."""
        if path and isinstance(path[0], str):
            self._attribute(space, path, label)
            return
        self._open[id(space)] = space, label
        if isinstance(space, type) and not issubclass(space, Watched):
            self._special_methods(space, skipped=())  # The code may make an instance.

    def _instance(self, value: Any, path: Path, label: str) -> None:
        kind, first = type(value), path[0] if path else None
        attributes = getattr(value, "__dict__", {})
        if first in attributes:
            self._attribute(value, path, label)
            return
        self._open[id(value)] = value, label
        self._special_methods(kind, skipped=_LIFECYCLE)
        if hasattr(value, "__dict__"):
            self._length(attributes, label)
        # A library's methods are not read, so they might use any of the object's state.
        bases = [b for b in kind.__mro__[:-1] if _is_library(b.__module__)]
        methods = [first] if isinstance(first, str) else [*_ACCESSORS, *self._attributes]
        if isinstance(value, _CONTAINERS) or not any(n in vars(b) for b in bases for n in methods):
            return
        try:
            pickled = pickle.dumps(value)
        except Exception:  # It holds a lock, a file or the like.
            if isinstance(value, Mapping):
                self._pending += [(each, (), label) for each in attributes.values()]
        else:
            same = Guard(
                label, None, lambda x: pickle.dumps(x) == pickled, value, True, len(pickled)
            )
            self.guards[id(value), pickle] = same

    def _special_methods(self, kind: type, skipped: Iterable[str]) -> None:
        for base in _users_classes(kind):
            for name, member in vars(base).items():
                if (
                    name[:2] == name[-2:] == "__"
                    and name not in skipped
                    and inspect.isfunction(member)
                ):
                    self._class_attribute(kind, name, (), f"{kind.__name__}.{name}")

    def _named_attributes(self, owner: Any, label: str) -> None:
        kind = owner if isinstance(owner, type) else type(owner)
        present = {*getattr(owner, "__dict__", ())}
        present.update(name for base in _users_classes(kind) for name in vars(base))
        library = isinstance(owner, types.ModuleType) and _is_library(owner.__name__)
        for name in sorted(present & self._attributes.keys()):
            for path in self._attributes[name]:
                self._attribute(owner, (name, *path), label)
        if self._any_attribute and not library:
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
            return
        attributes = getattr(owner, "__dict__", {})
        if isinstance(owner, types.ModuleType) and _is_library(owner.__name__):
            value = attributes.get(name)
            if not isinstance(value, (*_CONTAINERS, type)):  # Such as sys.modules.
                self._pending.append((value, rest, label))
            return
        value = self._guard(attributes, name, label, attributes.get, name)
        if inspect.ismemberdescriptor(getattr(type(owner), name, None)):  # One of `__slots__`.
            value = self._guard(owner, name, label, lambda x: getattr(x, name, None), owner)
        elif name not in attributes:
            self._class_attribute(type(owner), name, rest, label)
        self._pending.append((value, rest, label))

    def _class_attribute(self, kind: type, name: str, rest: Path, label: str) -> None:
        """Guard a name in each of a user's classes, since `super()` may get to any of them."""
        for base in _users_classes(kind):
            member = self._guard(base, name, label, vars(base).get, name)
            self._pending.append((member, rest, label))

    def _container(self, value: Any, path: Path, label: str) -> None:
        first, mutable = path[0] if path else None, not isinstance(value, tuple | frozenset)
        if first in _ADDING:
            self._grown.add(id(value))
            return
        if isinstance(value, dict) and isinstance(first, Key):
            self._item(value, first.key, path[1:], label)
        elif first == "__len__":
            if mutable:
                self._length(value, label)
        elif isinstance(value, dict) and len(value) <= _FEW_ITEMS:
            self._guard(value, iter, label, functools.partial(_same_items, value), [*value])
            for key in value:
                self._item(value, key, (), label)
        else:
            parts = [value, dict.values(value)] if isinstance(value, dict) else [value]
            for number, part in enumerate(parts if mutable else ()):
                same = functools.partial(_same_items, part)
                self._guard(value, (iter, number), label, same, [*part])
            self._pending += [(item, (), label) for item in parts[-1] if type(item) not in _ATOMS]

    def _item(self, mapping: dict[Any, Any], key: Any, rest: Path, label: str) -> None:
        label = f"{label}[{key!r}]"
        value = self._guard(mapping, key, label, functools.partial(dict.get, mapping), key)
        self._pending.append((value, rest, label))


def _same_items(items: Any, before: list[Any]) -> bool:
    return len(items) == len(before) and all(map(operator.is_, items, before))


def _array_guard(array: Any, label: str) -> Guard | None:
    """Guard an array's contents, or else that nothing can write to them."""
    if isinstance(array, np.ndarray):
        owner = array
        while not owner.flags.writeable and isinstance(owner.base, np.ndarray):
            owner = owner.base
        if not owner.flags.writeable:
            return Guard(label, None, operator.attrgetter("flags.writeable"), owner, False)
    try:
        saved, shape = bytearray(to_numpy(array).tobytes()), array.shape
    except (TypeError, ValueError, RuntimeError):  # No trace could have used its values.
        return None
    in_place = type(array) is np.ndarray and array.flags.c_contiguous and array.dtype.kind in "biuf"

    def same(x: Any) -> bool:
        return x.shape == shape and saved == (x.data if in_place else to_numpy(x).tobytes())

    return Guard(label, None, same, array, True, len(saved))


def _wrapped(value: Any) -> list[Any]:
    """Return the parts of a method, a partial, a property or the like."""
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial | functools.partialmethod):
        return [value.func, value.args, value.keywords or None]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if callable(value) and _is_library(type(value).__module__):
        if isinstance(value, np.ufunc) or inspect.isroutine(value):
            owner = getattr(value, "__self__", None)  # Of a compiled method, such as `rng.random`.
            inner = None if isinstance(owner, types.ModuleType) else owner
            return [inner, getattr(value, "__wrapped__", None)]
        if type(value).__name__ in ("_lru_cache_wrapper", "_ArrayFunctionDispatcher"):
            return [value.__wrapped__]
    return []


def _is_generator(value: object) -> bool:
    python, numpy = sys.modules.get("random"), sys.modules.get("numpy.random")
    if python and isinstance(value, python.Random):
        return not isinstance(value, python.SystemRandom)
    return bool(numpy and isinstance(value, numpy.RandomState | numpy.Generator))


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _is_foreign(value: object) -> bool:
    """Tell a function, or an object of a user's class, from xpnet's own bookkeeping."""
    return callable(value) or not _is_library(type(value).__module__)


def _users_classes(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if not _is_library(base.__module__)]


def _name(value: object) -> str:
    return value.__name__ if inspect.isfunction(value) else type(value).__name__
