"""Making a model by following a file's steps. docs/format.md specifies them."""

import collections
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from xpnet import constraints, optimizers
from xpnet._base.arguments import choose, flag, label
from xpnet.backends import NUMPY, use_backend
from xpnet.errors import ModelFileError
from xpnet.graph import recording
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.graph.variable import Variable
from xpnet.layers import Input, InputLayer, Layer
from xpnet.layers.internals import all_layers, internals
from xpnet.layers.symbols import Symbol, symbols_in
from xpnet.network.inputs import check_preprocessing
from xpnet.network.network import Network, is_model, network_of
from xpnet.network.settings import CompileSettings
from xpnet.serialization.state import with_arrays
from xpnet.storage import rebuilding
from xpnet.storage.composites import is_ours
from xpnet.storage.recorded import (
    Record,
    Recorded,
    amend_record,
    is_reserved,
    record_of,
)
from xpnet.storage.tensors import Arrays
from xpnet.storage.values import Decoder

T = TypeVar("T")
Step = dict[str, Any]

_SPARE_BYTES = 2**26  # For weights that a constructor makes and drops.
_SPARE_CALLS, _CALLS_A_STEP = 5000, 20
_ONCE_IDLE = ("thresholds", "class_aggregation")  # In 0.1.0, assigning these had no effect.


class Reader(Decoder):
    """A method `_do_<name>` takes each step. Variables stay blank until `fill`."""

    def __init__(self, arrays: Arrays, document: Step, custom: Mapping[str, Any]) -> None:
        size, steps = sum(array.nbytes for array in arrays.values()), len(document["steps"])
        limits = rebuilding.Allowance(2 * size + _SPARE_BYTES, _SPARE_CALLS + _CALLS_A_STEP * steps)
        super().__init__(arrays, custom, limits)
        self._document = document
        self._tensors = {key: self.arrays.pop(key) for key in document["variables"]}
        self.made: list[Any] = []
        # A later constructor may change the layers that it is given, so these run again at the end.
        self._settings: dict[int, list[Callable[[], None]]] = collections.defaultdict(list)
        self._begun = Record((), {}).serial
        self.variables: dict[str, Variable] = {}
        self._existing: dict[int, Recorded] = {}
        self._kept: set[str] = set()

    def read(self) -> Layer:
        """Return the model, on NumPy."""
        with rebuilding.within(self.allowance), use_backend(NUMPY), recording.recording(None):
            for step in self._document["steps"]:
                if not hasattr(self, f"_do_{step['do']}"):
                    raise ModelFileError(f"the step {step['do']!r} is no part of the format.")
                self.made.append(self._take(step))
            for setting in leaves(self._settings):
                setting()
        self._settings.clear()
        model = self._network(self._document["model"]).layer
        known = set(self.variables.values())
        for layer in all_layers(model):
            variables, _ = layer.__xpnet_holdings__()
            if lacking := [v for v in variables if v not in known]:
                raise ModelFileError(
                    f"it has no values for {lacking[0]!r}. A layer's weights and inner layers "
                    "must be made by its `__init__` or `build`, or be passed to it."
                )
        return model

    def reuse(self, objects: Mapping[int, Recorded], variables: Mapping[str, Variable]) -> None:
        """Take what exists already in place of some steps' objects and some Variables."""
        self._existing, self._kept = dict(objects), set(variables)
        self.variables |= variables

    def fill(self) -> None:
        """Give each new Variable its tensor."""
        for key, variable in self.variables.items():
            if key in self._kept:
                continue
            variable.trainable = flag(self._document["variables"][key]["trainable"], "trainable")
            if variable.backend == NUMPY:
                variable.storage = self._tensors[key]
            else:
                variable.assign(self._tensors[key])

    def _take(self, step: Step) -> Any:
        """Take a step, unless it makes or changes an object that is being reused."""
        existing, reused = self._existing.get(len(self.made)), step.get("object") in self._existing
        if existing is not None:
            if step["do"] == "new" or reused or self._swap_part(step, existing):
                return existing
            del self._existing[len(self.made)]
        if reused and step["do"] not in ("call", "part"):
            return None
        return getattr(self, f"_do_{step['do']}")(step)

    def _swap_part(self, step: Step, existing: Recorded) -> bool:
        """Put an object in place of the one that a constructor made, unless that is wired in."""
        owner = self._as_object(step["object"])
        if step["attribute"] is None or (is_model(owner) and network_of(owner).wired_layers()):
            return False
        _replace(owner, self._do_part(step), existing)
        return True

    def _network(self, number: Any) -> Network:
        if not is_model(model := self.made[number]):
            raise ModelFileError(f"step {number} makes no Model.")
        return network_of(model)

    def _object(self, number: Any, kind: type[T]) -> T:
        if not isinstance(found := self.made[number], kind):
            raise ModelFileError(f"step {number} makes no {kind.__name__}.")
        return found

    def _as_object(self, number: int) -> Recorded:
        return self._object(number, Recorded)

    def _as_symbol(self, place: list[int]) -> Symbol:
        return symbols_in(self.made[place[0]])[place[1]]

    def _as_variable(self, key: str) -> Variable:
        if key not in self.variables:
            array = self._tensors[key]
            self.variables[key] = self.allowance.blank(
                array.shape, array.dtype, True, self._name(key)
            )
        return self.variables[key]

    def _name(self, key: str) -> str:
        return str(self._document["variables"][key]["name"])

    def _do_new(self, step: Step) -> Recorded:
        kind = self._as_name(step["class"])
        if not (isinstance(kind, type) and issubclass(kind, Recorded)):
            raise ModelFileError(
                f"{step['class']!r} must be a class of layer, loss or the like, not {kind!r}."
            )
        return kind(*self.decode(step["args"]), **self.fields(step["kwargs"]))

    def _do_part(self, step: Step) -> Recorded:
        owner, name = self._as_object(step["object"]), step["attribute"]
        if name is None:
            found = [x for x in record_of(owner).layers if not isinstance(x, InputLayer)]
        else:
            found = leaves((record_of(owner).made or {}).get(name))
        parts = [x for x in found if isinstance(x, Recorded)][step["position"] :]
        part = parts[0] if parts else None
        if (
            part is None
            or type(part).__name__ != step["class"]
            or record_of(part).serial < self._begun
        ):
            raise ModelFileError(
                f"{type(owner).__name__} no longer makes a {step['class']!r} for "
                f"{name or 'its layers'!r}. Pass the class as it was when the model was saved."
            )
        return part

    def _do_set(self, step: Step) -> None:
        thing, values = self._as_object(step["object"]), self.fields(step["attributes"])
        kind = type(thing)
        for name in list(values):
            member = inspect.getattr_static(kind, name, None)
            if name in _ONCE_IDLE and isinstance(member, property):
                del values[name]
                continue
            ours = is_ours(kind) and (name.startswith("_") or hasattr(member, "__get__"))
            # A user's constructor may itself have hidden a method, as with `self.filters = 8`.
            method = inspect.isfunction(member) and (is_ours(kind) or name not in vars(thing))
            if ours or is_reserved(kind, name) or method:
                raise ModelFileError(f"it would replace {name!r} in a {kind.__name__}.")

        def assign() -> None:
            for name, value in values.items():
                if is_ours(kind):
                    setattr(thing, name, value)
                else:
                    vars(thing)[name] = value

        assign()
        self._settings[id(thing)].append(assign)

    def _do_build(self, step: Step) -> None:
        layer = self._object(step["object"], Layer)
        shapes = self.decode(step["args"] if "args" in step else [step["shape"]])
        layer.build(*shapes, **self.fields(step.get("kwargs", {})))
        self._settings.pop(id(layer), None)  # `build` has had the last word on those so far.

    def _do_variables(self, step: Step) -> None:
        owner, keys = self._as_object(step["object"]), step["tensors"]
        made = record_of(owner).variables
        if len(made) != len(keys):
            raise ModelFileError(f"{owner!r} makes {len(made)} weights, and not {len(keys)}.")
        for variable, key in zip(made, keys, strict=True):
            array = self._tensors[key]
            if (variable.shape, variable.dtype) != (array.shape, array.dtype):
                raise ModelFileError(
                    f"the weight {key!r} is {array.dtype}{list(array.shape)}, but "
                    f"{type(owner).__name__} makes {variable.dtype}{list(variable.shape)}."
                )
            variable.name = self._name(key)
            if (shared := self.variables.setdefault(key, variable)) is not variable:
                _replace(owner, variable, shared)

    def _do_constraint(self, step: Step) -> None:
        variable, value = (
            self.variables[step["tensor"]],
            constraints.get(self.decode(step["value"])),
        )
        assign = functools.partial(setattr, variable, "constraint", value)
        self._settings[id(self._as_object(step["object"]))].append(assign)

    def _do_layer(self, step: Step) -> None:
        layer = self._object(step["object"], Layer)

        def assign() -> None:
            layer.name = label(step["name"])
            internals(layer).trainable = flag(step["trainable"], "trainable")

        assign()
        layer.built = layer.built or flag(step["built"], "built")
        self._settings[id(layer)].append(assign)

    def _do_input(self, step: Step) -> Symbol:
        dtype = "string" if step["dtype"] == "str" else self._as_dtype(step["dtype"])
        return Input(step["shape"], dtype=dtype, name=step["name"])

    def _do_call(self, step: Step) -> Any:
        layer, args = self._object(step["object"], Layer), self.decode(step["args"])
        if not symbols_in(args[:1]):
            raise ModelFileError(f"it would run {layer!r} on something other than symbols.")
        return layer(*args, **self.fields(step["kwargs"]))

    def _do_stack(self, step: Step) -> None:
        if (network := self._network(step["object"])).stack is None:
            raise ModelFileError(f"step {step['object']} makes no Sequential.")
        self.allowance.spend(len(step["layers"]))
        network.stack = [self._object(number, Layer) for number in step["layers"]]
        network.rewire(None)

    def _do_connect(self, step: Step) -> None:
        network, inputs = self._network(step["object"]), self.decode(step["inputs"])
        if inputs is not None:
            if network.wiring is None:
                network.connect(inputs)
            wiring = network.wired()
            for symbol, saved in zip(wiring.inputs.symbols, symbols_in(inputs), strict=True):
                if not symbol.call.sources:
                    symbol.call.layer.name = saved.name
            for ports, names in zip((wiring.inputs, wiring.outputs), step["names"], strict=True):
                ports.names = [label(name) for name, _ in zip(names, ports.names, strict=True)]
            network.rewire(wiring)
        network.built_for = self.decode(step["shape"])

    def _do_learned(self, step: Step) -> None:
        layer, known = self._object(step["object"], Layer), self.fields(step["values"])
        if learned := internals(layer).learned:
            self._settings[id(layer)].append(functools.partial(learned.set_state, known))

    def _do_preprocessing(self, step: Step) -> None:
        network, given = self._network(step["object"]), self.decode(step["value"])
        check_preprocessing(network, given)
        network.preprocessing = given

    def _do_compile(self, step: Step) -> None:
        names = "loss", "metrics", "weighted_metrics", "loss_weights"
        settings = CompileSettings(*(self.decode(step[name]) for name in names))
        optimizer, jit = optimizers.get(self.decode(step["optimizer"])), str(step["jit"])
        self._network(step["object"]).configure(optimizer, settings, choose(jit, _JIT, "jit"))

    def _do_optimizer(self, step: Step) -> None:
        optimizer = self._object(step["object"], optimizers.Optimizer)
        if (schedule := self.decode(step["schedule"])) is not None:
            optimizer.learning_rate = schedule
        weights = [self.variables[key] for key in step["tensors"]]
        if len(set(weights)) < len(weights):
            raise ModelFileError("an optimizer lists a weight twice.")
        optimizer.set_state(with_arrays(step["state"], self._as_array), weights)


_JIT: dict[str, Any] = {"auto": "auto", "True": True, "False": False}


def _replace(owner: Recorded, old: object, new: object) -> None:
    """Tie a weight or a layer: wherever `owner` holds `old`, put `new`."""

    def swap(leaf: Any) -> Any:
        return new if leaf is old else leaf

    for holder in (owner, internals(owner)) if isinstance(owner, Layer) else (owner,):
        for name, value in vars(holder).items():
            if any(leaf is old for leaf in leaves(value)):
                vars(holder)[name] = map_leaves(swap, value)
    if isinstance(owner, Layer):
        own = internals(owner)
        own.regularizers = {swap(weight): entry for weight, entry in own.regularizers.items()}
    record = record_of(owner)
    fields = {
        name: map_leaves(swap, getattr(record, name)) for name in ("made", "variables", "layers")
    }
    amend_record(owner, **fields)
