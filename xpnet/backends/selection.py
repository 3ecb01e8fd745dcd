"""Turning what a user writes after `backend=` into a backend."""

import contextlib
import contextvars
import os
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

from xpnet.backends.base import NUMPY, Array, Backend, JaxBackend, is_array
from xpnet.backends.gpu import gpu_holding, gpu_or_numpy, open_gpu
from xpnet.errors import BackendError

BackendLike: TypeAlias = str | Backend | ModuleType | None

_default: Backend | None = None
_scoped: contextvars.ContextVar[Backend | None] = contextvars.ContextVar("backend", default=None)


def get_backend(
    backend: BackendLike = None, device: Any = None, *, fallback: bool = True
) -> Backend:
    """Return the backend for a name or an Array API namespace; with no argument, the default.

    Args:
        backend: "numpy", "cupy", "cupy:N" for GPU number N, or "auto" for a GPU if one is usable; a
            namespace such as `jax.numpy`; or a `Backend`, which is returned as it is.
        device: One of the namespace's devices. It cannot go with a name.
        fallback: Whether "cupy" without a usable GPU gives NumPy, with one warning. If false, it
            raises `BackendError`. "auto" always falls back, and does not warn.

    Examples:
        >>> xpnet.get_backend("numpy")
        <xpnet backend numpy on cpu>
    """
    if isinstance(backend, ModuleType):
        return _from_namespace(backend, device, fallback)
    if device is not None:
        raise BackendError(
            f"device={device!r} goes with an Array API namespace, not with {backend!r}. "
            "To pick a GPU, write 'cupy:1'."
        )
    if isinstance(backend, Backend):
        return backend
    if backend is not None:
        return _from_name(backend, fallback, origin="")
    name = os.environ.get("XPNET_BACKEND") or "numpy"
    return _scoped.get() or _default or _from_name(name, fallback, origin=" in XPNET_BACKEND")


def set_backend(backend: BackendLike) -> None:
    """Set the default backend of new models.

    Args:
        backend: Whatever `get_backend` takes. `None` returns to the environment variable
            `XPNET_BACKEND`, or else NumPy.
    """
    global _default
    _default = None if backend is None else get_backend(backend)


@contextlib.contextmanager
def use_backend(backend: BackendLike) -> Iterator[Backend]:
    """Set the default backend of new models within a `with` block, for this thread alone.

    Args:
        backend: Whatever `get_backend` takes.

    Yields:
        The `Backend` that was chosen.

    Examples:
        >>> with xpnet.use_backend("numpy"):
        ...     model = xpnet.Sequential([xpnet.layers.Dense(1)])
        >>> model.backend.name
        'numpy'
    """
    chosen = get_backend(backend)
    token = _scoped.set(chosen)
    try:
        yield chosen
    finally:
        _scoped.reset(token)


def available_backends() -> list[str]:
    """Return the names of the backends that can run here."""
    return ["numpy"] if get_backend("auto") is NUMPY else ["numpy", "cupy"]


def backend_of(value: Array) -> Backend:
    """Return the backend that an array lives on.

    Args:
        value: An array of any library. Lists, numbers and data frames count as NumPy's.
    """
    if isinstance(value, np.ndarray | np.generic):
        return NUMPY
    if not compat.is_array_api_obj(value):
        index = gpu_holding(value) if is_array(value) else None
        return NUMPY if index is None else open_gpu(index)
    if compat.is_cupy_array(value):
        return open_gpu(value.device.id)
    xp = compat.array_namespace(value)
    kind = JaxBackend if compat.is_jax_array(value) else Backend
    return kind(_library(xp), xp, compat.device(value))


def _from_name(name: object, fallback: bool, origin: str) -> Backend:
    match = isinstance(name, str) and re.fullmatch(r"numpy|auto|cupy(?::([0-9]{1,6}))?", name)
    if not match:
        raise BackendError(
            f"Unknown backend {name!r}{origin}. Use 'numpy' for the CPU, 'cupy' or 'cupy:1' for "
            "a GPU, 'auto' for a GPU if there is one, or an Array API module such as jax.numpy."
        )
    if name == "numpy":
        return NUMPY
    index = int(match[1]) if match[1] else None
    if name == "auto":
        with contextlib.suppress(BackendError):
            return open_gpu(index)
        return NUMPY
    return gpu_or_numpy(index, match[0]) if fallback else open_gpu(index)


def _from_namespace(namespace: ModuleType, device: Any, fallback: bool) -> Backend:
    library = _library(namespace)
    if library == "cupy":
        name = "cupy" if device is None else f"cupy:{int(device)}"
        return _from_name(name, fallback, origin="")
    if not hasattr(namespace, "asarray"):
        raise BackendError(
            f"The module {namespace.__name__!r} is not an Array API namespace. "
            "Pass one such as array_api_strict, torch or jax.numpy."
        )
    return backend_of(namespace.asarray([0], device=device))


def _library(namespace: Any) -> str:
    return str(namespace.__name__).removeprefix("array_api_compat.").partition(".")[0]
