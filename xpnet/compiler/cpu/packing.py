"""Copying a matrix into the aligned, contiguous panels that the microkernel reads fastest."""

import math

from xpnet.compiler.cpu.ir import Int, Pointer
from xpnet.compiler.cpu.microkernel import Tiling
from xpnet.compiler.cpu.stage import Stage
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.vectors import Lanes, Vector, load, store
from xpnet.compiler.kernels import Buffer, View
from xpnet.compiler.rounding import ceil_div


def pack(
    stage: Stage,
    source: Pointer,
    strides: tuple[int, ...],
    rows: int,
    columns: int,
    panel: Pointer,
    width: Int,
    lanes: int,
) -> None:
    """Copy `rows` x `columns` elements into `panel`, whose rows hold `width` in whole vectors."""
    down, across = strides[-2:]
    if down == 1 and across != 1 and rows >= lanes:
        pack_transposed(stage, source, stage.size(across), rows, columns, panel, width, lanes)
        return
    line = stage.limit(down)
    step = stage.size(across) if across not in (0, 1) and stage.target.has_masks else across
    for row in stage.loop(0, rows):
        start, target = source + row * line, panel + row * width
        for column, part in stage.columns(columns, lanes, unroll=8 if across == 1 else 1):
            store(load(start + column * step, part, step), target + column)


def pack_transposed(
    stage: Stage,
    source: Pointer,
    across: Int,
    rows: int,
    columns: Int,
    panel: Pointer,
    width: Int,
    lanes: int,
) -> None:
    """Transpose square blocks in registers. Edge blocks repeat elements rather than overrun."""
    last = stage.limit(columns - 1)
    for column in stage.loop(0, columns, lanes, unroll=0):
        starts = [source + stage.minimum(column + lane, last) * across for lane in range(lanes)]
        for block in stage.loop(0, rows, lanes, unroll=0):
            row: Int = stage.minimum(block, rows - lanes)
            square = _transposed([load(start + row, Lanes(lanes, lanes)) for start in starts])
            target = panel + (row * width + column)
            for lane, vector in enumerate(square):
                store(vector, target + lane * width)


def _transposed(vectors: list[Vector]) -> list[Vector]:
    """Swap each bit of the vector's number with that bit of the lane's."""
    size = len(vectors)
    for bit in (1 << n for n in range(size.bit_length() - 1)):
        low = [size + lane - bit if lane & bit else lane for lane in range(size)]
        high = [size + lane if lane & bit else lane + bit for lane in range(size)]
        vectors = [
            vectors[n & ~bit].shuffle(high if n & bit else low, vectors[n | bit])
            for n in range(size)
        ]
    return vectors


def packing_stage(matrices: View, tiling: Tiling, target: Target) -> tuple[Stage, View]:
    """Pack a whole `(*batch, rows, columns)` operand as `(panel, *batch, rows, tile columns)`."""
    *batch, rows, columns = matrices.shape
    shape = (ceil_div(columns, tiling.columns), *batch, rows, tiling.columns)
    stage, invariant = Stage(target), matrices.buffer.invariant and not matrices.buffer.far
    packed = Buffer(math.prod(shape), matrices.buffer.dtype, invariant=invariant).view(shape)
    stage.invariant = invariant
    for panel, *index in stage.units(shape[:-2], cycles=6 * math.prod(shape) / tiling.lanes):
        start = panel * tiling.columns
        source, into = (
            stage.address(matrices, [*index, 0, start]),
            stage.address(packed, [panel, *index]),
        )
        for count in stage.piece(start, tiling.columns, columns):
            pack(stage, source, matrices.strides, rows, count, into, tiling.columns, tiling.lanes)
    return stage, packed
