"""Running graphs on sample rows: the range of each value, and what quantizing changes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xpnet.backends import NUMPY, to_numpy
from xpnet.compiler.simplify import Rewriter, simplify
from xpnet.data.arrays import check_fits
from xpnet.data.lazy import LazyRows
from xpnet.errors import DataError
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.nodes import DType, Graph, Node, ancestors
from xpnet.graph.primitives import Primitive
from xpnet.interop.c.passes import cast
from xpnet.interop.c.quantize import PRODUCTS, Ranges
from xpnet.interop.frozen import Values, constant_value
from xpnet.models import Model
from xpnet.network.inputs import columns_of
from xpnet.network.network import network_of

_MOST_ROWS = 512
_CHECKED_ROWS = 64


def sample(model: Model, data: Any, dtype: DType) -> list[Values]:
    """Return rows for each input, spread evenly over data that `predict` would take."""
    columns = columns_of(network_of(model), data, "calibration")
    rows = _evenly(columns[0].shape[0], _MOST_ROWS)
    taken = [
        column.take(rows) if isinstance(column, LazyRows) else to_numpy(column)[rows]
        for column in columns
    ]
    for column in taken if dtype.kind != "f" else ():
        check_fits(column, f"The sample of calibration rows for input_dtype={dtype.name!r}", dtype)
    return taken


def find_ranges(graph: Graph, columns: Sequence[Values]) -> Ranges:
    """Return the least and greatest value of each float node that stays finite."""
    products = [node for node in graph.nodes() if node.op in PRODUCTS]
    nodes = [node for node in ancestors(products) if node.dtype.kind == "f" and node.size]
    varying = [node for node in nodes if constant_value(node) is None]
    ends = [
        Node(op, (x,), (1,) * len(x.shape), x.dtype, tuple(range(len(x.shape))))
        for x in varying
        for op in (Primitive.MIN, Primitive.MAX)
    ]
    found = np.stack(list(_run(Graph(graph.inputs, ends, {}), columns)))
    spans = dict(zip(varying, zip(found.min(0)[::2], found.max(0)[1::2], strict=True), strict=True))
    spans |= {n: (v.min(), v.max()) for n in nodes if (v := constant_value(n)) is not None}
    ranges = {n: (float(a), float(b)) for n, (a, b) in spans.items() if np.isfinite([a, b]).all()}
    for node in products:
        if node.dtype.kind == "f" and any(x not in ranges for x in (node, *node.operands)):
            raise DataError(
                f"{node.origin or 'The model'} meets NaN or infinity on the calibration rows, "
                "which integers cannot hold. Check the rows and the weights."
            )
    return ranges


def relative_error(exact: Graph, integer: Graph, columns: Sequence[Values]) -> float:
    """Return the worst output's root mean square error, over its standard deviation."""
    rows, integer = _evenly(len(columns[0]), _CHECKED_ROWS), simplify(integer, [_in_floats])
    some = [column[rows] for column in columns]
    ends = np.cumsum([node.size for node in exact.outputs])[:-1]
    wanted, got = (np.split(np.stack(list(_run(g, some))), ends, 1) for g in (exact, integer))
    return max(
        math.sqrt(np.mean((a - b) ** 2) / (a.var() or np.mean(a**2) or 1))
        for a, b in zip(wanted, got, strict=True)
    )


def _evenly(count: int, most: int) -> Values:
    return np.linspace(0, count - 1, min(count, most)).round().astype("int64")


def _run(graph: Graph, columns: Sequence[Values]) -> Iterator[Values]:
    """Yield each row's outputs as one vector."""
    program = Interpreter(graph, NUMPY)
    for row in zip(*columns, strict=True):
        inputs = (np.reshape(x, node.shape) for x, node in zip(row, graph.inputs, strict=True))
        yield np.concatenate([np.empty(0), *map(np.ravel, program(*inputs))])


def _in_floats(new: Rewriter, node: Node) -> Node | None:
    """Multiply and pool bytes in float64, which is exact and which the interpreter can do."""
    slides = node.op in (Primitive.MAX_POOL, Primitive.SUM_POOL)
    if not (slides or node.op in PRODUCTS) or node.dtype.kind == "f":
        return None
    operands = [cast(new, x, "float64") for x in node.operands]
    return cast(
        new, new.make(node.op, operands, node.shape, operands[0].dtype, node.param), node.dtype
    )
