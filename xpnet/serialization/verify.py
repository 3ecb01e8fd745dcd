"""Finding the attributes in which a rebuilt model differs from the one that is being saved.

They were changed in place, or a constructor does not make the same thing each time.
"""

import inspect
from types import ModuleType
from typing import Any

import numpy as np

from xpnet.backends import Backend, to_numpy
from xpnet.graph.tracer import Tracer
from xpnet.graph.variable import Variable
from xpnet.serialization.reader import Reader
from xpnet.serialization.writer import Writer, is_data
from xpnet.storage.composites import COMPOSITES, is_ours, is_plain_instance
from xpnet.storage.copying import held
from xpnet.storage.recorded import (
    DELETED,
    SCALARS,
    Recorded,
    record_of,
    same,
    saved_attributes,
)
from xpnet.storage.values import is_tabular


def differences(writer: Writer, trial: Reader) -> set[tuple[int, str]]:
    """Return an object's `id` and a name for each attribute that the steps get wrong."""
    return _Comparison(writer, trial).run()


class _Comparison:
    def __init__(self, writer: Writer, trial: Reader) -> None:
        self._writer = writer
        self._variables = {v: trial.variables.get(key) for v, key in writer.variables.items()}
        numbers, done = writer.numbers, len(trial.made)
        if done < len(writer.steps):  # It failed, so only layers that it finished can be compared.
            finished = {step["object"] for step in writer.steps[:done] if step["do"] == "layer"}
            numbers = {key: number for key, number in numbers.items() if number in finished}
        self._twins = {key: trial.made[number] for key, number in numbers.items()}
        self._waiting = list(self._twins)
        self._seen: dict[tuple[int, int], Any] = {}

    def run(self) -> set[tuple[int, str]]:
        found = set()
        while self._waiting:
            key = self._waiting.pop()
            theirs = vars(self._twins[key])
            for name, value in saved_attributes(self._writer.described[key]).items():
                if (key, name) in self._writer.assigned:
                    continue
                self._seen.clear()
                if not self._alike(value, theirs.get(name, DELETED)):
                    found.add((key, name))
        return found

    def _alike(self, a: Any, b: Any) -> bool:
        if id(a) in self._writer.described and a is not b:
            if id(a) not in self._twins and type(a) is type(b):
                self._twins[id(a)] = b
                self._waiting.append(id(a))
            return self._twins.get(id(a)) is b
        if a is b or isinstance(a, Tracer) or isinstance(b, Tracer) or (id(a), id(b)) in self._seen:
            return True
        if isinstance(a, (*SCALARS, np.generic)):
            return same(a, b)
        if isinstance(a, ModuleType | Backend):  # Loading chooses the backend.
            return isinstance(b, ModuleType | Backend)
        if isinstance(a, Variable) and a in self._variables:
            return self._variables[a] is b
        if is_tabular(a):
            return is_tabular(b) and self._equal_arrays(to_numpy(a), to_numpy(b))
        if type(a) is not type(b) or isinstance(a, type):
            return False
        if isinstance(a, set | frozenset | bytes | bytearray | range):
            return bool(a == b)
        self._seen[id(a), id(b)] = a, b
        mine, theirs = _contents(a), _contents(b)
        return len(mine) == len(theirs) and all(map(self._alike, mine, theirs))

    def _equal_arrays(self, a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> bool:
        if a.dtype.kind in "OT":
            return self._alike(a.tolist(), b.tolist())
        return (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes())


def _contents(value: Any) -> list[Any]:
    """List what tells one value from another of its class."""
    if isinstance(value, list | tuple):
        return list(value)
    if composite := COMPOSITES.get(type(value)):
        return composite.split(value)
    if isinstance(value, dict):
        return list(value.items())
    if inspect.isfunction(value):
        return [id(value.__code__), *held(value)]
    if inspect.ismethod(value):
        return [value.__self__, value.__func__]
    if isinstance(value, Recorded):
        return [saved_attributes(value), list(record_of(value).variables)]
    if is_plain_instance(value):
        return [vars(value)]
    # Of another library's object, such as a fitted scaler, only what is plainly data.
    attributes = {} if is_ours(type(value)) else getattr(value, "__dict__", {})
    data = {k: v for k, v in attributes.items() if is_data(v) and not k.startswith("_")}
    return [getattr(value, "__name__", None), getattr(value, "_name_", None), data]
