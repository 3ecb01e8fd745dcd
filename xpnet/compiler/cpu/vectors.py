"""Vector values, and moving them to and from memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xpnet.compiler.cpu.ir import BOOL, INT64, Flag, Function, Int, Pointer, literal, scalar_type
from xpnet.graph.nodes import DType

BYTE, INT32 = np.dtype("uint8"), np.dtype("int32")


class Lanes(NamedTuple):
    """A vector of `width` lanes, of which the first `used` touch memory.

    `flags` names a vector that says the same at run time. The code then holds no trace of `used`.
    """

    width: int
    used: int
    flags: str = ""

    @property
    def single(self) -> bool:
        return self.used == 1 and not self.flags

    def mask(self) -> str:
        if self.flags:
            return f"<{self.width} x i1> {self.flags}"
        return _listed("i1", (int(lane < self.used) for lane in range(self.width)))


def _listed(kind: str, values: Iterable[object]) -> str:
    items = [f"{kind} {value}" for value in values]
    return f"<{len(items)} x {kind}> <{', '.join(items)}>"


@dataclass(slots=True, eq=False)
class Vector:
    """A vector register. Python numbers mix with it; `str` gives "type value"."""

    function: Function
    name: str
    dtype: DType
    width: int

    @classmethod
    def constant(cls, function: Function, value: Any, dtype: DType, width: int) -> Vector:
        return cls(function, f"splat ({scalar_type(dtype)} {literal(value, dtype)})", dtype, width)

    @classmethod
    def splat(cls, function: Function, scalar: object, dtype: DType, width: int) -> Vector:
        element = scalar_type(dtype)
        kind = f"<{width} x {element}>"
        first = function.value(f"insertelement {kind} poison, {element} {scalar}, i32 0")
        every = f"shufflevector {kind} {first}, {kind} poison, <{width} x i32> zeroinitializer"
        return cls(function, function.value(every), dtype, width)

    @classmethod
    def ramp(cls, function: Function, start: Int, step: int, dtype: DType, width: int) -> Vector:
        steps = _listed("i64", (lane * step for lane in range(width))).partition("> ")[2]
        return (cls.splat(function, start, INT64, width) + cls(function, steps, INT64, width)).cast(
            dtype
        )

    def __str__(self) -> str:
        return f"<{self.width} x {scalar_type(self.dtype)}> {self.name}"

    @property
    def type(self) -> str:
        return f"<{self.width} x {scalar_type(self.dtype)}>"

    @property
    def suffix(self) -> str:
        """How intrinsics' names spell this type."""
        return f"v{self.width}{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"

    def like(self, instruction: str, dtype: DType | None = None) -> Vector:
        name = self.function.value(instruction)
        return Vector(self.function, name, self.dtype if dtype is None else dtype, self.width)

    def lift(self, other: Vector | float) -> Vector:
        if isinstance(other, Vector):
            return other
        return Vector.constant(self.function, other, self.dtype, self.width)

    def by_kind(self, floats: str, signed: str, unsigned: str | None = None) -> str:
        return {"f": floats, "i": signed}.get(self.dtype.kind, unsigned or signed)

    def apply(self, opcode: str, other: Vector | float, dtype: DType | None = None) -> Vector:
        return self.like(f"{opcode} {self}, {self.lift(other).name}", dtype)

    def intrinsic(self, name: str, *others: Vector | float) -> Vector:
        arguments = (str(self.lift(each)) for each in (self, *others))
        result = self.function.call(self.type, f"llvm.{name}.{self.suffix}", *arguments)
        return Vector(self.function, result, self.dtype, self.width)

    def select(self, chosen: Vector, otherwise: Vector | float) -> Vector:
        return chosen.like(f"select {self}, {chosen}, {chosen.lift(otherwise)}")

    def shuffle(self, lanes: Iterable[int], other: Vector | None = None) -> Vector:
        order = list(lanes)
        second = other or f"{self.type} poison"
        name = self.function.value(f"shufflevector {self}, {second}, {_listed('i32', order)}")
        return Vector(self.function, name, self.dtype, len(order))

    def convert(self, opcode: str, dtype: DType) -> Vector:
        return self.like(f"{opcode} {self} to <{self.width} x {scalar_type(dtype)}>", dtype)

    def cast(self, dtype: DType) -> Vector:
        """Convert as NumPy does, except that floats too large for an integer saturate."""
        if dtype is self.dtype:
            return self
        old, grows = self.dtype, dtype.itemsize > self.dtype.itemsize
        result = Vector(self.function, self.name, dtype, self.width)
        if result.type == self.type:
            return result
        if dtype == BOOL:
            return self.apply(self.by_kind("fcmp une", "icmp ne"), 0, BOOL)
        if dtype.kind == "f":
            return self.convert(
                self.by_kind("fpext" if grows else "fptrunc", "sitofp", "uitofp"), dtype
            )
        if old.kind == "f":
            name = (
                f"llvm.{result.by_kind('', 'fptosi', 'fptoui')}.sat.{result.suffix}.{self.suffix}"
            )
            return Vector(
                self.function, self.function.call(result.type, name, str(self)), dtype, self.width
            )
        return self.convert(
            self.by_kind("", "sext", "zext") if grows or old == BOOL else "trunc", dtype
        )

    def fold(self, combine: Callable[[Vector, Vector], Vector]) -> Vector:
        """Combine all lanes into one."""
        if (half := self.width // 2) == 0:
            return self
        return combine(self.shuffle(range(half)), self.shuffle(range(half, self.width))).fold(
            combine
        )

    def any(self) -> Flag:
        """Tell whether any lane of booleans is true."""
        bits = self.function.value(f"bitcast {self} to i{self.width}")
        return Flag(self.function, self.function.value(f"icmp ne i{self.width} {bits}, 0"))

    def equals(self, other: Vector | float) -> Vector:
        return self.apply(self.by_kind("fcmp oeq", "icmp eq"), other, BOOL)

    def is_nan(self) -> Vector:
        return self.apply("fcmp uno", 0, BOOL)

    def __add__(self, other: Vector | float) -> Vector:
        return self.apply(self.by_kind("fadd contract", "add"), other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self.apply(self.by_kind("fsub contract", "sub"), other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self.apply(self.by_kind("fmul contract", "mul"), other)

    def __truediv__(self, other: Vector | float) -> Vector:
        return self.apply("fdiv", other)

    def __neg__(self) -> Vector:
        return self.like(f"fneg {self}") if self.dtype.kind == "f" else self.lift(0) - self

    def __and__(self, other: Vector | int) -> Vector:
        return self.apply("and", other)

    def __or__(self, other: Vector | int) -> Vector:
        return self.apply("or", other)

    def __lshift__(self, other: Vector | int) -> Vector:
        return self.apply("shl", other)

    def __rshift__(self, other: Vector | int) -> Vector:
        return self.apply(self.by_kind("", "ashr", "lshr"), other)

    def __lt__(self, other: Vector | float) -> Vector:
        return self.apply(self.by_kind("fcmp olt", "icmp slt", "icmp ult"), other, BOOL)

    def __le__(self, other: Vector | float) -> Vector:
        return self.apply(self.by_kind("fcmp ole", "icmp sle", "icmp ule"), other, BOOL)

    def __gt__(self, other: Vector | float) -> Vector:
        return self.lift(other) < self


class Register:
    """A vector that changes from one pass of a loop to the next."""

    def __init__(self, initial: Vector) -> None:
        self._like, self._type = initial, initial.type
        self._slot = initial.function.slot(self._type)
        self.set(initial)

    def get(self) -> Vector:
        return self._like.like(f"load {self._type}, ptr {self._slot}")

    def set(self, value: Vector) -> None:
        value.function.statement(f"store {self._type} {value.name}, ptr {self._slot}")

    def add_product(self, a: Vector, b: Vector) -> None:
        """Most of a program's text is this, so it is written without making vectors on the way."""
        function, kind = a.function, self._type
        call, declaration = _multiply_add(kind, a.suffix)
        function.declarations[declaration] = None
        old = function.value(f"load {kind}, ptr {self._slot}")
        new = function.value(f"call {call}({kind} {a.name}, {kind} {b.name}, {kind} {old})")
        function.statement(f"store {kind} {new}, ptr {self._slot}")


@functools.cache
def _multiply_add(kind: str, suffix: str) -> tuple[str, str]:
    call = f"{kind} @llvm.fmuladd.{suffix}"
    return call, f"declare {call}({kind}, {kind}, {kind})"


def _addresses(at: Pointer, stride: Int, width: int) -> str:
    function = at.function
    if isinstance(stride, int):
        steps = _listed("i64", (lane * stride for lane in range(width)))
    else:
        numbers = Vector.ramp(function, 0, 1, INT64, width)
        steps = str(numbers * Vector.splat(function, stride, INT64, width))
    name = function.value(f"getelementptr i{8 * at.dtype.itemsize}, ptr {at.name}, {steps}")
    return f"<{width} x ptr> {name}"


def load(at: Pointer, lanes: Lanes, stride: Int = 1) -> Vector:
    """Read `lanes.used` elements that lie `stride` apart, and nothing beyond them."""
    function, dtype = at.function, BYTE if at.dtype.kind == "b" else at.dtype
    if stride == 0 or lanes.single:
        scalar = function.value(f"load {scalar_type(dtype)}, ptr {at.name}, align 1")
        return Vector.splat(function, scalar, dtype, lanes.width).cast(at.dtype)
    zero = Vector(function, "zeroinitializer", dtype, lanes.width)
    if stride == 1 and lanes.used == lanes.width:
        return zero.like(f"load {zero.type}, ptr {at.name}, align 1").cast(at.dtype)
    if stride == 1:
        name, source = f"llvm.masked.load.{zero.suffix}.p0", f"ptr {at.name}"
    else:
        name = f"llvm.masked.gather.{zero.suffix}.v{lanes.width}p0"
        source = _addresses(at, stride, lanes.width)
    loaded = function.call(zero.type, name, source, "i32 1", lanes.mask(), str(zero))
    return Vector(function, loaded, dtype, lanes.width).cast(at.dtype)


def store(value: Vector, at: Pointer, lanes: Lanes | None = None, stride: int = 1) -> None:
    """Write the lanes in use, by default all, `stride` apart."""
    function, value = at.function, value.cast(BYTE) if value.dtype.kind == "b" else value
    lanes = lanes or Lanes(value.width, value.width)
    if lanes.single:
        function.statement(f"store {value.shuffle([0])}, ptr {at.name}, align 1")
    elif stride == 1 and lanes.used == lanes.width:
        function.statement(f"store {value}, ptr {at.name}, align 1")
    elif stride == 1:
        name = f"llvm.masked.store.{value.suffix}.p0"
        function.call("void", name, str(value), f"ptr {at.name}", "i32 1", lanes.mask())
    else:
        name = f"llvm.masked.scatter.{value.suffix}.v{lanes.width}p0"
        addresses = _addresses(at, stride, lanes.width)
        function.call("void", name, str(value), addresses, "i32 1", lanes.mask())
