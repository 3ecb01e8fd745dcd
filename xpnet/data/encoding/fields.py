"""The host's half of encoding: each used column becomes one or a few columns of numbers."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xpnet.data.tables import Table
from xpnet.errors import DataError

Numbers: TypeAlias = NDArray[np.float64]

OTHER = -1.0
"""The code of a category that training did not have, or had too seldom."""

_LARGEST = float(np.finfo(np.float32).max)
_DAY = 86_400_000
_CLOCK = re.compile(
    r"([01]?\d|2[0-4])(?::([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?|\.([0-5]\d)\.([0-5]\d))\s*([ap]m)?",
    re.IGNORECASE,
)


class Field(NamedTuple):
    """One column of numbers: a `part` of the table's `column`.

    The parts are "number", "category", "days" since 1970, "month", "weekday", "hour", and "time"
    of day in hours. The code of a category is its place among the `levels`.
    """

    column: str
    part: str
    levels: Sequence[Any] = ()

    @property
    def name(self) -> str:
        return self.column if self.part in ("number", "category") else f"{self.column}:{self.part}"

    @property
    def is_quantity(self) -> bool:
        return self.part in ("number", "days", "time")

    def numbers(self, table: Table) -> Numbers:
        """Return a number for each row, which is NaN where the value is missing."""
        values = table[self.column]
        if self.part == "number":
            return finite(table, self.column)
        if self.part == "category":
            return codes(values, self.levels)
        if self.part in ("time", "hour"):
            hours = _days(values) % 1 * 24 if values.dtype.kind == "M" else _clock(table, self)
            return hours if self.part == "time" else np.floor(hours + 1e-6) % 24
        if self.part == "month":
            months = values.astype("M8[M]").astype(np.int64) % 12 + 1.0
            return np.where(np.isnat(values), np.nan, months)
        return _days(values) if self.part == "days" else (np.floor(_days(values)) + 3) % 7


def finite(table: Table, column: str) -> Numbers:
    """Return a column of numbers, refusing those that float32 cannot hold."""
    values = table[column]
    if (huge := np.abs(values) > _LARGEST).any():
        row = int(huge.argmax())
        raise DataError(
            f"{table.where(row, column)} holds {values[row]:g}, which is no float32 number. "
            "Correct it, or leave the cell empty."
        )
    return values


def key_of(value: Any) -> Any:
    """Return what all spellings of a category share. In a code such as "Aa", case counts."""
    if not isinstance(value, str | bool):
        return value
    text = " ".join(str(value).split())
    return text.casefold() if len(text) > 2 or text.casefold() == "no" else text


def codes(values: NDArray[Any], levels: Iterable[Any]) -> Numbers:
    """Return each value's place among `levels`, `OTHER`, or NaN if it is missing."""
    places = {key_of(level): float(place) for place, level in enumerate(levels)}

    def code(value: Any) -> float:
        if value is None or value != value:
            return np.nan
        key = key_of(value)
        keys = (key, key.lower(), key.upper()) if isinstance(key, str) else (key,)
        return next((places[each] for each in keys if each in places), OTHER)

    if values.dtype != object:  # NaN equals no key, not even itself.
        distinct, positions = np.unique(values, return_inverse=True)
        return np.array(list(map(code, distinct.tolist())))[positions]
    cells = values.tolist()
    known = {value: code(value) for value in set(cells)}
    return np.fromiter(map(known.__getitem__, cells), np.float64, len(cells))


def hours_of(text: str) -> float | None:
    """Read a time of day, such as 18:30, 6:30 PM or 18.30.00."""
    if not (found := _CLOCK.fullmatch(text.strip())):
        return None
    hour, half = int(found[1]), (found[6] or "").lower()
    hour = hour % 12 + 12 * (half == "pm") if half else hour
    return hour + int(found[2] or found[4]) / 60 + float(found[3] or found[5] or 0) / 3600


def _clock(table: Table, field: Field) -> Numbers:
    cells = table[field.column].tolist()
    known = {text: np.nan if text is None else hours_of(text) for text in dict.fromkeys(cells)}
    for text, hours in known.items():
        if hours is None:
            raise DataError(
                f"{table.where(cells.index(text), field.column)} holds {text!r}, where training "
                "had times of day. Write it like 18:30, or leave the cell empty."
            )
    return np.array([known[text] for text in cells], np.float64)


def _days(dates: NDArray[Any]) -> Numbers:
    return np.where(np.isnat(dates), np.nan, dates.astype("M8[ms]").astype(np.int64) / _DAY)
