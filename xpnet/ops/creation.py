"""Making arrays, converting them, and asking what they are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet.backends import Array, dtype_of, is_array, to_numpy
from xpnet.graph import recording
from xpnet.graph.creation import as_shape, result_type
from xpnet.graph.tracer import Tracer
from xpnet.graph.tracing import leaves
from xpnet.graph.variable import value_of
from xpnet.ops import arguments
from xpnet.ops.arguments import DType, Floats, as_dtype, counting, op, promote, xp
from xpnet.ops.elementwise import clip, where
from xpnet.ops.glossary import documented

Lengths = int | Sequence[int]


@op
def convert_to_tensor(
    x: Any, dtype: DType = None, sparse: bool | None = None, ragged: bool | None = None
) -> Array:
    """Return `x` as an array. Without a `dtype`, floats become float32. Text stays in NumPy."""
    if isinstance(next(iter(leaves(x)), None), str) and dtype in (None, "string", str):
        return np.asarray(x, object)
    if dtype is not None:
        return arguments.array(x, as_dtype(dtype))
    x = arguments.array(x)
    return arguments.array(x, "float32") if dtype_of(x) == np.float64 else x


@op
def array(x: Any, dtype: DType = None) -> Array:
    """Return a copy of `x` as an array. Without a `dtype`, floats become float32."""
    return copy(convert_to_tensor(x, dtype))


@op
def copy(x: Array) -> Array:
    """Return a copy of `x`."""
    return xp.asarray(x, copy=True)


@op
def cast(x: Any, dtype: DType) -> Array:
    """Return `x` in another dtype. Floats are cut towards 0 to give integers."""
    return arguments.array(x, as_dtype(dtype))


@op
def saturate_cast(x: Array, dtype: DType) -> Array:
    """Return `x` in another dtype, holding its values within what that dtype has."""
    old, new = dtype_of(x), as_dtype(dtype)
    if "b" in (old.kind, new.kind):
        return cast(x, new)
    limits: list[Any] = [np.finfo(t) if t.kind == "f" else np.iinfo(t) for t in (old, new)]
    low, high = max(int(each.min) for each in limits), min(int(each.max) for each in limits)
    bounds = np.array([low, high], old)
    if int(bounds[1]) > high:  # 2**31 - 1 is no float32.
        bounds[1] = np.nextafter(bounds[1], bounds[0])
    return cast(clip(x, *bounds), new)


@documented
def convert_to_numpy(x: Any) -> np.ndarray[Any, Any]:
    """Return a copy of `x` as a NumPy array."""
    x = value_of(x)
    return np.array(x if isinstance(x, Tracer) else to_numpy(x))


@documented
def is_tensor(x: Any) -> bool:
    """Tell whether `x` is an array of any library, real or traced."""
    return is_array(x)


def _described(x: Any) -> Any:
    return x if hasattr(x, "shape") and hasattr(x, "dtype") else convert_to_tensor(x)


@documented
def shape(x: Any) -> tuple[Any, ...]:
    """Return the lengths of the axes as a tuple of integers. A symbol's may be `None`."""
    return tuple(_described(x).shape)


@documented
def ndim(x: Any) -> int:
    """Return the number of axes."""
    return len(shape(x))


@documented
def size(x: Any) -> Any:
    """Return the number of elements, or `None` for a symbol with an open length."""
    return None if any(length is None for length in shape(x)) else math.prod(shape(x))


@documented
def dtype(x: Any) -> str:
    """Return the name of the dtype, such as "float32"."""
    return str(as_dtype(_described(x).dtype).name)


@op
def full(shape: Lengths, fill_value: Any, dtype: DType = None) -> Array:
    """Return an array that is filled with one value, by default in float32."""
    filled = xp.broadcast_to(cast(fill_value, as_dtype(dtype)), as_shape(shape))
    return xp.asarray(filled, copy=True)


@op
def zeros(shape: Lengths, dtype: DType = None) -> Array:
    """Return an array of zeros, by default in float32."""
    return full(shape, 0, dtype)


@op
def ones(shape: Lengths, dtype: DType = None) -> Array:
    """Return an array of ones, by default in float32."""
    return full(shape, 1, dtype)


@op
def full_like(x: Array, fill_value: Any, dtype: DType = None) -> Array:
    """Return an array of the shape and dtype of `x` that is filled with one value."""
    return full(x.shape, fill_value, as_dtype(dtype, dtype_of(x)))


@op
def zeros_like(x: Array, dtype: DType = None) -> Array:
    """Return zeros in the shape and dtype of `x`."""
    return full_like(x, 0, dtype)


@op
def ones_like(x: Array, dtype: DType = None) -> Array:
    """Return ones in the shape and dtype of `x`."""
    return full_like(x, 1, dtype)


empty, empty_like = zeros, zeros_like


@op
def arange(
    start: float, stop: float | None = None, step: float | None = None, dtype: DType = None
) -> Array:
    """Return the numbers from `start` up to, but not including, `stop`.

    Args:
        start: The first number. Given alone, it is `stop`, and the first is 0.
        stop: Where to end.
        step: The distance between two numbers, by default 1.
    """
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    if step == 0:
        raise ValueError("arange needs a step other than 0.")
    dtype = as_dtype(dtype, result_type(start, stop, step))
    if recording.current() is not None:  # The length may be that of a batch.
        return xp.arange(start, stop, step, dtype=dtype)
    return cast(np.arange(start, stop, step), dtype)


@op
def linspace(
    start: Floats,
    stop: Floats,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType = None,
    axis: int = 0,
) -> Array:
    """Return `num` evenly spaced numbers.

    Args:
        retstep: Whether to return the distance between two of them too.
    """
    start, stop = xp.broadcast_arrays(*promote(start, stop))
    gaps, rank = max(num - endpoint, 1), start.ndim + 1
    place = cast(counting(num, 0, rank), dtype_of(start))
    step = (stop - start) / gaps
    values = xp.moveaxis(where(place == gaps, stop, start + place * step), 0, axis)
    dtype = as_dtype(dtype, dtype_of(values))
    values = cast(values if dtype.kind == "f" else xp.floor(values), dtype)
    return (values, step) if retstep else values


@op
def logspace(
    start: Floats,
    stop: Floats,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10,
    dtype: DType = None,
    axis: int = 0,
) -> Array:
    """Return `base ** linspace(start, stop, num)`.

    Args:
        base: The number to raise.
    """
    values = float(base) ** linspace(start, stop, num, endpoint, axis=axis)
    return cast(values, as_dtype(dtype, dtype_of(values)))


@op
def eye(N: int, M: int | None = None, k: int = 0, dtype: DType = None) -> Array:
    """Return a matrix with ones on a diagonal, and zeros elsewhere."""
    return cast(counting(N, 0, 2) + k == counting(N if M is None else M), as_dtype(dtype))


@op
def identity(n: int, dtype: DType = None) -> Array:
    """Return an identity matrix.

    Args:
        n: The number of rows and of columns.
    """
    return eye(n, dtype=dtype)


@op
def tri(N: int, M: int | None = None, k: int = 0, dtype: DType = None) -> Array:
    """Return a matrix with ones on and below a diagonal, and zeros above."""
    return cast(counting(N, 0, 2) + k >= counting(N if M is None else M), as_dtype(dtype))
