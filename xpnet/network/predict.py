"""Running a model on rows of data, and reading its outputs as probabilities or classes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from xpnet._base.arguments import integer
from xpnet.backends import NUMPY, Array, Backend, backend_of, dtype_of, to_numpy
from xpnet.compiled import CompiledFunction
from xpnet.data import arrays, streams
from xpnet.data.lazy import LazyRows
from xpnet.data.row_dataset import as_rows
from xpnet.errors import DivergenceError, TraceError
from xpnet.graph import recording
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import leaves
from xpnet.graph.variable import assign_only_if
from xpnet.layers.embedding import lookups, unknown_ids
from xpnet.layers.internals import is_stateful
from xpnet.layers.symbols import Symbol
from xpnet.network import advice, inputs
from xpnet.network.network import Network
from xpnet.network.wiring import Ports
from xpnet.objectives.head import FLAG, NO_CLASS, OutputHead
from xpnet.random import active_stream
from xpnet.training.batches import RowFunction

Wanted: TypeAlias = Literal[
    "outputs", "probabilities", "confidences", "classes", "one class", "several labels"
]

_FEW_ROWS = 256


class _FastPath(NamedTuple):
    """How to serve one kind of NumPy array again, for a caller that predicts a few rows at a time.

    Everything but the check of the values would come out as it did last time, and the program's
    last output holds that check.
    """

    run: Callable[..., list[Array]]
    padding: Any
    """The row to put in each place of the program's batch, if that is larger."""
    ports: Ports | None
    """The outputs, unless there is just one array."""


def predict(
    network: Network, wanted: Wanted, x: Any, batch_size: int | None, one_batch: bool = False
) -> Any:
    """Return what is `wanted` of each output, as the kind of array that `x` is."""
    if recording.current() is not None:
        refuse_tracing()
    text = network.wiring is None or network.wiring.inputs.has_text
    if type(x) is not np.ndarray or network.preprocessing is not None or text:
        if rows := as_rows(x := streams.in_row_order(x)):
            x, batch_size = rows.x, batch_size or rows.size
        if streams.is_source(x):
            return _from_source(network, wanted, x, batch_size)
        x = inputs.preprocessed(network, x, "x")
    return predict_preprocessed(network, wanted, x, batch_size, one_batch)


def refuse_tracing() -> None:
    """Raise if a trace is being recorded."""
    if recording.current() is not None:
        raise TraceError(
            "predict cannot be traced, and its result would stay as it is now when the weights "
            "change. Call the model itself, as in model(x), or predict outside."
        )


def predict_preprocessed(
    network: Network, wanted: Wanted, x: Any, batch_size: int | None, one_batch: bool = False
) -> Any:
    """Do the rest of `predict`, for an `x` that the host's part of the preprocessing gave."""
    key = None
    if type(x) is np.ndarray and batch_size is None:
        key = wanted, one_batch, x.shape, x.dtype, active_stream()
        if (known := network.cache.recall(key)) is not None:
            run, padding, ports = known
            *outputs, invalid = run(
                np.ascontiguousarray(x) if padding is None else x.take(padding, 0)
            )
            if not any(invalid.tobytes()):
                if padding is not None:
                    outputs = [y[: len(x)] for y in outputs]
                return outputs[0] if ports is None else ports.pack(outputs)

    columns = inputs.checked(network, x, "x", values=False)
    advice.check_same_scale(network.learned.pixel_scale, columns[0], "x")
    caller = NUMPY if isinstance(columns[0], LazyRows) else backend_of(columns[0])
    samples = inputs.to_predict(network, columns)
    if samples.fixed_batch and len(samples.rows) > samples.fixed_batch:
        inputs.checked(network, x, "x")  # A bad row must be found before any state moves on.
    samples = samples.as_one_batch() if one_batch else samples
    size = batch_size if batch_size is None else integer(batch_size, "batch_size")
    function, parts = _function(network, wanted), []
    for *part, invalid in function.map(samples, size):
        if to_numpy(invalid).any():
            inputs.checked(network, x, "x")  # This says what is wrong, and where.
        parts.append([caller.asarray(y) for y in part])
    if key and len(x) <= _FEW_ROWS and columns[0] is x and x.dtype.isnative:
        compiled, _ = function.compile(samples, None)
        _open_fast_path(network, key, compiled, len(x))
    return _joined(network, parts, caller)


def predict_classes(
    network: Network, x: Any, batch_size: int | None, multi_label: bool | None
) -> list[Array]:
    """Return each output's class labels, or flags where a row can have several."""
    choices: dict[bool | None, Wanted] = {
        None: "classes",
        False: "one class",
        True: "several labels",
    }
    found = leaves(predict(network, choices[multi_label], x, batch_size))
    for indices in found:
        if dtype_of(indices).kind == "i" and arrays.bounds(indices)[0] == NO_CLASS:
            raise DivergenceError(
                f"The model gives NaN for row {np.nonzero(to_numpy(indices) < 0)[0][0]} of x, "
                "so it has no class. Check that row's scale, and the weights for NaN."
            )
    return [
        indices if classes is None or dtype_of(indices) == FLAG else _labels(classes, indices)
        for indices, classes in zip(found, network.classes_by_output(), strict=True)
    ]


def _function(network: Network, wanted: Wanted) -> RowFunction:
    outputs = None if wanted == "outputs" else _function(network, "outputs")
    traced = functools.partial(_traced, network, wanted)
    return RowFunction(network.cache, wanted, traced, network.backend, outputs)


def _traced(network: Network, wanted: Wanted, *batch: Array) -> list[Array]:
    """Return each output, then which rows do not suit the model, which costs no extra pass."""
    with lookups() as found:
        outputs = network.forward(batch, False)
    invalid = unknown_ids(found, batch[0].shape[0])
    if network.preprocessing is None:
        for column, symbol in zip(batch, network.raw_inputs(), strict=True):
            if inputs.is_checked(network, symbol):
                invalid = invalid | arrays.unfit_rows(column, symbol.dtype)
    if is_stateful(network.layer):
        assign_only_if(~array_namespace().any(invalid))
    network.classes_by_output()  # Reading them makes the fast path stale when they change.
    if wanted != "outputs":
        heads = network.heads_of(outputs)
        mixed = not all(head.is_quantity for head in heads)
        outputs = [
            y if mixed and head.is_quantity else _read(network, wanted, head, y)
            for head, y in zip(heads, outputs, strict=True)
        ]
    return [*outputs, invalid]


def _read(network: Network, wanted: Wanted, head: OutputHead, y: Array) -> Array:
    if wanted == "probabilities":
        return head.probabilities(y, "predict_proba")
    if wanted == "confidences":
        return head.confidences(y, "worst_mistakes")
    several = wanted == "several labels"
    if wanted == "classes":
        several = network.learned.several_labels.get(head.name, head.loss_link == "sigmoid")
    if several and head.units > 1:
        return head.flags(y)
    threshold = network.learned.threshold
    return head.by_threshold(y, *threshold) if threshold else head.likeliest(y)


def _open_fast_path(network: Network, key: Any, compiled: CompiledFunction, rows: int) -> None:
    size, ports = compiled.program.graph.inputs[0].shape[0], network.wired().outputs
    if rows <= size:
        path = _FastPath(
            compiled.program.on_numpy(),
            None if size == rows else np.arange(size) % rows,
            None if isinstance(ports.structure, Symbol) else ports,
        )
        network.cache.remember(key, path, compiled.trace.assumptions)


def _from_source(network: Network, wanted: Wanted, source: Any, batch_size: int | None) -> Any:
    batches = streams.inputs_of(source, len(network.wiring.inputs.names) if network.wiring else 1)
    found = [leaves(predict(network, wanted, x, batch_size, one_batch=True)) for x in batches]
    return _joined(network, found, backend_of(found[0][0]))


def _joined(network: Network, parts: list[list[Array]], caller: Backend) -> Any:
    with caller.scope():
        joined = parts[0] if len(parts) == 1 else map(caller.xp.concat, zip(*parts, strict=True))
        return network.wired().outputs.pack(list(joined))


def _labels(classes: Sequence[Any], indices: Array) -> Array:
    """Look indices up. Only NumPy holds text, so names come back on the host."""
    found = np.asarray(classes)[to_numpy(indices)]
    return found if isinstance(classes[0], str) else backend_of(indices).asarray(found)
