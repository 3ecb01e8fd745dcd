"""Workbooks: which sheet is read, and what its merged cells mean."""

import io
import itertools
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from xpnet._base.extras import need
from xpnet._base.text import first_few
from xpnet.data.tables import markup
from xpnet.data.tables.cells import Percentage, RawTable, cell_text
from xpnet.data.tables.conventions import is_lenient
from xpnet.data.tables.grid import Row, RowGrid, counts_up, filled, is_empty, is_value
from xpnet.data.tables.options import ReadOptions, option
from xpnet.data.tables.table import match
from xpnet.errors import DataError
from xpnet.storage import limits


class Area(NamedTuple):
    """The rows and columns of some cells, counted from 0 at the sheet's first used ones."""

    rows: range
    columns: range


def read(content: bytes, source: str, options: ReadOptions) -> RawTable:
    """Read the chosen sheet, or else the visible one with the most cells."""
    calamine = need("python_calamine", "data")
    members = members_of(content)
    limits.check_unpacked(sum(m.file_size for m in members) or len(content), len(content), source)
    is_ods = any(member.filename == "content.xml" for member in members)
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        visible = calamine.SheetVisibleEnum.Visible
        hidden = [each.name for each in book.sheets_metadata if each.visible != visible]
        names = [name for name in book.sheet_names if name not in hidden]
        if options.sheet is not None:
            names, hidden = [chosen(book.sheet_names, options.sheet, source)], []
        sheets = [book.get_sheet_by_name(name, load_merged_cells=not is_ods) for name in names]
    except calamine.CalamineError as error:
        raise DataError(
            f"{source} is not a workbook that can be read ({error}). If it is a zip archive, "
            "unpack it."
        ) from None
    sheets = sorted((each for each in sheets if each.height), key=lambda s: -s.height * s.width)
    if not sheets:
        fix = hidden and f" To read a hidden sheet, pass {option('sheet', hidden[0])}."
        raise DataError(f"{source} is empty.{fix or ''}")
    sheet, *others = sheets
    shown = markup.Markup([], [])
    if not is_lenient(options.like):
        shown = markup.read(content, [member.filename for member in members], sheet.name, source)
        shown = shown if is_ods else shown._replace(merged=sheet.merged_cell_ranges)
    named = f"{source}, sheet {sheet.name!r}" if others or options.sheet else source
    raw = read_sheet(sheet, shown, named, options)
    raw.epoch = shown.epoch
    if others:
        raw.notes.append(
            f"{source}: read the largest {'visible ' * bool(hidden)}sheet, {sheet.name!r}. For "
            f"another, pass {option('sheet', others[0].name)}."
        )
    return raw


def members_of(workbook: bytes) -> list[zipfile.ZipInfo]:
    try:
        return zipfile.ZipFile(io.BytesIO(workbook)).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):  # An .xls file, or a damaged one.
        return []


def chosen(names: list[str], sheet: str | int, source: str) -> str:
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    if (name := match(str(sheet), names) or by_number.get(str(sheet))) is None:
        raise DataError(f"{source} has no sheet {sheet!r}, only {first_few(names)}.")
    return name


def read_sheet(sheet: Any, shown: markup.Markup, source: str, options: ReadOptions) -> RawTable:
    """Read a sheet as its user sees it."""
    (top, left), width = sheet.start, sheet.width
    cells = [[None if cell == "" else cell for cell in row] for row in sheet.to_python()]
    rows = [Row(line, row) for line, row in enumerate(cells, top + 1)]
    while rows and is_empty(rows[-1]):
        rows.pop()

    def areas(corners: list[markup.Corners]) -> Iterator[Area]:
        for (a, b), (c, d) in corners:
            if 0 <= a - top < len(rows) and 0 <= b - left < width and a <= c and b <= d:
                down = range(a - top, min(c - top + 1, len(rows)))
                yield Area(down, range(b - left, min(d - left + 1, width)))

    for row, column in (
        cell for area in areas(shown.percentages) for cell in itertools.product(*area)
    ):
        if isinstance(value := cells[row][column], int | float) and not isinstance(value, bool):
            cells[row][column] = Percentage(value)
    merges = [
        merge
        for merge in areas(shown.merged)
        if merge.rows[0] + top + 1 not in options.skip or len(merge.columns) == 1
    ]
    joined = join_headers(cells, merges) if options.header is not False else []
    grid = RowGrid((r for n, r in enumerate(rows) if n not in joined), source, "row", options)
    # Only now, as a merged name says nothing of the units below it, and an empty row stays empty.
    tall = [merge for merge in merges if merge.rows[0] + top + 1 >= grid.start]
    for merge in tall:
        first, column = merge.rows[0], merge.columns[0]
        for row in merge.rows[1:]:
            if not is_empty(rows[row]):
                cells[row][column] = cells[first][column]
    return grid.read()


def join_headers(cells: list[list[Any]], merges: list[Area]) -> list[int]:
    """Put each heading that spans columns before the names below it. Return the rows used up."""
    joined = []
    for row, (upper, lower) in enumerate(itertools.pairwise(cells[:11])):
        wide = [merge for merge in merges if merge.rows[0] == row and len(merge.columns) > 1]
        above = {column: merge.columns[0] for merge in wide for column in merge.columns}
        if len(names := filled(Row(0, upper))) <= 1 and not any(above.values()):
            continue  # A title.
        if not above or not are_names(cells[row : row + 3], set(above)):
            if 2 * len(names) > len(upper):
                break  # The header, or a row of data.
            continue
        for column, cell in enumerate(lower):
            parts = (cell_text(upper[above.get(column, column)]), cell_text(cell))
            lower[column] = " ".join(filter(None, parts)) or None
        joined.append(row)
    return joined


def are_names(rows: list[list[Any]], spanned: set[int]) -> bool:
    """Tell whether the second of three rows has the names of the columns that the first spans."""
    upper, lower, *rest = ([cell_text(cell) for cell in row] for row in rows)
    below = [lower[column] for column in sorted(spanned)]
    years = counts_up(Row(0, list(dict.fromkeys(below))))
    if not rest or sum(map(bool, below)) < 2 or (any(map(is_value, below)) and not years):
        return False
    if any(is_value(rest[0][column]) for column in spanned):
        return True
    beside = [(upper[n], lower[n]) for n in range(len(upper)) if n not in spanned]
    return bool(beside) and not any(map(all, beside))
