"""The methods of NumPy's arrays that tracers and symbols have too, as functions of `xpnet.ops`."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

_SAME_NAME = (
    "all any argmax argmin argsort copy cumprod cumsum diagonal dot max mean min prod ravel repeat "
    "reshape round squeeze std sum swapaxes take trace transpose var"
)
METHODS = {name: name for name in _SAME_NAME.split()}
METHODS |= {"astype": "cast", "clip": "clip", "flatten": "ravel"}


def method_of(x: Any, name: str) -> Callable[..., Any]:
    """Return a method of `x`."""
    function = getattr(importlib.import_module("xpnet.ops"), METHODS[name])  # It is built on both.
    if name in ("reshape", "transpose"):
        return lambda *given: function(x, *(given if len(given) < 2 else [given]))
    if name == "clip":
        return lambda min=None, max=None, **out: np.asarray(x) if out else function(x, min, max)
    # NumPy's own functions call these methods with `out`. They are told why they cannot work.
    return lambda *args, **kwargs: (
        np.asarray(x) if "out" in kwargs else function(x, *args, **kwargs)
    )
