"""The sums that a compiled step keeps of its scores."""

from collections.abc import Sequence

import numpy as np

from xpnet.backends import Array, Backend, to_numpy
from xpnet.graph.variable import Variable


class Totals:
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

    def add(self, values: Array) -> None:
        old, values = self.sums.value, values - self.excess.value
        new = old + values
        self.excess.assign((new - old) - values)
        self.sums.assign(new)
