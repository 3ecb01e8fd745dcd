"""Running what is computed for one input on any number of inputs, as JAX's `vmap` does.

The code is traced on stand-ins with one input's shapes, so every reshape means what it says. Each
node that depends on a stand-in is then recorded again, for all inputs at once. An array of shape
`(a, b)` becomes `(count * a, b)`, with one input's part after another. Where `a` is a batch of 1,
that is the graph which code for any batch size would have given.
"""

import dataclasses
import math
from collections.abc import Callable, Container, Iterator
from typing import Any

from xpnet.backends import Array
from xpnet.graph import namespace, recording
from xpnet.graph.nodes import Graph, Node
from xpnet.graph.primitives import REDUCTIONS, Shape
from xpnet.graph.primitives import Primitive as Op
from xpnet.graph.tracer import Tracer, emit

xp: Any = namespace
CONVOLUTIONS = (Op.CONV, Op.CONV_INPUT_GRAD)


def tracer_of(node: Node) -> Tracer:
    state = recording.current()
    assert state is not None
    return Tracer(node, state)


def unseen(root: Node, seen: Container[Node]) -> Iterator[Node]:
    """Yield what `root` depends on, operands first. The caller adds each node to `seen`."""
    pending = [root]
    while pending:
        if pending[-1] in seen:
            pending.pop()
        elif operands := [x for x in pending[-1].operands if x not in seen]:
            pending += reversed(operands)
        else:
            yield pending.pop()


def batched(graph: Graph, count: int) -> Graph:
    """Return a graph that computes the outputs for `count` inputs, which lie end to end."""
    with recording.recording(recording.Recording()):
        each = Batching(count)
        inputs = [each.new_input(node).node for node in graph.inputs]
        return Graph(inputs, [each.real(tracer_of(node)).node for node in graph.outputs], {})


class Batching:
    """The stand-ins of one call, and the real arrays for `count` inputs that belong to them."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._joined: dict[Node, Array | None] = {}  # `None` if it is the same for all inputs.

    def stand_in(self, x: Array, shape: Shape) -> Array:
        """Return a tracer for the part of `x` that one input has, whose shape is `shape`."""
        part = emit(Op.INPUT, (), shape, x.dtype)
        self.bind(part.node, x)
        return part

    def bind(self, part: Node, x: Array) -> None:
        """Make a node stand for the part of `x` that one input has."""
        self._joined[part] = xp.reshape(x, self._shape(tracer_of(part).shape))

    def new_input(self, part: Node) -> Array:
        """Make a graph's input a stand-in, and return the input for all that replaces it."""
        self._joined[part] = emit(Op.INPUT, (), self._shape(part.shape), part.dtype, part.param)
        return self._joined[part]

    def real(self, part: Array) -> Array:
        """Return what was computed from stand-ins, for all inputs."""
        self._record(part.node)
        return self._for_each(part.node)

    def varies(self, node: Node) -> bool:
        """Tell whether a node depends on a stand-in."""
        self._record(node)
        return self._joined[node] is not None

    def through(self, layer: Callable[[Array], Array], part: Array) -> Array:
        """Apply a layer that keeps shapes to all inputs together, as BatchNorm needs."""
        self._record(part.node)
        joined = self._joined[part.node]
        return layer(part) if joined is None else self.stand_in(layer(joined), part.shape)

    def _record(self, root: Node) -> None:
        for node in unseen(root, self._joined):
            varies = [self._joined[x] is not None for x in node.operands]
            with recording.origin(node.origin):
                self._joined[node] = self._batched(node, varies) if any(varies) else None

    def _shape(self, shape: Shape) -> Shape:
        return self._count * math.prod(shape[:1]), *shape[1:]

    def _for_each(self, node: Node) -> Array:
        """Return a node's joined array, repeating it if all inputs share it."""
        if (joined := self._joined[node]) is not None:
            return joined
        x = tracer_of(node.operands[0] if node.op is Op.BROADCAST else node)
        if math.prod(x.shape[:1]) == 1:
            return xp.broadcast_to(x, self._shape(node.shape))
        return xp.reshape(xp.broadcast_to(x, (self._count, *node.shape)), self._shape(node.shape))

    def _stacked(self, node: Node) -> Array:
        return xp.reshape(self._for_each(node), (self._count, *node.shape))

    def _batched(self, node: Node, varies: list[bool]) -> Array:
        op, shape, param = node.op, self._shape(node.shape), node.param
        if op in (Op.TAKE, Op.SCATTER_ADD):
            return self._picked(node, varies)
        if op is Op.SCAN:
            return self._loop(node, varies)
        if op is Op.RESULT:
            return self._result(node)
        if has_own_kernels(node, varies):
            return self._with_own_kernels(node)
        if op in CONVOLUTIONS or (op is Op.MATMUL and len(shape) == 2 and not varies[1]):
            x, shared = node.operands
            return emit(op, [self._for_each(x), tracer_of(shared)], shape, node.dtype, param)
        if not _works_on_first_axis(node):
            operands = list(map(self._for_each, node.operands))
            if op in (Op.SLICE, Op.PAD):
                param = (range(operands[0].node.shape[0]), *param[1:])
            return emit(op, operands, shape, node.dtype, param)
        operands = list(map(self._stacked, node.operands))
        param = _one_axis_later(node, operands[0].node.shape[0])
        return xp.reshape(emit(op, operands, (self._count, *node.shape), node.dtype, param), shape)

    def _loop(self, scan: Node, varies: list[bool]) -> Array:
        """Run one loop, whose body is for all inputs. Every carry may come to vary."""
        loop, each, inputs, operands = scan.param, Batching(self._count), [], []
        for number, (part, x) in enumerate(zip(loop.body.inputs, scan.operands, strict=True)):
            if not (varies[number] or number < loop.carries):
                inputs.append(part)
                operands.append(tracer_of(x))
                continue
            inputs.append(each.new_input(part).node)
            if loop.carries <= number < loop.carries + loop.sequences:
                by_step = xp.moveaxis(self._stacked(x), 1, 0)
                operands.append(xp.reshape(by_step, (loop.length, *self._shape(part.shape))))
            else:
                operands.append(self._for_each(x))
        body = Graph(inputs, [each.real(tracer_of(y)).node for y in loop.body.outputs], {})
        return emit(Op.SCAN, operands, (), scan.dtype, dataclasses.replace(loop, body=body))

    def _result(self, node: Node) -> Array:
        loop, scan = node.operands[0].param, self._for_each(node.operands[0])
        if node.param < loop.carries:
            return emit(Op.RESULT, [scan], self._shape(node.shape), node.dtype, node.param)
        length, *shape = node.shape
        y = emit(Op.RESULT, [scan], (length, *self._shape((*shape,))), node.dtype, node.param)
        by_input = xp.moveaxis(xp.reshape(y, (length, self._count, *shape)), 1, 0)
        return xp.reshape(by_input, self._shape(node.shape))

    def _picked(self, node: Node, varies: list[bool]) -> Array:
        """Take from, or add into, each input's own part of a joined table."""
        (x, indices), shape = node.operands, self._shape(node.shape)
        if node.op is Op.TAKE and not varies[0]:
            return emit(Op.TAKE, [tracer_of(x), self._for_each(indices)], shape, node.dtype)
        if node.op is Op.TAKE and not varies[1]:
            table = xp.moveaxis(self._stacked(x), 1, 0)
            size = (*indices.shape, *table.shape[1:])
            taken = emit(Op.TAKE, [table, tracer_of(indices)], size, node.dtype)
            return xp.reshape(xp.moveaxis(taken, 0, 1), shape)
        own, length = self._stacked(indices), (x if node.op is Op.TAKE else node).shape[0]
        starts = xp.arange(self._count, dtype=own.dtype)[:, None] * length
        moved = xp.where((own >= 0) & (own < length), own + starts, -1)
        return emit(node.op, [self._for_each(x), xp.reshape(moved, -1)], shape, node.dtype)

    def _with_own_kernels(self, node: Node) -> Array:
        """Convolve each input with its own kernel, as one group of a grouped convolution."""
        moved = (xp.moveaxis(self._stacked(x), 0, -2) for x in node.operands)
        grouped = [xp.reshape(x, (*x.shape[:-2], -1)) for x in moved]
        *shape, channels = node.shape
        y = emit(node.op, grouped, (*shape, self._count * channels), node.dtype, node.param)
        y = xp.moveaxis(xp.reshape(y, (*shape, self._count, channels)), -2, 0)
        return xp.reshape(y, self._shape(node.shape))


def has_own_kernels(node: Node, varies: list[bool]) -> bool:
    """Tell whether a convolution, of whose operands these vary, needs a group for each input."""
    return node.op is Op.CONV_KERNEL_GRAD or (node.op in CONVOLUTIONS and varies[1])


def _works_on_first_axis(node: Node) -> bool:
    """Tell whether a node would mix the inputs that are joined along that axis."""
    old = node.operands[0].shape
    match node.op:
        case Op.BROADCAST:
            return old[0] != node.shape[0]
        case Op.SLICE | Op.PAD:
            return bool(node.param[0] != range(max(old[0], node.shape[0])))
        case Op.TRANSPOSE:
            return bool(node.param[0] != 0)
        case Op.CONCAT:
            return bool(node.param == 0)
        case Op.MATMUL:
            return len(old) == 2
    return node.op in REDUCTIONS and 0 in node.param


def _one_axis_later(node: Node, length: int) -> Any:
    """Return a node's `param` for operands that have a new first axis of this length."""
    match node.op:
        case Op.SLICE | Op.PAD:
            return range(length), *node.param
        case Op.TRANSPOSE:
            return 0, *(axis + 1 for axis in node.param)
        case Op.CONCAT:
            return node.param + 1
    return tuple(axis + 1 for axis in node.param) if node.op in REDUCTIONS else None
