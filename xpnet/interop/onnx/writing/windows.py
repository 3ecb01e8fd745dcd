"""Convolution and pooling as ONNX operators, which want channels first."""

import math
from typing import Any

import numpy as np

from xpnet.graph.groups import count_groups
from xpnet.graph.primitives import Primitive as Op
from xpnet.graph.primitives import Windows, count_taps
from xpnet.interop.onnx.layout import Order, channels_first
from xpnet.interop.onnx.writing.builder import Builder, Stored
from xpnet.interop.onnx.writing.terms import Term, length_of
from xpnet.ops import spatial


def _kernel_order(rank: int) -> Order:
    return (rank - 1, rank - 2, *range(rank - 2))


def _steps(windows: Windows) -> dict[str, Any]:
    sizes, strides, dilations, *_ = zip(*windows, strict=True)
    return {"kernel_shape": sizes, "strides": strides, "dilations": dilations}


def _pads(windows: Windows) -> list[int]:
    return [window.before for window in windows] + [window.after for window in windows]


def _groups(term: Term) -> int:
    """Return the number of groups, which ONNX needs to be the same at every size."""
    first, *others = set(map(count_groups, term.nodes))
    if others:
        raise term.refusal("the number of a convolution's kernels")
    return first


def _sliding(term: Term) -> dict[str, Any]:
    """Return the attributes that place the windows, at whatever size."""
    first = term.nodes[0].param
    if all(node.param == first for node in term.nodes):
        return _steps(first) | {"pads": _pads(first)}
    bare = tuple(window._replace(before=0, after=0) for window in first)
    images = [(node.operands[0], node.param) for node in term.nodes]
    simple = all(w.dilation == 1 and w.size >= w.stride for w in first)
    if simple and all(
        spatial.with_padding(x, bare, "same", ["same"]) == found for x, found in images
    ):
        return _steps(first) | {"auto_pad": "SAME_UPPER"}
    even = tuple(window._replace(after=window.before) for window in first)
    overhang = (
        tuple(map(spatial.with_ceil_mode, even, x.shape[1:])) == found for x, found in images
    )
    if term.op is not Op.CONV and all(overhang):
        return _steps(first) | {"pads": _pads(even), "ceil_mode": 1}
    raise term.refusal("a window")


def conv(add: Builder, term: Term) -> Stored:
    (x, kernel), order = term.operands, channels_first(term.rank)
    operands = add.get(x, order), add.get(kernel, _kernel_order(term.rank))
    return Stored(add("Conv", *operands, group=_groups(term), **_sliding(term)), order)


def conv_transpose(add: Builder, term: Term) -> Stored:
    (x, kernel), order = term.operands, channels_first(term.rank)
    operands = add.get(x, order), add.get(kernel, _kernel_order(term.rank))
    return Stored(_spread(add, term, *operands, _groups(term)), order)


def _spread(add: Builder, term: Term, x: str, kernel: str, groups: int) -> str:
    windows, spare = term.param, []  # How far the last window reaches past the result.
    for axis, window in enumerate(windows, 1):
        ends = (window.source(n.operands[0].shape[axis] - 1, 0) - n.shape[axis] for n in term.nodes)
        if isinstance(end := length_of(ends), tuple):
            raise term.refusal("the padding")
        spare.append(end + window.span)
    pads = [window.before for window in windows] + [max(n, 0) for n in spare]
    sizes = _steps(windows) | {"pads": pads, "output_padding": [max(-n, 0) for n in spare]}
    return add("ConvTranspose", x, kernel, group=groups, **sizes)


def conv_kernel_grad(add: Builder, term: Term) -> Stored:
    """Slide `dy` over `x`, with the batch as channels, and strides and dilations swapped."""
    (x, dy), windows, groups = term.operands, term.param, _groups(term)
    swapped = (term.rank - 1, *range(term.rank - 1))
    halves = [add.get(side, swapped) for side in (x, dy)]
    steps, parts = _steps(windows), []
    for group in range(groups):
        sides = []
        for name, share in zip(
            halves, (term.nodes[0].shape[-2], dy.nodes[0].shape[-1] // groups), strict=True
        ):
            cut = add.integers([group * share]), add.integers([(group + 1) * share])
            sides.append(add("Slice", name, *cut))
        roles = {"strides": steps["dilations"], "dilations": steps["strides"]}
        parts.append(add("Conv", *sides, group=1, pads=_pads(windows), **roles))
    order = (term.rank - 2, term.rank - 1, *range(term.rank - 2))
    joined = add("Concat", *parts, axis=1)
    return Stored(
        add("Slice", joined, add.integers([0] * term.rank), add.shape(term, order)), order
    )


def max_pool(add: Builder, term: Term) -> Stored:
    order = channels_first(term.rank)
    return Stored(add("MaxPool", add.get(term.operands[0], order), **_sliding(term)), order)


def average_pool(add: Builder, term: Term, count_padding: bool = False) -> Stored:
    order, attributes = channels_first(term.rank), _sliding(term)
    if max(attributes.pop("dilations")) > 1 or (count_padding and "ceil_mode" in attributes):
        raise term.refusal("a window")
    x = add.get(term.operands[0], order)
    return Stored(add("AveragePool", x, count_include_pad=int(count_padding), **attributes), order)


def sum_pool(add: Builder, term: Term) -> Stored:
    windows, (channels,) = term.nodes[0].param, term.fixed([-1])
    if all(window.dilation == 1 for window in windows):
        mean, order = average_pool(add, term, count_padding=True)
        return Stored(add("Mul", mean, add.constant(count_taps(windows), term.dtype)), order)
    ones = add.constant(np.ones((channels, 1, *(w.size for w in windows))), term.dtype)
    x = add.get(term.operands[0], order := channels_first(term.rank))
    return Stored(add("Conv", x, ones, group=channels, **_sliding(term)), order)


def pool_argmax(add: Builder, term: Term) -> Stored:
    """Turn the position in the whole input, which MaxPool can give, into the number of a tap."""
    pooled, order = max_pool(add, term)
    add.nodes[pooled].output.append(flat := add.name("indices"))
    space = range(1, term.rank - 1)
    lengths, counts, tap = term.operands[0].fixed(space), term.fixed(space), add.integers([0])
    for axis, window in enumerate(term.param):
        line = add("Div", flat, add.integers([math.prod(lengths[axis + 1 :])]))
        position = add("Mod", line, add.integers([lengths[axis]]), fmod=0)
        starts = [window.source(output, 0) for output in range(counts[axis])]
        along = add.constant(np.reshape(starts, (-1, *[1] * len(counts[axis + 1 :]))), "int64")
        step = add("Div", add("Sub", position, along), add.integers([window.dilation]))
        tap = add("Add", add("Mul", tap, add.integers([window.size])), step)
    return Stored(add.cast(tap, "int64", term.dtype), order)


def unpool(add: Builder, term: Term) -> Stored:
    """Spread each value over its whole window, or over the one tap that it came from."""
    (dy, *argmax), order, (channels,) = term.operands, channels_first(term.rank), term.fixed([-1])
    sizes, count, values = [w.size for w in term.param], count_taps(term.param), add.get(dy, order)
    parts = []
    for tap, weights in enumerate(np.eye(count) if argmax else np.ones((1, count))):
        share = values
        for chosen in argmax:
            hit = add(
                "Equal",
                add.cast(add.get(chosen, order), chosen.dtype, "int64"),
                add.integers([tap]),
            )
            share = add("Where", hit, values, add.constant(0, term.dtype))
        kernel = np.broadcast_to(weights.reshape(sizes), (channels, 1, *sizes))
        parts.append(_spread(add, term, share, add.constant(kernel, term.dtype), channels))
    return Stored(add("Sum", *parts), order)
