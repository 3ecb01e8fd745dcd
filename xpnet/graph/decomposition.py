"""Replacing the nodes that an engine cannot take as they are with several that it can."""

import dataclasses
import math
from collections.abc import Callable

from xpnet.backends import Array
from xpnet.errors import TraceError
from xpnet.graph import groups, namespace, recording
from xpnet.graph.creation import astype
from xpnet.graph.long_sums import DEEPEST_PRODUCT, LONGEST_RUN, blocked_product
from xpnet.graph.nodes import Graph, Node
from xpnet.graph.primitives import Primitive, count_taps
from xpnet.graph.tracer import Tracer, emit

Decomposition = Callable[..., Array]
"""Takes a node and a tracer for each of its operands, and records what replaces it."""


def decomposition_of(node: Node, keep_channelwise: bool = False) -> Decomposition | None:
    """Return what must replace a node, if anything."""
    if node.op is Primitive.SCAN:
        if (body := decomposed(node.param.body, keep_channelwise)) is node.param.body:
            return None
        loop = dataclasses.replace(node.param, body=body)
        return lambda node, *operands: emit(node.op, operands, (), node.dtype, loop)
    if groups.count_groups(node) > 1:
        return None if keep_channelwise and groups.is_channelwise(node) else groups.ungrouped
    if node.op is Primitive.MATMUL and node.operands[0].shape[-1] > DEEPEST_PRODUCT:
        return lambda node, left, right: blocked_product(namespace, left, right)
    if node.dtype == "float32" and _pooled_terms(node) > LONGEST_RUN:
        return _in_float64
    return None


def decomposed(graph: Graph, keep_channelwise: bool = False) -> Graph:
    """Return a graph that computes the same with no grouped convolution and no overlong sum."""
    nodes = graph.nodes()
    if {node for node in nodes if node.op is Primitive.INPUT} - {*graph.inputs}:
        raise TraceError(
            "An array from within a step of scan or vectorized_map was used outside that step, or "
            "by NumPy. Return it from the step, instead of keeping it in an attribute or a list."
        )
    found = {node: each for node in nodes if (each := decomposition_of(node, keep_channelwise))}
    if not found:
        return graph
    state = recording.Recording()
    new: dict[Node, Tracer] = {}
    with recording.recording(state):
        for node in nodes:
            state.origin, state.gradient_of = node.origin, node.gradient_of
            operands = [new[operand] for operand in node.operands]
            if node in found:
                new[node] = found[node](node, *operands)
            elif operands:
                new[node] = emit(node.op, operands, node.shape, node.dtype, node.param)
            else:
                new[node] = Tracer(node, state)
    updates = {variable: new[node].node for variable, node in graph.updates.items()}
    return Graph(graph.inputs, [new[node].node for node in graph.outputs], updates)


def _pooled_terms(node: Node) -> int:
    """Count the values that pooling, or its gradient, adds up for one result."""
    if node.op is Primitive.UNPOOL:
        return math.prod(math.ceil(window.size / window.stride) for window in node.param)
    return count_taps(node.param) if node.op is Primitive.SUM_POOL else 0


def _in_float64(node: Node, x: Array, *indices: Array) -> Array:
    operands = [astype(x, "float64"), *indices]
    return astype(emit(node.op, operands, node.shape, "float64", node.param), node.dtype)
