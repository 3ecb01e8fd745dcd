"""Looking at the layers inside a model: their outputs, their filters and their gradients."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from xpnet import activations
from xpnet._base.arguments import choose
from xpnet.backends import Array, is_array, to_numpy
from xpnet.backends.cupy_arrays import off_the_gpu
from xpnet.compiler import build_program
from xpnet.data import arrays
from xpnet.data.batch_parts import unpack_x_y_sample_weight
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Spec, fill, leaves, trace
from xpnet.layers import Dense, Layer, ReLU
from xpnet.layers.convolution import Conv, ConvTranspose, DepthwiseConv, SeparableConv
from xpnet.layers.internals import internals, observing
from xpnet.layers.stateful import states_kept
from xpnet.layers.symbols import on_trial
from xpnet.measures.tallies import Host
from xpnet.network import default_steps, examples, inputs
from xpnet.network.network import Network, is_model
from xpnet.network.own_methods import OwnMethods
from xpnet.training.batches import RowFunction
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


def outputs(
    network: Network, x: Any, layers: str | Sequence[str] | None, rows: Any
) -> dict[str, Host]:
    """Return what each layer gives in inference, by its path."""
    samples = inputs.to_predict(network, inputs.columns_of(network, x))
    count = len(samples.rows)
    chosen = samples.rows if rows is None else np.ravel(off_the_gpu(rows))
    if chosen.dtype.kind not in "iu" or not 0 <= chosen.min() <= chosen.max() < count:
        raise ValueError(f"rows must be numbers from 0 to {count - 1}, not {rows!r}.")

    def every(*batch: Array) -> dict[str, Array]:
        with _collecting() as found:
            network.forward(batch, False)
        return {name: y for name, (_, y) in found.items() if y.shape[:1] == batch[0].shape[:1]}

    with on_trial():
        known = {name: name for name in trace(every, samples.specs(2), network.backend).result}
    wanted = [layers] if isinstance(layers, str) else layers or known
    names = tuple(choose(name, known, "layer") for name in wanted)

    def named(*batch: Array) -> list[Array]:
        return list(map(every(*batch).__getitem__, names))

    function = RowFunction(network.cache, ("layers", names), named, network.backend)
    with states_kept(network.layer):
        parts = list(function.map(replace(samples, rows=chosen), None))
    joined = map(np.concatenate, zip(*(map(to_numpy, part) for part in parts), strict=True))
    return dict(zip(names, joined, strict=True))


def filters(network: Network, layer: str | None) -> tuple[str, Host]:
    """Return a layer's name, and its kernel with one filter, or unit, in each row."""
    model, shape = network.layer, network.wired().inputs.symbols[0].shape[1:]
    kinds = Dense, Conv, ConvTranspose, DepthwiseConv, SeparableConv
    known = {name: each for name, each in _by_path(model) if isinstance(each, kinds)}
    if not known:
        raise ValueError(f"{model!r} has no convolution and no Dense layer.")
    name = next(iter(known)) if layer is None else layer
    chosen = choose(name, known, "layer with filters")
    kernel = _kernel_by_filter(chosen)
    first = isinstance(chosen, Dense) and name == next(iter(known)) and all(shape)
    whole = first and math.prod(map(int, shape)) == kernel[0].size
    return name, kernel.reshape(len(kernel), *shape) if whole else kernel


class TrainingSample:
    """Up to `rows` random rows of training data, and functions of them that change no state."""

    def __init__(self, network: Network, given: examples.RawData, rows: int) -> None:
        network.require_settings()
        if network.takes_any_data:
            raise ValueError(
                f"This needs a compiled loss for each output, and {network.layer!r} makes its "
                "own. Use it on a model inside that one, compiled with a loss."
            )
        with network.unbuilt_on_error():
            samples = examples.check(network, given, for_training=True).samples
        chosen = np.random.default_rng(0).permutation(samples.rows)[:rows]
        self._network, self._batch = network, [arrays.take(c, chosen) for c in samples.columns]

    def loss(self, *batch: Array) -> Array:
        """Return the loss as a training step would find it."""
        network = self._network
        if network.trainer.step.keeps_state:
            with network.drawing():
                data = unpack_x_y_sample_weight(OwnMethods(network).as_data(batch))
                return default_steps.loss_and_outputs(*data, cast(Any, network.layer), True)[0]
        (losses, *_), _ = network.row_scores(batch, True)
        return array_namespace(losses).mean(losses)

    def program(self, function: Callable[..., Any]) -> Callable[[], Any]:
        """Prepare `function` for these rows, without its assignments. It returns NumPy arrays."""
        with on_trial():
            traced = trace(function, list(map(Spec.of, self._batch)), self._network.backend)
        program = build_program(replace(traced.graph, updates={}), traced.backend)
        return lambda: fill(traced.result, map(to_numpy, program(*self._batch)))


def statistics(network: Network, sample: TrainingSample) -> list[LayerStatistics]:
    """Run one training step's forward and backward pass, and describe each layer."""
    weights = network.layer.trainable_weights

    def loss(*batch: Array) -> tuple[Array, Any]:
        with _collecting() as found:
            return sample.loss(*batch), found

    gradients, found = sample.program(grad(loss, wrt=weights, has_aux=True))()
    by_weight, rows = dict(zip(weights, gradients, strict=True)), []
    for name, (layer, output) in found.items():
        if not is_model(layer):
            own = [by_weight[weight].ravel() for weight in layer.trainable_weights]
            size = np.sqrt(np.mean(np.concatenate(own).astype(float) ** 2)).item() if own else None
            moments = float(output.mean(dtype=float)), float(output.std(dtype=float))
            rows.append(LayerStatistics(name, *moments, *_saturation(layer, output), size))
    return rows


def _saturation(layer: Layer, output: Host) -> tuple[float | None, float | None]:
    bounds = _SLOPED.get(getattr(layer, "activation", None))
    if isinstance(layer, ReLU) and not layer.negative_slope:
        bounds = 0.0, layer.max_value or np.inf
    if bounds is None:
        return None, None
    flat = ((output <= bounds[0]) | (output >= bounds[1])).reshape(-1, output.shape[-1])
    return float(flat.mean()), float(flat.all(axis=0).mean())


@contextlib.contextmanager
def _collecting() -> Iterator[dict[str, tuple[Layer, Array]]]:
    """Collect each layer that a model runs, with its output, by its path inside the model."""
    found: dict[str, tuple[Layer, Array]] = {}

    def note(path: str, layer: Layer, result: Any) -> None:
        for array in filter(is_array, leaves(result)):
            name, use = (stem := path.partition("/")[2]), 1
            while name in found:
                name = f"{stem} ({(use := use + 1)})"
            found[name] = layer, array

    with observing(note):
        yield found


def _by_path(outer: Layer) -> Iterator[tuple[str, Layer]]:
    for layer in internals(outer).sublayers():
        yield layer.name, layer
        yield from ((f"{layer.name}/{path}", inner) for path, inner in _by_path(layer))


def _kernel_by_filter(layer: Layer) -> Host:
    if isinstance(layer, DepthwiseConv | SeparableConv):
        kernel = layer.weights[0].numpy()
        return np.moveaxis(kernel.reshape(*kernel.shape[:-2], 1, -1), -1, 0)
    return np.moveaxis(layer.weights[0].numpy(), -2 if isinstance(layer, ConvTranspose) else -1, 0)
