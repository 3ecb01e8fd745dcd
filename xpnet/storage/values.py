"""Python values as JSON and tensors, and back. A JSON object with one key is a tagged value."""

import enum
import inspect
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from xpnet._base.arguments import snake_case
from xpnet.backends import is_array, to_numpy
from xpnet.errors import ModelFileError, SaveError
from xpnet.storage import names
from xpnet.storage.composites import (
    COMPOSITES,
    instance,
    is_named_tuple,
    is_ours,
    is_plain_instance,
    pairs,
)
from xpnet.storage.copying import held
from xpnet.storage.rebuilding import Allowance
from xpnet.storage.recorded import SCALARS, Recorded, same
from xpnet.storage.tensors import DTYPES, Arrays

_BUILT_INS = {"...": ..., **{k.__name__: k for k in (bool, int, float, str, list, dict, set)}}
_JOINS = {composite.tag: composite.join for composite in COMPOSITES.values()}


class Encoder:
    """Turns values into JSON. It collects their `arrays`, and names the rest in `custom`."""

    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self.custom: dict[str, Any] = {}

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return {"float": repr(value)}
        if kind in SCALARS:
            return value
        if kind is list:
            return [self.encode(each) for each in value]
        if composite := COMPOSITES.get(kind):
            return {composite.tag: self.encode(composite.split(value))}
        if kind is range:
            return {"range": [value.start, value.stop, value.step]}
        if kind is bytes:
            return {"bytes": self.keep(np.frombuffer(value, np.uint8))}
        if isinstance(value, np.str_):
            return str(value)
        if isinstance(value, np.generic) and value.dtype in DTYPES.values():
            return {"scalar": [value.dtype.name, self.encode(value.item())]}
        if isinstance(value, np.dtype) or (kind is type and issubclass(value, np.generic)):
            return {"dtype": np.dtype(value).name}
        if isinstance(value, type) or value is ...:
            found = (name for name, each in _BUILT_INS.items() if each is value)
            return next(({"builtin": name} for name in found), None) or {"name": self.name(value)}
        return self._object(value)

    def _object(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, enum.Enum) and value.name in kind.__members__:
            return {"member": [self.name(kind), value.name]}
        if is_named_tuple(kind):
            return {"record": [self.name(kind), self.encode(list(value))]}
        if inspect.ismethod(value) and _method(value.__self__, value.__name__) == value:
            return {"method": [self.encode(value.__self__), value.__name__]}
        if is_tabular(value) and not isinstance(value, np.ma.MaskedArray):
            return self._array(to_numpy(value))
        if is_plain_instance(value) and "__wrapped__" not in vars(value):
            items = [self.encode(pairs(value))] if isinstance(value, dict) else []
            return {"instance": [self.name(kind), self.fields(vars(value)), *items]}
        return {"name": self.name(value)}

    def fields(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Encode arguments or attributes by name."""
        return {name: self.encode(value) for name, value in values.items()}

    def name(self, thing: Any) -> str:
        """Return the name by which loading finds what a file cannot hold, such as code."""
        if name := names.name_of(thing):
            return name
        for name, known in self.custom.items():
            if _interchangeable(known, thing):
                return name
        stem = own_name(thing)
        first = [stem] if stem else []
        stem = stem or ("lambda" if inspect.isfunction(thing) else snake_case(type(thing).__name__))
        numbered = (f"{stem}_{number}" for number in itertools.count(1 + len(first)))
        name = next(name for name in itertools.chain(first, numbered) if name not in self.custom)
        self.custom[name] = thing
        return name

    def keep(self, array: np.ndarray[Any, Any], name: str = "array") -> str:
        """Add a tensor, and return the unique name that it gets."""
        key = name
        while key in self.arrays or key == "__metadata__":
            key += f"#{len(self.arrays)}"
        self.arrays[key] = array
        return key

    def _array(self, array: np.ndarray[Any, Any]) -> Any:
        if array.dtype.kind in "biuf" and array.dtype.newbyteorder("<") in DTYPES.values():
            return {"array": self.keep(array)}
        if array.dtype.kind in "Mm":
            return {"times": [array.dtype.name, self.keep(array.astype(np.int64))]}
        if array.dtype.kind in "UTO":
            flat = self.encode(array.reshape(-1).tolist())
            return {"cells": [array.dtype.kind, list(array.shape), flat]}
        raise SaveError(f"a file cannot hold an array of {array.dtype}.")


class Decoder:
    """Turns JSON back into values. A method `_as_<tag>` reads each tag."""

    def __init__(self, arrays: Arrays, custom: Mapping[str, Any], allowance: Allowance) -> None:
        self.arrays, self.custom, self.allowance = dict(arrays), custom, allowance

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(each) for each in value]
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        if tag in _JOINS:
            joined = _JOINS[tag](self.decode(content))
            _check_attributes(getattr(joined, "__dict__", ()))
            return joined
        if not hasattr(self, f"_as_{tag}"):
            raise ModelFileError(f"it holds a {tag!r}, which is no part of the format.")
        return getattr(self, f"_as_{tag}")(content)

    def fields(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Decode arguments or attributes by name."""
        _check_attributes(values)
        return {name: self.decode(value) for name, value in values.items()}

    def _as_float(self, text: str) -> float:
        return {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}[text]

    def _as_range(self, bounds: list[int]) -> range:
        self.allowance.take(256 * len(found := range(*bounds)), repr(found))
        return found

    def _as_array(self, name: str) -> np.ndarray[Any, Any]:
        return self.arrays.pop(name)  # Used once, so that it cannot be copied over and over.

    def _as_bytes(self, name: str) -> bytes:
        return self._as_array(name).tobytes()

    def _as_times(self, content: list[str]) -> np.ndarray[Any, Any]:
        if (dtype := np.dtype(content[0])).kind not in "Mm":
            raise ModelFileError(f"{content[0]!r} is no unit of time.")
        return self._as_array(content[1]).astype(dtype)

    def _as_cells(self, content: list[Any]) -> np.ndarray[Any, Any]:
        kind, shape, flat = content
        if kind == "U":
            self.allowance.take(4 * len(flat) * max(map(len, flat), default=0), "an array of text")
            return np.array([str.__str__(text) for text in flat], str).reshape(shape)
        cells = np.fromiter(self.decode(flat), object, len(flat))
        return cells.astype({"T": "T", "O": "O"}[kind]).reshape(shape)

    def _as_dtype(self, name: str) -> np.dtype[Any]:
        return {dtype.name: dtype for dtype in DTYPES.values()}[name]

    def _as_scalar(self, content: list[Any]) -> Any:
        return self._as_dtype(content[0]).type(self.decode(content[1]))

    def _as_name(self, name: str) -> Any:
        return self.custom[name] if name.isidentifier() else names.built_in(name)

    def _as_builtin(self, name: str) -> Any:
        return _BUILT_INS[name]

    def _as_member(self, content: list[str]) -> Any:
        return self.custom[content[0]].__members__[content[1]]

    def _as_record(self, content: list[Any]) -> Any:
        if not is_named_tuple(kind := self.custom[content[0]]):
            raise ModelFileError(f"{content[0]!r} in custom_objects is not the class it was.")
        return kind._make(self.decode(content[1]))

    def _as_method(self, content: list[Any]) -> Any:
        if (method := _method(self.decode(content[0]), content[1])) is None:
            raise ModelFileError(f"{content[1]!r} is no method of a class in custom_objects.")
        return method

    def _as_instance(self, content: list[Any]) -> Any:
        name, attributes, *items = content
        made = instance(self.custom[name], self.fields(attributes), *self.decode(items))
        if not is_plain_instance(made):
            raise ModelFileError(f"{name!r} in custom_objects is not the class it was.")
        return made


def is_tabular(value: Any) -> bool:
    """Tell whether `value` is an array of any library, or converts to one."""
    return not isinstance(value, dict) and (is_array(value) or hasattr(type(value), "__array__"))


def own_name(thing: Any) -> str | None:
    """Return the name that a class or a function goes by in a list of custom objects."""
    name = None if isinstance(thing, dict) else getattr(thing, "__name__", None)
    return name if isinstance(name, str) and name.isidentifier() else None


def _check_attributes(names: Iterable[str]) -> None:
    """Refuse names that Python or NumPy would act on, such as `__array_interface__`."""
    if bad := [name for name in names if name.startswith("__")]:
        raise ModelFileError(f"it would set {bad[0]!r}.")


def _method(owner: Any, name: str) -> Any:
    """Return a method that a user wrote for a layer or the like, and never one of xpnet's."""
    function = inspect.getattr_static(type(owner), name, None)
    theirs = inspect.isfunction(function) and not is_ours(function) and not name.startswith("__")
    return function.__get__(owner) if theirs and isinstance(owner, Recorded) else None


def _interchangeable(a: Any, b: Any) -> bool:
    """Tell whether two are one, or are functions that one line made from the same values."""
    if inspect.isfunction(a) and inspect.isfunction(b):
        return a.__code__ is b.__code__ and same([vars(a), held(a)], [vars(b), held(b)])
    return a is b or (inspect.ismethod(a) and a == b)
