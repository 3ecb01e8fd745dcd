"""The parser for large files agrees with the one for small files, also on what it refuses."""

import csv
import random
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xpnet.data import read_table
from xpnet.data.tables import delimited
from xpnet.errors import DataError

ODD_CELLS = [
    *(
        "",
        " ",
        "NA",
        "?",
        "nan",
        "inf",
        "7",
        " 7",
        "7 ",
        "+7",
        "007",
        "1.5",
        "1.234",
        '"1,5"',
        "1,5",
    ),
    *("1e3", "1 2", "12x", "0x1F", "1_0", "3000000000", '"7"', '""', "a", '5" pipe', '"a', '"a"b'),
    *('"a,b"', ' "a,b"', '"a\nb"', '"a""b"', "true", "2024-01-02", "Total", "# a", "7\r7"),
    *('"1,234"', "9007199254740993", "1e300", "0123", "é ", "2024-02-30", "\t7"),
    *('"', '"a "b" c"', '"a" b "c"', '5"', '"a" '),
]
CELLS = st.sampled_from(ODD_CELLS)
ROWS = st.lists(
    st.tuples(st.sampled_from(["1", ""]), CELLS, st.sampled_from(["x", ""]))
    | st.tuples(st.just("1"), st.just("2"), CELLS)
    | st.lists(st.sampled_from(["", "1"]), max_size=4),
    max_size=3,
)


def outcome(path, bulk_bytes, **options):
    before, delimited.BULK_BYTES = delimited.BULK_BYTES, bulk_bytes
    try:
        with warnings.catch_warnings(action="ignore"):
            table = read_table(path, **options)
    except DataError as error:
        return str(error)
    finally:
        delimited.BULK_BYTES = before
    values = {name: repr(table[name].tolist()) for name in table.names}
    return table.lines.tolist(), table.notes, values, table.padded, table.layout()


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    rows=ROWS,
    usual=st.sampled_from(["2", "2.5", '"2,5"', "NA", "123", "2024-01-03"]),
    before=st.sampled_from([3, 110]),
    after=st.integers(0, 1),
    separator=st.sampled_from(",;"),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_both_parsers_agree(tmp_path_factory, rows, usual, before, after, separator, ending):
    plain = [("1", usual, "x")]
    lines = [separator.join(row) for row in ["abc", *plain * before, *rows, *plain * after]]
    path = tmp_path_factory.getbasetemp() / "odd.csv"
    path.write_bytes((ending.join(lines) + ending).encode())
    assert outcome(path, 0) == outcome(path, 1 << 30)


STYLES = [
    lambda rng: str(rng.randrange(1000)),
    lambda rng: f"{rng.randrange(2)}",
    lambda rng: f"{rng.randrange(13):02}",
    lambda rng: f"{rng.randrange(20000):05}",
    lambda rng: f"{rng.uniform(-9, 9):.2f}",
    lambda rng: rng.choice([f"{rng.uniform(-9, 9):.2f}", "NA", ""]),
    lambda rng: rng.choice([str(rng.randrange(1000)), "?"]),
    lambda rng: f"{rng.uniform(-9, 9):.2f}".replace(".", ","),
    lambda rng: f"{rng.uniform(1, 999):.3f}",
    lambda rng: f"{rng.uniform(1, 999):.3f}".replace(".", ","),
    lambda rng: f"{rng.randrange(300) * 10:,}",
    lambda rng: f"{rng.randrange(300) * 10:,}".replace(",", "."),
    lambda rng: f"{rng.uniform(0, 99):.1f}%",
    lambda rng: f"{rng.uniform(1, 9):.3e}",
    lambda rng: f"{rng.randrange(45000, 45400)}",
    lambda rng: f"{rng.randrange(1, 14)}/{rng.randrange(1, 13)}/24",
    lambda rng: rng.choice(["TRUE", "FALSE"]),
]
LATE_CELLS = [
    "",
    "NA",
    "nan",
    "1.200",
    "1,200",
    "0.5",
    "0,5",
    "7",
    "7.",
    "1e3",
    "5%",
    "x",
    "-9.999",
]
OPTIONS = [{}, {}, {}, {"decimal": "."}, {"decimal": ","}, {"missing": "-9.999"}, {"text": "a"}]


def random_file(path, rng, styles):
    """Write columns in these styles, with a few other cells before and after the sampled rows."""
    rows = [["x", *(style(rng) for style in styles)] for _ in range(rng.choice([2, 110]))]
    for _ in range(rng.randrange(3)):
        rng.choice([rows[0], rows[-1]])[rng.randint(1, len(styles))] = rng.choice(LATE_CELLS)
    separator = rng.choice(",;\t")
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["name", "a", "b"], *rows])
    return {"separator": separator, "header": True, **rng.choice(OPTIONS)}


@pytest.mark.parametrize("seed", range(4))
def test_small_and_large_files_mean_the_same_in_training_and_as_new_rows(tmp_path, seed):
    rng, path, read = random.Random(seed), tmp_path / "t.csv", 0
    for _ in range(60):
        styles = rng.choices(STYLES, k=2)
        options = random_file(path, rng, styles)
        small = outcome(path, 1 << 30, **options)
        assert outcome(path, 0, **options) == small
        if not isinstance(small, str):
            styles[rng.randrange(2)] = rng.choice([*STYLES, *styles * 5])
            options = random_file(path, rng, styles) | {"like": small[-1], "text": ()}
            small = outcome(path, 1 << 30, **options)
            assert outcome(path, 0, **options) == small
            read += not isinstance(small, str)
    assert read > 10
