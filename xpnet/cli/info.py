"""What `xpnet info` says."""

import platform
from importlib import metadata

import numpy as np

from xpnet.backends import get_backend
from xpnet.backends.gpu import count_gpus, open_gpu
from xpnet.compiler import choose_engine
from xpnet.errors import BackendError, CompileError


def installed_version() -> str:
    try:
        return metadata.version("xpnet")
    except metadata.PackageNotFoundError:
        return "(not installed)"


def describe_machine() -> dict[str, str]:
    """Return the versions, and each backend with its devices or why it cannot run."""
    return {
        "xpnet": installed_version(),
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
    name = target.tuning or target.cpu
    return f"CPU, compiled for {name}, {vectors}, {threads} thread{'s' * (threads > 1)}"


def gpus() -> dict[str, str]:
    try:
        return {f"backend cupy:{index}": gpu(index) for index in range(count_gpus())}
    except BackendError as error:
        return {"backend cupy": f"No GPU is usable. {error}"}


def gpu(index: int) -> str:
    try:
        backend = open_gpu(index)
    except BackendError as error:
        return f"Not usable. {error}"
    free, total = backend.device.mem_info
    facts = f"GPU, {backend.model}, {free / 2**30:.1f} of {total / 2**30:.1f} GiB free"
    try:
        choose_engine(backend, jit=True)
    except CompileError as error:
        return f"{facts}, interpreted. {error}"
    return f"{facts}, compiled"
