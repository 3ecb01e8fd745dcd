"""Finding the places where one row's result may depend on the other rows of its batch.

Shapes in a graph are plain numbers. So a function is traced for two batch sizes that are primes,
by which the batch's axis is recognised wherever reshaping has taken it. A layer may happen to have
one of the two among its own sizes, but hardly both. Where that leaves a doubt, the function is run.
"""

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnet.backends import NUMPY
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.nodes import Graph, Node, ancestors
from xpnet.graph.primitives import Primitive
from xpnet.graph.variable import Variable

TRIAL_ROWS = (53, 59)
_PLACING = (Primitive.IOTA, Primitive.CONSTANT, Primitive.TAKE, Primitive.SCATTER_ADD)


class Mixing(NamedTuple):
    """The origins of the nodes at fault, for each way in which the batch can matter."""

    combining: set[str]
    counting: set[str]
    """These use the number of rows as a number."""
    placing: set[str]
    """These count or pick rows, which is harmless if each row only gets its own parts."""


def mixes_rows(graph_for: Callable[[int], Graph]) -> bool:
    """Tell whether a function, which `graph_for` traces for any number of rows, mixes them."""
    graphs = list(map(graph_for, TRIAL_ROWS))
    found = find_mixing(graphs)
    if found.combining or found.counting:
        return True
    moved = any(_moves_rows(node, TRIAL_ROWS[0]) for node in graphs[0].nodes())
    suspect = found.placing or moved or constants_differ(*graphs)
    return bool(suspect) and others_matter(graph_for(3), graph_for(5))


def find_mixing(graphs: Sequence[Graph]) -> Mixing:
    """Compare the graphs of one function for each of `TRIAL_ROWS`."""
    traces = [(graph.nodes(), rows) for graph, rows in zip(graphs, TRIAL_ROWS, strict=True)]
    combining = [{n.origin for n in nodes if _combines(n, rows)} for nodes, rows in traces]
    placing = [{n.origin for n in nodes if _places(n, rows)} for nodes, rows in traces]
    first, second = (constants_by_origin(nodes) for nodes, _ in traces)
    counting = {origin for origin in first | second if first[origin] != second[origin]}
    return Mixing(set.intersection(*combining), counting, set.intersection(*placing))


def _combines(node: Node, rows: int) -> bool:
    """Tell whether a node does away with the batch's axis, pairs it with itself, or reverses it."""
    if node.op is Primitive.SLICE:
        lengths = zip(node.param, node.operands[0].shape, strict=True)
        if any(span != range(length) and not length % rows for span, length in lengths):
            return True
    if not node.size:
        return False
    if node.size % rows:
        return any(x.size and not x.size % rows for x in node.operands)
    return not node.size % rows**2


def constants_by_origin(nodes: Iterable[Node]) -> dict[str, set[bytes]]:
    """Return each layer's constants, apart from integers that stay such, as indices do."""
    found = collections.defaultdict(set)
    for node in nodes:
        for operand in node.operands if node.dtype.kind == "f" else ():
            if operand.op is Primitive.CONSTANT:
                found[operand.origin].add(np.unique(operand.param).tobytes())
    return found


def _places(node: Node, rows: int) -> bool:
    """Tell whether a node counts the rows or picks among them, as it may for a row's own parts."""
    picked = node.operands[0] if node.op is Primitive.TAKE else node
    return node.op in _PLACING and any(length and not length % rows for length in picked.shape)


def _moves_rows(node: Node, rows: int) -> bool:
    """Match a transpose that takes the batch's axis from the front, perhaps to reshape it away."""
    moves = node.op is Primitive.TRANSPOSE and node.param[0] != 0
    return moves and not node.operands[0].shape[0] % rows


def constants_differ(first: Graph, second: Graph) -> bool:
    """Tell whether the values in the constants of two graphs differ, however often each occurs."""

    def values(graph: Graph) -> set[bytes]:
        return {np.unique(x.param).tobytes() for x in graph.nodes() if x.op is Primitive.CONSTANT}

    return values(first) != values(second)


def others_matter(three: Graph, five: Graph) -> bool:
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
