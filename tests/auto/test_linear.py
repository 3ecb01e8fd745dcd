import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import make_classification, make_regression
from sklearn.linear_model import LogisticRegression, Ridge

from xpnet import auto
from xpnet.auto.blending import best_blend, best_line
from xpnet.auto.linear import path


def two_weightings(rows):
    return np.array([np.ones(rows), np.arange(rows) % 3])


@pytest.mark.parametrize(("rows", "features"), [(60, 9), (20, 45)])
def test_ridge_agrees_with_scikit_learn(rows, features):
    x, y = make_regression(rows, features, n_targets=2, noise=80, bias=3, random_state=0)
    x, y, weights = x + 4, y / y.std(), two_weightings(rows)
    for penalty, line in zip((30, 3), path(x, y, 2, weights, (30, 3)), strict=True):
        for found, each in zip(line(x).transpose(1, 2, 0), weights, strict=True):
            np.testing.assert_allclose(found, Ridge(penalty).fit(x, y, each).predict(x), atol=0.005)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_logistic_agrees_with_scikit_learn(dtype):
    x, y = make_classification(90, 8, n_informative=4, n_classes=3, shift=2, random_state=0)
    weights = two_weightings(90)
    for penalty, line in zip((20, 2), path(x.astype(dtype), y, 3, weights, (20, 2)), strict=True):
        for found, each in zip(line(x).transpose(1, 2, 0), weights, strict=True):
            oracle = LogisticRegression(C=1 / penalty, tol=1e-9, max_iter=1000).fit(x, y, each)
            np.testing.assert_allclose(found, oracle.decision_function(x), atol=0.02)


def test_a_line_is_judged_on_rows_that_it_has_not_seen():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(80, 200)), rng.normal(size=(80, 1))
    folds = np.arange(80) % 8 == np.arange(8)[:, None]
    penalty, _, found = best_line(x, y, 1, np.ones(80), folds)
    assert penalty >= 300
    assert np.mean((found.T - y) ** 2) > 0.9 * y.var()


def test_each_target_takes_the_model_that_predicts_it():
    y, noise = np.random.default_rng(0).normal(size=(2, 2, 500))
    networks, line = np.array([y[0], noise[0]]), np.array([noise[1], y[1]])
    blend = best_blend(networks, line, y.T, np.ones(500))
    assert (blend.networks.tolist(), blend.line.tolist()) == ([1, 0], [0, 1])


def test_logits_that_are_too_sure_are_scaled_back():
    rng = np.random.default_rng(0)
    odds = rng.normal(size=20_000) * 2
    y = (rng.random(20_000) < expit(odds)).astype(int)
    blend = best_blend(np.array([0 * odds, odds * 2**0.5]), None, y, np.ones(20_000))
    assert blend.networks == pytest.approx([2**-0.5] * 2)


def test_a_linear_rule_in_many_columns_is_learned_as_well_as_by_a_linear_model():
    rng = np.random.default_rng(1)
    x = pd.DataFrame(rng.normal(size=(2300, 30))).add_prefix("x")
    y = x @ rng.normal(size=30) > 0
    result = auto.train(x.assign(y=y)[:300], "y", verbose=0)
    expected = LogisticRegression().fit(x[:300], y[:300]).score(x[300:], y[300:])
    assert np.mean(result.model.predict_classes(x[300:]) == y[300:]) > expected - 0.01
    assert auto.evaluate(result.model, x.assign(y=y)[300:])["accuracy"] > expected - 0.01
    assert any("One linear layer" in note for note in result.notes)
