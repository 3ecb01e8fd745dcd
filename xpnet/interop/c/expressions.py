"""How types, numbers, text and elementwise primitives are spelt in C99."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet.graph.nodes import DType
from xpnet.graph.primitives import COMPARISONS, MATH_FUNCTIONS, Primitive

CANNOT_OVERFLOW = "cannot overflow"
"""The `param` of an integer operation that needs no wrapping around."""

_FLOATS = {"float32": "float", "float64": "double"}
_IN_MATH_H = {op: op.name.lower() for op in MATH_FUNCTIONS}
_IN_MATH_H |= {Primitive.ABS: "fabs", Primitive.FLOOR: "floor"}
_OPERATORS = {
    Primitive.ADD: "+",
    Primitive.SUBTRACT: "-",
    Primitive.MULTIPLY: "*",
    Primitive.DIVIDE: "/",
    Primitive.BITWISE_AND: "&",
    Primitive.BITWISE_OR: "|",
    Primitive.BITWISE_XOR: "^",
    Primitive.BITWISE_RIGHT_SHIFT: ">>",
    Primitive.EQUAL: "==",
    Primitive.LESS: "<",
    Primitive.LESS_EQUAL: "<=",
}
# The bodies of functions of `a` and `b`.
_ON_FLOATS = {
    Primitive.NEGATIVE: "-a",
    Primitive.RELU: "a <= 0 ? 0 : a",
    Primitive.MAXIMUM: "a > b || a != a ? a : b",
    Primitive.MINIMUM: "a < b || a != a ? a : b",
}
# Signed overflow is undefined in C, so `{wrap}` converts to an unsigned type.
_ON_INTEGERS = {
    **{op: f"a {operator} b" for op, operator in _OPERATORS.items()},
    Primitive.NEGATIVE: "0 - {wrap}a",
    Primitive.ABS: "a > 0 ? {wrap}a : 0 - {wrap}a",
    Primitive.RELU: "a > 0 ? a : 0",
    Primitive.FLOOR: "a",
    Primitive.ADD: "{wrap}a + {wrap}b",
    Primitive.SUBTRACT: "{wrap}a - {wrap}b",
    Primitive.MULTIPLY: "{wrap}a * {wrap}b",
    Primitive.BITWISE_LEFT_SHIFT: "{wrap}a << b",
    Primitive.FLOOR_DIVIDE: "b ? a / b : 0",
    Primitive.MAXIMUM: "a > b ? a : b",
    Primitive.MINIMUM: "a < b ? a : b",
}
_SIGNED_FLOOR_DIVIDE = (
    "b == 0 || b == -1 ? {wrap}a * {wrap}b : {wrap}(a / b - (a % b != 0 && (a < 0) != (b < 0)))"
)


def c_type(dtype: DType) -> str:
    return "uint8_t" if dtype.kind == "b" else _FLOATS.get(dtype.name, f"{dtype.name}_t")


def tag(dtype: DType) -> str:
    """Abbreviate a dtype for use in names, as in f32 or u8."""
    return f"{dtype.kind}{8 * dtype.itemsize}"


def literal(value: Any, dtype: DType) -> str:
    """Spell a number so that it reads back exactly."""
    if dtype.kind != "f":
        if value == -(2**63):
            return "INT64_MIN"
        return f"{int(value)}u" if value >= 2**63 else str(int(value))
    if not math.isfinite(value):
        text = "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
        return text if dtype.itemsize == 4 else f"(double){text}"
    if dtype.itemsize == 8:
        return repr(float(value))
    text = f"{value:.9g}"
    return f"{text}.0f" if text.lstrip("-").isdigit() else f"{text}f"


class Expressions:
    """Spells operations, and collects the small functions that they call."""

    def __init__(self) -> None:
        self.functions: dict[str, str] = {}

    def apply(
        self, op: Primitive, dtype: DType, operands: Sequence[str], wraps: bool = True
    ) -> str:
        """Spell an operation on operands of `dtype`, in a way that can itself be an operand."""
        real = dtype.kind == "f"
        if op is Primitive.WHERE:
            return "({} ? {} : {})".format(*operands)
        if op in _OPERATORS and (real or not wraps):
            return f"({operands[0]} {_OPERATORS[op]} {operands[1]})"
        if real and op in _IN_MATH_H:
            return _call(_IN_MATH_H[op] + "f" * (dtype.itemsize == 4), operands)
        result = np.dtype(bool) if op in COMPARISONS else dtype
        body = (_ON_FLOATS if real else _ON_INTEGERS)[op]
        if op is Primitive.FLOOR_DIVIDE and dtype.kind == "i":
            body = _SIGNED_FLOOR_DIVIDE
        body = body.format(wrap="(uint64_t)" if dtype.itemsize == 8 else "(uint32_t)")
        if not real:
            body = f"({body}) != 0" if dtype.kind == "b" else f"({c_type(result)})({body})"
        return self._defined(op.name.lower(), dtype, result, body, operands)

    def cast(self, x: str, source: DType, target: DType) -> str:
        if source == target:
            return x
        if target.kind == "b":
            return self._defined("nonzero", source, target, "a != 0", [x])
        if source.kind != "f" or target.kind == "f":
            return f"({c_type(target)}){x}"
        # Converting NaN, or a number that does not fit, is undefined in C.
        ends = np.iinfo(target).min, np.iinfo(target).max
        low, high = (literal(end, target) for end in ends)
        least, most = (literal(source.type(end), source) for end in ends)
        body = f"a >= {most} ? {high} : a <= {least} ? {low} : a == a ? ({c_type(target)})a : 0"
        return self._defined(f"{tag(target)}_from", source, target, body, [x])

    def _defined(
        self, stem: str, dtype: DType, result: DType, body: str, operands: Sequence[str]
    ) -> str:
        name = f"{stem}_{tag(dtype)}"
        parameters = ", ".join(f"{c_type(dtype)} {letter}" for letter in "ab"[: len(operands)])
        head = f"static inline {c_type(result)} {name}({parameters})"
        self.functions[name] = f"{head}\n{{\n    return {body};\n}}\n"
        return _call(name, operands)


def bare(expression: str) -> str:
    """Drop the brackets around a whole expression."""
    depth = 0
    for position, character in enumerate(expression):
        depth += (character == "(") - (character == ")")
        if not depth:
            return expression[1:-1] if 0 < position == len(expression) - 1 else expression
    return expression


def _call(name: str, operands: Sequence[str]) -> str:
    return f"{name}({', '.join(map(bare, operands))})"
