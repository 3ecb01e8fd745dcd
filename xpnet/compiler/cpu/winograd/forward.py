"""Convolution and its input gradient. A block of patches goes there and back inside one cache."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xpnet.compiler.cpu.conv import slid_weights
from xpnet.compiler.cpu.ir import Condition, Int
from xpnet.compiler.cpu.microkernel import Depth, Tile, Tiling, choose_tiling, finish_row
from xpnet.compiler.cpu.packing import packing_stage
from xpnet.compiler.cpu.stage import AHEAD, CACHE_LINE, Stage, element_cycles, even_block, far
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.winograd.patches import (
    FLOAT,
    STREAM_CYCLES,
    TRANSFORM_CYCLES,
    Locate,
    Patches,
    in_image,
    laid_out,
    planes,
    possible_patches,
    transform,
)
from xpnet.compiler.kernels import Buffer, Kernel, View
from xpnet.compiler.rounding import ceil_div
from xpnet.graph.primitives import Primitive

_BLOCK_BYTES = 384 * 1024  # A block's patches and one panel of their products.
_LEAST_PATCHES = 30  # In a block, to pay for reading the weights.
_CACHED_BYTES = 640 * 1024  # Larger weights come from afar for each block.
_UNITS = 8


class Plan(NamedTuple):
    """How many patches make a block, and how many parts its panels of channels fall into."""

    patches: Patches
    tiling: Tiling
    block: int
    shares: int
    cycles: float


def plans(kernel: Kernel, target: Target) -> Iterator[Plan]:
    """Yield the ways to compute `kernel` by patches."""
    weights = slid_weights(kernel)
    inputs, outputs = weights.shape[-2:]
    vectors = [ceil_div(n, target.lanes()) for n in (inputs, outputs)]
    for patches in possible_patches(kernel.roots[0], weights.shape, kernel.shape):
        tiling = choose_tiling(target, FLOAT, min(patches.total, 48), outputs, most_vectors=4)
        fitting = _BLOCK_BYTES // (patches.positions * (inputs + tiling.columns) * FLOAT.itemsize)
        lines = inputs * outputs * FLOAT.itemsize / CACHE_LINE
        afar = patches.positions * lines * CACHE_LINE > _CACHED_BYTES
        least = _LEAST_PATCHES * (2 if afar and patches.total <= 4 * _LEAST_PATCHES else 1)
        block = even_block(patches.total, max(least, min(fitting, 96)), tiling.rows)
        blocks = ceil_div(patches.total, block)
        shares = min(ceil_div(outputs, tiling.columns), ceil_div(_UNITS, blocks))
        reads = blocks if afar else 1
        cycles = (
            patches.total * inputs * tiling.cycles / min(patches.total, 48)
            + patches.total * TRANSFORM_CYCLES * (shares * vectors[0] + vectors[1])
            + lines * STREAM_CYCLES * (reads / 2 + (1 if weights.buffer.steady else 3))
        )
        yield Plan(patches, tiling, block, shares, patches.positions * cycles)


def _weights_stage(packed: View, plan: Plan, target: Target) -> tuple[Stage, View]:
    """Transform `(panel, *taps, inputs, columns)` into `(panel, position, inputs, columns)`."""
    panels, *_, inputs, columns = packed.shape
    shape, stage = (panels, plan.patches.positions, inputs, columns), Stage(target)
    result = Buffer(math.prod(shape), FLOAT, steady=packed.buffer.steady).view(shape)
    stage.steady, rows = packed.buffer.steady, even_block(inputs, 256 // columns)
    cycles = 2 * TRANSFORM_CYCLES * math.prod(shape) / target.lanes()
    for panel, number in stage.units([panels, ceil_div(inputs, rows)], cycles):
        start = stage.address(packed, [panel]) + number * (rows * columns)
        source = laid_out(start, packed.shape[1:-2], inputs * columns)
        start = stage.address(result, [panel, 0, number * rows])
        sink = laid_out(start, plan.patches.shape, inputs * columns)
        for count in stage.piece(number * rows, rows, inputs):
            matrices = [axis.kernel for axis in plan.patches.axes]
            transform(stage, matrices, source, sink, count * columns)
    return stage, result


def conv(kernel: Kernel, plan: Plan, target: Target) -> Iterator[Stage]:
    (root,), (x, _), (patches, tiling, block, shares, cycles) = kernel.roots, kernel.operands, plan
    packer, packed = packing_stage(slid_weights(kernel), tiling, target)
    transformer, weights = _weights_stage(packed, plan, target)
    yield from (packer, transformer)

    backwards = root.op is Primitive.CONV_INPUT_GRAD
    shifts = [w.span - 1 - w.before if backwards else w.before for w in root.param]
    stage, inputs, panels = Stage(target), x.shape[-1], weights.shape[0]
    stage.ahead = patches.lead * math.prod(kernel.shape[2:])
    ahead = (0, AHEAD if far([weights]) else 0)
    row = ceil_div(inputs, target.lanes()) * target.lanes()
    row += target.lanes() * (row % 256 == 0)  # Or a tile's rows would compete for cache sets.
    lefts, left_step = planes(stage, patches.positions, block * row)
    products, product_step = planes(stage, patches.positions, block * tiling.columns)
    cycles += math.prod(kernel.shape) * element_cycles(kernel, target)
    for share, number in stage.units([shares, ceil_div(patches.total, block)], cycles):
        first = number * block
        count = stage.minimum(block, patches.total - first)
        for n in stage.loop(0, count):
            source = in_image(stage, x, patches.corner(first + n), shifts, 0, patches.lead)
            sink = laid_out(lefts + n * row, patches.shape, left_step)
            transform(stage, [axis.patch for axis in patches.axes], source, sink, inputs)
        for panel in stage.loop(share * panels // shares, (share + 1) * panels // shares):
            column = panel * tiling.columns
            for width in stage.piece(column, tiling.columns, kernel.shape[-1]):
                for position in stage.loop(0, patches.positions):
                    b = stage.address(weights, [panel, position])
                    for n in stage.loop(0, count, tiling.rows):
                        a = lefts + (position * left_step + n * row)
                        saved = products + (position * product_step + n * tiling.columns)
                        for height in stage.piece(first + n, tiling.rows, patches.total):
                            tile = Tile(stage, FLOAT, height, width, tiling.lanes, padded=True)
                            tile.ahead = ahead
                            rows = {r: r * row for r in range(height)}
                            tile.multiply(a, rows, b, [Depth(inputs, 1, tiling.columns)])
                            tile.save(saved, tiling.columns)
                for n in stage.loop(0, count):
                    source = laid_out(products + n * tiling.columns, patches.shape, product_step)
                    corner = [*patches.corner(first + n), column]
                    _finish_patch(stage, kernel, patches, source, corner, width)
    yield stage


def _finish_patch(
    stage: Stage,
    kernel: Kernel,
    patches: Patches,
    source: Locate,
    corner: Sequence[Int],
    width: int,
) -> None:
    """Take a patch's products back, and run the rest of the kernel on the results that exist."""
    start, stride = planes(stage, math.prod(patches.results), width)
    results = laid_out(start, patches.results, stride)
    transform(stage, [axis.result for axis in patches.axes], source, results, width)
    for index in stage.nest(patches.results):
        position = [n + at for n, at in zip(index, corner[1:], strict=False)]
        inside: Condition = True
        for at, step, length in zip(position, patches.results, kernel.shape[1:], strict=False):
            inside = inside & (length % step == 0 or at < length)
        with stage.when(inside):
            at_result = [corner[0], *position, corner[-1]]
            finish_row(stage, kernel, results(index), at_result, width, stage.target.lanes())
