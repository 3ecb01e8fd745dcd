"""The register-tiled product that every matmul and convolution is made of.

A tile holds `rows` x `columns` of the result in vector registers. Each step of depth loads one
row of B, whose columns are contiguous, and broadcasts one element of A for each row of the tile.
A may be laid out in any way: the caller gives each row's offset and each loop's step. No element
beyond `columns` is read from B unless it is `padded` to whole vectors, as packed panels are.
Saved totals are read back in whole vectors, whose lanes beyond `columns` hold nothing of use.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from xpnet.compiler.cpu.ir import INT64, Int, Pointer
from xpnet.compiler.cpu.stage import Stage
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.vectors import Lanes, Register, Vector, load, store
from xpnet.compiler.kernels import Kernel
from xpnet.compiler.rounding import ceil_div, power_above
from xpnet.graph.long_sums import LONGEST_RUN
from xpnet.graph.nodes import DType

_RUN = 2 * LONGEST_RUN  # About as deep as a BLAS library's blocks.


class Tiling(NamedTuple):
    """The size of a full tile, and the cycles that one step of depth takes over all tiles."""

    rows: int
    columns: int
    lanes: int
    cycles: float


class Depth(NamedTuple):
    """A loop over depth: its length, and how far A and B move with each pass."""

    passes: Int
    a_step: Int
    b_step: Int


def step_cycles(rows: int, vectors: int) -> float:
    """Estimate one step of depth for one tile."""
    # Two multiply-adds or loads start per cycle and take four; B streams from level 2.
    return max(rows * vectors / 2, (rows + vectors) / 2, 4, 2.5 * vectors) + 0.1 * (rows + vectors)


@functools.lru_cache(256)
def choose_tiling(
    target: Target, dtype: DType, rows: int, columns: int, most_vectors: int = 8
) -> Tiling:
    """Pick the tile that fits the registers and covers `rows` x `columns` in the fewest cycles."""
    lanes = min(target.lanes(dtype.itemsize), power_above(columns))
    vectors = ceil_div(columns, lanes)

    def pieces(total: int, size: int) -> list[tuple[int, int]]:
        return [(size, total // size), (total % size, total % size > 0)]

    options = []
    for width in range(1, min(vectors, most_vectors) + 1):
        for height in range(1, min(rows, (target.registers - width - 2) // width, 16) + 1):
            cycles = sum(
                m * n * step_cycles(h, w)
                for h, m in pieces(rows, height)
                for w, n in pieces(vectors, width)
            )
            options.append(Tiling(height, width * lanes, lanes, cycles))
    return min(options, key=lambda option: option.cycles)


class Tile:
    """The totals of one tile, starting at zero.

    If they may get very many `terms`, they are now and then added to a second set and begun anew.
    """

    def __init__(
        self,
        stage: Stage,
        dtype: DType,
        rows: int,
        columns: int,
        lanes: int,
        *,
        padded: bool,
        terms: int,
    ) -> None:
        self.ahead: Sequence[int] = (0, 0)  # Where to prefetch A and B with each step, if not 0.
        self._padded = padded
        self._stage = stage
        self._whole = Lanes(lanes, lanes)
        self._vectors = list(stage.columns(columns, lanes, unroll=columns))
        self._zero = Vector.constant(stage, 0, dtype, lanes)
        self._totals = [[Register(self._zero) for _ in self._vectors] for _ in range(rows)]
        self._set_aside: dict[Register, Register] = {}
        if terms > 2 * _RUN:
            self._set_aside = {total: Register(self._zero) for row in self._totals for total in row}
            self._run = Register(Vector.constant(stage, 0, INT64, 1))

    def add(self, at: Pointer, stride: int) -> None:
        """Add totals that were saved earlier. Starting from them would lose digits."""
        for row, totals in enumerate(self._totals):
            for (column, _), total in zip(self._vectors, totals, strict=True):
                total.set(total.get() + load(at + (row * stride + column), self._whole))

    def save(self, at: Pointer, stride: Int) -> None:
        for total, earlier in self._set_aside.items():
            total.set(total.get() + earlier.get())
        for row, totals in enumerate(self._totals):
            for (column, lanes), total in zip(self._vectors, totals, strict=True):
                # Rows that hold whole vectors have room for the unused lanes.
                roomy = isinstance(stride, int) and stride % lanes.width == 0
                store(total.get(), at + (row * stride + column), None if roomy else lanes)

    def multiply(
        self, a: Pointer, rows: Mapping[int, Int], b: Pointer, depth: Sequence[Depth]
    ) -> None:
        """Add the products over the nested loops `depth`. `rows` maps tile rows to offsets in A."""
        if not depth:
            if self.ahead[0]:
                (a + self.ahead[0]).prefetch()
            for column, _ in self._vectors[:: 16 // self._whole.width] if self.ahead[1] else ():
                (b + (self.ahead[1] + column)).prefetch()
            self._step(a, rows, b)
            return
        (count, a_step, b_step), *inner = _merged(depth)
        for start, steps in self._runs(count) if self._set_aside and not inner else [(0, count)]:
            left, right = a + start * a_step, b + start * b_step
            for k in self._stage.loop(0, steps, unroll=1 if inner else 3, literal=True):
                self.multiply(left + k * a_step, rows, right + k * b_step, inner)

    def _runs(self, count: Int) -> Iterator[tuple[Int, Int]]:
        """Cut a loop into runs. Set the totals aside after one if they have had enough terms."""
        stage = self._stage
        for start in stage.loop(0, count, _RUN):
            yield start, (steps := stage.minimum(_RUN, count - start))
            self._run.set(run := self._run.get() + Vector.splat(stage, steps, INT64, 1))
            with stage.when((run > _RUN - 1).any()):
                self._run.set(run.lift(0))
                for total, earlier in self._set_aside.items():
                    earlier.set(earlier.get() + total.get())
                    total.set(self._zero)

    def _step(self, a: Pointer, rows: Mapping[int, Int], b: Pointer) -> None:
        right = [
            load(b + column, self._whole if self._padded else lanes)
            for column, lanes in self._vectors
        ]
        for row, offset in rows.items():
            left = load(a + offset, self._whole, stride=0)
            for total, vector in zip(self._totals[row], right, strict=True):
                total.add_product(left, vector)


class ChannelwiseTile(Tile):
    """Multiplies each column of B by the same column of A, as a depthwise convolution does."""

    def _step(self, a: Pointer, rows: Mapping[int, Int], b: Pointer) -> None:
        right = [load(b + column, lanes) for column, lanes in self._vectors]
        for row, offset in rows.items():
            pairs = zip(self._vectors, right, strict=True)
            for total, ((column, lanes), vector) in zip(self._totals[row], pairs, strict=True):
                left = load(a + (offset + column), lanes)
                total.add_product(left, vector)


def _merged(depth: Sequence[Depth]) -> list[Depth]:
    """Make one loop of any two that walk on evenly through both A and B."""
    loops = [depth[-1]]
    for outer in reversed(depth[:-1]):
        count, a_step, b_step = inner = loops[0]
        if count == 1:
            loops[0] = outer
        elif isinstance(count, int) and outer[1:] == (count * a_step, count * b_step):
            loops[0] = inner._replace(passes=outer.passes * count)
        else:
            loops.insert(0, outer)
    return loops


def without_sizes(stage: Stage, depth: Sequence[Depth]) -> list[Depth]:
    """Return the same loops, with no literals but the steps of the innermost."""
    *outer, inner = _merged(depth)
    loops = [Depth(*map(stage.limit, loop)) for loop in outer]
    return [*loops, inner._replace(passes=stage.limit(inner.passes))]


def finish_row(
    stage: Stage, kernel: Kernel, totals: Pointer, index: Sequence[Int], columns: int, lanes: int
) -> None:
    """Run the rest of the kernel on saved totals that start at `index`."""
    for column, part in stage.columns(columns, lanes, 16 // (len(kernel.body) + 2), literal=True):
        stage.finish(
            kernel,
            [*index[:-1], index[-1] + column],
            part,
            load(totals + column, Lanes(lanes, lanes)),
        )
