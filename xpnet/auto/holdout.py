"""Choosing the rows of a table to score on and to validate on: at random, by time or by group."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xpnet._base.text import first_few
from xpnet.auto import timing
from xpnet.data.encoding.fields import codes
from xpnet.data.encoding.roles import are_whole, spellings, words_of
from xpnet.data.splitting import split_groups
from xpnet.data.tables.options import option
from xpnet.data.tables.table import Table, match
from xpnet.data.windows import reach_of
from xpnet.errors import DataError
from xpnet.graph.program import Rows

_HELD_OUT = 0.2
_MOST_HELD_OUT = 10_000
_MANY_GROUPS = 20  # Fewer are kinds, such as those of a department_id, which new rows share.
_FEW_GROUPS = 10
_STRETCHES = 5  # Of time, whose scores are taken for independent.
_STEADY = 0.8  # A target's correlation with time.


class Split(NamedTuple):
    """How rows are held out. A split by time without a column goes by the rows' order."""

    kind: Literal["random", "time", "group"]
    column: str | None = None


class Holdout(NamedTuple):
    """The rows on each side of a split. `first` and `later` are for `Ensemble.search`."""

    split: Split
    kept: Rows
    held: Rows
    clusters: NDArray[Any]
    """For each held-out row, a number that it shares with those that it is not independent of."""
    first: Rows
    later: NDArray[np.bool_] | None
    notes: list[str]


def hold_out(
    table: Table,
    asked: str | int | None,
    targets: Sequence[str],
    keep: Sequence[str],
    y: NDArray[Any],
    duplicates: Rows,
    seed: int,
) -> Holdout:
    """Split as `train` is asked to, or else as the table suggests.

    `y` is as for an `Ensemble`, and `duplicates` gives for each row the first that it is a copy of.
    """
    share, notes = min(_HELD_OUT, _MOST_HELD_OUT / len(table)), []
    others = table.drop(*targets)
    dated = timing.column_in_order(others)
    grouped = _identifier(others.drop(*(name for name in keep if name in others)))
    if asked is not None:
        split = _as_asked(table, others, asked, dated)
    elif dated and not (grouped and _have_own_dates(others, grouped, dated)):
        split = Split("time", dated)
    elif not grouped and _are_lags(others):
        split = Split("time")
    else:
        split = Split("group" if grouped else "random", grouped)
    if split.kind == "time":
        found = _by_time(others, split, share, y, duplicates, grouped)
        if np.ptp(y[found.kept], axis=0).all():
            return found
        problem = f"The earlier rows of {table.source} all have the same target"
        if asked is not None:
            raise DataError(
                f"{problem}, so nothing can be learned from them. Choose another split."
            )
        split = Split("group" if grouped else "random", grouped)
        notes.append(f"{problem}, so they could not be split by time.")
    if split.column is not None:
        found = _by_group(table, split.column, share, y, duplicates, seed, asked is not None)
        return found._replace(notes=notes + found.notes)
    if dated:
        notes.append(
            f"The rows are in order of {dated!r}, but were held out at random. The scores are too "
            "hopeful for later rows."
        )
    elif asked is None and (shuffled := _dates_of_rows(others)):
        notes.append(
            f"The rows are not in order of {shuffled!r}, and were held out at random. If new rows "
            f"will be later than these, pass {option('split', shuffled)}."
        )
    kept, held = split_groups(duplicates, share, seed, y if y.ndim == 1 else None)
    notes += _duplicate_notes(duplicates)
    return Holdout(split, kept, held, duplicates[held], duplicates[kept], None, notes)


def clusters_in(table: Table, split: Split) -> NDArray[Any] | None:
    """Return `Holdout.clusters` for new rows, given how the model's own were split."""
    column = split.column and match(split.column, table.names)
    if split.kind == "group" and column:
        return first_of_groups(table, column)
    dated = timing.column_in_order(table)
    if split.kind == "time" and column and timing.is_readable(table, column):
        dated = column
    return _stretches(timing.of_rows(table, dated)) if dated or split.kind == "time" else None


def first_of_groups(table: Table, name: str) -> Rows:
    """Return for each row the first with its value in a column. One with no value stands alone."""
    values = table[name]
    if values.dtype == object:
        values = codes(values, spellings(values[~table.is_missing(name)]))
    _, first, group = np.unique(values, return_index=True, return_inverse=True, equal_nan=False)
    return first[group]


def _as_asked(table: Table, others: Table, asked: str | int, dated: str | None) -> Split:
    if asked == "random":
        return Split("random")
    if asked == "time":
        return Split("time", dated or _time_column(others))
    try:
        name = table.find(asked)
    except DataError as error:
        raise DataError(f"split takes 'random', 'time' or a column. {error}") from None
    if name not in others:
        raise DataError(f"split names the target {name!r}. Name a column of groups or of dates.")
    if table.is_missing(name).all():
        raise DataError(f"split names {name!r}, which is empty in every row of {table.source}.")
    return Split("time" if timing.holds_dates(table, name) else "group", name)


# Time


def _time_column(table: Table) -> str | None:
    """Find the time of rows that are in no order. A month or a weekday alone does not tell it."""
    named = match("time", table.names)
    named = named if named and timing.is_readable(table, named) else None
    return next(iter(timing.dated_columns(table)), named)


def _are_lags(table: Table) -> bool:
    """Tell whether the numbers of each row are a window that overlaps the next row's."""
    columns = [table[name] for name, kind in table.kinds.items() if kind == "number"]
    return bool(columns and reach_of([np.column_stack(columns)]))


def _dates_of_rows(table: Table) -> str | None:
    """Find dates or periods. A bare year is as often that of a house or a car."""
    return next((n for n in timing.dated_columns(table) if table.kinds[n] != "number"), None)


def _in_order(times: NDArray[np.float64]) -> Rows:
    """Sort rows by time. Those of one date keep the direction that the file runs in."""
    backwards = np.sign(np.diff(times)).sum() < 0
    return np.lexsort((np.arange(len(times)) * (-1 if backwards else 1), times))


def _latest(times: NDArray[np.float64], share: float) -> NDArray[np.bool_]:
    """Mark about this share of the rows. A date is divided only if no gap between two is near."""
    order, wanted = _in_order(times), max(1, round(share * len(times)))
    sizes = len(times) - 1 - np.flatnonzero(np.diff(times[order]))
    sizes = sizes[(sizes >= wanted / 4) & (sizes <= 2.5 * wanted)]
    size = sizes[np.abs(np.log(sizes / wanted)).argmin()] if len(sizes) else wanted
    return np.isin(np.arange(len(times)), order[-size:])


def _stretches(times: NDArray[np.float64]) -> NDArray[Any]:
    return np.argsort(_in_order(times)) * _STRETCHES // len(times)


def _by_time(
    table: Table, split: Split, share: float, y: NDArray[Any], duplicates: Rows, grouped: str | None
) -> Holdout:
    times = timing.of_rows(table, split.column)
    latest = _latest(times, share)
    kept, held = np.flatnonzero(~latest), np.flatnonzero(latest)
    which = f"latest {len(held):,} rows by {split.column!r}"
    note = (
        f"Split by time: the {which if split.column else f'last {len(held):,} rows'} were held "
        "out, and the latest of the rest decided when to stop. So the scores are for later rows. "
        f"If new rows will come from the same period as these, pass {option('split', 'random')}."
    )
    if grouped and np.isin((first := first_of_groups(table, grouped))[held], first[kept]).any():
        note += (
            f" Some values of {grouped!r} are on both sides. For scores on new ones, pass "
            f"{option('split', grouped)}."
        )
    later = _latest(times[kept], min(_HELD_OUT, _MOST_HELD_OUT / len(kept)))
    notes = [note, *_trend_notes(times, y)]
    return Holdout(split, kept, held, _stretches(times[held]), duplicates[kept], later, notes)


def _trend_notes(times: NDArray[np.float64], y: NDArray[Any]) -> list[str]:
    note = (
        "The target rises or falls steadily with time, and the model does not carry a trend on "
        "past its last date. To forecast growth, predict the change from the period before."
    )
    with np.errstate(all="ignore"):  # A constant has no correlation.
        steady = y.ndim > 1 and (np.abs(np.corrcoef(times, y.T)[0, 1:]) > _STEADY).any()
    return [note] if steady else []


# Groups


def _identifier(table: Table) -> str | None:
    """Find the column like "patient_id" that has the most groups."""
    counts = {}
    for name, kind in table.kinds.items():
        if words_of(name)[-1] != "id":
            continue
        present = table[name][~table.is_missing(name)]
        if kind == "text" or (kind == "number" and are_whole(present)):
            count = len(spellings(present))
            if _MANY_GROUPS <= count < 0.9 * len(present):
                counts[name] = count
    return max(counts, key=counts.__getitem__, default=None)


def _have_own_dates(table: Table, grouped: str, dated: str) -> bool:
    """Tell patients with their own visits, listed in turn, from stores that share a calendar."""
    times, first = timing.of_rows(table, dated), first_of_groups(table, grouped)
    as_a_whole = abs(np.corrcoef(_in_order(times), np.arange(len(table)))[0, 1]) > 0.9
    return not as_a_whole and len(np.unique(times)) * len(np.unique(first)) > 4 * len(table)


def _by_group(
    table: Table,
    name: str,
    share: float,
    y: NDArray[Any],
    duplicates: Rows,
    seed: int,
    asked: bool,
) -> Holdout:
    first = first_of_groups(table, name)
    if not first.any():
        raise DataError(
            f"{name!r} has the one value {first_few(table[name][:1].tolist())} in {table.source}, "
            "so no group can be held out. Choose another split."
        )
    first = first if asked else first[duplicates]
    out = _some_groups(first, share, y, seed)
    kept, held = np.flatnonzero(~out), np.flatnonzero(out)
    count, others = len(np.unique(first[held])), len(np.unique(first[kept]))
    notes = [
        f"Rows with the same {name!r} were held out together, so the scores are for new values of "
        "it."
    ]
    if not asked:
        notes[0] += (
            f" If new rows will have the values that these have, pass {option('keep', name)}."
        )
        notes += _duplicate_notes(duplicates)
    if count == 1:
        notes.append(
            f"Only one value of {name!r} was held out. The intervals are for its rows, and say "
            "nothing of how much groups differ."
        )
    elif count < _FEW_GROUPS:
        notes.append(f"With only {count} values of {name!r} held out, the intervals are rough.")
    later = None
    if 1 < others < _FEW_GROUPS:  # Too few to fill the folds.
        later = _some_groups(first[kept], _HELD_OUT, y[kept], seed)
    together = first[kept] if others > 1 else np.arange(len(kept))
    return Holdout(Split("group", name), kept, held, first[held], together, later, notes)


def _some_groups(first: Rows, share: float, y: NDArray[Any], seed: int) -> NDArray[np.bool_]:
    """Mark whole groups with about this share of the rows, and never all."""
    groups, sizes = np.unique(first, return_counts=True)
    wanted = share * len(first)
    if len(groups) >= _MANY_GROUPS and sizes.max() <= wanted / 2:
        held = split_groups(first, share, seed, y if y.ndim == 1 else None)[1]
        return np.isin(np.arange(len(first)), held)
    chosen, total = [], 0
    for group in np.random.default_rng(seed).permutation(len(groups)):
        if total < wanted and total + sizes[group] <= 1.75 * wanted:
            chosen.append(group)
            total += sizes[group]
    return np.isin(first, groups[chosen or [sizes.argmin()]])


def _duplicate_notes(first: Rows) -> list[str]:
    copies = np.count_nonzero(first != np.arange(len(first)))
    note = (
        f"{copies:,} of {len(first):,} rows repeat an earlier one. Copies were held out together, "
        "so the scores are for rows that the model had not seen."
    )
    return [note] if copies else []
