"""Convolution and its input gradient, directly on channels-last images.

A tile is a run of positions along the last spatial axis by a panel of output channels. Padding
is never made: tiles at an edge leave out the taps that would read it.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from xpnet.compiler.cpu.ir import Int, Pointer, divided, unravel
from xpnet.compiler.cpu.microkernel import (
    ChannelwiseTile,
    Depth,
    Tile,
    Tiling,
    choose_tiling,
    finish_row,
)
from xpnet.compiler.cpu.packing import packing_stage
from xpnet.compiler.cpu.stage import AHEAD, Stage, element_cycles, far, is_heavy_batch
from xpnet.compiler.cpu.taps import Axis, Kind, cut, overlapping
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.kernels import Kernel, View
from xpnet.compiler.rounding import ceil_div
from xpnet.graph.groups import is_channelwise
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Primitive

_SHORT_ROW = 32  # Positions. Code for longer rows serves any length.
TOLERATED = 1.08  # So does code for one smaller image, if it takes at most so many times as long.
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


def _tiling(root: Node, shortest: int, row: int, target: Target) -> tuple[Tiling, bool]:
    """Choose the tiles for rows of up to `row` positions, and say whether they may overlap.

    Overlapping tiles give the same code for every length, at the price of some repeated work.
    """
    channels, most_vectors = root.shape[-1], 4 if is_channelwise(root) else 8
    exact = choose_tiling(target, root.dtype, row, channels, most_vectors)
    usual = choose_tiling(target, root.dtype, _TYPICAL_ROW, channels, most_vectors)
    steps = math.prod(root.shape[:-2]) * math.prod(root.operands[1].shape) // channels
    if shortest < 2 * usual.rows or is_heavy_batch(root.shape[0], steps * exact.cycles):
        return exact, False
    computed = sum(rows for _, rows, _ in overlapping(row, usual.rows))
    usual = usual._replace(cycles=usual.cycles * computed / _TYPICAL_ROW)
    nearly = root.shape[0] == 1 and usual.cycles <= TOLERATED * exact.cycles
    shared = row > _SHORT_ROW or nearly
    return (usual, True) if shared else (exact, False)


class _Row(NamedTuple):
    """The tiles along the last spatial axis, as from `cut`."""

    kinds: list[Kind]
    series: list[tuple[int, ...]]
    any_size: bool


def conv(kernel: Kernel, target: Target) -> Iterator[Stage]:
    (root,), x, weights = kernel.roots, kernel.operands[0], slid_weights(kernel)
    *outer, last = slid_axes(kernel)
    *lines, length, channels = kernel.shape
    tiling, overlap = _tiling(root, length // last.down, ceil_div(length, last.down), target)
    packer, packed = packing_stage(weights, tiling, target)
    yield packer

    stage = Stage(target)
    stage.literal_strides = lines[0] > 1 and not overlap
    row = _Row(*cut(last, length, tiling.rows, overlap), any_size=overlap)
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
        for panel in (
            [divided(top, count, shares * count)[0]] if shares > 1 else stage.loop(0, panels)
        ):
            for line in [top] if band == 1 else stage.loop(top, stage.minimum(top + band, stop)):
                _, *position = unravel(line, [shares, *lines])
                index = [*position, 0, panel * tiling.columns]
                _write_line(stage, kernel, packed, tiling, [*outer, last], row, index)
    yield stage


class _Line(NamedTuple):
    """Where a line's source and weights start, and the loops over the taps of its outer axes."""

    a: Pointer
    b: Pointer
    depth: list[Depth]
    newest: list[Int]  # The position of the last source line, which no earlier line has read.


def _over_taps(packed: View, axis: Axis, number: int, taps: Int, stride: Int) -> Depth:
    return Depth(taps, axis.source_step * stride, axis.tap_step * packed.strides[number])


def _reads(stage: Stage, axis: Axis, length: int, position: Int) -> list[Int]:
    """Do `axis.reads` at run time."""
    if axis.down == 1 and axis.taps == 1 and axis.is_inside(0, length - 1):
        return [1, 0, position * axis.up - axis.shift]
    return stage.look_up([axis.reads(p) for p in range(length)], position)


def _find_line(
    stage: Stage, kernel: Kernel, packed: View, outer: list[Axis], index: list[Int]
) -> _Line:
    x, (image, *position, _, column) = kernel.operands[0], index
    reads = [
        _reads(stage, axis, length, at)
        for axis, length, at in zip(outer, kernel.shape[1:-2], position, strict=True)
    ]
    a = stage.address(x, [image, *(source for _, _, source in reads)])
    b = stage.address(packed, [column // packed.shape[-1], *(tap for _, tap, _ in reads)])
    depth, newest = [], []
    for number, (axis, (taps, _, source)) in enumerate(zip(outer, reads, strict=True), start=1):
        depth.append(_over_taps(packed, axis, number, taps, stage.stride(x, number)))
        newest.append(source + (taps - 1) * axis.source_step)
    return _Line(a + column * is_channelwise(kernel.roots[0]), b, depth, newest)


def _tiles(stage: Stage, row: _Row, axis: Axis) -> Iterator[tuple[Int, ...]]:
    """Loop over the tiles of each series."""
    for number in stage.loop(0, len(row.series), unroll=0 if row.any_size else 1):
        count, kind, repeated, rows, start, base = stage.look_up(row.series, number)
        for n in stage.loop(0, count):
            yield kind, repeated, rows, start + n * rows * axis.down, base + n * rows * axis.up


def _write_line(
    stage: Stage,
    kernel: Kernel,
    packed: View,
    tiling: Tiling,
    axes: list[Axis],
    row: _Row,
    index: list[Int],
) -> None:
    """Compute one panel of channels all along the last spatial axis, starting from `index`."""
    x, (*outer, last), (image, *position, _, column) = kernel.operands[0], axes, index
    line = _find_line(stage, kernel, packed, outer, index)
    channelwise = is_channelwise(kernel.roots[0])
    kind_of_tile = ChannelwiseTile if channelwise else Tile
    over_channels = Depth(packed.shape[-2], 1, tiling.columns)
    terms = math.prod(packed.shape[1:-1])
    totals = stage.scratch(tiling.rows * tiling.columns, x.buffer.dtype)
    for width in stage.piece(column, tiling.columns, kernel.shape[-1]):
        for kind, repeated, rows, start, base in _tiles(stage, row, last):
            for height, runs in (row.kinds[n] for n in stage.case(kind, len(row.kinds))):
                tile = kind_of_tile(
                    stage, x.buffer.dtype, height, width, tiling.lanes, padded=True, terms=terms
                )
                tile.ahead = (0, AHEAD if far([packed]) else 0)
                for run in runs:
                    a, b = line.a + base * x.strides[-2], line.b + run.tap * packed.strides[-3]
                    offsets = {n: (run.source + n * last.up) * x.strides[-2] for n in run.rows}
                    along = _over_taps(packed, last, len(axes), run.taps, x.strides[-2])
                    tile.multiply(a, offsets, b, [*line.depth, along, over_channels])
                tile.save(totals, tiling.columns)
            results = [*kernel.loads.values(), *kernel.writes()]
            for _ in stage.near_or_far([x], results) if row.any_size else [None]:
                for n in stage.loop(repeated, rows):
                    if channelwise or x.shape[-1] <= _FEW_INPUTS:
                        fetched = width if channelwise else x.shape[-1] * last.up
                        pixel = base + n * last.up + ceil_div(AHEAD // 2, x.shape[-1])
                        ahead = [image, *line.newest, pixel, column * channelwise]
                        stage.prefetch([x], ahead, fetched)
                    at = [image, *position, start + n * last.down, column]
                    finish_row(stage, kernel, totals + n * tiling.columns, at, width, tiling.lanes)
