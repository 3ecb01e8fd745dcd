"""A model's string inputs: the layers that read one run on the host, and give it one column.

With one reader, the column is that layer's result. Those of several are flattened and joined.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnet.backends import Array
from xpnet.data.lazy import ComputedRows, LazyRows
from xpnet.errors import DataError, ShapeError
from xpnet.graph.program import Rows
from xpnet.graph.tracer import array_namespace
from xpnet.layers.strings import Strings, as_strings
from xpnet.layers.symbols import OpenShape, Symbol
from xpnet.layers.text import Result, TextReader
from xpnet.network.wiring import fitted_shape

_WHOLE_BYTES = 2**27  # A larger column is made a block of rows at a time.


class TextInput(NamedTuple):
    """A string input, and the layers that read it."""

    symbol: Symbol
    readers: Sequence[TextReader]

    def as_symbol(self) -> Symbol:
        """Describe the column."""
        row, dtype = self._joined(self._results(self.symbol.shape[1:]))
        return dataclasses.replace(self.symbol, shape=(None, *row), dtype=dtype)

    def column(self, given: Any, what: str) -> Array:
        """Run the readers on the user's text."""
        values = as_strings(given, what)
        if not values.ndim:
            raise DataError(f"{what} is one text, but the model takes a batch. Put it in a list.")
        if not values.size:
            raise DataError(f"{what} is empty: its shape is {values.shape}.")
        values = values.reshape(fitted_shape(values, self.symbol, what))
        parts = [layer.__xpnet_rows__(values, what) for layer in self.readers]
        rows = parts[0] if len(parts) == 1 else self._side_by_side(parts, len(values))
        small = math.prod(rows.shape) * rows.dtype.itemsize <= _WHOLE_BYTES
        return rows.take(np.arange(len(rows))) if small else rows

    def strings(self, column: Array) -> Strings:
        """Return what stands for the text of a batch of the column."""
        shape = (column.shape[0], *(n or 2 for n in self.symbol.shape[1:]))
        return Strings(shape, result_of=functools.partial(self._part, column))

    def _results(self, row: OpenShape) -> list[Result]:
        return [layer.__xpnet_result__(row) for layer in self.readers]

    @staticmethod
    def _joined(results: Sequence[Result]) -> Result:
        if len(results) == 1:
            return results[0]
        is_open = any(None in row for row, _ in results)
        width = None if is_open else max(1, sum(math.prod(row) for row, _ in results))
        return (width,), np.dtype("float32")

    def _side_by_side(self, parts: Sequence[LazyRows], count: int) -> LazyRows:
        """Join results. Those of an open length are padded to the same one."""
        rows = [row for row, _ in self._results(self.symbol.shape[1:])]
        if any(None in row[1:] for row in rows):
            raise ShapeError(f"Several layers read {self.symbol.name!r}, so give it a fixed shape.")
        open_parts = (part for part, row in zip(parts, rows, strict=True) if None in row)
        steps = max((part.shape[1] for part in open_parts), default=0)
        starts = np.cumsum([0, *(math.prod(n or steps for n in row) for row in rows)]).tolist()

        def take(chosen: Rows) -> Any:
            block = np.zeros((len(chosen), max(1, starts[-1])), np.float32)
            for part, start in zip(parts, starts, strict=False):
                flat = part.take(chosen).reshape(len(chosen), -1)
                block[:, start : start + flat.shape[1]] = flat
            return block

        return ComputedRows((count, max(1, starts[-1])), np.dtype("float32"), take)

    def _part(self, column: Array, layer: TextReader) -> Array:
        """Return one reader's result."""
        if layer not in self.readers:
            raise ShapeError("it reads the text only in some calls. Call it in all of them.")
        xp, results = array_namespace(column), self._results(self.symbol.shape[1:])
        row, dtype = results[place := self.readers.index(layer)]
        if len(results) > 1:
            sizes = [(None in each, math.prod(filter(None, each))) for each, _ in results]
            spare = column.shape[1] - sum(size for is_open, size in sizes if not is_open)
            steps = spare // (sum(size for is_open, size in sizes if is_open) or 1)
            if steps < any(is_open for is_open, _ in sizes):
                raise ShapeError("the input's column is too short.")  # A trial then gets longer.
            widths = [size * steps if is_open else size for is_open, size in sizes]
            column = column[:, sum(widths[:place]) : sum(widths[: place + 1])]
            column = xp.reshape(column, (column.shape[0], *(n or steps for n in row)))
        return xp.astype(column, getattr(xp, dtype.name))
