"""Kernels whose root is TAKE."""

import math
from collections.abc import Sequence

from xpnet.compiler.cuda.code import Address, CudaCode, alignment, width_for
from xpnet.compiler.cuda.instructions import literal
from xpnet.compiler.cuda.loops import Map
from xpnet.compiler.cuda.tasks import GpuTarget
from xpnet.compiler.kernels import Kernel
from xpnet.compiler.simplify import ANY_LENGTH


class Take(Map):
    def __init__(self, kernel: Kernel, target: GpuTarget) -> None:
        super().__init__(kernel, target)
        table, rows = kernel.operands
        self.length = math.prod(table.shape[1:])
        self.uses(by_row=[rows], whole=[table], width=width_for(self.length))

    def roots(self, code: CudaCode, width: int, totals: Sequence[str]) -> Sequence[str]:
        table, rows = self.kernel.operands
        dtype, length = table.buffer.dtype, self.length
        # A negative row becomes a huge one.
        row = code.let(code.element(rows, f"o / {length}"), "const u64")
        missing = literal(math.nan if dtype.kind == "f" else 0, dtype)
        result = code.let(f"splat<{width}>({missing})", "auto")
        if table.shape[0] == ANY_LENGTH:  # A data set can have more elements than an Index counts.
            column = code.array(table.buffer)
            code.line(f"{result} = {column}.row<{length}>({row}).at<{width}>(o % {length});")
        else:
            offset = f"{table.offset} + Index({row}) * {length} + o % {length}"
            with code.block(f"if ({row} < {table.shape[0]})"):
                address = Address(table.buffer, offset, 1, width_for(alignment(table)) > 1)
                code.line(f"{result} = {code.load(address, width)};")
        return [result]
