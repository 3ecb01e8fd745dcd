"""Activation functions. Any function from an array to an array can be one."""

from collections.abc import Callable
from typing import TypeAlias

from xpnet import ops
from xpnet.arguments import choose
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.ops import relu, sigmoid

__all__ = ["get", "linear", "relu", "sigmoid", "softmax", "tanh"]

Activation: TypeAlias = Callable[[Array], Array]
ActivationLike: TypeAlias = str | Activation | None


def linear(x: Array) -> Array:
    """Return `x` as it is."""
    return x


def tanh(x: Array) -> Array:
    """Return the hyperbolic tangent of `x`."""
    return array_namespace(x).tanh(x)


def softmax(x: Array, axis: int = -1) -> Array:
    """Return `exp(x)` scaled to sum to 1 along `axis`."""
    if x.shape[axis] == 1:
        raise ShapeError(
            "softmax over one unit is always 1, so nothing can be learned. Use 'sigmoid' for a "
            "yes-or-no output, or one unit for each class."
        )
    return ops.softmax(x, axis)


_NAMED: dict[str, Activation] = {
    "linear": linear,
    "relu": relu,
    "sigmoid": sigmoid,
    "softmax": softmax,
    "tanh": tanh,
}


def get(activation: ActivationLike) -> Activation:
    """Return the function for a name. `None` means linear."""
    if activation is None:
        return linear
    if isinstance(activation, type):
        raise TypeError(f"An activation is a name or a function, not the class {activation!r}.")
    return activation if callable(activation) else choose(activation, _NAMED, "activation")
