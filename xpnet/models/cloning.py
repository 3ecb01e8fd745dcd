"""Making a model's layers again, with new weights."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from xpnet._base.tracebacks import entry_point
from xpnet.backends import use_backend
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.layers import Input, InputLayer, Layer
from xpnet.layers.internals import all_layers, internals
from xpnet.layers.masks import switches
from xpnet.layers.stateful import fixed_batch
from xpnet.layers.symbols import Symbol, substitute, symbols_in
from xpnet.models.model import Model
from xpnet.network.network import network_of
from xpnet.storage.checked import assigned_settings
from xpnet.storage.recorded import record_of

Clone = Callable[[Layer], Layer]
_Layer = TypeVar("_Layer", bound=Layer)


@entry_point
def clone_model(
    model: Model,
    input_tensors: Any = None,
    clone_function: Clone | None = None,
    call_function: Callable[..., Any] | None = None,
    recursive: bool = False,
) -> Model:
    """Make a model with the same layers and wiring, new weights, and no optimizer or loss.

    Shared layers stay shared, and frozen ones frozen. `classes` and `preprocessing` carry over.

    Args:
        model: The model. A subclass is made again from its constructor's arguments.
        input_tensors: Inputs to build it on, in place of new ones like the model's.
        clone_function: Takes each layer, and returns the one to use in its place.
        call_function: Takes each new layer and its arguments, and returns the layer's output. It
            can add layers to a functional model.
        recursive: Whether those two functions get the layers of the models inside this one, and
            not those models themselves.

    Examples:
        >>> model = xpnet.Sequential([xpnet.Input((4,)), xpnet.layers.Dense(3)])
        >>> twin = xpnet.models.clone_model(model)
        >>> twin.count_params(), bool((twin.get_weights()[0] == model.get_weights()[0]).any())
        (15, False)
    """
    if not isinstance(model, Model):
        raise TypeError(f"clone_model takes a model, not {model!r}.")
    with use_backend(model.backend):
        return _Cloner(clone_function, call_function, recursive).model(model, input_tensors)


class _Cloner:
    """Clones each layer once, however many models and calls share it."""

    def __init__(self, clone: Clone | None, call: Callable[..., Any] | None, deep: bool) -> None:
        self._clone, self._call, self._deep = clone, call, deep
        self.layer = functools.cache(self._layer)

    def _layer(self, layer: Layer) -> Layer:
        if isinstance(layer, Model):
            if self._deep and not network_of(layer).has_own("__init__"):
                return self.model(layer)
            if self._clone is None:
                return self._plain().model(layer)
        if self._clone is None:
            return self._remade(layer, {})
        if not isinstance(twin := self._clone(layer), Layer):
            raise TypeError(f"clone_function must return a layer, but for {layer!r} gave {twin!r}.")
        return twin

    def _plain(self) -> "_Cloner":
        """Return a cloner that calls none of the user's functions."""
        if self._call is None:
            return self
        plain = _Cloner(None, None, False)
        plain.layer = self.layer
        return plain

    def model(self, model: Model, inputs: Any = None) -> Model:
        network, record = network_of(model), record_of(model)
        wiring, own = network.wiring, network.has_own("__init__")
        given_symbols = symbols_in([record.args, record.kwargs])
        if own and not given_symbols and (self._clone or self._call or inputs is not None):
            raise ValueError(
                f"{model!r} makes its own layers, so clone_model cannot replace them or its "
                "inputs. Leave input_tensors, clone_function and call_function out."
            )
        symbols = self._inputs(model, inputs) if wiring else {}
        twin: Model
        if network.stack is not None and not own:
            if self._call:
                raise ValueError("call_function is for functional models. Leave it out.")
            first = list(symbols.values()) or leaves(inputs or [])
            twin = type(model)([*first, *map(self.layer, network.stack)], name=model.name)
        else:
            for call in wiring.calls if wiring and given_symbols else ():
                layer, (args, kwargs) = self.layer(call.layer), substitute(call.arguments, symbols)
                kwargs = {k: v for k, v in kwargs.items() if k != "training" or v is not None}
                result = (
                    self._call(layer, *args, **kwargs) if self._call else layer(*args, **kwargs)
                )
                symbols.update(zip(leaves(call.result), leaves(result), strict=True))
            twin = self._remade(model, symbols)
            if wiring and network_of(twin).wiring is None:
                network_of(twin).connect(substitute(wiring.inputs.structure, symbols))
        if network.built_for is not None and network_of(twin).wiring is None:
            twin.build(network.built_for)
        if own and not given_symbols:  # Its constructor made the layers, all of them trainable.
            _copy_freezing(model, twin)
        internals(twin).trainable = model.trainable
        twin.classes = model.classes
        network_of(twin).preprocessing = model.preprocessing
        return twin

    def _inputs(self, model: Model, given: Any) -> dict[Symbol, Any]:
        old = model.inputs
        if given is None:
            names = (x.name if isinstance(x.call.layer, InputLayer) else None for x in old)
            rows = fixed_batch(all_layers(model))
            new = [
                Input(x.shape[1:], rows, x.dtype, name=n) for x, n in zip(old, names, strict=True)
            ]
        else:
            new = network_of(model).wired().inputs.match(given, "input_tensors")
        return dict(zip(old, new, strict=True))

    def _remade(self, layer: _Layer, symbols: dict[Symbol, Any]) -> _Layer:
        """Call a layer's constructor again, and assign the settings that were changed since."""

        def swap(leaf: Any) -> Any:
            if isinstance(leaf, Symbol):
                return symbols[leaf]
            return self.layer(leaf) if isinstance(leaf, Layer) else leaf

        record = record_of(layer)
        twin = type(layer)(*map_leaves(swap, record.args), **map_leaves(swap, record.kwargs))
        _copy_settings(layer, twin)
        twin.name = layer.name
        if not isinstance(layer, Model):
            _copy_freezing(layer, twin)
        return twin


def _copy_settings(layer: Layer, twin: Layer) -> None:
    """Assign what was assigned to a layer, and to the layers that its constructor made."""
    for name, value in (assigned_settings(layer) | switches(layer)).items():
        setattr(twin, name, value)
    pairs = zip(internals(layer).sublayers(), internals(twin).sublayers(), strict=False)
    for part, new in () if isinstance(layer, Model) else pairs:
        if type(part) is type(new) and record_of(new).serial > record_of(twin).serial:
            _copy_settings(part, new)


def _copy_freezing(layer: Layer, twin: Layer) -> None:
    internals(twin).trainable = layer.trainable
    for pair in zip(internals(layer).sublayers(), internals(twin).sublayers(), strict=False):
        _copy_freezing(*pair)
