"""What every engine offers: a graph made ready to run on one backend."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet.backends import Array, Backend, dtype_of
from xpnet.errors import BackendError, ShapeError
from xpnet.graph.nodes import Graph

Rows = np.ndarray[Any, np.dtype[np.int64]]


class Program(abc.ABC):
    """Runs a graph, updating its Variables. Results are fresh arrays on the program's backend.

    A program may be called from several threads at once if its graph updates nothing.
    """

    def __init__(self, graph: Graph, backend: Backend) -> None:
        self.graph = graph
        self.backend = backend
        self.variables = graph.variables()
        for variable in self.variables:
            if variable.backend != backend:
                raise BackendError(
                    f"{variable!r} cannot be computed with on {backend!r}. Put everything on one "
                    "backend, with model.to(backend) or variable.move(backend)."
                )

    def __call__(self, *inputs: Array) -> list[Array]:
        """Run the graph once, on arrays of any library."""
        arrays = []
        for node, value in zip(self.graph.inputs, inputs, strict=True):
            arrays.append(self.backend.asarray(value, node.dtype))
            if arrays[-1].shape != node.shape:
                raise ShapeError(f"Expected shape {node.shape}, got {tuple(arrays[-1].shape)}.")
        return self._run(arrays)

    def sweep(self, columns: Sequence[Array], rows: Rows) -> list[Array]:
        """Run the graph once for each batch of `rows`, and return each output, stacked by step.

        `rows` is a NumPy array of shape (steps, batch size). In step `s`, input `i` is
        `columns[i][rows[s]]`. Columns are arrays of the program's backend or of NumPy, in any
        memory layout, with the dtype of their input.
        """
        rows = np.ascontiguousarray(rows, np.int64)
        lowest, highest = rows.min(), rows.max()
        for node, column in zip(self.graph.inputs, columns, strict=True):
            if (*rows.shape[1:], *column.shape[1:]) != node.shape or dtype_of(column) != node.dtype:
                raise ShapeError(
                    f"Rows {rows.shape} of {dtype_of(column)}{list(column.shape)} do not make "
                    f"batches of {node.dtype}{list(node.shape)}."
                )
            if lowest < 0 or highest >= column.shape[0]:
                raise IndexError(f"Rows {lowest} to {highest} lie outside {column.shape[0]} rows.")
        return self._sweep(columns, rows)

    @abc.abstractmethod
    def _run(self, inputs: Sequence[Array]) -> list[Array]: ...

    @abc.abstractmethod
    def _sweep(self, columns: Sequence[Array], rows: Rows) -> list[Array]: ...
