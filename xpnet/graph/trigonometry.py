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
    x = floating(x)
    small = abs(x) < 1
    near, far = where(small, x, 0), where(small, 1, x)
    return where(small, (expm1(near) - expm1(-near)) / 2, _half_exp(far) - _half_exp(-far))


def cosh(x: Array, /) -> Array:
    return _half_exp(floating(x)) + _half_exp(-floating(x))


def _half_exp(x: Array) -> Array:
    """Return `exp(x) / 2`, also where `exp(x)` overflows. With one `x / 2` the gradient would."""
    return exp(x / 2) / 2 * exp(x / 2)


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
