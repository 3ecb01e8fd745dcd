"""Keras's global settings, and the functions that `tf.keras` has here.

Where arrays live is in `xpnet.backends`.
"""

import gc
from typing import TYPE_CHECKING, Any

import numpy as np

from xpnet._base.porting import missing_from
from xpnet.backend.functions import (
    argmax,
    argmin,
    batch_dot,
    batch_flatten,
    cast_to_floatx,
    clip,
    concatenate,
    constant,
    count_params,
    cumprod,
    cumsum,
    expand_dims,
    flatten,
    gather,
    get_value,
    int_shape,
    l2_normalize,
    permute_dimensions,
    pow,
    random_normal,
    random_uniform,
    relu,
    repeat,
    repeat_elements,
    reshape,
    reverse,
    set_value,
    sqrt,
    switch,
    variable,
)
from xpnet.backends import get_backend
from xpnet.graph import creation
from xpnet.layers import naming
from xpnet.layers.symbols import Symbol
from xpnet.ops import (
    abs,
    all,
    any,
    binary_crossentropy,
    cast,
    categorical_crossentropy,
    cos,
    dot,
    dtype,
    elu,
    equal,
    exp,
    greater,
    greater_equal,
    less,
    less_equal,
    log,
    max,
    maximum,
    mean,
    min,
    minimum,
    ndim,
    not_equal,
    one_hot,
    ones,
    ones_like,
    prod,
    round,
    shape,
    sigmoid,
    sign,
    sin,
    softmax,
    softplus,
    softsign,
    sparse_categorical_crossentropy,
    square,
    squeeze,
    stack,
    std,
    stop_gradient,
    sum,
    tanh,
    tile,
    transpose,
    var,
    zeros,
    zeros_like,
)
from xpnet.ops.arguments import as_dtype
from xpnet.ops.settings import epsilon, set_epsilon

__all__ = [
    "abs",
    "all",
    "any",
    "argmax",
    "argmin",
    "backend",
    "batch_dot",
    "batch_flatten",
    "binary_crossentropy",
    "cast",
    "cast_to_floatx",
    "categorical_crossentropy",
    "clear_session",
    "clip",
    "concatenate",
    "constant",
    "cos",
    "count_params",
    "cumprod",
    "cumsum",
    "dot",
    "dtype",
    "elu",
    "epsilon",
    "equal",
    "eval",
    "exp",
    "expand_dims",
    "flatten",
    "floatx",
    "gather",
    "get_value",
    "greater",
    "greater_equal",
    "image_data_format",
    "int_shape",
    "is_float_dtype",
    "is_int_dtype",
    "is_keras_tensor",
    "l2_normalize",
    "less",
    "less_equal",
    "log",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "ndim",
    "not_equal",
    "one_hot",
    "ones",
    "ones_like",
    "permute_dimensions",
    "pow",
    "prod",
    "random_normal",
    "random_uniform",
    "relu",
    "repeat",
    "repeat_elements",
    "reshape",
    "result_type",
    "reverse",
    "round",
    "set_epsilon",
    "set_floatx",
    "set_image_data_format",
    "set_value",
    "shape",
    "sigmoid",
    "sign",
    "sin",
    "softmax",
    "softplus",
    "softsign",
    "sparse_categorical_crossentropy",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "standardize_dtype",
    "std",
    "stop_gradient",
    "sum",
    "switch",
    "tanh",
    "tile",
    "transpose",
    "var",
    "variable",
    "zeros",
    "zeros_like",
]

eval = get_value

if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())


def backend() -> str:
    """Return the name of the default backend, such as "numpy" or "cupy"."""
    return get_backend().name


def clear_session(free_memory: bool = True) -> None:
    """Start the automatic names of layers again, from "dense".

    Args:
        free_memory: Whether to collect garbage too.
    """
    naming.restart()
    if free_memory:
        gc.collect()


def floatx() -> str:
    """Return the dtype that layers compute in: "float32"."""
    return "float32"


def set_floatx(value: str) -> None:
    """Refuse any dtype but the one that layers compute in.

    Args:
        value: Only "float32".
    """
    if value != floatx():
        raise ValueError(f"xpnet's layers compute in float32, not {value!r}. Leave the call out.")


def image_data_format() -> str:
    """Return where images have their channels: "channels_last"."""
    return "channels_last"


def set_image_data_format(data_format: str) -> None:
    """Refuse any layout of images but the one that xpnet has.

    Args:
        data_format: Only "channels_last".
    """
    if data_format != image_data_format():
        raise ValueError(
            f"Channels always come last, so {data_format!r} cannot be set. If yours come first, "
            "begin the model with layers.Permute."
        )


def standardize_dtype(dtype: Any) -> str:
    """Return the name of a dtype.

    Args:
        dtype: A name, a Python type, or any library's dtype. `None` means "float32".
    """
    return str(as_dtype(dtype).name)


def is_float_dtype(dtype: Any) -> bool:
    """Tell whether a dtype is one of floats.

    Args:
        dtype: Whatever `standardize_dtype` takes.
    """
    return np.isdtype(as_dtype(dtype), "real floating")


def is_int_dtype(dtype: Any) -> bool:
    """Tell whether a dtype is one of integers.

    Args:
        dtype: Whatever `standardize_dtype` takes.
    """
    return np.isdtype(as_dtype(dtype), "integral")


def result_type(*dtypes: Any) -> str:
    """Return the name of the dtype that arithmetic on these gives.

    Args:
        *dtypes: Whatever `standardize_dtype` takes. `int` and `float` stand for Python's numbers.
    """
    items = (
        each() if each is int or each is float else as_dtype(each) for each in dtypes or [None]
    )
    return creation.result_type(*items).name


def is_keras_tensor(x: Any) -> bool:
    """Tell whether something is a symbol of a functional model.

    Args:
        x: Any object.
    """
    return isinstance(x, Symbol)
