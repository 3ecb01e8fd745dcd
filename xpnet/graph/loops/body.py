"""Making a SCAN out of nodes that were recorded on stand-ins for one step's arrays."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from xpnet.graph import creation, recording
from xpnet.graph.batching import tracer_of
from xpnet.graph.nodes import Graph, Loop, Node, ancestors
from xpnet.graph.primitives import Primitive
from xpnet.graph.tracer import Tracer, emit


def dependents(nodes: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """Return `sources`, and those of `nodes`, listed operands first, that depend on them."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.operands):
            found.add(node)
    return found


def substituted(roots: Sequence[Node], new: Mapping[Node, Node]) -> list[Node]:
    """Record `roots` again, with the values of `new` in place of its keys."""
    made, since = dict(new), min((node.serial for node in new), default=np.iinfo(int).max)
    for node in ancestors(roots, since, ends_at=new):
        if node not in made and any(x in made for x in node.operands):
            made[node] = _copy(node, operands=tuple(made.get(x, x) for x in node.operands))
    return [made.get(root, root) for root in roots]


def _copy(node: Node, **changes: object) -> Node:
    """Make a later twin of a node, of which the trace knows the same."""
    state = tracer_of(node).state
    twin = Node(node.op, node.operands, node.shape, node.dtype, node.param, node.origin)
    twin = dataclasses.replace(twin, gradient_of=node.gradient_of, **changes)  # type: ignore[arg-type]
    if node in state.shapes:
        state.shapes[twin] = state.shapes[node]
    for marked in (state.weighted, state.logits, state.outputs):
        if node in marked:
            marked.add(twin)
    return twin


def results(loop: Loop, operands: Sequence[Tracer]) -> list[Tracer]:
    """Record a SCAN, and return its last carries and then its stacked outputs."""
    scan = emit(Primitive.SCAN, operands, (), "float32", loop)
    made = []
    for number, y in enumerate(map(tracer_of, loop.body.outputs)):
        shape = y.shape if number < loop.carries else (loop.length, *y.shape)
        made.append(emit(Primitive.RESULT, [scan], shape, y.dtype, number))
    return made


class Body:
    """A loop while it is recorded. Whatever depends on none of its stand-ins stays outside it."""

    def __init__(
        self,
        length: int,
        reverse: bool,
        recompute: bool,
        rewrite: Callable[[Graph], Graph] = lambda body: body,
    ) -> None:
        self._rewrite = rewrite
        self.length, self._reverse, self._recompute = length, reverse, recompute
        self.carries: dict[Node, Tracer] = {}
        self.slices: dict[Node, Tracer] = {}

    def carry(self, first: Tracer) -> Tracer:
        """Return the stand-in for a value that each step hands to the next."""
        part = emit(Primitive.INPUT, (), first.shape, first.dtype)
        self.carries[part.node] = first
        return part

    def slice(self, xs: Tracer) -> Tracer:
        """Return the stand-in for one position of `xs`."""
        if not xs.node.size:  # No engine has to deal with an operand without elements.
            return creation.zeros(xs.shape[1:], dtype=xs.dtype)
        part = emit(Primitive.INPUT, (), xs.shape[1:], xs.dtype)
        self.slices[part.node] = xs
        return part

    def close(self, nexts: Sequence[Node], ys: Sequence[Node]) -> tuple[list[Tracer], list[Tracer]]:
        """Take each carry's next value and a step's outputs. Return the last ones, and stacks."""
        updates = {part: y for part, y in zip(self.carries, nexts, strict=True) if y.size}
        roots, parts = [*updates.values(), *(y for y in ys if y.size)], self.carries | self.slices
        since = min((part.serial for part in parts), default=0)
        nodes = ancestors(roots, since)
        inside = dependents(nodes, parts)
        slices = [node for node in nodes if node in self.slices]
        used = [*roots, *(x for node in nodes if node in inside for x in node.operands)]
        outside = [x for x in dict.fromkeys(used) if x not in inside or not x.size]
        captured = [x for x in dict.fromkeys(map(_narrow, outside)) if not _is_literal(x)]
        given = {part: parts[part] for part in (*updates, *slices)}
        given |= {x: tracer_of(x) for x in captured}
        new = {
            x: _copy(x, op=Primitive.INPUT, operands=(), param=position)
            for position, x in enumerate(given)
        }
        inputs = list(new.values())
        for x in (x for x in outside if not x.size):
            new[x] = _copy(x, op=Primitive.CONSTANT, operands=(), param=np.empty(x.shape, x.dtype))
        body = self._rewrite(Graph(inputs, substituted(roots, new), {}))
        loop = Loop(body, len(updates), len(slices), self.length, self._reverse, self._recompute)
        made = iter(results(loop, list(given.values())))
        lasts = [next(made) if part in updates else x for part, x in self.carries.items()]
        return lasts, [next(made) if y.size else self._nothing(tracer_of(y)) for y in ys]

    def _nothing(self, y: Tracer) -> Tracer:
        with recording.origin(y.node.origin):
            return creation.zeros((self.length, *y.shape), dtype=y.dtype)


def _narrow(node: Node) -> Node:
    """A broadcast stays in the body, where it costs nothing."""
    while node.op is Primitive.BROADCAST and node.size:
        (node,) = node.operands
    return node


def _is_literal(node: Node) -> bool:
    while node.op is Primitive.RESHAPE:
        (node,) = node.operands
    return not node.size or (node.op is Primitive.CONSTANT and node.size == 1)
