"""The interpreter: runs a graph one primitive at a time, on any Array API library."""

import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from xpnet._base.interrupts import uninterrupted
from xpnet.backends import Array, Backend
from xpnet.graph.nodes import Graph, Loop, Node
from xpnet.graph.primitives import LEAVES, VIEWS, Primitive
from xpnet.graph.program import Program, Rows
from xpnet.graph.reference import REFERENCE
from xpnet.graph.sliding import patch_bytes
from xpnet.graph.timing import Timing, Work


class Interpreter(Program):
    """The reference engine. Each intermediate array is released after its last use."""

    def __init__(self, graph: Graph, backend: Backend) -> None:
        super().__init__(graph, backend)
        self._constants: dict[Node, Array] = {}
        self._reads: list[Node] = []
        graph, computed = self.graph, []
        fixed: dict[Node, None] = {}  # An ordered set.
        for node in graph.nodes():
            if node.op is Primitive.READ:
                self._reads.append(node)
            elif node.op is Primitive.INPUT:
                continue
            elif node.op in LEAVES or (node.op in VIEWS and node.operands[0] in fixed):
                fixed[node] = None
            else:
                computed.append(node)
        self._bodies: dict[Node, Interpreter] = {}  # Also of the loops within loops.
        for node in (node for node in computed if node.op is Primitive.SCAN):
            body = self._bodies[node] = Interpreter(node.param.body, backend)
            self._bodies |= body._bodies
        needed = {*graph.outputs, *graph.updates.values()}
        self._steps: list[tuple[Node, set[Node]]] = []
        for node in reversed(computed):
            self._steps.append((node, set(node.operands) - needed))
            needed.update(node.operands)
        self._steps.reverse()
        self._guarded(self._make_constants, fixed)

    def _make_constants(self, nodes: Iterable[Node]) -> None:
        with self.backend.scope():
            for node in nodes:
                operands = (self._constants[operand] for operand in node.operands)
                self._constants[node] = self._compute(node, *operands)

    def _bytes_needed(self, share: float) -> float:
        live: dict[Node, float] = {}
        total = peak = 0.0
        for node, finished in self._steps:
            stored = node.size * node.dtype.itemsize * (node.op is not Primitive.BROADCAST)
            live[node] = share * stored
            total += live[node]
            # A primitive may hold a second array of its result's size.
            peak = max(peak, total + live[node] + self._working_bytes(node, share))
            total -= sum(live.pop(operand, 0) for operand in finished)
        return super()._bytes_needed(share) + peak

    def _working_bytes(self, node: Node, share: float) -> float:
        if node.op is not Primitive.SCAN:
            return patch_bytes(self.backend, node, share)
        ys = node.param.body.outputs[node.param.carries :]
        stacked = share * node.param.length * sum(y.size * y.dtype.itemsize for y in ys)
        return float(2 * stacked + self._bodies[node]._bytes_needed(share))  # noqa: SLF001

    def timed(self, *inputs: Array) -> list[Timing]:
        timings = []

        def compute(node: Node, *operands: Array) -> Array:
            start, result = time.perf_counter(), self._compute(node, *operands)
            last = result[-1] if node.op is Primitive.SCAN else result
            if self.backend.name != "numpy" and node.size:  # Reading a value waits for the device.
                float(last[(0,) * last.ndim])
            timings.append(Timing(Work.of([node]), time.perf_counter() - start, 1))
            return result

        self._run(self._placed(inputs), compute)
        return timings

    def _compute(self, node: Node, *operands: Array) -> Array:
        if node.op is Primitive.SCAN:
            return self._repeat(node, operands)
        return REFERENCE[node.op](self.backend, node, *operands)

    def _values(self, inputs: Sequence[Array], compute: Callable[..., Array]) -> dict[Node, Array]:
        """Return the outputs and the updates, which may be views of anything."""
        values = self._constants | dict(zip(self.graph.inputs, inputs, strict=True))
        values.update((node, node.param.storage) for node in self._reads)
        for node, finished in self._steps:
            values[node] = compute(node, *(values[operand] for operand in node.operands))
            for operand in finished:
                del values[operand]
        return values

    def _repeat(
        self, scan: Node, operands: Sequence[Array], after_step: Callable[[], None] = lambda: None
    ) -> list[Array]:
        """Run a loop, and return its results."""
        loop: Loop = scan.param
        body = self._bodies[scan]
        (carries, sequences, captured), steps = loop.parted(operands), {}
        for position in loop.positions:
            parts = (x[position, ...] for x in sequences)
            values = body._values([*carries, *parts, *captured], self._compute)  # noqa: SLF001
            after_step()
            outputs = [values[node] for node in body.graph.outputs]
            carries, steps[position] = outputs[: loop.carries], outputs[loop.carries :]
        columns = zip(*(steps[position] for position in range(loop.length)), strict=True)
        return [*carries, *map(self.backend.xp.stack, columns)]

    def _run(
        self, inputs: Sequence[Array], compute: Callable[..., Array] | None = None
    ) -> list[Array]:
        graph, backend = self.graph, self.backend
        with backend.scope():
            values = self._values(inputs, compute or self._compute)
            outputs = [backend.allocate(values[node], node.dtype) for node in graph.outputs]
            updates = [
                backend.allocate(values[node], node.dtype) if _may_alias(node) else values[node]
                for node in graph.updates.values()
            ]
            with uninterrupted(bool(updates)):
                for variable, value in zip(graph.updates, updates, strict=True):
                    variable.store(value)
        return outputs

    def _sweep(self, columns: Sequence[Array], rows: Rows) -> list[Array]:
        backend, xp = self.backend, self.backend.xp
        with backend.scope():
            local_rows = backend.asarray(rows, "int32" if rows.max() < 2**31 else "int64")
            results = []
            for step in range(len(rows)):
                batch = [
                    backend.asarray(column[rows[step]])
                    if isinstance(column, np.ndarray)
                    else xp.take(column, local_rows[step, :], axis=0)
                    for column in columns
                ]
                results.append(self._run(batch))
            return [xp.stack(outputs) for outputs in zip(*results, strict=True)]


def _may_alias(node: Node) -> bool:
    """Tell whether a node's array might share memory with an input or a Variable."""
    shares = {Primitive.IDENTITY, Primitive.STOP_GRADIENT, Primitive.PAD, *VIEWS}
    while node.op in shares or node.op in (Primitive.MAX_POOL, Primitive.SUM_POOL):
        node = node.operands[0]
    return node.op in LEAVES or node.op is Primitive.RESULT
