"""What a model's layers hold and compute."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import PercentFormatter

from xpnet._base.arguments import integer
from xpnet.errors import ShapeError
from xpnet.models import Model
from xpnet.plots import drawing
from xpnet.plots.drawing import LITERAL, Plot, panels, text

_MOST_CHANNELS = 8
_MOST_LAYERS = 8


def filters(
    model: Model, layer: str | None = None, count: int = 64, *, shape: Sequence[int] | None = None
) -> Plot:
    """Draw the kernel of a convolution or a Dense layer, as a picture for each filter.

    Filters of three channels are in colour. Others are red where positive and blue where negative,
    with a row for each of the first channels.

    Args:
        model: A built model.
        layer: The layer's name. By default it is the first convolution or Dense layer.
        count: The most filters to draw.
        shape: The shape of a picture, such as `(28, 28)`, for a Dense layer that reads flat images.

    Returns:
        A Matplotlib figure.
    """
    name, found = model.filters(layer)
    tiles = found[: integer(count, "count")]
    tiles = tiles if shape is None else drawing.reshaped(tiles, shape)
    if tiles.ndim == 3:  # A grey picture, or a Conv1D's taps by channels.
        tiles = tiles[..., None]
    if tiles.ndim != 4:
        raise ShapeError(
            f"The filters of {name!r} have shape {tiles.shape[1:]}, which is no picture. If its "
            "inputs are flattened images, pass shape=(height, width)."
        )
    title, across = f"{len(tiles)} of {len(found)} filters", math.ceil(math.sqrt(2 * len(tiles)))
    if (channels := tiles.shape[-1]) not in (1, 3):
        tiles = tiles[:16, :, :, :_MOST_CHANNELS]
        across = len(tiles)
        title = f"{across} of {len(found)} filters across, "
        title += f"{tiles.shape[-1]} of {channels} channels down"
        tiles = tiles.transpose(3, 0, 1, 2).reshape(-1, *tiles.shape[1:3], 1)
    peak = float(np.abs(tiles).max()) or 1
    if channels == 3:
        own = np.abs(tiles).max(axis=(1, 2, 3), keepdims=True)
        tiles = 0.5 + 0.5 * tiles / np.where(own > 0, own, 1)
    sheet = drawing.mosaic(tiles, min(across, len(tiles)))
    figure, (ax,) = panels(1, (8, 0.7 + min(7, 7 * sheet.shape[0] / sheet.shape[1])))
    if channels == 3:
        drawing.show_picture(ax, np.nan_to_num(sheet, nan=1))
    else:
        colors = colormaps["RdBu_r"].with_extremes(bad="0.75")
        drawn = drawing.show_picture(ax, sheet, cmap=colors, vmin=-peak, vmax=peak)
        figure.colorbar(drawn, shrink=0.8)
    ax.set_title(f"{text(name)}: {title}", **LITERAL)
    return figure


def feature_maps(
    model: Model, x: Any, layers: str | Sequence[str] | None = None, *, row: int = 0, count: int = 8
) -> Plot:
    """Draw the channels that layers compute for one image, each on its own scale.

    Args:
        model: A model with layers whose outputs are images.
        x: The rows, in any form that `predict` takes, or an `ImageFolder`.
        layers: The name or names of the layers. By default, up to eight of those whose outputs are
            images, spread over the model.
        row: Which row of `x` to show.
        count: The most channels to draw for each layer.

    Returns:
        A Matplotlib figure.
    """
    outputs = model.layer_outputs(x, layers, rows=[row])
    maps = {name: values[0] for name, values in outputs.items() if values.ndim == 4}
    if not maps or (layers is not None and len(maps) < len(outputs)):
        shapes = ", ".join(f"{name} gives {values.shape[1:]}" for name, values in outputs.items())
        raise ShapeError(f"Feature maps have shape (height, width, channels), but {shapes}.")
    names = list(maps)
    if layers is None and len(names) > _MOST_LAYERS:
        names = [names[round(i)] for i in np.linspace(0, len(names) - 1, _MOST_LAYERS)]
    across = min(8, integer(count, "count"))
    figure, every = panels(
        len(names), (1.05 * max(across, 4), 0.35 + -(-count // across)), across=1
    )
    for ax, name in zip(every, names, strict=True):
        tiles = np.stack([drawing.stretched(m) for m in np.moveaxis(maps[name], -1, 0)[:count]])
        drawing.show_picture(ax, drawing.mosaic(tiles[..., None], across), vmin=0, vmax=1)
        title = f"{text(name, 40)}  {maps[name].shape}"
        ax.set_title(title, loc="left", fontsize=10, **LITERAL)
    return figure


def layer_statistics(model: Model, x: Any, y: Any = None, **options: Any) -> Plot:
    """Draw `model.layer_statistics`: each layer's gradient, output and saturation.

    Args:
        model: A compiled model.
        x: The rows, in any form that `predict` takes, or an `ImageFolder`.
        y: Their true labels or values. Leave it out if `x` holds them.
        **options: Passed on to `model.layer_statistics`, such as `rows`.

    Returns:
        A Matplotlib figure.
    """
    found = model.layer_statistics(x, y, **options)
    rows = [each for each in found if each.gradient is not None or each.saturated is not None]
    rows = rows or list(found)
    places = np.arange(len(rows))
    figure, every = panels(3, (3.6, 1.6 + 0.27 * len(rows)), sharey=True)

    def column(name: str) -> Any:
        return np.array([getattr(each, name) for each in rows], float)

    for ax, name, title in zip(
        every,
        ("gradient", "spread"),
        ("Gradient (root mean square)", "Output (standard deviation)"),
        strict=False,
    ):
        values = column(name)
        positive = values[(values > 0) & np.isfinite(values)]
        low, high = (positive.min(), positive.max()) if positive.size else (1, 1)
        ax.set(xscale="log", xlim=(low / 5, high * 5), title=title)
        ax.plot(np.where(values > 0, values, np.nan), places, "o")
        for place, each in enumerate(rows):  # What a logarithmic axis cannot show.
            if (value := getattr(each, name)) is not None and not 0 < value < math.inf:
                ax.text(low / 4, place, f"{value:g}", color="firebrick", va="center")
        ax.grid(alpha=0.25)
    ax = every[2]
    ax.barh(places, column("saturated"), color="C1", alpha=0.5, label="saturated outputs")
    ax.barh(places, column("dead"), height=0.4, color="firebrick", label="dead units")
    for place, each in enumerate(rows):
        if each.saturated is not None:
            ax.text(min(each.saturated + 0.02, 0.85), place, f"{each.saturated:.0%}", va="center")
    ax.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5), title="Saturation")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside lower right", ncols=2, frameon=False)
    every[0].set_yticks(places, [text(each.name) for each in rows], **LITERAL)
    return figure
