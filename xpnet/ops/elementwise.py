"""Functions that work on each element alone. Most are rows of a table over the Array API."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpnet.backends import Array, dtype_of
from xpnet.errors import TraceError
from xpnet.graph import recording
from xpnet.ops.arguments import Floats, Operand, array, floats, named, op, promote, xp

Unary = Callable[[Any], Array]
Binary = Callable[[Any, Any], Array]


def _unary(name: str, result: str, how: str | Unary = "", of: Unary = floats) -> Unary:
    """Make a function from the Array API's of the name `how`, or else of the same name."""

    def function(x: Any) -> Array:
        return (how if callable(how) else getattr(xp, how or name))(of(x))

    return named(name, f"Return {result}.", function)


def _binary(name: str, result: str, how: str | Binary = "", of: Unary = array) -> Binary:
    def function(x1: Operand, x2: Operand) -> Array:
        return (how if callable(how) else getattr(xp, how or name))(of(x1), of(x2))

    return named(name, f"Return {result}.", function)


def _bitwise(name: str, operator: str) -> Binary:
    def function(x: Operand, y: Operand) -> Array:
        return getattr(xp, name)(x, y)

    return named(name, f"Return `x {operator} y`.", function)


def _flags(x: Any) -> Array:
    return array(x, "bool")


def _numbers(x: Any) -> Array:
    x = array(x)
    return array(x, "int32") if dtype_of(x).kind == "b" else x


def _cbrt(x: Array) -> Array:
    return xp.sign(x) * xp.abs(x) ** (1 / 3)


def _sinc(x: Array) -> Array:
    angle = math.pi * where(x == 0, 1, x)
    return where(x == 0, 1, xp.sin(angle) / angle)


def _divide_no_nan(x1: Array, x2: Array) -> Array:
    return where(x2 == 0, 0, x1 / where(x2 == 0, 1, x2))


def _fmod(x1: Array, x2: Array) -> Array:
    rest = xp.remainder(xp.abs(x1), xp.abs(x2))
    return xp.where(x1 < 0, -rest, rest)


def _lgamma(x: Array) -> Array:
    """Step up by 8, to where Stirling's series is accurate, and reflect what is below 0."""
    negative = x < 0
    z = xp.where(negative, 1 - x, x)
    near = z < 8
    small = where(near, z, 1)
    steps = math.prod(small + n for n in range(8))
    z = xp.where(near, z + 8, z)
    series: Array = 0.0
    for term in (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        series = term + series / (z * z)
    y = (z - 0.5) * (xp.log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series / z
    y = y - where(near, xp.log(steps), 0)
    turn = where(negative, x - xp.round(x), 0.5)
    return xp.where(negative, math.log(math.pi) - xp.log(xp.abs(xp.sin(math.pi * turn))) - y, y)


abs = absolute = _unary("abs", "the absolute value of `x`", of=array)
fabs = _unary("fabs", "the absolute value of `x`, as floats", "abs")
negative = _unary("negative", "`-x`", of=array)
sign = _unary("sign", "-1, 0 or 1, by the sign of `x`", of=array)
signbit = _unary("signbit", "where the sign of `x` is minus, as it is for -0.0")
square = _unary("square", "`x * x`", of=_numbers)
sqrt = _unary("sqrt", "the square root of `x`")
rsqrt = _unary("rsqrt", "`1 / sqrt(x)`", lambda x: 1 / xp.sqrt(x))
cbrt = _unary("cbrt", "the cube root of `x`", _cbrt)
reciprocal = _unary("reciprocal", "`1 / x`", lambda x: 1 / x)
exp = _unary("exp", "e to the power of `x`")
exp2 = _unary("exp2", "2 to the power of `x`", lambda x: 2.0**x)
expm1 = _unary("expm1", "`exp(x) - 1`, accurate also near 0")
log = _unary("log", "the natural logarithm of `x`")
log2 = _unary("log2", "the logarithm of `x` to base 2")
log10 = _unary("log10", "the logarithm of `x` to base 10")
log1p = _unary("log1p", "`log(1 + x)`, accurate also near 0")
lgamma = _unary("lgamma", "the logarithm of the gamma function's absolute value", _lgamma)
sin = _unary("sin", "the sine of `x`")
cos = _unary("cos", "the cosine of `x`")
tan = _unary("tan", "the tangent of `x`")
sinc = _unary("sinc", "`sin(pi x) / (pi x)`, which is 1 at 0", _sinc)
sinh = _unary("sinh", "the hyperbolic sine of `x`")
cosh = _unary("cosh", "the hyperbolic cosine of `x`")
arcsin = _unary("arcsin", "the inverse sine of `x`", "asin")
arccos = _unary("arccos", "the inverse cosine of `x`", "acos")
arctan = _unary("arctan", "the inverse tangent of `x`", "atan")
arcsinh = _unary("arcsinh", "the inverse hyperbolic sine of `x`", "asinh")
arccosh = _unary("arccosh", "the inverse hyperbolic cosine of `x`", "acosh")
arctanh = _unary("arctanh", "the inverse hyperbolic tangent of `x`", "atanh")
deg2rad = _unary("deg2rad", "degrees in radians", lambda x: x * (math.pi / 180))
rad2deg = _unary("rad2deg", "radians in degrees", lambda x: x * (180 / math.pi))
floor = _unary("floor", "`x` rounded down, as floats")
ceil = _unary("ceil", "`x` rounded up, as floats")
trunc = _unary("trunc", "`x` rounded towards 0", of=array)
isnan = _unary("isnan", "where `x` is NaN")
isinf = _unary("isinf", "where `x` is plus or minus infinity")
isfinite = _unary("isfinite", "where `x` is neither infinite nor NaN")
isposinf = _unary("isposinf", "where `x` is plus infinity", lambda x: x == math.inf)
isneginf = _unary("isneginf", "where `x` is minus infinity", lambda x: x == -math.inf)
logical_not = _unary("logical_not", "where `x` is false or 0", of=_flags)
bitwise_invert = bitwise_not = _unary("bitwise_invert", "`~x`", of=array)

add = _binary("add", "`x1 + x2`")
subtract = _binary("subtract", "`x1 - x2`")
multiply = _binary("multiply", "`x1 * x2`")
divide = true_divide = _binary("divide", "`x1 / x2`", of=floats)
divide_no_nan = _binary("divide_no_nan", "`x1 / x2`, or 0 where `x2` is", _divide_no_nan, floats)
floor_divide = _binary("floor_divide", "`x1 // x2`", of=_numbers)
mod = _binary("mod", "`x1 % x2`, which has the sign of `x2`", "remainder", _numbers)
fmod = _binary("fmod", "the remainder of `x1 / x2` that has the sign of `x1`", _fmod, _numbers)
maximum = _binary("maximum", "the greater of `x1` and `x2`, or NaN if either is")
minimum = _binary("minimum", "the lesser of `x1` and `x2`, or NaN if either is")
fmax = _binary("fmax", "`maximum`, ignoring NaN", lambda a, b: where((a > b) | (b != b), a, b))
fmin = _binary("fmin", "`minimum`, ignoring NaN", lambda a, b: where((a < b) | (b != b), a, b))
arctan2 = _binary("arctan2", "the angle of the point `(x2, x1)`", "atan2", floats)
hypot = _binary("hypot", "`sqrt(x1**2 + x2**2)`, without overflow", of=floats)
copysign = _binary("copysign", "`x1` with the sign of `x2`", of=floats)
logaddexp = _binary("logaddexp", "`log(exp(x1) + exp(x2))`, without overflow", of=floats)
logaddexp2 = _binary(
    "logaddexp2",
    "`log2(2**x1 + 2**x2)`, without overflow",
    lambda a, b: xp.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    floats,
)
heaviside = _binary(
    "heaviside",
    "0 where `x1` is negative, 1 where it is positive, and `x2` where it is 0",
    lambda a, b: where(a == 0, b, where(a < 0, 0, xp.sign(a))),
    floats,
)
equal = _binary("equal", "`x1 == x2`")
not_equal = _binary("not_equal", "`x1 != x2`")
less = _binary("less", "`x1 < x2`", of=_numbers)
less_equal = _binary("less_equal", "`x1 <= x2`", of=_numbers)
greater = _binary("greater", "`x1 > x2`", of=_numbers)
greater_equal = _binary("greater_equal", "`x1 >= x2`", of=_numbers)
logical_and = _binary("logical_and", "where both `x1` and `x2` are true", of=_flags)
logical_or = _binary("logical_or", "where `x1` or `x2` is true", of=_flags)
logical_xor = _binary("logical_xor", "where exactly one of `x1` and `x2` is true", of=_flags)
bitwise_and = _bitwise("bitwise_and", "&")
bitwise_or = _bitwise("bitwise_or", "|")
bitwise_xor = _bitwise("bitwise_xor", "^")
bitwise_left_shift = left_shift = _bitwise("bitwise_left_shift", "<<")
bitwise_right_shift = right_shift = _bitwise("bitwise_right_shift", ">>")


@op
def power(x1: Any, x2: Any) -> Array:
    """Return `x1 ** x2`."""
    base, exponent = promote(x1, x2)
    base = floats(base) if isinstance(x2, int) and x2 < 0 else base
    # A trace multiplies out a small power, if it is given the number.
    return _numbers(base) ** (x2 if isinstance(x2, int | float) else _numbers(exponent))


@op
def where(condition: Array, x1: Operand | None = None, x2: Operand | None = None) -> Array:
    """Return `x1` where `condition` holds, and `x2` elsewhere. Without them, return `nonzero`."""
    if x1 is None and x2 is None:
        return nonzero(condition)
    if x1 is None or x2 is None:
        raise ValueError("where takes both x1 and x2, or neither.")
    return xp.where(_flags(condition), x1, x2)


@op
def nonzero(x: Array) -> tuple[Array, ...]:
    """Return the indices, along each axis, of the elements that are not 0. It cannot be traced."""
    if recording.current() is not None:
        raise TraceError(
            "How many elements are not 0 depends on values, so this cannot be traced. Write "
            "ops.where(condition, x, 0) instead."
        )
    return tuple(array(indices, "int32") for indices in xp.nonzero(x))


@op
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    """Return the choice whose condition is the first to hold.

    Args:
        condlist: A list of boolean arrays.
        choicelist: An array for each of them.
        default: The result where none holds.
    """
    *choices, result = promote(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = where(condition, choice, result)
    return result


@op
def clip(x: Operand, x_min: Operand | None, x_max: Operand | None) -> Array:
    """Return `x` held between two bounds. A value on a bound keeps its whole gradient.

    Args:
        x_min: The least result, or `None`.
        x_max: The greatest result, or `None`.
    """
    x = _numbers(x)
    if x_min is not None:
        x = xp.where((x < x_min) | (x_min != x_min), x_min, x)
    return x if x_max is None else xp.where((x > x_max) | (x_max != x_max), x_max, x)


@op
def round(x: Array, decimals: int = 0) -> Array:
    """Return `x` rounded, with halves going to the even neighbour.

    Args:
        decimals: How many digits to keep after the point. With -1, tens are kept.
    """
    if dtype_of(x).kind != "f" and decimals >= 0:
        return x
    if not decimals:
        return xp.round(x)
    wide = x if dtype_of(x).kind == "f" else array(x, "float64")
    return array(xp.round(wide * 10.0**decimals) / 10.0**decimals, dtype_of(x))


@op
def nan_to_num(
    x: Array, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Array:
    """Replace NaN and infinities with numbers.

    Args:
        nan: What replaces NaN.
        posinf: What replaces plus infinity. By default it is the dtype's greatest number.
        neginf: What replaces minus infinity. By default it is the dtype's least number.
    """
    if dtype_of(x).kind != "f":
        return x
    greatest = float(np.finfo(dtype_of(x)).max)
    y = where(x == math.inf, greatest if posinf is None else posinf, x)
    y = where(x == -math.inf, -greatest if neginf is None else neginf, y)
    return where(xp.isnan(x), nan, y)


@op
def isclose(
    x1: Floats, x2: Floats, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    """Return where `abs(x1 - x2) <= atol + rtol * abs(x2)`."""
    x1, x2 = promote(x1, x2)
    close = (x1 == x2) | (xp.isfinite(x2) & (xp.abs(x1 - x2) <= atol + rtol * xp.abs(x2)))
    return close | (xp.isnan(x1) & xp.isnan(x2)) if equal_nan else close


@op
def allclose(
    x1: Floats, x2: Floats, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    """Tell whether `isclose` holds everywhere."""
    return xp.all(isclose(x1, x2, rtol, atol, equal_nan))
