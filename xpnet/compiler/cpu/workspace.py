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


class Call(NamedTuple):
    """One stage: its function's address, and what it works on."""

    function: int
    buffers: list[Buffer]
    chunks: int
    work: Work


@dataclass
class Layout:
    """What every workspace of one program holds."""

    graph: Graph
    moving: Collection[int]
    prologue: list[Call]
    step: list[Call]
    scratch_bytes: int
    threads: int

    def __post_init__(self) -> None:
        kept = [buffer for call in self.step for buffer in call.buffers if buffer.steady]
        self.steady = plan_memory([*(call.buffers for call in self.prologue), kept], CACHE_LINE)
        passing = ([b for b in call.buffers if not b.steady] for call in self.step)
        self.passing = plan_memory(passing, CACHE_LINE)

    def new_outputs(self, *steps: int, own: Sequence[NumpyArray | None] = ()) -> list[NumpyArray]:
        """Make an array for each output, except those that a lane has of its `own`."""
        return [
            np.empty((*steps, *node.shape), node.dtype) if not own or own[n] is None else own[n]  # type: ignore[misc]
            for n, node in enumerate(self.graph.outputs)
        ]


class Lane:
    """An arena in which steps run one after another, with so many threads."""

    def __init__(self, layout: Layout, team: Team, steady: NumpyArray, threads: int) -> None:
        def own(node: Node) -> Any:
            small = not layout.moving and node.size * node.dtype.itemsize <= _COPIED_BYTES
            return aligned_empty(node.shape, node.dtype) if small else None

        self._layout, self._team, self._steady, self._threads = layout, team, steady, threads
        inputs, self.outputs = [*map(own, layout.graph.inputs)], [*map(own, layout.graph.outputs)]
        self.inputs = [(position, x) for position, x in enumerate(inputs) if x is not None]
        self.borrows = any(x is None for x in (*inputs, *self.outputs))
        self._own = {Storage.INPUT: inputs, Storage.OUTPUT: self.outputs}
        self._arena = aligned_empty((layout.passing.nbytes,), np.uint8)
        self._scratch = aligned_empty((team.size if threads > 1 else 1, layout.scratch_bytes), "u1")
        self._slots: list[tuple[NumpyArray, int, Buffer, int]] = []
        self._memory: list[NumpyArray] = []  # Whatever else an address points into.
        self._apart: list[int] = []
        self.control = self.describe(layout.step)
        self._words = self._memory[-1]

    def describe(self, calls: Sequence[Call]) -> int:
        """Return the address of a control block that runs `calls` in this memory."""
        buffers = [buffer for call in calls for buffer in call.buffers]
        addresses, moves, stages = np.zeros(len(buffers), np.int64), [], []
        table, moving = address(addresses), self._layout.moving
        for slot, buffer in enumerate(buffers):
            if (known := self._find(buffer)) is not None:
                addresses[slot] = known
                continue
            moves_on = moving and (buffer.storage is Storage.OUTPUT or buffer.source in moving)
            self._slots.append((addresses, slot, buffer, buffer.nbytes if moves_on else 0))
            if moves_on:
                moves.append((table + 8 * slot, buffer.nbytes))
        for call in calls:
            stages.append((call.function, table, call.chunks))
            table += 8 * len(call.buffers)
        tables = np.array(stages, np.int64), np.array(moves, np.int64)
        control = self._team.control(*tables, self._scratch, self._threads)
        self._memory += [addresses, *tables, control]
        return address(control)

    def _find(self, buffer: Buffer) -> int | None:
        """Return a buffer's address, unless each call brings its own."""
        if buffer.storage is Storage.ARENA:
            if (offset := self._layout.steady.offsets.get(buffer)) is not None:
                return address(self._steady) + offset
            return address(self._arena) + self._layout.passing.offsets[buffer]
        if buffer.storage in self._own:
            array = self._own[buffer.storage][buffer.source]
            return None if array is None else address(array)
        constant = buffer.storage is Storage.CONSTANT
        self._memory.append(buffer.source if constant else buffer.source.storage)
        return address(self._memory[-1])

    def stage_by_stage(self) -> list[int]:
        """Return a control block for each stage of the step."""
        self._apart = self._apart or [self.describe([call]) for call in self._layout.step]
        return self._apart

    def point_to(
        self,
        inputs: Sequence[NumpyArray],
        outputs: Sequence[NumpyArray],
        first: int = 0,
        steps: int = 1,
    ) -> None:
        """Have the next run take some steps on the caller's arrays, which are contiguous."""
        for addresses, slot, buffer, stride in self._slots:
            arrays = inputs if buffer.storage is Storage.INPUT else outputs
            addresses[slot] = address(arrays[buffer.source]) + first * stride
        self._words[Control.STEPS] = steps


class Workspace:
    """What the prologue computes, and the lanes that read it. Each concurrent call has its own."""

    def __init__(self, layout: Layout, team: Team) -> None:
        self._layout, self._team = layout, team
        self._steady = aligned_empty((layout.steady.nbytes,), np.uint8)
        self.lanes = [Lane(layout, team, self._steady, layout.threads)]
        self.prologue = self.lanes[0].describe(layout.prologue)
        self.prepared_for: object = None
        self._tables: tuple[NumpyArray, ...] = ()

    def side_by_side(self, count: int) -> int:
        """Return a control block that runs lanes 1 to `count`, each on one thread."""
        while len(self.lanes) <= count:
            self.lanes.append(Lane(self._layout, self._team, self._steady, 1))
        controls = np.array([lane.control for lane in self.lanes[1:]], np.int64)
        stages = np.array([(self._team.run_lane, address(controls), count)], np.int64)
        nothing = np.empty((0, 0), np.int64)
        self._tables = controls, stages, self._team.control(stages, nothing, nothing, count)
        return address(self._tables[-1])
