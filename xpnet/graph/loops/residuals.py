"""Choosing which of a step's values to store for the gradient, and which to compute again.

A stored value takes memory for every step, while elementwise work is nearly free beside it. So
this is a minimum cut: the fewest bytes that separate a step's carries and products from the values
that its gradient reads. For an LSTM those are the two states and the gates before activation.
"""

import collections
import math
from collections.abc import Container, Hashable, Iterable

from xpnet.graph.nodes import Node, ancestors
from xpnet.graph.primitives import ELEMENTWISE, LEAVES, VIEWS

_CHEAP = ELEMENTWISE | VIEWS
_SOURCE, _SINK = "source", "sink"
_Capacities = dict[Hashable, dict[Hashable, float]]


def residuals(needed: Iterable[Node], carries: Container[Node]) -> list[Node]:
    """Return the values from which `needed` follow by cheap work on them and the other inputs."""
    room: _Capacities = collections.defaultdict(lambda: collections.defaultdict(float))
    nodes = ancestors(needed := list(needed))
    for node in nodes:
        room[node, "made"][node] = node.size * node.dtype.itemsize + 1  # One array beats its parts.
        if node.op in _CHEAP:
            for x in node.operands:
                room[x][node, "made"] = math.inf
        elif node in carries or node.op not in LEAVES:
            room[_SOURCE][node, "made"] = math.inf
    for node in needed:
        room[node][_SINK] = math.inf
    for start, ends in list(room.items()):
        for end in list(ends):
            room[end][start] += 0
    while _SOURCE in (towards := _ways_to_sink(room)):
        path: list[tuple[Hashable, Hashable]] = [(_SOURCE, towards[_SOURCE])]
        while (last := path[-1][1]) != _SINK:
            path.append((last, towards[last]))
        flow = min(room[start][end] for start, end in path)
        for start, end in path:
            room[start][end] -= flow
            room[end][start] += flow
    return [x for x in nodes if x in towards and (x, "made") not in towards]


def _ways_to_sink(room: _Capacities) -> dict[Hashable, Hashable]:
    """Map each vertex that still has a way to the sink to the next one on its shortest."""
    towards: dict[Hashable, Hashable] = {_SINK: _SINK}
    queue: collections.deque[Hashable] = collections.deque([_SINK])
    while queue and _SOURCE not in towards:
        for start in room[end := queue.popleft()]:
            if start not in towards and room[start][end] > 0:
                towards[start] = end
                queue.append(start)
    return towards
