"""Running the graph of one row on many rows at a time, as C would on each."""

from collections.abc import Sequence

import numpy as np

from xpnet.backends import NUMPY
from xpnet.compiler import build_program
from xpnet.compiler.simplify import Rewriter, simplify
from xpnet.graph.batching import batched
from xpnet.graph.nodes import Graph, Node
from xpnet.graph.primitives import Primitive
from xpnet.graph.timing import matrix_flops
from xpnet.interop.c.passes import cast
from xpnet.interop.c.quantize import PRODUCTS
from xpnet.interop.frozen import Values

_POOLS = frozenset({Primitive.MAX_POOL, Primitive.SUM_POOL})
_BATCH_ELEMENTS = 2**18  # In the widest array, which then stays in the cache.
_WORTH_COMPILING = 3e8  # Elements that the interpreter computes in about a second.


class RowRunner:
    """Gives a graph's outputs for any number of rows. In all it is to see about `count`."""

    def __init__(self, graph: Graph, count: int) -> None:
        graph = simplify(graph, [_in_floats])
        varying = _varying(graph)
        self._rows = min(count, max(1, _BATCH_ELEMENTS // max(1, *(x.size for x in varying))))
        jit = count * sum(node.size for node in varying) > _WORTH_COMPILING
        stacked = simplify(batched(graph, self._rows)) if self._rows > 1 else graph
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
