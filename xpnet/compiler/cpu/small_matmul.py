"""Small matrix products, made of parts whose code holds no size at all.

Such a product takes microseconds to run and would take tens of milliseconds to compile. So each
chunk calls one or two functions that multiply its rows into scratch memory, and then one that runs
the rest of the kernel on them. A few functions of each sort serve every small product.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from xpnet.compiler.cpu.ir import Int, Pointer
from xpnet.compiler.cpu.lookahead import Lookahead
from xpnet.compiler.cpu.microkernel import Depth, Tile, step_cycles
from xpnet.compiler.cpu.packing import pack, pack_transposed
from xpnet.compiler.cpu.stage import CHUNK_CYCLES, MAX_CHUNKS, Stage, element_cycles, even_block
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.vectors import Lanes, load
from xpnet.compiler.kernels import Buffer, Kernel, View
from xpnet.compiler.rounding import ceil_div, power_above

_RIGHT_BYTES = 128 * 1024  # At most. Each row of tiles reads the whole right operand.
_LEFT_BYTES = 256 * 1024  # At most, of the left operand and of the result.
_MOST_WORK = 2**22  # Multiply-adds.
_LEAST_ROWS = 4
_LONG_DEPTH = 256
_VECTORS = 2  # In a row of a tile.
_TOTALS_BYTES = 8 * 1024  # A chunk's totals stay in the first-level cache.


def is_small(kernel: Kernel) -> bool:
    """Tell whether a product lies so near the core that it needs no blocking."""
    a, b = kernel.operands
    if len(kernel.shape) > 2 or a.shape[0] < _LEAST_ROWS:
        return False
    (rows, depth), columns = a.shape, b.shape[1]
    itemsize = a.buffer.dtype.itemsize
    return (
        depth * columns * itemsize <= _RIGHT_BYTES
        and rows * max(depth, columns) * itemsize <= _LEFT_BYTES
        and rows * depth * columns <= _MOST_WORK
    )


class _Plan(NamedTuple):
    """The rows of a tile and of a chunk, and the lanes of a vector."""

    height: int
    block: int
    lanes: int
    literal_rows: bool  # Whether the code holds the distance between rows of the left operand.
    cycles: float


def _plan(kernel: Kernel, target: Target) -> _Plan:
    a, (rows, columns) = kernel.operands[0], kernel.shape
    itemsize = a.buffer.dtype.itemsize
    lanes = min(target.lanes(itemsize), power_above(columns))
    panels, rest = divmod(ceil_div(columns, lanes), _VECTORS)

    def product(height: int) -> float:
        across = panels * step_cycles(height, _VECTORS) + rest * step_cycles(height, 1)
        return ceil_div(rows, height) * across * a.shape[1]

    # Unless its offset is a literal, each row of a tile takes a general register. A tile of one
    # vector is faster for being taller than that allows.
    literal_rows = a.strides[0] == 1 or (not panels and a.shape[1] >= _LONG_DEPTH)
    heights = [8, 6, _LEAST_ROWS] if target.registers < 32 else [8, _LEAST_ROWS]
    if literal_rows:
        heights += [12, 10] if panels else [16, 12, 10]
    fitting = min(rows, (target.registers - 4) // (_VECTORS if panels else 1))
    height = min((h for h in heights if h <= fitting), key=product)
    cycles = product(height) + rows * columns * element_cycles(kernel, target)
    chunks = max(int(cycles / CHUNK_CYCLES), ceil_div(rows * columns * itemsize, _TOTALS_BYTES))
    whole_vectors = math.lcm(height, target.lanes() // math.gcd(columns, target.lanes()))
    block = even_block(rows, ceil_div(rows, min(chunks, MAX_CHUNKS)), whole_vectors)
    return _Plan(height, block, lanes, literal_rows, cycles)


class _Right(NamedTuple):
    """The right operand. A panel starts `column_step` times its first column into `view`."""

    view: View
    depth_step: int
    column_step: int


def small_matmul(kernel: Kernel, target: Target, lookahead: Lookahead | None) -> Iterator[Stage]:
    (a, b), (rows, columns), plan = kernel.operands, kernel.shape, _plan(kernel, target)
    right = _Right(b, b.strides[0], 1)
    if b.strides[1] != 1 and columns > 1:
        packer, right = _packed(b, plan.lanes, target)
        yield packer
    whole = columns - columns % (_VECTORS * plan.lanes)
    spans = [range(0, whole, _VECTORS * plan.lanes), range(whole, columns, columns - whole or 1)]
    products = [_multiply(a, right, span, plan, target, lookahead) for span in spans if span]
    stage = Stage(target)
    stage.chunks, stage.cycles = ceil_div(rows, plan.block), plan.cycles
    stage.run([*products, _finish(kernel, plan, target)])
    yield stage


def _packed(b: View, lanes: int, target: Target) -> tuple[Stage, _Right]:
    """Copy `b` so that each row of a panel is contiguous."""
    (depth, columns), stage, panel = b.shape, Stage(target), _VECTORS * lanes
    width, stage.invariant = ceil_div(columns, panel) * panel, b.buffer.invariant
    copy = Buffer(depth * width, b.buffer.dtype, invariant=b.buffer.invariant)
    source, into, view = stage.address(b), stage.pointer(copy), copy.view(b.shape)
    if b.strides[0] != 1 or depth < lanes:
        pack(stage, source, b.strides, depth, columns, into, stage.size(width), lanes)
        return stage, _Right(view, width, 1)
    across, down = stage.size(b.strides[1]), stage.size(depth)
    for left in stage.loop(0, columns, panel, unroll=0):
        start, count = source + left * across, stage.minimum(panel, columns - left)
        pack_transposed(stage, start, across, depth, count, into + left * down, panel, lanes)
    return stage, _Right(view, panel, depth)


def _chunk(stage: Stage, plan: _Plan, a: View, columns: int) -> tuple[Int, Int, Pointer]:
    """Return the range of this chunk's rows, and their totals, which have no gaps between rows.

    The last tile ends with the last row, so it may begin before the chunk does.
    """
    room = ceil_div(plan.height * columns, stage.target.lanes()) * stage.target.lanes()
    memory = stage.scratch(room + plan.block * columns + stage.target.lanes(), a.buffer.dtype)
    block = stage.size(plan.block)
    top = stage.chunk * block
    return top, stage.minimum(top + block, a.shape[0]), memory + stage.size(room)


def _multiply(
    a: View, b: _Right, span: range, plan: _Plan, target: Target, lookahead: Lookahead | None
) -> Stage:
    """Compute the totals of the panels of columns that start at each of `span`."""
    stage, (rows, depth), columns = Stage(target), a.shape, b.view.shape[1]
    top, bottom, totals = _chunk(stage, plan, a, columns)
    row_step = a.strides[0] if plan.literal_rows else stage.size(a.strides[0])
    a_step = 1 if a.strides[1] == 1 else stage.size(a.strides[1])
    b_step, across, stride, steps = map(stage.size, (b.depth_step, b.column_step, columns, depth))
    offsets = {n: n * row_step for n in range(plan.height)}
    for column in stage.loop(stage.size(span.start), span.stop, stage.size(span.step)):
        for next_row in stage.loop(top, bottom, plan.height):
            row = stage.minimum(next_row, stage.size(rows - plan.height))
            left, right = stage.address(a) + row * row_step, stage.address(b.view) + column * across
            tile = Tile(
                stage, a.buffer.dtype, plan.height, span.step, plan.lanes, padded=False, terms=depth
            )
            for done, count in lookahead.between(stage, steps) if lookahead else [(0, steps)]:
                loops = [Depth(count, a_step, b_step)]
                tile.multiply(left + done * a_step, offsets, right + done * b_step, loops)
            tile.save(totals + ((row - top) * stride + column), stride)
    return stage


def _finish(kernel: Kernel, plan: _Plan, target: Target) -> Stage:
    """Run the rest of the kernel. If they can be, a chunk's rows are finished as one run."""
    stage, (rows, columns) = Stage(target), kernel.shape
    top, bottom, totals = _chunk(stage, plan, kernel.operands[0], columns)
    stride, size, width = stage.size(columns), plan.block * columns, target.lanes()
    if flat := kernel.reshaped((rows * columns,)):
        start = top * stride
        for at, lanes in stage.blockwise(start, stage.size(size), rows * columns, width):
            stage.finish(flat, [at], lanes, load(totals + (at - start), Lanes(width, width)))
        return stage
    for row in stage.loop(top, bottom):
        for column, lanes in stage.columns(columns, plan.lanes):
            total = load(totals + ((row - top) * stride + column), Lanes(plan.lanes, plan.lanes))
            stage.finish(kernel, [row, column], lanes, total)
    return stage
