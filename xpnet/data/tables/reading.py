"""`read_table`: from a file or a data frame to named, typed columns."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from xpnet._base.arguments import suggestion
from xpnet._base.text import first_few
from xpnet._base.tracebacks import entry_point, warn
from xpnet.data.tables.cells import Cells, Column, RawTable, cell_text
from xpnet.data.tables.kinds import Converter
from xpnet.data.tables.options import ReadOptions, option
from xpnet.data.tables.sources import open_table
from xpnet.data.tables.table import Kind, Layout, Table, normalized_name, numbered
from xpnet.errors import DataError


@entry_point
def read_table(
    data: Any,
    *,
    missing: str | float | Iterable[str | float] | None = (),
    text: str | int | Iterable[str | int] = (),
    numeric: str | int | Iterable[str | int] = (),
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    skip: int | Iterable[int] = (),
    like: Layout | None = None,
) -> Table:
    """Read a table of numbers, dates and text. Whatever is left at None is worked out.

    Where the data can be read in two ways, a `DataError` names the cell and the option that
    settles it. Every row that is left out is named in a warning, and in `Table.notes`.

    Args:
        data: The path of a CSV, TSV, Excel or Parquet file, gzipped or not; a pandas, Polars or
            PyArrow table; a dict of columns; one row or a list of rows as dicts; or a matrix.
        missing: Values that mean "no value", such as -200. Empty cells always do, and so do
            "NA", "?" and the like among numbers and dates.
        text: Columns to read as categories whatever they hold, by name or position from 1.
        numeric: Columns to read as numbers, though they look like codes, as 007 does.
        header: Whether the first row holds the names of the columns.
        separator: What stands between cells. " " means any run of spaces and tabs.
        decimal: "." or ",".
        dayfirst: Whether 01/02/2024 is in February.
        encoding: The name of a text encoding, such as "cp1250".
        sheet: A workbook's sheet, by name or position from 1. By default, the largest.
        skip: Lines of a file or rows of a sheet to leave out, counted from 1.
        like: `Table.layout()` of a model's training data. Columns are matched to it by name, or by
            position if there is no header, and are read as the same kinds.

    Returns:
        A `Table`, which has a NumPy array for each column.

    Examples:
        >>> table = xpnet.data.read_table({"town": ["Ayr", "Ely"], "price": ["$1,200", "NA"]})
        >>> table.kinds
        {'town': 'text', 'price': 'number'}
        >>> table["price"].tolist()
        [1200.0, nan]
    """
    given: Any = (missing, text, numeric, header, separator, decimal, dayfirst, encoding, sheet)
    options = ReadOptions(*given, skip=skip, like=like or {})  # type: ignore[misc, arg-type]
    raw = open_table(data, options)
    columns = named(raw, options.like)
    lookup = Table(dict.fromkeys(columns, np.empty(0)), raw.source, raw.lines)
    stated: dict[str, Kind] = {lookup.find(column): "text" for column in options.text}
    for name in map(lookup.find, options.numeric):
        if stated.setdefault(name, "number") != "number":
            raise ValueError(f"{name!r} cannot be both text and numeric.")
    if like:
        trained = dict(zip(like["names"], like["kinds"], strict=True))
        for name, kind in stated.items():
            if trained.get(name) not in (None, kind):
                what = "text" if kind == "text" else "numeric"
                raise ValueError(f"{name!r} was not {what} in training, so it cannot be now.")
        stated = {name: trained.get(name) or unused(columns[name]) for name in columns}
    else:
        declared = {id(raw.columns[index]) for index in raw.text}
        texts = [name for name, column in columns.items() if id(column) in declared]
        stated |= {name: "text" for name in texts if name not in stated}
    converter = Converter(raw, options)
    columns |= {
        n: converter.convert_iso_dates(columns[n])
        for n in columns
        if stated.get(n, "date") == "date"
    }
    kinds = {name: stated.get(name) or converter.kind(name, columns[name]) for name in columns}
    converter.infer_formats(columns, kinds)
    values = {n: converter.read(n, columns[n], kinds[n], guessed=not like) for n in columns}
    before = data.spelling if isinstance(data, Table) else {}
    spelling = {
        "missing": list(dict.fromkeys([*before.get("missing", ()), *options.missing])),
        "decimal": before.get("decimal", converter.decimal),
        "dayfirst": before.get("dayfirst", converter.dayfirst),
        "units": before.get("units", converter.units),
        "widths": before.get("widths", converter.widths),
    }
    for note in raw.notes:
        warn(note)
    notes = (*(data.notes if isinstance(data, Table) else ()), *raw.notes)
    if not like and not isinstance(data, Table):
        words = {name: columns[name] for name in kinds if kinds[name] == "text"}
        words = {name: each for name, each in words.items() if name not in converter.codes}
        notes += tuple(hints(raw, options, words, converter.codes))
    has_header = raw.names is not None and (data.header if isinstance(data, Table) else True)
    has_header |= bool(like and like["header"])
    padded = converter.padded | (data.padded if isinstance(data, Table) else set())
    numbers = frozenset(name for name in padded if kinds.get(name) == "number")
    return Table(values, raw.source, raw.lines, raw.unit, has_header, notes, spelling, numbers)


def hints(
    raw: RawTable, options: ReadOptions, texts: dict[str, Column], codes: list[str]
) -> Iterator[str]:
    """Tell of choices that lose nothing, but that the user may want to make otherwise."""
    if raw.names is None and raw.skippable and options.header is None:
        yield (
            f"{raw.source} has no header, so its columns are numbered from 1. If its first row "
            f"is one, pass {option('header', True)}."
        )
    if codes:
        yield (
            f"Leading zeros or very long numbers are kept as text in {first_few(codes, 5)}. For "
            f"amounts, pass {option('numeric', codes[0])}."
        )
    for mark in ("NA", "N/A", "NaN", "NULL", "?"):
        names = [n for n, each in texts.items() if isinstance(each, Cells) and mark in each.values]
        if names and mark not in options.missing:
            yield (
                f"{mark!r} is read as text in {first_few(names, 5)}. If it means that the value is "
                f"missing, pass {option('missing', mark)}."
            )


def unused(column: Column) -> Kind:
    """Return a kind that a column can be read as without fail."""
    if isinstance(column, Cells):
        return "text"
    return "date" if column.dtype.kind == "M" else "number"


def is_empty(column: Column) -> bool:
    return not any(column.values) if isinstance(column, Cells) else bool(np.isnan(column).all())


def named(raw: RawTable, like: Layout) -> dict[str, Column]:
    """Give each column a name of its own: as in `like`, where there is one that matches."""
    columns = list(raw.columns)
    if raw.names is None:
        count = len(like["names"]) if like else 1
        while len(columns) > count and is_empty(columns[-1]):
            columns.pop()
        return dict(zip(by_position(raw, len(columns), like), columns, strict=True))
    found: dict[str, Column] = {}
    for position, (given, column) in enumerate(zip(raw.names, columns, strict=True), 1):
        name = " ".join(cell_text(given).split()) if "\n" in given else cell_text(given)
        if not name and is_empty(column):
            continue
        name = first = name or f"column {position}"
        while name in found:
            name = f"{name} ({position})"
        if name != first:
            raw.notes.append(f"{raw.source} has {first!r} twice. The second is now {name!r}.")
        found[name] = column
    return by_name(raw, found, like) if like else found


def by_position(raw: RawTable, count: int, like: Layout) -> list[str]:
    """Name the columns of a table that has no header."""
    if not like:
        return numbered(count)
    every = list(like["names"])
    inputs = [name for name in every if name != like["target"]]
    if count not in (len(every), len(inputs)):
        raise DataError(
            f"{raw.source} has no header and {count} columns, but the model needs {len(inputs)}"
            f"{', or one more with the target' * (inputs != every)}: {first_few(inputs)}."
        )
    if like["header"] and raw.skippable:
        raw.notes.append(f"{raw.source} has no header, so its columns are matched by position.")
    return every if count == len(every) else inputs


def by_name(raw: RawTable, found: dict[str, Column], like: Layout) -> dict[str, Column]:
    """Spell names as in `like` if they differ only in case or spacing. Refuse absent columns."""
    absent = {normalized_name(name): name for name in like["names"] if name not in found}
    spellings, known = Counter(map(normalized_name, found)), set(like["names"])
    renamed = {
        absent.get(normalized_name(name), name)
        if name not in known and spellings[normalized_name(name)] == 1
        else name: column
        for name, column in found.items()
    }
    pairs = zip(like["names"], like["kinds"], strict=True)
    lacking = [n for n, kind in pairs if kind and n not in renamed and n != like["target"]]
    if lacking and not like["header"] and known.isdisjoint(renamed):
        raw.notes.append(f"The training data had no header, so {raw.source} is read by position.")
        return dict(zip(by_position(raw, len(found), like), found.values(), strict=True))
    if lacking:
        raise DataError(
            f"{raw.source} lacks the column{'s' * (len(lacking) > 1)} {first_few(lacking)}, "
            f"which the model needs.{suggestion(lacking[0], set(renamed) - known)} It has "
            f"{first_few(found)}."
        )
    return renamed
