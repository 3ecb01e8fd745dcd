"""A compiled graph."""

import ctypes
import time
from collections.abc import Collection, Sequence

import numpy as np

from xpnet.compiler.cpu.code_cache import Code
from xpnet.compiler.cpu.codegen import generate, useful_threads
from xpnet.compiler.cpu.ir import Function
from xpnet.compiler.cpu.pool import WorkspacePool
from xpnet.compiler.cpu.target import host_target
from xpnet.compiler.cpu.threads import team, thread_count
from xpnet.compiler.cpu.workspace import NumpyArray, Routine, StageCall, WorkspaceLayout
from xpnet.compiler.kernels import Storage
from xpnet.graph.nodes import Graph
from xpnet.graph.timing import Timing
from xpnet.graph.variable import Versions

_LANE_CYCLES = 100_000  # The least work that pays for a lane.
_STAGE_BYTES, _WORD_BYTES = 700, 50  # The Python objects and tables for each, as measured.
_TABLE_BYTES = 2**15  # A larger constant is the graph's own, and no table.


def _call_bytes(call: StageCall) -> int:
    constants = (b.nbytes for b in call.buffers if b.storage is Storage.CONSTANT)
    return (
        _STAGE_BYTES + _WORD_BYTES * len(call.words) + sum(min(n, _TABLE_BYTES) for n in constants)
    )


class Executable:
    """Machine code for one graph. With each step, the `moving` inputs move on by their size.

    Steady stages, such as packing the weights of a model that only predicts, make up a prologue,
    which runs again only after one of its Variables has been written.
    """

    def __init__(self, graph: Graph, moving: Collection[int] = ()) -> None:
        target = host_target()
        stages = generate(graph, target)
        self._team = team(target, thread_count())
        parts = [word for stage in stages for word in stage.words if isinstance(word, Function)]
        functions = [*(stage for stage in stages if not stage.callback), *parts]
        code = Code(functions, target)
        addresses = dict(zip(functions, code.addresses, strict=True))
        prologue: list[StageCall] = []
        step: list[StageCall] = []
        for stage in stages:
            function = ctypes.cast(stage.callback, ctypes.c_void_p).value or addresses[stage]
            words = [addresses[w] if isinstance(w, Function) else w for w in stage.words]
            call = StageCall(function, words, stage.chunks, stage.work)
            (prologue if stage.invariant else step).append(call)
        self._libraries = code.libraries  # Kept alive.
        self._nbytes = code.nbytes + sum(map(_call_bytes, (*prologue, *step)))
        self._callbacks = [stage.callback for stage in stages if stage.callback]  # Kept alive.
        scratch_bytes = max((stage.scratch_bytes for stage in stages), default=0)
        self._threads = min(self._team.size, useful_threads(graph, stages))
        self._layout = WorkspaceLayout(
            graph, moving, prologue, step, scratch_bytes, self._team, self._threads
        )
        self._pool = WorkspacePool(self._layout)
        self._cycles = sum(stage.cycles for stage in stages if not stage.invariant)
        self._updates = Versions(graph.updates) if graph.updates else None

    @property
    def nbytes(self) -> int:
        """Estimate what it keeps alive, apart from what programs share."""
        return self._nbytes + self._pool.held_bytes

    def run(self, *inputs: NumpyArray) -> list[NumpyArray]:
        """Run once, on inputs of the right shapes and types."""
        space = self._pool.acquire()
        for position, copy in space.copied:
            copy[...] = inputs[position]
        loan = space.lane.shelf and space.step.enter()
        if space.needs_pointing:
            outputs = space.new_outputs()
            space.step.point_to(inputs, outputs)
            self._lead(space.step.control, self._threads)
            pairs = zip(outputs, space.lane.outputs, strict=True)
            outputs = [y.copy() if y is own else y for y, own in pairs]
        else:
            self._lead(space.step.control, self._threads)
            outputs = [y.copy() for y in space.lane.outputs]  # type: ignore[union-attr]
        if loan:
            space.step.leave(loan)
        self._pool.release(space)
        return outputs

    def sweep(self, inputs: Sequence[NumpyArray], steps: int) -> list[NumpyArray]:
        """Run `steps` times, and return each output, stacked by step."""
        space, lanes = self._pool.acquire(), self._count_lanes(steps)
        outputs = [np.empty((steps, *y.shape), y.dtype) for y in self._layout.outputs]
        control, routines = (
            space.side_by_side(lanes) if lanes > 1 else (space.step.control, [space.step])
        )
        for number, routine in enumerate(routines):
            first, stop = (n * steps // lanes for n in (number, number + 1))
            routine.point_to(inputs, outputs, first, stop - first)
        loans = [routine.enter() for routine in routines]
        self._lead(control, max(lanes, self._threads))
        for loan in reversed(loans):  # So that each routine gets the same block next time.
            Routine.leave(loan)
        self._pool.release(space)
        return outputs

    def timed(self, *inputs: NumpyArray) -> list[Timing]:
        """Run twice, the second time a stage at a time."""
        space, timings = self._pool.acquire(), []
        routines = [Routine([call], space.lane) for call in self._layout.step]
        outputs = space.new_outputs()
        for position, copy in space.copied:
            copy[...] = inputs[position]
        for routine in (space.step, *routines):
            routine.point_to(inputs, outputs)
        loan = space.step.enter()
        self._lead(space.step.control, self._threads)
        for call, routine in zip(self._layout.step, routines, strict=True):
            routine.work_in(loan)
            start = time.perf_counter()
            self._lead(routine.control, self._threads)
            timings.append(Timing(call.work, time.perf_counter() - start, call.chunks))
        space.step.leave(loan)
        self._pool.release(space)
        return timings

    def _count_lanes(self, steps: int) -> int:
        """Independent steps go faster one to a thread, if they can be shared out evenly."""
        count = min(self._team.size, steps, int(self._cycles * steps / _LANE_CYCLES))
        ordered = self._updates or self._callbacks  # Ranks must meet in the same order.
        if ordered or count < max(2, self._threads):
            return 1
        return count if steps % count == 0 or steps > 4 * count or count > self._threads else 1

    def _lead(self, control: int, threads: int) -> None:
        try:
            if threads > 1:
                self._team.wake(threads)
            self._team.lead(control)
        finally:
            if self._updates:
                self._updates.advance()
