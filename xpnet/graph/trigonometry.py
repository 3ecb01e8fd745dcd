"""The tracing namespace's circular and hyperbolic functions, beyond the primitives."""

import math
from typing import Any

from xpnet.backends import Array
from xpnet.graph.creation import floating
from xpnet.graph.elementwise import (
    abs,
    cos,
    exp,
    expm1,
    hypot,
    isinf,
    log1p,
    promote,
    signbit,
    sin,
    sqrt,
    where,
)


def tan(x: Array, /) -> Array:
    return sin(x) / cos(x)


def sinh(x: Array, /) -> Array:
    return (expm1(x) - expm1(-floating(x))) / 2


def cosh(x: Array, /) -> Array:
    return (exp(x) + exp(-floating(x))) / 2


def atanh(x: Array, /) -> Array:
    return (log1p(x) - log1p(-floating(x))) / 2


def asinh(x: Array, /) -> Array:
    x = floating(x)
    size = where(x < 0, -x, x)  # Unlike abs, this has a gradient at 0.
    y = log1p(size + size * (size / (1 + hypot(1, size))))
    return where(isinf(x), x, where(x < 0, -y, y))


def acosh(x: Array, /) -> Array:
    x = floating(x)
    return log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))


def atan2(x1: Any, x2: Any, /) -> Array:
    y, x = promote(x1, x2, to_float=True)
    both_infinite = isinf(x) & isinf(y)
    y, x = (where(both_infinite, where(v < 0, -1, 1), v) for v in (y, x))
    steep = abs(y) > abs(x)
    rise, run = where(steep, x, y), where(steep, y, x)
    angle = _atan_to_one(rise / where(run == 0, 1, run))
    half_turn = where(signbit(y), -math.pi, promote(math.pi, y)[0])
    return where(steep, half_turn / 2 - angle, where(signbit(x), half_turn + angle, angle))


def _atan_to_one(t: Array) -> Array:
    """Halve the angle twice, which leaves a tangent below 0.2, and sum Taylor's series."""
    for _ in range(2):
        t = t / (1 + sqrt(1 + t * t))
    square = t * t
    total: Array = 0.0
    for n in reversed(range(6 if t.dtype.itemsize == 4 else 12)):
        total = 4 / (2 * n + 1) - square * total
    return t * total


def atan(x: Array, /) -> Array:
    return atan2(floating(x), 1)


def asin(x: Array, /) -> Array:
    return atan2(x, _other_side(floating(x)))


def acos(x: Array, /) -> Array:
    return atan2(_other_side(floating(x)), x)


def _other_side(x: Array) -> Array:
    return sqrt((1 - x) * (1 + x))
