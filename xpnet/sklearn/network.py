"""The estimators' network and losses, for NumPy arrays and tracers alike."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xpnet import ops
from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace

Function = Callable[[Array], Array]


def _identity(x: Array) -> Array:
    return x


HIDDEN: dict[str, Function] = {
    "identity": _identity,
    "logistic": ops.sigmoid,
    "tanh": lambda x: array_namespace(x).tanh(x),
    "relu": ops.relu,
}


class Ending(NamedTuple):
    """An output activation, and the loss of each unit given the target and the logit."""

    activation: Function
    loss: Callable[[Array, Array], Array]


def _poisson(y: Array, z: Array) -> Array:
    xp = array_namespace(z)
    return y * (xp.log(xp.where(y > 0, y, xp.ones_like(y))) - z - 1) + xp.exp(z)


ENDINGS = {
    "softmax": Ending(ops.softmax, lambda y, z: -y * ops.log_softmax(z)),
    "logistic": Ending(ops.sigmoid, lambda y, z: ops.softplus(z) - y * z),
    "identity": Ending(_identity, lambda y, z: 0.5 * (z - y) * (z - y)),
    "exp": Ending(lambda z: array_namespace(z).exp(z), _poisson),
}


def logits(x: Array, weights: Sequence[Array], hidden: Function) -> Array:
    """Run the layers. `weights` holds each one's kernel and then its bias."""
    for i in range(0, len(weights), 2):
        x = (hidden(x) if i else x) @ weights[i] + weights[i + 1]
    return x
