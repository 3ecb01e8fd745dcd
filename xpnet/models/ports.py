"""A model's inputs or outputs: their names, and matching what users give to them."""

from collections.abc import Mapping, Sequence
from typing import Any

from xpnet._base.arguments import label
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracing import map_leaves
from xpnet.layers.symbols import OpenShape, Symbol


class Ports:
    """One symbol, or a list or dict of them. Each is named by its key, or else by its layer."""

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
        names = list(structure) if isinstance(structure, dict) else [s.name for s in self.symbols]
        self.names = [
            f"{name}_{names[:i].count(name)}"
            if name in names[:i]
            else label(name, f"An {kind} key")
            for i, name in enumerate(names)
        ]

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
            return self.by_name(given, what)
        if len(self.names) == 1:
            alone = isinstance(given, list | tuple) and len(given) == 1
            wrapped = alone and getattr(given[0], "ndim", -1) == self.symbols[0].ndim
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
