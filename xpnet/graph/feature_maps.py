"""Following the height or the width of images through a graph, to see which nodes still have it.

Flattening or transposing a feature map keeps its places. They are lost where an operation sums or
picks among them, as global pooling or a Dense layer after a Flatten does.
"""

import enum
import math
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from xpnet.graph.nodes import Loop, Node
from xpnet.graph.primitives import ELEMENTWISE, REDUCTIONS, Primitive, Shape, Window

LEAST_AREA = 64
"""Fewer outputs than this may match the images' shape by chance."""

_CONVOLUTIONS = {Primitive.CONV, Primitive.CONV_INPUT_GRAD}
_POOLS = {Primitive.MAX_POOL, Primitive.SUM_POOL}
WINDOWED = _CONVOLUTIONS | _POOLS
_PICKING = REDUCTIONS | _POOLS | {Primitive.SLICE}


class Kind(enum.IntEnum):
    """What a node has of a side of the images. Where operands differ, the first kind counts."""

    KEPT = enum.auto()
    OTHER = enum.auto()  # It has the places of an input that is none of the images.
    DECODED = enum.auto()  # An image again, made from a code that has no places.
    MIXED = enum.auto()  # A weight for each place has summed them, and so may tell them apart.
    POOLED = enum.auto()


class Side(NamedTuple):
    """A height or a width. Element `i` in row-major order has the place `i // stride % length`."""

    kind: Kind
    length: int = 1
    stride: int = 1
    start: float = 0.0
    stop: float = 1.0
    """The part of the image that the places cover, from 0 to 1 unless it is cropped or padded."""

    @classmethod
    def along(cls, shape: Shape, axis: int, kind: Kind = Kind.KEPT) -> "Side":
        return cls(kind, shape[axis], math.prod(shape[axis + 1 :]))

    @property
    def of_images(self) -> bool:
        return self.kind in (Kind.KEPT, Kind.DECODED)

    @property
    def whole(self) -> bool:
        """Whether it covers the image, to within half a place."""
        return math.isclose(self.stop - self.start, 1) and abs(self.start) <= 0.501 / self.length

    @property
    def centred(self) -> bool:
        return self.whole or math.isclose(self.start + self.stop, 1)

    def axis_in(self, shape: Shape) -> int:
        """Return the axis that holds it, or the first if it is split over several."""
        extent = self.length * self.stride
        return max(axis for axis in range(len(shape)) if math.prod(shape[axis:]) >= extent)


def has_area(node: Node) -> bool:
    """Tell whether a node is shaped like images that have a height and a width."""
    return len(node.shape) > 3 and min(node.shape[1:3]) > 1


def in_proportion(first: Shape, second: Shape) -> bool:
    """Tell whether two pairs of a height and a width have the same ratio."""
    return len(first) == 2 and first[0] * second[1] == first[1] * second[0]


def follow(
    nodes: Iterable[Node], seeds: Mapping[Node, Side], axis: int, size: Shape
) -> dict[Node, Side]:
    """Return what each of `nodes`, listed operands first, has of the sides in `seeds`.

    Those are heights if `axis` is 1, and widths if it is 2, of images that have this `size`.
    """
    sides, results = dict(seeds), dict[Node, list[Side | None]]()
    for node in nodes:
        if node.op is Primitive.SCAN:
            results[node] = _through(node, sides, axis, size)
            continue
        if node.op is Primitive.RESULT and (result := results[node.operands[0]][node.param]):
            sides[node] = result
        found = [_after(node, i, sides[x]) for i, x in enumerate(node.operands) if x in sides]
        if node in seeds or not (kept := [side for side in found if side]):
            continue
        first = min(kept, key=lambda side: side.kind)
        alike = [side for side in kept if side.kind is first.kind]
        side = first._replace(
            start=fmean(s.start for s in alike), stop=fmean(s.stop for s in alike)
        )
        shaped = node.op is Primitive.RESHAPE and in_proportion(node.shape[1:3], size)
        # After pooling, a few answers for each of a few things may have that ratio by chance.
        shaped &= side.kind is Kind.MIXED or math.prod(node.shape[1:3]) >= LEAST_AREA
        if side.kind >= Kind.MIXED and has_area(node) and (shaped or node.op in _CONVOLUTIONS):
            side = Side.along(node.shape, axis, Kind.DECODED)._replace(
                start=side.start, stop=side.stop
            )
        sides[node] = side
    return sides


def _through(scan: Node, sides: Mapping[Node, Side], axis: int, size: Shape) -> list[Side | None]:
    """Return what a loop's results have. A side that it steps along is kept by those it stacks."""
    loop: Loop = scan.param
    body, seeds, along = loop.body, dict[Node, Side](), list[Side]()
    for number, (x, operand) in enumerate(zip(body.inputs, scan.operands, strict=True)):
        if (side := sides.get(operand)) is None:
            continue
        is_sequence = 0 <= number - loop.carries < loop.sequences
        if is_sequence and side.kind < Kind.MIXED and side.axis_in(operand.shape) == 0:
            along.append(side)
            if side.kind is Kind.OTHER:
                continue
            side = side._replace(kind=Kind.MIXED, length=1, stride=1)
        seeds[x] = side
    inner = follow(nodes := body.nodes(), seeds, axis, size)
    carried = zip(body.inputs[: loop.carries], body.outputs, strict=False)
    inner = follow(nodes, seeds | {x: inner[y] for x, y in carried if y in inner}, axis, size)
    found = [*map(inner.get, body.outputs)]
    if along:
        side = min(along, key=lambda side: side.kind)._replace(length=loop.length)
        found[loop.carries :] = (side._replace(stride=y.size) for y in body.outputs[loop.carries :])
    return found


def _after(node: Node, position: int, side: Side) -> Side | None:
    """Return what becomes of the side that the operand at `position` has."""
    old, op = node.operands[position].shape, node.op
    picks = op in _PICKING
    if side.kind >= Kind.MIXED:
        pools = picks and any(a > b == 1 for a, b in zip(old[1:-1], node.shape[1:], strict=False))
        return side._replace(kind=Kind.POOLED) if pools else side
    if op in ELEMENTWISE:
        return side
    if op is Primitive.RESHAPE:
        return _reshaped(side, old, node.shape)
    if found := _moved(node, position, side):
        return found
    if side.kind is Kind.OTHER:
        return None
    pooled = picks and node.shape[side.axis_in(old)] == 1
    return side._replace(kind=Kind.POOLED if pooled else Kind.MIXED, length=1, stride=1)


def _reshaped(side: Side, old: Shape, new: Shape) -> Side:
    """Let a side fill the axis that it leads, after upsampling or as tokens become a grid."""
    whole = Side.along(new, axis := side.axis_in(new))
    leads = axis > 0 and whole.length * whole.stride == side.length * side.stride
    fills = len(old) > 4 if whole.length > side.length else len(new) == 4
    return side._replace(length=whole.length, stride=whole.stride) if leads and fills else side


def _moved(node: Node, position: int, side: Side) -> Side | None:
    """Follow a side through an operation that works axis by axis, unless that loses it."""
    old, new, op = node.operands[position].shape, node.shape, node.op
    axis = side.axis_in(old)
    below = math.prod(old[axis + 1 :])
    # A side that is split into patches goes on as their count.
    within = max(side.stride // below, 1)
    length, uneven = divmod(side.length * side.stride, within * below)
    contracts = op is Primitive.MATMUL and axis == len(old) - 1 - position
    contracts |= op in _CONVOLUTIONS and (position > 0 or axis == len(old) - 1)
    if uneven or contracts or len(old) != len(new):
        return None
    if op is Primitive.TRANSPOSE:
        axis = node.param.index(axis)
    elif new[axis] != old[axis] or op in (Primitive.SLICE, Primitive.PAD):
        if new[axis] != old[axis] and (length < old[axis] or new[axis] == 1):
            return None
        if length == old[axis]:
            cell = (side.stop - side.start) / length
            start, stop = (side.start + cell * edge for edge in _edges(node, position, axis))
            side, length = side._replace(start=start, stop=stop), new[axis]
    return side._replace(length=length, stride=within * math.prod(new[axis + 1 :]))


def _edges(node: Node, position: int, axis: int) -> tuple[float, float]:
    """Return where an axis of the result begins and ends, counted in the operand's places."""
    old, new, op = node.operands[position].shape[axis], node.shape[axis], node.op
    if op is Primitive.CONCAT:
        before = sum(x.shape[axis] for x in node.operands[:position])
        return -before, new - before
    if op in (Primitive.SLICE, Primitive.PAD):
        window = Window(1, node.param[axis].step, before=-node.param[axis].start)
    elif op in WINDOWED:
        window = node.param[axis - 1]
    elif op is Primitive.TAKE and new < old:
        return math.nan, math.nan  # It may crop or scale down.
    else:
        return 0, old
    stride, spreads = window.stride, op in (Primitive.PAD, Primitive.CONV_INPUT_GRAD)
    if stride > 0 and (old * stride == new if spreads else new * stride == old):
        return 0, old
    start = (window.span - stride) / 2 - window.before
    return (-start / stride, (new - start) / stride) if spreads else (start, start + new * stride)
