"""The Array API namespace of tracers: what `xpnet.array_namespace(x)` returns during a trace.

Floats default to float32 and integers to int32, which every backend has.
"""

# ruff: noqa: F401, F403
from math import e, inf, nan, pi
from typing import NoReturn

import numpy as np
from numpy import (
    bool,
    can_cast,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    isdtype,
    newaxis,
    uint8,
    uint16,
    uint32,
    uint64,
)

from xpnet.backends import Array
from xpnet.graph.creation import *
from xpnet.graph.elementwise import *
from xpnet.graph.reducing import *
from xpnet.graph.shaping import *

__array_api_version__ = "2024.12"


def finfo(type: Array, /) -> Array:
    return np.finfo(result_type(type))  # noqa: F405


def iinfo(type: Array, /) -> Array:
    return np.iinfo(result_type(type))  # noqa: F405


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(
        f"xp.{name} is not available in code that is trained or compiled. That code may use the "
        "Array API standard's arithmetic, reductions, indexing and reshaping, and xpnet.ops."
    )
