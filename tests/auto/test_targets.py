import numpy as np
import pytest

import xpnet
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


@pytest.mark.parametrize("bulk_bytes", [0, 2**30])
def test_answers_keep_the_spelling_of_classes_and_the_places_of_rows(
    tmp_path, monkeypatch, bulk_bytes
):
    monkeypatch.setattr(xpnet.data.tables.delimited, "BULK_BYTES", bulk_bytes)
    labels = ["10"] * 110 + ["01", "02"] * 20
    rows = [f"{n % 7},{n % 11 / 2},{label}" for n, label in enumerate(labels)]
    (path := tmp_path / "old.csv").write_text("\n".join(["a,b,class", *rows]))
    model = xpnet.auto.train(path, "class", epochs=1, refit=False, verbose=0).model
    assert model.classes == ["01", "02", "10"]
    numbers = {"a": [1] * 3, "b": [1] * 3, "class": [1, 2, 10]}
    assert xpnet.auto.evaluate(model, numbers)["accuracy"] == pytest.approx(1 / 3)

    (path := tmp_path / "new.csv").write_text("id,a,b\nx,1,2\n,,\n\ny,3,4\n,,\n")
    with pytest.warns(UserWarning, match="left out lines 4, 6|line 3 has none of the model's"):
        answers = xpnet.auto.predict(model, path, copy="id")
    assert answers["id"].tolist() == ["x", None, "y"]
    assert len(answers["prediction"]) == 3


def test_a_code_for_unknown_among_targets_is_named():
    values = np.random.default_rng(0).normal(size=(2, 300))[1]
    y = np.r_[values[:-1], -9999]
    (note,) = targets.outlier_notes(read_table({"y": y}), y[:, None], ["y"])
    assert "row 300, column 'y' holds -9999" in note
    assert not targets.outlier_notes(read_table({"y": y}), np.exp(values)[:, None], ["y"])
