"""A model that is one stack of layers."""

from collections.abc import Iterable
from typing import Any, Self

from xpnet._base.tracebacks import entry_point
from xpnet.backends import BackendLike, use_backend
from xpnet.layers import Input, InputLayer, Layer
from xpnet.layers.internals import all_layers
from xpnet.layers.naming import check_names
from xpnet.layers.symbols import Symbol
from xpnet.layers.text import reads_text
from xpnet.models.model import Model
from xpnet.network.learned import Classes
from xpnet.network.network import Network, network_of


class Sequential(Model):
    """A model in which each layer feeds the next.

    Args:
        layers: The layers in order. Without an `Input` first, the first data sets the shapes.
        name: What summaries and errors call it.
        classes: The label of each class, in the order of the output units.
        backend: Where it computes. By default that is `xpnet.get_backend()`.
        trainable: Whether training changes its weights.

    Examples:
        >>> model = xpnet.Sequential([xpnet.Input((4,)), xpnet.layers.Dense(3, "softmax")])
        >>> model.predict(np.zeros((5, 4))).shape
        (5, 3)
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if cls is Sequential and len(args) > 1:
            raise TypeError("Sequential takes one list of layers. Write Sequential([a, b, ...]).")
        return super().__new__(cls, *args, **kwargs)

    def __init__(
        self,
        layers: Iterable[Layer | Symbol] | None = None,
        *,
        name: str | None = None,
        classes: Classes = None,
        backend: BackendLike = None,
        trainable: bool = True,
    ) -> None:
        super().__init__(name=name, classes=classes, backend=backend)
        if isinstance(layers, Layer | Symbol):
            raise TypeError(f"Sequential takes a list of layers. Put {layers!r} in brackets.")
        self._xpnet.stack = []
        _extend(self._xpnet, layers or ())
        if not trainable:
            self.trainable = False

    @property
    def layers(self) -> list[Layer]:
        """The layers in order, without the Input."""
        return list(self._xpnet.stack or ())

    @entry_point
    def add(self, layer: Layer | Symbol) -> None:
        """Put a layer on top.

        Args:
            layer: The layer, or an `Input` to start the model with.
        """
        _extend(self._xpnet, [layer])

    @entry_point
    def pop(self) -> Layer:
        """Remove the top layer, and return it."""
        if not (network := self._xpnet).stack:
            raise ValueError(f"{self!r} has no layers.")
        *network.stack, layer = network.stack
        if (wiring := network.wiring) is not None:
            network.wire(wiring.inputs.structure, wiring.calls[-1].arguments[0][0])
        return layer

    def call(self, inputs: Any) -> Any:
        return _chain(self._xpnet.stack or (), inputs)


def _extend(network: Network, entries: Iterable[Layer | Symbol]) -> None:
    model, stack = network.layer, network.stack or []
    layers: list[Layer] = []
    for entry in entries:
        if isinstance(entry, Symbol | InputLayer):
            if layers or stack or network.wiring is not None:
                raise ValueError("An Input can only be the first entry of a Sequential.")
            network.connect(entry if isinstance(entry, Symbol) else entry.output)
        elif isinstance(entry, type) and issubclass(entry, Layer):
            raise TypeError(
                f"A Sequential holds layers, not classes. Write {entry.__name__}(...), with "
                "the brackets."
            )
        elif not isinstance(entry, Layer):
            raise TypeError(f"A Sequential holds layers, such as layers.Dense(10), not {entry!r}.")
        elif model in set(all_layers(entry)):
            raise ValueError(f"{model!r} cannot be a layer of itself.")
        else:
            layers.append(entry)
    check_names([*stack, *layers])
    if layers and (inputs := _input_for(network, layers[0])) is not None:
        with use_backend(network.backend):
            network.wire(inputs, _chain(layers, model.output if network.wiring else inputs))
    network.stack = [*stack, *layers]
    network.adopt(layers)


def _input_for(network: Network, layer: Layer) -> Any:
    """Return the model's input: the present one, or one that a first `layer` declares."""
    if network.wiring is not None:
        return network.wiring.inputs.structure
    if network.stack:
        return None
    if isinstance(layer, Model) and network_of(layer).wiring and len(layer.inputs) == 1:
        return Input(layer.inputs[0].shape[1:], dtype=layer.inputs[0].dtype)
    dtype = "string" if reads_text(layer) else None
    return None if layer.declared_shape is None else Input(layer.declared_shape, dtype=dtype)


def _chain(layers: Iterable[Layer], x: Any) -> Any:
    for layer in layers:
        x = layer(x)
    return x
