"""A model's architecture and compile settings as lines of text, to tell two models apart.

It works for any model, also one that cannot be saved. Automatic names, the backend, the weights'
values and whatever `fit` itself changes are left out.
"""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

from xpnet.graph.variable import Variable
from xpnet.layers import Layer
from xpnet.layers.symbols import Symbol, symbols_in
from xpnet.network.network import Network, is_model, network_of
from xpnet.serialization.state import layers_of
from xpnet.storage.composites import is_ours, is_plain_instance
from xpnet.storage.recorded import (
    SCALARS,
    Recorded,
    record_of,
    same,
    saved_attributes,
)

_DEPTH = 8
_LENGTH = 160


def outline(network: Network) -> dict[str, str]:
    """Return a dict such as `{"layer 1": "Dense", "layer 1 (Dense) units": "10", ...}`."""
    layers = layers_of(network.layer)
    numbers = {layer: number for number, layer in enumerate(layers)}
    lines = {"the number of layers": str(len(layers) - 1)}
    for number, layer in enumerate(layers):
        kind, place = type(layer).__name__, f"layer {number}" if number else "the model"
        lines[place] = kind
        for name, value in _facts(layer):
            lines[f"{place} ({kind}) {name}"] = _short(_sketch(value, numbers))
    facts: dict[str, Any] = {"preprocessing": network.preprocessing}
    if network.settings is not None and network.takes_any_data:
        facts |= network.settings.arguments()
    elif network.settings is not None:
        outputs = network.settings.objective(network.wired().outputs).per_output
        for name in ("loss", "weight", "metrics", "weighted_metrics"):
            found = [getattr(output, name) for output in outputs]
            facts["loss_weights" if name == "weight" else name] = found if found[1:] else found[0]
    if network.settings is not None:
        lines["the optimizer"] = type(network.optimizer).__name__
        facts |= {f"the optimizer's {k}": v for k, v in _settings(network.optimizer).items()}
    return lines | {name: _short(_sketch(value, numbers)) for name, value in facts.items()}


def _facts(layer: Layer) -> Iterator[tuple[str, Any]]:
    yield from (saved_attributes(layer) if is_ours(type(layer)) else _settings(layer)).items()
    yield "trainable", layer.trainable
    if is_model(layer) and (wiring := network_of(layer).wiring) is not None:
        yield "inputs", wiring.inputs.symbols
        made = [*wiring.inputs.symbols, *(s for c in wiring.calls for s in symbols_in(c.result))]
        places = {symbol: place for place, symbol in enumerate(made)}
        yield "wiring", [(c.layer, [places[s] for s in c.sources]) for c in wiring.calls]
        yield "outputs", [(places.get(symbol), symbol) for symbol in wiring.outputs.symbols]


def _settings(owner: Recorded) -> dict[str, Any]:
    """Return the constructor's arguments by name, with any attributes in their place."""
    record = record_of(owner)
    names = inspect.signature(type(owner)).parameters
    given = dict(zip(names, record.args, strict=False)) | record.kwargs
    defaults = {name: p.default for name, p in names.items() if p.default is not p.empty}
    found = defaults | given | saved_attributes(owner)
    left_out = {"name", "backend", *owner.__xpnet_in_data__}
    if is_ours(type(owner).__init__):
        left_out |= {k for k in owner.__xpnet_later__ & {*defaults} if same(found[k], defaults[k])}
    return {name: value for name, value in found.items() if name not in left_out}


def _sketch(value: Any, numbers: dict[Layer, int], depth: int = _DEPTH) -> str:
    inner = functools.partial(_sketch, numbers=numbers, depth=depth - 1)
    if isinstance(value, (*SCALARS, np.generic)):
        return repr(value.item() if isinstance(value, np.generic) else value)
    if isinstance(value, Layer):
        return f"layer {numbers.get(value)}"
    if isinstance(value, Variable | Symbol):
        return f"{value.dtype}{list(value.shape)}"
    if not depth:
        return "..."
    if isinstance(value, np.ndarray):
        data = value.tobytes() if value.dtype.kind in "biufM" else inner(value.tolist()).encode()
        return f"{value.dtype}{list(value.shape)} with checksum {xxhash.xxh32_hexdigest(data)}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(inner, value))}]"
    if isinstance(value, dict):
        return ", ".join(f"{inner(key)}: {inner(each)}" for key, each in value.items())
    if isinstance(value, functools.partial):
        return f"{inner(value.func)}({inner(value.args)}, {inner(value.keywords)})"
    if isinstance(value, Recorded) or is_plain_instance(value):
        fields = _settings(value) if isinstance(value, Recorded) else vars(value)
        shown = (f"{k}={inner(v)}" for k, v in fields.items() if not k.startswith("_"))
        return f"{type(value).__name__}({', '.join(shown)})"
    if inspect.isfunction(value) and not is_ours(value):
        used = [*value.__code__.co_consts, *inspect.getclosurevars(value).nonlocals.values()]
        constants = [x for x in (*used, *(value.__defaults__ or ())) if isinstance(x, int | float)]
        return f"{value.__name__} using {inner([*value.__code__.co_names, *constants])}"
    return str(getattr(value, "__name__", type(value).__name__))


def _short(text: str) -> str:
    if len(text) <= _LENGTH:
        return text
    return f"{text[:_LENGTH]}... (checksum {xxhash.xxh32_hexdigest(text.encode())})"
