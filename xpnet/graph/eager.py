"""A library's namespace for code that is not traced, with long sums as accurate as traced ones.

NumPy adds up a leading axis one row after another, so its float32 mean of a large image of 201s is
218.6. Here a function that adds many float32 terms computes in float64, and rounds the result.
"""

import functools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import array_api_compat as compat

from xpnet.backends import Array, backend_of, is_array
from xpnet.graph.long_sums import DEEPEST_PRODUCT, LONGEST_RUN


def _long_axes(x: Array, *rest: Any, axis: Any = None, **options: Any) -> bool:
    try:
        terms = math.prod(x.shape[a] for a in (axis if isinstance(axis, tuple) else [axis]))
    except (TypeError, IndexError):  # All axes, or a mistake that the library will name.
        terms = math.prod(x.shape)
    return terms > LONGEST_RUN


def _deep(x: Array, *rest: Any, **options: Any) -> bool:
    return math.prod(x.shape[-1:]) > DEEPEST_PRODUCT


def _large(x: Array, *rest: Any, **options: Any) -> bool:
    return math.prod(x.shape) > DEEPEST_PRODUCT


# For each function that adds, the test of whether a call adds many terms.
_SUMS: dict[str, Callable[..., bool]] = {
    **dict.fromkeys(("sum", "mean", "var", "std", "cumulative_sum"), _long_axes),
    **dict.fromkeys(("vecdot", "vector_norm", "matrix_norm"), _long_axes),
    "matmul": _deep,
    "tensordot": _large,
}


def _widening(function: Callable[..., Array], is_long: Callable[..., bool]) -> Callable[..., Array]:
    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Array:
        if args and compat.is_array_api_obj(args[0]) and is_long(*args, **options):
            xp = compat.array_namespace(args[0])
            with backend_of(args[0]).scope():
                if _can_widen(xp, args, options):
                    wide = (xp.astype(x, xp.float64) if is_array(x) else x for x in args)
                    return xp.astype(function(*wide, **options), xp.float32)
        return function(*args, **options)

    return call


def _can_widen(xp: Any, args: Sequence[Any], options: dict[str, Any]) -> bool:
    """Tell whether a call gives float32, on a device that has float64."""
    return (
        all(x.dtype == xp.float32 for x in filter(is_array, args))
        and all(options.get(name) is None for name in ("dtype", "out"))
        and "float64" in xp.__array_namespace_info__().dtypes(device=compat.device(args[0]))
    )


@functools.cache
def accurate(library: ModuleType) -> ModuleType:
    """Return a library's namespace, or its `linalg`, with accurate long sums."""
    module = ModuleType(library.__name__, library.__doc__)
    vars(module).update(
        {
            name: _widening(getattr(library, name), _SUMS[name])
            for name in _SUMS.keys() & dir(library)
        },
        __getattr__=functools.partial(getattr, library),
        __dir__=functools.partial(dir, library),
        __wrapped__=library,
    )
    if hasattr(library, "linalg") and not library.__name__.endswith("linalg"):
        vars(module)["linalg"] = accurate(library.linalg)
    return module
