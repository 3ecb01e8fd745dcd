"""Dividing rows among the ranks, and putting their results back in order."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np

from xpnet.backends import Array, Backend, to_numpy
from xpnet.backends.ranks import Ranks
from xpnet.errors import RankError
from xpnet.graph.primitives import Primitive
from xpnet.graph.program import Program
from xpnet.graph.sharding import Shard
from xpnet.training.sweeps import Table

_exchanges: weakref.WeakKeyDictionary[Program, list[int]] = weakref.WeakKeyDictionary()


def shares(
    table: Table, batch_size: int, ranks: Ranks, backend: Backend
) -> Generator[Table, None, None]:
    """Yield tables with this rank's share of each batch. It reads no other rows."""
    whole = len(table.rows) // batch_size * batch_size
    for rows in (table.rows[:whole].reshape(-1, batch_size), table.rows[None, whole:]):
        if rows.size:
            shard = Shard(ranks, rows.shape[1], backend)
            mine = Table(table.columns, rows[:, shard.positions()].ravel())
            with contextlib.closing(mine.blocks(shard.width)) as blocks:
                for block in blocks:
                    yield dataclasses.replace(block, shard=shard)


def agreed_run(
    shard: Shard, program: Program, step: int, count: int, copy_due: bool
) -> tuple[int, bool]:
    """Settle what each rank's own clock suggests: how many steps to take, and whether to copy."""
    if program not in _exchanges:
        nodes = program.graph.nodes()
        _exchanges[program] = [node.size for node in nodes if node.op is Primitive.ALL_REDUCE]
    doing = f"at step {step + 1}, on {shard.rows} rows"
    counts, dues, sizes = zip(
        *shard.ranks.gather((count, copy_due, _exchanges[program]), doing), strict=True
    )
    if sizes.count(sizes[0]) < len(sizes):
        raise RankError(
            f"The ranks would train different weights {doing}. A callback that changes the model "
            "must do so on every rank."
        )
    return min(counts), all(dues)


def whole_batches(shard: Shard, stacked: Sequence[Array]) -> list[Array]:
    """Join each rank's arrays of shape `(steps, its rows, ...)`."""
    if not stacked:
        return []
    every = shard.ranks.gather(list(map(to_numpy, stacked)), "scoring steps")
    return [np.concatenate(parts, axis=1)[:, : shard.rows] for parts in zip(*every, strict=True)]


def mapped_together(
    function: Callable[[Table], Iterator[list[Array]]], table: Table, ranks: Ranks
) -> Iterator[list[Any]]:
    """Yield on every rank what `function(table)` would, while each computes its share of it."""
    left = len(table.rows)
    places = np.minimum(np.arange(0, left, ranks.size) + ranks.rank, left - 1)
    for part in function(Table(table.columns, table.rows[places])):
        ready = list(map(to_numpy, part))
        while len(ready[0]):  # The ranks' parts have lengths that depend on their clocks.
            count = min(ranks.gather(len(ready[0]), "validating"))
            every = ranks.gather([array[:count] for array in ready], "validating")
            woven = (np.stack(arrays, axis=1) for arrays in zip(*every, strict=True))
            yield [array.reshape(-1, *array.shape[2:])[:left] for array in woven]
            ready, left = [array[count:] for array in ready], left - count * ranks.size
