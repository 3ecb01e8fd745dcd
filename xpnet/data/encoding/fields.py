"""The host's half of encoding: each used column becomes one or a few columns of numbers."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xpnet.data.encoding import words
from xpnet.data.tables import Table
from xpnet.errors import DataError

Numbers: TypeAlias = NDArray[np.float64]
Case: TypeAlias = Literal["counts", "ignored", "short codes"]
"""Whether letter case tells a column's categories apart. In files of the first release it does so
only in codes of one or two letters."""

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

    The parts are "number", "category", "days" since 1970, "month", "weekday", "hour", "time" of day
    in hours, and "words". The code of a category is its place among the `levels`. Free text has
    several fields in a row, each of which marks the words that are its `levels`.
    """

    column: str
    part: str
    levels: Sequence[Any] = ()
    case: Case = "short codes"
    is_trend: bool = False
    """Whether it counts time, and is held within the range of training."""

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
            return codes(values, self.levels, self.case)
        if self.part in ("time", "hour"):
            hours = _days(values) % 1 * 24 if values.dtype.kind == "M" else _clock(table, self)
            return hours if self.part == "time" else np.floor(hours + 1e-6) % 24
        if self.part == "month":
            months = values.astype("M8[M]").astype(np.int64) % 12 + 1.0
            return np.where(np.isnat(values), np.nan, months)
        return _days(values) if self.part == "days" else (np.floor(_days(values)) + 3) % 7


def columns_of(fields: Sequence[Field], table: Table) -> Iterator[NDArray[Any]]:
    """Yield the numbers of each field. A text is split into words once for all its fields."""
    for (column, part), group in itertools.groupby(fields, lambda field: field[:2]):
        if part == "words":
            listed = [word for field in group for word in field.levels]
            yield from words.packed(table[column].tolist(), listed).T
        else:
            yield from (field.numbers(table) for field in group)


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


def key_of(value: Any, case: Case) -> Any:
    """Return what all spellings of a category share."""
    if not isinstance(value, str | bool):
        return value
    text = " ".join(str(value).split())
    if case == "short codes":
        return text.casefold() if len(text) > 2 or text.casefold() == "no" else text
    return text if case == "counts" else text.casefold()


def is_plainly_cased(text: str) -> bool:
    """Tell whether capitals are as in words, such as "USA", "Ely" or "McDonald", and not "AaBb"."""
    shape = "".join("A" if c.isupper() else "a" if c.islower() else " " for c in text)
    return all(re.fullmatch(r"a+|A+|Aa+|(a*|Aa)(Aaa+)+", word) for word in shape.split())


def codes(values: NDArray[Any], levels: Iterable[Any], case: Case | None = None) -> Numbers:
    """Return each value's place among `levels`, `OTHER`, or NaN if it is missing.

    By default `case` counts if two levels differ only in that. A value in another case is then
    still matched if just one level has its letters, and neither looks like a code such as "Bb".
    """
    levels = list(levels)
    alike = collections.defaultdict[Any, list[Any]](list)
    for level in levels:
        alike[key_of(level, "ignored")].append(key_of(level, "counts"))
    rule: Case = case or ("counts" if len(alike) < len(levels) else "ignored")
    places = {key_of(level, rule): float(place) for place, level in enumerate(levels)}

    def code(value: Any) -> float:
        if value is None or value != value:
            return np.nan
        if (key := key_of(value, rule)) in places or not isinstance(key, str):
            return places.get(key, OTHER)
        if rule == "short codes":
            return places.get(key.lower(), places.get(key.upper(), OTHER))
        near = alike.get(key.casefold(), [])
        plain = (is_plainly_cased(x) and not (len(x) == 2 and x.istitle()) for x in (key, *near))
        return places[near[0]] if len(near) == 1 and all(plain) else OTHER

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
