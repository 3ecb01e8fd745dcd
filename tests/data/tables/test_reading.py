"""Reading new rows as a model's training rows were read."""

import json

import numpy as np
import pytest

from xpnet.data import read_table
from xpnet.errors import DataError

TRAINING = "id,Zip Code,day,dose,ill\n1,007,13/01/2024,2.5,y\n2,AB1,14/01/2024,-9,n\n3,CD2,,1,y\n"


@pytest.fixture
def like(read):
    table = read(TRAINING, missing=-9)
    return json.loads(json.dumps(table.layout(["Zip Code", "day", "dose"], "ill")))


def test_one_row_gets_the_names_kinds_and_spellings_of_training(read, like):
    table = read("DOSE,extra,zip_code,day\n-9,?,007,01/02/2024\n", like=like)
    assert table["Zip Code"].tolist() == ["007"]
    assert table["day"] == np.datetime64("2024-02-01")
    assert table.names[0] == "dose" and np.isnan(table["dose"][0])


def test_an_empty_column_has_its_kind_from_training(read, like):
    table = read("Zip Code,day,dose\n,,1\n", like=like)
    assert table.kinds == {"Zip Code": "text", "day": "date", "dose": "number"}


def test_only_the_columns_in_use_are_checked(read, like):
    assert len(read("id,Zip Code,day,dose\n1,a,,1\n2,a,,1\nx,a,,1\n", like=like)) == 3
    with pytest.raises(DataError, match="line 2, column 'dose': 'high' is not a number like the t"):
        read("Zip Code,day,dose\na,,high\n", like=like)
    with pytest.raises(ValueError, match="'dose' was not text in training"):
        read("Zip Code,day,dose\na,,1\n", like=like, text="dose")
    with pytest.raises(DataError, match=r"lacks the column 'dose'.*Did you mean 'doses'"):
        read("Zip Code,day,doses\na,,1\n", like=like)


@pytest.mark.parametrize("row", ["4,007,20/01/2024,3,y", "4,007,20/01/2024,3"])
def test_rows_without_a_header_go_by_position_with_or_without_the_target(read, like, row):
    with pytest.warns(UserWarning, match="matched by position"):
        table = read(row, like=like)
    assert (table["dose"], table["Zip Code"][0]) == (3, "007")


def test_another_number_of_nameless_columns_is_refused(read, like):
    with pytest.raises(DataError, match="no header and 3 columns, but the model needs 4"):
        read("1,2,3\n", like=like)


def test_nameless_columns_keep_their_numbers_when_the_target_is_gone(read):
    table = read("1,2,3\n4,5,6\n")
    like = table.layout(target="column 1")
    for rows in (read("2,3\n", like=like), read_table(table.drop(1), like=like)):
        assert rows["column 3"][0] == 3
    assert read_table(table.drop(1)).names == ["column 2", "column 3"]


def test_another_unit_than_in_training_is_refused(read):
    like = read("a,b\n" + "".join(f"{n} kg,1\n" for n in range(12))).layout()
    assert read("a,b\n5,1\n6 kg,1\n", like=like)["a"].tolist() == [5, 6]
    with pytest.raises(DataError, match="'5 lb'"):
        read("a,b\n5 lb,1\n", like=like)


def test_a_frame_s_numbers_become_the_categories_that_the_file_had(like):
    table = read_table({"Zip Code": [12.0, np.nan], "day": [None] * 2, "dose": [1, 2]}, like=like)
    assert table["Zip Code"].tolist() == ["12", None]


def test_columns_are_found_by_name_or_position(read):
    table = read(TRAINING)
    assert [table.find(each) for each in ("ILL", 5, "5")] == ["ill"] * 3
    for wrong in ("dosage", 0, 6):
        with pytest.raises(DataError, match=r"t\.csv has no column.*from 1 to 5"):
            table.find(wrong)
    assert table.take(table.is_missing("day")).lines.tolist() == [4]
    assert table.take([]).shape == (0, 5)


def test_a_column_that_the_model_does_not_use_is_kept_as_written(read, like):
    table = read("id,Zip Code,day,dose,extra\n07,a,,1,1.10\n", like=like)
    assert (table["id"][0], table["extra"][0]) == ("07", "1.10")
    with pytest.warns(UserWarning, match="by position"):
        assert read("07,1,,1\n", like=like)["id"][0] == "07"


def test_codes_get_back_the_zeros_that_they_had_in_training(read):
    like = read("zip,b\n02134,1\n10001,2\n").layout()
    for rows in (
        read("zip,b\n2134,1\nNA,1\n", like=like),
        read_table({"zip": [2134, None], "b": [1, 1]}, like=like),
    ):
        assert rows["zip"].tolist() == ["02134", None]
