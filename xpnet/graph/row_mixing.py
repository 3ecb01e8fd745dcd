"""Finding the places where one row's result may depend on the other rows of its batch.

Shapes in a graph are plain numbers. So a function is traced for two batch sizes that are primes,
by which the batch's axis is recognised wherever reshaping has taken it. A layer may happen to have
one of the two among its own sizes, but hardly both.
"""

import collections
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from xpnet.graph.nodes import Graph, Node
from xpnet.graph.primitives import Primitive

TRIAL_ROWS = (53, 59)
_PLACING = (Primitive.IOTA, Primitive.CONSTANT, Primitive.TAKE, Primitive.SCATTER_ADD)


class Mixing(NamedTuple):
    """The origins of the nodes at fault, for each way in which the batch can matter."""

    combining: set[str]
    counting: set[str]
    """These use the number of rows as a number."""
    placing: set[str]
    """These count or pick rows, which is harmless if each row only gets its own parts."""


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
