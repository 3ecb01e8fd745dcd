"""Tasks in which a thread, or a group of them, computes each output straight from memory."""

import abc
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xpnet.compiler.cuda.code import THREADS, Address, CudaCode, Position
from xpnet.compiler.cuda.instructions import c_type, instruction, literal
from xpnet.compiler.cuda.tasks import Generated, GpuTarget, Use
from xpnet.compiler.kernels import Buffer, Kernel, View
from xpnet.compiler.rounding import ceil_div, power_above, power_below
from xpnet.graph.long_sums import LONGEST_RUN
from xpnet.graph.nodes import Node, neutral
from xpnet.graph.primitives import REDUCERS, Primitive

_BUSY = 2 * THREADS  # The threads that keep one processor busy.
_UNROLLED = 8  # Terms whose loads are in flight together.


class BlockLayout(NamedTuple):
    """A block is `slots` groups of `lanes` threads. Each group takes `width` outputs at a time."""

    width: int
    slots: int
    lanes: int


class LoopTask(Generated):
    """For each output `o`, reduce its terms `r` into `totals`, if there are any, then finish it.

    Outputs are numbered row-major over the `kept` axes of `shape`; the first that is longer than 1
    gives the task's `rows`. Vectors of `width` run along the terms if `along_terms`, and otherwise
    along the outputs. With `splits`, so many blocks each take a share of the terms.
    """

    terms = 1
    totals: Sequence[Node] = ()
    width = 1
    along_terms = False
    splits = 1
    waits_per_term = 1 / (4 * _UNROLLED)

    def __init__(self, shape: Sequence[int], kept: Sequence[int], target: GpuTarget) -> None:
        self.target = target
        self.outputs = math.prod(shape[axis] for axis in kept)
        self.row_axis = next((axis for axis in kept if shape[axis] > 1), None)
        self.rows = 1 if self.row_axis is None else shape[self.row_axis]

    @abc.abstractmethod
    def finish(self, code: CudaCode, width: int, totals: Sequence[str]) -> None:
        """Write the code that completes `width` outputs from `o` on."""

    def add_term(self, code: CudaCode, width: int, totals: Sequence[str]) -> None:
        """Write the code that adds the vector at `o` and `r` to `totals`."""

    def settle(self) -> None:
        """Choose how many outputs a block takes when the task runs by itself."""
        if self.along_terms:
            vectors = self.terms // self.width
            lanes = max(min(32, power_above(vectors)), power_below(vectors // 4))
            self.share(THREADS // min(lanes, THREADS))
        else:
            vectors = self.outputs // self.width
            wanted = power_below(self.target.processors * _BUSY // vectors)
            lanes = min(wanted, power_below(self.terms // 2), 32)
            self.share(min(THREADS // lanes, vectors) * self.width)

    def share(self, per_block: int) -> None:
        """Give each block so many consecutive outputs."""
        self.per_block = per_block
        self.blocks = ceil_div(self.outputs, per_block) * self.splits
        width, slots, lanes = self.layout(per_block)
        widest = max((total.dtype.itemsize for total in self.totals), default=0)
        self.shared_bytes = THREADS * width * widest if lanes > 1 else 0
        self.accumulators = len(self.totals) * width
        self.extent = max(self.outputs + slots * width, self.terms)

    def layout(self, per_block: int) -> BlockLayout:
        width = 1 if self.along_terms or per_block % self.width else self.width
        slots = min(THREADS, power_above(per_block // width))
        return BlockLayout(width, slots, min(THREADS // slots, power_above(self._term_vectors)))

    @property
    def _term_vectors(self) -> int:
        return self.terms // self.width if self.along_terms else self.terms

    def turns(self, per_block: int) -> int:
        """Count the terms that one thread adds to one total."""
        return ceil_div(self._term_vectors, self.layout(per_block).lanes * self.splits)

    def delay(self, per_block: int) -> float:
        """Estimate how many times a block with so many outputs waits for memory."""
        width, slots, _ = self.layout(per_block)
        rounds = ceil_div(per_block, slots * width)
        return rounds * (1 + self.turns(per_block) * self.waits_per_term)

    def emit(self, code: CudaCode) -> None:
        per_block = self.per_block
        width, slots, lanes = self.layout(per_block)
        slot_step, lane_step = (lanes, 1) if self.along_terms else (1, slots)
        code.line(f"const Index slot = threadIdx.x / {slot_step} % {slots} * {width};")
        code.line(f"const Index lane = threadIdx.x / {lane_step} % {lanes};")
        with code.block(f"for (Index done = 0; done < {per_block}; done += {slots * width})"):
            code.line(f"const Index o = block / {self.splits} * {per_block} + done + slot;")
            code.line(
                f"const bool active = threadIdx.x < {slots * lanes} && done + slot < {per_block}"
                f" && o < {self.outputs};"
            )
            totals = self._new_totals(code, width)
            if totals:
                with code.block("if (active)"):
                    self._emit_terms(code, width, lanes, totals)
            for node, total in zip(self.totals, totals, strict=True):
                kind = c_type(node.dtype)
                result = instruction(REDUCERS[node.op], node.dtype, ["a", "b"])
                operation = f"[]({kind} a, {kind} b) {{ return {result}; }}"
                code.line(f"combine<{lanes}, {lane_step}>({total}, shared, {operation});")
            with code.block("if (active && lane == 0)"):
                self.finish(code, width, totals)

    def _new_totals(self, code: CudaCode, width: int) -> list[str]:
        starts = (literal(neutral(total), total.dtype) for total in self.totals)
        return [code.let(f"splat<{width}>({start})", "auto") for start in starts]

    def _turns(
        self, code: CudaCode, start: int, stop: int, width: int, totals: Sequence[str]
    ) -> Iterator[Sequence[str]]:
        """Loop over `turn`, and yield the totals to add to. Each run of a long loop has its own."""
        if stop - start <= LONGEST_RUN:
            unrolled = stop - start if stop - start <= 2 * _UNROLLED else _UNROLLED
            code.line(f"#pragma unroll {unrolled}")
            with code.block(f"for (Index turn = {start}; turn < {stop}; ++turn)"):
                yield totals
            return
        run = power_above(math.isqrt(stop - start))
        with code.block(f"for (Index from = {start}; from < {stop}; from += {run})"):
            own, end = self._new_totals(code, width), f"minimum<Index>(from + {run}, {stop})"
            code.line(f"#pragma unroll {_UNROLLED}")
            with code.block(f"for (Index turn = from; turn < {end}; ++turn)"):
                yield own
            for node, total, part in zip(self.totals, totals, own, strict=True):
                result = instruction(REDUCERS[node.op], node.dtype, [f"{total}[j]", f"{part}[j]"])
                code.line(f"EACH(j, {width}) {total}[j] = {result};")

    def _emit_terms(self, code: CudaCode, width: int, lanes: int, totals: Sequence[str]) -> None:
        step = self.width if self.along_terms else 1
        turns, stride = self.turns(self.per_block), lanes * step
        code.line(f"const Index first = block % {self.splits} * {turns * stride} + lane * {step};")
        # Turns that no thread skips need no test, so their loads can all start at once.
        sure = max(0, min(turns, self.terms // stride - (self.splits - 1) * turns))
        for start, stop, test in ((0, sure, ""), (sure, turns, f"if (r < {self.terms})")):
            for own in self._turns(code, start, stop, width, totals) if start < stop else ():
                code.line(f"const Index r = first + turn * {stride};")
                with code.block(test):
                    self.add_term(code, self.width if self.along_terms else width, own)


class Map(LoopTask):
    """An elementwise kernel. Subclasses compute its roots first."""

    def __init__(self, kernel: Kernel, target: GpuTarget) -> None:
        axes = range(len(kernel.shape))
        super().__init__(kernel.shape, axes, target)
        self.kernel, self.label = kernel, repr(kernel)
        self.position = Position({"o": axes})
        self.width = self.position.width([*kernel.loads.values(), *kernel.writes()])
        self.reads = [Use.of(view, self.row_axis) for view in kernel.loads.values()]
        self.writes = [Use.of(view, self.row_axis) for view in kernel.writes()]

    def uses(self, by_row: Sequence[View] = (), whole: Sequence[View] = (), width: int = 1) -> None:
        """Declare the roots' operands, and the widest vector that the roots can be computed in.

        Position `i` along the kernel's first axis needs only position `i` of those `by_row`.
        """
        axis = 0 if self.row_axis == 0 else None
        uses = [*(Use.of(view, axis) for view in by_row), *(Use(view.buffer) for view in whole)]
        self.reads = [*self.reads, *uses]
        self.width = min(self.width, width)

    def roots(self, code: CudaCode, width: int, totals: Sequence[str]) -> Sequence[str]:
        """Write the code that computes the roots at `o`, and return their names."""
        return totals

    def finish(self, code: CudaCode, width: int, totals: Sequence[str]) -> None:
        code.elements(self.kernel, self.position, width, self.roots(code, width, totals))


class Sum(Map):
    """A kernel whose root is a sum of `terms` that threads can share."""

    def __init__(self, kernel: Kernel, target: GpuTarget, terms: int) -> None:
        super().__init__(kernel, target)
        self.terms = terms
        self.totals = [Node(Primitive.SUM, (), kernel.shape, kernel.roots[0].dtype)]


class SumOfParts(Sum):
    """A kernel whose root was computed in several parts, which lie one after another."""

    def __init__(self, kernel: Kernel, target: GpuTarget, parts: Buffer) -> None:
        super().__init__(kernel, target, parts.size // math.prod(kernel.shape))
        self.parts = parts
        self.reads = [*self.reads, Use(parts)]

    def add_term(self, code: CudaCode, width: int, totals: Sequence[str]) -> None:
        part = code.load(Address(self.parts, f"r * {self.outputs} + o"), width)
        code.line(f"EACH(j, {width}) {totals[0]}[j] += {part}[j];")


class Reduce(LoopTask):
    """A kernel with reductions."""

    def __init__(self, kernel: Kernel, target: GpuTarget) -> None:
        shape = kernel.shape
        kept = [axis for axis in range(len(shape)) if axis not in kernel.axes]
        super().__init__(shape, kept, target)
        self.kernel, self.label = kernel, repr(kernel)
        self.terms = math.prod(shape) // self.outputs
        self.totals = [node for node, _ in kernel.reductions]
        last = max((axis for axis, length in enumerate(shape) if length > 1), default=-1)
        self.along_terms = last in kernel.axes
        variables = [("o", kept), ("r", list(kernel.axes))]
        self.position = Position(dict(variables if self.along_terms else variables[::-1]))
        self.width = self.position.width([*kernel.loads.values(), *kernel.writes()])
        self.reads = [Use.of(view, self.row_axis) for view in kernel.loads.values()]
        self.writes = [Use.of(view, self.row_axis) for view in kernel.writes()]
        self.results = [view.buffer for _, view in kernel.reductions]

    def split(self) -> list[LoopTask]:
        """Return this task, and one that completes it if its terms are best shared by blocks."""
        self.settle()
        turns = self.turns(self.per_block)
        splits = min(4 * self.target.processors // self.blocks, turns // 4)
        if turns <= 2 * _UNROLLED or splits < 2:
            return [self]
        # No block is left without terms.
        self.splits = ceil_div(turns, ceil_div(turns, splits))
        shape = (self.splits, self.outputs)
        rest = Kernel(shape, axes=(0,))
        for number, (node, view) in enumerate(self.kernel.reductions):
            self.results[number] = parts = Buffer(math.prod(shape), node.dtype)
            rest.loads[node] = parts.view(shape)
            total = Node(node.op, (node,), (1, self.outputs), node.dtype, (0,))
            rest.reductions.append((total, view.buffer.view(total.shape).broadcast(shape)))
        self.writes = [*self.writes[: len(self.kernel.stores)], *map(Use, self.results)]
        return [self, Reduce(rest, self.target)]

    def add_term(self, code: CudaCode, width: int, totals: Sequence[str]) -> None:
        vectors = code.elements(self.kernel, self.position, width)
        for node, name in zip(self.totals, totals, strict=True):
            total, term = f"{name}[{'0' if self.along_terms else 'j'}]", vectors[node.operands[0]]
            result = instruction(REDUCERS[node.op], node.dtype, [total, f"{term}[j]"])
            code.line(f"EACH(j, {width}) {total} = {result};")

    def finish(self, code: CudaCode, width: int, totals: Sequence[str]) -> None:
        offset = f"block % {self.splits} * {self.outputs} + o"
        for buffer, total in zip(self.results, totals, strict=True):
            code.store(Address(buffer, offset), width, total)
