"""Matrix products: cutting them into blocks that fit the caches, and choosing what to pack."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xpnet.compiler.cpu.ir import Int, Pointer
from xpnet.compiler.cpu.lookahead import Lookahead
from xpnet.compiler.cpu.microkernel import Depth, Tile, Tiling, choose_tiling, finish_row
from xpnet.compiler.cpu.packing import pack, packing_stage
from xpnet.compiler.cpu.stage import Stage, element_cycles, even_block, far
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.vectors import Register
from xpnet.compiler.kernels import Buffer, Kernel, View
from xpnet.compiler.rounding import ceil_div, power_below

_PANEL_BYTES = 128 * 1024  # The part of B that a column of tiles reads again and again.
_UNITS = 8  # The least number of blocks to aim for, so that threads can share them evenly.
_WIDE_BLOCK = (48, 1024)  # At most, where the result is larger than B.
_TALL_BLOCK_ROWS = (32, 512)  # Otherwise: at least enough to pay for packing a panel, and at most.
_SLAB, _SIDE = 64, 256  # A block that reads B once and in place: its depth at a time, and its size.
_LEAST_SPAN = 256  # The depth that pays for a partial result.
_STREAMED_ROWS = range(6, 129)  # Fewer need packed weights. More repay packing them in each step.
_KEPT_BYTES = 2**24  # Of all the weights of which a program keeps packed copies.


class _MatmulPlan(NamedTuple):
    """A block's size, and where its operands come from."""

    tiling: Tiling
    rows: int
    columns: int
    depth: int
    packs_a: bool  # In each block.
    packs_b: bool  # In each block.
    prepacks_b: bool  # In a stage of its own, for all blocks.
    streams_b: bool = False  # Whether each block prefetches its next part of B.
    span: int = 0  # If not 0, each matrix of the result is the sum over this much of the depth.


def mark_far_weights(products: Iterable[Kernel]) -> None:
    """Keep no packed copy of weights that together are too large for a cache.

    Each batch size and length is a program. Their copies would keep displacing each other.
    """
    weights, others = set[Buffer](), set[Buffer]()
    for a, b in (kernel.operands for kernel in products):
        suits = len(b.shape) == 2 and b.strides[1] == 1 and a.shape[0] >= _STREAMED_ROWS.start
        large = b.buffer.invariant and b.buffer.nbytes > _PANEL_BYTES
        (weights if suits and large else others).add(b.buffer)
    if sum(buffer.nbytes for buffer in weights - others) > _KEPT_BYTES:
        for buffer in weights - others:
            buffer.far = True


def _plan(a: View, b: View, target: Target) -> _MatmulPlan:
    (rows, depth), columns, dtype = a.shape[-2:], b.shape[-1], a.buffer.dtype
    tiling = choose_tiling(target, dtype, rows, columns)
    if b.buffer.far and b.buffer.invariant and rows in _STREAMED_ROWS:
        width = even_block(columns, min(columns // _UNITS, _SIDE), tiling.columns)
        height, slab = even_block(rows, rows, tiling.rows), even_block(depth, _SLAB)
        return _MatmulPlan(tiling, height, width, slab, False, False, False, streams_b=True)
    # The larger of B and the result is visited once, each block taking its own part.
    by_rows = rows > depth or rows > 4 * columns
    if not by_rows and rows > tiling.rows and columns < _UNITS * tiling.columns:
        tiling = choose_tiling(target, dtype, rows, columns, most_vectors=2)
    panels = ceil_div(columns, tiling.columns)
    small = depth * abs(b.strides[-2]) * dtype.itemsize <= _PANEL_BYTES
    as_is = (b.strides[-1] == 1 or columns == 1) and (small or rows <= tiling.rows)
    # Packed once for many steps.
    kept = b.buffer.invariant and not (b.buffer.far or (as_is and small))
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
    by_depth = len(kernel.shape) == 2 and a.strides[0] == b.strides[1] == 1
    if by_depth and a.shape[1] >= max(2 * _LEAST_SPAN, *kernel.shape):
        return _outer_products(kernel, target)
    return _stages(kernel, _plan(a, b, target), target, lookahead)


def _outer_products(kernel: Kernel, target: Target) -> Iterator[Stage]:
    """Multiply two tall arrays over their rows, as the gradient of a weight matrix does.

    Both are read once and in order, a slab of rows at a time. Threads take different rows, usually
    those that they have just computed, and a second stage adds up their results.
    """
    (rows, columns), depth, (root,) = kernel.shape, kernel.operands[0].shape[1], kernel.roots
    tiling = choose_tiling(target, root.dtype, rows, columns)
    width = even_block(columns, _SIDE, tiling.columns)
    across = ceil_div(columns, width)
    parts = min(ceil_div(_UNITS, across * ceil_div(rows, _SIDE)), depth // _LEAST_SPAN)
    span = ceil_div(depth, power_below(parts))
    parts, slab = ceil_div(depth, span), even_block(span, _SLAB)
    height = even_block(rows, min(_SIDE, ceil_div(rows * across * parts, _UNITS)), tiling.rows)
    plan = _MatmulPlan(tiling, height, width, slab, False, False, False)
    if parts == 1:
        yield from _stages(kernel, plan, target, None)
        return
    sums = View.fresh((parts, rows, columns), root.dtype)
    operands = [
        View(x.buffer, (parts, *x.shape), (0, *x.strides), x.offset) for x in kernel.operands
    ]
    product = Kernel(sums.shape, [root], operands, stores=[(root, sums)])
    yield from _stages(product, plan._replace(span=span), target, None)

    stage, kernel = Stage(target), kernel.reshaped((rows * columns,)) or kernel
    sums, cycles = sums.buffer.view((parts, *kernel.shape)), element_cycles(kernel, target)
    for index, lanes in stage.elements(kernel.shape, cycles + parts / target.lanes()):
        total = Register(stage.read(sums, [0, *index], lanes))
        for part in stage.loop(1, parts, unroll=0):
            total.set(total.get() + stage.read(sums, [part, *index], lanes))
        stage.finish(kernel, index, lanes, total.get())
    yield stage


def _stages(
    kernel: Kernel, plan: _MatmulPlan, target: Target, lookahead: Lookahead | None
) -> Iterator[Stage]:
    (a, b), stage = kernel.operands, Stage(target)
    stage.ahead = 0  # Each tile prefetches its own part.
    stage.literal_strides = True
    if plan.prepacks_b:
        packer, b = packing_stage(b, plan.tiling, target)
        yield packer
    *batch, rows, columns = kernel.shape
    cycles = (plan.span or a.shape[-1]) * plan.tiling.cycles
    cycles += rows * columns * element_cycles(kernel, target)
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
        self.first: Int = self.batch[0] * stage.size(plan.span) if plan.span else 0
        self.stop = (
            stage.minimum(self.first + stage.limit(plan.span), self.depth)
            if plan.span
            else self.depth
        )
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
        for k in stage.loop(self.first, self.stop, plan.depth):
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
        rows, last = stage.minimum(tiling.rows, self.rows - row), k + plan.depth >= self.stop
        if views := far([*self.kernel.loads.values(), *self.kernel.writes()]):
            with stage.when(last):
                for n in stage.loop(0, rows):
                    stage.prefetch(views, [*self.batch, row + n, column], width)
        for height in stage.piece(row, tiling.rows, self.rows):
            padded = plan.packs_b or plan.prepacks_b
            tile = Tile(
                stage, self.dtype, height, width, tiling.lanes, padded=padded, terms=plan.depth
            )
            if plan.streams_b:
                tile.ahead = (0, plan.depth * b.depth_step)
            start, offsets = (
                a.start + (row - self.top) * a.row_step,
                {n: n * a.row_step for n in range(height)},
            )
            steps = stage.minimum(plan.depth, self.stop - k)
            for done, count in (
                self.lookahead.between(stage, steps) if self.lookahead else [(0, steps)]
            ):
                depth = Depth(count, a.depth_step, b.depth_step)
                tile.multiply(
                    start + done * a.depth_step, offsets, b.start + done * b.depth_step, [depth]
                )
            if plan.depth < self.depth:
                with stage.when(k > self.first):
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
