"""Matching the arguments of a call to those that a layer's `call` and `build` declare."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from xpnet.graph.tracing import leaves
from xpnet.layers.symbols import shapes_of

if TYPE_CHECKING:
    from xpnet.layers.base import Layer


def take_first_argument(layer: Layer, kwargs: dict[str, Any]) -> Any:
    """Remove and return the layer's input, which was passed under the name that `call` gives it."""
    name = next(iter(inspect.signature(layer.call).parameters), "inputs")
    if name not in kwargs:
        raise TypeError(f"{layer!r} needs an input, as its first argument or as {name}=.")
    return kwargs.pop(name)


def build_arguments(
    layer: Layer, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Return the shapes that `build` asks for, by position and by name, given a call's arguments.

    One parameter gets the input's shape, whatever its name. Of several, `value_shape` gets that of
    the argument `value`.
    """
    declared = inspect.signature(layer.build).parameters.values()
    names = [p.name for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if not names:
        takes_all = any(p.kind is p.VAR_POSITIONAL for p in declared)
        return [shapes_of(x) for x in args if takes_all and _has_arrays(x)], {}
    if len(names) == 1:
        return [shapes_of(args[0])], {}
    given = dict(zip(inspect.signature(layer.call).parameters, args, strict=False)) | dict(kwargs)
    shapes = {f"{name}_shape": shapes_of(x) for name, x in given.items() if _has_arrays(x)}
    named = {names[0]: shapes_of(args[0])} | {n: shapes[n] for n in names if n in shapes}
    for p in declared:
        if p.name in names and p.name not in named and p.default is p.empty:
            raise TypeError(
                f"`build` asks for {p.name}, but this call gives only {', '.join(shapes)}. Name "
                "each of its arguments after one of `call`, and give an optional one a default."
            )
    return [], named


def with_batch(shapes: Any, rows: int | None) -> Any:
    """Put a number of rows in the place of the batch's `None`, in nested shapes."""
    if isinstance(shapes, dict):
        return {key: with_batch(each, rows) for key, each in shapes.items()}
    if shapes and shapes[0] is None:
        return rows, *shapes[1:]
    return type(shapes)(x if isinstance(x, int) else with_batch(x, rows) for x in shapes)


def as_shape(given: Any) -> Any:
    """Make a tuple of a list of lengths. Any other list holds several shapes."""
    is_flat = isinstance(given, list) and all(isinstance(n, int | None) for n in given)
    return tuple(given) if is_flat else given


def _has_arrays(value: Any) -> bool:
    return any(hasattr(leaf, "shape") for leaf in leaves(value))
