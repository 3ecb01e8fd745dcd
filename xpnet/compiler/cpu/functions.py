"""Vectorised float32 `exp`, `log`, `tanh`, `erf`, `sin` and their relatives, within 4 ulp."""

import math
from collections.abc import Sequence

import numpy as np

from xpnet.compiler.cpu.vectors import INT32, Vector

_LN2_HIGH = 0.693359375  # Short enough for its product with any exponent to be exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # Adding this leaves the nearest integer in the low bits.
_BIAS = 127  # Of a float32's exponent.
# (expm1(r) - r) / r**2 for |r| up to log(2) / 2, a minimax fit, from the constant term up.
_EXPM1 = (0.49999997, 0.166665435, 0.0416672006, 0.00836659595, 0.00138825073)
LARGEST_ANGLE = 2.0**20  # For `sine`.
LARGEST_QUOTIENT = 2.0**28  # For `fmod`. Its product with a float32 is exact in float64.
_HALF_PI_HIGH = 1.5707963267341256  # 33 bits, so its product with any quadrant is exact.
_HALF_PI_LOW = 6.077100506506192e-11
_SQRT_HALF_BITS = 0x3F3504F3
# log(erfc(x)) / x on [0, 4], with the least largest relative error in erf(x), from the constant up.
_LOG_ERFC = (
    *(-1.12837917, -0.636619381, -0.102777837, 0.0191530846, 0.000160360886),
    *(-0.00166699451, 0.000632819781, -0.000117636705, 9.25577557e-06),
)


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x.lift(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _clamp(x: Vector, low: float, high: float) -> Vector:
    """NaN stays NaN."""
    x = (x < low).select(x.lift(low), x)
    return (x > high).select(x.lift(high), x)


def _split(x: Vector, bias: int) -> tuple[Vector, Vector]:
    """For `exp(x) = 2**n * (1 + p)`, return an integer whose low bits are `n + bias`, and `p`."""
    shifted = x * math.log2(math.e) + (_ROUNDER + bias)
    n = shifted - (_ROUNDER + bias)
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    # Loops of these wait for results more than they compute, so the terms are summed in pairs.
    square, (a, b, c, d, e) = r * r, _EXPM1
    p = r + square * (r * b + a + square * (r * d + c + square * e))
    return shifted.convert("bitcast", INT32), p


def _power_of_two(biased: Vector, like: Vector) -> Vector:
    return (biased << 23).convert("bitcast", like.dtype)


def exp(x: Vector) -> Vector:
    n, p = _split(_clamp(x, -104, 89), 2 * _BIAS)
    half = _power_of_two(n >> 1, x)  # 2**n itself may be out of range where the result is not.
    return (half * p + half) * _power_of_two(n - (n >> 1), x)


def expm1(x: Vector) -> Vector:
    n, p = _split(_clamp(x, -20, 89), _BIAS - 1)
    half_scale = _power_of_two(n, x)
    # Halving p would lose it near the smallest normal number.
    return half_scale.equals(0.5).select(p, (half_scale * p + (half_scale - 0.5)) * 2)


def tanh(x: Vector) -> Vector:
    size = x.intrinsic("fabs") * 2
    n, p = _split((size > 20).select(x.lift(20), size), _BIAS)
    grown = (scale := _power_of_two(n, x)) * p + (scale - 1)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log(x: Vector) -> Vector:
    # x = 2**n * m with m near 1, and log(m) = 2 atanh(s) for s = (m - 1) / (m + 1).
    bits = x.convert("bitcast", INT32)
    n = (bits - _SQRT_HALF_BITS) >> 23
    m = (bits - (n << 23)).convert("bitcast", x.dtype)
    s, exponent = (m - 1) / (m + 1), n.cast(x.dtype)
    rest = s * (s * s) * _polynomial(s * s, [2 / k for k in (3, 5, 7, 9)])
    result = exponent * _LN2_HIGH + (s * 2 + (rest + exponent * _LN2_LOW))
    special = x.equals(0).select(x.lift(-math.inf), (x < 0).select(x.lift(math.nan), x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Vector) -> Vector:
    # The ratio undoes the rounding of 1 + x.
    u = x + 1
    return (u.equals(1) | u.equals(math.inf)).select(x, log(u) * (x / (u - 1)))


def erf(x: Vector) -> Vector:
    size = x.intrinsic("fabs")
    size = (size > 4).select(x.lift(4), size)
    even, odd = (_polynomial(size * size, _LOG_ERFC[n::2]) for n in (0, 1))
    n, p = _split(size * (odd * size + even), _BIAS)
    return ((scale := _power_of_two(n, x)) * p + (scale - 1)).intrinsic("copysign", x)


def fmod(a: Vector, b: Vector) -> Vector:
    """Return C's `fmod` exactly, for quotients up to `LARGEST_QUOTIENT`."""
    x, y = a.cast(np.dtype("float64")), b.cast(np.dtype("float64"))
    rest = (x - (x / y).intrinsic("trunc") * y).cast(a.dtype)
    # An infinite b must not meet a quotient of 0.
    return (a.intrinsic("fabs") < b.intrinsic("fabs")).select(a, rest)


def sine(x: Vector, quarter_turns: int) -> Vector:
    """Return `sin(x + quarter_turns * pi / 2)`, for angles up to `LARGEST_ANGLE`."""
    shifted = x * (2 / math.pi) + _ROUNDER
    n = (shifted - _ROUNDER).cast(np.dtype("float64"))
    r = (x.cast(n.dtype) - n * _HALF_PI_HIGH - n * _HALF_PI_LOW).cast(x.dtype)
    sin, cos = (
        _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + odd) for k in range(6)])
        for odd in (1, 0)
    )
    quadrant = shifted.convert("bitcast", INT32) + quarter_turns
    value = (quadrant & 1).equals(0).select(r * sin, cos)
    return (quadrant & 2).equals(0).select(value, -value)
