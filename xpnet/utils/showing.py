"""A picture of a model, and a progress bar for a loop of one's own."""

import importlib
import sys
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from xpnet._base.arguments import positive
from xpnet._base.tracebacks import entry_point
from xpnet.backends import to_numpy
from xpnet.models import Model
from xpnet.storage import atomic_path
from xpnet.storage.atomic import PathLike
from xpnet.training.progress import describe

_MOST_PIXELS = 2**14  # Along one side. Many viewers open no more.


@entry_point
def plot_model(
    model: Model,
    to_file: PathLike | None = "model.png",
    show_shapes: bool = False,
    show_dtype: bool = False,
    show_layer_names: bool = False,
    rankdir: str = "TB",
    expand_nested: bool = False,
    dpi: float = 200,
    show_layer_activations: bool = False,
    show_trainable: bool = False,
) -> Any:
    """Save `xpnet.plots.wiring` of a model, and return the figure. It needs no Graphviz.

    Args:
        model: A model that knows its input's shape.
        to_file: The file to write, such as a PNG, SVG or PDF. `None` writes none.
        show_shapes: Whether to show each layer's output shape.
        show_dtype: Whether to show each layer's output type.
        show_layer_names: Whether to show each layer's name, besides its class.
        rankdir: "TB" to go from top to bottom, or "LR" to go from left to right.
        expand_nested: Whether to draw the layers of the models inside this one.
        dpi: Pixels to the inch. A very long picture gets fewer.
        show_layer_activations: Whether to show each layer's activation.
        show_trainable: Whether to mark layers with weights as trainable or frozen.
    """
    chosen = {
        "name": show_layer_names,
        "activation": show_layer_activations,
        "shape": show_shapes,
        "dtype": show_dtype,
        "trainable": show_trainable,
    }
    details = [detail for detail, shown in chosen.items() if shown]
    figure = importlib.import_module("xpnet.plots").wiring(model, details, rankdir, expand_nested)
    if to_file is not None:
        most = _MOST_PIXELS / max(figure.get_size_inches())
        with atomic_path(to_file) as draft:
            figure.savefig(
                draft, format=draft.suffix[1:] or "png", dpi=min(positive(dpi, "dpi"), most)
            )
    return figure


class Progbar:
    """Shows how far a loop has come, and the means of the values that it reports.

    Args:
        target: The number of steps, or `None` if that is unknown.
        width: The bar's length in characters.
        verbose: 0 for silence, 1 for a bar in a terminal, and 2 for only the last line.
        interval: The least number of seconds between updates.
        stateful_metrics: The names of values to show as they are, and not as means.
        unit_name: What a step is called.
    """

    def __init__(
        self,
        target: int | None,
        width: int = 20,
        verbose: int = 1,
        interval: float = 0.05,
        stateful_metrics: Iterable[str] | None = None,
        *,
        unit_name: str = "step",
    ) -> None:
        self.target, self.width, self.verbose, self.interval = target, width, verbose, interval
        self.stateful_metrics, self.unit_name = set(stateful_metrics or ()), unit_name
        self._sums: dict[str, tuple[float, int]] = {}
        self._done = self._length = 0
        self._start = self._shown = time.monotonic()

    def add(self, n: int, values: Iterable[tuple[str, Any]] | None = None) -> None:
        """Count some more steps.

        Args:
            n: How many.
            values: As for `update`.
        """
        self.update(self._done + n, values)

    def update(
        self,
        current: int,
        values: Iterable[tuple[str, Any]] | None = None,
        finalize: bool | None = None,
    ) -> None:
        """Set the number of steps that are done.

        Args:
            current: That number.
            values: Pairs of a name and its value in the steps since the last update.
            finalize: Whether this is the last update. By default that goes by `target`.
        """
        steps, self._done = max(current - self._done, 1), current
        for name, value in values or ():
            total, count = (0, 0) if name in self.stateful_metrics else self._sums.get(name, (0, 0))
            self._sums[name] = total + steps * float(np.mean(to_numpy(value))), count + steps
        last = self.target is not None and current >= self.target if finalize is None else finalize
        now, live = time.monotonic(), self.verbose == 1 and sys.stdout.isatty()
        if self.verbose and (last or (live and now - self._shown >= self.interval)):
            line = self._line(now - self._start).ljust(self._length)
            print("\r" * live + line, end="\n" if last else "", flush=True)
            self._shown, self._length = now, len(line)

    def _line(self, seconds: float) -> str:
        filled = min(self.width, self.width * self._done // self.target) if self.target else 0
        bar = f"/{self.target} [{'=' * filled:<{self.width}}]" if self.target else ""
        means = describe({name: total / count for name, (total, count) in self._sums.items()})
        pace = f"{1000 * seconds / max(self._done, 1):.0f} ms/{self.unit_name}"
        return f"{self._done}{bar}  {pace}  {means}".rstrip()
