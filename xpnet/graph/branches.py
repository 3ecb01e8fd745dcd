"""Tracing both sides of a choice, such that only the chosen one has any effect."""

from collections.abc import Callable
from typing import Any

from xpnet.backends import Array
from xpnet.errors import TraceError
from xpnet.graph import recording
from xpnet.graph.creation import asarray
from xpnet.graph.elementwise import elementwise, where
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Primitive
from xpnet.graph.tracer import Tracer
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.graph.variable import Variable


def either(chosen: Array, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """Return the results of `first` if `chosen` holds, and else those of `second`."""
    state = recording.current()
    assert state is not None
    (a, a_values), (b, b_values) = _branch(state, chosen, first), _branch(state, ~chosen, second)
    shapes = [map_leaves(lambda x: x if x is None else [*x.shape], side) for side in (a, b)]
    if shapes[0] != shapes[1]:
        raise TraceError(f"Both branches must return the same shapes, not {a} and {b}.")
    for variable in a_values | b_values:
        nodes = (values.get(variable, state.reads[variable]) for values in (a_values, b_values))
        if (one := next(nodes)) is not (other := next(nodes)):
            variable.assign(where(chosen, Tracer(one, state), Tracer(other, state)))
    others = iter(leaves(ordered_like(a, b)))
    return map_leaves(lambda x: y if (y := next(others)) is None else where(chosen, x, y), a)


def ordered_like(first: Any, tree: Any) -> Any:
    """Return `tree` as nested lists, with the values of its dicts in the order of `first`'s."""
    if isinstance(first, dict):
        return [ordered_like(first[key], tree[key]) for key in first]
    return list(map(ordered_like, first, tree)) if isinstance(first, list | tuple) else tree


def _branch(
    state: recording.Recording, taken: Array, function: Callable[[], Any]
) -> tuple[Any, dict[Variable, Node]]:
    """Trace one side, and return its results and what the Variables hold after it.

    The other side may compute `sqrt(-1)`, whose gradient is `0 * NaN`. So each float from outside
    comes in through a `where`, which lets a gradient back only if the side is taken.
    """
    outer, before, start = state.entering, dict(state.values), asarray(0).node.serial
    gates: dict[Node, Tracer] = {}
    losses = recording.LossesSince(state)

    def entering(x: Tracer) -> Tracer:
        if x.dtype.kind != "f" or x.node.serial > start:
            return x
        if x.node not in gates:
            state.entering = outer
            gates[x.node] = where(taken, x, elementwise(Primitive.STOP_GRADIENT)(x))
            state.entering = entering
        return gates[x.node]

    state.entering = entering
    try:
        results = map_leaves(lambda x: x if x is None else asarray(x), function())
        losses.replace(lambda term: where(taken, Tracer(term, state), 0).node)
        return results, dict(state.values)
    finally:
        state.entering, state.values = outer, before
