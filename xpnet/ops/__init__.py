"""The functions that neural networks need and the Array API standard lacks.

They take real arrays of any backend and traced arrays alike. Images are channels last:
`(batch, *space, channels)`, with any number of spatial axes.
"""

from xpnet.ops.batch import batch_mean, batch_size
from xpnet.ops.functions import (
    erf,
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
