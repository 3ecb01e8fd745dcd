"""Making and keeping the arrays that an optimizer holds beside the weights."""

from typing import Any

import numpy as np

from xpnet.backends import Array, is_array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable
from xpnet.storage.rebuilding import holding

Pairs = list[tuple[Array, Variable]]
"""Each gradient with its weight."""

Changes = dict[Variable, Array]
"""New values, all computed from the old ones before any is assigned."""

TINY = 2.0**-120
"""Decaying state is zeroed below this. It would otherwise stay subnormal, which is slow."""


def flush_to_zero(state: Array, size: Array | None = None) -> Array:
    """Return `state` with zeros where it is tiny. `size` is `abs(state)`, if that is at hand."""
    xp = array_namespace(state)
    return xp.where((abs(state) if size is None else size) < TINY, xp.zeros_like(state), state)


def running_mean(old: Array, value: Array, decay: float) -> Array:
    """Return the next value of an exponential moving average."""
    return flush_to_zero(decay * old + (1 - decay) * value)


def running_square(old: Array, value: Array, decay: float) -> Array:
    """Return the next value of an exponential moving average of squares."""
    new = decay * old + (1 - decay) * value * value
    return flush_to_zero(new, new)


def constrained(weight: Variable, value: Array) -> Array:
    """Return a new value for a weight as its constraint, if it has one, allows it."""
    if (constraint := weight.constraint) is None:
        return value
    try:
        allowed = constraint(value)
    except Exception as error:
        error.add_note(f"Raised in the constraint of {weight.name!r}.")
        raise
    if not is_array(allowed) or tuple(allowed.shape) != weight.shape:
        given = f"shape {tuple(allowed.shape)}" if is_array(allowed) else repr(allowed)
        raise ShapeError(
            f"The constraint of {weight.name!r} gave {given}. It must return the new weight, of "
            f"shape {weight.shape}."
        )
    return array_namespace(value).astype(allowed, value.dtype)


def scalar(name: str, dtype: str = "int32") -> Variable:
    """Make a number that starts at zero."""
    return Variable(0, dtype=dtype, trainable=False, name=name)


def number_in(variable: Variable) -> Any:
    """Return the value of a `scalar` as a Python number."""
    return variable.numpy().item()


def restored_slot(array: Array, like: Variable, name: str) -> Variable:
    """Make a Variable for saved state, of the shape and dtype of `like`."""
    if (array.shape, array.dtype) != (like.shape, like.dtype):
        raise ShapeError(f"The optimizer's {name!r} does not fit {like!r}.")
    return holding(array, f"{like.name}/{name}", trainable=False)


def new_slot(weight: Variable, name: str) -> Variable:
    """Make a Variable of zeros, with a weight's shape and dtype."""
    zeros = np.zeros(weight.shape, weight.dtype)
    return Variable(zeros, trainable=False, name=f"{weight.name}/{name}")
