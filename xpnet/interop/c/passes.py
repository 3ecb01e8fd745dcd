"""Rewrites that prepare a frozen graph for C."""

from typing import Any

import numpy as np

from xpnet.backends import NUMPY
from xpnet.compiler.simplify import RULES, Rewriter
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.nodes import DType, Graph, Node
from xpnet.graph.primitives import ELEMENTWISE, Primitive, Shape
from xpnet.interop.frozen import Values, constant_value

FLOAT32 = np.dtype("float32")


def prepared(graph: Graph, input_dtype: DType) -> Graph:
    """Return the graph with inputs of one dtype and float32 outputs."""
    new = Rewriter([*RULES, _fold, _merge_transposes, _views_last])
    inputs = [new.make(x.op, (), x.shape, input_dtype, x.param) for x in graph.inputs]
    done = {old: cast(new, x, old.dtype) for old, x in zip(graph.inputs, inputs, strict=True)}
    for node in graph.nodes():
        if node not in done:
            new.origin = node.origin
            operands = [done[operand] for operand in node.operands]
            done[node] = new.make(node.op, operands, node.shape, node.dtype, node.param)
    return Graph(inputs, [cast(new, done[node], FLOAT32) for node in graph.outputs], {})


def cast(new: Rewriter, x: Node, dtype: Any) -> Node:
    return x if x.dtype == dtype else new.make(Primitive.CAST, [x], x.shape, np.dtype(dtype))


def spread(new: Rewriter, values: Any, shape: Shape) -> Node:
    """Make a constant of this shape, storing it once along each axis on which it repeats."""
    return new.view(Primitive.BROADCAST, new.constant(_compact(values, shape)), shape)


def _compact(values: Any, shape: Shape) -> Values:
    compact = np.broadcast_to(values, shape)
    for axis in range(len(shape)):
        first = compact[(slice(None),) * axis + (slice(1),)]
        compact = first if (compact == first).all() else compact
    return compact


def _fold(new: Rewriter, node: Node) -> Node | None:
    if (
        node.operands
        and node.op is not Primitive.SCAN
        and constant_value(node) is None
        and all(constant_value(x) is not None for x in node.operands)
    ):
        return spread(new, Interpreter(Graph([], [node], {}), NUMPY)()[0], node.shape)
    return None


def _merge_transposes(new: Rewriter, node: Node) -> Node | None:
    if node.op is not Primitive.TRANSPOSE:
        return None
    (x,) = node.operands
    if list(node.param) == sorted(node.param):
        return x
    if x.op is not Primitive.TRANSPOSE:
        return None
    order = tuple(x.param[axis] for axis in node.param)
    return new.make(node.op, x.operands, node.shape, node.dtype, order)


def _views_last(new: Rewriter, node: Node) -> Node | None:
    """Compute first and rearrange afterwards, so that a bias stays next to its product."""
    views = [x for x in node.operands if constant_value(x) is None]
    if node.op not in ELEMENTWISE or not views:
        return None
    kinds = {(x.op, x.param, x.operands[0].shape) if _rearranges(x) else None for x in views}
    if len(kinds) > 1 or (kind := kinds.pop()) is None:
        return None
    (op, order, shape), operands = kind, []
    for x in node.operands:
        if (values := constant_value(x)) is None:
            operands.append(x.operands[0])
            continue
        full = np.broadcast_to(values, node.shape)
        before = full.reshape(shape) if order is None else full.transpose(np.argsort(order))
        if _compact(before, shape).size > values.size:
            return None
        operands.append(spread(new, before, shape))
    return new.make(
        op, [new.make(node.op, operands, shape, node.dtype)], node.shape, node.dtype, order
    )


def _rearranges(node: Node) -> bool:
    return node.op in (Primitive.RESHAPE, Primitive.TRANSPOSE)
