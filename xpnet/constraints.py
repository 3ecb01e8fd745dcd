"""Limits on weights, which an optimizer enforces after each update.

Any function from an array to one of the same shape can be a constraint.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from xpnet._base.arguments import choose, integer, number, snake_case
from xpnet.backends import Array
from xpnet.backends.cupy_arrays import on_gpu_of_arguments
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.ops.dispatch import floating
from xpnet.storage.checked import Checked, Checks, optional, share
from xpnet.storage.configs import Configurable, from_description, serialize

__all__ = [
    "Constraint",
    "MaxNorm",
    "MinMaxNorm",
    "NonNeg",
    "UnitNorm",
    "deserialize",
    "get",
    "max_norm",
    "min_max_norm",
    "non_neg",
    "serialize",
    "unit_norm",
]

ConstraintFunction: TypeAlias = Callable[[Array], Array]
ConstraintLike: TypeAlias = str | Mapping[str, Any] | ConstraintFunction | None
Axes: TypeAlias = int | Sequence[int] | None

_LEAST_NORM = 1e-7  # A shorter vector has no direction to speak of, and is not stretched fully.


class Constraint(Checked, Configurable, extensible=True):
    """The base of constraints. Subclasses define `__call__(weight)`, and return the new weight."""

    def __call__(self, w: Array) -> Array:
        return w


class NonNeg(Constraint):
    """Set negative values to 0."""

    @on_gpu_of_arguments
    def __call__(self, w: Array) -> Array:
        w = floating(w)
        xp = array_namespace(w)
        return xp.maximum(w, xp.zeros_like(w))


def _as_axes(axes: Any, what: str) -> int | tuple[int, ...]:
    if isinstance(axes, tuple | list):
        return tuple(integer(axis, what, minimum=-64) for axis in axes)
    return integer(axes, what, minimum=-64)


class _Rescaling(Constraint):
    """Scales each vector along `axis` to the Euclidean norm that a subclass wants it to have."""

    checks: ClassVar[Checks] = {"axis": optional(_as_axes)}
    axis: Any

    @on_gpu_of_arguments
    def __call__(self, w: Array) -> Array:
        w = floating(w)
        axes = self.axis if isinstance(self.axis, tuple) else (self.axis,)
        if any(axis is not None and not -w.ndim <= axis < w.ndim for axis in axes):
            raise ShapeError(
                f"{type(self).__name__}(axis={self.axis}) does not fit shape {tuple(w.shape)}."
            )
        xp = array_namespace(w)
        norms = xp.sqrt(xp.sum(w * w, axis=self.axis, keepdims=True))
        wanted = self.__xpnet_wanted__(norms)
        return xp.where(wanted == norms, w, w * (wanted / xp.clip(norms, _LEAST_NORM)))

    def __xpnet_wanted__(self, norms: Array) -> Array:
        raise NotImplementedError


class MaxNorm(_Rescaling):
    """Shorten each vector along `axis` whose norm is above `max_value`.

    Args:
        max_value: The greatest Euclidean norm.
        axis: The axis or axes of one vector. The weights into one unit lie along 0 in Dense, and
            along `[0, 1, 2]` in Conv2D.

    Examples:
        >>> xpnet.constraints.MaxNorm(2.5)(np.array([[3.0, 1.0], [4.0, 1.0]])).tolist()
        [[1.5, 1.0], [2.0, 1.0]]
    """

    checks: ClassVar[Checks] = {"max_value": number}

    def __init__(self, max_value: float = 2, axis: Axes = 0) -> None:
        self.max_value, self.axis = max_value, axis

    def __xpnet_wanted__(self, norms: Array) -> Array:
        return array_namespace(norms).clip(norms, 0.0, self.max_value)


class UnitNorm(_Rescaling):
    """Scale each vector along `axis` to a norm of 1. One of zeros stays as it is.

    Args:
        axis: The axis or axes of one vector, as for `MaxNorm`.
    """

    def __init__(self, axis: Axes = 0) -> None:
        self.axis = axis

    def __xpnet_wanted__(self, norms: Array) -> Array:
        return array_namespace(norms).ones_like(norms)


class MinMaxNorm(_Rescaling):
    """Scale each vector along `axis` towards a norm from `min_value` to `max_value`.

    Args:
        min_value: The least Euclidean norm.
        max_value: The greatest.
        rate: How much of the way to that range each update goes, from 0 to 1.
        axis: The axis or axes of one vector, as for `MaxNorm`.
    """

    checks: ClassVar[Checks] = {"min_value": number, "max_value": number, "rate": share}

    def __init__(
        self, min_value: float = 0.0, max_value: float = 1.0, rate: float = 1.0, axis: Axes = 0
    ) -> None:
        self.min_value, self.max_value, self.rate, self.axis = min_value, max_value, rate, axis
        self.__check_range()

    def __check_range(self) -> None:
        if self.min_value > self.max_value:
            raise ValueError(
                f"MinMaxNorm's min_value must be at most its max_value, {self.max_value:g}, not "
                f"{self.min_value:g}."
            )

    def __xpnet_wanted__(self, norms: Array) -> Array:
        self.__check_range()
        inside = array_namespace(norms).clip(norms, self.min_value, self.max_value)
        return inside + (1 - self.rate) * (norms - inside)


max_norm, min_max_norm, non_neg, unit_norm = MaxNorm, MinMaxNorm, NonNeg, UnitNorm
_NAMED: dict[str, Callable[[], Constraint]] = {
    snake_case(kind.__name__): kind for kind in (MaxNorm, MinMaxNorm, NonNeg, UnitNorm)
}


def get(identifier: ConstraintLike) -> ConstraintFunction | None:
    """Return the constraint for a name, such as "non_neg".

    Args:
        identifier: The name of a class in this module, also in snake case, or what `serialize`
            returned. A class is called without arguments. A function, a constraint or `None` is
            returned as it is.
    """
    found = from_description(Constraint, identifier)
    found = found() if isinstance(found, type) else found
    if found is None or callable(found):
        return found  # type: ignore[no-any-return]
    if not isinstance(found, str):
        raise TypeError(
            f"A constraint is a name or a function, such as constraints.MaxNorm(3), not {found!r}."
        )
    return choose(snake_case(found), _NAMED, "constraint")()


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Make a constraint again.

    Args:
        config: What `serialize` returned.
        custom_objects: Your own classes by name, unless they derive from `Constraint`.
    """
    return get(from_description(Constraint, config, custom_objects))
