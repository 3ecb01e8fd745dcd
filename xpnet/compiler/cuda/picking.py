"""Kernels whose root is TAKE or SCATTER_ADD."""

import math
from collections.abc import Sequence

import numpy as np

from xpnet.compiler.cuda.code import Address, Code, width_for
from xpnet.compiler.cuda.instructions import c_type, instruction, literal
from xpnet.compiler.cuda.loops import Loop, Map
from xpnet.compiler.cuda.tasks import Target, Use
from xpnet.compiler.kernels import Buffer, Kernel, View
from xpnet.compiler.simplify import ANY_LENGTH
from xpnet.graph.primitives import Primitive


def _element(code: Code, view: View, position: str) -> str:
    return f"{code.array(view.buffer)}.at<1>({view.offset} + {position})[0]"


class Take(Map):
    def __init__(self, kernel: Kernel, target: Target) -> None:
        super().__init__(kernel, target)
        table, rows = kernel.operands
        self.length = math.prod(table.shape[1:])
        self.uses(by_row=[rows], whole=[table], width=width_for(self.length))

    def roots(self, code: Code, width: int, totals: Sequence[str]) -> Sequence[str]:
        table, rows = self.kernel.operands
        dtype, length = table.buffer.dtype, self.length
        # A negative row becomes a huge one.
        row = code.let(_element(code, rows, f"o / {length}"), "const u64")
        missing = literal(math.nan if dtype.kind == "f" else 0, dtype)
        result = code.let(f"splat<{width}>({missing})", "auto")
        if table.shape[0] == ANY_LENGTH:  # A data set can have more elements than an Index counts.
            column = code.array(table.buffer)
            code.line(f"{result} = {column}.row<{length}>({row}).at<{width}>(o % {length});")
        else:
            offset = f"{table.offset} + Index({row}) * {length} + o % {length}"
            with code.block(f"if ({row} < {table.shape[0]})"):
                address = Address(table.buffer, offset, 1, width_for(table.offset) > 1)
                code.line(f"{result} = {code.load(address, width)};")
        return [result]


def _listed(code: Code, order: Buffer | None, place: str) -> str:
    return place if order is None else f"Index({code.array(order)}.at<1>({place})[0])"


class _Merge(Loop):
    """One pass of a stable merge sort of the positions in `rows`, by the row at each.

    Every element finds its place by a binary search in the neighbouring run.
    """

    def __init__(self, rows: View, order: Buffer | None, run: int, target: Target) -> None:
        super().__init__(rows.shape, [0], target)
        self.keys, self.order, self.run, self.label = rows, order, run, f"merge runs of {run}"
        self.merged = Buffer(self.outputs, np.dtype("int64"))
        self.reads = [Use(buffer) for buffer in (rows.buffer, order) if buffer]
        self.writes = [Use(self.merged)]

    def finish(self, code: Code, width: int, totals: Sequence[str]) -> None:
        run, count = self.run, self.outputs
        mine = code.let(_listed(code, self.order, "o"), "const Index")
        key = code.let(_element(code, self.keys, mine))
        other = _element(code, self.keys, _listed(code, self.order, "i"))
        before = f"[&](Index i) {{ return i < o ? {other} <= {key} : {other} < {key}; }}"
        low = code.let(f"(o / {run} ^ 1) * {run}", "const Index")
        high = f"minimum<Index>({low} + {run}, {count})"
        rank = code.let(f"search({low}, {high}, {before}) - {low}")
        place = f"o / {2 * run} * {2 * run} + o % {run} + {rank}"
        code.store(Address(self.merged, place), 1, f"splat<1>(i64({mine}))")


class _SortedScatter(Map):
    def __init__(self, kernel: Kernel, target: Target, order: Buffer | None) -> None:
        super().__init__(kernel, target)
        self.order, self.length = order, math.prod(kernel.shape[1:])
        sources = [*kernel.operands, *([order.view((order.size,))] if order else [])]
        self.uses(whole=sources, width=width_for(self.length))

    def roots(self, code: Code, width: int, totals: Sequence[str]) -> Sequence[str]:
        values, rows = self.kernel.operands
        dtype, length, count = values.buffer.dtype, self.length, rows.shape[0]
        position = _listed(code, self.order, "i")
        row, wanted = _element(code, rows, position), f"o / {length}"
        result = code.let("{}", f"Vec<{c_type(dtype)}, {width}>")
        before = f"[&](Index i) {{ return {row} < 0 || u64({row}) < {wanted}; }}"
        first = code.let(f"search(0, {count}, {before})")
        with code.block(f"for (Index i = {first}; i < {count} && u64({row}) == {wanted}; ++i)"):
            offset = f"{values.offset} + {position} * {length} + o % {length}"
            term = code.load(Address(values.buffer, offset, 1, width_for(values.offset) > 1), width)
            total = instruction(Primitive.ADD, dtype, [f"{result}[j]", f"{term}[j]"])
            code.line(f"EACH(j, {width}) {result}[j] = {total};")
        return [result]


def scatter_add(kernel: Kernel, target: Target) -> list[Loop]:
    """Sort the rows, so that each result can add its values in order, without atomics."""
    rows, order = kernel.operands[1], None
    tasks: list[Loop] = []
    for level in range((rows.shape[0] - 1).bit_length()):
        tasks.append(merge := _Merge(rows, order, 2**level, target))
        order = merge.merged
    return [*tasks, _SortedScatter(kernel, target, order)]
