"""Turning the graph for a whole batch into the one that each rank runs on its share of the rows.

A node is *whole* on every rank, *divided* along one axis, or a *partial* sum that the ranks have
yet to add up. Where no plan fits, the operands are gathered and every rank computes the whole node.
So a choice of plan affects the speed and the rounding, and nothing else.

A loop's body is divided by the same rules. It makes no exchange: a carry that adds up partial sums,
as a weight's gradient does, stays partial, and a loop whose steps would need one is computed whole.

Every rank gets the same graph, with its number in a Variable. They therefore make the same
exchanges in the same order, and round whole values alike.
"""

import collections
import dataclasses
import functools
import math
from typing import Any, Literal, Protocol, TypeVar

import numpy as np

from xpnet.backends import Array, Backend
from xpnet.distributed.division import Division, Table, even_shares
from xpnet.distributed.exchanges import packed
from xpnet.distributed.plans import Plan, plan_for, plan_from, separate_reads
from xpnet.graph import namespace, recording
from xpnet.graph.batching import tracer_of
from xpnet.graph.loops.body import Body, substituted
from xpnet.graph.loops.motion import lean_loops
from xpnet.graph.nodes import Graph, Loop, Node, ancestors, neutral
from xpnet.graph.primitives import REDUCTIONS
from xpnet.graph.primitives import Primitive as Op
from xpnet.graph.tracer import emit
from xpnet.graph.variable import Variable

xp: Any = namespace
_LINEAR = (Op.NEGATIVE, Op.ADD, Op.SUBTRACT, Op.RESHAPE, Op.TRANSPOSE, Op.SLICE, Op.SUM)
_REARRANGING = (Op.RESHAPE, Op.TRANSPOSE)
_PRODUCTS = (Op.MATMUL, Op.CONV, Op.CONV_INPUT_GRAD)
_DEEPEST = 100  # Nodes to go back through for a share, before taking it from the whole array.
_Form = Division | Literal["partial"] | None  # What a rank has of a node. `None` is the whole.
_AnyForm = TypeVar("_AnyForm", Division, _Form)


class Ranks(Protocol):
    """The processes that share each batch. The engines also call their `all_reduce`."""

    rank: int
    size: int

    def __hash__(self) -> int: ...


def partitioned(graph: Graph, ranks: Ranks, backend: Backend) -> Graph:
    """Return a graph with the same outputs and updates, whose inputs are a rank's `even_shares`."""
    graph = lean_loops(graph, batch=False)  # Later, a loop and its gradient's copy would differ.
    with recording.recording(recording.Recording(backend=backend)):
        divided = _Partition(graph, ranks, rank_variable(ranks, backend).value).graph()
    return packed(divided)


@functools.cache
def rank_variable(ranks: Ranks, backend: Backend) -> Variable:
    """Return the one Variable that differs between the ranks."""
    with recording.recording(None):
        return Variable(ranks.rank, dtype="int32", trainable=False, name="rank", backend=backend)


class _Partition:
    """What a rank has of each node of the old graph."""

    def __init__(self, graph: Graph, ranks: Ranks, rank: Array) -> None:
        self._old, self._ranks, self._rank = graph, ranks, xp.reshape(rank, (1,))
        self._rows = graph.inputs[0].shape[0]
        self._wholes: dict[Node, Array] = {}
        self._partials: dict[Node, Array] = {}
        self._divisions: dict[Node, Division] = {}
        self._shares: dict[tuple[Node, Division], Array] = {}
        self._from_wholes: set[Node] = set()
        self._with_rows: set[Node] = set()  # Whole, but made from random draws or gathered rows.
        self._own_rows: dict[tuple[Any, ...], Array] = {}
        self._slices: dict[Node, tuple[Body, Node]] = {}  # Of a step, with loop and sequence.
        self._results: dict[Node, list[tuple[Array, _Form, bool]]] = {}  # And if `_with_rows`.
        self._uses = collections.Counter([*graph.outputs, *graph.updates.values()])

    def graph(self) -> Graph:
        old, nodes = self._old, self._old.nodes()
        inputs = [self._input(node).node for node in old.inputs]
        self._place_all(nodes)
        updates = {variable: self._whole(node).node for variable, node in old.updates.items()}
        return Graph(inputs, [self._whole(node).node for node in old.outputs], updates)

    def _input(self, node: Node) -> Array:
        division = self._by_rows(self._rows)
        x = emit(Op.INPUT, (), division.local(node.shape), node.dtype, node.param)
        if self._rows == 1 or not node.size:
            self._wholes[node] = x if node.size else xp.zeros(node.shape, dtype=node.dtype)
        else:
            self._divisions[node], self._shares[node, division] = division, x
        return x

    def _by_rows(self, length: int) -> Division:
        """Divide a first axis like the batch, if it has a whole number of places for each row."""
        rows = length if length % self._rows or self._rows == 1 else self._rows
        return Division.of(0, length // rows, even_shares(rows, self._ranks.size))

    def _place_all(self, nodes: list[Node]) -> None:
        self._uses.update(x for node in nodes for x in node.operands)
        for node in nodes:
            if node.op is not Op.INPUT:
                with recording.origin(node.origin, node.gradient_of):
                    self._place(node)

    def _place(self, node: Node) -> None:
        operands = node.operands
        if node.op is Op.SCAN and (results := self._loop(node)):
            self._results[node] = results
        elif node.op is Op.RESULT and operands[0] in self._results:
            self._keep(node, *self._results[operands[0]][node.param])
        elif node.op in _LINEAR and all(
            x in self._partials and self._uses[x] == 1 for x in operands
        ):
            self._partials[node] = _again(node, [self._partials[x] for x in operands])
        elif not (plan := self._plan(node)):
            arrays = [*map(self._whole, operands)]
            self._wholes[node] = _again(node, arrays) if arrays else tracer_of(node)
            gathers = any(x in self._divisions for x in operands)
            if not gathers:
                self._from_wholes.add(node)
            if gathers or _hashes(node) or not self._with_rows.isdisjoint(operands):
                self._with_rows.add(node)
        elif plan.result:
            self._divisions[node] = plan.result
            self._shares[node, plan.result] = self._carry_out(node, plan)
        elif node.op is Op.SUM or node.op not in REDUCTIONS:
            self._partials[node] = self._carry_out(node, plan)
        else:
            assert plan.operands[0]
            each = Division.of(plan.operands[0].axis, 1, np.arange(self._ranks.size)[:, None])
            every = self._gathered(self._carry_out(node, plan), each)
            self._wholes[node] = emit(node.op, [every], node.shape, node.dtype, (each.axis,))

    def _loop(self, scan: Node) -> list[tuple[Array, _Form, bool]] | None:
        """Record a SCAN on shares, unless its steps would have to exchange.

        A carry that starts whole may end a step divided or partial. Then it has to start so too.
        """
        loop: Loop = scan.param
        firsts = scan.operands[: loop.carries]
        forms: list[_Form] = [*map(self._divisions.get, firsts)]
        while True:
            body = Body(loop.length, loop.reverse, loop.recompute)
            carries, ends = self._place_step(scan, body, forms)
            found = [f or self._next_form(*p) for f, *p in zip(forms, carries, ends, strict=False)]
            if found == forms:
                break
            forms = found
        forms += map(self._form, ends[loop.carries :])
        made = [self._in_form(y, form).node for y, form in zip(ends, forms, strict=True)]
        lasts, stacks = body.close(made[: loop.carries], made[loop.carries :])
        arrays = [*lasts, *stacks]
        if any(x.op is Op.ALL_REDUCE for x in arrays[0].node.operands[0].param.body.nodes()):
            return None
        forms[loop.carries :] = (_moved(form, 1) for form in forms[loop.carries :])
        return [*zip(arrays, forms, map(self._with_rows.__contains__, ends), strict=True)]

    def _place_step(
        self, scan: Node, body: Body, forms: list[_Form]
    ) -> tuple[list[Node], list[Node]]:
        """Place a copy of a loop's body that reads the captured nodes themselves.

        Return that copy's carries and outputs.
        """
        loop: Loop = scan.param
        firsts, sequences, captured = loop.parted(scan.operands)
        carries, slices, _ = loop.parted([dataclasses.replace(x) for x in loop.body.inputs])
        for x, first, form in zip(carries, firsts, forms, strict=True):
            self._keep(x, body.carry(self._in_form(first, form)), form, first in self._with_rows)
        for x, xs in zip(slices, sequences, strict=True):
            self._slices[x], division = (body, xs), self._divisions.get(xs)
            if division and division.axis:
                self._divisions[x] = division = _moved(division, -1)
                self._share(x, division, 0)
            elif division or xs in self._with_rows:
                self._with_rows.add(x)
        given = dict(zip(loop.body.inputs, [*carries, *slices, *captured], strict=True))
        ends = substituted(loop.body.outputs, given)
        self._uses.update(ends)
        self._place_all([x for x in ancestors(ends, ends_at={*captured}) if x not in captured])
        return carries, ends

    def _next_form(self, carry: Node, following: Node) -> _Form:
        adds = following.op is Op.ADD and carry in following.operands
        adds &= self._uses[carry] == self._uses[following] == 1
        if adds and any(x in self._partials for x in following.operands):
            return "partial"
        return self._divisions.get(following)

    def _form(self, node: Node) -> _Form:
        return "partial" if node in self._partials else self._divisions.get(node)

    def _in_form(self, node: Node, form: _Form) -> Array:
        if form != "partial":
            return self._share(node, form, 0) if form else self._whole(node)
        if node in self._partials:
            return self._partials[node]
        return xp.where(self._rank[0] == 0, self._whole(node), xp.asarray(0, dtype=node.dtype))

    def _keep(self, node: Node, x: Array, form: _Form, with_rows: bool) -> None:
        if form == "partial":
            self._partials[node] = x
        elif form:
            self._divisions[node], self._shares[node, form] = form, x
        else:
            self._wholes[node] = x
            self._with_rows.update([node] * with_rows)

    def _plan(self, node: Node) -> Plan | None:
        if not all(x.size for x in (node, *node.operands)):
            return None
        if plan := plan_from(node, [*map(self._divisions.get, node.operands)]):
            return plan
        # A generator's noise never meets the batch, and still is to be divided.
        starts = node.op in _PRODUCTS and not node.gradient_of and node.shape[0] > 1
        if starts and node.operands[0] in self._with_rows:
            return plan_for(node, self._by_rows(node.shape[0]))
        return None

    def _carry_out(self, node: Node, plan: Plan, depth: int = 0) -> Array:
        arrays = [
            self._share(x, division, depth) if division else self._whole(x)
            for x, division in zip(node.operands, plan.operands, strict=True)
        ]
        if plan.table:
            arrays[1] = self._within_share(arrays[1], plan.table, len(separate_reads(node)))
        if plan.result:
            return emit(node.op, arrays, plan.result.local(node.shape), node.dtype, plan.param)
        if node.op not in (Op.MAX, Op.MIN):  # In a product both sides need it, as 0 * inf is NaN.
            nothing = neutral(node) if node.op in REDUCTIONS else 0
            pairs = zip(arrays, plan.operands, strict=True)
            arrays = [self._without_repeats(x, d, nothing) if d else x for x, d in pairs]
        return _again(node, arrays)

    def _whole(self, node: Node) -> Array:
        if node not in self._wholes:
            if node in self._slices:
                body, xs = self._slices[node]
                self._wholes[node] = body.slice(self._whole(xs))
            elif node.op in _REARRANGING and node.operands[0] in self._divisions:  # Gather it once.
                self._wholes[node] = _again(node, [self._whole(node.operands[0])])
            elif division := self._divisions.get(node):
                self._wholes[node] = self._gathered(self._shares[node, division], division)
            else:
                self._wholes[node] = self._summed(self._partials[node])
        return self._wholes[node]

    def _share(self, node: Node, division: Division, depth: int) -> Array:
        """Return a share. Of a random draw or a broadcast, the rest is never computed."""
        if (node, division) not in self._shares:
            may_go_back = node in self._from_wholes and depth < _DEEPEST
            may_go_back &= all(x.size for x in node.operands)
            with recording.origin(node.origin, node.gradient_of):
                if node in self._slices:
                    body, xs = self._slices[node]
                    share = body.slice(self._share(xs, _moved(division, 1), depth))
                elif node.op is Op.IOTA:
                    starts = self._own(division.table * division.unit)[:, None]
                    share = starts + xp.arange(division.unit, dtype=xp.int32)
                elif may_go_back and (plan := plan_for(node, division)):
                    share = self._carry_out(node, plan, depth + 1)
                else:
                    blocks = _in_blocks(self._whole(node), division)
                    share = xp.take(blocks, self._own(division.table), axis=1)
                self._shares[node, division] = xp.reshape(share, division.local(node.shape))
        return self._shares[node, division]

    def _own(self, table: Table) -> Array:
        """Return this rank's row of a table."""
        if (key := (table.dtype, table.tobytes())) not in self._own_rows:
            values = xp.asarray(table, dtype=xp.bool if table.dtype == bool else xp.int32)
            self._own_rows[key] = xp.take(values, self._rank, axis=0)[0]
        return self._own_rows[key]

    def _without_repeats(self, x: Array, division: Division, nothing: float) -> Array:
        if division.table.size == division.blocks:
            return x
        counts = np.isin(np.arange(division.table.size), division.first_places())
        mask = self._own(counts.reshape(division.table.shape))
        mask = xp.broadcast_to(mask[:, None], (division.width, division.unit))
        mask = xp.reshape(mask, (-1, *[1] * (x.ndim - division.axis - 1)))
        return xp.where(mask, x, xp.asarray(nothing, dtype=x.dtype))

    def _within_share(self, indices: Array, table: Division, reads: int) -> Array:
        """Make indices into a table point into this rank's share of it."""
        shifts = self._own((np.arange(table.width) - table.table) * table.unit)
        rows = xp.reshape(indices, (reads, table.width, -1))
        inside = (rows >= 0) & (rows < table.length)
        return xp.reshape(xp.where(inside, rows + shifts[:, None], -1), (-1,))

    def _gathered(self, share: Array, division: Division) -> Array:
        """Sum arrays in which each rank has filled in its own blocks."""
        owners, slots = np.divmod(division.first_places(), division.width)
        mine = self._own(owners == np.arange(self._ranks.size)[:, None])[:, None]
        spread = xp.take(_in_blocks(share, division), slots.astype(np.int32), axis=1)
        # Adding -0.0 changes no number, not even the sign of a zero.
        total = self._summed(xp.where(mine, spread, xp.asarray(-0.0, dtype=share.dtype)))
        shape, axis = share.shape, division.axis
        return xp.reshape(total, (*shape[:axis], division.length, *shape[axis + 1 :]))

    def _summed(self, x: Array) -> Array:
        """Add up over the ranks. Small integers are exact as floats, and go with the gradients."""
        if x.dtype.kind == "f":
            return emit(Op.ALL_REDUCE, [x], x.shape, x.dtype, self._ranks)
        wide = xp.astype(x, xp.int64 if x.dtype.itemsize == 8 else xp.int32)
        if 256**x.dtype.itemsize * self._ranks.size <= 2**24:
            total = xp.astype(self._summed(xp.astype(wide, xp.float32)), xp.int32)
        else:
            total = emit(Op.ALL_REDUCE, [wide], x.shape, wide.dtype, self._ranks)
        return xp.astype(total, x.dtype)


def _again(node: Node, operands: list[Array]) -> Array:
    if node.op in REDUCTIONS:  # Engines expect no axis of length 1 here, which a share may have.
        axes = tuple(axis for axis in node.param if operands[0].shape[axis] != 1)
        return emit(node.op, operands, node.shape, node.dtype, axes) if axes else operands[0]
    return emit(node.op, operands, node.shape, node.dtype, node.param)


def _moved(form: _AnyForm, axes: int) -> _AnyForm:
    """Return the form of an array that has so many more axes in front."""
    return dataclasses.replace(form, axis=form.axis + axes) if isinstance(form, Division) else form


def _in_blocks(x: Array, division: Division) -> Array:
    """Reshape an array, or a share of it, so that the middle of three axes counts its blocks."""
    before, after = x.shape[: division.axis], x.shape[division.axis + 1 :]
    return xp.reshape(x, (math.prod(before), -1, division.unit * math.prod(after)))


def _hashes(node: Node) -> bool:
    """Match a step of a random draw."""
    return node.op is Op.BITWISE_XOR and node.dtype.kind == "i"
