"""What the models of tables learn, and that they fit their budget and export."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline

import c_programs
import xpnet
from numerics import require
from real_data import outside_file
from xpnet import auto
from xpnet.auto import ensemble
from xpnet.auto.blending import Blend
from xpnet.auto.table_models import bin_edges
from xpnet.errors import DataError


@pytest.fixture(scope="module")
def stepped():
    """Six inputs, and a price that jumps at thresholds of two of them."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(size=(3000, 5)), columns=list("abcde"))
    frame["town"] = rng.choice(["Ayr", "Ely", "Wick"], 3000)
    price = (
        np.floor(frame["a"] * 7) % 2 + (frame["b"] > 0.3) * (frame["town"] == "Ely") + frame["c"]
    )
    return frame.assign(price=price + rng.normal(0, 0.2, 3000))


@pytest.fixture(scope="module")
def learned(stepped):
    return auto.train(stepped[:2000], "price", verbose=0).model


def test_steps_are_learned_about_as_well_as_by_boosted_trees(stepped, learned):
    x, y = stepped.drop(columns="price").astype({"town": "category"}), stepped["price"]
    trees = HistGradientBoostingRegressor(random_state=0).fit(x[:2000], y[:2000])
    expected = trees.score(x[2000:], y[2000:])
    assert r2_score(y[2000:], learned.predict(stepped[2000:])) > expected - 0.02


def test_the_exports_predict_what_the_model_does(stepped, learned, tmp_path):
    x = learned.preprocessing.numbers(stepped[:200]).astype("float32")
    expected = learned.predict(stepped[:200])
    export = xpnet.interop.to_c(learned, tmp_path)
    np.testing.assert_allclose(c_programs.run(export, learned, x), expected, atol=1e-3)
    export = xpnet.interop.to_c(learned, tmp_path, quantize="int8", calibration=stepped[:2000])
    assert not export.float_layers
    assert c_programs.column_errors(c_programs.run(export, learned, x), expected) < 0.05
    xpnet.interop.to_onnx(learned, tmp_path / "model.onnx")
    session = require("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {"encoded": x})[0], expected, atol=1e-3)


def test_a_common_value_leaves_the_other_values_their_bins():
    x = np.r_[np.zeros(9000), np.arange(1, 1001)][:, None]
    (edges,) = bin_edges(x, [0], 11)
    np.testing.assert_allclose(edges, [0, 0, *range(100, 1001, 100)][-len(edges) :], atol=1)
    assert len(edges) >= 11


@pytest.mark.parametrize("size", [6_000, 16_000, 60_000])
def test_code_and_constants_fit_the_budget(stepped, tmp_path, size):
    result = auto.train(stepped, "price", max_size=size, epochs=30, verbose=0)
    sections, _ = c_programs.cortex_m4_sections(xpnet.interop.to_c(result.model, tmp_path))
    assert size / 3 < sections[".text"] + sections[".rodata"] + sections[".data"] <= size
    if size >= 16_000:
        assert result.scores["r2"] > 0.8  # The noise leaves 0.93, and a linear model gets 0.4.


@pytest.mark.parametrize("size", [24_000, 30_000, 36_000])
def test_the_bins_of_many_columns_count_against_the_budget(monkeypatch, tmp_path, size):
    blended_as(monkeypatch, 0.5, 1)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 41))).add_prefix("x")
    model = auto.train(frame, "x0", max_size=size, epochs=1, refit=False, verbose=0).model
    sections, _ = c_programs.cortex_m4_sections(xpnet.interop.to_c(model, tmp_path))
    assert sections[".text"] + sections[".rodata"] <= size


def test_rare_categories_are_dropped_to_fit_the_budget(tmp_path):
    rng = np.random.default_rng(0)
    shops = rng.zipf(1.3, 4000) % 90
    data = {"shop": [f"s{n}" for n in shops], "y": np.where(shops % 2, "odd", "even")}
    result = auto.train(data, "y", max_size="5KB", epochs=20, verbose=0)
    sections, _ = c_programs.cortex_m4_sections(xpnet.interop.to_c(result.model, tmp_path))
    assert sections[".text"] + sections[".rodata"] <= 5000
    assert "rarest words and categories" in " ".join(result.notes)
    assert result.scores["accuracy"] > 0.8


def test_a_budget_that_nothing_fits_names_one_that_works(stepped):
    with pytest.raises(DataError, match=r"more than 1,000\. Pass max_size='(\d+KB)'") as refusal:
        auto.train(stepped, "price", max_size=1000, verbose=0)
    size = str(refusal.value).split("'")[1]
    assert auto.train(stepped, "price", max_size=size, epochs=1, verbose=0).model.count_params()


def blended_as(monkeypatch, networks, outputs):
    blend = Blend(np.full(outputs, networks), np.full(outputs, 1 - networks))
    monkeypatch.setattr(ensemble, "best_blend", lambda *_: blend)


@pytest.mark.parametrize("networks", [0.0, 1.0])
def test_class_weights_multiply_the_odds_in_each_part(monkeypatch, networks):
    blended_as(monkeypatch, networks, 2)
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=2000), "y": rng.random(2000) < 0.1}
    result = auto.train(data, "y", class_weight={False: 1, True: 4}, epochs=20, verbose=0)
    odds = 4 * data["y"].sum() / (~data["y"]).sum()
    for model in (result.tested, result.model):
        assert model.predict_proba(data)[:, 1].mean() == pytest.approx(odds / (1 + odds), abs=0.04)


def test_each_part_counts_by_its_share(monkeypatch):
    blended_as(monkeypatch, 0.25, 1)
    x = np.linspace(-1, 1, 1000)
    result = auto.train({"x": x, "y": x + x**2}, "y", verbose=0)
    best_line = x + 1 / 3
    for model in (result.tested, result.model):
        found = model.predict({"x": x})[:, 0]
        np.testing.assert_allclose(found, 0.25 * (x + x**2) + 0.75 * best_line, atol=0.05)


def test_free_text_comes_within_a_point_of_tf_idf_with_logistic_regression():
    names = ["amazon_cells", "imdb", "yelp"]
    files = [outside_file("text", f"{name}_labelled.txt") for name in names]
    frame = pd.concat(pd.read_csv(f, sep="\t", quoting=3, names=["text", "y"]) for f in files)
    train, test = frame[np.arange(3000) % 3 > 0], frame[::3]
    oracle = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(train["text"], train["y"])
    found = auto.evaluate(auto.train(train, "y", verbose=0).model, test)["accuracy"]
    assert found > oracle.score(test["text"], test["y"]) - 0.01


@pytest.mark.parametrize("kinds", [2, 3, 4, 5])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_fewer_different_rows_than_members_are_learned(kinds, task):
    x = np.arange(20 * kinds) % kinds * 1.5
    model = auto.train({"x": x, "y": (x > 0) * 1}, "y", task=task, keep="x", verbose=0).model
    found = auto.predict(model, {"x": x})["prediction"]
    np.testing.assert_allclose(found, x > 0, atol=0.3)
