"""Nodes and graphs: plain data, with every shape known."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from xpnet.graph.primitives import Primitive, Shape

if TYPE_CHECKING:
    from xpnet.graph.variable import Variable

DType: TypeAlias = np.dtype[Any]
_Item = TypeVar("_Item")

_serials = itertools.count()


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One operation and its result's type. `origin` names the layer that made it."""

    op: Primitive
    operands: tuple[Node, ...]
    shape: Shape
    dtype: DType
    param: Any = None
    origin: str = ""
    serial: int = field(default_factory=_serials.__next__)
    gradient_of: Primitive | None = None  # The operation whose gradient rule made it.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"%{self.serial}:{self.op.name.lower()}:{self.dtype}{list(self.shape)}"


def ancestors(roots: Iterable[Node], since: int = 0, ends_at: Container[Node] = ()) -> list[Node]:
    """Return `roots` and what they depend on, from serial `since` on, operands first.

    The search does not go on to the operands of the nodes in `ends_at`.
    """
    found: set[Node] = set()
    stack = list(roots)
    while stack:
        node = stack.pop()
        if node not in found and node.serial >= since:
            found.add(node)
            if node not in ends_at:
                stack.extend(node.operands)
    return sorted(found, key=lambda node: node.serial)


@dataclass
class Graph:
    """A pure function of inputs and Variables. Updates land after every old value is read."""

    inputs: list[Node]
    outputs: list[Node]
    updates: dict[Variable, Node]

    def nodes(self) -> list[Node]:
        """Return the nodes that the outputs and updates need, operands first."""
        return ancestors([*self.outputs, *self.updates.values()])

    def variables(self) -> list[Variable]:
        """Return the Variables read or written, in a stable order."""
        read = [node.param for node in self.nodes() if node.op is Primitive.READ]
        return list(dict.fromkeys([*read, *self.updates]))


@dataclass(frozen=True, eq=False)
class Loop:
    """What a SCAN repeats, for each of `length` positions along its sequences' first axis.

    The body's inputs go with the SCAN's operands: the carries, one position of each sequence, and
    the captured arrays, which are the same in every step. Its outputs are the next carries, and
    then the values to stack by position. It reads no Variable and updates none.
    """

    body: Graph
    carries: int
    sequences: int
    length: int
    reverse: bool
    recompute: bool
    """Whether to keep memory low: the gradient stores only carries, and no work leaves the loop."""

    @property
    def positions(self) -> range:
        """The positions, in the order of the steps."""
        return range(self.length)[:: -1 if self.reverse else 1]

    def parted(self, items: Sequence[_Item]) -> tuple[list[_Item], list[_Item], list[_Item]]:
        """Divide what goes with the operands into carries, sequences and captured arrays."""
        first, second = self.carries, self.carries + self.sequences
        return [*items[:first]], [*items[first:second]], [*items[second:]]


def with_bodies(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield `nodes`, and before each SCAN among them all the nodes of its body."""
    for node in nodes:
        if node.op is Primitive.SCAN:
            yield from with_bodies(node.param.body.nodes())
        yield node


def count_steps(graph: Graph) -> int:
    """Count the steps that a graph's loops take, with those of the loops inside them."""
    loops = (node.param for node in graph.nodes() if node.op is Primitive.SCAN)
    return sum(loop.length * max(1, count_steps(loop.body)) for loop in loops)


def neutral(reduction: Node) -> float:
    """Return the value that a reduction starts from."""
    dtype = reduction.dtype
    lowest: float
    highest: float
    if dtype.kind in "iu":
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        lowest, highest = (-math.inf, math.inf) if dtype.kind == "f" else (0, 1)
    values = {Primitive.SUM: 0, Primitive.PROD: 1, Primitive.MAX: lowest, Primitive.MIN: highest}
    return values[reduction.op]
