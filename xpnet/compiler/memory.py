"""Planning one arena for a program's temporary buffers."""

import bisect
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
    live: list[tuple[int, int, int]] = []  # Start, end and last use, by start.
    total = 0
    for time, buffers in enumerate(uses):
        live = [block for block in live if block[2] >= time]
        for buffer in sorted(buffers, key=lambda buffer: -buffer.nbytes):
            if buffer in offsets:
                continue
            size, start = ceil_div(buffer.nbytes, alignment) * alignment, 0
            for taken, end, _ in live:
                if start + size <= taken:
                    break
                start = end
            offsets[buffer] = start
            bisect.insort(live, (start, start + size, last_use[buffer]))
            total = max(total, start + size)
    return Arena(offsets, total)
