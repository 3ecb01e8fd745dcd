"""Finding the rows of a table that are copies of others, which a score must not profit from."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet.data import arrays
from xpnet.graph.program import Rows

_NEGLIGIBLE = 0.01  # A share of copies that can add at most a point to a score.
_ROOM = 100  # Possible rows for each actual one, above which chance explains few repeats.
_FEWEST = 10


def originals(x: NDArray[Any], y: NDArray[Any]) -> Rows:
    """Return for each row the first one that it is a copy of, which may be itself.

    Equal inputs are no copies where a few columns of few values make them meet by chance, or where
    their targets differ, as repeated measurements do. New rows will repeat those too.
    """
    own, first = np.arange(len(x)), _first_alike(x)
    distinct = np.flatnonzero(first == own)
    if not _FEWEST <= len(distinct) < (1 - _NEGLIGIBLE) * len(x):
        return own
    variety = sum(map(_log_variety, x[distinct].T))
    outcomes = np.count_nonzero(_first_alike(np.c_[first, y]) == own)
    agree = outcomes - len(distinct) < (len(x) - len(distinct)) / 10
    return first if agree and variety > np.log(_ROOM * len(distinct)) else own


def notes(first: Rows) -> list[str]:
    """Tell of the copies, if there are any."""
    copies = np.count_nonzero(first != np.arange(len(first)))
    note = (
        f"{copies:,} of {len(first):,} rows repeat an earlier one. Copies were held out together, "
        "so the scores are for rows that the model had not seen."
    )
    return [note] if copies else []


def _first_alike(x: NDArray[Any]) -> Rows:
    first: dict[bytes, int] = {}
    blocks = (np.where(np.isnan(b), np.inf, b + 0.0) for _, b in arrays.blocks(x))  # No -0.0.
    digests = (hashlib.sha256(row.tobytes()).digest() for block in blocks for row in block)
    return np.array([first.setdefault(digest, row) for row, digest in enumerate(digests)])


def _log_variety(column: NDArray[Any]) -> float:
    """Return minus the logarithm of the chance that two rows have one value."""
    shares = np.unique(column, return_counts=True)[1] / len(column)
    return -float(np.log(shares @ shares))
