"""A loop: the launches of one step, queued again for each position with other addresses."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from xpnet.compiler.cuda.tasks import Task, Use
from xpnet.compiler.kernels import Buffer, Kernel, Storage, Track, View
from xpnet.graph.nodes import Loop

if TYPE_CHECKING:
    from xpnet.compiler.cuda.plan import LaunchPlan


def with_copies(kernel: Kernel) -> list[Kernel]:
    """Return kernels that copy what a SCAN's step cannot read in place, and then the SCAN's.

    A captured launch holds its addresses, which those of a graph's inputs would outdate. And a
    step's indices are unsigned, so nothing may lie before the start of a track.
    """
    scan, copies = kernel.roots[0], []
    loop: Loop = scan.param
    operands, tracks = [*kernel.operands], [*kernel.tracks]
    for number, (node, view) in enumerate(zip(scan.operands, kernel.operands, strict=True)):
        is_sequence = 0 <= number - loop.carries < loop.sequences
        if view.buffer.storage is Storage.INPUT or min(view.strides[is_sequence:], default=0) < 0:
            shape = tuple(n if s else 1 for n, s in zip(view.shape, view.strides, strict=True))
            source, copy = dataclasses.replace(view, shape=shape), View.fresh(shape, node.dtype)
            copies.append(Kernel(shape, loads={node: source}, stores=[(node, copy)]))
            operands[number] = copy = copy.broadcast(view.shape)
            tracks[number] = Track.along(copy) if is_sequence else Track(copy)
    return [*copies, dataclasses.replace(kernel, operands=operands, tracks=tracks)]


class Repeat(Task):
    """A SCAN. The temporaries of its `step` lie in one buffer, which every position uses again."""

    def __init__(self, kernel: Kernel, step: LaunchPlan) -> None:
        self.step, self.positions = step, kernel.roots[0].param.positions
        self.label = f"loop of {len(self.positions)} steps"
        self._scratch = Buffer(step.arena.nbytes, np.dtype("uint8"))
        constants = (buffer for buffer in step.buffers if buffer.storage is Storage.CONSTANT)
        self.reads = [*(Use(view.buffer) for view in kernel.operands), *map(Use, constants)]
        self.writes = [*(Use(view.buffer) for view in kernel.writes()), Use(self._scratch)]

    def addresses(self, outer: Mapping[Buffer, int]) -> Iterator[Mapping[Buffer, int]]:
        """Yield the addresses of the step's buffers, for each position in turn."""
        fixed = {b: outer[b] for b in self.step.buffers if b.storage is Storage.CONSTANT}
        fixed |= {b: outer[self._scratch] + at for b, at in self.step.arena.offsets.items()}
        tracked = [buffer for buffer in self.step.buffers if buffer.storage is Storage.TRACK]
        for position in self.positions:
            views = {buffer: buffer.source.at(position) for buffer in tracked}
            yield fixed | {
                b: outer[v.buffer] + v.offset * b.dtype.itemsize for b, v in views.items()
            }
