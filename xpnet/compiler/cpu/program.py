"""The CPU engine."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from xpnet._base.locks import cached_property
from xpnet.backends import Array
from xpnet.compiler.cpu.executable import Executable
from xpnet.compiler.rounding import ceil_div, power_above, power_below
from xpnet.compiler.simplify import gathering
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import VIEWS
from xpnet.graph.program import Program, Rows
from xpnet.graph.timing import Timing, matrix_flops

_STAGING_BYTES = 2**24
_ACTIVATION_BYTES = 2**18  # A few such arrays stay in a core's own cache.
_FLOPS_PER_BYTE = 48  # Of weights, so that reading them is a small part of the time.
_READING_FLOPS = 4  # Take as long as reading one byte of weights.
_WASTED_FLOPS = 2e8  # On padding, at most, before a batch of another size is compiled.
_STEP_ROWS, _STEP_WEIGHTS = 64, 2**17  # At least and at most, for a product to stay in a loop.
_KERNEL_WEIGHT = 4  # Winograd convolution reads more weights for less arithmetic.


class CpuProgram(Program):
    """Runs a graph as native code, which is compiled when first needed."""

    _has_channelwise_convolution = True

    @cached_property
    def _once(self) -> Executable:
        return Executable(self.graph)

    @cached_property
    def _gathering(self) -> Executable:
        return Executable(gathering(self.graph), moving=[len(self.graph.inputs)])

    @cached_property
    def _walking(self) -> Executable:
        return Executable(self.graph, moving=range(len(self.graph.inputs)))

    @property
    def nbytes(self) -> int:
        """Estimate what it keeps alive, apart from its graph, packed weights and shared blocks."""
        made = (vars(self).get(name) for name in ("_once", "_gathering", "_walking"))
        return sum(executable.nbytes for executable in made if executable)

    @classmethod
    def best_batch(cls, width: int, sample: Callable[[], Program]) -> int:
        return program.rows_within_cache if isinstance(program := sample(), CpuProgram) else 256

    @cached_property
    def rows_within_cache(self) -> int:
        """A batch size whose activations fit a core's cache, yet repay reading the weights."""
        rows, (widest, flops, weights) = self.graph.inputs[0].shape[0], self._load
        paying = power_above(_FLOPS_PER_BYTE * weights * rows // flops)
        return min(256, max(power_below(_ACTIVATION_BYTES * rows // widest), min(paying, 128)))

    def batch_for(self, rows: int) -> int:
        """Take a smaller one of 1 to 8, 10, 12, 14, 16, 20... if that saves enough padding."""
        own, (_, flops, weights) = self.graph.inputs[0].shape[0], self._load

        def cost(size: int) -> int:
            return ceil_div(rows, size) * (size * flops // own + _READING_FLOPS * weights)

        sizes = [n << k for k in range(own.bit_length()) for n in (1, 3, 5, 7) if n << k < own]
        best = min([own, *sizes], key=cost)
        return best if cost(own) - cost(best) > max(cost(own) / 10, _WASTED_FLOPS) else own

    @cached_property
    def _load(self) -> tuple[int, int, int]:
        """The bytes of a batch's widest array, its operations, and the bytes of the weights."""
        widest, flops, moving = 1, 1, set(self.graph.inputs)
        for node in self.graph.nodes():
            if node in moving or not moving.isdisjoint(node.operands):
                moving.add(node)
                widest = max(widest, node.size * node.dtype.itemsize * (node.op not in VIEWS))
                flops += matrix_flops(node)
        weights = sum(
            math.prod(v.shape) * v.dtype.itemsize * (_KERNEL_WEIGHT if len(v.shape) > 2 else 1)
            for v in self.variables
        )
        return widest, flops, weights

    @staticmethod
    def _stays_in_loops(product: Node) -> bool:
        """The result then never leaves the core. The weights must stay in its cache, too."""
        many = len(product.shape) == 2 and product.shape[0] >= _STEP_ROWS
        return many and product.operands[1].size <= _STEP_WEIGHTS

    def on_numpy(self) -> Callable[..., list[Array]]:
        return self._once.run

    def timed(self, *inputs: Array) -> list[Timing]:
        return self._once.timed(*map(_contiguous, self._placed(inputs)))

    def _run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._once.run(*map(_contiguous, inputs))

    def _sweep(self, columns: Sequence[Array], rows: Rows) -> list[Array]:
        if all(column.flags.c_contiguous and column.dtype.isnative for column in columns):
            return self._steps(columns, rows)
        # Generated code knows one layout. NumPy gathers from any other, a few batches at a time.
        batch_bytes = sum(node.size * node.dtype.itemsize for node in self.graph.inputs)
        count = min(len(rows), math.ceil(len(rows) * batch_bytes / _STAGING_BYTES) or 1)
        return _joined([self._staged(columns, block) for block in np.array_split(rows, count)])

    def _staged(self, columns: Sequence[Array], rows: Rows) -> list[Array]:
        staged = [
            np.asarray(column[rows.ravel()], node.dtype, order="C")
            for column, node in zip(columns, self.graph.inputs, strict=True)
        ]
        return self._steps(staged, np.arange(rows.size, dtype=np.int64).reshape(rows.shape))

    def _steps(self, columns: Sequence[Array], rows: Rows) -> list[Array]:
        # Predictions usually go through rows in order, apart from a padded last batch. Those are
        # read where they lie.
        whole = None if self.graph.updates else _batches_in_order(rows)
        if whole is None:
            # Each step may look at the next one's row numbers, so the last needs a successor.
            return self._gathering.sweep([*columns, np.concatenate([rows, rows[-1:]])], len(rows))
        parts = [self._walking.sweep([c[rows[0, 0] :] for c in columns], whole)] if whole else []
        if whole < len(rows):
            parts.append(self._staged(columns, rows[whole:]))
        return _joined(parts)


def _contiguous(x: Array) -> Array:
    return np.asarray(x, order="C")


def _joined(parts: Sequence[list[Array]]) -> list[Array]:
    return parts[0] if len(parts) == 1 else list(map(np.concatenate, zip(*parts, strict=True)))


def _batches_in_order(rows: Rows) -> int | None:
    """Count the leading batches of successive rows, if at most a padded one follows."""
    flat = rows.ravel()
    breaks = np.flatnonzero(np.diff(flat) != 1)
    if not breaks.size:
        return len(rows)
    whole = int(breaks[0] + 1) // rows.shape[1]
    return whole if whole == len(rows) - 1 and flat[breaks[0] + 1] == flat[0] else None
