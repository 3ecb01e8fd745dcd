"""Running a chain of tasks in one launch, a few rows to a block."""

import collections
from collections.abc import Mapping

from xpnet.compiler.cuda.code import THREADS, CudaCode
from xpnet.compiler.cuda.instructions import c_type
from xpnet.compiler.cuda.loops import LoopTask
from xpnet.compiler.cuda.schedule import Group
from xpnet.compiler.cuda.tasks import Generated
from xpnet.compiler.kernels import Buffer, Storage
from xpnet.compiler.rounding import ceil_div, power_below

_SHARED_BYTES = 24 * 1024


class Chain(Generated):
    """Buffers that only this chain uses stay in shared memory. `uses` counts each one's uses."""

    def __init__(self, group: Group, uses: Mapping[Buffer, int]) -> None:
        self._stages = {t: stage for t, stage in group.stages.items() if isinstance(t, LoopTask)}
        self._tasks = tasks = sorted(self._stages, key=self._stages.__getitem__)
        rows = max(group.cuts)
        heaviest = max(task.outputs * task.terms for task in tasks) // rows
        per_block = min(rows, power_below(2 * THREADS // heaviest))
        for task in tasks:
            task.share(task.outputs // rows * per_block)
        self.label = "chain of " + ", ".join(task.label for task in tasks)
        self.blocks = ceil_div(rows, per_block)
        self.extent = max(task.extent for task in tasks)
        self.accumulators = max(task.accumulators for task in tasks)
        self.shared_bytes = max(task.shared_bytes for task in tasks)

        own = collections.Counter(
            use.buffer
            for task in tasks
            for use in (*task.reads, *task.writes)
            if use.by_row or rows == 1
        )
        self.private: dict[Buffer, tuple[int, int]] = {}  # Each one's first byte, and elements.
        for buffer in sorted(own, key=lambda buffer: buffer.nbytes):
            size = buffer.size // rows * per_block
            end = self.shared_bytes + ceil_div(size * buffer.dtype.itemsize, 16) * 16
            if (
                buffer.storage is Storage.ARENA
                and own[buffer] == uses[buffer]
                and end <= _SHARED_BYTES
            ):
                self.private[buffer] = (self.shared_bytes, size)
                self.shared_bytes = end
        self.reads = [u for task in tasks for u in task.reads if u.buffer not in self.private]
        self.writes = [u for task in tasks for u in task.writes if u.buffer not in self.private]

    def emit(self, code: CudaCode) -> None:
        for buffer, (start, size) in self.private.items():
            kind = c_type(buffer.dtype)
            place = f"reinterpret_cast<{kind}*>(shared + {start}), block * {size}"
            code.line(f"const Array<{kind}, {size}> {code.array(buffer)}{{{place}}};")
        stage = 0
        for task in self._tasks:
            if self._stages[task] > stage:
                stage = self._stages[task]
                code.line("__syncthreads();")
            with code.block():
                task.emit(code)
