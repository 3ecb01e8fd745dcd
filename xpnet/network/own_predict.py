"""`predict` for a model with its own `predict_step`, or for callbacks that watch its batches."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from xpnet.backends import NUMPY, Array, backend_of, is_array
from xpnet.callbacks import CallbackList
from xpnet.data import arrays, streams
from xpnet.data.batch_parts import pack_x_y_sample_weight
from xpnet.data.lazy import Labelled, LazyRows
from xpnet.errors import ShapeError
from xpnet.graph.tracing import Spec, fill, leaves, map_leaves
from xpnet.network import inputs, own_data
from xpnet.network.network import Network
from xpnet.network.own_methods import OwnMethods
from xpnet.network.predict import predict_preprocessed, refuse_tracing
from xpnet.training.batches import RowFunction
from xpnet.training.samples import Layout, Samples


def predict(
    network: Network, x: Any, batch_size: int | None, hooks: CallbackList, one_batch: bool = False
) -> Any:
    """Return the results for all rows, arranged as those for one batch are."""
    refuse_tracing()
    model, parts = network.layer, []
    hooks.begin(model, "predict")
    stepwise = hooks.watches("predict")
    with contextlib.closing(_blocks(network, streams.in_row_order(x), one_batch)) as blocks:
        batches = (b for s in blocks for b in (s.batches(batch_size) if stepwise else [s]))
        for number, batch in enumerate(batches):
            hooks.notify("on_predict_batch_begin", number, {})
            parts.append(_outputs(network, batch, batch_size))
            hooks.notify("on_predict_batch_end", number, {"outputs": parts[-1]})
            if hooks.stopping("predict"):
                break
    hooks.notify("on_predict_end", {})
    joined = iter(map(_joined, zip(*map(leaves, parts), strict=True)))
    return map_leaves(lambda _: next(joined), parts[0])


def _blocks(network: Network, x: Any, one_batch: bool) -> Any:
    """Yield checked samples: all of the rows, or each batch of a source."""
    own, batched = network.has_own("predict_step"), streams.is_source(x)
    count = len(network.wiring.inputs.names) if network.wiring else 1
    source = streams.BatchSource(x, "x").read() if batched and own else None
    for given in source or (streams.inputs_of(x, count) if batched else [x]):
        given = given.x if isinstance(given, Labelled) else given
        if own:
            data = given if batched else pack_x_y_sample_weight(given)
            samples, _ = own_data.check(network, data, None, "", False)
        else:
            samples = inputs.to_predict(network, inputs.columns_of(network, given))
        yield samples.as_one_batch() if batched or one_batch else samples


def _outputs(network: Network, samples: Samples, batch_size: int | None) -> Any:
    if samples.layout is None:
        batch = [arrays.take(column, samples.rows) for column in samples.columns]
        x = network.wired().inputs.pack(batch) if batch[1:] else batch[0]
        whole = len(samples.rows) <= samples.natural_batch
        return predict_preprocessed(network, "outputs", x, batch_size, whole)
    first = samples.columns[0]
    caller = NUMPY if isinstance(first, LazyRows) else backend_of(first)
    step = functools.partial(_traced, network, samples.layout)
    function = RowFunction(network.cache, ("predict_step", samples.layout), step, network.backend)
    arrangement = function.compile(samples, batch_size)[0].trace.result
    parts = [list(map(caller.asarray, part)) for part in function.map(samples, batch_size)]
    return fill(arrangement, map(_joined, zip(*parts, strict=True)))


def _traced(network: Network, layout: Layout, *columns: Array) -> Any:
    result = OwnMethods(network).call("predict_step", columns, layout)
    for y in leaves(result):
        if not is_array(y) or y.shape[:1] != columns[0].shape[:1]:
            found = f"shape {Spec.of(y).shape}" if is_array(y) else repr(y)
            raise ShapeError(
                f"predict_step must return arrays with a row for each of the "
                f"{columns[0].shape[0]} in its batch, not {found}."
            )
    return result


def _joined(parts: Iterator[Array] | tuple[Array, ...]) -> Array:
    parts = tuple(parts)
    with (backend := backend_of(parts[0])).scope():
        return backend.xp.concat(parts) if parts[1:] else parts[0]
