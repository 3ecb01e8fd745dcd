"""Lion."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Unpack

from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace
from xpnet.optimizers.base import Optimizer, Options, Rate
from xpnet.optimizers.state import running_mean
from xpnet.storage.checked import Check, fraction


class Lion(Optimizer):
    """Chen and others (2023): step along `sign(beta_1 * mean + (1 - beta_1) * gradient)`.

    `mean` then takes in the gradient, decaying by `beta_2`.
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
        xp = array_namespace(weight)
        blend = self.beta_1 * state[0] + (1 - self.beta_1) * gradient
        # An infinite mean would fix the sign for good, with no sign of trouble in the loss.
        direction = xp.where(xp.isfinite(blend), xp.sign(blend), blend)
        return weight - factors * direction, (running_mean(state[0], gradient, self.beta_2),)
