"""Putting Python methods in the place of C functions that return a status."""

import atexit
import ctypes
import gc
import inspect
import sys
import traceback
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_void_p, py_object
from types import ModuleType
from typing import Annotated, Any

from emulator.computer import Computer, CudaError, Status

Word = Annotated[int, c_size_t]
"""An argument of 64 bits: an address, a handle or a size. A plain `int` has 32."""

_capsule_name = ctypes.PYFUNCTYPE(c_void_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_void_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def store(address: int, kind: Any, value: object) -> None:
    """Write a C function's result where its caller asked for it."""
    kind.from_address(address).value = value


class Binder:
    """Makes the C functions of one computer."""

    def __init__(self, computer: Computer) -> None:
        self._computer = computer
        self._closed = False
        self.reason = ""
        """Why the latest call failed."""
        # CuPy's destructors still call in while Python is taking its modules apart.
        atexit.register(setattr, self, "_closed", True)

    def function(self, method: Callable[..., None]) -> Any:
        """Return a C function that calls `method`, whose annotations give its arguments' sizes."""
        parameters = inspect.signature(method).parameters.values()
        kinds = [c_size_t if each.annotation == Word else c_int for each in parameters]

        def call(*arguments: int) -> int:
            return 0 if self._closed else self._status_of(method, arguments)

        return _immortal(ctypes.CFUNCTYPE(c_int, *kinds)(call))

    def replace_exports(self, module: ModuleType, prefix: str, api: object) -> None:
        """Make a Cython module export `api`'s methods, and refuse its other CUDA functions.

        Cython modules call each other through a table of capsules, which they read on import.
        """
        exports = module.__pyx_capi__
        for name, capsule in exports.items():
            signature = _capsule_name(capsule)
            if name.endswith(("ErrorName", "ErrorString")) and name.startswith(prefix):
                function = self._error_text(name)
            elif hasattr(api, name):
                function = self.function(getattr(api, name))
            elif name.startswith(prefix):
                function = self.function(_refusal(name))
            else:
                continue
            exports[name] = _new_capsule(ctypes.cast(function, c_void_p), signature, None)

    def _status_of(self, method: Callable[..., None], arguments: tuple[int, ...]) -> int:
        with self._computer.lock:
            # A destructor that called CUDA in the middle of queued work would overtake that work.
            collecting = gc.isenabled()
            gc.disable()
            try:
                method(*arguments)
            except CudaError as error:
                self.reason = str(error)
                return error.status
            except Exception:
                self.reason = traceback.format_exc()
                return Status.Unknown
            finally:
                if collecting:
                    gc.enable()
        return 0

    def _error_text(self, name: str) -> Any:
        def text(status: int) -> int:
            words = f"cudaError{Status(status).name}" if name.endswith("Name") else self.reason
            return ctypes.addressof(_immortal(ctypes.create_string_buffer(words.encode())))

        if name.startswith("cuda"):
            return _immortal(ctypes.CFUNCTYPE(c_void_p, c_int)(text))

        def store_text(status: int, result: Word) -> None:
            store(result, c_char_p, text(status))

        return self.function(store_text)


def _refusal(name: str) -> Callable[[], None]:
    def refuse() -> None:
        print(f"The emulator lacks {name}.", file=sys.stderr)  # cuBLAS's errors have no text.
        raise CudaError(Status.NotSupported, f"the emulator lacks {name}")

    return refuse


def _immortal(value: Any) -> Any:
    ctypes.pythonapi.Py_IncRef(py_object(value))
    return value
