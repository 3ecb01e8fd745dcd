"""Quotes that are plain text swallow no rows, and quotes that enclose a cell still do."""

import csv
import io

import pytest

from real_data import outside_file
from xpnet.data import read_table

STRAY = {
    "ditto marks": {20: '"', 150: '"'},
    "ditto marks running": {20: '"', 21: '"', 22: '"'},
    "one ditto mark": {150: '"'},
    "speech closed by an inch mark": {3: '"Best pipe', 4: 'pipe 12"'},
    "speech that is never closed": {120: '"I love it', 180: '"So do I'},
    "a quoted first word": {150: '"Jaws" is good'},
    "quotes in quotes": {150: '"He said "no" twice"'},
}


def text_of(notes, separator):
    rows = [("mass", "note", "cost"), *((f"{n}.5", s, str(n % 9)) for n, s in enumerate(notes))]
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("form", STRAY)
def test_a_quote_that_encloses_no_cell_is_text(read, form, separator):
    notes = [STRAY[form].get(n, "ok") for n in range(200)]
    with pytest.warns(UserWarning, match=f"plain text, in lines? {min(STRAY[form]) + 2}"):
        table = read(text_of(notes, separator))
    assert table["note"].tolist() == notes
    assert table["mass"].tolist() == [n + 0.5 for n in range(200)]


@pytest.mark.filterwarnings("error")
def test_inch_marks_need_no_note(read):
    notes = [f'{n}" pipe' if n % 7 == 0 else f'pipe {n}"' if n % 5 else "ok" for n in range(200)]
    assert read(text_of(notes, ","))["note"].tolist() == notes


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_true_quotes_are_read_beside_stray_ones(read):
    text = 'n,a,b\n1,x,y\n2,",y\n3,"Doe, Jo",y\n4,",y\n5,"two\nlines",y\n6,","\n7,x,y\n'
    table = read(text)
    assert table["a"].tolist() == ["x", '"', "Doe, Jo", '"', "two\nlines", '"', "x"]
    assert table.lines.tolist() == [2, 3, 4, 5, 6, 8, 9]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "cell", ["1 High St, Ayr\nFife, UK", "Dear Jo,\nthanks, and bye, Al\nPS, soon", "a\n\nb", ","]
)
def test_a_cell_whose_lines_have_as_many_commas_as_rows_do_stays_whole(read, cell):
    notes, file = ["ok"] * 5 + [cell] + ["fine"] * 5, io.StringIO()
    rows = [(n, note, n / 2) for n, note in enumerate(notes)]
    csv.writer(file).writerows([("n", "note", "cost"), *rows])
    assert read(file.getvalue())["note"].tolist() == notes


@pytest.mark.parametrize("header", [True, False])
def test_text_that_starts_like_compressed_data_is_text(read, header):
    assert read("x^2,y\n" * header + "x^3,1\nx^4,2\n", header=header).shape == (2, 2)


def test_reviews_whose_quotes_are_plain_text():
    path = outside_file("text", "imdb_labelled.txt")
    lines = path.read_text("utf-8").rstrip("\n").split("\n")
    with pytest.warns(UserWarning, match="plain text"):
        table = read_table(path)
    assert len(table) == 1000
    assert table[1].tolist() == [line.split("\t")[0].strip() for line in lines]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "notes",
    [
        ["Flat 4\n9, Mill Road"],
        ["To do\n1, buy milk\n2, buy eggs"],
        ["Paid\n1,200 in cash"],
        ["Sizes\n1,small\n2,large", "Doe, Jo"],
        ["Sizes\n1,small\n2,large", "two\nlines"],
    ],
    ids=repr,
)
def test_a_cell_whose_lines_would_fit_the_table_stays_whole(read, notes):
    notes, file = [*(f"note {n}" for n in range(9)), *notes], io.StringIO()
    csv.writer(file).writerows([("n", "note"), *enumerate(notes)])
    assert read(file.getvalue())["note"].tolist() == notes


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("separator", [",", ", ", "\t"])
def test_stray_quotes_in_neighbouring_rows_of_two_columns_swallow_none(read, separator):
    notes = ["ok", "fine", '"Best pipe', *["good"] * (separator != "\t"), 'pipe 12"', "poor"]
    text = "".join(f"{n}{separator}{note}\n" for n, note in [("n", "note"), *enumerate(notes)])
    assert read(text)["note"].tolist() == notes
