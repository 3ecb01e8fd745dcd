"""Kernels without a root: elementwise passes and reductions."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xpnet.compiler.cpu.instructions import COMBINE
from xpnet.compiler.cpu.ir import BOOL, Int, unravel
from xpnet.compiler.cpu.stage import CHUNK_CYCLES, MAX_CHUNKS, Stage, element_cycles, even_block
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.vectors import Lanes, Register, Vector, store
from xpnet.compiler.kernels import Buffer, Kernel, View
from xpnet.compiler.rounding import ceil_div
from xpnet.graph.long_sums import LONGEST_RUN
from xpnet.graph.nodes import neutral

_SHORTEST_RUN = 16  # Vectors. Fewer are not worth a part of their own.


class _Span(NamedTuple):
    """The block that has this `number`, among those of `block` positions along a reduced axis."""

    axis: int
    number: Int
    block: int


def elementwise(kernel: Kernel, target: Target) -> Iterator[Stage]:
    kernel, stage = kernel.flattened(), Stage(target)
    for index, lanes in stage.elements(kernel.shape, element_cycles(kernel, target)):
        stage.finish(kernel, index, lanes)
    yield stage


def reduction(kernel: Kernel, target: Target) -> Iterator[Stage]:
    """Reduce in registers. Long axes are cut into parts, which a second stage combines."""
    kernel, stage = kernel.flattened(), Stage(target)
    shape, axes, last = kernel.shape, kernel.axes, len(kernel.shape) - 1
    width = stage.width(shape[-1])
    # A kept last axis is taken a few vectors at a time, so that a row's lines are read together.
    group = 1 if last in axes else width * max(1, min(4, 48 // (len(kernel.body) + 4)))
    kept = [1 if a in axes else ceil_div(n, group if a == last else 1) for a, n in enumerate(shape)]
    cycles = element_cycles(kernel, target) * math.prod(shape)
    wanted = min(int(cycles / CHUNK_CYCLES), MAX_CHUNKS // math.prod(kept[:-1]))
    blocks = _blocks(kernel, width, wanted)
    counts = [ceil_div(shape[axis], block) for axis, block in blocks.items()]
    parts = math.prod(counts)

    totals = [view for _, view in kernel.reductions]
    size = totals[0].buffer.size
    if parts > 1:
        totals = [View(Buffer(parts * size, v.buffer.dtype), shape, v.strides) for v in totals]
    for part, *index in stage.units([parts, *kept], cycles):
        index[-1], earlier = index[-1] * group, part * stage.size(size) if parts > 1 else 0
        spans = list(map(_Span, blocks, unravel(part, counts), blocks.values()))
        for columns in [1] if last in axes else stage.piece(index[-1], group, shape[-1]):
            vectors = list(stage.columns(columns, width, unroll=columns))
            results = _accumulate(stage, kernel, index, vectors, spans)
            for (column, lanes), row in zip(vectors, results, strict=True):
                for (node, _), view, total in zip(kernel.reductions, totals, row, strict=True):
                    value = total.get().fold(COMBINE[node.op]) if last in axes else total.get()
                    at = stage.address(view, [*index[:-1], index[-1] + column]) + earlier
                    store(value, at, None if last in axes else lanes)
    yield stage

    if parts > 1:
        rest = Kernel((parts, size), axes=(0,))
        for (node, final), partial in zip(kernel.reductions, totals, strict=True):
            operand = dataclasses.replace(node.operands[0])  # Reductions may share theirs.
            rest.loads[operand] = partial.buffer.view(rest.shape)
            view = final.buffer.view((1, size)).broadcast(rest.shape)
            rest.reductions.append((dataclasses.replace(node, operands=(operand,)), view))
        yield from reduction(rest, target)


def _blocks(kernel: Kernel, width: int, wanted: int) -> dict[int, int]:
    """Choose a block's length along each reduced axis, for `wanted` parts or for short runs."""
    steps = {axis: width if axis == len(kernel.shape) - 1 else 1 for axis in kernel.axes}
    passes = {axis: ceil_div(kernel.shape[axis], step) for axis, step in steps.items()}
    run = max(ceil_div(math.prod(passes.values()), max(wanted, 1)), _SHORTEST_RUN)
    run, blocks = min(run, LONGEST_RUN), {}
    for axis in reversed(kernel.axes):
        blocks[axis] = even_block(passes[axis], run) * steps[axis]
        run //= passes[axis]
    return dict(reversed(blocks.items()))


def _accumulate(
    stage: Stage,
    kernel: Kernel,
    index: list[Int],
    vectors: list[tuple[Int, Lanes]],
    spans: Sequence[_Span],
) -> list[list[Register]]:
    """Return, for each of `vectors`, each reduction's total over one part."""
    width = vectors[0][1].width
    starts = [Vector.constant(stage, neutral(n), n.dtype, width) for n, _ in kernel.reductions]
    totals = [[Register(value) for value in starts] for _ in vectors]
    for point, partial in _walk(stage, kernel, spans, index, width):
        for (column, lanes), row in zip(vectors, totals, strict=True):
            values = stage.finish(kernel, [*point[:-1], point[-1] + column], partial or lanes)
            for (node, _), total, nothing in zip(kernel.reductions, row, starts, strict=True):
                value = values[node.operands[0]]
                if partial and partial.used < width:
                    mask = Vector(stage, partial.mask().partition("> ")[2], BOOL, width)
                    value = mask.select(value, nothing)
                # In this order, a maximum's test for NaN does not wait for the total.
                total.set(COMBINE[node.op](value, total.get()))
    return totals


def _walk(
    stage: Stage, kernel: Kernel, spans: Sequence[_Span], index: list[Int], width: int
) -> Iterator[tuple[list[Int], Lanes | None]]:
    """Loop over one block of each reduced axis. Lanes come if the last axis is one."""
    (axis, number, block), *later = spans
    length = kernel.shape[axis]
    if axis == len(index) - 1:
        for column, lanes in stage.block(number, block, length, width):
            yield [*index[:-1], column], lanes
        return
    step = block if block >= length else stage.size(block)
    start = number * step
    for position in stage.loop(start, stage.minimum(start + step, length)):
        point = [*index[:axis], position, *index[axis + 1 :]]
        if later:
            yield from _walk(stage, kernel, later, point, width)
        else:
            yield point, None
