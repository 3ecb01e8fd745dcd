"""`grad`, `value_and_grad` and `jit`, for training loops of your own."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from xpnet._base.locks import ProcessLocks
from xpnet._base.tracebacks import entry_point
from xpnet.backends import NUMPY, Array, Backend, backend_of, dtype_of, is_array
from xpnet.compiler import Jit, build_program
from xpnet.errors import ShapeError, TraceError
from xpnet.graph import recording
from xpnet.graph.creation import asarray
from xpnet.graph.elementwise import elementwise
from xpnet.graph.gradients import backpropagate
from xpnet.graph.primitives import Primitive
from xpnet.graph.program import Program
from xpnet.graph.tracer import Tracer, node_of
from xpnet.graph.tracing import Spec, Trace, fill, leaves, map_leaves, trace
from xpnet.graph.variable import Variable
from xpnet.random import active_stream

Function = Callable[..., Any]


class Programs:
    """A bounded cache of traced functions, each retraced once an attribute it read changes."""

    def __init__(self, jit: Jit = "auto", capacity: int = 32) -> None:
        self.jit = jit
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, tuple[Trace, Program]] = OrderedDict()
        self._locks = ProcessLocks()

    def __reduce__(self) -> tuple[Any, ...]:
        return Programs, (self.jit, self._capacity)  # A copy compiles its own.

    def get(
        self, key: Hashable, function: Function, specs: Sequence[Spec], backend: Backend
    ) -> tuple[Trace, Program]:
        """Return the trace and program of `function`, which `key` stands for, on such inputs.

        The program runs on the backend of the Variables it uses, or on `backend` if it uses none.
        """
        key = (key, tuple(specs), backend, active_stream())
        with self._locks.mine():
            entry = self._entries.pop(key, None)
            if entry is None or not entry[0].assumptions.hold():
                traced = trace(function, specs, backend)
                if any(v.backend != traced.backend for v in traced.graph.variables()):
                    # A random draw that came before any Variable took the arguments' backend.
                    traced = trace(function, specs, traced.backend)
                entry = traced, build_program(traced.graph, traced.backend, self.jit)
            self._entries[key] = entry
            if len(self._entries) > self._capacity:
                self._entries.popitem(last=False)
            return entry

    def clear(self) -> None:
        """Drop every program, and with it its code and working memory."""
        with self._locks.mine():
            self._entries.clear()


def jit(function: Function, *, compile: Jit = "auto") -> Function:
    """Record `function` once for each set of argument shapes, and run the recording from then on.

    Arrays and floats, also inside tuples, lists and dicts, may differ between calls. Any other
    argument is fixed in the recording, and a new value makes a new one. State belongs in
    Variables: Python side effects happen only while recording, and globals are read only then.
    `compile=False` interprets the recording, and `True` compiles it or raises.
    """
    programs = Programs(compile)
    last: tuple[Any, ...] = (None,) * 3  # A loop calls it on like NumPy arrays again and again.

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        nonlocal last
        if recording.current() is not None:
            return function(*args, **kwargs)
        kinds = [(x.shape, x.dtype) for x in args if type(x) is np.ndarray and x.flags.c_contiguous]
        plain = args and not kwargs and len(kinds) == len(args)
        call = plain and (kinds, active_stream(), recording.Assumptions.assignments)
        known, direct, result = last
        if call == known:
            return fill(result, direct(*args))
        traced, program, outputs = _call(programs, function, args, kwargs)
        if call and all(dtype.isnative for _, dtype in kinds):
            last = call, program.on_numpy(), traced.result
        return fill(traced.result, outputs)

    return run


@entry_point
def _call(
    programs: Programs, function: Function, args: Any, kwargs: Any
) -> tuple[Trace, Program, list[Array]]:
    """Run `function` through `programs`. Results come back as the kind of array that went in."""
    given = leaves((args, kwargs))
    arrays = [leaf for leaf in given if is_array(leaf) and not isinstance(leaf, float)]
    precision = "f8" if any(dtype_of(array) == np.float64 for array in arrays) else "f4"
    inputs: list[Array] = []

    def describe(leaf: Any) -> Any:
        if isinstance(leaf, float):
            leaf = np.asarray(leaf, precision)
        if not is_array(leaf):
            return leaf
        inputs.append(leaf)
        return Spec.of(leaf)

    template = map_leaves(describe, (args, kwargs))

    def flat(*tracers: Array) -> Any:
        args, kwargs = fill(template, tracers)
        return function(*args, **kwargs)

    caller = next((b for b in map(backend_of, arrays) if b is not NUMPY), NUMPY)
    traced, program = programs.get(_key(template), flat, [Spec.of(x) for x in inputs], caller)
    outputs = program(*inputs)
    if arrays and caller != program.backend:
        outputs = [caller.asarray(output) for output in outputs]
    return traced, program, outputs


def _key(tree: Any) -> Hashable:
    if isinstance(tree, dict):
        return dict, tuple((name, _key(value)) for name, value in tree.items())
    if isinstance(tree, list | tuple) and not isinstance(tree, Spec):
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

    The gradient is by the first argument, or by `wrt`: a Variable, or a list, tuple or dict of
    them. It has the same structure. With `has_aux`, `function` returns `(scalar, anything)`, and
    that pair is the value. Each call traces anew and interprets; wrap it in `jit` for speed.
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
        gradients = iter(backpropagate(_scalar(value[0] if has_aux else value), leaves(sources)))
        return value, map_leaves(lambda _: next(gradients), sources)

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        return jit(differentiate, compile=False)(*args, **kwargs)

    return run


def grad(function: Function, *, wrt: Any = None, has_aux: bool = False) -> Function:
    """Like `value_and_grad`, but return the gradient alone, or `(gradient, aux)`."""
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
    return elementwise(Primitive.IDENTITY)(tracer)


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
