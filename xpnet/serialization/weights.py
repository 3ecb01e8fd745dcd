"""Weights alone, matched to an existing model by position."""

import functools
import json
from collections.abc import Container, Mapping
from typing import Any

import xxhash

from xpnet._base.interrupts import uninterrupted
from xpnet._base.tracebacks import warn
from xpnet.errors import ModelFileError
from xpnet.graph.variable import Variable
from xpnet.layers import Layer, Normalization
from xpnet.layers.internals import all_layers, internals
from xpnet.layers.noise import Stochastic
from xpnet.layers.vocabulary import Lookup
from xpnet.serialization.faults import refusing
from xpnet.serialization.state import layers_of, on_host
from xpnet.storage import read_tensors, write_tensors
from xpnet.storage.atomic import PathLike
from xpnet.storage.state import Stateful
from xpnet.storage.values import Encoder


def listing(model: Layer, keys: Mapping[Variable, str]) -> dict[str, Any]:
    """Return the part of a document that `load_weights` reads."""
    return {
        "weights": [keys[weight] for weight in model.weights],
        "state": [keys[variable] for variable in _bookkeeping(model)],
        "normalizations": [each.get_state() for each in _adaptations(model)],
    } | ({"vocabularies": list(map(_vocabulary, found))} if (found := _lookups(model)) else {})


def save_weights(model: Layer, path: PathLike) -> None:
    """Write the weights, and the other Variables that predictions depend on."""
    model.count_params()  # Refuses a model that has no weights yet.
    tensors = Encoder()
    keys = {v: tensors.keep(on_host(v), v.name) for v in (*model.weights, *_bookkeeping(model))}
    write_tensors(path, tensors.arrays, listing(model, keys), kind="weights")


def load_weights(model: Layer, path: PathLike, skip_mismatch: bool = False) -> None:
    """Replace every weight, or none. `skip_mismatch` leaves out the layers that do not fit."""
    model.count_params()
    arrays, document = read_tensors(path, kind=("weights", "model"))
    with refusing(path):
        optional = {w for layer in all_layers(model) for w in internals(layer).optional_weights}
        constants = {
            key: functools.partial(assign, layer, arrays[key])
            for layer in all_layers(model)
            for key, (shape, assign) in internals(layer).former_weights.items()
            if key in document["weights"] and arrays[key].shape == shape
        }
        wanted, keys = model.weights, [key for key in document["weights"] if key not in constants]
        if len(keys) == len(wanted) - len(optional):
            wanted = [weight for weight in wanted if weight not in optional]
        skipped = []
        if skip_mismatch and len(keys) == len(wanted):
            wrong = {w for w, key in zip(wanted, keys, strict=True) if not _fits(arrays[key], w)}
            skipped = [x for x in all_layers(model) if wrong & {*internals(x).own_weights()}]
        left = {variable for layer in skipped for variable in layer.__xpnet_holdings__()[0]}
        weights = _matched(wanted, keys, arrays, "weights", left)
        state = _matched(_bookkeeping(model), document["state"], arrays, "further Variables", left)
        known = [
            (each, {key: entry[key] for key in ("adapted", "header")})
            for each, entry in zip(_adaptations(model), document["normalizations"], strict=True)
            if not any(each is internals(layer).learned for layer in skipped)
        ]
        vocabularies = zip(_lookups(model), document.get("vocabularies", ()), strict=False)
        for lookup, checksum in () if skip_mismatch else vocabularies:
            if _vocabulary(lookup) != checksum:
                raise ModelFileError(
                    f"its weights were trained with another vocabulary than {lookup!r} has. Adapt "
                    "it to the same data, read a whole model with xpnet.load, or pass "
                    "skip_mismatch=True to load them anyway. Nothing was changed."
                )
    if skipped:
        names = ", ".join(repr(layer.name) for layer in skipped)
        warn(f"The file's weights do not fit {names}, whose own weights were kept.")
    with uninterrupted():
        for weight, array in weights.items():
            weight.store(weight.backend.asarray(array))
        for assign_constant in constants.values():
            assign_constant()
        for layer in all_layers(model):
            layer.__xpnet_weights_set__()
        for variable, array in state.items():
            variable.assign(array)
        for each, entry in known:
            each.set_state(entry)


def _fits(array: Any, variable: Variable) -> bool:
    return (array.shape, array.dtype) == (variable.shape, variable.dtype)


def _matched(
    variables: list[Variable],
    keys: list[str],
    arrays: Mapping[str, Any],
    what: str,
    left: Container[Variable],
) -> dict[Variable, Any]:
    fix = "Build the model as it was, or read a whole model with xpnet.load. Nothing was changed."
    for variable, key in zip(variables, keys, strict=False):
        if variable not in left and not _fits(arrays[key], variable):
            raise ModelFileError(
                f"its {key!r} is {arrays[key].dtype}{list(arrays[key].shape)}, but the model's "
                f"{variable.name!r} is {variable.dtype}{list(variable.shape)}. {fix}"
            )
    if len(keys) != len(variables):
        raise ModelFileError(f"it has {len(keys)} {what}, and the model {len(variables)}. {fix}")
    return {v: arrays[key] for v, key in zip(variables, keys, strict=True) if v not in left}


def _bookkeeping(model: Layer) -> list[Variable]:
    owners = (internals(layer) for layer in layers_of(model) if not isinstance(layer, Stochastic))
    return [v for own in owners for v in own.state_variables if v not in own.carried]


def _adaptations(model: Layer) -> list[Stateful]:
    layers = (layer for layer in layers_of(model) if isinstance(layer, Normalization))
    return [learned for layer in layers if (learned := internals(layer).learned)]


def _lookups(model: Layer) -> list[Lookup]:
    return [layer for layer in layers_of(model) if isinstance(layer, Lookup)]


def _vocabulary(layer: Lookup) -> str:
    """Return a checksum of a vocabulary, which the weights after it depend on."""
    return xxhash.xxh3_64_hexdigest(json.dumps(layer.get_vocabulary()).encode())
