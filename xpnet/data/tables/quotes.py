"""Splitting lines into cells, where a quote may enclose a cell or be plain text.

A quote at the start of a cell usually opens it, and the cell then runs to the next quote, over any
number of lines. But a ditto mark, or speech in a file whose writer escapes nothing, would swallow
the rows up to the next such mark. So lines that a quote joins are also tried as rows of their own.
"""

import csv
import functools
import io
import itertools
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator

from xpnet.data.tables.grid import SAMPLE, Row, is_value, usual_width
from xpnet.data.tables.numbers import is_blank
from xpnet.data.tables.table import place
from xpnet.errors import DataError

MOST = 0.9
"""The share of lines, or of cells, that must fit the table for joined lines to be rows."""
MANY_LINES = 6
"""No prose has the same number of separators in this many lines running."""

Record = tuple[list[str], list[str] | csv.Error]
"""Some lines, and the cells that the `csv` module makes of them."""


class Splitter:
    """The rows of a text file. A space as `separator` stands for any run of blanks."""

    def __init__(self, data: bytes, separator: str, source: str) -> None:
        self.data, self.separator, self.source = data, separator, source
        self.stray: list[int] = []
        """The lines so far in which a quote starts a cell, but is plain text."""
        mark = re.escape(separator)
        quoted = rf'"(?!{mark}"(?:{mark}|$))((?:[^"]|"")*+)"'  # Not two ditto marks side by side.
        self.cell = re.compile(rf" *(?:{quoted}|([^{mark}]*))(?:{mark}|\n)")

    def __iter__(self) -> Iterator[Row]:
        line, again = 1, deque[str]()
        for lines, cells in self.records(again):
            if not self.are_rows(lines, cells):
                if isinstance(cells, csv.Error):
                    raise DataError(
                        f"{place(self.source, 'line', line)} has a quote that does not end with "
                        f'its cell, or a very long cell ({cells}). Close the quote, and write "" '
                        "for one inside quotes."
                    )
                yield Row(line, cells)
                line += len(lines)
                continue
            if len(lines) > 1:  # The quote that ended this cell may open a true one.
                again.append(lines.pop())
            for text in lines:
                plain = self.split(text)
                if any(cell.startswith('"') for cell in plain):
                    self.stray.append(line)
                yield Row(line, plain)
                line += 1

    def records(self, again: deque[str]) -> Iterator[Record]:
        """Read by the rules of CSV. Lines that are put into `again` are read next."""
        file = io.TextIOWrapper(io.BytesIO(self.data), "utf-8")
        lines: list[str] = []
        quotes = 0

        def next_line() -> str:
            nonlocal quotes
            if not (text := again.popleft() if again else file.readline()):
                return ""
            quotes += text.count('"')
            if self.separator == " ":
                text = text.replace("\t", " ").strip() + "\n"
            elif not quotes % 2:  # A quoted cell keeps its spaces.
                text = text.rstrip(" \n") + "\n"
            lines.append(text)
            return text

        while True:  # A new reader goes on after each error.
            texts = iter(next_line, "")
            reader = csv.reader(texts, delimiter=self.separator, skipinitialspace=True, strict=True)
            try:
                for cells in reader:
                    yield lines, cells
                    lines, quotes = [], 0
                return
            except csv.Error as error:
                yield lines, error
                lines, quotes = [], 0

    def split(self, line: str) -> list[str]:
        """Split one line. A quote that does not enclose a whole cell in it is plain text."""
        text = line.rstrip(" \n")
        found = self.cell.findall(text + "\n") if text else []
        return [quoted.replace('""', '"') or plain.rstrip("\n") for quoted, plain in found]

    @functools.cached_property
    def sample(self) -> list[list[str]]:
        """The first rows that have the usual width by the rules of CSV."""
        records = itertools.islice(self.records(deque()), SAMPLE)
        rows = [
            Row(0, cells)
            for _, cells in records
            if isinstance(cells, list) and cells and self.separator not in cells
        ]
        width, count = usual_width(rows)
        width = width if count > sum(len(row.cells) == 1 for row in rows) / 2 else 1
        return [[cell.strip() for cell in row.cells] for row in rows if len(row.cells) == width]

    @functools.cached_property
    def checks(self) -> dict[int, Callable[[str], bool]]:
        """What a cell is like, for each column of numbers, dates or a few categories."""
        checks: dict[int, Callable[[str], bool]] = {}
        for index, column in enumerate(zip(*self.sample[1:], strict=True)):
            cells = [cell for cell in column if not is_blank(cell)]
            if 2 * sum(map(is_value, cells)) > len(cells):
                checks[index] = is_value
            elif len(cells) > 10 and min(Counter(cells).values()) > 1:
                checks[index] = set(cells).__contains__
        return checks

    @functools.cached_property
    def escapes_nothing(self) -> bool:
        """Whether the file has quotes within cells, and doubles none."""
        return any('"' in cell for row in self.sample for cell in row) and b'""' not in self.data

    @functools.cached_property
    def quotes_cells(self) -> bool:
        """Whether some cell is in quotes that cannot be stray, as it has no second row in it."""
        return any((self.separator in c) != ("\n" in c) for row in self.sample for c in row)

    def is_prose(self, cell: str, lines: list[str]) -> bool:
        """Tell whether a space follows most separators in a cell, and none of those around it."""
        spaced = cell.count(self.separator + " ")
        around = "".join(lines).count(self.separator + " ") - spaced
        return not around and 2 * spaced > cell.count(self.separator)

    def are_rows(self, lines: list[str], cells: list[str] | csv.Error) -> bool:
        """Tell whether the quotes in some lines are plain text, so that each line is a row."""
        if len(lines) == 1 and isinstance(cells, list) and self.separator not in cells:
            return False
        first = self.split(lines[0])
        width = len(self.sample[0] if self.sample else first)
        if len(first) != width:
            return False
        if len(lines) == 1:
            return isinstance(cells, csv.Error) or len(cells) != width
        # The last line may be the first of a true quoted cell, and then has only some of its cells.
        rows = [row for row in map(self.split, lines) if row]
        whole = [row for row in rows if len(row) == width]
        if isinstance(cells, csv.Error):
            return len(whole) + (len(rows[-1]) < width and '"' in lines[-1]) >= MOST * len(rows)
        if len(whole) < max(2, MOST * len(rows)) or len(rows[-1]) != width:
            return False
        if len(cells) != width:
            return True
        # The lines are also one valid row, so only strong signs can overrule the rules of CSV.
        column = next(index for index, cell in enumerate(cells) if "\n" in cell)
        inside = [*whole[0][column + 1 :], *itertools.chain(*whole[1:-1], whole[-1][:column])]
        fits = [
            self.checks[index % width](cell)
            for index, cell in enumerate(map(str.strip, inside[: SAMPLE * width]), column + 1)
            if index % width in self.checks and not is_blank(cell) and cell != '"'
        ]
        if fits and sum(fits) <= len(fits) / 2:
            return False
        dittos = whole[0][column].strip() == whole[-1][column].strip() == '"'
        if self.escapes_nothing or width == 1 or dittos:
            return self.escapes_nothing or width > 1
        if self.quotes_cells or self.is_prose(cells[column], lines):
            return False
        # One comma before a number is common in prose, as in 1,200. One tab is not.
        return len(fits) > (self.separator != "\t") or len(whole) >= MANY_LINES
