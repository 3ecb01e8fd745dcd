"""Running a step over epochs, with the batches that scikit-learn would make."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from xpnet.backends import Array, to_numpy
from xpnet.data.lazy import LazyRows
from xpnet.graph.program import Rows
from xpnet.measures.tallies import Host
from xpnet.sklearn.step import Step
from xpnet.training.batches import Pace, Samples

_DENSE_ELEMENTS = 2**21  # A sparse matrix up to this size is made dense once, and not in blocks.


def capacity_for(batch_size: int) -> int:
    """Round a batch size up, so that folds of nearly equal size share one program."""
    return batch_size if batch_size < 8 else -(-batch_size // 8) * 8


class SparseRows(LazyRows):
    """A CSR matrix, whose rows are made dense when they are read."""

    def __init__(self, matrix: Any) -> None:
        self._matrix, self.shape, self.dtype = matrix, matrix.shape, matrix.dtype

    def take(self, rows: Rows) -> Host:
        return np.asarray(self._matrix[rows].toarray())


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
        x, *others = columns
        if sparse.issparse(x):
            x = x.toarray() if x.shape[0] * x.shape[1] <= _DENSE_ELEMENTS else SparseRows(x)
        self._columns, self._in_blocks = [x, *others], isinstance(x, SparseRows)
        if not self._in_blocks:
            self._columns = list(map(step.config.backend.resident, self._columns))
        # For each batch, its positions in the order. It is padded with rows that the step ignores.
        starts = np.arange(0, len(rows), batch_size)
        offsets = np.arange(self._capacity).clip(0, batch_size - 1)
        self._positions = (starts[:, None] + offsets).clip(0, len(rows) - 1)
        step.begin(len(rows), batch_size)

    def run(self, most: int) -> list[float]:
        """Train for one epoch, or for up to `most` that fill a call. Return their mean losses."""
        count = min(most, -(-Pace(self._program).steps // len(self._positions))) if most > 1 else 1
        batches = np.concatenate([self._next_order()[self._positions] for _ in range(count)])
        if self._in_blocks:
            samples = Samples(self._columns, batches.ravel())
            with contextlib.closing(samples.blocks(self._capacity)) as blocks:
                parts = [part for b in blocks for part in self._sweep(b.columns, b.rows)]
        else:
            parts = self._sweep(self._columns, batches)
        sums = np.concatenate(parts, dtype=np.float64)
        return list((sums.reshape(count, -1).sum(axis=1) / len(self._order)).tolist())

    def _next_order(self) -> Rows:
        if self._shuffler is not None:
            self._shuffler.shuffle(self._order)
        return self._order

    def _sweep(self, columns: Sequence[Array], rows: Rows) -> list[Host]:
        """Take a step for each batch of `rows`, in short calls. Return each call's results."""
        batches, parts = rows.reshape(-1, self._capacity), []
        while len(batches):
            pace = Pace(self._program)
            with pace.sweep(columns, batches[: pace.steps]) as (results,):
                parts.append(to_numpy(results))
            batches = batches[pace.steps :]
        return parts
