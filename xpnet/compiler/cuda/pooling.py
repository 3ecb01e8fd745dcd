"""Kernels whose roots are pooling primitives. Vectors run along the channels."""

import contextlib
import math
from collections.abc import Iterator, Sequence

from xpnet.compiler.cuda import windows
from xpnet.compiler.cuda.code import Address, CudaCode, alignment, width_for
from xpnet.compiler.cuda.instructions import c_type, literal
from xpnet.compiler.cuda.loops import Map
from xpnet.compiler.cuda.tasks import GpuTarget
from xpnet.compiler.kernels import Kernel, View
from xpnet.graph.primitives import Primitive, Windows, count_taps


class _PoolingTask(Map):
    def __init__(self, kernel: Kernel, target: GpuTarget) -> None:
        super().__init__(kernel, target)
        self.windows: Windows = kernel.roots[0].param
        self.channels = kernel.shape[-1]
        self.pixel = f"o / {self.channels}"
        self.uses(by_row=kernel.operands, width=width_for(self.channels))

    @contextlib.contextmanager
    def _each(self, code: CudaCode, count: int, pixel: windows.Pixel) -> Iterator[None]:
        code.line(f"#pragma unroll {count if count <= 16 else 4}")
        with code.block(f"for (Index t = 0; t < {count}; ++t) if ({pixel.real})"):
            yield

    def _load(self, code: CudaCode, view: View, pixel: windows.Pixel, width: int) -> str:
        offset = f"{view.offset} + {pixel.number} * {self.channels} + o % {self.channels}"
        return code.load(Address(view.buffer, offset, 1, width_for(alignment(view)) > 1), width)


class Pool(_PoolingTask):
    """SUM_POOL, or MAX_POOL and POOL_ARGMAX."""

    def roots(self, code: CudaCode, width: int, totals: Sequence[str]) -> Sequence[str]:
        roots, (x,) = self.kernel.roots, self.kernel.operands
        pixel = windows.source(self.windows, x.shape, self.kernel.shape, self.pixel, "t")
        result = code.let(f"splat<{width}>({literal(0, x.buffer.dtype)})", "auto")
        winner = code.let(f"splat<{width}>(-1)", "auto")
        with self._each(code, count_taps(self.windows), pixel):
            value, best = f"{self._load(code, x, pixel, width)}[j]", f"{result}[j]"
            if roots[0].op is Primitive.SUM_POOL:
                code.line(f"EACH(j, {width}) {best} += {value};")
            else:
                wins = f"{winner}[j] < 0 || ({best} == {best} && !({value} <= {best}))"
                code.line(f"EACH(j, {width}) if ({wins}) {best} = {value}, {winner}[j] = t;")
        names = []
        for root in roots:
            names.append(result)
            if root.op is Primitive.POOL_ARGMAX:
                names[-1] = code.let("{}", f"Vec<{c_type(root.dtype)}, {width}>")
                code.line(f"EACH(j, {width}) {names[-1]}[j] = {winner}[j];")
        return names


class Unpool(_PoolingTask):
    """UNPOOL. Each position collects from the windows over it, so no two threads add to one."""

    def roots(self, code: CudaCode, width: int, totals: Sequence[str]) -> Sequence[str]:
        dy, *argmax = self.kernel.operands
        pixel, tap = windows.covering_pixel(
            self.windows, self.kernel.shape, dy.shape, self.pixel, "t"
        )
        result = code.let(f"splat<{width}>({literal(0, dy.buffer.dtype)})", "auto")
        with self._each(code, math.prod(windows.overlaps(self.windows)), pixel):
            value = self._load(code, dy, pixel, width)
            won = f"{self._load(code, argmax[0], pixel, width)}[j] == {tap}" if argmax else "true"
            code.line(f"EACH(j, {width}) if ({won}) {result}[j] += {value}[j];")
        return [result]
