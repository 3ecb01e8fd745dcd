"""Adding up the parts of each node's gradient.

A slice's gradient is a PAD, and a gather's a SCATTER_ADD, each as large as the array that was
read. Adding n of those would cost n times that array. So they wait until all are known, and are
then joined: the PADs' contents side by side in a CONCAT, and the SCATTER_ADDs into a single one.
"""

import collections
import functools
import heapq
import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from xpnet.backends import Array
from xpnet.graph import creation, recording, shaping
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import VIEWS, Primitive, Shape
from xpnet.graph.symbolic import rows_in
from xpnet.graph.tracer import Tracer, emit


class Totals:
    """The gradients of `nodes`, which are listed operands first, and of their operands.

    A loop may make an equal view in each turn, such as the transpose within `take`. The first of
    those views gets the waiting parts of them all, as its gradient is asked for last.
    """

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._sums: dict[Node, Tracer] = {}
        self._waiting: dict[Node, list[Tracer]] = collections.defaultdict(list)
        self._first: dict[Node, Node] = {}
        views: dict[Hashable, Node] = {}
        for node in nodes:
            if node.op in VIEWS:
                (x,) = node.operands
                key = (node.op, self._first.get(x, x), node.shape, node.param)
                self._first[node] = views.setdefault(key, node)

    def add(self, node: Node, part: Tracer) -> None:
        op = part.node.op  # The rows of padded batches cannot be joined end to end.
        if op is Primitive.PAD or (
            op is Primitive.SCATTER_ADD and not rows_in(_operand(part).shape[0])
        ):
            self._waiting[self._first.get(node, node)].append(part)
        else:
            self._add_now(node, part)

    def __contains__(self, node: Node) -> bool:
        return node in self._sums or node in self._waiting

    def __getitem__(self, node: Node) -> Tracer:
        """Return a node's gradient, once all its parts have been added."""
        waiting = self._waiting.pop(node, [])
        for op, join in ((Primitive.PAD, _join_pads), (Primitive.SCATTER_ADD, _join_scatters)):
            if parts := [part for part in waiting if part.node.op is op]:
                with recording.origin(parts[-1].node.origin):
                    self._add_now(node, join(parts) if len(parts) > 1 else parts[0])
        return self._sums[node]

    def _add_now(self, node: Node, part: Array) -> None:
        self._sums[node] = self._sums[node] + part if node in self._sums else part


def _operand(x: Tracer, index: int = 0) -> Tracer:
    return Tracer(x.node.operands[index], x.state)


def _join_scatters(parts: Sequence[Tracer]) -> Tracer:
    values, rows = (shaping.concat([_operand(part, index) for part in parts]) for index in (0, 1))
    return emit(Primitive.SCATTER_ADD, [values, rows], parts[0].shape, parts[0].dtype)


class _Piece(NamedTuple):
    """A value, and its place in a larger array. `spans` omits the axes that it covers whole."""

    value: Tracer
    spans: dict[int, range]


def _join_pads(pads: Sequence[Tracer]) -> Tracer:
    pieces = [piece for piece in map(_contents, pads) if piece.value.node.size]
    return _assemble(pieces, pads[0].shape) if pieces else pads[0]


def _contents(pad: Tracer) -> _Piece:
    """Return what a PAD, or a PAD of PADs, places. Its spans all run forwards."""
    value, places = _operand(pad), pad.node.param
    while value.node.op is Primitive.PAD and value.node.size:
        places = list(map(_within, places, value.node.param))
        value = _operand(value)
    if backwards := [axis for axis, span in enumerate(places) if span.step < 0 and len(span) > 1]:
        value = shaping.flip(value, axis=backwards)
    spans = enumerate(map(_forwards, places))
    return _Piece(value, {a: span for a, span in spans if span != range(pad.node.shape[a])})


def _within(outer: range, inner: range) -> range:
    """Return the positions of `outer` that `inner` picks."""
    start, step = outer.start + inner.start * outer.step, outer.step * inner.step
    return range(start, start + len(inner) * step, step)


def _forwards(span: range) -> range:
    if len(span) <= 1:
        return range(span.start, span.start + len(span))
    return range(min(span[0], span[-1]), max(span[0], span[-1]) + 1, abs(span.step))


def _assemble(pieces: Sequence[_Piece], shape: Shape) -> Tracer:
    """Return the sum of `pieces`, each in its place in zeros of `shape`.

    Each is joined to others along the axis of which it covers the least, as that needs the fewest
    zeros around it. Every level of the recursion deals with one axis.
    """
    if len(pieces) == 1:
        return _pad(pieces[0], shape)
    terms, groups = [], collections.defaultdict(list)
    for piece in pieces:
        if piece.spans:
            _, axis = min((len(span) / shape[a], a) for a, span in piece.spans.items())
            groups[axis, piece.spans[axis].step].append(piece)
        else:
            terms.append(piece.value)
    for (axis, step), group in groups.items():
        if len({piece.spans[axis] for piece in group}) > 1 and step > 1:
            terms.append(_interleave(group, shape, axis, step))
        else:
            terms.append(_join_along(group, shape, axis))
    return _sum(terms)


def _pad(piece: _Piece, shape: Shape) -> Tracer:
    value, spans = piece
    places = tuple(spans.get(axis, range(n)) for axis, n in enumerate(value.node.shape))
    return emit(Primitive.PAD, [value], shape, value.dtype, places) if spans else value


def _interleave(pieces: Sequence[_Piece], shape: Shape, axis: int, step: int) -> Array:
    """Fold `axis` into rows of `step` positions, where each strided span is part of a column."""
    rows = (shape[axis] + step - 1) // step
    folded = []
    for value, spans in pieces:
        row, column = divmod(spans[axis].start, step)
        places = {a + (a > axis): span for a, span in spans.items() if a != axis}
        places[axis + 1] = range(column, column + 1)
        if len(spans[axis]) < rows:
            places[axis] = range(row, row + len(spans[axis]))
        folded.append(_Piece(shaping.expand_dims(value, axis + 1), places))
    total = _assemble(folded, _resized(shape, axis, rows, step))
    unfolded = shaping.reshape(total, _resized(shape, axis, rows * step))
    return unfolded[*[slice(None)] * axis, : shape[axis]]


def _join_along(pieces: Sequence[_Piece], shape: Shape, axis: int) -> Tracer:
    """Assemble pieces whose spans on `axis` are all equal, or all without a stride."""
    by_span = collections.defaultdict(list)
    for value, spans in pieces:
        others = {a: span for a, span in spans.items() if a != axis}
        by_span[spans[axis]].append(_Piece(value, others))
    slabs = {
        span: _assemble(group, _resized(shape, axis, len(span))) for span, group in by_span.items()
    }
    runs = {}
    for extent, run in _overlapping_runs(slabs):
        layers = ({span: slabs[span] for span in layer} for layer in _layers(run))
        runs[extent] = _sum(_side_by_side(layer, axis, extent) for layer in layers)
    return _side_by_side(runs, axis, range(shape[axis]))


def _overlapping_runs(spans: Iterable[range]) -> Iterator[tuple[range, list[range]]]:
    """Yield each stretch that overlapping spans cover, with those spans, in ascending order."""
    extent, *rest = sorted(spans, key=lambda span: span.start)
    run = [extent]
    for span in rest:
        if span.start < extent.stop:
            extent = range(extent.start, max(extent.stop, span.stop))
            run.append(span)
        else:
            yield extent, run
            extent, run = span, [span]
    yield extent, run


def _layers(spans: Iterable[range]) -> list[list[range]]:
    """Deal spans, sorted by start, into the fewest lists within which none overlap."""
    layers: list[list[range]] = []
    ends: list[tuple[int, int]] = []  # A heap of each layer's end and its number.
    for span in spans:
        if ends and ends[0][0] <= span.start:
            _, number = heapq.heappop(ends)
        else:
            number = len(layers)
            layers.append([])
        layers[number].append(span)
        heapq.heappush(ends, (span.stop, number))
    return layers


def _side_by_side(slabs: dict[range, Tracer], axis: int, extent: range) -> Tracer:
    """Fill `extent` with slabs at ascending, disjoint spans, and with zeros between them."""
    span, first = next(iter(slabs.items()))
    if span == extent:
        return first
    shape = _resized(first.shape, axis, len(extent))
    if len(slabs) == 1:
        place = range(span.start - extent.start, span.stop - extent.start, span.step)
        return _pad(_Piece(first, {axis: place}), shape)

    @functools.cache
    def zeros(length: int) -> Tracer:
        return creation.zeros(_resized(shape, axis, length), dtype=first.dtype)

    parts, end = [], extent.start
    for span, slab in slabs.items():
        parts += [zeros(span.start - end), slab] if end < span.start else [slab]
        end = span.stop
    if end < extent.stop:
        parts.append(zeros(extent.stop - end))
    return emit(Primitive.CONCAT, parts, shape, first.dtype, axis)


def _resized(shape: Shape, axis: int, *lengths: int) -> Shape:
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def _sum(terms: Iterable[Tracer]) -> Tracer:
    return functools.reduce(operator.add, terms)
