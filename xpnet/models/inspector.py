"""The part of a model that shows what goes on inside it."""

import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from xpnet._base.arguments import choose, integer
from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array, to_numpy
from xpnet.backends.cupy_arrays import off_the_gpu
from xpnet.graph.tracing import trace
from xpnet.layers import Dense, Layer
from xpnet.layers.convolution import Conv, ConvTranspose, DepthwiseConv, SeparableConv
from xpnet.layers.symbols import trace_open
from xpnet.measures.tallies import Host
from xpnet.models import probes, rates
from xpnet.models.predictor import Predictor
from xpnet.models.receiver import placed
from xpnet.models.summary import Summary, summarize
from xpnet.training.progress import in_notebook
from xpnet.training.sweeps import Table, map_rows


def _show(summary: Summary) -> None:
    if in_notebook():
        display = importlib.import_module("IPython.display").display
        display({"text/plain": str(summary), "text/html": summary.table}, raw=True)
    else:
        print(summary)


class Inspector(Predictor):
    """A predictor with diagnostics, none of which changes a weight or draws from a seed."""

    @entry_point
    def summary(self, *, print_fn: Callable[[Any], object] = _show) -> None:
        """Print each layer with its output's shape and its number of weights."""
        entries, _ = self._connected()
        calls = [*(symbol.call for symbol in entries.symbols), *self._wiring]
        print_fn(summarize(self, self.layers, calls, {} if self._wiring else self._inner_shapes()))

    def _inner_shapes(self) -> dict[Layer, Any]:
        """Find the output shape of each layer that a subclass's `call` runs."""
        entries, _ = self._connected()
        with self._entered(entries.symbols, False) as frame:
            trace_open(lambda *batch: self(entries.pack(batch)), entries.symbols)
        return frame.called

    def _repr_html_(self) -> str | None:
        found: list[Any] = []
        if self._ports is not None:
            self.summary(print_fn=found.append)
        return found[0].table if found else None

    @entry_point
    def layer_outputs(
        self, x: Any, layers: str | Sequence[str] | None = None, *, rows: Any = None
    ) -> dict[str, Host]:
        """Return what each layer gives in inference, by name, for all of `x` or some `rows`.

        A layer of an inner model is named "inner/layer", and a layer's second use "layer (2)".
        """
        columns, count = self._input_columns(x)
        chosen = np.arange(count) if rows is None else np.ravel(off_the_gpu(rows))
        if chosen.dtype.kind not in "iu" or not 0 <= chosen.min() <= chosen.max() < count:
            raise ValueError(f"rows must be numbers from 0 to {count - 1}, not {rows!r}.")
        table = Table([placed(column, self.backend) for column in columns], chosen)

        def every(*batch: Array) -> dict[str, Array]:
            with probes.tapping() as found:
                self._forward(batch, False)
            return {name: y for name, (_, y) in found.items() if y.shape[:1] == batch[0].shape[:1]}

        known = {name: name for name in trace(every, table.specs(2), self.backend).result}
        wanted = [layers] if isinstance(layers, str) else layers or known
        names = tuple(choose(name, known, "layer") for name in wanted)

        def named(*batch: Array) -> list[Array]:
            return list(map(every(*batch).__getitem__, names))

        parts = map_rows(self._programs, ("layers", names), named, table, self.backend, None)
        joined = map(np.concatenate, zip(*(map(to_numpy, part) for part in parts), strict=True))
        return dict(zip(names, joined, strict=True))

    @entry_point
    def filters(self, layer: str | None = None) -> tuple[str, Host]:
        """Return a layer's name, and its kernel with one filter, or unit, in each row.

        By default it is the first convolution or Dense layer. The rows of a Dense layer that
        reads the model's flattened input have that input's shape.
        """
        self._connected()
        kinds = Dense, Conv, ConvTranspose, DepthwiseConv, SeparableConv
        known = {name: each for name, each in _by_path(self) if isinstance(each, kinds)}
        if not known:
            raise ValueError(f"{self!r} has no convolution and no Dense layer.")
        name = next(iter(known)) if layer is None else layer
        chosen = choose(name, known, "layer with filters")
        kernel, shape = _filters(chosen), self.inputs[0].shape[1:]
        first = isinstance(chosen, Dense) and name == next(iter(known)) and all(shape)
        whole = first and math.prod(map(int, shape)) == kernel[0].size
        return name, kernel.reshape(len(kernel), *shape) if whole else kernel

    @entry_point
    def layer_statistics(
        self, x: Any, y: Any = None, *, rows: int = 256
    ) -> list[probes.LayerStatistics]:
        """Describe each layer's output and gradient in a training step on some random `rows`."""
        return probes.statistics(self, probes.Sample(self, x, y, integer(rows, "rows")))

    @entry_point
    def find_learning_rate(
        self,
        x: Any,
        y: Any = None,
        *,
        batch_size: int = 32,
        low: float = 1e-6,
        high: float = 10.0,
        steps: int = 100,
        sample_weight: Any = None,
        class_weight: Any = None,
    ) -> rates.RateSearch:
        """Train a copy at rates rising from `low` to `high`, until the loss blows up.

        The result has a `suggestion` and a method `plot`. The model, its optimizer and all random
        streams stay as they were.
        """
        weights = {"sample_weight": sample_weight, "class_weight": class_weight}
        return rates.search(self, x, y, (low, high, steps), batch_size, **weights)


def _by_path(outer: Layer) -> Iterator[tuple[str, Layer]]:
    for layer in outer.layers if isinstance(outer, Predictor) else outer._children():
        yield layer.name, layer
        yield from ((f"{layer.name}/{path}", inner) for path, inner in _by_path(layer))


def _filters(layer: Layer) -> Host:
    if isinstance(layer, DepthwiseConv | SeparableConv):
        kernel = layer.weights[0].numpy()
        return np.moveaxis(kernel.reshape(*kernel.shape[:-2], 1, -1), -1, 0)
    return np.moveaxis(layer.weights[0].numpy(), -2 if isinstance(layer, ConvTranspose) else -1, 0)
