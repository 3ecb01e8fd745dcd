"""Feeding shuffled epochs to a step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from xpnet.graph.program import Rows
from xpnet.measures.tallies import Host
from xpnet.sklearn.step import Step

_CALL_PRODUCTS = 2**31  # Multiplications in a forward pass. Ctrl-C waits for the call to end.
_CALL_ROWS = 2**20
_DENSE_ELEMENTS = 2**21  # Of a sparse matrix, at one time.


def capacity_for(batch: int) -> int:
    """Round a batch size up, so that folds of nearly equal size share one program."""
    return batch if batch < 8 else -(-batch // 8) * 8


class Epochs:
    """Passes over `rows` of the columns, in the order that scikit-learn draws from `shuffler`."""

    def __init__(
        self,
        step: Step,
        columns: Sequence[Any],
        rows: Rows,
        batch: int,
        shuffler: np.random.RandomState | None,
    ) -> None:
        self._step, self._order, self._shuffler = step, rows.copy(), shuffler
        design, self._sparse = step.design, sparse.issparse(columns[0])
        self._columns = columns if self._sparse else list(map(design.backend.resident, columns))
        # Every batch is padded to the step's capacity, with rows that it ignores.
        starts = np.arange(0, len(rows), batch)
        offsets = np.arange(design.capacity).clip(0, batch - 1)
        self._places = (starts[:, None] + offsets).clip(0, len(rows) - 1)
        products_per_row = int(np.dot(design.units[1:], design.units[:-1]))
        most_rows = min(_CALL_ROWS, _CALL_PRODUCTS // products_per_row)
        if self._sparse:
            most_rows = min(most_rows, _DENSE_ELEMENTS // design.units[0])
        self._steps_per_call = max(1, most_rows // design.capacity)
        step.begin(len(rows), batch)

    def run(self, most: int) -> list[float]:
        """Train for one epoch, or up to `most` short ones, and return each one's mean loss."""
        count = max(1, min(most, self._steps_per_call // len(self._places)))
        batches = np.concatenate([self._next_order()[self._places] for _ in range(count)])
        starts = range(0, len(batches), self._steps_per_call)
        sums = np.concatenate([self._call(batches[i : i + self._steps_per_call]) for i in starts])
        losses = sums.reshape(count, -1).sum(axis=1, dtype=np.float64) / len(self._order)
        return list(losses.tolist())

    def _next_order(self) -> Rows:
        if self._shuffler is not None:
            self._shuffler.shuffle(self._order)
        return self._order

    def _call(self, batches: Rows) -> Host:
        if not self._sparse:
            return self._step.run(self._columns, batches)
        x, *others = (column[batches.ravel()] for column in self._columns)
        return self._step.run(
            [x.toarray(), *others], np.arange(batches.size).reshape(batches.shape)
        )
