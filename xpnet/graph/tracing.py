"""Running a function on tracers to get its graph."""

import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xpnet.backends import NUMPY, Array, Backend, dtype_of, is_array
from xpnet.errors import TraceError
from xpnet.graph import recording
from xpnet.graph.creation import asarray, checked_dtype
from xpnet.graph.nodes import DType, Graph, Node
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
    if isinstance(tree, Spec):
        return next(supply)
    return map_leaves(lambda leaf: next(supply) if isinstance(leaf, Spec) else leaf, tree)


@dataclass
class Trace:
    """A function's graph, its result with a `Spec` for each output, and what it took as given."""

    graph: Graph
    result: Any
    assumptions: recording.Assumptions
    backend: Backend
    ran_users_code: bool
    may_mix_rows: bool


def trace(function: Callable[..., Any], specs: Sequence[Spec], backend: Backend = NUMPY) -> Trace:
    """Call `function` with one tracer for each of `specs`. No Variable changes.

    If it may have frozen random numbers into its graph, it is called again to find out.
    """
    generators = _global_generators()
    first = _record(function, specs, backend)
    constants = _constants(first)
    doubtful = any(first.ran_users_code or node.size > 1 for node in constants)
    if doubtful or generators != _global_generators():
        for old, new in zip(constants, _constants(_record(function, specs, backend)), strict=False):
            if old.param.tobytes() != new.param.tobytes():
                raise TraceError(
                    f"{old.origin or 'A traced function'} computes with a {old.dtype} value of "
                    f"shape {old.shape} that differs each time its Python code runs, such as a "
                    "draw from numpy.random. That code runs only to be recorded, so the value "
                    "would never change again. Draw from xpnet.random, or pass the value in."
                )
    return first


def _global_generators() -> bytes:
    """Return the state of Python's and NumPy's shared generators, without importing them."""
    python, numpy = sys.modules.get("random"), sys.modules.get("numpy.random")
    return pickle.dumps((python and python.getstate(), numpy and numpy.get_state(legacy=False)))


def _constants(traced: Trace) -> list[Node]:
    return [node for node in traced.graph.nodes() if node.op is Primitive.CONSTANT]


def _record(function: Callable[..., Any], specs: Sequence[Spec], backend: Backend) -> Trace:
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
        state.ran_users_code,
        state.may_mix_rows,
    )
