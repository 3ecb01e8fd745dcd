"""ONNX's operators in terms of the tracing namespace.

Each is a function of its inputs, by position, and its attributes, by name. It may ask for `batch`.
"""

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xpnet.backends import NUMPY
from xpnet.graph import recording
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.tracing import leaves, trace_once
from xpnet.interop.onnx.reading.operators import (
    elementwise,
    ml,
    resizing,
    shapes,
    statistics,
    windows,
)
from xpnet.interop.onnx.reading.tensors import Batch, Tensor, Unsupported

OPERATORS: dict[str, Callable[..., Any]] = {
    name: function
    for module in (elementwise, ml, resizing, shapes, statistics, windows)
    for name, function in module.OPERATORS.items()
}
_LARGEST = 2**29  # Elements in a constant that is computed.


@functools.cache
def parameters(op: str) -> frozenset[str]:
    return frozenset(inspect.signature(OPERATORS[op]).parameters)


def run(
    op: str, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any], batch: Batch | None
) -> list[Tensor]:
    """Record an operator, or compute it now if all its inputs are known."""

    def apply(batch: Batch | None) -> list[Tensor]:
        context = {"batch": batch} if "batch" in parameters(op) else {}
        return leaves(OPERATORS[op](*inputs, **attributes, **context))

    if not all(tensor is None or tensor.known for tensor in inputs):
        return apply(batch)
    with recording.recording(None):
        graph = trace_once(lambda: [tensor.value for tensor in apply(None)], []).graph
        if (size := max(math.prod(node.shape) for node in graph.outputs)) > _LARGEST:
            raise Unsupported(f"a constant of {size:,} elements is more than {_LARGEST:,}")
        return list(map(Tensor.of, Interpreter(graph, NUMPY)()))
