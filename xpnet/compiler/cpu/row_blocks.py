"""Cutting the kernels of a loop's step into blocks of rows that never need each other.

A kernel *has rows* if its first axis goes through the batch, and each row reads and writes only its
own part of what the loop writes. Every block runs the other kernels whole. Those may read nothing
that has rows, and write only temporaries and counters, which all blocks then fill alike.
"""

import dataclasses
import math
from collections.abc import Hashable, Iterator, Sequence

from xpnet.compiler.kernels import Buffer, Kernel, Storage, View
from xpnet.compiler.rounding import ceil_div
from xpnet.graph.nodes import Loop
from xpnet.graph.primitives import Primitive

_STEP_BYTES = 2**17  # What a block's step touches, apart from weights.
_PRODUCT_ROWS = 16  # Enough to pay for reading a matrix of weights.
_MOST_BLOCKS = 1024
_LEAST_ELEMENTS = 2**15  # In a loop that is worth two threads.


def _memory(buffer: Buffer) -> Hashable:
    """Name what a buffer is part of. A carry has one buffer to read and another to write."""
    return buffer.source.view.buffer if buffer.storage is Storage.TRACK else buffer


class RowBlocks:
    """The blocks of one loop. If its rows may depend on each other, the batch is one row."""

    def __init__(self, kernels: Sequence[Kernel], loop: Loop) -> None:
        self._kernels, self._length = kernels, loop.length
        self._written = {_memory(view.buffer) for kernel in kernels for view in kernel.writes()}
        self._strides: dict[Buffer, int] = {}
        self._batch, self._cut = 1, set[Kernel]()
        results = sorted(loop.body.outputs, key=lambda y: -y.size)
        for batch in dict.fromkeys(y.shape[0] for y in results if y.shape and y.shape[0] > 1):
            if cut := self._with_rows(batch):
                self._batch, self._cut = batch, cut
                break

    def blocks(self) -> Iterator[tuple[list[Kernel], list[tuple[int, int]]]]:
        """Yield the kernels for each size of block, and the first rows of those that have it."""
        views = {view for kernel in self._cut for view in _moving(kernel) if view.strides[0]}
        nbytes = sum(view.elements * view.buffer.dtype.itemsize for view in views)
        least = _PRODUCT_ROWS if any(k.roots and len(k.shape) == 2 for k in self._cut) else 1
        rows = max(_STEP_BYTES * self._batch // max(nbytes, 1), least)
        if sum(math.prod(k.shape) for k in self._cut) * self._length >= _LEAST_ELEMENTS:
            rows = min(rows, ceil_div(self._batch, 2))
        rows = max(rows, ceil_div(self._batch, _MOST_BLOCKS))
        count = ceil_div(self._batch, rows)
        count += count % 2 if 1 < count < self._batch else 0
        rows = ceil_div(self._batch, count)
        whole = self._batch - self._batch % rows
        blocks = {rows: range(0, whole, rows), self._batch % rows: range(whole, self._batch, rows)}
        for size in filter(blocks.get, blocks):
            yield self.kernels(size), [(first, 0) for first in blocks[size]]

    def kernels(self, rows: int) -> list[Kernel]:
        """Return the kernels for the first so many rows."""
        own = {_memory(v.buffer) for kernel in self._cut for v in kernel.writes()}
        buffers: dict[Hashable, Buffer] = {}

        def shortened(view: View) -> View:
            buffer, stride = view.buffer, view.strides[0] * view.shape[0] // self._batch
            if buffer.storage is Storage.TRACK and stride:
                size = ceil_div(buffer.size * rows, self._batch)
                buffer = buffers.setdefault(
                    (buffer, stride), dataclasses.replace(buffer, size=size)
                )
                self._strides[buffer] = stride
            elif buffer in own:
                size = buffer.size // self._batch * rows
                buffer = buffers.setdefault(buffer, Buffer(size, buffer.dtype))
            return View.of(buffer, shape(view.shape), view.strides, view.offset)

        def shape(whole: Sequence[int]) -> tuple[int, ...]:
            return (whole[0] // self._batch * rows, *whole[1:])

        def cut(kernel: Kernel) -> Kernel:
            count = _moving_operands(kernel)
            operands = [*map(shortened, kernel.operands[:count]), *kernel.operands[count:]]
            return dataclasses.replace(
                kernel.mapped(shape(kernel.shape), shortened), operands=operands
            )

        return [cut(kernel) if kernel in self._cut else kernel for kernel in self._kernels]

    def strides(self, buffer: Buffer) -> tuple[int, ...]:
        """Count the elements from one row to the next, in a buffer that `kernels` have used."""
        return self._strides.get(buffer, 0), 0

    def _with_rows(self, batch: int) -> set[Kernel]:
        """Return the kernels that have rows, or none if some other would spoil the blocks."""
        cut = {kernel for kernel in self._kernels if self._has_rows(kernel, batch)}
        # The batch may divide a first axis by chance, such as that of a mask which all rows share.
        while shared := self._needed_whole(cut):
            buffers = (view.buffer for kernel in shared for view in kernel.writes())
            if any(k.roots for k in shared) or any(b.storage is Storage.TRACK for b in buffers):
                return set()
            cut -= shared
        own = {_memory(view.buffer) for kernel in cut for view in kernel.writes()}
        for kernel in self._kernels:
            if kernel in cut:
                for view in (view for view in _moving(kernel) if view.strides[0]):
                    if view.buffer.storage is not Storage.TRACK and _memory(view.buffer) not in own:
                        return set()
                    if _memory(view.buffer) in self._written - own:
                        return set()
            else:
                for buffer in (view.buffer for view in kernel.writes()):
                    if buffer.storage is Storage.TRACK and buffer.source.wraps:
                        return set()
        return cut

    def _needed_whole(self, cut: set[Kernel]) -> set[Kernel]:
        """Return those of `cut` that write memory which some kernel does not take by rows."""
        views: list[View] = []
        for kernel in self._kernels:
            if kernel in cut:
                views += kernel.operands[_moving_operands(kernel) :]
                views += [view for view in _moving(kernel) if not view.strides[0]]
            else:
                views += [*kernel.reads(), *kernel.writes()]
        whole = {_memory(view.buffer) for view in views}
        return {k for k in cut if any(_memory(view.buffer) in whole for view in k.writes())}

    def _has_rows(self, kernel: Kernel, batch: int) -> bool:
        if not kernel.shape or kernel.shape[0] % batch or 0 in kernel.axes:
            return False
        if kernel.roots and kernel.roots[0].op is not Primitive.MATMUL:
            return False
        mine = (v for v in _moving(kernel) if _memory(v.buffer) in self._written and v.strides[0])
        return all(_stays_in_its_row(view, batch) for view in mine)


def _moving_operands(kernel: Kernel) -> int:
    """Count the leading operands that have a product's first axis."""
    return 1 if len(kernel.shape) == 2 else 2


def _moving(kernel: Kernel) -> list[View]:
    """Return the views whose first axis is the kernel's."""
    return [*kernel.operands[: _moving_operands(kernel)], *kernel.loads.values(), *kernel.writes()]


def _stays_in_its_row(view: View, batch: int) -> bool:
    """Tell whether the part of a view for each row lies in that row's share of the buffer."""
    share, shape = view.buffer.size // batch, (view.shape[0] // batch, *view.shape[1:])
    reaches = [(length - 1) * stride for length, stride in zip(shape, view.strides, strict=True)]
    low, high = (view.offset + sum(pick(0, reach) for reach in reaches) for pick in (min, max))
    return (
        view.strides[0] * view.shape[0] == view.buffer.size == share * batch
        and 0 <= low <= high < share
    )
