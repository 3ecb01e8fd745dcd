"""Launching a kernel. CuPy cannot ask for one to overlap its predecessor, so this calls CUDA."""

import ctypes
import functools
import sys
from collections.abc import Sequence
from ctypes import c_int, c_uint, c_uint64, c_void_p

from xpnet.errors import CompileError

CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6


class LaunchAttribute(ctypes.Structure):
    """CUlaunchAttribute."""

    _fields_ = (("id", c_int), ("value", c_uint64 * 8))


class LaunchConfig(ctypes.Structure):
    """CUlaunchConfig."""

    _fields_ = (
        *((f"{level}Dim{axis}", c_uint) for level in ("grid", "block") for axis in "XYZ"),
        ("sharedMemBytes", c_uint),
        ("hStream", c_void_p),
        ("attrs", ctypes.POINTER(LaunchAttribute)),
        ("numAttrs", c_uint),
    )


_EARLY = LaunchAttribute(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, (1,))


@functools.cache
def _driver() -> ctypes.CDLL:
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    driver.cuLaunchKernelEx.argtypes = [c_void_p] * 4
    return driver


def launch(
    function: int,
    arguments: Sequence[int],
    *,
    blocks: int,
    threads: int,
    stream: int,
    shared_bytes: int = 0,
    early: bool = False,
) -> None:
    """Queue a kernel whose arguments all have 64 bits.

    If `early`, it may start before the previous kernel ends, and must itself wait for that.
    """
    values = (c_uint64 * len(arguments))(*arguments)
    first = ctypes.addressof(values)
    pointers = (c_void_p * len(arguments))(*range(first, first + ctypes.sizeof(values), 8))
    shape = (blocks, 1, 1, threads, 1, 1)
    config = LaunchConfig(*shape, shared_bytes, stream, ctypes.pointer(_EARLY), early)
    if status := _driver().cuLaunchKernelEx(ctypes.byref(config), function, pointers, None):
        raise CompileError(f"A kernel launch failed with CUDA error {status}. Try jit=False.")
