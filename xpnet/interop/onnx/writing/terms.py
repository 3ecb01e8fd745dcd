"""One graph whose lengths may be free, found by comparing traces at several sizes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpnet.graph.nodes import Graph, Node
from xpnet.graph.primitives import Primitive

Length: TypeAlias = int | tuple[int, ...]
"""A number that is fixed, or else its value in each trace."""


class NotFree(Exception):
    """Something depends on a free length in a way that cannot be written down."""


def length_of(values: Iterable[int]) -> Length:
    each = tuple(map(int, values))
    return each[0] if len(set(each)) == 1 else each


def form(node: Node) -> object:
    """Return what a loop is at every size, apart from its body's nodes."""
    loop = node.param if node.op is Primitive.SCAN else None
    return loop and (loop.carries, loop.sequences, len(loop.body.outputs), loop.reverse)


class Term:
    """The nodes that play one part in each of the traces."""

    def __init__(self, nodes: tuple[Node, ...]) -> None:
        first = nodes[0]
        self.nodes, self.op, self.dtype, self.origin = nodes, first.op, first.dtype, first.origin
        if len({(n.op, n.dtype, len(n.shape), len(n.operands), form(n)) for n in nodes}) > 1:
            self.origin = max(node.origin for node in nodes)
            raise self.refusal("the computation")
        self.shape = tuple(map(length_of, zip(*(node.shape for node in nodes), strict=True)))
        self.rank = len(self.shape)
        self.operands: list[Term] = []
        self.uses = 0

    def refusal(self, what: str) -> NotFree:
        return NotFree(f"in {self.origin or 'the preprocessing'}, {what} changes with the size")

    @property
    def param(self) -> Any:
        """The `param` that every trace agrees on."""
        if any(node.param != self.nodes[0].param for node in self.nodes):
            raise self.refusal(f"a setting of {self.op.name.lower()}")
        return self.nodes[0].param

    @property
    def narrow(self) -> Term:
        """This term before it was broadcast."""
        return self.operands[0] if self.op is Primitive.BROADCAST else self

    @property
    def constant(self) -> Any:
        """The array that this term is at every size, or `None`."""
        if self.op is not Primitive.CONSTANT:
            return None
        first, *others = (node.param for node in self.nodes)
        same = all(np.array_equal(first, other, equal_nan=True) for other in others)
        return first if same else None

    def fixed(self, axes: Iterable[int]) -> list[int]:
        """Return the lengths of axes that must not be free."""
        lengths = [self.shape[axis] for axis in axes]
        if not all(isinstance(length, int) for length in lengths):
            raise self.refusal(f"an axis that {self.op.name.lower()} needs to know")
        return [length for length in lengths if isinstance(length, int)]


class MergedGraph(NamedTuple):
    """What several traces of one model share."""

    inputs: list[Term]
    outputs: list[Term]
    terms: list[Term]  # All of them, each after its operands.


def merge(graphs: Sequence[Graph]) -> MergedGraph:
    """Pair up the nodes of traces that differ only in their lengths."""
    terms: dict[tuple[Node, ...], Term] = {}
    pending: list[Term] = []

    def pair(lists: Iterable[Sequence[Node]]) -> list[Term]:
        found = []
        for nodes in zip(*lists, strict=True):
            if nodes not in terms:
                terms[nodes] = Term(nodes)
                pending.append(terms[nodes])
            terms[nodes].uses += 1
            found.append(terms[nodes])
        return found

    inputs, outputs = pair(g.inputs for g in graphs), pair(g.outputs for g in graphs)
    while pending:
        term = pending.pop()
        term.operands = pair(node.operands for node in term.nodes)
    return MergedGraph(inputs, outputs, sorted(terms.values(), key=lambda t: t.nodes[0].serial))
