"""Keeping masked logits and values with a weight of 0 out of the gradients.

Such a value gets a gradient of 0, but the rules before it would multiply that by infinity or NaN.
Guards cost time, so a step without weights has them only where logits may be masked: from users'
code after the last product to the loss or the softmax. With weights, any computed value is guarded.
"""

from collections.abc import Container, Iterable, Sequence

from xpnet.backends import Array
from xpnet.graph.elementwise import isfinite, isnan, where
from xpnet.graph.nodes import Node, ancestors, with_bodies
from xpnet.graph.primitives import LEAVES, MATH_FUNCTIONS, VIEWS, Primitive
from xpnet.graph.recording import Recording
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
    if isinstance(values, Tracer):
        values.state.weighted.add(values.node)
    return times(weights, values)


def note_logits(logits: Array) -> None:
    """Say that users' code may have masked these values, and then scaled them."""
    if isinstance(logits, Tracer):
        logits.state.logits.add(logits.node)


def note_output(y: Array) -> None:
    """Say that a loss takes these values, which may or may not be logits."""
    if isinstance(y, Tracer):
        y.state.outputs.add(y.node)


def at_risk(state: Recording) -> set[Node]:
    """Return the nodes that may be infinite or NaN where their gradient is 0."""
    masked = _after_users_code(state, state.logits)
    # In what may be no logits, NaN from a log or a root is the user's to hear of.
    masked |= {node for node in _after_users_code(state, state.outputs) if node.op in _FACTORS}
    computed: set[Node] = set()  # The inputs and the weights themselves are finite.
    for node in ancestors(state.weighted):
        if node.op not in _AS_GIVEN or not computed.isdisjoint(node.operands):
            computed.add(node)
        if node.op is Primitive.SCAN:
            inputs = node.param.body.inputs
            given = {x for x, y in zip(inputs, node.operands, strict=True) if y not in computed}
            computed |= {*with_bodies([node])} - (given - {*inputs[: node.param.carries]})
    return masked | computed


def _after_users_code(state: Recording, ends: Iterable[Node]) -> set[Node]:
    """Return what users' code makes, and what follows it, from the last products to `ends`."""
    users = {"", *state.users_origins}  # A function that is given to `grad` has no origin.
    found: set[Node] = set()
    for node in sorted(_since_products(ends), key=lambda node: node.serial):
        if node.origin in users or not found.isdisjoint(node.operands):
            found.add(node)
    return found


def _since_products(ends: Iterable[Node]) -> set[Node]:
    """Return `ends` and what leads to them, back to the last products."""
    found, pending = set(), list(ends)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += () if node.op in _PRODUCTS else node.operands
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
