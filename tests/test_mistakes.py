"""The mistakes that beginners make most. Each must lead to its fix, from the user's own line."""

import traceback
import warnings

import numpy as np
import pytest

import xpnet
from xpnet import layers
from xpnet.layers import Conv2D, Dense, Flatten, MaxPooling2D, Rescaling

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 4))
LABELS, FLAGS = np.arange(12) % 3, np.arange(12) % 2
IMAGES = xpnet.datasets.load("fashion-sample").x_train[:12]
GREY = (28, 28, 1)


def stack(*parts, shape=(4,)):
    return xpnet.Sequential([xpnet.Input(shape), *(parts or [Dense(3, "softmax")])])


def ready(*parts, loss="sparse_categorical_crossentropy", metrics=(), shape=(4,)):
    model = stack(*parts, shape=shape)
    model.compile("adam", loss, metrics, jit=False)
    return model


def trained_on_fractions():
    model = ready(Flatten(), Dense(3), shape=GREY)
    model.fit(IMAGES / 255, LABELS)
    return model


class Mine(xpnet.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(x)


def frame(**more):
    import pandas as pd

    return pd.DataFrame({"age": X[:, 0], "size": X[:, 1], "weight": X[:, 2], **more})


LOGITS = xpnet.losses.SparseCategoricalCrossentropy(from_logits=True)
REFUSED = {
    # Shapes
    "no Flatten": (
        lambda: ready(Dense(3), shape=GREY).fit(IMAGES, LABELS),
        "put Flatten or global pooling",
    ),
    "no channel axis": (
        lambda: stack(Conv2D(4, 3), shape=(28, 28)),
        "make the Input's shape (28, 28, 1)",
    ),
    "channels first": (
        lambda: stack(Conv2D(4, 3), shape=GREY).predict(np.moveaxis(IMAGES, -1, 1)),
        "np.moveaxis(x, 1, -1)",
    ),
    "too much pooling": (
        lambda: stack(MaxPooling2D(16), Conv2D(4, 3), shape=GREY),
        "less pooling before it",
    ),
    "rows counted in the Input": (
        lambda: stack(shape=X.shape).predict(X),
        "leave their number out of the Input's shape",
    ),
    "one example without a batch": (lambda: stack().predict(X[0]), "pass x[None]"),
    "x and y from different splits": (lambda: ready().fit(X, LABELS[:9]), "x has 12 and y has 9"),
    # Labels
    "labels from 1": (lambda: ready().fit(X, LABELS + 1), "Number the labels from 0"),
    "three classes for one unit": (
        lambda: ready(Dense(1, "sigmoid"), loss="binary_crossentropy").fit(X, LABELS),
        "give the last layer one unit for each",
    ),
    "no labels": (lambda: ready().fit(X), "Pass x and y apart"),
    "too few classes for one-hot rows": (
        lambda: xpnet.utils.to_categorical(LABELS + 1, 3),
        "below num_classes=3, not 3",
    ),
    # The loss and the last layer
    "softmax over one unit": (lambda: stack(Dense(1, "softmax")), "Use 'sigmoid'"),
    "categorical loss for one unit": (
        lambda: ready(Dense(1, "sigmoid"), loss="categorical_crossentropy"),
        "Use loss='crossentropy'",
    ),
    "from_logits after softmax": (lambda: ready(loss=LOGITS), "Leave from_logits out"),
    "hinge after sigmoid": (
        lambda: ready(Dense(1, "sigmoid"), loss="hinge"),
        "Remove that activation",
    ),
    "mse for classes": (lambda: ready(loss="mse").fit(X, LABELS), "loss='crossentropy'"),
    "accuracy for a quantity": (
        lambda: ready(Dense(1), loss="mse", metrics=["accuracy"]).fit(X, X[:, 0]),
        "metrics=['mae']",
    ),
    # The order of things
    "fit before compile": (lambda: stack().fit(X, LABELS), "First call model.compile("),
    "summary before any shape": (
        lambda: xpnet.Sequential([Dense(3)]).summary(),
        "Start it with xpnet.Input(shape)",
    ),
    "val_loss without validation": (
        lambda: ready().fit(X, LABELS).history["val_loss"],
        "pass validation_split or validation_data to fit",
    ),
    # Inside a layer
    "NumPy": (lambda: stack(Mine(lambda x: np.exp(x))), "xp = xpnet.array_namespace(x)"),
    "if": (lambda: stack(Mine(lambda x: x if x > 0 else -x)), "xp.where(condition, a, b)"),
    "an array's method": (lambda: stack(Mine(lambda x: x.nonzero())), "xpnet.ops"),
    "one random number": (lambda: stack(Mine(lambda x: x + RNG.normal())), "from xpnet.random"),
    "no return": (lambda: stack(Mine(lambda x: None)), "must return arrays, not None"),
    # Paths and data frames
    "a path as data": (lambda: ready().fit("homes.csv", LABELS), "xpnet.data.read_table"),
    "saving to a missing folder": (lambda: stack().save("no/such.xpnet"), "create it first"),
    "a column of text": (lambda: ready().fit(frame(town="Ely"), LABELS), "TableEncoder.fit("),
    "a missing value": (lambda: ready().fit(frame(gap=np.nan), LABELS), "Fill in"),
    "NaN in a direct call": (lambda: stack()(X * np.nan), "nan at row 0, column 0"),
    "the target among the columns": (
        lambda: ready(shape=(3,)).fit(frame(kind=LABELS), LABELS),
        "Is the target still among the columns?",
    ),
    # Typing
    "an argument of fit": (lambda: ready().fit(X, LABELS, epoch=2), "mean 'epochs'?"),
    "an argument of a layer": (lambda: Dense(3, activaton="relu"), "mean 'activation'?"),
    "an activation": (lambda: Dense(3, "Relu"), "mean 'relu'?"),
    "a layer": (lambda: layers.Maxpooling2D(), "mean 'MaxPooling2D'?"),
    "a loss": (lambda: ready(loss="binary_cross_entropy"), "mean 'binary_crossentropy'?"),
    "an optimizer": (lambda: stack().compile("adma", "mse"), "mean 'adam'?"),
    "lr": (lambda: xpnet.optimizers.Adam(lr=0.1), "Write learning_rate="),
    "a layer without brackets": (lambda: stack(Flatten), "Write Flatten(...)"),
    "layers without a list": (lambda: xpnet.Sequential(Flatten(), Dense(3)), "Sequential([a, b"),
    "a share in percent": (lambda: layers.Dropout(50), "below 1, not 50"),
}
WARNED = {
    "pixels never scaled": (
        lambda: ready(Flatten(), Dense(3), shape=GREY).fit(IMAGES, LABELS),
        "Put layers.Rescaling(1 / 255) first",
    ),
    "pixels scaled twice": (
        lambda: ready(Rescaling(1 / 255), Flatten(), Dense(3), shape=GREY).fit(
            IMAGES / 255, LABELS
        ),
        "Remove that layer",
    ),
    "new pixels not scaled": (
        lambda: trained_on_fractions().predict(IMAGES),
        "Scale it as the training data was",
    ),
    "test pixels not scaled": (
        lambda: trained_on_fractions().evaluate(IMAGES, LABELS),
        "Scale it as the training data was",
    ),
    "validation pixels not scaled": (
        lambda: trained_on_fractions().fit(IMAGES / 255, LABELS, validation_data=(IMAGES, LABELS)),
        "validation x holds pixels from 0 to 255",
    ),
    "relu before cross-entropy": (
        lambda: ready(Dense(3, "relu")).fit(X, LABELS),
        "activation='softmax'",
    ),
    "sigmoid before large targets": (
        lambda: ready(Dense(1, "sigmoid"), loss="mse").fit(X, 100 * X[:, 0]),
        "Remove it, or rescale",
    ),
}


@pytest.fixture(autouse=True)
def as_a_user(monkeypatch, tmp_path):
    monkeypatch.delenv("XPNET_TRACEBACK", raising=False)
    monkeypatch.chdir(tmp_path)


def frames_of(mistake):
    with pytest.raises(Exception) as caught:
        mistake()
    return caught.value, traceback.extract_tb(caught.tb)


@pytest.mark.parametrize(("mistake", "fix"), REFUSED.values(), ids=REFUSED)
def test_a_mistake_is_refused_with_its_fix_from_the_users_line(mistake, fix):
    error, frames = frames_of(mistake)
    assert fix in str(error)
    assert sum(frame.filename != __file__ for frame in frames) == 1


@pytest.mark.parametrize(("mistake", "fix"), WARNED.values(), ids=WARNED)
def test_a_likely_mistake_gets_one_warning_at_the_users_line(mistake, fix):
    with pytest.warns(UserWarning) as caught:
        mistake()
    assert [(fix in str(w.message), w.filename) for w in caught] == [(True, __file__)]


@pytest.mark.parametrize(
    ("front", "x"),
    [
        (lambda: [Rescaling(1 / 255)], IMAGES),
        (list, IMAGES / 255),
        (lambda: [Conv2D(1, 3), layers.BatchNormalization()], IMAGES),
        (lambda: [Rescaling(2, -1)], IMAGES / 255),
        (list, (IMAGES > 99).astype("uint8")),
    ],
)
def test_well_scaled_pixels_get_no_warning(front, x):
    with warnings.catch_warnings(action="error"):
        model = ready(*front(), Flatten(), Dense(3), shape=GREY)
        model.fit(x, LABELS, validation_data=(x, LABELS))
        assert model.predict(x).shape == (12, 3)


def test_an_error_inside_a_layer_ends_at_its_line_and_says_how_to_see_more():
    _, frames = frames_of(REFUSED["NumPy"][0])
    assert "np.exp(x)" in frames[-1].line
    assert any("XPNET_TRACEBACK=full" in frame.line for frame in frames)


def test_the_full_traceback_has_xpnets_frames(monkeypatch):
    monkeypatch.setenv("XPNET_TRACEBACK", "full")
    assert "invoke" in [frame.name for frame in frames_of(REFUSED["NumPy"][0])[1]]


def test_a_direct_call_takes_a_frames_columns_by_name():
    model, table = ready(shape=(3,)), frame()
    model.fit(table, LABELS)
    shuffled = table[["weight", "age", "size"]]
    np.testing.assert_array_equal(model(shuffled), model(X[:, :3]))


def test_config_turns_the_filtering_of_tracebacks_off_and_on(monkeypatch):
    def files():
        with pytest.raises(TypeError) as caught:
            xpnet.layers.Dense(1)(xpnet.layers.Dense(1))
        return {entry.path.name for entry in caught.traceback}

    monkeypatch.setenv("XPNET_TRACEBACK", "")
    xpnet.config.disable_traceback_filtering()
    assert "base.py" in files()
    xpnet.config.enable_traceback_filtering()
    assert "base.py" not in files()
