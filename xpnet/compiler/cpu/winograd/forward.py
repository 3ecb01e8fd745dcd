"""Convolution and its input gradient. A block of patches goes there and back inside one cache."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xpnet.compiler.cpu.conv import TOLERATED, slid_axes, slid_weights
from xpnet.compiler.cpu.ir import Condition, Int, Pointer, divided, unravel
from xpnet.compiler.cpu.microkernel import Depth, Tile, Tiling, choose_tiling, finish_row
from xpnet.compiler.cpu.packing import packing_stage
from xpnet.compiler.cpu.stage import (
    AHEAD,
    CACHE_LINE,
    Stage,
    element_cycles,
    even_block,
    far,
    is_heavy_batch,
)
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.winograd.outliers import Noise, convolve_directly
from xpnet.compiler.cpu.winograd.patches import (
    FLOAT,
    STREAM_CYCLES,
    TRANSFORM_CYCLES,
    Locate,
    Patches,
    Planes,
    in_image,
    possible_patches,
    transform,
)
from xpnet.compiler.kernels import Buffer, Kernel, View
from xpnet.compiler.rounding import ceil_div

_BLOCK_BYTES = 384 * 1024  # A block's patches and one panel of their products.
_LEAST_PATCHES = 30  # In a block, to pay for reading the weights.
_CACHED_BYTES = 640 * 1024  # Larger weights come from afar for each block.
_UNITS = 8
_MANY_PATCHES = 48  # So many always share their code.


class ForwardPlan(NamedTuple):
    """How many patches make a block, and how many parts its panels of channels fall into."""

    patches: Patches
    tiling: Tiling
    block: int
    capacity: int  # The most that `block` could be. Scratch memory is laid out for so many.
    shares: int
    any_size: bool  # Whether the code is the same for other numbers of patches.
    cycles: float


def _tiling(patches: Patches, outputs: int, target: Target) -> tuple[Tiling, bool]:
    """Choose the tile, and say whether it is the one that serves any number of patches."""
    usual = choose_tiling(target, FLOAT, _MANY_PATCHES, outputs, most_vectors=4)
    if patches.total >= _MANY_PATCHES:
        return usual, True
    exact = choose_tiling(target, FLOAT, patches.total, outputs, most_vectors=4)
    cycles = usual.cycles * ceil_div(patches.total, usual.rows) * usual.rows / _MANY_PATCHES
    if patches.grid[0] == 1 and cycles <= TOLERATED * exact.cycles:
        return usual._replace(cycles=cycles), True
    return exact, False


def plans(kernel: Kernel, target: Target) -> Iterator[ForwardPlan]:
    """Yield the ways to compute `kernel` by patches."""
    weights = slid_weights(kernel)
    inputs, outputs = weights.shape[-2:]
    vectors = [ceil_div(n, target.lanes()) for n in (inputs, outputs)]
    for patches in possible_patches(kernel.roots[0], weights.shape, kernel.shape):
        tiling, any_size = _tiling(patches, outputs, target)
        fitting = _BLOCK_BYTES // (patches.positions * (inputs + tiling.columns) * FLOAT.itemsize)
        lines = inputs * outputs * FLOAT.itemsize / CACHE_LINE
        afar = patches.positions * lines * CACHE_LINE > _CACHED_BYTES
        least = _LEAST_PATCHES * (2 if afar and patches.total <= 4 * _LEAST_PATCHES else 1)
        block = even_block(patches.total, max(least, min(fitting, 96)), tiling.rows)
        most = max(_LEAST_PATCHES * (2 if afar else 1), min(fitting, 96))
        capacity = ceil_div(most, tiling.rows) * tiling.rows if any_size else block
        blocks = ceil_div(patches.total, block)
        shares = min(ceil_div(outputs, tiling.columns), ceil_div(_UNITS, blocks))
        reads = blocks if afar else 1
        cycles = (
            patches.total * inputs * tiling.cycles / min(patches.total, _MANY_PATCHES)
            + patches.total * TRANSFORM_CYCLES * (shares * vectors[0] + vectors[1])
            + lines * STREAM_CYCLES * (reads / 2 + (1 if weights.buffer.invariant else 3))
        )
        yield ForwardPlan(
            patches, tiling, block, capacity, shares, any_size, patches.positions * cycles
        )


def _weights_stage(packed: View, plan: ForwardPlan, target: Target) -> tuple[Stage, View]:
    """Transform `(panel, *taps, inputs, columns)` into `(panel, position, inputs, columns)`."""
    panels, *_, inputs, columns = packed.shape
    shape, stage = (panels, plan.patches.positions, inputs, columns), Stage(target)
    result = Buffer(math.prod(shape), FLOAT, invariant=packed.buffer.invariant).view(shape)
    stage.invariant, rows = packed.buffer.invariant, even_block(inputs, 256 // columns)
    cycles = 2 * TRANSFORM_CYCLES * math.prod(shape) / target.lanes()
    for panel, number in stage.units([panels, ceil_div(inputs, rows)], cycles):
        start = stage.address(packed, [panel]) + number * (rows * columns)
        source = Planes(start, inputs * columns).laid_out(packed.shape[1:-2])
        start = stage.address(result, [panel, 0, number * rows])
        sink = Planes(start, inputs * columns).laid_out(plan.patches.shape)
        for count in stage.piece(number * rows, rows, inputs):
            matrices = [axis.kernel for axis in plan.patches.axes]
            transform(stage, matrices, source, sink, count * columns)
    return stage, result


def conv(kernel: Kernel, plan: ForwardPlan, target: Target) -> Iterator[Stage]:
    packer, packed = packing_stage(slid_weights(kernel), plan.tiling, target)
    transformer, weights = _weights_stage(packed, plan, target)
    yield from (packer, transformer)

    stage, patches, shares, panels = Stage(target), plan.patches, plan.shares, weights.shape[0]
    stage.ahead = patches.lead * math.prod(kernel.shape[2:])
    block = _PatchBlock(stage, kernel, plan, packed, weights)
    cycles = plan.cycles + math.prod(kernel.shape) * element_cycles(kernel, target)
    blocks = ceil_div(patches.total, plan.block)
    stage.literal_strides = is_heavy_batch(kernel.shape[0], cycles)
    for unit in stage.loop(*stage.share(shares * blocks, cycles)):
        share, number = divided(unit, blocks, shares * blocks)
        first = number * stage.size(plan.block)
        count = stage.minimum(plan.block, patches.total - first)
        block.transform(first, count)
        for panel in stage.loop(*stage.part(share, shares, panels)):
            column = panel * plan.tiling.columns
            for width in stage.piece(column, plan.tiling.columns, kernel.shape[-1]):
                block.multiply(first, count, panel, width)
                block.finish(first, count, panel, width)
    yield stage


class _PatchBlock:
    """Writes the three steps for `count` patches from the `first`, and holds their scratch."""

    def __init__(
        self, stage: Stage, kernel: Kernel, plan: ForwardPlan, packed: View, weights: View
    ) -> None:
        self.stage, self.kernel, self.packed, self.weights = stage, kernel, packed, weights
        self.patches, self.tiling, self.any_size = plan.patches, plan.tiling, plan.any_size
        self.inputs, lanes = kernel.operands[0].shape[-1], stage.target.lanes()
        self.row = ceil_div(self.inputs, lanes) * lanes
        self.row += lanes * (self.row % 256 == 0)  # Or a tile's rows would compete for cache sets.
        self.lefts, self.products = (
            Planes.reserve(stage, plan.patches.positions, plan.capacity * length)
            for length in (self.row, plan.tiling.columns)
        )

    def transform(self, first: Int, count: Int) -> None:
        stage, patches = self.stage, self.patches
        for n in stage.loop(0, count):
            source = self._in_source(stage, patches.corner(first + n))
            sink = self.lefts.laid_out(patches.shape, n * self.row)
            transform(stage, [axis.patch for axis in patches.axes], source, sink, self.inputs)

    def multiply(self, first: Int, count: Int, panel: Int, width: int) -> None:
        stage, tiling = self.stage, self.tiling
        depth, total = [Depth(self.inputs, 1, tiling.columns)], self.patches.total
        if self.any_size:  # The last tile then computes some rows that nothing reads.
            total = ceil_div(total, tiling.rows) * tiling.rows
        for position in stage.loop(0, self.patches.positions):
            b = stage.address(self.weights, [panel, position])
            for n in stage.loop(0, count, tiling.rows):
                a = self.lefts.at(position, n, self.row)
                saved = self.products.at(position, n, tiling.columns)
                for height in stage.piece(first + n, tiling.rows, total):
                    tile = Tile(
                        stage, FLOAT, height, width, tiling.lanes, padded=True, terms=self.inputs
                    )
                    tile.ahead = (0, AHEAD if far([self.weights]) else 0)
                    tile.multiply(a, {r: r * self.row for r in range(height)}, b, depth)
                    tile.save(saved, tiling.columns)

    def finish(self, first: Int, count: Int, panel: Int, width: int) -> None:
        """Take the products back, and run the rest of the kernel on the results that exist."""
        stage, patches, lanes = self.stage, self.patches, self.stage.target.lanes()
        results = Planes.reserve(stage, math.prod(patches.results), width).laid_out(patches.results)
        matrices, column = [axis.result for axis in patches.axes], panel * self.tiling.columns
        for n in stage.loop(0, count):
            source = self.products.laid_out(patches.shape, n * self.tiling.columns)
            noise = Noise(stage, self.kernel.roots[0], width)
            transform(stage, matrices, source, results, width, noise.add)
            image, *corner = patches.corner(first + n)
            for index in noise.drowned(results, patches.results):
                self._compute_directly([first + n, *index, panel], width, results(index))
            for index in stage.nest(patches.results):
                position = [start + step for start, step in zip(corner, index, strict=True)]
                with stage.when(self._exists(position)):
                    at = [image, *position, column]
                    finish_row(stage, self.kernel, results(index), at, width, lanes)

    def _compute_directly(self, place: Sequence[Int], width: int, result: Pointer) -> None:
        """Replace the result that has this patch, index in the patch, and panel.

        That is a function of its own, or it would take registers from the products' totals.
        """
        shape = (self.patches.total, *self.patches.results, self.packed.shape[0])
        part, number = Stage(self.stage.target), place[0]
        patch, *index, panel = unravel(part.chunk, shape)
        image, *corner = self.patches.corner(patch)
        window = self._in_source(part, [image, *map(operator.add, corner, index)])
        convolve_directly(part, window, self.packed, panel, width, part.scratch(0, FLOAT))
        for position, length in zip(place[1:], shape[1:], strict=True):
            number = number * length + position
        self.stage.run([part], number, result)

    def _in_source(self, stage: Stage, corner: Sequence[Int]) -> Locate:
        """Locate what a patch, or the window of one result, reads."""
        shifts = [axis.shift for axis in slid_axes(self.kernel)]
        return in_image(stage, self.kernel.operands[0], corner, shifts, 0, self.patches.lead)

    def _exists(self, position: Sequence[Int]) -> Condition:
        inside: Condition = True
        fixed = self.stage.literal_strides or not self.any_size
        sides = zip(position, self.patches.results, self.kernel.shape[1:], strict=False)
        for at, step, length in sides:
            inside = inside & ((length % step == 0 and fixed) or at < length)
        return inside
