"""What every engine offers: a graph made ready to run on one backend."""

import abc
import traceback
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from xpnet._base.locks import cached_property
from xpnet.backends import Array, Backend, dtype_of, to_numpy
from xpnet.backends.gpu import CupyBackend, free_bytes_after
from xpnet.errors import BackendError, ShapeError
from xpnet.graph.decomposition import decomposed
from xpnet.graph.exhaustion import out_of_memory
from xpnet.graph.loops.motion import lean_loops
from xpnet.graph.nodes import Graph, Node
from xpnet.graph.recording import Assumptions
from xpnet.graph.timing import Timing

Rows = np.ndarray[Any, np.dtype[np.int64]]
_BATCH_ELEMENTS = 2**18
_GPU_BATCH_ELEMENTS, _GPU_BATCH_ROWS = 2**23, 2048
_GPU_BATCH_BYTES = 2**31  # A program keeps its working memory between calls.
_Result = TypeVar("_Result")


def gpu_batch(width: int) -> int:
    """Say how many rows of `width` elements keep a GPU busy: 32 photos of 224 by 224."""
    return min(_GPU_BATCH_ROWS, 1 << max(2, (_GPU_BATCH_ELEMENTS // width).bit_length() - 1))


class Program(abc.ABC):
    """Runs a graph, updating its Variables. Results are fresh arrays on the program's backend.

    A program may be called from several threads at once if its graph updates nothing.
    """

    _has_channelwise_convolution = False

    def __init__(self, graph: Graph, backend: Backend) -> None:
        lean = lean_loops(graph, stays=self._stays_in_loops)
        self.graph = decomposed(lean, self._has_channelwise_convolution)
        self.backend = backend
        self.variables = graph.variables()
        for variable in self.variables:
            if variable.backend != backend:
                raise BackendError(
                    f"{variable!r} cannot be computed with on {backend!r}. Put everything on one "
                    "backend, with model.to(backend) or variable.move(backend)."
                )
        self._unmoved = Assumptions()
        for variable in self.variables:
            self._unmoved.note(variable, "moves")

    def __call__(self, *inputs: Array) -> list[Array]:
        """Run the graph once, on arrays of any library."""
        self._refuse_moved_variables()
        return self._guarded(self._place_and_run, inputs)

    @property
    def nbytes(self) -> int:
        """What it counts against the caches' budget, for the memory that it keeps between calls."""
        return 0

    @property
    def is_usable(self) -> bool:
        """Whether its Variables are still where they were."""
        return self._unmoved.hold()

    def on_numpy(self) -> Callable[..., list[Array]]:
        """Return the quickest way to run on NumPy arrays and get such arrays back.

        It may check nothing: inputs must be contiguous and have the graph's shapes and dtypes, and
        no Variable may have moved.
        """
        return lambda *inputs: list(map(to_numpy, self(*inputs)))

    @classmethod
    def best_batch(cls, width: int, sample: Callable[[], "Program"]) -> int:
        """Say how many independent rows of `width` elements to take at a time.

        By default that is about a megabyte on a CPU. `sample` gives the program for a few rows.
        """
        if isinstance(sample().backend, CupyBackend):
            return gpu_batch(width)
        return 1 << min(8, max(2, (_BATCH_ELEMENTS // width).bit_length() - 1))

    @cached_property
    def affordable_rows(self) -> int:
        """The size of its batch, halved until a step takes a quarter of a GPU's free memory."""
        rows = batch = self.graph.inputs[0].shape[0]
        if isinstance(self.backend, CupyBackend) and batch > 1:
            room = min(_GPU_BATCH_BYTES, self.backend.free_bytes() // 4)
            while rows > 1 and self._bytes_needed(rows / batch) > room:
                rows //= 2
        return rows

    def batch_for(self, rows: int) -> int:
        """Choose a batch size for so many rows: its own, unless the padding would cost too much."""
        return self.affordable_rows

    @abc.abstractmethod
    def timed(self, *inputs: Array) -> list[Timing]:
        """Run the graph at least once, and return how long each piece of the last run took."""

    @staticmethod
    def _stays_in_loops(product: Node) -> bool:
        """Tell whether a product by weights is quicker step by step than for all steps at once."""
        return False

    def _place_and_run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._run(self._placed(inputs))

    def _placed(self, inputs: Sequence[Array]) -> list[Array]:
        arrays = []
        for node, value in zip(self.graph.inputs, inputs, strict=True):
            arrays.append(self.backend.asarray(value, node.dtype))
            if arrays[-1].shape != node.shape:
                raise ShapeError(f"Expected shape {node.shape}, got {tuple(arrays[-1].shape)}.")
        return arrays

    def sweep(self, columns: Sequence[Array], rows: Rows) -> list[Array]:
        """Run the graph once for each batch of `rows`, and return each output, stacked by step.

        `rows` is a NumPy array of shape (steps, batch size). In step `s`, input `i` is
        `columns[i][rows[s]]`. Columns are arrays of the program's backend or of NumPy, in any
        memory layout, with the dtype of their input.
        """
        self._refuse_moved_variables()
        if rows.ndim != 2 or not rows.size or rows.dtype.kind not in "iu":
            raise ShapeError(
                f"Rows are integers of shape (steps, batch size), with at least one of each, not "
                f"{rows.dtype}{list(rows.shape)}."
            )
        rows = np.ascontiguousarray(rows, np.int64)
        columns = [c if isinstance(c, np.ndarray) else self.backend.asarray(c) for c in columns]
        lowest, highest = rows.min(), rows.max()
        for node, column in zip(self.graph.inputs, columns, strict=True):
            if (*rows.shape[1:], *column.shape[1:]) != node.shape or dtype_of(column) != node.dtype:
                raise ShapeError(
                    f"Rows {rows.shape} of {dtype_of(column)}{list(column.shape)} do not make "
                    f"batches of {node.dtype}{list(node.shape)}."
                )
            if lowest < 0 or highest >= column.shape[0]:
                raise IndexError(f"Rows {lowest} to {highest} lie outside {column.shape[0]} rows.")
        return self._guarded(self._sweep, columns, rows)

    def _guarded(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        """Do `work`, and explain it if a GPU runs out of memory."""
        try:
            return work(*arguments)
        except MemoryError as error:
            traceback.clear_frames(error.__traceback__)  # They hold the step's arrays.
            free = free_bytes_after(error, self.backend)
            if free is None:
                raise
            raise out_of_memory(self.graph, self._bytes_needed, free) from error

    def _refuse_moved_variables(self) -> None:
        if not self.is_usable:
            raise BackendError("A Variable of this program was moved. Trace the function again.")

    def _bytes_needed(self, share: float) -> float:
        """Estimate a step's memory for a share of its batch. Engines add their temporaries."""
        ends = (*self.graph.inputs, *self.graph.outputs)
        return share * sum(node.size * node.dtype.itemsize for node in ends)

    @abc.abstractmethod
    def _run(self, inputs: Sequence[Array]) -> list[Array]: ...

    @abc.abstractmethod
    def _sweep(self, columns: Sequence[Array], rows: Rows) -> list[Array]: ...
