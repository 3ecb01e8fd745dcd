"""Functions of the Array API standard, called as in `keras.ops`: `ops.matmul(x, weight)`."""

import functools
from collections.abc import Callable
from typing import Any

from xpnet.backends.cupy_arrays import on_gpu_of_arguments
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.graph.variable import Variable

_ALONG_AN_AXIS = "argmax argmin concatenate expand_dims max mean min stack std sum var"
_OTHERS = (
    "abs add broadcast_to cast clip cos divide exp log log1p matmul maximum minimum multiply "
    "ones_like power reshape shape sign sin sqrt square squeeze subtract tanh transpose where "
    "zeros_like"
)
_RENAMED = {"concatenate": "concat", "power": "pow", "transpose": "permute_dims"}
NAMES = {name: _RENAMED.get(name, name) for name in f"{_ALONG_AN_AXIS} {_OTHERS}".split()}


@functools.cache
def standard(name: str) -> Callable[..., Any]:
    """Return the function of this name, which takes Variables and finds its own namespace."""

    def function(*args: Any, **options: Any) -> Any:
        return _call(name, *map_leaves(_value, args), **options)

    function.__name__ = function.__qualname__ = name
    return function


def _value(x: Any) -> Any:
    return x.value if isinstance(x, Variable) else x


@on_gpu_of_arguments
def _call(name: str, /, *args: Any, **options: Any) -> Any:
    xp = array_namespace(*(x for x in leaves(args) if hasattr(x, "shape")))
    if name == "shape":
        return tuple(args[0].shape)
    if name == "cast":
        x, dtype = args + tuple(options.values())
        return xp.astype(x, getattr(xp, dtype) if isinstance(dtype, str) else dtype)
    if name in _ALONG_AN_AXIS.split() and len(args) == 2:  # The standard needs the keyword.
        return getattr(xp, NAMES[name])(args[0], axis=args[1], **options)
    return getattr(xp, NAMES[name])(*args, **options)
