"""The tracer: an array with a shape and a dtype but no values, which records what is done to it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, NoReturn

import array_api_compat as compat
import numpy as np

from xpnet.backends import Array
from xpnet.errors import TraceError
from xpnet.graph import recording
from xpnet.graph.eager import accurate
from xpnet.graph.methods import METHODS, method_of
from xpnet.graph.nodes import DType, Node
from xpnet.graph.primitives import Primitive, Shape
from xpnet.graph.symbolic import NeedsStandIns, as_length, plain, rows_in

_ESCAPED = (
    "A traced array was used after its trace had ended. Return it from the traced function, or "
    "assign it to a Variable, instead of keeping it in an attribute, a list or a global."
)
_NUMPY_OPERATORS = {
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power", "matmul"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor"),
}


def _namespace() -> ModuleType:
    from xpnet.graph import namespace  # Its functions build tracers, so it imports this module.

    return namespace


def _method(name: str) -> Callable[..., Any]:
    return lambda *operands: getattr(_namespace(), name)(*operands)


def _operator(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _method(name), lambda self, other: getattr(_namespace(), name)(other, self)


def _no_value(attempt: str, advice: str, convert: Any = None) -> Callable[..., Any]:
    """Make a method that refuses, unless it can `convert` an array that is made of constants."""

    def refuse(self: Tracer, *args: object, **kwargs: object) -> Any:
        if convert and self.state.fold and (known := self.state.fold(self.node)) is not None:
            return convert(known)
        raise TraceError(
            f"{attempt} needs the values of {self!r}, and it has none: this code is run once, to "
            f"record it for gradients and compilation. {advice}"
        )

    return refuse


_STAY_AN_ARRAY = (
    "Keep it an array, and compute with xp = xpnet.array_namespace(x). To see its values, call "
    "xpnet.debug.print(x)."
)


class Tracer:
    """An array of the tracing namespace."""

    __slots__ = ("node", "state")
    __array_priority__ = 1000
    device = "trace"

    def __init__(self, node: Node, state: recording.Recording) -> None:
        self.node = node
        self.state = state

    @property
    def shape(self) -> Shape:
        return self.state.shapes.get(self.node, self.node.shape)

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Array:
        return _namespace().permute_dims(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Array:
        return _namespace().matrix_transpose(self)

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.shape}>"

    def __array_namespace__(self, api_version: str | None = None) -> ModuleType:
        return _namespace()

    def to_device(self, device: object, /, *, stream: object = None) -> Tracer:
        return self

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self!r} has no length.")
        if rows_in(self.shape[0]):
            raise NeedsStandIns
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[row, ...] for row in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name in METHODS:
            return method_of(self, name)
        if name in ("item", "numpy", "tolist"):
            raise AttributeError(f"A traced array has no values for {name}(). {_STAY_AN_ARRAY}")
        raise AttributeError(
            f"A traced array has no {name!r}: use a function of xpnet.ops, or of "
            "xp = xpnet.array_namespace(x)."
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        # This is also how `numpy_array + tracer` arrives.
        if method == "__call__" and not options and ufunc.__name__ in _NUMPY_OPERATORS:
            return getattr(_namespace(), ufunc.__name__.replace("power", "pow"))(*operands)
        attempt = f"numpy.{ufunc.__name__}()" if method == "__call__" else "A NumPy reduction"
        return _no_value(attempt, _STAY_AN_ARRAY)(self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        # Under `grad` without `jit`, this may index a NumPy array. Indices have no gradient.
        if self.state.evaluate and self.dtype.kind != "f":
            return np.asarray(self.state.evaluate(node_of(self)), dtype)
        return _no_value("Converting to NumPy", _STAY_AN_ARRAY, lambda x: np.array(x, dtype))(self)

    def __getitem__(self, key: Any) -> Array:
        from xpnet.graph.indexing import getitem  # It builds tracers, so it imports this module.

        return getitem(self, key)

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise TraceError(
            "A traced array cannot be changed in place. Build a new one with "
            "xp.where(condition, new, x) or xp.concat."
        )

    __bool__ = _no_value(
        "`if`, `and`, `or` or bool()", "Write xp.where(condition, a, b) instead.", bool
    )
    __float__ = _no_value("float()", _STAY_AN_ARRAY, float)
    __int__ = _no_value("int()", _STAY_AN_ARRAY, int)
    __index__ = _no_value("int()", _STAY_AN_ARRAY, operator.index)
    __dlpack__ = _no_value("Converting to NumPy", _STAY_AN_ARRAY)

    __neg__, __pos__, __abs__ = _method("negative"), _method("positive"), _method("abs")
    __invert__ = _method("bitwise_invert")
    __eq__, __ne__ = _method("equal"), _method("not_equal")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")
    __floordiv__, __rfloordiv__ = _operator("floor_divide")
    __mod__, __rmod__ = _operator("remainder")
    __pow__, __rpow__ = _operator("pow")
    __matmul__, __rmatmul__ = _operator("matmul")
    __and__, __rand__ = _operator("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__ = _operator("bitwise_left_shift")
    __rshift__, __rrshift__ = _operator("bitwise_right_shift")


def emit(
    op: Primitive, operands: Iterable[Tracer], shape: Iterable[int], dtype: Any, param: Any = None
) -> Tracer:
    """Record one node. The caller has checked the operands and worked out the result's type."""
    state, tracers = recording.current(), list(operands)
    if state is None or any(tracer.state is not state for tracer in tracers):
        raise TraceError(_ESCAPED)
    shape = room = tuple(shape)
    if state.counting:
        state.counting()
    if state.entering:
        tracers = list(map(state.entering, tracers))
    if state.tape:
        shape = room = tuple(map(as_length, shape))
        param = _plain(param)
    if state.padding:
        tracers, room = state.padding.operands(op, tracers, shape, param), state.padding.room(shape)
    node = Node(op, tuple(x.node for x in tracers), room, np.dtype(dtype), param, state.origin)
    node.gradient_of = state.gradient_of
    if state.padding and any(map(rows_in, shape)):
        state.shapes[node] = shape
    return Tracer(node, state)


def _plain(param: Any) -> Any:
    if not isinstance(param, tuple):
        return plain(param)
    return tuple.__new__(type(param), map(_plain, param))


def node_of(tracer: Tracer) -> Node:
    """Return the node behind a tracer of the current trace."""
    if tracer.state is not recording.current():
        raise TraceError(_ESCAPED)
    return tracer.node


def array_namespace(*arrays: Array) -> Any:
    """Return the Array API namespace to compute on `arrays` with, real or traced."""
    if recording.current() is not None:
        return _namespace()
    if any(isinstance(array, Tracer) for array in arrays):
        raise TraceError(_ESCAPED)
    if all(isinstance(array, int | float | list) for array in arrays):
        arrays = (np.empty(0),)
    return accurate(compat.array_namespace(*arrays))
