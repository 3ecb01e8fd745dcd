"""The memory that a call of compiled code works in, and the tables that tell the code where."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xpnet.backends.base import aligned_empty
from xpnet.compiler.cpu.driver import Control
from xpnet.compiler.cpu.stage import CACHE_LINE
from xpnet.compiler.cpu.threads import Team, address
from xpnet.compiler.kernels import Buffer, Storage
from xpnet.compiler.memory import plan_memory
from xpnet.graph.nodes import Graph, Node
from xpnet.graph.timing import Work

NumpyArray = np.ndarray[Any, Any]

_COPIED_BYTES = 2**15  # Copying a smaller array is quicker than telling the code where it is.


class StageCall(NamedTuple):
    """One stage: its function's address, and what it works on."""

    function: int
    buffers: list[Buffer]
    chunks: int
    work: Work


@dataclass
class WorkspaceLayout:
    """What every workspace of one program holds, and who works there."""

    graph: Graph
    moving: Collection[int]
    prologue: list[StageCall]
    step: list[StageCall]
    scratch_bytes: int
    team: Team
    threads: int

    def __post_init__(self) -> None:
        kept = [buffer for call in self.step for buffer in call.buffers if buffer.invariant]
        self.invariant = plan_memory([*(call.buffers for call in self.prologue), kept], CACHE_LINE)
        passing = ([b for b in call.buffers if not b.invariant] for call in self.step)
        self.passing = plan_memory(passing, CACHE_LINE)

    def stride(self, buffer: Buffer) -> int:
        """Count the bytes by which an input or output moves on with each step."""
        moves = bool(self.moving) and (
            buffer.storage is Storage.OUTPUT or buffer.source in self.moving
        )
        return buffer.nbytes if moves else 0


class Lane:
    """An arena in which steps run one after another, with so many threads.

    It has arrays of its own for small inputs and outputs, and `None` for those that a call brings.
    """

    def __init__(self, layout: WorkspaceLayout, invariant: NumpyArray, threads: int) -> None:
        def own(node: Node) -> NumpyArray | None:
            small = not layout.moving and node.size * node.dtype.itemsize <= _COPIED_BYTES
            return aligned_empty(node.shape, node.dtype) if small else None

        self.layout, self.threads = layout, threads
        self.inputs = [own(node) for node in layout.graph.inputs]
        self.outputs = [own(node) for node in layout.graph.outputs]
        # Any of the team's threads may still be lingering from another call, and join in.
        helpers = layout.team.size if threads > 1 else 1
        self.scratch = aligned_empty((helpers, layout.scratch_bytes), np.uint8)
        self._invariant, self._arena = invariant, aligned_empty((layout.passing.nbytes,), np.uint8)

    def find(self, buffer: Buffer) -> tuple[NumpyArray | None, int]:
        """Return the array that holds a buffer, unless each call brings it, and the offset."""
        match buffer.storage:
            case Storage.ARENA if buffer in self.layout.invariant.offsets:
                return self._invariant, self.layout.invariant.offsets[buffer]
            case Storage.ARENA:
                return self._arena, self.layout.passing.offsets[buffer]
            case Storage.INPUT:
                return self.inputs[buffer.source], 0
            case Storage.OUTPUT:
                return self.outputs[buffer.source], 0
            case Storage.VARIABLE:
                return buffer.source.storage, 0
        return buffer.source, 0


class Routine:
    """Some stages in a lane's memory. `control` is the address that `Team.lead` runs them by."""

    def __init__(self, calls: Sequence[StageCall], lane: Lane) -> None:
        buffers = [buffer for call in calls for buffer in call.buffers]
        places = [lane.find(buffer) for buffer in buffers]
        self._addresses = np.array(
            [0 if array is None else address(array) + offset for array, offset in places], np.int64
        )
        self._borrowed = [
            (slot, buffer, lane.layout.stride(buffer))
            for slot, buffer in enumerate(buffers)
            if places[slot][0] is None
        ]
        table, word = address(self._addresses), self._addresses.itemsize
        moves = [(table + word * slot, stride) for slot, _, stride in self._borrowed if stride]
        stages = []
        for call in calls:
            stages.append((call.function, table, call.chunks))
            table += word * len(call.buffers)
        tables = np.array(stages, np.int64), np.array(moves, np.int64)
        self._words = lane.layout.team.control(*tables, lane.scratch, lane.threads)
        self._pointed_into = lane, places, tables
        self.control = address(self._words)

    def point_to(
        self,
        inputs: Sequence[NumpyArray],
        outputs: Sequence[NumpyArray],
        first: int = 0,
        steps: int = 1,
    ) -> None:
        """Have the next run take some steps on the caller's arrays, which are contiguous."""
        for slot, buffer, stride in self._borrowed:
            arrays = inputs if buffer.storage is Storage.INPUT else outputs
            self._addresses[slot] = address(arrays[buffer.source]) + first * stride
        self._words[Control.STEPS] = steps


class Workspace:
    """All that one call writes to. Each concurrent call has its own, and they share `invariant`."""

    def __init__(self, layout: WorkspaceLayout, invariant: NumpyArray) -> None:
        self._layout, self.invariant = layout, invariant
        self.lane = lane = Lane(layout, invariant, layout.threads)
        self.prologue, self.step = Routine(layout.prologue, lane), Routine(layout.step, lane)
        self.copied = [(position, x) for position, x in enumerate(lane.inputs) if x is not None]
        self.borrows = any(x is None for x in (*lane.inputs, *lane.outputs))
        self._abreast: list[Routine] = []
        self._tables: tuple[NumpyArray, ...] = ()

    def new_outputs(self) -> list[NumpyArray]:
        """Return the lane's own outputs, and new arrays for the others."""
        pairs = zip(self._layout.graph.outputs, self.lane.outputs, strict=True)
        return [np.empty(node.shape, node.dtype) if own is None else own for node, own in pairs]

    def side_by_side(self, count: int) -> tuple[int, list[Routine]]:
        """Return a control block that runs `count` routines, each on one thread, and those."""
        layout, team = self._layout, self._layout.team
        while len(self._abreast) < count:
            self._abreast.append(Routine(layout.step, Lane(layout, self.invariant, 1)))
        controls = np.array([routine.control for routine in self._abreast], np.int64)
        stages = np.array([(team.run_lane, address(controls), count)], np.int64)
        nothing = np.empty((0, 0), np.int64)
        words = team.control(stages, nothing, nothing, count)
        self._tables = controls, stages, words
        return address(words), self._abreast[:count]
