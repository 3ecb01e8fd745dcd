"""The instructions for each elementwise primitive and each reduction."""

import operator
from collections.abc import Callable

from xpnet.compiler.cpu import functions
from xpnet.compiler.cpu.ir import scalar_type
from xpnet.compiler.cpu.vectors import Register, Vector
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import MATH_FUNCTIONS, Primitive

Instruction = Callable[..., Vector]


def _c_library(name: str, float32: Instruction | None = None) -> Instruction:
    """Call the C library's function on each lane, unless there is a vectorised `float32` one."""

    def call(x: Vector, *others: Vector) -> Vector:
        single, kind = x.dtype.itemsize == 4, scalar_type(x.dtype)
        if single and float32:
            return float32(x, *others)
        result = x
        for lane in range(x.width):
            scalars = [x.function.value(f"extractelement {v}, i32 {lane}") for v in (x, *others)]
            scalar = x.function.call(kind, name + "f" * single, *(f"{kind} {s}" for s in scalars))
            result = x.like(f"insertelement {result}, {kind} {scalar}, i32 {lane}")
        return result

    return call


def _within_range(name: str, vectorised: Instruction, too_large: Instruction) -> Instruction:
    """Use a vectorised float32 function, unless some lane's operands are too large for it."""
    exact = _c_library(name)

    def float32(*operands: Vector) -> Vector:
        result = Register(vectorised(*operands))
        with operands[0].function.when(too_large(*operands).any()):
            result.set(exact(*operands))
        return result.get()

    return _c_library(name, float32)


def _large_angle(x: Vector) -> Vector:
    return x.intrinsic("fabs") > functions.LARGEST_ANGLE


def _large_quotient(a: Vector, b: Vector) -> Vector:
    return a.intrinsic("fabs") > b.intrinsic("fabs") * functions.LARGEST_QUOTIENT


def _abs(x: Vector) -> Vector:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).select(-x, x)


def _maximum(a: Vector, b: Vector) -> Vector:
    larger = (a > b).select(a, b)
    return a.is_nan().select(a, larger) if a.dtype.kind == "f" else larger


def _minimum(a: Vector, b: Vector) -> Vector:
    smaller = (a < b).select(a, b)
    return a.is_nan().select(a, smaller) if a.dtype.kind == "f" else smaller


def _floor_divide(a: Vector, b: Vector) -> Vector:
    # The processor traps on a division by 0, and on the lowest integer divided by -1.
    if a.dtype.kind == "u":
        return b.equals(0).select(b, a.apply("udiv", b.equals(0).select(b.lift(1), b)))
    traps = b.equals(0) | b.equals(-1)
    divisor = traps.select(b.lift(1), b)
    quotient = a.apply("sdiv", divisor)
    left = a - quotient * divisor
    rounded_up = left.equals(0).apply("xor", 1) & (left.apply("xor", b) < 0)
    return traps.select(a * b, quotient - rounded_up.cast(a.dtype))


def _shift(shift: Instruction) -> Instruction:
    """As in NumPy, shifting by the whole width or more moves every bit out."""

    def instruction(x: Vector, by: Vector) -> Vector:
        last = 8 * x.dtype.itemsize - 1
        return (by & last).equals(by).select(shift(x, by & last), shift(shift(x, last), 1))

    return instruction


INSTRUCTIONS: dict[Primitive, Instruction] = {
    **{op: _c_library(op.name.lower()) for op in MATH_FUNCTIONS},  # Unless a row below is faster.
    Primitive.NEGATIVE: operator.neg,
    Primitive.ABS: _abs,
    Primitive.RELU: lambda x: (x < 0).select(x.lift(0), x),
    Primitive.FLOOR: lambda x: x.intrinsic("floor"),
    Primitive.SQRT: lambda x: x.intrinsic("sqrt"),
    Primitive.EXP: _c_library("exp", functions.exp),
    Primitive.EXPM1: _c_library("expm1", functions.expm1),
    Primitive.LOG: _c_library("log", functions.log),
    Primitive.LOG1P: _c_library("log1p", functions.log1p),
    Primitive.TANH: _c_library("tanh", functions.tanh),
    Primitive.ERF: _c_library("erf", functions.erf),
    Primitive.SIN: _within_range("sin", lambda x: functions.sine(x, 0), _large_angle),
    Primitive.COS: _within_range("cos", lambda x: functions.sine(x, 1), _large_angle),
    Primitive.FMOD: _within_range("fmod", functions.fmod, _large_quotient),
    Primitive.ADD: operator.add,
    Primitive.SUBTRACT: operator.sub,
    Primitive.MULTIPLY: operator.mul,
    Primitive.DIVIDE: operator.truediv,
    Primitive.FLOOR_DIVIDE: _floor_divide,
    Primitive.MAXIMUM: _maximum,
    Primitive.MINIMUM: _minimum,
    Primitive.BITWISE_AND: operator.and_,
    Primitive.BITWISE_OR: operator.or_,
    Primitive.BITWISE_XOR: lambda a, b: a.apply("xor", b),
    Primitive.BITWISE_LEFT_SHIFT: _shift(operator.lshift),
    Primitive.BITWISE_RIGHT_SHIFT: _shift(operator.rshift),
    Primitive.EQUAL: Vector.equals,
    Primitive.LESS: operator.lt,
    Primitive.LESS_EQUAL: operator.le,
    Primitive.WHERE: Vector.select,
}

COMBINE: dict[Primitive, Instruction] = {
    Primitive.SUM: operator.add,
    Primitive.PROD: operator.mul,
    Primitive.MAX: _maximum,
    Primitive.MIN: _minimum,
}


def compute(node: Node, *operands: Vector) -> Vector:
    """Write the instructions for an elementwise node."""
    if node.op is Primitive.CAST:
        return operands[0].cast(node.dtype)
    return INSTRUCTIONS[node.op](*operands)
