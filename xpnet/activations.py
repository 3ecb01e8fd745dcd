"""Activation functions. Any function from an array to an array can be one.

At a corner the gradient is PyTorch's: the left side's at 0, and 0 where a function turns flat.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from xpnet import ops
from xpnet._base.arguments import choose
from xpnet.backends import Array
from xpnet.backends.cupy_arrays import on_gpu_of_arguments
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.ops import sigmoid, softplus
from xpnet.ops.dispatch import floating

__all__ = [
    "elu",
    "exponential",
    "gelu",
    "get",
    "hard_sigmoid",
    "hard_silu",
    "hard_swish",
    "leaky_relu",
    "linear",
    "log_softmax",
    "mish",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softsign",
    "swish",
    "tanh",
]

Activation: TypeAlias = Callable[[Array], Array]
ActivationLike: TypeAlias = str | Activation | None


def linear(x: Array) -> Array:
    """Return `x` as it is.

    Args:
        x: An array.
    """
    return x


@on_gpu_of_arguments
def tanh(x: Array) -> Array:
    """Return the hyperbolic tangent of `x`.

    Args:
        x: An array.
    """
    x = floating(x)
    return array_namespace(x).tanh(x)


@on_gpu_of_arguments
def relu(
    x: Array, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Array:
    """Return `x` above `threshold`, up to `max_value`, or `negative_slope * (x - threshold)`.

    Args:
        x: An array.
        negative_slope: The slope below `threshold`.
        max_value: The greatest result, or `None` for no limit.
        threshold: The input above which values pass unchanged.
    """
    if negative_slope or threshold:
        x = floating(x)
        below = negative_slope * (x - threshold if threshold else x)
        y = array_namespace(x).where(x > threshold, x, below)
    else:
        y = ops.relu(x)
    xp = array_namespace(y)
    return y if max_value is None else xp.where(y >= max_value, xp.full_like(y, max_value), y)


def leaky_relu(x: Array, negative_slope: float = 0.2) -> Array:
    """Return `x` above 0, and `negative_slope * x` below.

    Args:
        x: An array.
        negative_slope: The slope below 0.
    """
    return relu(x, negative_slope)


def relu6(x: Array) -> Array:
    """Return `x` held between 0 and 6.

    Args:
        x: An array.
    """
    return relu(x, max_value=6.0)


@on_gpu_of_arguments
def elu(x: Array, alpha: float = 1.0) -> Array:
    """Return `x` above 0, and `alpha * (exp(x) - 1)` below: Clevert and others (2015).

    Args:
        x: An array.
        alpha: The result approaches `-alpha` for very negative inputs.
    """
    x = floating(x)
    xp = array_namespace(x)
    # The side that is not chosen must stay finite too, or its gradient is 0 * inf.
    return xp.where(x > 0, x, alpha * xp.expm1(xp.where(x > 0, xp.zeros_like(x), x)))


@on_gpu_of_arguments
def selu(x: Array) -> Array:
    """Return the scaled `elu` of Klambauer and others (2017). It goes with "lecun_normal".

    Args:
        x: An array.
    """
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@on_gpu_of_arguments
def gelu(x: Array, approximate: bool = False) -> Array:
    """Return `x` times the normal distribution function: Hendrycks and Gimpel (2016).

    Args:
        x: An array.
        approximate: Whether to use the paper's formula with `tanh` in place of `erf`.
    """
    x = floating(x)
    xp = array_namespace(x)
    if approximate:
        near = xp.clip(x, -10.0, 10.0)  # Flat from there on, and its cube is finite.
        step = xp.tanh(math.sqrt(2 / math.pi) * near * (1 + 0.044715 * near * near))
    else:
        step = ops.erf(x * math.sqrt(0.5))
    # Far to the left, `step` may miss -1 by a rounding error, which `x` would magnify.
    return xp.where(x < -6, xp.zeros_like(x), x * (0.5 + 0.5 * step))


@on_gpu_of_arguments
def silu(x: Array) -> Array:
    """Return `x * sigmoid(x)`, also called swish.

    Args:
        x: An array.
    """
    x = floating(x)
    return x * sigmoid(x)


@on_gpu_of_arguments
def mish(x: Array) -> Array:
    """Return `x * tanh(softplus(x))`, from a single `exp`: Misra (2019).

    Args:
        x: An array.
    """
    x = floating(x)
    xp = array_namespace(x)
    growth = xp.exp(xp.clip(x, max=20.0))
    excess = growth * (growth + 2)
    return x * (excess / (excess + 2))


@on_gpu_of_arguments
def softsign(x: Array) -> Array:
    """Return `x / (1 + |x|)`.

    Args:
        x: An array.
    """
    x = floating(x)
    return x / (1 + array_namespace(x).abs(x))


@on_gpu_of_arguments
def hard_sigmoid(x: Array) -> Array:
    """Return `x / 6 + 1 / 2` held between 0 and 1.

    Args:
        x: An array.
    """
    return relu6(floating(x) + 3) / 6


@on_gpu_of_arguments
def hard_silu(x: Array) -> Array:
    """Return `x * hard_sigmoid(x)`, also called hard swish.

    Args:
        x: An array.
    """
    return floating(x) * hard_sigmoid(x)


@on_gpu_of_arguments
def exponential(x: Array) -> Array:
    """Return `exp(x)`, for outputs that are counts or rates. It overflows above 88.

    Args:
        x: An array.
    """
    x = floating(x)
    return array_namespace(x).exp(x)


@on_gpu_of_arguments
def softmax(x: Array, axis: int = -1) -> Array:
    """Return `exp(x)` scaled to sum to 1 along `axis`.

    Args:
        x: An array of logits.
        axis: The axis of the classes. A length of 1 is refused.
    """
    return ops.softmax(_at_least_two_units(x, axis), axis)


@on_gpu_of_arguments
def log_softmax(x: Array, axis: int = -1) -> Array:
    """Return `log(softmax(x))`, exact even where the probability underflows.

    Args:
        x: An array of logits.
        axis: The axis of the classes. A length of 1 is refused.
    """
    return ops.log_softmax(_at_least_two_units(x, axis), axis)


def _at_least_two_units(x: Array, axis: int) -> Array:
    x = floating(x)
    if x.shape[axis] == 1:
        raise ShapeError(
            "softmax over one unit is always 1, so nothing can be learned. Use 'sigmoid' for a "
            "yes-or-no output, or one unit for each class."
        )
    return x


swish, hard_swish = silu, hard_silu
_NAMED: dict[str, Activation] = {name: globals()[name] for name in __all__ if name != "get"}


def get(activation: ActivationLike) -> Activation:
    """Return the function for a name. `None` means linear.

    Args:
        activation: The name of a function in this module, or `None`. A function is returned as it
            is.
    """
    if activation is None:
        return linear
    if isinstance(activation, type):
        raise TypeError(f"An activation is a name or a function, not the class {activation!r}.")
    return activation if callable(activation) else choose(activation, _NAMED, "activation")
