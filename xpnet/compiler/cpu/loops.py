"""Kernels without a root: elementwise passes and reductions."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

from xpnet.compiler.cpu.instructions import COMBINE
from xpnet.compiler.cpu.ir import BOOL, Int
from xpnet.compiler.cpu.stage import CHUNK_CYCLES, MAX_CHUNKS, Stage, element_cycles, even_block
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.vectors import Lanes, Register, Vector, store
from xpnet.compiler.kernels import Buffer, Kernel, View
from xpnet.compiler.rounding import ceil_div
from xpnet.graph.nodes import neutral

_LONGEST_RUN = 1024  # Additions into one float before its total is put aside, for accuracy.


def elementwise(kernel: Kernel, target: Target) -> Iterator[Stage]:
    kernel, stage = kernel.flattened(), Stage(target)
    for index, lanes in stage.elements(kernel.shape, element_cycles(kernel, target)):
        stage.finish(kernel, index, lanes)
    yield stage


def reduction(kernel: Kernel, target: Target) -> Iterator[Stage]:
    """Reduce in registers. A long first axis is cut into parts, which a second stage combines."""
    kernel, stage = kernel.flattened(), Stage(target)
    shape, axes, last = kernel.shape, kernel.axes, len(kernel.shape) - 1
    width = stage.width(shape[-1])
    # A kept last axis is taken a few vectors at a time, so that a row's lines are read together.
    group = 1 if last in axes else width * max(1, min(4, 48 // (len(kernel.body) + 4)))
    kept = [1 if a in axes else ceil_div(n, group if a == last else 1) for a, n in enumerate(shape)]
    cycles = element_cycles(kernel, target) * math.prod(shape)
    run = math.prod(shape[a] for a in axes) // (width if last in axes else 1)
    parts = max(
        min(int(cycles / CHUNK_CYCLES), MAX_CHUNKS // math.prod(kept[:-1])), run // _LONGEST_RUN, 1
    )
    parts = min(parts, max(1, run // 16))
    block = even_block(
        shape[axes[0]], ceil_div(shape[axes[0]], parts), width if axes[0] == last else 1
    )
    parts = ceil_div(shape[axes[0]], block)

    totals = [view for _, view in kernel.reductions]
    size = totals[0].buffer.size
    if parts > 1:
        totals = [View(Buffer(parts * size, v.buffer.dtype), shape, v.strides) for v in totals]
    for part, *index in stage.units([parts, *kept], cycles):
        index[-1], earlier = index[-1] * group, part * stage.size(size) if parts > 1 else 0
        for columns in [1] if last in axes else stage.piece(index[-1], group, shape[-1]):
            vectors = list(stage.columns(columns, width, unroll=columns))
            results = _accumulate(stage, kernel, index, vectors, part, block)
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


def _accumulate(
    stage: Stage,
    kernel: Kernel,
    index: list[Int],
    vectors: list[tuple[Int, Lanes]],
    part: Int,
    block: int,
) -> list[list[Register]]:
    """Return, for each of `vectors`, each reduction's total over one part."""
    width = vectors[0][1].width
    starts = [Vector.constant(stage, neutral(n), n.dtype, width) for n, _ in kernel.reductions]
    totals = [[Register(value) for value in starts] for _ in vectors]
    for point, partial in _walk(stage, kernel, kernel.axes, index, width, part, block):
        for (column, lanes), row in zip(vectors, totals, strict=True):
            values = stage.finish(kernel, [*point[:-1], point[-1] + column], partial or lanes)
            for (node, _), total, nothing in zip(kernel.reductions, row, starts, strict=True):
                value = values[node.operands[0]]
                if partial and partial.used < width:
                    mask = Vector(stage, partial.mask().partition("> ")[2], BOOL, width)
                    value = mask.select(value, nothing)
                total.set(COMBINE[node.op](total.get(), value))
    return totals


def _walk(
    stage: Stage,
    kernel: Kernel,
    axes: Sequence[int],
    index: list[Int],
    width: int,
    part: Int,
    block: int,
) -> Iterator[tuple[list[Int], Lanes | None]]:
    """Loop over `axes`, a `block` of the first. Lanes come if the last axis is one."""
    axis, *later = axes
    length = kernel.shape[axis]
    if axis == len(index) - 1:
        for column, lanes in stage.block(part, block, length, width):
            yield [*index[:-1], column], lanes
        return
    step = block if block >= length else stage.size(block)
    start = part * step
    for position in stage.loop(start, stage.minimum(start + step, length)):
        point = [*index[:axis], position, *index[axis + 1 :]]
        if later:
            yield from _walk(stage, kernel, later, point, width, 0, kernel.shape[later[0]])
        else:
            yield point, None
