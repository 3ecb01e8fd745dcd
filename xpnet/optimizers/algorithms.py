"""The built-in optimizers. Each class holds only its settings and its update rule."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, Unpack

import numpy as np

from xpnet._base.arguments import flag, positive
from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace
from xpnet.optimizers.base import GradientOptions, Optimizer, Options, Rate
from xpnet.optimizers.state import flush_to_zero, running_mean, running_square
from xpnet.storage.checked import Check, fraction, size

_NADAM_DECAY = 0.004 * math.log(0.96)
_NADAM_STEPS = 32  # After these, the product of Nadam's momenta is below 1e-9.


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum.

    `velocity = momentum * velocity + gradient`, then `weight -= learning_rate * velocity`. As in
    PyTorch, the rate stays outside the velocity, so a new rate acts at once.

    Args:
        learning_rate: A number of at least 0, or a schedule: a function of the number of updates.
        momentum: How much of the velocity each update keeps, from 0 to below 1.
        nesterov: Whether to step along `gradient + momentum * velocity` instead.
        **options: The other arguments of `Optimizer`, such as `global_clipnorm`.
    """

    checks: ClassVar[Mapping[str, Check]] = {"momentum": fraction, "nesterov": flag}

    def __init__(
        self,
        learning_rate: Rate = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.momentum, self.nesterov = momentum, nesterov

    def slots(self) -> Sequence[str]:
        return ("velocity",) if self.momentum else ()

    def update(
        self, weight: Array, gradient: Array, state: Sequence[Array], factors: Array
    ) -> tuple[Array, Sequence[Array]]:
        if not state:
            return weight - factors * gradient, ()
        return momentum_update(weight, gradient, state, factors, self.momentum, self.nesterov)


def momentum_update(
    weight: Array,
    gradient: Array,
    state: Sequence[Array],
    rate: Array | float,
    momentum: Array | float,
    nesterov: bool,
) -> tuple[Array, Sequence[Array]]:
    """Return the weight and the state, which is the velocity, after one update of `SGD`."""
    velocity, *_ = state
    velocity = flush_to_zero(momentum * velocity + gradient)
    direction = gradient + momentum * velocity if nesterov else velocity
    return weight - rate * direction, (velocity,)


class RMSprop(Optimizer):
    """Tieleman and Hinton (2012): step along `gradient / sqrt(mean_square + epsilon)`.

    Args:
        learning_rate: A number of at least 0, or a schedule: a function of the number of updates.
        rho: How much of the mean squared gradient each update keeps, from 0 to below 1.
        momentum: Momentum on that direction, as in `SGD`.
        epsilon: A small number above 0 that prevents a division by zero.
        centered: Whether to subtract the square of the mean gradient from `mean_square`.
        **options: The other arguments of `Optimizer`, such as `global_clipnorm`.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "rho": fraction,
        "momentum": fraction,
        "epsilon": positive,
        "centered": flag,
    }

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        centered: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho, self.momentum, self.epsilon, self.centered = rho, momentum, epsilon, centered

    def slots(self) -> Sequence[str]:
        used = {"mean_square": True, "mean": self.centered, "velocity": self.momentum}
        return [name for name in used if used[name]]

    def update(
        self, weight: Array, gradient: Array, state: Sequence[Array], factors: Array
    ) -> tuple[Array, Sequence[Array]]:
        xp, old = array_namespace(weight), iter(state)
        spread = running_square(next(old), gradient, self.rho)
        new = [spread]
        if self.centered:
            new.append(mean := running_mean(next(old), gradient, self.rho))
            # For a steady gradient, rounding can leave the difference below zero.
            spread = xp.maximum(spread - mean * mean, xp.zeros_like(spread))
        direction = gradient / xp.sqrt(spread + self.epsilon)
        if self.momentum:
            new.append(direction := flush_to_zero(self.momentum * state[-1] + direction))
        return weight - factors * direction, new


class Adagrad(Optimizer):
    """Duchi, Hazan and Singer (2011): step along `gradient / sqrt(total + epsilon)`.

    `total` is `initial_accumulator_value` plus the squares of all gradients so far.

    Args:
        learning_rate: A number of at least 0, or a schedule: a function of the number of updates.
        initial_accumulator_value: Where `total` starts, at least 0.
        epsilon: A small number above 0 that prevents a division by zero.
        **options: The other arguments of `Optimizer`, such as `global_clipnorm`.
    """

    checks: ClassVar[Mapping[str, Check]] = {"initial_accumulator_value": size, "epsilon": positive}

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float = 1e-7,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.initial_accumulator_value, self.epsilon = initial_accumulator_value, epsilon

    def slots(self) -> Sequence[str]:
        return ("squares",)

    def update(
        self, weight: Array, gradient: Array, state: Sequence[Array], factors: Array
    ) -> tuple[Array, Sequence[Array]]:
        squares, *_ = state
        squares = squares + gradient * gradient
        squares, floor = (
            flush_to_zero(squares, squares),
            self.initial_accumulator_value + self.epsilon,
        )
        root = array_namespace(weight).sqrt(squares + floor)
        return weight - factors * gradient / root, (squares,)


class Adadelta(Optimizer):
    """Zeiler (2012): scale the gradient by the RMS of earlier changes over the RMS of gradients.

    The paper has no learning rate, which is to say 1. At Keras's 0.001 it barely learns.

    Args:
        learning_rate: A number of at least 0, or a schedule: a function of the number of updates.
        rho: How much of both mean squares each update keeps, from 0 to below 1.
        epsilon: A small number above 0 that is added inside both roots.
        **options: The other arguments of `Optimizer`, such as `global_clipnorm`.
    """

    checks: ClassVar[Mapping[str, Check]] = {"rho": fraction, "epsilon": positive}

    def __init__(
        self,
        learning_rate: Rate = 1.0,
        rho: float = 0.95,
        epsilon: float = 1e-7,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho, self.epsilon = rho, epsilon

    def slots(self) -> Sequence[str]:
        return "mean_square", "mean_square_change"

    def update(
        self, weight: Array, gradient: Array, state: Sequence[Array], factors: Array
    ) -> tuple[Array, Sequence[Array]]:
        xp, (square, square_change, *_) = array_namespace(weight), state
        square = running_square(square, gradient, self.rho)
        change = gradient * xp.sqrt((square_change + self.epsilon) / (square + self.epsilon))
        return weight - factors * change, (square, running_square(square_change, change, self.rho))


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

    `weight -= learning_rate * (mean / c1) / (sqrt(mean_square / c2) + epsilon)`, where `c = 1 -
    beta**step` corrects averages that started at zero.

    Args:
        learning_rate: A number of at least 0, or a schedule: a function of the number of updates.
        beta_1: How much of the mean gradient each update keeps, from 0 to below 1.
        beta_2: The same for the mean squared gradient.
        epsilon: A small number above 0 that prevents a division by zero.
        amsgrad: Whether to divide by the largest `mean_square` so far (Reddi and others, 2018).
        **options: The other arguments of `Optimizer`, such as `global_clipnorm`.

    Examples:
        >>> model = xpnet.Sequential([xpnet.layers.Dense(1)])
        >>> model.compile(xpnet.optimizers.Adam(0.01, global_clipnorm=1.0), "mse")
        >>> model.optimizer.learning_rate = 0.001  # Settings can be assigned later.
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
        root = array_namespace(step).sqrt(_bias_correction(self.beta_2, step))
        return rate * root / _bias_correction(self.beta_1, step), self.epsilon * root

    def update(
        self, weight: Array, gradient: Array, state: Sequence[Array], factors: tuple[Array, Array]
    ) -> tuple[Array, Sequence[Array]]:
        return adam_update(weight, gradient, state, factors, self.beta_1, self.beta_2, self.amsgrad)


def adam_update(
    weight: Array,
    gradient: Array,
    state: Sequence[Array],
    factors: tuple[Array, Array],
    beta_1: Array | float,
    beta_2: Array | float,
    amsgrad: bool = False,
) -> tuple[Array, Sequence[Array]]:
    """Return the weight and the state after one update of `Adam`.

    `factors` are the rate and epsilon, with any bias correction already in them.
    """
    xp, (rate, epsilon) = array_namespace(weight), factors
    old = iter(state)
    mean = running_mean(next(old), gradient, beta_1)
    square = running_square(next(old), gradient, beta_2)
    new = [mean, square]
    if amsgrad:
        new.append(square := xp.maximum(next(old), square))
    return weight - rate * mean / (xp.sqrt(square) + epsilon), tuple(new)


class AdamW(Adam):
    """Loshchilov and Hutter (2019): Adam with weight decay that bypasses the averages.

    Args:
        learning_rate: A number of at least 0, or a schedule: a function of the number of updates.
        weight_decay: Each update first multiplies a weight by `1 - learning_rate * weight_decay`.
        beta_1: How much of the mean gradient each update keeps, from 0 to below 1.
        beta_2: The same for the mean squared gradient.
        epsilon: A small number above 0 that prevents a division by zero.
        amsgrad: Whether to divide by the largest `mean_square` so far (Reddi and others, 2018).
        **options: The other arguments of `Optimizer`, such as `global_clipnorm`.
    """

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

    Args:
        learning_rate: A number of at least 0, or a schedule: a function of the number of updates.
        beta_1: How much of the mean gradient each update keeps, from 0 to below 1.
        beta_2: How much of `peak` each update keeps, from 0 to below 1.
        epsilon: A small number above 0 that prevents a division by zero.
        **options: The other arguments of `Optimizer`, such as `global_clipnorm`.
    """

    def slots(self) -> Sequence[str]:
        return "mean", "peak"

    def factors(self, rate: Array, step: Array) -> Array:
        return rate / _bias_correction(self.beta_1, step)

    def update(
        self, weight: Array, gradient: Array, state: Sequence[Array], factors: Array
    ) -> tuple[Array, Sequence[Array]]:
        mean, peak, *_ = state
        mean = running_mean(mean, gradient, self.beta_1)
        peak = array_namespace(weight).maximum(self.beta_2 * peak, abs(gradient))
        peak = flush_to_zero(peak, peak)
        return weight - factors * mean / (peak + self.epsilon), (mean, peak)


class Nadam(_Moments):
    """Dozat (2016): Adam with Nesterov momentum, which warms up as in PyTorch's `NAdam`.

    The momentum of step `t` is `beta_1 * (1 - 0.96**(t / 250) / 2)`.

    Args:
        learning_rate: A number of at least 0, or a schedule: a function of the number of updates.
        beta_1: How much of the mean gradient each update keeps, from 0 to below 1.
        beta_2: The same for the mean squared gradient.
        epsilon: A small number above 0 that prevents a division by zero.
        **options: The other arguments of `Optimizer`, such as `global_clipnorm`.
    """

    def slots(self) -> Sequence[str]:
        return "mean", "mean_square"

    def factors(self, rate: Array, step: Array) -> tuple[Array, Array, Array]:
        xp, steps = array_namespace(step), np.arange(1.0, _NADAM_STEPS + 1)
        # The product of the momenta so far soon vanishes, so a short table stands in for state.
        table = np.stack([steps, np.cumprod(self.__momentum(steps))]).tolist()
        known, products = (xp.asarray(row, dtype=xp.float32, device=step.device) for row in table)
        product = xp.sum(xp.where(known == step, products, xp.zeros_like(products)))
        now, following = self.__momentum(step), self.__momentum(step + 1)
        root = xp.sqrt(_bias_correction(self.beta_2, step))
        return (
            rate * root * (1 - now) / (1 - product),
            rate * root * following / (1 - product * following),
            self.epsilon * root,
        )

    def __momentum(self, step: Array) -> Array:
        return self.beta_1 * (1 - 0.5 * math.e ** (step * _NADAM_DECAY))

    def update(
        self, weight: Array, gradient: Array, state: Sequence[Array], factors: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        xp, (of_gradient, of_mean, epsilon) = array_namespace(weight), factors
        mean, square, *_ = state
        mean = running_mean(mean, gradient, self.beta_1)
        square = running_square(square, gradient, self.beta_2)
        change = (of_gradient * gradient + of_mean * mean) / (xp.sqrt(square) + epsilon)
        return weight - change, (mean, square)


class Lion(Optimizer):
    """Chen and others (2023): step along `sign(beta_1 * mean + (1 - beta_1) * gradient)`.

    Args:
        learning_rate: A number of at least 0, or a schedule: a function of the number of updates.
        beta_1: The share of `mean` in that blend, from 0 to below 1.
        beta_2: How much of `mean` is kept when it then takes in the gradient, from 0 to below 1.
        **options: The other arguments of `Optimizer`, such as `global_clipnorm`.
    """

    checks: ClassVar[Mapping[str, Check]] = {"beta_1": fraction, "beta_2": fraction}

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.99,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta_1, self.beta_2 = beta_1, beta_2

    def slots(self) -> Sequence[str]:
        return ("mean",)

    def update(
        self, weight: Array, gradient: Array, state: Sequence[Array], factors: Array
    ) -> tuple[Array, Sequence[Array]]:
        xp, (mean, *_) = array_namespace(weight), state
        blend = self.beta_1 * mean + (1 - self.beta_1) * gradient
        # An infinite mean would fix the sign for good, with no sign of trouble in the loss.
        direction = xp.where(xp.isfinite(blend), xp.sign(blend), blend)
        return weight - factors * direction, (running_mean(mean, gradient, self.beta_2),)


def _bias_correction(beta: float, step: Array) -> Array:
    """Return `1 - beta**step`, without the cancellation that float32 would suffer."""
    return -array_namespace(step).expm1(step * (math.log(beta) if beta else -math.inf))
