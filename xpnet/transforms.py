"""`grad`, `value_and_grad` and `jit`, for training loops of your own."""

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from xpnet._base.tracebacks import entry_point
from xpnet.backends import NUMPY, Array, Backend, backend_of, dtype_of, is_array, to_numpy
from xpnet.calls import Call, may_pad, prepare
from xpnet.compiled import FunctionCache, program_for, trace_at_home
from xpnet.compiler import Jit
from xpnet.errors import ShapeError, TraceError
from xpnet.graph import attached, recording
from xpnet.graph.creation import asarray
from xpnet.graph.elementwise import elementwise
from xpnet.graph.gradients import backpropagate
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.nodes import Graph, Node, ancestors
from xpnet.graph.primitives import Primitive
from xpnet.graph.symbolic import plain
from xpnet.graph.tracer import Tracer, node_of
from xpnet.graph.tracing import Spec, Trace, fill, leaves, map_leaves, trace_once
from xpnet.graph.variable import Variable
from xpnet.random import active_stream

Function = Callable[..., Any]


def jit(function: Function, *, compile: Jit = "auto") -> Function:
    """Record `function` for each set of argument shapes, and run the recording from then on.

    Arrays, floats and integers, also inside tuples, lists and dicts, may differ between calls. A
    new value of any other argument makes a new recording, and so does a change to anything else
    that `function` reads. State belongs in Variables: side effects happen only while recording.

    Args:
        function: Array API code, which may call layers, `grad` and optimizers.
        compile: `False` interprets the recording, `True` compiles it or raises, and "auto"
            compiles it where that is possible.

    Returns:
        A function with the same arguments and results.

    Examples:
        >>> double = xpnet.jit(lambda x: 2 * x)
        >>> double(np.arange(3.0)).tolist()
        [0.0, 2.0, 4.0]
    """
    cache = FunctionCache(compile)

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if recording.current() is not None:
            return function(*args, **kwargs)
        # A loop calls it on the same kinds of NumPy array again and again.
        kinds = [
            (x.shape, x.dtype) if type(x) is np.ndarray else int
            for x in args
            if type(x) is int or (type(x) is np.ndarray and x.flags.c_contiguous)
        ]
        key = (active_stream(), *kinds) if args and not kwargs and len(kinds) == len(args) else None
        if attached.any_masks() and any(attached.mask_of(x) is not None for x in args):
            key = None
        if key and (known := cache.recall(key)):
            call, direct = known
            if call.trace.tape is None:
                return fill(call.trace.result, direct(*args))
            arrays = [x for x in args if type(x) is not int]
            if found := call(arrays, tuple(x for x in args if type(x) is int), direct):
                return _result(call.trace, *found)
        call, result = _call(cache, function, args, kwargs)
        arrays = [x for x in args if type(x) is np.ndarray]
        if key and arrays and all(x.dtype.isnative for x in arrays) and not call.trace.has_masks:
            cache.remember(key, (call, call.program.on_numpy()), call.trace.assumptions)
        return result

    return run


class _Integer:
    """Marks the place of an integer among a function's arguments."""


class _Arguments:
    """A call's arguments, as arrays, integers and a `template` that holds all the rest."""

    def __init__(self, args: Any, kwargs: Any, symbolic: bool) -> None:
        args, kwargs = attached.packed((args, kwargs))
        given = leaves((args, kwargs))
        arrays = [leaf for leaf in given if is_array(leaf) and not isinstance(leaf, float)]
        precision = "f8" if any(dtype_of(array) == np.float64 for array in arrays) else "f4"
        self.arrays: list[Array] = []
        self.numbers: tuple[int, ...] = ()
        self.caller = next((b for b in map(backend_of, arrays) if b is not NUMPY), NUMPY)
        self._has_arrays = bool(arrays)

        def describe(leaf: Any) -> Any:
            if isinstance(leaf := plain(leaf), float):
                leaf = np.asarray(leaf, precision)
            if symbolic and type(leaf) is int:
                self.numbers += (leaf,)
                return _Integer
            if not is_array(leaf):
                return leaf
            self.arrays.append(leaf)
            return Spec.of(leaf)

        self.template = map_leaves(describe, (args, kwargs))
        self.specs = [Spec.of(x) for x in self.arrays]

    def filled(self, values: Sequence[Any]) -> tuple[Any, Any]:
        """Return the arguments, given something for each array and then for each integer."""
        numbers = iter(values[len(self.specs) :])
        template = map_leaves(lambda x: next(numbers) if x is _Integer else x, self.template)
        args, kwargs = fill(template, values)
        return args, kwargs

    def call(self, function: Function, *values: Any) -> Any:
        """Call `function` on `filled(values)`, while tracing."""
        recording.note_reachable(function, *(x for x in leaves(self.template) if x is not _Integer))
        args, kwargs = attached.unpacked(self.filled(values))
        return attached.packed(function(*args, **kwargs))

    def by_name(self, function: Function, wanted: set[int]) -> dict[str, Any]:
        numbers = [n if place in wanted else None for place, n in enumerate(self.numbers)]
        args, kwargs = self.filled([*self.specs, *numbers])
        try:
            return dict(inspect.signature(function).bind(*args, **kwargs).arguments)
        except (TypeError, ValueError):  # It has no signature.
            return {**{f"args[{n}]": value for n, value in enumerate(args)}, **kwargs}

    def batch(self) -> tuple[int, ...]:
        """Guess which arrays are a batch: those as long as the first that is in no container."""
        args, kwargs = self.template
        given = (x for x in (*args, *kwargs.values(), *self.specs) if isinstance(x, Spec))
        rows = next((spec.shape[:1] for spec in given if spec.shape), None)
        return tuple(n for n, spec in enumerate(self.specs) if spec.shape[:1] == rows)

    def for_caller(self, outputs: list[Array], backend: Backend) -> list[Array]:
        """Return results as the kind of array that went in."""
        moves = self._has_arrays and self.caller != backend
        return list(map(self.caller.asarray, outputs)) if moves else outputs


@entry_point
def _call(cache: FunctionCache, function: Function, args: Any, kwargs: Any) -> tuple[Call, Any]:
    given = _Arguments(args, kwargs, symbolic=True)
    key, batch = _key(given.template), given.batch()

    def prepared(padded: tuple[int, ...]) -> Call:
        flat, named = (functools.partial(each, function) for each in (given.call, given.by_name))
        return prepare(cache, key, flat, given.specs, given.caller, padded, given.numbers, named)

    # Only a function that uses a model is worth padding for. Others may have no batch at all.
    worth_padding = "uses Variables", key
    if not (batch and may_pad(cache, given.caller, given.specs[batch[0]].shape[0])):
        call = prepared(())
    elif cache.recall(worth_padding) or (call := prepared(())).program.variables:
        call = prepared(batch)
        cache.remember(worth_padding, True, call.trace.assumptions)
        call = call if call.program.variables else prepared(())  # This branch uses none.
    found = call(given.arrays, given.numbers)
    assert found is not None
    return call, _result(call.trace, given.for_caller(found[0], call.program.backend), found[1])


@entry_point
def _interpret_once(function: Function, args: Any, kwargs: Any) -> Any:
    """Trace `function` and run it. Nothing is kept, so nothing can be frozen or stale."""
    given = _Arguments(args, kwargs, symbolic=False)

    def call(*inputs: Tracer) -> Any:
        state = recording.current()
        assert state is not None

        def evaluate(node: Node) -> Any:
            with recording.recording(None):
                program = Interpreter(Graph([x.node for x in inputs], [node], {}), state.home())
                return to_numpy(program(*given.arrays)[0])

        state.evaluate = evaluate
        try:
            return given.call(function, *inputs)
        finally:
            state.evaluate = None

    traced = trace_at_home(functools.partial(trace_once, call, given.specs), given.caller)
    outputs = program_for(traced, jit=False)(*given.arrays)
    return _result(traced, given.for_caller(outputs, traced.backend), [])


def _result(traced: Trace, outputs: list[Array], values: list[Any]) -> Any:
    """Put the outputs into the traced result, and the present value of each symbolic number."""
    result, tape = traced.result, traced.tape
    if tape and values:
        result = map_leaves(lambda leaf: tape.value_of(leaf, values), result)
    result = fill(result, outputs)
    return attached.unpacked(result) if traced.has_masks else result


def _key(tree: Any) -> Hashable:
    """Tell templates apart by all but the shapes of their arrays."""
    if isinstance(tree, Spec):
        return Spec
    if isinstance(tree, dict):
        return dict, tuple((name, _key(value)) for name, value in tree.items())
    if isinstance(tree, list | tuple):
        return type(tree), tuple(map(_key, tree))
    try:
        hash(tree)
    except TypeError:
        raise TraceError(
            f"A {type(tree).__name__} cannot be an argument of a traced function. Pass arrays, "
            "numbers, hashable objects, or tuples, lists and dicts of them."
        ) from None
    key: tuple[type, Hashable] = type(tree), tree
    return key


def value_and_grad(function: Function, *, wrt: Any = None, has_aux: bool = False) -> Function:
    """Make a function that returns `(value, gradient)` for the scalar that `function` returns.

    Each call traces anew and interprets. Wrap it in `jit` for speed.

    Args:
        function: Array API code that returns one float.
        wrt: What to differentiate by: a Variable, or a list, tuple or dict of them. By default it
            is the first argument. The gradient has the same structure.
        has_aux: Whether `function` returns `(scalar, anything)`. That pair is then the value.

    Examples:
        >>> value, slope = xpnet.value_and_grad(lambda x: x * x)(3.0)
        >>> float(value), float(slope)
        (9.0, 6.0)
    """
    for variable in [] if wrt is None else leaves(wrt):
        if not isinstance(variable, Variable):
            raise TypeError(
                f"wrt= takes Variables, such as model.trainable_weights, not {type(variable)}. "
                "To differentiate by an array, pass it as the first argument."
            )

    def differentiate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if wrt is not None:
            value, sources = _call_marking(wrt, lambda: function(*args, **kwargs))
        elif args:
            sources = map_leaves(_marked, args[0])
            value = function(sources, *args[1:], **kwargs)
        else:
            raise TypeError("Pass the array to differentiate by, or name Variables with wrt=.")
        if has_aux and not (isinstance(value, tuple | list) and len(value) == 2):
            raise TraceError(
                f"With has_aux=True the function must return (loss, anything else), not {value!r}."
            )
        scalar = _scalar(value[0] if has_aux else value)
        found = backpropagate(scalar, leaves(sources))
        if wrt is not None:
            _refuse_earlier_result(scalar, leaves(sources), found)
        gradients = iter(found)
        if state := recording.current():
            state.differentiated.append(scalar.node)
        return value, map_leaves(lambda _: next(gradients), sources)

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if recording.current() is not None:
            return differentiate(*args, **kwargs)
        return _interpret_once(differentiate, args, kwargs)

    return run


def grad(function: Function, *, wrt: Any = None, has_aux: bool = False) -> Function:
    """Make a function that returns the gradient of the scalar that `function` returns.

    Args:
        function: Array API code that returns one float.
        wrt: What to differentiate by, as for `value_and_grad`.
        has_aux: Whether `function` returns `(scalar, aux)`. The result is then `(gradient, aux)`.
    """
    both = value_and_grad(function, wrt=wrt, has_aux=has_aux)

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return run


def _marked(value: Any) -> Array:
    """Give a value a node of its own, so that other uses of it are not differentiated."""
    if isinstance(value, Variable):
        raise TypeError(f"To differentiate by {value!r}, pass it as wrt=, not as an argument.")
    tracer = asarray(value)
    if tracer.dtype.kind != "f":
        raise TraceError(f"Only floats have gradients, not {tracer.dtype}. Convert it to float32.")
    return attached.carry(tracer, elementwise(Primitive.IDENTITY)(tracer))


def _call_marking(wrt: Any, function: Callable[[], Any]) -> tuple[Any, Any]:
    before = {variable: variable.value for variable in leaves(wrt)}
    marks = {variable: _marked(value) for variable, value in before.items()}
    for variable, mark in marks.items():
        variable.assign(mark)
    value = function()
    for variable, mark in marks.items():
        if variable.value.node is mark.node:
            variable.assign(before[variable])
    return value, map_leaves(marks.__getitem__, wrt)


def _refuse_earlier_result(
    scalar: Tracer, marks: Sequence[Tracer], gradients: Sequence[Tracer]
) -> None:
    """Refuse a forward pass from before the function, in which at most penalties have a slope."""
    marked = {x.node for x in marks}
    earlier = {x.operands[0] for x in marked}

    def sources(ends: Sequence[Tracer]) -> set[Node]:
        return {*ancestors((x.node for x in ends), ends_at=marked)}

    if earlier.isdisjoint(sources([scalar])):
        return
    if not any(
        x in earlier or x.op in (Primitive.INPUT, Primitive.READ) for x in sources(gradients)
    ):
        raise TraceError(
            "The function uses a value that was computed from the Variables in wrt= before it was "
            "called, so the gradients would ignore the data. Call the model inside it."
        )


def _scalar(value: Any) -> Tracer:
    if isinstance(value, tuple | list | dict):
        raise TraceError(
            f"grad needs a function that returns one number, not a {type(value).__name__}. "
            "Use has_aux=True to return (loss, anything else)."
        )
    tracer = asarray(value)
    node_of(tracer)
    if tracer.shape or tracer.dtype.kind != "f":
        raise ShapeError(
            f"grad needs a function that returns one float, not {tracer!r}. "
            "Reduce it with xp.mean or xp.sum."
        )
    return tracer
