"""Turning what a file computes for a batch of several rows into what it computes for one.

The rows are followed from node to node, wherever transposes and reshapes take them. If every node
treats them alike and apart, that proves that they can be computed in any batches. Each node is
then recorded again for a single row, which `Batching` can repeat.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.batching import CONVOLUTIONS, tracer_of, unseen
from xpnet.graph.loops.body import Body, dependents, substituted
from xpnet.graph.nodes import Graph, Loop, Node, ancestors
from xpnet.graph.primitives import ELEMENTWISE, REDUCTIONS, Shape
from xpnet.graph.primitives import Primitive as Op
from xpnet.graph.tracer import emit
from xpnet.interop.onnx.reading.picking import Place, computed, own_picks, picks, places_in
from xpnet.interop.onnx.reading.tensors import xp


class Row(NamedTuple):
    """One row's part of a node."""

    array: Array
    place: Place


_FIRST = Place(0, 1)
_INDEXING = ELEMENTWISE | {Op.BROADCAST, Op.RESHAPE, Op.TRANSPOSE, Op.CONCAT}


class RowsMeet(ShapeError):
    """A node combines rows, or treats them differently."""

    def __init__(self, node: Node, by_constant: bool = False) -> None:
        self.operator, self.by_constant = node.origin.rpartition("/")[2], by_constant
        self.doubtful = _may_be_indexing(node)
        super().__init__(f"{self.operator!r} does not treat each row of the batch on its own.")


class Unbatching:
    """The stand-ins for a batch of so many `rows`, and one row's part of what they lead to.

    An operand that depends on no input must be the same for each row. Finding that out means
    computing it, so it is done only with `check`, when a model is made.

    With `trials`, a doubt about indices is left open until an operator has picked with them, and is
    then settled by running that operator. What is recorded after that only serves the check.
    """

    def __init__(self, rows: int, check: bool = False, trials: bool = False) -> None:
        self._rows, self._check, self._trials = rows, check, trials
        self._found: dict[Node, Row | None] = {}  # `None` if it depends on no input, or is open.
        self._open: set[Node] = set()
        self._results: dict[Node, list[Row | None]] = {}  # Of each loop.
        self.recipe: list[Any] = []
        """With `trials`, the steps and constants for one row, which must not depend on `rows`."""
        self.largest = 0
        """The size of the largest batch of values that had to be computed."""

    def stand_in(self, row: Array, place: Place = _FIRST) -> Array:
        """Return a tracer for a batch of arrays like `row`."""
        shape = [n * self._rows if a == place.axis else n for a, n in enumerate(row.shape)]
        batch = emit(Op.INPUT, (), shape, row.dtype)
        self._found[batch.node] = Row(row, place)
        return batch

    def row(self, output: Array) -> Array:
        """Return one row of an output, whose first axis must be the rows."""
        self._record(output.node)
        self._settle(output.node)
        return self._part(output.node, _FIRST, output.node)

    def through(self, layer: Callable[[Array], Array], batch: Array) -> Array:
        """Apply a layer that keeps shapes to the single row."""
        self._record(batch.node)
        row = self._found[batch.node]
        return layer(batch) if row is None else self.stand_in(layer(row.array), row.place)

    def _record(self, root: Node) -> None:
        for node in unseen(root, self._found):
            for operand in node.operands:
                if picks(operand) and operand.origin != node.origin:
                    self._settle(operand)
            row = next(filter(None, map(self._found.get, node.operands)), None)
            try:
                _require(self._open.isdisjoint(node.operands), node)
                with recording.origin(node.origin):
                    self._found[node] = row and self._unbatched(node, row.place)
            except RowsMeet as error:
                if not (self._trials and error.doubtful) or self._looks_up_positions(node):
                    raise
                self._found[node] = None
                self._open.add(node)

    def _looks_up_positions(self, node: Node) -> bool:
        """Match doubtful indices into a table that has no part for each row."""
        return node.op is Op.TAKE and node.operands[0].size % self._rows != 0

    def _settle(self, node: Node) -> None:
        """If a node is open, it must be the result of picking, and pass a trial."""
        if node not in self._open:
            return
        known = {x: row.place for x, row in self._found.items() if row}
        if not (found := picks(node) and own_picks(node, known, self._rows)):
            raise RowsMeet(node)
        place, first_rows = found
        used = (x.size for each in self._open for x in (each, *each.operands))
        self.largest = max(self.largest, *used)
        self.recipe.append(first_rows)
        self._open.remove(node)
        self._found[node] = Row(emit(Op.INPUT, (), self._shape(node, place), node.dtype), place)

    def _unbatched(self, node: Node, place: Place) -> Row:
        """Record a node, given the `place` of the rows in the first operand that has any."""
        op, param, (axis, inner), rank = node.op, node.param, place, len(node.shape)
        alike, result = node.operands, place  # The operands that must have their rows at `place`.
        if op is Op.SCAN:
            self._results[node] = self._loop(node)
            return Row(tracer_of(node), place)
        if op is Op.RESULT:
            if row := self._results[alike[0]][int(param)]:
                return row
            raise RowsMeet(node)
        if op is Op.RESHAPE:
            result = self._after_reshape(node, inner * math.prod(alike[0].shape[axis + 1 :]))
        elif op is Op.TRANSPOSE:
            result = Place(param.index(axis), inner)
        elif op in (Op.SLICE, Op.PAD):
            span, block = param[axis], self._rows * inner
            _require(span.step == 1 and not (span.start % block or len(span) % block), node)
            _require(not node.shape[axis] % block, node)
            span = range(span.start // self._rows, (span.start + len(span)) // self._rows)
            param = (*param[:axis], span, *param[axis + 1 :])
        elif op in REDUCTIONS:
            _require(axis not in param, node)
        elif op is Op.MATMUL and axis >= rank - 2:
            alike = (node.operands[axis - rank],)  # The left's rows, or the right's columns.
        elif op is Op.TAKE and self._found[alike[0]] is None:
            alike = alike[1:]
        elif op is Op.TAKE and axis == 0:
            return self._taken_by_each(node, inner)
        elif op in (Op.TAKE, *CONVOLUTIONS, Op.MAX_POOL, Op.SUM_POOL):
            _require(op is Op.TAKE or axis == 0, node)
            alike = alike[:1]
        else:
            _require(op in ELEMENTWISE or op in (Op.BROADCAST, Op.CONCAT, Op.MATMUL), node)
        shared = [x for x in node.operands if x not in alike]
        both_sides = len(alike) < len(node.operands) and not shared
        _require(not (both_sides or any(map(self._found.get, shared))), node)
        operands = [
            self._part(x, place, node) if x in alike else tracer_of(x) for x in node.operands
        ]
        # Whether views are needed, and how a picking operator works inside, vary harmlessly.
        if self._trials and op not in (Op.RESHAPE, Op.BROADCAST) and not picks(node):
            self.recipe.append((op, self._shape(node, result), param))
        self._note(*shared)
        return Row(emit(op, operands, self._shape(node, result), node.dtype, param), result)

    def _loop(self, scan: Node) -> list[Row | None]:
        """Record a loop for one row. Return its results, or `None` for those without rows."""
        loop: Loop = scan.param
        given, body = dict(zip(loop.body.inputs, scan.operands, strict=True)), loop.body
        (carries, sequences, captured), places = loop.parted(body.inputs), list[Place | None]()
        varying = {part for part, x in given.items() if self._found[x]}
        for _ in range(loop.carries + 1):  # A carry that starts from zeros may get rows later.
            varying = dependents(body.nodes(), varying)
            varying |= {x for x, y in zip(carries, body.outputs, strict=False) if y in varying}
        single = Body(loop.length, loop.reverse, loop.recompute)
        new = {part: given[part] for part in captured}
        for part in (*carries, *sequences):
            x, place = given[part], None
            if row := self._found[x]:
                place = row.place
            elif part in varying:
                _require(place := next(places_in(x.shape, self._rows), None), scan)
            else:
                self._note(x)
            one = self._part(x, place, scan) if place else tracer_of(x)
            if part in carries:
                places.append(place)
            elif place:
                _require(place.axis > 0, scan)
                place = Place(place.axis - 1, place.inner)
            one = single.carry(one) if part in carries else single.slice(one)
            new[part] = (self.stand_in(one, place) if place else one).node
        ends = []
        for number, y in enumerate(substituted(body.outputs, new)):
            self._record(y)
            self._settle(y)
            if number >= loop.carries:
                place = row.place if (row := self._found[y]) else None
                places.append(place and Place(place.axis + 1, place.inner))
            elif not (place := places[number]):
                self._note(y)
            ends.append(self._part(y, place, scan).node if place else y)
        self.recipe += [(loop.length, loop.reverse)] if self._trials else []
        lasts, stacks = single.close(ends[: loop.carries], ends[loop.carries :])
        return [at and Row(y, at) for y, at in zip([*lasts, *stacks], places, strict=True)]

    def _note(self, *shared: Node) -> None:
        """Add what all rows share to the recipe: its values, or how a loop's step computes them."""
        nodes = ancestors(shared) if self._trials else []
        stepwise = dependents(nodes, {x for x in nodes if x.op is Op.INPUT})
        used = {*shared, *(x for node in stepwise for x in node.operands)}
        for node in nodes:
            if node not in stepwise:
                self.recipe += [_tried(node)] if node in used and node.op is not Op.READ else []
            elif node.op is Op.SCAN:
                self.recipe.append((node.param.length, node.param.reverse))
                self._note(*node.param.body.outputs)
            else:
                self.recipe.append((node.op, node.shape, node.param))

    def _shape(self, node: Node, place: Place) -> Shape:
        return tuple(n // self._rows if a == place.axis else n for a, n in enumerate(node.shape))

    def _after_reshape(self, node: Node, stride: int) -> Place:
        """Find the axis on which the next row is `stride` elements further on."""
        for axis, length in enumerate(node.shape if node.size else ()):
            inner, rest = divmod(stride, math.prod(node.shape[axis + 1 :]))
            if not (rest or length % (inner * self._rows)):
                return Place(axis, inner)
        raise RowsMeet(node)

    def _part(self, node: Node, place: Place, user: Node) -> Array:
        """Return one row's part of an operand, which must have its rows at `place`."""
        if row := self._found[node]:
            _require(row.place == place, user)
            return row.array
        (axis, inner), shape = place, node.shape
        _require(not shape[axis] % (self._rows * inner), user)
        if node.op is Op.BROADCAST and node.operands[0].shape[axis] == 1:
            self._note(node.operands[0])
            return xp.broadcast_to(tracer_of(node.operands[0]), self._shape(node, place))
        # What differs between a loop's steps would have to be checked at each of them.
        _require(all(x.op is not Op.INPUT for x in ancestors([node])), user)
        split = place.split(shape, self._rows)
        if self._check:
            values, self.largest = _tried(node).reshape(split), max(self.largest, node.size)
            if not alike_values(values, values[:, :1]):
                raise RowsMeet(user, by_constant=True)
            self.recipe += [values[:, 0].copy()] if self._trials else []
        return xp.reshape(xp.reshape(tracer_of(node), split)[:, 0], self._shape(node, place))

    def _taken_by_each(self, node: Node, inner: int) -> Row:
        """Match fixed indices by which each row picks the same positions among its own values."""
        table, indices = node.operands
        fixed = not any(x.op in (Op.INPUT, Op.READ) for x in ancestors([indices]))
        _require(fixed and indices.size > 0, node)
        outer, owner, last = _unravelled(_tried(indices), self._rows, inner)
        place = Place(0, int(np.argmax(owner > 0)))
        _require(place.inner > 0 and not indices.size % (place.inner * self._rows), node)
        owner, own = (x.reshape(-1, self._rows, place.inner) for x in (owner, outer * inner + last))
        _require(
            (owner == np.arange(self._rows)[:, None]).all() and (own == own[:, :1]).all(), node
        )
        self.largest = max(self.largest, indices.size)
        self.recipe += [own[:, 0].copy()] if self._trials else []
        operands = [self._part(table, Place(0, inner), node), xp.asarray(own[:, 0].ravel())]
        return Row(emit(Op.TAKE, operands, self._shape(node, place), node.dtype), place)


def alike_values(a: Any, b: Any) -> bool:
    return bool(np.allclose(a, b, 1e-6 * (a.dtype.kind == "f"), 0, equal_nan=True))


def _may_be_indexing(node: Node) -> bool:
    """Match a node that picks, or that may put together the indices of each row's own values."""
    return picks(node) or (node.op in _INDEXING and node.dtype.kind != "f")


def _require(condition: object, node: Node) -> None:
    if not condition:
        raise RowsMeet(node)


def _unravelled(positions: Any, rows: int, inner: int) -> tuple[Any, Any, Any]:
    return positions // (rows * inner), positions // inner % rows, positions % inner


def _tried(node: Node) -> Any:
    """Compute a node that depends on no input."""
    return computed(Graph([], [node], {}), [])
