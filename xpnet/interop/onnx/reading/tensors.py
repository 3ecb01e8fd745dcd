"""The values that ONNX operators take and give."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from xpnet._base.extras import need
from xpnet.backends import NUMPY, Array
from xpnet.errors import ShapeError, XpnetError
from xpnet.graph import namespace, recording
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.nodes import Graph, count_steps, with_bodies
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
_LARGEST = 2**29  # Elements in a constant that is computed.
_MOST_STEPS = 2**14  # In its loops.
_MOST_WORK = 2**30  # Those steps, times the elements of the largest array in one.


class Unsupported(XpnetError, ValueError):
    """A variant of an operator that is not implemented."""


@dataclasses.dataclass(eq=False)
class Tensor:
    """An array whose axes may be stored in another order than the file's.

    That keeps images channels last from one convolution to the next. A tensor that is `known`
    while tracing, such as a shape, is a NumPy array.
    """

    array: Array
    order: Order
    from_constants: bool = False  # Whether it is traced, but depends on no input and no weight.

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
    def fixed(self) -> bool:
        """Whether it can be `computed` while tracing."""
        return self.known or self.from_constants

    def computed(self) -> Any:
        """Return the values of a `fixed` tensor, with the axes in the file's order."""
        if self.known:
            return self.array.transpose(np.argsort(self.order))
        return evaluate(Graph([], [self.value.node], {}))[0]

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


def evaluate(graph: Graph) -> list[Any]:
    """Compute a graph that has no inputs."""
    if (size := max(node.size for node in with_bodies(graph.nodes()))) > _LARGEST:
        raise ShapeError(f"a constant of {size:,} elements is more than {_LARGEST:,}")
    check_steps(graph)
    with recording.recording(None):
        return Interpreter(graph, NUMPY)()


def check_steps(graph: Graph) -> None:
    """Refuse loops that would hold up the import. A few bytes can ask for any number of steps."""
    inner = set(with_bodies(graph.nodes())).difference(graph.nodes())
    count, size = count_steps(graph), max((node.size for node in inner), default=0)
    if count > _MOST_STEPS or count * size > _MOST_WORK:
        raise ShapeError(
            f"a constant takes {count:,} steps of a loop, on up to {size:,} elements. The limits "
            f"are {_MOST_STEPS:,} steps, and {_MOST_WORK:,} elements over all of them"
        )


def shared_order(tensors: Sequence[Tensor]) -> Order:
    """Choose the order to combine tensors in: that of the first which is not stored plainly."""
    rank = max(tensor.rank for tensor in tensors)
    return next(
        (t.order for t in tensors if t.rank == rank and t.order != plain(rank)), plain(rank)
    )


def numbers(setting: Any, what: str) -> list[Any]:
    """Read a setting that is an attribute in some opsets, and an input in others."""
    if isinstance(setting, Tensor) and not setting.fixed:
        raise Unsupported(f"{what} that depends on the values of the input is not supported")
    given = setting.computed() if isinstance(setting, Tensor) else setting
    return [] if given is None else list(np.ravel(given).tolist())


def type_name(number: int) -> str:
    """Name one of ONNX's element types."""
    names = {code: name for name, code in need("onnx", "onnx").TensorProto.DataType.items()}
    return str(names.get(number, number))


def dtype_for(number: int) -> str:
    if number not in DTYPES:
        raise Unsupported(f"the element type {type_name(number)} is not supported")
    return DTYPES[number]
