import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import datasets, metrics
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression

import xpnet
from xpnet import auto, layers
from xpnet.errors import DataError


@pytest.fixture(scope="module")
def flowers():
    """Fisher's irises, sorted by species, with the faults of a real file."""
    iris = datasets.load_iris(as_frame=True)
    frame = iris.data.assign(id=np.arange(150) + 1, species=iris.target_names[iris.target])
    frame.loc[[5, 70], "sepal width (cm)"] = None
    frame.loc[[3, 120], "species"] = None
    return frame


@pytest.fixture(scope="module")
def result(flowers):
    return auto.train(flowers, "species", verbose=0)


@pytest.fixture(scope="module")
def houses():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"area": rng.uniform(30, 200, 300), "floors": 4})
    frame["town"] = rng.choice(["Ayr", "Ely"], 300)
    frame["price"] = 2e5 + 3e3 * frame["area"] + 1e5 * (frame["town"] == "Ely")
    frame["risk"] = 1e-6 * np.abs(frame["area"] - 100)
    return frame


@pytest.fixture(scope="module")
def priced(houses):
    return auto.train(pl.from_pandas(houses), ["price", "risk"], epochs=50, refit=False, verbose=0)


def test_scores_are_those_of_the_held_out_rows(result, flowers):
    answers = result.tested.predict_classes(result.held_x)
    assert result.held_y.tolist() == flowers["species"][result.held_x.lines - 1].tolist()
    assert result.scores == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(result.held_y, answers),
            "balanced_accuracy": metrics.balanced_accuracy_score(result.held_y, answers),
            "auc": metrics.roc_auc_score(
                result.held_y, result.tested.predict_proba(result.held_x), multi_class="ovr"
            ),
        }
    )
    assert result.scores["accuracy"] > 0.85
    kept = flowers.drop(index=result.held_x.lines - 1).dropna(subset="species")
    dummy = DummyClassifier().fit(kept, kept["species"])
    assert result.baseline["accuracy"] == dummy.score(result.held_y, result.held_y)
    assert (result.training_rows, len(result.held_y)) == (118, 30)
    assert json.loads(json.dumps(result.to_dict()))["task"] == "classification"


def test_held_out_rows_have_no_part_in_the_tested_model(result, flowers):
    changed = flowers.copy()
    changed.iloc[result.held_x.lines - 1, :4] = 1000.0 + np.arange(120).reshape(30, 4)
    other = auto.train(changed, "species", refit=False, verbose=0)
    assert other.history.history == result.history.history
    np.testing.assert_array_equal(other.model.predict(flowers), result.tested.predict(flowers))
    assert other.scores["accuracy"] < 0.4


def test_what_is_left_out_is_reported(result):
    notes = " ".join(result.notes)
    assert "Left out 2 of 150 rows" in notes
    assert "rows 4, 121" in notes
    assert "Left out as an identifier: 'id'" in notes


def test_a_saved_model_takes_raw_rows_by_name(result, flowers, tmp_path):
    result.model.save(tmp_path / "m.xpnet")
    model = xpnet.load(tmp_path / "m.xpnet")
    flowers.drop(columns="species").iloc[:, ::-1].to_csv(tmp_path / "new.csv", index=False)
    found = auto.predict(model, tmp_path / "new.csv", copy="id")
    assert list(found) == ["id", "prediction", "probability"] + [
        f"probability_{name}" for name in ("setosa", "versicolor", "virginica")
    ]
    np.testing.assert_array_equal(
        found["probability_virginica"], model.predict_proba(flowers)[:, 2]
    )
    assert list(map(str, found["id"])) == list(map(str, flowers["id"]))
    assert found["prediction"].tolist() == result.model.predict_classes(flowers).tolist()
    assert np.mean(found["prediction"] == flowers["species"]) > 0.9
    with pytest.warns(UserWarning, match="Left out 2 of 150 rows"):
        assert auto.evaluate(model, flowers)["accuracy"] > 0.9
    with pytest.raises(DataError, match="lacks the target column 'species'"):
        auto.evaluate(model, tmp_path / "new.csv")
    with pytest.raises(DataError, match=r"lacks the column 'petal width \(cm\)'"):
        auto.predict(model, flowers.drop(columns="petal width (cm)"))


def test_a_class_that_training_lacked_counts_as_wrong(result, flowers):
    rows = flowers[:2].assign(species=["SETOSA", "rose"])
    with pytest.warns(UserWarning, match="row 2, column 'species' holds 'rose'"):
        assert auto.evaluate(result.model, rows)["accuracy"] == 0.5
    with pytest.raises(DataError, match="Nor is the target of any other row"):
        auto.evaluate(result.model, rows[1:])


def test_each_target_of_a_regression_keeps_its_own_scale(priced, houses):
    answers = priced.model.predict(priced.held_x)
    assert priced.task == "regression"
    assert priced.scores == pytest.approx(
        {
            "r2": metrics.r2_score(priced.held_y, answers),
            "mae": metrics.mean_absolute_error(priced.held_y, answers),
            "rmse": metrics.root_mean_squared_error(priced.held_y, answers),
        }
    )
    each = metrics.r2_score(priced.held_y, answers, multioutput="raw_values")
    assert [priced.scores.by_target[name]["r2"] for name in priced.targets] == pytest.approx(each)
    linear = LinearRegression().fit(houses[["area"]], houses["risk"])
    assert linear.score(houses[["area"]], houses["risk"]) < 0.6
    assert metrics.r2_score(priced.held_y, answers, multioutput="raw_values").min() > 0.95
    assert -0.2 < priced.baseline["r2"] <= 0
    assert len(priced.history.history["val_loss"]) == 50
    found = auto.predict(priced.model, {"area": 100, "floors": 4, "town": "Ely"})
    assert list(found) == ["prediction"] + [
        f"{kind}_{name}" for kind in ("prediction", "lower", "upper") for name in ("price", "risk")
    ]
    assert found["prediction"] == pytest.approx([6e5], rel=0.05)


def test_several_targets_are_matched_by_name(priced, houses):
    assert priced.model.evaluate(houses, houses[["risk", "price"]])["r2_score"] > 0.95


@pytest.mark.parametrize("kind", ["regression", "classification"])
def test_a_row_that_is_no_record_gets_no_answer(kind, priced, houses, result, flowers, tmp_path):
    model, frame = (priced.model, houses) if kind == "regression" else (result.model, flowers)
    first, second = frame[::2].to_csv(index=False), frame[1::2].to_csv(index=False)
    (tmp_path / "joined.csv").write_text(first + second)
    with pytest.warns(UserWarning, match="emptied line"):
        answers = pd.DataFrame(auto.predict(model, tmp_path / "joined.csv"))
    assert answers.iloc[len(frame) // 2].isna().all()
    expected = pd.DataFrame(auto.predict(model, pd.concat([frame[::2], frame[1::2]])))
    pd.testing.assert_frame_equal(
        answers.dropna().reset_index(drop=True), expected, check_dtype=False
    )


def test_a_new_category_is_predicted_with_a_warning(priced):
    rows = {"area": [100] * 3, "floors": [4] * 3, "town": ["Ayr", "Wick", "Ely"]}
    with pytest.warns(UserWarning, match="row 2, column 'town' holds 'Wick'"):
        low, new, high = auto.predict(priced.model, rows)["prediction"]
    assert low < new < high


def test_rows_unlike_any_in_training_are_predicted_with_a_warning(priced):
    rows = {"area": [100, 1e5, None], "floors": [4, 4, None], "town": ["Ayr", "Ayr", None]}
    with pytest.warns(UserWarning, match="row [23]") as caught:
        assert len(auto.predict(priced.model, rows)["prediction"]) == 3
    blank, far = (str(each.message) for each in caught)
    assert "row 3 has none of the model's inputs" in blank
    assert "row 2, column 'area' holds 100000.0, far outside" in far


def test_copies_of_training_rows_are_not_scored():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(100, 10))).add_prefix("x").assign(y=["a", "b"] * 50)
    found = auto.train(pd.concat([noise] * 3).assign(id=range(300)), "y", refit=False, verbose=0)
    assert set(np.bincount((found.held_x.lines - 1) % 100)) == {0, 3}
    assert found.scores["accuracy"] < 0.8
    assert min(found.history.history["val_loss"]) > 0.5  # Guessing gives log(2).
    assert "200 of 300 rows repeat" in " ".join(found.notes)


def test_amounts_are_never_negative_and_the_callers_seed_is_kept():
    x = np.linspace(-3, 3, 100)
    xpnet.seed(7)
    expected = xpnet.random.next_seed()
    xpnet.seed(7)
    model = auto.train({"x": x, "y": np.exp(2 * x)}, "y", epochs=1, refit=False, verbose=0).model
    assert (xpnet.random.given_seed(), xpnet.random.next_seed()) == (7, expected)
    assert model.predict({"x": x}).min() == 0


def test_a_column_that_never_varied_has_no_effect(priced, houses):
    expected = priced.model.predict(houses)
    np.testing.assert_array_equal(priced.model.predict(houses.assign(floors=90)), expected)


def test_a_users_own_model_is_applied_to_a_table():
    model = xpnet.Sequential([layers.Dense(1, kernel_initializer=lambda shape: [[1], [10]])])
    model.compile(xpnet.optimizers.SGD(0.0), "mse", jit=False)
    model.fit(pd.DataFrame({"a": [1], "b": [2]}), [21], verbose=0)
    table = {"y": [21, 45], "b": [2, 4], "a": [1, 3]}
    assert auto.predict(model, table)["prediction"].tolist() == [21, 43]
    assert auto.evaluate(model, table, "y")["mae"] == 1
    with pytest.raises(DataError, match="does not know its target"):
        auto.evaluate(model, table)
    with pytest.raises(DataError, match="row 2, column 'a' holds no number"):
        auto.predict(model, table | {"a": [1, None]})


X = np.linspace(0, 1, 30)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (X, {"target": None}, "needs a target.*'x', 'y'"),
        (X, {"target": "why"}, "no column 'why'"),
        ([None] * 30, {}, "Every row of the data lacks a value for the target 'y'"),
        (["yes"] * 15 + ["Yes"] * 14 + [None], {}, "'y' of the data has only one class.*'yes'"),
        ([7] * 30, {}, "only one class or value, 7"),
        ([f"n{i}" for i in range(30)], {}, "30 different values in 30 rows"),
        (X, {"task": "classification"}, "30 different values in 30 rows"),
        (["a", "b"] * 15, {"task": "regression"}, "column 'y' holds the text 'a'"),
        ([1, 2] * 14 + [np.inf, 1], {}, "row 29, column 'y' holds inf"),
        ([0, 1] * 4 + [None] * 22, {}, "8 rows with a target"),
        (X, {"ignore": "x"}, "no column to learn from"),
        (X, {"task": "ranking"}, "Unknown task"),
        (X, {"max_size": "small"}, "like 16KB"),
        (X, {"epochs": 0}, "epochs must be"),
        (X, {"pretrained": "resnet18"}, "does not apply to a table"),
    ],
)
def test_what_cannot_be_learned_is_explained(y, options, message):
    with pytest.raises(ValueError, match=message):
        auto.train({"x": X, "y": y}, **({"target": "y"} | options))


@pytest.mark.parametrize(
    ("size", "count"), [("16KB", 16_000), ("16 KiB", 16_384), ("1.5mb", 1_500_000), (9000, 9000)]
)
def test_a_size_limit_is_read_as_bytes(size, count, monkeypatch):
    monkeypatch.setattr(auto.tables, "train_table", lambda *_, max_bytes, **__: max_bytes)
    assert auto.train({"x": X, "y": X}, "y", max_size=size) == count


def test_an_interrupted_run_resumes_to_the_same_model(result, flowers, tmp_path, monkeypatch):
    def interrupt(self, epoch, logs):
        if epoch == 12:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(xpnet.callbacks.History, "on_epoch_begin", interrupt)
        with pytest.raises(KeyboardInterrupt):
            auto.train(flowers, "species", checkpoint=tmp_path, verbose=0)
    resumed = auto.train(flowers, "species", checkpoint=tmp_path, verbose=0)
    assert resumed.history.history == result.history.history
    np.testing.assert_array_equal(resumed.model.predict(flowers), result.model.predict(flowers))


def test_a_size_that_is_too_small_names_the_commands_option():
    with pytest.raises(DataError, match="--max-size "):
        auto.train({"x": X, "y": X}, "y", max_size=1000)
