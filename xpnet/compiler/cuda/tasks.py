"""Tasks: the pieces of work that are scheduled, and what they are compiled for."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

from xpnet.compiler.cuda.code import CudaCode
from xpnet.compiler.kernels import Buffer, View


class GpuTarget(NamedTuple):
    """What the generated code depends on, besides the graph.

    `shared_bytes` is the most shared memory that a block may take.
    """

    processors: int
    tf32: bool = False
    shared_bytes: int = 64 * 1024

    @classmethod
    def of(cls, capability: int, processors: int, tf32: bool) -> "GpuTarget":
        """Describe a GPU whose compute capability is written as 75 for 7.5."""
        target = cls(processors, tf32 and capability >= 80)
        return target if capability >= 70 else target._replace(shared_bytes=48 * 1024)


class Use(NamedTuple):
    """A task's access to a buffer.

    If `by_row`, row `i` of the task touches only the `i`th of as many equal parts of the buffer.
    """

    buffer: Buffer
    by_row: bool = False
    partial: bool = False  # It writes one part, and other tasks the others.

    @classmethod
    def of(cls, view: View, axis: int | None) -> "Use":
        """Describe a view for a task whose rows are the positions along `axis`."""
        partial = view.elements < view.buffer.size
        if axis is None or view.shape[axis] * view.strides[axis] != view.buffer.size:
            return cls(view.buffer, False, partial)
        reaches = [(n - 1) * stride for n, stride in zip(view.shape, view.strides, strict=True)]
        del reaches[axis]
        lowest = view.offset + sum(reach for reach in reaches if reach < 0)
        highest = view.offset + sum(reach for reach in reaches if reach > 0)
        return cls(view.buffer, lowest >= 0 and highest < view.strides[axis], partial)


class Task:
    """Work whose blocks do not wait for each other."""

    label: str
    reads: Sequence[Use]
    writes: Sequence[Use]

    def buffers(self) -> list[Buffer]:
        return [use.buffer for use in (*self.reads, *self.writes)]


class Generated(Task, abc.ABC):
    """A task that is a piece of a kernel, in which `block` counts from 0 to `blocks`."""

    blocks: int
    shared_bytes: int = 0
    accumulators: int = 0  # The running totals that a thread keeps in registers.
    headers: tuple[str, ...] = ()  # Besides common.cuh.
    extent: int = 0  # The largest number it counts to, if that can exceed its buffers' sizes.

    @abc.abstractmethod
    def emit(self, code: CudaCode) -> None: ...
