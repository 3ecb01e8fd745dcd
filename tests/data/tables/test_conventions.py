"""Training rows settle how a column is written. New rows are read by that, or refused by name."""

import json
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from xpnet.data import TableEncoder, read_table
from xpnet.data.tables import dates
from xpnet.errors import DataError

REFUSED = None


@pytest.fixture(autouse=True)
def in_2025(monkeypatch):
    monkeypatch.setattr(dates, "today", lambda: date(2025, 6, 15))


@pytest.fixture
def table(read):
    """Read one column, from a file with this separator, or from a dict if there is none."""

    def table(cells, separator=",", name="a", **options):
        if separator is None:
            return read_table({name: cells}, **options)
        rows = [f'"{cell}"{separator}x' for cell in cells]
        text = "\n".join([f"{name}{separator}b", *rows])
        return read(text, separator=separator, header=True, **options).drop("b")

    return table


@pytest.fixture
def check(table):
    """Check new cells after training on others, through the JSON that a model's file holds."""

    def check(training, new, expected, separators=(",", ","), name="a"):
        like = json.loads(json.dumps(table(training, separators[0], name).layout()))
        if expected is REFUSED:
            with pytest.raises(DataError, match=rf"(line|row) \d, column '{name}': '"):
                table(new, separators[1], name, like=like)
        else:
            found = table(new, separators[1], name, like=like)[name]
            assert_array_equal(found, np.array(expected, found.dtype))

    return check


@pytest.mark.parametrize("separator", ["\t", ";", "|", ",", None])
@pytest.mark.parametrize("cells", [["950", "1.200", "12.400"], ["R$ 1.200"], ["1.200 €"]])
def test_points_that_look_like_thousands_are_never_taken_for_decimals(table, cells, separator):
    with pytest.raises(DataError, match=r"column 'a': '.*1\.200.*' may have.*--decimal ','"):
        table(cells, separator)
    assert 1200 in table(cells, separator, decimal=",")["a"]


def test_three_decimals_are_read_as_such_only_between_commas_or_beside_a_clear_cell(table, read):
    assert table(["1.200", "12.400"])["a"].tolist() == [1.2, 12.4]
    with pytest.raises(DataError, match=r"'1\.200' may have"):
        table(["1.200", "12.400"], "\t")
    assert table(["1.200", "0.400"], "\t")["a"][0] == 1.2
    assert table(["1.200", "1.300.000"], "\t")["a"][0] == 1200
    assert read("a\tb\n1.200\t0,5\n")["a"] == 1200


@pytest.mark.parametrize(
    ("training", "new", "separators", "expected"),
    [
        (["1.200,50"], ["1.200"], ";;", [1200]),
        (["1.200,50"], ["1.200"], (";", None), [1200]),
        (["1.200,50"], ["1,200"], (";", "\t"), [1.2]),
        (["1.200,50"], [1.234], (";", None), [1.234]),
        (["1.200,50"], ["2.5"], ";,", [2.5]),
        (["1.200,50"], ["1.200"], ";,", REFUSED),
        (["1.200,50"], ["1.200", "2.5"], ";;", REFUSED),
        (["1500.5"], ["1,500"], ",,", [1500]),
        (["1500.5"], ["1.500"], ";;", [1.5]),
        (["1500.5"], ["1.500"], ",;", REFUSED),
        (["1500.5"], ["1.500", "950"], ",\t", REFUSED),
        (["1500.5"], ["2,5"], ",;", [2.5]),
        (["950"], ["1.200"], (";", None), REFUSED),
        (["950"], ["1.200"], (",", None), [1.2]),
    ],
)
def test_new_numbers_keep_the_decimal_mark(check, training, new, separators, expected):
    check(training, new, expected, separators)


def test_each_column_keeps_its_own_mark_and_order_of_dates(read):
    like = read("a;b;c;d\n0,5;0.5;13/01/2024;01/13/2024\n").layout()
    new = read("a;b;c;d\n1.200;1.200;01/02/2024;01/02/2024\n", like=like)
    assert (new["a"], new["b"]) == (1200, 1.2)
    assert (new["c"], new["d"]) == (np.datetime64("2024-02-01"), np.datetime64("2024-01-02"))


def test_another_mark_in_one_column_puts_the_others_in_doubt(read):
    like = read("a\tb\n0.5\t0.5\n").layout()
    with pytest.raises(DataError, match=r"column 'a': '1\.200'.*unlike the training data"):
        read("a\tb\n1.200\t0,5\n", like=like)
    assert read("a\tb\n1.200\t0,5\n", like=like, decimal=",")["a"] == 1200


@pytest.mark.parametrize(
    ("training", "new", "separator", "expected"),
    [
        (["12.5", "30"], ["12.5%"], ",", REFUSED),
        (["12.5", "30"], ["12.5%"], None, REFUSED),
        (["0.1", "0.9"], ["12.5%"], ",", [0.125]),
        (["0.1", "0.9"], ["0.5%"], ",", REFUSED),
        (["10%", "30%"], ["12.5 %"], ",", [0.125]),
        (["10%", "30%"], ["12.5"], ",", REFUSED),
        (["10%", "30%"], ["0.5"], ",", REFUSED),
        (["10%", "30%"], ["0"], ",", [0]),
        (["10%", "30%"], [0.125], None, [0.125]),
        (["10%", "30%"], [12.5], None, REFUSED),
        (["0.2%", "0.9%"], [0.5], None, REFUSED),
        (["$5"], ["7"], ",", [7]),
        (["5"], ["$7"], ",", [7]),
        (["$5"], ["€7"], ",", REFUSED),
        (["5"], ["7 kg"], ",", REFUSED),
    ],
)
def test_new_numbers_keep_the_unit(check, training, new, separator, expected):
    check(training, new, expected, (",", separator))


def test_a_table_that_was_read_alone_is_checked_against_the_training_data(table):
    encoder = TableEncoder.fit(table(["12.5", "30"]))
    with pytest.raises(DataError, match=r"line 2, column 'a'.*has '%'"):
        encoder.numbers(table(["12.5%"]))
    assert TableEncoder.fit(table(["10%", "20%"])).numbers(table(["150%"])) == 1.5


@pytest.mark.parametrize(
    "cells",
    [
        [" $1,200.50 ", " $(3.00)", " $-   "],
        [" $   1,200.50 ", " $       (3.00)", " $          -   "],
        ["£1,200.50", "(£3.00)", "£0.00"],
        [" 1.200,50 € ", "-3,00 € ", " -   € "],
        [" R$ 1.200,50 ", "-R$ 3,00 ", " R$ -   "],
        [" CHF 1'200.50 ", " CHF -3.00 ", " CHF -   "],
        ["1 200,50 zł", "(3,00) zł", "-   zł"],
    ],
    ids=lambda cells: cells[0],
)
def test_the_accounting_format(table, cells):
    assert table(cells)["a"].tolist() == [1200.5, -3, 0]


@pytest.mark.parametrize("separator", ",;\t")
def test_the_accounting_formats_dash_is_zero_without_a_currency_too(read, separator):
    text = 'a,b,c\r\n -   , 17.50 ," -   "\r\n (3.00),-, -   \r\n 5.00 , -   , 2.00 \r\n'
    table = read(text.replace(",", separator))
    assert_array_equal([table[name] for name in "abc"], [[0, -3, 5], [17.5, np.nan, 0], [0, 0, 2]])
    like = table.layout()
    del like["conventions"]
    assert np.isnan(read(text.replace(",", separator), like=like)["a"][0])


def test_a_dash_that_is_padded_to_its_columns_width_is_missing(read):
    assert_array_equal(read("n, mass, y\n1, 12.5, 7\n2, -   , 9\n")["mass"], [12.5, np.nan])


def test_a_code_that_starts_like_a_currency_is_text(table):
    cells = [f"EUR{n}" for n in range(20)]
    assert table(cells)["a"].tolist() == cells


@pytest.mark.parametrize("value", [Decimal("1.250"), 1.25, np.float32(1.25)])
def test_a_typed_number_is_not_parsed_with_the_marks_of_text(value):
    data = {"a": [value, "NA"], "b": ["1,5", value], "c": [value, "1.250,5"]}
    for options in (
        {},
        {"decimal": ","},
        {"like": read_table(dict.fromkeys("abc", "0,5")).layout()},
    ):
        found = read_table(data, **options)
        assert (found["a"][0], found["b"][1], found["c"][0]) == (1.25, 1.25, 1.25)


def test_a_number_and_the_same_digits_as_text_are_told_apart():
    assert read_table({"a": [Decimal("1.250"), "1.250", "0,5"]})["a"].tolist() == [1.25, 1250, 0.5]


def test_a_missing_number_is_not_parsed_with_the_marks_of_text(table):
    assert_array_equal(
        table(["-9,999", "-9999", "0,5"], ";", missing=-9.999)["a"], [np.nan, -9999, 0.5]
    )
    assert np.isnan(table(np.float32([-9.9, 1]), None, missing=-9.9)["a"][0])


@pytest.mark.parametrize(
    "values",
    [[1.5, -999.0], [1, -999], [True, False], ["x", "N"], np.array(["2024", "1900"], "M8[D]")],
    ids=str,
)
def test_what_a_mask_hides_is_missing(values):
    column = np.ma.array(values, mask=[False, True])
    matrix = column.reshape(2, 1)
    for data in ({0: column}, {0: list(column)}, matrix, list(matrix)):
        found = read_table(data)
        assert found.is_missing(1).tolist() == [False, True]
        assert found[1][0] == read_table({0: values})[1][0]


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [
        ([True, False], [1, 0], ["True", "False"]),
        ([True, False], [1.0, np.nan], ["True", None]),
        (["TRUE", "FALSE"], ["1.0", "no"], ["True", "False"]),
        (["TRUE", "0.0", 1], [True, "0"], ["True", "False"]),
        (["Yes", "No"], [True, 0], ["Yes", "No"]),
        ([True, False], [2], REFUSED),
        ([1, 0], [True, "FALSE"], [1, 0]),
        ([1, 0, 7], [True], REFUSED),
    ],
)
def test_booleans_are_the_same_in_any_spelling(check, training, new, expected):
    check(training, new, expected, (None, None))
    if np.nan not in new:
        check(training, new, expected)


def years_of(values):
    return [day.year for day in values.tolist()]


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("born", [1955, 1968, 1972, 1990]),
        ("Geburtsdatum", [1931, 1940]),
        ("DOB", [1926, 2024]),
        ("a", [1955, 1968, 1972, 2003]),
        ("a", [1950, 1960]),
        ("a", [2022, 2027, 2054]),
    ],
)
def test_two_digit_years_are_in_the_past_unless_they_run_on_from_now(table, name, years):
    cells = [f"3/14/{year % 100:02}" for year in years]
    training = table(cells, name=name)
    assert years_of(training[name]) == years
    for cell, year in zip(cells, years, strict=True):
        assert years_of(table([cell], name=name, like=training.layout())[name]) == [year]


def test_nobody_is_born_later_this_year(table):
    assert years_of(table(["6/15/25", "6/16/25"], name="born")["born"]) == [2025, 1925]


def test_a_century_that_was_guessed_is_told_of(table):
    assert "the year 30 is read as 2030" in table(["3/14/24", "3/14/30"]).notes[0]
    assert not table(["3/14/99", "3/14/24"]).notes


def test_new_two_digit_years_are_near_the_training_dates(check):
    check(["1912-04-10", "1930-01-01"], ["4/15/12"], ["1912-04-15"])
    check(["2020-04-10", "2024-01-01"], ["4/15/31"], ["2031-04-15"])
    check(["1900-01-01", "2024-01-01"], ["4/15/23"], REFUSED)
    check(["2020-01-01", "9999-12-31"], ["4/15/23"], REFUSED)
    check(["1/1/1900", "1/15/24"], ["4/15/23"], ["2023-04-15"])


def test_new_dates_keep_the_order_of_day_and_month(check):
    check(["13/01/2024"], ["01/02/2024"], ["2024-02-01"])
    check(["13/01/2024"], ["01/13/2024"], ["2024-01-13"])
    check(["13/01/2024"], ["01/02/2024", "01/13/2024"], REFUSED)
    check(["01/13/2024"], ["01.02.2024"], REFUSED)
    check(["2024-01-13"], ["01/02/2024"], REFUSED)


# Excel's documentation gives 39448 for 1 January 2008.
def test_serial_dates_in_new_rows(check):
    for separator in (",", None):
        check(["2009-05-01"], [39448, 39448.75], ["2008-01-01", "2008-01-01T18"], (",", separator))
        for amount in (2008, 7, 70000):
            check(["2009-05-01"], [amount], REFUSED, (",", separator))


@pytest.mark.parametrize("count", [1, 30])
@pytest.mark.parametrize(("day", "separator"), [(datetime(2008, 5, 1), None), ("1 May 2008", ",")])
def test_serial_dates_among_other_dates(table, day, separator, count):
    found = table([day, *range(39448, 39448 + count)], separator)
    assert_array_equal(found["a"][1:], np.datetime64("2008-01-01") + np.arange(count))
    assert "39448 is 2008-01-01" in found.notes[0]
    with pytest.raises(DataError, match="'70000' is not a date"):
        table([day, 70000], separator)


def test_a_column_of_serial_dates_is_known_by_its_name(table):
    for name in ("date", "Order Date", "ship_date", "OrderDate", "Datum"):
        found = table([39448, 39449], name=name)
        assert found[name][0] == np.datetime64("2008-01-01") and "--numeric" in found.notes[0]
        assert table([39448], name=name, numeric=name)[name] == 39448
    for name in (
        "salary",
        "sales to date",
        "updates",
        "YearToDate",
        "pay at hire date",
        "km_on_date",
    ):
        assert table([39448, 39449], name=name).kinds[name] == "number"
    assert table([1, 31], name="date").kinds["date"] == "number"
