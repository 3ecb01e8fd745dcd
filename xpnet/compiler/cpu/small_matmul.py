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
from xpnet.compiler.cpu.packing import pack
from xpnet.compiler.cpu.stage import CHUNK_CYCLES, MAX_CHUNKS, Stage, element_cycles, even_block
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.vectors import Lanes, load
from xpnet.compiler.kernels import Buffer, Kernel, View
from xpnet.compiler.rounding import ceil_div, power_above

_MOST_BYTES = 128 * 1024  # Of each operand, and of the result.
_MOST_WORK = 2**22  # Multiply-adds.
_LEAST_ROWS = 4
_VECTORS = 2  # In a row of a tile.
_TOTALS_BYTES = 16 * 1024  # A chunk's totals stay in the first-level cache.


def is_small(kernel: Kernel) -> bool:
    """Tell whether a product lies so near the core that it needs no blocking."""
    a, b = kernel.operands
    if len(kernel.shape) > 2 or a.shape[0] < _LEAST_ROWS:
        return False
    (rows, depth), columns = a.shape, b.shape[1]
    largest = max(rows * depth, depth * columns, rows * columns) * a.buffer.dtype.itemsize
    return largest <= _MOST_BYTES and rows * depth * columns <= _MOST_WORK


class _Plan(NamedTuple):
    """The rows of a tile and of a chunk, and the lanes of a vector."""

    height: int
    block: int
    lanes: int
    cycles: float


def _plan(kernel: Kernel, target: Target) -> _Plan:
    a, (rows, columns) = kernel.operands[0], kernel.shape
    itemsize = a.buffer.dtype.itemsize
    lanes = min(target.lanes(itemsize), power_above(columns))
    panels, rest = divmod(ceil_div(columns, lanes), _VECTORS)

    def product(height: int) -> float:
        across = panels * step_cycles(height, _VECTORS) + rest * step_cycles(height, 1)
        return ceil_div(rows, height) * across * a.shape[1]

    # Each row of a tile takes a general register, for its offset.
    tallest = min(8, (target.registers - _VECTORS - 2) // _VECTORS)
    height = min((h for h in (tallest, _LEAST_ROWS) if h <= rows), key=product)
    cycles = product(height) + rows * columns * element_cycles(kernel, target)
    chunks = max(int(cycles / CHUNK_CYCLES), ceil_div(rows * columns * itemsize, _TOTALS_BYTES))
    whole_vectors = math.lcm(height, target.lanes() // math.gcd(columns, target.lanes()))
    block = even_block(rows, ceil_div(rows, min(chunks, MAX_CHUNKS)), whole_vectors)
    return _Plan(height, block, lanes, cycles)


def small_matmul(kernel: Kernel, target: Target, lookahead: Lookahead | None) -> Iterator[Stage]:
    (a, b), (rows, columns), plan = kernel.operands, kernel.shape, _plan(kernel, target)
    if b.strides[1] != 1 and columns > 1:
        packer, b = _row_major(b, plan.lanes, target)
        yield packer
    whole = columns - columns % (_VECTORS * plan.lanes)
    spans = [range(0, whole, _VECTORS * plan.lanes), range(whole, columns, columns - whole or 1)]
    products = [_multiply(a, b, span, plan, target, lookahead) for span in spans if span]
    stage = Stage(target)
    stage.chunks, stage.cycles = ceil_div(rows, plan.block), plan.cycles
    stage.run([*products, _finish(kernel, plan, target)])
    yield stage


def _row_major(b: View, lanes: int, target: Target) -> tuple[Stage, View]:
    """Copy `b` into rows of whole vectors."""
    (depth, columns), stage = b.shape, Stage(target)
    width, stage.invariant = ceil_div(columns, lanes) * lanes, b.buffer.invariant
    copy = Buffer(depth * width, b.buffer.dtype, invariant=b.buffer.invariant)
    source, into = stage.address(b), stage.pointer(copy)
    pack(stage, source, b.strides, depth, columns, into, stage.size(width), lanes)
    return stage, View.of(copy, b.shape, (width, 1))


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
    a: View, b: View, span: range, plan: _Plan, target: Target, lookahead: Lookahead | None
) -> Stage:
    """Compute the totals of the panels of columns that start at each of `span`."""
    stage, (rows, depth), columns = Stage(target), a.shape, b.shape[1]
    top, bottom, totals = _chunk(stage, plan, a, columns)
    row_step = 1 if a.strides[0] == 1 else stage.size(a.strides[0])
    a_step = 1 if a.strides[1] == 1 else stage.size(a.strides[1])
    b_step, stride, steps = map(stage.size, (b.strides[0], columns, depth))
    offsets = {n: n * row_step for n in range(plan.height)}
    for column in stage.loop(stage.size(span.start), span.stop, stage.size(span.step)):
        for next_row in stage.loop(top, bottom, plan.height):
            row = stage.minimum(next_row, stage.size(rows - plan.height))
            left, right = stage.address(a) + row * row_step, stage.address(b) + column
            tile = Tile(stage, a.buffer.dtype, plan.height, span.step, plan.lanes, padded=False)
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
