"""A convolution's kernel gradient: patches of `x` times patches of `dy`, summed, then taken back.

A unit of work has a phase, a block of input channels, a block of output channels and a group of
patches. With several groups, a second stage adds them up in order.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xpnet.compiler.cpu.ir import Int
from xpnet.compiler.cpu.microkernel import Depth, Tile, Tiling, choose_tiling, finish_row
from xpnet.compiler.cpu.stage import CACHE_LINE, Stage, element_cycles, even_block, is_heavy_batch
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.vectors import Lanes, Register, Vector, load, store
from xpnet.compiler.cpu.winograd.outliers import UsedPositions
from xpnet.compiler.cpu.winograd.patches import (
    FLOAT,
    STREAM_CYCLES,
    TRANSFORM_CYCLES,
    Patches,
    Planes,
    in_image,
    in_phase,
    interleaved,
    is_tap,
    possible_patches,
    transform,
)
from xpnet.compiler.kernels import Buffer, Kernel, View
from xpnet.compiler.rounding import ceil_div, power_below

_CHANNELS = 64  # In a block, of either kind.
_BLOCK_BYTES = 768 * 1024  # The patches that are multiplied at a time.
_GROUP_PATCHES = 96  # Fewer do not pay for storing and adding a group's sums.
_UNITS = 16


class KernelGradPlan(NamedTuple):
    """The input channels, output channels and patches in a block, and the groups of blocks."""

    patches: Patches
    tiling: Tiling
    inputs: int
    outputs: int
    block: int
    capacity: int  # The most that `block` could be. Scratch memory is laid out for so many.
    groups: int
    cycles: float


def plans(kernel: Kernel, target: Target) -> Iterator[KernelGradPlan]:
    """Yield the ways to compute `kernel` by patches."""
    channels, lanes = kernel.shape[-2:], target.lanes()
    inputs, outputs = (even_block(n, _CHANNELS, lanes) for n in channels)
    for patches in possible_patches(kernel.roots[0], kernel.shape, kernel.operands[1].shape):
        pairs = patches.phases * ceil_div(channels[0], inputs) * ceil_div(channels[1], outputs)
        tiling = choose_tiling(target, FLOAT, min(inputs, channels[0]), outputs)
        fitting = _BLOCK_BYTES // (patches.positions * (inputs + outputs) * FLOAT.itemsize)
        capacity = max(1, min(fitting, 64, patches.total))
        block = even_block(patches.total, capacity)
        groups = power_below(min(ceil_div(_UNITS, pairs), patches.total // _GROUP_PATCHES))
        lines = inputs * outputs * FLOAT.itemsize / CACHE_LINE
        cycles = (
            patches.total * (tiling.cycles + TRANSFORM_CYCLES * (inputs + outputs) / lanes)
            + lines * (2 * ceil_div(patches.total, block) + TRANSFORM_CYCLES)
            + lines * STREAM_CYCLES * groups * (groups > 1)
        )
        cycles *= patches.positions * pairs
        yield KernelGradPlan(patches, tiling, inputs, outputs, block, capacity, groups, cycles)


def conv_kernel_grad(kernel: Kernel, plan: KernelGradPlan, target: Target) -> Iterator[Stage]:
    sizes, stage = (plan.inputs, plan.outputs), Stage(target)
    blocks = [ceil_div(n, size) for n, size in zip(kernel.shape[-2:], sizes, strict=True)]
    step = math.prod(sizes) + CACHE_LINE // FLOAT.itemsize
    shape = (plan.groups, *plan.patches.strides, *blocks, plan.patches.positions, step)
    partials = Buffer(math.prod(shape), FLOAT).view(shape)
    finishing = math.prod(kernel.shape) * element_cycles(kernel, target)
    alone = plan.groups == 1
    stage.literal_strides = is_heavy_batch(plan.patches.grid[0], plan.cycles)
    for group, *phase, down, across in stage.units(shape[:-2], plan.cycles + finishing * alone):
        top, left = down * plan.inputs, across * plan.outputs
        if alone:
            sums = Planes(stage.scratch(math.prod(shape[-2:]), FLOAT), step)
        else:
            sums = Planes(stage.address(partials, [group, *phase, down, across]), step)
        _Unit(stage, kernel, plan, top, left, sums).add_patches(group, phase)
        if alone:
            for row in stage.loop(0, stage.minimum(plan.inputs, kernel.shape[-2] - top)):
                of_row = Planes(sums.start + row * plan.outputs, step)
                _finish(stage, kernel, plan, of_row, phase, top + row, left)
    yield stage
    if not alone:
        yield _add_groups(kernel, plan, partials, finishing, target)


class _Unit:
    """Writes the code that fills `sums`, for the channels of x from `top` and of dy from `left`."""

    def __init__(
        self, stage: Stage, kernel: Kernel, plan: KernelGradPlan, top: Int, left: Int, sums: Planes
    ) -> None:
        self.stage, self.kernel, self.plan = stage, kernel, plan
        self.top, self.left, self.sums = top, left, sums
        self.lefts, self.rights = (
            Planes.reserve(stage, plan.patches.positions, plan.capacity * channels)
            for channels in (plan.inputs, plan.outputs)
        )

    def add_patches(self, group: Int, phase: Sequence[Int]) -> None:
        stage, plan = self.stage, self.plan
        start, stop = stage.part(group, plan.groups, plan.patches.total)
        rows = stage.minimum(plan.inputs, self.kernel.shape[-2] - self.top)
        for first in stage.loop(start, stop, stage.size(plan.block)):
            count = stage.minimum(plan.block, stop - first)
            for n in stage.loop(0, count):
                self._transform(n, plan.patches.corner(first + n), phase)
            for position in stage.loop(0, plan.patches.positions):
                self._multiply(position, rows, count, first, start)

    def _transform(self, n: Int, corner: Sequence[Int], phase: Sequence[Int]) -> None:
        """Put the patches of x and dy at `corner` in row `n` of the block."""
        stage, plan, patches = self.stage, self.plan, self.plan.patches
        (x, dy), windows = self.kernel.operands, self.kernel.roots[0].param
        used = UsedPositions(stage, patches, windows, phase)
        source = in_image(stage, dy, corner, [0] * len(windows), self.left, patches.lead)
        sink = self.rights.laid_out(patches.shape, n * plan.outputs)
        for channels in stage.piece(self.left, plan.outputs, dy.shape[-1]):
            transform(stage, [axis.result.T for axis in patches.axes], source, sink, channels)
            used.find(source, channels)
        first = [corner[0], *interleaved(corner[1:], patches.strides, [0] * len(windows))]
        lead = patches.lead * patches.strides[0]
        source = in_image(stage, x, first, [w.before for w in windows], self.top, lead)
        source = used.only(in_phase(source, patches.strides, phase), plan.inputs)
        sink = self.lefts.laid_out(patches.shape, n * plan.inputs)
        for channels in stage.piece(self.top, plan.inputs, x.shape[-1]):
            transform(stage, [axis.patch for axis in patches.axes], source, sink, channels)

    def _multiply(self, position: Int, rows: Int, count: Int, first: Int, start: Int) -> None:
        """Add `count` patches from `first` to one position's sums, which began at `start`."""
        stage, plan, tiling = self.stage, self.plan, self.plan.tiling
        depth = [Depth(count, plan.inputs, plan.outputs)]
        for column in stage.loop(0, plan.outputs, tiling.columns):
            b = self.rights.at(position, column)
            for row in stage.loop(0, rows, tiling.rows):
                a = self.lefts.at(position, row)
                saved = self.sums.start + (
                    position * self.sums.stride + row * plan.outputs + column
                )
                # A last, narrower block computes some rows and columns that nothing reads.
                most = min(plan.inputs, self.kernel.shape[-2])
                for width in stage.piece(column, tiling.columns, plan.outputs):
                    for height in stage.piece(row, tiling.rows, most):
                        tile = Tile(
                            stage, FLOAT, height, width, tiling.lanes, padded=True, terms=plan.block
                        )
                        tile.multiply(a, {r: r for r in range(height)}, b, depth)
                        with stage.when(first > start):
                            tile.add(saved, plan.outputs)
                        tile.save(saved, plan.outputs)


def _add_groups(
    kernel: Kernel, plan: KernelGradPlan, partials: View, finishing: float, target: Target
) -> Stage:
    stage, whole = Stage(target), Lanes(target.lanes(), target.lanes())
    cycles = finishing + partials.buffer.nbytes / CACHE_LINE * STREAM_CYCLES
    units = [*plan.patches.strides, partials.shape[-3], kernel.shape[-2]]
    for *phase, across, row in stage.units(units, cycles):
        totals = Planes.reserve(stage, plan.patches.positions, plan.outputs)
        for position in stage.loop(0, plan.patches.positions):
            parts = stage.address(partials, [0, *phase, row // plan.inputs, across, position])
            parts += row % plan.inputs * plan.outputs
            for column in stage.loop(0, plan.outputs, whole.width):
                total = Register(Vector.constant(stage, 0, FLOAT, whole.width))
                for group in stage.loop(0, plan.groups):
                    total.set(
                        total.get() + load(parts + (group * partials.strides[0] + column), whole)
                    )
                store(total.get(), totals.at(position, column))
        _finish(stage, kernel, plan, totals, phase, row, across * plan.outputs)
    return stage


def _finish(
    stage: Stage,
    kernel: Kernel,
    plan: KernelGradPlan,
    sums: Planes,
    phase: Sequence[Int],
    row: Int,
    left: Int,
) -> None:
    """Take one input channel's sums back to taps, and run the rest of the kernel on them."""
    taps, matrices = plan.patches.taps, [axis.kernel.T for axis in plan.patches.axes]
    results = Planes.reserve(stage, math.prod(taps), plan.outputs).laid_out(taps)
    transform(stage, matrices, sums.laid_out(plan.patches.shape), results, plan.outputs)
    for index in stage.nest(taps):
        tap, lanes = interleaved(index, plan.patches.strides, phase), stage.target.lanes()
        with stage.when(is_tap(tap, kernel.roots[0].param)):
            for width in stage.piece(left, plan.outputs, kernel.shape[-1]):
                finish_row(stage, kernel, results(index), [*tap, row, left], width, lanes)
