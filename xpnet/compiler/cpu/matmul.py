"""Matrix products: cutting them into blocks that fit the caches, and choosing what to pack."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from xpnet.compiler.cpu.ir import Int, Pointer
from xpnet.compiler.cpu.lookahead import Lookahead
from xpnet.compiler.cpu.microkernel import Depth, Tile, Tiling, choose_tiling, finish_row
from xpnet.compiler.cpu.packing import pack, packing_stage
from xpnet.compiler.cpu.stage import Stage, element_cycles, even_block, far
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.kernels import Kernel, View
from xpnet.compiler.rounding import ceil_div

_PANEL_BYTES = 128 * 1024  # The part of B that a column of tiles reads again and again.
_UNITS = 8  # The least number of blocks to aim for, so that threads can share them evenly.
_WIDE_BLOCK = (48, 1024)  # At most, where the result is larger than B.
_TALL_BLOCK_ROWS = (32, 512)  # Otherwise: at least enough to pay for packing a panel, and at most.


class _MatmulPlan(NamedTuple):
    """A block's size, and where its operands come from."""

    tiling: Tiling
    rows: int
    columns: int
    depth: int
    packs_a: bool  # In each block.
    packs_b: bool  # In each block.
    prepacks_b: bool  # In a stage of its own, for all blocks.


def _plan(a: View, b: View, target: Target) -> _MatmulPlan:
    (rows, depth), columns, dtype = a.shape[-2:], b.shape[-1], a.buffer.dtype
    tiling = choose_tiling(target, dtype, rows, columns)
    # The larger of B and the result is visited once, each block taking its own part.
    by_rows = rows > depth or rows > 4 * columns
    if not by_rows and rows > tiling.rows and columns < _UNITS * tiling.columns:
        tiling = choose_tiling(target, dtype, rows, columns, most_vectors=2)
    panels = ceil_div(columns, tiling.columns)
    small = depth * abs(b.strides[-2]) * dtype.itemsize <= _PANEL_BYTES
    as_is = (b.strides[-1] == 1 or columns == 1) and (small or rows <= tiling.rows)
    kept = b.buffer.invariant and not (as_is and small)  # Packed once for many steps.
    if by_rows:
        height = min(_WIDE_BLOCK[0], ceil_div(rows, _UNITS))
        width = even_block(columns, _WIDE_BLOCK[1], tiling.columns)
    else:
        least, most = _TALL_BLOCK_ROWS
        height = min(most, max(1 if as_is or kept else least, ceil_div(rows * panels, _UNITS)))
        width = tiling.columns
    height = even_block(rows, height, tiling.rows)
    # Lines that lie a multiple of 512 bytes apart compete for the same few cache sets.
    crowded = a.strides[-1] != 0 and a.strides[-1] * dtype.itemsize % 512 == 0
    return _MatmulPlan(
        tiling,
        height,
        width,
        even_block(depth, _PANEL_BYTES // (tiling.columns * dtype.itemsize)),
        packs_a=crowded and depth > 16 and panels > 1,
        packs_b=not (as_is or kept) and rows <= 2 * height,
        prepacks_b=kept or (not as_is and rows > 2 * height),
    )


def matmul(kernel: Kernel, target: Target, lookahead: Lookahead | None = None) -> Iterator[Stage]:
    a, b = kernel.operands
    plan, stage = _plan(a, b, target), Stage(target)
    stage.ahead = 0  # Each tile prefetches its own part.
    stage.literal_strides = True
    if plan.prepacks_b:
        packer, b = packing_stage(b, plan.tiling, target)
        yield packer
    *batch, rows, columns = kernel.shape
    cycles = a.shape[-1] * plan.tiling.cycles + rows * columns * element_cycles(kernel, target)
    blocks = [*batch, ceil_div(columns, plan.columns), ceil_div(rows, plan.rows)]
    for *index, across, down in stage.units(blocks, math.prod(batch) * cycles):
        corner = [*index, down * plan.rows, across * plan.columns]
        _Block(stage, kernel, plan, b, corner, lookahead).write()
    yield stage


class _Operand(NamedTuple):
    """Where a tile's part of A or B starts, and its steps by depth and, for A, by row."""

    start: Pointer
    depth_step: int
    row_step: int = 0


class _Block:
    """Writes the code for the block of the result that starts at the index `corner`."""

    def __init__(
        self,
        stage: Stage,
        kernel: Kernel,
        plan: _MatmulPlan,
        b: View,
        corner: list[Int],
        lookahead: Lookahead | None,
    ) -> None:
        self.stage, self.kernel, self.plan, self.tiling = stage, kernel, plan, plan.tiling
        self.a, self.b, self.dtype, self.lookahead = (
            kernel.operands[0],
            b,
            b.buffer.dtype,
            lookahead,
        )
        *self.batch, self.top, self.left = corner
        (self.rows, self.columns), self.depth = kernel.shape[-2:], self.a.shape[-1]
        # Whole rows are finished as one run if they can be: no row then ends in a partial vector.
        merged = (*kernel.shape[:-2], self.rows * self.columns)
        self.flat = kernel.reshaped(merged) if plan.columns >= self.columns else None
        # Totals are kept for the whole block, or else for one tile at a time.
        self.keeps = self.flat is not None or plan.depth < self.depth
        kept: _MatmulPlan | Tiling = plan if self.keeps else self.tiling
        self.stride = self.columns if self.flat else kept.columns
        self.totals = stage.scratch(kept.rows * self.stride + stage.target.lanes(), self.dtype)

    def write(self) -> None:
        stage, plan, tiling = self.stage, self.plan, self.tiling
        bottom = stage.minimum(self.top + plan.rows, self.rows)
        span = (
            1
            if plan.columns == tiling.columns
            else stage.minimum(plan.columns, self.columns - self.left)
        )
        for k in stage.loop(0, self.depth, plan.depth):
            a = self._left(k)
            for across in stage.loop(0, span, tiling.columns):
                for width in stage.piece(self.left + across, tiling.columns, self.columns):
                    b = self._right(k, self.left + across, width)
                    for row in stage.loop(self.top, bottom, tiling.rows):
                        self._tile(k, row, across, width, a, b)
        if self.flat:
            index = [*self.batch, self.top * self.columns]
            for height in stage.piece(self.top, plan.rows, self.rows):
                finish_row(
                    stage,
                    self.flat,
                    self.totals,
                    index,
                    height * self.columns,
                    stage.target.lanes(),
                )

    def _tile(self, k: Int, row: Int, across: Int, width: int, a: _Operand, b: _Operand) -> None:
        stage, plan, tiling, column = self.stage, self.plan, self.tiling, self.left + across
        saved = self.totals + ((row - self.top) * self.stride + across if self.keeps else 0)
        rows, last = stage.minimum(tiling.rows, self.rows - row), k + plan.depth >= self.depth
        if views := far([*self.kernel.loads.values(), *self.kernel.writes()]):
            with stage.when(last):
                for n in stage.loop(0, rows):
                    stage.prefetch(views, [*self.batch, row + n, column], width)
        for height in stage.piece(row, tiling.rows, self.rows):
            padded = plan.packs_b or plan.prepacks_b
            tile = Tile(
                stage, self.dtype, height, width, tiling.lanes, padded=padded, terms=plan.depth
            )
            start, offsets = (
                a.start + (row - self.top) * a.row_step,
                {n: n * a.row_step for n in range(height)},
            )
            steps = stage.minimum(plan.depth, self.depth - k)
            for done, count in (
                self.lookahead.between(stage, steps) if self.lookahead else [(0, steps)]
            ):
                depth = Depth(count, a.depth_step, b.depth_step)
                tile.multiply(
                    start + done * a.depth_step, offsets, b.start + done * b.depth_step, [depth]
                )
            if plan.depth < self.depth:
                with stage.when(k > 0):
                    tile.add(saved, self.stride)
            tile.save(saved, self.stride)
        if not self.flat:
            with stage.when(last):
                for n in stage.loop(0, rows):
                    index = [*self.batch, row + n, column]
                    finish_row(
                        stage, self.kernel, saved + n * self.stride, index, width, tiling.lanes
                    )

    def _left(self, k: Int) -> _Operand:
        stage, plan, lanes = self.stage, self.plan, self.tiling.lanes
        source = stage.address(self.a, [*self.batch, self.top, k])
        row_step, depth_step = self.a.strides[-2:]
        if not plan.packs_a:
            return _Operand(source, depth_step, row_step)
        width = ceil_div(plan.rows, lanes) * lanes
        packed = stage.scratch(plan.depth * width, self.dtype)
        for steps in stage.piece(k, plan.depth, self.depth):
            for height in stage.piece(self.top, plan.rows, self.rows):
                pack(stage, source, (depth_step, row_step), steps, height, packed, width, lanes)
        return _Operand(packed, width, 1)

    def _right(self, k: Int, column: Int, width: int) -> _Operand:
        stage, plan, tiling = self.stage, self.plan, self.tiling
        if plan.prepacks_b:
            return _Operand(
                stage.address(self.b, [column // tiling.columns, *self.batch, k]), tiling.columns
            )
        source = stage.address(self.b, [*self.batch, k, column])
        if not plan.packs_b:
            return _Operand(source, self.b.strides[-2])
        packed = stage.scratch(plan.depth * tiling.columns, self.dtype)
        for steps in stage.piece(k, plan.depth, self.depth):
            pack(stage, source, self.b.strides, steps, width, packed, tiling.columns, tiling.lanes)
        return _Operand(packed, tiling.columns)
