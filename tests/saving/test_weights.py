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


def test_skip_mismatch_leaves_whole_layers_that_do_not_fit(tmp_path):
    def made(features, classes):
        first = [xpnet.layers.Normalization(), xpnet.layers.Dense(4, bias_initializer="uniform")]
        rest = [xpnet.layers.Dense(3), xpnet.layers.Dense(classes, name="head")]
        return xpnet.Sequential([xpnet.Input((features,)), *first, *rest])

    old, new = made(2, 5), made(3, 2)
    old.layers[0].adapt(np.eye(2))
    old.save_weights(filepath=tmp_path / "old")
    wanted = [(old if i == 2 else new).layers[i].get_weights() for i in range(4)]
    with pytest.warns(UserWarning, match="do not fit .*'head'"):
        new.load_weights(path=tmp_path / "old", skip_mismatch=True)
    np.testing.assert_equal([layer.get_weights() for layer in new.layers], wanted)
    with pytest.raises(ValueError, match="adapt"):
        new.predict(np.eye(3))

    new.add(xpnet.layers.Dense(1))  # Positions no longer tell which weights belong together.
    with pytest.raises(xpnet.errors.ModelFileError, match="Nothing was changed"):
        new.load_weights(tmp_path / "old", skip_mismatch=True)


def test_the_names_of_keras_save_and_load_a_model(tmp_path):
    model = xpnet.Sequential([xpnet.Input((2,)), xpnet.layers.Dense(1)])
    xpnet.saving.save_model(model, filepath=tmp_path / "model")
    again = xpnet.models.load_model(tmp_path / "model", safe_mode=False)
    np.testing.assert_equal(again.get_weights(), model.get_weights())
    with pytest.raises(TypeError, match="filepath"):
        model.save(tmp_path / "one", path=tmp_path / "another")
