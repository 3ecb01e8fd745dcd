"""Casting arrays, while remembering what they were.

Layers compute in float32, which cannot tell one timestamp or large id from the next. The few that
need every digit ask for an array as it was before any cast, with `exact`. Nothing is computed
unless they do.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from xpnet.backends import Array, dtype_of, is_array
from xpnet.graph import attached, recording
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import map_leaves
from xpnet.graph.variable import value_of

# By id: the array, which keeps that id taken, and how to get it with all its digits.
_rounded: contextvars.ContextVar[dict[int, tuple[Array, Callable[[], Array]]]]
_rounded = contextvars.ContextVar("rounded")


@contextlib.contextmanager
def remembering() -> Iterator[None]:
    """Remember casts until the outermost such block ends."""
    token = _rounded.set(_rounded.get({}))
    try:
        yield
    finally:
        _rounded.reset(token)


def cast(x: Array, dtype: Any) -> Array:
    """Return `x` as `dtype`."""
    source, known = dtype_of(x), _rounded.get({})
    if source == dtype:
        return x
    y = attached.carry(x, _as(x, dtype))
    if id(x) in known or not np.can_cast(source, dtype):
        known[id(y)] = y, lambda: exact(x)
    return y


def single_precision(tree: Any) -> Any:
    """Cast every array of floats in nested lists, tuples and dicts to float32. Read Variables."""

    def narrowed(x: Any) -> Any:
        x = value_of(x)
        return cast(x, np.float32) if is_array(x) and dtype_of(x).kind == "f" else x

    return map_leaves(narrowed, tree)


def rearranged(move: Callable[..., Array], *parts: Array) -> Array:
    """Return `move(*parts)`, where `move` changes the places of values and not the values."""

    def exactly() -> Array:
        originals = list(map(exact, parts))
        if len(set(map(dtype_of, originals))) > 1:
            originals = [_as(x, np.float64) for x in originals]
        return move(*originals)

    y, known = move(*parts), _rounded.get({})
    if id(y) not in known and any(id(x) in known for x in parts):
        known[id(y)] = y, exactly
    return y


def reshaped(x: Array, shape: tuple[int, ...]) -> Array:
    """Return `x` in another shape."""
    return rearranged(lambda x: array_namespace(x).reshape(x, shape), x)


def exact(x: Array) -> Array:
    """Return `x` in the dtype that it had before `cast`, with the digits that it had then."""
    if id(x) not in _rounded.get({}):
        return x
    original = _rounded.get()[id(x)][1]()
    if recording.current() is None and array_namespace(x).any(_as(original, dtype_of(x)) != x):
        return x  # A real array may have been changed in place since.
    return original


def _as(x: Array, dtype: Any) -> Array:
    xp = array_namespace(x)
    return xp.astype(x, getattr(xp, np.dtype(dtype).name))
