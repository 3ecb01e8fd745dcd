"""Reverse-mode differentiation: a table of rules, and the pass that chains them."""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Container, Iterator, Sequence

from xpnet.backends import Array
from xpnet.graph import creation, elementwise, masking, recording, reducing, shaping
from xpnet.graph.accumulation import Totals
from xpnet.graph.batching import tracer_of
from xpnet.graph.elementwise import where
from xpnet.graph.loops.gradient import loop_parts
from xpnet.graph.nodes import Node, ancestors
from xpnet.graph.primitives import Primitive, Shape, as_slice, taps
from xpnet.graph.tracer import Tracer, emit

Rule = Callable[..., Array]


def _like(op: Primitive, operands: Sequence[Array], result: Array, y: Array) -> Array:
    """Record `op` with `y`'s parameter, giving an array of `result`'s type."""
    return emit(op, operands, result.shape, result.dtype, y.node.param)


def _sum_to(dy: Array, shape: Shape) -> Array:
    return reducing.sum(dy, axis=[a for a, n in enumerate(shape) if n == 1], keepdims=True)


def _winner(dy: Array, y: Array, mine: Array, other: Array) -> Array:
    """Equal operands share the gradient."""
    return where(mine == other, 0.5 * dy, where(mine == y, dy, 0))


def _extreme(dy: Array, y: Array, x: Array) -> Array:
    hit = creation.astype(x == y, x.dtype)
    return hit * (dy / _sum_to(hit, y.shape))


def _product(dy: Array, y: Array, x: Array) -> Array:
    """Multiply what comes before each element by what comes after it, so nothing is divided."""
    axes = y.node.param
    moved = shaping.moveaxis(x, axes, range(len(axes)))
    rows = shaping.reshape(moved, (math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :]))
    before, after = (
        reducing.cumulative_prod(each, axis=0, include_initial=True)[:-1]
        for each in (rows, rows[::-1])
    )
    others = shaping.reshape(before * after[::-1], moved.shape)
    return dy * shaping.moveaxis(others, range(len(axes)), axes)


def _right_factor(dy: Array, y: Array, left: Array, right: Array) -> Array:
    """A stack of transposed matrices gets a transposed gradient, which then needs no copy."""
    turned = right.node.op is Primitive.TRANSPOSE and right.node.param[-1] != right.ndim - 1
    return (dy.mT @ left).mT if turned and right.ndim > 2 else left.mT @ dy


def _max_pool(dy: Array, y: Array, x: Array) -> Array:
    dtype = "uint8" if math.prod(window.size for window in y.node.param) < 256 else "int32"
    argmax = emit(Primitive.POOL_ARGMAX, [x], y.shape, dtype, y.node.param)
    return _like(Primitive.UNPOOL, [dy, argmax], x, y)


def _unpool(dy: Array, y: Array, x: Array, argmax: Array = None) -> Array:
    if argmax is None:
        return _like(Primitive.SUM_POOL, [dy], x, y)
    windows, total = y.node.param, creation.zeros_like(x)
    for number, tap in enumerate(taps(windows)):
        spans = [w.overlap(t, n) for w, t, n in zip(windows, tap, y.shape[1:-1], strict=True)]
        read = dy[:, *(as_slice(sources) for _, sources in spans)]
        places = (range(x.shape[0]), *(outputs for outputs, _ in spans), range(x.shape[-1]))
        total += where(argmax == number, emit(Primitive.PAD, [read], x.shape, x.dtype, places), 0)
    return total


def _passes(dy: Array, *_: Array) -> Array:
    return dy


# Each function takes (output gradient, output, *operands), and there is one for each operand.
# The tracer makes broadcasting explicit and matmul operands at least 2-D, so no rule repairs
# shapes. `None` marks an operand that holds no floats.
GRADIENTS: dict[Primitive, tuple[Rule | None, ...]] = {
    Primitive.IDENTITY: (_passes,),
    Primitive.CAST: (lambda dy, y, x: creation.astype(dy, x.dtype),),
    Primitive.NEGATIVE: (lambda dy, y, x: -dy,),
    Primitive.ABS: (lambda dy, y, x: dy * elementwise.sign(x),),
    # Rules use the output where they can, so that the input need not be stored.
    Primitive.RELU: (lambda dy, y, x: where(y <= 0, 0, dy),),
    Primitive.SQRT: (lambda dy, y, x: 0.5 * dy / y,),
    Primitive.EXP: (lambda dy, y, x: dy * y,),
    Primitive.EXPM1: (lambda dy, y, x: dy * elementwise.exp(x),),
    Primitive.LOG: (lambda dy, y, x: dy / x,),
    Primitive.LOG1P: (lambda dy, y, x: dy / (1 + x),),
    Primitive.TANH: (lambda dy, y, x: dy * (1 - y * y),),
    Primitive.ERF: (lambda dy, y, x: dy * (2 / math.sqrt(math.pi)) * elementwise.exp(-x * x),),
    Primitive.SIN: (lambda dy, y, x: dy * elementwise.cos(x),),
    Primitive.COS: (lambda dy, y, x: -dy * elementwise.sin(x),),
    Primitive.ADD: (_passes, _passes),
    Primitive.SUBTRACT: (_passes, lambda dy, y, a, b: -dy),
    Primitive.MULTIPLY: (lambda dy, y, a, b: dy * b, lambda dy, y, a, b: dy * a),
    Primitive.DIVIDE: (lambda dy, y, a, b: dy / b, lambda dy, y, a, b: -dy * y / b),
    Primitive.FMOD: (_passes, lambda dy, y, a, b: -dy * elementwise.round((a - y) / b)),
    Primitive.POW: (
        lambda dy, y, a, b: where(b == 0, 0, dy * b * a ** (b - 1)),
        lambda dy, y, a, b: dy * y * elementwise.log(where(a == 0, 1, a)),
    ),
    Primitive.MAXIMUM: (_winner, lambda dy, y, a, b: _winner(dy, y, b, a)),
    Primitive.MINIMUM: (_winner, lambda dy, y, a, b: _winner(dy, y, b, a)),
    Primitive.WHERE: (
        None,
        lambda dy, y, condition, a, b: where(condition, dy, 0),
        lambda dy, y, condition, a, b: where(condition, 0, dy),
    ),
    Primitive.BROADCAST: (lambda dy, y, x: _sum_to(dy, x.shape),),
    Primitive.RESHAPE: (lambda dy, y, x: shaping.reshape(dy, x.shape),),
    Primitive.TRANSPOSE: (lambda dy, y, x: shaping.moveaxis(dy, range(x.ndim), y.node.param),),
    Primitive.SLICE: (lambda dy, y, x: _like(Primitive.PAD, [dy], x, y),),
    Primitive.PAD: (lambda dy, y, x: _like(Primitive.SLICE, [dy], x, y),),
    Primitive.SUM: (lambda dy, y, x: creation.broadcast_to(dy, x.shape),),
    Primitive.PROD: (_product,),
    Primitive.MAX: (_extreme,),
    Primitive.MIN: (_extreme,),
    Primitive.TAKE: (
        lambda dy, y, table, rows: _like(Primitive.SCATTER_ADD, [dy, rows], table, y),
        None,
    ),
    Primitive.SCATTER_ADD: (lambda dy, y, x, rows: _like(Primitive.TAKE, [dy, rows], x, y), None),
    Primitive.MATMUL: (
        lambda dy, y, left, right: dy @ right.mT,
        _right_factor,
    ),
    Primitive.CONV: (
        lambda dy, y, x, kernel: _like(Primitive.CONV_INPUT_GRAD, [dy, kernel], x, y),
        lambda dy, y, x, kernel: _like(Primitive.CONV_KERNEL_GRAD, [x, dy], kernel, y),
    ),
    Primitive.CONV_INPUT_GRAD: (
        lambda dy, y, g, kernel: _like(Primitive.CONV, [dy, kernel], g, y),
        lambda dy, y, g, kernel: _like(Primitive.CONV_KERNEL_GRAD, [dy, g], kernel, y),
    ),
    Primitive.CONV_KERNEL_GRAD: (
        lambda dy, y, x, g: _like(Primitive.CONV_INPUT_GRAD, [g, dy], x, y),
        lambda dy, y, x, g: _like(Primitive.CONV, [x, dy], g, y),
    ),
    Primitive.MAX_POOL: (_max_pool,),
    Primitive.SUM_POOL: (lambda dy, y, x: _like(Primitive.UNPOOL, [dy], x, y),),
    Primitive.UNPOOL: (_unpool, None),
}

# Gradients end here, and at every result that is not a float.
NOT_DIFFERENTIABLE = frozenset({Primitive.STOP_GRADIENT, Primitive.FLOOR})


def _parts(
    active: Container[Node], risky: Container[Node], dy: Array, y: Tracer, *operands: Tracer
) -> Iterator[tuple[Node, Array]]:
    """Yield each of `y`'s operands that is `active`, with its part of the gradient."""
    if y.node.op is Primitive.CONCAT:
        axis = y.node.param
        edges = itertools.accumulate((x.shape[axis] for x in operands), initial=0)
        for x, (start, stop) in zip(operands, itertools.pairwise(edges), strict=True):
            if x.node in active:
                yield x.node, dy[*[slice(None)] * axis, start:stop]
    else:
        given = masking.guarded_operands(y, operands, risky)
        for x, rule in zip(operands, GRADIENTS[y.node.op], strict=False):
            if rule and x.node in active:
                yield x.node, masking.guarded_part(rule(dy, y, *given), dy, y, risky)


def backpropagate(output: Tracer, sources: Sequence[Tracer]) -> list[Tracer]:
    """Record the gradient of the scalar `output` by each of `sources`."""
    seeds = [(output.node, creation.ones_like(output))]
    found = _pull_back(masking.at_risk(output), seeds, [x.node for x in sources])
    return [found[x.node] if x.node in found else creation.zeros_like(x) for x in sources]


def _pull_back(
    risky: Container[Node], seeds: Sequence[tuple[Node, Array]], sources: Sequence[Node]
) -> dict[Node, Array]:
    """Given the gradients of some nodes, record those of the `sources` that they depend on."""
    active, nodes = set(sources), []
    for node in ancestors((y for y, _ in seeds), min((x.serial for x in active), default=0)):
        differentiable = node.dtype.kind == "f" and node.op not in NOT_DIFFERENTIABLE
        if differentiable and not active.isdisjoint(node.operands):
            active.add(node)
            nodes.append(node)

    totals = Totals(nodes)
    for node, dy in seeds:
        totals.add(node, dy)
    of_results: dict[Node, dict[int, Array]] = collections.defaultdict(dict)  # By SCAN.
    for node in reversed(nodes):
        if node not in totals and node not in of_results:
            continue
        with recording.origin(node.origin, node.op):
            if node.op is Primitive.RESULT:
                of_results[node.operands[0]][node.param] = totals[node]
                continue
            if node.op is Primitive.SCAN:
                in_body = functools.partial(_pull_back, risky)
                parts = loop_parts(node, of_results[node], active, in_body)
            else:
                parts = _parts(active, risky, totals[node], *map(tracer_of, (node, *node.operands)))
            for operand, part in parts:
                totals.add(operand, part)
    return {x: totals[x] for x in sources if x in totals}
