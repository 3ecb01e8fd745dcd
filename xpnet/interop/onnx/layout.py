"""Arrays that are stored with their axes in another order, so that transposes can cancel.

An `Order` lists the array's axes as they are stored: `stored = permute_dims(array, order)`.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

from xpnet.graph.primitives import Shape

Order: TypeAlias = tuple[int, ...]


def plain(rank: int) -> Order:
    return tuple(range(rank))


def channels_first(rank: int) -> Order:
    """Store `(batch, *space, channels)` as ONNX wants it."""
    return (0, rank - 1, *range(1, rank - 1))


def channels_last(rank: int) -> Order:
    """Store `(batch, channels, *space)` as xpnet wants it."""
    return (0, *range(2, rank), 1)


def places(order: Sequence[int], axes: Sequence[int]) -> Order:
    """Say where each of `axes` is stored. For another order, that is the transpose to it."""
    return tuple(map(order.index, axes))


def without(order: Order, axes: Sequence[int]) -> Order:
    """Return the order that is left when `axes` are dropped."""
    kept = [axis for axis in order if axis not in axes]
    return places(sorted(kept), kept)


def after_reshape(order: Order, old: Shape, new: Shape) -> Order | None:
    """Return the order that reshaping the stored array gives, unless elements would have to move.

    They need not if each run of axes that is merged or split is also a run in storage.
    """
    if order == plain(len(old)):
        return plain(len(new))
    if not math.prod(old) or math.prod(old) == 1:
        return None
    stored = [axis for axis in order if old[axis] > 1]
    starts = {math.prod(old[:axis]): axis for axis in stored}
    runs: list[tuple[int, list[int]]] = []  # The first old axis of each, and its new axes.
    for axis, length in enumerate(new):
        if length > 1 and (first := starts.get(math.prod(new[:axis]))) is not None:
            runs.append((first, []))
        if runs:
            runs[-1][1].append(axis)
    firsts = {first for first, _ in runs}
    for before, axis in zip([None, *stored], stored, strict=False):
        if axis not in firsts and before != max(a for a in stored if a < axis):
            return None
    leading = range(runs[0][1][0])  # Axes of length 1, such as a batch of one row, stay first.
    ordered = sorted(runs, key=lambda run: stored.index(run[0]))
    return (*leading, *(axis for _, axes in ordered for axis in axes))
