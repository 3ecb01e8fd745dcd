"""What `xpnet info` says."""

import itertools
import platform
from importlib import metadata

import numpy as np

from xpnet.backends import get_backend
from xpnet.compiler import choose_engine
from xpnet.errors import BackendError, CompileError


def version() -> str:
    try:
        return metadata.version("xpnet")
    except metadata.PackageNotFoundError:
        return "(not installed)"


def describe() -> dict[str, str]:
    """Return the versions, and each backend with its devices or why it cannot run."""
    return {
        "xpnet": version(),
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": np.__version__,
        "default backend": get_backend().name,
        "backend numpy": cpu(),
        **gpus(),
    }


def cpu() -> str:
    try:
        choose_engine(get_backend("numpy"), jit=True)
    except CompileError as error:
        return f"CPU, interpreted. {error}"
    from xpnet.compiler.cpu.target import host_target
    from xpnet.compiler.cpu.threads import thread_count

    target, threads = host_target(), thread_count()
    vectors = f"{8 * target.vector_bytes}-bit vectors"
    return f"CPU, compiled for {target.cpu}, {vectors}, {threads} thread{'s' * (threads > 1)}"


def gpus() -> dict[str, str]:
    found: dict[str, str] = {}
    for index in itertools.count():
        try:
            free, total = get_backend(f"cupy:{index}", fallback=False).device.mem_info
        except BackendError as error:
            return found or {"backend cupy": f"No GPU is usable. {error}"}
        found[f"backend cupy:{index}"] = f"GPU, {free / 2**30:.1f} of {total / 2**30:.1f} GiB free"
    return found
