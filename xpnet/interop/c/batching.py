"""Running the graph of one row on many rows at a time, as C would on each."""

import math
from collections.abc import Sequence

import numpy as np

from xpnet.backends import NUMPY
from xpnet.compiler import build_program
from xpnet.compiler.simplify import RULES, Rewriter, simplify
from xpnet.graph.nodes import Graph, Node
from xpnet.graph.primitives import ELEMENTWISE, REDUCTIONS, VIEWS, Primitive, Shape
from xpnet.graph.timing import matrix_flops
from xpnet.interop.c.passes import cast
from xpnet.interop.c.quantize import PRODUCTS
from xpnet.interop.frozen import Values

_POOLS = frozenset({Primitive.MAX_POOL, Primitive.SUM_POOL})
_ALONG_AXES = VIEWS | REDUCTIONS | {Primitive.PAD, Primitive.CONCAT, Primitive.MATMUL}
_BATCH_ELEMENTS = 2**18  # In the widest array, which then stays in the cache.
_WORTH_COMPILING = 3e8  # Elements that the interpreter computes in about a second.


class RowRunner:
    """Gives a graph's outputs for any number of rows. In all it is to see about `count`."""

    def __init__(self, graph: Graph, count: int) -> None:
        graph = simplify(graph, [_in_floats])
        varying = _varying(graph)
        self._rows = min(count, max(1, _BATCH_ELEMENTS // max(1, *(x.size for x in varying))))
        if not all(_can_stack(node, varying) for node in varying):
            self._rows = 1
        jit = count * sum(node.size for node in varying) > _WORTH_COMPILING
        stacked = _Stacker(self._rows).graph(graph, varying) if self._rows > 1 else graph
        self._program = build_program(stacked, NUMPY, "auto" if jit else False)

    def __call__(self, columns: Sequence[Values]) -> list[Values]:
        """Return each output, with a flat row for each row of the inputs."""
        count, inputs = len(columns[0]), self._program.graph.inputs
        given = [
            np.ascontiguousarray(column, node.dtype).reshape(count, *node.shape[1:])
            for column, node in zip(columns, inputs, strict=True)
        ]
        batches = np.resize(np.arange(count), (-(-count // self._rows), self._rows))
        return [y.reshape(batches.size, -1)[:count] for y in self._program.sweep(given, batches)]


def work_per_row(graph: Graph) -> int:
    """Estimate a row's cost in floating-point operations, with each pass over an array."""
    return sum(matrix_flops(node) + 32 * node.size for node in _varying(graph))


def _varying(graph: Graph) -> set[Node]:
    found = set(graph.inputs)
    for node in graph.nodes():
        if not found.isdisjoint(node.operands):
            found.add(node)
    return found


def _in_floats(new: Rewriter, node: Node) -> Node | None:
    """Multiply and pool bytes as floats, which the engines can do. In float64 that is exact."""
    if node.op not in PRODUCTS | _POOLS or all(x.dtype.kind == "f" for x in node.operands):
        return None
    dtype = node.dtype if node.dtype.kind == "f" else np.dtype("float64")
    operands = [cast(new, x, dtype) for x in node.operands]
    result = new.make(node.op, operands, node.shape, dtype, node.param)
    if node.op is Primitive.CONV and node.dtype.kind != "f":  # Winograd's method is not exact.
        result = new.make(Primitive.ADD, [result, new.filled(0.5, result)], node.shape, dtype)
        result = new.make(Primitive.FLOOR, [result], node.shape, dtype)
    return cast(new, result, node.dtype)


def _can_stack(node: Node, varying: set[Node]) -> bool:
    if node.op in PRODUCTS - {Primitive.MATMUL} or node.op is Primitive.TAKE:
        first, second = (x in varying for x in node.operands)
        return not second or (node.op is Primitive.TAKE and not first)
    return node.op in ELEMENTWISE | _ALONG_AXES | _POOLS | {Primitive.INPUT}


class _Stacker(Rewriter):
    """Lays the arrays of several rows end to end along their first axis."""

    def __init__(self, rows: int) -> None:
        super().__init__(RULES)
        self._rows = rows
        self._done: dict[Node, Node] = {}

    def graph(self, graph: Graph, varying: set[Node]) -> Graph:
        for x in graph.inputs:
            self._done[x] = self.make(x.op, (), self._longer(x.shape), x.dtype, x.param)
        for node in graph.nodes():
            if node in varying and node not in self._done:
                self._done[node] = self._convert(node)
        return Graph([*map(self._stacked, graph.inputs)], [*map(self._stacked, graph.outputs)], {})

    def _convert(self, node: Node) -> Node:
        op, shape, (first, *others) = node.op, self._longer(node.shape), node.operands
        if op in ELEMENTWISE or op in _POOLS or op is Primitive.RESHAPE:
            return self.make(
                op, [*map(self._stacked, node.operands)], shape, node.dtype, node.param
            )
        if op is Primitive.TAKE and first not in self._done:
            return self.make(op, [first, self._done[others[0]]], shape, node.dtype)
        shared = op in PRODUCTS and others[0] not in self._done
        if shared and (op is not Primitive.MATMUL or len(shape) == 2):
            return self.make(op, [self._done[first], *others], shape, node.dtype, node.param)
        if op is Primitive.TAKE:
            table = self._swapped(self._apart(first))
            taken = (node.shape[0], *table.shape[1:])
            result = self._swapped(self.make(op, [table, *others], taken, node.dtype))
        else:
            operands, apart = [*map(self._apart, node.operands)], (self._rows, *node.shape)
            result = self.make(op, operands, apart, node.dtype, self._shifted(node))
        return self.view(Primitive.RESHAPE, result, shape)

    def _shifted(self, node: Node) -> object:
        """Return a node's `param` for arrays that have the rows as a new first axis."""
        if node.op in (Primitive.SLICE, Primitive.PAD):
            return range(self._rows), *node.param
        if node.op is Primitive.TRANSPOSE:
            return 0, *(axis + 1 for axis in node.param)
        if node.op in REDUCTIONS:
            return tuple(axis + 1 for axis in node.param)
        return node.param + 1 if node.op is Primitive.CONCAT else node.param

    def _longer(self, shape: Shape) -> Shape:
        return self._rows * math.prod(shape[:1]), *shape[1:]

    def _stacked(self, x: Node) -> Node:
        if x in self._done:
            return self._done[x]
        narrow = x.operands[0] if x.op is Primitive.BROADCAST else x
        if narrow.shape[:1] == (1,):
            return self.view(Primitive.BROADCAST, narrow, self._longer(x.shape))
        return self.view(Primitive.RESHAPE, self._apart(x), self._longer(x.shape))

    def _apart(self, x: Node) -> Node:
        shape = self._rows, *x.shape
        if x in self._done:
            return self.view(Primitive.RESHAPE, self._done[x], shape)
        return self.view(Primitive.BROADCAST, self.view(Primitive.RESHAPE, x, (1, *x.shape)), shape)

    def _swapped(self, x: Node) -> Node:
        order = 1, 0, *range(2, len(x.shape))
        return self.make(Primitive.TRANSPOSE, [x], tuple(x.shape[a] for a in order), x.dtype, order)
