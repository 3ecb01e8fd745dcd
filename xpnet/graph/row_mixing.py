"""Finding the places where one row's result may depend on the other rows of its batch.

Shapes in a graph are plain numbers. So a function is traced for two batch sizes that are primes,
by which the batch's axis is recognised wherever reshaping has taken it. A layer may happen to have
one of the two among its own sizes, but hardly both. Where that leaves a doubt, the function is run.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from xpnet.backends import NUMPY
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.nodes import Graph, Node, ancestors, with_bodies
from xpnet.graph.primitives import Primitive
from xpnet.graph.variable import Variable

_TRIAL_ROWS = (53, 59)
_PLACING = (Primitive.IOTA, Primitive.CONSTANT, Primitive.TAKE, Primitive.SCATTER_ADD)


def mixes_rows(graph_for: Callable[[int], Graph]) -> bool:
    """Tell whether a function, which `graph_for` traces for any number of rows, mixes them."""
    first, second = traces = [[*with_bodies(graph_for(rows).nodes())] for rows in _TRIAL_ROWS]

    def in_both(matches: Callable[[Node, int], bool]) -> bool:
        """Tell whether some layer has a matching node for each number of rows."""
        pairs = zip(traces, _TRIAL_ROWS, strict=True)
        a, b = ({x.origin for x in nodes if matches(x, rows)} for nodes, rows in pairs)
        return not a.isdisjoint(b)

    if in_both(_combines) or _float_constants(first) != _float_constants(second):
        return True
    moved = any(_moves_rows(node, _TRIAL_ROWS[0]) for node in first)
    suspect = in_both(_places) or moved or _constants(first) != _constants(second)
    return suspect and _others_matter(graph_for(3), graph_for(5))


def _combines(node: Node, rows: int) -> bool:
    """Tell whether a node does away with the batch's axis, pairs it with itself, or reverses it."""
    if node.op is Primitive.SCAN:
        return node.param.carries > 0 and not node.param.length % rows
    if node.op is Primitive.SLICE:
        lengths = zip(node.param, node.operands[0].shape, strict=True)
        if any(span != range(length) and not length % rows for span, length in lengths):
            return True
    if not node.size:
        return False
    if node.size % rows:
        return any(x.size and not x.size % rows for x in node.operands)
    return not node.size % rows**2


def _constants(nodes: Iterable[Node]) -> set[tuple[str, bytes]]:
    """Return the values in each layer's constants, however often each occurs."""
    return {(x.origin, np.unique(x.param).tobytes()) for x in nodes if x.op is Primitive.CONSTANT}


def _float_constants(nodes: Iterable[Node]) -> set[tuple[str, bytes]]:
    """Leave out integers that stay such, as indices do. The rest show a use of the row count."""
    return _constants(x for node in nodes if node.dtype.kind == "f" for x in node.operands)


def _places(node: Node, rows: int) -> bool:
    """Tell whether a node counts the rows or picks among them, as it may for a row's own parts."""
    picked = node.operands[0] if node.op is Primitive.TAKE else node
    return node.op in _PLACING and any(length and not length % rows for length in picked.shape)


def _moves_rows(node: Node, rows: int) -> bool:
    """Match a transpose that takes the batch's axis from the front, perhaps to reshape it away."""
    moves = node.op is Primitive.TRANSPOSE and node.param[0] != 0
    return moves and not node.operands[0].shape[0] % rows


def _others_matter(three: Graph, five: Graph) -> bool:
    """Run random rows between different neighbours, and tell whether their results differ.

    Two keep their places in the batch, and so their random draws. A third moves, and counts if
    nothing is drawn.
    """
    generator = np.random.default_rng(0)
    columns = [
        generator.random(x.shape) if x.dtype.kind == "f" else generator.integers(2, size=x.shape)
        for x in five.inputs
    ]
    values: dict[Variable, Any] = {}
    for variable in {*three.variables(), *five.variables()}:
        # Weights of 0 would hide everything. The noise is positive, as a variance must be.
        noise = np.random.default_rng(0).uniform(0, 0.01, variable.shape)
        values[variable] = variable.numpy() + noise * (variable.dtype.kind == "f")
    with np.errstate(all="ignore"):
        among_five = run_on_host(five, values, columns)
        among_three = run_on_host(three, values, [column[[4, 1, 2]] for column in columns])
        for a, b in zip(among_five, among_three, strict=True):
            first = 1 if five.updates else 0
            a, b = a[[4, 1, 2]][first:].astype(float), b[first:].astype(float)
            tolerance = 1e-4 * np.nanmax(abs(a), initial=0, where=np.isfinite(a)) + 1e-6
            if not np.allclose(a, b, 0, tolerance, equal_nan=True):
                return True
    return False


def run_on_host(graph: Graph, values: dict[Variable, Any], columns: list[Any]) -> list[Any]:
    """Interpret a graph on the host, with `values` for its Variables, which stay as they are."""
    new = {node: node for node in graph.inputs}
    for node in ancestors(graph.outputs):
        if node.op is Primitive.READ:
            value = np.asarray(values[node.param], node.dtype)
            new[node] = Node(Primitive.CONSTANT, (), node.shape, node.dtype, value)
        elif node not in new:
            operands = tuple(new[x] for x in node.operands)
            new[node] = Node(node.op, operands, node.shape, node.dtype, node.param)
    return Interpreter(Graph(graph.inputs, [new[y] for y in graph.outputs], {}), NUMPY)(*columns)
