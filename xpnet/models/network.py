"""A model's structure: its inputs, outputs and layers, and the backend that they live on."""

import contextlib
import functools
from typing import Any, Self

from xpnet._base.arguments import choose
from xpnet._base.tracebacks import entry_point
from xpnet.backends import Backend, BackendLike, get_backend, use_backend
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.layers import Input, Layer, precision
from xpnet.layers.base import shapes_of
from xpnet.layers.naming import check_names
from xpnet.layers.symbols import Call, Symbol, calls_between, substitute, symbols_in
from xpnet.models.order import by_depth
from xpnet.models.ports import Ports, fitted_shape
from xpnet.random import Stream, active_stream, next_seed
from xpnet.storage import rebuilding


class Network(Layer):
    """Layers wired from inputs to outputs, or called by a subclass's own `call`."""

    _ports: tuple[Ports, Ports] | None = None
    _wiring: tuple[Call, ...] = ()
    _transient = frozenset({"_ready", "_running_fits"})  # Left out of copies.
    _unsaved = frozenset({"optimizer", "history", "stop_training", "preprocessing"})

    def __init__(
        self, inputs: Any, outputs: Any, name: str | None, trainable: bool, backend: BackendLike
    ) -> None:
        super().__init__(name=name)
        self._simplify_record(inputs, outputs)
        self._backend = get_backend(backend)
        self._backend_is_chosen = backend is not None
        self._stream = Stream(backend=self._backend)
        self._seed = next_seed()  # Of shuffles.
        if inputs is not None or outputs is not None:
            self._wire(inputs, outputs)
            self._adopt(self.layers)
        if not trainable:
            self.trainable = False

    def _simplify_record(self, inputs: Any, outputs: Any) -> None:
        """Forget the arguments that a file holds in other ways, or must not hold."""
        if self._is_plain():
            ports = () if inputs is None else map_leaves(lambda symbol: symbol, (inputs, outputs))
            self._amend(args=ports, kwargs={})
        elif "backend" in self._provenance.kwargs:
            self._amend(kwargs=self._provenance.kwargs | {"backend": None})

    def _is_plain(self) -> bool:
        """Tell whether the constructor is that of Model or Sequential, which makes no layers."""
        return type(self).__init__.__module__.startswith("xpnet.models.")

    def __getstate__(self) -> dict[str, Any]:
        # With the calls first and in order, copying never recurses along the whole network.
        state = {"_wiring": self._wiring} | super().__getstate__()
        return {name: value for name, value in state.items() if name not in self._transient}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for call in self._wiring:
            if call not in call.layer._calls:
                call.layer._calls += (call,)

    @functools.cached_property
    def _backend(self) -> Backend:  # Hidden by the attribute that `__init__` sets.
        raise TypeError(f"{type(self).__name__}.__init__ must first call super().__init__().")

    @property
    def backend(self) -> Backend:
        """Where the weights live and the model computes."""
        return self._backend

    @entry_point
    def to(self, backend: BackendLike) -> Self:
        """Move the weights and the optimizer's state to another backend, and return the model."""
        target = get_backend(backend)
        for layer in self._family():
            layer._move_own(target)
            if isinstance(layer, Network) and layer._backend != target:
                layer._backend = target
        self._backend_is_chosen = True
        return self

    def _completing(self) -> contextlib.AbstractContextManager[None]:  # type: ignore[override]
        return super()._completing() if self._has_own_build() else contextlib.nullcontext()

    def _has_own_build(self) -> bool:
        return type(self).build is not Network.build

    def _move_own(self, backend: Backend) -> None:
        super()._move_own(backend)
        self._stream.state.move(backend)

    def _adopt(self, layers: list[Layer]) -> None:
        """Bring layers to the chosen backend. With none chosen, follow those that have one."""
        homes = [weight.backend for layer in layers for weight in layer.weights]
        homes += [layer.backend for layer in layers if isinstance(layer, Network)]
        if self._backend_is_chosen:
            if any(home != self._backend for home in homes):
                self.to(self._backend)
        elif unusual := [home for home in (self._backend, *homes) if home != get_backend()]:
            self.to(unusual[0])

    def _wire(self, inputs: Any, outputs: Any) -> None:
        if isinstance(outputs, list | tuple) and len(outputs) == 1:
            (outputs,) = outputs  # As in Keras, the result is then no list.
        ports = Ports(inputs, "input"), Ports(outputs, "output")
        if len(set(ports[0].symbols)) < len(ports[0].symbols):
            raise ValueError("The same Input is listed twice. Make one for each array.")
        wiring = calls_between(ports[0].symbols, ports[1].symbols)
        sources = [symbol.call.layer for symbol in ports[0].symbols if not symbol.call.sources]
        if check_names([*sources, *(call.layer for call in wiring)]):
            ports = Ports(inputs, "input"), Ports(outputs, "output")
        self._ports, self._wiring, self.built = ports, tuple(wiring), True
        self._wired_layers = list(dict.fromkeys([*by_depth(ports[1].structure, wiring), *sources]))

    def build(self, input_shape: Any) -> None:
        """Make the weights for inputs of this shape, whose first length is the batch's."""
        self._connect_for(input_shape)

    def count_params(self) -> int:
        if self.built and not all(layer.built for layer in self.layers):
            self._connected()
        return super().count_params()

    def _connect_for(self, input_shape: Any) -> None:
        if self._ports is None:
            with recording.recording(None), use_backend(self._backend), self._undone_on_error():
                self._connect(_inputs_for(input_shape))

    def _connect(self, inputs: Any) -> None:
        """Find the outputs of a model that was made without an Input."""
        self._ports = Ports(inputs, "input"), Ports(self(inputs), "output")
        names = self._ports[1].names
        if len(names) > 1 and not isinstance(self._ports[1].structure, dict):
            names[:] = [f"output_{number}" for number in range(1, len(names) + 1)]

    def _prepare(self, inputs: Any) -> None:
        if self._has_own_build():
            super()._prepare(inputs)
        if not self.built:
            self.built, self._built_for = True, shapes_of(inputs)

    def _connected(self) -> tuple[Ports, Ports]:
        """Return the inputs and outputs."""
        if self._ports is None and self._built_for is not None:
            self._connect_for(self._built_for)
        if self._ports is None:
            raise ValueError(
                f"{self!r} does not know its input's shape yet. Start it with xpnet.Input(shape), "
                "or call fit, predict or build first."
            )
        return self._ports

    def _home(self, inputs: Any) -> Backend:
        self._settle()
        return self._backend

    def _settle(self) -> None:
        """Fetch the weights that `close`, or a model that shares them, has taken elsewhere."""
        with recording.recording(None):
            for layer in self._family():
                layer._move_own(self._backend)

    def _accept(self, inputs: Any) -> Any:
        if self._ports is None:
            return super()._accept(inputs)
        ports, arrays = self._ports[0], []
        given = zip(ports.match(inputs, "x"), ports.symbols, ports.titles("x"), strict=True)
        for x, symbol, what in given:
            if isinstance(x, list | tuple):
                raise ShapeError(f"{what} must be one array, not {len(x)}. Join rows with stack.")
            x = precision.reshaped(x, fitted_shape(x, symbol, what))
            arrays.append(precision.cast(x, symbol.dtype))
        return ports.pack(arrays)

    def _drawing(self) -> contextlib.AbstractContextManager[None]:
        """Make random draws come from the outermost model's stream."""
        return (active_stream() or self._stream).active()

    def _invoke(self, inputs: Any, args: Any, kwargs: Any, training: bool | None) -> Any:
        if allowance := rebuilding.current():
            allowance.spend(1 + self._breadth())
        with self._drawing():
            return super()._invoke(inputs, args, kwargs, training)

    def _breadth(self) -> int:
        """Count the calls of layers in one call of this model, as far as they are known."""
        return len(self._wiring)

    def call(self, inputs: Any) -> Any:
        if not self._wiring and self._ports is None:
            raise TypeError("A Model needs inputs and outputs, or a subclass with a `call` method.")
        entries, exits = self._connected()
        values = dict(zip(entries.symbols, leaves(inputs), strict=True))
        for call in self._wiring:
            values.update(zip(symbols_in(call.result), leaves(call.run(values)), strict=True))
        return substitute(exits.structure, values)

    @property
    def layers(self) -> list[Layer]:
        """The layers directly inside this model, each once."""
        return self._children()

    @entry_point
    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """Return one of `layers`, by its name or its position."""
        layers = self.layers
        if (name is None) == (index is None):
            raise ValueError("Pass get_layer either a name or an index.")
        if index is None:
            return choose(name, {layer.name: layer for layer in layers}, "layer")
        if not -len(layers) <= index < len(layers):
            raise ValueError(f"There is no layer {index}: the model has {len(layers)}.")
        return layers[index]

    @property
    def inputs(self) -> list[Symbol]:
        """The symbols that stand for the inputs."""
        return list(self._connected()[0].symbols)

    @property
    def outputs(self) -> list[Symbol]:
        """The symbols that stand for the outputs."""
        return list(self._connected()[1].symbols)

    @property
    def input(self) -> Any:
        """`inputs`, arranged as they were declared."""
        return self._connected()[0].structure

    @property
    def output(self) -> Any:
        """`outputs`, arranged as they were declared."""
        return self._connected()[1].structure

    def get_config(self) -> dict[str, Any]:
        if self._is_plain():
            raise TypeError("A model has no config. model.save(path) holds its layers too.")
        return super().get_config()


def _inputs_for(shapes: Any) -> Any:
    """Make an Input for a shape, or for each in a list or dict."""
    if isinstance(shapes, dict):
        return {name: Input(shape[1:], name=name) for name, shape in shapes.items()}
    if isinstance(shapes[0], tuple | list):
        return [Input(shape[1:]) for shape in shapes]
    return Input(shapes[1:] or (1,))
