"""The calibration rows, and the range of each value on them."""

import contextlib
import math
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xpnet.backends import to_numpy
from xpnet.data import arrays, streams
from xpnet.data.lazy import LazyRows
from xpnet.errors import DataError, ShapeError
from xpnet.graph.nodes import Graph, Node, ancestors
from xpnet.graph.primitives import Primitive
from xpnet.graph.program import Rows
from xpnet.interop.c.fidelity import Yardstick
from xpnet.interop.c.quantize import PRODUCTS, Ranges, between_products
from xpnet.interop.c.running import RowRunner
from xpnet.interop.frozen import Values, constant_value
from xpnet.models import Model
from xpnet.network.inputs import columns_of
from xpnet.network.network import Network, network_of

_BLOCK_ELEMENTS = 2**19
_MOST_BYTES, _MOST_BATCHES = 2**32, 200_000  # From a source, which may be endless.


class Calibration:
    """All rows of data that `predict` would take, as the inputs of `graph`, a block at a time."""

    def __init__(self, model: Model, data: Any, graph: Graph) -> None:
        network, self._inputs = network_of(model), graph.inputs
        self._columns = (
            self._spooled(network, data)
            if streams.is_source(data)
            else columns_of(network, data, "calibration")
        )
        self.count: int = self._columns[0].shape[0]
        width = sum(node.size for node in (*graph.inputs, *graph.outputs))
        self.block_rows = max(1, _BLOCK_ELEMENTS // max(width, len(graph.nodes())))

    def take(self, rows: Rows) -> list[Values]:
        return self._converted([arrays.take(column, rows) for column in self._columns])

    def blocks(self) -> Iterator[tuple[Rows, list[Values]]]:
        """Yield the numbers and the values of one run of rows after another."""
        for start in range(0, self.count, self.block_rows):
            rows = np.arange(start, min(start + self.block_rows, self.count))
            yield rows, self.take(rows)

    def _converted(self, columns: Sequence[Any]) -> list[Values]:
        found = []
        for column, node in zip(map(to_numpy, columns), self._inputs, strict=True):
            if math.prod(column.shape[1:]) != node.size:
                raise ShapeError(
                    f"calibration has rows of {column.shape[1:]}, not {node.shape[1:]}."
                )
            if node.dtype.kind != "f":
                what = f"A block of the calibration rows for input_dtype={node.dtype.name!r}"
                arrays.check_fits(column, what, node.dtype)
            found.append(np.ascontiguousarray(column, node.dtype).reshape(-1, *node.shape[1:]))
        return found

    def _spooled(self, network: Network, source: Any) -> list[Values]:
        """Keep a source's batches in temporary files, since a generator can be read only once."""
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(tempfile.TemporaryFile()) for _ in self._inputs]
            batches = streams.inputs_of(source, len(files), "calibration")
            for number, batch in enumerate(stack.enter_context(contextlib.closing(batches)), 1):
                columns = [
                    x.take(np.arange(len(x))) if isinstance(x, LazyRows) else x
                    for x in columns_of(network, batch, "calibration")
                ]
                for file, column in zip(files, self._converted(columns), strict=True):
                    file.write(column.data)
                    file.flush()
                if number > _MOST_BATCHES or sum(file.tell() for file in files) > _MOST_BYTES:
                    raise DataError(
                        f"calibration must end within {_MOST_BYTES / 2**30:g} GiB and "
                        f"{_MOST_BATCHES:,} batches, and is still going at batch {number:,}. Pass "
                        "a part of it, such as itertools.islice(batches, 100)."
                    )
            return [
                np.memmap(file, node.dtype, "r").reshape(-1, *node.shape[1:])
                for file, node in zip(files, self._inputs, strict=True)
            ]


def survey(graph: Graph, calibration: Calibration, yardsticks: Sequence[Yardstick]) -> Ranges:
    """Show the float outputs of all rows to `yardsticks`, and return the range of each value.

    That is each input and each value that could be put on a grid, if it stays finite.
    """
    inner = between_products(graph)
    wanted = {*graph.inputs, *inner, *(x for node in inner for x in node.operands)}
    nodes = [node for node in ancestors(wanted) if node in wanted and node.size]
    nodes = [node for node in nodes if node.dtype.kind == "f"]
    varying = [node for node in nodes if constant_value(node) is None]
    ends = [
        Node(op, (x,), (1,) * len(x.shape), x.dtype, tuple(range(len(x.shape))))
        for op in (Primitive.MIN, Primitive.MAX)
        for x in varying
    ]
    run = RowRunner(Graph(graph.inputs, [*graph.outputs, *ends], {}), calibration.count)
    least, most = np.full(len(varying), np.inf), np.full(len(varying), -np.inf)
    for _, block in calibration.blocks():
        results = iter(run(block))
        for yardstick in yardsticks:
            yardstick.observe(next(results))
        least = np.minimum(least, [next(results).min() for _ in varying])
        most = np.maximum(most, [next(results).max() for _ in varying])
    spans = dict(zip(varying, zip(least, most, strict=True), strict=True))
    spans |= {n: (v.min(), v.max()) for n in nodes if (v := constant_value(n)) is not None}
    ranges = {n: (float(a), float(b)) for n, (a, b) in spans.items() if np.isfinite([a, b]).all()}
    for node in nodes:
        if node.op in PRODUCTS and any(x not in ranges for x in (node, *node.operands)):
            raise DataError(
                f"{node.origin or 'The model'} meets NaN or infinity on the calibration rows, "
                "which integers cannot hold. Check the rows and the weights."
            )
    return ranges
