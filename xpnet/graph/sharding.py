"""Tracing one rank's share of a batch.

All shares are equally wide, so every rank runs the same program, and with it the same collectives
in the same order. Places past the batch's end repeat its last row, and count in no sum.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from xpnet.backends import Array, Backend
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.primitives import Primitive
from xpnet.graph.tracer import array_namespace, emit
from xpnet.graph.variable import Variable

ACROSS_ROWS = "a sum over the rank's rows"
"""The origin of the nodes that rightly combine a share's rows."""


class Ranks(Protocol):
    """The processes that share each batch. The engines also call their `all_reduce`."""

    rank: int
    size: int

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class Shard:
    """This rank's share of batches of so many `rows`."""

    ranks: Ranks
    rows: int
    backend: Backend

    @property
    def width(self) -> int:
        return -(-self.rows // self.ranks.size)

    def positions(self) -> np.ndarray[Any, Any]:
        """Return where in a batch this rank's rows are."""
        return np.minimum(self.ranks.rank * self.width + np.arange(self.width), self.rows - 1)

    def traced_rank(self) -> Array:
        """Return the rank as a value, since a constant could be compiled into other code."""
        return _rank(self.ranks, self.backend).value

    def whole_length(self, length: int) -> int:
        """Return the length that the batch's axis has in one process."""
        if length % self.width:
            raise ShapeError(
                f"a mean over the batch needs its rows along the first axis. This rank has "
                f"{self.width} rows, and that axis has the length {length}."
            )
        return length // self.width * self.rows

    def own_sum(self, x: Array, axes: tuple[int, ...] = (0,), keepdims: bool = False) -> Array:
        """Sum over `axes`, the first among them, without the repeated rows."""
        xp, length = array_namespace(), x.shape[0]
        if (whole := self.whole_length(length)) < length * self.ranks.size:
            real = xp.arange(length, dtype=xp.int32) + self.traced_rank() * length < whole
            x = xp.where(xp.reshape(real, (length, *[1] * (x.ndim - 1))), x, 0)
        with recording.origin(ACROSS_ROWS):
            return xp.sum(x, axis=axes, keepdims=keepdims)

    def all_reduce(self, x: Array) -> Array:
        """Sum a float array over the ranks."""
        return emit(Primitive.ALL_REDUCE, [x], x.shape, x.dtype, self.ranks)

    def all_reduce_flat(self, arrays: Sequence[Array]) -> list[Array]:
        """Sum several, in one buffer."""
        xp = array_namespace()
        total = self.all_reduce(xp.concat([xp.reshape(x, (-1,)) for x in arrays]))
        ends = np.cumsum([x.size for x in arrays]).tolist()
        return [
            xp.astype(xp.reshape(total[end - x.size : end], x.shape), x.dtype)
            for x, end in zip(arrays, ends, strict=True)
        ]


@functools.cache
def _rank(ranks: Ranks, backend: Backend) -> Variable:
    with recording.recording(None):
        return Variable(ranks.rank, dtype="int32", trainable=False, name="rank", backend=backend)


def current_shard() -> Shard | None:
    """Return the share that is being traced, if it is not the whole batch."""
    state = recording.current()
    return state.shard if state else None
