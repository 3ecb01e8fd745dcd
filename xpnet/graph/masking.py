"""Keeping masked logits and values with a weight of 0 out of the gradients.

Such a value gets a gradient of 0, but the rules before it would multiply that by infinity or NaN.
Guards cost time, so a step without weights has them only where logits may be masked: from users'
code after the last product to the loss or the softmax. With weights, any computed value is guarded.
"""

import collections
import functools
from collections.abc import Callable, Container, Iterable, Sequence

from xpnet.backends import Array
from xpnet.graph.elementwise import isfinite, isnan, where
from xpnet.graph.nodes import Node, ancestors, with_bodies
from xpnet.graph.primitives import LEAVES, MATH_FUNCTIONS, VIEWS, Primitive
from xpnet.graph.tracer import Tracer, array_namespace

_PRODUCTS = {Primitive.MATMUL, Primitive.CONV, Primitive.CONV_INPUT_GRAD}
_AS_GIVEN = LEAVES | VIEWS | {Primitive.IDENTITY, Primitive.CAST}
_FACTORS = {Primitive.MULTIPLY, Primitive.DIVIDE}
# Their rules multiply or divide the gradient by a value.
_SCALING = MATH_FUNCTIONS | _FACTORS | {Primitive.ABS, Primitive.PROD, Primitive.MAX, Primitive.MIN}


def times(weights: Array, values: Array) -> Array:
    """Return the product, which is 0 where the weight is, whatever the value."""
    xp = array_namespace(values)
    return weights * xp.where((weights != 0) | xp.isfinite(values), values, xp.zeros_like(values))


def weighted(weights: Array, values: Array) -> Array:
    """Like `times`, and a weight of 0 also hides what led to its value from the gradients."""
    note_discarded(values)
    return times(weights, values)


def note_discarded(values: Array) -> None:
    """Say that some of these values will be dropped, and that those may come from NaN."""
    if isinstance(values, Tracer):
        values.state.weighted.add(values.node)


def note_logits(logits: Array) -> None:
    """Say that users' code may have masked these values, and then scaled them."""
    if isinstance(logits, Tracer):
        logits.state.logits.add(logits.node)


def note_output(y: Array) -> None:
    """Say that a loss takes these values, which may or may not be logits."""
    if isinstance(y, Tracer):
        y.state.outputs.add(y.node)


def at_risk(output: Tracer) -> set[Node]:
    """Return the nodes that may be infinite or NaN where their gradient is 0."""
    state, flow = output.state, _Flow(output.node)
    users = {"", *state.users_origins}  # A function that is given to `grad` has no origin.

    def after_users_code(ends: Iterable[Node]) -> set[Node]:
        return flow.following(lambda node: node.origin in users, ends, _PRODUCTS)

    masked = after_users_code(state.logits)
    # In what may be no logits, NaN from a log or a root is the user's to hear of.
    masked |= {node for node in after_users_code(state.outputs) if node.op in _FACTORS}
    # The inputs and the weights themselves are finite.
    return masked | flow.following(lambda node: node.op not in _AS_GIVEN, state.weighted)


class _Flow:
    """Where values come from, also into and out of the loops that lead to `output`."""

    def __init__(self, output: Node) -> None:
        self._output = output

    @functools.cached_property
    def _links(self) -> dict[Node, list[Node]]:
        """What each input of a loop's body is, in the first step and in later ones."""
        links = collections.defaultdict(list)
        for node in with_bodies(ancestors([self._output])):
            if node.op is Primitive.SCAN:
                body = node.param.body
                for given in (node.operands, body.outputs[: node.param.carries]):
                    for x, source in zip(body.inputs, given, strict=False):
                        links[x].append(source)
        return links

    def _sources(self, node: Node) -> Sequence[Node]:
        if node.op is Primitive.RESULT:
            return [node.operands[0].param.body.outputs[node.param]]
        return self._links[node] if node.op is Primitive.INPUT else node.operands

    def following(
        self, starts: Callable[[Node], bool], ends: Iterable[Node], stops: Container[Primitive] = ()
    ) -> set[Node]:
        """Search from `ends` back to `stops`. Return the `starts` and what follows them."""
        readers: dict[Node, list[Node]] = {node: [] for node in ends}
        pending = list(readers)
        for node in pending:
            for x in () if node.op in stops else self._sources(node):
                if x not in readers:
                    pending.append(x)
                readers.setdefault(x, []).append(node)
        found, pending = set(), list(filter(starts, readers))
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += readers[node]
        return found


def guarded_operands(y: Tracer, operands: Sequence[Tracer], risky: Container[Node]) -> list[Array]:
    """Return the operands for `y`'s rules. A product would sum NaN over the rows."""
    if y.node.op not in _PRODUCTS:
        return list(operands)
    return [where(isfinite(x), x, 0) if x.node in risky else x for x in operands]


def guarded_part(part: Array, dy: Array, y: Tracer, risky: Container[Node]) -> Array:
    """Return what a rule of `y` gave, with 0 where it made NaN of a gradient of 0."""
    needed = y.node in risky and y.node.op in _SCALING
    return where((dy == 0) & isnan(part), 0, part) if needed else part
