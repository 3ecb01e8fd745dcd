"""The parser for large files agrees with the one for small files, also on what it refuses."""

import warnings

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
]
CELLS = st.sampled_from(ODD_CELLS)
ROWS = st.lists(
    st.tuples(st.sampled_from(["1", ""]), CELLS, st.sampled_from(["x", ""]))
    | st.tuples(st.just("1"), st.just("2"), CELLS)
    | st.lists(st.sampled_from(["", "1"]), max_size=4),
    max_size=3,
)


def outcome(path, bulk_bytes):
    before, delimited.BULK_BYTES = delimited.BULK_BYTES, bulk_bytes
    try:
        with warnings.catch_warnings(action="ignore"):
            table = read_table(path)
    except DataError as error:
        return str(error)
    finally:
        delimited.BULK_BYTES = before
    return table.lines.tolist(), table.notes, {n: repr(table[n].tolist()) for n in table.names}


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
