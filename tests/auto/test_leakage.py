import numpy as np
import pytest

from xpnet import auto
from xpnet.auto import holdout, leakage
from xpnet.data import TableEncoder, read_table
from xpnet.errors import DataError

NOISE, VALUE = np.random.default_rng(0).normal(size=(2, 300))
SORTED = np.repeat([0, 1, 2], 100)
QUICK = {"epochs": 1, "refit": False, "verbose": 0}


def on_columns(y, **columns):
    encoder = TableEncoder.fit(table := read_table({"noise": NOISE, **columns}))
    return " ".join(leakage.column_notes(encoder, encoder.numbers(table), y))


@pytest.mark.parametrize(
    ("y", "column", "told"),
    [
        (VALUE[:, None], np.exp(-VALUE), True),
        (VALUE[:, None], VALUE + NOISE / 3, False),
        (SORTED, np.array(["c", "a", "b"])[SORTED], True),
        (SORTED // 2, np.where(SORTED == 2, VALUE, np.nan), True),
        (SORTED, 1000 + 7 * np.arange(300), True),
        (SORTED, np.ones(300), False),
        (SORTED, SORTED // 2, False),
        ((VALUE.max() == VALUE) * 1, VALUE, False),
    ],
)
def test_a_column_that_gives_the_target_away_is_named(y, column, told):
    note = on_columns(y, z=column)
    assert "exactly from 'z' alone" in note if told else not note


@pytest.mark.parametrize(
    ("y", "copy"),
    [(VALUE, np.round(32 + 1.8 * VALUE, 3)), (SORTED, np.array(["c", "a", "b"])[SORTED])],
)
def test_a_copy_of_the_target_is_refused_until_the_user_decides(y, copy):
    data = {"noise": NOISE, "copy": copy, "y": y}
    with pytest.raises(DataError, match=r"'copy' is the target.*ignore='copy'.*keep='copy'"):
        auto.train(data, "y", **QUICK)
    assert auto.train(data, "y", keep="copy", **QUICK).model.preprocessing.columns[-1] == "copy"


@pytest.mark.parametrize("options", [{}, {"ignore": "patient_id"}, {"keep": "patient_id"}])
def test_a_patient_is_on_one_side_unless_new_rows_share_patients(options):
    patients = np.arange(300) % 30
    data = {"patient_id": patients, "x": NOISE, "y": VALUE[patients]}
    held = auto.train(data, "y", **options, **QUICK).held_x["patient_id"]
    whole = np.isin(patients, held).sum() == len(held)
    assert (len(held), whole) == (60, "keep" not in options)


def test_rows_without_an_identifier_form_no_group():
    ids = [None if row < 40 else f"p{row // 2}" for row in range(100)]
    first = holdout.first_of_groups(read_table({"PatientID": ids}), "PatientID")
    assert first.tolist() == [row if row < 40 else row // 2 * 2 for row in range(100)]


def test_only_repeats_that_chance_does_not_explain_are_copies():
    own, x = np.arange(300), np.tile(np.c_[NOISE, VALUE, NOISE * np.nan, VALUE**2][:150], (2, 1))
    assert leakage.first_duplicates(x, own % 2).tolist() == (own % 150).tolist()
    assert leakage.first_duplicates(x, VALUE[:, None]).tolist() == own.tolist()
    flags = (np.random.default_rng(0).random((300, 6)) < 0.5) * 1.0
    assert leakage.first_duplicates(flags, flags[:, 0]).tolist() == own.tolist()
