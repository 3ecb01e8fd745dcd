"""The options of `summary`, and the diagram of `plot_model`."""

import itertools
from xml.etree import ElementTree

import pytest
from matplotlib.patches import FancyArrowPatch, Rectangle

import xpnet
from xpnet import layers

NAME = "$x^$ <b>&"


@pytest.fixture
def model():
    x = xpnet.Input((4,), name="x")
    inner = xpnet.Sequential(
        [layers.Dense(3, "relu", name="a", trainable=False), layers.Dense(4, name="b")], name="in"
    )
    return xpnet.Model(x, layers.Add(name=NAME)([x, inner(x)]))


def summary(model, **options):
    model.summary(print_fn=(texts := []).append, **options)
    return texts[0].splitlines()[1:-3]


def test_a_summary_lists_inner_layers_and_what_is_frozen(model):
    lines = summary(model, expand_nested=True, show_trainable=True)
    assert [line.split() for line in lines if line.startswith(">")] == [
        [">", "a", "(Dense)", "(None,", "3)", "15", "no"],
        [">", "b", "(Dense)", "(None,", "4)", "16", "yes"],
    ]


@pytest.mark.parametrize("width", [45, 120])
def test_a_summary_has_the_line_length_and_loses_no_text(model, width):
    def letters(lines):
        return sorted("".join(lines).replace(" ", "").replace("-", ""))

    lines = summary(model, line_length=width)
    assert max(map(len, lines)) == width
    assert letters(lines) == letters(summary(model))


@pytest.mark.parametrize("rankdir", ["TB", "LR"])
def test_a_diagram_has_a_box_for_each_call_and_an_arrow_for_each_input(model, tmp_path, rankdir):
    shown = {"show_layer_names": True, "show_shapes": True, "show_layer_activations": True}
    path = tmp_path / "model.svg"
    figure = xpnet.utils.plot_model(model, path, rankdir=rankdir, expand_nested=True, **shown)
    (ax,) = figure.axes
    assert {NAME, "in/a", "relu", "(None, 3)"} <= {text.get_text() for text in ax.texts}
    boxes = [patch.get_window_extent() for patch in ax.patches if isinstance(patch, Rectangle)]
    assert len(boxes) == 4
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    for extent in (text.get_window_extent() for text in ax.texts):
        assert any(box.contains(*extent.min) and box.contains(*extent.max) for box in boxes)
    arrows = [patch for patch in ax.patches if isinstance(patch, FancyArrowPatch)]
    assert sum(arrow.get_arrowstyle().arrow == "-|>" for arrow in arrows) == 4
    assert ElementTree.parse(path).getroot().tag.endswith("svg")
