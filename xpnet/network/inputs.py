"""Checking x: preprocessing it, matching it to the inputs by name, and refusing bad values."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from xpnet.backends import Array, Backend, to_numpy
from xpnet.data import arrays, mapped, tables
from xpnet.data.frames import Header, by_name, header_of
from xpnet.data.labels import listed
from xpnet.data.lazy import Labelled, LazyRows
from xpnet.data.preprocessing import Preprocessing
from xpnet.errors import DataError, ShapeError
from xpnet.graph import attached
from xpnet.graph.tracing import Spec, leaves
from xpnet.layers import precision
from xpnet.layers.base import as_arrays
from xpnet.layers.embedding import lookups, unknown_ids
from xpnet.layers.internals import all_layers, internals
from xpnet.layers.merging import Merge
from xpnet.layers.preprocessing import Adaptation
from xpnet.layers.strings import STRING, Strings, as_strings, holds_text
from xpnet.layers.symbols import Symbol, on_trial
from xpnet.layers.text import reads_text
from xpnet.network.network import Network, Signature, encoded_shape, first_use, is_model, network_of
from xpnet.network.text_inputs import TextInput
from xpnet.network.wiring import Ports, fitted_shape
from xpnet.training.batches import RowFunction
from xpnet.training.samples import Samples

_ENCODE = "To encode a table, set model.preprocessing = xpnet.data.TableEncoder.fit(x_train)."


def columns_of(network: Network, x: Any, what: str = "x") -> list[Array]:
    """Return a checked array for each input. A model without an Input is built for them."""
    return checked(network, preprocessed(network, x, what), what)


def preprocessed(network: Network, x: Any, what: str) -> Any:
    """Do the part of the preprocessing that runs on the host, such as reading files."""
    x = x.x if isinstance(x, Labelled) else x
    if _takes_text(network, x):
        return _with_text_read(network, x, what, TextInput.column)
    if network.preprocessing is None and isinstance(x, str | os.PathLike):
        raise DataError(
            f"{what} is the path or text {os.fspath(x)!r}, not data. Read a table with "
            "xpnet.data.read_table, and a folder of images with xpnet.data.ImageFolder."
        )
    if network.preprocessing is None and isinstance(x, tables.Table):
        raise DataError(f"{what} is a Table, which needs an encoder. {_ENCODE}")
    return x if network.preprocessing is None else network.preprocessing.numbers(x, what)


def checked(network: Network, x: Any, what: str, values: bool = True) -> list[Array]:
    """Check what `preprocessed` returned. Without `values`, only shapes and types are checked."""
    if network.wiring is None:
        with first_use:
            if network.preprocessing is not None:
                network.connect_for(encoded_shape(network.preprocessing))
            else:
                network.connect_for(network.built_for or _shapes_in(network, x, what))
    ports, columns = network.wired().inputs, {}
    given = ports.match(in_order(network, x, network.learned.headers, what), what)
    for value, symbol, title in zip(given, network.raw_inputs(), ports.titles(what), strict=True):
        if network.preprocessing is not None:
            columns[title] = value
            continue
        with _naming_columns(value):
            columns[title] = column = _as_numbers(value, title)
            fitted_shape(column, symbol, title)
            if is_checked(network, symbol) and (values or isinstance(column, LazyRows)):
                arrays.check_fits(column, title, symbol.dtype)
    arrays.count_rows(columns)
    found = list(columns.values())
    check_ready(signature := network.signature(found))
    if values and signature.takes_ids:
        _check_ids(network, found, what)
    return found


def check_ready(signature: Signature) -> None:
    """Refuse data while a layer, such as a Normalization without statistics, cannot take it."""
    for layer in signature.layers:
        layer.__xpnet_check_ready__()


def is_checked(network: Network, symbol: Symbol) -> bool:
    """Tell whether an input refuses NaN, infinity and values that its dtype cannot hold."""
    return not (network.accepts_nan and symbol.dtype.kind == "f")


def to_predict(network: Network, columns: Sequence[Array]) -> Samples:
    """Return all rows of checked inputs, in the batches that the model needs."""
    return placed(columns, network.backend).fixed(network.signature(columns).fixed_batch)


def placed(columns: Sequence[Array], backend: Backend) -> Samples:
    """Return all rows of some columns, where `backend`'s programs can gather from them."""
    moved = [c if isinstance(c, np.ndarray | LazyRows) else backend.asarray(c) for c in columns]
    return Samples(moved, np.arange(columns[0].shape[0]))


# Calling a model directly


def for_direct_call(network: Network, x: Any) -> Any:
    """Match frames by name, and refuse NaN wherever no device has to be waited for."""
    if _takes_text(network, x):
        x = _with_text_read(network, x, "x", lambda text, given, what: Strings.of(given, what))
    elif network.wiring is not None:
        x = in_order(network, x, network.learned.headers, "x")
    for part in leaves(as_arrays(x)):
        if isinstance(part, np.ndarray) and not network.accepts_nan:
            arrays.check_fits(_as_numbers(part, "x"), "x")
    return x


def as_declared(ports: Ports, x: Any) -> Any:
    """Give real or traced arrays the arrangement, the shapes and the dtypes of the inputs."""
    found = []
    for part, symbol, what in zip(
        ports.match(x, "x"), ports.symbols, ports.titles("x"), strict=True
    ):
        if isinstance(part, list | tuple):
            raise ShapeError(f"{what} must be one array, not {len(part)}. Join rows with stack.")
        if isinstance(part, Strings) != (symbol.dtype == STRING):
            kinds = ("text", "numbers") if isinstance(part, Strings) else ("numbers", "text")
            raise DataError(f"{what} holds {kinds[0]}, but its Input takes {kinds[1]}.")
        if isinstance(part, Strings):
            found.append(part.reshaped(fitted_shape(part, symbol, what)))
            continue
        part = attached.carry(part, precision.reshaped(part, fitted_shape(part, symbol, what)))
        found.append(precision.cast(part, symbol.dtype))
    return ports.pack(found)


def check_preprocessing(network: Network, given: Any) -> None:
    """Refuse a preprocessing whose result the model cannot take."""
    if not isinstance(given, Preprocessing):
        raise TypeError(
            "preprocessing takes a Preprocessing, such as xpnet.data.TableEncoder.fit(table), "
            f"not {given!r}."
        )
    if network.wiring is not None and network.wiring.inputs.has_text:
        raise ValueError("A model with a string input reads its text itself. Set no preprocessing.")
    if network.wiring is not None:
        shape, (first, *others) = encoded_shape(given), network.wiring.inputs.symbols
        fits = all(wanted in (None, n) for wanted, n in zip(first.shape, shape, strict=False))
        if others or first.ndim != len(shape) or not fits:
            raise ShapeError(
                f"The preprocessing gives one array of shape {shape}, but the model takes "
                f"{network.layer.input_shape}. Start it with xpnet.Input({shape[1:]})."
            )


# Text


def _takes_text(network: Network, x: Any) -> bool:
    """Tell whether the model has a string input. One without Inputs gets them from text in `x`."""
    if network.wiring is None and network.preprocessing is None:
        callable_ = network.stack is not None or network.has_own("call")
        if callable_ and any(map(reads_text, all_layers(network.layer))):
            with first_use:
                network.connect_for(_specs_in(x, _may_take_several(network)))
    return network.wiring is not None and network.wiring.inputs.has_text


def _specs_in(x: Any, several: bool) -> Any:
    if isinstance(x, Mapping):
        return {name: _specs_in(part, False) for name, part in x.items()}
    if several and isinstance(x, list | tuple) and any(getattr(part, "ndim", 0) for part in x):
        return [_specs_in(part, False) for part in x]
    if holds_text(x):
        return Spec(np.atleast_1d(as_strings(x, "x")).shape, STRING)
    shape = arrays.as_array(x, "x").shape
    return shape if shape[1:] else (*shape, 1)


def _with_text_read(network: Network, x: Any, what: str, read: Callable[..., Any]) -> Any:
    """Arrange `x` as the inputs are, with `read(text_input, given, title)` for each string one."""
    ports, texts = network.wired().inputs, network.text_inputs()
    given = ports.match(in_order(network, x, network.learned.headers, what), what)
    parts = enumerate(zip(given, ports.titles(what), strict=True))
    return ports.pack([read(texts[n], x, title) if n in texts else x for n, (x, title) in parts])


# Data frames


def in_order(network: Network, x: Any, known: Sequence[Header], what: str) -> Any:
    """Give each frame in `x` the `known` columns, or else a Normalization's order."""
    ports = network.wired().inputs
    values = ports.match(x, what)
    if network.preprocessing is not None or not any(map(header_of, values)):
        return x
    headers = known or [_adapted_header(network, value) for value in values]
    matched = map(by_name, values, headers, ports.titles(what))
    return dict(zip(ports.names, matched, strict=True))


def headers_in(network: Network, x: Any) -> list[Header]:
    """Return the names of each input's columns, in the order that the model reads them."""
    if network.preprocessing is not None:
        return []
    matched = in_order(network, x, network.learned.headers, "x")
    return list(map(header_of, network.wired().inputs.match(matched, "x")))


def _adapted_header(network: Network, frame: Any) -> Header:
    """Return a frame's columns as a Normalization that was adapted to them has them."""
    names = {*(header_of(frame) or ())}
    learned = (internals(layer).learned for layer in network.signature().layers)
    headers = (each.header for each in learned if isinstance(each, Adaptation))
    return next((header for header in headers if header and {*header} == names), None)


@contextlib.contextmanager
def _naming_columns(value: Any) -> Iterator[None]:
    """Tell which column of a frame an error means, and what would deal with it."""
    try:
        yield
    except DataError as error:
        if (names := header_of(value)) and len(value):
            error.args = (f"{error} Counting from 0, the columns are {listed(names)}. {_ENCODE}",)
        raise


# Building for the first data


def _shapes_in(network: Network, x: Any, what: str) -> Any:
    """Return the shapes to build the model for, refusing data that should not decide them."""
    if isinstance(x, Mapping):
        return {name: _shapes_in(network, part, f"{what}[{name!r}]") for name, part in x.items()}
    batches = isinstance(x, list | tuple) and x and all(getattr(a, "ndim", 0) > 1 for a in x)
    if batches and _may_take_several(network):
        return [_shapes_in(network, part, what) for part in x]
    with _naming_columns(x):
        arrays.check_fits(column := _as_numbers(x, what), what)
    return None, *column.shape[1:]


def _may_take_several(network: Network) -> bool:
    """Tell whether a first list of arrays holds several inputs, and not the rows of one."""
    if network.wiring is not None:
        return len(network.wiring.inputs.names) > 1
    if not network.stack:
        return network.stack is None
    first = network.stack[0]
    return _may_take_several(network_of(first)) if is_model(first) else isinstance(first, Merge)


def _as_numbers(value: Any, what: str) -> Array:
    return arrays.as_inputs(arrays.as_array(value, what), what)


def output_masks(network: Network, columns: Sequence[Array]) -> dict[int, Any]:
    """Return the masks that the outputs have for all rows, on the host, by their positions."""

    def masks(*batch: Array) -> list[Any]:
        with on_trial():
            outputs = network.forward(batch, False)
        return [attached.mask_of(outputs[i]) for i in masked]

    if not (masked := network.signature(columns).masked):
        return {}
    function = RowFunction(network.cache, "masks", masks, network.backend)
    parts = zip(*function.map(placed(columns, network.backend), None), strict=True)
    return {i: np.concatenate([*map(to_numpy, x)]) for i, x in zip(masked, parts, strict=True)}


def _check_ids(network: Network, columns: Sequence[Array], what: str) -> None:
    """Refuse rows for which an Embedding would look up an id that has no vector.

    The model itself works the ids out, so they may pass through any layers on their way. A graph
    keeps only what its outputs need, so nothing after an Embedding runs.
    """

    def wrong_rows(*batch: Array) -> list[Array]:
        with lookups() as found, on_trial():
            network.forward(batch, False)
        return [unknown_ids(found, batch[0].shape[0])]

    samples = placed(columns, network.backend)
    rows = samples.rows[mapped.rows_to_check(samples.columns[0])]
    function = RowFunction(network.cache, "ids", wrong_rows, network.backend)
    parts = function.map(Samples(samples.columns, rows), None)
    wrong = np.concatenate([to_numpy(flags) for (flags,) in parts])
    if wrong.any():
        row = int(rows[wrong.argmax()])
        try:  # On real arrays, the layer says what is wrong.
            with on_trial():
                network.forward([arrays.take(c, np.array([row])) for c in samples.columns], False)
        except DataError as error:
            raise DataError(f"Row {row} of {what} does not suit {error}") from None
        raise DataError(f"Row {row} of {what} gives a layer an id that it does not have.")
