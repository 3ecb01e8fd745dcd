"""The CuPy backend, and finding out why it cannot run."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import array_api_compat as compat
import numpy as np

from xpnet._base import job
from xpnet._base.tracebacks import warn
from xpnet.backends.base import NUMPY, Array, Backend, current_gpu, dtype_of, own_gpus, to_numpy
from xpnet.errors import BackendError, BackendFallbackWarning

_DLPACK_CUDA = 2
# CuPy sends an array through a pinned copy, rounded up to a power of two, and never frees that.
_PINNED_UP_TO = 64 * 2**20
_OLDEST_CARD = {12: 50, 13: 75}  # The least compute capability for each version of CUDA.
_TAKEN = (2, 46)  # cudaErrorMemoryAllocation and cudaErrorDevicesUnavailable.
_INSTALL = (
    'In a clone of xpnet, run: pip install ".[cuda13]", or ".[cuda12]" if nvidia-smi shows CUDA 12 '
    "or the card is older than the GTX 16 series."
)
_CUDA_12 = 'Run: pip uninstall cupy-cuda13x, and then in a clone of xpnet: pip install ".[cuda12]".'
_FORKED = (
    "this process was forked after its parent had started using the GPU, and CUDA does not "
    "survive a fork. Start worker processes with multiprocessing.get_context('spawn')."
)
_started_in: int | None = None  # The process that started CUDA.
_warned: set[str] = set()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CupyBackend(Backend):
    """CuPy on one NVIDIA GPU."""

    tf32: bool = False

    def __repr__(self) -> str:
        return f"<xpnet backend cupy:{self.device.id}{' with TF32' * self.tf32}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CupyBackend) and super().__eq__(other) and self.tf32 == other.tf32

    __hash__ = Backend.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.device.id, self.tf32)

    def with_tf32(self) -> "CupyBackend":
        return dataclasses.replace(self, tf32=True)

    @property
    def model(self) -> str:
        """The name of this model of GPU."""
        import cupy

        return str(cupy.cuda.runtime.getDeviceProperties(self.device.id)["name"].decode())

    @property
    def capability(self) -> int:
        """The compute capability, as 75 for 7.5."""
        return int(self.device.compute_capability)

    @property
    def processors(self) -> int:
        """The number of multiprocessors."""
        return int(self.device.attributes["MultiProcessorCount"])

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        _refuse_fork()
        with current_gpu(self.device.id):
            yield

    def asarray(self, value: Any, dtype: Any = None) -> Array:
        import cupy

        with self.scope():
            if not compat.is_cupy_array(value):
                if gpu_holding(value) is not None:
                    value = cupy.from_dlpack(value.detach() if hasattr(value, "detach") else value)
                else:
                    host = to_numpy(value)
                    value = np.asarray(host, dtype=dtype or dtype_of(host), order="C")
                    if value.nbytes > _PINNED_UP_TO:
                        sent = cupy.empty(value.shape, value.dtype)
                        sent.set(value)
                        cupy.cuda.get_current_stream().synchronize()
                        return sent
            return cupy.asarray(value, dtype=dtype)

    def free_bytes(self) -> int:
        """Return how much more CuPy can allocate here."""
        import cupy

        with self.scope():
            pool = cupy.get_default_memory_pool()
            free: int = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
            limit = pool.get_limit()
            return min(free, max(0, limit - pool.used_bytes())) if limit else free

    def resident(self, array: Array) -> Array:
        # Half is left for the step itself.
        if isinstance(array, np.ndarray) and array.nbytes > self.free_bytes() // 2:
            return array
        return self.asarray(array)

    def allocate(self, value: Any, dtype: Any) -> Array:
        with self.scope():
            return self.asarray(value, dtype).copy(order="C")

    def overwrite(self, target: Array, value: Array) -> Array:
        with self.scope():
            target[...] = value
        return target


def gpu_holding(value: object) -> int | None:
    """Return the number of the GPU that DLPack says an array is on, if it is on one."""
    kind, index = getattr(value, "__dlpack_device__", lambda: (0, 0))()
    return int(index) if kind == _DLPACK_CUDA else None


def gpu_inheritance() -> Callable[[], None]:
    """Return a function that gives a new thread this thread's current GPU and streams."""
    if _started_in != os.getpid():
        return lambda: None
    from cupy import cuda

    current = cuda.runtime.getDevice()
    streams = [cuda.get_current_stream(index) for index in range(cuda.runtime.getDeviceCount())]

    def inherit() -> None:
        for index, stream in enumerate(streams):
            if stream.ptr > cuda.runtime.streamPerThread:  # Handles up to that are default streams.
                cuda.runtime.setDevice(index)
                stream.use()
        if cuda.runtime.getDevice() != current:
            cuda.runtime.setDevice(current)

    return inherit


def free_bytes_after(error: MemoryError, backend: Backend) -> int | None:
    """Return the free memory of a GPU that has run out, or `None` if the host has."""
    if not isinstance(backend, CupyBackend):
        return None
    import cupy

    return backend.free_bytes() if isinstance(error, cupy.cuda.memory.OutOfMemoryError) else None


def _refuse_fork() -> None:
    if _started_in not in (None, os.getpid()):
        raise BackendError(f"The GPU cannot be used: {_FORKED}")


def count_gpus() -> int:
    """Count the GPUs that CuPy finds, or raise with the reason why it finds none."""
    global _started_in
    _refuse_fork()
    try:
        import cupy
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        cause = "CuPy is not installed" if absent else f"CuPy fails to import ({_brief(error)})"
        raise BackendError(f"{cause}. {_INSTALL}") from error
    try:
        count: int = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise BackendError(
            f"CuPy is installed but finds no NVIDIA GPU with a working driver ({_brief(error)}). "
            + _driver_advice(cupy.cuda.runtime.driverGetVersion() // 1000)
        ) from error
    _started_in = os.getpid()
    return count


def _driver_advice(cuda: int) -> str:
    """Say what to do about a driver for this major version of CUDA, which is 0 without one."""
    if 0 < cuda < 12:
        return (
            f"The driver is for CUDA {cuda}, and CuPy needs 12 or later. Update it, unless the "
            "card's compute capability is below 5.0: no such driver serves those."
        )
    if cuda == 12 and _cuda_of_cupy() > 12:
        return f"The driver is for CUDA 12, and this CuPy is for CUDA {_cuda_of_cupy()}. {_CUDA_12}"
    return (
        "Install or update the driver until nvidia-smi lists the GPU, and check "
        "CUDA_VISIBLE_DEVICES."
    )


def _cuda_of_cupy() -> int:
    from cupy_backends.cuda.api.driver import get_build_version

    return int(get_build_version() // 1000)


def open_gpu(index: int | None, *, for_good: bool = False) -> CupyBackend:
    """Return the backend for GPU `index`, by default CuPy's current one or the rank's own.

    In a rank, or `for_good`, the process then keeps off the GPUs that it has not opened.
    """
    count, place = count_gpus(), job.place()
    if index is None:
        import cupy

        # A launcher may show each rank all of its machine's GPUs, or only its own.
        index = cupy.cuda.runtime.getDevice() or place.local_rank % max(count, 1)
    if index >= count:
        choices = ", ".join(f"'cupy:{number}'" for number in range(count))
        raise BackendError(f"There is no GPU {index}: CuPy finds {count}. Use one of {choices}.")
    if for_good or place != job.Place():
        own_gpus.add(index)
    return _working_gpu(index)


def gpu_or_numpy(index: int | None, name: str) -> Backend:
    """Open the GPU that the user calls `name`, or return NumPy and warn once for each cause."""
    try:
        return open_gpu(index)
    except BackendError as error:
        if str(error) not in _warned:
            warn(f"backend={name!r} runs on the CPU instead: {error}", BackendFallbackWarning)
            _warned.add(str(error))
        return NUMPY


@functools.cache
def _working_gpu(index: int) -> CupyBackend:
    import array_api_compat.cupy as xp
    import cupy

    backend = CupyBackend("cupy", xp, cupy.cuda.Device(index))
    try:
        with backend.scope():
            # Loads NVRTC and cuBLAS, which CuPy would otherwise miss only once training starts.
            ones = cupy.ones((2, 2), "float32")
            (ones @ ones + ones).get()
    except Exception as error:
        raise BackendError(_why_it_fails(backend, error)) from error
    return backend


def _why_it_fails(backend: CupyBackend, error: Exception) -> str:
    index, cuda = backend.device.id, _cuda_of_cupy()
    if isinstance(error, MemoryError) or getattr(error, "status", None) in _TAKEN:
        return (
            f"GPU {index} is full or taken ({_brief(error)}). See with nvidia-smi what is using "
            "it, or choose another."
        )
    oldest = _OLDEST_CARD[min(cuda, max(_OLDEST_CARD))]
    if backend.capability < oldest:
        served = backend.capability >= _OLDEST_CARD[12]
        return (
            f"GPU {index}, {backend.model}, is too old for CUDA {cuda}: its compute capability is "
            f"{backend.capability / 10}, and {oldest / 10} is needed. "
            + (_CUDA_12 if served else "No version of CuPy that xpnet works with can use it.")
        )
    return f"CuPy cannot compute on GPU {index} ({_brief(error)}). {_INSTALL}"


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200]


def _reopened(index: int, tf32: bool) -> Backend:
    """Unpickle a GPU's backend, as NumPy with a warning on a machine that lacks that GPU.

    Pickles name this function, so it must keep its name and module.
    """
    backend = gpu_or_numpy(index, f"cupy:{index}")
    return backend.with_tf32() if tf32 else backend
