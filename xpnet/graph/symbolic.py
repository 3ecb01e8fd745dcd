"""Python numbers that may change from call to call without a new trace.

A step counter or a number of rows enters a trace as a `SymbolicNumber`. Python's arithmetic on it
is written to a `Tape`, which is replayed on the host for each call, so it means exactly what it
means in Python. Where a result meets an array, it becomes one more input of the graph. Where
Python needs the value itself, as for `if` or `range`, the tape notes the answer, and the trace
serves only those calls that give the same one.
"""

from __future__ import annotations

import contextvars
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnet.graph.nodes import DType, Node

has_stand_ins = contextvars.ContextVar("stand-ins", default=False)
_ANY = object()
_SYMBOLIC = (int, float, np.float64)


class NeedsConcrete(BaseException):
    """The function must be traced with plain numbers. No `except Exception` may swallow this."""


class NeedsStandIns(NeedsConcrete):
    """`len` or a function of `math` wants a plain number. With `stand_ins`, it might not."""


class Slot(NamedTuple):
    """The place of a value among those that a tape computes."""

    place: int


class _Step(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[Any, ...]
    kind: type
    expected: Any


class Tape:
    """The arithmetic that a trace did on the numbers that it was given."""

    def __init__(self, given: Sequence[int], fixes_text: bool = True) -> None:
        self.values: list[Any] = list(given)
        self.fixes_text = fixes_text
        """Whether printing a number counts as needing its value."""
        self.inputs: dict[tuple[Slot, DType], Node] = {}
        """The results that the graph takes, after its other inputs."""
        self.is_open = True
        self._steps: list[_Step] = []
        self._known: dict[Hashable, Slot] = {}

    def record(self, function: Callable[..., Any], operands: Sequence[Any], fixed: bool) -> Slot:
        """Compute a value. If it is `fixed`, or no number, each replay must give it again."""
        key = function, fixed, *((type(each), each) for each in operands)
        if key not in self._known:
            value = function(*(self.values[x.place] if type(x) is Slot else x for x in operands))
            expected = _ANY if type(value) in _SYMBOLIC and not fixed else value
            self._steps.append(_Step(function, tuple(operands), type(value), expected))
            self._known[key] = Slot(len(self.values))
            self.values.append(value)
        return self._known[key]

    def deciding(self) -> set[int]:
        """Return the places of the values that decide which calls the trace serves."""
        found: set[int] = set()
        for place, step in zip(itertools.count(len(self.values) - 1, -1), reversed(self._steps)):
            if step.expected is not _ANY or place in found:
                found.update(x.place for x in step.operands if type(x) is Slot)
        return found

    def value_of(self, leaf: Any, values: Sequence[Any]) -> Any:
        """Return what one of this tape's numbers is in a replay, and anything else as it is."""
        own = type(leaf) is SymbolicNumber and leaf.tape is self
        return values[leaf.slot.place] if own else leaf

    def replay(self, given: Sequence[int]) -> tuple[list[Any], list[Any]] | None:
        """Return every value and the graph's inputs, or `None` if these need another trace."""
        values: list[Any] = list(given)
        try:
            for function, operands, kind, expected in self._steps:
                value = function(*[values[x.place] if type(x) is Slot else x for x in operands])
                if type(value) is not kind or (expected is not _ANY and value != expected):
                    return None
                values.append(value)
            return values, [_scalar(values[slot.place], dtype) for slot, dtype in self.inputs]
        except (ArithmeticError, ValueError):  # The new trace raises it, from the user's line.
            return None


def _scalar(value: float, dtype: DType) -> Any:
    if -1e38 < value < 1e38:
        return np.array(value, dtype)
    with np.errstate(over="ignore"):
        return np.array(value, dtype)


def _same(value: Any) -> Any:
    return value


def _unary(function: Any) -> Callable[..., Any]:
    return lambda self, *options: self.apply(function, self, *options)


def _binary(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def forward(self: SymbolicNumber, other: Any) -> Any:
        return (
            self.apply(function, self, other) if _is_scalar(other) else self.defer(function, other)
        )

    def reflected(self: SymbolicNumber, other: Any) -> Any:
        return (
            self.apply(function, other, self)
            if _is_scalar(other)
            else self.defer(function, other, True)
        )

    return forward, reflected


def _concrete(function: Any) -> Callable[..., Any]:
    return lambda self, *options, **named: function(self.fixed(), *options, **named)


def _text(function: Any) -> Callable[..., str]:
    def text(self: SymbolicNumber, *options: Any) -> Any:
        return function(self.fixed() if self.tape.fixes_text else self.example, *options)

    return text


def _is_scalar(value: object) -> bool:
    return isinstance(value, int | float | np.number)


class SymbolicNumber:
    """Stands for an int or a float, also to `isinstance`. After its trace it is just that value.

    `rows` is `None` unless the number comes from a padded batch's number of rows. It is then `k`
    for `k` times that number, which can be the length of an axis, and 0 for anything else.
    """

    __slots__ = ("rows", "slot", "tape")

    def __init__(self, tape: Tape, slot: Slot, rows: int | None = None) -> None:
        self.tape, self.slot, self.rows = tape, slot, rows

    @property
    def example(self) -> Any:
        """The value in the call that is being traced. Nothing may depend on it."""
        return self.tape.values[self.slot.place]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.example)

    def fixed(self) -> Any:
        """Return the value, and keep the trace for calls that have the same."""
        if self.tape.is_open:
            if self.rows is not None:
                raise NeedsConcrete
            self.tape.record(_same, [self.slot], fixed=True)
        return self.example

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Compute with scalars, of which this is one."""
        tape = self.tape
        operands = tuple(x if _is_on(x, tape) else plain(x) for x in operands)
        if not (symbols := [x for x in operands if type(x) is SymbolicNumber]):
            return function(*operands)
        if (known := _of_lengths(function, operands)) is not None:
            return known
        slot = tape.record(function, [x.slot if _is_on(x, tape) else x for x in operands], False)
        value, counted = tape.values[slot.place], any(x.rows is not None for x in symbols)
        if type(value) in _SYMBOLIC:
            return SymbolicNumber(tape, slot, _multiple(function, operands) if counted else None)
        if counted and not isinstance(value, bool | np.bool_):
            raise NeedsConcrete
        equal = function in (operator.eq, operator.ne) and value == (function is operator.eq)
        if equal and any(x.rows for x in symbols):  # Two axes would be taken for equally long.
            raise NeedsConcrete
        return value

    def defer(
        self, function: Callable[[Any, Any], Any], other: Any, reflected: bool = False
    ) -> Any:
        """Leave an operation to a traced array or a Variable. Anything else gets the value."""
        if other is None or getattr(type(other), "__module__", "").startswith("xpnet."):
            return NotImplemented
        if function in (operator.eq, operator.ne) and isinstance(other, str | tuple | list | slice):
            return NotImplemented
        return function(other, self.fixed()) if reflected else function(self.fixed(), other)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__" and not options and all(map(_is_scalar, operands)):
            return self.apply(ufunc, *operands)
        return getattr(ufunc, method)(*map(plain, operands), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.example, name):
            raise AttributeError(
                f"{type(self.example).__name__!r} object has no attribute {name!r}"
            )
        return getattr(self.fixed(), name)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self.example), (self.fixed(),)

    def __float__(self) -> float:
        if self.tape.is_open and not has_stand_ins.get():
            raise NeedsStandIns
        return float(self.fixed())

    __index__, __int__ = map(_concrete, (operator.index, int))
    __hash__, __array__ = map(_concrete, (hash, np.asarray))
    __str__, __repr__, __format__ = map(_text, (str, repr, format))
    __bool__, __round__, __abs__ = map(_unary, (bool, round, abs))
    __neg__, __pos__, __invert__ = map(_unary, (operator.neg, operator.pos, operator.invert))
    __floor__, __ceil__, __trunc__ = map(_unary, (math.floor, math.ceil, math.trunc))
    __eq__, __ne__ = _binary(operator.eq)[0], _binary(operator.ne)[0]
    __lt__, __le__ = _binary(operator.lt)[0], _binary(operator.le)[0]
    __gt__, __ge__ = _binary(operator.gt)[0], _binary(operator.ge)[0]
    __add__, __radd__ = _binary(operator.add)
    __sub__, __rsub__ = _binary(operator.sub)
    __mul__, __rmul__ = _binary(operator.mul)
    __truediv__, __rtruediv__ = _binary(operator.truediv)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv)
    __mod__, __rmod__ = _binary(operator.mod)
    __pow__, __rpow__ = _binary(operator.pow)
    __and__, __rand__ = _binary(operator.and_)
    __or__, __ror__ = _binary(operator.or_)
    __xor__, __rxor__ = _binary(operator.xor)
    __lshift__, __rlshift__ = _binary(operator.lshift)
    __rshift__, __rrshift__ = _binary(operator.rshift)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self


def _is_on(value: object, tape: Tape) -> bool:
    return type(value) is SymbolicNumber and value.tape is tape and tape.is_open


def plain(value: Any) -> Any:
    """Return a symbolic number's value, which fixes it, and anything else as it is."""
    return value.fixed() if type(value) is SymbolicNumber else value


def rows_in(length: object) -> int:
    """Return `k` for a length that is `k` times a padded batch's rows, and 0 for any other."""
    return (type(length) is SymbolicNumber and length.tape.is_open and length.rows) or 0


def as_length(length: Any) -> int:
    """Return the length of an axis, which stays symbolic if it counts a padded batch's rows."""
    return length if rows_in(length) else operator.index(length)


def _of_lengths(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Return a result that is the same for any number of rows, if this is one."""
    if len(operands) != 2 or not (a := rows_in(operands[0])) or not (b := rows_in(operands[1])):
        return None
    if function in (operator.floordiv, operator.mod):
        return None if a % b else function(a, b)
    return function(a, b) if function in (operator.eq, operator.ne) else None


def _multiple(function: Callable[..., Any], operands: Sequence[Any]) -> int:
    """Say how many times the rows a result is, or 0."""
    if function is operator.mul:
        factors = [rows_in(x) or (type(x) is int and max(x, 0)) for x in operands]
        return math.prod(factors) if int in map(type, operands) else 0
    if function is operator.floordiv and type(by := operands[1]) is int and by > 0:
        return 0 if (whole := rows_in(operands[0])) % by else whole // by
    return 0
