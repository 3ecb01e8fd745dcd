"""Convolution and its input gradient, directly on channels-last images.

A tile is a run of positions along the last spatial axis by a panel of output channels. Padding
is never made: tiles at an edge leave out the taps that would read it.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from xpnet.compiler.cpu.ir import Int, unravel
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
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.kernels import Kernel, View
from xpnet.compiler.rounding import ceil_div
from xpnet.graph.groups import is_channelwise
from xpnet.graph.primitives import Primitive, Window

_NEAR_WEIGHT_BYTES = 32 * 1024
_FEW_INPUTS = 128  # Channels. With more, arithmetic hides the wait for the source.


class _Axis(NamedTuple):
    """Which source positions each result position reads along one axis.

    Tap `t` of position `p` reads `(p * up + t * dilation - shift) / down`, if that is a whole
    number inside the source. The input gradient has this form too, with the kernel flipped.
    """

    taps: int
    dilation: int
    shift: int
    up: int
    down: int
    source_length: int

    @classmethod
    def of(cls, window: Window, source_length: int, backwards: bool) -> "_Axis":
        if backwards:
            shift = window.span - 1 - window.before
            return cls(window.size, window.dilation, shift, 1, window.stride, source_length)
        return cls(window.size, window.dilation, window.before, window.stride, 1, source_length)

    @property
    def tap_step(self) -> int:
        return self.down // math.gcd(self.down, self.dilation)

    @property
    def source_step(self) -> int:
        return self.tap_step * self.dilation // self.down

    def source(self, position: int, tap: int) -> int | None:
        source, left = divmod(position * self.up + tap * self.dilation - self.shift, self.down)
        return source if not left and 0 <= source < self.source_length else None

    def reads(self, position: int) -> tuple[int, int, int]:
        """Return how many taps of a position count, the first of them, and what it reads."""
        found = [(t, s) for t in range(self.taps) if (s := self.source(position, t)) is not None]
        return (len(found), *found[0]) if found else (0, 0, 0)


class _Run(NamedTuple):
    """Successive taps that reach the same rows of a tile. `source` is the first's, for row 0."""

    rows: range
    tap: int
    taps: int
    source: int


def _cut(
    axis: _Axis, length: int, height: int
) -> tuple[list[tuple[int, tuple[_Run, ...]]], list[tuple[int, ...]]]:
    """Cut the last spatial axis into tiles.

    Return the different kinds of tile, as (rows, runs), and for each tile its kind, number of
    rows, first position and the source position that its runs count from.
    """
    kinds: dict[tuple[int, tuple[_Run, ...]], int] = {}
    tiles: list[tuple[int, ...]] = []
    for phase in range(min(axis.down, length)):
        for start in range(phase, length, height * axis.down):
            positions = range(start, length, axis.down)[:height]
            base = (start * axis.up - axis.shift) // axis.down
            reached = {}
            for tap in range(axis.taps):
                if rows := [n for n, p in enumerate(positions) if axis.source(p, tap) is not None]:
                    reached[tap] = range(rows[0], rows[-1] + 1)
            runs: list[_Run] = []
            for tap, span in reached.items():
                last = runs[-1] if runs else None
                if last and last.rows == span and tap == last.tap + last.taps * axis.tap_step:
                    runs[-1] = last._replace(taps=last.taps + 1)
                else:
                    source = (start * axis.up + tap * axis.dilation - axis.shift) // axis.down
                    runs.append(_Run(span, tap, 1, source - base))
            kind = kinds.setdefault((len(positions), tuple(runs)), len(kinds))
            tiles.append((kind, len(positions), start, base))
    return list(kinds), tiles


def slid_weights(kernel: Kernel) -> View:
    """Return the weights as they slide over the source: for a gradient, flipped and transposed."""
    weights, rank = kernel.operands[1], len(kernel.shape) - 2
    if kernel.roots[0].op is Primitive.CONV:
        return weights
    flips = [range(n)[:: -1 if axis < rank else 1] for axis, n in enumerate(weights.shape)]
    if is_channelwise(kernel.roots[0]):
        return weights.slice(flips)
    return weights.slice(flips).transpose([*range(rank), rank + 1, rank])


def conv(kernel: Kernel, target: Target) -> Iterator[Stage]:
    (root,), x, weights = kernel.roots, kernel.operands[0], slid_weights(kernel)
    backwards = root.op is Primitive.CONV_INPUT_GRAD
    *outer, last = (
        _Axis.of(w, n, backwards) for w, n in zip(root.param, x.shape[1:], strict=False)
    )
    *lines, length, channels = kernel.shape
    channelwise, row = is_channelwise(root), ceil_div(length, last.down)
    tiling = choose_tiling(target, root.dtype, row, channels, 4 if channelwise else 8)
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
    band = 1 if shares > 1 or packed.buffer.nbytes <= _NEAR_WEIGHT_BYTES else count
    for top in stage.loop(first, stop, band):
        for panel in [top // count] if shares > 1 else stage.loop(0, panels):
            for line in stage.loop(top, stage.minimum(top + band, stop)):
                index = [*unravel(line % count, lines), 0, panel * tiling.columns]
                _write_line(stage, kernel, packed, tiling, [*outer, last], index)
    yield stage


def _write_line(
    stage: Stage, kernel: Kernel, packed: View, tiling: Tiling, axes: list[_Axis], index: list[Int]
) -> None:
    """Compute one panel of channels all along the last spatial axis, starting from `index`."""
    x, (*outer, last), (image, *position, _, column) = kernel.operands[0], axes, index
    *_, length, channels = kernel.shape
    *outer_steps, last_steps = (
        (axis.source_step * x.strides[n], axis.tap_step * packed.strides[n])
        for n, axis in enumerate(axes, start=1)
    )
    reads = [
        stage.look_up([axis.reads(p) for p in range(n)], at)
        for axis, n, at in zip(outer, kernel.shape[1:], position, strict=False)
    ]
    a = stage.address(x, [image, *(source for _, _, source in reads)])
    b = stage.address(packed, [column // tiling.columns, *(tap for _, tap, _ in reads)])
    newest = [
        s + (taps - 1) * axis.source_step for (taps, _, s), axis in zip(reads, outer, strict=True)
    ]
    channelwise = is_channelwise(kernel.roots[0])
    over_lines = [
        Depth(taps, *steps) for (taps, _, _), steps in zip(reads, outer_steps, strict=True)
    ]
    over_channels = Depth(packed.shape[-2], 1, tiling.columns)
    kind_of_tile, a = (ChannelwiseTile, a + column) if channelwise else (Tile, a)
    kinds, tiles = _cut(last, length, tiling.rows)
    totals = stage.scratch(tiling.rows * tiling.columns, x.buffer.dtype)
    for width in stage.piece(column, tiling.columns, channels):
        for number in stage.loop(0, len(tiles)):
            kind, rows, start, base = stage.look_up(tiles, number)
            for height, runs in (kinds[n] for n in stage.case(kind, len(kinds))):
                tile = kind_of_tile(stage, x.buffer.dtype, height, width, tiling.lanes, padded=True)
                tile.ahead = (0, AHEAD if far([packed]) else 0)
                for run in runs:
                    offsets = {n: (run.source + n * last.up) * x.strides[-2] for n in run.rows}
                    depth = [*over_lines, Depth(run.taps, *last_steps), over_channels]
                    tile.multiply(
                        a + base * x.strides[-2], offsets, b + run.tap * packed.strides[-3], depth
                    )
                tile.save(totals, tiling.columns)
            for n in stage.loop(0, rows):
                if channelwise or x.shape[-1] <= _FEW_INPUTS:
                    fetched = width if channelwise else x.shape[-1] * last.up
                    pixel = base + n * last.up + ceil_div(AHEAD // 2, x.shape[-1])
                    stage.prefetch([x], [image, *newest, pixel, column * channelwise], fetched)
                at = [image, *position, start + n * last.down, column]
                finish_row(stage, kernel, totals + n * tiling.columns, at, width, tiling.lanes)
