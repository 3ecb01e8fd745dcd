"""A compiled graph, and the memory that a call of it works in."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet.backends.base import aligned_empty
from xpnet.compiler.cpu.codegen import generate, module_text, useful_threads
from xpnet.compiler.cpu.native import Library
from xpnet.compiler.cpu.stage import CACHE_LINE
from xpnet.compiler.cpu.target import host_target
from xpnet.compiler.cpu.threads import address, driver, thread_count
from xpnet.compiler.kernels import Storage
from xpnet.compiler.memory import plan_memory
from xpnet.graph.nodes import Graph

NumpyArray = np.ndarray[Any, Any]


class Executable:
    """Machine code for one graph. With `stepping`, its last input moves on with each step."""

    def __init__(self, graph: Graph, stepping: bool) -> None:
        target = host_target()
        stages = generate(graph, target)
        text, names = module_text(stages, target)
        self.library, self.driver = Library(text, target), driver(target)
        self.outputs = [(node.shape, node.dtype) for node in graph.outputs]
        self.stepping = graph.inputs[-1] if stepping else None
        self.stages = [
            (self.library.address(name), list(stage.buffers), stage.chunks)
            for name, stage in zip(names, stages, strict=True)
        ]
        self.arena = plan_memory((stage.buffers for stage in stages), CACHE_LINE)
        self.scratch_bytes = max((stage.scratch_bytes for stage in stages), default=0)
        self.threads = min(thread_count(), useful_threads(stages))
        self._idle: list[_Workspace] = []

    def run(self, inputs: Sequence[NumpyArray], steps: int) -> list[NumpyArray]:
        """Run on contiguous inputs of the right types, and return each output, stacked by step."""
        outputs = [np.empty((steps, *shape), dtype) for shape, dtype in self.outputs]
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _Workspace(self)
        for slot, is_input, position in workspace.arguments:
            workspace.addresses[slot] = address((inputs if is_input else outputs)[position])
        self.driver.run(workspace.control, steps)
        self._idle.append(workspace)
        return outputs


class _Workspace:
    """An arena, and every stage's table of addresses. Each concurrent call has its own."""

    def __init__(self, code: Executable) -> None:
        buffers = [buffer for _, used, _ in code.stages for buffer in used]
        self.addresses = np.zeros(len(buffers), np.int64)
        self.arguments: list[tuple[int, bool, int]] = []
        arena, table = aligned_empty((code.arena.nbytes,), np.uint8), self.addresses.ctypes.data
        self._memory: list[NumpyArray] = [arena]  # Whatever an address points into.
        moves = []
        for slot, buffer in enumerate(buffers):
            if buffer.storage is Storage.ARENA:
                self.addresses[slot] = arena.ctypes.data + code.arena.offsets[buffer]
            elif buffer.storage in (Storage.CONSTANT, Storage.VARIABLE):
                constant = buffer.storage is Storage.CONSTANT
                self._memory.append(buffer.source if constant else buffer.source.storage)
                self.addresses[slot] = self._memory[-1].ctypes.data
            else:
                is_input = buffer.storage is Storage.INPUT
                self.arguments.append((slot, is_input, buffer.source))
                if code.stepping and (not is_input or buffer.source == code.stepping.param):
                    moves.append((table + 8 * slot, buffer.nbytes))
        stages = []
        for function, used, chunks in code.stages:
            stages.append((function, table, chunks))
            table += 8 * len(used)
        scratch = aligned_empty((code.threads, code.scratch_bytes), np.uint8)
        self._tables = (np.array(stages, np.int64), np.array(moves, np.int64), scratch)
        self.control = code.driver.control(*self._tables)
