"""A compiled graph, and the memory that a call of it works in."""

import ctypes
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnet.backends.base import aligned_empty
from xpnet.compiler.cpu.codegen import generate, module_text, useful_threads
from xpnet.compiler.cpu.driver import Control
from xpnet.compiler.cpu.native import Library
from xpnet.compiler.cpu.stage import CACHE_LINE
from xpnet.compiler.cpu.target import host_target
from xpnet.compiler.cpu.threads import address, team, thread_count
from xpnet.compiler.kernels import Buffer, Storage
from xpnet.compiler.memory import plan_memory
from xpnet.graph.nodes import Graph
from xpnet.graph.timing import Timing, Work
from xpnet.graph.variable import writes

NumpyArray = np.ndarray[Any, Any]

_COPIED_BYTES = 2**15  # Copying a smaller array is quicker than telling the code where it is.


class Call(NamedTuple):
    """One stage: its function's address, and what it works on."""

    function: int
    buffers: list[Buffer]
    chunks: int
    work: Work


class Executable:
    """Machine code for one graph. With `stepping`, its last input moves on with each step.

    Steady stages, such as packing the weights of a model that only predicts, make up a prologue,
    which runs again only after some Variable has been written.
    """

    def __init__(self, graph: Graph, stepping: bool) -> None:
        target = host_target()
        stages = sorted(generate(graph, target), key=lambda stage: not stage.steady)
        text, names = module_text(stages, target)
        self.graph, self.stepping = graph, stepping
        self.library, self.team = Library(text, target), team(target, thread_count())
        calls = [
            Call(self.library.address(name), list(stage.buffers), stage.chunks, stage.work)
            for name, stage in zip(names, stages, strict=True)
        ]
        count = sum(stage.steady for stage in stages)
        self.prologue, self.step = calls[:count], calls[count:]
        kept = [buffer for call in self.step for buffer in call.buffers if buffer.steady]
        self.arena = plan_memory([*(call.buffers for call in calls), kept], CACHE_LINE)
        self.scratch_bytes = max((stage.scratch_bytes for stage in stages), default=0)
        self.threads = min(self.team.size, useful_threads(stages))
        self._idle: list[Workspace] = []

    def run(self, *inputs: NumpyArray, steps: int = 0) -> list[NumpyArray]:
        """Run on inputs of the right shapes and types. If stepping, outputs are stacked by step."""
        try:
            space = self._idle.pop()
        except IndexError:
            space = Workspace(self)
        for position, copy in space.inputs:
            copy[...] = inputs[position]
        outputs = space.lend(self.graph, inputs, steps) if space.borrows else space.outputs
        if self.threads > 1:
            self.team.wake(self.threads)
        if self.prologue and space.prepared_for is not (latest := writes.latest):
            self.team.lead(address(space.prologue))
            space.prepared_for = latest
        try:
            self.team.lead(space.step)
        finally:
            if self.graph.updates:
                writes.latest = object()
        if space.borrows:
            outputs = [
                y.copy() if y is own else y for y, own in zip(outputs, space.outputs, strict=True)
            ]
        else:
            outputs = [y.copy() for y in outputs]
        self._idle.append(space)
        return outputs

    def timed(self, *inputs: NumpyArray) -> list[Timing]:
        """Run one step, a stage at a time."""
        self.run(*inputs)
        space, timings = self._idle.pop(), []
        space.controls = space.controls or [space.describe(self, [call]) for call in self.step]
        _outputs = space.lend(self.graph, inputs, 0)  # They must outlive the calls.
        for call, control in zip(self.step, map(address, space.controls), strict=True):
            self.team.wake(self.threads)
            start = time.perf_counter()
            self.team.lead(control)
            timings.append(Timing(call.work, time.perf_counter() - start, call.chunks))
        writes.latest = object()
        self._idle.append(space)
        return timings


class Workspace:
    """An arena, and every stage's table of addresses. Each concurrent call has its own."""

    def __init__(self, code: Executable) -> None:
        graph = code.graph
        self.prepared_for: object = None
        self.controls: list[NumpyArray] = []  # For timing each stage.
        self._own = {
            (storage, position): aligned_empty(node.shape, node.dtype)
            for storage, nodes in ((Storage.INPUT, graph.inputs), (Storage.OUTPUT, graph.outputs))
            for position, node in enumerate(nodes)
            if not code.stepping and node.size * node.dtype.itemsize <= _COPIED_BYTES
        }
        self.inputs = [(n, x) for (kind, n), x in self._own.items() if kind is Storage.INPUT]
        self.outputs: list[Any] = [
            self._own.get((Storage.OUTPUT, n)) for n in range(len(graph.outputs))
        ]
        self.borrows = len(self._own) < len(graph.inputs) + len(graph.outputs)
        self._slots: list[tuple[NumpyArray, int, bool, int]] = []
        self._arena = aligned_empty((code.arena.nbytes,), np.uint8)
        self._scratch = aligned_empty((code.team.size, code.scratch_bytes), np.uint8)
        self._memory: list[NumpyArray] = []  # Whatever else an address points into.
        self.prologue = self.describe(code, code.prologue)
        self._control = self.describe(code, code.step)
        self.step = ctypes.c_void_p(address(self._control))

    def describe(self, code: Executable, calls: Sequence[Call]) -> NumpyArray:
        """Return the control block that runs `calls` in this memory."""
        buffers = [buffer for call in calls for buffer in call.buffers]
        addresses = np.zeros(len(buffers), np.int64)
        table, moves = address(addresses), []
        for slot, buffer in enumerate(buffers):
            if buffer.storage is Storage.ARENA:
                addresses[slot] = address(self._arena) + code.arena.offsets[buffer]
            elif buffer.storage in (Storage.CONSTANT, Storage.VARIABLE):
                constant = buffer.storage is Storage.CONSTANT
                self._memory.append(buffer.source if constant else buffer.source.storage)
                addresses[slot] = address(self._memory[-1])
            elif (own := self._own.get((buffer.storage, buffer.source))) is not None:
                addresses[slot] = address(own)
            else:
                is_input = buffer.storage is Storage.INPUT
                self._slots.append((addresses, slot, is_input, buffer.source))
                if code.stepping and (not is_input or buffer.source == len(code.graph.inputs) - 1):
                    moves.append((table + 8 * slot, buffer.nbytes))
        stages = []
        for function, used, chunks, _ in calls:
            stages.append((function, table, chunks))
            table += 8 * len(used)
        tables = np.array(stages, np.int64), np.array(moves, np.int64)
        self._memory += [addresses, *tables]
        return code.team.control(*tables, self._scratch, code.threads)

    def lend(self, graph: Graph, inputs: Sequence[NumpyArray], steps: int) -> list[NumpyArray]:
        """Point the code at the caller's contiguous inputs, and at new arrays for large outputs."""
        stacking = (steps,) if steps else ()
        outputs = [
            np.empty((*stacking, *node.shape), node.dtype) if own is None else own
            for own, node in zip(self.outputs, graph.outputs, strict=True)
        ]
        for addresses, slot, is_input, position in self._slots:
            addresses[slot] = address((inputs if is_input else outputs)[position])
        self._control[Control.STEPS] = steps
        return outputs
