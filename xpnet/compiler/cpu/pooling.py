"""Pooling and its gradient, a vector of channels at a time."""

import math
from collections.abc import Iterator

from xpnet.compiler.cpu.ir import BOOL, Condition, Int, dot
from xpnet.compiler.cpu.stage import Stage, element_cycles
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.vectors import INT32, Register, Vector
from xpnet.compiler.kernels import Kernel
from xpnet.compiler.rounding import ceil_div
from xpnet.graph.primitives import Primitive, Windows, count_taps

_UNROLLED_TAPS = 9


def _tap_number(stage: Stage, tap: list[Int], windows: Windows, width: int) -> Vector:
    number = dot(tap, [count_taps(windows[axis + 1 :]) for axis in range(len(windows))])
    return Vector.ramp(stage, number, 0, INT32, width)


def pool(kernel: Kernel, target: Target) -> Iterator[Stage]:
    (x,), windows, stage = kernel.operands, kernel.roots[0].param, Stage(target)
    sums, dtype = kernel.roots[0].op is Primitive.SUM_POOL, x.buffer.dtype
    cycles = element_cycles(kernel, target) + 4 * count_taps(windows) / target.lanes()
    for index, lanes in stage.elements(kernel.shape, cycles):
        starts = [o * w.stride - w.before for o, w in zip(index[1:], windows, strict=False)]
        total = Register(Vector.constant(stage, 0 if sums else -math.inf, dtype, lanes.width))
        # If nothing beats -inf, the first tap inside the image wins.
        first = [
            stage.maximum(0 - s, 0) if w.before else 0 for s, w in zip(starts, windows, strict=True)
        ]
        winner = Register(_tap_number(stage, first, windows, lanes.width))
        for tap in stage.nest([window.size for window in windows], _UNROLLED_TAPS):
            position = [start + t for start, t in zip(starts, tap, strict=True)]
            inside: Condition = True
            for at, window, length in zip(position, windows, x.shape[1:], strict=False):
                if window.before or window.after:
                    inside = inside & (at >= 0) & (at < length)
            with stage.when(inside):
                old, new = total.get(), stage.read(x, [index[0], *position, index[-1]], lanes)
                if sums:
                    total.set(old + new)
                else:
                    wins = new.apply("fcmp ugt", old, BOOL) & old.equals(old)  # The first NaN wins.
                    total.set(wins.select(new, old))
                    winner.set(
                        wins.select(_tap_number(stage, tap, windows, lanes.width), winner.get())
                    )
        results = [
            winner.get().cast(root.dtype) if root.op is Primitive.POOL_ARGMAX else total.get()
            for root in kernel.roots
        ]
        stage.finish(kernel, index, lanes, *results)
    yield stage


def unpool(kernel: Kernel, target: Target) -> Iterator[Stage]:
    """Each position gathers from the windows that cover it, so no two threads add to one place."""
    (root,), (dy, *argmax), stage = kernel.roots, kernel.operands, Stage(target)
    windows = root.param
    covering = [ceil_div(window.size, window.stride) for window in windows]
    cycles = element_cycles(kernel, target) + 4 * math.prod(covering) / target.lanes()
    for index, lanes in stage.elements(kernel.shape, cycles):
        total = Register(Vector.constant(stage, 0, root.dtype, lanes.width))
        for back in stage.nest(covering, unroll=4):
            outputs, tap = [], []
            inside: Condition = True
            for at, n, window, length in zip(index[1:], back, windows, dy.shape[1:], strict=False):
                outputs.append((at + window.before) // window.stride - n)
                tap.append((at + window.before) % window.stride + n * window.stride)
                inside = (
                    inside & (outputs[-1] >= 0) & (outputs[-1] < length) & (tap[-1] < window.size)
                )
            with stage.when(inside):
                source = [index[0], *outputs, index[-1]]
                value = stage.read(dy, source, lanes)
                for view in argmax:
                    chosen = stage.read(view, source, lanes).cast(INT32)
                    value = chosen.equals(_tap_number(stage, tap, windows, lanes.width)).select(
                        value, 0
                    )
                total.set(value if math.prod(covering) == 1 else total.get() + value)
        stage.finish(kernel, index, lanes, total.get())
    yield stage
