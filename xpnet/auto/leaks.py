"""Columns through which a held-out row's target could reach the model."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet.data.encoding import TableEncoder
from xpnet.data.encoding.fields import codes
from xpnet.data.encoding.roles import are_whole, spellings, words_of
from xpnet.data.tables.options import option
from xpnet.data.tables.table import Table, some
from xpnet.errors import DataError
from xpnet.graph.program import Rows

_SAMPLE = 2000
_GIVEN_AWAY = 0.005  # The share of the target's variation that a column leaves open.
_COPY = 1e-6  # The same for a copy, which may have been rounded.
_FEWEST_ROWS = 30  # With fewer, chance can make a column match the classes.
_FEWEST_GROUPS = 20  # Fewer are kinds, such as those of a department_id, which new rows share.


def refuse_copies(
    encoder: TableEncoder, x: NDArray[Any], y: NDArray[Any], vouched: Collection[str]
) -> None:
    """Refuse an input that is the target under other names or in other units, among others."""
    if len(y) < _FEWEST_ROWS or len(set(encoder.columns)) == 1:
        return
    rows = _sample(y)
    for name, column in zip(encoder.columns, x.T, strict=True):
        if name not in vouched and _is_copy(column[rows], y[rows]) and _is_copy(column, y):
            raise DataError(
                f"The column {name!r} is the target itself, under other names or in other units, "
                f"so a model would only read it off. Leave it out with {option('ignore', name)}, "
                f"or if new rows will really have it, pass {option('keep', name)}."
            )


def of_columns(encoder: TableEncoder, x: NDArray[Any], y: NDArray[Any]) -> list[str]:
    """Tell of inputs that may not be there for new rows. `y` is as for an `Ensemble`."""
    rows = _sample(y)  # Ties fall in this order.
    outcomes = [y[rows]] if y.ndim == 1 else [_ranks(values) for values in y[rows].T]
    telling = [
        name
        for name, column in zip(encoder.columns, x[rows].T, strict=True)
        if any(_gives_away(column, outcome) for outcome in outcomes)
    ]
    if not telling:
        return []
    return [
        f"The target follows almost exactly from {some(dict.fromkeys(telling))} alone. If that is "
        f"not known beforehand, the scores are too good: pass {option('ignore', telling[0])}."
    ]


def groups(table: Table) -> tuple[Rows, list[str]]:
    """Return for each row the first of its group, as by a "patient_id", and a note on that."""
    own, found = np.arange(len(table)), {}
    for name, kind in table.kinds.items():
        if words_of(name)[-1] != "id":
            continue
        present = table[name][~table.is_missing(name)]
        if kind == "text" or (kind == "number" and are_whole(present)):
            levels = spellings(present)
            if _FEWEST_GROUPS <= len(levels) < 0.9 * len(present):
                found[name] = levels
    if not found:
        return own, []
    name = max(found, key=lambda each: len(found[each]))
    labels = codes(table[name], found[name])
    _, first, group = np.unique(labels, return_index=True, return_inverse=True, equal_nan=False)
    note = (
        f"Rows with the same {name!r} were held out together, so the scores are for new values of "
        f"it. If new rows will have the values that these have, pass {option('keep', name)}."
    )
    return first[group], [note]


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


def _gives_away(column: NDArray[Any], outcome: NDArray[Any]) -> bool:
    """Tell whether sorting by a column leaves next to no change from one target to the next."""

    def change(values: NDArray[Any]) -> float:
        steps = np.diff(values)
        return float(steps @ steps if steps.dtype.kind == "f" else np.count_nonzero(steps))

    least, left = change(np.sort(outcome)), change(outcome[np.argsort(column, kind="stable")])
    return (usual := change(outcome)) > 10 * least and left - least < _GIVEN_AWAY * usual
