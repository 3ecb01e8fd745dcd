"""Dates as people write them. Those with a time zone become UTC."""

import functools
import re
from datetime import UTC, date, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
ISO = re.compile(r"(?a)|[12]\d{3}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?Z?)?)?")
LONGEST = 60


def all_iso(cells: list[str]) -> NDArray[Any] | None:
    """Read a whole column at once, if each cell is empty or a valid date in ISO 8601's form."""
    if not (any(cells) and all(map(ISO.fullmatch, cells))):
        return None
    try:
        return np.array([cell.removesuffix("Z") for cell in cells], "datetime64[ms]")
    except ValueError:
        return None


def parse(cell: str, dayfirst: bool) -> datetime | None:
    """Return the moment in a cell, or None if it holds no date."""
    if len(cell) > LONGEST:
        return None
    clock = CLOCK.search(cell)
    day = parse_day(cell[: clock.start()] if clock else cell, dayfirst)
    if day is None:
        return None
    if clock is None:
        return datetime(day.year, day.month, day.day)
    hour, minute, second, half, zone = (part.upper() for part in clock.groups(""))
    hours = int(hour) % 12 + 12 * (half == "PM") if half and int(hour) <= 12 else int(hour)
    offset = "Z" if zone.isalpha() else zone
    try:
        moment = datetime.fromisoformat(f"{day}T{hours:02}:{minute}{second}{offset}")
        return moment.astimezone(UTC).replace(tzinfo=None) if zone else moment
    except (ValueError, OverflowError):
        return None


@functools.lru_cache(maxsize=4096)
def parse_day(text: str, dayfirst: bool) -> date | None:
    """Return the day in a text that has no time. Two-digit years run from 1969 to 2068."""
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
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
    try:
        return date(century + int(year), int(month), int(day or 1))
    except ValueError:
        return None


def is_date(cell: str) -> bool:
    return bool(parse(cell, True) or parse(cell, False))


def orders(cells: list[str]) -> dict[bool | None, str]:
    """Map True to the first cell whose day must come first, False likewise, None to an open one."""
    found: dict[bool | None, str] = {}
    for cell in cells:
        if YEAR_LAST.match(cell):
            day, month = parse(cell, True), parse(cell, False)
            if day != month:
                found.setdefault(None if day and month else bool(day), cell)
    return found


def year_first(cells: list[str]) -> str | None:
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
