"""A model of two features over the whole plane."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.lines import Line2D

from xpnet._base.arguments import integer
from xpnet.backends import to_numpy
from xpnet.data import arrays, labels
from xpnet.data.frames import header_of
from xpnet.data.tables import Table
from xpnet.diagnostics import reports
from xpnet.errors import ShapeError
from xpnet.measures.tallies import Host
from xpnet.models import Model
from xpnet.network.network import network_of
from xpnet.plots.drawing import LITERAL, legend, panel, text

_MOST_CLASSES = 20


def decision_boundary(
    model: Model, x: Any, y: Any, *, resolution: int = 300, ax: Any = None
) -> Any:
    """Colour the plane by predicted class, or a regression's value, under the rows of `x`.

    Args:
        model: A model of two features, with up to 20 classes or one target.
        x: Rows with two columns of numbers, which are drawn as dots.
        y: Their true labels or values, which colour the dots.
        resolution: The number of points along each side at which the model predicts.
        ax: Matplotlib axes to draw into. By default it makes a new figure.

    Returns:
        A Matplotlib figure.
    """
    names, points = _points(x)
    sides = []
    for column in points.T:
        low, high = np.nanmin(column), np.nanmax(column)
        margin = 0.1 * (high - low) or 1
        sides.append(np.linspace(low - margin, high + margin, integer(resolution, "resolution", 2)))
    grid: Any = np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, 2)
    if names:  # The model matches columns by name.
        grid = dict(zip(names, grid.T, strict=True))
        grid = grid if isinstance(x, Table) else type(x)(grid)
    image = {"origin": "lower", "aspect": "auto", "extent": [s[i] for s in sides for i in (0, -1)]}
    dots = {"edgecolors": "white", "linewidths": 0.5, "s": 28 if len(points) < 500 else 10}
    if reports.is_regression(network_of(model), x):
        truth, _ = reports.compare_values(network_of(model), x, y)
        if truth.shape[1] > 1:
            raise ShapeError(f"decision_boundary draws one target, not {truth.shape[1]}.")
        ax = panel(ax, (6, 4.5))
        values = to_numpy(model.predict(grid)).reshape(resolution, resolution)
        drawn = ax.imshow(values, vmin=truth.min(), vmax=truth.max(), **image)
        ax.scatter(*points.T, c=truth[:, 0], norm=drawn.norm, **dots)
        ax.figure.colorbar(drawn, ax=ax)
    else:
        truth, _, classes = reports.compare_classes(network_of(model), x, y)
        if len(classes) > _MOST_CLASSES:
            raise ShapeError(
                f"decision_boundary draws up to {_MOST_CLASSES} classes, not {len(classes)}."
            )
        ax = panel(ax, (6, 4.5))
        colors = colormaps["tab10" if len(classes) <= 10 else "tab20"](range(len(classes)))
        answers = to_numpy(model.predict_classes(grid, multi_label=False))
        regions, truth = (
            labels.to_indices(each, classes, len(classes), "y").ravel() for each in (answers, truth)
        )
        ax.imshow(colors[regions.reshape(resolution, resolution)], alpha=0.3, **image)
        ax.scatter(*points.T, c=colors[truth], **dots)
        keys = [Line2D([], [], marker="o", linestyle="", color=color) for color in colors]
        legend(ax, keys, classes, loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0)
    across, up = names or ("feature 0", "feature 1")
    ax.set_xlabel(text(across, 50), **LITERAL)
    ax.set_ylabel(text(up, 40), **LITERAL)
    return ax.figure


def _points(x: Any) -> tuple[list[Any], Host]:
    names = x.names if isinstance(x, Table) else list(x.columns) if header_of(x) else []
    points = np.transpose([x[name] for name in names]) if names else x
    points = to_numpy(arrays.as_numbers(arrays.as_array(points, "x"), "x"))
    if points.shape[1:] != (2,):
        raise ShapeError(
            f"decision_boundary draws a plane, so x needs two columns, not shape {points.shape}. "
            "Train a model on two features."
        )
    return names, points.astype(float)
