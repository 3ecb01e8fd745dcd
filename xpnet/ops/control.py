"""Choosing between functions, and applying one many times."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from xpnet.backends import Array, dtype_of, is_array
from xpnet.errors import ShapeError, TraceError
from xpnet.graph import recording
from xpnet.graph.batching import Batching, tracer_of
from xpnet.graph.branches import either, ordered_like
from xpnet.graph.creation import result_type
from xpnet.graph.nodes import Node
from xpnet.graph.scanning import traced_scan
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.graph.variable import value_of
from xpnet.ops.arguments import array, op, xp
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
    if all(isinstance(leaf, int | float) for leaf in leaves(elements)):
        elements = array(elements)
    elements = map_leaves(lambda x: x if x is None else array(x), elements)
    first, *others = (tuple(x.shape[:1]) for x in _present(elements))
    if not first or any(each != first for each in others):
        shapes = [tuple(x.shape) for x in _present(elements)]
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
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: bool | int = 1,
    *,
    recompute: bool = False,
) -> tuple[Any, Any]:
    """Repeat `carry, y = f(carry, x)` for each row `x` of `xs`, and stack the `y`s.

    A trace records one step, so the time to compile does not grow with the length.

    Args:
        f: Takes the carry and one row. It returns the next carry, with the same shapes and dtypes,
            and an output, which may be `None`.
        init: The first carry: an array, a list or dict of arrays, or `None`. A lone Python number
            becomes a float if `xs` has floats, and has 64 bits if `xs` has.
        xs: An array, or a list or dict of arrays with the same rows. With `None`, `f` gets `None`.
        length: The number of steps. It is needed only without `xs`.
        reverse: Whether to go from the last row to the first. Each output stays at its row's place.
        unroll: Keras's hint for its compiler. It changes nothing here.
        recompute: Whether the gradient computes each step again, and so stores only the carries.
            That is slower, but saves memory if a step's inner values are large.

    Returns:
        The last carry, and the outputs stacked along a new first axis.

    Examples:
        >>> total, running = xpnet.scan(lambda s, x: (s + x, s + x), 0.0, np.float32([1, 2, 3]))
        >>> float(total), running.tolist()
        (6.0, [1.0, 3.0, 6.0])
    """
    xs, count = _rows(xs) if _present(xs) else (xs, length)
    if count is None or count < 1 or length not in (None, count):
        given = f"xs has {count} rows" if _present(xs) else "there is no xs"
        raise ShapeError(f"scan needs one length of 1 or more, but {given} and {length=}.")
    if isinstance(init, int | float) and not isinstance(init, bool):
        init = array(init, result_type(array(init), *_present(xs)))
    init, outputs = map_leaves(lambda x: x if x is None else array(x), init), list[Any]()

    def step(carries: list[Array], parts: list[Array]) -> tuple[list[Array], list[Array]]:
        both = f(_filled(init, carries), _filled(xs, parts))
        if not isinstance(both, tuple | list) or len(both) != 2:
            raise TypeError(f"scan's function must return (carry, output or None), not {both!r}.")
        carry, y = map_leaves(lambda x: x if x is None else array(x), both)
        if _types(carry) != _types(init):
            raise ShapeError(
                f"scan's function got the carry {_types(init)} and returned {_types(carry)}. Give "
                "the first carry the shapes and dtypes that the function returns."
            )
        outputs[:] = [y]
        return _present(ordered_like(init, carry)), _present(y)

    carries, sequences = _present(init), _present(xs)
    if (state := recording.current()) is not None:
        options = operator.index(count), bool(reverse), bool(recompute)
        carries, stacks = traced_scan(state, step, carries, sequences, options)
    else:
        steps: list[Any] = [None] * count
        for position in range(count)[:: -1 if reverse else 1]:
            carries, steps[position] = step(carries, [x[position, ...] for x in sequences])
        stacks = [xp.stack(column) for column in zip(*steps, strict=True)]
    return _filled(init, carries), _filled(outputs[0], stacks)


def _present(tree: Any) -> list[Array]:
    return [leaf for leaf in leaves(tree) if leaf is not None]


def _filled(tree: Any, arrays: Iterable[Array]) -> Any:
    supply = iter(arrays)
    return map_leaves(lambda leaf: leaf if leaf is None else next(supply), tree)


def _types(tree: Any) -> Any:
    """Describe nested arrays, such that a list equals a tuple and no padded length is fixed."""
    if isinstance(tree, dict):
        return {key: _types(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [_types(item) for item in tree]
    return tree if tree is None else (str(dtype_of(tree)), tuple(tree.shape))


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

    before, taken = effects(), len(state.differentiated)
    results = function(map_leaves(lambda x: each.stand_in(x, x.shape[1:]), elements))
    if any(each.varies(node) for node in effects() - before):
        raise TraceError(
            "vectorized_map computes all rows at once, so no row can assign a Variable or add a "
            "loss of its own. Return the value, or use ops.map."
        )
    state.differentiated[taken:] = [
        xp.sum(each.real(tracer_of(node))).node for node in state.differentiated[taken:]
    ]
    return map_leaves(stacked, results)
