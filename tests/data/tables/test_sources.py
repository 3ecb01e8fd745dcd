"""Workbooks, Parquet files and data frames give what the same CSV file gives."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from numerics import require
from xpnet.data import read_table
from xpnet.errors import DataError

pd, pl, openpyxl = map(require, ["pandas", "polars", "openpyxl"])

COLUMNS = {
    "count": [1, None, 3],
    "share": [1.234, 2.0, None],
    "region": ["EU", "NA", None],
    "day": [datetime(2024, 2, 1), None, datetime(2024, 3, 1, 12, 30)],
    "ok": [True, False, None],
    "typed": ["1.5", "?", "2"],
}


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def parquet(path):
    pd.DataFrame(COLUMNS, index=[7, 9, 4]).to_parquet(path)
    return path


SOURCES = {
    "dict": lambda path: COLUMNS,
    "rows": lambda path: pl.DataFrame(COLUMNS).to_dicts(),
    "pandas": lambda path: pd.DataFrame(COLUMNS),
    "pandas, nullable": lambda path: pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas, arrow": lambda path: pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
    "polars": lambda path: pl.DataFrame(COLUMNS),
    "arrow": lambda path: pl.DataFrame(COLUMNS).to_arrow(),
    "parquet": parquet,
    "excel": lambda path: workbook(path, s=[list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]),
    "table": lambda path: read_table(COLUMNS),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same_columns(source, tmp_path):
    table = read_table(SOURCES[source](tmp_path / "no suffix"))
    assert table.names == list(COLUMNS)
    assert_array_equal(table["count"], [1, np.nan, 3], strict=True)
    assert_array_equal(table["share"], [1.234, 2, np.nan], strict=True)
    assert_array_equal(table["typed"], [1.5, np.nan, 2], strict=True)
    assert_array_equal(table["day"], np.array(COLUMNS["day"], "datetime64[ms]"), strict=True)
    assert table["region"].tolist() == ["EU", "NA", None]
    assert table["ok"].tolist() == ["True", "False", None]


def test_declared_categories_stay_categories():
    frame = pd.DataFrame({"a": pd.Categorical([10, 20, None])})
    for each in (frame, pl.DataFrame({"a": ["10", "20", None]}).cast(pl.Categorical)):
        assert read_table(each)["a"].tolist() == ["10", "20", None]


def test_one_row_may_be_a_dict_or_a_series():
    for row in ({"a": 1, "b": "text"}, pd.Series({"a": 1, "b": "text"})):
        table = read_table(row)
        assert (table["a"].tolist(), table["b"].tolist()) == ([1], ["text"])


def test_a_frame_is_left_as_it_was():
    frame = pd.DataFrame({"a": [1.0, -200.0]})
    assert np.isnan(read_table(frame, missing=-200)["a"][1])
    assert frame["a"].tolist() == [1, -200]


def test_the_largest_sheet_is_read_and_the_others_are_told_of(tmp_path):
    rows = [[], [None, "a", "b"], [None, 1, 2], [None, 3, 4], [None, "x", 6], [None, 7, 8]]
    path = workbook(tmp_path / "w.xlsx", About=[["c"], [5]], Data=rows)
    with pytest.raises(DataError, match="sheet 'Data', row 5, column 'a': 'x'"):
        read_table(path)
    with pytest.warns(UserWarning, match="--sheet About"):
        assert read_table(path, skip=5)["a"].tolist() == [1, 3, 7]
    assert read_table(path, sheet="about")["c"] == read_table(path, sheet=2)["c"] == 5
    with pytest.raises(DataError, match=r"no sheet 'x'.*'Data'"):
        read_table(path, sheet="x")


def test_a_number_in_a_sheet_is_never_taken_for_thousands(tmp_path):
    rows = [["a", "b"], [1.234, "0,5"], ["NA", "1,5"]]
    assert read_table(workbook(tmp_path / "w.xlsx", s=rows))["a"][0] == 1.234


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "2 rows in column 'a', but 1 in 'b'"),
        ({"a": []}, "no rows"),
        ([1, 2], "not this list"),
        ({"a": np.ones((2, 2))}, "holds arrays"),
        ({"a": [1, 2, 3, "x"]}, "row 4, column 'a': 'x'"),
        (".", "is a folder"),
    ],
)
def test_what_is_no_table_is_refused(data, message):
    with pytest.raises(DataError, match=message):
        read_table(data)


def test_a_misspelt_file_is_offered(tmp_path):
    (tmp_path / "wine.csv").touch()
    with pytest.raises(FileNotFoundError, match=r"Did you mean 'wine\.csv'"):
        read_table(tmp_path / "wines.csv")


def test_long_integers_keep_every_digit():
    ids = [2**53 + 1, None]
    frames = [pd.DataFrame({"a": pd.array(ids, "Int64")}), pl.DataFrame({"a": ids})]
    for data in ({"a": ids}, {"a": np.array(ids[:1])}, *frames, frames[1].to_arrow()):
        assert read_table(data)["a"][0] == "9007199254740993"


def test_older_and_open_workbooks_read_alike(tmp_path):
    rows = [["n", "code", "day"], [1.5, "007", datetime(2024, 2, 1, 12, 30)], [2, "120", None]]
    require("odf")
    pd.DataFrame(rows[1:], columns=rows[0]).to_excel(tmp_path / "w.ods", index=False)
    xlwt = require("xlwt")
    book = xlwt.Workbook()
    sheet, dated = book.add_sheet("s"), xlwt.easyxf(num_format_str="YYYY-MM-DD hh:mm")
    for (row, column), cell in np.ndenumerate(np.array(rows, object)):
        sheet.write(row, column, cell, *[dated] * isinstance(cell, datetime))
    book.save(tmp_path / "w.xls")
    for name in ("w.ods", "w.xls"):
        table = read_table(tmp_path / name)
        assert (table["n"].tolist(), table["code"].tolist()) == ([1.5, 2], ["007", "120"])
        assert table["day"].tolist() == [rows[1][2], None]


def test_durations_are_seconds_whatever_holds_them():
    spans = [timedelta(minutes=16, milliseconds=125), None]
    frame = pd.DataFrame({"a": spans})
    for data in ({"a": spans}, frame, frame.astype(object), pl.DataFrame({"a": spans})):
        assert_array_equal(read_table(data)["a"], [960.125, np.nan])
    assert read_table(frame.iloc[0])["a"].tolist() == [960.125]
