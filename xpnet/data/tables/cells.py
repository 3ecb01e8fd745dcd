"""What each source hands over: columns whose kinds are not settled yet."""

import dataclasses
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from xpnet._base.text import first_few
from xpnet.data.tables.conventions import Conventions
from xpnet.data.tables.numbers import EXACT
from xpnet.data.tables.zones import Zoned


class Percentage(float):
    """A number that its sheet shows as a percentage, as 0.125 is shown as 12.5%."""


class Typed(str):
    """A cell that the source had typed. Its text serves in messages and as a category only."""

    __slots__ = ("value",)
    value: float | Decimal | bool | datetime


class Cells(NamedTuple):
    """A column of text, with each value once: row `i` holds `values[codes[i]]`."""

    values: list[str]
    codes: NDArray[np.integer]


Column: TypeAlias = Cells | Zoned | NDArray[Any]
"""Text, or the numbers or dates that the source had already typed."""

Values = TypeVar("Values", bound=Zoned | NDArray[Any])


@dataclasses.dataclass
class RawTable:
    """A table before its names are checked and its cells are read."""

    source: str
    unit: str
    names: list[str] | None
    columns: list[Column]
    lines: NDArray[np.int64]
    notes: list[str] = dataclasses.field(default_factory=list)
    separator: str | None = None
    samples: Mapping[int, Sequence[str]] = dataclasses.field(default_factory=dict)
    """By position, for numbers that were cast from text, a cell that shows their mark."""
    conventions: Mapping[int, Conventions] = dataclasses.field(default_factory=dict)
    """By position, how the columns were read before, if the source is a `Table`."""
    skippable: bool = False
    """Whether the option `skip` applies."""
    text: Sequence[int] = ()
    """The positions of columns that the source declares to be categories."""
    epoch: int = 0
    """What to add to the source's serial dates to have them in Excel's 1900 system."""
    emptied: list[int] = dataclasses.field(default_factory=list)
    """The lines that are no records, and only keep new rows in line with their file."""


def cell_text(value: Any) -> str:
    """Write any value as a cell, so that 3, 3.0 and " 3" are one category and None is empty."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip()).replace("\N{NO-BREAK SPACE}", " ")
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, bytes):
        return cell_text(value.decode(errors="backslashreplace"))
    if isinstance(value, timedelta | np.timedelta64):
        return cell_text(float(np.timedelta64(value) / np.timedelta64(1, "s")))
    text = "" if value is None or value is np.ma.masked else str(value)
    if isinstance(value, datetime) and text != "NaT" and value.timetz() == time():
        return str(value.date())
    return "" if text in ("NaT", "<NA>") else text


def cell_of(value: Any) -> str:
    """Return a value's text, which keeps the value if that is a number, a boolean or a date."""
    if not (text := cell_text(value)) or isinstance(value, str):
        return text
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]").item()
    cell = Typed(text)
    if isinstance(value, bool | np.bool_):
        cell.value = bool(value)
    elif isinstance(value, date):
        cell.value = value if isinstance(value, datetime) else datetime.combine(value, time())
    elif isinstance(value, timedelta | np.timedelta64):  # A duration is its seconds.
        cell.value = float(np.timedelta64(value) / np.timedelta64(1, "s"))
    elif isinstance(value, Percentage) or (isinstance(value, Decimal) and value.is_finite()):
        cell.value = value
    elif isinstance(value, Real) and not (isinstance(value, Integral) and len(text) > 300):
        cell.value = float(value)
    else:
        return text
    return cell


def cells_of(values: Iterable[Any]) -> Cells:
    """Keep each different value once. The number 1.234 is not the text "1.234"."""
    places: dict[Any, int] = {}
    cells: list[str] = []
    codes = []
    for value in values:
        key = value if type(value) is str else (type(value), cell_text(value))
        if (place := places.get(key)) is None:
            place = places[key] = len(cells)
            cells.append(cell_of(value))
        codes.append(place)
    return Cells(cells, np.array(codes, np.intp))


def is_huge(numbers: NDArray[Any]) -> bool:
    """Tell whether some number is too large for float64 to hold all its digits."""
    return bool(np.fmax.reduce(numbers) >= EXACT or np.fmin.reduce(numbers) <= -EXACT)


def column_of(values: Sequence[Any] | NDArray[Any]) -> Cells | NDArray[Any]:
    """Return an array if all values are plain numbers or dates, and otherwise cells."""
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "m":
            return np.asarray(values / np.timedelta64(1, "s"))
        if values.dtype.kind in "fM" or (values.dtype.kind in "iu" and not is_huge(values)):
            return values
        if values.dtype.kind == "b":
            return as_cells(values)
        values = values.tolist()
    if all(v is None or type(v) is float or (type(v) is int and abs(v) < EXACT) for v in values):
        return np.array(values, np.float64)
    return cells_of(values)


def as_cells(column: Column) -> Cells:
    """Return a column of numbers or dates as cells."""
    if isinstance(column, Cells):
        return column
    if isinstance(column, Zoned):
        return cells_of(column.datetimes())
    values, codes = np.unique(column, return_inverse=True)
    every = values.astype("M8[us]").tolist() if values.dtype.kind == "M" else values
    return Cells(list(map(cell_of, every)), codes)


def take(column: Cells | NDArray[Any], rows: NDArray[np.intp]) -> Cells | NDArray[Any]:
    """Return some rows of a file's column, without the values that only others have.

    Row -1 gives an empty cell.
    """
    if not isinstance(column, Cells):
        return np.where(rows < 0, np.nan, column[rows])
    codes = np.where(rows < 0, len(column.values), column.codes[rows].astype(np.intp))
    used, codes = np.unique(codes, return_inverse=True)
    values = [*column.values, ""]
    return Cells([values[code] for code in used.tolist()], codes)


def rows_of(values: Values, rows: Any) -> Values:
    """Index a column of numbers or dates."""
    return values.take(rows) if isinstance(values, Zoned) else values[rows]


def lines_named(unit: str, lines: Sequence[int]) -> str:
    """Name some lines: "line 3", "lines 3, 4, 5 and 20 more"."""
    return f"{unit}{'s' * (len(lines) > 1)} {first_few(map(int, lines), 5)}"
