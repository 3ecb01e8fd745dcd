"""An emulator on which the real CuPy wheel, and the PTX that NVRTC makes, run on the CPU.

It stands in for the CUDA runtime, the driver and the libraries that come as machine code.
docs/testing.md says what it can and cannot show. It is for tests alone, and is not a GPU.

| File | Job |
|---|---|
| `computer` | GPUs, memory and streams |
| `runtime`, `driver`, `libraries` | CUDA's functions, cuBLAS, Thrust and NCCL |
| `binding`, `installation` | Making CuPy and xpnet call those |
| `ptx`, `instructions`, `native` | Translating PTX to C, and compiling that |
| `machine.c` | Blocks, threads and barriers |
"""

import contextlib
import ctypes
import importlib.abc
import importlib.machinery
import importlib.util
import os
import shutil
import sys
from types import ModuleType

from emulator.computer import Computer

_VISIBLE = os.environ.get("CUDA_VISIBLE_DEVICES") != ""
_CAPABILITIES = (os.environ.get("XPNET_EMULATED_GPUS") or "90,75").split(",")

computer = Computer([int(capability) for capability in _CAPABILITIES if _VISIBLE])


def obstacle() -> str | None:
    """Say why the emulator cannot run here, if it cannot."""
    if sys.platform != "linux":
        return "the emulator needs Linux"
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        return "the emulator does not run beside a real CUDA driver"
    if not (shutil.which("gcc") and importlib.util.find_spec("nvmath")):
        return "the emulator needs gcc and the `driverless` dependency group"
    return None


def install() -> None:
    """Make CuPy use `computer`, once it is imported."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        assert "cupy" not in sys.modules, "CuPy has already found CUDA's own functions."
        sys.meta_path.insert(0, _Finder())


class _Finder(importlib.abc.MetaPathFinder):
    """Waits for the import of CuPy, so that a process without it stays as it is."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name) if name == "cupy" else None
        if spec and spec.origin and spec.submodule_search_locations:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        from emulator.installation import Installation

        installation = Installation(computer)
        super().exec_module(module)
        installation.complete(module)
