"""A convolution's kernel gradient: patches of `x` times patches of `dy`, summed, then taken back.

A unit of work has a block of input channels, a block of output channels and a group of patches.
With several groups, a second stage adds them up in order.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from xpnet.compiler.cpu.ir import Int, Pointer
from xpnet.compiler.cpu.microkernel import Depth, Tile, Tiling, choose_tiling, finish_row
from xpnet.compiler.cpu.stage import CACHE_LINE, Stage, element_cycles, even_block
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.vectors import Lanes, Register, Vector, load, store
from xpnet.compiler.cpu.winograd.patches import (
    FLOAT,
    STREAM_CYCLES,
    TRANSFORM_CYCLES,
    Patches,
    in_image,
    laid_out,
    planes,
    possible_patches,
    transform,
)
from xpnet.compiler.kernels import Buffer, Kernel
from xpnet.compiler.rounding import ceil_div, power_below

_CHANNELS = 64  # In a block, of either kind.
_BLOCK_BYTES = 768 * 1024  # The patches that are multiplied at a time.
_GROUP_PATCHES = 96  # Fewer do not pay for storing and adding a group's sums.
_UNITS = 16


class Plan(NamedTuple):
    """The input channels, output channels and patches in a block, and the groups of blocks."""

    patches: Patches
    tiling: Tiling
    inputs: int
    outputs: int
    block: int
    groups: int
    cycles: float


def plans(kernel: Kernel, target: Target) -> Iterator[Plan]:
    """Yield the ways to compute `kernel` by patches."""
    channels, lanes = kernel.shape[-2:], target.lanes()
    inputs, outputs = (even_block(n, _CHANNELS, lanes) for n in channels)
    pairs = ceil_div(channels[0], inputs) * ceil_div(channels[1], outputs)
    for patches in possible_patches(kernel.roots[0], kernel.shape, kernel.operands[1].shape):
        tiling = choose_tiling(target, FLOAT, min(inputs, channels[0]), outputs)
        fitting = _BLOCK_BYTES // (patches.positions * (inputs + outputs) * FLOAT.itemsize)
        block = even_block(patches.total, min(fitting, 64))
        groups = power_below(min(ceil_div(_UNITS, pairs), patches.total // _GROUP_PATCHES))
        lines = inputs * outputs * FLOAT.itemsize / CACHE_LINE
        cycles = (
            patches.total * (tiling.cycles + TRANSFORM_CYCLES * (inputs + outputs) / lanes)
            + lines * (2 * ceil_div(patches.total, block) + TRANSFORM_CYCLES)
            + lines * STREAM_CYCLES * groups * (groups > 1)
        )
        cycles *= patches.positions * pairs
        yield Plan(patches, tiling, inputs, outputs, block, groups, cycles)


def conv_kernel_grad(kernel: Kernel, plan: Plan, target: Target) -> Iterator[Stage]:
    sizes, stage = (plan.inputs, plan.outputs), Stage(target)
    blocks = [ceil_div(n, size) for n, size in zip(kernel.shape[-2:], sizes, strict=True)]
    step = math.prod(sizes) + CACHE_LINE // FLOAT.itemsize
    shape = (plan.groups, *blocks, plan.patches.positions, step)
    partials = Buffer(math.prod(shape), FLOAT).view(shape)
    finishing = math.prod(kernel.shape) * element_cycles(kernel, target)
    alone = plan.groups == 1
    for group, down, across in stage.units(shape[:3], plan.cycles + finishing * alone):
        top, left = down * plan.inputs, across * plan.outputs
        if alone:
            sums = stage.scratch(math.prod(shape[3:]), FLOAT)
        else:
            sums = stage.address(partials, [group, down, across])
        _add_patches(stage, kernel, plan, group, top, left, sums, step)
        if alone:
            for row in stage.loop(0, stage.minimum(plan.inputs, kernel.shape[-2] - top)):
                _finish(stage, kernel, plan, sums + row * plan.outputs, step, top + row, left)
    yield stage
    if alone:
        return

    stage, whole = Stage(target), Lanes(target.lanes(), target.lanes())
    cycles = finishing + partials.buffer.nbytes / CACHE_LINE * STREAM_CYCLES
    for across, row in stage.units([blocks[1], kernel.shape[-2]], cycles):
        totals, stride = planes(stage, plan.patches.positions, plan.outputs)
        for position in stage.loop(0, plan.patches.positions):
            parts = stage.address(partials, [0, row // plan.inputs, across, position])
            parts += row % plan.inputs * plan.outputs
            for column in stage.loop(0, plan.outputs, whole.width):
                total = Register(Vector.constant(stage, 0, FLOAT, whole.width))
                for group in stage.loop(0, plan.groups):
                    total.set(
                        total.get() + load(parts + (group * partials.strides[0] + column), whole)
                    )
                store(total.get(), totals + (position * stride + column))
        _finish(stage, kernel, plan, totals, stride, row, across * plan.outputs)
    yield stage


def _add_patches(
    stage: Stage,
    kernel: Kernel,
    plan: Plan,
    group: Int,
    top: Int,
    left: Int,
    sums: Pointer,
    step: int,
) -> None:
    """Sum a group's products into `sums`, whose positions lie `step` apart."""
    (root,), (x, dy), patches, tiling = kernel.roots, kernel.operands, plan.patches, plan.tiling
    lefts, left_step = planes(stage, patches.positions, plan.block * plan.inputs)
    rights, right_step = planes(stage, patches.positions, plan.block * plan.outputs)
    start, stop = (n * patches.total // plan.groups for n in (group, group + 1))
    rows = stage.minimum(plan.inputs, x.shape[-1] - top)
    for first in stage.loop(start, stop, plan.block):
        count = stage.minimum(plan.block, stop - first)
        for n in stage.loop(0, count):
            corner = patches.corner(first + n)
            source = in_image(stage, x, corner, [w.before for w in root.param], top, patches.lead)
            sink = laid_out(lefts + n * plan.inputs, patches.shape, left_step)
            for channels in stage.piece(top, plan.inputs, x.shape[-1]):
                transform(stage, [axis.patch for axis in patches.axes], source, sink, channels)
            source = in_image(stage, dy, corner, [0] * len(root.param), left, patches.lead)
            sink = laid_out(rights + n * plan.outputs, patches.shape, right_step)
            for channels in stage.piece(left, plan.outputs, dy.shape[-1]):
                transform(stage, [axis.result.T for axis in patches.axes], source, sink, channels)
        for position in stage.loop(0, patches.positions):
            for column in stage.loop(0, plan.outputs, tiling.columns):
                b = rights + (position * right_step + column)
                for row in stage.loop(0, rows, tiling.rows):
                    a = lefts + (position * left_step + row)
                    saved = sums + (position * step + row * plan.outputs + column)
                    # A last, narrower block computes some rows and columns that nothing reads.
                    for width in stage.piece(column, tiling.columns, plan.outputs):
                        for height in stage.piece(row, tiling.rows, min(plan.inputs, x.shape[-1])):
                            tile = Tile(stage, FLOAT, height, width, tiling.lanes, padded=True)
                            with stage.when(first > start):
                                tile.resume(saved, plan.outputs)
                            depth = [Depth(count, plan.inputs, plan.outputs)]
                            tile.multiply(a, {r: r for r in range(height)}, b, depth)
                            tile.save(saved, plan.outputs)


def _finish(
    stage: Stage, kernel: Kernel, plan: Plan, sums: Pointer, step: int, row: Int, left: Int
) -> None:
    """Take one input channel's sums back to taps, and run the rest of the kernel on them."""
    taps = kernel.shape[:-2]
    start, stride = planes(stage, math.prod(taps), plan.outputs)
    source, results = laid_out(sums, plan.patches.shape, step), laid_out(start, taps, stride)
    transform(stage, [axis.kernel.T for axis in plan.patches.axes], source, results, plan.outputs)
    for tap in stage.nest(taps):
        for width in stage.piece(left, plan.outputs, kernel.shape[-1]):
            finish_row(stage, kernel, results(tap), [*tap, row, left], width, stage.target.lanes())
