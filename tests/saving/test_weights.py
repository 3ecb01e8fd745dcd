import numpy as np
import pytest

import xpnet
from numerics import require
from saved_models import X, assert_same_weights, classifier, train
from xpnet import layers
from xpnet.errors import ModelFileError


@pytest.mark.parametrize("method", ["save", "save_weights"])
def test_weights_go_by_position(method, tmp_path):
    model, other = classifier(), classifier()
    train(model)
    other.predict(X)
    getattr(model, method)(tmp_path / "w")
    other.load_weights(tmp_path / "w")
    np.testing.assert_array_equal(other.predict(X), model.predict(X))
    for each in (model, other):  # The moving statistics go on from where they were.
        each.layers[1](np.ones((2, 5)), training=True)
    assert_same_weights(other, model)


def test_an_adapted_normalization_is_ready(tmp_path):
    model, other = (xpnet.Sequential([xpnet.Input((4,)), layers.Normalization()]) for _ in "ab")
    model.layers[0].adapt(X)
    model.save_weights(tmp_path / "w")
    other.load_weights(tmp_path / "w")
    np.testing.assert_allclose(other.predict(X), (X - X.mean(0)) / X.std(0), atol=1e-5)


def test_a_normalization_still_knows_the_order_of_its_columns(tmp_path):
    frame = require("pandas").DataFrame(X, columns=list("abcd"))
    model, other = (xpnet.Sequential([xpnet.Input((4,)), layers.Normalization()]) for _ in "ab")
    model.layers[0].adapt(frame)
    model.save_weights(tmp_path / "w")
    other.load_weights(tmp_path / "w")
    expected = (X - X.mean(0)) / X.std(0)
    np.testing.assert_allclose(other.predict(frame[list("bacd")]), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("units", "message"),
    [((3, 5), r"is float32\[3, 2\], but the model's .* float32\[3, 5\]"), ((3,), "has 4 weights")],
)
def test_mismatched_weights_change_nothing(units, message, tmp_path):
    saved, model = (
        xpnet.Sequential([xpnet.Input((4,)), *map(layers.Dense, each)]) for each in ((3, 2), units)
    )
    saved.save_weights(tmp_path / "w")
    before = model(X)
    with pytest.raises(ModelFileError, match=message):
        model.load_weights(tmp_path / "w")
    np.testing.assert_array_equal(model(X), before)


def test_an_unbuilt_model_has_no_weights_to_save_or_load(tmp_path):
    model = xpnet.Sequential([layers.Dense(1)])
    for method in (model.save_weights, model.load_weights):
        with pytest.raises(ValueError, match="no weights yet"):
            method(tmp_path / "w")
