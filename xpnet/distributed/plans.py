"""For each primitive, the ways in which ranks can compute it from their shares alone."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnet.distributed.division import Division, even_shares
from xpnet.distributed.index_ranges import stays_in_block
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import ELEMENTWISE, REDUCTIONS
from xpnet.graph.primitives import Primitive as Op

_POOLING = (Op.MAX_POOL, Op.SUM_POOL, Op.POOL_ARGMAX, Op.UNPOOL)


class Plan(NamedTuple):
    """How a node and each of its operands are divided. An operand with `None` is whole."""

    result: Division | None
    """With `None`, the divided axis is reduced, and the ranks' results must be combined."""
    operands: Sequence[Division | None]
    param: Any
    table: Division | None = None
    """That of a table which is read or written in each rank's own blocks only."""


def plan_from(node: Node, divisions: Sequence[Division | None]) -> Plan | None:
    """Find a plan that leaves an operand divided as it is, and preferably the largest."""
    divided = [(at, division) for at, division in enumerate(divisions) if division]
    for at, division in sorted(divided, key=lambda pair: -_stored(node.operands[pair[0]])):
        if plan := _forwards(node, at, division, divisions):
            return plan
    return None


def plan_for(node: Node, result: Division) -> Plan | None:
    """Find a plan that gives a node this division."""
    for axis, *theirs in _axes(node):
        if axis == result.axis:
            return _along(node, result, axis, theirs)
    match node.op:
        case Op.RESHAPE:
            division = result.reshaped(node.shape, node.operands[0].shape)
            return Plan(result, [division], None) if division else None
        case Op.PAD if found := result.part(node.param[result.axis]):
            return Plan(result, [found[0]], _with(node.param, result.axis, found[1]))
        case Op.CONCAT:
            ends = np.cumsum([0, *(x.shape[node.param] for x in node.operands)]).tolist()
            parts = [part[0] for part in map(result.part, map(range, ends, ends[1:])) if part]
            if len(parts) == len(node.operands) and Division.joined(parts) == result:
                return Plan(result, parts, node.param)
    return None


def separate_reads(node: Node) -> Sequence[Node]:
    """Return a node's indices in equal parts, as the gradient of several reads has joined them."""
    indices = node.operands[1]
    joined = node.op is Op.SCATTER_ADD and indices.op is Op.CONCAT
    joined &= len({x.size for x in indices.operands}) == 1
    return indices.operands if joined else [indices]


def _forwards(
    node: Node, at: int, division: Division, divisions: Sequence[Division | None]
) -> Plan | None:
    axis = division.axis
    if node.op in (Op.TAKE, Op.SCATTER_ADD) and not axis and (plan := _in_blocks(node, division)):
        return plan
    for mine, *theirs in _axes(node):
        if theirs[at] == axis:
            return _along(node, division, mine, theirs)
    match node.op:
        case Op.RESHAPE:
            result = division.reshaped(node.operands[0].shape, node.shape)
            return Plan(result, [division], None) if result else None
        case Op.SLICE if found := division.part(node.param[axis]):
            return Plan(found[0], [division], _with(node.param, axis, found[1]))
        case Op.PAD:  # As the gradient of one of several equal parts that were concatenated.
            span, length = node.param[axis], node.shape[axis]
            if not (span.start % len(span) or length % len(span)):
                return plan_for(node, Division.joined([division] * (length // len(span))))
        case Op.CONCAT if all(x.size for x in node.operands):
            pairs = zip(node.operands, divisions, strict=True)
            parts = [d if d and d.axis == axis else _like(division, x) for x, d in pairs]
            return Plan(Division.joined(parts), parts, axis)
    return None


def _axes(node: Node) -> Iterator[tuple[int | None, ...]]:
    """Yield each axis along which the work falls apart: the node's, and then each operand's.

    `None` stands for an array without that axis. If it is the node, the axis is reduced.
    """
    op, every, count = node.op, range(len(node.shape)), len(node.operands)
    old = node.operands[0].shape if count else ()
    if op in ELEMENTWISE or op is Op.CONCAT:
        yield from ((a,) * (1 + count) for a in every if op is not Op.CONCAT or a != node.param)
    elif op is Op.BROADCAST:
        yield from ((a, a if old[a] == node.shape[a] else None) for a in every)
    elif op is Op.TRANSPOSE:
        yield from enumerate(node.param)
    elif op in (Op.SLICE, Op.PAD):
        yield from ((a, a) for a in every if node.param[a] == range(max(old[a], node.shape[a])))
    elif op in REDUCTIONS:
        yield from ((None if a in node.param else a, a) for a in every)
    elif op in (Op.TAKE, Op.SCATTER_ADD):
        yield (0, None, 0) if op is Op.TAKE else (None, 0, 0)
        yield from ((a, a, None) for a in every[1:])
    elif op is Op.MATMUL:
        *leading, rows, columns = every
        yield from ((a, a, a) for a in leading)
        yield from [(rows, rows, None), (columns, None, columns), (None, columns, rows)]
    elif op in (Op.CONV, Op.CONV_INPUT_GRAD):
        yield 0, 0, None
    elif op is Op.CONV_KERNEL_GRAD:
        yield None, 0, 0
    elif op in _POOLING:
        yield (0,) * (1 + count)


def _along(node: Node, division: Division, axis: int | None, theirs: Sequence[int | None]) -> Plan:
    param = node.param
    if node.op in (Op.SLICE, Op.PAD) and axis is not None:
        param = _with(param, axis, range(division.width * division.unit))
    return Plan(division.along(axis), [*map(division.along, theirs)], param)


def _in_blocks(node: Node, division: Division) -> Plan | None:
    """Divide the table and the indices alike, if no index then points to another rank."""
    x, reads = node.operands[0], separate_reads(node)
    length, count = (x if node.op is Op.TAKE else node).shape[0], reads[0].size
    if len(reads) > 1 and (first := division.part(range(count))):
        division = first[0]
    if not all(stays_in_block(each, length, division.blocks) for each in reads):
        return None
    table, rows = (Division.of(0, n // division.blocks, division.table) for n in (length, count))
    rows = Division.joined([rows] * len(reads))
    if node.op is Op.TAKE:
        return Plan(rows, [table, rows], None, table)
    return Plan(table, [rows, rows], None, table)


def _like(division: Division, node: Node) -> Division:
    """Divide an array that is to be joined to one with this division."""
    if (length := node.shape[division.axis]) == division.length:
        return division
    return Division.of(division.axis, 1, even_shares(length, len(division.table)))


def _stored(node: Node) -> int:
    return (node.operands[0] if node.op is Op.BROADCAST else node).size


def _with(spans: Sequence[range], axis: int, span: range) -> tuple[range, ...]:
    return *spans[:axis], span, *spans[axis + 1 :]
