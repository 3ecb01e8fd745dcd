"""The tracing namespace's elementwise functions."""

import functools
import math
from collections.abc import Callable
from typing import Any

from xpnet.backends import Array, is_array
from xpnet.errors import TraceError
from xpnet.graph.creation import (
    BOOL,
    FLOAT,
    asarray,
    astype,
    broadcast_arrays,
    ones_like,
    result_type,
    zeros_like,
)
from xpnet.graph.primitives import COMPARISONS, Primitive
from xpnet.graph.tracer import Tracer, emit

_KIND_NAMES = {"iuf": "numbers", "iu": "integers", "biu": "integers or booleans"}


def promote(*values: Any) -> list[Tracer]:
    """Bring values to their common dtype."""
    values = tuple(v if isinstance(v, int | float) or is_array(v) else asarray(v) for v in values)
    dtype = result_type(*values)
    return [asarray(value, dtype=dtype) for value in values]


def elementwise(op: Primitive, kinds: str = "iuf") -> Callable[..., Array]:
    """Make the function that records `op` on operands whose dtype is of one of these kinds."""

    def record(*values: Any) -> Tracer:
        operands = promote(*values)
        dtype = operands[0].dtype
        if kinds == "f" and dtype.kind != "f":
            dtype = FLOAT
        if dtype.kind not in kinds:
            raise TraceError(
                f"{op.name.lower()} needs {_KIND_NAMES[kinds]}, not {dtype}. "
                "Convert with xp.astype(x, dtype)."
            )
        stretched = broadcast_arrays(*(astype(operand, dtype) for operand in operands))
        return emit(op, stretched, stretched[0].shape, BOOL if op in COMPARISONS else dtype)

    return record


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
    base, _ = promote(x1, x2)
    if isinstance(x2, int | float):
        if x2 == 0.5:
            return sqrt(base)
        if x2 in range(5 if base.dtype.kind == "f" else 64):
            return functools.reduce(multiply, [base] * int(x2)) if x2 else ones_like(base)
    return elementwise(Primitive.POW, "f")(x1, x2)


def floor(x: Array, /) -> Array:
    x = asarray(x)
    return elementwise(Primitive.FLOOR)(x) if x.dtype.kind == "f" else x


def floor_divide(x1: Any, x2: Any, /) -> Array:
    x1, x2 = promote(x1, x2)
    return floor(x1 / x2) if x1.dtype.kind == "f" else elementwise(Primitive.FLOOR_DIVIDE)(x1, x2)


def remainder(x1: Any, x2: Any, /) -> Array:
    return x1 - floor_divide(x1, x2) * x2


def ceil(x: Array, /) -> Array:
    return -floor(negative(x))


def trunc(x: Array, /) -> Array:
    return where(less(x, 0), ceil(x), floor(x))


def round(x: Array, /) -> Array:
    below = floor(x)
    if below.dtype.kind != "f":
        return below
    excess = x - below
    return where((excess > 0.5) | ((excess == 0.5) & (below % 2 == 1)), below + 1, below)


def clip(x: Array, /, min: Any = None, max: Any = None) -> Array:
    """As in PyTorch, a value on a bound keeps its whole gradient."""
    x = asarray(x)
    if min is not None:
        x = where(less(x, min), min, x)
    if max is not None:
        x = where(less(max, x), max, x)
    return x


def sign(x: Array, /) -> Array:
    x = elementwise(Primitive.STOP_GRADIENT)(x)
    return where(x > 0, 1, x if x.dtype.kind == "u" else where(x < 0, -1, x))


def positive(x: Array, /) -> Array:
    return asarray(x)


def square(x: Array, /) -> Array:
    return multiply(x, x)


def reciprocal(x: Array, /) -> Array:
    return divide(1.0, x)


def hypot(x1: Any, x2: Any, /) -> Array:
    scale = elementwise(Primitive.STOP_GRADIENT)(maximum(abs(x1), abs(x2)))
    scale = where((scale > 0) & isfinite(scale), scale, 1)
    return scale * sqrt(square(x1 / scale) + square(x2 / scale))


def log2(x: Array, /) -> Array:
    return log(x) / math.log(2)


def log10(x: Array, /) -> Array:
    return log(x) / math.log(10)


def logaddexp(x1: Any, x2: Any, /) -> Array:
    larger = maximum(x1, x2)
    return larger + log1p(exp(where(isinf(larger), 0, minimum(x1, x2) - larger)))


def tan(x: Array, /) -> Array:
    return sin(x) / cos(x)


def sinh(x: Array, /) -> Array:
    return (expm1(x) - expm1(negative(x))) / 2


def cosh(x: Array, /) -> Array:
    return (exp(x) + exp(negative(x))) / 2


def atanh(x: Array, /) -> Array:
    return (log1p(x) - log1p(negative(x))) / 2


def greater(x1: Any, x2: Any, /) -> Array:
    return less(x2, x1)


def greater_equal(x1: Any, x2: Any, /) -> Array:
    return less_equal(x2, x1)


def not_equal(x1: Any, x2: Any, /) -> Array:
    return logical_not(equal(x1, x2))


def isnan(x: Array, /) -> Array:
    return not_equal(x, x)


def isinf(x: Array, /) -> Array:
    return equal(abs(x), math.inf)


def isfinite(x: Array, /) -> Array:
    return less(abs(x), math.inf)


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
