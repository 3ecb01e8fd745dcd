"""Finding the column that tells when each row of a table happened, and reading it as numbers."""

import dataclasses
import itertools
import re
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet.data.encoding.fields import hours_of
from xpnet.data.encoding.roles import counts_time, words_of
from xpnet.data.tables import dates, read_table
from xpnet.data.tables.table import Table, match

_SAMPLE = 1000
_FIRST_YEAR = 1700
_BIRTH_WORDS = {"birth", "birthday", "birthdate", "born", "dob"}
_MONTHS = {
    name[:letters]: number
    for number, name in enumerate(dates.MONTHS, 1)
    for letters in (3, 4, None)
}
_YEAR = r"(?:fy ?)?(?P<year>(?:19|20)\d\d)"
_PART = r"(?:[hqmw]|week ?)(?P<part>\d\d?)"
_PERIODS = (  # As in 2024Q1, Q1 2024, 03/2024, 2024 March, Mar-24 and 2023/24.
    re.compile(rf"{_YEAR}[-/ ]?{_PART}"),
    re.compile(rf"{_PART}[-/ ]{_YEAR}"),
    re.compile(rf"(?P<part>0[1-9]|1[0-2]|[1-9])[-/]{_YEAR}"),
    re.compile(rf"{_YEAR}[-/ ]?(?P<part>{'|'.join(_MONTHS)})"),
    re.compile(rf"(?P<part>{'|'.join(_MONTHS)})[-/ ]?(?P<year>\d\d)"),
    re.compile(rf"{_YEAR}(?:[-/](?P<part>\d\d)(?:\d\d)?)?"),
)


def with_index(table: Table, index: Any) -> Table:
    """Add the dates in the index of the pandas frame that the table was read from, as columns."""
    added = {}
    for place in range(getattr(index, "nlevels", 0)):
        if (level := index.get_level_values(place)).inferred_type in (
            "datetime64",
            "datetime",
            "date",
            "period",
        ):
            values = read_table({"dates": level})["dates"]
            added[str(level.name or "index")] = values[table.lines - 1]
    return dataclasses.replace(table, columns={**table.columns, **added, **table.columns})


def dated_columns(table: Table) -> list[str]:
    """List the columns whose values never start again, as those of a month or a weekday do."""
    return [name for name in _time_columns(table) if _never_restarts(table, name)]


def column_in_order(table: Table) -> str | None:
    """Find a column by which the rows are sorted, as a whole or within each store, say."""
    for name in _time_columns(table):
        steps = np.sign(np.diff(_known(table, name)))
        count, lead = np.count_nonzero(steps), abs(steps.sum())
        # Shuffled values have a lead of 0, with a variance of (count + 2) / 3.
        mostly = lead >= count / 3 and lead > 4 * np.sqrt((count + 2) / 3)
        if lead == count or (mostly and _never_restarts(table, name)):
            return name
    return None


def is_readable(table: Table, name: str) -> bool:
    """Tell whether a column holds numbers, dates, periods such as "2024Q1", or times of day."""
    return table.kinds[name] != "text" or bool(_periods(table[name]) or _clocks(table[name]))


def holds_dates(table: Table, name: str) -> bool:
    """Recognise dates, periods such as "2024Q1", and numbers such as years."""
    if table.kinds[name] == "number":
        return counts_time(table, name) and _never_restarts(table, name)
    return _never_restarts(table, name)


def of_rows(table: Table, name: str | None) -> NDArray[np.float64]:
    """Return each row's time. One without takes that of the row before it."""
    rows = np.arange(len(table), dtype=np.float64)
    if name is None or not (known := ~table.is_missing(name)).any():
        return rows
    return np.asarray(_known(table, name)[np.maximum(np.cumsum(known) - 1, 0)])


def _time_columns(table: Table) -> list[str]:
    """List the columns of dates, then those of text that tells a time, then numbers that do."""
    sample, kinds = table.take(slice(None, None, max(1, len(table) // _SAMPLE))), table.kinds
    found = [
        name
        for name in sorted(kinds, key=lambda name: ("date", "text", "number").index(kinds[name]))
        if (counts_time if kinds[name] == "number" else is_readable)(sample, name)
    ]
    return [
        name
        for name in found
        if _BIRTH_WORDS.isdisjoint(words_of(name))
        and is_readable(table, name)
        and table.is_missing(name).mean() < 0.5
        and len(np.unique(_known(table, name))) > 2
    ]


def _never_restarts(table: Table, name: str) -> bool:
    if table.kinds[name] == "number":
        return bool(np.fmin.reduce(table[name]) >= _FIRST_YEAR)
    return table.kinds[name] == "date" or bool(_periods(table[name]))


def _known(table: Table, name: str) -> NDArray[np.float64]:
    """Return the times that a column has. A year counts with any finer units beside it."""
    known = ~table.is_missing(name)
    if table.kinds[name] == "text":
        read = _periods(table[name]) or _clocks(table[name])
        return np.array([read[text] for text in table[name][known]])
    times: NDArray[np.float64] = table[name][known].astype(np.float64)
    *prefix, last = words_of(name)
    if last == "year" and table.kinds[name] == "number":
        quarter, month, week, day = (
            _unit(table, "".join([*prefix, unit]))[known]
            for unit in ("quarter", "month", "week", "day")
        )
        within = month / 13 + day / (13 * 32) if month.any() else week / 54 + quarter / 5 / 54
        times += np.clip(within, 0, 1)
    return times


def _unit(table: Table, heading: str) -> NDArray[Any]:
    """Return the numbers of a column such as "month", with 0 where there is none."""
    name = match(heading, table.names)
    if name is None or table.kinds[name] == "date":
        return np.zeros(len(table))
    if table.kinds[name] == "number":
        return np.asarray(np.nan_to_num(table[name]))
    return np.array([_number(str(text).strip().lower().removeprefix("q")) for text in table[name]])


def _number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() else _MONTHS.get(text or "", 0)


def _clocks(cells: NDArray[Any]) -> dict[str, float]:
    """Return the hours of each text, or nothing unless all are times of day."""
    found = {}
    for text in _distinct(cells):
        if (hours := hours_of(text)) is None:
            return {}
        found[text] = hours
    return found


def _periods(cells: NDArray[Any]) -> dict[str, float]:
    """Return a number for each text, which rises with time, or nothing unless all are periods."""
    texts = _distinct(cells)
    for pattern in _PERIODS if texts else ():
        matches = (pattern.fullmatch(text.strip().lower()) for text in texts)
        found: list[Any] = list(itertools.takewhile(bool, matches))
        if len(found) == len(texts):
            years = np.array([int(each["year"]) for each in found])
            parts = np.array([_number(each["part"]) for each in found])
            if years.max() < 100:
                if np.count_nonzero(np.diff(years)) > np.count_nonzero(np.diff(parts)):
                    return {}  # Mar-01 and Mar-02 are days.
                last = dates.last_year_for(years.tolist())
                years = np.array([dates.full_year(year, last) for year in years])
            return dict(zip(texts, (years + parts / 100).tolist(), strict=True))
    return {}


def _distinct(cells: NDArray[Any]) -> Collection[str]:
    return [text for text in dict.fromkeys(cells.tolist()) if text is not None]
