"""Stochastic gradient descent."""

from collections.abc import Sequence

from xpnet.arguments import number
from xpnet.backends import Array
from xpnet.optimizers.base import Optimizer, flushed


class SGD(Optimizer):
    """`velocity = momentum * velocity + gradient`, then `weight -= learning_rate * velocity`.

    As in PyTorch, the rate stays outside the velocity, so a new rate acts at once.
    """

    def __init__(
        self,
        learning_rate: float = 0.01,
        momentum: float = 0.0,
        *,
        weight_decay: float | None = None,
    ) -> None:
        super().__init__(learning_rate, weight_decay=weight_decay)
        self.momentum = number(momentum, "SGD's momentum", below=1)

    def slots(self) -> Sequence[str]:
        return ("velocity",) if self.momentum else ()

    def update(
        self, weight: Array, gradient: Array, state: Sequence[Array], factors: Array
    ) -> tuple[Array, Sequence[Array]]:
        if not state:
            return weight - factors * gradient, ()
        velocity = self.momentum * state[0] + gradient
        velocity = flushed(velocity, abs(velocity))
        return weight - factors * velocity, (velocity,)
