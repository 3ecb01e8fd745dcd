"""What happens to gradients before an update: accumulation over batches, and clipping."""

from collections.abc import Sequence
from typing import Any

from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable
from xpnet.optimizers.state import Changes, Pairs, new_slot, number_in, restored_slot, scalar

LEAST_NORM = 1e-12
"""Below this limit, the squares that decide whether to clip could underflow."""

_SHRINK = 2.0**-80  # Billions of the largest float32, times this and squared, have a finite sum.


class Accumulator:
    """The mean gradient over the rows of the batches since the last update.

    A batch during which a weight is frozen gives it a gradient of zero.
    """

    def __init__(self) -> None:
        self.batches = scalar("accumulated_batches")
        self._rows = scalar("accumulated_rows", "float32")
        self.sums: dict[Variable, Variable] = {}

    @property
    def variables(self) -> list[Variable]:
        return [self.batches, self._rows, *self.sums.values()] if self.sums else []

    def build(self, weights: Sequence[Variable]) -> None:
        for weight in weights:
            if weight not in self.sums:
                self.sums[weight] = new_slot(weight, "accumulated")

    def get_state(self, weights: Sequence[Variable]) -> dict[str, Any]:
        sums = [self.sums.get(weight) for weight in weights]
        return {"batches": number_in(self.batches), "rows": number_in(self._rows), "sums": sums}

    def set_state(self, state: dict[str, Any], weights: Sequence[Variable]) -> None:
        self.batches.assign(state["batches"])
        self._rows.assign(state["rows"])
        pairs = zip(weights, state["sums"], strict=True)
        self.sums = {w: restored_slot(a, w, "accumulated") for w, a in pairs if a is not None}

    def add(self, pairs: Pairs, rows: int, limit: int) -> tuple[Pairs, Array, Changes]:
        """Return the means with this batch in them, whether it is the last, and the new state."""
        state = {variable: variable.value for variable in self.variables}
        state[self.batches] = state[self.batches] + 1
        state[self._rows] = state[self._rows] + rows
        for gradient, weight in pairs:
            state[self.sums[weight]] = state[self.sums[weight]] + gradient * rows
        last, share = state[self.batches] >= limit, 1 / state[self._rows]
        xp = array_namespace(last)
        # An update also clears the sum of a weight that is frozen by then.
        kept = {v: xp.where(last, xp.zeros_like(value), value) for v, value in state.items()}
        return [(state[self.sums[weight]] * share, weight) for _, weight in pairs], last, kept

    def drain(self, weights: Sequence[Variable]) -> tuple[Pairs, Changes]:
        """Return the means so far of those `weights` that have any, and the emptied state."""
        xp, share = array_namespace(self._rows.value), 1 / self._rows.value
        means = [(self.sums[w].value * share, w) for w in weights if w in self.sums]
        return means, {variable: xp.zeros_like(variable.value) for variable in self.variables}


def clip_by_global_norm(gradients: Sequence[Array], limit: float) -> list[Array]:
    """Scale all gradients by one factor, so that their joint Euclidean norm is at most `limit`."""
    xp = array_namespace(*gradients)

    def norm(arrays: Sequence[Array]) -> Array:
        return xp.sqrt(sum(xp.astype(xp.sum(each * each), xp.float32) for each in arrays))

    # Squares overflow from 2e19, just when clipping matters most. Those are measured shrunken.
    plain, shrunken = norm(gradients), norm([gradient * _SHRINK for gradient in gradients])
    huge = xp.isinf(plain)
    unit = xp.where(huge, xp.full_like(plain, _SHRINK), xp.ones_like(plain))
    factor = limit / xp.maximum(xp.where(huge, shrunken, plain), limit * unit)
    return [gradient * unit * factor for gradient in gradients]
