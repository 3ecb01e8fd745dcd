"""A model's answers beside the true ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet._base.arguments import flag
from xpnet.diagnostics import reports
from xpnet.metrics import ConfusionMatrix
from xpnet.models import Model
from xpnet.network.network import network_of
from xpnet.plots import drawing
from xpnet.plots.drawing import LITERAL, Plot, panel, panels, text

_MOST_NUMBERED = 20
_MOST_NAMED = 50
_MOST_TARGETS = 12


def confusion_matrix(
    source: Any, x: Any = None, y: Any = None, *, normalize: bool = False, ax: Any = None
) -> Any:
    """Draw how often each class is taken for each other.

    A cell's shade is its share of the true class, so rare classes show too. Past 50 classes, bars
    show the commonest mistakes.

    Args:
        source: A model, or a matrix that `model.confusion_matrix` returned.
        x: For a model, the rows to classify, or an `ImageFolder`.
        y: Their true labels. Leave it out if `x` holds them.
        normalize: Whether to write each cell's share in place of its count.
        ax: Matplotlib axes to draw into. By default it makes a new figure.

    Returns:
        A Matplotlib figure.
    """
    flag(normalize, "normalize")
    matrix = source if isinstance(source, ConfusionMatrix) else source.confusion_matrix(x, y)
    size, counts = len(matrix.classes), matrix.counts
    if size > _MOST_NAMED:
        mistakes = matrix.mistakes(20)
        names = [f"{text(true)} taken for {text(answer)}" for true, answer, _ in mistakes]
        return _bars(ax, names, [rows for *_, rows in mistakes], f"rows, among {size} classes")
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)
    names = [text(name, 20) for name in matrix.classes]
    side = min(2.6 + 0.4 * size, 10) + 0.06 * max(map(len, names))
    ax = panel(ax, (side, side))
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(size), names, **(slanted if max(map(len, names)) > 4 else {}), **LITERAL)
    ax.set_yticks(range(size), names, **LITERAL)
    ax.set(xlabel="predicted", ylabel="true")
    ax.spines[:].set_visible(False)
    for i, j in np.argwhere(counts) if size <= _MOST_NUMBERED else ():
        count = f"{counts[i, j]:.{0 if counts[i, j] % 1 == 0 else 1}f}"
        label = f"{shares[i, j]:.0%}" if normalize else count
        color = "white" if shares[i, j] > 0.55 else "black"
        ax.text(j, i, label, ha="center", va="center", color=color, fontsize=9)
    return ax.figure


def worst_mistakes(
    model: Model, x: Any, y: Any = None, count: int = 12, *, shape: Sequence[int] | None = None
) -> Any:
    """Draw `model.worst_mistakes`: as pictures if the rows are images, and otherwise as bars.

    Args:
        model: A classifier or a regression model.
        x: The rows, in any form that `predict` takes, or an `ImageFolder`.
        y: Their true labels or values. Leave it out if `x` holds them.
        count: The most mistakes to draw.
        shape: The shape of a picture, such as `(28, 28)`, for images that are stored as flat rows.

    Returns:
        A Matplotlib figure.
    """
    return draw_mistakes(model.worst_mistakes(x, y, count), shape)


def draw_mistakes(mistakes: Sequence[Any], shape: Sequence[int] | None = None) -> Any:
    """Draw a list that `model.worst_mistakes` returned."""
    if not mistakes:
        return _bars(None, [], [], "")
    if shape is not None or drawing.is_picture(mistakes[0].inputs.shape):
        return _gallery(mistakes, shape)
    names = [f"row {m.row}: {_value(m.truth)} taken for {_value(m.answer)}" for m in mistakes]
    if mistakes[0].confidence is None:
        return _bars(None, names, [abs(m.answer - m.truth) for m in mistakes], "error")
    return _bars(None, names, [m.confidence for m in mistakes], "confidence in the wrong answer")


def predictions(model: Model, x: Any, y: Any, *, names: Sequence[str] = ()) -> Plot:
    """Draw a regression's predictions against the true values, in a panel for each target.

    Args:
        model: A regression model with up to 12 targets.
        x: The rows, in any form that `predict` takes.
        y: Their true values.
        names: The targets' names, which become the panels' titles.

    Returns:
        A Matplotlib figure.
    """
    truth, answers = reports.compare_values(network_of(model), x, y)
    if (targets := truth.shape[1]) > _MOST_TARGETS:
        raise ValueError(f"predictions draws up to {_MOST_TARGETS} targets, not {targets}.")
    figure, every = panels(targets, (4.5, 4.3))
    for i, ax in enumerate(every):
        few = len(truth) < 500
        ax.plot(
            truth[:, i],
            answers[:, i],
            ".",
            markersize=7 if few else 3,
            alpha=0.6 if few else 0.3,
            rasterized=True,
        )
        low, high = min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])
        ax.plot([low, high], [low, high], color="0.3", linewidth=1)
        ax.set(xlim=(low, high), ylim=(low, high), xlabel="true", ylabel="predicted")
        ax.set_title(text(names[i], 40) if i < len(names) else "", **LITERAL)
    return figure


def _gallery(mistakes: Sequence[Any], shape: Sequence[int] | None) -> Plot:
    pixels = np.stack([mistake.inputs for mistake in mistakes])
    pixels = drawing.stretched(pixels if shape is None else drawing.reshaped(pixels, shape))
    figure, every = panels(len(mistakes), (1.75, 2.15), across=6)
    for ax, picture, m in zip(every, pixels, mistakes, strict=True):
        drawing.show_picture(ax, picture, cmap="gray", vmin=0, vmax=1)
        sure = "" if m.confidence is None else f" ({m.confidence:.0%})"
        lines = f"row {m.row}: {_value(m.truth, 14)}\nas {_value(m.answer, 14)}{sure}"
        ax.set_title(lines, fontsize=9, **LITERAL)
    return figure


def _bars(ax: Any, names: Sequence[str], lengths: Sequence[float], what: str) -> Any:
    ax = panel(ax, (7.5, 1 + 0.28 * len(names)))
    if not names:
        ax.text(0.5, 0.5, "No mistakes", ha="center", va="center")
        ax.set_axis_off()
        return ax.figure
    ax.barh(range(len(names)), lengths)
    ax.set_yticks(range(len(names)), names, **LITERAL)
    ax.set_xlabel(what)
    ax.invert_yaxis()
    return ax.figure


def _value(value: Any, most: int = 24) -> str:
    return f"{value:.5g}" if isinstance(value, float) else text(value, most)
