"""Rewriting a float graph into one that computes in integers.

The rules, none of which knows about layers:

1. A product with constant weights takes bytes, with a scale for each output channel.
2. Constant factors and shifts, ReLU and sums join the one rounding that follows the product.
3. Pooling, views, padding, joining and the product of two arrays work on bytes.
4. Any other function of one number is a table.
5. The rest stays in floats, as does what comes before the first product or after the last.
"""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from xpnet.compiler.simplify import drop_identities, merge_views
from xpnet.graph.groups import count_groups
from xpnet.graph.nodes import Graph, Node, ancestors
from xpnet.graph.primitives import ELEMENTWISE, VIEWS, Primitive, count_taps
from xpnet.interop.c.fixed_point import Arithmetic, Fixed, Grid, Term, rounded_weights
from xpnet.interop.c.lookup_tables import apply_lookup_table, function_between
from xpnet.interop.c.passes import cast
from xpnet.interop.frozen import constant_value

PRODUCTS = frozenset({Primitive.MATMUL, Primitive.CONV, Primitive.CONV_INPUT_GRAD})
_KEEP_GRID = VIEWS | {Primitive.PAD, Primitive.MAX_POOL}
_FINE = 2**22  # Steps in a value that is only scaled or added before it is rounded again.
_INT32 = np.dtype("int32")

Ranges = Mapping[Node, tuple[float, float]]


def quantized(graph: Graph, ranges: Ranges) -> tuple[Graph, tuple[str, ...]]:
    """Return the integer graph, and the layers in it that rule 5 leaves in floats midway."""
    nodes = graph.nodes()
    products = [node for node in nodes if node.op in PRODUCTS]
    inner, quantizer = set(ancestors(products)), _Quantizer(ranges)
    late: set[Node] = set()
    for node in nodes:
        quantizer.visit(node, node in inner)
        if node.op in PRODUCTS or not late.isdisjoint(node.operands):
            late.add(node)
    if not quantizer.fixed:
        raise ValueError(
            "The model has no product with constant weights, as in Dense or Conv2D, so there is "
            "nothing to quantize. Leave quantize out."
        )
    inputs = [quantizer.floats.get(node, node) for node in graph.inputs]
    result = Graph(inputs, [quantizer.real(node) for node in graph.outputs], {})
    live = set(result.nodes())
    left = [n for n in nodes if n in late and n in inner and quantizer.floats.get(n) in live]
    return result, tuple(dict.fromkeys(n.origin for n in left if n.op not in VIEWS))


class _Quantizer:
    """Offers each value in every form that it can take. The graph keeps only those used."""

    def __init__(self, ranges: Ranges) -> None:
        self._ranges, self._new = ranges, Arithmetic([drop_identities, merge_views])
        self.floats: dict[Node, Node] = {}
        self.fixed: dict[Node, Fixed] = {}
        self._rounded: dict[Node, Fixed] = {}  # Floats that a product has needed as bytes.
        self._sources: dict[Node, Node] = {}  # The fixed node that a node is a function of.

    def visit(self, node: Node, inner: bool) -> None:
        self._new.origin = node.origin
        operands = [self.real(x) for x in node.operands]
        if inner and (source := self._source(node)):
            self._sources[node] = source
        if inner and node in self._ranges and (value := self._convert(node)):
            self.fixed[node] = value
        else:
            made = self._new.make(node.op, operands, node.shape, node.dtype, node.param)
            self.floats[node] = made

    def real(self, node: Node) -> Node:
        return self.floats.get(node) or self._new.real(self.fixed[node], node.dtype)

    def _source(self, node: Node) -> Node | None:
        if node.op not in ELEMENTWISE:
            return None
        varying = [
            x for x in node.operands if (values := constant_value(x)) is None or values.size > 1
        ]
        sources = {self._sources.get(x, x) for x in varying}
        return source if len(sources) == 1 and (source := sources.pop()) in self.fixed else None

    def _convert(self, node: Node) -> Fixed | None:
        if node.op in PRODUCTS:
            return self._product(node)
        arrays = [x for x in node.operands if constant_value(x) is None]
        integer = [x in self.fixed or (x in self._sources and x in self._ranges) for x in arrays]
        if not any(integer) or any(x not in self._ranges for x in node.operands):
            return None
        if node.op is Primitive.CONCAT:
            grid = Grid.covering(*self._ranges[node])
            parts = [self._on_grid(x, grid).node for x in node.operands]
            return Fixed.on(
                grid, self._new.make(node.op, parts, node.shape, grid.dtype, node.param)
            )
        if node.op not in ELEMENTWISE:
            return self._moved(node, arrays[0])
        if node in self._sources and not all(x in self.fixed for x in arrays):
            return None  # It goes into the same table as its operands.
        return self._arithmetic(node, arrays) if all(integer) else None

    def _product(self, node: Node) -> Fixed | None:
        side = 0 if node.op is Primitive.MATMUL and constant_value(node.operands[1]) is None else 1
        x, weights = node.operands[1 - side], constant_value(node.operands[side])
        if weights is None:
            return None
        full, rank = np.broadcast_to(weights, node.operands[side].shape), weights.ndim
        out = rank - (1 if node.op is Primitive.CONV else 2)
        summed = tuple(axis for axis in range(rank) if axis != out)
        summed = (rank - 1 - side,) if node.op is Primitive.MATMUL else summed
        steps = np.abs(weights.astype(float)).max(axis=summed, keepdims=True) / 127
        whole = rounded_weights(weights / np.where(steps, steps, 1), summed)
        value = self._bytes(x).terms[0]
        sums = np.abs(np.broadcast_to(whole, full.shape)).sum(axis=summed, dtype="int64")
        peak = value.peak * float(sums.max())
        if peak >= 2**31:
            return None
        if node.op is Primitive.CONV_INPUT_GRAD:
            steps = np.tile(np.broadcast_to(steps.ravel(), full.shape[out]), count_groups(node))
        operands = [value.node]
        operands.insert(
            side, self._new.view(Primitive.BROADCAST, self._new.constant(whole), full.shape)
        )
        total = self._new.make(node.op, operands, node.shape, _INT32, node.param)
        return Fixed((Term(total, steps * value.scale, peak),))

    def _moved(self, node: Node, x: Node) -> Fixed | None:
        """Convert a view or a pool. Reducing the channels, as to normalize, is not pooling."""
        pools = node.op in (Primitive.SUM, Primitive.MAX) and len(x.shape) - 1 not in node.param
        if node.op in _KEEP_GRID or (pools and node.op is Primitive.MAX):
            value = self._bytes(x)
            moved = self._new.make(node.op, [value.node], node.shape, value.node.dtype, node.param)
            return dataclasses.replace(value, terms=(value.terms[0]._replace(node=moved),))
        if not pools and node.op is not Primitive.SUM_POOL:
            return None
        count = math.prod(x.shape[a] for a in node.param) if pools else count_taps(node.param)
        term = self._bytes(x).terms[0]
        operand = cast(self._new, term.node, _INT32) if pools else term.node
        total = self._new.make(node.op, [operand], node.shape, _INT32, node.param)
        peak = term.peak * count
        return Fixed((Term(total, term.scale, peak),)) if peak < 2**31 else None

    def _arithmetic(self, node: Node, arrays: list[Node]) -> Fixed | None:
        if node.op is Primitive.RELU:
            value = self._unrectified(arrays[0])
            return dataclasses.replace(value, rectified=True, grid=None)
        if node.op in (Primitive.ADD, Primitive.SUBTRACT):
            if len(arrays) == 2:  # The earlier one has to wait in memory.
                self._bytes(min(arrays, key=lambda x: x.serial))
            a, b = map(self._unrectified, node.operands)
            return a.plus(b if node.op is Primitive.ADD else b.times(-1.0))
        if node.op is Primitive.MULTIPLY and len(arrays) == 2 and node not in self._sources:
            left, right = (self._bytes(x).terms[0] for x in arrays)
            wide = (cast(self._new, term.node, _INT32) for term in (left, right))
            product = self._new.join(node.op, *wide)
            return Fixed((Term(product, left.scale * right.scale, left.peak * right.peak),))
        if node.op is Primitive.MULTIPLY and len(arrays) == 1:
            (constant,) = (x for x in node.operands if x not in arrays)
            return self._unrectified(arrays[0]).times(self._unrectified(constant).offset)
        if node.op is Primitive.DIVIDE and node.operands[1] not in arrays:
            divisor = self._unrectified(node.operands[1]).offset
            return self._unrectified(arrays[0]).times(1 / divisor) if divisor.all() else None
        return None

    def _unrectified(self, node: Node) -> Fixed:
        """Return a value as a plain sum, which can be scaled and added to."""
        if (values := constant_value(node)) is not None:
            return Fixed((), values.astype(float))
        value = self.fixed.get(node) or self._bytes(node)
        if not value.rectified:
            return value
        step = (self._ranges[node][1] or 1.0) / _FINE
        return self._new.regridded(value, Grid(step, _INT32, 0, 4 * _FINE))

    def _bytes(self, node: Node) -> Fixed:
        """Return a value on a grid of bytes, which its later users then share."""
        found = self.fixed if node in self.fixed else self._rounded
        if node not in found or found[node].grid is None:
            found[node] = self._on_grid(node, Grid.covering(*self._ranges[node]))
        return found[node]

    def _on_grid(self, node: Node, grid: Grid) -> Fixed:
        outer, self._new.origin = self._new.origin, node.origin
        if node in self.fixed:
            value = self._new.regridded(self.fixed[node], grid)
        elif source := self._sources.get(node):
            function = function_between(source, node)
            value = apply_lookup_table(
                self._new, self.fixed[source], self._ranges[source], function, grid
            )
        else:
            value = self._new.rounded(self.floats[node], grid)
        self._new.origin = outer
        return value
