"""A workbook is read as its user sees it: the visible sheet, with merged cells filled in."""

from datetime import datetime

import numpy as np
import pytest

from numerics import require
from xpnet.data import read_table
from xpnet.errors import DataError

openpyxl, xlwt = map(require, ["openpyxl", "xlwt"])


def write_xlsx(path, rows, merges):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for top, bottom, left, right in merges:
        book.active.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    book.save(path)


def write_xls(path, rows, merges):
    book = xlwt.Workbook()
    sheet = book.add_sheet("s")
    for n, row in enumerate(rows):
        for column, cell in enumerate(row):
            if cell is not None:
                sheet.write(n, column, cell)
    sheet.merged_ranges.extend(merges)
    book.save(path)


def write_ods(path, rows, merges):
    document, table, text = map(require, ["odf.opendocument", "odf.table", "odf.text"])
    book, sheet = document.OpenDocumentSpreadsheet(), table.Table(name="s")
    spans = {(a, c): (b - a + 1, d - c + 1) for a, b, c, d in merges}
    for n, row in enumerate(rows):
        sheet.addElement(line := table.TableRow())
        for column, cell in enumerate(row):
            high, wide = spans.get((n, column), (1, 1))
            kind = {} if cell is None else {"valuetype": "string"}
            new = table.TableCell(numberrowsspanned=high, numbercolumnsspanned=wide, **kind)
            if cell is not None:
                new.addElement(text.P(text=str(cell)))
            line.addElement(new)
    book.spreadsheet.addElement(sheet)
    book.save(str(path))


@pytest.fixture(params=[write_xlsx, write_xls, write_ods])
def read(request, tmp_path):
    """Read rows whose merged cells are given as top, bottom, left and right, counted from 0."""

    def read(rows, *merges, **options):
        request.param(tmp_path / "w", rows, merges)
        return read_table(tmp_path / "w", **options)

    return read


SITES = [["site", "depth", "crop"], ["north", 1, 5], [None, 2, 7], [None, 4, 6], ["south", 1, 8]]


def test_a_cell_that_is_merged_downwards_belongs_to_each_row(read):
    rows = [[None], *([None, *row] for row in [*SITES, [None, 2, None]])]
    table = read(rows, (2, 3, 1, 1), (5, 900, 1, 1), (5, 6, 3, 3))
    assert table["site"].tolist() == ["north", "north", None, "south", "south"]
    assert table["crop"].tolist() == [5, 7, 6, 8, 8]


def test_a_layout_without_conventions_leaves_merged_cells_empty(read):
    like = read(SITES).layout()
    del like["conventions"]
    assert read(SITES, (1, 3, 0, 0), like=like)["site"].tolist() == ["north", None, None, "south"]


def test_a_merged_title_is_no_header(read):
    with pytest.warns(UserWarning, match="row 1, above the table"):
        table = read([["Crops of 2024", None, None], *SITES], (0, 0, 0, 2))
    assert table.names == SITES[0]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("names", [("low", "high"), (2023, 2024)])
def test_a_heading_over_columns_joins_their_names(read, names):
    rows = [["site", "rain", None, "heat", None], [None, *names, *names]]
    rows += [["a", 1, 2, 3, 4], ["b", 5, 6, 7, 8]]
    table = read(rows, (0, 1, 0, 0), (0, 0, 1, 2), (0, 0, 3, 4))
    assert table.names == ["site", *(f"{a} {b}" for a in ("rain", "heat") for b in names)]
    assert table.lines.tolist() == [3, 4]


def test_a_wide_name_does_not_take_the_first_row_of_data(read):
    rows = [["name", None, "town"], ["Jo", "Doe", "Ayr"], ["Al", "Li", "Ely"], ["Cy", "Wu", "Rye"]]
    assert read(rows, (0, 0, 0, 1))["name"].tolist() == ["Jo", "Al", "Cy"]


def test_a_name_may_be_merged_over_a_row_of_units(read):
    with pytest.warns(UserWarning, match="row 2, which has units"):
        table = read([SITES[0], [None, "cm", "kg"], *SITES[1:]], (0, 1, 0, 0))
    assert len(table) == 4


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(tmp_path, state):
    book, path = openpyxl.Workbook(), tmp_path / "w.xlsx"
    old = book.create_sheet("Old")
    old.sheet_state = state
    for row in SITES:
        old.append(row)
    book.save(path)
    with pytest.raises(DataError, match=r"is empty.*hidden.*--sheet Old"):
        read_table(path)
    for row in SITES[:2]:
        book.active.append(row)
    book.save(path)
    assert (len(read_table(path)), len(read_table(path, sheet="Old"))) == (1, 4)


def write_rates(path, rates, form="0.0%"):
    """Save rates in column AB of the second sheet, below an empty row."""
    if path.suffix == ".ods":
        document, table = map(require, ["odf.opendocument", "odf.table"])
        book, sheet = document.OpenDocumentSpreadsheet(), table.Table(name="s")
        kind = "percentage" if form.endswith("%") else "float"
        cells = [table.TableCell(), table.TableCell(valuetype="string", stringvalue="rate")]
        cells += [table.TableCell(valuetype=kind, value=rate) for rate in rates]
        for n, cell in enumerate(cells):
            sheet.addElement(line := table.TableRow(numberrowsrepeated=1 if n else 2))
            line.addElement(table.TableCell(numbercolumnsrepeated=27))
            line.addElement(cell)
        book.spreadsheet.addElement(sheet)
        book.save(str(path))
        return path
    book = openpyxl.Workbook()
    sheet = book.create_sheet("rates")
    for row, rate in enumerate(["rate", *rates], 2):
        sheet.cell(row, 28, rate).number_format = form
    book.save(path)
    return path


@pytest.mark.parametrize(("name", "form"), [("w.xlsx", "0%"), ("w.xlsx", "0.0%"), ("w.ods", "0%")])
def test_a_cell_shown_as_a_percentage_has_that_unit(tmp_path, name, form):
    path = write_rates(tmp_path / name, [0.125, 1.5], form)
    assert read_table(path)["rate"].tolist() == [0.125, 1.5]
    with pytest.raises(DataError, match=r"column 'rate'.* has '%', where the training data had no"):
        read_table(path, like=read_table({"rate": [12.5, 30]}).layout())
    like = read_table(path).layout()
    for same in ("150%", "1.5", 1.5):
        assert read_table({"rate": [same]}, like=like)["rate"] == 1.5
    for other in ({"rate": ["12.5"]}, {"rate": [12.5]}, write_rates(path, [12.5], '0.0"%"')):
        with pytest.raises(DataError, match="Write it as a percentage"):
            read_table(other, like=like)


def test_a_layout_without_conventions_takes_a_percentage_as_it_is_held(tmp_path):
    like = read_table({"rate": [12.5, 30]}).layout()
    del like["conventions"]
    assert read_table(write_rates(tmp_path / "w.xlsx", [0.125]), like=like)["rate"] == 0.125


def test_serial_dates_count_from_1904_where_the_workbook_does(tmp_path):
    book = openpyxl.Workbook()
    book.epoch = datetime(1904, 1, 1)
    serial = (datetime(2011, 7, 5) - book.epoch).days
    for row in [("date", "paid"), (serial, datetime(2011, 7, 5)), (serial, serial)]:
        book.active.append(row)
    book.save(tmp_path / "w.xlsx")
    table = read_table(tmp_path / "w.xlsx")
    assert [*table["date"], *table["paid"]] == [np.datetime64("2011-07-05")] * 4
