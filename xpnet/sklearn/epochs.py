"""Running a step over epochs, with the batches that scikit-learn would make."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from xpnet.backends import Array, to_numpy
from xpnet.graph.program import Rows
from xpnet.measures.tallies import Host
from xpnet.sklearn.step import Step
from xpnet.training.batches import Pace

_DENSE_ELEMENTS = 2**21  # The most elements of a sparse matrix that are made dense at one time.


def capacity_for(batch_size: int) -> int:
    """Round a batch size up, so that folds of nearly equal size share one program."""
    return batch_size if batch_size < 8 else -(-batch_size // 8) * 8


class EpochRunner:
    """Trains on `rows` of `x`, `y` and the row weights, in the orders that `shuffler` draws."""

    def __init__(
        self,
        step: Step,
        columns: Sequence[Any],
        rows: Rows,
        batch_size: int,
        shuffler: np.random.RandomState | None,
    ) -> None:
        self._program, self._capacity = step.program, step.config.capacity
        self._order, self._shuffler = rows.copy(), shuffler
        self._sparse = sparse.issparse(columns[0])
        resident = step.config.backend.resident
        self._columns = columns if self._sparse else list(map(resident, columns))
        # For each batch, its positions in the order. It is padded with rows that the step ignores.
        starts = np.arange(0, len(rows), batch_size)
        offsets = np.arange(self._capacity).clip(0, batch_size - 1)
        self._positions = (starts[:, None] + offsets).clip(0, len(rows) - 1)
        step.begin(len(rows), batch_size)

    def run(self, most: int) -> list[float]:
        """Train for one epoch, or for up to `most` that fill a call. Return their mean losses."""
        count = min(most, -(-Pace(self._program).steps // len(self._positions))) if most > 1 else 1
        batches = np.concatenate([self._next_order()[self._positions] for _ in range(count)])
        parts = self._sweep_sparse(batches) if self._sparse else self._sweep(self._columns, batches)
        sums = np.concatenate(parts, dtype=np.float64)
        return list((sums.reshape(count, -1).sum(axis=1) / len(self._order)).tolist())

    def _next_order(self) -> Rows:
        if self._shuffler is not None:
            self._shuffler.shuffle(self._order)
        return self._order

    def _sweep_sparse(self, batches: Rows) -> list[Host]:
        """Do as `_sweep`, with a block of batches made dense at a time."""
        count, parts = max(1, _DENSE_ELEMENTS // (self._capacity * self._columns[0].shape[1])), []
        for start in range(0, len(batches), count):
            rows = batches[start : start + count].ravel()
            x, *others = (column[rows] for column in self._columns)
            parts += self._sweep([x.toarray(), *others], np.arange(len(rows)))
        return parts

    def _sweep(self, columns: Sequence[Array], rows: Rows) -> list[Host]:
        """Take a step for each batch of `rows`, in short calls. Return each call's results."""
        batches, parts = rows.reshape(-1, self._capacity), []
        while len(batches):
            pace = Pace(self._program)
            with pace.sweep(columns, batches[: pace.steps]) as (results,):
                parts.append(to_numpy(results))
            batches = batches[pace.steps :]
        return parts
