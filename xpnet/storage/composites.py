"""Values that are made of other values: how to take each apart, and put it together again."""

import collections
import functools
import pathlib
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_IMMUTABLE = 1 << 8  # Among the `__flags__` of a class that is written in C.
_COPIED_BYTES = 2**20  # A larger array is kept as it is, and not copied.
_COPIED_OBJECTS = 3  # How deep in one another users' objects are copied. They may form a ring.


class Composite(NamedTuple):
    """`join` undoes `split`, and `tag` marks the list between them in a file."""

    tag: str
    split: Callable[[Any], list[Any]]
    join: Callable[[list[Any]], Any]


def pairs(mapping: Any) -> list[Any]:
    """List a dict's items, each as a list."""
    return [list(pair) for pair in mapping.items()]


COMPOSITES: dict[type, Composite] = {
    tuple: Composite("tuple", list, tuple),
    set: Composite("set", list, set),
    frozenset: Composite("frozenset", list, frozenset),
    dict: Composite("dict", pairs, dict),
    collections.OrderedDict: Composite("ordered", pairs, collections.OrderedDict),
    collections.defaultdict: Composite(
        "defaults", lambda d: [d.default_factory, pairs(d)], lambda p: collections.defaultdict(*p)
    ),
    collections.deque: Composite(
        "deque", lambda d: [list(d), d.maxlen], lambda p: collections.deque(*p)
    ),
    types.SimpleNamespace: Composite(
        "namespace", lambda n: pairs(vars(n)), lambda p: types.SimpleNamespace(**dict(p))
    ),
    slice: Composite("slice", lambda s: [s.start, s.stop, s.step], lambda p: slice(*p)),
    type(pathlib.Path()): Composite("path", lambda p: [p.as_posix()], lambda p: pathlib.Path(*p)),
    functools.partial: Composite(
        "partial",
        lambda f: [f.func, list(f.args), f.keywords],
        lambda p: functools.partial(p[0], *p[1], **p[2]),
    ),
}


def is_ours(thing: Any) -> bool:
    """Tell whether xpnet defines a class or a function."""
    return str(getattr(thing, "__module__", "")).startswith("xpnet.")


def is_named_tuple(kind: Any) -> bool:
    """Tell whether `kind` is a class of named tuples."""
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def is_plain_instance(value: Any) -> bool:
    """Tell whether `value` is of a user's class whose whole state is in its attributes.

    If the class derives from dict, the items are state too.
    """
    kind = type(value)
    base = dict if isinstance(value, dict) else object
    hooks = ("__new__", "__reduce__", "__reduce_ex__", "__getstate__")
    return (
        kind is not base
        and all(_is_open(each) for each in kind.__mro__ if each not in (base, object))
        and all(getattr(kind, hook) is getattr(base, hook) for hook in hooks)
        and not hasattr(kind, "__del__")
        and hasattr(value, "__dict__")
    )


def _is_open(kind: type) -> bool:
    return not (kind.__flags__ & _IMMUTABLE or is_ours(kind) or vars(kind).get("__slots__"))


def instance(kind: type, attributes: dict[str, Any], items: Any = ()) -> Any:
    """Make an object of a plain class, without running its constructor."""
    made: Any = dict.__new__(kind) if issubclass(kind, dict) else object.__new__(kind)
    vars(made).update(attributes)
    if items:
        dict.update(made, items)
    return made


def snapshot(value: Any, depth: int = _COPIED_OBJECTS) -> Any:
    """Copy what a caller could go on to change: containers, small arrays and plain objects."""
    kind: Any = type(value)
    if kind is list:
        return [snapshot(each, depth) for each in value]
    if kind is dict:
        return {key: snapshot(each, depth) for key, each in value.items()}
    if kind in (set, frozenset):
        return value.copy()
    if composite := COMPOSITES.get(kind):
        return composite.join(snapshot(composite.split(value), depth))
    if is_named_tuple(kind):
        return tuple.__new__(kind, snapshot(list(value), depth))
    if isinstance(value, np.ndarray):
        return value.copy() if value.nbytes <= _COPIED_BYTES and value.flags.writeable else value
    if depth and is_plain_instance(value):
        items = dict(value) if isinstance(value, dict) else {}
        return instance(kind, *snapshot([dict(vars(value)), items], depth - 1))
    return value
