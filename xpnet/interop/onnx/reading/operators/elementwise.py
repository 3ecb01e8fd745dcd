"""Operators that treat each element alike, and so take any order of the axes."""

import functools
import math
from collections.abc import Callable
from typing import Any

from xpnet import activations, ops
from xpnet.backends import Array
from xpnet.interop.onnx.reading.tensors import Tensor, Unsupported, dtype_for, shared_order, xp


def each(function: Callable[..., Array]) -> Callable[..., Tensor]:
    """Make a function of arrays take tensors, which it sees in one order."""

    @functools.wraps(function)
    def apply(*inputs: Tensor | None, **attributes: Any) -> Tensor:
        order = shared_order([x for x in inputs if x])
        return Tensor(function(*(x and x.stored(order) for x in inputs), **attributes), order)

    return apply


def _all_of(combine: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda *parts: functools.reduce(combine, parts)


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - _mod(a, b, 1)) // b


def _mod(a: Array, b: Array, fmod: int) -> Array:
    if not fmod:
        return xp.remainder(a, b)
    size = xp.remainder(xp.abs(a), xp.abs(b))
    return xp.where(a < 0, -size, size)


def _pow(x: Tensor, exponent: Tensor) -> Tensor:
    if exponent.known and exponent.array.size == 1 and exponent.rank <= x.rank:
        y = x.like(xp.pow(x.array, exponent.array.item()))  # Small powers become products.
    else:
        y = each(xp.pow)(x, exponent)
    return y.like(xp.astype(y.array, x.array.dtype))


def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    def bound(given: Any) -> Any:
        if not isinstance(given, Tensor):
            return given
        return given.array.item() if given.known else given.value

    low, high = bound(min), bound(max)
    if isinstance(low, float) and isinstance(high, float) and low == 0 < high:
        return x.like(activations.relu(x.array, max_value=high))
    return x.like(xp.clip(x.array, low, high))


def _cast(x: Array, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    """The other attributes apply only to 8-bit floats."""
    return xp.astype(x, dtype_for(to))


def _cast_like(x: Tensor, other: Tensor, saturate: int = 1, round_mode: str = "up") -> Tensor:
    y = xp.astype(x.array, other.array.dtype)
    if x.known and not other.known:
        return Tensor.of(x.array.astype(y.dtype))
    return Tensor(y, x.order, x.fixed)


def _shift(x: Array, bits: Array, direction: str) -> Array:
    """A shift that is negative, or as wide as the dtype, leaves only what the sign fills in."""
    inside = (bits >= 0) & (bits < 8 * x.dtype.itemsize)
    bits, zeros = xp.where(inside, bits, 0), xp.zeros_like(x)
    if direction == "LEFT":
        return xp.where(inside, x << bits, zeros)
    return xp.where(inside, x >> bits, xp.where(x < 0, ~zeros, zeros))


def _if(condition: Tensor, *results: Tensor) -> list[Tensor]:
    """Choose between the results of the two branches. A branch that is ruled out has not run."""
    first, second = results[: len(results) // 2], results[len(results) // 2 :]
    if condition.fixed:
        return list(first if condition.computed().item() else second)
    if [x.shape for x in first] != [x.shape for x in second]:
        raise Unsupported("a shape that depends on the values of the input is not supported")
    return [
        each(xp.where)(condition.reshaped(()), *pair) for pair in zip(first, second, strict=True)
    ]


def _is_inf(x: Array, detect_negative: int, detect_positive: int) -> Array:
    return ((x == math.inf) & bool(detect_positive)) | ((x == -math.inf) & bool(detect_negative))


def _gelu(x: Array, approximate: str) -> Array:
    if approximate not in ("none", "tanh"):
        raise Unsupported(f"approximate={approximate!r} is not supported")
    return activations.gelu(x, approximate == "tanh")


_SAME_NAME = ["Abs", "Sign", "Floor", "Ceil", "Round", "Sqrt", "Reciprocal", "Exp", "Log", "Sin"]
_SAME_NAME += ["Cos", "Tanh", "Add", "Equal", "Less", "Greater", "Where", "IsNaN", "Log1p", "Expm1"]
_SAME_NAME += ["Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]
FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(xp, name.lower()) for name in _SAME_NAME},
    **{name: getattr(xp, f"logical_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    **{f"Bitwise{name}": getattr(xp, f"bitwise_{name.lower()}") for name in ("And", "Or", "Xor")},
    "BitwiseNot": xp.bitwise_invert,
    "BitShift": _shift,
    "Identity": lambda x: x,
    "Cast": _cast,
    "Neg": xp.negative,
    "Sub": xp.subtract,
    "Mul": xp.multiply,
    "Div": _divide,
    "Mod": _mod,
    "Max": _all_of(xp.maximum),
    "Min": _all_of(xp.minimum),
    "Sum": _all_of(xp.add),
    "Mean": lambda *parts: _all_of(xp.add)(*parts) / len(parts),
    "LessOrEqual": xp.less_equal,
    "GreaterOrEqual": xp.greater_equal,
    "IsInf": _is_inf,
    "Erf": ops.erf,
    "Relu": lambda x: ops.relu(x) if x.dtype.kind == "f" else xp.maximum(x, 0),
    "LeakyRelu": lambda x, alpha: activations.leaky_relu(x, alpha),
    "PRelu": lambda x, slope: xp.where(x > 0, x, slope * x),
    "ThresholdedRelu": lambda x, alpha: xp.where(x > alpha, x, 0),
    "Elu": activations.elu,
    "Selu": lambda x, alpha, gamma: gamma * activations.elu(x, alpha),
    "Celu": lambda x, alpha: alpha * activations.elu(x / alpha),
    "Gelu": _gelu,
    "Sigmoid": ops.sigmoid,
    "HardSigmoid": lambda x, alpha, beta: activations.relu(alpha * x + beta, max_value=1.0),
    "HardSwish": activations.hard_silu,
    "Swish": lambda x, alpha: activations.silu(x) if alpha == 1 else x * ops.sigmoid(alpha * x),
    "Softplus": ops.softplus,
    "Softsign": activations.softsign,
    "Shrink": lambda x, bias, lambd: xp.astype(
        xp.where(x < -lambd, x + bias, xp.where(x > lambd, x - bias, 0)), x.dtype
    ),
    "Mish": activations.mish,
}
OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: each(function) for name, function in FUNCTIONS.items()},
    "If": _if,
    "Pow": _pow,
    "Clip": _clip,
    "CastLike": _cast_like,
}
