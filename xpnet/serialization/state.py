"""Everything about a model that training changes, for a model that already exists.

Layers and weights go by position, so automatic names do not matter.
"""

from collections.abc import Callable, Sequence
from typing import Any

from xpnet._base.interrupts import uninterrupted
from xpnet.backends import to_numpy
from xpnet.errors import ModelFileError
from xpnet.graph.tracing import map_leaves
from xpnet.graph.variable import Variable
from xpnet.layers import InputLayer, Layer
from xpnet.layers.internals import all_layers, internals
from xpnet.network.network import Network, is_model, network_of
from xpnet.optimizers import Optimizer
from xpnet.storage.recorded import (
    SCALARS,
    Recorded,
    saved_attributes,
)
from xpnet.storage.state import State, assign_changed
from xpnet.storage.tensors import Arrays


def layers_of(model: Layer) -> list[Layer]:
    """List a model and every layer inside it, but for Inputs."""
    return [layer for layer in all_layers(model) if not isinstance(layer, InputLayer)]


def variables_of(model: Layer) -> list[Variable]:
    """List the weights, and then the other Variables that layers keep."""
    others = (variable for layer in layers_of(model) for variable in internals(layer).own_state())
    return list(dict.fromkeys([*model.weights, *others]))


def other_optimizers(network: Network) -> list[Optimizer]:
    """List those beside its `optimizer` that the model's own `train_step` may use."""
    found = network.held_optimizers() if network.has_own("train_step") else []
    return [optimizer for optimizer in found if optimizer is not network.optimizer]


def outside_of(network: Network, variables: Sequence[Variable]) -> list[Variable]:
    """Return those of some Variables that the model's state leaves out."""
    if not variables:
        return []
    models = map(network_of, filter(is_model, layers_of(network.layer)))
    inside = {*variables_of(network.layer), *(model.learned.stream.state for model in models)}
    inside.update(v for optimizer in network.held_optimizers() for v in optimizer.variables)
    return [variable for variable in variables if variable not in inside]


def on_host(variable: Variable) -> Any:
    """Return a Variable's value as a NumPy array, which may be its own storage."""
    return to_numpy(variable.storage).astype(variable.dtype, copy=False)


def get_state(network: Network, *, copy: bool = True) -> State:
    """Return the state. Without `copy`, its arrays are good only until the next step."""
    model = network.layer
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

    def described(optimizer: Optimizer) -> dict[str, Any]:
        state = map_leaves(keep, optimizer.get_state(variables))
        return {"optimizer": state, "settings": [*map(_settings, (optimizer, optimizer.schedule))]}

    if network.optimizer is not None:
        values |= described(network.optimizer)
    if others := other_optimizers(network):
        values["others"] = list(map(described, others))
    return State(arrays, map_leaves(lambda leaf: leaf, values))


def set_state(network: Network, state: State) -> None:
    """Put back what `get_state` returned, for this model or one that was made in the same way."""
    model = network.layer
    (arrays, values), layers, variables = state, layers_of(model), variables_of(model)
    found = [arrays.get(f"variable/{number}") for number in range(len(values["trainable"]))]
    if len(layers) != len(values["layers"]) or len(found) != len(variables):
        raise ModelFileError(f"The state has other layers or weights than {model!r}.")
    for variable, array in zip(variables, found, strict=True):
        if array is None or (array.shape, array.dtype) != (variable.shape, variable.dtype):
            raise ModelFileError(f"The state has no array that fits {variable!r}.")
    others, their_states = other_optimizers(network), values.get("others", [])
    if their_states and len(others) != len(their_states):
        raise ModelFileError(f"The state has other optimizers than {model!r}.")
    optimizers = [(network.optimizer, values), *zip(others, their_states, strict=False)]
    with uninterrupted():
        for optimizer, entry in optimizers:
            if optimizer is None or "optimizer" not in entry:
                continue
            saved = with_arrays(entry["optimizer"], lambda name: arrays[name].copy())
            optimizer.set_state(saved, variables)
            for owner, settings in zip(
                (optimizer, optimizer.schedule), entry["settings"], strict=True
            ):
                assign_changed(owner, settings if isinstance(owner, Recorded) else {})
        for variable, array, trainable in zip(variables, found, values["trainable"], strict=True):
            variable.assign(array)
            assign_changed(variable, {"trainable": trainable})
        for layer, entry in zip(layers, values["layers"], strict=True):
            assign_changed(own := internals(layer), {"trainable": entry["trainable"]})
            assign_changed(layer, entry["settings"])
            if own.learned:
                names = entry["outputs"], _output_names(layer)
                own.learned.set_state(_by_output(entry["learned"], *names))


def _layer_state(layer: Layer) -> dict[str, Any]:
    learned = internals(layer).learned
    return {
        "trainable": layer.trainable,
        "settings": _settings(layer),
        "learned": learned.get_state() if learned else {},
        "outputs": _output_names(layer),
    }


def _output_names(layer: Layer) -> list[str]:
    wiring = network_of(layer).wiring if is_model(layer) else None
    return wiring.outputs.names if wiring else []


def _by_output(known: dict[str, Any], old: list[str], names: list[str]) -> dict[str, Any]:
    """Translate the names of outputs, which may be automatic."""
    if not (old and names):
        return known
    new = dict(zip(old, names, strict=True))
    tables = (key for key in ("classes", "several_labels") if isinstance(known[key], dict))
    return known | {key: {new.get(k, k): v for k, v in known[key].items()} for key in tables}


def _settings(owner: Any) -> dict[str, Any]:
    """Return the numbers and text that a callback may have changed."""
    attributes = saved_attributes(owner) if isinstance(owner, Recorded) else {}
    return {
        name: value
        for name, value in attributes.items()
        if type(value) in SCALARS and value is not None
    }


def with_arrays(tree: Any, find: Callable[[str], Any]) -> Any:
    """Replace each `{"array": name}` in JSON values."""
    if isinstance(tree, dict):
        if tree.keys() == {"array"} and isinstance(tree["array"], str):
            return find(tree["array"])
        return {key: with_arrays(value, find) for key, value in tree.items()}
    return [with_arrays(value, find) for value in tree] if isinstance(tree, list) else tree
