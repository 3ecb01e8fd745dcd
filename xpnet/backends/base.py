"""A backend is an Array API namespace and one of its devices."""

import contextlib
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

Array: TypeAlias = Any
"""An array of any Array API library, or a tracer that stands for one."""

_CACHE_LINE = 64

own_gpus: set[int] = set()
"""If any, the only GPUs that this process may touch, as with those that a rank has opened."""


def is_array(value: object) -> bool:
    """Tell an array of any library from lists, Python numbers and other objects.

    Args:
        value: Any object. It is an array if it supports the Array API, or if DLPack is the only
            way to read it. What NumPy converts by `__array__`, as it does a `tf.Tensor`, is data
            like a list.
    """
    if isinstance(value, type):  # Such as np.float32, which has its instances' methods.
        return False
    return compat.is_array_api_obj(value) or (
        hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    )


def dtype_of(array: Array) -> np.dtype[Any]:
    """Return the NumPy dtype, in native byte order, that matches any library's array.

    Args:
        array: An array of any library.
    """
    dtype = array.dtype
    if isinstance(dtype, np.dtype):
        return dtype if dtype.isnative else dtype.newbyteorder("=")
    # Other libraries print their dtypes as "torch.float32".
    return np.dtype(str(dtype).rpartition(".")[2])


@contextlib.contextmanager
def current_gpu(index: int) -> Iterator[None]:
    """Make CuPy compute on a GPU within the block, in this thread."""
    from cupy.cuda import runtime

    before = runtime.getDevice()
    if before != index:
        runtime.setDevice(index)
    try:
        yield
    finally:
        # Selecting a GPU opens a context there, of hundreds of megabytes, and threads start on 0.
        if before != index and (before in own_gpus or not own_gpus):
            try:
                runtime.setDevice(before)
            except runtime.CUDARuntimeError:  # It is full or taken, which is no fault of this GPU.
                own_gpus.add(index)


def to_numpy(array: Array) -> np.ndarray[Any, Any]:
    """Return a NumPy array with the same values, copying only if needed.

    Args:
        array: An array of any library and on any device, a list of them, or a number.
    """
    host = np.asarray(array) if isinstance(array, np.ndarray) else _fetched(array)
    # Pillow stores True as the byte 255. NumPy reads that as 1, but other libraries as 255.
    if host.dtype.kind == "b" and host.view(np.uint8).max(initial=0) > 1:
        return host.view(np.uint8).astype(bool)
    return host


def _fetched(array: Array) -> np.ndarray[Any, Any]:
    if compat.is_cupy_array(array):
        with current_gpu(array.device.id):  # The copy has to follow that GPU's current stream.
            return np.asarray(array.get())
    if compat.is_torch_array(array):
        return np.asarray(array.detach().cpu())
    if hasattr(array, "__dlpack__") and is_array(array) and not compat.is_jax_array(array):
        return np.from_dlpack(array, device="cpu")
    try:
        return np.asarray(array)
    except TypeError:  # NumPy does not fetch arrays from a GPU.
        if not isinstance(array, list | tuple):
            raise
        return np.asarray(list(map(to_numpy, array)))


@dataclass(frozen=True, eq=False)
class Backend:
    """An array library and a device. Get one from `xpnet.get_backend`.

    Args:
        name: The library's name, such as "numpy" or "cupy".
        xp: Its Array API namespace.
        device: One of its devices, as the library itself represents it.
    """

    name: str
    xp: Any
    device: Any

    def __repr__(self) -> str:
        return f"<xpnet backend {self.name} on {self.device}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Backend) and (self.name, self.device) == (other.name, other.device)

    def __hash__(self) -> int:
        return hash(self.name)

    def __deepcopy__(self, memo: object) -> "Backend":
        return self

    def __copy__(self) -> "Backend":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _numpy, ()  # Neither a module nor every library's device can be pickled.

    def with_tf32(self) -> "Backend":
        """Return this backend with TF32, which rounds the factors of float32 products to 11 bits.

        Only compiled steps on a GPU use it. Other backends return themselves, so a script that
        falls back to the CPU still runs.
        """
        return self

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context in which this backend's arrays are computed."""
        # Both sides of a `where` are computed, and only libraries built on NumPy would warn
        # about the unused one.
        return np.errstate(all="ignore")

    def dtype(self, dtype: Any) -> Any:
        """Return this library's own dtype for a NumPy one.

        Args:
            dtype: A NumPy dtype, or its name.
        """
        return getattr(self.xp, np.dtype(dtype).name)

    def owns(self, array: object) -> bool:
        """Tell whether an array already belongs to this library and device.

        Args:
            array: Any object.
        """
        return (
            compat.is_array_api_obj(array)
            and compat.array_namespace(array) is self.xp
            and compat.device(array) == self.device
        )

    def asarray(self, value: Any, dtype: Any = None) -> Array:
        """Return an array of this library and device, copying only if needed.

        Args:
            value: An array of any library, a list or a number.
            dtype: The NumPy dtype to convert to. By default the value's own.
        """
        if self.owns(value):
            return value if dtype is None else self.xp.astype(value, self.dtype(dtype), copy=False)
        host = to_numpy(value)
        # Libraries may refuse, or keep sharing, strided, read-only and big-endian memory.
        host = np.array(host, dtype=dtype or dtype_of(host), order="C")
        return self.xp.asarray(host, device=self.device)

    def resident(self, array: Array) -> Array:
        """Return a data set on this device if there is room. Otherwise it stays on the host.

        Only a GPU backend takes in a NumPy array. What stays on the host is sent in batches.

        Args:
            array: All the rows of one input or target.
        """
        return array if isinstance(array, np.ndarray) else self.asarray(array)

    def allocate(self, value: Any, dtype: Any) -> Array:
        """Return a contiguous copy on this device that nothing else refers to.

        Args:
            value: An array of any library, a list or a number.
            dtype: The copy's NumPy dtype.
        """
        return self.xp.asarray(self.asarray(value, dtype), copy=True)

    def overwrite(self, target: Array, value: Array) -> Array:
        """Give an allocated array new values.

        Args:
            target: An array from `allocate`.
            value: An array of this backend, with the same shape and dtype.

        Returns:
            The array to use from now on. With NumPy and CuPy that is `target`, refilled, as
            compiled code keeps its address. With other libraries it is `value`.
        """
        return value


class JaxBackend(Backend):
    """JAX, which outside `scope` would silently turn 64-bit numbers into 32-bit ones."""

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        jax = sys.modules["jax"]
        home = jax if hasattr(jax, "enable_x64") else jax.experimental  # Until JAX 0.8.
        with home.enable_x64(True), super().scope():
            yield

    def asarray(self, value: Any, dtype: Any = None) -> Array:
        with self.scope():
            return super().asarray(value, dtype)

    def allocate(self, value: Any, dtype: Any) -> Array:
        with self.scope():
            return super().allocate(value, dtype)


class NumpyBackend(Backend):
    """NumPy on the CPU."""

    def owns(self, array: object) -> bool:
        return isinstance(array, np.ndarray)

    def asarray(self, value: Any, dtype: Any = None) -> Array:
        host = to_numpy(value)
        return host.astype(dtype or dtype_of(host), copy=False)

    def allocate(self, value: Any, dtype: Any) -> Array:
        host = to_numpy(value)
        return self.overwrite(aligned_empty(host.shape, dtype), host)

    def overwrite(self, target: Array, value: Array) -> Array:
        target[...] = value
        return target


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray[Any, Any]:
    """Return an uninitialised array that starts on a cache line, as vector loads prefer."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory: np.ndarray[Any, Any] = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return np.ndarray(shape, dtype, memory, start)


def _numpy() -> Backend:
    """Unpickle NumPy. Pickles name this function, so it must keep its name and module."""
    return NUMPY


# NumPy 2 follows the standard itself; its array-api-compat wrapper takes 0.1 s to import.
NUMPY = NumpyBackend("numpy", np, "cpu")
