"""Any function of one number as a table of 256 bytes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xpnet.backends import NUMPY
from xpnet.graph.nodes import Node, ancestors
from xpnet.graph.primitives import Primitive
from xpnet.graph.reference import REFERENCE
from xpnet.interop.c.fixed_point import Arithmetic, Fixed, Grid
from xpnet.interop.frozen import Values, constant_value


def function_between(source: Node, result: Node) -> Callable[[Values], Values]:
    """Return what the elementwise nodes from `source` to `result` do to each number."""

    def function(x: Values) -> Values:
        values: dict[Node, Any] = {source: x.astype(source.dtype)}
        with NUMPY.scope():
            for node in ancestors([result], since=source.serial + 1):
                if constant_value(node) is None:
                    operands: list[Any] = [
                        values.get(each, constant_value(each)) for each in node.operands
                    ]
                    values[node] = REFERENCE[node.op](NUMPY, node, *map(np.ravel, operands))
        return np.asarray(np.nan_to_num(values[result]), float)

    return function


def apply_lookup_table(
    new: Arithmetic,
    x: Fixed,
    span: tuple[float, float],
    function: Callable[[Values], Values],
    grid: Grid,
) -> Fixed:
    """Apply `function` to numbers within `span`. No entries are spent where it has levelled off."""
    points = np.linspace(*span, 2**16)
    (changes,) = np.nonzero(np.diff(grid.nearest(function(points))))
    first, last = points[[changes[0], changes[-1] + 1]] if changes.size else span
    index = Grid.covering(0.0, float(last - first))
    table = grid.nearest(function(first + index.step * np.arange(256)))
    rows = new.regridded(x, index, origin=float(first)).node
    flat = new.view(Primitive.RESHAPE, rows, (rows.size,))
    taken = new.make(Primitive.TAKE, [new.constant(table), flat], flat.shape, grid.dtype)
    return Fixed.on(grid, new.view(Primitive.RESHAPE, taken, rows.shape))
