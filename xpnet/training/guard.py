"""Checking a batch inside the step that trains on it, so that the host need not wait for a GPU.

A guarded step changes no Variable if the batch is in any doubt. The usual checks then run, to name
the fault or to learn from the batch. So a guard may doubt too much, but never too little.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnet.backends import Array
from xpnet.data import arrays
from xpnet.graph.primitives import Shape
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import assign_only_if
from xpnet.layers.embedding import lookups

Fault = Callable[[Any, Array], Array]


class Rule(NamedTuple):
    """What one column's values must be, and how they become what the step takes.

    They must survive a cast to `dtype`, unless that is `None`, and lie within `bounds`. None of
    `faults(xp, column)` may mark anything. With `index_shape`, they become int32 of that shape.
    """

    dtype: np.dtype[Any] | None
    bounds: tuple[float, float] | None = None
    faults: tuple[Fault, ...] = ()
    index_shape: Shape | None = None

    def doubts(self, column: Array) -> list[Array]:
        xp = array_namespace(column)
        marks = [fault(xp, column) for fault in self.faults]
        if self.dtype is not None:
            marks.append(arrays.unfit_rows(column, self.dtype))
        if self.bounds:
            values, (low, high) = xp.astype(column, xp.float64), self.bounds
            marks.append((values < low) | (values > high))
        return marks

    def encode(self, column: Array) -> Array:
        if self.index_shape is None:
            return column
        xp = array_namespace(column)
        return xp.reshape(xp.astype(column, xp.int32), self.index_shape)


class Guard(NamedTuple):
    """A rule for each column of a batch."""

    rules: tuple[Rule, ...]

    def encode(self, columns: Sequence[Array]) -> list[Array]:
        return list(map(Rule.encode, self.rules, columns))

    def around(self, step: Callable[..., list[Array]], *columns: Array) -> list[Array]:
        """Trace `step` on the encoded columns, to take effect only if nothing is doubted."""
        xp = array_namespace()
        with lookups() as found:
            results = step(*self.encode(columns))
        marks = [mark for doubts in map(Rule.doubts, self.rules, columns) for mark in doubts]
        marks += [~layer.knows(ids) for layer, ids in found]
        assign_only_if(~xp.any(xp.stack([xp.any(mark) for mark in marks])))
        return results
