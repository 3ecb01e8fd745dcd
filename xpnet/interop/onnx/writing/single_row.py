"""Checking that a model treats a batch of one row as it treats any other.

Simplifying such a trace removes too much for it to be merged with the others. So it is compared,
as it was recorded, with what the traces for two, three and four rows lead one to expect.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet.graph.nodes import Graph, Node, ancestors
from xpnet.graph.primitives import REDUCTIONS
from xpnet.graph.primitives import Primitive as Op
from xpnet.interop.onnx.writing.terms import NotFree, Term, form, merge


def check_single_row(single: Graph, following: Sequence[Graph], imported: set[str]) -> None:
    """Raise NotFree unless `single` continues the graphs for two, three and four rows.

    The models named in `imported` hold no user's code, and may store one row in another order.
    """
    single, *following = map(_with_open_bodies, (single, *following))
    pending, seen = list(zip(single.outputs, merge(following).outputs, strict=True)), set()
    while pending:
        node, term = pending.pop()
        while node.operands and _is_idle(node.op, node.param, node.operands[0].shape, node.shape):
            node = node.operands[0]
        while term.operands and _is_idle(
            term.op, _param(term), *map(_shape, (term.operands[0], term))
        ):
            term = term.operands[0]
        if (node, term) in seen:
            continue
        seen.add((node, term))
        if _alike(node, term):
            pending += zip(node.operands, term.operands, strict=True)
        elif not all(imported.intersection(x.origin.split("/")) for x in (node, term)):
            raise NotFree(
                f"in {node.origin or term.origin or 'the model'}, a batch of one row is computed "
                "differently"
            )


def _with_open_bodies(graph: Graph) -> Graph:
    """Make each loop a plain node of its first carries, its sequences and its body's outputs.

    Those read captured arrays directly, as which ones are captured may depend on idle views.
    """

    def opened(roots: Sequence[Node], new: dict[Node, Node]) -> list[Node]:
        for node in ancestors(roots, ends_at=new):
            op, param, operands = node.op, node.param, [new.get(x, x) for x in node.operands]
            if op is Op.SCAN and node not in new:
                own = param.carries + param.sequences
                captured = dict(zip(param.body.inputs[own:], operands[own:], strict=True))
                operands[own:] = opened(param.body.outputs, captured)
                op, param = Op.IDENTITY, (form(node), param.length)
            new.setdefault(node, Node(op, (*operands,), node.shape, node.dtype, param, node.origin))
        return [new[root] for root in roots]

    return Graph(graph.inputs, opened(graph.outputs, {x: x for x in graph.inputs}), {})


def _alike(node: Node, term: Term) -> bool:
    found = node.op, node.dtype, node.shape, len(node.operands)
    if found != (term.op, term.dtype, _shape(term), len(term.operands)):
        return False
    if node.op is not Op.CONSTANT:
        return bool(node.param == _param(term))
    parts = [each.param[tuple(map(slice, node.shape))] for each in term.nodes]
    fixed = all(np.array_equal(part, parts[0], equal_nan=True) for part in parts)
    return np.array_equal(node.param, parts[0] if fixed else _continued(*parts), equal_nan=True)


def _is_idle(op: Op, param: Any, old: Sequence[int], new: Sequence[int]) -> bool:
    """Tell whether an operation leaves the elements in their order. Tracing may skip it then."""
    if op is Op.TRANSPOSE:
        long = [axis for axis in param if old[axis] > 1]
        return long == sorted(long)
    if op is Op.SLICE:
        return bool(param == tuple(map(range, old)))
    return op in (Op.RESHAPE, Op.BROADCAST) or (
        op in REDUCTIONS and math.prod(old) == math.prod(new)
    )


def _shape(term: Term) -> Any:
    return _continued(*(node.shape for node in term.nodes))


def _param(term: Term) -> Any:
    return _continued(*(node.param for node in term.nodes))


def _continued(two: Any, three: Any, four: Any) -> Any:
    """Return the value for one row, given a length, its square or anything made of those."""
    if isinstance(two, range):
        return range(*_continued(*((r.start, r.stop, r.step) for r in (two, three, four))))
    if isinstance(two, tuple):
        return tuple(map(_continued, two, three, four))
    return 3 * (two - three) + four if isinstance(two, int | np.number | np.ndarray) else two
