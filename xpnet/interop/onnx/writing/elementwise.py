"""Elementwise primitives as ONNX operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xpnet.graph.nodes import DType
from xpnet.graph.primitives import COMPARISONS
from xpnet.graph.primitives import Primitive as Op
from xpnet.interop.onnx.writing.builder import Builder, Stored
from xpnet.interop.onnx.writing.terms import Term

_NAMES = {
    **{Op[name.upper()]: name for name in ("Abs", "Relu", "Floor", "Sqrt", "Exp", "Log", "Tanh")},
    **{Op[name.upper()]: name for name in ("Erf", "Sin", "Cos", "Add", "Pow", "Equal", "Less")},
    Op.NEGATIVE: "Neg",
    Op.SUBTRACT: "Sub",
    Op.MULTIPLY: "Mul",
    Op.DIVIDE: "Div",
    Op.MAXIMUM: "Max",
    Op.MINIMUM: "Min",
    Op.LESS_EQUAL: "LessOrEqual",
    Op.WHERE: "Where",
    Op.BITWISE_AND: "BitwiseAnd",
    Op.BITWISE_OR: "BitwiseOr",
    Op.BITWISE_XOR: "BitwiseXor",
}
_LOGICAL = {Op.BITWISE_AND: "And", Op.BITWISE_OR: "Or", Op.BITWISE_XOR: "Xor", Op.EQUAL: "Equal"}
_NEED_SIGN = {Op.ABS, Op.MAXIMUM, Op.MINIMUM, Op.LESS, Op.LESS_EQUAL, Op.FLOOR_DIVIDE}
_NEED_SIGN |= {Op.BITWISE_RIGHT_SHIFT}


def widened(dtype: DType) -> DType:
    """Return the dtype to compute in. Runtimes have few kernels for short or unsigned integers."""
    if dtype.kind == "f" or dtype in (np.int32, np.int64):
        return dtype
    return np.dtype("int32" if dtype.itemsize < 4 else "int64")


def elementwise(add: Builder, term: Term) -> Stored:
    order, dtype = add.order(*term.operands), term.operands[-1].dtype
    # The first operand that is no constant keeps the rank, or else the first of all.
    full = next((x for x in term.operands if x.narrow.op is not Op.CONSTANT), term.operands[0])
    names = [
        add.get(x.narrow, order) if x is full else add.operand(x, order) for x in term.operands
    ]
    if term.op is Op.CAST:
        return Stored(add.cast(names[0], dtype, term.dtype), order)
    if dtype.kind == "b" and term.op in _LOGICAL:
        return Stored(add(_LOGICAL[term.op], *names), order)
    wide = dtype if dtype == np.uint64 and term.op in _NEED_SIGN else widened(dtype)
    condition = [names.pop(0)] if term.op is Op.WHERE else []
    names = [*condition, *(add.cast(name, dtype, wide) for name in names)]
    y = add(_NAMES[term.op], *names) if term.op in _NAMES else _SPELLED[term.op](add, wide, *names)
    return Stored(y if term.op in COMPARISONS else add.cast(y, wide, dtype), order)


def _expm1(add: Builder, dtype: DType, x: str) -> str:
    half = add("Tanh", add("Mul", x, add.constant(0.5, dtype)))  # No digits cancel near 0.
    return add("Mul", half, add("Add", add("Exp", x), add.constant(1, dtype)))


def _log1p(add: Builder, dtype: DType, x: str) -> str:
    """Correct `log(1 + x)` by the rounding error of the sum."""
    one = add.constant(1, dtype)
    total = add("Add", x, one)
    rounded = add("Sub", total, one)
    error = add("Where", add("Equal", rounded, x), one, add("Div", x, rounded))
    return add("Where", add("Equal", total, one), x, add("Mul", add("Log", total), error))


def _floor_divide(add: Builder, dtype: DType, a: str, b: str) -> str:
    zero = add.constant(0, dtype)
    by_zero = add.cast(add("Equal", b, zero), bool, dtype)
    quotient = add("Div", a, add("Add", b, by_zero))
    inexact = add("Not", add("Equal", add("Mul", quotient, b), a))
    too_high = add("And", inexact, add("Xor", add("Less", a, zero), add("Less", b, zero)))
    floor = add("Sub", quotient, add.cast(too_high, bool, dtype))
    return add("Mul", floor, add("Sub", add.constant(1, dtype), by_zero))


def _shift(add: Builder, dtype: DType, x: str, bits: str, direction: str = "LEFT") -> str:
    operands = (add.cast(name, dtype, "uint64") for name in (x, bits))
    return add.cast(add("BitShift", *operands, direction=direction), "uint64", dtype)


def _shift_right(add: Builder, dtype: DType, x: str, bits: str) -> str:
    """ONNX shifts only unsigned integers, so negative ones are inverted before and after."""
    zero = add.constant(0, dtype)
    signs = add("Sub", zero, add.cast(add("Less", x, zero), bool, dtype))
    return add("BitwiseXor", _shift(add, dtype, add("BitwiseXor", x, signs), bits, "RIGHT"), signs)


_SPELLED: dict[Op, Callable[..., Any]] = {
    Op.EXPM1: _expm1,
    Op.LOG1P: _log1p,
    Op.FMOD: lambda add, dtype, a, b: add("Mod", a, b, fmod=1),
    Op.FLOOR_DIVIDE: _floor_divide,
    Op.BITWISE_LEFT_SHIFT: _shift,
    Op.BITWISE_RIGHT_SHIFT: _shift_right,
}
