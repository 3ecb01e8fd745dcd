"""Taking a few matrices of a stack through several kernels, before going on to the next few.

Between two products of stacks, such as attention's, lie arrays that are far larger than a cache. If
each matrix depends only on those at its own place in the stack, the kernels become one stage. What
only they use then lives in a thread's scratch memory, and no thread waits between them.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

from xpnet.compiler.cpu.scan import Generate, blockwise
from xpnet.compiler.cpu.stage import Stage, far
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.kernels import Buffer, Kernel, Storage, Track, View
from xpnet.compiler.rounding import ceil_div
from xpnet.graph.primitives import Primitive, Shape
from xpnet.graph.timing import Work

_LEAST_BLOCKS, _MOST_BLOCKS = 8, 1024
_LONGEST = 16  # Kernels in a run.
_BLOCK_BYTES = 2**16  # Of a block's largest array.
_LARGEST_MATRIX = 2**18  # Elements. A larger one fits no cache, and threads had better share it.


def runs(kernels: Sequence[Kernel]) -> Iterator[list[Kernel]]:
    """Part the kernels into runs that become one stage. Most are a single kernel.

    A kernel that cannot join a run with a product goes before it, if it can, and otherwise ends it.
    """
    run: list[Kernel] = []
    for kernel in kernels:
        stack = _stack(kernel)
        if 0 < len(run) < _LONGEST and stack == _stack(run[0]) and _keeps_places([*run, kernel]):
            run.append(kernel)
            continue
        begins = stack and _keeps_places([kernel])
        if begins or not _has_product(run) or _waits_for(kernel, run):
            yield from _closed(run)
            run = []
        if begins:
            run = [kernel]
        else:
            yield [kernel]
    yield from _closed(run)


def _has_product(run: list[Kernel]) -> bool:
    return any(kernel.roots for kernel in run)


def _closed(run: list[Kernel]) -> list[list[Kernel]]:
    """Kernels without a product were no faster together."""
    return [run] if _has_product(run) else [[kernel] for kernel in run]


def _waits_for(kernel: Kernel, run: list[Kernel]) -> bool:
    # A kernel that writes nothing is in no run, and stands for those that it waits for.
    return any(k in run or (not k.writes() and _waits_for(k, run)) for k in kernel.after)


def _stack(kernel: Kernel) -> Shape | None:
    """Return the leading axes of a kernel that can take their matrices one by one."""
    stack = kernel.shape[:-2]
    if math.prod(stack) < _LEAST_BLOCKS or len(stack) - stack.count(1) > 2:
        return None
    if any(math.prod(view.shape[-2:]) > _LARGEST_MATRIX for view in _views([kernel])):
        return None
    if any(root.op is not Primitive.MATMUL for root in kernel.roots):
        return None
    # Weights are packed once for many steps, and work on them alone is seldom repeated.
    buffers = (view.buffer for view in (*kernel.operands, *kernel.writes()))
    if any(buffer.invariant or buffer.storage is Storage.VARIABLE for buffer in buffers):
        return None
    return None if any(axis < len(stack) for axis in kernel.axes) else stack


def _keeps_places(run: list[Kernel]) -> bool:
    """Tell whether all kernels find each matrix that one of them writes in the same elements."""
    places = {view.buffer: _place(view) for kernel in run for view in kernel.writes()}
    return all(places.get(view.buffer, _place(view)) == _place(view) for view in _views(run))


def _views(kernels: Sequence[Kernel]) -> list[View]:
    return [view for kernel in kernels for view in (*kernel.reads(), *kernel.writes())]


def _place(view: View) -> object:
    inner = zip(view.shape[-2:], view.strides[-2:], strict=True)
    return view.offset, view.strides[:-2], {axis for axis in inner if axis[1]}


def run_stages(
    grouped: Sequence[list[Kernel]], generate: Generate, target: Target
) -> Iterator[list[Stage]]:
    """Yield the stages of each run."""
    users = collections.Counter(b for run in grouped for b in {v.buffer for v in _views(run)})
    for run in grouped:
        if len(run) == 1:
            yield list(generate(run[0]))
            continue
        written = (view for kernel in run for view in kernel.writes())
        own = {v.buffer for v in written if users[v.buffer] == 1 and _is_whole(v)}
        stage = blockwise(_Blocks(run, own), range(1), generate, target)
        works = [kernel.work() for kernel in run]
        description = "; ".join(work.description for work in works)
        stage.work = Work(works[0].origin, description, sum(work.flops for work in works))
        yield [stage]


def _is_whole(view: View) -> bool:
    """Match a view of all of a temporary buffer, in which one matrix follows another."""
    *stack, _, _ = view.shape
    rows = view.buffer.view((*stack, view.buffer.size // math.prod(stack)))
    is_arena = view.buffer.storage is Storage.ARENA
    return is_arena and view.elements == view.buffer.size and view.strides[:-2] == rows.strides[:-1]


class _Blocks:
    """A run's stack as a grid. A block is part of one row of that, or several whole rows."""

    def __init__(self, run: list[Kernel], own: set[Buffer]) -> None:
        self._run, self._own, self._strides = run, own, dict[Buffer, tuple[int, ...]]()
        self._axes = [axis for axis, n in enumerate(run[0].shape[:-2]) if n > 1]
        self._grid = (*(run[0].shape[axis] for axis in self._axes), 1)[:2]

    def blocks(self) -> Iterator[tuple[list[Kernel], list[tuple[int, int]]]]:
        (rows, columns), count = self._grid, math.prod(self._grid)
        largest = max(math.prod(v.shape[-2:]) * v.buffer.dtype.itemsize for v in _views(self._run))
        size = min(_BLOCK_BYTES // largest, count // _LEAST_BLOCKS)
        size = max(size, ceil_div(count, _MOST_BLOCKS))
        width = max(n for n in range(1, min(size, columns) + 1) if columns % n == 0)
        height = max(size // columns, 1)
        firsts = range(0, rows, height)
        for length, tops in itertools.groupby(firsts, lambda top: min(height, rows - top)):
            yield self._kernels(length, width), [*itertools.product(tops, range(0, columns, width))]

    def strides(self, buffer: Buffer) -> tuple[int, ...]:
        return self._strides[buffer]

    def _kernels(self, height: int, width: int) -> list[Kernel]:
        temporaries = {
            buffer: Buffer(buffer.size // math.prod(self._grid) * height * width, buffer.dtype)
            for buffer in self._own
        }

        def shortened(view: View) -> View:
            strides = (*(view.strides[axis] for axis in self._axes), 0)[:2]
            shape, buffer = (height, width, *view.shape[-2:]), view.buffer
            part = View.of(buffer, shape, (*strides, *view.strides[-2:]), view.offset)
            # What stays in the arena becomes the block's own.
            if (any(strides) or buffer.storage is Storage.ARENA) and buffer not in temporaries:
                storage = Storage.IOTA if buffer.storage is Storage.IOTA else Storage.TRACK
                buffer = Buffer(part.elements, buffer.dtype, storage, Track(buffer.view(())))
                self._strides[buffer], buffer.far = strides, bool(far([view]))
            return dataclasses.replace(part, buffer=temporaries.get(buffer, buffer))

        return [
            dataclasses.replace(
                kernel.mapped((height, width, *kernel.shape[-2:]), shortened),
                operands=list(map(shortened, kernel.operands)),
                axes=tuple(axis + 4 - len(kernel.shape) for axis in kernel.axes),
            )
            for kernel in self._run
        ]
