"""Penalties on weights, which `fit` and `evaluate` add to the loss.

Any function from an array to one number can be a regularizer.
"""

from collections.abc import Callable
from typing import ClassVar, TypeAlias

from xpnet._base.arguments import choose, number
from xpnet.backends import Array
from xpnet.backends.cupy_arrays import on_gpu_of_arguments
from xpnet.graph.tracer import array_namespace
from xpnet.storage.checked import (
    Checked,
    Checks,
)

__all__ = ["L1", "L1L2", "L2", "get", "l1", "l1_l2", "l2"]

Regularizer: TypeAlias = Callable[[Array], Array]
RegularizerLike: TypeAlias = str | Regularizer | None


class L1L2(Checked, extensible=True):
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


l1, l2, l1_l2 = L1, L2, L1L2
_NAMED: dict[str, Callable[[], Regularizer]] = {
    "l1": L1,
    "l2": L2,
    "l1_l2": lambda: L1L2(0.01, 0.01),
}


def get(regularizer: RegularizerLike) -> Regularizer | None:
    """Return the regularizer for a name, whose factors are 0.01.

    Args:
        regularizer: "l1", "l2" or "l1_l2". A class is called without arguments. A function, a
            regularizer or `None` is returned as it is.
    """
    if isinstance(regularizer, type):
        regularizer = regularizer()
    if regularizer is None or callable(regularizer):
        return regularizer
    if not isinstance(regularizer, str):
        raise TypeError(
            f"A regularizer is a name or a function, such as regularizers.L2(0.01), not "
            f"{regularizer!r}."
        )
    return choose(regularizer.lower(), _NAMED, "regularizer")()
