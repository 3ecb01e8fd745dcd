"""A model that is one stack of layers."""

from collections.abc import Iterable
from typing import Any, Self

from xpnet._base.tracebacks import entry_point
from xpnet.backends import BackendLike, use_backend
from xpnet.layers import Input, InputLayer, Layer
from xpnet.layers.merging import Merge
from xpnet.layers.naming import check_names
from xpnet.layers.symbols import Symbol
from xpnet.models.model import Model
from xpnet.models.predictor import Classes


class Sequential(Model):
    """Each layer feeds the next. Without an `Input` first, the first data sets the shapes."""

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
        self._stack: list[Layer] = []
        self._extend(layers or ())
        if not trainable:
            self.trainable = False

    @property
    def layers(self) -> list[Layer]:
        """The layers in order, without the Input."""
        return list(self._stack)

    @entry_point
    def add(self, layer: Layer | Symbol) -> None:
        """Put a layer on top, or start the model with an `Input`."""
        self._extend([layer])

    def _extend(self, entries: Iterable[Layer | Symbol]) -> None:
        layers: list[Layer] = []
        for entry in entries:
            if isinstance(entry, Symbol | InputLayer):
                if layers or self._stack or self._ports is not None:
                    raise ValueError("An Input can only be the first entry of a Sequential.")
                self._connect(entry if isinstance(entry, Symbol) else entry.output)
            elif isinstance(entry, type) and issubclass(entry, Layer):
                raise TypeError(
                    f"A Sequential holds layers, not classes. Write {entry.__name__}(...), with "
                    "the brackets."
                )
            elif not isinstance(entry, Layer):
                raise TypeError(
                    f"A Sequential holds layers, such as layers.Dense(10), not {entry!r}."
                )
            elif self in set(entry._family()):
                raise ValueError(f"{self!r} cannot be a layer of itself.")
            else:
                layers.append(entry)
        check_names([*self._stack, *layers])
        if layers and (inputs := self._entry(layers[0])) is not None:
            with use_backend(self.backend):
                self._wire(inputs, _chain(layers, self.output if self._ports else inputs))
        self._stack = [*self._stack, *layers]
        self._adopt(layers)

    def _restack(self, layers: list[Layer]) -> None:
        """Replace the layers, and forget the input."""
        self._stack, self._wired_layers = layers, []
        self._ports, self._wiring = None, ()

    @entry_point
    def pop(self) -> Layer:
        """Remove the top layer, and return it."""
        if not self._stack:
            raise ValueError(f"{self!r} has no layers.")
        *self._stack, layer = self._stack
        if self._ports is not None:
            self._wire(self.input, self._wiring[-1].arguments[0][0])
        return layer

    def _breadth(self) -> int:
        return len(self._stack)

    def call(self, inputs: Any) -> Any:
        return _chain(self._stack, inputs)

    def _entry(self, layer: Layer) -> Any:
        """Return the model's input: the present one, or one that a first `layer` declares."""
        if self._ports is not None:
            return self.input
        if self._stack:
            return None
        if isinstance(layer, Model) and layer._ports is not None and len(layer.inputs) == 1:
            return Input(layer.inputs[0].shape[1:], dtype=layer.inputs[0].dtype)
        return None if layer.declared_shape is None else Input(layer.declared_shape)

    def _may_take_several(self) -> bool:
        first = self._stack[0] if self._stack else None
        if isinstance(first, Model):
            return first._may_take_several() if first._ports is None else len(first.inputs) > 1
        return isinstance(first, Merge)

    def _connect(self, inputs: Any) -> None:
        self._wire(inputs, self.call(inputs))


def _chain(layers: Iterable[Layer], x: Any) -> Any:
    for layer in layers:
        x = layer(x)
    return x
