"""Totals and repeated headers are left out and named. Rows that only look like them stay."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from xpnet.data import read_table
from xpnet.errors import DataError

HEADER = ["region", "item", "count", "price", "sales"]
LABEL = "Kokku"  # Estonian, which is not among the words that are known.


def groups_of(sizes, seed=0):
    rng = np.random.default_rng(seed)
    return [
        [
            [f"r{group}", f"i{rng.integers(5)}", count, price / 100, count * price / 100]
            for count, price in rng.integers((1, 100), (40, 9000), (size, 2)).tolist()
        ]
        for group, size in enumerate(sizes)
    ]


def total(rows, region=LABEL, item=""):
    _, _, counts, prices, sales = zip(*rows, strict=True)
    return [region, item, sum(counts), round(np.mean(prices), 2), round(sum(sales), 2)]


def text_of(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def flat(groups):
    return [row for group in groups for row in group]


def below(groups, **label):
    return flat([*group, total(group, **label)] for group in groups)


LAYOUTS = {
    "a total": lambda g: [*flat(g), total(flat(g))],
    "no label": lambda g: [*flat(g), total(flat(g), "")],
    "at the top": lambda g: [total(flat(g), "World", "all"), *flat(g)],
    "one sum only": lambda g: [*flat(g), ["", "", "", "", total(flat(g))[-1]]],
    "subtotals": lambda g: [*below(g), total(flat(g))],
    "subtotals without gaps": lambda g: below(g, item="all"),
    "subtotals above": lambda g: [total(flat(g)), *flat([total(each), *each] for each in g)],
    "two levels": lambda g: [
        *flat([*below(half), total(flat(half))] for half in (g[:3], g[3:])),
        total(flat(g)),
    ],
    "none for one row": lambda g: flat([*each, *[total(each)] * (len(each) > 1)] for each in g),
    "a word among numbers": lambda g: [*flat(g), ["", "", LABEL, "", total(flat(g))[-1]]],
}


@pytest.mark.parametrize("sizes", [(4, 2, 1, 7, 3, 1), (2500, 30, 1, 2100, 5, 9)], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_totals_are_found_by_arithmetic(read, layout, sizes):
    groups = groups_of(sizes)
    rows, real = LAYOUTS[layout](groups), set(map(id, flat(groups)))
    first = next(line for line, row in enumerate(rows, 2) if id(row) not in real)
    with pytest.warns(UserWarning, match=f"left out lines? {first},.*totals.*--keep-totals"):
        table = read(text_of([HEADER, *rows]))
    assert table.lines.tolist() == [line for line, row in enumerate(rows, 2) if id(row) in real]
    assert table["sales"].tolist() == [row[-1] for row in flat(groups)]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "text",
    [
        "Ort;Umsatz\nA;1.200,50 €\nB;950,25 €\nC;3.000,10 €\nAlle;5.150,85 €\n",
        "Ort;Umsatz\nA;1.201.000\nB;953\nC;3.007\nAlle;1.204.960\n",
        'day,net\n2024-01-05,"$1,200.55"\n2024-01-06,($50.10)\n2024-01-07,$7.01\nx,"$1,157.46"\n',
        "town,a,b\nA,1203.3,77.1\nB,884.3,950.6\nC,45.3,312.9\nAll,2133.0,1340.7\n",  # Rounded.
        "町,数\nA,3\nB,4\nC,5\n合計,12\n",
        "town,n\nA,3\nB,4\nC,5\nTotal,99\n",
        "town,n,m\nA,312,7\nB,405,9\nC,577,8\nSumme,1294,24\n,,\nSource: our books,,\n",
    ],
)
def test_totals_as_people_write_them(read, text):
    assert read(text).lines.tolist() == [2, 3, 4]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_value_that_means_missing_is_not_added(read):
    assert len(read("a,b\nA,31207\nB,-200\nC,57711\nD,88918\n", missing=-200)) == 3


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_stale_subtotal_goes_with_those_of_its_label(read):
    groups = groups_of([5] * 6)
    rows = below(groups, region="Summe")
    rows[11][2:] = [1, 1, 1]
    assert len(read(text_of([HEADER, *rows]))) == 30


def test_totals_can_be_kept(read):
    text = text_of([HEADER, *below(groups_of([4, 5]))])
    table = read(text, keep_totals=True)
    assert len(table) == 11
    assert_array_equal(read(text, like=table.layout())["sales"], table["sales"])


def fibonacci(count):
    values = [1, 2]
    while len(values) < count:
        values.append(values[-1] + values[-2])
    return values


REAL = {
    "counting": range(1, 4),
    "a design": [10, 20, 30] * 100,
    "powers of two": [1, *(2**n for n in range(40))],
    "Fibonacci": fibonacci(50),
    "doubled doses": np.repeat([0.94, 1.88, 3.75, 7.5, 15, 30], 3),
    "small counts": np.random.default_rng(0).poisson(2, 3000),
    "pairs around one true sum": [*np.repeat(range(70001, 90000, 997), 2), 123457, 234571, 358028],
    "changes that cancel out": [512343, -271829, 240514, 900001, -314159, 585842, 7],
    "mostly zeros": [0, 0, 51234, 0, 51234],
    "one true sum among many rows": [*range(70001, 90000, 997), 123457, 234571, 358028, 5],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", REAL)
def test_rows_that_are_sums_by_chance_stay(read, name):
    rows = [(f"n{n}", value) for n, value in enumerate(REAL[name])]
    assert len(read(text_of([("name", "value"), *rows]))) == len(rows)


@pytest.mark.filterwarnings("error")
def test_a_row_that_adds_up_in_only_one_of_its_columns_stays(read):
    text = "name,a,b,c\nx,12345701,5,1\ny,23457103,9,4\nz,35802804,7,2\nw,11,6,3\n"
    assert len(read(text)) == 4


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("day", "label", "stays"),
    [
        ("2024-{:02}-28", "payment", True),
        ("2024-{:02}-28", "Summe", False),
        ("2024-{:02}-03", LABEL, False),
        ("2024-{:02}", LABEL, False),
    ],
)
def test_a_sum_with_a_day_of_its_own_is_a_payment(read, day, label, stays):
    rows = [("day", "what", "amount")]
    for month, group in enumerate(groups_of([3] * 8), 1):
        rows += [(f"2024-{month:02}-0{n}", "bill", row[-1]) for n, row in enumerate(group, 1)]
        rows.append((day.format(month), label, total(group)[-1]))
    assert len(read(text_of(rows))) == (32 if stays else 24)


@pytest.mark.filterwarnings("error")
def test_a_firm_called_total_stays(read):
    assert len(read("firm,sales\nBP,120\nShell,250\nTotal,180\nEni,90\n")) == 4


def test_new_rows_stay_in_line_with_their_file(read):
    groups = groups_of([3, 4])
    like = read(text_of([HEADER, *flat(groups)])).layout()
    rows = [*below(groups[:1]), HEADER, *below(groups[1:]), total(flat(groups))]
    with pytest.warns(UserWarning, match="t.csv") as told:
        table = read(text_of([HEADER, *rows]), like=like)
    first, second = ([row[-1] for row in group] for group in groups)
    assert_array_equal(table["sales"], [*first, np.nan, np.nan, *second])
    for words in ("emptied line 6, where", "emptied line 5, rows", "out lines 11, 12"):
        assert any(words in str(each.message) for each in told)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_layout_without_conventions_drops_only_a_last_row_called_total(read):
    groups = groups_of([3, 4])
    like = read(text_of([HEADER, *flat(groups)])).layout()
    del like["conventions"]
    rows = [*below(groups), total(flat(groups), "Total")]
    assert not np.isnan(read(text_of([HEADER, *rows]), like=like)["sales"]).any()
    assert len(read(text_of([HEADER, *rows]), like=like)) == 9


def test_a_frame_keeps_its_totals():
    assert len(read_table({"a": ["x", "y", "Total"], "b": [123457, 234571, 358028]})) == 3


PARTS = {
    "numbers": ("a,b\n", "1.5,7\n2.5,9\n"),
    "text": ("cap,odour\n", "flat,none\nbell,none\nflat,foul\n"),
    "years": ("land,2019,2020\n", "Peru,5,6\nChad,7,8\n"),
    "one column": ("a\n", "1\n5\n"),
    "byte-order marks": ('\ufeff"a","b"\n', "1.5,x\n2.5,y\n"),
}


@pytest.mark.parametrize("copies", [1, 70])
@pytest.mark.parametrize("name", PARTS)
def test_joined_files_read_as_one(read, name, copies):
    header, body = PARTS[name][0], PARTS[name][1] * copies
    line = body.count("\n") + 2
    with pytest.warns(UserWarning, match=f"lines {line}, {2 * line - 1}, where the header is"):
        table = read((header + body) * 3)
    expected = read(header + body * 3)
    assert table.kinds == expected.kinds
    for column in table.names:
        assert_array_equal(table[column], expected[column])


@pytest.mark.filterwarnings("error")
def test_a_first_row_of_codes_is_no_row_of_units(read):
    rows = [("ticket", "seat"), ("PC17", "C85"), ("3734", "B4"), ("A5", "12"), ("PP9", "E46")]
    assert len(read(text_of(rows), header=True, text=[1, 2])) == 4


def test_rows_whose_values_are_the_names_stay(read):
    rows = "away,home\nhome,away\nhome,home\naway,away\n" * 9
    assert len(read("home,away\n" + rows, header=True)) == 36


def test_a_header_in_another_order_is_refused(read):
    with pytest.raises(DataError, match="line 4 repeats the header in another order"):
        read("cap,odour\nflat,none\nbell,foul\nodour,cap\nnone,flat\n")


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("word\ncat\nword\ndog\n", 4),
        ("0,1,2\n5.5,6,7\n0,1,2\n", 2),
        ("Peru,Lima\nChad,Ndjamena\n" * 9, 18),
    ],
)
def test_data_that_equals_the_first_row_stays(read, text, rows):
    assert len(read(text)) == rows
