"""Finding the table among a file's rows: titles above it, its header, notes below it."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnet.data.tables.cells import Column, RawTable, cell_text, column_of, lines_named
from xpnet.data.tables.dates import is_date
from xpnet.data.tables.numbers import is_blank, is_number
from xpnet.data.tables.options import ReadOptions, option
from xpnet.data.tables.table import normalized_name, place
from xpnet.errors import DataError

SAMPLE = 100
"""How many rows decide the separator and the header."""


class Row(NamedTuple):
    line: int
    cells: Sequence[Any]


def is_empty(row: Row) -> bool:
    return not any(map(cell_text, row.cells))


def filled(row: Row) -> list[str]:
    return [cell for cell in map(cell_text, row.cells) if cell]


def is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def usual_width(rows: Iterable[Row]) -> tuple[int, int]:
    """Return the commonest width above 1, and how many rows have it."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


class RowGrid:
    """Rows of cells, from a text file or a sheet. The first rows settle the table's shape."""

    def __init__(self, rows: Iterable[Row], source: str, unit: str, options: ReadOptions) -> None:
        self.source, self.unit, self.options = source, unit, options
        self.notes: list[str] = []
        ahead, self.rows = itertools.tee(row for row in rows if row.line not in options.skip)
        sample = list(itertools.islice(itertools.filterfalse(is_empty, ahead), SAMPLE))
        if not sample:
            raise DataError(f"{source} is empty.")
        self.width, _ = usual_width(sample)
        self.used = max(len(filled(row)) for row in sample[:: 1 + len(sample) // 10])
        titles, has_header = self.top_of(sample)
        if titles:
            self.left_out([row.line for row in sample[:titles]], "above the table")
        self.sample = sample[titles + has_header :]
        if has_header and len(self.sample) > 3 and is_units(*self.sample[:4]):
            self.left_out([self.sample.pop(0).line], "which has units or no values")
        if not self.sample:
            raise DataError(f"{source} has a header, but no rows below it.")
        self.names = self.names_in(sample[titles]) if has_header else None
        self.start = self.sample[0].line
        if has_header:  # Empty rows may come between the header and the first full one.
            last = sample[len(sample) - len(self.sample) - 1]
            self.start = (
                last.line + 1 + sum(str(cell).count("\n") for cell in last.cells) * (unit == "line")
            )

    def left_out(self, lines: Sequence[int], why: str) -> None:
        self.notes.append(f"{self.source}: left out {lines_named(self.unit, lines)}, {why}.")

    def top_of(self, sample: list[Row]) -> tuple[int, bool]:
        """Count the titles above the table, and tell whether a header follows them."""
        above = sample[:-1] if self.width > 1 and self.options.header is not False else []
        titles = len(list(itertools.takewhile(self.is_title, above)))
        if self.options.header is None and self.has_header(sample[titles:]):
            return titles, True
        # What looked like a title may be a sparse header, or a sparse row of data.
        titles = len(list(itertools.takewhile(self.is_remark, above[:titles])))
        return titles, self.has_header(sample[titles:])

    def is_remark(self, row: Row) -> bool:
        """Tell whether a row is a comment or one piece of prose."""
        cells = filled(row)
        lone = len(cells) == 1 and not is_number(cells[0])
        if len(row.cells) != self.width:
            return lone or cells[0].startswith("#")
        return lone and self.width > 2 and " " in cells[0]

    def is_title(self, row: Row) -> bool:
        """Tell whether a row is too sparse to be the header."""
        count = len(filled(row))
        indexed = len(row.cells) == self.width == 2 and not cell_text(
            row.cells[0]
        )  # As in ",name".
        known = {normalized_name(name) for name in self.options.like.get("names", ())}
        named = all(normalized_name(cell) in known for cell in filled(row))
        return not named and (self.is_remark(row) or (2 * count <= self.used and not indexed))

    def has_header(self, rows: list[Row]) -> bool:
        """Tell whether the first of `rows` holds names, by how it differs from those below it."""
        if self.options.header is not None:
            return self.options.header
        first = [cell_text(cell) for cell in rows[0].cells]
        like = self.options.like
        if like.get("header") and {normalized_name(name) for name in like["names"]} & {
            normalized_name(cell) for cell in first if not is_number(cell)
        }:
            return True
        if like and not like["header"] and len(rows) == 1:
            return False
        below = without_repeats(first, [r.cells for r in rows[1:] if len(r.cells) >= len(first)])
        names, values, recurring, strange = [], [], [], []
        for cell, *column in zip(first, *below, strict=False):
            if is_blank(cell) or cell in self.options.missing:
                continue
            if is_value(cell):
                values.append(cell)
                continue
            others = (each for each in map(cell_text, column) if not is_blank(each))
            probes = list(itertools.islice(others, 5))
            if 2 * sum(map(is_value, probes)) > len(probes):
                names.append(cell)
            elif cell in (counts := Counter([*probes, *others])):
                recurring.append(cell)
            elif counts.total() >= 20 and min(counts.values()) > 2:
                strange.append(cell)
        if not values:
            return bool(names) or 2 * len(recurring) <= len(filled(rows[0]))
        if len(names) >= len(values) or (counts_up(rows[0]) and not any(map(counts_up, rows[1:2]))):
            return True
        if names or (strange and not recurring and not like):
            raise DataError(
                f"{place(self.source, self.unit, rows[0].line)} may be a header or data: it has "
                f"{values[0]!r}, but {(names or strange)[0]!r} is unlike the cells below it. "
                f"Pass {option('header', True)} or {option('header', False)}."
            )
        return False

    def names_in(self, row: Row) -> list[str]:
        """Return a name for each column, allowing for a separator at the end of some lines."""
        names = [cell_text(cell) for cell in row.cells]
        while len(names) > self.width and not names[-1]:
            names.pop()
        if len(names) < self.width and not any(
            cell_text(cell) for each in self.sample for cell in each.cells[len(names) :]
        ):
            names += [""] * (self.width - len(names))
        if len(names) == self.width - 1 and len(self.sample) > 2:  # R leaves row names unnamed.
            counted = [cell_text(each.cells[0]) for each in self.sample[:3]] == ["1", "2", "3"]
            names[:0] = [""] * counted
        if len(names) != self.width:
            for other in (each for each in self.sample if len(each.cells) != len(names)):
                raise self.ragged(other, f"the header in {self.unit} {row.line} has", names)
            self.width = len(names)
        return names

    def ragged(self, row: Row, others: str, names: Sequence[str]) -> DataError:
        """Describe a row that has too few or too many cells."""
        count = len(row.cells)
        fault = (
            f"so it ends before {names[count] or f'column {count + 1}'!r}"
            if count < len(names)
            else f"so {cell_text(row.cells[len(names)])[:40]!r} in column {len(names) + 1} is extra"
        )
        return DataError(
            f"{place(self.source, self.unit, row.line)} has {count} cell{'s' * (count != 1)} where "
            f"{others} {len(names)}, {fault}. Mend it, with quotes around any text that holds "
            f"the separator, or leave it out with {option('skip', row.line)}."
        )

    def body(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the rows of data, and the empty ones. Refuse any of another width."""
        footer: list[Row] = []
        gap = False
        for row in rows:
            if row.line < self.start:
                continue
            if is_empty(row):
                gap = True
                yield row
            elif len(row.cells) != self.width and row.cells[0].startswith("# "):
                self.left_out([row.line], "a comment")
            elif gap and len(row.cells) != self.width and self.is_remark(row):
                footer.append(row)
            elif footer or len(row.cells) != self.width:
                names = self.names or [""] * self.width
                raise self.ragged([*footer, row][0], "the other rows have", names)
            else:
                gap = False
                yield row
        if footer:
            self.left_out([row.line for row in footer], "below the table")

    def keeps_empty(self, line: int, cells: int, last_line: int) -> bool:
        """Tell whether an empty row counts. Among new rows it does, to keep answers in line."""
        return bool(self.options.like) and cells == self.width and line < last_line

    def read(self) -> RawTable:
        """Return the whole table."""
        rows = list(self.body(self.rows))
        while rows and len(rows[-1].cells) <= 1 and is_empty(rows[-1]):
            rows.pop()
        if self.width == 1:  # Here an empty line is a missing value.
            rows = [Row(row.line, row.cells or [""]) for row in rows]
        full = rows if self.width == 1 else list(itertools.filterfalse(is_empty, rows))
        if self.width > 1:
            end = full[-1].line if full else 0
            empty = {
                row.line
                for row in rows
                if is_empty(row) and not self.keeps_empty(row.line, len(row.cells), end)
            }
            if empty:
                self.left_out(sorted(empty), "where every cell is empty")
            rows = [row for row in rows if row.line not in empty]
        if not rows:
            raise DataError(f"{self.source} has a header, but no rows below it.")
        columns: list[Column] = [
            column_of(cells) for cells in zip(*(row.cells for row in rows), strict=True)
        ]
        lines = np.array([row.line for row in rows], np.int64)
        return RawTable(
            self.source, self.unit, self.names, columns, lines, self.notes, skippable=True
        )


def without_repeats(first: list[str], below: list[Sequence[Any]]) -> list[Sequence[Any]]:
    """Leave out the copies of a first row that may be a header, as in files that were joined.

    They stay if the other rows, too, are either copies of each other or have nothing in common.
    """
    others = [
        cells
        for cells in below
        if any(cell_text(a) != b for a, b in zip(cells, first, strict=False))
    ]
    if len(others) == len(below) or any(map(is_value, first)):
        return below
    distinct = set(map(tuple, others))
    shared = any(len(set(column)) < len(distinct) for column in zip(*distinct, strict=False))
    return (
        others
        if shared or any(is_value(cell_text(c)) for row in others[:1] for c in row)
        else below
    )


def counts_up(row: Row) -> bool:
    """Tell whether a row's numbers are column names such as 0, 1, 2 or 2019, 2020."""
    numbers = [cell for cell in filled(row) if is_number(cell)]
    if len(numbers) < 2 or not all(cell.isascii() and cell.isdigit() for cell in numbers):
        return False
    first = int(numbers[0])
    likely = (first == 0 and len(numbers) > 2) or 1900 <= first <= 2100
    return likely and numbers == [str(first + step) for step in range(len(numbers))]


def is_units(first: Row, *others: Row) -> bool:
    """Tell whether a row has marks such as "mm" or "-" above numbers, and no number of its own."""
    if any(map(is_value, filled(first))):
        return False
    columns = zip(first.cells, *(row.cells for row in others), strict=False)
    marks: list[str] = []
    words: list[str] = []
    for cell, *below in (map(cell_text, column) for column in columns):
        values = [each for each in below if not is_blank(each)]
        (marks if values and all(map(is_number, values)) else words).append(cell)
    named = sum(not is_blank(mark) or mark == "-" for mark in marks)
    return named > 1 and all(map(is_blank, words))
