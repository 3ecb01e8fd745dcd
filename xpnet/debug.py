"""Seeing real values inside a layer, a loss or a `jit` function, while it trains or predicts."""

import builtins
import functools
from collections.abc import Callable
from typing import Any

from xpnet.backends import is_array, to_numpy
from xpnet.graph import recording
from xpnet.graph.creation import asarray
from xpnet.graph.nodes import Node
from xpnet.graph.symbolic import NeedsConcrete, SymbolicNumber, plain
from xpnet.graph.taps import Tap
from xpnet.graph.tracer import node_of
from xpnet.graph.tracing import Spec, fill, map_leaves
from xpnet.graph.variable import value_of

__all__ = ["callback", "print"]


def callback(function: Callable[..., object], *values: Any) -> None:
    """Call a Python function with real values, for each batch that runs through this line.

    It is called just after that batch's step, and may do anything, such as call `breakpoint()`.

    Args:
        function: Takes `values`, with a NumPy array in place of each array or Variable.
        *values: Anything. Arrays may also be inside tuples, lists and dicts.

    Examples:
        >>> seen = []
        >>> @xpnet.jit
        ... def square(x):
        ...     xpnet.debug.callback(seen.append, x + 1)
        ...     return x * x
        >>> _ = square(np.float32([1, 2]))
        >>> seen[0].tolist()
        [2.0, 3.0]
    """
    values = map_leaves(value_of, values)
    if (state := recording.current()) is None:
        function(*map_leaves(lambda x: to_numpy(x) if is_array(x) else plain(x), values))
        return
    if state.padding:
        raise NeedsConcrete  # It must see the real rows alone.
    nodes: list[Node] = []
    numbers: set[int] = set()

    def describe(leaf: Any) -> Any:
        if type(leaf) is SymbolicNumber:
            numbers.add(len(nodes))
            leaf = asarray(leaf, dtype="int64" if isinstance(leaf, int) else "float64")
        if not is_array(leaf):
            return leaf
        nodes.append(node_of(asarray(leaf)))
        return Spec.of(leaf)

    def call(arrays: list[Any]) -> None:
        function(*fill(template, (x.item() if n in numbers else x for n, x in enumerate(arrays))))

    template = map_leaves(describe, values)
    inner = function.func if isinstance(function, functools.partial) else function
    state.taps.append(Tap(call, nodes, getattr(inner, "__code__", None)))


def print(*values: Any) -> None:
    """Print real values, for each batch that runs through this line.

    Python's own `print` runs only while the code is traced, when arrays have no values.

    Args:
        *values: Text, arrays or anything else, as for Python's `print`.

    Examples:
        >>> @xpnet.jit
        ... def square(x):
        ...     xpnet.debug.print("x is", x)
        ...     return x * x
        >>> _ = square(np.float32([1, 2]))
        x is [1. 2.]
    """
    callback(builtins.print, *values)
