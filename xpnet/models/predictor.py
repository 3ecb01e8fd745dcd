"""The part of a model that checks inputs and predicts."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from xpnet.arguments import flag, integer
from xpnet.backends import NUMPY, Array, Backend, BackendLike, backend_of, dtype_of, to_numpy
from xpnet.data import arrays, streams, tables
from xpnet.data.frames import Header, by_name, header_of
from xpnet.data.labels import as_classes, listed
from xpnet.data.lazy import Labelled, LazyRows
from xpnet.data.preprocessing import Preprocessing
from xpnet.errors import DataError, DivergenceError, ShapeError
from xpnet.graph.recording import Assumptions
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Spec, leaves, trace
from xpnet.layers.embedding import lookups
from xpnet.layers.symbols import Symbol, trace_open
from xpnet.losses import Hinge, Loss
from xpnet.models.demands import Demands
from xpnet.models.ids import check_ids, unknown_ids
from xpnet.models.network import Network
from xpnet.models.ports import Ports, fitted_shape
from xpnet.models.shortcuts import Shortcuts
from xpnet.training.outputs import Output, cannot_tell, chances, is_quantity, probabilities, reading
from xpnet.training.sweeps import Table, map_rows, program_for
from xpnet.transforms import Programs

Classes = Sequence[Any] | Mapping[str, Sequence[Any]] | None

_NO_CLASS = -1
_FLAG = "int8"  # Class indices are wider.
_ENCODE = "To encode a table, set model.preprocessing = xpnet.data.TableEncoder.fit(x_train)."
_FEW_ROWS = 256
_building = threading.RLock()  # Several threads may make a model's first prediction.


class Predictor(Network):
    """A network with class names, and programs that run it on rows of data."""

    _headers: Sequence[Header] = ()  # Of the data frames that each input was first trained on.
    _several_labels: Mapping[str, bool] = {}  # By output, whether training rows have had them.
    _preprocessing: Preprocessing | None = None

    def __init__(
        self,
        inputs: Any = None,
        outputs: Any = None,
        *,
        name: str | None = None,
        classes: Classes = None,
        backend: BackendLike = None,
        trainable: bool = True,
    ) -> None:
        super().__init__(inputs, outputs, name, trainable, backend)
        self._programs = Programs()
        self._described: dict[Any, tuple[Assumptions, list[Output]]] = {}
        self._demands = Demands()
        self._shortcuts = Shortcuts()
        self.classes = classes

    def __getstate__(self) -> dict[str, Any]:
        caches = {"_described": {}, "_demands": Demands()}
        return super().__getstate__() | caches

    @property
    def classes(self) -> Any:
        """The label of each class; with several outputs, a dict of such lists by output name."""
        return self._classes

    @classes.setter
    def classes(self, classes: Classes) -> None:
        if isinstance(classes, Mapping):
            self._classes: Any = {name: as_classes(names) for name, names in classes.items()}
        else:
            self._classes = None if classes is None else as_classes(classes)

    @property
    def preprocessing(self) -> Preprocessing | None:
        """What turns the x of fit, evaluate and predict into the network's input."""
        return self._preprocessing

    @preprocessing.setter
    def preprocessing(self, given: Preprocessing | None) -> None:
        if given is not None and not isinstance(given, Preprocessing):
            raise TypeError(
                "preprocessing takes a Preprocessing, such as xpnet.data.TableEncoder.fit(table), "
                f"not {given!r}."
            )
        if given is not None and self._ports is not None:
            shape = _encoded_shape(given)
            if len(self.inputs) > 1 or not _takes(self.inputs[0], shape):
                raise ShapeError(
                    f"The preprocessing gives one array of shape {shape}, but the model takes "
                    f"{self.input_shape}. Start it with xpnet.Input({shape[1:]})."
                )
        self._preprocessing = given

    def predict(self, x: Any, batch_size: int | None = None, verbose: Any = "auto") -> Any:
        """Return the last layer's output, as the kind of array that `x` is. It prints nothing."""
        return self._predict("output", lambda name, y, *_: y, x, batch_size, verbose)

    def predict_proba(self, x: Any, batch_size: int | None = None, verbose: Any = "auto") -> Any:
        """Return a probability for each output unit: for one unit, that of the second class."""
        return self._predict("probabilities", _probabilities, x, batch_size, verbose)

    def predict_classes(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        *,
        multi_label: bool | None = None,
    ) -> Any:
        """Return each row's likeliest class: its entry in `classes`, or else its index.

        Where a row can have several labels, return an int8 0 or 1 for each unit. That goes by the
        targets that the model was trained on, or else by its ending, unless `multi_label` says.
        Beside outputs with classes, that of a regression comes back as from `predict`.
        """
        several = None if multi_label is None else flag(multi_label, "multi_label")

        def decide(name: str, y: Array, loss: Loss | None, has_classes: bool) -> Array:
            output = Output.of(name, y)
            apart = reading(output.link, output.units, loss) == "sigmoid"
            flags = self._several_labels.get(name, apart) if several is None else several
            return (_flags if flags and output.units > 1 else _likeliest)(y, loss, has_classes)

        found = leaves(self._predict(("classes", several), decide, x, batch_size, verbose))
        for indices in found:
            if dtype_of(indices).kind == "i" and arrays.bounds(indices)[0] == _NO_CLASS:
                raise DivergenceError(
                    f"The model gives NaN for row {np.nonzero(to_numpy(indices) < 0)[0][0]} of x, "
                    "so it has no class. Check that row's scale, and the weights for NaN."
                )
        named = [
            indices if classes is None or dtype_of(indices) == _FLAG else _labels(classes, indices)
            for indices, classes in zip(found, self._classes_by_output(), strict=True)
        ]
        return self._connected()[1].pack(named)

    def close(self) -> None:
        """Free device memory and compiled code. The weights wait on the host for any next use."""
        for layer in self._family():
            layer._move_own(NUMPY)
            if isinstance(layer, Predictor):
                layer._programs.clear()
                layer._described.clear()
                layer._shortcuts.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _predict(
        self,
        key: Hashable,
        convert: Callable[..., Array],
        x: Any,
        batch_size: int | None,
        verbose: Any,
    ) -> Any:
        if verbose != "auto":
            verbosity(verbose)
        if type(x) is not np.ndarray or self._preprocessing is not None:
            if streams.is_source(x):
                batches = streams.inputs_of(x, len(self.inputs) if self._ports else 1)
                found = [leaves(self._predict(key, convert, b, batch_size, 0)) for b in batches]
                return self._joined(found, backend_of(found[0][0]))
            x = self._numbers(x, "x")
        plain = type(x) is np.ndarray and batch_size is None
        if plain and (known := self._shortcuts.predict(key, x)) is not None:
            return known

        assignments = Assumptions.assignments
        columns, count = self._checked(x, "x", values=False)
        self._describe(columns)
        forward = functools.partial(self._converted, convert)
        caller = NUMPY if isinstance(columns[0], LazyRows) else backend_of(columns[0])
        table = Table([placed(column, self._backend) for column in columns], np.arange(count))
        size = batch_size if batch_size is None else integer(batch_size, "batch_size")
        work, parts = (self._programs, key, forward, table, self._backend, size), []
        for *part, unfit in map_rows(*work):
            if to_numpy(unfit).any():
                self._checked(x, "x")  # This says what is wrong, and where.
            parts.append([caller.asarray(y) for y in part])
        if plain and count <= _FEW_ROWS and columns[0] is x and x.dtype.isnative:
            program = program_for(*work)
            if count <= program.graph.inputs[0].shape[0]:
                self._shortcuts.add(key, x, program, self._connected()[1], assignments)
        return self._joined(parts, caller)

    def _converted(self, convert: Callable[..., Array], *batch: Array) -> list[Array]:
        """Return each output, then which rows do not suit the model, which costs no extra pass."""
        with lookups() as found:
            results = self._forward(batch, False)
        unfit = unknown_ids(found, batch[0].shape[0])
        if self._preprocessing is None:
            for column, symbol in zip(batch, self.inputs, strict=True):
                unfit = unfit | arrays.unfit_rows(column, symbol.dtype)
        named = [classes is not None for classes in self._classes_by_output()]
        outputs = list(zip(results, self._losses(), named, strict=True))
        mixed = not all(is_quantity(*output) for output in outputs)
        converted = (
            output[0] if mixed and is_quantity(*output) else convert(name, *output)
            for name, output in zip(self._connected()[1].names, outputs, strict=True)
        )
        return [*converted, unfit]

    def _joined(self, parts: list[list[Array]], caller: Backend) -> Any:
        with caller.scope():
            joined = (
                parts[0] if len(parts) == 1 else map(caller.xp.concat, zip(*parts, strict=True))
            )
            return self._connected()[1].pack(list(joined))

    def _forward(self, batch: Sequence[Array], training: bool) -> list[Array]:
        """Run the network on arrays that are shaped like `_sources`."""
        if self._preprocessing is not None:
            batch = list(map(self._preprocessing.transform, batch))
        inputs = dict(zip(self._connected()[0].names, batch, strict=True))
        return leaves(self(inputs, training=training))

    def _sources(self) -> list[Symbol]:
        """Describe the arrays that programs take: the inputs, before any preprocessing."""
        if (front := self._preprocessing) is None:
            return self.inputs
        self._connect_for(_encoded_shape(front))
        return [dataclasses.replace(self.inputs[0], shape=(None, *front.shape), dtype=front.dtype)]

    def _losses(self) -> Sequence[Loss | None]:
        return [None] * len(self.outputs)

    def _classes_by_output(self) -> list[Sequence[Any] | None]:
        ports = self._connected()[1]
        if isinstance(self._classes, dict):
            return ports.by_name(self._classes, "classes", None)
        if self._classes is not None and len(ports.names) > 1:
            raise ValueError(f"With the outputs {ports.names}, classes must be a dict by name.")
        return [self._classes] * len(ports.names)

    def _input_columns(self, x: Any, what: str = "x") -> tuple[list[Array], int]:
        """Return a checked array for each input, and the number of rows."""
        return self._checked(self._numbers(x, what), what)

    def _numbers(self, x: Any, what: str) -> Any:
        x = x.x if isinstance(x, Labelled) else x
        if self._preprocessing is None and isinstance(x, tables.Table):
            raise DataError(f"{what} is a Table, which needs an encoder. {_ENCODE}")
        return x if self._preprocessing is None else self._preprocessing.numbers(x, what)

    def _checked(self, x: Any, what: str, values: bool = True) -> tuple[list[Array], int]:
        if self._ports is None:
            with _building:
                if self._preprocessing is not None:
                    self._connect_for(_encoded_shape(self._preprocessing))
                else:
                    self._connect_for(self._built_for or self._shapes_in(x, what))
        ports, columns = self._connected()[0], {}
        given = ports.match(self._by_name(x, self._headers, what), what)
        for value, symbol, title in zip(given, ports.symbols, ports.titles(what), strict=True):
            if self._preprocessing is not None:
                columns[title] = value
                continue
            with _naming_columns(value):
                columns[title] = column = _as_numbers(value, title)
                fitted_shape(column, symbol, title)
                if values or isinstance(column, LazyRows):
                    arrays.check_fits(column, title, symbol.dtype)
        count = arrays.count_rows(columns)
        self._demands.check(self)
        if values and self._demands.takes_ids:
            table = Table([placed(c, self._backend) for c in columns.values()], np.arange(count))
            check_ids(self._forward, table, self._programs, self._backend, what)
        return list(columns.values()), count

    def _by_name(self, x: Any, known: Sequence[Header], what: str) -> Any:
        """Give each frame in `x` the `known` columns, or else a Normalization's order."""
        ports = self._connected()[0]
        values = ports.match(x, what)
        if self._preprocessing is not None or not any(map(header_of, values)):
            return x
        headers = known or [self._demands.order_for(self, value) for value in values]
        matched = map(by_name, values, headers, ports.titles(what))
        return dict(zip(ports.names, matched, strict=True))

    def _targets_by_name(self, y: Any, what: str) -> Any:
        """Order a frame of several targets as the preprocessing knows them."""
        known = list(self._preprocessing.targets) if self._preprocessing else []
        return by_name(y, known, what) if len(known) > 1 else y

    def _headers_in(self, x: Any) -> list[Header]:
        """Return the names of each input's columns, in the order that the model reads them."""
        if self._preprocessing is not None:
            return []
        matched = self._by_name(x, self._headers, "x")
        return list(map(header_of, self._connected()[0].match(matched, "x")))

    def _shapes_in(self, x: Any, what: str) -> Any:
        """Return the shapes to build the model for, refusing data that should not decide them."""
        if isinstance(x, Mapping):
            return {name: self._shapes_in(part, f"{what}[{name!r}]") for name, part in x.items()}
        batches = isinstance(x, list | tuple) and x and all(getattr(a, "ndim", 0) > 1 for a in x)
        if batches and self._may_take_several():
            return [self._shapes_in(part, what) for part in x]
        with _naming_columns(x):
            arrays.check_fits(column := _as_numbers(x, what), what)
        return tuple(column.shape)

    def _may_take_several(self) -> bool:
        """Tell whether a first list of arrays holds several inputs, and not the rows of one."""
        return True

    def _describe(self, columns: Sequence[Array] | None = None) -> list[Output]:
        """Return what each output looks like for such inputs, by default the declared ones."""
        key = columns and tuple(tuple(column.shape[1:]) for column in columns)
        known = self._described.get(key)
        if known is None or not known[0].hold():
            symbols, exits = self._sources(), self._connected()[1]
            if key:
                pairs = zip(symbols, key, strict=True)
                symbols = [dataclasses.replace(s, shape=(None, *row)) for s, row in pairs]
            with _building:
                (traced,) = trace_open(lambda *xs: self._outputs_of(xs, exits), symbols)
            self._described.clear()
            known = self._described[key] = traced.assumptions, traced.result
        return known[1]

    def _outputs_of(self, batch: Sequence[Array], ports: Ports) -> list[Output]:
        outputs = []
        for name, y, classes in zip(
            ports.names, self._forward(batch, False), self._classes_by_output(), strict=True
        ):
            if y.shape[:1] != batch[0].shape[:1]:
                raise ShapeError(
                    f"The output {name!r} has shape {y.shape} for {batch[0].shape[0]} rows. Each "
                    "layer must keep the first axis, with one row for each example."
                )
            outputs.append(Output.of(name, y))
            outputs[-1].check_classes(classes)
        return outputs


def _as_numbers(value: Any, what: str) -> Array:
    return arrays.as_inputs(arrays.as_array(value, what), what)


@contextlib.contextmanager
def _naming_columns(value: Any) -> Iterator[None]:
    """Tell which column of a frame an error means, and what would deal with it."""
    try:
        yield
    except DataError as error:
        if (names := header_of(value)) and len(value):
            error.args = (f"{error} Counting from 0, the columns are {listed(names)}. {_ENCODE}",)
        raise


def _encoded_shape(front: Preprocessing) -> tuple[Any, ...]:
    return None, *trace(front.transform, [Spec((2, *front.shape), front.dtype)]).result.shape[1:]


def _takes(symbol: Symbol, shape: tuple[Any, ...]) -> bool:
    pairs = zip(symbol.shape, shape, strict=False)
    return symbol.ndim == len(shape) and all(wanted in (None, n) for wanted, n in pairs)


def placed(column: Array, backend: Backend) -> Array:
    """Return a column that `backend`'s programs can gather from."""
    return column if isinstance(column, np.ndarray | LazyRows) else backend.asarray(column)


def verbosity(verbose: Any) -> int:
    """Return 0, 1 or 2."""
    if verbose not in ("auto", 0, 1, 2):
        raise ValueError(f"verbose must be 'auto', 0, 1 or 2, not {verbose!r}.")
    return 1 if verbose == "auto" else int(verbose)


def _probabilities(name: str, y: Array, loss: Loss | None, has_classes: bool) -> Array:
    found = probabilities(y, loss, has_classes)
    if found is None and isinstance(loss, Hinge):
        raise ValueError("A hinge loss trains margins, not probabilities. Use predict.")
    if found is None:
        raise cannot_tell("predict_proba")
    return found


def _likeliest(y: Array, loss: Loss | None, has_classes: bool) -> Array:
    xp = array_namespace(y)
    if not (has_classes or isinstance(loss, Hinge)) and probabilities(y, loss, False) is None:
        raise cannot_tell("predict_classes")
    if y.ndim > 1 and y.shape[-1] > 1:
        return xp.where(xp.any(xp.isnan(y), axis=-1), _NO_CLASS, xp.argmax(y, axis=-1))
    second = xp.astype(chances(y, loss, has_classes, "predict_classes") > 0.5, xp.int32)
    second = xp.where(xp.isnan(y), _NO_CLASS, second)
    return second[..., 0] if y.ndim > 1 else second


def _flags(y: Array, loss: Loss | None, has_classes: bool) -> Array:
    xp = array_namespace(y)
    likely = xp.astype(chances(y, loss, has_classes, "predict_classes") > 0.5, xp.int32)
    return xp.astype(xp.where(xp.isnan(y), _NO_CLASS, likely), _FLAG)


def _labels(classes: Sequence[Any], indices: Array) -> Array:
    """Look indices up. Only NumPy holds text, so names come back on the host."""
    found = np.asarray(classes)[to_numpy(indices)]
    return found if isinstance(classes[0], str) else backend_of(indices).asarray(found)
