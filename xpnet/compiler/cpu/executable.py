"""A compiled graph."""

import ctypes
import time
from collections.abc import Collection, Sequence

from xpnet.compiler.cpu.codegen import generate, module_text, useful_threads
from xpnet.compiler.cpu.native import Library
from xpnet.compiler.cpu.target import host_target
from xpnet.compiler.cpu.threads import team, thread_count
from xpnet.compiler.cpu.workspace import Call, Layout, NumpyArray, Workspace
from xpnet.graph.nodes import Graph
from xpnet.graph.timing import Timing
from xpnet.graph.variable import writes

_LANE_CYCLES = 100_000  # The least work that pays for a lane.


class Executable:
    """Machine code for one graph. With each step, the `moving` inputs move on by their size.

    Steady stages, such as packing the weights of a model that only predicts, make up a prologue,
    which runs again only after some Variable has been written.
    """

    def __init__(self, graph: Graph, moving: Collection[int] = ()) -> None:
        target = host_target()
        stages = generate(graph, target)
        text, names = module_text(stages, target)
        self._library, self._team = Library(text, target), team(target, thread_count())
        calls: dict[bool, list[Call]] = {True: [], False: []}
        for name, stage in zip(names, stages, strict=True):
            function = ctypes.cast(stage.callback, ctypes.c_void_p).value
            function = function or self._library.address(name)
            calls[stage.steady].append(
                Call(function, list(stage.buffers), stage.chunks, stage.work)
            )
        self._callbacks = [stage.callback for stage in stages if stage.callback]  # Kept alive.
        scratch_bytes = max((stage.scratch_bytes for stage in stages), default=0)
        self._threads = min(self._team.size, useful_threads(graph, stages))
        self._layout = Layout(
            graph, moving, calls[True], calls[False], scratch_bytes, self._threads
        )
        self._cycles = sum(stage.cycles for stage in stages if not stage.steady)
        self._updates = bool(graph.updates)
        self._idle: list[Workspace] = []

    def run(self, *inputs: NumpyArray) -> list[NumpyArray]:
        """Run once, on inputs of the right shapes and types."""
        space = self._lease()
        lane = space.lanes[0]
        for position, own in lane.inputs:
            own[...] = inputs[position]
        outputs = lane.outputs
        if lane.borrows:
            outputs = self._layout.new_outputs(own=outputs)
            lane.point_to(inputs, outputs)
        self._lead(lane.control, self._threads)
        if lane.borrows:
            pairs = zip(outputs, lane.outputs, strict=True)
            outputs = [y.copy() if y is own else y for y, own in pairs]
        else:
            outputs = [y.copy() for y in outputs]
        self._idle.append(space)
        return outputs

    def sweep(self, inputs: Sequence[NumpyArray], steps: int) -> list[NumpyArray]:
        """Run `steps` times, and return each output, stacked by step."""
        space, outputs = self._lease(), self._layout.new_outputs(steps)
        count = self._count_lanes(steps)
        control = space.side_by_side(count) if count > 1 else space.lanes[0].control
        for number, lane in enumerate(
            space.lanes[:count] if count == 1 else space.lanes[1:][:count]
        ):
            first, stop = (n * steps // count for n in (number, number + 1))
            lane.point_to(inputs, outputs, first, stop - first)
        self._lead(control, max(count, self._threads))
        self._idle.append(space)
        return outputs

    def timed(self, *inputs: NumpyArray) -> list[Timing]:
        """Run twice, the second time a stage at a time."""
        self.run(*inputs)
        space, timings = self._lease(), []
        lane = space.lanes[0]
        controls = lane.stage_by_stage()
        lane.point_to(inputs, outputs := self._layout.new_outputs(own=lane.outputs))
        for call, control in zip(self._layout.step, controls, strict=True):
            start = time.perf_counter()
            self._lead(control, self._threads)
            timings.append(Timing(call.work, time.perf_counter() - start, call.chunks))
        del outputs
        self._idle.append(space)
        return timings

    def _count_lanes(self, steps: int) -> int:
        """Independent steps go faster one to a thread, if they can be shared out evenly."""
        count = min(self._team.size, steps, int(self._cycles * steps / _LANE_CYCLES))
        if self._updates or count < max(2, self._threads):
            return 1
        return count if steps % count == 0 or steps > 4 * count or count > self._threads else 1

    def _lease(self) -> Workspace:
        try:
            space = self._idle.pop()
        except IndexError:
            space = Workspace(self._layout, self._team)
        if space.prepared_for is not (latest := writes.latest):
            if self._layout.prologue:
                self._team.wake(self._threads)
                self._team.lead(space.prologue)
            space.prepared_for = latest
        return space

    def _lead(self, control: int, threads: int) -> None:
        if threads > 1:
            self._team.wake(threads)
        try:
            self._team.lead(control)
        finally:
            if self._updates:
                writes.latest = object()
