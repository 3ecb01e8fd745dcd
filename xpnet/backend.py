"""Keras's global settings. Where arrays live is in `xpnet.backends`."""

import gc
from typing import TYPE_CHECKING, Any

import numpy as np

from xpnet._base.porting import missing_from
from xpnet.backends import get_backend
from xpnet.graph import creation
from xpnet.layers import naming
from xpnet.layers.symbols import Symbol
from xpnet.ops.arguments import as_dtype
from xpnet.ops.settings import epsilon, set_epsilon

__all__ = [
    "backend",
    "clear_session",
    "epsilon",
    "floatx",
    "image_data_format",
    "is_float_dtype",
    "is_int_dtype",
    "is_keras_tensor",
    "result_type",
    "set_epsilon",
    "set_floatx",
    "set_image_data_format",
    "standardize_dtype",
]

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
