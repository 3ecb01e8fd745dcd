"""Everything about a model that training changes, for a model that already exists.

Layers and weights go by position, so automatic names do not matter.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from xpnet._base.interrupts import uninterrupted
from xpnet.backends import to_numpy
from xpnet.errors import ModelFileError
from xpnet.graph.tracing import map_leaves
from xpnet.graph.variable import Variable
from xpnet.layers import InputLayer, Layer, Normalization
from xpnet.models.network import Network
from xpnet.storage.recorded import SCALARS, Recorded, same
from xpnet.storage.tensors import Arrays


class State(NamedTuple):
    """Named arrays on the host, and values that JSON can hold."""

    arrays: Arrays
    values: dict[str, Any]


def layers_of(model: Layer) -> list[Any]:
    """List a model and every layer inside it, but for Inputs."""
    return [layer for layer in model._family() if not isinstance(layer, InputLayer)]


def variables_of(model: Layer) -> list[Variable]:
    """List the weights, and then the other Variables that layers keep."""
    others = (variable for layer in layers_of(model) for variable in layer._state)
    return list(dict.fromkeys([*model.weights, *others]))


def on_host(variable: Variable) -> Any:
    """Return a Variable's value as a NumPy array, which may be its own storage."""
    return to_numpy(variable.storage).astype(variable.dtype, copy=False)


def learned(layer: Layer) -> dict[str, Any]:
    """Return what a layer or a model has come to know outside its Variables."""
    if isinstance(layer, Normalization):
        return {"adapted": layer._adapted, "header": layer._header}
    if not isinstance(layer, Network):
        return {}
    model: Any = layer
    return {
        "classes": model.classes,
        "headers": list(model._headers),
        "several_labels": dict(model._several_labels),
        "random": model._stream.state.numpy().tolist(),
        "seed": model._seed,
        "epochs_shuffled": model._epochs_shuffled,
    }


def teach(layer: Layer, known: dict[str, Any]) -> None:
    """Give a layer what `learned` returned."""
    if isinstance(layer, Normalization):
        _assign(layer, {"_adapted": bool(known["adapted"]), "_header": known["header"]})
    elif isinstance(layer, Network):
        layer._stream.state.assign(known["random"])
        values = {
            "classes": known["classes"],
            "_headers": list(known["headers"]),
            "_several_labels": dict(known["several_labels"]),
            "_seed": int(known["seed"]),
            "_epochs_shuffled": int(known["epochs_shuffled"]),
        }
        _assign(layer, values)


def get_state(model: Any, *, copy: bool = True) -> State:
    """Return the state. Without `copy`, its arrays are good only until the next step."""
    arrays: Arrays = {}

    def keep(leaf: Any, name: str | None = None) -> Any:
        if not isinstance(leaf, Variable):
            return leaf
        name = name or f"optimizer/{len(arrays)}"
        arrays[name] = leaf.numpy() if copy else on_host(leaf)
        return {"array": name}

    variables = variables_of(model)
    for number, variable in enumerate(variables):
        keep(variable, f"variable/{number}")
    values: dict[str, Any] = {
        "layers": [_layer_state(layer) for layer in layers_of(model)],
        "trainable": [variable.trainable for variable in variables],
    }
    if (optimizer := model.optimizer) is not None:
        values["optimizer"] = map_leaves(keep, optimizer.get_state(variables))
        values["settings"] = [_settings(x) for x in (optimizer, optimizer.schedule)]
    return State(arrays, map_leaves(lambda leaf: leaf, values))


def set_state(model: Any, state: State) -> None:
    """Put back what `get_state` returned, for this model or one that was made in the same way."""
    (arrays, values), layers, variables = state, layers_of(model), variables_of(model)
    found = [arrays.get(f"variable/{number}") for number in range(len(values["trainable"]))]
    if len(layers) != len(values["layers"]) or len(found) != len(variables):
        raise ModelFileError(f"The state has other layers or weights than {model!r}.")
    for variable, array in zip(variables, found, strict=True):
        if array is None or (array.shape, array.dtype) != (variable.shape, variable.dtype):
            raise ModelFileError(f"The state has no array that fits {variable!r}.")
    with uninterrupted():
        if (optimizer := model.optimizer) is not None and "optimizer" in values:
            saved = with_arrays(values["optimizer"], lambda name: arrays[name].copy())
            optimizer.set_state(saved, variables)
            for owner, settings in zip(
                (optimizer, optimizer.schedule), values["settings"], strict=True
            ):
                _assign(owner, settings if isinstance(owner, Recorded) else {})
        for variable, array, trainable in zip(variables, found, values["trainable"], strict=True):
            variable.assign(array)
            _assign(variable, {"trainable": trainable})
        for layer, entry in zip(layers, values["layers"], strict=True):
            _assign(layer, {"_trainable": entry["trainable"], **entry["settings"]})
            teach(layer, _by_output(entry["learned"], layer, entry["outputs"]))


def _layer_state(layer: Any) -> dict[str, Any]:
    ports = getattr(layer, "_ports", None)
    return {
        "trainable": layer.trainable,
        "settings": _settings(layer),
        "learned": learned(layer),
        "outputs": ports[1].names if ports else [],
    }


def _by_output(known: dict[str, Any], layer: Any, old: list[str]) -> dict[str, Any]:
    """Translate the names of outputs, which may be automatic."""
    if not old or layer._ports is None:
        return known
    new = dict(zip(old, layer._ports[1].names, strict=True))
    tables = (key for key in ("classes", "several_labels") if isinstance(known[key], dict))
    return known | {key: {new.get(k, k): v for k, v in known[key].items()} for key in tables}


def _settings(owner: Any) -> dict[str, Any]:
    """Return the numbers and text that a callback may have changed."""
    attributes = owner._saved_attributes() if isinstance(owner, Recorded) else {}
    return {
        name: value
        for name, value in attributes.items()
        if type(value) in SCALARS and value is not None
    }


def _assign(owner: Any, values: dict[str, Any]) -> None:
    """Assign only what differs, as an assignment retires the compiled steps that read it."""
    for name, value in values.items():
        if not same(getattr(owner, name, None), value):
            setattr(owner, name, value)


def with_arrays(tree: Any, find: Callable[[str], Any]) -> Any:
    """Replace each `{"array": name}` in JSON values."""
    if isinstance(tree, dict):
        if tree.keys() == {"array"} and isinstance(tree["array"], str):
            return find(tree["array"])
        return {key: with_arrays(value, find) for key, value in tree.items()}
    return [with_arrays(value, find) for value in tree] if isinstance(tree, list) else tree
