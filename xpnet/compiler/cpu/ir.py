"""Writing LLVM IR as text, with Python's operators and `for` and `with` statements.

Text is several times faster to build than `llvmlite.ir` objects, and start-up time matters.
Values append their instructions to the function that is being written.

LLVM takes milliseconds for even a small function, so sizes are kept out of the text, and one
function serves many shapes. Loop bounds, limits, tables and whatever goes through `Function.size`
are read from the function's *words* when it starts. Other numbers are literals.
"""

from __future__ import annotations

import contextlib
import functools
import math
import struct
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpnet.compiler.kernels import Buffer, Storage
from xpnet.graph.nodes import DType

BOOL, INT64 = np.dtype("bool"), np.dtype("int64")


@functools.cache
def scalar_type(dtype: DType) -> str:
    """Name a dtype's type in registers. In memory a bool takes a byte."""
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def literal(value: Any, dtype: DType) -> str:
    if dtype.kind == "f":  # Both widths are written as a double's bits.
        return "0x" + struct.pack(">d", float(dtype.type(value))).hex()
    return str(int(value))


class Place(NamedTuple):
    """The address so many bytes into a buffer."""

    buffer: Buffer
    offset: int


@dataclass(slots=True, eq=False)
class Flag:
    """A scalar condition."""

    function: Function
    name: str

    def __and__(self, other: Condition) -> Condition:
        if isinstance(other, bool):
            return other and self
        return Flag(self.function, self.function.value(f"and i1 {self.name}, {other.name}"))

    __rand__ = __and__

    def __invert__(self) -> Flag:
        return Flag(self.function, self.function.value(f"xor i1 {self.name}, true"))


@dataclass(slots=True, eq=False)
class Index:
    """A 64-bit integer known only at run time. Division is for non-negative numbers."""

    function: Function
    name: str

    def __str__(self) -> str:
        return self.name

    def apply(self, opcode: str, other: Int) -> Index:
        return Index(self.function, self.function.value(f"{opcode} i64 {self}, {other}"))

    def _compare(self, predicate: str, other: Int) -> Flag:
        limit = self.function.limit(other)
        return Flag(self.function, self.function.value(f"icmp {predicate} i64 {self}, {limit}"))

    def within(self, start: Int, stop: Int) -> Flag:
        """Test a range with one comparison, and so with one branch to predict."""
        return Flag(self.function, self.apply("sub", start).apply("icmp ult", stop - start).name)

    def __add__(self, other: Int) -> Index:
        return self if other == 0 else self.apply("add nsw", other)

    def __sub__(self, other: Int) -> Index:
        return self if other == 0 else self.apply("sub nsw", other)

    def __rsub__(self, other: int) -> Index:
        return Index(self.function, str(self.function.limit(other))) - self

    def __mul__(self, other: Int) -> Int:
        return 0 if other == 0 else self if other == 1 else self.apply("mul nsw", other)

    def __floordiv__(self, other: Int) -> Index:
        return self if other == 1 else self.apply("udiv", other)

    def __mod__(self, other: Int) -> Int:
        return 0 if other == 1 else self.apply("urem", other)

    def __lt__(self, other: Int) -> Flag:
        return self._compare("slt", other)

    def __le__(self, other: Int) -> Flag:
        return self._compare("sle", other)

    def __gt__(self, other: Int) -> Flag:
        return self._compare("sgt", other)

    def __ge__(self, other: Int) -> Flag:
        return self._compare("sge", other)

    __radd__, __rmul__ = __add__, __mul__


Int: TypeAlias = int | Index
Condition: TypeAlias = bool | Flag


@dataclass(slots=True, eq=False)
class Pointer:
    """An address. Adding to it counts in elements."""

    function: Function
    name: str
    dtype: DType

    def __add__(self, offset: Int) -> Pointer:
        if offset == 0:
            return self
        text = f"getelementptr i{8 * self.dtype.itemsize}, ptr {self.name}, i64 {offset}"
        return Pointer(self.function, self.function.value(text), self.dtype)

    def index(self) -> Index:
        """Load the signed integer here."""
        kind = scalar_type(self.dtype)
        name = self.function.value(f"load {kind}, ptr {self.name}, align 1")
        return Index(
            self.function,
            name if kind == "i64" else self.function.value(f"sext {kind} {name} to i64"),
        )

    def put(self, number: Int) -> None:
        """Store an integer here, among int64s."""
        self.function.statement(f"store i64 {number}, ptr {self.name}")

    def unless(self, wanted: Condition, other: Pointer) -> Pointer:
        """Return this address if `wanted` holds, and otherwise the other."""
        if isinstance(wanted, bool):
            return self if wanted else other
        text = f"select i1 {wanted.name}, ptr {self.name}, ptr {other.name}"
        return Pointer(self.function, self.function.value(text), self.dtype)

    def prefetch(self) -> None:
        """Ask for this address to be brought into the second-level cache. Any address is safe."""
        self.function.call(
            "void", "llvm.prefetch.p0", f"ptr {self.name}", "i32 0", "i32 2", "i32 1"
        )


class Function:
    """The body of a function, built in order. Its first parameter points to its `words`."""

    def __init__(self, *parameters: str) -> None:
        self.parameters = ("ptr noalias %words", *parameters)
        self.words: list[int | Place | Function] = []  # A function stands for its address.
        self.declarations: dict[str, None] = {}  # Module-level lines that the body needs.
        self._known: dict[Hashable, str] = {}  # Names: an Index would refer back to the function.
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._names = 0

    def text(self) -> str:
        """Return everything that follows the function's name in its definition."""
        body = "\n".join([*self._entry, *self._lines])
        return f"({', '.join(self.parameters)}) #0 {{\n{body}\nret void\n}}"

    def fresh(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def statement(self, text: str) -> None:
        self._lines.append(text)

    def value(self, instruction: str, *, at_entry: bool = False) -> str:
        self._names += 1
        name = f"%v{self._names}"
        (self._entry if at_entry else self._lines).append(f"{name} = {instruction}")
        return name

    def add_word(self, content: int | Place | Function) -> str:
        """Add a word, and return its address."""
        self.words.append(content)
        text = f"getelementptr i64, ptr %words, i64 {len(self.words) - 1}"
        return self.value(text, at_entry=True)

    def word(self, content: int | Place | Function, kind: str, key: Hashable = None) -> str:
        """Add a word, and return its value. Words of equal `key` are one.

        Equal contents are not reason enough: sizes that are equal by chance would change the text.
        """
        if key in self._known:
            return self._known[key]
        name = self.value(f"load {kind}, ptr {self.add_word(content)}", at_entry=True)
        if key is not None:
            self._known[key] = name
        return name

    def size(self, number: int, key: Hashable = None) -> Index:
        """Keep a number out of the text."""
        return Index(self, self.word(number, "i64", key))

    def limit(self, number: Int) -> Int:
        """Keep a bound out of the text, unless it is 0."""
        return self.size(number) if isinstance(number, int) and number else number

    def pointer(self, buffer: Buffer, offset: int = 0) -> Pointer:
        """Point to an element of a buffer."""
        place = Place(buffer, offset * buffer.dtype.itemsize)
        return Pointer(self, self.word(place, "ptr", place), buffer.dtype)

    def call(self, result: str, name: str, *arguments: str) -> str:
        """Call an intrinsic or a C function. Each argument is "type value"."""
        types = ", ".join(a[: a.index(">") + 1] if a[0] == "<" else a.split()[0] for a in arguments)
        self.declarations[f"declare {result} @{name}({types})"] = None
        text = f"call {result} @{name}({', '.join(arguments)})"
        if result == "void":
            self.statement(text)
            return ""
        return self.value(text)

    def slot(self, kind: str) -> str:
        """Make a local variable, which LLVM will keep in a register."""
        return self.value(f"alloca {kind}", at_entry=True)

    def minimum(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        a, b = self.limit(a), self.limit(b)
        return Index(self, self.call("i64", "llvm.smin.i64", f"i64 {a}", f"i64 {b}"))

    def maximum(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return max(a, b)
        a, b = self.limit(a), self.limit(b)
        return Index(self, self.call("i64", "llvm.smax.i64", f"i64 {a}", f"i64 {b}"))

    def equal(self, a: Int, b: Int) -> Condition:
        if isinstance(a, int) and isinstance(b, int):
            return a == b
        return Flag(self, self.value(f"icmp eq i64 {a}, {b}"))

    @contextlib.contextmanager
    def when(self, condition: Condition) -> Iterator[None]:
        """Run the block only if `condition` holds."""
        if condition is True:
            yield
            return
        then, end = self.fresh(), self.fresh()
        flag = "false" if condition is False else condition.name
        self.statement(f"br i1 {flag}, label %{then}, label %{end}\n{then}:")
        yield
        self.statement(f"br label %{end}\n{end}:")

    def loop(
        self, start: Int, stop: Int, step: Int = 1, unroll: int = 1, literal: bool = False
    ) -> Iterator[Int]:
        """Make the body of a `for` statement run for each value of `range(start, stop, step)`.

        A loop of known length up to `unroll` is written out; any other body is written once.
        A `literal` stop saves a register, and is for numbers such as channels that seldom change.
        """
        if (
            isinstance(start, int)
            and isinstance(stop, int)
            and isinstance(step, int)
            and len(range(start, stop, step)) <= unroll
        ):
            yield from range(start, stop, step)
            return
        before, body, latch, end, following = (self.fresh() for _ in range(5))
        start, stop = self.limit(start), stop if literal else self.limit(stop)
        # Even a loop that always runs has this test. Without it LLVM hoists the constants of a
        # kernel's body above the tiles, and spills their totals.
        runs = self.value(f"icmp slt i64 {start}, {stop}")
        self.statement(
            f"br i1 {runs}, label %{before}, label %{end}\n{before}:\nbr label %{body}\n{body}:"
        )
        counter = Index(self, self.value(f"phi i64 [{start}, %{before}], [%{following}, %{latch}]"))
        yield counter
        self.statement(f"br label %{latch}\n{latch}:\n%{following} = add nsw i64 {counter}, {step}")
        again = self.value(f"icmp slt i64 %{following}, {stop}")
        self.statement(f"br i1 {again}, label %{body}, label %{end}\n{end}:")

    def piece(self, start: Int, size: int, total: int) -> Iterator[int]:
        """Write a `for` body for each length of the piece at `start` of `total` cut by `size`."""
        lengths = [n for n in (size if total >= size else 0, total % size) if n]
        for length in lengths:
            if isinstance(start, int):
                if length == min(size, total - start):
                    yield length
                continue
            whole = total - total % size
            with self.when(
                len(lengths) == 1 or (start < whole if length == size else start >= whole)
            ):
                yield length

    def case(self, number: Int, count: int) -> Iterator[int]:
        """Specialise a `for` body to the value of `number`, which is below `count`."""
        for option in range(count):
            if (chosen := self.equal(number, option)) is not False:
                with self.when(chosen):
                    yield option

    def look_up(self, table: Sequence[Sequence[int]], row: Int) -> list[Int]:
        """Return a row of a constant table."""
        if isinstance(row, int):
            return list(table[row])
        entries, columns = np.array(table, INT64), len(table[0])
        start = self.pointer(Buffer(entries.size, INT64, Storage.CONSTANT, entries)) + row * columns
        return [(start + column).index() for column in range(columns)]


def divided(number: Int, divisor: int, bound: int) -> tuple[Int, Int]:
    """Return the quotient and the remainder of a number below `bound`. The divisor is a size."""
    if isinstance(number, int):
        return divmod(number, divisor)
    size = number.function.size(divisor)
    if bound * divisor < 2**32:  # Multiplying by the reciprocal is then exact.
        quotient = number.apply("mul", number.function.size(2**32 // divisor + 1)).apply("lshr", 32)
    else:
        quotient = number // size
    return quotient, number - quotient * size


def unravel(flat: Int, shape: Sequence[int]) -> list[Int]:
    """Turn a row-major position, which lies inside `shape`, into an index."""
    index: list[Int] = [0] * len(shape)
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    for axis in axes[:0:-1]:
        flat, index[axis] = divided(flat, shape[axis], math.prod(shape))
    if axes:
        index[axes[0]] = flat
    return index


def dot(index: Sequence[Int], strides: Sequence[Int]) -> Int:
    """Turn the leading part of an index into an offset."""
    total: Int = 0
    for position, stride in zip(index, strides, strict=False):
        total = total + position * stride
    return total
