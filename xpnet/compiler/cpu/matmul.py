"""Matrix products: cutting them into blocks that fit the caches, and choosing what to pack."""

import math
import os
from collections.abc import Iterator
from typing import NamedTuple

from xpnet.compiler.cpu.ir import Int, Pointer
from xpnet.compiler.cpu.microkernel import Depth, Tile, Tiling, choose_tiling, finish_row
from xpnet.compiler.cpu.packing import pack, packing_stage
from xpnet.compiler.cpu.stage import CACHE_LINE, Stage, ceil_div, element_cycles, even_block
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.kernels import Kernel, View

T = lambda name, default: int(os.environ.get(name, default))
_PANEL_BYTES = T("PB", 128 * 1024)  # The part of B that is reused by one column of tiles.
_SMALL_BYTES = 32 * 1024  # An operand that stays in the first-level cache as it is.
_UNITS = 8  # The least number of blocks to aim for, so that threads can share them evenly.


class _Plan(NamedTuple):
    """A block's size, and where its operands come from."""

    tiling: Tiling
    rows: int
    columns: int
    depth: int
    packs_a: bool  # In each block.
    packs_b: bool  # In each block.
    prepacks_b: bool  # In a stage of its own, for all blocks.


def _plan(a: View, b: View, target: Target) -> _Plan:
    (rows, depth), columns, dtype = a.shape[-2:], b.shape[-1], a.buffer.dtype
    tiling = choose_tiling(target, dtype, rows, columns)
    # The larger of B and the result is visited once, each block taking its own part.
    by_rows = rows > depth or rows > 4 * columns
    if not by_rows and rows > tiling.rows and columns < _UNITS * tiling.columns:
        tiling = choose_tiling(target, dtype, rows, columns, most_vectors=T("MV", 2))
    panels = ceil_div(columns, tiling.columns)
    if by_rows:
        height = even_block(rows, min(T("RB", 48), ceil_div(rows, _UNITS)), tiling.rows)
        width = even_block(columns, 1024, tiling.columns)
    else:
        height = even_block(rows, min(512, max(32, ceil_div(rows * panels, _UNITS))), tiling.rows)
        width = tiling.columns
    block_depth = even_block(depth, _PANEL_BYTES // (tiling.columns * dtype.itemsize))
    as_is = (b.strides[-1] == 1 or columns == 1) and (
        rows <= tiling.rows or depth * abs(b.strides[-2]) * dtype.itemsize <= _SMALL_BYTES
    )
    prepacks_b = not as_is and rows > 2 * height
    # Lines that lie a multiple of 512 bytes apart compete for the same few cache sets.
    packs_a = a.strides[-1] * dtype.itemsize % 512 == 0 and depth > 16 and panels > 1
    return _Plan(
        tiling, height, width, block_depth, packs_a, not as_is and not prepacks_b, prepacks_b
    )


def matmul(kernel: Kernel, target: Target) -> Iterator[Stage]:
    a, b = kernel.operands
    plan, stage = _plan(a, b, target), Stage(target)
    if plan.prepacks_b:
        packer, b = packing_stage(b, plan.tiling, target)
        yield packer
    *batch, rows, columns = kernel.shape
    depth = a.shape[-1]
    cycles = math.prod(batch) * (
        depth * plan.tiling.cycles + rows * columns * element_cycles(kernel, target)
    )
    blocks = [*batch, ceil_div(columns, plan.columns), ceil_div(rows, plan.rows)]
    writer = _Block(stage, kernel, plan, b)
    for *index, across, down in stage.units(blocks, cycles):
        for k in stage.loop(0, depth, plan.depth):
            writer.multiply(index, down * plan.rows, across * plan.columns, k)
    yield stage


class _Block:
    """Writes the code for one block of the result and one block of depth."""

    def __init__(self, stage: Stage, kernel: Kernel, plan: _Plan, b: View) -> None:
        self.stage, self.kernel, self.plan, self.a, self.b = (
            stage,
            kernel,
            plan,
            kernel.operands[0],
            b,
        )
        self.dtype = b.buffer.dtype
        self.depth = self.a.shape[-1]

    def multiply(self, batch: list[Int], top: Int, left: Int, k: Int) -> None:
        stage, plan, tiling = self.stage, self.plan, self.plan.tiling
        rows, columns = self.kernel.shape[-2:]
        bottom, steps = (
            stage.minimum(top + plan.rows, rows),
            stage.minimum(plan.depth, self.depth - k),
        )
        a, a_row, a_step = self._left(batch, top, k)
        # With several blocks of depth, every tile of the block keeps its totals in between.
        resumes = plan.depth < self.depth
        stride = plan.columns if resumes else tiling.columns
        totals = stage.scratch((plan.rows if resumes else tiling.rows) * stride, self.dtype)
        for across in stage.loop(
            0,
            plan.columns
            if plan.columns == tiling.columns
            else stage.minimum(plan.columns, columns - left),
            tiling.columns,
        ):
            column = left + across
            for width in stage.piece(column, tiling.columns, columns):
                b, b_step = self._right(batch, k, column, width)
                readable = (
                    width
                    if b_step == self.b.strides[-2] and not (plan.packs_b or plan.prepacks_b)
                    else ceil_div(width, tiling.lanes) * tiling.lanes
                )
                for row in stage.loop(top, bottom, tiling.rows):
                    saved = totals + ((row - top) * stride + across if resumes else 0)
                    tile_rows = stage.minimum(tiling.rows, rows - row)
                    last = k + plan.depth >= self.depth
                    with stage.when(last):
                        self._prefetch(batch, row, tile_rows, column, width)
                    for height in stage.piece(row, tiling.rows, rows):
                        tile = Tile(stage, self.dtype, height, readable, tiling.lanes)
                        if resumes:
                            with stage.when(k > 0):
                                tile.resume(saved, stride)
                        offsets = {n: n * a_row for n in range(height)}
                        tile.multiply(
                            a + (row - top) * a_row, offsets, b, [Depth(steps, a_step, b_step)]
                        )
                        tile.save(saved, stride)
                    with stage.when(last):
                        for n in stage.loop(0, tile_rows):
                            index = [*batch, row + n, column]
                            finish_row(
                                stage, self.kernel, saved + n * stride, index, width, tiling.lanes
                            )

    def _left(self, batch: list[Int], top: Int, k: Int) -> tuple[Pointer, int, int]:
        """Return where the block's part of A starts, and its steps by row and by depth."""
        stage, plan, lanes = self.stage, self.plan, self.plan.tiling.lanes
        source, (row_step, depth_step) = (
            stage.address(self.a, [*batch, top, k]),
            self.a.strides[-2:],
        )
        if not plan.packs_a:
            return source, row_step, depth_step
        width = ceil_div(plan.rows, lanes) * lanes
        packed = stage.scratch(plan.depth * width, self.dtype)
        for steps in stage.piece(k, plan.depth, self.depth):
            for height in stage.piece(top, plan.rows, self.a.shape[-2]):
                pack(stage, source, (depth_step, row_step), steps, height, packed, width, lanes)
        return packed, 1, width

    def _right(self, batch: list[Int], k: Int, column: Int, width: int) -> tuple[Pointer, int]:
        """Return where a panel of B starts, and its step by depth."""
        stage, plan, tiling = self.stage, self.plan, self.plan.tiling
        if plan.prepacks_b:
            return stage.address(self.b, [column // tiling.columns, *batch, k]), tiling.columns
        source = stage.address(self.b, [*batch, k, column])
        if not plan.packs_b:
            return source, self.b.strides[-2]
        packed = stage.scratch(plan.depth * tiling.columns, self.dtype)
        for steps in stage.piece(k, plan.depth, self.depth):
            pack(stage, source, self.b.strides, steps, width, packed, tiling.columns, tiling.lanes)
        return packed, tiling.columns

    def _prefetch(self, batch: list[Int], row: Int, rows: Int, column: Int, width: int) -> None:
        """Fetch what the rest of the kernel will touch while the tile is being multiplied."""
        views = dict.fromkeys([*self.kernel.loads.values(), *self.kernel.writes()])
        large = [
            v
            for v in views
            if v.buffer.storage.name != "IOTA"
            and v.elements * v.buffer.dtype.itemsize > 4 * _SMALL_BYTES
        ]
        for n in self.stage.loop(0, rows if large and T("PF", 1) else 0):
            for view in large:
                start = self.stage.address(view, [*batch, row + n, column])
                for offset in range(0, width, CACHE_LINE // view.buffer.dtype.itemsize):
                    (start + offset).prefetch()
