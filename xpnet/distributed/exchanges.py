"""Packing a graph's sums over the ranks into as few exchanges as their order allows."""

import collections
from collections.abc import Sequence
from typing import Any

from xpnet.graph import namespace, recording
from xpnet.graph.batching import tracer_of
from xpnet.graph.nodes import DType, Graph, Node
from xpnet.graph.primitives import Primitive
from xpnet.graph.tracer import Tracer, emit

xp: Any = namespace


def packed(graph: Graph) -> Graph:
    """Give one buffer to the ALL_REDUCE nodes of a dtype that wait for equally many others."""
    nodes, depths = graph.nodes(), dict[Node, int]()
    groups: dict[tuple[int, DType], list[Node]] = collections.defaultdict(list)
    for node in nodes:
        depths[node] = max(map(depths.__getitem__, node.operands), default=0)
        if node.op is Primitive.ALL_REDUCE:
            depths[node] += 1
            groups[depths[node], node.dtype].append(node)
    new: dict[Node, Tracer] = {}
    with recording.recording(recording.Recording()):
        pending = nodes[::-1]
        while pending:
            if (node := pending[-1]) in new:
                pending.pop()
                continue
            is_sum = node.op is Primitive.ALL_REDUCE
            group = groups[depths[node], node.dtype] if is_sum else [node]
            operands = [x for member in group for x in member.operands]
            if missing := [x for x in operands if x not in new]:
                pending += reversed(missing)
                continue
            arrays = [new[x] for x in operands]
            with recording.origin(node.origin, node.gradient_of):
                if is_sum:
                    new.update(zip(group, _summed(arrays, node.param), strict=True))
                elif arrays:
                    new[node] = emit(node.op, arrays, node.shape, node.dtype, node.param)
                else:
                    new[node] = tracer_of(node)
    updates = {variable: new[node].node for variable, node in graph.updates.items()}
    return Graph(graph.inputs, [new[node].node for node in graph.outputs], updates)


def _summed(arrays: Sequence[Tracer], ranks: Any) -> list[Tracer]:
    flat = xp.concat([xp.reshape(x, (-1,)) for x in arrays])
    total, start, sums = emit(Primitive.ALL_REDUCE, [flat], flat.shape, flat.dtype, ranks), 0, []
    for x in arrays:
        sums.append(xp.reshape(total[start : start + x.size], x.shape))
        start += x.size
    return sums
