"""Figures, text and pictures, as every plot needs them."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from xpnet.measures.tallies import Host

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Options for any text that may come from a user."""


class Plot(Figure):
    """A figure that pyplot does not hold on to, and that a notebook shows once."""

    def show(self, warn: bool = True) -> None:
        """Open a window, as `pyplot.show` does."""
        from matplotlib import pyplot

        pyplot.figure(FigureClass=lambda **options: self)  # type: ignore[arg-type]
        pyplot.show()

    def png(self, dpi: float = 100) -> bytes:
        """Return the figure as a PNG file's bytes."""
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=dpi)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()


def panels(
    count: int, size: tuple[float, float], across: int = 3, **options: Any
) -> tuple[Plot, list[Any]]:
    """Make `count` axes of about `size` inches, in rows of up to `across`."""
    columns, rows = min(count, across), -(-count // across)
    figure = Plot((size[0] * columns, size[1] * rows), layout="constrained")
    every = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for axes in every:
        axes.spines[["top", "right"]].set_visible(False)
    for axes in every[count:]:
        axes.remove()
    return figure, every[:count]


def panel(ax: Any, size: tuple[float, float]) -> Any:
    """Return the caller's axes, or else new ones."""
    if ax is None:
        _, (ax,) = panels(1, size)
    return ax


def text(value: Any, most: int = 28) -> str:
    """Spell a name on one line. A long one loses its middle."""
    name = str(value) if str(value).isprintable() else repr(value)
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def legend(ax: Any, handles: Sequence[Any], names: Sequence[Any], **options: Any) -> None:
    """Add a legend. Left to itself, Matplotlib hides names that begin with an underscore."""
    made = ax.legend(handles, ["-"] * len(names), frameon=False, **options)
    for label, name in zip(made.get_texts(), names, strict=True):
        label.set(text=text(name), **LITERAL)


def is_picture(shape: Sequence[int]) -> bool:
    """Tell whether one row of this shape can be shown as a picture."""
    return len(shape) in (2, 3) and min(shape[:2]) > 1 and tuple(shape[2:]) in ((), (1,), (3,))


def reshaped(rows: Host, shape: Sequence[int]) -> Host:
    """Give flat rows the shape of a picture."""
    if not is_picture(shape) or math.prod(shape) != rows[0].size:
        raise ValueError(
            f"shape must be (height, width) or (height, width, 3), with {rows[0].size} values in "
            f"all, not {shape}."
        )
    return rows.reshape(len(rows), *shape)


def stretched(values: Host) -> Host:
    """Scale values to run from 0 to 1."""
    values = values.astype(np.float32)
    return np.asarray((values - values.min()) / (np.ptp(values) or 1))


def show_picture(ax: Any, pixels: Host, **options: Any) -> Any:
    """Draw `(height, width)` values, or three channels from 0 to 1, without axes."""
    ax.set(xticks=[], yticks=[], frame_on=False)
    return ax.imshow(
        pixels[..., 0] if pixels.shape[2:] == (1,) else pixels, interpolation="nearest", **options
    )


def mosaic(tiles: Host, across: int) -> Host:
    """Lay out `(count, height, width, channels)` tiles, with NaN in the gaps."""
    zoom = -(-20 // max(tiles.shape[1:3]))  # Gaps are then thin beside small tiles too.
    tiles = tiles.repeat(zoom, axis=1).repeat(zoom, axis=2)
    count, height, width, channels = tiles.shape
    gap, down = max(1, width // 14), -(-count // across)
    spaced = np.full((down * across, height + gap, width + gap, channels), np.nan, np.float32)
    spaced[:count, :height, :width] = tiles
    rows = spaced.reshape(down, across, height + gap, width + gap, channels).swapaxes(1, 2)
    return rows.reshape(down * (height + gap), across * (width + gap), channels)[:-gap, :-gap]
