"""A model that 5a8c93d saved reads new rows as that release did. It gave the expected values."""

import pickle
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from xpnet.data import Table, read_table

TOKYO = ZoneInfo("Asia/Tokyo")
SPELLING = {"missing": [], "decimal": None, "dayfirst": None, "units": {}, "widths": {}}


def layout(kind, **spelling):
    plain = {"names": ["born", "b"], "kinds": [kind, "number"], "target": None, "header": True}
    return plain | SPELLING | spelling


@pytest.mark.parametrize(
    ("like", "cells", "expected"),
    [
        (layout("number"), ["12.5%"], [0.125]),
        (layout("number", units={"born": "%"}), ["0.5"], [0.5]),
        (layout("number", decimal=","), ["1.200"], [1.2]),
        (layout("number"), ["950", "1.200"], [950, 1.2]),
        (layout("number"), [Decimal("1.250"), "0,5"], [1250, 0.5]),
        (layout("number"), [True, 7], [1, 7]),
        (layout("number"), np.ma.masked_equal([1.5, -999], -999), [1.5, -999]),
        (layout("text"), [1, 0], ["1", "0"]),
        (layout("text"), ["TRUE"], ["True"]),
        (layout("text", widths={"born": 5}), [2134], ["02134"]),
        (layout("date"), ["3/14/68", "3/14/69"], ["2068-03-14", "1969-03-14"]),
        (layout("date", dayfirst=False), ["01.02.2024"], ["2024-01-02"]),
        (layout("date"), ["2024-07-15T09:00+02:00"], ["2024-07-15T07:00"]),
        (
            layout("date"),
            [datetime(2024, 1, 2, hour, tzinfo=TOKYO) for hour in (0, 1)],
            ["2024-01-02T00:00", "2024-01-01T16:00"],
        ),
    ],
)
def test_new_rows_are_read_by_the_old_conventions(like, cells, expected):
    found = read_table({"born": cells, "b": [1] * len(cells)}, like=like)["born"]
    assert_array_equal(found, np.array(expected, found.dtype))


def test_a_file_overrules_the_old_conventions_without_an_error(read):
    like = layout("number", decimal=".")
    assert read("born;b\n1.200;0,5\n", like=like)["born"] == 1200
    assert read("born;b\n1.200;1\n", like=like)["born"] == 1.2


def test_a_table_on_its_local_clock_is_given_to_an_old_model_in_utc():
    table = read_table({"born": ["2024-07-15T09:00+02:00"], "b": [1]})
    assert not table.follows(layout("date"))
    assert read_table(table, like=layout("date"))["born"] == np.datetime64("2024-07-15T07:00")


def test_a_pickled_table_keeps_its_spelling():
    old = object.__new__(Table)
    spelling = SPELLING | {"missing": ["-9"], "decimal": ","}
    vars(old).update(columns={"a": np.ones(1)}, source="t", lines=np.ones(1), spelling=spelling)
    like = pickle.loads(pickle.dumps(old)).take([0]).layout()
    assert_array_equal(read_table({"a": ["1.200", "-9"]}, like=like)["a"], [1200, np.nan])
