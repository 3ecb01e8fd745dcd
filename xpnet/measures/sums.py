"""Sums that a compiled step keeps up, and that stay accurate."""

from collections.abc import Sequence

import numpy as np

from xpnet.backends import Array, Backend, to_numpy
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable


class RunningSums:
    """Running sums in float32, compensated (Kahan) to stay accurate over millions of steps."""

    def __init__(self, count: int) -> None:
        self._zeros = np.zeros(count, np.float32)
        self.sums = Variable(self._zeros, trainable=False, name="totals")
        self.excess = Variable(self._zeros, trainable=False, name="totals_excess")
        self.variables = self.sums, self.excess

    def reset(self, backend: Backend, values: Sequence[Array] = ()) -> None:
        for variable, value in zip(self.variables, values or [self._zeros] * 2, strict=True):
            variable.move(backend)
            variable.store(backend.asarray(value))

    def read(self) -> list[float]:
        """Return the sums, which waits for a GPU."""
        sums: list[float] = to_numpy(self.sums.storage).tolist()
        return sums

    def read_exactly(self) -> list[float]:
        """Like `read`, with the digits that float32 has no room for."""
        sums: list[float] = (self.sums.numpy().astype(np.float64) - self.excess.numpy()).tolist()
        return sums

    def write(self, sums: Sequence[float]) -> None:
        """Replace the sums, so that `read_exactly` gives them back."""
        with np.errstate(all="ignore"):
            rounded = np.asarray(sums, np.float32)
            self.excess.assign(np.where(np.isfinite(rounded), rounded - np.asarray(sums), 0))
        self.sums.assign(rounded)

    def add(self, values: Array) -> None:
        """Add a traced vector."""
        xp = array_namespace(values)
        old, values = self.sums.value, values - self.excess.value
        new = old + values
        self.excess.assign(xp.where(xp.isfinite(new), (new - old) - values, 0.0))
        self.sums.assign(new)
