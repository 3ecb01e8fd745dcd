"""Float32 products in register tiles, with the kernel's elementwise work applied to each tile."""

import math

from xpnet.compiler.cuda.code import CudaCode, Position, width_for
from xpnet.compiler.cuda.loops import SumOfParts
from xpnet.compiler.cuda.products import Factor, Product
from xpnet.compiler.cuda.tasks import Generated, GpuTarget, Use
from xpnet.compiler.cuda.tiling import BlockTiling
from xpnet.compiler.kernels import Buffer, Kernel
from xpnet.compiler.rounding import ceil_div


def tiled(
    kernel: Kernel, target: GpuTarget, product: Product, tiling: BlockTiling
) -> list[Generated]:
    """Return the tasks for a kernel whose root is `product`."""
    if tiling.splits == 1:
        return [TiledProduct(kernel, product, tiling)]
    root, shape = kernel.roots[0], (tiling.splits, *kernel.shape)
    parts = Buffer(math.prod(shape), root.dtype)
    first = Kernel(shape, [root], kernel.operands, stores=[(root, parts.view(shape))])
    return [TiledProduct(first, product, tiling), SumOfParts(kernel, target, parts)]


class TiledProduct(Generated):
    """A call of `multiply` in tiles.cuh. With splits, the kernel has a leading axis for them."""

    def __init__(self, kernel: Kernel, product: Product, tiling: BlockTiling) -> None:
        self.kernel, self.product, self.tiling = kernel, product, tiling
        self.label = f"{kernel!r} in tiles of {tiling.m} by {tiling.n}"
        self.reads = [Use(view.buffer) for view in kernel.reads()]
        self.writes = [Use.of(view, None) for view in kernel.writes()]
        self.headers = ("tiles.cuh", "tf32.cuh") if tiling.tf32 else ("tiles.cuh",)
        self.blocks = tiling.tiles(product) * tiling.splits
        self.shared_bytes = tiling.shared_bytes(product)
        self.accumulators = tiling.thread_m * tiling.thread_n
        self.extent = max(math.prod(kernel.shape), product.k)

    def emit(self, code: CudaCode) -> None:
        kernel, tiling = self.kernel, self.tiling
        matrices, m, n, k, left, right, _ = self.product
        down, across = ceil_div(m, tiling.m), ceil_div(n, tiling.n)
        position = Position({"o": range(len(kernel.shape))})
        width = min(width_for(n), position.width([*kernel.loads.values(), *kernel.writes()]))
        turns = tiling.turns(self.product)

        code.line(f"const Index sheet = block / {down * across}, matrix = sheet % {matrices};")
        code.line(f"const Index first = sheet / {matrices} * {turns};")
        code.line(f"using A = {self._panel(left, m, tiling.m)};")
        code.line(f"using B = {self._panel(right, n, tiling.n)};")
        kind = "Tf32Sums" if tiling.tf32 else "Float32Sums"
        sums = f"{kind}<A, B, {tiling.thread_m}, {tiling.thread_n}>"
        arguments = [
            "shared",
            f"block / {across} % {down} * {tiling.m}",
            f"block % {across} * {tiling.n}",
            f"first * {tiling.k}",
            f"minimum<Index>({turns}, {ceil_div(k, tiling.k)} - first)",
            *self._operand(code, left),
            *self._operand(code, right),
            f"[&](Index m, Index n, Vec<float, {width}> root)",
        ]
        settings = f"{m}, {n}, {k}, A, B, {sums}, {tiling.stages}, {width}"
        with code.block(f"multiply<{settings}>({', '.join(arguments)}", ");"):
            code.line(f"const Index o = (sheet * {m} + m) * {n} + n;")
            code.elements(kernel, position, width, ["root"])

    def _panel(self, factor: Factor, length: int, rows: int) -> str:
        return f"Panel<{length}, {rows}, {self.tiling.k}, {int(factor.along_k)}, {factor.width}>"

    def _operand(self, code: CudaCode, factor: Factor) -> tuple[str, str]:
        offset, real = factor.locate("i", "k")
        place = f"Place{{Index({offset}), bool({real})}}"
        return code.array(factor.buffer), code.let(f"[&](Index i, Index k) {{ return {place}; }}")
