"""How dtypes, numbers, elementwise primitives and reductions are spelt in CUDA C++."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet.graph.nodes import DType
from xpnet.graph.primitives import MATH_FUNCTIONS, Primitive

_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "i64",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "u32",
    "uint64": "u64",
    "float32": "float",
    "float64": "double",
}

# The result is converted to the node's dtype. `{wrap}` converts an integer to an unsigned type,
# since signed overflow is undefined in C++.
_ELEMENTWISE = {
    Primitive.CAST: "{0}",
    Primitive.NEGATIVE: "-{wrap}({0})",
    Primitive.ABS: "fabs({0})",
    Primitive.RELU: "{0} <= 0 ? 0 : {0}",
    Primitive.FLOOR: "floor({0})",
    **{op: op.name.lower() + "({0})" for op in MATH_FUNCTIONS},
    Primitive.FMOD: "fmod({0}, {1})",
    Primitive.POW: "pow({0}, {1})",
    Primitive.ADD: "{wrap}({0}) + {wrap}({1})",
    Primitive.SUBTRACT: "{wrap}({0}) - {wrap}({1})",
    Primitive.MULTIPLY: "{wrap}({0}) * {wrap}({1})",
    Primitive.DIVIDE: "{0} / {1}",
    Primitive.FLOOR_DIVIDE: "floor_divide({0}, {1})",
    Primitive.MAXIMUM: "maximum({0}, {1})",
    Primitive.MINIMUM: "minimum({0}, {1})",
    Primitive.BITWISE_AND: "{0} & {1}",
    Primitive.BITWISE_OR: "{0} | {1}",
    Primitive.BITWISE_XOR: "{0} ^ {1}",
    Primitive.BITWISE_LEFT_SHIFT: "{wrap}({0}) << {1}",
    Primitive.BITWISE_RIGHT_SHIFT: "{0} >> {1}",
    Primitive.EQUAL: "{0} == {1}",
    Primitive.LESS: "{0} < {1}",
    Primitive.LESS_EQUAL: "{0} <= {1}",
    Primitive.WHERE: "{0} ? {1} : {2}",
}
_ON_INTEGERS = _ELEMENTWISE | {
    Primitive.ABS: "{0} > 0 ? {wrap}({0}) : -{wrap}({0})",
    Primitive.FLOOR: "{0}",
}


def c_type(dtype: DType) -> str:
    return _TYPES[dtype.name]


def literal(value: Any, dtype: DType) -> str:
    """Spell a number exactly."""
    number = np.asarray(value, dtype).item()
    if dtype.kind != "f":
        text = f"{int(number) % 2**64}ull"
    elif math.isfinite(number):
        text = number.hex()
    else:
        text = f"__int_as_float({np.float32(number).view(np.int32)})"
    return f"({c_type(dtype)})({text})"


def instruction(op: Primitive, dtype: DType, operands: Sequence[str]) -> str:
    """Spell an elementwise operation whose result has `dtype`."""
    if dtype.kind == "f":
        text = _ELEMENTWISE[op].format(*operands, wrap="")
    else:
        text = _ON_INTEGERS[op].format(*operands, wrap="u64" if dtype.itemsize == 8 else "u32")
    return f"({c_type(dtype)})({text})"


def multiply_add(dtype: DType, a: str, b: str, total: str) -> str:
    if dtype.kind == "f":
        return f"fma({a}, {b}, {total})"
    return instruction(
        Primitive.ADD, dtype, [instruction(Primitive.MULTIPLY, dtype, [a, b]), total]
    )
