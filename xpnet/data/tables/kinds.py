"""Deciding whether a column holds numbers, dates or text."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from xpnet.data.tables import dates, numbers
from xpnet.data.tables.cells import Cells, Column, Typed
from xpnet.data.tables.column import RawColumn
from xpnet.data.tables.table import Kind
from xpnet.data.tables.zones import Zoned

FEW = 10
"""Up to this many different values, a column may be a list of categories."""
TRUTHS = {"false": 0, "true": 1, "0": 0, "1": 1, "0.0": 0, "1.0": 1, "no": 0, "yes": 1}


def kind_of(column: RawColumn) -> Kind:
    """Tell what a column holds. Refuse one that holds numbers or dates with a few words."""
    if isinstance(column.data, Zoned) or column.iso_dates is not None:
        return "date"
    if not isinstance(column.data, Cells):
        return kind_as_it_is(column.data)
    if not (values := column.present):
        return "number"
    if numbers.are_codes(values) or are_true_or_false(values):
        return "text"
    probes = values[:: 1 + len(values) // 200]
    units = set(map(unit_of, probes))
    if len(units) == 1 and None not in units and (len(values) > FEW or units == {""}):
        return "number" if len(probes) == len(values) else mixed(column)
    if 2 * sum(is_number(probe) or is_date(probe) for probe in probes) < len(probes):
        return "text"
    return mixed(column)


def kind_as_it_is(data: Column) -> Kind:
    """Return a kind that a column can be read as without fail, and without loss."""
    if not isinstance(data, np.ndarray):
        return "text"
    return "date" if data.dtype.kind == "M" else "number"


def mixed(column: RawColumn) -> Kind:
    """Tell a column of numbers or dates from one of codes, some of which look like them."""
    cells = column.cells
    counts = np.bincount(cells.codes, minlength=len(cells.values)).tolist()
    pairs = zip(cells.values, counts, strict=True)
    present = [(cell, count) for cell, count in pairs if column.options.is_value(cell)]
    dated = 2 * sum(is_date(cell) for cell, _ in present[:20]) > len(present[:20])
    kind: Kind = "date" if dated else "number"
    fits = is_date if dated else is_number
    words = {cell: count for cell, count in present if not fits(cell)}
    if not words or len(words) == len(present):
        return kind
    if all(is_date(cell) or serial_in(cell, 1920, 2100) for cell, _ in present):
        return "date"
    share = sum(words.values()) / sum(count for _, count in present)
    if len(present) - len(words) <= FEW:  # Such as 0, 1, 2 and 3+.
        stray = sum(words.values()) <= 2 and share <= 1 / 3
    else:
        stray = len(words) <= 3 or (share <= 0.1 and len(words) <= 2 * FEW)
    if stray:
        raise column.stray(next(iter(words)), kind)
    return "text"


def unit_of(cell: str) -> str | None:
    if isinstance(cell, Typed):
        return None if isinstance(cell.value, bool | datetime) else ""
    return numbers.unit_of(cell)


def is_number(cell: str) -> bool:
    return unit_of(cell) in numbers.SIGNS


def is_date(cell: str) -> bool:
    return isinstance(cell.value, datetime) if isinstance(cell, Typed) else dates.is_date(cell)


def serial_in(cell: str, first: int, last: int, epoch: int = 0) -> float | None:
    """Return a cell's number plus `epoch`, if that is a spreadsheet's date within these years."""
    if unit_of(cell) != "":
        return None
    if isinstance(cell, Typed):
        found: Any = (cell.value,)
    else:
        found = numbers.parse(cell, "," if "," in cell else ".")
    days = float(found[0]) + epoch if found else 0
    return days if dates.is_serial(days, first, last) else None


def are_true_or_false(cells: Sequence[str]) -> bool:
    """Tell whether cells say true and false. Some may say 1 and 0, as when tables were joined."""
    spelled = all(cell.lower() in ("true", "false", "1", "0", "1.0", "0.0") for cell in cells)
    return spelled and any(cell.isalpha() for cell in cells)
