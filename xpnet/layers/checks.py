"""Checks that several layers share: of their settings, and of their inputs.

`Layer` puts its name and the input's shape before each message about an input.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from xpnet import activations, constraints, initializers, regularizers
from xpnet._base.arguments import integer, integers
from xpnet.backends import Array, is_array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.internals import internals
from xpnet.layers.strings import NOT_NUMBERS, Strings
from xpnet.layers.symbols import OpenShape
from xpnet.storage.checked import (
    Check,
    Checks,
    OwnerCheck,
    run_check,
    setting_name,
)

if TYPE_CHECKING:
    from xpnet.layers.base import Layer

_SPACES = {1: "steps", 2: "height, width", 3: "depth, height, width"}


def fixed_once_built(check: Check | OwnerCheck) -> OwnerCheck:
    """Make a check for a setting that `build` uses, so that it cannot change afterwards."""

    def unless_built(layer: "Layer", name: str, value: Any) -> Any:
        value = run_check(check, layer, name, value)
        if layer.built and value != (old := getattr(layer, name, value)):
            raise ValueError(
                f"{layer!r} is already built with {name}={old!r}, so that cannot change to "
                f"{value!r}. Make a new layer, or assign {name} before the layer is first used."
            )
        return value

    return OwnerCheck(unless_built)


def not_a_setting(advice: str) -> Check:
    """Make a check for an argument that only the constructor reads. It refuses any value."""

    def refuse(value: Any, what: str) -> None:
        raise ValueError(f"Assigning {what} would have no effect. {advice}")

    return refuse


def weight_checks(role: str) -> Checks:
    """Return the checks for `<role>_initializer`, `<role>_regularizer` and `<role>_constraint`."""

    def constrain(layer: "Layer", name: str, value: Any) -> Any:
        constraint = constraints.get(value)
        for weight, source in internals(layer).regularizers.items():
            if source == f"{role}_regularizer":  # So `add_configured` made it for this role.
                weight.constraint = constraint
        return constraint

    return {
        f"{role}_initializer": lambda value, _: initializers.get(value),
        f"{role}_regularizer": lambda value, _: regularizers.get(value),
        f"{role}_constraint": OwnerCheck(constrain),
    }


def per_axis(*, minimum: int = 1, allow_none: bool = False) -> OwnerCheck:
    """Make a check for an integer on each of a layer's `rank` spatial axes, or one for all."""

    def check(owner: Any, name: str, value: Any) -> tuple[int, ...] | None:
        if allow_none and value is None:
            return None
        return integers(value, owner.rank, setting_name(owner, name), minimum)

    return OwnerCheck(check)


def as_activation(activation: activations.ActivationLike, what: str) -> activations.Activation:
    """Return the function for an argument that names an activation, or is one."""
    return activations.get(activation)


def as_axis(axis: int, what: str) -> int:
    """Return an argument that names one axis."""
    return integer(axis, what, minimum=-64)


def as_axes(axes: int | Sequence[int] | None, what: str) -> tuple[int, ...]:
    """Return an argument that names no axis, one or several, as a tuple."""
    given = () if axes is None else axes if isinstance(axes, tuple | list) else (axes,)
    return tuple(as_axis(axis, what) for axis in given)


def one_array(x: Array) -> Array:
    """Return `x`, unless it is a list or anything else that is not an array."""
    if isinstance(x, Strings):
        raise ShapeError(NOT_NUMBERS)
    if not is_array(x):
        raise ShapeError(f"it takes one array, not a {type(x).__name__}.")
    return x


def check_images(shape: OpenShape, rank: int = 2) -> None:
    """Refuse anything but a batch of images with `rank` spatial axes."""
    layout = f"(batch, {_SPACES[rank]}, channels)"
    if len(shape) == rank + 1 and all(isinstance(n, int | None) for n in shape):
        raise ShapeError(
            f"it takes shape {layout}. For one channel, as in grey images, make the Input's shape "
            f"{(*shape[1:], 1)}, or put layers.Reshape before it."
        )
    check_rank(tuple(shape), layout, rank + 2, rank + 2)


def check_rank(shape: OpenShape, layout: str, at_least: int, at_most: int = 64) -> None:
    """Refuse a shape that does not have the axes that `layout` names."""
    if isinstance(shape, list | dict) or any(isinstance(n, tuple) for n in shape):
        raise ShapeError("it takes one array. Join several with layers.Concatenate or layers.Add.")
    if not at_least <= len(shape) <= at_most:
        raise ShapeError(
            f"it takes shape {layout}. Change the Input's shape, or put layers.Reshape before it."
        )


def feature_axis(axis: int, rank: int) -> int:
    """Count `axis` from 0, refusing the batch axis."""
    if not 0 < abs(axis) < rank:
        raise ShapeError(f"axis={axis} must name an axis after the batch, from 1 to {rank - 1}.")
    return axis % rank


def feature_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """Count several axes from 0, in ascending order."""
    found = {feature_axis(axis, rank) for axis in axes}
    if len(found) < len(axes):
        raise ShapeError(f"axis={tuple(axes)} names one axis twice.")
    return tuple(sorted(found))


def broadcast_along(values: Array, axes: Sequence[int], rank: int) -> Array:
    """Shape `values` to broadcast against an array of `rank` axes, along its ascending `axes`."""
    lengths = dict(zip(axes, values.shape, strict=True))
    shape = tuple(lengths.get(axis, 1) for axis in range(min(axes, default=rank), rank))
    return array_namespace(values).reshape(values, shape)
