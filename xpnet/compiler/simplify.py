"""Rewriting a graph into a smaller one that computes the same."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from xpnet.backends import NUMPY
from xpnet.graph.nodes import DType, Graph, Node
from xpnet.graph.primitives import ELEMENTWISE, VIEWS, Primitive, Shape
from xpnet.graph.reference import REFERENCE

ANY_LENGTH = 2**62
"""The length of the columns of a `gathering` graph, whose row numbers the caller has checked."""


class Rewriter:
    """Makes nodes, applying the first rule that fits and never making the same node twice."""

    def __init__(self, rules: Sequence["Rule"]) -> None:
        self._rules = rules
        self._made: dict[Hashable, Node] = {}
        self.origin = ""
        self.gradient_of: Primitive | None = None

    def make(
        self, op: Primitive, operands: Sequence[Node], shape: Shape, dtype: DType, param: Any = None
    ) -> Node:
        identity = param.tobytes() if op is Primitive.CONSTANT else param
        key = (op, tuple(operands), shape, dtype, identity)
        if key not in self._made:
            node = Node(op, tuple(operands), shape, dtype, param, self.origin)
            node.gradient_of = self.gradient_of
            self._made[key] = next(filter(None, (rule(self, node) for rule in self._rules)), node)
        return self._made[key]

    def view(self, op: Primitive, x: Node, shape: Shape) -> Node:
        return self.make(op, [x], shape, x.dtype)

    def constant(self, value: Any) -> Node:
        array = np.array(value, order="C")
        return self.make(Primitive.CONSTANT, (), array.shape, array.dtype, array)

    def filled(self, value: float, like: Node) -> Node:
        one = self.constant(np.full((1,) * len(like.shape), value, like.dtype))
        return self.view(Primitive.BROADCAST, one, like.shape)


Rule = Callable[[Rewriter, Node], Node | None]


def _narrow(node: Node) -> Node:
    return node.operands[0] if node.op is Primitive.BROADCAST else node


def _is(node: Node, value: float) -> bool:
    node = _narrow(node)
    return node.op is Primitive.CONSTANT and node.size == 1 and node.param.item() == value


def drop_empty_arrays(new: Rewriter, node: Node) -> Node | None:
    """After this rule, no kernel reads or writes an array without elements."""
    if not node.size and node.op not in (Primitive.CONSTANT, Primitive.INPUT, Primitive.READ):
        return new.constant(np.empty(node.shape, node.dtype))
    if all(operand.size for operand in node.operands):
        return None
    if node.op is Primitive.CONCAT:
        parts = [part for part in node.operands if part.size]
        return new.make(node.op, parts, node.shape, node.dtype, node.param)
    if node.op is Primitive.TAKE and node.dtype.kind == "f":
        return new.filled(math.nan, node)
    return new.filled(node.op is Primitive.PROD, node)


def drop_identities(new: Rewriter, node: Node) -> Node | None:
    if node.op in (Primitive.IDENTITY, Primitive.STOP_GRADIENT):
        return node.operands[0]
    if node.op in (Primitive.RESHAPE, Primitive.BROADCAST, Primitive.CONCAT):
        return node.operands[0] if node.operands[0].shape == node.shape else None
    if node.op in (Primitive.MULTIPLY, Primitive.DIVIDE) and _is(node.operands[1], 1):
        return node.operands[0]
    if node.op is Primitive.MULTIPLY and _is(node.operands[0], 1):
        return node.operands[1]
    return None


def merge_views(new: Rewriter, node: Node) -> Node | None:
    if node.op not in VIEWS:
        return None
    (x,) = node.operands
    if x.op is node.op and x.op in (Primitive.RESHAPE, Primitive.BROADCAST):
        return new.view(x.op, x.operands[0], node.shape)
    if x.op is node.op is Primitive.TRANSPOSE:
        order = tuple(x.param[axis] for axis in node.param)
        if order == tuple(range(len(order))):
            return x.operands[0]
        return new.make(x.op, x.operands, node.shape, node.dtype, order)
    if x.op is Primitive.BROADCAST and x.operands[0].size == 1:
        single = new.view(Primitive.RESHAPE, x.operands[0], (1,) * len(node.shape))
        return new.view(Primitive.BROADCAST, single, node.shape)
    return None


def broadcast_last(new: Rewriter, node: Node) -> Node | None:
    """Compute on the small arrays and broadcast the result."""
    if node.op not in ELEMENTWISE:
        return None
    narrow = [_narrow(operand) for operand in node.operands]
    shape = np.broadcast_shapes(*(operand.shape for operand in narrow))
    if shape == node.shape:
        return None
    operands = [new.view(Primitive.BROADCAST, operand, shape) for operand in narrow]
    return new.view(Primitive.BROADCAST, new.make(node.op, operands, shape, node.dtype), node.shape)


def fold_constants(new: Rewriter, node: Node) -> Node | None:
    foldable = node.op in ELEMENTWISE or node.op is Primitive.RESHAPE
    if not foldable or any(operand.op is not Primitive.CONSTANT for operand in node.operands):
        return None
    with NUMPY.scope():
        return new.constant(REFERENCE[node.op](NUMPY, node, *(x.param for x in node.operands)))


def mask_before_unpooling(new: Rewriter, node: Node) -> Node | None:
    """Only a window's maximum gets a gradient, so a ReLU's mask can test the pooled values."""
    if node.op is not Primitive.WHERE:
        return None
    test, masked, unpooled = node.operands
    if test.op is not Primitive.LESS_EQUAL or unpooled.op is not Primitive.UNPOOL:
        return None
    (x, limit), (dy, *argmax) = test.operands, unpooled.operands
    if not (_is(masked, 0) and _is(limit, 0) and argmax and argmax[0].operands == (x,)):
        return None
    if argmax[0].op is not Primitive.POOL_ARGMAX:
        return None
    pooled = new.make(Primitive.MAX_POOL, [x], dy.shape, x.dtype, unpooled.param)
    test = new.make(test.op, [pooled, new.filled(0, pooled)], dy.shape, test.dtype)
    dy = new.make(node.op, [test, new.filled(0, dy), dy], dy.shape, dy.dtype)
    return new.make(unpooled.op, [dy, *argmax], node.shape, node.dtype, unpooled.param)


def sum_before_unpooling(new: Rewriter, node: Node) -> Node | None:
    """Unpooling to maxima moves values within an image's channel, and so keeps their sum."""
    if node.op is not Primitive.SUM or (unpooled := node.operands[0]).op is not Primitive.UNPOOL:
        return None
    dy, *argmax = unpooled.operands
    if not argmax or math.prod(node.shape[1:-1]) > 1:
        return None
    axes = tuple(axis for axis, length in enumerate(node.shape) if length != dy.shape[axis])
    return new.make(node.op, [dy], node.shape, node.dtype, axes) if axes else None


RULES: tuple[Rule, ...] = (
    drop_empty_arrays,
    drop_identities,
    merge_views,
    broadcast_last,
    fold_constants,
    mask_before_unpooling,
    sum_before_unpooling,
)


def simplify(graph: Graph, extra_rules: Sequence[Rule] = ()) -> Graph:
    """Apply `RULES`, and a code generator's own, and merge equal nodes."""
    new = Rewriter([*RULES, *extra_rules])
    return _rebuild(graph, new, {node: node for node in graph.inputs}, graph.inputs)


def gathering(graph: Graph) -> Graph:
    """Make a graph of batches gather them itself: its inputs become whole columns, then rows."""
    new = Rewriter(())
    make_input = functools.partial(new.make, Primitive.INPUT, ())
    columns = [make_input((ANY_LENGTH, *x.shape[1:]), x.dtype, x.param) for x in graph.inputs]
    rows = make_input(graph.inputs[0].shape[:1], np.dtype("int64"), len(columns))
    batches = {
        node: new.make(Primitive.TAKE, [column, rows], node.shape, node.dtype)
        for node, column in zip(graph.inputs, columns, strict=True)
    }
    return _rebuild(graph, new, batches, [*columns, rows])


def _rebuild(graph: Graph, new: Rewriter, done: dict[Node, Node], inputs: list[Node]) -> Graph:
    for node in graph.nodes():
        if node not in done:
            new.origin, new.gradient_of = node.origin, node.gradient_of
            operands = [done[operand] for operand in node.operands]
            done[node] = new.make(node.op, operands, node.shape, node.dtype, node.param)
    updates = {variable: done[node] for variable, node in graph.updates.items()}
    return Graph(inputs, [done[node] for node in graph.outputs], updates)
