"""Large text files, parsed by Polars. It serves only those that `RowGrid.read` would read alike."""

import contextlib
import itertools
import re
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet._base.extras import need
from xpnet.data.tables.cells import Cells, RawTable, cell_text, is_huge
from xpnet.data.tables.conventions import conventions_of
from xpnet.data.tables.grid import SAMPLE, RowGrid
from xpnet.data.tables.numbers import (
    BLANKS,
    EXACT,
    PLAIN,
    decimal_marks,
    is_blank,
    is_number,
    one_width,
)
from xpnet.data.tables.options import ReadOptions
from xpnet.data.tables.table import normalized_name, numbered

TWO_READINGS = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
"""A cell such as 1.200, whose mark may be for decimals or for thousands."""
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
    quoted = data.find(b'"', start) >= 0 and any(
        data.find(f'{mark}"'.encode(), max(start - 1, 0)) >= 0 for mark in f"{separator}\n "
    )
    quoted |= data.startswith(b'"', start)
    if quoted and has_stray_quotes(memoryview(data)[start:], separator):
        return None
    # Polars would unpack text that starts as zlib's data does, such as "x^2".
    padding = b"\n" * data.startswith((b"x\x01", b"x^", b"x\xda"))
    samples = [
        [cell for cell in dict.fromkeys(map(cell_text, cells)) if grid.options.is_value(cell)]
        for cells in zip(*(row.cells for row in grid.sample), strict=False)
    ]
    if len(samples) != grid.width:
        return None
    allowed = marks_allowed(grid, samples)
    blanks = {n: plain_blank(grid, n) for n in range(grid.width) if allowed[n]}
    plain = [n for n, blank in blanks.items() if blank is not None]
    usual = next(filter(None, blanks.values()), None)  # For columns whose first gap comes later.
    shown = {
        n: cell for n in plain if "." in allowed[n] and (cell := decimal_marks(samples[n]).get("."))
    }
    floats = dict.fromkeys(shown, polars.Float64)
    integers = {
        n: polars.Int32 for n in plain if all("." not in c and len(c) < 9 for c in samples[n])
    }
    for types in (floats | integers, floats, {}):  # The fastest first. Later rows may not fit it.
        schema = {str(n): types.get(n, polars.String) for n in range(grid.width)}
        with contextlib.suppress(polars.exceptions.PolarsError):
            frame = polars.read_csv(
                padding + data if padding else data,
                has_header=False,
                separator=separator,
                quote_char='"' if quoted else None,
                schema=schema,
                null_values={str(n): blanks[n] or usual for n in types}
                if usual and types
                else None,
                skip_lines=len(padding) + grid.start - 1,
            )
            floating = (each for each in frame.get_columns() if each.dtype == polars.Float64)
            if not any(max(each.max() or 0, -(each.min() or 0)) >= EXACT for each in floating):
                break
    else:
        return None
    height = frame.height
    columns: list[Cells | NDArray[Any]] = []
    inside = 0  # How many separators are within quotes.
    witnesses = {n: [cell] for n, cell in shown.items() if n in types}
    for index, name in enumerate(frame.columns):
        column = frame.drop_in_place(name)  # So that the table is never held twice.
        if column.dtype != polars.String:
            columns.append(column.to_numpy().astype(np.float64, copy=False))
            continue
        inside += column.str.count_matches(separator, literal=True).sum() if quoted else 0
        if allowed[index] and (cast := as_numbers(column, allowed[index], grid.options)):
            numbers, witnesses[index] = cast
            columns.append(numbers)
        elif cells := as_cells(column):
            columns.append(cells)
        else:
            return None
    lines = grid.start + np.arange(height)
    raw = RawTable(grid.source, "line", grid.names, [*columns], lines, grid.notes, skippable=True)
    raw.samples = witnesses
    empty = empty_rows(raw, data, separator)
    # Polars fills short rows with nulls, so only a count shows that there are none.
    parts = np.array_split(np.frombuffer(data, np.uint8)[start:], 1 + len(data) // 2**18)
    outside = sum(np.count_nonzero(part == ord(separator)) for part in parts) - inside
    expected = (height - len(empty)) * (grid.width - 1) + sum(empty.values())
    if outside != expected or len(columns) != grid.width:
        return None
    last = np.delete(lines, list(empty))[-1]
    empty = {row: n for row, n in empty.items() if not grid.keeps_empty(lines[row], n + 1, last)}
    if empty:
        kept = np.delete(np.arange(height), list(empty))
        raw.lines = lines[kept]
        raw.columns = [
            each._replace(codes=each.codes[kept]) if isinstance(each, Cells) else each[kept]
            for each in columns
        ]
    inner = (lines[row] for row, count in empty.items() if count or lines[row] < raw.lines[-1])
    if told := [line for line in inner if line not in skip]:
        grid.left_out(told, "where every cell is empty")
    return raw


def has_stray_quotes(body: memoryview, separator: str) -> bool:
    """Tell whether some quote neither opens a cell, closes one, nor is doubled within one."""
    text = np.frombuffer(body, np.uint8)
    quotes = np.flatnonzero(text == ord('"'))
    beside = text.take(np.concatenate([quotes[::2] - 1, quotes[1::2] + 1]), mode="clip")
    return len(quotes) % 2 == 1 or not np.isin(beside, list(f'{separator}"\r\n'.encode())).all()


def marks_allowed(grid: RowGrid, samples: list[list[str]]) -> list[str]:
    """Return for each column the decimal marks with which it may be cast. With none, it is text.

    Text is kept wherever more than a number's value can matter: for codes such as 007, for columns
    of new rows that may be copied, and for cells that disagree with the training data.
    """
    options, like = grid.options, grid.options.like
    stated = {normalized_name(str(name)) for name in options.text}
    kinds = dict(zip(like.get("names", ()), like.get("kinds", ()), strict=True))
    spellings = Counter(map(normalized_name, kinds))
    trained = {normalized_name(name): name for name in kinds}
    names = grid.names or numbered(grid.width)
    if like and grid.names is None:
        names = [name for name in kinds if len(kinds) == grid.width or name != like["target"]]

    def allowed(n: int, cells: list[str]) -> str:
        if not cells or one_width(cells, 2) or not all(map(is_number, cells)):
            return ""
        name = normalized_name(names[n]) if len(names) == grid.width else ""
        if not like:
            is_text = {name, str(n + 1), f"column{n + 1}"} & stated
            return "" if is_text else options.decimal or ".,"
        if spellings[name] != 1 or kinds[trained[name]] != "number":
            return ""
        conventions = conventions_of(like, trained[name])
        return "" if conventions.unit == "%" else options.decimal or conventions.decimal or ".,"

    return list(itertools.starmap(allowed, enumerate(samples)))


def plain_blank(grid: RowGrid, column: int) -> str | None:
    """Return how a column marks its gaps, if it starts with cells that Polars's parser can read."""
    cells = {row.cells[column] for row in grid.sample}
    blank, *others = [cell for cell in cells if cell and not PLAIN["."].fullmatch(cell)] or [""]
    return blank if is_blank(blank) and not others else None


def as_numbers(
    column: Any, marks: str, options: ReadOptions
) -> tuple[NDArray[Any], list[str]] | None:
    """Cast a column that has only plain numbers and blanks, and pick a cell that shows its mark.

    That cell stands for all when the mark is settled. It is one that has a single reading, or else
    every cell has two, and they differ by a factor of 1000.
    """
    column = column.str.strip_chars()
    column = column.set(column.is_in(list(options.missing)), None) if options.missing else column
    mark = "," if "," in marks and column.str.contains(",", literal=True).any() else "."
    pointed = column.str.contains(".", literal=True)
    if (mark == "," or mark not in marks) and pointed.any():
        return None
    numbers = column.str.replace(",", ".", literal=True) if mark == "," else column
    numbers = numbers.cast(float, strict=False).fill_nan(None)
    others = column.filter(numbers.is_null()).drop_nulls().str.to_lowercase()
    values = numbers.to_numpy()
    if not others.is_in(list(BLANKS)).all() or is_huge(values):
        return None
    holds = pointed if mark == "." else column.str.contains(",", literal=True)
    if (marked := column.filter(holds & numbers.is_not_null())).is_empty():
        return values, []
    if clear := decimal_marks(marked.head(SAMPLE)).get(mark):
        return values, [clear]
    if len(others := marked.filter(~marked.str.contains(TWO_READINGS))):
        return (values, [others[0]]) if mark in decimal_marks(others.head(1)) else None
    return (values, [marked[0]]) if len(marked) == numbers.count() else None


def as_cells(column: Any) -> Cells | None:
    """Convert a column of text, unless a cell spans lines."""
    column = column.fill_null("")
    distinct = column.unique(maintain_order=True)
    if distinct.str.contains(r"[\r\n]").any():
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
            rows = rows[np.isnan(np.asarray(column)[rows])]
        if not rows.size:
            return {}
    lines, mark = data.split(b"\n")[raw.lines[0] - 1 :], separator.encode()
    return {r: lines[r].count(mark) for r in rows.tolist() if not lines[r].strip(mark + b' \t\r"')}
