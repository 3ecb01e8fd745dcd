"""Describing a model as the steps that make it again. docs/format.md specifies them."""

import contextlib
import inspect
import itertools
import os
from collections.abc import Iterator, Set
from types import ModuleType
from typing import Any

import numpy as np

from xpnet.backends import Backend
from xpnet.errors import SaveError
from xpnet.graph.tracer import Tracer
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.graph.variable import Variable
from xpnet.layers import InputLayer, Layer
from xpnet.layers.internals import internals
from xpnet.layers.symbols import Symbol, symbols_in
from xpnet.network.network import Network, is_model, network_of
from xpnet.network.wiring import Wiring
from xpnet.optimizers import Optimizer
from xpnet.serialization.state import on_host
from xpnet.storage.composites import is_ours
from xpnet.storage.copying import held
from xpnet.storage.names import name_of
from xpnet.storage.recorded import (
    DELETED,
    SCALARS,
    Recorded,
    reassigned_attributes,
    record_of,
    saved_attributes,
)
from xpnet.storage.values import Encoder, own_name


class _Unfinished(Exception):
    """A value refers to an object whose own arguments are still being described."""


class Writer(Encoder):
    """Collects `steps`, and the `variables` that they name.

    `forced` has an object's `id` and a name for each attribute that must be saved, whatever it is.
    """

    def __init__(self, forced: Set[tuple[int, str]]) -> None:
        super().__init__()
        self.steps: list[dict[str, Any]] = []
        self.variables: dict[Variable, str] = {}
        # By `id`, as a user's class may define equality.
        self.numbers: dict[int, int] = {}
        self.described: dict[int, Recorded] = {}
        self.assigned: set[tuple[int, str]] = set()
        self.places: dict[str, str] = {}
        """Where each of `custom` is used."""
        self.lacking: list[str] = []
        """Those of `custom` that hold data, and not only code."""
        self.forced = forced
        self._place: tuple[Any, str | None] = None, None
        self._parts: dict[int, tuple[Recorded, dict[str, Any]]] = {}
        self._unfinished: set[int] = set()
        self._postponed: list[tuple[Recorded, dict[str, Any]]] = []
        self._models: list[Network] = []
        self._optimizers: list[Optimizer] = []
        self._wired: Network | None = (
            None  # The model whose arguments are being described, and its symbols.
        )
        self._symbols: dict[Symbol, Any] = {}

    def write(self, model: Layer, include_optimizer: bool) -> int:
        """Describe a model and all that it refers to, and return its number."""
        number = self._number(model)
        while self._postponed or self._models:
            if self._postponed:
                self._set(*self._postponed.pop(0))
            else:
                self._compile(self._models.pop(0))
        for optimizer in self._optimizers:
            self._optimize(optimizer, list(self.variables) if include_optimizer else None)
        return number

    def encode(self, value: Any) -> Any:
        if isinstance(value, Recorded):
            return {"object": self._number(value)}
        if isinstance(value, Variable):
            if value not in self.variables:
                self.variables[value] = self.keep(on_host(value), value.name)
            return {"variable": self.variables[value]}
        if isinstance(value, Symbol):
            return self._symbol(value)
        if isinstance(value, Backend | ModuleType) and self._wired is not None:
            return None  # Loading chooses the backend.
        return super().encode(value)

    def name(self, thing: Any) -> str:
        name = super().name(thing)
        if name in self.custom and name not in self.places:
            owner, attribute = self._place
            self.places[name] = f"{_sort(thing)} in {_title(owner, attribute)}"
            remade = (id(owner), attribute) in self.forced
            if _holds_data(thing, remade):
                self.lacking.append(name)
        return name

    @contextlib.contextmanager
    def _blaming(self, thing: Recorded, attribute: str | None = None) -> Iterator[None]:
        """Name the innermost object that cannot be saved."""
        outer, self._place = self._place, (thing, attribute)
        try:
            yield
        except SaveError as error:
            if not str(error).startswith("Cannot save"):
                error.args = (f"Cannot save {_title(thing, attribute)}: {error}",)
            raise
        finally:
            self._place = outer

    def _step(self, do: str, target: Recorded | None = None, **fields: Any) -> int:
        """Add a step. What it makes goes by its position."""
        head = {} if target is None else {"object": self._number(target)}
        self.steps.append({"do": do, **head, **fields})
        return len(self.steps) - 1

    def _number(self, thing: Recorded) -> int:
        if id(thing) in self.numbers:
            return self.numbers[id(thing)]
        if id(thing) in self._parts:
            owner, place = self._parts[id(thing)]
            kind = type(thing).__name__
            self.numbers[id(thing)] = self._step("part", owner, **place, **{"class": kind})
            return self.numbers[id(thing)]
        if id(thing) in self._unfinished:
            raise _Unfinished
        record = record_of(thing)
        self._unfinished.add(id(thing))
        try:
            with self._blaming(thing), self._wiring(thing):
                fields = {
                    "class": self.name(type(thing)),
                    "args": self.encode(list(record.args)),
                    "kwargs": self.fields(record.kwargs),
                }
        finally:
            self._unfinished.remove(id(thing))
        number = self.numbers[id(thing)] = self._step("new", None, **fields)
        self._complete(thing, thing, {id(x) for x in leaves([record.args, record.kwargs])})
        return number

    def _complete(self, thing: Recorded, root: Recorded, given: set[int]) -> None:
        """Describe what became of an object after its constructor.

        It is `root` or a part of it, and the constructor of `root` was `given` these objects.
        """
        record, self.described[id(thing)] = record_of(thing), thing
        with self._blaming(thing):
            self._set(thing, record.early)
            if isinstance(thing, Layer):
                self._build(thing)
            if record.variables:
                keys = [self.encode(variable)["variable"] for variable in record.variables]
                self._step("variables", thing, tensors=keys)
            parts, borrowed = self._claim_parts(thing, record_of(root).serial, given)
        for part in parts:
            self._complete(part, root, given)
        with self._blaming(thing):
            current = saved_attributes(thing)
            values = {name: current[name] for name in current if name in borrowed}
            # A user's constructor may draw numbers or an activation, or read them from a file.
            if not is_ours(type(thing)) or (isinstance(thing, Layer) and not is_ours(type(root))):
                values |= {
                    k: v
                    for k, v in current.items()
                    if (is_data(v) and not _passed(v, given))
                    or (inspect.isfunction(v) and name_of(v))
                }
            # `call` may have left its array namespace there.
            values |= {
                k: v
                for k, v in reassigned_attributes(thing).items()
                if not isinstance(v, ModuleType)
            }
            values |= {k: v for k, v in current.items() if (id(thing), k) in self.forced}
            self.assigned |= {(id(thing), name) for name in values}
            self._set(thing, values)
            for variable, made in itertools.zip_longest(record.variables, record.constraints):
                if variable.constraint is not made:
                    value = self.encode(variable.constraint)
                    self._step("constraint", thing, tensor=self.variables[variable], value=value)
            if isinstance(thing, Layer):
                self._layer(thing)
        if isinstance(thing, Optimizer):
            self._optimizers.append(thing)
            with self._blaming(thing):
                self.encode(thing.schedule)

    def _claim_parts(self, owner: Recorded, since: int, given: set[int]) -> tuple[list[Any], Any]:
        """Find the objects that `owner` made, and its attributes with any from elsewhere."""
        record, parts, borrowed = record_of(owner), [], set()
        places = [
            (leaf, {"attribute": name, "position": position})
            for name, value in (record.made or {}).items()
            for position, leaf in enumerate(x for x in leaves(value) if isinstance(x, Recorded))
        ]
        inner = [layer for layer in record.layers if not isinstance(layer, InputLayer)]
        plain = is_model(owner) and not network_of(owner).has_own("__init__")
        if not (plain and record.serial == since):
            places += [(x, {"attribute": None, "position": i}) for i, x in enumerate(inner)]
        for part, place in places:
            known = id(part) in self.numbers or id(part) in self._parts
            if not known and id(part) not in self._unfinished and record_of(part).serial > since:
                self._parts[id(part)] = owner, place
                parts.append(part)
            elif id(part) not in given and place["attribute"] not in record.early:
                borrowed.add(place["attribute"])
        return parts, borrowed

    def _set(self, thing: Recorded, values: dict[str, Any]) -> None:
        encoded = {}
        for name, value in values.items():
            if any(isinstance(leaf, Tracer) for leaf in leaves(value)):
                continue  # `call` left it there, and will again.
            with self._blaming(thing, name):
                if value is DELETED:
                    raise SaveError("it has been deleted. Assign None instead.")
                try:
                    encoded[name] = self.encode(value)
                except _Unfinished:
                    self._postponed.append((thing, {name: value}))
        if encoded:
            self._step("set", thing, attributes=encoded)

    def _build(self, layer: Layer) -> None:
        own, made = internals(layer), record_of(layer).variables
        if late := [v for v in (*own.added_weights, *own.state_variables) if v not in made]:
            raise SaveError(f"{late[0]!r} was added afterwards. Make it in `__init__` or `build`.")
        if isinstance(own, Network) and not own.has_own("build"):
            return
        if own.built_with is not None:
            shapes, named = own.built_with
            self._step("build", layer, args=self.encode(shapes), kwargs=self.fields(named))
        elif own.built_for is not None:
            self._step("build", layer, shape=self.encode(own.built_for))

    def _layer(self, layer: Layer) -> None:
        flags = {"name": layer.name, "trainable": layer.trainable, "built": layer.built}
        self._step("layer", layer, **flags)
        if isinstance(own := internals(layer), Network):
            if own.stack is not None:
                self._step("stack", layer, layers=[self._number(each) for each in own.stack])
            self._connect(own)
            self._models.append(own)
        if own.learned:
            self._step("learned", layer, values=self.fields(own.learned.get_state()))

    def _connect(self, network: Network) -> None:
        fields = {"shape": self.encode(network.built_for), "inputs": None, "names": None}
        if (wiring := network.wiring) is not None:
            with self._wiring(network.layer):
                fields["inputs"] = self.encode(wiring.inputs.structure)
            fields["names"] = [wiring.inputs.names, wiring.outputs.names]
        self._step("connect", network.layer, **fields)

    @contextlib.contextmanager
    def _wiring(self, thing: Recorded) -> Iterator[None]:
        outer = self._wired, self._symbols
        self._wired, self._symbols = network_of(thing) if is_model(thing) else None, {}
        try:
            yield
        finally:
            self._wired, self._symbols = outer

    def _symbol(self, symbol: Symbol) -> Any:
        wiring, known = self._wired and self._wired.wiring, self._symbols
        if symbol not in known and wiring:
            if symbol in wiring.inputs.symbols:
                fields = {"name": symbol.name, "shape": list(symbol.shape[1:])}
                number = self._step("input", None, **fields, dtype=symbol.dtype.name)
                known[symbol] = {"symbol": [number, 0]}
            else:
                self._calls(wiring)
        if symbol not in known:
            raise SaveError(f"{symbol!r} is not part of its model's wiring.")
        return known[symbol]

    def _calls(self, wiring: Wiring) -> None:
        for call in wiring.calls:
            args, kwargs = call.arguments
            kwargs = {k: v for k, v in kwargs.items() if (k, v is None) != ("training", True)}
            self._number(call.layer)
            with self._blaming(call.layer):
                fields = {"args": self.encode(list(args)), "kwargs": self.fields(kwargs)}
            number = self._step("call", call.layer, **fields)
            for position, symbol in enumerate(symbols_in(call.result)):
                if symbol not in wiring.inputs.symbols:
                    self._symbols[symbol] = {"symbol": [number, position]}

    def _compile(self, network: Network) -> None:
        with self._blaming(model := network.layer):
            if network.preprocessing is not None:
                self._step("preprocessing", model, value=self.encode(network.preprocessing))
            if network.settings is not None:
                given = {"optimizer": network.optimizer, "jit": network.cache.jit}
                self._step("compile", model, **self.fields(given | network.settings.arguments()))

    def _optimize(self, optimizer: Optimizer, variables: list[Variable] | None) -> None:
        entries = optimizer.get_state(variables or [])["weights"]
        weights = [v for v, entry in zip(variables or [], entries, strict=True) if entry]
        state = optimizer.get_state(weights)
        if variables is None:
            state |= {"iterations": 0, "span": None}
            state["accumulated"] |= {"batches": 0, "rows": 0.0}

        def tensor(leaf: Any) -> Any:
            is_slot = isinstance(leaf, Variable)
            return (
                {"array": self.keep(on_host(leaf), f"optimizer/{leaf.name}")} if is_slot else leaf
            )

        self._step(
            "optimizer",
            optimizer,
            schedule=self.encode(optimizer.schedule),
            tensors=[self.variables[weight] for weight in weights],
            state=map_leaves(tensor, state),
        )


def is_data(value: Any) -> bool:
    """Tell whether `value` is only numbers, text and arrays, perhaps in containers."""
    if type(value) in (list, tuple, dict):
        return all(map(is_data, value.items() if isinstance(value, dict) else value))
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.kind in "biuf"
    return type(value) in SCALARS


def _passed(value: Any, given: set[int]) -> bool:
    """Tell whether `value` is an array that is saved as an argument already."""
    return isinstance(value, np.ndarray) and id(value) in given


def _title(thing: Recorded, attribute: str | None) -> str:
    title = repr(thing) if isinstance(thing, Layer) else type(thing).__name__
    return f"the attribute {attribute!r} of {title}" if attribute else title


def _holds_data(thing: Any, remade: bool) -> bool:
    """Tell whether a custom object is more than code, which the user can write out again.

    A function that is `remade` came out differently when its constructor ran again.
    """
    if not inspect.isfunction(thing):
        return inspect.ismethod(thing) or not own_name(thing)
    used = [*held(thing), *(thing.__globals__.get(name) for name in thing.__code__.co_names)]
    weighted = (x for x in used if isinstance(x, Variable) or (isinstance(x, Layer) and x.weights))
    return bool(remade and thing.__closure__) or next(weighted, None) is not None


def _sort(thing: Any) -> str:
    if inspect.isfunction(thing):
        line, file = thing.__code__.co_firstlineno, os.path.basename(thing.__code__.co_filename)
        return f"the function from line {line} of {file}"
    return f"the class {thing.__name__}" if isinstance(thing, type) else f"a {type(thing).__name__}"
