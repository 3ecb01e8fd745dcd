"""Gathering the gradients of several batches into one update."""

from collections.abc import Sequence

from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable
from xpnet.optimizers.state import Changes, Pairs, beside, scalar


class Accumulator:
    """The mean gradient over the rows of the batches since the last update."""

    def __init__(self) -> None:
        self.batches = scalar("accumulated_batches")
        self._rows = scalar("accumulated_rows", "float32")
        self.means: dict[Variable, Variable] = {}

    @property
    def variables(self) -> list[Variable]:
        return [self.batches, self._rows, *self.means.values()] if self.means else []

    def build(self, weights: Sequence[Variable]) -> None:
        for weight in weights:
            if weight not in self.means:
                self.means[weight] = beside(weight, "accumulated")

    def add(self, pairs: Pairs, rows: int, limit: int) -> tuple[Pairs, Array, Changes]:
        """Return the means with this batch in them, whether it is the last, and the new state."""
        batches = self.batches.value
        xp = array_namespace(batches)
        first, last = batches == 0, batches + 1 >= limit
        total = xp.where(first, xp.zeros_like(self._rows.value), self._rows.value) + rows
        share = rows / total
        changes = {
            self.batches: xp.where(last, xp.zeros_like(batches), batches + 1),
            self._rows: total,
        }
        for gradient, weight in pairs:
            mean = self.means[weight]
            changes[mean] = xp.where(first, gradient, mean.value * (1 - share) + gradient * share)
        return [(changes[self.means[weight]], weight) for _, weight in pairs], last, changes
