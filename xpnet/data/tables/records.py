"""Leaving out the rows within a file's table that are no records: repeated headers and totals."""

import numpy as np

from xpnet.data.tables import numbers
from xpnet.data.tables.cells import Cells, Column, RawTable, cell_text, lines_named, take
from xpnet.data.tables.grid import is_value
from xpnet.data.tables.options import ReadOptions, option
from xpnet.data.tables.sums import Mask, Rows
from xpnet.data.tables.table import place
from xpnet.data.tables.totals import totals_in
from xpnet.errors import DataError


def keep_records(raw: RawTable, options: ReadOptions) -> RawTable:
    """Leave out what is no record, and name it in the table's notes."""
    leave_out(raw, repeated_headers(raw), "where the header is repeated.", options)
    totals = totals_in(raw, options)
    if totals.any():
        below = np.arange(len(totals)) > np.flatnonzero(totals)[-1]
        if below.sum() <= 10 and all(is_remark(raw, row) for row in np.flatnonzero(below).tolist()):
            leave_out(raw, below, "below the table.", options)
        what, them = ("a row", "it") if totals.sum() == 1 else ("rows", "them")
        why = f"{what} of totals. To keep {them}, pass {option('keep_totals', True)}."
        leave_out(raw, totals[: len(raw.lines)], why, options)
    return raw


def leave_out(raw: RawTable, unwanted: Mask, why: str, options: ReadOptions) -> None:
    """Drop rows. Among new rows, empty them instead, so that answers stay in line with the file."""
    if not unwanted.any():
        return
    if unwanted.all():
        raise DataError(f"{raw.source} has a header, but no rows below it.")
    rows = np.flatnonzero(~unwanted)
    if options.like:
        rows = np.arange(rows[-1] + 1)
    dropped = np.delete(raw.lines, rows).tolist()
    if emptied := raw.lines[rows[unwanted[rows]]].tolist():
        raw.emptied += emptied
        raw.notes.append(
            f"{raw.source}: emptied {lines_named(raw.unit, emptied)}, {why} Such rows only keep "
            "the others in line with the file."
        )
    if dropped:
        raw.notes.append(f"{raw.source}: left out {lines_named(raw.unit, dropped)}, {why}")
    sources = np.where(unwanted[rows], -1, rows)
    raw.columns = [take(column, sources) for column in raw.columns]  # type: ignore[arg-type]
    raw.lines = raw.lines[rows]


def cell_at(column: Column, row: int) -> str:
    if isinstance(column, Cells):
        return column.values[int(column.codes[row])]
    return cell_text(np.asarray(column)[row])


def is_remark(raw: RawTable, row: int) -> bool:
    """Tell whether a row has words in its first cell, and nothing else."""
    first, *others = (cell_at(column, row) for column in raw.columns)
    return not any(others) and not is_value(first)


def spelling(cell: str) -> str:
    """Spell a name alike in each of some joined files, any of which may have a byte-order mark."""
    name = cell.removeprefix("\ufeff").strip('"').lower()
    return cell_text(float(name)) if numbers.PLAIN["."].fullmatch(name) else name


def repeated_headers(raw: RawTable) -> Mask:
    """Find the rows that say what the header says. Refuse one that says it in another order."""
    found = np.zeros(len(raw.lines), bool)
    names = list(map(spelling, raw.names or ()))
    words = [raw.columns[n] for n, name in enumerate(names) if name and not is_value(name)]
    texts = [column for column in words if isinstance(column, Cells)]
    if not texts or len(texts) < len(words):
        return found
    if len(names) == 1 and 2 * sum(map(is_value, probes := texts[0].values[:20])) < len(probes):
        return found  # A list of words may well have the word that heads it.
    known = set(names) - {""}
    rows = np.arange(len(found))
    for column in sorted(texts, key=lambda each: len(each.values)):
        rows = rows_with(column, known, rows)
    if not len(rows):
        return found
    for row, is_lone in zip(rows.tolist(), are_lone(texts, rows, 1), strict=True):
        cells = [spelling(cell_at(column, row)) for column in raw.columns]
        found[row] = cells == names
        if is_lone and cells != names and sorted(cells) == sorted(names):
            raise DataError(
                f"{place(raw.source, raw.unit, raw.lines[row])} repeats the header in another "
                "order. Put the columns below it in the order of those above."
            )
    return found & are_lone(texts, np.flatnonzero(found), found.sum()).any()


def rows_with(column: Cells, names: set[str], rows: Rows) -> Rows:
    """Keep the rows whose cell is one of the names."""
    codes = np.unique(column.codes[rows]).tolist()
    held = [code for code in codes if spelling(column.values[code]) in names]
    return rows[np.isin(column.codes[rows], held)]


def are_lone(columns: list[Cells], rows: Rows, most: int) -> Mask:
    """Tell which rows have a cell that `most` rows at most have. Data would share all its cells."""
    counts = [np.bincount(column.codes)[column.codes[rows]] for column in columns]
    return np.asarray(np.min(counts, axis=0) <= most)
