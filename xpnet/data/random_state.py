"""Saving and restoring the random generators that a source of batches may draw from."""

import contextlib
import functools
import inspect
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

_DEPTH = 2


def generator_state(generator: Any) -> Any:
    """Return a generator's state as plain data, and `None` for any other object."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    if generator is random or type(generator) is random.Random:
        return generator.getstate()
    if "torch" in sys.modules and isinstance(generator, sys.modules["torch"].Generator):
        return generator.get_state().numpy()
    return None


def set_generator_state(generator: Any, state: Any) -> None:
    """Give a generator the result of `generator_state`."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "setstate"):
        generator.setstate(state)
    elif isinstance(state, np.ndarray):
        generator.set_state(sys.modules["torch"].tensor(state))
    else:
        generator.set_state(state)


def snapshot(source: Any) -> dict[str, Any]:
    """Return the state of the global generators, and the source's own and its order of rows."""
    found = {name: generator_state(value) for name, value in _reachable(source)}
    orders = {name: np.array(order) for name, order in _orders(source)}
    return {name: state for name, state in found.items() if state is not None} | orders


def restore(source: Any, states: dict[str, Any]) -> None:
    """Go back to a `snapshot` of this source, or of one that was made in the same way."""
    for name, value in _reachable(source):
        if name in states and generator_state(value) is not None:
            set_generator_state(value, states[name])
    for name, order in _orders(source):
        if len(states.get(name, ())) == len(order):
            order[:] = states[name].tolist()


def _orders(source: Any) -> Iterator[tuple[str, Any]]:
    """Yield the permutations that `on_epoch_end` may shuffle, as a Keras Sequence's does."""
    for name, value in _parts(source).items() if hasattr(source, "on_epoch_end") else ():
        listed = isinstance(value, list) and {*map(type, value)} == {int}
        array = type(value) is np.ndarray and value.ndim == 1 and value.flags.writeable
        numbers = listed or (array and value.dtype.kind in "iu")
        if numbers and np.array_equal(np.sort(value), np.arange(len(value))):
            yield f"order {name}", value


def _reachable(source: Any) -> Iterator[tuple[str, Any]]:
    yield from {"numpy": np.random, "random": random}.items()
    if "torch" in sys.modules:
        yield "torch", sys.modules["torch"].default_generator
    level = {"": source}
    for _ in range(_DEPTH):
        level = {f"{a}.{b}": part for a, v in level.items() for b, part in _parts(v).items()}
        yield from level.items()


def _parts(value: Any) -> dict[str, Any]:
    """Return an object's attributes, or the outer variables that a function names."""
    if inspect.ismethod(value):
        return _parts(value.__self__)
    if isinstance(value, functools.partial):
        return {
            "func": value.func,
            **{str(n): a for n, a in enumerate(value.args)},
        } | value.keywords
    if inspect.isfunction(value):
        with contextlib.suppress(ValueError):  # A variable that it names has no value yet.
            outer = inspect.getclosurevars(value)
            return {**outer.globals, **outer.nonlocals}
    plain = not (inspect.ismodule(value) or inspect.isclass(value))
    return dict(getattr(value, "__dict__", {})) if plain else {}
