"""Statistics of a whole batch, whether one process has it or several ranks share it."""

import math
from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_tuple

from xpnet.backends import Array
from xpnet.backends.cupy_arrays import on_gpu_of_arguments
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.sharding import current_shard
from xpnet.graph.tracer import array_namespace
from xpnet.ops.dispatch import floating


def batch_size(x: Array) -> int:
    """Return `x.shape[0]`, or in a distributed step what that would be in one process.

    Args:
        x: An array whose first axis is the batch.
    """
    recording.note_possible_mixing()
    shard, length = current_shard(), x.shape[0]
    return shard.whole_length(length) if shard else length


@on_gpu_of_arguments
def batch_mean(x: Array, axis: int | Sequence[int] = 0, *, keepdims: bool = False) -> Array:
    """Return the mean over the batch. In a distributed step, the rows of all ranks count.

    Args:
        x: An array whose first axis is the batch.
        axis: The axis or axes to average over. They must include 0.
        keepdims: Whether those axes stay, with length 1.
    """
    recording.note_possible_mixing()
    x = floating(x)
    axes = normalize_axis_tuple(axis, x.ndim)
    if 0 not in axes:
        raise ShapeError(f"batch_mean averages over axis 0, which {axis} lacks. Use xp.mean.")
    if (shard := current_shard()) is None:
        return array_namespace(x).mean(x, axis=axes, keepdims=keepdims)
    count = batch_size(x) * math.prod(x.shape[a] for a in axes if a)
    return shard.all_reduce(shard.own_sum(x, axes, keepdims)) * (1 / count)
