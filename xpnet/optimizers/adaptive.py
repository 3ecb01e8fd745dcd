"""Optimizers that divide by a root of the squared gradients. Epsilon is inside it, as in Keras."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Unpack

from xpnet._base.arguments import flag, positive
from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace
from xpnet.optimizers.base import Optimizer, Options, Rate
from xpnet.optimizers.state import flushed, running_mean, running_square
from xpnet.storage.checked import Check, fraction, size


class RMSprop(Optimizer):
    """Tieleman and Hinton (2012): step along `gradient / sqrt(mean_square + epsilon)`.

    `centered` takes the square of the mean gradient from `mean_square`. `momentum` is as in SGD.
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
        xp, spread = array_namespace(weight), running_square(state[0], gradient, self.rho)
        new = [spread]
        if self.centered:
            new.append(mean := running_mean(state[1], gradient, self.rho))
            # For a steady gradient, rounding can leave the difference below zero.
            spread = xp.maximum(spread - mean * mean, xp.zeros_like(spread))
        direction = gradient / xp.sqrt(spread + self.epsilon)
        if self.momentum:
            new.append(direction := flushed(self.momentum * state[-1] + direction))
        return weight - factors * direction, new


class Adagrad(Optimizer):
    """Duchi, Hazan and Singer (2011): step along `gradient / sqrt(total + epsilon)`.

    `total` is `initial_accumulator_value` plus the squares of all gradients so far.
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
        squares = state[0] + gradient * gradient
        squares, floor = flushed(squares, squares), self.initial_accumulator_value + self.epsilon
        root = array_namespace(weight).sqrt(squares + floor)
        return weight - factors * gradient / root, (squares,)


class Adadelta(Optimizer):
    """Zeiler (2012): scale the gradient by the RMS of earlier changes over the RMS of gradients.

    The paper has no learning rate, which is to say 1. At Keras's 0.001 it barely learns.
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
        xp, square = array_namespace(weight), running_square(state[0], gradient, self.rho)
        change = gradient * xp.sqrt((state[1] + self.epsilon) / (square + self.epsilon))
        return weight - factors * change, (square, running_square(state[1], change, self.rho))
