"""`read_table`: from a file or a data frame to named, typed columns."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from xpnet._base.arguments import suggestion
from xpnet._base.text import first_few
from xpnet._base.tracebacks import entry_point, warn
from xpnet.data.tables.cells import Cells, Column, RawTable, cell_text
from xpnet.data.tables.column import RawColumn
from xpnet.data.tables.conventions import Conventions, conventions_of
from xpnet.data.tables.kinds import kind_as_it_is, kind_of
from xpnet.data.tables.numbers import are_padded
from xpnet.data.tables.options import ReadOptions, option
from xpnet.data.tables.sources import open_table
from xpnet.data.tables.table import Kind, Layout, Table, normalized_name, numbered
from xpnet.data.tables.values import BOOLEANS, read_columns, serial_dates
from xpnet.data.tables.zones import Zoned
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
    keep_totals: bool = False,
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
        keep_totals: Keep a file's rows that are the sums of other rows.
        like: `Table.layout()` of a model's training data. Columns are matched to it by name, or by
            position if there is no header, and are read as the same kinds and by the same
            conventions. A cell that could then mean two things is refused.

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
    options = ReadOptions(*given, skip=skip, keep_totals=keep_totals, like=like or {})  # type: ignore[misc, arg-type]
    raw = open_table(data, options)
    source = data if isinstance(data, Table) else None
    positions = named(raw, options.like)
    trained = dict(zip(like["names"], like["kinds"], strict=True)) if like else {}
    columns = {
        name: RawColumn(
            name, n, raw, options, conventions_of(options.like, name) if trained.get(name) else None
        )
        for name, n in positions.items()
    }
    stated = stated_kinds(raw, columns, options, trained)
    kinds = {name: stated.get(name) or kind_of(column) for name, column in columns.items()}
    values: dict[str, Any] = {}
    conventions = {}
    for name, (found, settled) in read_columns(columns, kinds).items():
        column = columns[name]
        guessed = name not in stated and kinds[name] == "number" and not (source or settled.unit)
        if guessed and (moments := serial_dates(column, np.asarray(found))) is not None:
            found, settled = moments, Conventions()
        if source and source.kinds.get(name) == kinds[name]:
            settled = source.conventions.get(name, settled)
        values[name], conventions[name] = found, column.trained or settled
    for note in raw.notes:
        warn(note)
    notes = [*(source.notes if source else ()), *raw.notes]
    if not like and not source:
        texts = {name: conventions[name] for name in kinds if kinds[name] == "text"}
        codes = [name for name, each in texts.items() if each.width and name not in stated]
        words = (
            name for name, each in texts.items() if not each.width and each.booleans != BOOLEANS
        )
        notes += hints(raw, options, {name: columns[name].cells for name in words}, codes)
        notes += (note for column in columns.values() for note in column.notes)
    padded = {n for n, each in columns.items() if kinds[n] == "number" and is_padded(each, source)}
    zoned = {name: times for name, times in values.items() if isinstance(times, Zoned)}
    return Table(
        values | {name: times.clocks for name, times in zoned.items()},
        raw.source,
        raw.lines,
        raw.unit,
        header=bool(like and like["header"])
        or (source.header if source else raw.names is not None),
        notes=tuple(notes),
        missing=tuple(dict.fromkeys([*(source.missing if source else ()), *options.missing])),
        padded=frozenset(padded),
        conventions=conventions,
        zoned=zoned,
        keep_totals=options.keep_totals or bool(source and source.keep_totals),
        emptied=source.emptied if source else tuple(raw.emptied),
    )


def stated_kinds(
    raw: RawTable,
    columns: Mapping[str, RawColumn],
    options: ReadOptions,
    trained: Mapping[str, Kind | None],
) -> dict[str, Kind]:
    """Return the kinds that the caller, the training data or the source has settled."""
    lookup = Table(dict.fromkeys(columns, np.empty(0)), raw.source, raw.lines)
    stated: dict[str, Kind] = {lookup.find(column): "text" for column in options.text}
    for name in map(lookup.find, options.numeric):
        if stated.setdefault(name, "number") != "number":
            raise ValueError(f"{name!r} cannot be both text and numeric.")
    for name, kind in stated.items():
        if trained.get(name) not in (None, kind):
            what = "text" if kind == "text" else "numeric"
            raise ValueError(f"{name!r} was not {what} in training, so it cannot be now.")
    if trained:
        return {n: trained.get(n) or kind_as_it_is(column.data) for n, column in columns.items()}
    texts = set(raw.text)
    declared: dict[str, Kind] = {n: "text" for n, each in columns.items() if each.position in texts}
    return declared | stated


def is_padded(column: RawColumn, source: Table | None) -> bool:
    """Tell whether a column's numbers were written with two digits, as 01."""
    if source:
        return column.name in source.padded
    return isinstance(column.data, Cells) and are_padded(column.present)


def hints(
    raw: RawTable, options: ReadOptions, texts: Mapping[str, Cells], codes: list[str]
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
        names = [name for name, cells in texts.items() if mark in cells.values]
        if names and mark not in options.missing:
            yield (
                f"{mark!r} is read as text in {first_few(names, 5)}. If it means that the value is "
                f"missing, pass {option('missing', mark)}."
            )


def is_empty(column: Column) -> bool:
    if isinstance(column, Cells):
        return not any(column.values)
    return bool(np.isnan(column.clocks if isinstance(column, Zoned) else column).all())


def named(raw: RawTable, like: Layout) -> dict[str, int]:
    """Give each column's position a name of its own: as in `like`, where one matches."""
    if raw.names is None:
        count = len(raw.columns)
        while count > (len(like["names"]) if like else 1) and is_empty(raw.columns[count - 1]):
            count -= 1
        return dict(zip(by_position(raw, count, like), range(count), strict=True))
    found: dict[str, int] = {}
    for position, (given, column) in enumerate(zip(raw.names, raw.columns, strict=True), 1):
        name = " ".join(cell_text(given).split()) if "\n" in given else cell_text(given)
        if not name and is_empty(column):
            continue
        name = first = name or f"column {position}"
        while name in found:
            name = f"{name} ({position})"
        if name != first:
            raw.notes.append(f"{raw.source} has {first!r} twice. The second is now {name!r}.")
        found[name] = position - 1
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


def by_name(raw: RawTable, found: dict[str, int], like: Layout) -> dict[str, int]:
    """Spell names as in `like` if they differ only in case or spacing. Refuse absent columns."""
    absent = {normalized_name(name): name for name in like["names"] if name not in found}
    spellings, known = Counter(map(normalized_name, found)), set(like["names"])
    renamed = {
        absent.get(normalized_name(name), name)
        if name not in known and spellings[normalized_name(name)] == 1
        else name: position
        for name, position in found.items()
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
