"""Build, train and ship neural networks on NumPy or CuPy."""

import importlib
from typing import Any

from xpnet import (
    activations,
    callbacks,
    constraints,
    data,
    datasets,
    debug,
    errors,
    initializers,
    layers,
    losses,
    metrics,
    models,
    ops,
    optimizers,
    random,
    regularizers,
    saving,
    schedules,
    utils,
)
from xpnet._base import job
from xpnet._base.porting import missing_from
from xpnet.backends import available_backends, get_backend, set_backend, use_backend
from xpnet.graph.following import array_namespace
from xpnet.graph.variable import Variable
from xpnet.layers import Input, Layer
from xpnet.models import Model, Sequential
from xpnet.models.loading import load
from xpnet.ops import scan
from xpnet.random import seed
from xpnet.transforms import grad, jit, value_and_grad

__all__ = [
    "Input",
    "Layer",
    "Model",
    "Sequential",
    "Variable",
    "activations",
    "array_namespace",
    "available_backends",
    "callbacks",
    "constraints",
    "data",
    "datasets",
    "debug",
    "errors",
    "get_backend",
    "grad",
    "initializers",
    "jit",
    "layers",
    "load",
    "losses",
    "metrics",
    "models",
    "ops",
    "optimizers",
    "random",
    "regularizers",
    "saving",
    "scan",
    "schedules",
    "seed",
    "set_backend",
    "use_backend",
    "utils",
    "value_and_grad",
]

# Keras has these bases at the top level too.
Initializer, Regularizer = initializers.Initializer, regularizers.Regularizer
Loss, Metric, Optimizer = losses.Loss, metrics.Metric, optimizers.Optimizer

_ON_FIRST_USE = (
    "applications",
    "auto",
    "backend",
    "config",
    "distributed",
    "interop",
    "plots",
    "preprocessing",
    "sklearn",
    "testing",
)

job.end_job_on_error()


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("xpnet")
    if name in _ON_FIRST_USE:
        return importlib.import_module(f"xpnet.{name}")
    missing_from(globals())(name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_ON_FIRST_USE})
