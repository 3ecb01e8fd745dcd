"""Planning one arena for a program's temporary buffers."""

import bisect
import sys
from collections.abc import Iterable
from typing import NamedTuple

from xpnet.compiler.kernels import Buffer, Storage
from xpnet.compiler.rounding import ceil_div


class Arena(NamedTuple):
    """Where each temporary buffer starts, and the total, in bytes."""

    offsets: dict[Buffer, int]
    nbytes: int


def plan_memory(steps: Iterable[Iterable[Buffer]], alignment: int) -> Arena:
    """Place the buffers that each step uses, for steps that run one after another.

    Buffers share memory if no step lies within both their lives. Each takes the lowest gap
    that holds it.
    """
    uses = [[b for b in dict.fromkeys(step) if b.storage is Storage.ARENA] for step in steps]
    last_use = {buffer: time for time, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    gaps, total = _Gaps(), 0
    for time, buffers in enumerate(uses):
        sizes = {buffer: ceil_div(buffer.nbytes, alignment) * alignment for buffer in buffers}
        for buffer in sorted(buffers, key=lambda buffer: -buffer.nbytes):
            if buffer not in offsets:
                offsets[buffer] = gaps.take(sizes[buffer])
                total = max(total, offsets[buffer] + sizes[buffer])
        for buffer in buffers:
            if last_use[buffer] == time:
                gaps.release(offsets[buffer], offsets[buffer] + sizes[buffer])
    return Arena(offsets, total)


class _Gaps:
    """An arena's free list: the start and end of each gap, ascending. No two gaps touch."""

    def __init__(self) -> None:
        self._gaps = [(0, sys.maxsize)]

    def take(self, size: int) -> int:
        """Reserve the start of the lowest gap that is large enough, and return its offset."""
        at = next(at for at, (start, end) in enumerate(self._gaps) if start + size <= end)
        start, end = self._gaps[at]
        self._gaps[at : at + 1] = [(start + size, end)] if start + size < end else []
        return start

    def release(self, start: int, end: int) -> None:
        if start == end:
            return
        at = bisect.bisect(self._gaps, (start, end))
        if self._gaps[at][0] == end:
            _, end = self._gaps.pop(at)
        if at and self._gaps[at - 1][1] == start:
            at -= 1
            start, _ = self._gaps.pop(at)
        self._gaps.insert(at, (start, end))
