"""Saying what to do when a GPU runs out of memory."""

from collections.abc import Callable

from xpnet.errors import DeviceMemoryError
from xpnet.graph.nodes import Graph

_MARGIN = 2  # Not everything shrinks with the batch, and free memory may be in pieces.


def out_of_memory(graph: Graph, needed: Callable[[float], float], free: int) -> DeviceMemoryError:
    """Return the error for a step that takes `needed(share)` bytes for a share of its batch."""
    problem = (
        f"The GPU ran out of memory. One step needs about {needed(1) / 2**20:,.0f} MiB, and "
        f"{free / 2**20:,.0f} MiB is free"
    )
    if _MARGIN * needed(1) <= free:
        return DeviceMemoryError(f"{problem}, so the data or the results took it. Pass fewer rows.")
    batch = graph.inputs[0].shape[0] if graph.inputs and graph.inputs[0].shape else 1
    for size in (2**bits for bits in reversed(range(max(batch - 1, 0).bit_length()))):
        if _MARGIN * needed(size / batch) <= free:
            return DeviceMemoryError(
                f"{problem}, with batches of {batch:,}. Use batch_size={size} or less."
            )
    return DeviceMemoryError(f"{problem}. Free some, or use a smaller model or smaller inputs.")
