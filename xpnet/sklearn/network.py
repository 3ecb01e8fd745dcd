"""The estimators' network and losses: mostly xpnet's own, under scikit-learn's names."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xpnet import activations, losses, ops
from xpnet.activations import Activation
from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace

HIDDEN_ACTIVATIONS: dict[str, Activation] = {
    "identity": activations.linear,
    "logistic": ops.sigmoid,
    "tanh": activations.tanh,
    "relu": ops.relu,
}


class Output(NamedTuple):
    """An output activation, and the loss that goes with it.

    `loss` takes the targets and the logits. It returns a matrix whose rows sum to each row's loss.
    """

    activation: Activation
    loss: Callable[[Array, Array], Array]


def _categorical_crossentropy(y: Array, z: Array) -> Array:
    return losses.CategoricalCrossentropy(from_logits=True).call(y, z)[:, None]


def _binary_crossentropy(y: Array, z: Array) -> Array:
    """With no weight on either answer, one softplus does the work of `Crossentropy`'s two."""
    return ops.softplus(z) - y * z


def _half_squared_error(y: Array, z: Array) -> Array:
    return 0.5 * losses.MeanSquaredError().call(y, z)


def _half_poisson_deviance(y: Array, z: Array) -> Array:
    """Unlike `losses.Poisson`, this is 0 for a perfect prediction, and adds no epsilon."""
    xp = array_namespace(z)
    return y * (xp.log(xp.where(y > 0, y, xp.ones_like(y))) - z - 1) + xp.exp(z)


OUTPUTS = {
    "softmax": Output(ops.softmax, _categorical_crossentropy),
    "logistic": Output(ops.sigmoid, _binary_crossentropy),
    "identity": Output(activations.linear, _half_squared_error),
    "exp": Output(activations.exponential, _half_poisson_deviance),
}


def logits(x: Array, weights: Sequence[Array], activation: Activation) -> Array:
    """Run the layers, on NumPy arrays or tracers. `weights` holds each kernel and then its bias."""
    for i in range(0, len(weights), 2):
        x = (activation(x) if i else x) @ weights[i] + weights[i + 1]
    return x
