"""Rewriting convolutions whose few result channels would leave most of each vector empty.

A decoder's last layer is one, with 1 or 3 channels, and so is the gradient that reaches an image.
"""

import functools
from collections.abc import Sequence

from xpnet.compiler.rounding import ceil_div
from xpnet.compiler.simplify import Rewriter
from xpnet.graph.groups import count_groups
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Primitive, Window, count_taps

_LEAST_GAIN = 2
_LEAST_DEPTH = 32  # Products in each partial sum. With fewer, adding those sums up costs as much.
_CONVOLUTIONS = (Primitive.CONV, Primitive.CONV_INPUT_GRAD, Primitive.CONV_KERNEL_GRAD)


def widen(lanes: int, new: Rewriter, node: Node) -> Node | None:
    """Give a convolution more result channels, if that saves enough vectors of so many `lanes`."""
    if node.op not in _CONVOLUTIONS or count_groups(node) > 1:
        return None
    *outer, last = node.param
    channels, vectors = node.shape[-1], functools.partial(_vectors, lanes)
    if node.op is Primitive.CONV_KERNEL_GRAD:
        inputs = node.shape[-2]
        gains = inputs * vectors(channels) >= _LEAST_GAIN * channels * vectors(inputs)
        fits = all(w.stride == 1 and max(w.before, w.after) < w.span for w in node.param)
        return _swapped(new, node) if gains and fits else None
    if last.size * vectors(channels) < _LEAST_GAIN * vectors(last.size * channels):
        return None
    if node.operands[0].shape[-1] * count_taps(tuple(outer)) < _LEAST_DEPTH:
        return None
    if node.op is Primitive.CONV:
        return _gathered(new, node) if last.stride == 1 else None
    return _spread(new, node) if last.dilation == 1 else None


def _vectors(lanes: int, channels: int) -> int:
    return ceil_div(channels, lanes)


def _swapped(new: Rewriter, node: Node) -> Node:
    """Slide the narrow gradient over the images, which gives the kernel flipped and transposed."""
    (x, dy), (*sizes, inputs, channels) = node.operands, node.shape
    windows = tuple(
        w._replace(before=w.span - 1 - w.before, after=w.span - 1 - w.after) for w in node.param
    )
    found = new.make(node.op, [dy, x], (*sizes, channels, inputs), node.dtype, windows)
    spans = (*(range(size)[::-1] for size in sizes), range(channels), range(inputs))
    flipped = new.make(Primitive.SLICE, [found], found.shape, node.dtype, spans)
    return _swap_axes(new, flipped, -2)


def _gathered(new: Rewriter, node: Node) -> Node:
    """Give each tap of the last axis its own channels, and add those up at their shifts."""
    (x, kernel), last, (length, channels) = node.operands, node.param[-1], node.shape[-2:]
    shape = (*kernel.shape[:-3], 1, x.shape[-1], last.size * channels)
    wide = new.view(Primitive.RESHAPE, _swap_axes(new, kernel, -3), shape)
    parts = _by_tap(new, node, wide)
    parts = _padded(new, parts, last.before, last.before + x.shape[-2] + last.after, shape[-1])
    return _sum_at(new, parts, range(0, last.span, last.dilation), length, channels)


def _spread(new: Rewriter, node: Node) -> Node:
    """The same for an input gradient, whose taps fill `stride` neighbouring positions at once."""
    (dy, kernel), last, (length, channels) = node.operands, node.param[-1], node.shape[-2:]
    shape = (*kernel.shape[:-3], 1, last.size * channels, dy.shape[-1])
    parts = _by_tap(new, node, new.view(Primitive.RESHAPE, kernel, shape))
    terms, width = ceil_div(last.size, last.stride), last.stride * channels
    count = max(dy.shape[-2] + terms - 1, ceil_div(last.before + length, last.stride))
    parts = _padded(new, parts, terms - 1, count + terms - 1, terms * width)
    whole = _sum_at(new, parts, range(terms)[::-1], count, width)
    whole = new.view(Primitive.RESHAPE, whole, (*node.shape[:-2], count * last.stride, channels))
    return _part(new, whole, range(last.before, last.before + length), range(channels))


def _by_tap(new: Rewriter, node: Node, kernel: Node) -> Node:
    """Convolve along all axes but the last."""
    source, (*outer, last) = node.operands[0], node.param
    shape = (*node.shape[:-2], source.shape[-2], last.size * node.shape[-1])
    return new.make(node.op, [source, kernel], shape, node.dtype, (*outer, Window(1)))


def _sum_at(new: Rewriter, parts: Node, starts: Sequence[int], length: int, width: int) -> Node:
    """Add up successive runs of `width` channels, each from its start along the last axis."""
    first, *rest = (
        _part(new, parts, range(start, start + length), range(n * width, (n + 1) * width))
        for n, start in enumerate(starts)
    )
    for term in rest:
        first = new.make(Primitive.ADD, [first, term], first.shape, first.dtype)
    return first


def _part(new: Rewriter, x: Node, positions: range, channels: range) -> Node:
    spans = (*map(range, x.shape[:-2]), positions, channels)
    return new.make(Primitive.SLICE, [x], tuple(map(len, spans)), x.dtype, spans)


def _padded(new: Rewriter, x: Node, before: int, length: int, channels: int) -> Node:
    if (shape := (*x.shape[:-2], length, channels)) == x.shape:
        return x
    spans = (*map(range, x.shape[:-2]), range(before, before + x.shape[-2]), range(x.shape[-1]))
    return new.make(Primitive.PAD, [x], shape, x.dtype, spans)


def _swap_axes(new: Rewriter, x: Node, axis: int) -> Node:
    """Exchange an axis, counted from the end, with the next."""
    order = list(range(len(x.shape)))
    order[axis], order[axis + 1] = order[axis + 1], order[axis]
    shape = tuple(x.shape[each] for each in order)
    return new.make(Primitive.TRANSPOSE, [x], shape, x.dtype, tuple(order))
