import numpy as np
import pytest
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight

import xpnet
from xpnet import auto
from xpnet.auto.decisions import decide, threshold_of, weights_of

X, NOISE = np.random.default_rng(0).normal(size=(2, 1000))
RARE = {"x": X, "y": np.where(X + NOISE > 1.8, "fraud", "ok")}
QUICK = {"epochs": 20, "refit": False, "verbose": 0}


def test_balanced_weights_are_scikit_learns():
    y = np.repeat([0, 1, 2], [5, 20, 75])
    expected = compute_class_weight("balanced", classes=np.arange(3), y=y)
    np.testing.assert_allclose(weights_of("balanced", "abc", y), expected)
    np.testing.assert_allclose(weights_of({"true": 3}, [False, True], np.arange(2)), [0.5, 1.5])


def test_class_weights_find_more_of_a_rare_class():
    plain, weighted = (auto.train(RARE, "y", class_weight=w, **QUICK) for w in (None, "balanced"))
    assert weighted.scores["balanced_accuracy"] > plain.scores["balanced_accuracy"] + 0.08


def test_a_threshold_is_scored_saved_and_can_be_changed(tmp_path):
    result = auto.train(RARE, "y", threshold={"fraud": 0.1}, **QUICK)
    risky = result.tested.predict_proba(result.held_x)[:, 0] >= 0.1
    assert result.scores["accuracy"] == metrics.accuracy_score(result.held_y == "fraud", risky)
    result.model.save(tmp_path / "m.xpnet")
    model = xpnet.load(tmp_path / "m.xpnet")
    risk, safety = model.predict_proba(RARE).T
    for given, fraud in ((None, risk >= 0.1), (0.7, safety < 0.7)):
        found = auto.predict(model, RARE, threshold=given)
        np.testing.assert_array_equal(found["prediction"] == "fraud", fraud)
        np.testing.assert_array_equal(found["probability"], np.where(fraud, risk, safety))
        right = np.mean(fraud == (RARE["y"] == "fraud"))
        assert auto.evaluate(model, RARE, threshold=given)["accuracy"] == right


@pytest.mark.parametrize("place", [0, 1, 2])
def test_the_models_own_methods_and_its_export_go_by_the_threshold(place, tmp_path):
    rows = {"x": X, "y": np.array([*"abc"])[np.digitize(X + NOISE, [-1, 1])]}
    auto.train(rows, "y", threshold={"abc"[place]: 0.2}, **QUICK).model.save(tmp_path / "m.xpnet")
    model = xpnet.load(tmp_path / "m.xpnet")
    p, others = model.predict_proba(rows), np.delete(np.arange(3), place)
    chosen = np.where(p[:, place] >= 0.2, place, others[p[:, others].argmax(axis=1)])
    assert (chosen != p.argmax(axis=1)).sum() > 50
    assert model.predict_classes(rows).tolist() == ["abc"[n] for n in chosen]
    for mistake in model.worst_mistakes(rows, rows["y"], count=1000):
        assert mistake.confidence == p[mistake.row, chosen[mistake.row]]
    xpnet.interop.to_c(model, tmp_path, name="m")
    assert (
        f"The class is {place} if its probability is at least 0.2" in (tmp_path / "m.h").read_text()
    )


def test_below_its_threshold_a_class_gives_way_to_the_likeliest_other():
    p = np.array([[0.7, 0.1, 0.2], [0.8, 0.15, 0.05]])
    assert decide(p, threshold_of({"a": 0.8}, "abc")).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (RARE["y"], {"threshold": 30}, "below 1"),
        (RARE["y"], {"threshold": {"frod": 0.1}}, "the classes are 'fraud', 'ok'"),
        (np.arange(1000) % 3, {"threshold": 0.1}, "must name one of the classes"),
        (RARE["y"], {"class_weight": "even"}, "'balanced' or a dict"),
        (RARE["y"], {"class_weight": {"ok": -1}}, "A class weight must be"),
        (NOISE, {"class_weight": "balanced"}, "this is a regression"),
        (NOISE, {"threshold": 0.5}, "this is a regression"),
    ],
)
def test_mistakes_are_explained(y, options, message):
    with pytest.raises(ValueError, match=message):
        auto.train({"x": X, "y": y}, "y", **options)
