"""Where arrays live: choosing a backend, falling back to the CPU, and moving arrays."""

from xpnet.backends.base import NUMPY, Array, Backend, dtype_of, is_array, to_numpy
from xpnet.backends.selection import (
    BackendLike,
    available_backends,
    backend_of,
    get_backend,
    set_backend,
    use_backend,
)

__all__ = [
    "NUMPY",
    "Array",
    "Backend",
    "BackendLike",
    "available_backends",
    "backend_of",
    "dtype_of",
    "get_backend",
    "is_array",
    "set_backend",
    "to_numpy",
    "use_backend",
]
