"""The part of a model that takes x in."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array, Backend, BackendLike
from xpnet.data import arrays, tables
from xpnet.data.frames import Header, by_name, header_of
from xpnet.data.labels import listed
from xpnet.data.lazy import Labelled, LazyRows
from xpnet.data.preprocessing import Preprocessing
from xpnet.errors import DataError, ShapeError
from xpnet.graph.tracing import Spec, leaves, trace
from xpnet.layers.base import Layer, as_arrays, is_enclosed
from xpnet.layers.symbols import Symbol, symbols_in
from xpnet.models.demands import Demands
from xpnet.models.ids import check_ids
from xpnet.models.ports import fitted_shape
from xpnet.models.stored import Stored
from xpnet.training.sweeps import Table
from xpnet.transforms import Programs

_ENCODE = "To encode a table, set model.preprocessing = xpnet.data.TableEncoder.fit(x_train)."
building = threading.RLock()  # Several threads may make a model's first prediction.


class Receiver(Stored):
    """A network that preprocesses its inputs, matches them by name, and checks them."""

    _headers: Sequence[Header] = ()  # Of the data frames that each input was first trained on.
    _preprocessing: Preprocessing | None = None
    _fills_in = False  # Whether the network itself takes NaN as a missing value.

    def __init__(
        self, inputs: Any, outputs: Any, name: str | None, trainable: bool, backend: BackendLike
    ) -> None:
        super().__init__(inputs, outputs, name, trainable, backend)
        self._programs = Programs()
        self._demands = Demands()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_demands": Demands()}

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

    @entry_point
    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Run the bare network, layer by layer. Frames match by name, and NaN is refused."""
        if not (is_enclosed() or symbols_in(inputs) or isinstance(inputs, Layer)):
            if self._ports is not None:
                inputs = self._by_name(inputs, self._headers, "x")
            for part in leaves(as_arrays(inputs)):
                if isinstance(part, np.ndarray) and not self._fills_in:  # No device has to wait.
                    arrays.check_fits(_as_numbers(part, "x"), "x")
        return super().__call__(inputs, *args, **kwargs)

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

    def _input_columns(self, x: Any, what: str = "x") -> tuple[list[Array], int]:
        """Return a checked array for each input, and the number of rows."""
        return self._checked(self._numbers(x, what), what)

    def _numbers(self, x: Any, what: str) -> Any:
        x = x.x if isinstance(x, Labelled) else x
        if self._preprocessing is None and isinstance(x, str | os.PathLike):
            raise DataError(
                f"{what} is the path or text {os.fspath(x)!r}, not data. Read a table with "
                "xpnet.data.read_table, and a folder of images with xpnet.data.ImageFolder."
            )
        if self._preprocessing is None and isinstance(x, tables.Table):
            raise DataError(f"{what} is a Table, which needs an encoder. {_ENCODE}")
        return x if self._preprocessing is None else self._preprocessing.numbers(x, what)

    def _checked(self, x: Any, what: str, values: bool = True) -> tuple[list[Array], int]:
        if self._ports is None:
            with building:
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
                if self._is_checked(symbol) and (values or isinstance(column, LazyRows)):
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

    def _is_checked(self, symbol: Symbol) -> bool:
        return not (self._fills_in and symbol.dtype.kind == "f")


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
