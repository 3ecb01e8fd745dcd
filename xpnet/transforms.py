"""`grad`, `value_and_grad` and `jit`, for training loops of your own."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from xpnet._base.tracebacks import entry_point
from xpnet.backends import NUMPY, Array, backend_of, dtype_of, is_array
from xpnet.compiled import CompiledFunction, FunctionCache
from xpnet.compiler import Jit
from xpnet.errors import ShapeError, TraceError
from xpnet.graph import recording
from xpnet.graph.creation import asarray
from xpnet.graph.elementwise import elementwise
from xpnet.graph.gradients import backpropagate
from xpnet.graph.primitives import Primitive
from xpnet.graph.tracer import Tracer, node_of
from xpnet.graph.tracing import Spec, fill, leaves, map_leaves
from xpnet.graph.variable import Variable
from xpnet.random import active_stream

Function = Callable[..., Any]


def jit(function: Function, *, compile: Jit = "auto") -> Function:
    """Record `function` once for each set of argument shapes, and run the recording from then on.

    Arrays and floats, also inside tuples, lists and dicts, may differ between calls. Any other
    argument is fixed in the recording, and a new value makes a new one. State belongs in
    Variables: Python side effects happen only while recording, and globals are read only then.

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
        kinds = [(x.shape, x.dtype) for x in args if type(x) is np.ndarray and x.flags.c_contiguous]
        key = (active_stream(), *kinds) if args and not kwargs and len(kinds) == len(args) else None
        if key and (known := cache.recall(key)):
            direct, result = known
            return fill(result, direct(*args))
        compiled, outputs = _call(cache, function, args, kwargs)
        if key and all(dtype.isnative for _, dtype in kinds):
            known = compiled.program.on_numpy(), compiled.trace.result
            cache.remember(key, known, compiled.trace.assumptions)
        return fill(compiled.trace.result, outputs)

    return run


@entry_point
def _call(
    cache: FunctionCache, function: Function, args: Any, kwargs: Any
) -> tuple[CompiledFunction, list[Array]]:
    """Run `function` through `cache`. Results come back as the kind of array that went in."""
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
    compiled = cache.compile(_key(template), flat, [Spec.of(x) for x in inputs], caller)
    outputs = compiled.program(*inputs)
    if arrays and caller != compiled.program.backend:
        outputs = [caller.asarray(output) for output in outputs]
    return compiled, outputs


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
        gradients = iter(backpropagate(_scalar(value[0] if has_aux else value), leaves(sources)))
        return value, map_leaves(lambda _: next(gradients), sources)

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        return jit(differentiate, compile=False)(*args, **kwargs)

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
