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
from xpnet.models.network import Network
from xpnet.saving.state import layers_of
from xpnet.storage.composites import is_ours, is_plain_instance
from xpnet.storage.recorded import SCALARS, Recorded

_DEPTH = 8
_LENGTH = 160


def outline(model: Any) -> dict[str, str]:
    """Return a dict such as `{"layer 1": "Dense", "layer 1 (Dense) units": "10", ...}`."""
    layers = layers_of(model)
    numbers = {layer: number for number, layer in enumerate(layers)}
    lines = {"the number of layers": str(len(layers) - 1)}
    for number, layer in enumerate(layers):
        kind, place = type(layer).__name__, f"layer {number}" if number else "the model"
        lines[place] = kind
        for name, value in _facts(layer):
            lines[f"{place} ({kind}) {name}"] = _short(_sketch(value, numbers))
    facts = {"preprocessing": getattr(model, "preprocessing", None)}
    if model._settings is not None:
        goals = model._settings.objective(model._connected()[1]).goals
        for name in ("loss", "weight", "metrics", "weighted_metrics"):
            found = [getattr(goal, name) for goal in goals]
            facts["loss_weights" if name == "weight" else name] = found if found[1:] else found[0]
        lines["the optimizer"] = type(model.optimizer).__name__
        facts |= {f"the optimizer's {k}": v for k, v in _settings(model.optimizer).items()}
    return lines | {name: _short(_sketch(value, numbers)) for name, value in facts.items()}


def _facts(layer: Any) -> Iterator[tuple[str, Any]]:
    yield from (layer._saved_attributes() if is_ours(type(layer)) else _settings(layer)).items()
    yield "trainable", layer.trainable
    if isinstance(layer, Network) and layer._ports is not None:
        yield "inputs", layer.inputs
        made = [*layer.inputs, *(s for call in layer._wiring for s in symbols_in(call.result))]
        places = {symbol: place for place, symbol in enumerate(made)}
        yield "wiring", [(c.layer, [places[s] for s in c.sources]) for c in layer._wiring]
        yield "outputs", [(places.get(symbol), symbol) for symbol in layer.outputs]


def _settings(owner: Recorded) -> dict[str, Any]:
    """Return the constructor's arguments by name, with any attributes in their place."""
    record = owner._provenance
    names = inspect.signature(type(owner)).parameters
    given = dict(zip(names, record.args, strict=False)) | record.kwargs
    defaults = {name: p.default for name, p in names.items() if p.default is not p.empty}
    found = defaults | given | owner._saved_attributes()
    return {name: value for name, value in found.items() if name not in ("name", "backend")}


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
