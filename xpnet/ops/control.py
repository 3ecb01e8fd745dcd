"""Choosing between functions, and applying one many times."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from xpnet.backends import Array, is_array
from xpnet.errors import ShapeError, TraceError
from xpnet.graph import recording
from xpnet.graph.batching import Batching
from xpnet.graph.branches import either
from xpnet.graph.nodes import Node
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.graph.variable import value_of
from xpnet.ops.arguments import array, op
from xpnet.ops.shaping import reshape, stack
from xpnet.storage import rebuilding


@op
def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    """Return what one of two functions returns.

    A trace computes both. It keeps the chosen one's results, assignments, losses and gradients.

    Args:
        pred: One boolean.
        true_fn: A function without arguments, for when it is true.
        false_fn: Another, whose results have the same shapes.
    """
    pred = value_of(pred)
    if recording.current() is not None and is_array(pred):
        return either(reshape(array(pred, "bool"), ()), true_fn, false_fn)
    return true_fn() if pred else false_fn()


@op
def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """Return what one of several functions returns, as `cond` does for two.

    Args:
        index: Which one. It is held within the list's bounds.
        branches: A list of functions.
        *operands: Their arguments.
    """
    first, *others = branches
    if not others:
        return first(*operands)
    later = functools.partial(switch, index - 1, others, *operands)
    return cond(index <= 0, functools.partial(first, *operands), later)


@op
def fori_loop(lower: int, upper: int, body_fun: Callable[[int, Any], Any], init_val: Any) -> Any:
    """Repeat `value = body_fun(i, value)`. A trace records every round.

    Args:
        lower: The first `i`.
        upper: One more than the last. Neither may depend on traced values.
        body_fun: Takes `i` and the value, and returns the next value.
        init_val: The first value.
    """
    rebuilding.check_loop(upper - lower)
    return functools.reduce(lambda value, i: body_fun(i, value), range(lower, upper), init_val)


def _rows(elements: Any) -> tuple[Any, int]:
    is_numbers = all(isinstance(leaf, int | float) for leaf in leaves(elements))
    elements = array(elements) if is_numbers else map_leaves(array, elements)
    first, *others = (tuple(x.shape[:1]) for x in leaves(elements))
    if not first or any(each != first for each in others):
        shapes = map_leaves(lambda x: str(tuple(x.shape)), elements)
        raise ShapeError(f"The arrays to map over need first axes of one length, not {shapes}.")
    return elements, first[0]


@op
def map(f: Callable[[Any], Any], xs: Any) -> Any:
    """Apply a function to one row after another, and stack the results. A trace records each.

    Args:
        f: Takes one row.
        xs: An array, or a list or dict of arrays with the same rows.
    """
    xs, count = _rows(xs)
    if not count:
        raise ShapeError("There are no rows to map over, so the result's shape is unknown.")
    rebuilding.check_loop(count)
    results = [f(map_leaves(lambda x, n=row: x[n, ...], xs)) for row in range(count)]  # type: ignore[misc]
    columns = zip(*(leaves(result) for result in results), strict=True)
    return map_leaves(lambda _: stack(next(columns)), results[0])


@op
def vectorized_map(function: Callable[[Any], Any], elements: Any) -> Any:
    """Return `map(function, elements)`. A trace records one row, and computes all at once.

    Args:
        function: Takes one row. In a trace, all rows share its random draws.
        elements: An array, or a list or dict of arrays with the same rows.
    """
    if (state := recording.current()) is None:
        return map(function, elements)
    elements, count = _rows(elements)
    each = Batching(count)

    def effects() -> set[Node]:
        return {*state.values.values(), *leaves(state.added_losses)}

    def stacked(y: Any) -> Array:
        return reshape(each.real(y := array(y)), (count, *y.shape))

    before = effects()
    results = function(map_leaves(lambda x: each.stand_in(x, x.shape[1:]), elements))
    if any(each.varies(node) for node in effects() - before):
        raise TraceError(
            "vectorized_map computes all rows at once, so no row can assign a Variable or add a "
            "loss of its own. Return the value, or use ops.map."
        )
    return map_leaves(stacked, results)
