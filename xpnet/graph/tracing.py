"""Running a function on tracers to get its graph."""

import functools
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xpnet.backends import NUMPY, Array, Backend, dtype_of, is_array
from xpnet.graph import counters, recording, repeatability
from xpnet.graph.creation import asarray, checked_dtype
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.nodes import DType, Graph, Node, ancestors
from xpnet.graph.padding import Padding, padded_cycles
from xpnet.graph.primitives import Primitive, Shape
from xpnet.graph.reach import LENGTH, Reach
from xpnet.graph.symbolic import Slot, SymbolicNumber, Tape, plain, rows_in
from xpnet.graph.taps import Tap
from xpnet.graph.tracer import Tracer, emit, node_of

_PLAIN = (type(None), int, float, str, type)


class Spec(NamedTuple):
    """An array's shape and dtype."""

    shape: Shape
    dtype: DType

    @classmethod
    def of(cls, array: Array) -> "Spec":
        return cls(tuple(array.shape), dtype_of(array))


_NESTS = (dict, tuple, list)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to everything inside nested tuples, lists and dicts."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, _NESTS) and not isinstance(tree, Spec):
        items = [map_leaves(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    """List everything inside nested tuples, lists and dicts."""
    found: list[Any] = []
    _collect((tree,), found)  # `map_leaves` would build a copy of the tree, which is slow.
    return found


def _collect(items: Iterable[Any], found: list[Any]) -> None:
    for item in items:
        if isinstance(item, _NESTS) and not isinstance(item, Spec):
            _collect(item.values() if isinstance(item, dict) else item, found)
        else:
            found.append(item)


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
    may_mix_rows: bool
    tape: Tape | None
    """How to get the graph's last inputs from the numbers of a call."""
    output_rows: list[Shape]
    """For each output with padding, how many times the batch's rows each axis has, or 0."""
    padded_cycles: float
    """An estimate of the work that grows with a padded batch's capacity."""
    taps: list[Tap]
    has_masks: bool = False


class Symbols(NamedTuple):
    """The numbers that follow a function's arrays as its arguments, and are to stay symbolic.

    If some inputs are `padded`, their specs have the capacity, and one more number at the end is
    how many of those rows are real.
    """

    numbers: tuple[int, ...] = ()
    padded: tuple[int, ...] = ()


def trace(
    function: Callable[..., Any],
    specs: Sequence[Spec],
    backend: Backend = NUMPY,
    symbols: Symbols | None = None,
) -> Trace:
    """Record `function` to be run many times: guard what it read, and refuse what it would freeze.

    Users' code that may do something else next time is called again to find out.
    """
    generators = repeatability.shared_generators()
    first, state = _record(function, specs, backend, symbols)
    reach = _reach(function, state)
    first.may_mix_rows |= reach.has_code
    first.assumptions.guard(reach.guards.values())
    if not _is_doubtful(first, state, reach, generators):
        return first
    again = functools.partial(_record, function, specs, backend, symbols)
    return _traced_again(function, again, first, reach)


def _traced_again(
    function: Callable[..., Any],
    again: Callable[[], tuple[Trace, recording.Recording]],
    first: Trace,
    reach: Reach,
) -> Trace:
    """Check that the code repeats itself, and guard as little as is safe of what it changes.

    Guards on those values would let each trace outdate all others.
    """
    last, state = repeatability.without_draws(again, reach)
    repeatability.check_same(first.graph, last.graph)
    changed = {key: guard for key, guard in reach.guards.items() if not recording.holds(guard)}
    assigned = list(first.assumptions.assigned())
    attributes = {(id(owner), name): _attribute_guard(owner, name) for owner, name in assigned}
    counts = {key: guard for key, guard in (changed | attributes).items() if reach.is_count(guard)}
    guards = []
    if counts:
        lists = [(items, len(items)) for items in reach.grown.values() if type(items) is list]
        guards.append(counters.check_counts([*counts.values()], lambda: leaves(again()[0].result)))
        for items, known in lists:
            items[known:] = map(_with_plain_numbers, items[known:])
        last, state = again()
        repeatability.check_same(first.graph, last.graph)
    # Nothing depends on the old value if the code never uses it, or assigns another first.
    for owner, name in assigned:
        is_traced = isinstance(vars(owner).get(name), Tracer)
        if name not in reach.used or is_traced or (id(owner), name) in counts:
            last.assumptions.forget(owner, name)
    for owner, name, after_read in state.stores:
        if not (after_read or reach.any_attribute):
            last.assumptions.forget(owner, name)
    needless = counts.keys() | {
        key
        for key, guard in changed.items()
        if guard.name not in (LENGTH, *reach.used) or isinstance(guard.expected, Tracer)
    }
    guards += [g for key, g in _reach(function, state).guards.items() if key not in needless]
    last.assumptions.guard(guards)
    last.may_mix_rows |= reach.has_code
    return last


def _reach(function: Callable[..., Any], state: recording.Recording) -> Reach:
    later = frozenset(tap.code for tap in state.taps if tap.code)
    return Reach([function, *state.roots], state.assumptions.read(), later)


def _attribute_guard(owner: object, name: str) -> recording.Guard:
    look, put = vars(owner).get, functools.partial(vars(owner).__setitem__, name)
    return recording.Guard(f"{type(owner).__name__}.{name}", name, look, name, None, 0, put)


def _is_doubtful(
    traced: Trace, state: recording.Recording, reach: Reach, generators: bytes
) -> bool:
    if state.ran_users_code or reach.has_effects or reach.generators or reach.may_seed:
        return True
    if not reach.has_code:
        return False
    arrays = (node.op is Primitive.CONSTANT and node.size > 1 for node in traced.graph.nodes())
    return any(arrays) or generators != repeatability.shared_generators()


def trace_once(
    function: Callable[..., Any], specs: Sequence[Spec], backend: Backend = NUMPY
) -> Trace:
    """Call `function` with a tracer for each of `specs`, for use at once. No Variable changes."""
    return _record(function, specs, backend, None)[0]


def _record(
    function: Callable[..., Any], specs: Sequence[Spec], backend: Backend, symbols: Symbols | None
) -> tuple[Trace, recording.Recording]:
    state, shapes = recording.Recording(backend=backend), [spec.shape for spec in specs]
    state.fold = functools.partial(_folded, state.shapes)
    numbers: list[Any] = []
    if symbols:
        state.tape = Tape(symbols.numbers)
        numbers = [SymbolicNumber(state.tape, Slot(n)) for n in range(len(symbols.numbers))]
    given = [*numbers]
    if symbols and symbols.padded:
        state.padding, rows = Padding(shapes[symbols.padded[0]][0]), numbers.pop()
        rows.rows = 1
        shapes = [(rows, *s[1:]) if n in symbols.padded else s for n, s in enumerate(shapes)]
    try:
        with recording.recording(state):
            inputs = [
                emit(Primitive.INPUT, (), shape, checked_dtype(spec.dtype), position)
                for position, (spec, shape) in enumerate(zip(specs, shapes, strict=True))
            ]
            result = function(*inputs, *numbers)
            result = map_leaves(lambda x: asarray(x) if is_array(x) else x, result)
            outputs = [node_of(leaf) for leaf in leaves(result) if is_array(leaf)]
        if not all(is_array(x) or isinstance(x, _PLAIN) for x in leaves(result)):
            for number in given:  # An object of the user's may have one inside.
                number.fixed()
        output_rows = [tuple(map(rows_in, state.shapes.get(y, ()))) for y in outputs]
    finally:
        if state.tape:
            state.tape.is_open = False
        for owner, name, _ in state.stores:  # As after `self.shape = x.shape`.
            if (value := vars(owner).get(name)) is not (new := _with_plain_numbers(value)):
                vars(owner)[name] = new
                state.assumptions.renew(owner, name)
        state.padding = None  # Its tracers refer back to the state.
    nodes = [tracer.node for tracer in inputs]
    for node in state.tape.inputs.values() if state.tape else ():
        node.param = len(nodes)
        nodes.append(node)
    updates = {v: node for v, node in state.values.items() if node is not state.reads[v]}
    graph = Graph(nodes, outputs, updates)
    traced = Trace(
        graph,
        map_leaves(lambda x: Spec(x.node.shape, x.dtype) if is_array(x) else x, result),
        state.assumptions,
        state.home(),
        state.may_mix_rows,
        state.tape,
        output_rows,
        padded_cycles(graph, state.shapes) if state.shapes else 0,
        state.taps,
        bool(state.masks),
    )
    return traced, state


def _folded(padded: Container[Node], node: Node) -> Any:
    """Compute a node that depends on small constants alone, such as a shape made an array."""
    varying = Primitive.INPUT, Primitive.READ
    if any(n.op in varying or n in padded or n.size > 2**24 for n in ancestors([node])):
        return None
    with recording.recording(None):
        return Interpreter(Graph([], [node], {}), NUMPY)()[0]


def _with_plain_numbers(value: Any) -> Any:
    """Replace a finished trace's symbolic number, also within a tuple or a record."""
    parts = value.values() if type(value) is dict else value if type(value) is tuple else [value]
    done = any(type(part) is SymbolicNumber and not part.tape.is_open for part in parts)
    return map_leaves(plain, value) if done else value
