"""Running a graph to find the operation that made one of its outputs NaN or infinite."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xpnet.backends import Array, Backend, to_numpy
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.nodes import Graph, Node
from xpnet.graph.primitives import ELEMENTWISE, LEAVES, VIEWS, Primitive


class Fault(NamedTuple):
    """A node, one of its bad elements, and the operands' elements that it came from.

    For an operation that is not elementwise, those are each operand's largest.
    """

    node: Node
    value: float
    operands: list[float]
    demand: str | None = None
    """What is needed of the data, if the node is NaN only to say that this is not so."""


def first_fault(
    graph: Graph, backend: Backend, inputs: Sequence[Array], demands: Mapping[Node, str]
) -> Fault | None:
    """Return the cause of the first output that is not finite. No Variable changes."""
    # An engine may rewrite the graph, and only outputs can then be found again.
    demanding, count = [node for node in graph.nodes() if node in demands], len(graph.outputs)
    tracker = _Tracker(Graph(graph.inputs, [*graph.outputs, *demanding], {}), backend)
    tracker(*inputs)
    outputs = tracker.graph.outputs
    said = dict(zip(outputs[count:], map(demands.get, demanding), strict=True))
    fault = next(filter(None, map(tracker.faults.get, outputs[:count])), None)
    return fault and fault._replace(demand=said.get(fault.node))


class _Tracker(Interpreter):
    """Hands each fault on to the results that it spoils. A masked one spoils nothing."""

    def __init__(self, graph: Graph, backend: Backend) -> None:
        self.faults: dict[Node, Fault | None] = {}
        self._of_results: dict[Node, list[Fault | None]] = {}
        super().__init__(graph, backend)

    def _track(self, scan: Node, operands: Sequence[Array]) -> list[Array]:
        """Hand faults into a loop, and from step to step. A stack has its earliest."""
        body, carries = self._bodies[scan].graph, scan.param.carries
        self.faults.update(zip(body.inputs, map(self.faults.get, scan.operands), strict=True))
        found = self._of_results[scan] = [None for _ in body.outputs]

        def after_step() -> None:
            for number, fault in enumerate(map(self.faults.get, body.outputs)):
                found[number] = fault if number < carries else found[number] or fault
            self.faults.update(zip(body.inputs[:carries], found, strict=False))

        return self._repeat(scan, operands, after_step)

    def _compute(self, node: Node, *operands: Array) -> Array:
        if node.op is Primitive.SCAN:
            return self._track(node, operands)
        result, xp = super()._compute(node, *operands), self.backend.xp
        self.faults.pop(node, None)  # That of a loop's earlier step.
        if node.dtype.kind != "f" or node.op in LEAVES or bool(xp.all(xp.isfinite(result))):
            return result
        if node.op is Primitive.RESULT:
            self.faults[node] = self._of_results[node.operands[0]][node.param]
            return result
        values, sources = to_numpy(result), list(node.operands)
        # NaN is never meant, as the infinity in a mask may be.
        bad = np.isnan(values) if np.isnan(values).any() else np.isinf(values)
        at = np.unravel_index(bad.argmax(), bad.shape)
        if node.op in ELEMENTWISE:
            given = [float(to_numpy(x)[at]) for x in operands]
        else:
            given = [float(np.max(abs(to_numpy(x).astype(float)), initial=0)) for x in operands]
        if node.op is Primitive.WHERE:
            sources, given = ([each[1 if given[0] else 2]] for each in (sources, given))  # type: ignore[assignment]
        spoiled = (x for x, value in zip(sources, given, strict=True) if not np.isfinite(value))
        if inherited := next(filter(None, map(self.faults.get, spoiled)), None):
            self.faults[node] = inherited
        elif node.op not in (*VIEWS, Primitive.WHERE) and (
            np.isnan(values[at]) or np.isfinite(given).all()
        ):
            self.faults[node] = Fault(node, float(values[at]), given)
        return result
