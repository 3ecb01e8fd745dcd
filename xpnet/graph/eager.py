"""A library's namespace for code that is not traced, with long sums as accurate as traced ones.

NumPy adds up a leading axis one row after another, so its float32 mean of a large image of 201s is
218.6. Here a function that adds many float32 terms computes in float64, and rounds the result. A
deep product of matrices is cut into blocks, which needs no copy of the weights.
"""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import array_api_compat as compat
import numpy as np

from xpnet.backends import Array, backend_of, is_array
from xpnet.graph.long_sums import LONGEST_RUN, blocked_product, is_deep

_PAIRWISE_IN_NUMPY = ("sum", "mean", "var", "std")  # Along the last axes of a contiguous array.
_SUMS = (*_PAIRWISE_IN_NUMPY, "cumulative_sum", "vecdot", "tensordot", "vector_norm", "matrix_norm")


@functools.cache
def accurate(library: ModuleType) -> ModuleType:
    """Return a library's namespace, or its `linalg`, with accurate long sums."""
    module = ModuleType(library.__name__, library.__doc__)
    vars(module).update(
        __getattr__=functools.partial(getattr, library),
        __dir__=functools.partial(dir, library),
        __wrapped__=library,
    )
    for name in {*_SUMS, "matmul"}.intersection(dir(library)):
        own = getattr(library, name)
        careful = _matmul if name == "matmul" else functools.partial(_sum, name)
        vars(module)[name] = functools.update_wrapper(functools.partial(careful, own), own)
    if hasattr(library, "linalg") and not library.__name__.endswith("linalg"):
        vars(module)["linalg"] = accurate(library.linalg)
    return module


def _sum(name: str, own: Callable[..., Array], /, *args: Any, **options: Any) -> Array:
    if not (args and compat.is_array_api_obj(args[0]) and _is_long(name, args, options)):
        return own(*args, **options)
    xp = compat.array_namespace(args[0])
    with backend_of(args[0]).scope():  # There JAX has 64 bits, also for sums of integers.
        if not _can_widen(xp, args, options):
            return own(*args, **options)
        wide = (xp.astype(x, xp.float64) if is_array(x) else x for x in args)
        return xp.astype(own(*wide, **{k: options[k] for k in {*options} - {"dtype"}}), xp.float32)


def _is_long(name: str, args: Sequence[Any], options: dict[str, Any]) -> bool:
    """Tell whether a call may add many terms one after another."""
    x, given = args[0], options.get("axis")
    if name == "tensordot":
        given = options.get("axes", args[2] if args[2:] else 2)
        given = tuple(range(-given, 0)) if isinstance(given, numbers.Integral) else given[0]
    axes = given if isinstance(given, tuple | list) else [given]
    if not all(isinstance(axis, int) and -x.ndim <= axis < x.ndim for axis in axes):
        axes = [*range(x.ndim)]  # All of them, or a mistake that the library will name.
    if math.prod(x.shape[axis] for axis in axes) <= LONGEST_RUN:
        return False
    # NumPy converts other dtypes a few thousand elements at a time, and adds those up in order.
    plain = type(x) is np.ndarray and len(args) == 1 and options.keys() <= {"axis", "keepdims"}
    last = min(axis % x.ndim for axis in axes) == x.ndim - len(axes)
    return not (name in _PAIRWISE_IN_NUMPY and plain and last and x.flags.c_contiguous)


def _can_widen(xp: Any, args: Sequence[Any], options: dict[str, Any]) -> bool:
    """Tell whether a call gives float32, on a device that has float64."""
    asked = options.get("dtype")
    dtypes = [x.dtype for x in filter(is_array, args)] if asked is None else [asked]
    return (
        all(dtype == xp.float32 for dtype in dtypes)
        and options.get("out") is None
        and "float64" in xp.__array_namespace_info__().dtypes(device=compat.device(args[0]))
    )


def _matmul(own: Callable[..., Array], left: Any, right: Any, /, **options: Any) -> Array:
    if options or not all(compat.is_array_api_obj(x) and x.ndim for x in (left, right)):
        return own(left, right, **options)
    a, b = left[None, :] if left.ndim == 1 else left, right[:, None] if right.ndim == 1 else right
    if a.shape[-1] != b.shape[-2] or not is_deep(a.shape, b.shape):
        return own(left, right)
    xp = compat.array_namespace(left)
    if not (a.dtype == b.dtype and xp.isdtype(a.dtype, "real floating")):
        return own(left, right)
    product = blocked_product(xp, a, b)
    added = [axis for axis, x in ((-2, left), (-1, right)) if x.ndim == 1]
    return xp.squeeze(product, axis=tuple(added))[()] if added else product
