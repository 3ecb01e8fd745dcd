"""TAKE and SCATTER_ADD. Row numbers are data, so each is checked before it is used."""

import math
from collections.abc import Iterator

import numpy as np

from xpnet.compiler.cpu.ir import INT64, Int, Pointer
from xpnet.compiler.cpu.stage import Stage, element_cycles
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.vectors import Register, Vector, load, store
from xpnet.compiler.kernels import Buffer, Kernel, View, merged_axes
from xpnet.compiler.simplify import ANY_LENGTH
from xpnet.graph.long_sums import LONGEST_RUN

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
    sums = Buffer(length * count, dtype)
    table = sums.view((length, count))
    parts = _reshaped(values, (rows.shape[0], count))
    first, stop = stage.share(length, (sums.size + parts.elements) / 4)
    many = dtype.kind == "f" and rows.shape[0] > 4 * LONGEST_RUN
    busy = _BusyRows(stage, table, rows.shape[0]) if many else None
    for row in stage.loop(first, stop):
        _clear(stage, stage.address(table, [row]), count)
        if busy:
            busy.start(row)
    for position in stage.loop(0, rows.shape[0]):
        row = stage.address(rows, [position]).index()
        with stage.when(row.within(first, stop)):
            for column, lanes in stage.columns(count, stage.width(count)):
                value = stage.read(parts, [position, column], lanes)
                total = stage.read(table, [row, column], lanes) + value
                store(total, stage.address(table, [row, column]), lanes)
            if busy:
                busy.count_value(row)
    if busy:
        for row in stage.loop(first, stop):
            busy.finish(row)
    yield stage

    stage = Stage(target)
    for index, lanes in stage.elements(kernel.shape, element_cycles(kernel, target)):
        stage.finish(kernel, index, lanes, stage.read(sums.view(kernel.shape), index, lanes))
    yield stage


class _BusyRows:
    """Keeps the digits of a row that gets very many values, as the padding's embedding does.

    After each run of values, the row's sum moves to a float64 total. Few rows can need one.
    """

    def __init__(self, stage: Stage, table: View, values: int) -> None:
        self._stage, self._table, (length, self._width) = stage, table, table.shape
        self._counts, self._places = (stage.pointer(Buffer(length, INT64)) for _ in range(2))
        self._used = stage.scratch(1, INT64)
        self._totals = stage.scratch(values // LONGEST_RUN * self._width, np.dtype("float64"))
        self._used.put(0)

    def start(self, row: Int) -> None:
        (self._counts + row).put(0)

    def count_value(self, row: Int) -> None:
        stage, place = self._stage, self._places + row
        (self._counts + row).put(count := (self._counts + row).index() + 1)
        with stage.when(stage.equal(count % LONGEST_RUN, 0)):
            with stage.when(stage.equal(count, LONGEST_RUN)):
                place.put(self._used.index())
                self._used.put(place.index() + stage.size(self._width))
                _clear(stage, self._totals + place.index(), self._width)
            self._add(stage.address(self._table, [row]), self._totals + place.index())
            _clear(stage, stage.address(self._table, [row]), self._width)

    def finish(self, row: Int) -> None:
        with self._stage.when((self._counts + row).index() >= LONGEST_RUN):
            total = self._totals + (self._places + row).index()
            self._add(total, self._stage.address(self._table, [row]))

    def _add(self, source: Pointer, into: Pointer) -> None:
        for column, lanes in self._stage.columns(self._width, self._stage.width(self._width)):
            value = load(source + column, lanes).cast(into.dtype)
            store(load(into + column, lanes) + value, into + column, lanes)


def _clear(stage: Stage, row: Pointer, count: int) -> None:
    for column, lanes in stage.columns(count, stage.width(count)):
        store(Vector.constant(stage, 0, row.dtype, lanes.width), row + column, lanes)
