"""Checking that the ranks have one model and one set of data."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import xxhash

from xpnet import job
from xpnet.backends import Array, dtype_of, to_numpy
from xpnet.backends.ranks import Ranks
from xpnet.data import arrays, mapped
from xpnet.data.lazy import LazyRows
from xpnet.errors import RankError, warn

_SHOWN = 4
_SAMPLED_ROWS = 8
_open_fits: list[Ranks] = []


@contextlib.contextmanager
def fitting(ranks: Ranks, distributed: bool | None) -> Iterator[None]:
    """Take on this rank's role for a `fit`, in which an error on one rank is an error on all."""
    if not _open_fits:  # A callback may fit another model.
        job.role.united, job.role.silent = ranks.size > 1, ranks.rank > 0
        if distributed is None and (place := job.place()).size > 1 and not place.rank:
            warn(
                f"{place.size} ranks were started, and each trains a model of its own. Pass "
                "distributed=True (--distributed) to train one together. In Python, "
                "distributed=False says that this is meant."
            )
    _open_fits.append(ranks)
    try:
        with ranks.together():
            ranks.gather(None, "starting fit")
            yield
            ranks.gather(None, "finishing fit")
    finally:
        _open_fits.pop()


def checksum(values: Iterable[Array]) -> int:
    """Hash arrays, whatever their backend and layout."""
    found = xxhash.xxh3_64()
    for array in values:
        for _, block in arrays.blocks(array) if array.ndim else [(0, array)]:
            found.update(np.ascontiguousarray(to_numpy(block), dtype_of(block)).data)
    return found.intdigest()


def fingerprint(column: Array) -> int:
    """Hash a column, or a few rows of one that no rank is to read whole."""
    if isinstance(column, LazyRows) or mapped.is_mapped(column):
        rows = np.linspace(0, len(column) - 1, _SAMPLED_ROWS).astype(np.int64)
        column = arrays.take(column, np.unique(rows))
    return checksum([column])


def require_same(ranks: Ranks, facts: dict[str, Any], doing: str, advice: str) -> None:
    """Raise on every rank unless all have these `facts`."""
    texts = {name: str(fact) for name, fact in facts.items()}
    if len({*ranks.gather(xxhash.xxh3_64_intdigest(ascii(texts).encode()), doing)}) == 1:
        return
    first, *others = ranks.gather(texts, doing)
    for rank, theirs in enumerate(others, 1):
        lines = [
            f"{name} differ"
            if name.startswith("the values of")
            else f"{name} is {first.get(name, 'absent')} and {theirs.get(name, 'absent')}"
            for name in first | theirs
            if first.get(name) != theirs.get(name)
        ]
        if lines:
            more = f"; and {len(lines) - _SHOWN} more" * (len(lines) > _SHOWN)
            text = "".join(c if c.isprintable() else " " for c in "; ".join(lines[:_SHOWN]))
            raise RankError(f"Ranks 0 and {rank} disagree: {text}{more}. {advice}")


def adopt_state(ranks: Ranks, model: Any) -> None:
    """Give every rank the weights, the optimizer's state and the random streams of rank 0."""
    state = model.get_state(copy=False)
    marks = ranks.gather((checksum(state.arrays.values()), ascii(state.values)), "comparing models")
    if len({*marks}) > 1:
        state = ranks.broadcast(tuple(state), "copying the model")
        if marks[ranks.rank] != marks[0]:
            model.set_state(state)


def require_same_weights(ranks: Ranks, model: Any) -> None:
    """Notice that the ranks have drifted apart."""
    if ranks.size > 1:
        variables = [*model.weights, *model.optimizer.variables]
        require_same(
            ranks,
            {
                f"the values of {v.name!r} ({n})": checksum([v.storage])
                for n, v in enumerate(variables)
            },
            "comparing weights",
            "A callback that changes the model or its optimizer must do so alike on every rank. On "
            "processors of different kinds, set XPNET_CPU=avx2 so that all round alike.",
        )
