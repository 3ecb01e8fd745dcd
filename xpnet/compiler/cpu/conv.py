"""Convolution and its input gradient, directly on channels-last images.

A tile is a run of positions along the last spatial axis by a panel of output channels. Padding
is never made: tiles at an edge leave out the taps that would read it.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from xpnet.compiler.cpu.ir import Int, Pointer, unravel
from xpnet.compiler.cpu.microkernel import (
    ChannelwiseTile,
    Depth,
    Tile,
    Tiling,
    choose_tiling,
    finish_row,
)
from xpnet.compiler.cpu.packing import packing_stage
from xpnet.compiler.cpu.stage import AHEAD, Stage, element_cycles, far
from xpnet.compiler.cpu.taps import Axis, cut
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.kernels import Kernel, View
from xpnet.compiler.rounding import ceil_div
from xpnet.graph.groups import is_channelwise
from xpnet.graph.primitives import Primitive

SHORT_ROW = 32  # Positions. Longer rows share their code, and shorter ones get the best for each.
_TYPICAL_ROW = 5040  # A multiple of most heights.
_NEAR_WEIGHT_BYTES = 32 * 1024
_FEW_INPUTS = 128  # Channels. With more, arithmetic hides the wait for the source.


def slid_weights(kernel: Kernel) -> View:
    """Return the weights as they slide over the source: for a gradient, flipped and transposed."""
    weights, rank = kernel.operands[1], len(kernel.shape) - 2
    if kernel.roots[0].op is Primitive.CONV:
        return weights
    flips = [range(n)[:: -1 if axis < rank else 1] for axis, n in enumerate(weights.shape)]
    if is_channelwise(kernel.roots[0]):
        return weights.slice(flips)
    return weights.slice(flips).transpose([*range(rank), rank + 1, rank])


def slid_axes(kernel: Kernel) -> list[Axis]:
    """Say how those weights slide along each spatial axis."""
    (root,), lengths = kernel.roots, kernel.operands[0].shape[1:-1]
    backwards = root.op is Primitive.CONV_INPUT_GRAD
    return [Axis.of(w, n, backwards) for w, n in zip(root.param, lengths, strict=True)]


def conv(kernel: Kernel, target: Target) -> Iterator[Stage]:
    (root,), x, weights = kernel.roots, kernel.operands[0], slid_weights(kernel)
    *outer, last = slid_axes(kernel)
    *lines, length, channels = kernel.shape
    channelwise, row = is_channelwise(root), ceil_div(length, last.down)
    typical = _TYPICAL_ROW if row > SHORT_ROW else row
    tiling = choose_tiling(target, root.dtype, typical, channels, 4 if channelwise else 8)
    tiling = tiling._replace(cycles=tiling.cycles * row / typical)
    packer, packed = packing_stage(weights, tiling, target)
    yield packer

    stage = Stage(target)
    cycles = math.prod(weights.shape[:-1]) * tiling.cycles / math.prod(a.down for a in outer)
    cycles += length * channels * element_cycles(kernel, target)
    stage.ahead = channels * max(ceil_div(AHEAD, channels), length * (last.down > 1))
    # Threads divide large weights between them if the source is smaller, and otherwise the lines.
    panels, count = packed.shape[0], math.prod(lines)
    shares = panels if packed.buffer.size > x.elements else 1
    first, stop = stage.share(shares * count, cycles * count)
    # A chunk reuses one panel of large weights at a time. With small ones it finishes each line.
    band = 1 if shares > 1 or packed.buffer.nbytes <= _NEAR_WEIGHT_BYTES else stage.size(count)
    for top in stage.loop(first, stop, band):
        for panel in [unravel(top, [shares, count])[0]] if shares > 1 else stage.loop(0, panels):
            for line in [top] if band == 1 else stage.loop(top, stage.minimum(top + band, stop)):
                _, *position = unravel(line, [shares, *lines])
                index = [*position, 0, panel * tiling.columns]
                _write_line(stage, kernel, packed, tiling, [*outer, last], index)
    yield stage


class _Line(NamedTuple):
    """Where a line's source and weights start, and the loops over the taps of its outer axes."""

    a: Pointer
    b: Pointer
    depth: list[Depth]
    newest: list[Int]  # The position of the last source line, which no earlier line has read.


def _over_taps(packed: View, axis: Axis, number: int, taps: Int, stride: Int) -> Depth:
    return Depth(taps, axis.source_step * stride, axis.tap_step * packed.strides[number])


def _find_line(
    stage: Stage, kernel: Kernel, packed: View, outer: list[Axis], index: list[Int]
) -> _Line:
    x, (image, *position, _, column) = kernel.operands[0], index
    reads = [
        stage.look_up([axis.reads(p) for p in range(length)], at)
        for axis, length, at in zip(outer, kernel.shape[1:-2], position, strict=True)
    ]
    a = stage.address(x, [image, *(source for _, _, source in reads)])
    b = stage.address(packed, [column // packed.shape[-1], *(tap for _, tap, _ in reads)])
    depth, newest = [], []
    for number, (axis, (taps, _, source)) in enumerate(zip(outer, reads, strict=True), start=1):
        depth.append(_over_taps(packed, axis, number, taps, stage.stride(x, number)))
        newest.append(source + (taps - 1) * axis.source_step)
    return _Line(a + column * is_channelwise(kernel.roots[0]), b, depth, newest)


def _tiles(
    stage: Stage, series: list[tuple[int, ...]], axis: Axis
) -> Iterator[tuple[Int, ...]]:
    """Loop over the tiles of each series."""
    for number in stage.loop(0, len(series)):
        count, kind, repeated, rows, start, base = stage.look_up(series, number)
        for n in stage.loop(0, count):
            yield kind, repeated, rows, start + n * rows * axis.down, base + n * rows * axis.up


def _write_line(
    stage: Stage, kernel: Kernel, packed: View, tiling: Tiling, axes: list[Axis], index: list[Int]
) -> None:
    """Compute one panel of channels all along the last spatial axis, starting from `index`."""
    x, (*outer, last), (image, *position, _, column) = kernel.operands[0], axes, index
    line = _find_line(stage, kernel, packed, outer, index)
    channelwise = is_channelwise(kernel.roots[0])
    kind_of_tile = ChannelwiseTile if channelwise else Tile
    over_channels = Depth(packed.shape[-2], 1, tiling.columns)
    length = kernel.shape[-2]
    kinds, series = cut(last, length, tiling.rows, overlap=length > SHORT_ROW * last.down)
    totals = stage.scratch(tiling.rows * tiling.columns, x.buffer.dtype)
    for width in stage.piece(column, tiling.columns, kernel.shape[-1]):
        for kind, repeated, rows, start, base in _tiles(stage, series, last):
            for height, runs in (kinds[n] for n in stage.case(kind, len(kinds))):
                tile = kind_of_tile(stage, x.buffer.dtype, height, width, tiling.lanes, padded=True)
                tile.ahead = (0, AHEAD if far([packed]) else 0)
                for run in runs:
                    a, b = line.a + base * x.strides[-2], line.b + run.tap * packed.strides[-3]
                    offsets = {n: (run.source + n * last.up) * x.strides[-2] for n in run.rows}
                    along = _over_taps(packed, last, len(axes), run.taps, x.strides[-2])
                    tile.multiply(a, offsets, b, [*line.depth, along, over_channels])
                tile.save(totals, tiling.columns)
            for n in stage.loop(repeated, rows):
                if channelwise or x.shape[-1] <= _FEW_INPUTS:
                    fetched = width if channelwise else x.shape[-1] * last.up
                    pixel = base + n * last.up + ceil_div(AHEAD // 2, x.shape[-1])
                    stage.prefetch([x], [image, *line.newest, pixel, column * channelwise], fetched)
                at = [image, *position, start + n * last.down, column]
                finish_row(stage, kernel, totals + n * tiling.columns, at, width, tiling.lanes)
