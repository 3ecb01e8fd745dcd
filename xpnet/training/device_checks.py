"""Checking a batch inside the step that trains on it, so that the host need not wait for a GPU.

Such a step changes no Variable if the batch is suspect. The usual checks then run on the host, to
name the fault or to learn from the batch. So they may suspect too much, but never too little.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnet.backends import Array, dtype_of
from xpnet.data import arrays
from xpnet.graph.primitives import Shape
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import assign_only_if
from xpnet.layers.embedding import lookups, unknown_ids
from xpnet.measures.base import lacks_one_class
from xpnet.objectives.head import OutputHead
from xpnet.objectives.objective import OutputObjective, expected_targets
from xpnet.objectives.targets import FAULTS, Fault, are_numbers


class ColumnCheck(NamedTuple):
    """What one column's values must be, and how they become what the step takes.

    They must survive a cast to `dtype`, unless that is `None`, and lie within `bounds`. None of
    `faults(xp, column)` may mark anything. With `index_shape`, they become int32 of that shape.
    """

    dtype: np.dtype[Any] | None
    bounds: tuple[float, float] | None = None
    faults: tuple[Fault, ...] = ()
    index_shape: Shape | None = None

    def suspects(self, column: Array) -> list[Array]:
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


class BatchCheck(NamedTuple):
    """A check for each column of a batch."""

    checks: tuple[ColumnCheck, ...]

    def encode(self, columns: Sequence[Array]) -> list[Array]:
        return list(map(ColumnCheck.encode, self.checks, columns))

    def around(self, step: Callable[..., list[Array]], *columns: Array) -> list[Array]:
        """Trace `step` on the encoded columns, to take effect only if nothing is suspect."""
        xp = array_namespace()
        with lookups() as found:
            results = step(*self.encode(columns))
        marks = [
            mark
            for suspects in map(ColumnCheck.suspects, self.checks, columns)
            for mark in suspects
        ]
        marks += [unknown_ids(found, columns[0].shape[0])] if found else []
        assign_only_if(~xp.any(xp.stack([xp.any(mark) for mark in marks])))
        return results


def can_encode(y: Array, encoded: Array, head: OutputHead) -> bool:
    """Tell whether `targets.encode` left `y` as it was, or only cast it to int32."""
    cast = dtype_of(encoded) == np.int32 and not are_numbers(head.classes)
    return encoded is y or (cast and dtype_of(y) != np.float16)  # Graphs have no float16.


def target_check(
    head: OutputHead, objective: OutputObjective, index_shape: Shape | None, several_labels: bool
) -> ColumnCheck:
    """Return what `targets.encode` checks and does. With `index_shape`, targets are indices.

    `several_labels` says whether a row with several has been seen, so that another is no news.
    """
    if index_shape is not None:
        return ColumnCheck(np.dtype(np.int32), (0, head.class_count - 1), (), index_shape)
    faults = [
        fault for each in objective.measures for fault in FAULTS[expected_targets(each, head)]
    ]
    if head.allows_several_labels and not several_labels:
        faults.append(lacks_one_class)
    bounded = head.is_regression and np.isfinite(head.bounds[0])
    return ColumnCheck(
        np.dtype(np.float32), head.bounds if bounded else None, (*dict.fromkeys(faults),)
    )
