"""The activations that `xpnet.ops` and `xpnet.activations` share."""

from __future__ import annotations

import math

from xpnet.backends import Array, dtype_of
from xpnet.errors import ShapeError
from xpnet.ops.arguments import Floats, array, counting, op, xp
from xpnet.ops.functions import erf, relu, sigmoid, softplus

__all__ = [
    "celu",
    "elu",
    "gelu",
    "glu",
    "hard_shrink",
    "hard_sigmoid",
    "hard_silu",
    "hard_swish",
    "hard_tanh",
    "leaky_relu",
    "log_sigmoid",
    "relu6",
    "selu",
    "silu",
    "soft_shrink",
    "softsign",
    "sparse_plus",
    "sparse_sigmoid",
    "sparsemax",
    "squareplus",
    "swish",
    "tanh",
    "tanh_shrink",
    "threshold",
]


def rectified(
    x: Array, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Array:
    """Compute `activations.relu`."""
    if negative_slope or threshold:
        below = negative_slope * (x - threshold if threshold else x)
        y = xp.where(x > threshold, x, below)
    else:
        y = relu(x)
    return y if max_value is None else xp.where(y >= max_value, xp.full_like(y, max_value), y)


@op
def tanh(x: Floats) -> Array:
    """Return the hyperbolic tangent of `x`."""
    return xp.tanh(x)


@op
def leaky_relu(x: Floats, negative_slope: float = 0.2) -> Array:
    """Return `x` above 0, and `negative_slope * x` below.

    Args:
        negative_slope: The slope below 0.
    """
    return rectified(x, negative_slope)


@op
def relu6(x: Floats) -> Array:
    """Return `x` held between 0 and 6."""
    return rectified(x, max_value=6.0)


@op
def elu(x: Floats, alpha: float = 1.0) -> Array:
    """Return `x` above 0, and `alpha * (exp(x) - 1)` below: Clevert and others (2015).

    Args:
        alpha: The result approaches `-alpha` for very negative inputs.
    """
    # The side that is not chosen must stay finite too, or its gradient is 0 * inf.
    return xp.where(x > 0, x, alpha * xp.expm1(xp.where(x > 0, xp.zeros_like(x), x)))


@op
def selu(x: Floats) -> Array:
    """Return the scaled `elu` of Klambauer and others (2017). It goes with "lecun_normal"."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@op
def silu(x: Floats) -> Array:
    """Return `x * sigmoid(x)`, also called swish."""
    return x * sigmoid(x)


@op
def softsign(x: Floats) -> Array:
    """Return `x / (1 + |x|)`."""
    return x / (1 + xp.abs(x))


@op
def hard_sigmoid(x: Floats) -> Array:
    """Return `x / 6 + 1 / 2` held between 0 and 1."""
    return relu6(x + 3) / 6


@op
def hard_silu(x: Floats) -> Array:
    """Return `x * hard_sigmoid(x)`, also called hard swish."""
    return x * hard_sigmoid(x)


@op
def gelu(x: Floats, approximate: bool = True) -> Array:
    """Return `x` times the normal distribution function: Hendrycks and Gimpel (2016).

    Args:
        approximate: Whether to use the paper's formula with `tanh` in place of `erf`. As in Keras,
            it is the default here, and not in `activations.gelu`.
    """
    if approximate:
        near = xp.clip(x, -10.0, 10.0)  # Flat from there on, and its cube is finite.
        step = xp.tanh(math.sqrt(2 / math.pi) * near * (1 + 0.044715 * near * near))
    else:
        step = erf(x * math.sqrt(0.5))
    # Far to the left, `step` may miss -1 by a rounding error, which `x` would magnify.
    return xp.where(x < -6, xp.zeros_like(x), x * (0.5 + 0.5 * step))


@op
def celu(x: Floats, alpha: float = 1.0) -> Array:
    """Return `x` above 0, and `alpha * (exp(x / alpha) - 1)` below.

    Args:
        alpha: The result approaches `-alpha` for very negative inputs.
    """
    return alpha * elu(x / alpha)


@op
def glu(x: Floats, axis: int = -1) -> Array:
    """Return the first half of an axis times the `sigmoid` of the second."""
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise ShapeError(f"glu halves axis {axis}, whose length in {tuple(x.shape)} is odd.")
    x = xp.moveaxis(x, axis, -1)
    return xp.moveaxis(x[..., :half] * sigmoid(x[..., half:]), -1, axis)


@op
def hard_tanh(x: Floats) -> Array:
    """Return `x` held between -1 and 1."""
    return xp.clip(x, -1.0, 1.0)


@op
def log_sigmoid(x: Floats) -> Array:
    """Return `log(sigmoid(x))`, exact even where the sigmoid underflows."""
    return -softplus(-x)


@op
def hard_shrink(x: Floats, threshold: float = 0.5) -> Array:
    """Return 0 where `x` is near 0, and `x` elsewhere.

    Args:
        threshold: How near.
    """
    return xp.where(xp.abs(x) <= threshold, xp.zeros_like(x), x)


@op
def soft_shrink(x: Floats, threshold: float = 0.5) -> Array:
    """Return `x` moved towards 0, but not past it.

    Args:
        threshold: How far.
    """
    return x - xp.clip(x, -float(threshold), float(threshold))


@op
def tanh_shrink(x: Floats) -> Array:
    """Return `x - tanh(x)`."""
    return x - xp.tanh(x)


@op
def threshold(x: Floats, threshold: float, default_value: float) -> Array:
    """Return `x` where it is above a threshold.

    Args:
        threshold: The threshold.
        default_value: The result elsewhere.
    """
    return xp.where(x <= threshold, xp.full_like(x, default_value), x)


@op
def squareplus(x: Floats, b: float = 4) -> Array:
    """Return `(x + sqrt(x * x + b)) / 2`.

    Args:
        b: The greater it is, the smoother the corner.
    """
    return (x + xp.sqrt(x * x + b)) / 2


@op
def sparse_sigmoid(x: Floats) -> Array:
    """Return `(x + 1) / 2` held between 0 and 1."""
    return (hard_tanh(x) + 1) / 2


@op
def sparse_plus(x: Floats) -> Array:
    """Return 0 below -1, `x` above 1, and `(x + 1)**2 / 4` between."""
    return xp.where(x >= 1, x, sparse_sigmoid(x) ** 2)


@op
def sparsemax(x: Floats, axis: int = -1) -> Array:
    """Return the probabilities nearest to `x`, many of them 0: Martins and Astudillo (2016)."""
    totals = xp.cumulative_sum(xp.sort(x, axis=axis, descending=True), axis=axis)
    counts = array(counting(x.shape[axis], axis, x.ndim) + 1, dtype_of(x))
    return relu(x - xp.max((totals - 1) / counts, axis=axis, keepdims=True))


swish, hard_swish = silu, hard_silu
