"""Putting the emulator under CuPy, and under xpnet's own calls of CUDA."""

import ctypes
import functools
import importlib
import os
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from emulator import libraries, native
from emulator.binding import Binder
from emulator.computer import Computer
from emulator.driver import Driver
from emulator.runtime import Runtime

_POISONED_BYTES = 2**26


class Installation:
    """Make one before CuPy is imported, and `complete` it afterwards."""

    def __init__(self, computer: Computer) -> None:
        self._computer, self._binder, self._driver = computer, Binder(computer), Driver(computer)
        os.environ["CUPY_COMPILE_WITH_PTX"] = "1"
        os.environ["CUPY_ACCELERATORS"] = ""  # CUB's reductions come as machine code.
        os.environ.setdefault("CUPY_CACHE_DIR", str(native.CACHE / "cupy"))
        for module, prefix, api in (
            ("cuda.bindings.cyruntime", "cuda", Runtime(computer)),
            ("cuda.bindings.cydriver", "cu", self._driver),
            ("nvmath.bindings.cycublas", "cublas", libraries.Cublas(computer)),
        ):
            self._binder.replace_exports(importlib.import_module(module), prefix, api)

    def complete(self, cupy: ModuleType) -> None:
        from xpnet.compiler.cuda import cublas, driver

        thrust = libraries.Thrust(lambda: cupy.cuda.get_current_stream().synchronize())
        cupy.cuda.thrust.sort, cupy.cuda.thrust.argsort = thrust.sort, thrust.argsort
        sys.modules["cupy.cuda.nccl"] = libraries.Nccl(self._computer)  # type: ignore[assignment]
        cupy.cuda.set_allocator(functools.partial(self._poisoned, cupy))

        launch = self._binder.function(self._driver.cuLaunchKernelEx)
        # The address, so that ctypes converts the arguments as it does for the real function.
        exported = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(_address(launch))
        vars(driver)["_driver"] = lambda: SimpleNamespace(cuLaunchKernelEx=exported)
        vars(cublas)["library"] = functools.cache(functools.partial(self._lt, cublas.library))

    def _lt(self, load: Any) -> ctypes.CDLL:
        library: ctypes.CDLL = load()
        api = libraries.CublasLt(self._computer, library)
        for name in (name for name in dir(api) if name.startswith("cublasLt")):
            prototype = ctypes.CFUNCTYPE(ctypes.c_int, *getattr(library, name).argtypes)
            setattr(library, name, prototype(_address(self._binder.function(getattr(api, name)))))
        return library

    def _poisoned(self, cupy: ModuleType, size: int) -> Any:
        """Allocate from CuPy's pool, with NaN in place of the values that it last held."""
        memory = cupy.get_default_memory_pool().malloc(size)
        memory.memset_async(0xFF, min(size, _POISONED_BYTES))
        return memory


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
