"""Looking at the layers inside a model, without changing any."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xpnet import activations, layers
from xpnet.backends import Array, is_array, to_numpy
from xpnet.compiler import Jit, build_program
from xpnet.data import arrays
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Spec, fill, leaves, trace
from xpnet.layers.base import observer
from xpnet.measures.tallies import Host
from xpnet.models.network import Network
from xpnet.transforms import grad

# The outputs between which an activation keeps a tenth of its steepest slope.
_SLOPED: dict[Any, tuple[float, float]] = {
    activations.tanh: (-0.949, 0.949),
    activations.sigmoid: (0.0257, 0.9743),
    activations.softsign: (-0.684, 0.684),
    activations.hard_sigmoid: (0.0, 1.0),
    activations.relu: (0.0, np.inf),
    activations.relu6: (0.0, 6.0),
}


class LayerStatistics(NamedTuple):
    """One layer on one batch. A field is `None` where it does not apply."""

    name: str
    mean: float
    spread: float
    """The standard deviation of the outputs."""
    saturated: float | None
    """The share of outputs at which the activation is flat, so that little gradient passes."""
    dead: float | None
    """The share of units, or channels, that are saturated on every row."""
    gradient: float | None
    """The root mean square of the loss's gradient by the layer's trainable weights."""


@contextlib.contextmanager
def tapping() -> Iterator[dict[str, tuple[layers.Layer, Array]]]:
    """Collect each layer that a model runs, with its output, by its path inside the model."""
    found: dict[str, tuple[layers.Layer, Array]] = {}

    def note(path: str, layer: layers.Layer, result: Any) -> None:
        for array in filter(is_array, leaves(result)):
            name, use = (stem := path.partition("/")[2]), 1
            while name in found:
                name = f"{stem} ({(use := use + 1)})"
            found[name] = layer, array

    token = observer.set(note)
    try:
        yield found
    finally:
        observer.reset(token)


class Sample:
    """Up to `rows` random rows of training data, and functions of them that change no state."""

    def __init__(self, model: Any, x: Any, y: Any, rows: int, **weights: Any) -> None:
        from xpnet.models.intake import Examples  # That module builds on this one.

        model._require_loss()
        with model._undone_on_error(model._ports is None):
            table = model._take_in(Examples(x, y, **weights), learn_classes=True).table
        chosen = np.random.default_rng(0).permutation(table.rows)[:rows]
        self._model, self._batch = model, [arrays.take(c, chosen) for c in table.columns]

    def loss(self, *batch: Array) -> Array:
        """Return the loss as a training step would find it."""
        losses = self._model._measure(self._model._prepared()[1], batch, True)[0][0]
        return array_namespace(losses).mean(losses)

    def program(self, function: Callable[..., Any], jit: Jit) -> Callable[[], Any]:
        """Prepare `function` for these rows, without its assignments. It returns NumPy arrays."""
        traced = trace(function, list(map(Spec.of, self._batch)), self._model.backend)
        program = build_program(replace(traced.graph, updates={}), traced.backend, jit)
        return lambda: fill(traced.result, map(to_numpy, program(*self._batch)))


def statistics(model: Any, sample: Sample) -> list[LayerStatistics]:
    """Run one training step's forward and backward pass, and describe each layer."""
    weights = model.trainable_weights

    def loss(*batch: Array) -> tuple[Array, Any]:
        with tapping() as found:
            return sample.loss(*batch), found

    gradients, found = sample.program(grad(loss, wrt=weights, has_aux=True), jit="auto")()
    by_weight, rows = dict(zip(weights, gradients, strict=True)), []
    for name, (layer, output) in found.items():
        if not isinstance(layer, Network):
            own = [by_weight[weight].ravel() for weight in layer.trainable_weights]
            size = np.sqrt(np.mean(np.concatenate(own).astype(float) ** 2)).item() if own else None
            moments = float(output.mean(dtype=float)), float(output.std(dtype=float))
            rows.append(LayerStatistics(name, *moments, *_saturation(layer, output), size))
    return rows


def _saturation(layer: layers.Layer, output: Host) -> tuple[float | None, float | None]:
    bounds = _SLOPED.get(getattr(layer, "activation", None))
    if isinstance(layer, layers.ReLU) and not layer.negative_slope:
        bounds = 0.0, layer.max_value or np.inf
    if bounds is None:
        return None, None
    flat = ((output <= bounds[0]) | (output >= bounds[1])).reshape(-1, output.shape[-1])
    return float(flat.mean()), float(flat.all(axis=0).mean())
