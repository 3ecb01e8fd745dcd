"""ONNX's operators in terms of the tracing namespace.

Each is a function of its inputs, by position, and its attributes, by name. It may ask for
`keep_rows`, which says that the first axis is a batch, and stays even if it has just one row.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xpnet.graph import recording
from xpnet.graph.tracing import leaves, trace_once
from xpnet.interop.onnx.reading.operators import (
    elementwise,
    indexing,
    loops,
    ml,
    recurrent,
    resizing,
    shapes,
    statistics,
    windows,
)
from xpnet.interop.onnx.reading.tensors import Tensor, evaluate

OPERATORS: dict[str, Callable[..., Any]] = {
    name: function
    for module in (
        elementwise,
        indexing,
        loops,
        ml,
        recurrent,
        resizing,
        shapes,
        statistics,
        windows,
    )
    for name, function in module.OPERATORS.items()
}
# These make arrays as large as a shape says. Left in the graph, they hold for an export's free
# lengths, and a mask for all pairs of tokens is not stored.
_SIZED = ("ConstantOfShape", "Expand", "Range", "Tile")


@functools.cache
def parameters(op: str) -> frozenset[str]:
    own = frozenset(inspect.signature(OPERATORS[op]).parameters)
    return own - {"settings"} | recurrent.SHARED if op in recurrent.OPERATORS else own


def run(
    op: str, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any], keep_rows: bool = False
) -> list[Tensor]:
    """Record an operator, or compute it now if all its inputs are known."""
    given = [tensor for tensor in inputs if tensor]
    fixed = all(tensor.fixed for tensor in given)

    def apply() -> list[Tensor]:
        context = {"keep_rows": keep_rows and not fixed} if "keep_rows" in parameters(op) else {}
        return leaves(OPERATORS[op](*inputs, **attributes, **context))

    if op in loops.OPERATORS:  # Whatever a loop starts from, its steps differ.
        return apply()
    if all(tensor.known for tensor in given) and not (op in _SIZED and recording.current()):
        with recording.recording(None):
            graph = trace_once(lambda: [tensor.value for tensor in apply()], []).graph
        return list(map(Tensor.of, evaluate(graph)))
    return [Tensor(y.array, y.order, fixed or y.fixed) for y in apply()]
