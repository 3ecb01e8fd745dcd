"""Tracing a batch whose arrays have room for more rows than it has.

Tracers show the real number of rows, as a symbolic number. Their nodes have the *capacity* in its
place. Along such an axis the real elements always come first, and are what they would be without
padding. The rest may hold anything, even NaN, so whatever sums over that axis is masked first.
An operation that cannot keep to this, such as a slice of the rows, raises `NeedsConcrete`.
"""

import itertools
import math
from collections.abc import Container, Iterable, Sequence
from typing import Any

from xpnet.graph.creation import arange, asarray
from xpnet.graph.elementwise import where
from xpnet.graph.nodes import Graph, Node, neutral
from xpnet.graph.primitives import ELEMENTWISE, LEAVES, REDUCTIONS, VIEWS, Primitive, Shape
from xpnet.graph.shaping import reshape
from xpnet.graph.symbolic import NeedsConcrete, rows_in
from xpnet.graph.timing import matrix_flops
from xpnet.graph.tracer import Tracer

# A loop's body has been checked and masked already.
_AS_THEY_ARE = LEAVES | {Primitive.TRANSPOSE, Primitive.SCAN, Primitive.RESULT}
_PER_IMAGE = {
    *(Primitive.CONV, Primitive.CONV_INPUT_GRAD, Primitive.UNPOOL),
    *(Primitive.MAX_POOL, Primitive.SUM_POOL, Primitive.POOL_ARGMAX),
}


class Padding:
    """Checks and masks the operations of one trace, whose batch has room for `capacity` rows."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._real: dict[int, Tracer] = {}
        self._masked: dict[tuple[Node, int, float], Tracer] = {}

    def room(self, shape: Iterable[int]) -> Shape:
        """Return the shape that a node has."""
        return tuple(rows_in(length) * self.capacity or length for length in shape)

    def operands(
        self, op: Primitive, xs: Sequence[Tracer], shape: Shape, param: Any
    ) -> list[Tracer]:
        """Return what an operation must be given, so that padding does not reach its result."""
        result, axes = _padded_axes(shape), [_padded_axes(x.shape) for x in xs]
        if not (result or any(axes)) or op in _AS_THEY_ARE:
            return list(xs)
        if op in REDUCTIONS:
            return [self._mask(xs[0], param, neutral(Node(op, (), (), xs[0].dtype)))]
        if op is Primitive.MATMUL:
            _require(rows_in(xs[0].shape[-1]) == rows_in(xs[1].shape[-2]))
            return [self._mask(xs[0], [len(shape) - 1]), self._mask(xs[1], [len(shape) - 2])]
        if op is Primitive.CONV_KERNEL_GRAD:
            _require(axes[0] == axes[1] and [*axes[0]] == [0] and not result)
            return [self._mask(x, [0]) for x in xs]
        if op is Primitive.TAKE and 0 in axes[0]:
            return [xs[0], where(xs[1] < xs[0].shape[0], xs[1], -1)]
        if op is Primitive.SCATTER_ADD:
            return [xs[0], self._mask(xs[1], [0], -1)]
        if op in _PER_IMAGE:
            _require([*result] == [0] and axes[0] == result and axes[-1] in ({}, result))
        elif op is Primitive.RESHAPE:
            _require(_before_each(xs[0].shape) == _before_each(shape))
        elif op in (Primitive.SLICE, Primitive.PAD):
            _require(
                axes[0] == result and all(param[a] == range(xs[0].node.shape[a]) for a in result)
            )
        elif op in ELEMENTWISE or op is Primitive.CONCAT:
            _require(all(each == result for each in axes) and param not in result)
        else:
            _require(op in (Primitive.BROADCAST, Primitive.TAKE))
        return list(xs)

    def _mask(self, x: Tracer, axes: Iterable[int], fill: float = 0) -> Tracer:
        for axis in axes:
            if multiple := rows_in(length := x.shape[axis]):
                if multiple not in self._real:
                    self._real[multiple] = arange(length) < asarray(length)
                if (key := (x.node, axis, fill)) not in self._masked:
                    real = reshape(self._real[multiple], (length, *[1] * (x.ndim - axis - 1)))
                    self._masked[key] = where(real, x, asarray(fill, dtype=x.dtype))
                x = self._masked[key]
        return x


def _require(condition: bool) -> None:
    if not condition:
        raise NeedsConcrete


def _padded_axes(shape: Shape) -> dict[int, int]:
    return {axis: multiple for axis, length in enumerate(shape) if (multiple := rows_in(length))}


def _before_each(shape: Shape) -> list[int]:
    """Count the elements before each padded axis. If a reshape keeps them, real rows stay first."""
    ends = itertools.pairwise([-1, *_padded_axes(shape)])
    counts = [math.prod(shape[last + 1 : axis]) for last, axis in ends]
    # With several padded axes, even joining one with its neighbour would leave gaps.
    return counts if len(counts) < 2 else [*counts, *_padded_axes(shape).values()]


def padded_cycles(graph: Graph, padded: Container[Node]) -> float:
    """Estimate the work on the `padded` nodes, and of copying inputs to pad them."""
    return sum(
        matrix_flops(node) / 32 + node.size / (1 if node.op is Primitive.INPUT else 16)
        for node in graph.nodes()
        if node.op not in VIEWS and any(each in padded for each in (node, *node.operands))
    )
