"""Penalties on weights, which `fit` and `evaluate` add to the loss.

Any function from an array to one number can be a regularizer.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

import array_api_compat as compat

from xpnet._base.arguments import also_named, choose, number, snake_case
from xpnet.backends import Array
from xpnet.backends.cupy_arrays import on_gpu_of_arguments
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.ops.dispatch import floating
from xpnet.storage.checked import (
    Checked,
    Checks,
    one_of,
)
from xpnet.storage.configs import Configurable, from_description, serialize

__all__ = [
    "L1",
    "L1L2",
    "L2",
    "OrthogonalRegularizer",
    "Regularizer",
    "deserialize",
    "get",
    "l1",
    "l1_l2",
    "l2",
    "orthogonal_regularizer",
    "serialize",
]

Penalty: TypeAlias = Callable[[Array], Array]
RegularizerLike: TypeAlias = str | Mapping[str, Any] | Penalty | None


class Regularizer(Checked, Configurable, extensible=True):
    """The base of regularizers. Subclasses define `__call__(x)`, and return one number."""

    def __call__(self, x: Array) -> Array:
        raise NotImplementedError(f"{type(self).__name__} needs a method `__call__(self, x)`.")


class L1L2(Regularizer):
    """`l1 * sum(|w|) + l2 * sum(w ** 2)`, with no factor of a half.

    Args:
        l1: The factor on the sum of absolute values, at least 0.
        l2: The factor on the sum of squares, at least 0.
    """

    checks: ClassVar[Checks] = {"l1": number, "l2": number}

    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        self.l1, self.l2 = l1, l2

    def __repr__(self) -> str:
        return f"L1L2(l1={self.l1:g}, l2={self.l2:g})"

    @on_gpu_of_arguments
    def __call__(self, weight: Array) -> Array:
        weight = floating(weight)
        xp = array_namespace(weight)
        if not self.l1:
            return self.l2 * xp.sum(weight * weight)
        lasso = self.l1 * xp.sum(xp.abs(weight))
        return lasso + self.l2 * xp.sum(weight * weight) if self.l2 else lasso


class L1(L1L2):
    """`l1 * sum(|w|)`. Its gradient at 0 is 0.

    Args:
        l1: The factor on the sum of absolute values, at least 0.
    """

    def __init__(self, l1: float = 0.01) -> None:
        super().__init__(l1=l1)


class L2(L1L2):
    """`l2 * sum(w ** 2)`. It passes through the optimizer, unlike AdamW's weight decay.

    Args:
        l2: The factor on the sum of squares, at least 0.
    """

    def __init__(self, l2: float = 0.01) -> None:
        super().__init__(l2=l2)


class OrthogonalRegularizer(Regularizer):
    """`factor` times the mean absolute cosine between two rows of a matrix, or two columns.

    Args:
        factor: The factor on that mean, at least 0.
        mode: "rows" or "columns".
    """

    checks: ClassVar[Checks] = {"factor": number, "mode": one_of(["rows", "columns"])}

    def __init__(self, factor: float = 0.01, mode: str = "rows") -> None:
        self.factor, self.mode = factor, mode

    @on_gpu_of_arguments
    def __call__(self, weight: Array) -> Array:
        weight = floating(weight)
        if weight.ndim != 2:
            raise ShapeError(f"OrthogonalRegularizer needs a matrix, not shape {weight.shape}.")
        xp, rows = array_namespace(weight), weight if self.mode == "rows" else weight.mT
        units = rows / xp.sqrt(xp.clip(xp.sum(rows * rows, axis=1, keepdims=True), 1e-14))
        count = rows.shape[0]
        others = 1 - xp.eye(count, dtype=units.dtype, device=compat.device(units))
        return xp.sum(xp.abs(units @ units.mT) * others) * (self.factor / max(count**2 - count, 1))


l1, l2, l1_l2, orthogonal_regularizer = L1, L2, L1L2, OrthogonalRegularizer
_NAMED: dict[str, Callable[[], Regularizer]] = {
    "l1": L1,
    "l2": L2,
    "l1_l2": lambda: L1L2(0.01, 0.01),
    "orthogonal_regularizer": OrthogonalRegularizer,
}


@also_named(regularizer="identifier")
def get(identifier: RegularizerLike) -> Penalty | None:
    """Return the regularizer for a name, whose factors are 0.01.

    Args:
        identifier: "l1", "l2", "l1_l2", "orthogonal_regularizer", or what `serialize` returned. A
            class is called without arguments. A function, a regularizer or `None` is returned as
            it is.
    """
    regularizer = from_description(Regularizer, identifier)
    if isinstance(regularizer, type):
        regularizer = regularizer()
    if regularizer is None or callable(regularizer):
        return regularizer  # type: ignore[no-any-return]
    if not isinstance(regularizer, str):
        raise TypeError(
            f"A regularizer is a name or a function, such as regularizers.L2(0.01), not "
            f"{regularizer!r}."
        )
    return choose(snake_case(regularizer), _NAMED, "regularizer")()


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Make a regularizer again.

    Args:
        config: What `serialize` returned.
        custom_objects: Your own classes by name, unless they derive from `Regularizer`.
    """
    return get(from_description(Regularizer, config, custom_objects))
