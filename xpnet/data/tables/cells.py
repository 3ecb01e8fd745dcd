"""What each source hands over: columns whose kinds are not settled yet."""

import dataclasses
import math
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import datetime, time, timedelta
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xpnet._base.text import first_few
from xpnet.data.tables.numbers import EXACT

_NUMERIC = (float, timedelta, np.timedelta64)  # A duration is its seconds.


class Cells(NamedTuple):
    """A column of text, with each value once: row `i` holds `values[codes[i]]`."""

    values: list[str]
    codes: NDArray[np.integer]
    typed: frozenset[str] = frozenset()
    """The values that were numbers in the source, so that their point is a decimal one."""


Column: TypeAlias = Cells | NDArray[Any]
"""Text, or an array of numbers or dates that the source had already typed."""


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
    decimal: str | None = None
    """The decimal mark of the columns that the source has converted, if that is known."""
    skippable: bool = False
    """Whether the option `skip` applies."""
    text: Sequence[int] = ()
    """The positions of columns that the source declares to be categories."""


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
    text = "" if value is None else str(value)
    if isinstance(value, datetime) and text != "NaT" and value.timetz() == time():
        return str(value.date())
    return "" if text in ("NaT", "<NA>") else text


def cells_of(values: Iterable[Any]) -> Cells:
    """Spell each value, and keep each spelling once."""
    seen: dict[str, int] = {}
    codes = [seen.setdefault(v if type(v) is str else cell_text(v), len(seen)) for v in values]
    return Cells([cell_text(value) for value in seen], np.array(codes, np.intp))


def is_huge(numbers: NDArray[Any]) -> bool:
    """Tell whether some number is too large for float64 to hold all its digits."""
    return bool(np.fmax.reduce(numbers) >= EXACT or np.fmin.reduce(numbers) <= -EXACT)


def column_of(values: Sequence[Any] | NDArray[Any]) -> Column:
    """Keep numbers and dates that are typed already, and spell anything else."""
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "m":
            return np.asarray(values / np.timedelta64(1, "s"))
        if values.dtype.kind in "fM" or (values.dtype.kind in "iu" and not is_huge(values)):
            return values
        values = values.tolist()
    if all(v is None or type(v) is float or (type(v) is int and abs(v) < EXACT) for v in values):
        return np.array(values, np.float64)
    typed = frozenset(cell_text(value) for value in values if isinstance(value, _NUMERIC))
    return cells_of(values)._replace(typed=typed)


def as_cells(column: Column) -> Cells:
    """Spell a column of numbers or dates."""
    if isinstance(column, Cells):
        return column
    values, codes = np.unique(column, return_inverse=True)
    moments = values.dtype.kind == "M"
    every = values.astype("datetime64[us]").tolist() if moments else values
    return Cells([cell_text(value) for value in every], codes)


def lines_named(unit: str, lines: Sequence[int]) -> str:
    """Name some lines: "line 3", "lines 3, 4, 5 and 20 more"."""
    return f"{unit}{'s' * (len(lines) > 1)} {first_few(map(int, lines), 5)}"
