"""Numbers, dates and text as people spell them, and the cells that could mean two things."""

from datetime import datetime

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from xpnet.errors import DataError


@pytest.fixture
def column(read):
    def column(cells, separator=",", **options):
        rows = [f'"{cell}"{separator}{n}' for n, cell in enumerate(cells)]
        return read("\n".join([f"a{separator}b", *rows]), **options)["a"]

    return column


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "2,000", "12,34,567"], [1234.5, 2000, 1234567]),
        (["1.234,5", "2.000", "0,5"], [1234.5, 2000, 0.5]),
        (["1 234,5", "1\N{NARROW NO-BREAK SPACE}000", "1'500"], [1234.5, 1000, 1500]),
        (["(7)", "7-", "\N{MINUS SIGN}7", "+7"], [-7, -7, -7, 7]),
        (["$1,200.50", "-$3", "4"], [1200.5, -3, 4]),
        (["$1,234", "$5"], [1234, 5]),
        (["01", "02", "12"], [1, 2, 12]),
        (["12%", "50 %", "0"], [0.12, 0.5, 0]),
        (["3504.", ".5", "1E-3", "007", "-inf"], [3504, 0.5, 0.001, 7, -np.inf]),
        (["1", "n/a", "?", "#DIV/0!", "-", ""], [1, *[np.nan] * 5]),
        ([f"{n}.5 kg" for n in range(12)], np.arange(12) + 0.5),
    ],
)
def test_numbers(column, cells, expected):
    assert_array_equal(column(cells), np.array(expected, float), strict=True)


@pytest.mark.parametrize(
    "cells",
    [
        ["0", "1", "2", "3+"] * 5,
        ["t", "f", "y", "n"],
        ["Yes", "No"],
        ["1.2.10", "1.3.11"],
        ["18:30", "19:00"],
        ["02134", "10001", "00501"],
        [*["10001"] * 120, "02134"],
        [*["1"] * 120, "9007199254740993"],
        ["-12345678901234567890", "5"],
        ["1st", "2nd", "3rd"],
        [*map(str, range(1000, 1030)), *(f"PC {n}" for n in range(10))],
    ],
    ids=lambda cells: cells[-1],
)
def test_codes_stay_as_they_are_written(column, cells):
    assert column(cells).tolist() == cells


def test_booleans_have_one_spelling(column):
    assert column(["TRUE", "false", "", "True"]).tolist() == ["True", "False", None, "True"]


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1,234", "\t"), ("1.234", ";")])
def test_a_mark_that_may_be_for_thousands_is_asked_about(column, cell, separator):
    with pytest.raises(DataError, match=rf"line 3, column 'a': '{cell}' may have.*--decimal"):
        column(["5", cell], separator)
    assert column(["5", cell], separator, decimal=cell[1])[1] == 1.234
    assert column(["5", cell], separator, decimal=".,".replace(cell[1], ""))[1] == 1234


def test_one_column_settles_the_marks_of_another(read):
    assert read("a;b\n1.234;0,5\n")["a"] == 1234
    assert read("a;b\n1.234;0.5\n")["a"] == 1.234
    assert read("a;b\n" + "1.234;1\n" * 150 + "1.234;0,5\n")["a"][0] == 1234


@pytest.mark.parametrize("cells", [["1.5", "2,5"], ["$1", "€2"], ["5%", "12"]])
def test_a_column_that_mixes_marks_or_units_is_refused(column, cells):
    with pytest.raises(DataError, match="line 3, column 'a'"):
        column(cells)


def test_a_word_among_numbers_is_settled_by_either_option(column):
    cells = [*map(str, range(20)), *["unknown"] * 30]
    with pytest.raises(DataError, match=r"line 22, column 'a': 'unknown'.*--text a"):
        column(cells)
    assert np.isnan(column(cells, missing="unknown")).sum() == 30
    assert column(cells, text="a").tolist() == cells


def test_a_missing_number_matches_in_any_spelling(column):
    assert_array_equal(column(["-200", "-200,0", "2,5"], ";", missing=-200), [np.nan, np.nan, 2.5])


def test_a_column_read_as_text_keeps_its_zeros(column):
    assert column(["007", "010"], text=1).tolist() == ["007", "010"]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-03-25", "2024-03-25"),
        ("2024/3/25", "2024-03-25"),
        ("25/03/2024", "2024-03-25"),
        ("3/25/24", "2024-03-25"),
        ("01.03.2024", "2024-03-01"),
        ("25 March 2024", "2024-03-25"),
        ("25-MAR-99", "1999-03-25"),
        ("Monday, March 25, 2024", "2024-03-25"),
        ("Mon, 25 Mar 2024 10:00:00 GMT", "2024-03-25T10:00"),
        ("25th March 2024", "2024-03-25"),
        ("03.25.2024", "2024-03-25"),
        ("2024-03", "2024-03-01"),
        ("March 2024", "2024-03-01"),
        ("Mar 1st, 2024", "2024-03-01"),
        ("3/25/2024 12:05 AM", "2024-03-25T00:05"),
        ("2024-03-25 1:05:07.25 pm", "2024-03-25T13:05:07.250"),
        ("2024-03-25T01:00:00+05:30", "2024-03-25T01:00"),
    ],
)
def test_dates(column, cell, expected):
    assert_array_equal(column([cell, "NA"]), np.array([expected, "NaT"], "datetime64[ms]"))


def test_the_order_of_day_and_month_is_never_guessed(column):
    with pytest.raises(DataError, match=r"line 3, column 'a': '01/02/2024'.*--dayfirst"):
        column(["01/01/2024", "01/02/2024"])
    assert column(["01/02/2024"], dayfirst=True) == np.datetime64("2024-02-01")
    assert column(["01/02/2024"], dayfirst=False) == np.datetime64("2024-01-02")
    assert column(["01/02/2024", "13/02/2024"])[0] == np.datetime64("2024-02-01")
    with pytest.raises(DataError, match=r"line 3.*'02/13/2024' cannot have its day first"):
        column(["13/02/2024", "02/13/2024"])


def test_a_day_that_does_not_exist_is_refused(column):
    with pytest.raises(DataError, match=r"line 4, column 'a': '2023-02-30' is not a date"):
        column(["2023-02-27", "2023-02-28", "2023-02-30"])


def test_codes_can_be_read_as_amounts_and_may_have_gaps(read):
    text = "a,b\n007,1\nNA,2\n120,3\n"
    table = read(text)
    assert table["a"].tolist() == ["007", None, "120"]
    assert len(table.notes) == 1 and "--numeric a" in table.notes[0]
    assert_array_equal(read(text, numeric="a")["a"], [7, np.nan, 120])
    with pytest.raises(ValueError, match="both text and numeric"):
        read(text, numeric="a", text=1)


def test_euros_with_a_point_and_three_digits_are_asked_about(column):
    with pytest.raises(DataError, match=r"'€1\.234' may have"):
        column(["€1.234", "€5"])


def test_a_power_is_not_run_into_its_base(column):
    with pytest.raises(DataError, match="'10²' is not a number"):
        column(["1", "2", "10²"])


def test_a_late_cell_settles_the_marks_of_a_large_file_too(read):
    assert read("a,b\n" + "1,2\n" * 120 + '"1,234",2.5\n')["a"][-1] == 1234


def test_a_stated_order_holds_for_dates_with_points(column):
    assert column(["03.04.2024"], dayfirst=False) == np.datetime64("2024-03-04")


def test_a_short_year_that_may_come_first_is_asked_about(column):
    cells = ["24-01-15", "24-02-16", "24-03-17"]
    with pytest.raises(DataError, match="'24-01-15' may have its year first"):
        column(cells)
    assert column(cells, dayfirst=True)[0] == np.datetime64("2015-01-24")
    assert column(["15-01-24", "16-01-24"])[0] == np.datetime64("2024-01-15")


@pytest.mark.parametrize("cell", ["2024-02-29", "2024-03-25 10:05", "1969-03-25T10:05:07.1239Z"])
def test_iso_dates_read_alike_alone_and_among_other_spellings(column, cell):
    expected = np.datetime64(datetime.fromisoformat(cell).replace(tzinfo=None), "ms")
    assert column([cell, ""])[0] == column([cell, "1 May 2020"])[0] == expected
