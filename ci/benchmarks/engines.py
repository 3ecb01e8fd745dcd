"""The ways of running a workload that are compared.

Each `with_<library>` module has a `Trainer(workload, x, y, gpu, **options)`. Its constructor does
the slow compiling, `fit(epochs)` returns a loss once the device has finished, and `device_bytes()`
is the GPU memory that the library's allocator took.
"""

import os
import tempfile
from typing import NamedTuple


class Engine(NamedTuple):
    library: str
    options: dict
    environment: dict = {}  # noqa: RUF012

    @property
    def tf32(self):
        """Whether it may round the factors of float32 products on a GPU."""
        return self.options.get("tf32", False)


# Stop glibc from returning each step's activations to the system and faulting them in again.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}

CPU = {
    "xpnet": Engine("xpnet", {"jit": True}),
    "xpnet-interpreted": Engine("xpnet", {"jit": False}),
    "xpnet-batches": Engine("xpnet", {"jit": True, "loop": "train_on_batch"}),
    "xpnet-own-loop": Engine("xpnet", {"jit": True, "loop": "jit"}),
    "xpnet-one-thread": Engine("xpnet", {"jit": True}, {"XPNET_THREADS": "1"}),
    "torch-default": Engine("torch", {"tuned": False, "channels_last": False}),
    "torch": Engine("torch", {}, KEEP_MEMORY),
    "torch-compile": Engine("torch", {"compiled": True}, KEEP_MEMORY),
    "jax": Engine("jax", {"scan": False}),
    "jax-scan": Engine("jax", {"scan": True}),
}

# Without TF32, either memory format can be cuDNN's faster one, so the CUDA graph tries both.
GPU = CPU | {
    "torch": Engine("torch", {"channels_last": False}),
    "torch-compile": Engine("torch", {"compiled": True, "channels_last": False}),
    "torch-graph": Engine("torch", {"graph": True, "channels_last": False}),
    "torch-graph-nhwc": Engine("torch", {"graph": True}),
    "torch-compile-graph": Engine(
        "torch", {"compiled": True, "graph": True, "channels_last": False}
    ),
    # As the rivals come: PyTorch convolves in TF32, for which cuDNN prefers channels last, and JAX
    # multiplies in it too. xpnet has to be asked.
    "xpnet-tf32": Engine("xpnet", {"jit": True, "tf32": True}),
    "torch-graph-tf32": Engine("torch", {"graph": True, "tf32": True}),
    "torch-compile-graph-tf32": Engine("torch", {"compiled": True, "graph": True, "tf32": True}),
    "jax-tf32": Engine("jax", {"scan": False, "tf32": True}),
    "jax-scan-tf32": Engine("jax", {"scan": True, "tf32": True}),
}

ENGINES = {"numpy": CPU, "cupy": GPU}

_EXTRAS = {"xpnet-batches", "xpnet-own-loop", "xpnet-one-thread", "torch-default"}
ONLY_ON_REQUEST = {
    "numpy": {"xpnet-interpreted", *_EXTRAS},
    "cupy": _EXTRAS,
}

ENVIRONMENTS = {
    "numpy": {},
    "cupy": {
        "TORCHINDUCTOR_COMPILE_THREADS": "4",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    },
}


def environment_of(backend, name):
    """Return the variables to set for an engine."""
    engine = ENGINES[backend][name]
    exact = {} if engine.tf32 else {"NVIDIA_TF32_OVERRIDE": "0"}  # Whatever a library asks for.
    return ENVIRONMENTS[backend] | exact | engine.environment


AVX2 = {
    "XPNET_CPU": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    # Kernels that torch.compile cached for AVX-512 would otherwise be reused, and give NaN.
    "TORCHINDUCTOR_CACHE_DIR": os.path.join(tempfile.gettempdir(), "torchinductor_avx2"),
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
