"""Adam and its relatives."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, Unpack

import numpy as np

from xpnet._base.arguments import flag, positive
from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace
from xpnet.optimizers.base import GradientOptions, Optimizer, Options, Rate
from xpnet.optimizers.state import flushed, running_mean, running_square
from xpnet.storage.checked import Check, fraction

_NADAM_DECAY = 0.004 * math.log(0.96)
_NADAM_STEPS = 32  # After these, the product of Nadam's momenta is below 1e-9.


class _Moments(Optimizer):
    """Keeps a mean of the gradients that decays by `beta_1`, and their size by `beta_2`."""

    checks: ClassVar[Mapping[str, Check]] = {
        "beta_1": fraction,
        "beta_2": fraction,
        "epsilon": positive,
    }

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon


class Adam(_Moments):
    """Kingma and Ba (2015), Algorithm 1. Unlike in Keras, epsilon is added after bias correction.

    `weight -= learning_rate * (mean / c1) / (sqrt(mean_square / c2) + epsilon)`, where
    `c = 1 - beta**step` corrects averages that started at zero. `amsgrad` (Reddi and others, 2018)
    uses the largest `mean_square` so far.
    """

    checks: ClassVar[Mapping[str, Check]] = {"amsgrad": flag}

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, **options)
        self.amsgrad = amsgrad

    def slots(self) -> Sequence[str]:
        return ("mean", "mean_square", "peak_square") if self.amsgrad else ("mean", "mean_square")

    def factors(self, rate: Array, step: Array) -> tuple[Array, Array]:
        # With the corrections moved into these two scalars, each weight needs one division.
        root = array_namespace(step).sqrt(_correction(self.beta_2, step))
        return rate * root / _correction(self.beta_1, step), self.epsilon * root

    def update(
        self, weight: Array, gradient: Array, state: Sequence[Array], factors: tuple[Array, Array]
    ) -> tuple[Array, Sequence[Array]]:
        xp, (rate, epsilon) = array_namespace(weight), factors
        mean = running_mean(state[0], gradient, self.beta_1)
        squares = [running_square(state[1], gradient, self.beta_2)]
        if self.amsgrad:
            squares.append(xp.maximum(state[2], squares[0]))
        return weight - rate * mean / (xp.sqrt(squares[-1]) + epsilon), (mean, *squares)


class AdamW(Adam):
    """Loshchilov and Hutter (2019): Adam with weight decay that bypasses the averages."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **options: Unpack[GradientOptions],
    ) -> None:
        super().__init__(
            learning_rate, beta_1, beta_2, epsilon, amsgrad, weight_decay=weight_decay, **options
        )


class Adamax(_Moments):
    """Kingma and Ba (2015), Algorithm 2: `weight -= learning_rate * mean / c1 / (peak + epsilon)`.

    `peak = max(beta_2 * peak, abs(gradient))`, and the rest is as in Adam.
    """

    def slots(self) -> Sequence[str]:
        return "mean", "peak"

    def factors(self, rate: Array, step: Array) -> Array:
        return rate / _correction(self.beta_1, step)

    def update(
        self, weight: Array, gradient: Array, state: Sequence[Array], factors: Array
    ) -> tuple[Array, Sequence[Array]]:
        mean = running_mean(state[0], gradient, self.beta_1)
        peak = array_namespace(weight).maximum(self.beta_2 * state[1], abs(gradient))
        peak = flushed(peak, peak)
        return weight - factors * mean / (peak + self.epsilon), (mean, peak)


class Nadam(_Moments):
    """Dozat (2016): Adam with Nesterov momentum, which warms up as in PyTorch's `NAdam`.

    The momentum of step `t` is `beta_1 * (1 - 0.96**(t / 250) / 2)`.
    """

    def slots(self) -> Sequence[str]:
        return "mean", "mean_square"

    def factors(self, rate: Array, step: Array) -> tuple[Array, Array, Array]:
        xp, steps = array_namespace(step), np.arange(1.0, _NADAM_STEPS + 1)
        # The product of the momenta so far soon vanishes, so a short table stands in for state.
        table = np.stack([steps, np.cumprod(self._momentum(steps))]).tolist()
        known, products = (xp.asarray(row, dtype=xp.float32, device=step.device) for row in table)
        product = xp.sum(xp.where(known == step, products, xp.zeros_like(products)))
        now, following = self._momentum(step), self._momentum(step + 1)
        root = xp.sqrt(_correction(self.beta_2, step))
        return (
            rate * root * (1 - now) / (1 - product),
            rate * root * following / (1 - product * following),
            self.epsilon * root,
        )

    def _momentum(self, step: Array) -> Array:
        return self.beta_1 * (1 - 0.5 * math.e ** (step * _NADAM_DECAY))

    def update(
        self, weight: Array, gradient: Array, state: Sequence[Array], factors: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        xp, (of_gradient, of_mean, epsilon) = array_namespace(weight), factors
        mean = running_mean(state[0], gradient, self.beta_1)
        square = running_square(state[1], gradient, self.beta_2)
        change = (of_gradient * gradient + of_mean * mean) / (xp.sqrt(square) + epsilon)
        return weight - change, (mean, square)


def _correction(beta: float, step: Array) -> Array:
    """Return `1 - beta**step`, without the cancellation that float32 would suffer."""
    return -array_namespace(step).expm1(step * (math.log(beta) if beta else -math.inf))
