"""Reading from a traced output how a model ends, and finding the logits behind probabilities.

This looks at the graph and not at the last layer, so it sees through nested models and into
users' own layers. A softmax or a sigmoid is matched by its form, which also gives the logits. Any
other ending is tried on random numbers, to see whether it can only give probabilities.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Literal, TypeAlias

import numpy as np

from xpnet.backends import NUMPY, Array, to_numpy
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.nodes import Graph, Node, ancestors, count_steps
from xpnet.graph.primitives import VIEWS
from xpnet.graph.primitives import Primitive as Op
from xpnet.graph.shaping import reshape
from xpnet.graph.symbolic import NeedsConcrete
from xpnet.graph.timing import matrix_flops
from xpnet.graph.tracer import Tracer
from xpnet.graph.variable import Variable

Link: TypeAlias = Literal["softmax", "sigmoid"]
Ending: TypeAlias = Literal["softmax", "sigmoid", "log_softmax", "unclear", "other"]

_PRODUCTS = (Op.MATMUL, Op.CONV)
_RANGES = {Op.RELU: (0.0, math.inf), Op.TANH: (-1.0, 1.0)}
_SCALES = (1.0, 10.0, 1e6)
_VARIABLE_SIZES = (1.0, 0.01, 100.0)
_PROBED_ROWS = 32  # In each trial.
_PROBED_STEPS = 4  # Of a recurrent layer.
_MOST_STEPS = 2**12  # Of other loops, for a trial.
_ROUNDING = 1e-4


def split_link(output: Array) -> tuple[Link | None, Array]:
    """Return the function that made `output` a probability, and its argument; or no link."""
    if isinstance(output, Tracer):
        node = _source(output.node)
        if (logits := _before_softmax(node)) and node.shape[-1] == output.node.shape[-1]:
            return "softmax", reshape(Tracer(logits, output.state), output.shape)
        if found := _before_sigmoid(node):
            argument = reshape(Tracer(found[0], output.state), output.shape)
            return "sigmoid", -argument if found[1] else argument
    return None, output


def ending_of(output: Array, from_logits: bool | None = None) -> Ending:
    """Say how a traced output ends.

    Any other ending that can only give probabilities is like "softmax" if no row sums to more than
    1, and otherwise like "sigmoid". That is looked for only if `from_logits` does not say.
    """
    if link := split_link(output)[0]:
        return link
    if is_log_softmax(output):
        return "log_softmax"
    if from_logits is not None or not isinstance(output, Tracer):
        return "other"
    return "unclear" if _hides_link(output) else _probed(output)


def link_of(ending: Ending) -> Link | None:
    """Return the link that an ending is, or is like."""
    return ending if ending in ("softmax", "sigmoid") else None


def repeats_link(output: Array) -> bool:
    """Tell whether `output` is the softmax of a softmax, or the sigmoid of a sigmoid."""
    link, logits = split_link(output)
    if link == "softmax" and (node := _source(logits.node)).op is Op.SUBTRACT:
        logits = Tracer(node.operands[0], output.state)  # Before each row's maximum was taken off.
    return link is not None and split_link(logits)[0] == link


def _hides_link(output: Tracer) -> bool:
    """Tell whether a softmax or sigmoid lies between the last weights and `output`."""
    seen, pending = set(), [output.node]
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if _redistributes(node) or _before_softmax(node, any_axis=True) or _before_sigmoid(node):
            return True
        if node.op not in _PRODUCTS and not _is_recurrent(node):
            pending += _before_silu(node) or node.operands
    return False


def _is_recurrent(node: Node) -> bool:
    """Match a loop whose steps have products."""
    return node.op is Op.SCAN and matrix_flops(node) > 0


def _redistributes(node: Node) -> bool:
    """Match a softmax times weights that are now a stochastic matrix, as for noisy labels."""
    if node.op is not Op.MATMUL or not _before_softmax(_source(node.operands[0])):
        return False
    if (weights := node.operands[1]).op is not Op.READ or node.shape[-1] == 1:
        return False
    matrix = to_numpy(weights.param.storage)
    return bool((matrix >= 0).all() and (abs(matrix.sum(axis=-1) - 1) < _ROUNDING).all())


def is_log_softmax(output: Array) -> bool:
    """Tell whether `output` is `z - log(sum(exp(z)))`. Such values are their own logits.

    It may also be spelled `z - log1p(sum(exp(z) - ones) + (sum(ones) - 1))`.
    """
    if not isinstance(output, Tracer) or (node := _source(output.node)).op is not Op.SUBTRACT:
        return False
    inner = _source(node.operands[1], Op.BROADCAST)
    split = (Op.LOG1P, Op.ADD, Op.SUM, Op.SUBTRACT, Op.EXP)
    for op in split if inner.op is Op.LOG1P else (Op.LOG, Op.SUM, Op.EXP):
        inner = _unguarded(inner)
        if inner.op is not op or (op is Op.SUM and inner.param != (len(node.shape) - 1,)):
            return False
        inner = inner.operands[0]
    return inner is node.operands[0] and node.shape[-1] == output.node.shape[-1]


def is_raw(output: Array) -> bool:
    """Tell whether `output` is a product with weights or a log-softmax, so no probability."""
    if not isinstance(output, Tracer):
        return False
    if is_log_softmax(output):
        return True
    step = _last_step(output)
    return step.op in _PRODUCTS and not (_redistributes(step) or link_of(_probed(output)))


def may_be_negative(output: Array) -> bool:
    """Tell whether `output` is a product with weights, or a tanh, with nothing but sums after."""
    return isinstance(output, Tracer) and _source(output.node, Op.ADD).op in (*_PRODUCTS, Op.TANH)


def is_opaque(output: Array) -> bool:
    """Tell whether nothing can be known about how `output` was computed."""
    return not isinstance(output, Tracer) or _source(output.node).op in (Op.INPUT, Op.CONSTANT)


def is_given(output: Array) -> bool:
    """Tell whether `output` is opaque, or a cast, a slice or a reordering of what is."""
    if not isinstance(output, Tracer):
        return True
    return _source(output.node, Op.CAST, *VIEWS).op in (Op.INPUT, Op.CONSTANT)


def bounds_of(output: Tracer) -> tuple[float, float]:
    """Return the bounds that the last activation puts on `output`."""
    if split_link(output)[0]:
        return 0.0, 1.0
    return _RANGES.get(_source(output.node).op, (-math.inf, math.inf))


def _last_step(output: Tracer) -> Node:
    """Return what comes before any bias and ReLU or tanh."""
    node = _source(output.node)
    while node.op in (Op.ADD, *_RANGES):
        node = _source(node.operands[0])
    return node


def _probed(output: Tracer) -> Ending:
    if is_opaque(output) or output.dtype.kind != "f" or not output.size:
        return "other"
    node = _source(output.node)
    if _applies_weights(_source(node.operands[0] if node.op in _RANGES else node, Op.ADD)):
        return "other"  # The usual logits, which need no trial.
    if output.node not in (findings := output.state.findings):
        tape = output.state.tape
        if tape and not {*tape.inputs.values()}.isdisjoint(_since_the_weights(output.node)[0]):
            raise NeedsConcrete  # Random numbers in their place would say nothing.
        findings[output.node] = _probe(output.node)
    found: Ending = findings[output.node]
    return found


def _probe(output: Node) -> Ending:
    """Run what follows the last weights on random numbers, small and large."""
    units = output.shape[-1] if len(output.shape) > 1 else 1
    bounded, exclusive, normalised, seen = True, units > 1, units > 1, False
    if count_steps(graph := _after_the_weights(output)) > _MOST_STEPS:
        return "unclear"
    for values in _trials(graph, math.ceil(_PROBED_ROWS * units / output.size)):
        rows = values.reshape(-1, units)
        rows = rows[~np.isnan(rows).any(axis=1)]  # Such as 0 / 0, or an overflow in exp.
        with np.errstate(all="ignore"):
            sums = rows.sum(axis=1)
            bounded &= bool(((rows >= -_ROUNDING) & (rows <= 1 + _ROUNDING)).all())
            exclusive &= bool((sums <= 1 + 10 * _ROUNDING).all())
            normalised &= not len(rows) or bool(np.median(abs(sums - 1)) < 0.01)
        seen |= bool(rows.any())
        if not (bounded or normalised):
            return "other"
    if not seen:
        return "other"
    return ("softmax" if exclusive else "sigmoid") if bounded else "unclear"


def _trials(graph: Graph, batches: int) -> Iterator[Array]:
    """Yield the output for so many random batches at each scale of the products and the Variables.

    The Variables' values do not depend on the batch's size, so that every trace gets one answer.
    """
    run, for_data, for_variables = Interpreter(graph, NUMPY), *map(np.random.default_rng, (0, 1))
    settings: list[tuple[float, int | None]] = [(1.0, 1)]
    if any(isinstance(node.param, Variable) for node in graph.inputs):
        settings = list(itertools.product(_VARIABLE_SIZES, (1, -1, None)))
    for (size, sign), scale in itertools.product(settings, _SCALES):
        fixed = {}
        for node in graph.inputs:
            if isinstance(node.param, Variable):
                signs = sign or for_variables.choice([-1, 1], node.shape)
                # One that is not trained may be a variance.
                signs = signs if node.param.trainable else 1
                fixed[node] = size * signs * for_variables.uniform(0.5, 2, node.shape)
        draws = [
            run(*(fixed.get(x, scale * for_data.standard_normal(x.shape)) for x in graph.inputs))
            for _ in range(batches)
        ]
        yield np.concatenate([values for (values,) in draws])


def _after_the_weights(output: Node) -> Graph:
    """Cut a graph at its last products with weights, which become inputs, as do all Variables.

    It computes in float64, so that large inputs do not round its results out of their range.
    """
    inputs, inner = _since_the_weights(output)
    new: dict[Node, Node] = {}
    for node in sorted(inputs | inner, key=lambda node: node.serial):
        dtype = np.dtype(np.float64) if node.dtype.kind == "f" else node.dtype
        if node in inputs:
            new[node] = Node(Op.INPUT, (), node.shape, dtype, node.param)
        else:
            param = node.param.astype(dtype) if node.op is Op.CONSTANT else node.param
            operands = tuple(new[x] for x in node.operands)
            new[node] = _shortened(Node(node.op, operands, node.shape, dtype, param))
    return Graph([copy for node, copy in new.items() if node in inputs], [new[output]], {})


def _shortened(node: Node) -> Node:
    """Let a recurrent loop take only a few steps, whose outputs then fill all its positions."""
    if _is_recurrent(node) and (loop := node.param).length > _PROBED_STEPS:
        firsts, sequences, captured = loop.parted(node.operands)
        operands = (*firsts, *(_cycled(x, _PROBED_STEPS) for x in sequences), *captured)
        loop = dataclasses.replace(loop, length=_PROBED_STEPS)
        return Node(Op.SCAN, operands, (), node.dtype, loop)
    if node.op is Op.RESULT and node.param >= (loop := node.operands[0].param).carries:
        few = dataclasses.replace(node, shape=(loop.length, *node.shape[1:]))
        return _cycled(few, node.shape[0])
    return node


def _cycled(x: Node, length: int) -> Node:
    rows = np.arange(length) % x.shape[0]
    positions = Node(Op.CONSTANT, (), rows.shape, rows.dtype, rows)
    return Node(Op.TAKE, (x, positions), (length, *x.shape[1:]), x.dtype)


def _since_the_weights(output: Node) -> tuple[set[Node], set[Node]]:
    """Return the inputs, Variables and products that lead to `output`, and the nodes between."""
    inputs, inner, pending = set(), set(), [output]
    while pending:
        node = pending.pop()
        if node.op is Op.READ or _is_input(node) or _applies_weights(node):
            inputs.add(node)
        elif node not in inner:
            inner.add(node)
            pending += node.operands
    return inputs, inner


def _is_input(node: Node) -> bool:
    """Match an input also after its cast, so that the dtype of the data makes no difference."""
    return _source(node, Op.CAST).op is Op.INPUT


def _applies_weights(node: Node) -> bool:
    if node.op in (Op.MATMUL, Op.TAKE):
        return any(map(_are_weights, reversed(node.operands)))
    return node.op in (Op.CONV, Op.CONV_INPUT_GRAD)


def _are_weights(node: Node) -> bool:
    """Match what comes from Variables and no input, unless it has been made probabilities."""
    if (node := _source(node, Op.CAST, *VIEWS)).op is Op.READ:
        return True
    if _before_softmax(node, any_axis=True) or _before_sigmoid(node):
        return False
    kinds = {each.op for each in ancestors([node])}
    return Op.READ in kinds and Op.INPUT not in kinds


def _source(node: Node, *also: Op) -> Node:
    while node.op in (Op.RESHAPE, Op.IDENTITY, *also):
        node = node.operands[0]
    return node


def _is_one(node: Node) -> bool:
    node = _source(node, Op.BROADCAST)
    return node.op is Op.CONSTANT and bool((node.param == 1).all())


def _unguarded(node: Node) -> Node:
    """Return the source of a sum, also behind the `where(sum == 0, 1, sum)` for masked rows."""
    node = _source(node, Op.BROADCAST)
    guards = node.op is Op.WHERE and _is_one(node.operands[1])
    return node.operands[2] if guards and node.operands[2] in node.operands[0].operands else node


def _same_exp(a: Node, b: Node) -> bool:
    return a.op is b.op is Op.EXP and a.operands == b.operands


def _before_softmax(node: Node, any_axis: bool = False) -> Node | None:
    """Match `exp(z) / sum(exp(z))`."""
    if node.op is not Op.DIVIDE:
        return None
    weights, total = node.operands[0], _unguarded(node.operands[1])
    if total.op is not Op.SUM or not _same_exp(weights, total.operands[0]):
        return None
    return weights.operands[0] if any_axis or total.param == (len(node.shape) - 1,) else None


def _before_sigmoid(node: Node) -> tuple[Node, bool] | None:
    """Match `ops.sigmoid(z)` or `1 / (1 + exp(z))`. Return `z`, and whether to negate it."""
    if node.op is not Op.DIVIDE or node.operands[1].op is not Op.ADD:
        return None
    top, terms = node.operands[0], node.operands[1].operands
    one, decay = terms if terms[1].op is Op.EXP else terms[::-1]
    if decay.op is not Op.EXP or not _is_one(one):
        return None
    if _is_one(top):
        return decay.operands[0], True
    folded = decay.operands[0]
    if top.op is folded.op is Op.WHERE and _is_one(top.operands[1]) and top.operands[2] is decay:
        return folded.operands[2], False
    return None


def _before_silu(node: Node) -> tuple[Node, ...]:
    """Match `z * sigmoid(z)`, which is no probability. Return `(z,)`, or nothing."""
    if node.op is Op.MULTIPLY:
        for z, gate in (node.operands, node.operands[::-1]):
            if _before_sigmoid(gate) == (z, False):
                return (z,)
    return ()
