"""Split-K: keeping each half of a trained matrix with the same cores throughout a step.

A matrix's update, and its product in the backward pass, are divided among threads by its rows. If
the forward product were divided by columns, half of the matrix would move between cores twice in
every step. With a small batch that takes longer than the arithmetic.
"""

from collections.abc import Container

from xpnet.compiler.simplify import Rewriter
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Primitive
from xpnet.graph.variable import Variable

_LEAST_ELEMENTS = 2**16  # In the matrix, and at most in the result.
_LEAST_WORK = 2**21  # Multiply-adds. Smaller steps run on one thread.
_DEPTH_PER_ROW = 3  # With more rows, the partial results are as much to move as the matrix.


def halve_depth(trained: Container[Variable], new: Rewriter, node: Node) -> Node | None:
    """Multiply by the upper and the lower half of a trained matrix apart, and add the results."""
    if node.op is not Primitive.MATMUL or len(node.shape) != 2:
        return None
    (a, b), (rows, columns), dtype = node.operands, node.shape, node.dtype
    if b.op is not Primitive.READ or b.param not in trained or b.size < _LEAST_ELEMENTS:
        return None
    depth = b.shape[0]
    if depth < _DEPTH_PER_ROW * rows or node.size > _LEAST_ELEMENTS or rows * b.size < _LEAST_WORK:
        return None

    def part(x: Node, axis: int, span: range) -> Node:
        spans = tuple(span if n == axis else range(length) for n, length in enumerate(x.shape))
        return new.make(Primitive.SLICE, [x], tuple(map(len, spans)), dtype, spans)

    half = depth // 2
    left = new.view(Primitive.RESHAPE, part(a, 1, range(2 * half)), (rows, 2, half))
    left = new.make(Primitive.TRANSPOSE, [left], (2, rows, half), dtype, (1, 0, 2))
    right = new.view(Primitive.RESHAPE, part(b, 0, range(2 * half)), (2, half, columns))
    both = new.make(node.op, [left, right], (2, rows, columns), dtype)
    terms = [
        new.view(Primitive.RESHAPE, part(both, 0, range(n, n + 1)), node.shape) for n in (0, 1)
    ]
    total = new.make(Primitive.ADD, terms, node.shape, dtype)
    if depth % 2 == 0:
        return total
    last = (part(x, axis, range(depth - 1, depth)) for x, axis in ((a, 1), (b, 0)))
    factors = [new.view(Primitive.BROADCAST, x, node.shape) for x in last]
    product = new.make(Primitive.MULTIPLY, factors, node.shape, dtype)
    return new.make(Primitive.ADD, [total, product], node.shape, dtype)
