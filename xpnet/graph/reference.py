"""What each primitive computes, on any Array API library. Compiled code must agree with this."""

import math
from collections.abc import Callable

from xpnet.backends import Array, Backend
from xpnet.graph import sliding
from xpnet.graph.long_sums import blocked_product, blocked_sum
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import ELEMENTWISE, REDUCTIONS, Primitive, as_slice

Implementation = Callable[..., Array]

_FEW_ELEMENTS = 1024


def _namesake(on: Backend, node: Node, *operands: Array) -> Array:
    return getattr(on.xp, node.op.name.lower())(*operands)


def _reduce(on: Backend, node: Node, x: Array) -> Array:
    result = getattr(on.xp, node.op.name.lower())(x, axis=node.param, keepdims=True)
    return on.xp.astype(result, x.dtype, copy=False)


def _scalar(on: Backend, value: float, like: Array) -> Array:
    return on.xp.full((), value, dtype=like.dtype, device=on.device)


def _clamp(on: Backend, x: Array, low: float, high: float) -> Array:
    # array-api-compat's `clip` assigns through masks, each of which waits for a GPU.
    return on.xp.minimum(on.xp.maximum(x, _scalar(on, low, x)), _scalar(on, high, x))


def _erf(on: Backend, node: Node, x: Array) -> Array:
    # erf(x) = 2/sqrt(pi) exp(-x^2) sum(2^n x^(2n+1) / (2n+1)!!), whose terms share one sign.
    xp = on.xp
    # Past 2, a continued fraction for 1 - erf(x) ends sooner, and keeps the last digit.
    terms, depth = (20, 10) if node.dtype.itemsize == 4 else (32, 56)
    near, far = _clamp(on, x, -2.0, 2.0), _clamp(on, xp.abs(x), 2.0, 6.0)
    total, ratio, fraction = xp.ones_like(x), 2 * near * near, far
    for n in range(terms, 0, -1):
        total = 1 + total * ratio / (2 * n + 1)
    for n in range(depth, 0, -1):
        fraction = far + n / 2 / fraction
    series = total * near * xp.exp(-near * near) * (2 / math.sqrt(math.pi))
    tail = 1 - xp.exp(-far * far) / (fraction * math.sqrt(math.pi))
    return xp.where(xp.abs(x) > 2, xp.where(x < 0, -tail, tail), series)


def _where(on: Backend, node: Node, condition: Array, a: Array, b: Array) -> Array:
    if on.name == "numpy" and node.size > _FEW_ELEMENTS:
        for kept, dropped in ((a, b), (b, a)):
            if not any(dropped.strides) and not any(dropped.flat[0].tobytes()):
                return sliding.masked(on, condition if kept is a else ~condition, kept)
    return on.xp.where(condition, a, b)


def _floor_divide(on: Backend, node: Node, a: Array, b: Array) -> Array:
    zero = b == 0
    return on.xp.where(zero, b, a // on.xp.where(zero, on.xp.ones_like(b), b))


def _fmod(on: Backend, node: Node, a: Array, b: Array) -> Array:
    xp = on.xp
    if on.name == "cupy":  # Its `remainder` is a - floor(a / b) * b, which is not exact.
        return xp.fmod(a, b)
    return xp.copysign(xp.remainder(xp.abs(a), xp.abs(b)), a)


def _take(on: Backend, node: Node, table: Array, rows: Array) -> Array:
    xp = on.xp
    missing = _scalar(on, math.nan if node.dtype.kind == "f" else 0, table)
    if not table.shape[0]:
        return xp.broadcast_to(missing, node.shape)
    inside = (rows >= 0) & (rows < table.shape[0])
    safe = xp.where(inside, rows, xp.zeros_like(rows))
    # NumPy's `take` first copies a table that is not contiguous.
    taken = table[safe] if on.name == "numpy" else xp.take(table, safe, axis=0)
    return xp.where(xp.reshape(inside, rows.shape + (1,) * (table.ndim - 1)), taken, missing)


def _scatter_add(on: Backend, node: Node, values: Array, rows: Array) -> Array:
    # The standard has no scatter. Sorting puts equal rows side by side, doubling strides sum
    # each run into its first place, and every target then looks its run up.
    xp, count = on.xp, rows.shape[0]
    zero, trailing = _scalar(on, 0, values), (1,) * (values.ndim - 1)
    if not count:
        return xp.broadcast_to(zero, node.shape)
    order = xp.argsort(rows, stable=True)
    rows, values = xp.take(rows, order), xp.take(values, order, axis=0)
    reach = 1
    while reach < count:
        same = xp.reshape(rows[reach:] == rows[:-reach], (-1, *trailing))
        summed = values[:-reach, ...] + xp.where(same, values[reach:, ...], zero)
        values = xp.concat([summed, values[-reach:, ...]])
        reach *= 2
    targets = xp.arange(node.shape[0], dtype=rows.dtype, device=on.device)
    first = _clamp(on, xp.searchsorted(rows, targets), 0, count - 1)
    found = xp.reshape(xp.take(rows, first) == targets, (node.shape[0], *trailing))
    return xp.where(found, xp.take(values, first, axis=0), zero)


def _slice(on: Backend, node: Node, x: Array) -> Array:
    # PyTorch has no negative steps.
    forwards = x[tuple(as_slice(span if span.step > 0 else span[::-1]) for span in node.param)]
    backwards = tuple(axis for axis, span in enumerate(node.param) if span.step < 0)
    return on.xp.flip(forwards, axis=backwards) if backwards else forwards


# Each function takes (backend, node, *operands). Most primitives are named after the standard's
# function that computes them.
REFERENCE: dict[Primitive, Implementation] = {
    **dict.fromkeys(ELEMENTWISE, _namesake),
    **dict.fromkeys(REDUCTIONS, _reduce),
    Primitive.CONSTANT: lambda on, node: on.asarray(node.param),
    Primitive.IOTA: lambda on, node: on.xp.arange(node.size, dtype=on.xp.int32, device=on.device),
    Primitive.IDENTITY: lambda on, node, x: x,
    Primitive.STOP_GRADIENT: lambda on, node, x: x,
    Primitive.CAST: lambda on, node, x: on.xp.astype(x, on.dtype(node.dtype)),
    Primitive.RELU: lambda on, node, x: on.xp.maximum(x, _scalar(on, 0, x)),
    Primitive.ERF: _erf,
    Primitive.FMOD: _fmod,
    Primitive.FLOOR_DIVIDE: _floor_divide,
    Primitive.WHERE: _where,
    Primitive.BROADCAST: lambda on, node, x: on.xp.broadcast_to(x, node.shape),
    Primitive.RESHAPE: lambda on, node, x: on.xp.reshape(x, node.shape),
    Primitive.TRANSPOSE: lambda on, node, x: on.xp.permute_dims(x, node.param),
    Primitive.SLICE: _slice,
    Primitive.SUM: lambda on, node, x: blocked_sum(on.xp, x, node.param),
    Primitive.PAD: lambda on, node, x: sliding.place(on, x, node.param, node.shape),
    Primitive.CONCAT: lambda on, node, *parts: on.xp.concat(parts, axis=node.param),
    Primitive.TAKE: _take,
    Primitive.SCATTER_ADD: _scatter_add,
    Primitive.MATMUL: lambda on, node, a, b: blocked_product(on.xp, a, b),
    Primitive.CONV: sliding.conv,
    Primitive.CONV_INPUT_GRAD: sliding.conv_input_grad,
    Primitive.CONV_KERNEL_GRAD: sliding.conv_kernel_grad,
    Primitive.MAX_POOL: sliding.max_pool,
    Primitive.SUM_POOL: sliding.sum_pool,
    Primitive.POOL_ARGMAX: sliding.pool_argmax,
    Primitive.UNPOOL: sliding.unpool,
    Primitive.RESULT: lambda on, node, results: results[node.param],
    Primitive.ALL_REDUCE: lambda on, node, x: node.param.all_reduce(on, x),
}
