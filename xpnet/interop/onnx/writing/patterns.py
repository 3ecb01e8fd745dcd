"""Finding in several primitives what ONNX has one operator for.

Activations are recognised by their own traces, so they are also found inside users' layers.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpnet import activations, ops
from xpnet.backends import NUMPY
from xpnet.compiler.simplify import simplify
from xpnet.graph import elementwise, sliding
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import REDUCTIONS
from xpnet.graph.primitives import Primitive as Op
from xpnet.graph.tracing import Spec, trace_once
from xpnet.interop.onnx.reading.operators import statistics
from xpnet.interop.onnx.writing import arrays, windows
from xpnet.interop.onnx.writing.builder import Builder, Stored
from xpnet.interop.onnx.writing.terms import Term

_ANY = {0.3125: "alpha", 0.4375: "min", 0.5625: "max"}  # In a template, these match any number.
_TEMPLATES: list[tuple[str, Callable[..., Any], dict[str, float]]] = [
    ("Softmax", ops.softmax, {}),
    ("LogSoftmax", ops.log_softmax, {}),
    ("LogSoftmax", statistics.log_softmax, {}),
    ("Sigmoid", ops.sigmoid, {}),
    ("Softplus", ops.softplus, {}),
    ("Softsign", activations.softsign, {}),
    ("LeakyRelu", lambda x: activations.leaky_relu(x, 0.3125), {}),
    ("Elu", lambda x: activations.elu(x, 0.3125), {}),
    ("Elu", activations.elu, {"alpha": 1.0}),
    ("Clip", lambda x: activations.relu(x, max_value=0.5625), {"min": 0.0}),
    ("Clip", lambda x: elementwise.clip(x, 0.4375, 0.5625), {}),
]


@functools.cache
def _graph_of(function: Callable[..., Any]) -> Node:
    return simplify(trace_once(function, [Spec((2, 3), np.dtype("float32"))]).graph).outputs[0]


def _matches(template: Node, term: Term, found: dict[str, Any]) -> bool:
    if template.op is Op.INPUT:
        return found.setdefault("x", term) is term
    if template.op is not term.op or template.dtype != term.dtype:
        return False
    if template.op is Op.CONSTANT:
        if (array := term.constant) is None or array.size > 1:
            return False
        wanted, number = template.param.item(), array.item()
        return bool(
            number == (found.setdefault(_ANY[wanted], number) if wanted in _ANY else wanted)
        )
    if template.op in REDUCTIONS and term.param != (found.setdefault("axis", term.param[0]),):
        return False
    return all(map(_matches, template.operands, term.operands, [found] * len(term.operands)))


def activation(add: Builder, term: Term) -> Stored | None:
    for name, function, given in _TEMPLATES:
        found: dict[str, Any] = dict(given)
        if _matches(_graph_of(function), term, found) and found["x"].dtype == term.dtype:
            order = add.order(x := found.pop("x"))
            if "axis" in found:
                found["axis"] = order.index(found["axis"])
            bounds = [
                add.constant(found.pop(end), x.dtype) for end in ("min", "max") if end in found
            ]
            return Stored(add(name, add.get(x, order), *bounds, **found), order)
    return None


def mean(add: Builder, term: Term) -> Stored | None:
    """Match a sum, perhaps reshaped, that is divided by the number of its terms."""
    if term.op is not Op.DIVIDE or (counts := term.operands[1].narrow).op is not Op.CONSTANT:
        return None
    top = term.operands[0]
    total = top.operands[0] if top.op is Op.RESHAPE else top
    if total.op not in (Op.SUM, Op.SUM_POOL) or (top.op is Op.RESHAPE and total.op is not Op.SUM):
        return None
    pairs = zip(total.nodes, counts.nodes, strict=True)
    if not all(np.all(_count(node) == given.param) for node, given in pairs):
        return None
    if total.op is Op.SUM_POOL:
        return (
            None
            if any(w.dilation > 1 for w in total.nodes[0].param)
            else windows.average_pool(add, total)
        )
    result = arrays.reduce(add, total, "Mean")
    return result if top is total else arrays.reshape(add, top, result)


def _count(total: Node) -> Any:
    (x,) = total.operands
    if total.op is Op.SUM:
        return total.dtype.type(math.prod(x.shape[axis] for axis in total.param))
    return sliding.sum_pool(NUMPY, total, np.ones((1, *x.shape[1:-1], 1), total.dtype))


def scaled_convolution(add: Builder, term: Term) -> Stored | None:
    """Take a constant for each channel, such as a bias or a BatchNorm's, into the Conv before."""
    if term.op not in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY):
        return None
    x, other = term.operands
    amounts, stored = other.narrow.constant, add.stored.get(x)
    if amounts is None or stored is None or not np.isfinite(amounts).all():
        return None
    source = x
    while source.uses == 1 and source.op in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY):
        source = source.operands[0]
    if source.uses > 1 or source.op not in (Op.CONV, Op.CONV_INPUT_GRAD):
        return None
    node = add.nodes[add.stored[source].name]
    per_channel = amounts.size == amounts.shape[-1] and node.input[1] in add.constants
    if stored != add.stored[source] or not per_channel:
        return None
    kernel, channels = add.constants[node.input[1]], x.nodes[0].shape[-1]
    bias = add.constants[node.input[2]] if node.input[2:] else np.zeros(channels, x.dtype)
    amounts = amounts.reshape(-1)
    if term.op is not Op.MULTIPLY:
        bias = bias + amounts if term.op is Op.ADD else bias - amounts
    elif source.op is Op.CONV or kernel.shape[1] == channels:
        later = kernel.ndim - (1 if source.op is Op.CONV else 2)
        node.input[1] = add.constant(kernel * amounts.reshape(-1, *[1] * later))
        bias = bias * amounts
    else:
        return None
    node.input[2:] = [add.constant(bias)]
    return stored


PATTERNS = (activation, mean, scaled_convolution)
