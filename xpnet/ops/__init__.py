"""The functions that neural networks need and the Array API standard lacks.

They take real arrays of any backend and traced arrays alike. Images are channels last:
`(batch, *space, channels)`, with any number of spatial axes.
"""

from typing import TYPE_CHECKING

from xpnet.ops import standard
from xpnet.ops.batch import batch_mean, batch_size
from xpnet.ops.functions import (
    erf,
    erfc,
    erfinv,
    log_softmax,
    logsumexp,
    one_hot,
    pad,
    relu,
    sigmoid,
    softmax,
    softplus,
    stop_gradient,
)
from xpnet.ops.spatial import Padding, average_pool, conv, conv_transpose, max_pool

__all__ = [
    "Padding",
    "average_pool",
    "batch_mean",
    "batch_size",
    "conv",
    "conv_transpose",
    "erf",
    "erfc",
    "erfinv",
    "log_softmax",
    "logsumexp",
    "max_pool",
    "one_hot",
    "pad",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
    "stop_gradient",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in standard.NAMES:
            return standard.standard(name)
        raise AttributeError(
            f"xpnet.ops has no {name!r}. Take other functions from the Array API standard, as in "
            "xp = xpnet.array_namespace(x)."
        )
