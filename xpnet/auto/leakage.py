"""Finding data leakage: ways in which a held-out row's target could reach the model.

A column may be a copy of the target, and rows may be duplicates.
"""

import hashlib
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet._base.text import first_few
from xpnet.data import arrays
from xpnet.data.encoding import TableEncoder
from xpnet.data.tables.options import option
from xpnet.errors import DataError
from xpnet.graph.program import Rows

_SAMPLE = 2000
_UNEXPLAINED = 0.005  # The share of the target's variation that a column leaves open.
_COPY = 1e-6  # The same for a copy, which may have been rounded.
_FEWEST_ROWS = 30  # With fewer, chance can make a column match the classes.
_NEGLIGIBLE = 0.01  # A share of copies that can add at most a point to a score.
_ROOM = 100  # Possible rows for each actual one, above which chance explains few repeats.
_FEWEST_DISTINCT = 10


def refuse_target_copies(
    encoder: TableEncoder, x: NDArray[Any], y: NDArray[Any], keep: Collection[str]
) -> None:
    """Refuse an input that is the target under other names or in other units, among others."""
    if len(y) < _FEWEST_ROWS or len(set(encoder.columns)) == 1:
        return
    rows = _sample(y)
    for name, column in zip(encoder.columns, x.T, strict=True):
        if name not in keep and _is_copy(column[rows], y[rows]) and _is_copy(column, y):
            raise DataError(
                f"The column {name!r} is the target itself, under other names or in other units, "
                f"so a model would only read it off. Leave it out with {option('ignore', name)}, "
                f"or if new rows will really have it, pass {option('keep', name)}."
            )


def column_notes(
    encoder: TableEncoder, x: NDArray[Any], y: NDArray[Any], time: str | None = None
) -> list[str]:
    """Return a note on inputs that almost determine the target. `y` is as for an `Ensemble`.

    The column `time` is known beforehand, so it gives nothing away.
    """
    rows = _sample(y)  # Ties fall in this order.
    outcomes = [y[rows]] if y.ndim == 1 else [_ranks(values) for values in y[rows].T]
    leaking = [
        name
        for name, column in zip(encoder.columns, x[rows].T, strict=True)
        if name != time and any(_determines(column, outcome) for outcome in outcomes)
    ]
    if not leaking:
        return []
    return [
        f"The target follows almost exactly from {first_few(dict.fromkeys(leaking))} alone. If "
        "that is not known beforehand, the scores are too good: pass "
        f"{option('ignore', leaking[0])}."
    ]


def _sample(y: NDArray[Any]) -> Rows:
    return np.random.default_rng(0).permutation(len(y))[:_SAMPLE]


def _is_copy(column: NDArray[Any], y: NDArray[Any]) -> bool:
    """Tell whether a column has a value for each class, or lies on a line with a target."""
    if y.ndim == 1:
        values, places = np.unique(column, return_inverse=True)
        pairs = np.unique(y.astype(np.int64) * len(values) + places)
        return 1 < len(values) == len(pairs) == len(np.unique(y))
    known = ~np.isnan(column)
    if known.mean() < 0.5:
        return False
    with np.errstate(all="ignore"):  # A constant has no correlation.
        return any(1 - np.corrcoef(column[known], each)[0, 1] ** 2 < _COPY for each in y[known].T)


def _ranks(values: NDArray[Any]) -> NDArray[np.float64]:
    return np.searchsorted(np.sort(values), values) / len(values)


def _determines(column: NDArray[Any], outcome: NDArray[Any]) -> bool:
    """Tell whether sorting by a column leaves next to no change from one target to the next."""

    def change(values: NDArray[Any]) -> float:
        steps = np.diff(values)
        return float(steps @ steps if steps.dtype.kind == "f" else np.count_nonzero(steps))

    least, left = change(np.sort(outcome)), change(outcome[np.argsort(column, kind="stable")])
    return (usual := change(outcome)) > 10 * least and left - least < _UNEXPLAINED * usual


def first_duplicates(x: NDArray[Any], y: NDArray[Any]) -> Rows:
    """Return for each row the first one that it is a copy of, which may be itself.

    Equal inputs are no copies where a few columns of few values make them meet by chance, or where
    their targets differ, as repeated measurements do. New rows will repeat those too.
    """
    own, first = np.arange(len(x)), _first_equal(x)
    distinct = np.flatnonzero(first == own)
    if not _FEWEST_DISTINCT <= len(distinct) < (1 - _NEGLIGIBLE) * len(x):
        return own
    variety = sum(map(_log_variety, x[distinct].T))
    outcomes = np.count_nonzero(_first_equal(np.c_[first, y]) == own)
    agree = outcomes - len(distinct) < (len(x) - len(distinct)) / 10
    return first if agree and variety > np.log(_ROOM * len(distinct)) else own


def _first_equal(x: NDArray[Any]) -> Rows:
    first: dict[bytes, int] = {}
    blocks = (np.where(np.isnan(b), np.inf, b + 0.0) for _, b in arrays.blocks(x))  # No -0.0.
    digests = (hashlib.sha256(row.tobytes()).digest() for block in blocks for row in block)
    return np.array([first.setdefault(digest, row) for row, digest in enumerate(digests)])


def _log_variety(column: NDArray[Any]) -> float:
    """Return minus the logarithm of the chance that two rows have one value."""
    shares = np.unique(column, return_counts=True)[1] / len(column)
    return -float(np.log(shares @ shares))
