"""A Sequential or functional model as a dict, and a new model made from that dict."""

import inspect
from collections.abc import Mapping
from typing import Any

from xpnet.graph.tracing import leaves, map_leaves
from xpnet.layers import InputLayer, Layer
from xpnet.layers.internals import all_layers
from xpnet.layers.masks import SWITCHES, switches
from xpnet.layers.stateful import fixed_batch
from xpnet.layers.symbols import Symbol, symbols_in
from xpnet.network.network import Network
from xpnet.storage.configs import from_description, serialize

_MARK = "symbol:"  # With a number, it stands for that one of the inputs and the calls' results.
_INNER = "inner layer"


def config_of(network: Network) -> dict[str, Any]:
    """Describe each layer once, the inputs first. A functional model's calls follow."""
    wiring, layer = network.wiring, network.layer
    inputs = wiring.inputs.symbols if wiring else []
    calls = wiring.calls if wiring and network.stack is None else []
    layers = network.stack or list(dict.fromkeys(call.layer for call in calls))
    rows = fixed_batch(all_layers(layer))
    config = {
        "name": layer.name,
        "trainable": layer.trainable,
        "layers": [*(_declared(x, rows) for x in inputs), *map(_described, layers)],
    }
    if wiring is None or network.stack is not None:
        return config
    made = [*inputs, *(symbol for call in calls for symbol in symbols_in(call.result))]
    marks = {symbol: f"{_MARK}{number}" for number, symbol in enumerate(made)}
    graph = {
        "inputs": wiring.inputs.structure,
        "calls": [(call.layer.name, *call.arguments) for call in calls],
        "outputs": wiring.outputs.structure,
    }
    return config | dict(map_leaves(lambda x: marks[x] if isinstance(x, Symbol) else x, graph))


def arguments_for(
    kind: type, config: Mapping[str, Any], custom: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Make new layers, and return what the constructor of a Sequential or a Model takes."""
    if ("calls" in config) == ("layers" in inspect.signature(kind).parameters):
        right = "Model" if "calls" in config else "Sequential"
        raise ValueError(f"This is the config of a {right}. Pass it to {right}.from_config.")
    layers = [_remade(each, custom) for each in config["layers"]]
    if "calls" not in config:
        return {"layers": layers, "name": config["name"]}
    by_name = {layer.name: layer for layer in layers}
    made = [layer.output for layer in layers if isinstance(layer, InputLayer)]

    def symbol(x: Any) -> Any:
        return made[int(x.removeprefix(_MARK))] if isinstance(x, str) and x.startswith(_MARK) else x

    for name, args, kwargs in config["calls"]:
        made += leaves(by_name[name](*map_leaves(symbol, args), **map_leaves(symbol, kwargs)))
    ends = {key: map_leaves(symbol, config[key]) for key in ("inputs", "outputs")}
    return ends | {"name": config["name"]}


def _declared(symbol: Symbol, rows: int | None) -> dict[str, Any]:
    settings: dict[str, Any] = {"shape": symbol.shape[1:], "dtype": symbol.dtype.name}
    settings |= {"batch_size": rows} if rows else {}
    return {"class_name": "InputLayer", "config": settings, "name": symbol.name}


def _described(layer: Layer) -> dict[str, Any]:
    """Describe the layers among its arguments too, which the new layer would otherwise share."""
    description = dict(serialize(layer), name=layer.name)  # A user's config may lack the name.
    settings = description["config"]
    description["config"] = map_leaves(
        lambda x: {_INNER: _described(x)} if isinstance(x, Layer) else x, settings
    )
    return description | switches(layer)


def _remade(description: Mapping[str, Any], custom: Mapping[str, Any] | None) -> Layer:
    def restored(x: Any) -> Any:
        if isinstance(x, dict):
            if _INNER in x:
                return _remade(x[_INNER], custom)
            # Another description is for whoever asked for it, such as an inner model.
            return x if "class_name" in x else {key: restored(each) for key, each in x.items()}
        return type(x)(map(restored, x)) if type(x) in (list, tuple) else x

    settings = restored(description["config"])
    layer: Layer = from_description(Layer, {**description, "config": settings}, custom)
    for name in description.keys() & {"name", *SWITCHES}:
        setattr(layer, name, description[name])
    return layer
