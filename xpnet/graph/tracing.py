"""Running a function on tracers to get its graph."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xpnet.backends import NUMPY, Array, Backend, dtype_of, is_array
from xpnet.graph import recording
from xpnet.graph.creation import asarray, checked_dtype
from xpnet.graph.nodes import DType, Graph
from xpnet.graph.primitives import Primitive, Shape
from xpnet.graph.tracer import emit, node_of


class Spec(NamedTuple):
    """An array's shape and dtype."""

    shape: Shape
    dtype: DType

    @classmethod
    def of(cls, array: Array) -> "Spec":
        return cls(tuple(array.shape), dtype_of(array))


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to everything inside nested tuples, lists and dicts."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, tuple | list) and not isinstance(tree, Spec):
        items = [map_leaves(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    """List everything inside nested tuples, lists and dicts."""
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def fill(tree: Any, arrays: Iterable[Array]) -> Any:
    """Replace each `Spec` in `tree` with the next of `arrays`."""
    supply: Iterator[Array] = iter(arrays)
    return map_leaves(lambda leaf: next(supply) if isinstance(leaf, Spec) else leaf, tree)


@dataclass
class Trace:
    """A function's graph, its result with a `Spec` for each output, and what it took as given."""

    graph: Graph
    result: Any
    assumptions: recording.Assumptions
    backend: Backend


def trace(function: Callable[..., Any], specs: Sequence[Spec], backend: Backend = NUMPY) -> Trace:
    """Call `function` with one tracer for each of `specs`. No Variable changes."""
    state = recording.Recording(backend=backend)
    with recording.recording(state):
        inputs = [
            emit(Primitive.INPUT, (), spec.shape, checked_dtype(spec.dtype), position)
            for position, spec in enumerate(specs)
        ]
        result = map_leaves(lambda x: asarray(x) if is_array(x) else x, function(*inputs))
        outputs = [node_of(leaf) for leaf in leaves(result) if is_array(leaf)]
    updates = {v: node for v, node in state.values.items() if node is not state.reads[v]}
    graph = Graph([tracer.node for tracer in inputs], outputs, updates)
    return Trace(
        graph,
        map_leaves(lambda x: Spec.of(x) if is_array(x) else x, result),
        state.assumptions,
        state.home(),
    )
