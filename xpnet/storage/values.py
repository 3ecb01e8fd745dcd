"""Python values as JSON and tensors, and back. A JSON object with one key is a tagged value."""

import functools
import inspect
import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from xpnet.backends import is_array, to_numpy
from xpnet.errors import ModelFileError, SaveError
from xpnet.storage import names
from xpnet.storage.rebuilding import Allowance
from xpnet.storage.recorded import SCALARS, is_ours, is_plain_instance
from xpnet.storage.tensors import DTYPES, Arrays


class Encoder:
    """Turns values into JSON. It collects their `arrays`, and the user's classes and functions."""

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
        if kind in (tuple, set):
            return {kind.__name__: self.encode(list(value))}
        if kind is dict:
            return {"dict": [self.encode(list(pair)) for pair in value.items()]}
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
        if kind is functools.partial:
            return {"partial": self.encode([value.func, list(value.args), value.keywords])}
        if isinstance(value, type | np.ufunc) or _is_function(value):
            return {"name": self.name(value)}
        if is_array(value) or hasattr(value, "__array__"):
            return self._array(to_numpy(value))
        if is_plain_instance(value):
            return {"instance": [self.name(kind), self.fields(vars(value))]}
        raise SaveError(
            f"a file cannot hold the {kind.__name__} {reprlib.repr(value)}. Use numbers, text, "
            "lists, tuples, dicts, arrays, named functions or objects made of those."
        )

    def fields(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Encode arguments or attributes by name."""
        return {name: self.encode(value) for name, value in values.items()}

    def name(self, thing: Any) -> str:
        """Return the name of a class or a function, which must stand for no other."""
        name = names.name_of(thing)
        if not is_ours(thing) and self.custom.setdefault(name, thing) is not thing:
            raise SaveError(
                f"two different classes or functions are named {name!r}. Rename one, or give "
                "one function its settings with functools.partial."
            )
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
        if not hasattr(self, f"_as_{tag}"):
            raise ModelFileError(f"it holds a {tag!r}, which is no part of the format.")
        return getattr(self, f"_as_{tag}")(content)

    def fields(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Decode arguments or attributes by name."""
        if bad := [name for name in values if name.startswith("__")]:
            raise ModelFileError(f"it would set {bad[0]!r}.")
        return {name: self.decode(value) for name, value in values.items()}

    def _as_float(self, text: str) -> float:
        return {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}[text]

    def _as_tuple(self, items: list[Any]) -> tuple[Any, ...]:
        return tuple(map(self.decode, items))

    def _as_set(self, items: list[Any]) -> set[Any]:
        return set(map(self.decode, items))

    def _as_dict(self, pairs: list[Any]) -> dict[Any, Any]:
        return dict(map(self.decode, pairs))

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

    def _as_partial(self, content: list[Any]) -> Any:
        function, args, keywords = self.decode(content)
        return functools.partial(function, *args, **keywords)

    def _as_instance(self, content: list[Any]) -> Any:
        instance = object.__new__(self.custom[content[0]])
        if not is_plain_instance(instance):
            raise ModelFileError(f"{content[0]!r} in custom_objects is not the class it was.")
        vars(instance).update(self.fields(content[1]))
        return instance


def _is_function(value: Any) -> bool:
    wrapped = callable(value) and hasattr(value, "__wrapped__")
    return not inspect.ismethod(value) and (inspect.isroutine(value) or wrapped)
