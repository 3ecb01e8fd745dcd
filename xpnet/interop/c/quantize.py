"""Rewriting a float graph into one that computes in integers.

The rules, none of which knows about layers:

1. A product with constant weights takes bytes, with a scale for each output channel.
2. Constant factors and shifts, ReLU and sums join the one rounding that follows the product.
3. Pooling, views, padding, joining and the product of two arrays work on bytes.
4. Any other function of one number is a table.
5. The rest stays in floats, as does what comes before the first product or after the last.
6. A product that is `Kept` takes floats, which are not rounded since the products before it.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from xpnet.compiler.simplify import drop_identities, merge_views
from xpnet.graph.groups import count_groups
from xpnet.graph.nodes import DType, Graph, Node, ancestors
from xpnet.graph.primitives import ELEMENTWISE, VIEWS, Primitive, count_taps
from xpnet.interop.c.fixed_point import Arithmetic, Fixed, Grid, Term, rounded_weights
from xpnet.interop.c.lookup_tables import apply_lookup_table, function_between
from xpnet.interop.c.passes import cast
from xpnet.interop.frozen import Values, constant_value

PRODUCTS = frozenset({Primitive.MATMUL, Primitive.CONV, Primitive.CONV_INPUT_GRAD})
_KEEP_GRID = VIEWS | {Primitive.PAD, Primitive.MAX_POOL}
_FINE = 2**22  # Steps in a value that is only scaled or added before it is rounded again.
_INT32 = np.dtype("int32")

Ranges = Mapping[Node, tuple[float, float]]


class Kept(NamedTuple):
    """The products that take their input as floats, and among them those with float weights too."""

    inputs: frozenset[Node] = frozenset()
    weights: frozenset[Node] = frozenset()


class _Weights(NamedTuple):
    """A product's weights as bytes."""

    whole: Values
    steps: Values
    """What a unit stands for in each output channel."""
    reach: float
    """The greatest sum of sizes that goes into one result."""


class Quantizer:
    """Makes integer versions of a float graph."""

    def __init__(self, graph: Graph, ranges: Ranges) -> None:
        self._graph, self._ranges = graph, ranges
        self._weights = functools.cache(_byte_weights)
        self.products = [node for node in graph.nodes() if node.op in PRODUCTS and node in ranges]
        result, rewrite = self._rewritten(Kept())
        if not rewrite.fixed:
            raise ValueError(
                "The model has no product with constant weights, as in Dense or Conv2D, so there "
                "is nothing to quantize. Leave quantize out."
            )
        rounded = frozenset(node for node in self.products if node in rewrite.fixed)
        self.everything = Kept(frozenset(self.products), rounded)
        """With this, nothing is rounded."""
        live = set(result.nodes())
        left = [n for n in between_products(graph) if rewrite.floats.get(n) in live]
        self.float_layers = tuple(dict.fromkeys(n.origin for n in left if n.op not in VIEWS))
        """The layers that rule 5 leaves in floats midway."""

    def graph(self, kept: Kept) -> Graph:
        return self._rewritten(kept)[0]

    def _rewritten(self, kept: Kept) -> tuple[Graph, "_Rewrite"]:
        graph, rewrite = self._graph, _Rewrite(self._ranges, kept, self._weights)
        inner = set(between_products(graph))
        for node in graph.nodes():
            rewrite.visit(node, node in inner)
        inputs = [rewrite.floats.get(node, node) for node in graph.inputs]
        return Graph(inputs, [rewrite.real(node) for node in graph.outputs], {}), rewrite


def between_products(graph: Graph) -> list[Node]:
    """Return the products, and the nodes that come after one and before another."""
    late: dict[Node, None] = {}
    for node in ancestors(node for node in graph.nodes() if node.op in PRODUCTS):
        if node.op in PRODUCTS or any(x in late for x in node.operands):
            late[node] = None
    return list(late)


def weights_of(product: Node) -> Values | None:
    """Return a product's constant operand, if it has one."""
    return constant_value(product.operands[_weight_side(product)])


def _weight_side(product: Node) -> int:
    return int(
        product.op is not Primitive.MATMUL or constant_value(product.operands[1]) is not None
    )


def _byte_weights(node: Node) -> _Weights | None:
    if (weights := weights_of(node)) is None:
        return None
    side, rank = _weight_side(node), weights.ndim
    shape, out = node.operands[side].shape, rank - (1 if node.op is Primitive.CONV else 2)
    summed = tuple(axis for axis in range(rank) if axis != out)
    summed = (rank - 1 - side,) if node.op is Primitive.MATMUL else summed
    steps = np.abs(weights.astype(float)).max(axis=summed, keepdims=True) / 127
    whole = rounded_weights(weights / np.where(steps, steps, 1), summed)
    sums = np.abs(np.broadcast_to(whole, shape)).sum(axis=summed, dtype="int64")
    if node.op is Primitive.CONV_INPUT_GRAD:
        steps = np.tile(np.broadcast_to(steps.ravel(), shape[out]), count_groups(node))
    return _Weights(whole, steps, float(sums.max()))


def _feeding(products: frozenset[Node]) -> set[Node]:
    """Return what leads to these products' operands, back to and with the products before."""
    found: set[Node] = set()
    stack = [x for node in products for x in node.operands]
    while stack:
        if (node := stack.pop()) not in found:
            found.add(node)
            stack.extend(() if node.op in PRODUCTS else node.operands)
    return found


class _Rewrite:
    """Offers each value in every form that it can take. The graph keeps only those used."""

    def __init__(
        self, ranges: Ranges, kept: Kept, weights: Callable[[Node], _Weights | None]
    ) -> None:
        self._ranges, self._new = ranges, Arithmetic([drop_identities, merge_views])
        self._kept, self._weights, self._unrounded = kept, weights, _feeding(kept.inputs)
        self.floats: dict[Node, Node] = {}
        self.fixed: dict[Node, Fixed] = {}
        self._rounded: dict[Node, Fixed] = {}  # Floats that a product has needed as bytes.
        self._sources: dict[Node, Node] = {}  # The fixed node that a node is a function of.

    def visit(self, node: Node, inner: bool) -> None:
        self._new.origin = node.origin
        operands = [self.real(x) for x in node.operands]
        if node in self._kept.inputs:
            self._keep(node, operands)
            return
        inner = inner and (node.op in PRODUCTS or node not in self._unrounded)
        if inner and (source := self._source(node)):
            self._sources[node] = source
        if inner and node in self._ranges and (value := self._convert(node)):
            self.fixed[node] = value
            if node in self._unrounded:  # Another user may yet round it to bytes.
                self.floats[node] = self.real(node)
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
        if (weights := self._weights(node)) is None:
            return None
        value = self._bytes(node.operands[1 - _weight_side(node)]).terms[0]
        if (peak := value.peak * weights.reach) >= 2**31:
            return None
        total = self._times_bytes(node, value.node, weights, _INT32)
        return Fixed((Term(total, weights.steps * value.scale, peak),))

    def _keep(self, node: Node, operands: list[Node]) -> None:
        """Compute a product in floats. What follows it may go on in integers."""
        if node in self._kept.weights or (weights := self._weights(node)) is None:
            result = self._new.make(node.op, operands, node.shape, node.dtype, node.param)
        else:
            total = self._times_bytes(node, operands[1 - _weight_side(node)], weights, node.dtype)
            result = self._new.real(Fixed((Term(total, weights.steps, math.inf),)), node.dtype)
        step = 4 * (max(map(abs, self._ranges[node])) or 1.0) / _FINE
        fine = self._new.rounded(result, Grid(step, _INT32, -_FINE, _FINE))
        self.floats[node], self.fixed[node] = result, dataclasses.replace(fine, grid=None)

    def _times_bytes(self, node: Node, x: Node, weights: _Weights, dtype: DType) -> Node:
        side, operands = _weight_side(node), [x]
        whole = self._new.constant(weights.whole)
        operands.insert(side, self._new.view(Primitive.BROADCAST, whole, node.operands[side].shape))
        return self._new.make(node.op, operands, node.shape, dtype, node.param)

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
