"""Scores against epochs, and the loss against the learning rate."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from xpnet._base.arguments import choose
from xpnet.diagnostics.learning_rate import RateSearch
from xpnet.plots.drawing import LITERAL, Plot, legend, panel, panels, text

_WIDE_RANGE = 50  # Past this ratio, a linear axis would flatten all but the first epochs.


def history(
    source: Any, scores: str | Sequence[str] | None = None, *, kept: int | None = None
) -> Plot:
    """Draw each score by epoch, with its validation score beside it.

    Args:
        source: What `fit` returned, a trained model, or a dict of lists.
        scores: The name or names of the scores to draw. By default, all.
        kept: An epoch to mark as the one whose weights were kept, counted from 1.

    Returns:
        A Matplotlib figure with a panel for each score.
    """
    record = source.history if hasattr(source, "fit") else source
    logs = getattr(record, "history", record)
    if not isinstance(logs, Mapping) or not logs:
        raise ValueError(f"{source!r} has no epochs to draw. Pass what model.fit returns.")
    groups = [name for name in logs if not (name.startswith("val_") and name[4:] in logs)]
    wanted = [scores] if isinstance(scores, str) else scores or groups
    names = [choose(name, {each: each for each in logs}, "score") for name in wanted]
    figure, every = panels(len(names), (5.5, 3.5) if len(names) == 1 else (4.2, 3.2))
    for ax, name in zip(every, names, strict=True):
        series = [np.asarray(logs[key], float) for key in (name, f"val_{name}") if key in logs]
        lines = []
        for values in series:
            epochs = getattr(record, "epoch", ())
            epochs = np.add(epochs if len(epochs) == len(values) else range(len(values)), 1)
            lines += ax.plot(epochs, values, marker="o" if len(values) <= 30 else "", markersize=3)
        labels = ["training", "validation"][: len(lines)]
        if kept is not None:
            lines.append(ax.axvline(kept, color="0.3", linestyle="--", linewidth=1))
            labels.append(f"kept: epoch {kept}")
        if len(lines) > 1:
            legend(ax, lines, labels)
        values = np.concatenate(series)
        if (
            name.endswith(("loss", "error", "rate"))
            and 0 < _WIDE_RANGE * values.min() < values.max()
        ):
            ax.set_yscale("log")
        ax.set_title(text(name, 40), **LITERAL)
        ax.set_xlabel("epoch")
        ax.xaxis.set_major_locator(
            MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        )
        ax.grid(alpha=0.25)
    return figure


def learning_rate(search: RateSearch, *, ax: Any = None) -> Any:
    """Draw the loss against the learning rate, and mark the suggested rate.

    Args:
        search: What `model.find_learning_rate` returned.
        ax: Matplotlib axes to draw into. By default it makes a new figure.

    Returns:
        A Matplotlib figure.
    """
    ax, smoothed = panel(ax, (5.5, 3.5)), search.smoothed
    ax.plot(search.rates, search.losses, ".", color="0.7", markersize=4, label="after each step")
    ax.plot(search.rates, smoothed, label="smoothed")
    ax.axvline(search.suggestion, color="C1", label=f"suggested: {search.suggestion:g}")
    drop = smoothed[0] - smoothed.min()
    ax.set_ylim(smoothed.min() - 0.3 * drop, smoothed[0] + 0.6 * drop)
    ax.set(xscale="log", xlabel="learning rate", ylabel="loss")
    ax.legend(frameon=False, loc="lower left")
    ax.grid(alpha=0.25)
    return ax.figure
