"""The tracing namespace's circular and hyperbolic functions, beyond the primitives."""

import math
from collections.abc import Callable
from typing import Any

from xpnet.backends import Array
from xpnet.graph.creation import floating
from xpnet.graph.elementwise import (
    abs,
    cos,
    exp,
    expm1,
    isinf,
    log,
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
    # exp(x) overflows a little before sinh(x) does, so this is 2 sinh(x / 2) cosh(x / 2). Each term
    # halves x itself, or the gradient by that half would overflow.
    return (expm1(x / 2) - expm1(x / -2)) / 2 * (exp(x / 2) + exp(x / -2))


def cosh(x: Array, /) -> Array:
    return exp(x / 2) / 2 * exp(x / 2) + exp(x / -2) / 2 * exp(x / -2)  # As in `sinh`.


def atanh(x: Array, /) -> Array:
    return (log1p(x) - log1p(-floating(x))) / 2


def asinh(x: Array, /) -> Array:
    x = floating(x)
    size = where(x < 0, -x, x)  # Unlike abs, this has a gradient at 0.
    y = _log_of_twice_if_large(size, lambda s: log1p(s + s * (s / (1 + sqrt(1 + s * s)))))
    return where(x < 0, -y, y)


def acosh(x: Array, /) -> Array:
    return _log_of_twice_if_large(floating(x), lambda s: log1p(s - 1 + sqrt(s - 1) * sqrt(s + 1)))


def _log_of_twice_if_large(x: Array, formula: Callable[[Array], Array]) -> Array:
    """Keep large values from a formula that would overflow on its way to `log(2 * x)`."""
    large = x > 2.0**30
    return where(large, log(where(large, x, 2)) + math.log(2), formula(where(large, 2, x)))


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
