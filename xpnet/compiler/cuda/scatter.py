"""Kernels whose root is SCATTER_ADD, such as an embedding's gradient.

Atomic additions would round differently from run to run. So the values are sorted by the row that
they go to, and each row adds its own in order. One row, such as the padding's, may get most of
them, so blocks of 32 values for one row are summed first, then blocks of 32 blocks, and so on.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpnet.compiler.cuda.code import Address, CudaCode, alignment, width_for
from xpnet.compiler.cuda.instructions import c_type, instruction
from xpnet.compiler.cuda.loops import LoopTask, Map
from xpnet.compiler.cuda.tasks import GpuTarget, Use
from xpnet.compiler.kernels import Kernel, View
from xpnet.compiler.rounding import ceil_div
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Primitive

_WAYS = 16  # The runs that one pass of the sort merges.
_BLOCK = 32
_FEWEST_BLOCKS = 4  # Fewer are not worth a launch.
_POSITION = np.dtype("int64")


class _SortedRows(NamedTuple):
    """The rows in some order, and the `origins` of each among the values, unless none has moved."""

    rows: View
    origins: View | None = None

    @property
    def views(self) -> list[View]:
        return [view for view in self if view]

    def origin(self, code: CudaCode, place: str) -> str:
        return f"Index({code.element(self.origins, place) if self.origins else place})"


class _Level(NamedTuple):
    """Sums of `span` neighbours in the sorted order. With a `span` of 1, the values, unsorted."""

    values: View
    span: int

    def add(self, code: CudaCode, order: _SortedRows, place: str, total: str, width: int) -> None:
        """Write the code that adds the sum which starts at `place` to a vector of outputs."""
        values, length = self.values, math.prod(self.values.shape[1:])
        number = order.origin(code, place) if self.span == 1 else f"{place} / {self.span}"
        offset = f"{values.offset} + {number} * {length} + o % {length}"
        term = code.load(Address(values.buffer, offset, 1, width_for(alignment(values)) > 1), width)
        added = instruction(Primitive.ADD, values.buffer.dtype, [f"{total}[j]", f"{term}[j]"])
        code.line(f"EACH(j, {width}) {total}[j] = {added};")


class _Merge(LoopTask):
    """One pass of a stable merge sort, which joins sorted runs of `run` rows.

    A row's place is the number of rows before it, which a binary search counts in each run.
    """

    def __init__(self, before: _SortedRows, run: int, target: GpuTarget) -> None:
        shape = before.rows.shape
        super().__init__(shape, [0], target)
        self.before, self.run, self.label = before, run, f"merge runs of {run}"
        rows = View.fresh(shape, before.rows.buffer.dtype)
        self.after = _SortedRows(rows, View.fresh(shape, _POSITION))
        self.terms = min(_WAYS, ceil_div(self.outputs, run))
        self.waits_per_term *= 4 * run.bit_length()  # A search's loads follow each other.
        self.totals = [Node(Primitive.SUM, (), shape, _POSITION)]
        self.reads = [Use(view.buffer) for view in before.views]
        self.writes = [Use(view.buffer) for view in self.after.views]

    @property
    def _first(self) -> str:
        return f"o / {self.run * self.terms} * {self.run * self.terms}"

    def add_term(self, code: CudaCode, width: int, totals: Sequence[str]) -> None:
        rows = self.before.rows
        own, other = code.let(code.element(rows, "o")), code.element(rows, "i")
        low = code.let(f"{self._first} + r * {self.run}", "const Index")
        high = f"minimum<Index>({low} + {self.run}, {self.outputs})"
        earlier = f"[&](Index i) {{ return i < o ? {other} <= {own} : {other} < {own}; }}"
        code.line(f"{totals[0]}[0] += search({low}, {high}, {earlier}) - {low};")

    def finish(self, code: CudaCode, width: int, totals: Sequence[str]) -> None:
        place = code.let(f"{self._first} + {totals[0]}[0]", "const Index")
        moved = code.element(self.before.rows, "o"), self.before.origin(code, "o")
        for view, value in zip(self.after.views, moved, strict=True):
            code.line(f"{code.element(view, place)} = {value};")


class _BlockSums(LoopTask):
    """The level above `lower`. A block that spans several rows is never used, and gets zeros."""

    terms = _BLOCK

    def __init__(self, order: _SortedRows, lower: _Level, target: GpuTarget) -> None:
        span, dtype = lower.span * _BLOCK, lower.values.buffer.dtype
        shape = (order.rows.shape[0] // span, math.prod(lower.values.shape[1:]))
        super().__init__(shape, [0, 1], target)
        self.order, self.lower, self.label = order, lower, f"sum blocks of {span}"
        self.level = _Level(View.fresh(shape, dtype), span)
        self.width, self.totals = width_for(shape[1]), [Node(Primitive.SUM, (), shape, dtype)]
        self.reads = [Use(view.buffer) for view in (*order.views, lower.values)]
        self.writes = [Use(self.level.values.buffer)]

    def add_term(self, code: CudaCode, width: int, totals: Sequence[str]) -> None:
        sums, span = self.level
        first = code.let(f"o / {sums.shape[1]} * {span}", "const Index")
        ends = [code.element(self.order.rows, place) for place in (first, f"{first} + {span - 1}")]
        with code.block(f"if ({' == '.join(ends)})"):
            self.lower.add(code, self.order, f"({first} + r * {self.lower.span})", totals[0], width)

    def finish(self, code: CudaCode, width: int, totals: Sequence[str]) -> None:
        code.store(Address(self.level.values.buffer, "o"), width, totals[0])


class _RowSums(Map):
    """Each row finds its values in the sorted order, and adds the largest blocks that fit."""

    def __init__(
        self, kernel: Kernel, target: GpuTarget, order: _SortedRows, levels: Sequence[_Level]
    ) -> None:
        super().__init__(kernel, target)
        self.order, self.levels, self.length = order, levels, math.prod(kernel.shape[1:])
        sources = [*order.views, *(level.values for level in levels)]
        self.uses(whole=sources, width=width_for(self.length))

    def roots(self, code: CudaCode, width: int, totals: Sequence[str]) -> Sequence[str]:
        rows, own = self.order.rows, f"o / {self.length}"
        other, count = code.element(rows, "i"), rows.shape[0]
        below = f"[&](Index i) {{ return {other} < 0 || u64({other}) < {own}; }}"
        equal = f"[&](Index i) {{ return u64({other}) == {own}; }}"
        place = code.let(f"search(0, {count}, {below})", "Index")
        end = code.let(f"search({place}, {count}, {equal})")
        total = code.let("{}", f"Vec<{c_type(self.kernel.roots[0].dtype)}, {width}>")
        # Up through the levels until `place` starts one of the largest blocks, and down again.
        rising = [(level, f" && {place} % {level.span * _BLOCK}") for level in self.levels[:-1]]
        for level, unaligned in (*rising, *((level, "") for level in reversed(self.levels))):
            fits = f"{place} + {level.span} <= {end}{unaligned}"
            with code.block(f"for (; {fits}; {place} += {level.span})"):
                level.add(code, self.order, place, total, width)
        return [total]


def scatter_add(kernel: Kernel, target: GpuTarget) -> list[LoopTask]:
    values, rows = kernel.operands
    count, order, levels, run = rows.shape[0], _SortedRows(rows), [_Level(values, 1)], 1
    tasks: list[LoopTask] = []
    while run < count:
        tasks.append(merge := _Merge(order, run, target))
        order, run = merge.after, run * _WAYS
    while count >= _FEWEST_BLOCKS * _BLOCK * levels[-1].span:
        tasks.append(sums := _BlockSums(order, levels[-1], target))
        levels.append(sums.level)
    return [*tasks, _RowSums(kernel, target, order, levels)]
