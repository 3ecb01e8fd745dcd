"""Calling layers and ops inside `tf.data.Dataset.map`, where tensors have no values yet."""

import contextvars
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from xpnet.backends import to_numpy
from xpnet.errors import ShapeError
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.graph.variable import assignments_undone

_TRIALS = ((2, 96), (3, 128))  # What to try for an unknown batch size, and for other lengths.
_CHANNELS = 3

made_up = contextvars.ContextVar("made_up", default=False)
"""Whether a call is a trial for its shapes, on values that no vocabulary need know."""


def is_symbolic(inputs: Any) -> bool:
    """Tell whether these are tensors of a graph that TensorFlow is tracing."""
    tf = sys.modules.get("tensorflow")
    return tf is not None and any(map(tf.is_symbolic_tensor, leaves(inputs)))


def deferred(call: Callable[[Any], Any], inputs: Any) -> Any:
    """Have TensorFlow make the call on each element, with NumPy arrays.

    It needs the results' dtypes and shapes now. Two calls on zeros show those, and build the layer.
    Nothing that it keeps, such as a moving average, learns from them.
    """
    tf = sys.modules["tensorflow"]
    tensors = list(filter(tf.is_symbolic_tensor, leaves(inputs)))
    if any(tensor.shape.rank is None for tensor in tensors):
        raise ShapeError(
            "In Dataset.map, xpnet needs to know how many axes a tensor has. Call "
            "tf.ensure_shape(image, (None, None, 3)) first."
        )

    def run(*arrays: Any) -> Any:
        supply = iter(arrays)
        given = map_leaves(lambda x: next(supply) if tf.is_symbolic_tensor(x) else x, inputs)
        return map_leaves(to_numpy, call(given))

    # Three axes may be one image's, and four are a batch's. All tensors must agree on the rows.
    rank = max(tensor.shape.rank for tensor in tensors)
    trials = ((other if rank == 3 else rows, other) for rows, other in _TRIALS)
    context = contextvars.copy_context()
    context.run(made_up.set, True)

    def attempt(trial: tuple[int, int]) -> Any:
        with assignments_undone():
            return run(*(_zeros_for(x, x.shape.rank == rank, *trial) for x in tensors))

    first, second = (context.run(attempt, trial) for trial in trials)
    dtypes = [y.dtype for y in leaves(first)]
    results = tf.numpy_function(lambda *arrays: leaves(run(*arrays)), tensors, dtypes)
    guessed = any(None in tuple(x.shape)[1:][-1:] for x in tensors if x.shape.rank == rank)
    for result, one, other in zip(leaves(results), leaves(first), leaves(second), strict=True):
        shape = [n if n == m else None for n, m in zip(one.shape, other.shape, strict=True)]
        result.set_shape([*shape[:-1], None] if guessed and shape else shape)
    supply = iter(leaves(results))
    return map_leaves(lambda _: next(supply), first)


def _zeros_for(tensor: Any, has_channels: bool, rows: int, other: int) -> Any:
    """Make an array of a tensor's shape, with these lengths where that has none."""
    trial = [rows, *[other] * (tensor.shape.rank - 2), _CHANNELS if has_channels else other]
    shape = [trial[axis] if n is None else n for axis, n in enumerate(tensor.shape)]
    if np.dtype(tensor.dtype.as_numpy_dtype).kind == "O":  # The second trial has more words.
        return np.full(shape, b"a " * other, object)
    return np.zeros(shape, tensor.dtype.as_numpy_dtype)
