"""Finding the inputs that float32 would blur, such as timestamps."""

from collections.abc import Sequence

import numpy as np

from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Primitive as Op
from xpnet.graph.tracing import Spec
from xpnet.interop.frozen import constant_value, freeze
from xpnet.layers import Normalization
from xpnet.layers.internals import all_layers
from xpnet.models import Model

_MOST_SPREADS = 1000  # At this distance from 0, float32 is off by 6e-5 of a spread.


def as_float64(specs: Sequence[Spec]) -> list[Spec]:
    """Take floats as float64, which reaches a Normalization as it is."""
    return [Spec(s.shape, np.dtype("float64")) if s.dtype.kind == "f" else s for s in specs]


def need_float64(model: Model, specs: Sequence[Spec]) -> list[bool]:
    """Tell for each input whether a column is centred on a value far greater than its spread."""
    if not model.preprocessing and not any(isinstance(x, Normalization) for x in all_layers(model)):
        return [False] * len(specs)
    graph = freeze(model, as_float64(specs)).graph
    origins = {node: {node} for node in graph.inputs}  # The inputs that reach a node unrounded.
    blurred: set[Node] = set()
    for node in graph.nodes():
        if node.operands and node.dtype != np.float32:
            origins[node] = set().union(*(origins.get(x, ()) for x in node.operands))
            if _is_far_from_zero(node):
                blurred |= origins[node]
    return [node in blurred for node in graph.inputs]


def _is_far_from_zero(node: Node) -> bool:
    """Match `(x - centre) / spread` and `(x - centre) * gain`."""
    if node.op not in (Op.DIVIDE, Op.MULTIPLY) or node.operands[0].op is not Op.SUBTRACT:
        return False
    centre, factor = (constant_value(each.operands[1]) for each in (node.operands[0], node))
    if centre is None or factor is None:
        return False
    if node.op is Op.MULTIPLY:
        return bool(np.any(abs(centre * factor) > _MOST_SPREADS))
    return bool(np.any(abs(centre) > _MOST_SPREADS * abs(factor)))
