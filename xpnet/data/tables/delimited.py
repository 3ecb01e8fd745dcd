"""Text files with a separator between their cells."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterator

from xpnet.data.tables import bulk
from xpnet.data.tables.cells import Raw
from xpnet.data.tables.grid import SAMPLE, Grid, Row, is_empty, usual_width
from xpnet.data.tables.numbers import is_number
from xpnet.data.tables.options import Options, option
from xpnet.data.tables.table import place
from xpnet.errors import DataError

SEPARATORS = "\t;|,"
"""In order of preference: a comma is the most likely to be part of a cell."""
BULK_BYTES = 1 << 19
"""From this size, Polars's speed repays importing it."""


def read(data: bytes, source: str, options: Options) -> Raw:
    """Split a file into columns."""
    data, notes = as_utf8(data, source, options.encoding)
    separator = options.separator or find_separator(data, source)
    grid = Grid(rows_of(data, separator, source), source, "line", options)
    raw = None
    if len(data) >= BULK_BYTES and separator != " " and separator.isascii() and grid.width > 1:
        raw = bulk.read(data, separator, grid)
        if raw is None:  # Find any fault before holding every cell in memory.
            check = Grid(rows_of(data, separator, source), source, "line", options)
            for _ in check.body(check.rows):
                pass
    raw = raw or grid.read()
    raw.separator = separator
    raw.notes[:0] = notes
    return raw


def as_utf8(data: bytes, source: str, encoding: str | None) -> tuple[bytes, list[str]]:
    """Return a file in UTF-8 without a byte-order mark, and a note if it was not Unicode."""
    notes = []
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = encoding or ("utf-32" if data.startswith(codecs.BOM_UTF32_LE) else "utf-16")
    try:
        if encoding or not data.isascii():
            data = data.decode(encoding or "utf-8").removeprefix("\ufeff").encode()
    except LookupError:
        raise ValueError(f"Unknown encoding {encoding!r}. Try 'utf-8' or 'cp1252'.") from None
    except UnicodeDecodeError as error:
        where = place(source, "line", data.count(b"\n", 0, error.start) + 1)
        other = f"name its encoding, as in {option('encoding', 'cp1250')}."
        if encoding:
            raise DataError(f"{where} is not {encoding} text. If it is whole, {other}") from None
        near = data[max(0, error.start - 12) : error.start + 12].decode("cp1252", "replace")
        notes.append(f"{where} is not UTF-8. As cp1252 it has {near!r}. If that is wrong, {other}")
        data = data.decode("cp1252", "backslashreplace").encode()
    if b"\0" in data:
        raise DataError(
            f"{source} is not a CSV, Excel or Parquet table: it holds zero bytes. If it is "
            f"UTF-16 text, pass {option('encoding', 'utf_16_le')}."
        )
    return data, notes


def rows_of(data: bytes, separator: str, source: str) -> Iterator[Row]:
    """Yield each row with the line that it starts in. A space stands for any run of blanks."""
    lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(data), "utf-8")
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    else:
        lines = (line.rstrip(" \n") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{place(source, 'line', line)} has a quote that does not end with its cell, or a "
            f'very long cell ({error}). Close the quote, and write "" for one inside quotes.'
        ) from None


def find_separator(data: bytes, source: str) -> str:
    """Return the separator that splits the first rows most evenly, and into the most numbers."""
    if declared := re.match(rb'"?sep=([ -~\t])"?[\r\n]', data):  # Excel's own convention.
        return declared[1].decode()

    def trial(separator: str) -> tuple[float, float]:
        rows: list[Row] = []
        every = itertools.filterfalse(is_empty, rows_of(data, separator, source))
        try:
            for row in itertools.islice(every, SAMPLE):
                rows.append(row)
        except DataError:
            rows.append(Row(0, [""]))
        width, count = usual_width(rows)
        cells = [cell for row in rows[-5:] if len(row.cells) == width for cell in row.cells[:50]]
        numbers = sum(is_number(cell.strip()) for cell in cells)
        return (count / len(rows), numbers / len(cells or " ")) if count else (0, 0)

    trials = {separator: trial(separator) for separator in SEPARATORS}
    best = max(trials, key=lambda separator: trials[separator][0] + trials[separator][1] / 4)
    evenness, numbers = trials[best]
    if not numbers or evenness < 0.5:
        spaced_evenness, spaced_numbers = trial(" ")
        if spaced_evenness >= max(evenness if best == "\t" else 2 * evenness, 0.6) and (
            spaced_numbers >= 0.5 if evenness else spaced_numbers > 0
        ):
            return " "
    return best if evenness else ","
