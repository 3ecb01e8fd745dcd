"""Symbols: the stand-ins for arrays that a functional model is wired with."""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from xpnet import ops
from xpnet._base.tracebacks import entry_point
from xpnet.backends import is_array
from xpnet.errors import ShapeError
from xpnet.graph import attached
from xpnet.graph.methods import METHODS, method_of
from xpnet.graph.nodes import DType
from xpnet.graph.recording import note_reachable
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Spec, Trace, leaves, map_leaves, trace, trace_once
from xpnet.layers import strings
from xpnet.measures import deferred
from xpnet.storage import rebuilding

if TYPE_CHECKING:
    from xpnet.layers.base import Layer

OpenShape: TypeAlias = tuple[Any, ...]
"""A shape in which `None` stands for any length."""

# What to trace with in place of `None`: (batch, any other axis). The lengths of a result that
# differ between the two trials are open too.
_TRIALS = ((2, 384), (3, 768))
# By the number of open axes, how much longer to try for a window or crop that does not fit those.
# A layer may make a real array of a row's size while it is traced.
_LONGER = {1: 256, 2: 4}
_SHORTER = (1 / 12, 1 / 96)  # For a table of positions that ends before those lengths.
_LARGE_ROW = 2**19

_serials = itertools.count()
_trial: contextvars.ContextVar[Sequence[Symbol] | None]
_trial = contextvars.ContextVar("trial", default=None)
trial_inputs = _trial.get


class NeedsMultiple(ShapeError):
    """A layer's open axes do not take any length, but they take the multiples of one."""

    def __init__(self, problem: str, multiple: int = 0) -> None:
        super().__init__(
            f"{problem} Free lengths can be multiples of {multiple}." if multiple else problem
        )
        self.multiple = multiple


def _no_values(symbol: Symbol, *args: object, **kwargs: object) -> NoReturn:
    raise TypeError(
        f"{symbol!r} has no values, so only layers and the functions of xpnet.ops can be applied "
        "to it. Put other code in layers.Lambda or a Layer of your own, and choose with ops.where."
    )


def _function(name: str, reflected: bool = False) -> Callable[..., Any]:
    return lambda *operands: getattr(ops, name)(*(operands[::-1] if reflected else operands))


def _operator(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _function(name), _function(name, reflected=True)


def _arithmetic(
    name: str, by_number: Callable[[Any], tuple[float, float]], reflected: bool = False
) -> Callable[[Symbol, Any], Any]:
    """Make an operator that uses a merging layer, or `Rescaling` for a number, if it can.

    Those compute in floats, so bytes do not wrap around.
    """

    @entry_point
    def apply(symbol: Symbol, other: Any) -> Any:
        from xpnet import layers  # Layers make symbols, so they import this module.

        if isinstance(other, numbers.Real) and math.isfinite(other):
            return layers.Rescaling(*by_number(other))(symbol)
        alike = isinstance(other, Symbol) and other.ndim == symbol.ndim
        if alike and name != "divide" and other.shape[:1] == symbol.shape[:1]:
            return getattr(layers, name)([symbol, other])
        return _function(name, reflected)(symbol, other)

    return apply


@dataclass(frozen=True, repr=False, eq=False)
class Symbol:
    """An array that a model will be given, or will compute. `xpnet.Input` makes the first."""

    shape: OpenShape
    dtype: DType
    call: Call
    position: int
    """Which of that call's results it is."""

    @property
    def name(self) -> str:
        return self.call.layer.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def mask_ndim(self) -> int:
        """How many axes the array's mask will have, or 0 if it will have none."""
        return self.call.site.mask_ndims[self.position] if self.call.site.mask_ndims else 0

    def __repr__(self) -> str:
        dtype = "string" if self.dtype == strings.STRING else self.dtype
        return f"<symbolic {dtype} array of shape {self.shape} from {self.name!r}>"

    def spec(self, batch: int, other: int) -> Spec:
        """Close the shape, with `batch` rows and `other` for each remaining open axis."""
        trial = (batch, *[other] * self.ndim)
        return Spec(tuple(n or trial[axis] for axis, n in enumerate(self.shape)), self.dtype)

    @staticmethod
    def __xpnet_wire__(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Make a layer of a call of one of `xpnet.ops`, and apply it to the symbols in the call."""
        from xpnet import layers  # As above.

        given = args, kwargs
        places = [n for n, leaf in enumerate(leaves(given)) if isinstance(leaf, Symbol)]
        args, kwargs = map_leaves(lambda leaf: None if isinstance(leaf, Symbol) else leaf, given)
        found = symbols_in(given)
        return layers.Operation(function, args, kwargs, places)(found if found[1:] else found[0])

    def __getattr__(self, name: str) -> Any:
        if name not in METHODS:
            raise AttributeError(f"A symbol has no {name!r}. Use a function of xpnet.ops.")
        return method_of(self, name)

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Symbol):  # Lists and dicts of symbols need this.
            return (self.call, self.position) == (other.call, other.position)
        by_value = isinstance(other, numbers.Real) or is_array(other)
        return ops.equal(self, other) if by_value else NotImplemented

    def __ne__(self, other: object) -> Any:
        by_value = isinstance(other, numbers.Real | Symbol) or is_array(other)
        return ops.not_equal(self, other) if by_value else NotImplemented

    def __hash__(self) -> int:
        return hash((self.call, self.position))

    __array_ufunc__ = None  # NumPy's operators defer to ours.
    __array__ = __bool__ = __iter__ = _no_values
    __add__ = __radd__ = _arithmetic("add", lambda n: (1, n))
    __mul__ = __rmul__ = _arithmetic("multiply", lambda n: (n, 0))
    __sub__ = _arithmetic("subtract", lambda n: (1, -n))
    __rsub__ = _arithmetic("subtract", lambda n: (-1, n), reflected=True)
    __truediv__ = _arithmetic("divide", lambda n: (1 / n, 0))
    __rtruediv__ = _function("divide", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide")
    __mod__, __rmod__ = _operator("mod")
    __pow__, __rpow__ = _operator("power")
    __matmul__, __rmatmul__ = _operator("matmul")
    __and__, __rand__ = _operator("logical_and")
    __or__, __ror__ = _operator("logical_or")
    __xor__, __rxor__ = _operator("logical_xor")
    __lt__, __gt__ = _function("less"), _function("greater")
    __le__, __ge__ = _function("less_equal"), _function("greater_equal")
    __invert__ = _function("logical_not")
    __neg__, __abs__ = _function("negative"), _function("abs")
    __getitem__ = _function("get_item")


@dataclass(eq=False)
class CallSite:
    """What a layer was called with, as `(args, kwargs)`, and a `Spec` for each of its results.

    It leaves the layer out, and a call makes its symbols on demand. So references only ever lead
    from a model's outputs towards its inputs, and a dropped model is freed at once.
    """

    arguments: Any
    results: Any = None
    serial: int = field(default_factory=_serials.__next__)
    mask_ndims: Sequence[int] = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Another process has counted differently. A call's sources are restored before it.
        vars(self).update(state, serial=next(_serials))

    @property
    def sources(self) -> list[Symbol]:
        return symbols_in(self.arguments)


@dataclass(frozen=True)
class Call:
    """One use of a layer in a functional model."""

    layer: Layer = field(compare=False)
    site: CallSite

    @property
    def arguments(self) -> Any:
        return self.site.arguments

    @property
    def sources(self) -> list[Symbol]:
        return self.site.sources

    @property
    def result(self) -> Any:
        """The symbols for what the layer returns, arranged as it returns them."""
        positions = itertools.count()
        return map_leaves(
            lambda spec: Symbol(spec.shape, spec.dtype, self, next(positions)), self.site.results
        )

    def run(self, values: dict[Symbol, Any]) -> Any:
        """Call the layer with `values` in place of the symbols."""
        note_reachable(*leaves(self.arguments))
        args, kwargs = substitute(self.arguments, values)
        return self.layer(*args, **kwargs)


def symbols_in(tree: Any) -> list[Symbol]:
    """List the symbols inside nested tuples, lists and dicts."""
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Symbol)]


def shapes_of(tree: Any) -> Any:
    """Replace each array or symbol in `tree` with its shape, with `None` for the batch size."""

    def shape_of(x: Any) -> OpenShape:
        shape = tuple(getattr(x, "shape", ()))
        return (None, *shape[1:]) if len(shape) > 1 else shape

    return map_leaves(shape_of, tree)


def substitute(tree: Any, values: dict[Symbol, Any]) -> Any:
    """Replace each symbol in `tree` with its value."""
    return map_leaves(lambda leaf: values[leaf] if isinstance(leaf, Symbol) else leaf, tree)


@contextlib.contextmanager
def on_trial(inputs: Sequence[Symbol] = ()) -> Iterator[None]:
    """Run layers on rows that are no batch of theirs. Stateful ones start afresh, and keep nothing.

    The rows may stand for some symbols, which `trial_inputs` then returns.
    """
    token = _trial.set(inputs)
    try:
        yield
    finally:
        _trial.reset(token)


def declared_batch(symbols: Sequence[Symbol]) -> int | None:
    """Return the `batch_size` of the Inputs that lead to some symbols, if any has one."""
    earlier = (x for call in calls_between(None, symbols) for x in call.sources)
    inputs = (x.call.layer for x in (*symbols, *earlier) if not x.call.sources)
    return next(filter(None, (getattr(layer, "batch_size", None) for layer in inputs)), None)


def trace_open(run: Callable[..., Any], symbols: Sequence[Symbol], trials: int = 1) -> list[Trace]:
    """Trace `run` with made-up lengths on the open axes of `symbols`, others in each trial."""
    run, symbols = strings.as_numbers(run, symbols)
    record = trace_once if rebuilding.current() else trace  # A file opens, whatever its code draws.

    def attempt(factor: float) -> list[Trace]:
        sizes = [(batch, round(n * factor)) for batch, n in _TRIALS[:trials]]
        with deferred.collecting(), on_trial(symbols):  # A layer may update a metric.
            return [record(run, [symbol.spec(*size) for symbol in symbols]) for size in sizes]

    count = max(symbol.shape[1:].count(None) for symbol in symbols)
    largest = max(math.prod(symbol.spec(1, _TRIALS[0][1]).shape) for symbol in symbols)
    if trials == 1 and count > 1 and largest > _LARGE_ROW:  # A model's ending may be run on it.
        with contextlib.suppress(ShapeError):
            return attempt(_SHORTER[0])
    try:
        return attempt(1)
    except NeedsMultiple as error:
        return attempt(error.multiple / _TRIALS[0][1])
    except ShapeError:
        for factor in filter(None, (_LONGER.get(count), *_SHORTER) if count else ()):
            with contextlib.suppress(ShapeError):
                return attempt(factor)
        raise


def _trial_results(inputs: Sequence[Symbol], calls: Sequence[Call]) -> list[Any]:
    """Trace some calls in order, and return the last one's results in each of two trials.

    With each comes the number of axes of each result's mask.
    """

    def run(*arrays: Any) -> Any:
        values = dict(zip(inputs, arrays, strict=True))
        for symbol, x in values.items():
            if symbol.mask_ndim:
                attached.attach(x, array_namespace(x).ones(x.shape[: symbol.mask_ndim]))
        for call in calls[:-1]:
            values.update(zip(leaves(call.result), leaves(call.run(values)), strict=True))
        result = calls[-1].run(values)
        return result, [getattr(attached.mask_of(y), "ndim", 0) for y in leaves(result)]

    return [traced.result for traced in trace_open(run, inputs, trials=2)]


def connect(layer: Layer, arguments: Any) -> Call:
    """Record a call on symbols, finding the result's shapes by tracing."""
    # The caller's lists may change, so they are copied.
    call = Call(layer, CallSite(map_leaves(lambda leaf: leaf, arguments)))
    try:
        first, second = _trial_results(call.sources, [call])
    except ShapeError as error:
        # Open lengths may be related, as after a transpose or a reshape that takes in the batch.
        # They agree if all is traced from the Inputs.
        earlier = calls_between(None, call.sources)
        if not earlier:
            raise
        inputs = [x for each in (*earlier, call) for x in each.sources if not x.call.sources]
        if allowance := rebuilding.current():
            allowance.spend(len(earlier))
        try:
            first, second = _trial_results(list(dict.fromkeys(inputs)), [*earlier, call])
        except ShapeError:
            raise error from None
    (first, call.site.mask_ndims), others = first, iter(leaves(second[0]))

    def opened(spec: Any) -> Spec:
        if not isinstance(spec, Spec):
            raise TypeError(f"The `call` of {layer!r} must return arrays, not {spec!r}.")
        lengths = zip(spec.shape, next(others).shape, strict=True)
        shape: OpenShape = tuple(n if n == m else None for n, m in lengths)
        return Spec(shape, spec.dtype)

    call.site.results = map_leaves(opened, first)
    return call


def calls_between(inputs: Iterable[Symbol] | None, outputs: Iterable[Symbol]) -> list[Call]:
    """List the calls that lead from `inputs`, or else any Input, to `outputs`, oldest first."""
    given, pending = set(inputs or ()), list(outputs)
    found: set[Call] = set()
    while pending:
        symbol = pending.pop()
        if symbol in given or symbol.call in found:
            continue
        if not symbol.call.sources:
            if inputs is None:
                continue
            raise ValueError(
                f"The outputs depend on the Input {symbol.name!r}, which is not among the model's "
                "inputs. Add it to them."
            )
        found.add(symbol.call)
        pending += symbol.call.sources
    return sorted(found, key=lambda call: call.site.serial)
