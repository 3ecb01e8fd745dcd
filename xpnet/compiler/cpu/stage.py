"""A stage: one native function whose chunks threads may run in any order."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from xpnet.compiler.cpu.instructions import compute
from xpnet.compiler.cpu.ir import Function, Index, Int, Pointer, dot, unravel
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.vectors import Lanes, Vector, load, store
from xpnet.compiler.kernels import Buffer, Kernel, Storage, View
from xpnet.compiler.rounding import ceil_div, power_above
from xpnet.graph.nodes import DType, Node
from xpnet.graph.primitives import Shape
from xpnet.graph.timing import Work

CACHE_LINE = 64
MAX_CHUNKS = 64
CHUNK_CYCLES = 8_000  # Less work than this is not worth handing to another core.
AHEAD = 1024  # Elements: about what a core gets through while memory answers.
_NEAR_BYTES = 2**20
_COLUMN_BLOCK = 1024  # Elements.


def even_block(total: int, limit: int, multiple: int = 1) -> int:
    """Return the size that cuts `total` into the fewest, most equal blocks of about `limit`."""
    return ceil_div(ceil_div(total, ceil_div(total, max(limit, 1))), multiple) * multiple


def element_cycles(kernel: Kernel, target: Target) -> float:
    """Estimate what one element of a kernel costs, leaving out its roots."""
    traffic = sum(view.elements == math.prod(kernel.shape) for view in kernel.loads.values())
    return (2 + len(kernel.body) / 2 + 4 * (traffic + len(kernel.stores))) / target.lanes()


def far(views: Iterable[View]) -> list[View]:
    """Pick the arrays that are too large to stay near the core."""
    return [
        view
        for view in dict.fromkeys(views)
        if view.buffer.storage is not Storage.IOTA
        and view.elements * view.buffer.dtype.itemsize > _NEAR_BYTES
    ]


class Stage(Function):
    """`void stage(void **buffers, int64 chunk, void *scratch)`.

    `buffers` holds the addresses of `self.buffers`, and `scratch` belongs to the calling thread.
    Chunk boundaries depend on shapes alone, so results do not depend on the number of threads.
    """

    def __init__(self, target: Target) -> None:
        super().__init__("ptr noalias %buffers", "i64 %chunk", "ptr %scratch")
        self.target = target
        self.buffers: dict[Buffer, str] = {}  # A Pointer would refer back to the stage.
        self.chunks = 1
        self.cycles = 0.0
        self.work = Work("", "", 0)
        self.invariant = False  # Whether it reads invariant buffers alone.
        self.scratch_bytes = 0
        self.callback: Any = None  # A ctypes function that runs in place of the code.
        self.ahead = AHEAD  # The distance at which to prefetch large arrays, if not 0.

    def address(self, view: View, index: Sequence[Int] = ()) -> Pointer:
        """Point to an element of `view`. Missing trailing positions are 0."""
        if view.buffer not in self.buffers:
            slot = self.value(
                f"getelementptr ptr, ptr %buffers, i64 {len(self.buffers)}", at_entry=True
            )
            self.buffers[view.buffer] = self.value(f"load ptr, ptr {slot}", at_entry=True)
        start = Pointer(self, self.buffers[view.buffer], view.buffer.dtype)
        return start + (dot(index, view.strides) + view.offset)

    def scratch(self, size: int, dtype: DType) -> Pointer:
        """Reserve uninitialised elements of the thread's own memory."""
        name = self.value(
            f"getelementptr i8, ptr %scratch, i64 {self.scratch_bytes}", at_entry=True
        )
        self.scratch_bytes += ceil_div(size * dtype.itemsize, CACHE_LINE) * CACHE_LINE
        return Pointer(self, name, dtype)

    def share(self, count: int, cycles: float) -> tuple[Int, Int]:
        """Divide `count` units of work, of `cycles` in all, and return this chunk's range."""
        self.cycles = cycles
        self.chunks = max(1, min(count, MAX_CHUNKS, int(cycles / CHUNK_CYCLES)))
        if self.chunks == 1:
            return 0, count
        chunk = Index(self, "%chunk")
        return chunk * count // self.chunks, (chunk + 1) * count // self.chunks

    def units(self, shape: Sequence[int], cycles: float) -> Iterator[list[Int]]:
        """Loop over this chunk's share of the indices of `shape`."""
        for unit in self.loop(*self.share(math.prod(shape), cycles)):
            yield unravel(unit, shape)

    def nest(self, shape: Sequence[int], unroll: int = 1) -> Iterator[list[Int]]:
        """Loop over all the indices of `shape`, written out if there are at most `unroll`."""
        if not shape:
            yield []
            return
        for position in self.loop(0, shape[0], unroll=unroll // math.prod(shape[1:]) or 1):
            for rest in self.nest(shape[1:], unroll):
                yield [position, *rest]

    def width(self, columns: int) -> int:
        """Choose the number of lanes for a row of so many elements."""
        return min(self.target.lanes(), power_above(columns))

    def columns(self, count: int, width: int, unroll: int = 1) -> Iterator[tuple[Int, Lanes]]:
        """Loop over a row, a vector at a time. The partial vector at its end has its own body."""
        whole = count - count % width
        for column in self.loop(0, whole, width, unroll):
            yield column, Lanes(width, width)
        if whole < count:
            yield whole, Lanes(width, count - whole)

    def elements(self, shape: Shape, cycles: float) -> Iterator[tuple[list[Int], Lanes]]:
        """Loop over this chunk's share of `shape` in vectors. An element costs `cycles`."""
        *rows, count = shape
        split = next((n for n in range(len(rows)) if math.prod(rows[:n]) >= MAX_CHUNKS), len(rows))
        width = self.width(count)
        block = count if math.prod(rows) >= MAX_CHUNKS else even_block(count, _COLUMN_BLOCK, width)
        for *outer, number in self.units(
            [*rows[:split], ceil_div(count, block)], cycles * math.prod(shape)
        ):
            start = number * block
            for inner in self.nest(rows[split:]):
                for length in self.piece(start, block, count):
                    for column, lanes in self.columns(length, width):
                        yield [*outer, *inner, start + column], lanes

    def read(self, view: View, index: Sequence[Int], lanes: Lanes) -> Vector:
        """Read the elements that run along the last axis from `index`."""
        buffer = view.buffer
        if buffer.storage is Storage.IOTA:
            start = dot(index, view.strides) + view.offset
            return Vector.ramp(self, start, view.strides[-1], buffer.dtype, lanes.width)
        if buffer.storage is Storage.CONSTANT and buffer.size == 1:
            return Vector.constant(self, buffer.source.item(), buffer.dtype, lanes.width)
        return load(self._streaming(view, index), lanes, view.strides[-1])

    def _streaming(self, view: View, index: Sequence[Int]) -> Pointer:
        """Point to an element, and prefetch what follows. Masked accesses fail to by themselves."""
        at = self.address(view, index)
        if self.ahead and view.strides[-1] == 1 and far([view]):
            (at + self.ahead).prefetch()
        return at

    def prefetch(self, views: Iterable[View], index: Sequence[Int], count: int) -> None:
        """Fetch part of a row, of the arrays too large to be near."""
        for view in far(views):
            start = self.address(view, index)
            for offset in range(0, count, CACHE_LINE // view.buffer.dtype.itemsize):
                (start + offset * view.strides[-1]).prefetch()

    def finish(
        self, kernel: Kernel, index: Sequence[Int], lanes: Lanes, *roots: Vector
    ) -> dict[Node, Vector]:
        """Given a vector of each root, do the kernel's loads, body and stores."""
        values = dict(zip(kernel.roots, roots, strict=True))
        values.update((node, self.read(view, index, lanes)) for node, view in kernel.loads.items())
        for node in kernel.body:
            values[node] = compute(node, *(values[operand] for operand in node.operands))
        for node, view in kernel.stores:
            store(values[node], self._streaming(view, index), lanes.used, view.strides[-1])
        return values
