"""TAKE and SCATTER_ADD. Row numbers are data, so each is checked before it is used."""

import math
from collections.abc import Iterator

import numpy as np

from xpnet.compiler.cpu.stage import Stage, element_cycles
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.vectors import Register, Vector, store
from xpnet.compiler.kernels import Buffer, Kernel, View, merged_axes
from xpnet.compiler.simplify import ANY_LENGTH
from xpnet.graph.long_sums import DEEPEST_PRODUCT, LONGEST_RUN

_ROWS_AHEAD = 2  # Shuffled rows defeat the processor's own prefetching.


def _by_rows(kernel: Kernel) -> Kernel:
    """Join the axes after the first as far as the kernel's views allow, leaving at least one."""
    views = [*kernel.loads.values(), *kernel.writes()]
    axes = merged_axes(kernel.shape[1:], [view.strides[1:] for view in views])
    shape = (kernel.shape[0], *([length for length, _ in axes] or [1]))
    return kernel.reshaped(shape) or kernel


def _reshaped(view: View, shape: tuple[int, ...]) -> View:
    reshaped = view.reshape(shape)
    assert reshaped is not None
    return reshaped


def take(kernel: Kernel, target: Target) -> Iterator[Stage]:
    kernel, stage = _by_rows(kernel), Stage(target)
    source, rows = kernel.operands
    stage.ahead = 0  # What follows a row in the table is not what is read next.
    length, dtype = source.shape[0], source.buffer.dtype
    missing = math.nan if dtype.kind == "f" else 0
    table = _reshaped(source, (length, *kernel.shape[1:]))
    cycles = (element_cycles(kernel, target) + dtype.itemsize / 4) * math.prod(kernel.shape)
    count, *middle, columns = kernel.shape
    for (position,) in stage.units([count], cycles):
        row = stage.address(rows, [position]).index()
        later = stage.address(rows, [stage.minimum(position + _ROWS_AHEAD, count - 1)]).index()
        inside = length == ANY_LENGTH or row.within(0, stage.size(length))
        for index in stage.nest(middle, literal=False):
            for column, lanes in stage.columns(columns, stage.width(columns)):
                stage.address(table, [later, *index, column]).prefetch()
                value = Register(Vector.constant(stage, missing, dtype, lanes.width))
                with stage.when(inside):
                    value.set(stage.read(table, [row, *index, column], lanes))
                stage.finish(kernel, [position, *index, column], lanes, value.get())
    yield stage


def scatter_add(kernel: Kernel, target: Target) -> Iterator[Stage]:
    """Each chunk owns a range of the result's rows, and adds what belongs there in order."""
    kernel, stage = _by_rows(kernel), Stage(target)
    values, rows = kernel.operands
    length, dtype = kernel.shape[0], values.buffer.dtype
    count = math.prod(kernel.shape[1:])
    # One row, such as the padding's, may get most of the values, and float32 would lose digits.
    # Wider sums are slower, so a table with more rows than there are values waits longer for them.
    if dtype.kind == "f" and rows.shape[0] > min(max(length, 4 * LONGEST_RUN), DEEPEST_PRODUCT):
        dtype = np.dtype("float64")
    sums, width = Buffer(length * count, dtype), stage.width(count)
    table = sums.view((length, count))
    parts = _reshaped(values, (rows.shape[0], count))
    first, stop = stage.share(length, (sums.size + parts.elements) / 4)
    for row in stage.loop(first, stop):
        for column, lanes in stage.columns(count, width):
            store(
                Vector.constant(stage, 0, dtype, width),
                stage.address(table, [row, column]),
                lanes,
            )
    for position in stage.loop(0, rows.shape[0]):
        row = stage.address(rows, [position]).index()
        with stage.when(row.within(first, stop)):
            for column, lanes in stage.columns(count, width):
                value = stage.read(parts, [position, column], lanes).cast(dtype)
                total = stage.read(table, [row, column], lanes) + value
                store(total, stage.address(table, [row, column]), lanes)
    yield stage

    stage = Stage(target)
    for index, lanes in stage.elements(kernel.shape, element_cycles(kernel, target)):
        total = stage.read(sums.view(kernel.shape), index, lanes)
        stage.finish(kernel, index, lanes, total.cast(values.buffer.dtype))
    yield stage
