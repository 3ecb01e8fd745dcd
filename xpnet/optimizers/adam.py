"""Adam and AdamW."""

import math
from collections.abc import Sequence

from xpnet.arguments import number, positive
from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace
from xpnet.optimizers.base import Optimizer, flushed


class Adam(Optimizer):
    """Kingma and Ba (2015), Algorithm 1. Unlike in Keras, epsilon is added after bias correction.

    `weight -= learning_rate * (mean / c1) / (sqrt(mean_square / c2) + epsilon)`, where
    `c = 1 - beta**step` corrects averages that started at zero.
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        *,
        weight_decay: float | None = None,
    ) -> None:
        super().__init__(learning_rate, weight_decay=weight_decay)
        self.beta_1 = number(beta_1, "beta_1", below=1)
        self.beta_2 = number(beta_2, "beta_2", below=1)
        self.epsilon = positive(epsilon, "epsilon")

    def slots(self) -> Sequence[str]:
        return "mean", "mean_square"

    def factors(self, rate: Array, step: Array) -> tuple[Array, Array]:
        # With the corrections moved into these two scalars, each weight needs one division.
        root = array_namespace(step).sqrt(_correction(self.beta_2, step))
        return rate * root / _correction(self.beta_1, step), self.epsilon * root

    def update(
        self, weight: Array, gradient: Array, state: Sequence[Array], factors: tuple[Array, Array]
    ) -> tuple[Array, Sequence[Array]]:
        xp, (rate, epsilon) = array_namespace(weight), factors
        mean = self.beta_1 * state[0] + (1 - self.beta_1) * gradient
        square = self.beta_2 * state[1] + (1 - self.beta_2) * gradient * gradient
        mean, square = flushed(mean, abs(mean)), flushed(square, square)
        return weight - rate * mean / (xp.sqrt(square) + epsilon), (mean, square)


class AdamW(Adam):
    """Loshchilov and Hutter (2019): Adam with weight decay that bypasses the averages."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, weight_decay=weight_decay)


def _correction(beta: float, step: Array) -> Array:
    """Return `1 - beta**step`, without the cancellation that float32 would suffer."""
    return -array_namespace(step).expm1(step * (math.log(beta) if beta else -math.inf))
