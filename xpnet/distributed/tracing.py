"""Making one rank's forward pass do to its rows what one process would do to them."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from xpnet.backends import Array
from xpnet.errors import RankError
from xpnet.graph import recording
from xpnet.graph.nodes import Graph
from xpnet.graph.primitives import Shape
from xpnet.graph.sharding import Shard
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Spec, trace_once
from xpnet.training.strategy import Forward


def enter(shard: Shard, forward: Forward, columns: Sequence[Array]) -> None:
    """Make the current trace that of a share, on whose `columns` `forward` is about to run."""
    state = recording.current()
    assert state is not None
    _, draws = trace_rows(forward, columns, shard, shard.rows, whole=True)
    state.shard, state.numbering = shard, functools.partial(_positions, shard, iter(draws))


def trace_rows(
    forward: Forward,
    like: Sequence[Any],
    shard: Shard,
    rows: int,
    positions: Callable[[Shape], Array] | None = None,
    *,
    whole: bool = False,
) -> tuple[Graph, list[Shape]]:
    """Return the graph for so many rows, and the shapes of its random draws."""
    draws: list[Shape] = []

    def numbering(shape: Shape) -> Array:
        draws.append(shape)
        return positions(shape) if positions else array_namespace().zeros(shape, dtype="int32")

    def run(*columns: Array) -> Any:
        state = recording.current()
        assert state is not None
        state.shard, state.numbering = None if whole else shard, numbering
        return forward(columns)

    specs = [Spec((rows, *column.shape[1:]), column.dtype) for column in like]
    return trace_once(run, specs, shard.backend).graph, draws


def _positions(shard: Shard, draws: Iterator[Shape], shape: Shape) -> Array:
    """Number a draw's elements by their places in the draw that one process would make."""
    xp, whole = array_namespace(), next(draws, shape)  # Only the optimizer draws after those.
    split = [axis for axis, pair in enumerate(zip(shape, whole, strict=False)) if len({*pair}) > 1]
    if len(shape) != len(whole) or len(split) > 1:
        raise RankError(
            f"A random draw has the shape {whole} for a whole batch and {shape} for a rank's "
            "share. Give each draw at most one axis that grows with the batch."
        )
    if not split:
        return xp.arange(math.prod(shape), dtype=xp.int32)
    run, stride = math.prod(shape[split[0] :]), math.prod(whole[split[0] :])
    positions = xp.reshape(xp.arange(run, dtype=xp.int32), shape[split[0] :])
    positions = positions + shard.traced_rank() * run
    if not (before := shape[: split[0]]):
        return positions
    starts = xp.arange(math.prod(before), dtype=xp.int32) * stride
    return xp.reshape(starts, (*before, *[1] * positions.ndim)) + positions
