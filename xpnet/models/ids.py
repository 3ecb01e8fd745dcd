"""Checking the ids that data would give a model's Embeddings, before any step.

The model itself works the ids out, so they may pass through any layers on their way. A graph keeps
only what its outputs need, so nothing after an Embedding runs.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from xpnet.backends import Array, Backend, to_numpy
from xpnet.data import arrays, mapped
from xpnet.errors import DataError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.embedding import Embedding, lookups
from xpnet.training.sweeps import Table, map_rows
from xpnet.transforms import Programs


def unknown_ids(found: Iterable[tuple[Embedding, Array]], count: int) -> Array:
    """Mark which of `count` rows made a look-up of an id that has no vector."""
    xp = array_namespace()
    wrong = xp.zeros(count, dtype=xp.bool)
    for layer, ids in found:
        rows = count if ids.shape[:1] == (count,) else 1  # Positions are the same for all.
        wrong = wrong | xp.any(~xp.reshape(layer.knows(ids), (rows, -1)), axis=1)
    return wrong


def check_ids(
    forward: Callable[..., Any], table: Table, programs: Programs, backend: Backend, what: str
) -> None:
    """Refuse rows for which `forward(batch, training)` looks up an id that has no vector."""

    def wrong_rows(*batch: Array) -> list[Array]:
        with lookups() as found:
            forward(batch, False)
        return [unknown_ids(found, batch[0].shape[0])]

    rows = table.rows[mapped.rows_to_check(table.columns[0])]
    parts = map_rows(programs, "ids", wrong_rows, Table(table.columns, rows), backend, None)
    wrong = np.concatenate([to_numpy(flags) for (flags,) in parts])
    if wrong.any():
        row = int(rows[wrong.argmax()])
        try:  # On real arrays, the layer says what is wrong.
            forward([arrays.take(column, np.array([row])) for column in table.columns], False)
        except DataError as error:
            raise DataError(f"Row {row} of {what} does not suit {error}") from None
        raise DataError(f"Row {row} of {what} gives an Embedding an id that it does not have.")
