"""Finding the work that depends on no input, and so can be kept until a Variable changes."""

from collections.abc import Container, Sequence

from xpnet.compiler.kernels import Kernel, Storage
from xpnet.graph.primitives import Primitive
from xpnet.graph.variable import Variable


def mark_invariant(kernels: Sequence[Kernel], updated: Container[Variable]) -> None:
    """Mark constants, the Variables that are only read, and whatever comes from those alone."""
    uses = [([v.buffer for v in k.reads()], [v.buffer for v in k.writes()]) for k in kernels]
    for reads, writes in uses:
        for buffer in (*reads, *writes):
            changes = buffer.storage is Storage.VARIABLE and buffer.source in updated
            buffer.invariant = not changes and buffer.storage not in (Storage.INPUT, Storage.OUTPUT)
    for kernel in kernels:
        if kernel.roots and kernel.roots[0].op is Primitive.ALL_REDUCE:  # Other ranks wait for it.
            kernel.stores[0][1].buffer.invariant = False
    spreading = True
    while spreading:  # A later kernel may write another part of an earlier one's buffer.
        spreading = False
        for reads, writes in uses:
            if not all(buffer.invariant for buffer in (*reads, *writes)):
                for buffer in writes:
                    spreading |= buffer.invariant
                    buffer.invariant = False
