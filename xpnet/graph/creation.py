"""The tracing namespace's dtypes, and its functions that make arrays.

`device` is accepted and has no effect: a graph runs wherever its backend is.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet.backends import Array, dtype_of, is_array, to_numpy
from xpnet.errors import ShapeError, TraceError
from xpnet.graph import recording
from xpnet.graph.nodes import DType
from xpnet.graph.primitives import Primitive, Shape
from xpnet.graph.symbolic import SymbolicNumber, as_length, plain
from xpnet.graph.tracer import Tracer, emit

FLOAT, INDEX, BOOL = np.dtype("float32"), np.dtype("int32"), np.dtype("bool")


def checked_dtype(dtype: Any) -> DType:
    """Return `dtype` if graphs can hold it."""
    checked: DType = np.dtype(dtype)
    checked = checked if checked.isnative else checked.newbyteorder("=")
    if checked.kind not in "biu" and checked not in (np.float32, np.float64):
        raise TraceError(
            f"Arrays of dtype {checked} cannot be computed with. Convert them to float32, float64, "
            "an integer type or bool first."
        )
    return checked


def as_shape(shape: Any) -> Shape:
    """Spell a length, or a sequence of lengths, as a tuple."""
    several = isinstance(shape, Sequence) or (is_array(shape) and shape.ndim > 0)
    if several and any(length is None for length in shape):
        raise TypeError(
            f"{tuple(shape)} holds None where an integer is needed. To reshape a symbol, write -1 "
            "for the batch. To make an array of its length, do so in a layer's `call`."
        )
    return tuple(map(as_length, shape if several else (shape,)))


def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: Any = None) -> Tracer:
    """Bring a value into the trace. Python numbers default to float32 and int32."""
    if type(obj) is SymbolicNumber:
        return _symbolic(obj, dtype)
    if not isinstance(obj, Tracer):
        if hasattr(obj, "assign") and hasattr(obj, "trainable"):
            return asarray(obj.value, dtype=dtype)  # A Variable.
        if isinstance(obj, list | tuple) and any(isinstance(item, Tracer) for item in obj):
            raise TraceError("A list of traced arrays is not an array. Join them with xp.stack.")
        host = to_numpy(obj)
        default = dtype_of(host)
        if not is_array(obj):
            default = {"f": FLOAT, "i": INDEX}.get(host.dtype.kind, default)
            host = obj  # NumPy refuses a Python integer that does not fit.
        with np.errstate(over="ignore"):
            host = np.array(host, checked_dtype(default if dtype is None else dtype), order="C")
        return emit(Primitive.CONSTANT, (), host.shape, host.dtype, host)
    if dtype is None or obj.dtype == dtype:
        return obj
    return emit(Primitive.CAST, [obj], obj.shape, checked_dtype(dtype))


def _symbolic(number: SymbolicNumber, dtype: Any) -> Tracer:
    """Make a number that changes with each call an input of the graph."""
    state = recording.current()
    if state is None or state.tape is not number.tape:
        return asarray(plain(number), dtype=dtype)
    dtype = asarray(number.example, dtype=dtype).dtype
    if (key := (number.slot, dtype)) not in (inputs := number.tape.inputs):
        inputs[key] = emit(Primitive.INPUT, (), (), dtype).node
    return Tracer(inputs[key], state)


def astype(x: Array, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tracer:
    return asarray(asarray(x), dtype=dtype)


def floating(x: Array) -> Tracer:
    """Return floats as they are, and anything else as float32."""
    tracer = asarray(x)
    return tracer if tracer.dtype.kind == "f" else astype(tracer, FLOAT)


def result_type(*items: Any) -> DType:
    """Promote as the standard does. Where it is silent, a float dtype wins over any integer."""
    numbers = [item for item in items if item.__class__ in (bool, int, float)]
    dtypes = [
        dtype_of(item) if is_array(item) else np.dtype(item)
        for item in items
        # NumPy's float64 scalars, such as np.sqrt(2), must not drag float32 arrays along.
        if not isinstance(item, int | float)
    ]
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    if floats:
        return np.result_type(*floats)
    if any(isinstance(item, float) for item in items):
        return FLOAT
    if all(dtype == BOOL for dtype in dtypes) and any(
        number.__class__ is int for number in numbers
    ):
        return INDEX
    return np.result_type(BOOL, *dtypes)


def can_cast(from_: Any, to: Any, /) -> bool:
    return np.can_cast(result_type(from_), to)


def finfo(type: Any, /) -> Any:
    return np.finfo(result_type(type))


def iinfo(type: Any, /) -> Any:
    return np.iinfo(result_type(type))


def broadcast_to(x: Array, /, shape: Sequence[int]) -> Tracer:
    x, shape = asarray(x), as_shape(shape)
    aligned = (1,) * (len(shape) - x.ndim) + x.shape
    if len(aligned) != len(shape) or any(
        n not in (1, m) or m < 0 for n, m in zip(aligned, shape, strict=True)
    ):
        raise ShapeError(f"An array of shape {x.shape} cannot be broadcast to {shape}.")
    if aligned != x.shape:
        x = emit(Primitive.RESHAPE, [x], aligned, x.dtype)
    return x if aligned == shape else emit(Primitive.BROADCAST, [x], shape, x.dtype)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, length in enumerate(shape, -len(shape)):
            if result[axis] == 1:
                result[axis] = length
            elif length != 1 and length != result[axis]:
                raise ShapeError(
                    f"Shapes {' and '.join(map(str, shapes))} do not broadcast: counting from the "
                    "last axis, lengths must be equal or 1."
                )
    return tuple(result)


def has_shape(x: Tracer, shape: Shape) -> bool:
    """Compare ranks first, so that a padded batch's rows are compared with no unrelated length."""
    return x.ndim == len(shape) and x.shape == shape


def broadcast_arrays(*arrays: Array) -> tuple[Tracer, ...]:
    tracers = [asarray(array) for array in arrays]
    shape = broadcast_shapes(*(tracer.shape for tracer in tracers))
    if tracers and (watched := tracers[0].state.broadcasts) is not None:
        watched.append([tracer.node for tracer in tracers])
    return tuple(x if has_shape(x, shape) else broadcast_to(x, shape) for x in tracers)


def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tracer:
    return broadcast_to(asarray(fill_value, dtype=dtype), as_shape(shape))


def zeros(shape: Any, *, dtype: Any = None, device: Any = None) -> Tracer:
    return full(shape, 0.0, dtype=dtype)


def ones(shape: Any, *, dtype: Any = None, device: Any = None) -> Tracer:
    return full(shape, 1.0, dtype=dtype)


def full_like(x: Array, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tracer:
    return full(tuple(x.shape), fill_value, dtype=dtype_of(x) if dtype is None else dtype)


def zeros_like(x: Array, /, *, dtype: Any = None, device: Any = None) -> Tracer:
    return full_like(x, 0, dtype=dtype)


def ones_like(x: Array, /, *, dtype: Any = None, device: Any = None) -> Tracer:
    return full_like(x, 1, dtype=dtype)


empty, empty_like = zeros, zeros_like


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: Any = None,
    device: Any = None,
) -> Tracer:
    if stop is None:
        start, stop = 0, start
    counting = (start, step) == (0, 1)
    length = stop if counting and isinstance(stop, int) else math.ceil((stop - start) / step)
    if length > 2**31:
        raise ShapeError(
            f"Traced code counts at most 2**31 positions, not {length}. Split the array."
        )
    values: Array = emit(Primitive.IOTA, (), [max(0, length)], INDEX)
    dtype = result_type(start, stop, step) if dtype is None else dtype
    if not counting:
        values = astype(values, result_type(dtype, INDEX, start, step)) * step + start
    return astype(values, dtype)


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> Tracer:
    return asarray(np.linspace(start, stop, num, endpoint), dtype=FLOAT if dtype is None else dtype)


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None
) -> Tracer:
    diagonal = arange(n_rows)[:, None] + k == arange(n_rows if n_cols is None else n_cols)
    return astype(diagonal, FLOAT if dtype is None else dtype)
