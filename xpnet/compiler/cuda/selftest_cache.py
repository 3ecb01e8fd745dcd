"""Running the self-test once for each GPU model, driver and version, and caching its result.

A kernel that reads a wrong address makes every later CUDA call of its process fail, and the
interpreter needs those calls. So the test runs in a child process, if one can open the GPU.
"""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import threading
import time
from importlib import metadata
from pathlib import Path

import cupy

from xpnet.backends.gpu import CupyBackend, open_gpu
from xpnet.compiler.cache import cache_folder
from xpnet.compiler.cuda.switches import Switches

_SECONDS = 120
_FAILURE_KEPT_SECONDS = 24 * 3600  # Its cause may have passed, as a busy machine's does.
_OPENED = "The GPU is open."
_PASSED = ""

_known: dict[tuple[CupyBackend, Switches], str] = {}
_lock = threading.Lock()


def selftest_failure(backend: CupyBackend) -> str:
    """Say why compiled code is not to be trusted on this GPU. It is empty if the test passed."""
    key = backend, Switches.read()
    if key not in _known:
        with _lock:
            if key not in _known:
                _known[key] = _find_failure(backend)
    return _known[key]


def _find_failure(backend: CupyBackend) -> str:
    path = _result_path(backend)
    if (fault := _read_result(path)) is None:
        try:
            fault = _test(backend)
        except MemoryError:  # That says nothing about the next run.
            return (
                f"GPU {backend.device.id} has too little free memory for the compiler's self-test."
            )
        with contextlib.suppress(OSError):  # Without a cache, each process tests for itself.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps({"fault": fault}))
    if fault == _PASSED:
        return ""
    return (
        f"The CUDA compiler failed its self-test on GPU {backend.device.id}, {backend.model}: "
        f"{fault}. XPNET_CUDA_GRAPHS=0 tries it without graphs. To repeat the test, delete {path}."
    )


def _read_result(path: Path) -> str | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        fault, age = json.loads(path.read_text())["fault"], time.time() - path.stat().st_mtime
        if isinstance(fault, str) and (fault == _PASSED or age < _FAILURE_KEPT_SECONDS):
            return fault
    return None


def _result_path(backend: CupyBackend) -> Path:
    """Name a file after everything that the result depends on."""
    cuda = cupy.cuda
    facts = [backend.model, backend.capability, backend.processors, backend.tf32, Switches.read()]
    facts += [cuda.runtime.driverGetVersion(), cuda.nvrtc.getVersion(), cupy.__version__]
    with contextlib.suppress(metadata.PackageNotFoundError):
        facts.append(metadata.version("xpnet"))
    digest = hashlib.sha256(repr(facts).encode())
    # A clone keeps its version number while its code changes.
    for source in sorted(Path(__file__).parent.iterdir()):
        if source.suffix in (".py", ".cuh"):
            digest.update(source.read_bytes())
    return cache_folder() / "self-tests" / f"{digest.hexdigest()[:16]}.json"


def _test(backend: CupyBackend) -> str:
    """Return the fault that the self-test finds."""
    fault = _test_in_a_child(backend)
    return _test_here(backend) if fault is None else fault


def _test_here(backend: CupyBackend) -> str:
    from xpnet.compiler.cuda.selftest import find_fault

    return find_fault(backend) or _PASSED


def _test_in_a_child(backend: CupyBackend) -> str | None:
    """Return `None` if no child can use the GPU, as when it admits one process at a time."""
    if getattr(sys, "frozen", False) or not sys.executable:  # It would start the application.
        return None
    code = f"from {__name__} import _child; _child({backend.device.id}, {backend.tf32})"
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", code],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
        )
        said = " ".join(child.stderr.decode(errors="replace").split())[-300:]
        output = child.stdout
        ending = f"its process ended with status {child.returncode} ({said!r})"
    except subprocess.TimeoutExpired as error:
        output, ending = error.stdout or b"", f"it did not end within {_SECONDS} seconds"
    except OSError:
        return None
    _, opened, reply = output.decode(errors="replace").partition(_OPENED)
    try:
        fault: str | None = json.loads(reply)
    except ValueError:
        return ending if opened else None
    return fault


def _child(index: int, tf32: bool) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints is no reply.
    backend = open_gpu(index, for_good=True)
    print(_OPENED, file=replies, flush=True)
    try:
        fault = _test_here(backend.with_tf32() if tf32 else backend)
    except MemoryError:  # This process's context may have taken the last of it.
        fault = None
    print(json.dumps(fault), file=replies, flush=True)
    os._exit(0)  # After a fault, CuPy's destructors could only fail.
