"""The tracing namespace's sorting and searching, as comparisons that do not depend on values."""

from collections.abc import Iterator
from typing import Any

from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.creation import INDEX, arange, asarray, astype, broadcast_to, zeros_like
from xpnet.graph.elementwise import equal, isnan, promote, where
from xpnet.graph.indexing import take, take_along_axis
from xpnet.graph.reducing import any
from xpnet.graph.shaping import moveaxis, reshape


def _precedes(a: Array, b: Array) -> Array:
    """Order as NumPy does, with NaN last."""
    return (a < b) | (isnan(b) & ~isnan(a))


def _rounds(length: int) -> Iterator[int]:
    """Yield Batcher's bitonic network: in each round, position `i` meets position `i ^ mask`."""
    for level in range(1, max(length - 1, 0).bit_length() + 1):
        yield 2**level - 1
        yield from (2**bit for bit in reversed(range(level - 1)))


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    keys = moveaxis(x, axis, 0)
    keys = astype(keys, INDEX) if keys.dtype.kind == "b" else keys
    length, column = keys.shape[0], (keys.shape[0], *[1] * (keys.ndim - 1))
    position = arange(length)
    order: Array = broadcast_to(reshape(position, column), keys.shape)
    for mask in _rounds(length):
        partner = where((position ^ mask) < length, position ^ mask, position)
        their_keys, their_order = take(keys, partner, axis=0), take(order, partner, axis=0)
        a, b = (keys, their_keys) if descending else (their_keys, keys)
        they_lead = _precedes(a, b) | (~_precedes(b, a) & (their_order < order))
        swap = they_lead == reshape(position < partner, column)
        keys, order = where(swap, their_keys, keys), where(swap, their_order, order)
    return moveaxis(order, 0, axis)


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    return take_along_axis(x, argsort(x, axis=axis, descending=descending), axis=axis)


def searchsorted(x1: Array, x2: Any, /, *, side: str = "left", sorter: Array = None) -> Array:
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}.")
    table, values = promote(x1 if sorter is None else take(x1, sorter), x2)
    if table.ndim != 1:
        raise ShapeError(f"searchsorted searches a vector, not an array of shape {table.shape}.")
    count: Array = zeros_like(values, dtype=INDEX)
    for bit in reversed(range(table.size.bit_length())):
        further = count + 2**bit
        last = take(table, further - 1)
        passed = _precedes(last, values) if side == "left" else ~_precedes(values, last)
        count = where(passed & (further <= table.size), further, count)
    return count


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Array:
    found = any(equal(asarray(x1)[..., None], reshape(x2, -1)), axis=-1)
    return ~found if invert else found
