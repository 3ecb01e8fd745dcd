"""ALL_REDUCE: a call of NCCL, captured in the step's graph between its kernels."""

from collections.abc import Mapping

from xpnet.backends import Backend
from xpnet.compiler.cuda.tasks import Task, Use
from xpnet.compiler.kernels import Buffer, Kernel


class Exchange(Task):
    """Sums a contiguous view over the ranks."""

    label = "all_reduce"

    def __init__(self, kernel: Kernel) -> None:
        self.ranks = kernel.roots[0].param
        self.source, self.total = kernel.operands[0], kernel.stores[0][1]
        self.reads, self.writes = [Use(self.source.buffer)], [Use(self.total.buffer)]

    def launch(self, backend: Backend, addresses: Mapping[Buffer, int], stream: int) -> None:
        dtype = self.total.buffer.dtype
        ends = [addresses[v.buffer] + v.offset * dtype.itemsize for v in (self.source, self.total)]
        self.ranks.gpus(backend).launch(*ends, self.total.elements, dtype, stream)
