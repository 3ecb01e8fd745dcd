"""The values that ONNX operators take and give."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from xpnet.backends import Array
from xpnet.errors import XpnetError
from xpnet.graph import namespace
from xpnet.graph.primitives import Shape
from xpnet.graph.shaping import checked_axes
from xpnet.interop.onnx.layout import Order, after_reshape, places, plain

xp: Any = namespace  # Operators are only ever traced.

# By ONNX's number for an element type. Half precision is computed in float32.
DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float32",
    11: "float64",
    12: "uint32",
    13: "uint64",
}


class Unsupported(XpnetError, ValueError):
    """A variant of an operator that is not implemented."""


class Batch(NamedTuple):
    """The batch size that a file was written for, if it fixes one, and the size in use."""

    declared: int | None
    actual: int

    def resized(self, shape: list[int]) -> list[int]:
        """Adapt a shape that begins with the declared size, or with a multiple of it."""
        first = shape[0] if shape else 0
        if not self.declared or first <= 0 or first % self.declared:
            return shape
        return [first // self.declared * self.actual, *shape[1:]]


@dataclasses.dataclass(eq=False)
class Tensor:
    """An array whose axes may be stored in another order than the file's.

    That keeps images channels last from one convolution to the next. A tensor that is `known`
    while tracing, such as a shape, is a NumPy array.
    """

    array: Array
    order: Order
    literal: bool = False  # Whether it stands in the file as it is.

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(array, plain(array.ndim))

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape[place] for place in places(self.order, range(self.rank)))

    @property
    def known(self) -> bool:
        return isinstance(self.array, np.ndarray)

    @property
    def value(self) -> Array:
        """The array with its axes in the file's order."""
        return self.stored(plain(self.rank))

    def axes(self, axes: int | Sequence[int]) -> tuple[int, ...]:
        """Say where these of the file's axes are stored."""
        return places(self.order, checked_axes(axes, self.shape))

    def stored(self, order: Order) -> Array:
        """Return the array in another order, with leading axes of length 1 if that is longer."""
        added = len(order) - self.rank
        x = xp.reshape(self.array, (1,) * added + tuple(self.array.shape))
        moves = places([*range(added), *(axis + added for axis in self.order)], order)
        long = [axis for axis in moves if x.shape[axis] != 1]
        if long == sorted(long):
            return xp.reshape(x, [x.shape[axis] for axis in moves])
        return xp.permute_dims(x, moves)

    def reshaped(self, shape: Sequence[int]) -> "Tensor":
        moved = xp.reshape(self.value, shape)
        if (order := after_reshape(self.order, self.shape, moved.shape)) is None:
            return Tensor.of(moved)
        return Tensor(xp.reshape(self.array, [moved.shape[axis] for axis in order]), order)

    def like(self, array: Array) -> "Tensor":
        """Wrap an array that is stored in the same order."""
        return Tensor(array, self.order)


def shared_order(tensors: Sequence[Tensor]) -> Order:
    """Choose the order to combine tensors in: that of the first which is not stored plainly."""
    rank = max(tensor.rank for tensor in tensors)
    return next(
        (t.order for t in tensors if t.rank == rank and t.order != plain(rank)), plain(rank)
    )


def numbers(setting: Any, what: str) -> list[Any]:
    """Read a setting that is an attribute in some opsets, and an input in others."""
    if isinstance(setting, Tensor) and not setting.known:
        raise Unsupported(f"{what} that depends on the values of the input is not supported")
    given = setting.array if isinstance(setting, Tensor) else setting
    return [] if given is None else list(np.ravel(given).tolist())


def dtype_for(number: int) -> str:
    if number not in DTYPES:
        raise Unsupported(f"the element type {number} is not supported")
    return DTYPES[number]
