"""Running a graph on a GPU: one arena, and steps that are replays of a captured CUDA graph."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from xpnet._base.locks import cached_property
from xpnet.backends import Array, Backend
from xpnet.backends.gpu import CupyBackend
from xpnet.compiler.cuda.code import VECTOR, width_for
from xpnet.compiler.cuda.plan import Launch, LaunchPlan, plan, plan_apart
from xpnet.compiler.kernels import Buffer, Storage
from xpnet.compiler.simplify import gathering
from xpnet.graph.nodes import Graph
from xpnet.graph.program import Program, Rows, gpu_batch
from xpnet.graph.timing import Timing, Work

if TYPE_CHECKING:
    from xpnet.compiler.cuda.device import Device

_STEPS_PER_GRAPH = (64, 16, 4, 1)
_LAUNCHES_PER_GRAPH = 256  # Enough to hide the cost of starting a graph.
_STEP_BYTES = 2**18  # On the host.
_DEVICE_BUDGETS = 4  # Programs may keep so many times the host's budget on a GPU.


class CudaProgram(Program):
    """Compiles on first use. Calls from several threads or streams take turns."""

    def __init__(self, graph: Graph, backend: Backend) -> None:
        super().__init__(graph, backend)
        from xpnet.compiler.cuda.device import Device  # It imports CuPy.

        assert isinstance(backend, CupyBackend)
        self._device = Device(backend)
        self._plan: LaunchPlan | None = None  # The latest.

    @property
    def nbytes(self) -> int:
        steps = [vars(self)[name] for name in ("_single", "_gathering") if name in vars(self)]
        return sum(_STEP_BYTES + step.plan.arena.nbytes // _DEVICE_BUDGETS for step in steps)

    @classmethod
    def best_batch(cls, width: int, sample: Callable[[], Program]) -> int:
        return gpu_batch(width)

    @cached_property
    def _single(self) -> _Step:
        return self._load(plan(self.graph, self._device.target))

    @cached_property
    def _gathering(self) -> _Step:
        return self._load(plan(gathering(self.graph), self._device.target), more_inputs=1)

    @cached_property
    def _apart(self) -> tuple[_Step, dict[Work, list[Launch]]]:
        planned, pieces = plan_apart(self.graph, self._device.target)
        return self._load(planned), pieces

    def _load(self, planned: LaunchPlan, more_inputs: int = 0) -> _Step:
        self._plan = planned
        slots = len(self.graph.inputs) + more_inputs + len(self.graph.outputs)
        return _Step(planned, slots, self.backend, self._device)

    def _bytes_needed(self, share: float) -> float:
        self._plan = self._plan or plan(self.graph, self._device.target)
        return super()._bytes_needed(share) + share * self._plan.arena.nbytes

    def _in_place(self, array: Array, width: int) -> bool:
        """Tell whether kernels can read an array where it is, `width` elements at a time."""
        address = self._device.address(array)
        return address != 0 and address % min(16, width * array.dtype.itemsize) == 0

    def _outputs(self, *steps: int) -> list[Array]:
        return [
            self.backend.xp.empty((*steps, *y.shape), dtype=y.dtype) for y in self.graph.outputs
        ]

    def _readable(self, inputs: Sequence[Array]) -> list[Array]:
        return [
            x if self._in_place(x, VECTOR) else self.backend.allocate(x, x.dtype) for x in inputs
        ]

    def _run(self, inputs: Sequence[Array]) -> list[Array]:
        with self._device.turn():
            step, outputs = self._single, self._outputs()
            step.run([], [*self._readable(inputs), *outputs], 1)
        return outputs

    def timed(self, *inputs: Array) -> list[Timing]:
        with self._device.turn():
            step, pieces = self._apart
            arrays = [*self._readable(self._placed(inputs)), *self._outputs()]
            seconds = step.time(arrays, pieces.values())
        blocks = (sum(getattr(each, "blocks", 1) for each in piece) for piece in pieces.values())
        return list(map(Timing, pieces, seconds, blocks))

    def _sweep(self, columns: Sequence[Array], rows: Rows) -> list[Array]:
        # Waiting keeps callers from queueing more steps than Ctrl-C can stop.
        with self._device.turn(wait=True):
            step, outputs = self._gathering, self._outputs(len(rows))
            if all(self._in_place(c, width_for(math.prod(c.shape[1:]))) for c in columns):
                step.run(columns, [self.backend.asarray(rows), *outputs], len(rows))
                return outputs
            done = 0
            with contextlib.closing(self._device.stream_batches(columns, rows)) as chunks:
                for steps, staged in chunks:
                    order = self.backend.xp.arange(steps * rows.shape[1], dtype=np.int64)
                    step.run(staged, [order, *(y[done : done + steps] for y in outputs)], steps)
                    done += steps
            return outputs


class _Step:
    """A plan with its memory, and its graphs for each number of steps."""

    def __init__(self, planned: LaunchPlan, slots: int, backend: Backend, device: Device) -> None:
        self.plan, self._device = planned, device
        arena = backend.xp.empty(planned.arena.nbytes, dtype=np.uint8)
        self._frame = device.new_frame(slots)
        self._addresses: dict[Buffer, int] = {}
        memory = [arena, self._frame]
        for buffer in self.plan.buffers:
            if buffer.storage is Storage.ARENA:
                self._addresses[buffer] = device.address(arena) + self.plan.arena.offsets[buffer]
                continue
            if buffer.storage is Storage.VARIABLE:
                memory.append(buffer.source.storage)
            else:
                memory.append(backend.allocate(buffer.source, buffer.dtype))
            self._addresses[buffer] = device.address(memory[-1])
        device.load([*self.plan.distinct()])
        device.keep(memory)
        self._replays: dict[int, Callable[[], None]] = {}

    def run(self, columns: Sequence[Array], stacks: Sequence[Array], steps: int) -> None:
        """Queue steps that all read `columns`, and each use their own part of each of `stacks`."""
        device, launches, queued = self._device, self.plan.launches, self.plan.queued()
        fixed = [device.address(column) for column in columns]
        moving = [(device.address(stack), stack.nbytes // steps) for stack in stacks]
        done = 0
        for count in _STEPS_PER_GRAPH:
            if not launches or (count > 1 and count * queued > _LAUNCHES_PER_GRAPH):
                continue
            while steps - done >= count:
                if count not in self._replays:
                    self._replays[count] = device.capture(self._launcher(launches, count))
                parts = (address + done * stride for address, stride in moving)
                device.write_frame(self._frame, [*fixed, *parts])
                self._replays[count]()
                done += count

    def time(self, arrays: Sequence[Array], pieces: Iterable[Sequence[Launch]]) -> list[float]:
        """Run one step on its inputs and outputs, and return the seconds that each piece took."""
        self._device.write_frame(self._frame, list(map(self._device.address, arrays)))
        return self._device.time([self._launcher(piece, 1) for piece in pieces])

    def _launcher(self, launches: Sequence[Launch], steps: int) -> Callable[[], None]:
        return functools.partial(self._device.launch, launches, self._addresses, self._frame, steps)
