"""Sums, extremes and statistics along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpnet._base.arguments import choose
from xpnet.backends import Array, dtype_of
from xpnet.graph.shaping import checked_axes
from xpnet.ops.arguments import Axes, DType, Floats, array, floats, named, op, promote, xp
from xpnet.ops.creation import cast
from xpnet.ops.elementwise import maximum, minimum, where
from xpnet.ops.shaping import along, expand_dims, moveaxis, ravel, reshape, stack

Reduction = Callable[..., Array]

_BETWEEN: dict[str, Callable[[float], float]] = {
    "linear": float,
    "lower": math.floor,
    "higher": math.ceil,
    "midpoint": lambda place: (math.floor(place) + math.ceil(place)) / 2,
    "nearest": round,
}


def _reduction(name: str, result: str, of: Callable[[Any], Array] = floats) -> Reduction:
    def function(x: Any, axis: Axes = None, keepdims: bool = False) -> Array:
        y = getattr(xp, name)(of(x), axis=axis, keepdims=keepdims)
        return array(y, "int32") if name.startswith("arg") else y

    return named(name, f"Return {result}.", function)


def _extreme(name: str, pick: Callable[[Any, Any], Array]) -> Reduction:
    def function(
        x: Array, axis: Axes = None, keepdims: bool = False, initial: float | None = None
    ) -> Array:
        if initial is not None and 0 in (x.shape[a] for a in checked_axes(axis, x.shape)):
            return xp.full_like(sum(x, axis, keepdims), initial, dtype=x.dtype)
        y = getattr(xp, name)(x, axis=axis, keepdims=keepdims)
        return y if initial is None else pick(y, cast(initial, dtype_of(x)))

    return named(name, f"Return the {name}imum. Equal ones share the gradient.", function)


def _without_nan(reduce: Reduction, neutral: float) -> Reduction:
    def function(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
        if dtype_of(x).kind != "f":
            return reduce(x, axis, keepdims)
        y = reduce(where(x != x, neutral, x), axis, keepdims)
        return where(all(x != x, axis, keepdims), math.nan, y) if math.isinf(neutral) else y

    name = reduce.__name__
    return named(f"nan{name}", f"Return `{name}`, leaving NaN out.", function)


def _widened(x: Array, axis: Axes = (), dtype: DType = None) -> Array:
    """Give booleans and small integers room to be added up: 64 bits, if 32 might not do."""
    if dtype is not None or (old := dtype_of(x)).kind == "f" or old.itemsize >= 4:
        return x if dtype is None else cast(x, dtype)
    terms = math.prod(x.shape[a] for a in checked_axes(axis, x.shape))
    return cast(x, "int32" if old.kind == "b" or terms * 256**old.itemsize < 2**31 else "int64")


@op
def sum(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return the sum."""
    x = _widened(x, axis)
    options = {} if dtype_of(x).kind == "f" else {"dtype": x.dtype}
    return xp.sum(x, axis=axis, keepdims=keepdims, **options)


@op
def prod(x: Array, axis: Axes = None, keepdims: bool = False, dtype: DType = None) -> Array:
    """Return the product."""
    x = _widened(x, dtype=dtype)
    return xp.prod(x, axis=axis, keepdims=keepdims, dtype=x.dtype)


all = _reduction("all", "whether all elements are true", lambda x: array(x, "bool"))
any = _reduction("any", "whether any element is true", lambda x: array(x, "bool"))
mean = _reduction("mean", "the mean")
var = _reduction("var", "the variance: the mean of the squared distances from the mean")
std = _reduction("std", "the square root of `var`")
argmax = _reduction("argmax", "the index of the first maximum", lambda x: _widened(array(x)))
argmin = _reduction("argmin", "the index of the first minimum", lambda x: _widened(array(x)))
max = amax = _extreme("max", maximum)
min = amin = _extreme("min", minimum)
nansum = _without_nan(sum, 0)
nanprod = _without_nan(prod, 1)
nanmax = _without_nan(max, -math.inf)
nanmin = _without_nan(min, math.inf)


@op
def nanmean(x: Floats, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return `mean`, leaving NaN out."""
    return nansum(x, axis, keepdims) / sum(cast(x == x, dtype_of(x)), axis, keepdims)


@op
def nanvar(x: Floats, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return `var`, leaving NaN out."""
    deviation = where(x == x, x - nanmean(x, axis, True), 0)
    return sum(deviation**2, axis, keepdims) / sum(cast(x == x, dtype_of(x)), axis, keepdims)


@op
def nanstd(x: Floats, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return `std`, leaving NaN out."""
    return xp.sqrt(nanvar(x, axis, keepdims))


@op
def ptp(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return the maximum less the minimum."""
    return max(x, axis, keepdims) - min(x, axis, keepdims)


@op
def count_nonzero(x: Array, axis: Axes = None) -> Array:
    """Count the elements that are not 0."""
    return sum(cast(x, "bool"), axis)


@op
def average(x: Floats, axis: Axes = None, weights: Floats | None = None) -> Array:
    """Return the weighted mean.

    Args:
        weights: An array of the shape of `x`, or a vector as long as the axis.
    """
    if weights is None:
        return mean(x, axis)
    x, weights = promote(x, weights)
    if weights.ndim == 1 and isinstance(axis, int):
        weights = reshape(weights, (-1, *[1] * (x.ndim - 1 - axis % x.ndim)))
    return sum(x * weights, axis) / sum(xp.broadcast_to(weights, x.shape), axis)


@op
def cumsum(x: Array, axis: int | None = None, dtype: DType = None) -> Array:
    """Return the running sum. Without an `axis`, `x` is flattened."""
    x = _widened(ravel(x) if axis is None else x, axis, dtype)
    return xp.cumulative_sum(x, axis=axis or 0, dtype=x.dtype)


@op
def cumprod(x: Array, axis: int | None = None, dtype: DType = None) -> Array:
    """Return the running product. Without an `axis`, `x` is flattened."""
    x = _widened(ravel(x) if axis is None else x, dtype=dtype)
    return xp.cumulative_prod(x, axis=axis or 0, dtype=x.dtype)


@op
def diff(a: Array, n: int = 1, axis: int = -1) -> Array:
    """Return the differences between neighbours.

    Args:
        n: How often to take them.
    """
    return xp.diff(a, n=n, axis=axis)


@op
def trapezoid(y: Floats, x: Floats | None = None, dx: float = 1.0, axis: int = -1) -> Array:
    """Integrate by the trapezoidal rule.

    Args:
        y: The function's values.
        x: Where they were taken: a vector, or an array like `y`.
        dx: The distance between them, if `x` is not given.
    """
    y = moveaxis(y, axis, -1)
    widths = dx if x is None else diff(x if x.ndim == 1 else moveaxis(x, axis, -1))
    return sum((y[..., 1:] + y[..., :-1]) * widths, -1) / 2


@op
def quantile(
    x: Floats, q: float, axis: Axes = None, method: str = "linear", keepdims: bool = False
) -> Array:
    """Return the value that a share `q` of the elements are below.

    Args:
        q: A number from 0 to 1. A list of them gives a new first axis.
    """
    if isinstance(q, tuple):
        return stack([quantile(x, each, axis, method, keepdims) for each in q])
    if not 0 <= q <= 1:
        raise ValueError(f"A quantile lies between 0 and 1, and a percentile up to 100, not {q}.")
    axes = checked_axes(axis, x.shape)
    rows = moveaxis(x, axes, tuple(range(-len(axes), 0)))
    count = math.prod(x.shape[a] for a in axes)
    ordered = xp.sort(reshape(rows, (*rows.shape[: x.ndim - len(axes)], count)), axis=-1)
    place = choose(method, _BETWEEN, "method")(q * (count - 1))
    low, high = (along(ordered, -1, end(place)) for end in (math.floor, math.ceil))
    y = low * (1 - place % 1) + high * (place % 1) if place % 1 else low
    y = where(any(x != x, axes), np.nan, y)
    return expand_dims(y, axes) if keepdims else y


@op
def percentile(
    x: Floats, q: float, axis: Axes = None, method: str = "linear", keepdims: bool = False
) -> Array:
    """Return the value that `q` percent of the elements are below.

    Args:
        q: A number from 0 to 100. A list of them gives a new first axis.
    """
    return quantile(x, np.divide(q, 100).tolist(), axis, method, keepdims)


@op
def median(x: Floats, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return the middle value, or the mean of the two in the middle."""
    return quantile(x, 0.5, axis, keepdims=keepdims)
