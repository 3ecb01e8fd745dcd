"""Comparing new rows with those of training, to find inputs that are blank or have shifted.

Rows of one day or one place resemble each other, so a test of significance alone would find a shift
in most batches. Each check therefore asks for a large change, such as a fault would cause.
"""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xpnet._base.text import first_few
from xpnet.data.encoding import scaling
from xpnet.data.encoding.fields import OTHER, Field, Numbers
from xpnet.data.tables import Table

_SAMPLE = 5000
_TAIL = 0.01  # The share of training values on each side of the usual range.
_SIGNIFICANT = 4.0  # In standard deviations.
_FEWEST_SHIFTED = 8
_FEWEST_STUCK = 30
_CHANGING = 0.3  # A column that changes less often, such as a season, may be one value in a batch.
_MOST_MESSAGES = 5  # Of one kind. Further columns share one message.
_ADVICE = "Check how that column was made, as by a join."


class Profile(NamedTuple):
    """What one column was like in training. Every comparison with an unknown, NaN, is false."""

    rows: float = math.nan
    blank: float = math.nan
    """The share of rows with no value."""
    unknown: float = math.nan
    """The share of values that are no listed category, or have no listed word."""
    changes: float = math.nan
    """The share of values that differ from the one before them in the source."""
    zeros: float = math.nan
    """The share of numbers that are 0."""
    low: float = math.nan
    """With `high`, the usual range of the numbers other than 0."""
    high: float = math.nan
    small: float = math.nan
    """The low end of the usual range of their magnitudes."""
    least: float = math.nan
    """Their least magnitude."""


def profiles(fields: Sequence[Field], columns: Sequence[Numbers], table: Table) -> Numbers:
    """Return a `Profile` of each column of the training rows, as the rows of a matrix."""
    order = np.argsort(table.lines, kind="stable") if (np.diff(table.lines) < 0).any() else ...
    found = []
    for field, places in _by_column(fields):
        column = columns[places.start][order]
        values = column[~np.isnan(column)]
        shares = {"blank": 1 - len(values) / len(column)}
        if field.levels:
            shares["unknown"] = np.count_nonzero(_unknown(field, columns[places])) / len(values)
        if field.part in ("number", "category") and not field.is_trend:  # New rows may be later.
            shares["changes"] = np.count_nonzero(values[1:] != values[:-1]) / max(1, len(values))
            shares |= _ranges(values) if field.is_quantity else {}
        found.append(Profile(len(column), **shares))
    return np.array(found, np.float64)


def find(
    fields: Sequence[Field],
    statistics: scaling.Statistics,
    training: Numbers | None,
    table: Table,
    x: Numbers,
) -> list[str]:
    """Return messages on a `table` of new rows, given its numbers `x` and training's `profiles`."""
    columns, notes = list(_by_column(fields)), []
    if (empty := np.asarray(np.isnan(x).all(axis=1))).any():
        notes.append(
            f"{table.where(int(empty.argmax()))} has none of the model's inputs, which are "
            f"{first_few([field.column for field, _ in columns])}. Such rows, {empty.sum():,} in "
            "all, get the answer for a row of missing values."
        )
    far = scaling.far_out(statistics, x)
    found = collections.defaultdict[str, dict[str, str]](dict)
    for n, (field, places) in enumerate(columns):
        usual = Profile() if training is None else Profile(*training[n])
        new = _NewColumn(table, field, x[:, places], usual)
        if message := new.blanks(empty):
            found["are blank too"][field.column] = message
        if message := new.unknowns():
            found["have unknown values too"][field.column] = message
        elif message := new.shift() or new.outliers(far.get(places.start)):
            found["are outside what training had too"][field.column] = message
        elif message := new.stuck():
            found["have one value too"][field.column] = message
    if len(found["have one value too"]) > len(columns) / 2:  # Someone varies one input to see why.
        del found["have one value too"]
    for kind, messages in found.items():
        notes += list(messages.values())[:_MOST_MESSAGES]
        if others := list(messages)[_MOST_MESSAGES:]:
            notes.append(f"Other columns of {table.source} {kind}: {first_few(others)}.")
    return notes


class _NewColumn:
    """The checks on one column of new rows. Each returns a message or `None`."""

    def __init__(self, table: Table, field: Field, x: Numbers, usual: Profile) -> None:
        self.table, self.field, self.x, self.usual = table, field, x, usual
        self.column = x[:, 0].copy()
        self.is_blank = np.isnan(self.column)
        self.values = self.column[~self.is_blank]

    def blanks(self, reported: NDArray[np.bool_]) -> str | None:
        rows, total = np.flatnonzero(self.is_blank & ~reported), int((~reported).sum())
        if not _has_risen(len(rows), total, self.usual.blank, self.usual.rows):
            return None
        return (
            f"{self.table.where(rows[0], self.field.column)} is blank. The column is so in "
            f"{len(rows):,} of {len(self.table):,} new rows, and was in "
            f"{round(self.usual.blank * self.usual.rows):,} of {self.usual.rows:,.0f} in training. "
            f"{_ADVICE}"
        )

    def unknowns(self) -> str | None:
        if not self.field.levels or not len(rows := np.flatnonzero(_unknown(self.field, self.x.T))):
            return None
        risen = _has_risen(len(rows), len(self.values), self.usual.unknown, self.usual.rows)
        if self.field.part == "words":
            message = (
                f"{self.table.where(rows[0], self.field.column)} has no word that the model knows. "
                f"Such texts, {len(rows):,} in that column, tell it nothing."
            )
            return message if risen else None
        if self.usual.unknown >= _TAIL and not risen:  # The model has learned what they mean.
            return None
        return (
            f"{self._holds(rows[0])}, which training had seldom or never. Such values, "
            f"{len(rows):,} in that column, count as none of {first_few(self.field.levels, 5)}."
        )

    def shift(self) -> str | None:
        """Find numbers of which most are outside the usual range, or too near 0."""
        values, usual = self.values[self.values != 0], self.usual
        if len(values) < _FEWEST_SHIFTED:
            return None
        outside = (values < usual.low) | (values > usual.high) | (np.abs(values) < usual.small)
        count = int(outside.sum())
        if count <= len(values) / 2 or not _is_significant(
            count, len(values), 3 * _TAIL, usual.rows
        ):
            return None
        return (
            f"{self.table.source}, column {self.field.column!r} has shifted: {count:,} of "
            f"{len(self.table):,} new rows have values such as {_middle(values[outside]):g}, which "
            f"training had seldom or never. It had mostly {usual.low:g} to {usual.high:g}. Check "
            "the unit. If the change is real, train on newer rows."
        )

    def outliers(self, rows: NDArray[np.intp] | None) -> str | None:
        """Describe the `rows` that are far out, or else those of a few that are far too small."""
        if rows is None:
            usual, tiny = self.usual, np.abs(self.column) < self.usual.least / 5
            if not (usual.zeros == 0 and 0 < usual.high < 20 * usual.least):
                tiny &= self.column != 0
            if np.count_nonzero(tiny) <= len(self.values) / 2:
                return None
            rows = np.flatnonzero(tiny)
        effect = "are as for training's nearest time" if self.field.is_trend else "are guesses"
        return (
            f"{self._holds(rows[0])}, far outside what training had. Answers for such rows, "
            f"{len(rows):,} in all, {effect}."
        )

    def stuck(self) -> str | None:
        """Find one value in nearly all rows, as when the gaps of a failed join are filled in."""
        if len(self.values) < _FEWEST_STUCK or not self.usual.changes >= _CHANGING:
            return None
        rows = np.flatnonzero(self.column == _middle(_sample(self.values)))
        if len(rows) < 0.98 * len(self.values):
            return None
        return (
            f"{self._holds(rows[0])}. The column does so in {len(rows):,} of {len(self.table):,} "
            f"new rows, but it varied in training. {_ADVICE}"
        )

    def _holds(self, row: int) -> str:
        value = self.table[self.field.column][row]
        if isinstance(value, np.datetime64):
            value = np.datetime_as_string(value, "auto")
        elif isinstance(value, str):
            value = repr(str(value))
        return f"{self.table.where(row, self.field.column)} holds {value}"


def _by_column(fields: Sequence[Field]) -> Iterator[tuple[Field, slice]]:
    """Yield each column's first field, and the places of all its fields."""
    start = 0
    for count in collections.Counter(field.column for field in fields).values():
        yield fields[start], slice(start, start := start + count)


def _ranges(numbers: Numbers) -> dict[str, float]:
    if not len(values := numbers[numbers != 0]):
        return {}
    sample = np.sort(_sample(values))
    tail = int(_TAIL * len(sample))
    return {
        "zeros": 1 - len(values) / len(numbers),
        "low": sample[tail],
        "high": sample[-1 - tail],
        "small": np.sort(np.abs(sample))[tail],
        "least": np.abs(values).min(),
    }


def _unknown(field: Field, columns: Sequence[Numbers] | Numbers) -> NDArray[np.bool_]:
    return np.asarray(sum(columns) == 0 if field.part == "words" else columns[0] == OTHER)


def _has_risen(count: int, total: int, share: float, rows: float) -> bool:
    """Tell whether `count` of `total` new rows is far more than a `share` of training's `rows`."""
    if not count:
        return False
    if share == 0:
        return count >= 0.1 * total
    rise = min(0.4 * (1 - share), max(0.1, 3 * share))
    return count / total >= share + rise and _is_significant(count, total, share, rows)


def _is_significant(count: int, total: int, share: float, rows: float) -> bool:
    """Compare the two shares by a G-test."""

    def log_likelihood(hits: float, size: float) -> float:
        return sum(n * math.log(n / size) for n in (hits, size - hits) if n > 0)

    apart = log_likelihood(count, total) + log_likelihood(share * rows, rows)
    return 2 * (apart - log_likelihood(count + share * rows, total + rows)) > _SIGNIFICANT**2


def _sample(values: Numbers) -> Numbers:
    if len(values) <= _SAMPLE:
        return values
    return values[np.random.default_rng(0).integers(len(values), size=_SAMPLE)]


def _middle(values: Numbers) -> float:
    return float(np.quantile(values, 0.5, method="lower"))
