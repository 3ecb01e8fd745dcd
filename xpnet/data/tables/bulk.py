"""Large text files, parsed by Polars. It serves only those that `RowGrid.read` would read alike."""

import contextlib
import itertools
import re
from typing import Any

import numpy as np

from xpnet._base.extras import need
from xpnet.data.tables.cells import Cells, Column, RawTable, cell_text, is_huge
from xpnet.data.tables.grid import RowGrid, says_total
from xpnet.data.tables.numbers import (
    BLANKS,
    EXACT,
    PLAIN,
    decimal_marks,
    is_blank,
    is_number,
    one_width,
)
from xpnet.data.tables.table import normalized_name, numbered

ODD = r'[\r\n]|^ +"'
"""A cell that spans lines, or whose quotes Polars has not seen."""
UNTIDY = r"[^ -~]|^ | $"
"""A cell that `cell_text` may change."""


def read(data: bytes, separator: str, grid: RowGrid) -> RawTable | None:
    """Return the table, or None if it is irregular: ragged, or with line breaks in its cells."""
    if skip := {line for line in grid.options.skip if line >= grid.start}:
        if b"\r" in data.replace(b"\r\n", b"") or b'"' in data:  # Lines may not be rows.
            return None
        data = b"\n".join(b"" if n in skip else s for n, s in enumerate(data.split(b"\n"), 1))
    polars = need("polars", "data")
    above = itertools.islice(re.finditer(rb"\r\n?|\n", data), grid.start - 1)
    start = max((newline.end() for newline in above), default=0)
    if data.count(b"\n", 0, start) != grid.start - 1:
        return None
    samples = [set(cells) for cells in zip(*(row.cells for row in grid.sample), strict=False)]
    marks = decimal_marks(map(cell_text, set().union(*samples)))
    settled = grid.options.decimal or ("." in marks) != ("," in marks)
    decimal = grid.options.decimal or ("," if "," in marks else ".")
    doubtful = not settled and (separator != "," or "," in marks)
    texts = text_columns(grid)
    strings = texts | {n for n, cells in enumerate(samples) if may_be_codes(cells, grid)}
    plain = {cell for cell in set().union(*samples) if not cell or PLAIN["."].fullmatch(cell)}
    whole = {cell for cell in plain if "." not in cell and len(cell) < 9}
    points = not doubtful and decimal == "."
    floats = {n: polars.Float64 for n, cells in enumerate(samples) if points and cells <= plain}
    integers = {n: polars.Int32 for n, cells in enumerate(samples) if cells <= whole}
    for types in (floats | integers, floats, {}):  # The fastest first. Later rows may not fit it.
        schema = {
            str(n): polars.String if n in strings else types.get(n, polars.String)
            for n in range(grid.width)
        }
        with contextlib.suppress(polars.exceptions.PolarsError):
            frame = polars.read_csv(
                data,
                has_header=False,
                separator=separator,
                schema=schema,
                skip_lines=grid.start - 1,
            )
            floating = (each for each in frame.get_columns() if each.dtype == polars.Float64)
            if not any(max(each.max() or 0, -(each.min() or 0)) >= EXACT for each in floating):
                break
    else:
        return None
    frame = frame.rechunk().cast({polars.Int32: polars.Float64})
    columns: list[Column] = []
    inside = 0  # How many separators are within quotes.
    for index, (column, sample) in enumerate(zip(frame.get_columns(), samples, strict=False)):
        if column.dtype != polars.String:
            columns.append(column.to_numpy())
            continue
        inside += column.str.count_matches(separator, literal=True).sum()
        numeric = index not in texts and all(
            is_number(c) or is_blank(c) for c in map(cell_text, sample)
        )
        found = as_numbers(column, None if doubtful else decimal) if numeric else None
        if found is None and (found := as_cells(column)) is None:
            return None
        left = found.values if numeric and isinstance(found, Cells) else []
        if not settled and "either" in decimal_marks(left):  # A converted cell may have told.
            return None
        columns.append(found)
    lines = grid.start + np.arange(frame.height)
    raw = RawTable(grid.source, "line", grid.names, columns, lines, grid.notes, skippable=True)
    raw.decimal = decimal if settled else None
    empty = empty_rows(raw, data, separator)
    # Polars fills short rows with nulls, so only a count shows that there are none.
    parts = np.array_split(np.frombuffer(data, np.uint8)[start:], 1 + len(data) // 2**18)
    outside = sum(np.count_nonzero(part == ord(separator)) for part in parts) - inside
    expected = (frame.height - len(empty)) * (grid.width - 1) + sum(empty.values())
    if outside != expected or len(columns) != grid.width:
        return None
    last = np.delete(lines, list(empty))[-1]
    empty = {row: n for row, n in empty.items() if not grid.keeps_empty(lines[row], n + 1, last)}
    if empty:
        kept = np.delete(np.arange(frame.height), list(empty))
        raw.lines = lines[kept]
        raw.columns = [
            each._replace(codes=each.codes[kept]) if isinstance(each, Cells) else each[kept]
            for each in columns
        ]
    ends = (each.values[each.codes[-1]] for each in raw.columns if isinstance(each, Cells))
    if any(map(says_total, ends)):
        return None
    inner = (lines[row] for row, count in empty.items() if count or lines[row] < raw.lines[-1])
    if told := [line for line in inner if line not in skip]:
        grid.left_out(told, "where every cell is empty")
    return raw


def text_columns(grid: RowGrid) -> set[int]:
    """Return the columns that may be asked for as text, where 007 must not become 7.

    Among new rows, those are all that a model does not read as numbers: they may be copied.
    """
    like, stated = grid.options.like, {normalized_name(str(name)) for name in grid.options.text}
    kinds = list(zip(like.get("names", ()), like.get("kinds", ()), strict=True))
    numeric = {normalized_name(name) for name, kind in kinds if kind == "number"}
    if like and (grid.names is None or not like["header"]):
        inputs = [pair for pair in kinds if pair[0] != like["target"]]
        positions = kinds if len(kinds) == grid.width else inputs
        known = grid.names is None and len(positions) == grid.width
        return {n for n in range(grid.width) if not known or positions[n][1] != "number"}
    names = map(normalized_name, grid.names or numbered(grid.width))
    if like:
        return {n for n, name in enumerate(names) if name not in numeric}
    return {n for n, name in enumerate(names) if {name, str(n + 1), f"column{n + 1}"} & stated}


def may_be_codes(sample: set[str], grid: RowGrid) -> bool:
    """Tell whether a column's first cells leave open that it has codes such as 02134 or 01."""
    cells = [c for c in map(cell_text, sample) if not is_blank(c) and c not in grid.options.missing]
    return not cells or one_width(cells, 2)


def as_numbers(column: Any, decimal: str | None) -> Column | None:
    """Convert a column that has only plain numbers and blanks. With no `decimal`, whole ones."""
    column = column.str.strip_chars()
    if decimal != "." and column.str.contains(".", literal=True).any():
        return None
    if column.str.contains("^0[0-9]+$").any():  # It may be a code.
        return None
    if decimal == ",":
        column = column.str.replace(",", ".", literal=True)
    numbers = column.cast(float, strict=False)
    others = column.filter(numbers.is_null()).drop_nulls().str.to_lowercase()
    values = numbers.to_numpy()
    return values if others.is_in(list(BLANKS)).all() and not is_huge(values) else None


def as_cells(column: Any) -> Cells | None:
    """Convert a column of text, unless it has an odd cell."""
    column = column.fill_null("")
    distinct = column.unique(maintain_order=True)
    if distinct.str.contains(ODD).any():
        return None
    values = distinct.to_list()
    for index in distinct.str.contains(UNTIDY).arg_true():
        values[index] = cell_text(values[index])
    if len(values) == len(column):
        return Cells(values, np.arange(len(column)))
    return Cells(
        values, column.cast(need("polars", "data").Enum(distinct)).to_physical().to_numpy()
    )


def empty_rows(raw: RawTable, data: bytes, separator: str) -> dict[int, int]:
    """Return the rows that hold nothing but separators, and how many of them."""
    rows = np.arange(len(raw.lines))
    for column in raw.columns:
        if isinstance(column, Cells):
            rows = rows[(np.array(column.values, object) == "")[column.codes[rows]]]
        else:
            rows = rows[np.isnan(column[rows])]
        if not rows.size:
            return {}
    lines, mark = data.split(b"\n")[raw.lines[0] - 1 :], separator.encode()
    return {r: lines[r].count(mark) for r in rows.tolist() if not lines[r].strip(mark + b' \t\r"')}
