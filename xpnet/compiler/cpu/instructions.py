"""The instructions for each elementwise primitive and each reduction."""

import operator
from collections.abc import Callable

from xpnet.compiler.cpu import functions
from xpnet.compiler.cpu.ir import Flag, scalar_type
from xpnet.compiler.cpu.vectors import Register, Vector
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import MATH_FUNCTIONS, Primitive

Instruction = Callable[..., Vector]


def _c_library(name: str, float32: Instruction | None = None) -> Instruction:
    """Call the C library's function on each lane, unless there is a vectorised `float32` one."""

    def call(x: Vector, *others: Vector) -> Vector:
        single, kind = x.dtype.itemsize == 4, scalar_type(x.dtype)
        if single and float32:
            return float32(x)
        result = x
        for lane in range(x.width):
            scalars = [x.function.value(f"extractelement {v}, i32 {lane}") for v in (x, *others)]
            scalar = x.function.call(kind, name + "f" * single, *(f"{kind} {s}" for s in scalars))
            result = x.like(f"insertelement {result}, {kind} {scalar}, i32 {lane}")
        return result

    return call


def _trigonometric(name: str, quarter_turns: int) -> Instruction:
    """Use the vectorised function, unless some lane's angle is too large for it."""
    exact = _c_library(name)

    def float32(x: Vector) -> Vector:
        function, result = x.function, Register(functions.sine(x, quarter_turns))
        large = (x.intrinsic("fabs") > functions.LARGEST_ANGLE).fold(operator.or_)
        with function.when(Flag(function, function.value(f"extractelement {large}, i32 0"))):
            result.set(exact(x))
        return result.get()

    return _c_library(name, float32)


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
    Primitive.SIN: _trigonometric("sin", 0),
    Primitive.COS: _trigonometric("cos", 1),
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
