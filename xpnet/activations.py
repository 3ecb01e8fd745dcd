"""Activation functions. Any function from an array to an array can be one.

At a corner the gradient is PyTorch's: the left side's at 0, and 0 where a function turns flat.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from xpnet import ops
from xpnet._base.arguments import also_named, choose
from xpnet._base.porting import missing_from
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.shaping import checked_axes
from xpnet.ops import activation, sigmoid, softplus
from xpnet.ops.activation import (
    celu,
    elu,
    glu,
    hard_shrink,
    hard_sigmoid,
    hard_silu,
    hard_swish,
    hard_tanh,
    leaky_relu,
    log_sigmoid,
    relu6,
    selu,
    silu,
    soft_shrink,
    softsign,
    sparse_plus,
    sparse_sigmoid,
    sparsemax,
    squareplus,
    swish,
    tanh,
    tanh_shrink,
    threshold,
)
from xpnet.ops.arguments import Axes, Floats, op, xp

__all__ = [
    "celu",
    "elu",
    "exponential",
    "gelu",
    "get",
    "glu",
    "hard_shrink",
    "hard_sigmoid",
    "hard_silu",
    "hard_swish",
    "hard_tanh",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "mish",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "soft_shrink",
    "softmax",
    "softplus",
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

Activation: TypeAlias = Callable[[Array], Array]
ActivationLike: TypeAlias = str | Activation | None


def linear(x: Array) -> Array:
    """Return `x` as it is.

    Args:
        x: An array.
    """
    return x


@op
def relu(
    x: Floats, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Array:
    """Return `x` above `threshold`, up to `max_value`, or `negative_slope * (x - threshold)`.

    Args:
        negative_slope: The slope below `threshold`.
        max_value: The greatest result, or `None` for no limit.
        threshold: The input above which values pass unchanged.
    """
    return activation.rectified(x, negative_slope, max_value, threshold)


@op
def gelu(x: Floats, approximate: bool = False) -> Array:
    """Return `x` times the normal distribution function: Hendrycks and Gimpel (2016).

    Args:
        approximate: Whether to use the paper's formula with `tanh` in place of `erf`.
    """
    return activation.gelu(x, approximate)


@op
def mish(x: Floats) -> Array:
    """Return `x * tanh(softplus(x))`, from a single `exp`: Misra (2019)."""
    growth = xp.exp(xp.clip(x, max=20.0))
    excess = growth * (growth + 2)
    return x * (excess / (excess + 2))


@op
def exponential(x: Floats) -> Array:
    """Return `exp(x)`, for outputs that are counts or rates. It overflows above 88."""
    return xp.exp(x)


@op
def softmax(x: Floats, axis: Axes = -1) -> Array:
    """Return `exp(x)` scaled to sum to 1 along `axis`.

    Args:
        x: An array of logits.
        axis: The axis of the classes. A length of 1 is refused.
    """
    return ops.softmax(_at_least_two_units(x, axis), axis)


@op
def log_softmax(x: Floats, axis: Axes = -1) -> Array:
    """Return `log(softmax(x))`, exact even where the probability underflows.

    Args:
        x: An array of logits.
        axis: The axis of the classes. A length of 1 is refused.
    """
    return ops.log_softmax(_at_least_two_units(x, axis), axis)


def _at_least_two_units(x: Array, axis: Axes) -> Array:
    if all(x.shape[a] == 1 for a in checked_axes(axis, x.shape)):
        raise ShapeError(
            "softmax over one unit is always 1, so nothing can be learned. Use 'sigmoid' for a "
            "yes-or-no output, or one unit for each class."
        )
    return x


_UNNAMED = "get", "threshold"  # That one needs further arguments.
_NAMED: dict[str, Activation] = {name: globals()[name] for name in __all__ if name not in _UNNAMED}

if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())


@also_named(activation="identifier")
def get(identifier: ActivationLike) -> Activation:
    """Return the function for a name. `None` means linear.

    Args:
        identifier: The name of a function in this module, or `None`. A function is returned as it
            is.
    """
    if identifier is None:
        return linear
    if isinstance(identifier, type):
        raise TypeError(f"An activation is a name or a function, not the class {identifier!r}.")
    return identifier if callable(identifier) else choose(identifier, _NAMED, "activation")


def serialize(activation: ActivationLike) -> Any:
    """Return the name of one of these functions, for a config. Any other is returned as it is.

    Args:
        activation: A function or a name.
    """
    function = get(activation)
    return next((name for name, each in _NAMED.items() if each is function), function)


def deserialize(
    config: ActivationLike, custom_objects: Mapping[Any, Any] | None = None
) -> Activation:
    """Return the function that `serialize` was given.

    Args:
        config: What `serialize` returned.
        custom_objects: Your own functions by name.
    """
    return get((custom_objects or {}).get(config, config))
