"""Convolution and its input gradient. A block of patches goes there and back inside one cache."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xpnet.compiler.cpu.conv import TOLERATED, slid_axes, slid_weights
from xpnet.compiler.cpu.ir import Condition, Int, Pointer, divided, dot, unravel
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
    in_phase,
    is_tap,
    possible_patches,
    transform,
    zero_row,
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
    weights, axes = slid_weights(kernel), slid_axes(kernel)
    # Forwards, phases add to the depth of each product. Backwards, each gives results of its own.
    spread = math.prod(axis.down for axis in axes)
    inputs, outputs = math.prod(axis.up for axis in axes) * weights.shape[-2], weights.shape[-1]
    vectors = [ceil_div(n, target.lanes()) for n in (inputs, outputs)]
    lengths = (
        ceil_div(length + axis.down - 1 - axis.shift % axis.down, axis.down)
        for axis, length in zip(axes, kernel.shape[1:], strict=False)
    )
    for patches in possible_patches(kernel.roots[0], weights.shape, (kernel.shape[0], *lengths)):
        tiling, any_size = _tiling(patches, outputs, target)
        fitting = _BLOCK_BYTES // (patches.positions * (inputs + tiling.columns) * FLOAT.itemsize)
        lines = spread * inputs * outputs * FLOAT.itemsize / CACHE_LINE
        afar = patches.positions * lines * CACHE_LINE > _CACHED_BYTES
        least = _LEAST_PATCHES * (2 if afar and patches.total <= 4 * _LEAST_PATCHES else 1)
        block = even_block(patches.total, max(least, min(fitting, 96)), tiling.rows)
        most = max(_LEAST_PATCHES * (2 if afar else 1), min(fitting, 96))
        capacity = ceil_div(most, tiling.rows) * tiling.rows if any_size else block
        blocks = ceil_div(patches.total, block)
        shares = min(spread * ceil_div(outputs, tiling.columns), ceil_div(_UNITS, blocks))
        reads = blocks if afar else 1
        cycles = (
            patches.total * spread * inputs * tiling.cycles / min(patches.total, _MANY_PATCHES)
            + patches.total * TRANSFORM_CYCLES * (shares * vectors[0] + spread * vectors[1])
            + lines * STREAM_CYCLES * (reads / 2 + (1 if weights.buffer.invariant else 3))
        )
        yield ForwardPlan(
            patches, tiling, block, capacity, shares, any_size, patches.positions * cycles
        )


def _weights_stage(
    kernel: Kernel, packed: View, patches: Patches, target: Target
) -> tuple[Stage, View]:
    """Transform `(panel, *taps, input, column)` into `(panel, position, *phase, input, column)`."""
    panels, *_, inputs, columns = packed.shape
    shape, stage = (panels, patches.positions, *patches.strides, inputs, columns), Stage(target)
    result = Buffer(math.prod(shape), FLOAT, invariant=packed.buffer.invariant).view(shape)
    stage.invariant, rows = packed.buffer.invariant, even_block(inputs, 256 // columns)
    cycles = 2 * TRANSFORM_CYCLES * math.prod(shape) / target.lanes()

    def source(panel: Int, row: Int, tap: Sequence[Int]) -> Pointer:
        weights = stage.address(packed, [panel, *tap, row])
        return weights.unless(is_tap(tap, kernel.roots[0].param), zero_row(stage, rows * columns))

    units = [panels, *patches.strides, ceil_div(inputs, rows)]
    for panel, *phase, number in stage.units(units, cycles):
        taps = in_phase(functools.partial(source, panel, number * rows), patches.strides, phase)
        start = stage.address(result, [panel, 0, *phase, number * rows])
        sink = Planes(start, result.strides[1]).laid_out(patches.shape)
        for count in stage.piece(number * rows, rows, inputs):
            transform(stage, [axis.kernel for axis in patches.axes], taps, sink, count * columns)
    return stage, result


def conv(kernel: Kernel, plan: ForwardPlan, target: Target) -> Iterator[Stage]:
    packer, packed = packing_stage(slid_weights(kernel), plan.tiling, target)
    transformer, weights = _weights_stage(kernel, packed, plan.patches, target)
    yield from (packer, transformer)

    stage, patches, shares = Stage(target), plan.patches, plan.shares
    block = _PatchBlock(stage, kernel, plan, packed, weights)
    stage.ahead = patches.lead * block.axes[0].down * math.prod(kernel.shape[2:])
    cycles = plan.cycles + math.prod(kernel.shape) * element_cycles(kernel, target)
    blocks = ceil_div(patches.total, plan.block)
    stage.literal_strides = is_heavy_batch(kernel.shape[0], cycles)
    for unit in stage.loop(*stage.share(shares * blocks, cycles)):
        share, number = divided(unit, blocks, shares * blocks)
        first = number * stage.size(plan.block)
        count = stage.minimum(plan.block, patches.total - first)
        block.transform(first, count)
        for part in stage.loop(*stage.part(share, shares, math.prod(block.parts))):
            column = unravel(part, block.parts)[-1] * plan.tiling.columns
            for width in stage.piece(column, plan.tiling.columns, kernel.shape[-1]):
                block.multiply(first, count, part, width)
                block.finish(first, count, part, width)
    yield stage


class _PatchBlock:
    """Writes the three steps for `count` patches from the `first`, and holds their scratch.

    A `part` of the results is one panel of their channels, in one of their phases.
    """

    def __init__(
        self, stage: Stage, kernel: Kernel, plan: ForwardPlan, packed: View, weights: View
    ) -> None:
        self.stage, self.kernel, self.packed, self.weights = stage, kernel, packed, weights
        self.patches, self.tiling, self.any_size = plan.patches, plan.tiling, plan.any_size
        self.axes, lanes = slid_axes(kernel), stage.target.lanes()
        self.parts = (*(axis.down for axis in self.axes), packed.shape[0])
        self.depth = (*(axis.up for axis in self.axes), packed.shape[-2])
        self.inputs = math.prod(self.depth)
        self.row = ceil_div(self.inputs + -packed.shape[-2] % lanes, lanes) * lanes
        self.row += lanes * (self.row % 256 == 0)  # Or a tile's rows would compete for cache sets.
        self.lefts, self.products = (
            Planes.reserve(stage, plan.patches.positions, plan.capacity * length)
            for length in (self.row, plan.tiling.columns)
        )

    def transform(self, first: Int, count: Int) -> None:
        stage, patches, (*phases, channels) = self.stage, self.patches, self.depth
        steps = View.fresh(self.depth, FLOAT).strides
        for n in stage.loop(0, count):
            whole = self._in_source(stage, patches.corner(first + n))
            # In order, since each phase's last vector may overrun into the next one's channels.
            for phase in stage.nest(phases):
                source = in_phase(whole, phases, phase)
                sink = self.lefts.laid_out(patches.shape, n * self.row + dot(phase, steps))
                transform(stage, [axis.patch for axis in patches.axes], source, sink, channels)

    def multiply(self, first: Int, count: Int, part: Int, width: int) -> None:
        stage, tiling, (*phase, panel) = self.stage, self.tiling, unravel(part, self.parts)
        depth, total = [Depth(self.inputs, 1, tiling.columns)], self.patches.total
        if self.any_size:  # The last tile then computes some rows that nothing reads.
            total = ceil_div(total, tiling.rows) * tiling.rows
        for position in stage.loop(0, self.patches.positions):
            b = stage.address(self.weights, [panel, position, *phase])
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

    def finish(self, first: Int, count: Int, part: Int, width: int) -> None:
        """Take the products back, and run the rest of the kernel on the results that exist."""
        stage, patches, lanes = self.stage, self.patches, self.stage.target.lanes()
        results = Planes.reserve(stage, math.prod(patches.results), width).laid_out(patches.results)
        *phase, panel = unravel(part, self.parts)
        matrices, column = [axis.result for axis in patches.axes], panel * self.tiling.columns
        for n in stage.loop(0, count):
            source = self.products.laid_out(patches.shape, n * self.tiling.columns)
            noise = Noise(stage, self.kernel.roots[0], width)
            transform(stage, matrices, source, results, width, noise.add)
            image, *corner = patches.corner(first + n)
            for index in noise.drowned(results, patches.results):
                with stage.when(self._exists(self._position(corner, index, phase))):
                    self._compute_directly([first + n, *index, part], width, results(index))
            for index in stage.nest(patches.results):
                position = self._position(corner, index, phase)
                with stage.when(self._exists(position)):
                    at = [image, *position, column]
                    finish_row(stage, self.kernel, results(index), at, width, lanes)

    def _compute_directly(self, place: Sequence[Int], width: int, result: Pointer) -> None:
        """Replace the result that has this patch, index in the patch, and part.

        That is a function of its own, or it would take registers from the products' totals.
        """
        shape = (self.patches.total, *self.patches.results, math.prod(self.parts))
        stage, number = Stage(self.stage.target), place[0]
        patch, *index, part = unravel(stage.chunk, shape)
        (image, *corner), (*phase, panel) = self.patches.corner(patch), unravel(part, self.parts)
        source = self._in_source(stage, [image, *map(operator.add, corner, index)])

        def window(tap: Sequence[Int]) -> Pointer:
            meets: Condition = True
            for axis, at, own in zip(self.axes, tap, phase, strict=True):
                meets = meets & (at % axis.down >= own) & (at % axis.down <= own)
            pixel = source([at // axis.down for axis, at in zip(self.axes, tap, strict=True)])
            return pixel.unless(meets, zero_row(stage, self.depth[-1]))

        convolve_directly(stage, window, self.packed, panel, width, stage.scratch(0, FLOAT))
        for position, length in zip(place[1:], shape[1:], strict=True):
            number = number * length + position
        self.stage.run([stage], number, result)

    def _in_source(self, stage: Stage, result: Sequence[Int]) -> Locate:
        """Locate the source, from the first position that this result's window reads."""
        corner = [result[0], *(n * a.up for n, a in zip(result[1:], self.axes, strict=True))]
        shifts = [axis.shift // axis.down for axis in self.axes]
        lead = self.patches.lead * self.axes[0].up
        return in_image(stage, self.kernel.operands[0], corner, shifts, 0, lead)

    def _position(
        self, corner: Sequence[Int], index: Sequence[Int], phase: Sequence[Int]
    ) -> list[Int]:
        """Place one of a patch's results. Later taps reach earlier positions."""
        return [
            (start + step) * axis.down + (axis.shift % axis.down - back)
            for axis, start, step, back in zip(self.axes, corner, index, phase, strict=True)
        ]

    def _exists(self, position: Sequence[Int]) -> Condition:
        inside: Condition = True
        fixed = self.stage.literal_strides or not self.any_size
        sides = zip(position, self.axes, self.patches.results, self.kernel.shape[1:], strict=False)
        for at, axis, step, length in sides:
            whole = axis.down == 1 and length % step == 0 and fixed
            inside = inside & (axis.down == 1 or at >= 0) & (whole or at < length)
        return inside
