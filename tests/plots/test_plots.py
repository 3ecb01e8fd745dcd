import xml.etree.ElementTree as ET
from io import BytesIO

import matplotlib
import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

import xpnet
from xpnet import layers, plots
from xpnet.errors import ShapeError

NAMES = ["<script>", "=1+1", "$x$", "_a", r"$\bad{$"]
X, Y = datasets.load_digits(n_class=5, return_X_y=True)
IMAGES, LABELS = X[:100].reshape(-1, 8, 8, 1) / 16, np.take(NAMES, Y[:100])


def texts(figure):
    """What is drawn as plain text. A formula would be split into glyphs."""
    file = BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    nodes = ET.fromstring(file.getvalue()).iter("{http://www.w3.org/2000/svg}text")
    return [node.text or "" for node in nodes]


@pytest.fixture(scope="module")
def cnn():
    xpnet.seed(0)
    stack = [layers.Conv2D(4, 3, activation="relu", name="$x$"), layers.Conv2D(5, 3, name="_a")]
    model = xpnet.Sequential([*stack, layers.Flatten(), layers.Dense(5)], classes=NAMES)
    model.compile("sgd", "crossentropy", [xpnet.metrics.Accuracy(name="$x$")], jit=False)
    model.fit(IMAGES, LABELS, epochs=4, initial_epoch=2, validation_split=0.2, verbose=0)
    return model


def plane(kernel, loss, **options):
    dense = layers.Dense(len(kernel[0]), use_bias=False)
    model = xpnet.Sequential([xpnet.Input((2,)), dense], **options)
    model.set_weights([np.array(kernel)])
    model.compile(xpnet.optimizers.SGD(0.0), loss, jit=False)
    return model


def test_history_pairs_each_score_with_its_validation(cnn):
    figure = plots.history(cnn)
    drawn = [line.get_xydata().T.tolist() for ax in figure.axes for line in ax.lines]
    names = ["loss", "val_loss", "$x$", "val_$x$"]
    assert drawn == [[[3, 4], cnn.history.history[name]] for name in names]
    assert "$x$" in texts(figure)
    with pytest.raises(ValueError, match="no epochs"):
        plots.history(xpnet.Sequential())


def test_history_marks_the_epoch_that_was_kept():
    figure = plots.history({"loss": [3, 1, 2]}, kept=2)
    assert list(figure.axes[0].lines[-1].get_xdata()) == [2, 2] and "kept: epoch 2" in texts(figure)


def test_confusion_has_true_classes_down_the_side():
    matrix = xpnet.metrics.confusion_matrix([0, 0, 0, 1], [0, 1, 1, 1], NAMES)
    figure = plots.confusion_matrix(matrix)
    cells = {text.get_position(): text.get_text() for text in figure.axes[0].texts}
    assert cells == {(0, 0): "1", (1, 0): "2", (1, 1): "1"}
    assert all(texts(figure).count(name) == 2 for name in NAMES)
    assert "67%" in texts(plots.confusion_matrix(matrix, normalize=True))


def test_many_classes_get_their_commonest_mistakes():
    matrix = xpnet.metrics.confusion_matrix([*range(500), 7], [*range(500), 9])
    assert "7 taken for 9" in texts(plots.confusion_matrix(matrix))


def test_mistakes_show_their_own_pictures(cnn):
    figure, found = (
        plots.worst_mistakes(cnn, IMAGES, LABELS, 7),
        cnn.worst_mistakes(IMAGES, LABELS, 7),
    )
    drawn = texts(figure)
    for ax, mistake in zip(figure.axes, found, strict=True):
        np.testing.assert_allclose(ax.images[0].get_array(), IMAGES[mistake.row, ..., 0])
        assert f"row {mistake.row}: {LABELS[mistake.row]}" in drawn


def test_mistakes_in_a_table_are_bars():
    model, x = plane([[1], [1]], "crossentropy", classes=["$x$", "_a"]), [[1, 2], [-1, 0]]
    assert "row 0: $x$ taken for _a" in texts(plots.worst_mistakes(model, x, ["$x$", "$x$"]))
    assert "No mistakes" in texts(plots.worst_mistakes(model, x, ["_a", "$x$"]))


def test_the_boundary_follows_the_columns_by_name():
    frame, y = pd.DataFrame({"$x$": [-1.0, 1], "_a": [-3.0, 3]}), ["_a", "$y$"]
    model = plane([[1], [0]], "crossentropy", classes=y)
    model.fit(frame, y, verbose=0)
    figure = plots.decision_boundary(model, frame[["_a", "$x$"]], y, resolution=4)
    ax = figure.axes[0]
    dots = ax.collections[0].get_facecolors()
    expected = np.broadcast_to(dots[[0, 0, 1, 1], None], (4, 4, 4))  # The class changes upwards.
    np.testing.assert_allclose(ax.images[0].get_array(), expected)
    assert ax.images[0].origin == "lower"
    assert [text for text in texts(figure) if text in ("$x$", "$y$", "_a")] == ["_a", "$x$", *y]
    with pytest.raises(ShapeError, match="two columns"):
        plots.decision_boundary(model, X, Y)


def test_a_regression_over_the_plane_and_against_the_truth():
    model, x, y = plane([[1], [10]], "mse"), np.array([[0.0, 0], [10, 10]]), [5, 100]
    image = plots.decision_boundary(model, x, y, resolution=2).axes[0].images[0]
    np.testing.assert_allclose(image.get_array(), [[-11, 1], [109, 121]])
    figure = plots.predictions(model, x, y, names=["$x$"])
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[5, 0], [100, 110]]
    assert "$x$" in texts(figure)


def test_filters_and_feature_maps(cnn):
    figure = plots.filters(cnn, count=1)
    sheet = figure.axes[0].images[0].get_array()
    np.testing.assert_array_equal(sheet[::7, ::7], cnn.get_weights()[0][:, :, 0, 0])
    assert "$x$: 1 of 4 filters" in texts(figure)
    assert "_a: 5 of 5 filters across, 4 of 4 channels down" in texts(plots.filters(cnn, "_a"))
    assert texts(plots.feature_maps(cnn, IMAGES, row=3)) == ["$x$  (6, 6, 4)", "_a  (4, 4, 5)"]
    with pytest.raises(ShapeError, match="pass shape="):
        plots.filters(plane([[1], [1]], "mse"))
    with pytest.raises(ShapeError, match="Feature maps have shape"):
        plots.feature_maps(plane([[1], [1]], "mse"), [[1, 2]])


def test_layer_statistics_and_the_learning_rate(cnn):
    figure, found = (
        plots.layer_statistics(cnn, IMAGES, LABELS),
        cnn.layer_statistics(IMAGES, LABELS),
    )
    assert list(figure.axes[0].lines[0].get_xdata()) == [s.gradient for s in found if s.gradient]
    assert {"$x$", "_a"} <= set(texts(figure))
    search = cnn.find_learning_rate(IMAGES, LABELS, steps=12, low=0.01)
    assert f"suggested: {search.suggestion:g}" in texts(search.plot())
