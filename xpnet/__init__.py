"""Build, train and ship MLPs and CNNs on NumPy or CuPy."""

from xpnet import ops, random
from xpnet.backends import available_backends, get_backend, set_backend, use_backend
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable
from xpnet.random import seed
from xpnet.transforms import grad, jit, value_and_grad

__all__ = [
    "Variable",
    "array_namespace",
    "available_backends",
    "get_backend",
    "grad",
    "jit",
    "ops",
    "random",
    "seed",
    "set_backend",
    "use_backend",
    "value_and_grad",
]
