"""Dates as people write them."""

import functools
import re
from collections.abc import Collection, Iterable, Sequence
from datetime import date, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet.data.tables.numbers import EITHER
from xpnet.data.tables.zones import Times, Zoned

MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
CLOCK = re.compile(
    r"(?:T|,? )(\d\d?):(\d\d)(:\d\d(?:[.,]\d+)?)? ?([AP]M)? ?(Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?$",
    re.IGNORECASE,
)
YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)")
YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)")
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
DAY, MONTH = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})\.?"
NAMED = (
    re.compile(rf"{WEEKDAY}{DAY}\.?[- /]?{MONTH},?[- /]?(?P<year>\d{{4}}|\d\d)"),
    re.compile(rf"{WEEKDAY}{MONTH}[- ](?:{DAY},?[- ])?(?P<year>\d{{4}})"),
)
YEAR_AND_MONTH = re.compile(r"((?:19|20)\d\d)-(\d\d)")
ISO = re.compile(
    r"(?a)|[12]\d{3}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(?P<zone>Z|[-+][01]\d:[0-5]\d)?)?"
)
LONGEST = 60
LATEST = date(2068, 12, 31)
"""The last day that two-digit years reach in `strptime`."""
AHEAD = 45
"""How many years from now a two-digit year in training data may be."""
SERIAL_START = np.datetime64("1899-12-30", "ms")

today = date.today


def all_iso(cells: list[str]) -> Times | None:
    """Read a whole column at once, if each cell is empty or a valid date in ISO 8601's form."""
    suffixes = []
    for cell in cells:
        if type(cell) is not str or not (found := ISO.fullmatch(cell)):
            return None
        suffixes.append(found["zone"] or "")
    if any(suffixes):
        cells = list(map(str.removesuffix, cells, suffixes))
    try:
        clocks = np.array(cells, "M8[ms]")
    except ValueError:
        return None
    if not any(suffixes):
        return clocks if any(cells) else None
    offsets = {s: datetime.fromisoformat(f"2000-01-01T00:00{s}").utcoffset() for s in {*suffixes}}
    places = {suffix: place for place, suffix in enumerate(offsets)}
    return Zoned(clocks, np.array([*offsets.values()], "m8[s]")[[places[s] for s in suffixes]])


def parse(cell: str, dayfirst: bool, latest: date = LATEST) -> datetime | None:
    """Return the moment in a cell, or None. With a two-digit year, it is no later than `latest`."""
    if len(cell) > LONGEST:
        return None
    clock = CLOCK.search(cell)
    day = parse_day(cell[: clock.start()] if clock else cell, dayfirst, latest)
    if day is None:
        return None
    if clock is None:
        return datetime(day.year, day.month, day.day)
    hour, minute, second, half, zone = (part.upper() for part in clock.groups(""))
    hours = int(hour) % 12 + 12 * (half == "PM") if half and int(hour) <= 12 else int(hour)
    offset = "Z" if zone.isalpha() else zone
    try:
        return datetime.fromisoformat(f"{day}T{hours:02}:{minute}{second}{offset}")
    except ValueError:
        return None


@functools.lru_cache(maxsize=4096)
def parse_day(text: str, dayfirst: bool, latest: date = LATEST) -> date | None:
    """Return the day in a text that has no time."""
    if not (parts := split_day(text, dayfirst)):
        return None
    year, month, day = map(int, parts)
    if len(parts[0]) == 2:
        year = full_year(year, latest.year)
        year -= 100 * ((year, month, day) > (latest.year, latest.month, latest.day))
    try:
        return date(year, month, day)
    except ValueError:
        return None


def full_year(year: int, last: int) -> int:
    """Return the latest year up to `last` that ends in the two digits of `year`."""
    return last - (last - year) % 100


def split_day(text: str, dayfirst: bool) -> tuple[str, str, str] | None:
    """Return the digits of the year, the month and the day."""
    if found := YEAR_FIRST.fullmatch(text):
        year, _, month, day = found.groups()
    elif found := YEAR_LAST.fullmatch(text):
        month, mark, day, year = found.groups()
        if mark == "." and len(year) == 2 and len(text) < len("01.02.03"):
            return None  # More likely a version, such as 1.2.10.
        if dayfirst:
            day, month = month, day
    elif found := NAMED[0].fullmatch(text.lower()) or NAMED[1].fullmatch(text.lower()):
        year, word, day = found.group("year", "month", "day")
        month = str(next((n for n, name in enumerate(MONTHS, 1) if name.startswith(word)), 0))
    elif found := YEAR_AND_MONTH.fullmatch(text):
        year, month, day = *found.groups(), "1"
    else:
        return None
    return year, month, day or "1"


def is_date(cell: str) -> bool:
    return bool(parse(cell, True) or parse(cell, False))


def days_in(cells: Iterable[str]) -> dict[str, str]:
    """Map each different day, as it is written, to the first cell that has it."""
    days: dict[str, str] = {}
    for cell in cells:
        if len(cell) <= LONGEST:
            days.setdefault(CLOCK.sub("", cell) if ":" in cell else cell, cell)
    return days


def orders(cells: Iterable[str]) -> dict[bool | str, str]:
    """Map True to the first cell whose day must come first, False likewise, `EITHER` to others."""
    found: dict[bool | str, str] = {}
    for text, cell in days_in(cells).items():
        day, month = parse_day(text, True), parse_day(text, False)
        if day != month:
            found.setdefault(EITHER if day and month else bool(day), cell)
    return found


def separator_in(cell: str) -> str | None:
    """Return what stands between the day and the month of a date such as 01/02/2024."""
    return found[2] if (found := YEAR_LAST.match(cell)) else None


def year_first(cells: Sequence[str]) -> str | None:
    """Return a cell if these look like 24-01-15, 24-01-16: the end varies as days would."""
    starts, ends = set(), set()
    for cell in cells:
        found = YEAR_LAST.match(cell)
        if not found or len(found[0]) != len("24-01-15") or not 1 <= int(found[4]) <= 31:
            return None
        if int(found[3]) > 12:
            return None
        starts.add(found[1])
        ends.add(found[4])
    return cells[0] if len(starts) < len(ends) else None


def short_years(cells: Iterable[str]) -> dict[int, str]:
    """Map each year that is written with two digits to the first cell that has it."""
    found: dict[int, str] = {}
    for text, cell in days_in(cells).items():
        if (parts := split_day(text, True)) and len(parts[0]) == 2:
            found.setdefault(int(parts[0]), cell)
    return found


def last_year_for(years: Collection[int]) -> int:
    """Return the latest year that the two-digit `years` of training data may stand for.

    They are in the past, unless they form a run that starts by ten years from now, as due dates do.
    """
    now = today().year
    past, ahead = ([full_year(year, last) for year in years] for last in (now, now + AHEAD))
    is_run = years and np.ptp(ahead) <= min(np.ptp(past), 60) and min(ahead) <= now + 10
    return now + AHEAD if is_run else now


def last_year_near(first: int, last: int) -> int:
    """End a century that has these years in its middle, or earlier if it would run far ahead."""
    centred = (first + last + 100) // 2
    return int(np.clip(min(centred, (centred + max(today().year, last)) // 2), 100, 9999))


def from_serial(days: Any) -> NDArray[np.datetime64]:
    """Return the dates that spreadsheets number from 1900, to the second."""
    return np.asarray(SERIAL_START + np.round(np.asarray(days) * 86_400).astype("m8[s]"))


def is_serial(number: float, first: int, last: int) -> bool:
    """Tell whether a number is a spreadsheet's date within these years. None looks like a year."""
    return 2200 < number < 2_900_000 and first <= 1900 + number // 365.25 <= last
