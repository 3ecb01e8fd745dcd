"""Deep copies in which functions follow the layers and Variables that they enclose.

`copy.deepcopy` shares functions, so a copy's `lambda x: self.dense(x)` would go on running, and
training, the original.
"""

import contextlib
import copy
import types
from typing import Any

from xpnet.graph.tracing import leaves


def deep_copy(thing: Any, memo: dict[int, Any], followed: tuple[type, ...]) -> Any:
    """Copy as `copy.deepcopy` does, and also functions that hold any of the `followed` kinds."""

    def follows(value: Any) -> bool:
        return any(isinstance(leaf, followed) for leaf in leaves(value))

    reduced: Any = object.__reduce_ex__(thing, 4)
    make, args, state = reduced[:3]
    twin = memo[id(thing)] = make(*copy.deepcopy(args, memo))
    functions = []
    for leaf in leaves(state):
        if isinstance(leaf, types.ModuleType):
            memo[id(leaf)] = leaf
        elif isinstance(leaf, types.FunctionType) and id(leaf) not in memo and follows(held(leaf)):
            cells = (types.CellType() if follows(_inside(c)) else c for c in leaf.__closure__ or ())
            new = types.FunctionType(leaf.__code__, leaf.__globals__, closure=tuple(cells))
            new.__name__ = leaf.__name__
            vars(new).update(vars(leaf))
            memo[id(leaf)] = new
            functions.append((leaf, new))
    state = copy.deepcopy(state, memo)
    if hasattr(type(twin), "__setstate__"):
        twin.__setstate__(state)
    else:
        vars(twin).update(state or {})
    for old, new in functions:
        for name in ("__defaults__", "__kwdefaults__"):
            value = getattr(old, name)
            setattr(new, name, copy.deepcopy(value, memo) if follows(value) else value)
        for source, cell in zip(old.__closure__ or (), new.__closure__ or (), strict=True):
            if cell is not source:
                cell.cell_contents = copy.deepcopy(source.cell_contents, memo)
    return twin


def held(function: types.FunctionType) -> list[Any]:
    """List the values that a function carries with it: its defaults and its closure."""
    cells = map(_inside, function.__closure__ or ())
    return [function.__defaults__, function.__kwdefaults__, *cells]


def _inside(cell: types.CellType) -> Any:
    with contextlib.suppress(ValueError):  # The variable has no value yet.
        return cell.cell_contents
