"""A stage: one native function whose chunks threads may run in any order."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from xpnet.compiler.cpu.instructions import compute
from xpnet.compiler.cpu.ir import INT64, Function, Index, Int, Place, Pointer, unravel
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.vectors import Lanes, Vector, load, store
from xpnet.compiler.kernels import Buffer, Kernel, Storage, View
from xpnet.compiler.rounding import ceil_div, power_above
from xpnet.graph.nodes import DType, Node
from xpnet.graph.primitives import Primitive, Shape
from xpnet.graph.timing import Work

CACHE_LINE = 64
MAX_CHUNKS = 64
CHUNK_CYCLES = 8_000  # Less work than this is not worth handing to another core.
AHEAD = 1024  # Elements: about what a core gets through while memory answers.
_NEAR_BYTES = 2**20
_HEAVY_CYCLES = 2**20
_COLUMN_BLOCK = 1024  # Elements.
_FRACTION_BITS = 13  # Enough for multiples of a fraction of MAX_CHUNKS to round down exactly.
_FASTER_BY_LITERALS = frozenset(
    {Primitive.FLOOR_DIVIDE, Primitive.BITWISE_LEFT_SHIFT, Primitive.BITWISE_RIGHT_SHIFT}
)


def even_block(total: int, limit: int, multiple: int = 1) -> int:
    """Return the size that cuts `total` into the fewest, most equal blocks of about `limit`."""
    return ceil_div(ceil_div(total, ceil_div(total, max(limit, 1))), multiple) * multiple


def element_cycles(kernel: Kernel, target: Target) -> float:
    """Estimate what one element of a kernel costs, leaving out its roots."""
    traffic = sum(view.elements == math.prod(kernel.shape) for view in kernel.loads.values())
    return (2 + len(kernel.body) / 2 + 4 * (traffic + len(kernel.stores))) / target.lanes()


def far(views: Iterable[View]) -> list[View]:
    """Pick the arrays that are too large to stay near the core."""
    large = (view for view in views if view.buffer.far or view.buffer.nbytes > _NEAR_BYTES)
    return [
        view
        for view in dict.fromkeys(large)
        if view.buffer.storage is not Storage.IOTA
        and (view.buffer.far or view.elements * view.buffer.dtype.itemsize > _NEAR_BYTES)
    ]


def is_heavy_batch(images: int, cycles: float) -> bool:
    """Tell whether a convolution is worth code of its own, which is a few percent faster."""
    return images > 1 and cycles >= _HEAVY_CYCLES


def _has_rows(view: View) -> bool:
    return view.buffer.storage is not Storage.IOTA and any(view.strides[:-1])


class Stage(Function):
    """`void stage(int64 *words, int64 chunk, void *scratch)`.

    `scratch` belongs to the calling thread. Chunk boundaries depend on shapes alone, so results
    do not depend on the number of threads.
    """

    def __init__(self, target: Target) -> None:
        super().__init__("i64 %chunk", "ptr %scratch")
        self.target = target
        self.chunks = 1
        self.cycles = 0.0
        self.work = Work("", "", 0)
        self.invariant = False  # Whether it reads invariant buffers alone.
        self.scratch_bytes = 0
        self.callback: Any = None  # A ctypes function that runs in place of the code.
        self.ahead = AHEAD  # The distance at which to prefetch large arrays, if not 0.
        self.literal_strides = False  # Slightly faster, but then the code serves one layout.
        self._assumed: list[View] | None = None  # The large ones, in a body of `near_or_far`.

    @property
    def chunk(self) -> Index:
        return Index(self, "%chunk")

    def address(self, view: View, index: Sequence[Int] = ()) -> Pointer:
        """Point to an element of `view`. Missing trailing positions are 0."""
        return self.pointer(view.buffer, view.offset) + self._offset(view, index)

    def stride(self, view: View, axis: int) -> Int:
        """Strides are sizes, except along the last axis and from one pixel to the next."""
        stride, rank = view.strides[axis], len(view.strides)
        if self.literal_strides or stride in (0, 1) or axis >= rank - (2 if rank > 2 else 1):
            return stride
        return self.size(stride, (view.strides, axis))

    def _offset(self, view: View, index: Sequence[Int]) -> Int:
        total: Int = 0
        for axis, position in enumerate(index):
            if position != 0:
                total += position * self.stride(view, axis)
        return total

    def run(
        self, parts: Sequence["Stage"], chunk: Int | None = None, scratch: Pointer | None = None
    ) -> None:
        """Run a chunk of other stages in order: by default this one, on the same scratch memory."""
        given = f"i64 {self.chunk if chunk is None else chunk}, ptr "
        given += scratch.name if scratch else "%scratch"
        start = len(self.words) + 2 * len(parts)  # Their words follow the two that each takes here.
        for part in parts:
            function = self.word(part, "ptr")
            words = Pointer(self, "%words", INT64) + self.size(start)
            self.statement(f"call void {function}(ptr {words.name}, {given})")
            start += len(part.words)
        for part in parts:
            self.words += part.words
            self.scratch_bytes = max(self.scratch_bytes, part.scratch_bytes)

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
        return self.part(self.chunk, self.chunks, count)

    def part(self, number: Int, parts: int, count: int) -> tuple[Int, Int]:
        """Cut `range(count)` evenly into at most MAX_CHUNKS parts, and return the ends of one."""
        if isinstance(number, int):
            return number * count // parts, (number + 1) * count // parts
        each = self.size(ceil_div(count << _FRACTION_BITS, parts))
        first = number.apply("mul", each)
        return first.apply("lshr", _FRACTION_BITS), (first + each).apply("lshr", _FRACTION_BITS)

    def units(self, shape: Sequence[int], cycles: float) -> Iterator[list[Int]]:
        """Loop over this chunk's share of the indices of `shape`."""
        count, self.cycles = math.prod(shape), cycles
        for unit in self.loop(*self.share(count, cycles)) if count > 1 else [0]:
            yield unravel(unit, shape)

    def nest(
        self, shape: Sequence[int], unroll: int = 1, literal: bool = True
    ) -> Iterator[list[Int]]:
        """Loop over all the indices of `shape`, written out if there are at most `unroll`.

        Unless told otherwise, the shape is something like a window's, and goes into the code.
        """
        if not shape:
            yield []
            return
        for position in self.loop(0, shape[0], 1, unroll // math.prod(shape[1:]) or 1, literal):
            for rest in self.nest(shape[1:], unroll, literal):
                yield [position, *rest]

    def width(self, columns: int) -> int:
        """Choose the number of lanes for a row of so many elements."""
        return min(self.target.lanes(), power_above(columns))

    def lanes(self, width: int, used: int) -> Lanes:
        """Describe a partial vector."""
        if not self.target.has_masks:
            return Lanes(width, used)
        bits = self.word(2**used - 1, f"i{width}" if width >= 8 else "i8")
        if width < 8:
            bits = self.value(f"trunc i8 {bits} to i{width}", at_entry=True)
        flags = self.value(f"bitcast i{width} {bits} to <{width} x i1>", at_entry=True)
        return Lanes(width, used, flags)

    def columns(
        self, count: int, width: int, unroll: int = 1, literal: bool = False
    ) -> Iterator[tuple[Int, Lanes]]:
        """Loop over a row, a vector at a time. The partial vector at its end has its own body."""
        whole = count - count % width
        written_out = count <= width * unroll
        for column in self.loop(0, whole, width, unroll if written_out or literal else 0, literal):
            yield column, Lanes(width, width)
        if whole < count:
            yield (
                whole if written_out or literal else self.size(whole),
                self.lanes(width, count - whole),
            )

    def block(self, number: Int, size: int, count: int, width: int) -> Iterator[tuple[Int, Lanes]]:
        """Loop over one block of a row. Unless it is the only one, `size` is whole vectors."""
        if size >= count:
            yield from self.columns(count, width)
            return
        step = self.size(size)
        yield from self.blockwise(step * number, step, count, width)

    def blockwise(
        self, start: Int, step: Index, count: int, width: int
    ) -> Iterator[tuple[Int, Lanes]]:
        """Loop over `step` elements of a row from `start`, both of which are whole vectors."""
        whole = count - count % width
        for column in self.loop(start, self.minimum(step + start, self.size(whole)), width):
            yield column, Lanes(width, width)
        if whole < count:
            with self.when(step + start > self.size(whole)):
                yield self.size(whole), self.lanes(width, count - whole)

    def elements(self, shape: Shape, cycles: float) -> Iterator[tuple[list[Int], Lanes]]:
        """Loop over this chunk's share of `shape` in vectors. An element costs `cycles`."""
        *rows, count = shape
        split = next((n for n in range(len(rows)) if math.prod(rows[:n]) >= MAX_CHUNKS), len(rows))
        width = self.width(count)
        block = count if math.prod(rows) >= MAX_CHUNKS else even_block(count, _COLUMN_BLOCK, width)
        for *outer, number in self.units(
            [*rows[:split], ceil_div(count, block)], cycles * math.prod(shape)
        ):
            for inner in self.nest(rows[split:], literal=False):
                for column, lanes in self.block(number, block, count, width):
                    yield [*outer, *inner, column], lanes

    def read(self, view: View, index: Sequence[Int], lanes: Lanes) -> Vector:
        """Read the elements that run along the last axis from `index`."""
        buffer = view.buffer
        if buffer.storage is Storage.IOTA:
            first = self.limit(view.offset)
            if buffer.source:  # It is on a track, and so moves as an address does.
                first = Index(self, self.word(Place(buffer, view.offset), "i64"))
            start = self._offset(view, index) + first
            return Vector.ramp(self, start, view.strides[-1], buffer.dtype, lanes.width)
        return load(self._streaming(view, index), lanes, view.strides[-1])

    def _scalar(self, kernel: Kernel, buffer: Buffer, width: int) -> Vector:
        """Keep a constant out of the text, unless knowing it may give faster code."""
        value, dtype = buffer.source.item(), buffer.dtype
        if value in (0, 1) or (
            dtype.kind != "f" and any(node.op in _FASTER_BY_LITERALS for node in kernel.body)
        ):
            return Vector.constant(self, value, dtype, width)
        bits = int.from_bytes(buffer.source.tobytes(), "little", signed=True)
        # Loaded once at the start, it would take a vector register from a product's totals.
        return load(Pointer(self, self.add_word(bits), dtype), Lanes(width, width), stride=0)

    def _streaming(self, view: View, index: Sequence[Int]) -> Pointer:
        """Point to an element, and prefetch what follows. Masked accesses fail to by themselves."""
        at = self.address(view, index)
        if self.ahead and view.strides[-1] == 1 and self._far([view]):
            (at + (AHEAD if self.ahead == AHEAD else self.size(self.ahead, "ahead"))).prefetch()
        return at

    def prefetch(self, views: Iterable[View], index: Sequence[Int], count: int) -> None:
        """Fetch part of the row at `index`, of the arrays too large to be near."""
        for view in self._far(views):
            start = self.address(view, index)
            for offset in range(0, count, CACHE_LINE // view.buffer.dtype.itemsize):
                (start + offset * view.strides[-1]).prefetch()

    def _far(self, views: Iterable[View]) -> list[View]:
        return far(views) if self._assumed is None else [v for v in views if v in self._assumed]

    def near_or_far(self, *groups: Iterable[View]) -> Iterator[None]:
        """Write a `for` body with and without the prefetches for each group of images.

        The sizes then choose a body at run time, and do not change the code. A test inside the
        body would be slower than the prefetch that it saves.
        """
        images = [[view for view in group if _has_rows(view)] for group in groups]
        choice = self.size(sum(bool(far(group)) << n for n, group in enumerate(images)))
        for bits in self.case(choice, 2 ** len(images)):
            self._assumed = [v for n, group in enumerate(images) if bits >> n & 1 for v in group]
            yield
        self._assumed = None

    def finish(
        self, kernel: Kernel, index: Sequence[Int], lanes: Lanes, *roots: Vector
    ) -> dict[Node, Vector]:
        """Given a vector of each root, do the kernel's loads, body and stores."""
        values = dict(zip(kernel.roots, roots, strict=True))
        for node, view in kernel.loads.items():
            if view.buffer.storage is Storage.CONSTANT and view.buffer.size == 1:
                values[node] = self._scalar(kernel, view.buffer, lanes.width)
            else:
                values[node] = self.read(view, index, lanes)
        for node in kernel.body:
            values[node] = compute(node, *(values[operand] for operand in node.operands))
        for node, view in kernel.stores:
            store(values[node], self._streaming(view, index), lanes, view.strides[-1])
        return values
