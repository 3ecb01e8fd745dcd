"""Statistics of a whole batch."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_tuple

from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.ops.arguments import Floats, op, xp


def batch_size(x: Array) -> int:
    """Return `x.shape[0]`, the number of rows in the batch.

    Args:
        x: An array whose first axis is the batch.
    """
    recording.note_possible_mixing()
    rows: int = x.shape[0]
    return rows


@op
def batch_mean(x: Floats, axis: int | Sequence[int] = 0, *, keepdims: bool = False) -> Array:
    """Return the mean over the batch.

    Args:
        x: An array whose first axis is the batch.
        axis: The axis or axes to average over. They must include 0.
        keepdims: Whether those axes stay, with length 1.
    """
    recording.note_possible_mixing()
    axes = normalize_axis_tuple(axis, x.ndim)
    if 0 not in axes:
        raise ShapeError(f"batch_mean averages over axis 0, which {axis} lacks. Use xp.mean.")
    return xp.mean(x, axis=axes, keepdims=keepdims)
