"""Running a graph to find the operation that made one of its outputs NaN or infinite."""

from collections.abc import Sequence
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


def first_fault(graph: Graph, backend: Backend, inputs: Sequence[Array]) -> Fault | None:
    """Return the cause of the first output that is not finite. No Variable changes."""
    tracker = _Tracker(Graph(graph.inputs, graph.outputs, {}), backend)
    tracker(*inputs)
    return next(filter(None, map(tracker.faults.get, tracker.graph.outputs)), None)


class _Tracker(Interpreter):
    """Hands each fault on to the results that it spoils. A masked one spoils nothing."""

    def __init__(self, graph: Graph, backend: Backend) -> None:
        self.faults: dict[Node, Fault] = {}
        self._made: dict[Node, Fault] = {}  # Each node's first, as a loop's run many times.
        super().__init__(graph, backend)

    def _compute(self, node: Node, *operands: Array) -> Array:
        result, xp = super()._compute(node, *operands), self.backend.xp
        if node.dtype.kind != "f" or node.op in LEAVES or bool(xp.all(xp.isfinite(result))):
            return result
        if node.op is Primitive.RESULT:
            if fault := self._of_loop(node.operands[0]):
                self.faults[node] = fault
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
            self._made.setdefault(node, self.faults[node])
        return result

    def _of_loop(self, scan: Node) -> Fault | None:
        """Return a fault that a loop was given, or else the first that one of its steps made."""
        body = set(scan.param.body.nodes())
        inner = (self._of_loop(x) for x in body if x.op is Primitive.SCAN)
        made = (fault for node, fault in self._made.items() if node in body)
        return next(filter(None, (*map(self.faults.get, scan.operands), *made, *inner)), None)
