"""Matrix products, reductions and normalisations."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from xpnet import ops
from xpnet.backends import Array
from xpnet.graph.elementwise import root_of_squares
from xpnet.graph.shaping import checked_axes
from xpnet.interop.onnx.layout import channels_last, without
from xpnet.interop.onnx.reading.operators.elementwise import each
from xpnet.interop.onnx.reading.tensors import Tensor, numbers, xp
from xpnet.ops.contraction import einsum


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    left = (
        a.stored((*range(a.rank - 2), a.rank - 1, a.rank - 2)) if transA and a.rank > 1 else a.value
    )
    y = left @ b.stored((1, 0) if transB else (0, 1))
    y = y if alpha == 1 else y * alpha
    return Tensor.of(y if c is None or not beta else y + (c.value if beta == 1 else c.value * beta))


def _reduced(x: Tensor, y: Array, axes: Sequence[int], keepdims: int) -> Tensor:
    """Wrap `y`, which is stored like `x` and has length 1 on `axes`."""
    return x.like(y) if keepdims else Tensor(xp.squeeze(y, x.axes(axes)), without(x.order, axes))


def _reduction(function: Callable[..., Array]) -> Callable[..., Tensor]:
    def reduce(
        x: Tensor, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Tensor:
        given = numbers(axes, "an axis")
        axes = checked_axes(given if given or noop_with_empty_axes else None, x.shape)
        y = function(xp.asarray(x.array), axis=x.axes(axes), keepdims=True)
        return _reduced(x, xp.astype(y, x.array.dtype), axes, keepdims)

    return reduce


def _extreme(function: Callable[..., Array], sign: int) -> Callable[..., Array]:
    def reduce(x: Array, axis: Sequence[int], keepdims: bool) -> Array:
        if all(x.shape[a] for a in axis):
            return function(x, axis=axis, keepdims=True)
        if x.dtype.kind in "iu":
            neutral = xp.iinfo(x.dtype).min if sign > 0 else xp.iinfo(x.dtype).max
        else:
            neutral = sign < 0 if x.dtype.kind == "b" else -sign * math.inf
        return xp.full_like(xp.sum(x, axis=axis, keepdims=True), neutral, dtype=x.dtype)

    return reduce


def _log_sum_exp(x: Array, axis: Any, keepdims: bool) -> Array:
    return (
        ops.logsumexp(x, axis, keepdims=True)
        if x.size
        else xp.log(xp.sum(x, axis=axis, keepdims=True))
    )


def _position(function: Callable[..., Array]) -> Callable[..., Tensor]:
    def find(x: Tensor, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        (place,), y = x.axes(axis), xp.asarray(x.array)
        found = function(
            xp.flip(y, axis=place) if select_last_index else y, axis=place, keepdims=True
        )
        found = y.shape[place] - 1 - found if select_last_index else found
        return _reduced(x, xp.astype(found, "int64"), [axis % x.rank], keepdims)

    return find


def _softmax(function: Callable[..., Array]) -> Callable[..., Tensor]:
    def apply(x: Tensor, axis: int, onwards: bool = False) -> Tensor:
        """Before opset 13, it runs over all axes from `axis` onwards."""
        (axis,) = checked_axes(axis, x.shape)
        return x.like(function(x.array, x.axes(range(axis, x.rank) if onwards else axis)))

    return apply


def log_softmax(x: Array, axis: Any = -1) -> Array:
    """Leave the greatest term, which is 1, out of the sum, so that results near 0 keep digits."""
    shifted = x - ops.stop_gradient(xp.max(x, axis=axis, keepdims=True))
    greatest = xp.astype(shifted == 0, shifted.dtype)
    ties = xp.sum(greatest, axis=axis, keepdims=True) - 1
    return shifted - xp.log1p(xp.sum(xp.exp(shifted) - greatest, axis=axis, keepdims=True) + ties)


def _standardised(x: Tensor, first: int, epsilon: float) -> list[Tensor]:
    """Standardise over the axes from `first` on. Also return the mean, and 1 / the deviation."""
    over = functools.partial(xp.mean, axis=x.axes(range(first, x.rank)), keepdims=True)
    mean = over(x.array)
    centred = x.array - mean
    gain = 1 / xp.sqrt(over(centred * centred) + epsilon)
    return [x.like(y) for y in (centred * gain, mean, gain)]


@each
def _affine(x: Array, scale: Array, bias: Array) -> Array:
    return x * scale if bias is None else x * scale + bias


def _layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> list[Tensor]:
    y, *statistics = _standardised(x, checked_axes(axis, x.shape)[0], epsilon)
    return [_affine(y, scale, bias), *statistics]


def _rms_norm(x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int) -> Tensor:
    axes = x.axes(range(checked_axes(axis, x.shape)[0], x.rank))
    square = xp.mean(x.array * x.array, axis=axes, keepdims=True)
    return _affine(x.like(x.array / xp.sqrt(square + epsilon)), scale, None)


def _cumulative(function: Callable[..., Array]) -> Callable[..., Tensor]:
    def scan(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
        (place,) = x.axes(numbers(axis, "an axis"))
        turned = functools.partial(xp.flip, axis=place) if reverse else xp.asarray
        y = function(
            turned(x.array), axis=place, dtype=x.array.dtype, include_initial=bool(exclusive)
        )
        return x.like(turned(y[(slice(None),) * place + (slice(x.array.shape[place]), ...)]))

    return scan


def _group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    epsilon: float,
    num_groups: int = 0,
    stash_type: int = 1,
) -> Tensor:
    """Without groups, each channel is one. In opset 18, the weights are one for each group."""
    rows, channels, *space = x.shape
    groups = num_groups or channels
    y = _standardised(x.reshaped([rows, groups, -1, *space]), 2, epsilon)[0]
    spread = [weight.reshaped([groups, -1, *[1] * len(space)]) for weight in (scale, bias)]
    return _affine(y, *spread).reshaped(x.shape)


def lp_norm(x: Tensor, axis: int, p: float) -> Tensor:
    norm = xp.linalg.vector_norm(x.array, axis=x.axes(axis), keepdims=True, ord=p)
    return x.like(x.array / xp.where(norm == 0, 1, norm))


def _local_response_norm(x: Tensor, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    y = x.stored(order := channels_last(x.rank))
    squares = ops.pad(y * y, [(0, 0)] * (x.rank - 1) + [((size - 1) // 2, size // 2)])
    total = functools.reduce(xp.add, (squares[..., i : i + y.shape[-1]] for i in range(size)))
    return Tensor(y / (bias + alpha / size * total) ** beta, order)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Gemm": _gemm,
    "MatMul": lambda a, b: Tensor.of(a.value @ b.value),
    "Einsum": lambda *xs, equation: Tensor.of(einsum(equation, *(x.value for x in xs))),
    "ReduceSum": _reduction(xp.sum),
    "ReduceMean": _reduction(xp.mean),
    "ReduceProd": _reduction(xp.prod),
    "ReduceMax": _reduction(_extreme(xp.max, 1)),
    "ReduceMin": _reduction(_extreme(xp.min, -1)),
    "ReduceL1": _reduction(lambda x, **over: xp.sum(xp.abs(x), **over)),
    "ReduceL2": _reduction(lambda x, **over: root_of_squares(xp.sum(x * x, **over))),
    "ReduceSumSquare": _reduction(lambda x, **over: xp.sum(x * x, **over)),
    "ReduceLogSum": _reduction(lambda x, **over: xp.log(xp.sum(x, **over))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "GlobalAveragePool": lambda x: _reduction(xp.mean)(x, range(2, x.rank), keepdims=1),
    "GlobalMaxPool": lambda x: _reduction(xp.max)(x, range(2, x.rank), keepdims=1),
    "GlobalLpPool": lambda x, p: _reduction(functools.partial(xp.linalg.vector_norm, ord=p))(
        x, range(2, x.rank), keepdims=1
    ),
    "CumSum": _cumulative(xp.cumulative_sum),
    "CumProd": _cumulative(xp.cumulative_prod),
    "ArgMax": _position(xp.argmax),
    "ArgMin": _position(xp.argmin),
    "Softmax": _softmax(ops.softmax),
    "LogSoftmax": _softmax(log_softmax),
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "LpNormalization": lp_norm,
    "LRN": _local_response_norm,
}
