"""The primitives that move, pick, reduce and multiply arrays, as ONNX operators."""

import math
from collections.abc import Sequence

import numpy as np

from xpnet.graph.primitives import Primitive as Op
from xpnet.interop.onnx.layout import Order, after_reshape, channels_first, places, plain
from xpnet.interop.onnx.writing.builder import Builder, Stored
from xpnet.interop.onnx.writing.elementwise import widened
from xpnet.interop.onnx.writing.terms import Length, Term, length_of

_FAR = 2**63 - 1
_GLOBAL = {"Mean": "GlobalAveragePool", "Max": "GlobalMaxPool"}


def iota(add: Builder, term: Term) -> Stored:
    count = add("Squeeze", add.shape(term, (0,)))
    numbers = add("Range", add.constant(0, "int64"), count, add.constant(1, "int64"))
    return Stored(add.cast(numbers, "int64", term.dtype), (0,))


def transpose(add: Builder, term: Term) -> Stored:
    order = add.order(*term.operands)
    return Stored(add.get(term.operands[0], order), places(term.param, order))


def reshape(add: Builder, term: Term, source: Stored | None = None) -> Stored:
    """`source` is a tensor to take in place of the operand."""
    (x,) = term.operands
    old = source.order if source else add.order(x)
    order, *others = {after_reshape(old, n.operands[0].shape, n.shape) for n in term.nodes}
    if order is None or others:
        old, order = plain(x.rank), plain(term.rank)
    name = add.arrange(source, old) if source else add.get(x, old)
    return Stored(add("Reshape", name, _target(add, x, old, [term.shape[a] for a in order])), order)


def _target(add: Builder, x: Term, order: Order, shape: list[Length]) -> str:
    """Spell free lengths as -1, for the rest, or as 0, for the same as before, where possible."""
    free = [place for place, length in enumerate(shape) if isinstance(length, tuple)]
    for place in free:
        if place == free[-1]:
            shape[place] = -1
        elif place < x.rank and x.shape[order[place]] == shape[place]:
            shape[place] = 0
    return add.integers(shape)


def slice_(add: Builder, term: Term) -> Stored:
    (x,) = term.operands
    order, cuts = add.order(x), []
    for place, axis in enumerate(order):
        spans = [node.param[axis] for node in term.nodes]
        lengths = [node.shape[axis] for node in x.nodes]
        if spans != list(map(range, lengths)):
            start = _position([span.start for span in spans], lengths)
            stop = _position([span.stop for span in spans], lengths)
            backwards_to_start = all(span.stop < 0 for span in spans)
            step = length_of(span.step for span in spans)
            cuts.append((start, -_FAR if backwards_to_start else stop, place, step))
    settings = map(add.integers, zip(*cuts, strict=True))
    return Stored(add("Slice", add.get(x, order), *settings), order)


def _position(positions: Sequence[int], lengths: Sequence[int]) -> Length:
    """Count from the start, or from the end if that stays the same."""
    from_start, from_end = length_of(positions), length_of(np.subtract(positions, lengths))
    return (
        (from_end or _FAR)
        if isinstance(from_start, tuple) and isinstance(from_end, int)
        else from_start
    )


def pad(add: Builder, term: Term) -> Stored:
    (x,) = term.operands
    order, widths, spread = add.order(x), [], {}
    for place, axis in enumerate(order):
        sides = [(node.param[axis], node.shape[axis]) for node in term.nodes]
        if all(span.step == 1 for span, _ in sides):
            before = length_of(span.start for span, _ in sides)
            widths.append((before, length_of(n - span.stop for span, n in sides)))
        elif len(set(sides)) == 1:  # Add one zero, and pick it for every gap.
            span, length = sides[0]
            spread[place] = [span.index(i) if i in span else len(span) for i in range(length)]
            widths.append((0, 1))
        else:
            raise term.refusal("an axis that is spread out")
    pads = add.integers([width for side in zip(*widths, strict=True) for width in side])
    wide = widened(term.dtype)
    y = add("Pad", add.cast(add.get(x, order), term.dtype, wide), pads, mode="constant")
    for place, sources in spread.items():
        y = add("Gather", y, add.integers(sources), axis=place)
    return Stored(add.cast(y, wide, term.dtype), order)


def concat(add: Builder, term: Term) -> Stored:
    order = add.order(*term.operands)
    parts = (add.get(part, order) for part in term.operands)
    return Stored(add("Concat", *parts, axis=order.index(term.param)), order)


def reduce(add: Builder, term: Term, kind: str | None = None) -> Stored:
    (x,), kind = term.operands, kind or term.op.name.capitalize()
    order, wide = add.order(x), widened(term.dtype)
    images = x.rank > 2 and order == channels_first(x.rank) and x.dtype == np.float32
    if images and kind in _GLOBAL and term.param == order[2:]:
        return Stored(add(_GLOBAL[kind], add.get(x, order)), order)
    values, axes = add.cast(add.get(x, order), x.dtype, wide), places(order, term.param)
    y = add(f"Reduce{kind}", values, add.integers(axes), keepdims=1)
    return Stored(add.cast(y, wide, term.dtype), order)


def _rows(add: Builder, rows: Term, count: Length) -> str:
    """Return row numbers, with `count` in place of any that lie outside a table so long."""
    given, end = add.cast(add.get(rows), rows.dtype, "int64"), add.integers([count])
    return add("Where", add("Less", given, add.integers([0])), end, add("Min", given, end))


def take(add: Builder, term: Term) -> Stored:
    table, rows = term.operands
    order, known, count = add.order(table), rows.constant, table.shape[0]
    values, axis = add.get(table, order), order.index(0)
    if known is not None and ((known >= 0) & (known < np.min(count))).all():
        return Stored(add("Gather", values, add.constant(known, "int64"), axis=axis), order)
    numbers, wide = _rows(add, rows, count), widened(term.dtype)
    inside = add("Less", numbers, add.integers([count]))
    taken = add("Gather", values, add("Where", inside, numbers, add.integers([0])), axis=axis)
    inside = add("Reshape", inside, add.integers([1 if a else -1 for a in order]))
    missing = add.constant(math.nan if wide.kind == "f" else 0, wide)
    y = add("Where", inside, add.cast(taken, term.dtype, wide), missing)
    return Stored(add.cast(y, wide, term.dtype), order)


def scatter_add(add: Builder, term: Term) -> Stored:
    (values, rows), (count, *rest) = term.operands, term.shape
    longer = add.integers([length_of(node.shape[0] + 1 for node in term.nodes), *rest])
    zeros = add("Expand", add.constant(0, term.dtype), longer)
    targets = add("Unsqueeze", _rows(add, rows, count), add.integers([1]))
    sums = add("ScatterND", zeros, targets, add.get(values), reduction="add")
    return Stored(add("Slice", sums, add.integers([0]), add.integers([-1])), plain(term.rank))


def matmul(add: Builder, term: Term) -> Stored:
    left, right = term.operands
    if left.op is Op.RESHAPE and left.rank == 2 and (kernel := right.constant) is not None:
        # Images are flattened as they are stored, and the kernel's rows are reordered to suit.
        (images,) = left.operands
        order = add.order(images)
        if order != plain(images.rank) and not order[0] and images.shape[0] == left.shape[0]:
            spread = kernel.reshape(1, *images.nodes[0].shape[1:], -1)
            weights = add.constant(spread.transpose(*order, -1).reshape(kernel.shape))
            flat = add(
                "Reshape", add.get(images, order), _target(add, images, order, [*left.shape])
            )
            return Stored(add("MatMul", flat, weights), plain(2))
    return Stored(add("MatMul", add.get(left), add.get(right)), plain(term.rank))
