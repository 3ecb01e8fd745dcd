"""The CPU engine."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from xpnet.backends import Array
from xpnet.compiler.cpu.executable import Executable
from xpnet.compiler.simplify import gathering
from xpnet.graph.program import Program, Rows
from xpnet.graph.timing import Timing

_STAGING_BYTES = 2**24


class CpuProgram(Program):
    """Runs a graph as native code, which is compiled when first needed."""

    _has_channelwise_convolution = True

    @functools.cached_property
    def _once(self) -> Executable:
        return Executable(self.graph, stepping=False)

    @functools.cached_property
    def _sweeping(self) -> Executable:
        return Executable(gathering(self.graph), stepping=True)

    def _run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._once.run(*[np.asarray(x, order="C") for x in inputs])

    def timed(self, *inputs: Array) -> list[Timing]:
        return self._once.timed(*[np.asarray(x, order="C") for x in self._placed(inputs)])

    def _sweep(self, columns: Sequence[Array], rows: Rows) -> list[Array]:
        if all(column.flags.c_contiguous and column.dtype.isnative for column in columns):
            return self._steps(columns, rows)
        # Generated code knows one layout. NumPy gathers from any other, a few batches at a time.
        batch_bytes = sum(node.size * node.dtype.itemsize for node in self.graph.inputs)
        results = []
        for block in np.array_split(
            rows, min(len(rows), math.ceil(len(rows) * batch_bytes / _STAGING_BYTES) or 1)
        ):
            staged = [
                np.asarray(column[block.ravel()], node.dtype, order="C")
                for column, node in zip(columns, self.graph.inputs, strict=True)
            ]
            results.append(
                self._steps(staged, np.arange(block.size, dtype=np.int64).reshape(block.shape))
            )
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def _steps(self, columns: Sequence[Array], rows: Rows) -> list[Array]:
        # Each step may look at the next one's row numbers, so the last needs a successor.
        return self._sweeping.run(*columns, np.concatenate([rows, rows[-1:]]), steps=len(rows))
