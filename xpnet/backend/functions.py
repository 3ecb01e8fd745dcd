"""The functions that `tf.keras` scripts call as `K.mean` and the like, in terms of `ops`.

Only those are here whose name, defaults or results differ from those of `ops`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet import activations, ops, random
from xpnet.backends import Array
from xpnet.graph.variable import Variable
from xpnet.layers.merging import dot_by_row
from xpnet.ops.glossary import documented

_LEAST_SQUARE = 1e-12


@documented
def int_shape(x: Array) -> tuple[int | None, ...]:
    """Return the shape as a tuple, with `None` for a symbol's free axes."""
    return tuple(x.shape)


@documented
def count_params(x: Array) -> int:
    """Return the number of elements."""
    return math.prod(x.shape)


@documented
def get_value(x: Any) -> Any:
    """Return the value as a NumPy array. A number stays as it is."""
    return x if isinstance(x, int | float) else ops.convert_to_numpy(x)[()]


@documented
def set_value(x: Variable, value: Any) -> None:
    """Assign to a Variable.

    Args:
        value: Its new value.
    """
    if not isinstance(x, Variable):
        raise TypeError(
            f"set_value needs a Variable, not a {type(x).__name__}. To set an optimizer's rate, "
            "write optimizer.learning_rate = value."
        )
    x.assign(value)


@documented
def variable(value: Any, dtype: Any = None, name: str | None = None) -> Variable:
    """Make a Variable, by default of float32.

    Args:
        value: Its first value.
        name: Its name.
    """
    named: dict[str, Any] = {"name": name} if name else {}
    return Variable(constant(value, dtype), dtype=dtype or "float32", **named)


@documented
def constant(value: Any, dtype: Any = None, shape: Sequence[int] | None = None) -> Array:
    """Make an array, by default of float32.

    Args:
        value: The elements, or one number for them all.
    """
    x = ops.convert_to_tensor(value, dtype or "float32")
    return x if shape is None else (ops.reshape if x.ndim else ops.broadcast_to)(x, shape)


@documented
def cast_to_floatx(x: Any) -> Array:
    """Convert to float32."""
    return ops.cast(x, "float32")


@documented
def sqrt(x: Array) -> Array:
    """Return the square root, and 0 for a negative number."""
    return ops.sqrt(ops.maximum(x, 0.0))


@documented
def pow(x: Array, a: Array) -> Array:
    """Raise `x` to the power `a`."""
    return ops.power(x, a)


@documented
def clip(x: Array, min_value: Any, max_value: Any) -> Array:
    """Limit each element.

    Args:
        min_value: The least value, or `None`.
        max_value: The greatest value, or `None`. Where the two cross, `min_value` holds.
    """
    x = x if max_value is None else ops.minimum(x, max_value)
    return x if min_value is None else ops.maximum(x, min_value)


@documented
def relu(
    x: Array, alpha: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Array:
    """Apply `activations.relu`.

    Args:
        alpha: The slope below the threshold.
        max_value: The greatest result.
        threshold: Where the slope changes.
    """
    return activations.relu(x, alpha, max_value, threshold)


@documented
def switch(condition: Array, then_expression: Any, else_expression: Any) -> Array:
    """Choose between two arrays. The condition runs along their first axes.

    Args:
        then_expression: An array, or a function that returns one, for where the condition holds.
        else_expression: The same, for elsewhere.
    """
    yes, no = (each() if callable(each) else each for each in (then_expression, else_expression))
    condition = ops.cast(condition, "bool")
    for _ in range(len(np.shape(yes)) - len(condition.shape)):
        condition = ops.expand_dims(condition, -1)
    return ops.where(condition, yes, no)


@documented
def argmax(x: Array, axis: int = -1) -> Array:
    """Return the index of the greatest element along an axis."""
    return ops.argmax(x, axis)


@documented
def argmin(x: Array, axis: int = -1) -> Array:
    """Return the index of the least element along an axis."""
    return ops.argmin(x, axis)


@documented
def cumsum(x: Array, axis: int = 0) -> Array:
    """Return the running sums along an axis."""
    return ops.cumsum(x, axis)


@documented
def cumprod(x: Array, axis: int = 0) -> Array:
    """Return the running products along an axis."""
    return ops.cumprod(x, axis)


@documented
def l2_normalize(x: Array, axis: int | None = None) -> Array:
    """Divide by the length along an axis."""
    return x * ops.rsqrt(ops.maximum(ops.sum(ops.square(x), axis, True), _LEAST_SQUARE))


@documented
def reshape(x: Array, shape: Sequence[int]) -> Array:
    """Give the elements another shape."""
    return ops.reshape(x, shape)


@documented
def flatten(x: Array) -> Array:
    """Return all elements as one vector."""
    return ops.reshape(x, (-1,))


@documented
def batch_flatten(x: Array) -> Array:
    """Return each row as one vector."""
    return ops.reshape(x, (-1, math.prod(x.shape[1:])))


@documented
def expand_dims(x: Array, axis: int = -1) -> Array:
    """Add an axis of length 1."""
    return ops.expand_dims(x, axis)


@documented
def concatenate(tensors: Sequence[Array], axis: int = -1) -> Array:
    """Join arrays along an axis.

    Args:
        tensors: A list of arrays.
    """
    return ops.concatenate(tensors, axis)


@documented
def permute_dimensions(x: Array, pattern: Sequence[int]) -> Array:
    """Reorder the axes.

    Args:
        pattern: The old axes, in their new order.
    """
    return ops.transpose(x, pattern)


@documented
def reverse(x: Array, axes: int | Sequence[int]) -> Array:
    """Reverse the order of the elements.

    Args:
        axes: One axis to do so along, or several.
    """
    return ops.flip(x, axes)


@documented
def repeat(x: Array, n: int) -> Array:
    """Turn `(batch, features)` into `(batch, n, features)`.

    Args:
        n: The number of copies.
    """
    return ops.repeat(ops.expand_dims(x, 1), n, 1)


@documented
def repeat_elements(x: Array, rep: int, axis: int) -> Array:
    """Repeat each element along an axis.

    Args:
        rep: The number of copies.
    """
    return ops.repeat(x, rep, axis)


@documented
def gather(reference: Array, indices: Array) -> Array:
    """Pick rows.

    Args:
        reference: The array to pick from.
    """
    return ops.take(reference, indices, 0)


@documented
def batch_dot(x: Array, y: Array, axes: int | Sequence[int] | None = None) -> Array:
    """Multiply each row of `x` with that of `y`, and sum along an axis of each.

    Args:
        axes: Those axes. By default the last of `x`, and the last but one of `y` unless that is
            the batch.
    """
    axes = (-1, max(y.ndim - 2, 1)) if axes is None else axes
    first, second = (axes, axes) if isinstance(axes, int) else axes
    if 0 in (range(x.ndim)[first], range(y.ndim)[second]):
        raise ValueError(f"axes={axes} names the batch's axis, which batch_dot keeps.")
    return dot_by_row(x, y, first, second)


@documented
def random_normal(
    shape: Any, mean: float = 0.0, stddev: float = 1.0, dtype: Any = None, seed: int | None = None
) -> Array:
    """Draw from a normal distribution.

    Args:
        mean: Its mean.
        stddev: Its standard deviation.
        seed: Only `None`: see `random_uniform`.
    """
    return random.normal(shape, mean, stddev, dtype, _no_seed(seed))


@documented
def random_uniform(
    shape: Any, minval: float = 0.0, maxval: float = 1.0, dtype: Any = None, seed: int | None = None
) -> Array:
    """Draw evenly from a range.

    Args:
        minval: Its start.
        maxval: Its end.
        seed: Only `None`. In TensorFlow an integer starts a stream of draws, while in
            `xpnet.random` it gives the same draws each time.
    """
    return random.uniform(shape, minval, maxval, dtype, _no_seed(seed))


def _no_seed(seed: int | None) -> Any:
    if seed is not None:
        raise ValueError(
            f"Leave seed={seed!r} out and call xpnet.seed, or pass a SeedGenerator to a function "
            "of xpnet.random."
        )
    return seed
