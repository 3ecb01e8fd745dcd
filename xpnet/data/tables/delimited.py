"""Text files with a separator between their cells."""

import contextlib
import itertools
import math
import re

from xpnet._base.extras import need
from xpnet.data.tables import bulk
from xpnet.data.tables.cells import RawTable, lines_named
from xpnet.data.tables.conventions import is_lenient
from xpnet.data.tables.forking import with_polars
from xpnet.data.tables.grid import SAMPLE, Row, RowGrid, is_empty, usual_width
from xpnet.data.tables.numbers import is_number
from xpnet.data.tables.options import ReadOptions, option
from xpnet.data.tables.quotes import Splitter
from xpnet.data.tables.table import place
from xpnet.errors import DataError

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
"""A table has too few letters to tell more apart: one "°C" passes for Korean."""
SEPARATORS = ",;\t|"
SAMPLE_BYTES = 1 << 15
PROSE = re.compile(rf'[^{SEPARATORS}"\n]{{24,}}')
"""Says nothing of the separator, and a long URL can keep CleverCSV's patterns busy for minutes."""
BULK_BYTES = 1 << 19
"""From this size, Polars's speed repays importing it."""
ACCOUNTING_ZERO = b" -   "
"""How Excel saves 0 in the accounting format. Only the spaces tell it from "no value"."""


def read(data: bytes, source: str, options: ReadOptions) -> RawTable:
    """Split a file into columns."""
    data, notes = decode(data, source, options.encoding)
    if b"\0" in data:
        raise not_text(source, "it holds zero bytes")
    separator = options.separator or find_separator(data, source)
    if ACCOUNTING_ZERO in data and separator in ",;\t" and not is_lenient(options.like):
        data = with_zeros(data, separator.encode())
    if len(data) >= BULK_BYTES and separator != " " and separator.isascii():
        raw = with_polars(read_large, data, separator, source, options)
    else:
        raw = read_small(data, separator, source, options)
    raw.separator = separator
    raw.notes[:0] = notes
    return raw


def with_zeros(data: bytes, separator: bytes) -> bytes:
    """Write accounting zeros as 0, unless the spaces only pad the file's columns to one width."""
    lines = data.split(b"\n", SAMPLE)[:-1]
    if len(ends := {line.rfind(separator + b" ") for line in lines}) == 1 and ends != {-1}:
        return data
    return re.sub(
        rb'(?<![^%b\r\n])("?)%b\1(?![^%b\r\n])' % (separator, ACCOUNTING_ZERO, separator),
        b"0",
        data,
    )


def read_large(data: bytes, separator: str, source: str, options: ReadOptions) -> RawTable:
    grid = grid_of(data, separator, source, options)
    if grid.width > 1:
        if raw := bulk.read(data, separator, grid):
            return raw
        # Find any fault before holding every cell in memory.
        check = grid_of(data, separator, source, options)
        for _ in check.body(check.rows):
            pass
    return read_small(data, separator, source, options)


def read_small(data: bytes, separator: str, source: str, options: ReadOptions) -> RawTable:
    rows = Splitter(data, separator, source)
    raw = RowGrid(rows, source, "line", options).read()
    if stray := [line for line in rows.stray if line not in options.skip]:
        raw.notes.append(
            f"{source}: read a quote that encloses no cell as plain text, in "
            f"{lines_named('line', stray)}."
        )
    return raw


def grid_of(data: bytes, separator: str, source: str, options: ReadOptions) -> RowGrid:
    return RowGrid(Splitter(data, separator, source), source, "line", options)


def decode(data: bytes, source: str, encoding: str | None) -> tuple[bytes, list[str]]:
    """Return a file in UTF-8 without a byte-order mark, and a note if it was not Unicode."""
    if encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff").encode(), []
        except LookupError:
            raise ValueError(f"Unknown encoding {encoding!r}. Try 'utf-8' or 'cp1252'.") from None
        except UnicodeDecodeError as error:
            where = place(source, "line", data.count(b"\n", 0, error.start) + 1)
            raise DataError(f"{where} is not {encoding} text. Name another encoding.") from None
    # Tables do not look like prose, so the library's measure of that gets nothing to judge by.
    matches = need("charset_normalizer", "data").from_bytes(
        data, 1, 1, threshold=math.inf, cp_isolation=ENCODINGS, preemptive_behaviour=False
    )
    if (match := matches.best()) is None:
        raise not_text(source, "it is in no usual encoding")
    notes = []
    if match.encoding == "cp1252" and (letter := re.search(r"[^\0-\x7f]", text := str(match))):
        near = text[max(0, letter.start() - 12) : letter.end() + 12]
        where = place(source, "line", text.count("\n", 0, letter.start()) + 1)
        notes.append(
            f"{where} is not UTF-8. As cp1252 it has {near!r}. If that is wrong, name its "
            f"encoding, as in {option('encoding', 'cp1250')}."
        )
    return data if match.encoding == "utf_8" and not match.bom else match.output(), notes


def not_text(source: str, why: str) -> DataError:
    return DataError(
        f"{source} is not a CSV, Excel or Parquet table: {why}. If it is text, name its "
        f"encoding, as in {option('encoding', 'cp1250')} or {option('encoding', 'utf_16_le')}."
    )


def find_separator(data: bytes, source: str) -> str:
    """Return the separator that CleverCSV finds in the first lines, or " " if they are aligned."""
    lines = data[:SAMPLE_BYTES].splitlines()
    whole = lines[:-1] if len(data) > SAMPLE_BYTES and len(lines) > 1 else lines
    texts = [line.decode(errors="ignore") for line in whole[:SAMPLE] if line]
    sample, candidates = "\n".join(texts), SEPARATORS
    if texts and any(all(mark in text for text in texts) for mark in ";\t|"):  # So it has no title.
        candidates = "".join(mark for mark in SEPARATORS if mark in texts[0])
    dialect = need("clevercsv", "data").Detector().detect(PROSE.sub("x", sample), candidates)
    separator: str = (dialect and dialect.delimiter) or candidates[0]
    return " " if is_aligned(sample.encode(), separator, source) else separator


def is_aligned(sample: bytes, separator: str, source: str) -> bool:
    """Tell whether runs of blanks, which no sniffer tries, cut out numbers as `separator` can't."""

    def split(separator: str) -> tuple[float, float, bool]:
        """Return the shares of even rows and of numbers, and whether the first row is even."""
        rows: list[Row] = []
        with contextlib.suppress(DataError):  # The sample may end within quotes.
            rows.extend(itertools.filterfalse(is_empty, Splitter(sample, separator, source)))
        width, count = usual_width(rows)
        if not count:
            return 0, 0, False
        cells = [cell for row in rows[-5:] if len(row.cells) == width for cell in row.cells[:50]]
        numbers = sum(is_number(cell.strip()) for cell in cells) / len(cells or " ")
        return count / len(rows), numbers, len(rows[0].cells) == width

    even, numbers, _ = split(separator)
    if numbers and even >= 0.5:
        return False
    spaced, numbers, from_top = split(" ")
    if spaced < max(even if separator == "\t" else 2 * even, 0.6):
        return False
    return numbers > 0.5 or (numbers > 0 and from_top and not even)
