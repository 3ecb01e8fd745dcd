"""The memory that a call of compiled code works in, and the tables that tell the code where."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnet.backends.base import aligned_empty
from xpnet.compiler.cpu.blocks import Block, Loan, shelf_for
from xpnet.compiler.cpu.driver import Control
from xpnet.compiler.cpu.ir import Place
from xpnet.compiler.cpu.stage import CACHE_LINE
from xpnet.compiler.cpu.threads import Team, address
from xpnet.compiler.kernels import Buffer, Storage
from xpnet.compiler.memory import plan_memory
from xpnet.graph.nodes import Graph
from xpnet.graph.timing import Work
from xpnet.graph.tracing import Spec

NumpyArray = np.ndarray[Any, Any]

_COPIED_BYTES = 2**15  # Copying a smaller array is quicker than telling the code where it is.
_OWN_BYTES = 2**15  # A lane that needs more working memory borrows it for each call.
_ROUTINE_BYTES = 2500  # Its Python objects, as measured.


class StageCall(NamedTuple):
    """One stage: its function's address, and what it works on."""

    function: int
    words: list[int | Place]
    chunks: int
    work: Work

    @property
    def buffers(self) -> list[Buffer]:
        return [word.buffer for word in self.words if isinstance(word, Place)]


class WorkspaceLayout:
    """What every workspace of one program holds, and who works there."""

    def __init__(
        self,
        graph: Graph,
        moving: Collection[int],
        prologue: list[StageCall],
        step: list[StageCall],
        scratch_bytes: int,
        team: Team,
        threads: int,
    ) -> None:
        # Their nodes would keep the whole graph alive.
        self.inputs, self.outputs = (
            [Spec(node.shape, node.dtype) for node in nodes]
            for nodes in (graph.inputs, graph.outputs)
        )
        self.variables, self.moving = set(graph.variables()), moving
        self.prologue, self.step, self.scratch_bytes = prologue, step, scratch_bytes
        self.team, self.threads = team, threads
        uses = [call.buffers for call in step]
        kept = [buffer for buffers in uses for buffer in buffers if buffer.invariant]
        self.invariant = plan_memory([*(call.buffers for call in prologue), kept], CACHE_LINE)
        passing = ([buffer for buffer in buffers if not buffer.invariant] for buffers in uses)
        self.passing = plan_memory(passing, CACHE_LINE)

    def stride(self, buffer: Buffer) -> int:
        """Count the bytes by which an input or output moves on with each step."""
        moves = bool(self.moving) and (
            buffer.storage is Storage.OUTPUT or buffer.source in self.moving
        )
        return buffer.nbytes if moves else 0


class Lane:
    """Memory in which steps run one after another, with so many threads.

    It has arrays of its own for small inputs and outputs, and `None` for those that a call brings.
    Its arena and scratch memory are one block: its `own`, or else one that each call borrows.
    """

    def __init__(self, layout: WorkspaceLayout, invariant: NumpyArray, threads: int) -> None:
        def own(spec: Spec) -> NumpyArray | None:
            small = math.prod(spec.shape) * spec.dtype.itemsize <= _COPIED_BYTES
            return aligned_empty(*spec) if small and not layout.moving else None

        self.layout, self.threads, self._invariant = layout, threads, invariant
        self.inputs = [own(spec) for spec in layout.inputs]
        self.outputs = [own(spec) for spec in layout.outputs]
        # Any of the team's threads may still be lingering from another call, and join in.
        helpers = layout.team.size if threads > 1 else 1
        size = layout.passing.nbytes + helpers * layout.scratch_bytes
        self.own = Block.of(size) if size <= _OWN_BYTES else None
        self.shelf = None if self.own else shelf_for(size)
        arrays = (*self.inputs, *self.outputs)
        self.nbytes = sum(x.nbytes for x in arrays if x is not None) + (size if self.own else 0)

    def divide(self, start: int) -> tuple[int, int]:
        """Return where the arena and the scratch memory lie in the block at `start`."""
        return start, start + self.layout.passing.nbytes

    def find(self, buffer: Buffer) -> tuple[NumpyArray | None, int]:
        """Return the array that holds a buffer, unless it may differ by call, and the offset."""
        match buffer.storage:
            case Storage.ARENA if buffer in self.layout.invariant.offsets:
                return self._invariant, self.layout.invariant.offsets[buffer]
            case Storage.ARENA:
                return None, self.layout.passing.offsets[buffer]
            case Storage.INPUT:
                return self.inputs[buffer.source], 0
            case Storage.OUTPUT:
                return self.outputs[buffer.source], 0
            case Storage.VARIABLE:
                return buffer.source.storage, 0
        return buffer.source, 0


class Routine:
    """Some stages in a lane's memory. `control` is the address that `Team.lead` runs them by.

    Unless the lane has its `own` block, each run comes between `enter` and `leave`.
    """

    def __init__(self, calls: Sequence[StageCall], lane: Lane) -> None:
        words: list[int] = []
        passing: list[int] = []
        arrays: dict[int, NumpyArray] = {}
        self._brought: list[tuple[int, Buffer, int, int]] = []
        for slot, word in enumerate(word for call in calls for word in call.words):
            if isinstance(word, Place):
                array, offset = lane.find(buffer := word.buffer)
                word = word.offset + offset
                if array is not None:
                    word += address(arrays.setdefault(id(array), array))
                elif buffer.storage is Storage.ARENA:
                    passing.append(slot)
                else:
                    self._brought.append((slot, buffer, word, lane.layout.stride(buffer)))
            words.append(word)
        self._words, self._passing = np.array(words, np.int64), np.array(passing, np.intp)
        self._offsets = self._words[self._passing]
        table, size = address(self._words), self._words.itemsize
        moves = [(table + size * slot, stride) for slot, _, _, stride in self._brought if stride]
        stages = []
        for call in calls:
            stages.append((call.function, table, call.chunks))
            table += size * len(call.words)
        tables = np.array(stages, np.int64), np.array(moves, np.int64)
        self._control = lane.layout.team.control(*tables, lane.layout.scratch_bytes, lane.threads)
        self._lane, self._pointed_into = lane, (list(arrays.values()), tables)
        self._start, self.control = 0, address(self._control)
        self.nbytes = _ROUTINE_BYTES + 2 * self._words.nbytes
        if lane.own:
            self._move_to(lane.own.start)

    def enter(self) -> Loan | None:
        """Borrow a block if the lane has none. One that an error keeps from `leave` is freed."""
        if not (shelf := self._lane.shelf):
            return None
        self.work_in(loan := shelf.borrow())
        return loan

    def work_in(self, loan: Loan | None) -> None:
        """Point the tables into a borrowed block, unless they point there from last time."""
        if loan and loan[0].start != self._start:
            self._move_to(loan[0].start)

    @staticmethod
    def leave(loan: Loan | None) -> None:
        if loan:
            loan[1].append(loan[0])

    def _move_to(self, start: int) -> None:
        arena, self._control[Control.SCRATCH] = self._lane.divide(start)
        self._words[self._passing] = self._offsets + arena
        self._start = start

    def point_to(
        self,
        inputs: Sequence[NumpyArray],
        outputs: Sequence[NumpyArray],
        first: int = 0,
        steps: int = 1,
    ) -> None:
        """Have the next run take some steps on the caller's arrays, which are contiguous."""
        for slot, buffer, offset, stride in self._brought:
            arrays = inputs if buffer.storage is Storage.INPUT else outputs
            self._words[slot] = address(arrays[buffer.source]) + offset + first * stride
        self._control[Control.STEPS] = steps


class Workspace:
    """All that one call writes to. Each concurrent call has its own, and they share `invariant`."""

    def __init__(self, layout: WorkspaceLayout, invariant: NumpyArray) -> None:
        self._layout, self.invariant = layout, invariant
        self.lane = lane = Lane(layout, invariant, layout.threads)
        self.prologue, self.step = Routine(layout.prologue, lane), Routine(layout.step, lane)
        self.copied = [(position, x) for position, x in enumerate(lane.inputs) if x is not None]
        self.needs_pointing = any(x is None for x in (*lane.inputs, *lane.outputs))
        self.nbytes = lane.nbytes + self.prologue.nbytes + self.step.nbytes
        self._abreast: list[Routine] = []
        self._tables: tuple[NumpyArray, ...] = ()

    def new_outputs(self) -> list[NumpyArray]:
        """Return the lane's own outputs, and new arrays for the others."""
        pairs = zip(self._layout.outputs, self.lane.outputs, strict=True)
        return [np.empty(*spec) if own is None else own for spec, own in pairs]

    def side_by_side(self, count: int) -> tuple[int, list[Routine]]:
        """Return a control block that runs `count` routines, each on one thread, and those."""
        layout, team = self._layout, self._layout.team
        while len(self._abreast) < count:
            self._abreast.append(Routine(layout.step, lane := Lane(layout, self.invariant, 1)))
            self.nbytes += lane.nbytes + self._abreast[-1].nbytes
        controls = np.array([routine.control for routine in self._abreast], np.int64)
        stages = np.array([(team.run_lane, address(controls), count)], np.int64)
        nothing = np.empty((0, 0), np.int64)
        words = team.control(stages, nothing, 0, count)
        self._tables = controls, stages, words
        return address(words), self._abreast[:count]
