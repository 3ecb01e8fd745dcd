"""Variables: the state that outlives a step."""

import contextlib
import importlib
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn, SupportsIndex

import numpy as np

from xpnet._base.pickling import reduce_once
from xpnet.backends import Array, BackendLike, backend_of, dtype_of, get_backend, is_array, to_numpy
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.creation import asarray, checked_dtype
from xpnet.graph.nodes import DType
from xpnet.graph.primitives import Primitive, Shape
from xpnet.graph.tracer import Tracer, array_namespace, emit, node_of


def value_of(x: Any) -> Any:
    """Return a Variable's value, and anything else as it is."""
    return x.value if isinstance(x, Variable) else x


def _method(function: Callable[..., Array], reflected: bool = False) -> Callable[..., Array]:
    def method(self: "Variable", *others: Any) -> Array:
        if any(hasattr(type(other), "__xpnet_wire__") for other in others):
            return NotImplemented  # A symbol must get the Variable, not today's value.
        with self.backend.scope():
            operands = [self.value, *map(self._beside, others)]
            return function(*(reversed(operands) if reflected else operands))

    return method


def _operator(function: Callable[[Any, Any], Array]) -> tuple[Callable[..., Array], ...]:
    return _method(function), _method(function, reflected=True)


def _equality(function: Callable[[Any, Any], Array]) -> Callable[..., Any]:
    """Compare with numbers and arrays by value. Lists of Variables are searched by identity."""
    by_value = _method(function)
    return lambda self, other: (
        by_value(self, other)
        if isinstance(other, int | float) or is_array(other)
        else NotImplemented
    )


def _first_value(initial: Any, shape: Sequence[int] | None) -> Any:
    if isinstance(initial, str):  # The initializers are built on this module.
        initial = importlib.import_module("xpnet.initializers").get(initial)
    if not callable(initial):
        return value_of(initial)
    if shape is None:
        raise TypeError(f"A Variable made by the initializer {initial!r} needs shape=, too.")
    return to_numpy(initial(tuple(shape))).astype(np.float32)


class Variable(recording.Watched):
    """An array that can be assigned to: a weight, a running statistic or a counter.

    It is known by identity and keeps its shape and dtype for life. Operators, indexing and the
    functions of `xpnet.ops` act on its `value`, but `==` between two Variables tells whether they
    are one.

    Args:
        initial: The first value: an array of any library, a list or a number. With `shape`, it may
            be an initializer or the name of one.
        shape: The shape for an initializer to fill.
        dtype: By default that of `initial`. Lists and Python numbers become float32.
        trainable: Whether `fit` changes it by its gradient, if a layer holds it.
        name: What errors and saved files call it.
        backend: Where it lives. By default that is where `initial` is.
        initializer: Keras's name for `initial`.

    Examples:
        >>> total = xpnet.Variable([1.0, 2.0])
        >>> total.assign_add(2 * total).tolist()
        [3.0, 6.0]
    """

    constraint: Callable[[Array], Array] | None = None
    """What an optimizer passes the value through after each update."""

    __array_priority__ = 1000  # NumPy's operators defer to ours.
    __add__, __radd__ = _operator(operator.add)
    __sub__, __rsub__ = _operator(operator.sub)
    __mul__, __rmul__ = _operator(operator.mul)
    __truediv__, __rtruediv__ = _operator(operator.truediv)
    __pow__, __rpow__ = _operator(operator.pow)
    __matmul__, __rmatmul__ = _operator(operator.matmul)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv)
    __mod__, __rmod__ = _operator(operator.mod)
    __and__, __rand__ = _operator(operator.and_)
    __or__, __ror__ = _operator(operator.or_)
    __xor__, __rxor__ = _operator(operator.xor)
    __lt__, __le__ = _method(operator.lt), _method(operator.le)
    __gt__, __ge__ = _method(operator.gt), _method(operator.ge)
    __eq__, __ne__ = _equality(operator.eq), _equality(operator.ne)
    __hash__ = object.__hash__
    __neg__, __pos__ = _method(operator.neg), _method(operator.pos)
    __abs__, __invert__ = _method(operator.abs), _method(operator.invert)
    __float__, __int__ = _method(float), _method(int)
    __getitem__ = _method(operator.getitem)

    def __init__(
        self,
        initial: Any = None,
        shape: Sequence[int] | None = None,
        dtype: Any = None,
        trainable: bool = True,
        *,
        name: str | None = None,
        backend: BackendLike = None,
        initializer: Any = None,
    ) -> None:
        if (initial is None) == (initializer is None):
            raise TypeError("A Variable needs one first value, as in Variable([1.0, 2.0]).")
        initial = _first_value(initializer if initial is None else initial, shape)
        self.name = name or "variable"
        self.trainable = trainable
        if dtype is None:
            dtype = dtype_of(initial) if is_array(initial) else "float32"
        self.dtype: DType = checked_dtype(dtype)
        self.backend = backend_of(initial) if backend is None else get_backend(backend)
        # Engines write here in place, so only they may hold on to it.
        self.storage = self.backend.allocate(initial, self.dtype)
        self.shape: Shape = tuple(self.storage.shape)
        if shape is not None and tuple(shape) != self.shape:
            raise ShapeError(f"The first value of {self!r} does not have shape={tuple(shape)}.")
        self.moves = 0  # Engines may keep the storage's address for as long as this stays.
        self.version = [0]  # See `Versions`.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"storage": to_numpy(self.storage)}  # The reader may have no GPU.

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A copy needs storage of its own, aligned as engines expect.
        storage = state["backend"].allocate(state["storage"], state["dtype"])
        self.__dict__.update(state, storage=storage, version=[0])

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return reduce_once(self)

    def __repr__(self) -> str:
        return f"<Variable {self.name!r} {self.dtype}{list(self.shape)} on {self.backend.name}>"

    def __bool__(self) -> bool:
        # One with axes counts as present, as in `if self.bias:`.
        return bool(self.shape) or bool(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.numpy(), spec) if spec else repr(self)

    def _in_place(self, other: Any) -> NoReturn:
        # Python would otherwise bind the name to a plain array, and the Variable would not change.
        raise TypeError(f"Change {self!r} with .assign or .assign_add, not with += or the like.")

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = __imatmul__ = _in_place
    __ifloordiv__ = __imod__ = __iand__ = __ior__ = __ixor__ = _in_place

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def path(self) -> str:
        """Its `name`, which for a weight begins with the layer's."""
        return self.name

    @property
    def value(self) -> Array:
        """The current value: a tracer while tracing, and otherwise a copy."""
        state = recording.current()
        if state is None:
            return self.backend.allocate(self.storage, self.dtype)
        if self not in state.reads:
            self.moves  # noqa: B018 - Moving a Variable makes the traces that read it stale.
            state.reads[self] = emit(Primitive.READ, (), self.shape, self.dtype, self).node
        return Tracer(state.values.get(self, state.reads[self]), state)

    def assign(self, value: Any) -> None:
        """Replace the value.

        Args:
            value: An array of the same shape. It is cast to this Variable's dtype.
        """
        state, value = recording.current(), value_of(value)
        if state is None:
            if (log := recording.undo_log.get()) is not None and self not in log:
                log[self] = self.value
            self.store(self._fitting(self.backend.allocate(value, self.dtype)))
        else:
            self.value  # noqa: B018 - As above.
            state.values[self] = node_of(self._fitting(asarray(value, dtype=self.dtype)))

    def assign_add(self, value: Any) -> Array:
        """Add to the value, and return the sum.

        Args:
            value: A number, or an array that broadcasts to this Variable's shape.
        """
        self.assign(self + value)
        return self.value

    def assign_sub(self, value: Any) -> Array:
        """Subtract from the value, and return what is left.

        Args:
            value: A number, or an array that broadcasts to this Variable's shape.
        """
        self.assign(self - value)
        return self.value

    def store(self, array: Array) -> None:
        """Replace the value without any check, as the interpreter does.

        Args:
            array: An array with the right backend, shape and dtype, which nothing else uses.
        """
        try:
            self.__dict__["storage"] = self.backend.overwrite(self.storage, array)
        finally:  # Ctrl-C is noticed just after a long copy.
            self.version[0] += 1

    def numpy(self) -> np.ndarray[Any, Any]:
        """Return a copy of the value on the host."""
        return to_numpy(self.value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(self.numpy(), dtype=dtype)

    def move(self, backend: BackendLike) -> None:
        """Move the value to another backend.

        Args:
            backend: A name such as "cupy", or what `xpnet.get_backend` returned.
        """
        target = get_backend(backend)
        if target != self.backend:
            self.storage = target.allocate(self.storage, self.dtype)
            self.backend = target
            self.moves += 1

    def _beside(self, other: Any) -> Any:
        """Return an operand in a form that this Variable's library takes."""
        other = value_of(other)
        if recording.current() is not None:
            return other
        if isinstance(other, list):
            other = np.asarray(other)
            other = other.astype(np.float32) if other.dtype.kind == "f" else other
        return self.backend.asarray(other) if isinstance(other, np.ndarray) else other

    def _fitting(self, array: Array) -> Array:
        if tuple(array.shape) != self.shape:
            raise ShapeError(
                f"Variable {self.name!r} has shape {self.shape} and cannot take a value of shape "
                f"{tuple(array.shape)}. Reshape the value, or make a new Variable."
            )
        return array


class Versions:
    """The version numbers of some Variables, which tell whether any of them has been written.

    Each number lives in a list of its own, so that one comparison of lists checks them all.
    """

    _latest_snapshot = [object()]  # noqa: RUF012 - Stands for the latest, of any Variables.

    def __init__(self, variables: Iterable[Variable]) -> None:
        self.current = [variable.version for variable in variables]
        self._advanced_for: object = None

    def snapshot(self) -> list[list[int]]:
        """Return a copy, which equals `current` until the next write."""
        copy = list(map(list.copy, self.current))
        self._latest_snapshot[0] = object()
        return copy

    def advance(self) -> None:
        """Count a write of each Variable, by code that works on their memory directly."""
        # Until there is a new snapshot, all differ already. That spares a loop of small steps.
        if self._advanced_for is not (latest := self._latest_snapshot[0]):
            for version in self.current:
                version[0] += 1
            self._advanced_for = latest


@contextlib.contextmanager
def assignments_undone() -> Iterator[None]:
    """Run a block on real arrays, and undo its assignments, except those that build a layer."""
    log: dict[Variable, Array] = {}
    token = recording.undo_log.set(log)
    try:
        yield
    finally:
        recording.undo_log.reset(token)
        for variable, value in log.items():
            variable.assign(value)


def assign_only_if(condition: Array) -> None:
    """Make the assignments that have been traced so far take effect only if `condition` holds."""
    state = recording.current()
    assert state is not None
    for variable in state.values:
        old = Tracer(state.reads[variable], state)
        variable.assign(array_namespace().where(condition, variable.value, old))
