import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification, make_regression
from sklearn.linear_model import LogisticRegression, RidgeCV

from xpnet import auto
from xpnet.auto.linear import logistic, ridge


@pytest.mark.parametrize(("rows", "features"), [(60, 9), (20, 45)])
def test_ridge_agrees_with_scikit_learn(rows, features):
    x, y = make_regression(rows, features, n_targets=2, noise=80, bias=3, random_state=0)
    expected = RidgeCV(np.logspace(-3, 4, 15)).fit(x, y)
    kernel, bias = ridge(x, y)
    np.testing.assert_allclose(kernel, expected.coef_.T, rtol=1e-6)
    np.testing.assert_allclose(bias, expected.intercept_, rtol=1e-6)


def test_logistic_agrees_with_scikit_learn():
    x, y = make_classification(90, 8, n_informative=4, n_classes=3, shift=2, random_state=0)
    for penalty, (kernel, bias) in zip((20, 2), logistic(x, y, 3, (20, 2)), strict=True):
        expected = LogisticRegression(C=1 / penalty, tol=1e-9, max_iter=1000).fit(x, y)
        np.testing.assert_allclose(x @ kernel + bias, expected.decision_function(x), atol=0.01)


def test_a_linear_rule_in_many_columns_is_learned_as_well_as_by_a_linear_model():
    rng = np.random.default_rng(1)
    x = pd.DataFrame(rng.normal(size=(2300, 30))).add_prefix("x")
    y = x @ rng.normal(size=30) > 0
    result = auto.train(x.assign(y=y)[:300], "y", verbose=0)
    expected = LogisticRegression().fit(x[:300], y[:300]).score(x[300:], y[300:])
    assert np.mean(result.model.predict_classes(x[300:]) == y[300:]) > expected - 0.01
    assert auto.evaluate(result.model, x.assign(y=y)[300:])["accuracy"] > expected - 0.01
    assert any("One linear layer" in note for note in result.notes)
