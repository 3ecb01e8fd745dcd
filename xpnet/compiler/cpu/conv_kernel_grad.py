"""A convolution's kernel gradient: `x` transposed times `dy`, summed over every position.

A tile is some rows of the kernel, seen as a (taps x input channels) by output channels matrix.
Groups of images are summed separately, and a second stage adds the groups up in order.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from xpnet.compiler.cpu.ir import Int, dot, unravel
from xpnet.compiler.cpu.microkernel import (
    ChannelwiseTile,
    Depth,
    Tile,
    Tiling,
    choose_tiling,
    without_sizes,
)
from xpnet.compiler.cpu.stage import (
    AHEAD,
    CHUNK_CYCLES,
    MAX_CHUNKS,
    Stage,
    element_cycles,
    even_block,
    far,
    is_heavy_batch,
)
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.vectors import Register, Vector
from xpnet.compiler.kernels import Buffer, Kernel, View
from xpnet.compiler.rounding import ceil_div, power_below
from xpnet.compiler.simplify import Rewriter
from xpnet.graph.groups import is_channelwise
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Primitive, Windows, taps

_FEW_CHANNELS = 8  # Below this, one tap's channels are too few to fill a tile.
_BLOCK_BYTES = 384 * 1024  # The part of x and dy that all tiles read in turn.
_PARTIAL_BYTES = 2**21  # All groups' sums together.


def pad_few_channels(new: Rewriter, node: Node) -> Node | None:
    """Make the padding real where channels are few, so that a tile may span several taps."""
    if node.op is not Primitive.CONV_KERNEL_GRAD or node.shape[-2] >= _FEW_CHANNELS:
        return None
    if not any(window.before or window.after for window in node.param):
        return None
    x, dy = node.operands
    sides = list(
        zip([(0, 0), *((w.before, w.after) for w in node.param), (0, 0)], x.shape, strict=True)
    )
    spans = tuple(range(before, before + n) for (before, _), n in sides)
    padded = new.make(Primitive.PAD, [x], tuple(sum(pair) + n for pair, n in sides), x.dtype, spans)
    windows = tuple(window._replace(before=0, after=0) for window in node.param)
    return new.make(node.op, [padded, dy], node.shape, node.dtype, windows)


def _cut(
    x: View, windows: Windows, inputs: int, segment: int, height: int
) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
    """Cut each `segment` rows of the kernel into tiles.

    Return the different kinds of tile, as their rows' offsets in `x`, and for each tile its kind,
    first row and offset, then the start and stop of the positions that it covers on each axis.
    """
    rows = [(tap, channel) for tap in taps(windows) for channel in range(inputs)]

    def offset(tap: tuple[int, ...], channel: int) -> int:
        return channel + sum(
            w.source(0, t) * s for w, t, s in zip(windows, tap, x.strides[1:], strict=False)
        )

    kinds: dict[tuple[int, ...], int] = {}
    tiles = []
    for start in range(0, len(rows), segment):
        for first in range(start, start + segment, height):
            offsets = [offset(*row) for row in rows[first : min(first + height, start + segment)]]
            kind = kinds.setdefault(tuple(each - offsets[0] for each in offsets), len(kinds))
            spans = [
                w.overlap(t, n)[0]
                for w, t, n in zip(windows, rows[first][0], x.shape[1:], strict=False)
            ]
            tiles.append(
                (kind, first, offsets[0], *(end for s in spans for end in (s.start, s.stop)))
            )
    return list(kinds), tiles


class _DirectPlan(NamedTuple):
    """The tiles, as from `_cut`, and the blocks of positions that they pass over."""

    tiling: Tiling
    kinds: list[tuple[int, ...]]
    tiles: list[tuple[int, ...]]
    block: tuple[int, int]  # A few whole images, or a band of one image's first axis.
    blocks: tuple[int, int]
    partials: View  # (groups of blocks, rows of the kernel, channels in whole vectors)
    cycles: float


def _plan(kernel: Kernel, target: Target) -> _DirectPlan:
    (root,), (x, dy) = kernel.roots, kernel.operands
    inputs, channels = kernel.shape[-2:]
    rows, segment = math.prod(kernel.shape[:-1]), inputs
    if inputs < _FEW_CHANNELS:
        segment = rows if rows <= 32 else inputs * root.param[-1].size
    tiling = choose_tiling(target, root.dtype, segment, channels)
    kinds, tiles = _cut(x, root.param, inputs, segment, tiling.rows)
    cycles = dy.elements / channels * tiling.cycles * rows / segment

    images, lines = dy.shape[:2]
    fit = _BLOCK_BYTES * images * lines // ((x.elements + dy.elements) * root.dtype.itemsize)
    stack, band = even_block(images, min(fit // lines, ceil_div(images, 8))), even_block(lines, fit)
    blocks = (ceil_div(images, stack), ceil_div(lines, band))

    stride = ceil_div(channels, tiling.lanes) * tiling.lanes
    room = _PARTIAL_BYTES // (rows * stride * root.dtype.itemsize)
    groups = power_below(
        max(1, min(math.prod(blocks), MAX_CHUNKS, room, int(cycles / CHUNK_CYCLES)))
    )
    partials = Buffer(groups * rows * stride, root.dtype).view((groups, rows, stride))
    return _DirectPlan(tiling, kinds, tiles, (stack, band), blocks, partials, cycles)


def conv_kernel_grad(kernel: Kernel, target: Target) -> Iterator[Stage]:
    plan, stage = _plan(kernel, target), Stage(target)
    stage.literal_strides = is_heavy_batch(kernel.operands[0].shape[0], plan.cycles)
    groups, tiles = plan.partials.shape[0], len(plan.tiles)
    shares = min(tiles, ceil_div(16, groups))  # Few groups: threads divide the tiles too.
    for group, share in stage.units([groups, shares], plan.cycles):
        first, stop = stage.part(group, groups, math.prod(plan.blocks))
        for block in stage.loop(first, stop):
            sides = zip(unravel(block, plan.blocks), plan.block, strict=True)
            top = [n * stage.size(size) for n, size in sides]
            for column in stage.loop(0, kernel.shape[-1], plan.tiling.columns):
                for number in stage.loop(*stage.part(share, shares, tiles)):
                    _add_block(stage, kernel, plan, _Turn(group, block, first, top), number, column)
    yield stage
    yield _add_groups(kernel, plan.partials, target)


class _Turn(NamedTuple):
    """A block of a group, that group's first block, and the block's first image and line."""

    group: Int
    block: Int
    first: Int
    top: list[Int]


def _add_block(
    stage: Stage, kernel: Kernel, plan: _DirectPlan, turn: _Turn, number: Int, column: Int
) -> None:
    """Add one block's products to a tile of its group's sums."""
    (root,), (x, dy), tiling = kernel.roots, kernel.operands, plan.tiling
    kind, row, offset, *ends = stage.look_up(plan.tiles, number)
    if all(tile[3:] == plan.tiles[0][3:] for tile in plan.tiles):  # Loops may then be merged.
        ends = list(plan.tiles[0][3:])
    (image, line), (stack, band) = turn.top, map(stage.size, plan.block)
    starts = [image, stage.maximum(ends[0], line), *ends[2::2]]
    stops = [
        stage.minimum(image + stack, dy.shape[0]),
        stage.minimum(ends[1], line + band),
        *ends[3::2],
    ]
    moves = [x.strides[0], *(w.stride * s for w, s in zip(root.param, x.strides[1:], strict=False))]
    depth = [
        Depth(stage.maximum(stop - start, 0), *steps)
        for start, stop, *steps in zip(starts, stops, moves, dy.strides, strict=False)
    ]
    depth = depth if stage.literal_strides else without_sizes(stage, depth)
    channelwise = is_channelwise(root)
    kind_of_tile = ChannelwiseTile if channelwise else Tile
    a = stage.address(x) + (dot(starts, [*map(stage.limit, moves)]) + offset + column * channelwise)
    b = stage.address(dy, starts) + column
    saved, stride = stage.address(plan.partials, [turn.group, row]) + column, plan.partials.shape[2]
    ahead = [ceil_div(AHEAD, v.shape[-1]) * v.shape[-1] if far([v]) else 0 for v in (x, dy)]
    terms = math.prod((*plan.block, *dy.shape[2:-1]))
    for width in stage.piece(column, tiling.columns, kernel.shape[-1]):
        for offsets in (plan.kinds[n] for n in stage.case(kind, len(plan.kinds))):
            tile = kind_of_tile(
                stage, root.dtype, len(offsets), width, tiling.lanes, padded=False, terms=terms
            )
            tile.ahead = ahead
            tile.multiply(a, dict(enumerate(offsets)), b, depth)
            with stage.when(turn.block > turn.first):
                tile.add(saved, stride)
            tile.save(saved, stride)


def _add_groups(kernel: Kernel, partials: View, target: Target) -> Stage:
    stage, (groups, _, stride) = Stage(target), partials.shape
    sums = partials.buffer.view((groups, *kernel.shape[:-1], stride))
    for index, lanes in stage.elements(kernel.shape, element_cycles(kernel, target) + groups / 4):
        total = Register(Vector.constant(stage, 0, partials.buffer.dtype, lanes.width))
        for group in stage.loop(0, groups):
            total.set(total.get() + stage.read(sums, [group, *index], lanes))
        stage.finish(kernel, index, lanes, total.get())
    return stage
