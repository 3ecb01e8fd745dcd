"""What every function of `xpnet.ops` does with its arguments, before its own code runs.

A parameter's annotation says how its argument is converted:

| Annotation | The function gets |
|---|---|
| `Array` | An array, made from a Variable, a list, a number or another library's tensor |
| `Floats` | The same, with integers and booleans as float32 |
| `Operand` | The same, in the dtype that all `Operand`s have in common |
| `Arrays` | A list of arrays in their common dtype |
| `Any` | What was passed |
| Anything else | A setting, in which lists are tuples and arrays are Python numbers |

So the modules that use `op` keep their annotations as text. Given a symbol, a function instead
becomes a layer of a functional model.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import array_api_compat as compat
import numpy as np

from xpnet._base.tracebacks import entry_point
from xpnet.backends import NUMPY, Array, backend_of, dtype_of, is_array, to_numpy
from xpnet.errors import TraceError
from xpnet.graph import recording, tf_graphs
from xpnet.graph.creation import asarray, result_type
from xpnet.graph.eager import accurate
from xpnet.graph.tracer import Tracer, array_namespace
from xpnet.graph.tracing import leaves
from xpnet.graph.variable import Variable, value_of
from xpnet.ops.dispatch import as_array, home
from xpnet.ops.glossary import described
from xpnet.storage import rebuilding

Floats: TypeAlias = Array
Operand: TypeAlias = Array
Arrays: TypeAlias = Sequence[Array]
Axes: TypeAlias = int | Sequence[int] | None
DType: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])

_ONLY = {
    "data_format": (
        (None, "channels_last"),
        "Channels always come last: move yours with ops.moveaxis(x, 1, -1). A dilation goes by "
        "name, as dilation_rate=.",
    ),
    "ragged": ((None, False), "Arrays are rectangular: pad the rows."),
    "sparse": ((None, False), "Arrays are dense: leave it out."),
}
# Programs and saved models of release 0.1.0 may pass arguments by these names.
_FORMERLY = {"x": ("inputs", "variable"), "labels": ("x",), "classes": ("num_classes",)}
_FORMERLY["widths"] = ("pad_width",)
_NO_VALUES = np.empty(0)


class _Namespace:
    """The Array API namespace that the running function computes with."""

    def __getattr__(self, name: str) -> Any:
        if recording.current() is not None or (backend := home.get()) is NUMPY:
            return getattr(array_namespace(_NO_VALUES), name)
        return getattr(accurate(backend.xp), name)


xp: Any = _Namespace()


def op(function: Function) -> Function:
    """Make a public function out of one that computes on arrays of one backend, with `xp`."""
    parameters = inspect.signature(function).parameters
    kinds = {name: p.annotation for name, p in parameters.items()}
    positions = [name for name, p in parameters.items() if p.kind <= p.VAR_POSITIONAL]
    has_rest = any(p.kind is p.VAR_POSITIONAL for p in parameters.values())
    renamed = {
        old: new for old in _FORMERLY.keys() - kinds for new in _FORMERLY[old] if new in kinds
    }

    def run(*args: Any, **kwargs: Any) -> Any:
        names = [*positions, *[positions[-1] if has_rest else ""] * len(args)][: len(args)]
        values = _converted(kinds, [*names, *kwargs], [*args, *kwargs.values()])
        return function(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))

    @entry_point
    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        kwargs = {renamed.get(name, name): value for name, value in kwargs.items()}
        given = leaves((args, kwargs))
        if symbol := next((type(x) for x in given if hasattr(type(x), "__xpnet_wire__")), None):
            return symbol.__xpnet_wire__(public, args, kwargs)
        if tf_graphs.is_symbolic(given):
            return tf_graphs.deferred(lambda both: public(*both[0], **both[1]), (args, kwargs))
        if (state := recording.current()) is not None:
            outer = state.counting
            state.counting = rebuilding.check_loop if rebuilding.current() else None
            try:
                return run(*args, **kwargs)
            finally:
                state.counting = outer
        given = [x for x in given if is_array(x) or isinstance(x, Variable)]
        array_namespace(_NO_VALUES, *(x for x in given if isinstance(x, Tracer)))  # It escaped.
        homes = (x.backend if isinstance(x, Variable) else backend_of(x) for x in given)
        backend = next((each for each in homes if each is not NUMPY), home.get())
        token = home.set(backend)
        try:
            with backend.scope():
                return run(*args, **kwargs)
        finally:
            home.reset(token)

    public.__doc__ = described(function.__doc__, parameters)
    return cast("Function", public)


def named(name: str, text: str, function: Function) -> Function:
    """Make a public function out of one that a table's row has made."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = text
    return op(function)


def _converted(kinds: dict[str, str], names: list[str], values: list[Any]) -> list[Any]:
    operands = []
    for place, (name, value) in enumerate(zip(names, values, strict=True)):
        if name in _ONLY and value not in _ONLY[name][0]:
            raise ValueError(f"{name}={value!r} is not supported. {_ONLY[name][1]}")
        if name == "padding" and isinstance(value, str):
            value = value.lower()  # Scripts that began on TensorFlow write "SAME".
        kind = kinds.get(name, "Any")
        if value is None:
            if kind in ("Array", "Arrays", "Floats", "Operand"):
                raise TypeError(f"{name} must be an array, not None.")
        elif (kind := kind.removesuffix(" | None")) == "Operand":
            operands.append(place)
        else:
            values[place] = _CONVERSIONS.get(kind, setting)(value)
    for place, value in zip(operands, promote(*(values[n] for n in operands)), strict=True):
        values[place] = value
    return values


def as_dtype(dtype: DType, default: DType = "float32") -> DType:
    """Read a dtype as Keras does, for which `float` and `int` have 32 bits."""
    dtype = {float: "float32", int: "int32"}.get(dtype, dtype) if isinstance(dtype, type) else dtype
    if isinstance(dtype, str) and dtype in ("float", "int"):
        return np.dtype(f"{dtype}32")
    if dtype is None or isinstance(dtype, str | type | np.dtype):
        return np.dtype(default if dtype is None else dtype)
    return np.dtype(getattr(dtype, "name", None) or str(dtype).rpartition(".")[2])


def array(value: Any, dtype: DType = None) -> Array:
    """Return anything as an array where the running function computes."""
    value, dtype = value_of(value), None if dtype is None else as_dtype(dtype)
    if isinstance(value, list | tuple) and any(map(_needs_stacking, leaves(value))):
        value = xp.stack(promote(*value) if dtype is None else [array(x, dtype) for x in value])
    elif not (compat.is_array_api_obj(value) or isinstance(value, int | float | Sequence)):
        value = np.asarray(value) if hasattr(value, "__array__") else to_numpy(value)
    if recording.current() is not None:
        return asarray(value, dtype=dtype)
    if dtype is not None and not is_array(value):
        value = np.asarray(value, dtype)
    return home.get().asarray(as_array(value), dtype)


def _needs_stacking(leaf: Any) -> bool:
    """Match what NumPy cannot put into an array, or would give a dtype that should be kept."""
    return type(leaf) not in (bool, int, float, str) and not isinstance(leaf, np.generic)


def floats(value: Any) -> Array:
    """Return anything as an array of floats. Integers and booleans become float32."""
    x = array(float(value) if type(value) is int else value)
    return x if dtype_of(x).kind in "fc" else array(x, "float32")


def promote(*values: Any) -> list[Array]:
    """Return arrays of one dtype. A number takes the others', and floats win over integers."""
    items = [x if isinstance(x, int | float) else array(x) for x in values]
    dtype = result_type(*items)
    if dtype.kind in "iu" and any(type(x) is int and not _fits(x, dtype) for x in items):
        dtype = np.result_type(dtype, *(array(x).dtype for x in items if type(x) is int))
    return [array(x, dtype) for x in items]


def _fits(number: int, dtype: DType) -> bool:
    return bool(np.iinfo(dtype).min <= number <= np.iinfo(dtype).max)


def setting(value: Any) -> Any:
    """Return a shape, an axis or the like as Python numbers and tuples."""
    value = value_of(value)
    if isinstance(value, list | tuple):
        return tuple(map(setting, value))
    if is_array(value):
        try:
            host = np.asarray(value) if isinstance(value, Tracer) else to_numpy(value)
        except TraceError:
            raise TraceError(
                f"A shape, an axis or a count would depend on the values of {value!r}, which "
                "traced code does not have. Pass a number, or compute it from ops.shape."
            ) from None
        return setting(host.tolist())
    return value


def counting(length: int, axis: int = 0, rank: int = 1) -> Array:
    """Return 0, 1, 2, ... in int32, along one axis of an array of this rank."""
    values = xp.arange(length, dtype=xp.int32, device=home.get().device)
    return xp.reshape(values, (length, *[1] * (rank - 1 - axis % rank)))


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "Any": lambda value: value,
    "Array": array,
    "Arrays": lambda values: promote(*value_of(values)),
    "Floats": floats,
}
