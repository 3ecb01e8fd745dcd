"""Weights alone, matched to an existing model by position."""

from collections.abc import Mapping
from typing import Any

from xpnet._base.interrupts import uninterrupted
from xpnet.errors import ModelFileError
from xpnet.graph.variable import Variable
from xpnet.layers import Normalization
from xpnet.layers.noise import Stochastic
from xpnet.models.network import Network
from xpnet.saving.refusal import refusing
from xpnet.saving.state import layers_of, learned, on_host, teach
from xpnet.storage import read_tensors, write_tensors
from xpnet.storage.atomic import PathLike
from xpnet.storage.values import Encoder


def listing(model: Network, keys: Mapping[Variable, str]) -> dict[str, Any]:
    """Return the part of a document that `load_weights` reads."""
    return {
        "weights": [keys[weight] for weight in model.weights],
        "state": [keys[variable] for variable in _bookkeeping(model)],
        "normalizations": [learned(layer) for layer in _normalizations(model)],
    }


def save_weights(model: Network, path: PathLike) -> None:
    """Write the weights, and the other Variables that predictions depend on."""
    model.count_params()  # Refuses a model that has no weights yet.
    tensors = Encoder()
    keys = {v: tensors.keep(on_host(v), v.name) for v in (*model.weights, *_bookkeeping(model))}
    write_tensors(path, tensors.arrays, listing(model, keys), kind="weights")


def load_weights(model: Network, path: PathLike) -> None:
    """Replace every weight, or none."""
    model.count_params()
    arrays, document = read_tensors(path, kind=("weights", "model"))
    with refusing(path):
        weights = _matched(model.weights, document["weights"], arrays, "weights")
        state = _matched(_bookkeeping(model), document["state"], arrays, "further Variables")
        known = [
            (layer, {key: entry[key] for key in ("adapted", "header")})
            for layer, entry in zip(_normalizations(model), document["normalizations"], strict=True)
        ]
    with uninterrupted():
        for weight, array in weights.items():
            weight.store(weight.backend.asarray(array))
        for layer in model._family():
            layer._after_set_weights()
        for variable, array in state.items():
            variable.assign(array)
        for layer, entry in known:
            teach(layer, entry)


def _matched(
    variables: list[Variable], keys: list[str], arrays: Mapping[str, Any], what: str
) -> dict[Variable, Any]:
    fix = "Build the model as it was, or read a whole model with xpnet.load. Nothing was changed."
    for variable, key in zip(variables, keys, strict=False):
        if (arrays[key].shape, arrays[key].dtype) != (variable.shape, variable.dtype):
            raise ModelFileError(
                f"its {key!r} is {arrays[key].dtype}{list(arrays[key].shape)}, but the model's "
                f"{variable.name!r} is {variable.dtype}{list(variable.shape)}. {fix}"
            )
    if len(keys) != len(variables):
        raise ModelFileError(f"it has {len(keys)} {what}, and the model {len(variables)}. {fix}")
    return {variable: arrays[key] for variable, key in zip(variables, keys, strict=True)}


def _bookkeeping(model: Network) -> list[Variable]:
    layers = (layer for layer in layers_of(model) if not isinstance(layer, Stochastic))
    return [variable for layer in layers for variable in layer._state]


def _normalizations(model: Network) -> list[Normalization]:
    return [layer for layer in layers_of(model) if isinstance(layer, Normalization)]
