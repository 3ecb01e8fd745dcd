import numpy as np
import pytest

from xpnet.auto import targets
from xpnet.data import read_table


@pytest.mark.parametrize(
    ("name", "values", "task"),
    [
        ("y", ["a", "b"] * 9, "classification"),
        ("y", [True, False] * 9, "classification"),
        ("y", [0.5, 1.5] * 9, "classification"),
        ("y", list(range(10)) * 9, "classification"),
        ("label", list(range(26)) * 9, "classification"),
        ("age", list(range(18, 60)) * 9, "regression"),
        ("visits", np.random.default_rng(0).poisson(6, 500), "regression"),
        ("visit_count", [0, 1, 2, 3] * 9, "regression"),
        ("NumChildren", [0, 1, 2, 3] * 9, "regression"),
        ("num", [0, 1, 2, 3] * 9, "classification"),
        ("y", [0.5, 1.5, 2.5] * 9, "regression"),
    ],
)
def test_the_task_follows_from_the_target(name, values, task):
    assert targets.choose_task(read_table({name: values}), [name], None)[0] == task


def test_a_guess_says_how_to_override_it():
    table = read_table({"y": [3, 4, 5] * 9})
    assert "task='regression'" in targets.choose_task(table, ["y"], None)[1][0]
    assert targets.choose_task(table, ["y"], "regression") == ("regression", [])


def test_a_target_too_fine_for_float32_is_pointed_out():
    y = np.c_[1.7e9 + np.arange(9), 1e3 + np.arange(9)]
    (note,) = targets.precision_notes(y, ["time", "height"])
    assert note.startswith("'time' varies too little")


def test_booleans_stay_booleans():
    assert targets.classes_of(read_table({"y": [True, False] * 2}), "y") == ([False, True], [])


def test_classes_are_spelt_as_in_the_table():
    table = read_table({"n": [10, 2, 2] * 3, "word": ["Yes", "No", "Yes"] * 2 + ["yes"] * 3})
    assert repr(targets.classes_of(table, "n")) == "([2, 10], [])"
    classes, (note,) = targets.classes_of(table, "word")
    assert classes == ["No", "Yes"]
    assert "'yes'" in note
