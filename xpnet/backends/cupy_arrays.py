"""Taking CuPy arrays as arguments: computing on the GPU that holds them, or fetching them."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import array_api_compat as compat

from xpnet.backends.base import Array, current_gpu, to_numpy
from xpnet.backends.selection import backend_of

_Function = TypeVar("_Function", bound=Callable[..., Any])


def gpu_of(*values: object) -> contextlib.AbstractContextManager[None]:
    """Return a context in which CuPy computes beside its first array among `values`, if any."""
    first = next((x for x in map(first_cupy_array, values) if x is not None), None)
    return contextlib.nullcontext() if first is None else current_gpu(first.device.id)


def first_cupy_array(value: object) -> Array | None:
    """Return `value` if it is a CuPy array, or the one that nested lists of them start with."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return value if compat.is_cupy_array(value) else None


def on_gpu_of_arguments(function: _Function) -> _Function:
    """Make a function compute on the GPU that holds its arguments, and not on the current one.

    With JAX's arrays, it computes in that backend's scope, which has 64-bit numbers.
    """

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if (
            "jax" in sys.modules
            and (x := next(filter(compat.is_jax_array, args), None)) is not None
        ):
            with backend_of(x).scope():
                return function(*args, **kwargs)
        if "cupy" not in sys.modules:
            return function(*args, **kwargs)
        with gpu_of(*args, *kwargs.values()):
            return function(*args, **kwargs)

    return cast("_Function", run)


def off_the_gpu(value: Any) -> Any:
    """Copy a CuPy array, or a list of them, to the host. Return anything else as it is."""
    return value if first_cupy_array(value) is None else to_numpy(value)
