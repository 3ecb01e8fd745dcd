"""Layers that change the shape of each row."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Unpack

from xpnet._base.arguments import integer
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import Layer, LayerOptions
from xpnet.layers.checks import (
    check_rank,
    one_array,
)
from xpnet.layers.masks import note_dropped
from xpnet.layers.precision import rearranged, reshaped
from xpnet.storage.checked import (
    Checks,
)


def _as_target_shape(shape: Any, what: str) -> tuple[int, ...]:
    if not isinstance(shape, tuple | list) or shape.count(-1) > 1:
        raise ValueError(f"{what} is a tuple with at most one -1, not {shape!r}.")
    return tuple(-1 if n == -1 else integer(n, f"Each length in {what}") for n in shape)


def _as_permutation(dims: Any, what: str) -> tuple[int, ...]:
    if not isinstance(dims, tuple | list) or {*dims} != {*range(1, len(dims) + 1)}:
        raise ValueError(f"{what} names each axis from 1 once, as in (2, 1), not {dims!r}.")
    return tuple(integer(axis, f"Each of {what}") for axis in dims)


class Flatten(Layer):
    """Make each row a vector, with the last axis changing fastest.

    The arguments are those of `Layer`.
    """

    def call(self, x: Array) -> Array:
        return reshaped(x, (one_array(x).shape[0], math.prod(x.shape[1:])))


class Reshape(Layer):
    """Give each row another shape, keeping the order of its values.

    Args:
        target_shape: The new shape, without the batch. One length may be -1 to take what is left.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    supports_masking = True
    checks: ClassVar[Checks] = {"target_shape": _as_target_shape}

    def __init__(self, target_shape: Sequence[int], **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.target_shape = target_shape

    def call(self, x: Array) -> Array:
        size, known = math.prod(one_array(x).shape[1:]), abs(math.prod(self.target_shape))
        shape = [size // known if n == -1 else n for n in self.target_shape]
        if math.prod(shape) != size:
            raise ShapeError(
                f"a row's {size} values do not make shape {self.target_shape}. Change "
                "target_shape, which leaves out the batch."
            )
        return reshaped(x, (x.shape[0], *shape))


class Permute(Layer):
    """Put the axes after the batch in another order.

    Args:
        dims: The input's axes in their new order, counted from 1. `(2, 1)` swaps two axes.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {"dims": _as_permutation}

    def __init__(self, dims: Sequence[int], **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.dims = dims

    def call(self, x: Array) -> Array:
        if one_array(x).ndim != len(self.dims) + 1:
            raise ShapeError(f"dims={self.dims} must name all {x.ndim - 1} axes after the batch.")
        return rearranged(lambda x: array_namespace(x).permute_dims(x, (0, *self.dims)), x)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if mask is None or (*self.dims[: mask.ndim - 1],) == (*range(1, mask.ndim),):
            return mask
        note_dropped(self)
        return None


class RepeatVector(Layer):
    """Map `(batch, features)` to `(batch, n, features)` by repeating each row.

    Args:
        n: The number of copies.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {"n": integer}

    def __init__(self, n: int, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.n = n

    def call(self, x: Array) -> Array:
        check_rank(one_array(x).shape, "(batch, features)", 2, 2)
        xp, shape = array_namespace(x), (x.shape[0], self.n, x.shape[1])
        return rearranged(lambda x: xp.broadcast_to(x[:, None, :], shape), x)
