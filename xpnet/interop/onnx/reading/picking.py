"""Trying out whether an operator that picks by index gives each row only its own values.

Indices may count the rows, as in `x[arange(rows), best]`, so their shapes prove nothing. The
operator is run on its own, with made-up data that tells all elements apart. It is run twice, with
the rows in other places and among other neighbours, and each row must get the same result.
"""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from xpnet.graph import recording
from xpnet.graph.batching import unseen
from xpnet.graph.nodes import Graph, Node, ancestors
from xpnet.graph.primitives import Primitive as Op
from xpnet.graph.primitives import Shape
from xpnet.graph.row_mixing import run_on_host
from xpnet.interop.onnx.reading.tensors import check_steps

_PICKING = re.compile(r"(^|/)(gather|scatter|top_k|reverse_sequence)\w*$")


class Place(NamedTuple):
    """Where the rows are. The axis, of length `outer * rows * inner`, may hold more than them."""

    axis: int
    inner: int

    def split(self, shape: Shape, rows: int) -> Shape:
        """Return a shape of three axes for the same elements, with the rows on the second."""
        outer = math.prod(shape[: self.axis + 1]) // (rows * self.inner)
        return outer, rows, self.inner * math.prod(shape[self.axis + 1 :])


def picks(node: Node) -> bool:
    """Tell whether a node is part of an operator that picks or places by index."""
    return bool(_PICKING.search(node.origin))


def computed(graph: Graph, columns: list[Any]) -> Any:
    """Compute a graph's one output with random weights, which hide no difference."""
    check_steps(graph)
    generator = np.random.default_rng(0)
    weights = {each: generator.random(each.shape, "float32") for each in graph.variables()}
    with recording.recording(None), np.errstate(all="ignore"):
        return run_on_host(graph, weights, columns)[0]


def own_picks(result: Node, known: Mapping[Node, Place], rows: int) -> tuple[Place, Any] | None:
    """Return where the rows are in `result` and the first three of them, or `None` if they meet.

    `known` has the nodes that have been shown to keep the rows apart.
    """
    graph, starts = _cut_out(result, known)
    if any(x.op is Op.INPUT and x not in graph.inputs for x in graph.nodes()):
        return None  # The indices differ between a loop's steps, so one trial proves nothing.
    # The second run takes some rows of the first, in another order, and some new ones.
    second = np.r_[2, rows, np.random.default_rng(0).permutation(range(3, 2 * rows))[: rows - 3], 0]
    pools = [_made_up(node, 2 * rows, node.size // rows, seed) for seed, node in enumerate(starts)]

    def run(chosen: Any) -> Any:
        columns = []
        for node, pool in zip(starts, pools, strict=True):
            outer, _, inner = known[node].split(node.shape, rows)
            batch = pool[chosen].reshape(rows, outer, inner).swapaxes(0, 1)
            columns.append(batch.reshape(node.shape))
        return computed(graph, columns)

    results = run(np.arange(rows)), run(second)
    again = second < rows
    for place in places_in(result.shape, rows):
        a, b = (y.reshape(place.split(result.shape, rows)) for y in results)
        if np.array_equal(a[:, second[again]], b[:, again], equal_nan=True):
            return place, a[:, :3].copy()
    return None


def _cut_out(result: Node, known: Mapping[Node, Place]) -> tuple[Graph, list[Node]]:
    """Return a graph for `result` that starts at its data, and at the sources of its indices.

    Those are the inputs, or the floats that an earlier operator gave, so little is computed.
    """
    data = set()
    for node in ancestors([result]):
        for x in filter(known.__contains__, node.operands):
            table = node.origin == result.origin and node.op is Op.TAKE and x is node.operands[0]
            if x.op is Op.INPUT or table or (x.dtype.kind == "f" and x.origin != node.origin):
                data.add(x)
    new: dict[Node, Node] = {x: Node(Op.INPUT, (), x.shape, x.dtype, None) for x in data}
    starts: dict[Node, None] = {}
    for node in unseen(result, new):
        starts |= dict.fromkeys(x for x in node.operands if x in data)
        operands = tuple(new[x] for x in node.operands)
        new[node] = Node(node.op, operands, node.shape, node.dtype, node.param)
    return Graph([new[x] for x in starts], [new[result]], {}), list(starts)


def _made_up(node: Node, rows: int, size: int, seed: int) -> Any:
    """Draw rows of mostly small values, with some very large ones. Ids are not negative."""
    values = 4 * np.random.default_rng(seed).standard_cauchy((rows, size))
    if node.dtype.kind in "iu":
        values = np.minimum(abs(values), min(np.iinfo(node.dtype).max, 2**20))
    return values > 0 if node.dtype.kind == "b" else values.astype(node.dtype)


def places_in(shape: Shape, rows: int) -> Iterator[Place]:
    for axis, length in enumerate(shape):
        share = 0 if length % rows else length // rows
        yield from (Place(axis, inner) for inner in range(share, 0, -1) if not share % inner)
