"""The tracing namespace's elementwise functions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpnet.backends import Array, is_array
from xpnet.errors import TraceError
from xpnet.graph.creation import (
    BOOL,
    INDEX,
    asarray,
    astype,
    broadcast_arrays,
    floating,
    ones_like,
    result_type,
    zeros_like,
)
from xpnet.graph.primitives import COMPARISONS, Primitive
from xpnet.graph.symbolic import SymbolicNumber
from xpnet.graph.tracer import Tracer, emit

_ON_BOOLEANS = {Primitive.ADD: Primitive.BITWISE_OR, Primitive.MULTIPLY: Primitive.BITWISE_AND}
_KIND_NAMES = {"iuf": "numbers", "iu": "integers", "biu": "integers or booleans"}


def promote(*values: Any, to_float: bool = False) -> list[Tracer]:
    """Bring values to their common dtype, or if `to_float` and that is no float, to float32."""
    values = tuple(v if isinstance(v, int | float) or is_array(v) else asarray(v) for v in values)
    dtype = result_type(*values, 0.0) if to_float else result_type(*values)
    return [asarray(value, dtype=dtype) for value in values]


def elementwise(op: Primitive, kinds: str = "iuf") -> Callable[..., Array]:
    """Make the function that records `op` on operands whose dtype is of one of these kinds."""

    def record(*values: Any) -> Tracer:
        if op in COMPARISONS:
            values = tuple(_comparable(value, values) for value in values)
        operands = promote(*values, to_float=kinds == "f")
        dtype = operands[0].dtype
        actual = _ON_BOOLEANS.get(op, op) if dtype == BOOL else op
        if actual is op and dtype.kind not in kinds:
            raise TraceError(
                f"{op.name.lower()} needs {_KIND_NAMES[kinds]}, not {dtype}. "
                "Convert with xp.astype(x, dtype)."
            )
        stretched = broadcast_arrays(*operands)
        return emit(actual, stretched, stretched[0].shape, BOOL if op in COMPARISONS else dtype)

    return record


def _comparable(value: Any, values: tuple[Any, ...]) -> Any:
    """Widen a Python integer that the other side's dtype cannot hold: `uint8_labels == -1`."""
    if value.__class__ is not int or (dtype := result_type(*values)).kind not in "iu":
        return value
    if np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        return value
    return np.asarray(value, INDEX if dtype.itemsize < 4 and value.bit_length() < 32 else np.int64)


negative = elementwise(Primitive.NEGATIVE)
abs = elementwise(Primitive.ABS)
sqrt = elementwise(Primitive.SQRT, "f")
exp = elementwise(Primitive.EXP, "f")
expm1 = elementwise(Primitive.EXPM1, "f")
log = elementwise(Primitive.LOG, "f")
log1p = elementwise(Primitive.LOG1P, "f")
tanh = elementwise(Primitive.TANH, "f")
sin = elementwise(Primitive.SIN, "f")
cos = elementwise(Primitive.COS, "f")
add = elementwise(Primitive.ADD)
subtract = elementwise(Primitive.SUBTRACT)
multiply = elementwise(Primitive.MULTIPLY)
divide = elementwise(Primitive.DIVIDE, "f")
maximum = elementwise(Primitive.MAXIMUM)
minimum = elementwise(Primitive.MINIMUM)
bitwise_and = elementwise(Primitive.BITWISE_AND, "biu")
bitwise_or = elementwise(Primitive.BITWISE_OR, "biu")
bitwise_xor = elementwise(Primitive.BITWISE_XOR, "biu")
bitwise_left_shift = elementwise(Primitive.BITWISE_LEFT_SHIFT, "iu")
bitwise_right_shift = elementwise(Primitive.BITWISE_RIGHT_SHIFT, "iu")
equal = elementwise(Primitive.EQUAL, "biuf")
less = elementwise(Primitive.LESS)
less_equal = elementwise(Primitive.LESS_EQUAL)


def where(condition: Array, x1: Any, x2: Any, /) -> Array:
    operands = broadcast_arrays(astype(condition, BOOL), *promote(x1, x2))
    return emit(Primitive.WHERE, operands, operands[1].shape, operands[1].dtype)


def pow(x1: Any, x2: Any, /) -> Array:
    base, exponent = promote(x1, x2)
    changes = type(x2) is SymbolicNumber and base.dtype.kind == "f"
    if isinstance(x2, int | float) and not changes:
        if x2 == 0.5:
            return sqrt(base)
        if x2 in range(5):
            return functools.reduce(multiply, [base] * int(x2)) if x2 else ones_like(base)
        if x2 < 0:
            base = floating(base)
    if base.dtype.kind == "f":
        return elementwise(Primitive.POW, "f")(base, x2)
    # Square and multiply. Past six bits of exponent, only the powers of 0, 1 and -1 fit any dtype.
    exponent = where((exponent < 0) | (exponent > 63), 64 + (exponent & 1), exponent)
    result = ones_like(base)
    for bit in range(7):
        result, base = where((exponent >> bit) & 1, result * base, result), base * base
    return result


def floor(x: Array, /) -> Array:
    x = asarray(x)
    return elementwise(Primitive.FLOOR)(x) if x.dtype.kind == "f" else x


def floor_divide(x1: Any, x2: Any, /) -> Array:
    x1, x2 = promote(x1, x2)
    if x1.dtype.kind != "f":
        return elementwise(Primitive.FLOOR_DIVIDE)(x1, x2)
    # As in Python, 1.0 // 0.1 is 9. The float 0.1 is a little too large, which x1 / x2 rounds away.
    rest, overshoots = _truncated_rest(x1, x2)
    quotient = (x1 - rest) / x2 - astype(overshoots, x1.dtype)
    whole = floor(quotient)
    whole = where(quotient - whole > 0.5, whole + 1, whole)
    return where(x2 == 0, floor(x1 / x2), whole)


def remainder(x1: Any, x2: Any, /) -> Array:
    x1, x2 = promote(x1, x2)
    if x1.dtype.kind != "f":
        return where(x2 == 0, 0, x1 - floor_divide(x1, x2) * x2)
    rest, overshoots = _truncated_rest(x1, x2)
    rest = where(overshoots, rest + x2, rest)
    return where(x2 < 0, -(0.0 - rest), rest + 0.0)  # Even a zero gets the sign of x2.


def _truncated_rest(x1: Array, x2: Array) -> tuple[Array, Array]:
    """Return what a quotient cut towards 0 leaves, and where that quotient is above the floor."""
    rest = elementwise(Primitive.FMOD, "f")(x1, x2)
    return rest, (rest != 0) & ((rest < 0) != (x2 < 0))


def ceil(x: Array, /) -> Array:
    return -floor(negative(x))


def trunc(x: Array, /) -> Array:
    return where(less(x, 0), ceil(x), floor(x))


def round(x: Array, /) -> Array:
    below = floor(x)
    if below.dtype.kind != "f":
        return below
    excess, odd = x - below, floor(below * 0.5) != below * 0.5
    return where((excess > 0.5) | ((excess == 0.5) & odd), below + 1, below)


def clip(x: Array, /, min: Any = None, max: Any = None) -> Array:
    """As in PyTorch, a value on a bound keeps its whole gradient."""
    x = asarray(x)
    if min is not None:
        x = where(less(x, min) | isnan(min) if is_array(min) else less(x, min), min, x)
    if max is not None:
        x = where(less(max, x) | isnan(max) if is_array(max) else less(max, x), max, x)
    return x


def sign(x: Array, /) -> Array:
    x = elementwise(Primitive.STOP_GRADIENT)(x)
    return where(x > 0, 1, x if x.dtype.kind == "u" else where(x < 0, -1, x))


def positive(x: Array, /) -> Array:
    return asarray(x)


real = conj = positive  # Graphs hold no complex numbers.


def square(x: Array, /) -> Array:
    return multiply(x, x)


def reciprocal(x: Array, /) -> Array:
    return divide(1.0, x)


def root_of_squares(total: Array) -> Array:
    """Return the square root of a sum of squares. As in PyTorch, the gradient at 0 is 0."""
    return where(total == 0, 0, sqrt(where(total == 0, 1, total)))


def hypot(x1: Any, x2: Any, /) -> Array:
    x1, x2 = promote(x1, x2, to_float=True)
    scale = elementwise(Primitive.STOP_GRADIENT)(maximum(abs(x1), abs(x2)))
    scale = where((scale > 0) & isfinite(scale), scale, 1)
    length = scale * root_of_squares(square(x1 / scale) + square(x2 / scale))
    return where(isinf(x1) | isinf(x2), math.inf, length)


def log2(x: Array, /) -> Array:
    return log(x) / math.log(2)


def log10(x: Array, /) -> Array:
    return log(x) / math.log(10)


def logaddexp(x1: Any, x2: Any, /) -> Array:
    x1, x2 = promote(x1, x2, to_float=True)
    first = x1 > x2  # Unlike maximum, this keeps the second derivative at a tie.
    larger, smaller = where(first, x1, x2), where(first, x2, x1)
    return larger + log1p(exp(where(isinf(smaller) & (larger == smaller), 0, smaller - larger)))


def signbit(x: Array, /) -> Array:
    return less(x, 0) | less(reciprocal(x), 0)  # The reciprocal of -0.0 is -inf.


def copysign(x1: Any, x2: Any, /) -> Array:
    size = abs(promote(x1, x2, to_float=True)[0])
    return where(signbit(x2), -size, size)


def greater(x1: Any, x2: Any, /) -> Array:
    return less(x2, x1)


def greater_equal(x1: Any, x2: Any, /) -> Array:
    return less_equal(x2, x1)


def not_equal(x1: Any, x2: Any, /) -> Array:
    return logical_not(equal(x1, x2))


def isnan(x: Array, /) -> Array:
    return not_equal(x, x)


def isinf(x: Array, /) -> Array:
    return equal(abs(floating(x)), math.inf)


def isfinite(x: Array, /) -> Array:
    return less(abs(floating(x)), math.inf)


def bitwise_invert(x: Array, /) -> Array:
    x = asarray(x)
    return bitwise_xor(x, True if x.dtype == BOOL else zeros_like(x) - 1)


def logical_not(x: Array, /) -> Array:
    return bitwise_invert(astype(x, BOOL))


def logical_and(x1: Any, x2: Any, /) -> Array:
    return bitwise_and(astype(x1, BOOL), astype(x2, BOOL))


def logical_or(x1: Any, x2: Any, /) -> Array:
    return bitwise_or(astype(x1, BOOL), astype(x2, BOOL))


def logical_xor(x1: Any, x2: Any, /) -> Array:
    return bitwise_xor(astype(x1, BOOL), astype(x2, BOOL))
