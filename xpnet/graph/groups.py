"""Grouped convolution in terms of other primitives, so that no engine needs code for it.

A depthwise convolution, with one input channel in each group, becomes a sum of shifted products,
which the compilers fuse into one pass. Any other becomes one plain convolution for each group.
"""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence

from xpnet.backends import Array
from xpnet.graph import reducing, shaping
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Primitive, Shape, Windows, as_slice, taps
from xpnet.graph.tracer import emit


def count_groups(node: Node) -> int:
    """Count the groups that a convolution's input channels fall into: 1 for any other node."""
    match node.op:
        case Primitive.CONV:
            images, kernel = node.operands
        case Primitive.CONV_INPUT_GRAD:
            images, kernel = node, node.operands[1]
        case Primitive.CONV_KERNEL_GRAD:
            images, kernel = node.operands[0], node
        case _:
            return 1
    return images.shape[-1] // kernel.shape[-2] if kernel.shape[-2] else 1


def is_channelwise(node: Node) -> bool:
    """Tell whether a convolution has several groups, each of one input and one output channel."""
    kernel = node if node.op is Primitive.CONV_KERNEL_GRAD else node.operands[-1]
    return 1 < count_groups(node) == kernel.shape[-1] and kernel.shape[-2] == 1


def ungrouped(node: Node, first: Array, second: Array) -> Array:
    """Record a grouped convolution, or one of its gradients, without groups."""
    groups = count_groups(node)
    kernel = node if node.op is Primitive.CONV_KERNEL_GRAD else second
    if kernel.shape[-2] == 1:
        return _DEPTHWISE[node.op](node, first, second)
    shape = (*node.shape[:-1], node.shape[-1] // groups)
    pairs = zip(_split(first, groups), _split(second, groups), strict=True)
    return shaping.concat(
        [emit(node.op, pair, shape, node.dtype, node.param) for pair in pairs], axis=-1
    )


def _split(x: Array, groups: int) -> list[Array]:
    size = x.shape[-1] // groups
    return [x[..., start : start + size] for start in range(0, x.shape[-1], size)]


def _placed(x: Array, spans: Sequence[range], lengths: Sequence[int]) -> Array:
    shape = (x.shape[0], *lengths, x.shape[-1])
    if shape == x.shape:
        return x
    return emit(Primitive.PAD, [x], shape, x.dtype, (range(shape[0]), *spans, range(shape[-1])))


def _tap_views(x: Array, windows: Windows, result: Shape) -> Iterator[Array]:
    """Yield what each tap reads for every element of a result with a multiple of x's channels."""
    sides = list(zip(windows, x.shape[1:], result[1:-1], strict=False))
    spans = [range(w.before, w.before + n) for w, n, _ in sides]
    x = shaping.repeat(x, result[-1] // x.shape[-1], axis=-1)
    padded = _placed(x, spans, [w.before + n + w.after for w, n, _ in sides])
    reads = [
        [as_slice(range(at, at + n * w.stride, w.stride)) for at in range(0, w.span, w.dilation)]
        for w, _, n in sides
    ]
    return (padded[:, *tap, :] for tap in itertools.product(*reads))


def _weighted(views: Iterator[Array], kernel: Array, windows: Windows) -> Array:
    products = (view * kernel[*tap, 0, :] for view, tap in zip(views, taps(windows), strict=True))
    return functools.reduce(operator.add, products)


def _depthwise(node: Node, x: Array, kernel: Array) -> Array:
    return _weighted(_tap_views(x, node.param, node.shape), kernel, node.param)


def _depthwise_input_grad(node: Node, dy: Array, kernel: Array) -> Array:
    """Spread `dy` out by the stride, and slide the kernel over it backwards."""
    sides = list(zip(node.param, node.shape[1:], dy.shape[1:-1], strict=False))
    spans = [range(w.span - 1 - w.before, n + w.span - 1, w.stride)[:m] for w, n, m in sides]
    spread = _placed(dy, spans, [n + w.span - 1 for w, n, _ in sides])
    reads = [[slice(at, at + n) for at in range(w.span - 1, -1, -w.dilation)] for w, n, _ in sides]
    total = _weighted((spread[:, *tap, :] for tap in itertools.product(*reads)), kernel, node.param)
    return (
        total
        if total.shape == node.shape
        else reducing.sum(shaping.reshape(total, (*node.shape, -1)), axis=-1)
    )


def _depthwise_kernel_grad(node: Node, x: Array, dy: Array) -> Array:
    axes = tuple(range(dy.ndim - 1))
    sums = [reducing.sum(view * dy, axis=axes) for view in _tap_views(x, node.param, dy.shape)]
    return shaping.reshape(shaping.stack(sums), node.shape)


_DEPTHWISE = {
    Primitive.CONV: _depthwise,
    Primitive.CONV_INPUT_GRAD: _depthwise_input_grad,
    Primitive.CONV_KERNEL_GRAD: _depthwise_kernel_grad,
}
