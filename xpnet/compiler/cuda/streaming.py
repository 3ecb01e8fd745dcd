"""Feeding steps from columns that kernels cannot read where they are."""

import math
from collections.abc import Generator, Sequence

import cupy
import cupyx
import numpy as np

from xpnet.backends import Array, dtype_of
from xpnet.graph.program import Rows

_CHUNK_BYTES = 16 * 2**20


class _Staging:
    """Room for `rows` rows of each column, on the device and, if needed, in pinned memory."""

    def __init__(self, columns: Sequence[Array], rows: int) -> None:
        self.device = [cupy.empty((rows, *c.shape[1:]), dtype_of(c)) for c in columns]
        self.pinned = [
            cupyx.empty_pinned(room.shape, room.dtype) if isinstance(column, np.ndarray) else None
            for column, room in zip(columns, self.device, strict=True)
        ]
        self.free = cupy.cuda.get_current_stream().record()


def stream_batches(
    columns: Sequence[Array], rows: Rows
) -> Generator[tuple[int, list[Array]], None, None]:
    """Yield a number of steps, and device arrays that start with their batches, until all are done.

    The caller queues those steps before it asks for more. The host gathers and sends the next
    chunk while they run.
    """
    steps, batch = rows.shape
    step_bytes = batch * sum(math.prod(c.shape[1:]) * c.dtype.itemsize for c in columns)
    chunk = min(steps, max(1, _CHUNK_BYTES // max(step_bytes, 1)))
    stagings = [_Staging(columns, chunk * batch) for _ in range(1 + (steps > chunk))]
    compute, copies = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)
    try:
        for number, first in enumerate(range(0, steps, chunk)):
            staging, wanted = stagings[number % 2], rows[first : first + chunk].ravel()
            staging.free.synchronize()
            for column, pinned, room in zip(columns, staging.pinned, staging.device, strict=True):
                if pinned is None:
                    room[: len(wanted)] = column[cupy.asarray(wanted)]
                elif room.size:
                    pinned[: len(wanted)] = column[wanted]
                    room[: len(wanted)].set(pinned[: len(wanted)], stream=copies)
            compute.wait_event(copies.record())
            yield len(wanted) // batch, staging.device
            staging.free = compute.record()
    finally:
        copies.synchronize()
