"""How a model's inputs lead to its outputs, and matching what users give to both."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from xpnet._base.arguments import label
from xpnet._base.tracebacks import warn
from xpnet.backends import Array
from xpnet.data.lazy import LazyRows
from xpnet.errors import ShapeError
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.layers import Layer
from xpnet.layers.naming import check_names
from xpnet.layers.strings import STRING
from xpnet.layers.symbols import Call, OpenShape, Symbol, calls_between, substitute, symbols_in


class Ports:
    """A model's inputs or outputs: one symbol, or a list or dict. Keys or layers name them."""

    inferred = False
    """Whether they are the keys of the first data. The layers may then read other keys too."""
    has_text = False
    """Whether any of them is a string input."""

    def __init__(self, structure: Any, kind: str) -> None:
        self.structure, self.kind = map_leaves(lambda leaf: leaf, structure), kind
        several = structure.values() if isinstance(structure, dict) else structure
        self.symbols: list[Symbol] = (
            list(several) if isinstance(structure, dict | list | tuple) else [structure]
        )
        if not self.symbols or not all(isinstance(each, Symbol) for each in self.symbols):
            raise TypeError(
                f"A model's {kind}s are what xpnet.Input and layers called on it return: one, or a "
                f"flat list or dict. These are {structure!r}."
            )
        self.has_text = any(symbol.dtype == STRING for symbol in self.symbols)
        names = list(structure) if isinstance(structure, dict) else [s.name for s in self.symbols]
        self.names = [
            f"{name}_{names[:i].count(name)}"
            if name in names[:i]
            else label(name, f"An {kind} key")
            for i, name in enumerate(names)
        ]

    @classmethod
    def of_arrays(cls, outputs: Any) -> "Ports":
        """Name a model's real or traced outputs, as the symbols for them would be named."""
        self = cls.__new__(cls)
        self.structure, self.kind, self.symbols = outputs, "output", leaves(outputs)
        numbered = [f"output_{number}" for number in range(1, len(self.symbols) + 1)]
        flat = isinstance(outputs, dict) and len(outputs) == len(numbered)
        self.names = list(outputs) if flat else numbered
        return self

    def pack(self, values: Sequence[Any]) -> Any:
        """Arrange one value for each port as the ports were declared."""
        supply = iter(values)
        return map_leaves(lambda _: next(supply), self.structure)

    def titles(self, what: str) -> list[str]:
        """Say how errors call each part of the argument `what`."""
        return [what] if len(self.names) == 1 else [f"{what}[{name!r}]" for name in self.names]

    def match(self, given: Any, what: str) -> list[Any]:
        """Return one array for each port, from a dict by name or a list by position."""
        if isinstance(given, Mapping):
            if self.kind == "input" and not self.inferred and given.keys() > set(self.names):
                unused = [key for key in given if key not in self.names]
                warn(f"{what} has the keys {unused}, which no input has, so no layer gets them.")
                return [given[name] for name in self.names]
            return self.by_name(given, what)
        if len(self.names) == 1:
            alone = isinstance(given, list | tuple) and len(given) == 1
            wrapped = alone and getattr(given[0], "ndim", -1) == self.symbols[0].ndim
            if alone and self.has_text and isinstance(given[0], np.ndarray | LazyRows):
                wrapped = wrapped or given[0].dtype.kind in "if"  # Text that has been read.
            return [given[0] if wrapped else given]
        if not isinstance(given, list | tuple) or len(given) != len(self.names):
            raise ShapeError(
                f"The model has the {self.kind}s {self.names}, so {what} must be a list of "
                f"{len(self.names)}, or a dict with those keys."
            )
        return list(given)

    def by_name(self, given: Mapping[str, Any], what: str, *default: Any) -> list[Any]:
        """Return each port's entry, or `default` if there is one."""
        if unknown := [key for key in given if key not in self.names]:
            raise ValueError(
                f"{what} has the key {unknown[0]!r}, but the model's {self.kind}s are {self.names}."
            )
        if not default and (missing := [name for name in self.names if name not in given]):
            raise ValueError(f"{what} has no entry for the {self.kind} {missing[0]!r}.")
        return [given.get(name, *default) for name in self.names]


@dataclass(frozen=True, eq=False)
class Wiring:
    """A model's inputs and outputs, and the calls of layers that lead from one to the other."""

    # With the calls first and in order, copying never recurses along the whole network.
    calls: tuple[Call, ...]
    inputs: Ports
    outputs: Ports
    layers: Sequence[Layer] = ()
    """Those of the calls, and the Inputs."""
    opaque: bool = False
    """Whether a subclass's own `call` leads from the inputs to the outputs, and no `calls`."""

    @classmethod
    def between(cls, inputs: Any, outputs: Any) -> "Wiring":
        """Find the calls that lead from some symbols to others."""
        if isinstance(outputs, list | tuple) and len(outputs) == 1:
            (outputs,) = outputs  # As in Keras, the result is then no list.
        entries, exits = Ports(inputs, "input"), Ports(outputs, "output")
        if len(set(entries.symbols)) < len(entries.symbols):
            raise ValueError("The same Input is listed twice. Make one for each array.")
        calls = calls_between(entries.symbols, exits.symbols)
        sources = [symbol.call.layer for symbol in entries.symbols if not symbol.call.sources]
        if check_names([*sources, *(call.layer for call in calls)]):
            entries, exits = Ports(inputs, "input"), Ports(outputs, "output")
        layers = list(dict.fromkeys([*_by_depth(exits.structure, calls), *sources]))
        return cls(tuple(calls), entries, exits, layers)

    @classmethod
    def around(cls, model: Layer, inputs: Any) -> "Wiring":
        """Find the outputs of a model that has a `call` of its own."""
        exits = Ports(model(inputs), "output")
        if len(exits.names) > 1 and not isinstance(exits.structure, dict):
            exits.names = [f"output_{number}" for number in range(1, len(exits.names) + 1)]
        # Its output symbols lead back to it, and a model that held itself would not be freed.
        exits.symbols = leaves(structure := with_layer(exits.structure, None))
        exits.structure = structure
        return cls((), Ports(inputs, "input"), exits, opaque=True)

    def run(self, inputs: Any) -> Any:
        """Make the calls on arrays."""
        values = dict(zip(self.inputs.symbols, leaves(inputs), strict=True))
        for call in self.calls:
            values.update(zip(leaves(call.result), leaves(call.run(values)), strict=True))
        return substitute(self.outputs.structure, values)


def with_layer(symbols: Any, layer: Layer | None) -> Any:
    """Return symbols as the results of the same call of another layer, or of none."""
    owner = cast(Layer, layer)
    return map_leaves(lambda symbol: replace(symbol, call=Call(owner, symbol.call.site)), symbols)


def _by_depth(outputs: Any, wiring: Sequence[Call]) -> list[Layer]:
    """List the layers of `wiring` and its Inputs as Keras does, so that its weights fit.

    Those farthest from the outputs come first. Ties go to the one that a depth-first walk from
    the outputs meets first.
    """
    inside = set(wiring)
    met: dict[Call, list[Call]] = {}
    finished: list[Call] = []

    def calls_of(tree: Any) -> list[Call]:
        calls = (symbol.call for symbol in _in_key_order(tree))
        return [call for call in calls if call in inside or not call.sources]

    pending = [(call, False) for call in reversed(calls_of(outputs))]
    while pending:
        call, leaving = pending.pop()
        if leaving:
            finished.append(call)
        elif call not in met:
            met[call] = calls_of(call.arguments)
            pending += [(call, True), *((source, False) for source in reversed(met[call]))]

    depths: dict[Call | Layer, int] = collections.defaultdict(int)
    for call in reversed(finished):
        depths[call.layer] = depth = max(depths[call], depths[call.layer])
        for source in met[call]:
            depths[source] = max(depths[source], depth + 1)
    return sorted(dict.fromkeys(call.layer for call in met), key=lambda layer: -depths[layer])


def _in_key_order(tree: Any) -> list[Symbol]:
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree, key=str)]
    if isinstance(tree, list | tuple):
        return [symbol for part in tree for symbol in _in_key_order(part)]
    return symbols_in(tree)


def fitted_shape(array: Array, symbol: Symbol, what: str) -> tuple[int, ...]:
    """Return the array's shape, adding or dropping a last axis of length 1 to suit `symbol`."""
    shape = tuple(array.shape)
    for option in (shape, (*shape, 1), shape[:-1] if shape[-1:] == (1,) else ()):
        if len(option) == symbol.ndim and all(
            wanted in (None, n) for wanted, n in zip(symbol.shape, option, strict=True)
        ):
            return option
    raise ShapeError(
        f"{what} has shape {shape}, but the model takes {symbol.shape}, where None is any "
        f"length. {_fix(shape, symbol.shape)}"
    )


def _fix(given: tuple[int, ...], wanted: OpenShape) -> str:
    """Guess how data came to have the wrong shape."""
    row = wanted[1:]
    if given in (row, wanted[1:-1]):
        counted = " If these are the rows, leave their number out of the Input's shape."
        return "For a single example, pass x[None]." + (counted if len(given) > 1 else "")
    if len(given) > 2 and (*given[2:], given[1]) == row:
        return "Channels come last: pass np.moveaxis(x, 1, -1)."
    if len(given) == len(wanted) == 2:
        extra = " Is the target still among the columns?" if given[1] - 1 == row[0] else ""
        return f"Pass the columns that it was made for, or change the Input to {given[1:]}.{extra}"
    return "Reshape it, or change the Input."
