"""What kind of thing a Python value is, whose code it runs, and whether it has changed."""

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
from typing import Any

import numpy as np

from xpnet.backends import to_numpy
from xpnet.graph.recording import Guard

_LIBRARIES = {
    *("xpnet", "array_api_compat", "array_api_strict", "numpy", "scipy", "cupy", "cupyx"),
    *("pandas", "polars", "pyarrow", "sklearn", "matplotlib", "torch", "jax", "jaxlib", "_pytest"),
    *("tqdm", "rich", "loguru", "IPython", "wandb", "mlflow", "tensorboard"),
}
_CACHED: Any = type(functools.cache(len))
_FEW_RESULTS = 8


def is_generated(kind: type, name: str, method: types.FunctionType) -> bool:
    """Match the methods that a dataclass gets for all of its fields, apart from `__init__`."""
    is_text = method.__code__.co_filename.startswith("<string>")
    return is_text and name != "__init__" and hasattr(kind, "__dataclass_fields__")


def same_pickle(before: bytes, value: object) -> bool:
    return pickle.dumps(value) == before


def same_items(items: Any, before: list[Any]) -> bool:
    return len(items) == len(before) and all(map(operator.is_, items, before))


def array_guard(array: Any, label: str) -> Guard | None:
    """Guard an array's contents, or else that nothing can write to them."""
    if isinstance(array, np.ndarray):
        owner = array
        while not owner.flags.writeable and isinstance(owner.base, np.ndarray):
            owner = owner.base
        if not owner.flags.writeable:
            return Guard(label, None, operator.attrgetter("flags.writeable"), owner, False)
    try:
        saved, shape = bytearray(_contents(array)), array.shape
    except (TypeError, ValueError, RuntimeError):  # No trace could have used its values.
        return None
    in_place = type(array) is np.ndarray and array.flags.c_contiguous and array.dtype.kind in "biuf"

    def same(x: Any) -> bool:
        return x.shape == shape and saved == (x.data if in_place else _contents(x))

    return Guard(label, None, same, array, True, len(saved))


def _contents(array: Any) -> bytes:
    """Return an array's bytes. A masked array's show which elements are masked."""
    return (array if isinstance(array, np.ndarray | np.void) else to_numpy(array)).tobytes()


def wrapped(value: Any) -> list[Any]:
    """Return the parts of a partial, a property or the like."""
    if isinstance(value, np.vectorize):
        return [value.pyfunc]
    if isinstance(value, functools.partial | functools.partialmethod):
        return [value.func, value.args, value.keywords or None]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, _CACHED) and not is_library(value.__module__):
        # What it has cached may be a user's settings. Many results are rather tables, one per size.
        few = value.cache_info().misses <= _FEW_RESULTS
        return gc.get_referents(value) if few else [value.__wrapped__]
    is_routine = callable(value) and (isinstance(value, np.ufunc) or inspect.isroutine(value))
    if is_routine and is_library(type(value).__module__):
        owner = getattr(value, "__self__", None)  # Of a compiled method, such as `rng.random`.
        inner = None if isinstance(owner, types.ModuleType) else owner
        return [inner, getattr(value, "__wrapped__", None)]
    return []


def is_generator(value: object) -> bool:
    numpy = sys.modules.get("numpy.random")
    if isinstance(value, random.Random):
        return not isinstance(value, random.SystemRandom)
    return bool(
        numpy and isinstance(value, numpy.RandomState | numpy.Generator | numpy.BitGenerator)
    )


def is_library(module: object) -> bool:
    """Tell the modules whose code is taken as given from those that may hold a user's settings."""
    package = str(module).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    file = getattr(sys.modules.get(package), "__file__", None)  # A user's may have such a name.
    return not (file and file.endswith(".py")) or file.startswith(os.path.dirname(os.__file__))


def is_foreign(value: object) -> bool:
    """Tell a function, or an object of a user's class, from xpnet's own bookkeeping."""
    is_function = callable(value) and not isinstance(value, weakref.ref)
    return is_function or not is_library(type(value).__module__)


def users_classes(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if not is_library(base.__module__)]
