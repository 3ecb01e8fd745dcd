"""Checked data as columns and row numbers, and reading it a block at a time if it is large."""

import contextlib
import math
import operator
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from xpnet._base.locks import cached_property
from xpnet.backends import Array, Backend, dtype_of, is_array
from xpnet.data import arrays
from xpnet.data.lazy import LazyRows
from xpnet.data.mapped import large_map
from xpnet.data.streams import prefetched
from xpnet.errors import ShapeError
from xpnet.graph.program import Rows
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Spec, leaves, map_leaves

_BLOCK_BYTES = 2**23


@dataclass(frozen=True)
class Layout:
    """How columns make the `data` of a model's own step."""

    text: str
    template: Any = field(compare=False)
    """Tuples, lists and dicts, with the name of a dtype in the place of each column."""

    @classmethod
    def of(cls, template: Any) -> "Layout":
        return cls(repr(template), template)

    def with_first(self, dtype: str) -> "Layout":
        """Return the layout with another dtype for the first column."""
        dtypes = iter([dtype, *leaves(self.template)[1:]])
        return self.of(map_leaves(lambda _: next(dtypes), self.template))

    def arrange(self, columns: Sequence[Array]) -> Any:
        """Return traced columns in their places, with those dtypes."""
        xp, supply = array_namespace(), iter(columns)

        def cast(x: Any, dtype: str) -> Any:
            return xp.astype(x, getattr(xp, dtype)) if is_array(x) else x  # Or it stands for text.

        return map_leaves(lambda dtype: dtype and cast(next(supply), dtype), self.template)


@dataclass(frozen=True)
class Samples:
    """Checked data: a column for each input, target and weight, and which rows are in use."""

    columns: Sequence[Array]
    rows: Rows
    origins: Rows | None = None
    """For a block of larger samples, each row's number there."""
    whole_batch: int | None = None
    """If `rows` are one process's share of each batch, the number of rows in a whole batch."""
    natural_batch: int = 32
    """How many rows go together for a function that compares rows, unless the caller says."""
    layout: Layout | None = None
    """If the columns are not the model's inputs, targets and weights, their arrangement."""
    fixed_batch: int | None = None
    """How many rows a stateful model keeps states for. Its batches are never padded."""

    @cached_property
    def streamed(self) -> bool:
        """Whether some column is read a block of rows at a time."""
        return any(isinstance(c, LazyRows) or large_map(c) for c in self.columns)

    def specs(self, batch_size: int) -> list[Spec]:
        """Describe one batch."""
        return [Spec((batch_size, *c.shape[1:]), dtype_of(c)) for c in self.columns]

    def first_rows(self, batch_size: int | None) -> int:
        """Count the rows of the first batch, which by default has the natural size."""
        if self.fixed_batch and batch_size not in (None, self.fixed_batch):
            raise ShapeError(
                f"The model is stateful, with states for batches of {self.fixed_batch} rows, so "
                f"the batch size cannot be {batch_size}. Leave it out, or copy the weights to a "
                "model whose Input has that batch_size."
            )
        return min(batch_size or self.natural_batch, len(self.rows))

    def fixed(self, rows: int | None) -> "Samples":
        """Return the samples for a model that keeps states for so many `rows`, or for none."""
        return replace(self, natural_batch=rows, fixed_batch=rows) if rows else self

    def as_one_batch(self) -> "Samples":
        """Return the samples as rows that all go together."""
        return replace(self, natural_batch=len(self.rows))

    def resident(self, backend: Backend) -> "Samples":
        """Return the samples with their columns on the device, as far as they fit."""
        if self.streamed:
            return self
        distinct = {id(column): column for column in self.columns}  # An autoencoder's x is its y.
        moved = {key: backend.resident(column) for key, column in distinct.items()}
        columns = [moved[id(column)] for column in self.columns]
        unmoved = all(map(operator.is_, columns, self.columns))
        return self if unmoved else replace(self, columns=columns)

    def blocks(self, batch_size: int) -> Generator["Samples", None, None]:
        """Yield the rows in order, in blocks of whole batches that programs can gather from."""
        samples = replace(self, columns=[*map(_at_hand, self.columns)]) if self.streamed else self
        if not samples.streamed:
            yield samples
            return
        columns = samples.columns
        batch_bytes = sum(math.prod(s.shape) * s.dtype.itemsize for s in self.specs(batch_size))
        size = batch_size * max(1, _BLOCK_BYTES // batch_bytes)

        def read(start: int) -> Samples:
            rows, distinct = self.rows[start : start + size], {id(c): c for c in columns}
            found = {key: arrays.take(column, rows) for key, column in distinct.items()}
            block = [found[id(column)] for column in columns]
            return replace(self, columns=block, rows=np.arange(len(rows)), origins=rows)

        yield from prefetched(map(read, range(0, len(self.rows), size)))

    def runs(self, batch_size: int) -> Iterator["Samples"]:
        """Like `blocks`, but a short last batch comes alone."""
        with contextlib.closing(self.blocks(batch_size)) as blocks:
            for block in blocks:
                whole = len(block.rows) // batch_size * batch_size
                parts = block.rows[:whole], block.rows[whole:]
                yield from (replace(block, rows=rows) for rows in parts if len(rows))

    def batches(self, batch_size: int | None) -> Iterator["Samples"]:
        """Yield one batch after another. By default they have their natural size."""
        size = self.first_rows(batch_size)
        for run in self.runs(size):
            for start in range(0, len(run.rows), size):
                yield replace(run, rows=run.rows[start : start + size]).as_one_batch()


def _at_hand(column: Array) -> Array:
    whole = column.whole() if isinstance(column, LazyRows) else None
    return column if whole is None else whole
