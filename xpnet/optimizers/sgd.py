"""Stochastic gradient descent."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Unpack

from xpnet._base.arguments import flag
from xpnet.backends import Array
from xpnet.optimizers.base import Optimizer, Options, Rate
from xpnet.optimizers.state import flushed
from xpnet.storage.checked import Check, fraction


class SGD(Optimizer):
    """`velocity = momentum * velocity + gradient`, then `weight -= learning_rate * velocity`.

    `nesterov` steps along `gradient + momentum * velocity` instead. As in PyTorch, the rate stays
    outside the velocity, so a new rate acts at once.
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
        velocity = flushed(self.momentum * state[0] + gradient)
        direction = gradient + self.momentum * velocity if self.nesterov else velocity
        return weight - factors * direction, (velocity,)
