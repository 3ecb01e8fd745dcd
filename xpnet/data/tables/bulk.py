"""Large text files, parsed by PyArrow. It serves only those that `Grid.read` would read alike."""

import itertools
import re
from typing import Any

import numpy as np

from xpnet.data.tables.cells import Cells, Column, Raw, spell
from xpnet.data.tables.grid import Grid, says_total
from xpnet.data.tables.numbers import decimal_marks
from xpnet.data.tables.table import folded
from xpnet.extras import need

BLOCK_BYTES = 8 << 20
NULLS = ["", "NA", "N/A", "NaN", "null", "NULL", "?", " ?", " "]


def read(data: bytes, separator: str, grid: Grid) -> Raw | None:
    """Return the table, or None if it is irregular: ragged, or with line breaks in its cells."""
    if any(line >= grid.start for line in grid.options.skip):
        return None
    arrow, csv = need("pyarrow", "data"), need("pyarrow.csv", "data")
    above = itertools.islice(re.finditer(rb"\r\n?|\n", data), grid.start - 1)
    start = max((newline.end() for newline in above), default=0)
    end = len(data) - len(tail := data[-4096:]) + len(tail.rstrip(b"\r\n "))
    body = arrow.py_buffer(memoryview(data)[start:end])
    keys = [str(index) for index in range(grid.width)]
    marks = decimal_marks({spell(cell) for row in grid.sample for cell in row.cells})
    decimal = grid.options.decimal or ("," if "," in marks else ".")
    # Only cells that are numbers beyond doubt are left to PyArrow to convert.
    settled = grid.options.decimal or ("." in marks) != ("," in marks)
    plain = settled or (separator == "," and "," not in marks)

    def parse(texts: list[str], only: list[str]) -> Any:
        return csv.read_csv(
            arrow.BufferReader(body),
            csv.ReadOptions(column_names=keys, block_size=BLOCK_BYTES),
            csv.ParseOptions(
                delimiter=separator, ignore_empty_lines=False, newlines_in_values=b'"' in data
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(texts, arrow.string()),
                include_columns=only,
                null_values=NULLS,
                decimal_point=decimal,
                check_utf8=False,
            ),
        )

    trusted = ("string", "int64", "double") if plain else ("string", "int64")
    try:
        table = parse(text_columns(grid, keys), keys)
        found = dict(zip(keys, table.columns, strict=True))
        if others := [key for key in keys if str(found[key].type) not in trusted]:
            found.update(zip(others, parse(others, others).columns, strict=True))
    except arrow.ArrowInvalid:
        return None
    columns = [convert(column) for column in found.values()]
    texts = [column for column in columns if isinstance(column, Cells)]
    odd = re.compile(r'[\r\n]|^ +"')
    for values, codes in texts:
        if says_total(values[codes[-1]]) or any(map(odd.search, values)):
            return None
    columns = [
        Cells([spell(value) for value in each.values], each.codes)
        if isinstance(each, Cells)
        else each
        for each in columns
    ]
    raw = Raw(grid.source, "line", grid.names, columns, grid.start + np.arange(len(table)))
    if empty := empty_rows(raw, data, separator):
        grid.left_out(raw.lines[empty].tolist(), "where every cell is empty")
        raw.lines = np.delete(raw.lines, empty)
        raw.columns = [
            Cells(each.values, np.delete(each.codes, empty))
            if isinstance(each, Cells)
            else np.delete(each, empty)
            for each in columns
        ]
    raw.notes, raw.skippable = grid.notes, True
    raw.decimal = decimal if settled else None
    return raw


def text_columns(grid: Grid, keys: list[str]) -> list[str]:
    """Return the columns that may be asked for as text, where 007 must not become 7."""
    like = grid.options.like
    kinds = zip(like.get("names", ()), like.get("kinds", ()), strict=True)
    wanted = [*grid.options.text, *(name for name, kind in kinds if kind == "text")]
    if not wanted or grid.names is None:
        return keys if wanted else []
    names = {folded(str(name)) for name in wanted}
    pairs = zip(keys, grid.names, strict=True)
    return [key for key, name in pairs if {folded(name), str(int(key) + 1)} & names]


def convert(column: Any) -> Column:
    """Turn one of PyArrow's columns into ours."""
    if str(column.type) != "string":
        return np.asarray(column.to_numpy(), np.float64)
    encoded = column.dictionary_encode().combine_chunks()
    return Cells(encoded.dictionary.to_pylist(), encoded.indices.to_numpy())


def empty_rows(raw: Raw, data: bytes, separator: str) -> list[int]:
    """Return the rows that hold nothing but separators."""
    rows = np.arange(len(raw.lines))
    for column in raw.columns:
        if isinstance(column, Cells):
            rows = rows[np.array([not value for value in column.values])[column.codes[rows]]]
        else:
            rows = rows[np.isnan(column[rows])]
        if not rows.size:
            return []
    lines, nothing = data.splitlines(), separator.encode() + b' \t"'
    return [row for row in rows.tolist() if not lines[raw.lines[row] - 1].strip(nothing)]
