"""The part of a model that predicts."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from xpnet._base.arguments import flag, integer
from xpnet._base.tracebacks import entry_point, shorten
from xpnet.backends import NUMPY, Array, Backend, BackendLike, backend_of, dtype_of, to_numpy
from xpnet.data import arrays, streams
from xpnet.data.labels import as_classes
from xpnet.data.lazy import LazyRows
from xpnet.errors import DivergenceError, ShapeError
from xpnet.graph.recording import Assumptions
from xpnet.graph.tracing import leaves
from xpnet.layers.embedding import lookups
from xpnet.layers.symbols import trace_open
from xpnet.losses import Loss
from xpnet.models import advice, decisions
from xpnet.models.ids import unknown_ids
from xpnet.models.ports import Ports
from xpnet.models.receiver import Receiver, building, placed
from xpnet.models.shortcuts import Shortcuts
from xpnet.training.outputs import Output, is_quantity, reading
from xpnet.training.sweeps import Table, map_rows, program_for

Classes = Sequence[Any] | Mapping[str, Sequence[Any]] | None

_FEW_ROWS = 256


class Predictor(Receiver):
    """A network with class names, and programs that run it on rows of data."""

    _several_labels: Mapping[str, bool] = {}  # By output, whether training rows have had them.
    _pixel_scale: advice.Scale = None  # That of the last fit's x.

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
        self._described: dict[Any, tuple[Assumptions, list[Output]]] = {}
        self._shortcuts = Shortcuts()
        self.classes = classes

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_described": {}}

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

    def predict(self, x: Any, batch_size: int | None = None, verbose: Any = "auto") -> Any:
        """Return the last layer's output, as the kind of array that `x` is. It prints nothing."""
        try:  # As `entry_point` does, whose extra call would show in the time for one row.
            return self._predict("output", lambda name, y, *_: y, x, batch_size, verbose)
        except Exception as error:
            shorten(error)
            raise error  # Set XPNET_TRACEBACK=full to see xpnet's own frames.

    predict_on_batch = predict

    @entry_point
    def predict_proba(self, x: Any, batch_size: int | None = None, verbose: Any = "auto") -> Any:
        """Return a probability for each output unit: for one unit, that of the second class."""
        return self._predict("probabilities", decisions.chances_of, x, batch_size, verbose)

    @entry_point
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
            return (decisions.flags if flags and output.units > 1 else decisions.likeliest)(
                y, loss, has_classes
            )

        found = leaves(self._predict(("classes", several), decide, x, batch_size, verbose))
        for indices in found:
            if dtype_of(indices).kind == "i" and arrays.bounds(indices)[0] == decisions.NO_CLASS:
                raise DivergenceError(
                    f"The model gives NaN for row {np.nonzero(to_numpy(indices) < 0)[0][0]} of x, "
                    "so it has no class. Check that row's scale, and the weights for NaN."
                )
        named = [
            indices
            if classes is None or dtype_of(indices) == decisions.FLAG
            else decisions.labels(classes, indices)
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
        advice.check_same_scale(self._pixel_scale, columns[0], "x")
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
                if self._is_checked(symbol):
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

    def _losses(self) -> Sequence[Loss | None]:
        return [None] * len(self.outputs)

    def _classes_by_output(self) -> list[Sequence[Any] | None]:
        ports = self._connected()[1]
        if isinstance(self._classes, dict):
            return ports.by_name(self._classes, "classes", None)
        if self._classes is not None and len(ports.names) > 1:
            raise ValueError(f"With the outputs {ports.names}, classes must be a dict by name.")
        return [self._classes] * len(ports.names)

    def _describe(self, columns: Sequence[Array] | None = None) -> list[Output]:
        """Return what each output looks like for such inputs, by default the declared ones."""
        key = columns and tuple(tuple(column.shape[1:]) for column in columns)
        known = self._described.get(key)
        if known is None or not known[0].hold():
            symbols, exits = self._sources(), self._connected()[1]
            if key:
                pairs = zip(symbols, key, strict=True)
                symbols = [dataclasses.replace(s, shape=(None, *row)) for s, row in pairs]
            with building:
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


def verbosity(verbose: Any) -> int:
    """Return 0, 1 or 2."""
    if verbose not in ("auto", 0, 1, 2):
        raise ValueError(f"verbose must be 'auto', 0, 1 or 2, not {verbose!r}.")
    return 1 if verbose == "auto" else int(verbose)
