"""Functions of the Array API standard, called as in `keras.ops`: `ops.matmul(x, weight)`."""

from collections.abc import Callable
from typing import Any

from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.graph.variable import Variable

_SAME = (
    "abs add argmax argmin broadcast_to clip cos divide exp expand_dims log log1p matmul max "
    "maximum mean min minimum multiply ones_like reshape sign sin sqrt square squeeze stack std "
    "subtract sum tanh var where zeros_like"
)
_RENAMED = {"concatenate": "concat", "power": "pow", "transpose": "permute_dims"}
NAMES = {name: name for name in _SAME.split()} | _RENAMED


def standard(name: str) -> Callable[..., Any]:
    """Return the function of this name, which takes Variables and finds its own namespace."""

    def function(*args: Any, **options: Any) -> Any:
        args = map_leaves(lambda x: x.value if isinstance(x, Variable) else x, args)
        xp = array_namespace(*(x for x in leaves(args) if hasattr(x, "shape")))
        return getattr(xp, NAMES[name])(*args, **options)

    function.__name__ = function.__qualname__ = name
    return function
