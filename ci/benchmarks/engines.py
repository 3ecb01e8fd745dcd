"""The ways of running a workload that are compared.

Each `with_<library>` module has a `Trainer(workload, x, y, gpu, **options)`. Its constructor does
the slow compiling, `fit(epochs)` returns a loss once the device has finished, and `device_bytes()`
is the GPU memory that the library's allocator took.
"""

from typing import NamedTuple


class Engine(NamedTuple):
    library: str
    options: dict


CPU = {
    "xpnet": Engine("xpnet", {"jit": True}),
    "xpnet-interpreted": Engine("xpnet", {"jit": False}),
    "torch": Engine("torch", {}),
    "torch-compile": Engine("torch", {"compiled": True}),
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
}

ENGINES = {"numpy": CPU, "cupy": GPU}

ONLY_ON_REQUEST = {"numpy": {"xpnet-interpreted"}, "cupy": {"torch-compile-graph"}}

ENVIRONMENTS = {
    "xpnet": {},
    # Stop glibc from returning each step's activations to the system and faulting them in again.
    "torch": {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)},
    "jax": {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
}
