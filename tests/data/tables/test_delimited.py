"""Text files as people save them: separators, encodings, titles, headers and faults."""

import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from xpnet.errors import DataError

CLEAN = "name,size,weight\nZoë,1,2.5\nAl,2,\nBo,3,1250.75\nCy,4,-4\n"
QUIET = {
    "plain": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces after commas": CLEAN.replace(",", ", "),
    "aligned": 'name  size weight\n"Zoë"   1\t2.5\n  Al 2   ?\nBo 3 1250.75 \nCy 4 -4\n',
    "a separator ends each line": CLEAN.replace("\n", ",\n"),
    "a separator ends the header": CLEAN.replace("weight", "weight,"),
    "blank lines at the end": CLEAN + "\n\n",
    "no last newline": CLEAN.rstrip(),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-32": CLEAN.encode("utf-32"),
    "gzip": gzip.compress(CLEAN.encode()),
}
NOTED = {
    "lines 1, 2, above": "Survey\nMade by the office\n\n" + CLEAN,
    "line 1, above": "Survey of 2024,,\n" + CLEAN,
    "line 2, above": "\n# units: none, kg\n" + CLEAN.replace("\n", ",\n"),
    "line 1, above the": "sep=;\n" + CLEAN.replace(",", ";"),
    "lines 3, 4, where every cell is empty": CLEAN.replace("Al", ",,\n\nAl"),
    "line 2, where every": CLEAN.replace("Zoë", ",,\nZoë"),
    "line 2, which has units": CLEAN.replace("Zoë", ",cm,kg\nZoë"),
    "line 6, a row of totals": CLEAN + "Total,10,1249.25\n",
    "line 7, below": CLEAN + "\nSource: the office\n",
    "line 2 is not UTF-8.*Zoë": CLEAN.encode("cp1252"),
}


def assert_clean(table):
    assert table.kinds == {"name": "text", "size": "number", "weight": "number"}
    assert table["name"].tolist() == ["Zoë", "Al", "Bo", "Cy"]
    assert_array_equal(table["size"], [1, 2, 3, 4])
    assert_array_equal(table["weight"], [2.5, np.nan, 1250.75, -4])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", QUIET)
def test_every_way_of_saving_reads_alike(read, form):
    assert_clean(read(QUIET[form]))


@pytest.mark.parametrize("note", NOTED)
def test_whatever_is_left_out_or_guessed_is_told(read, note):
    with pytest.warns(UserWarning, match=note) as told:
        table = read(NOTED[note])
    assert_clean(table)
    assert table.notes == tuple(str(each.message) for each in told)


def test_na_is_a_category_in_text_and_missing_among_numbers(read):
    table = read("\ufeffregion,sales\nEU,1\nNA,NA\nNone,3\n")
    assert table.names == ["region", "sales"]
    assert table["region"].tolist() == ["EU", "NA", "None"]
    assert_array_equal(table["sales"], [1, np.nan, 3])
    assert "--missing NA" in table.notes[0]
    assert read("region,sales\nEU,1\nNA,2\n", missing="NA")["region"].tolist() == ["EU", None]


def test_saying_that_there_is_no_header_keeps_a_row_that_looks_like_a_title(read):
    assert len(read("New York,,\nRome,1,2\nOslo,3,4\n", header=False)) == 3


def test_a_row_of_missing_marks_is_not_an_empty_row(read):
    assert read("a,b\n1,2\n3,4\nNA,NA\n5,6\n").lines.tolist() == [2, 3, 4, 5]


def test_an_empty_line_in_a_single_column_is_a_missing_value(read):
    assert_array_equal(read("a\n\n1\n\n3\n")["a"], [np.nan, 1, np.nan, 3])
    assert read("city\nNew York\nLos Angeles\nRome\n").shape == (3, 1)


def test_rows_know_their_lines_past_line_breaks_in_cells(read):
    table = read('a,b\n1,"x\ny"\n2,z\n')
    assert table["b"].tolist() == ["x\ny", "z"]
    assert table.take([1]).where(0, "b") == "t.csv, line 4, column 'b'"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("7,8", "t.csv, line 202 has 2 cells where the other rows have 3.*before 'c'.*--skip 202"),
        ("7,8,9,10", "t.csv, line 202 has 4 cells.*'10' in column 4 is extra"),
        ("7,8,9,", "t.csv, line 202 has 4 cells"),
        ("7,eight,9", "t.csv, line 202, column 'b': 'eight' is not a number.*--missing eight"),
    ],
)
def test_a_faulty_row_is_named_and_can_be_skipped(read, row, message):
    text = "a,b,c\n" + "".join(f"1,{n},3\n" for n in range(200)) + row + "\n4,5,6\n"
    with pytest.raises(DataError, match=message):
        read(text)
    assert read(text, skip=202).lines[-2:].tolist() == [201, 203]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "t.csv is empty"),
        (" \n,,\n", "t.csv is empty"),
        ("a,b\n", "t.csv has a header, but no rows"),
        ("a,b,c\n1,2\n3,4\n", "line 2 has 2 cells where the header in line 1 has 3"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 cells where the header in line 1 has 2"),
        ("1,2\n3,4,5\n6,7,8\n", "line 1 has 2 cells"),
        ("a,b\n" + "1,x\n" * 150 + '2,"open\nand cut short\n', "line 152 has a quote"),
        ('[{"a": 1}]', "holds JSON"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not a CSV, Excel or Parquet table"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
        (b"PK\x03\x04 and no more", "not a workbook"),
        (b"PAR1\x15 and no more", "damaged Parquet"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_what_is_no_table_is_refused(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("5,0,1\n3,0,2\n", ["column 1", "column 2", "column 3"], 2),
        ("1.5,R\n2.5,M\n3.5,M\n", ["column 1", "column 2"], 3),
        ("p,x\ne,x\np,y\n", ["column 1", "column 2"], 3),
        ("?,,4\n1,2,3\n4,5,6\n", ["column 1", "column 2", "column 3"], 3),
        ("kind,shape\np,x\ne,x\n", ["kind", "shape"], 2),
        ("land,2019,2020\nPeru,5,6\nChad,7,8\n", ["land", "2019", "2020"], 2),
        ("0,1,2\n5.5,6,7\n8,9,1\n", ["0", "1", "2"], 2),
        (",a\n0,5\n1,6\n", ["column 1", "a"], 2),
        ('"a" "b"\n"1" 5 6\n"2" 7 8\n"3" 9 1\n', ["column 1", "a", "b"], 3),
    ],
)
def test_the_header_is_told_from_data(read, text, names, rows):
    table = read(text)
    assert (table.names, len(table)) == (names, rows)


def test_a_first_row_that_may_be_a_header_is_asked_about(read):
    text = "kind,400.5,410.5\n" + "a,1,2\nb,3,4\n" * 15
    with pytest.raises(DataError, match=r"line 1 may be a header or data.*--no-header"):
        read(text)
    assert read(text, header=True).names == ["kind", "400.5", "410.5"]
    assert len(read(text, header=False)) == 31


def test_a_name_that_repeats_keeps_both_columns(read):
    with pytest.warns(UserWarning, match="'a' twice"):
        assert read("a,a\n1,2\n")["a (2)"].tolist() == [2]


def test_stated_options_win(read):
    table = read("kraj:ile\nŁódź:1\n".encode("cp1250"), separator=":", encoding="cp1250")
    assert table["kraj"].tolist() == ["Łódź"]
    with pytest.raises(DataError, match="line 2 is not utf-8"):
        read(CLEAN.encode("cp1252"), encoding="utf-8")


@pytest.mark.parametrize(
    "options",
    [{"separator": ",,"}, {"decimal": ";"}, {"skip": 0}, {"encoding": "x"}, {"sheet": 1}],
    ids=str,
)
def test_options_that_cannot_apply_are_refused(read, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        read(CLEAN, **options)


WORDS = st.text('xy ,;|"\n\té', max_size=6).map(lambda text: f"w{text}w")
ROWS = st.lists(st.tuples(st.floats(allow_nan=False), WORDS, st.integers(-99, 99)), min_size=1)


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(rows=ROWS, separator=st.sampled_from(",;\t|"), ending=st.sampled_from(["\n", "\r\n"]))
@example(rows=[(0.0, "w \nw", 0)], separator=",", ending="\n")
def test_what_the_csv_module_writes_comes_back(read, rows, separator, ending):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator=ending).writerows([("a", "b", "c"), *rows])
    table = read(file.getvalue(), decimal=".")
    assert list(zip(table["a"], table["b"], table["c"], strict=True)) == rows


@pytest.mark.parametrize("cell", ["5 kg", "12 Main"])
def test_one_column_of_numbers_and_words_is_not_split_at_its_spaces(read, cell):
    assert read(f"a\n{cell}\n{cell}\n")["a"].tolist() == [cell, cell]


@pytest.mark.filterwarnings("error")
@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    name=st.text("é°€猫Ж😀±«x", min_size=1, max_size=5),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_unicode_is_never_taken_for_another_encoding(read, name, encoding):
    assert read(f"{name},b\n1,2\n".encode(encoding)).names == [name, "b"]


def test_a_very_long_address_is_one_cell(read):
    address = "http://" + "a." * 15000
    assert read(f"a;b\n{address};1\n")["a"].tolist() == [address]


def test_a_header_that_fits_only_the_first_rows_is_refused(read):
    with pytest.raises(DataError, match="line 3 has 2 cells where the header in line 1 has 3"):
        read("a,b,c\n1,2,3\n" + "4,5\n" * 4)


@pytest.mark.parametrize("mark", ";|\t")
def test_commas_in_every_cell_do_not_outvote_the_header(read, mark):
    assert read("a;b\n".replace(";", mark) + f"Doe, Jo{mark}Li, Al\n" * 30).names == ["a", "b"]
