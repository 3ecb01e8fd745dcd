"""Windows of a series: making them without a copy, and recognising those that others made."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from xpnet.backends import Array, dtype_of, to_numpy
from xpnet.data import arrays
from xpnet.data.lazy import LazyRows
from xpnet.graph.program import Rows

_PAIRS = 48
_EVIDENCE = 6  # Pairs of neighbours whose overlap cannot be chance.
_MOST_BYTES = 2**25  # Of the rows that are compared.


class Windows(LazyRows):
    """Row `n` is `length` steps of a series, `rate` apart, from step `n * stride` on."""

    def __init__(self, series: Array, count: int, length: int, stride: int, rate: int) -> None:
        self.shape, self.dtype = (count, length, *series.shape[1:]), series.dtype
        self.__series, self.__stride, self.__rate = series, stride, rate
        self.__xpnet_reach__ = (length - 1) * rate // stride

    def take(self, rows: Rows) -> NDArray[Any]:
        steps = np.asarray(rows)[:, None] * self.__stride + np.arange(self.shape[1]) * self.__rate
        found: NDArray[Any] = self.__series.take(steps, axis=0)
        return found

    def part(self, span: slice) -> "Windows":
        """Return the windows from `span.start` up to `span.stop`."""
        series, count = self.__series[span.start * self.__stride :], int(span.stop - span.start)
        return Windows(series, count, self.shape[1], self.__stride, self.__rate)

    def identity(self) -> object:
        checksum = xxhash.xxh3_128_hexdigest(self.__series.reshape(-1).view(np.uint8).data)
        return f"{checksum} {self.__stride} {self.__rate}"


def reach_of(columns: Iterable[Array]) -> int:
    """Return how many later rows each row overlaps, or 0 unless the rows are windows in order.

    A sample of neighbouring rows is compared. They are windows if most are one another shifted by
    the same number of steps, in a way that blank borders, padding and chance do not explain.
    """
    return max(map(_reach, columns), default=0)


def _reach(column: Array) -> int:
    if isinstance(column, LazyRows) and column.__xpnet_reach__ is not None:
        return column.__xpnet_reach__
    count, size = column.shape[0], np.prod(column.shape[1:], dtype=int)
    files = isinstance(column, LazyRows) and column.ndim > 3  # Such as images, slow to read.
    if files or size < 2 or count <= _EVIDENCE or dtype_of(column).kind not in "biuf":
        return 0
    pairs = min(_PAIRS, count - 1, max(2 * _EVIDENCE, _MOST_BYTES // (16 * size)))
    rows = np.sort(np.random.default_rng(0).choice(count - 1, pairs, replace=False))
    first, second = (to_numpy(arrays.take(column, rows + step)) for step in (0, 1))
    found = 0
    for axis in range(1, min(column.ndim, 3)):  # Time may also come after the features.
        a, b = (np.moveaxis(x, axis, 1).reshape(pairs, x.shape[axis], -1) for x in (first, second))
        if shift := _shift(a, b) or _shift(b, a):
            found = max(found, (a.shape[1] - 1) // shift)
    return found


def _shift(earlier: NDArray[Any], later: NDArray[Any]) -> int:
    """Return by how many steps windows of shape `(pairs, steps, features)` move on, or 0."""
    starts = (earlier == later[:, :1]).all(axis=2).mean(axis=0)
    for shift in np.flatnonzero(starts[1:] > 0.5) + 1:
        end, start = (x.reshape(len(x), -1) for x in (earlier[:, shift:], later[:, :-shift]))
        same = (end == start).all(axis=1)
        varied = (end != end[:, :1]).any(axis=1) | (end[:, 0] % 1 != 0)
        by_chance = (end == np.roll(start, len(start) // 2, axis=0)).all(axis=1)
        moved = (earlier != later).any(axis=(1, 2))
        if (same & varied & moved & ~by_chance).sum() >= max(_EVIDENCE, 2 * (~same).sum()):
            return int(shift)
    return 0


def apart_from(rows: Rows, others: Rows, reach: int) -> Rows:
    """Return those of some windows that overlap none of the `others`."""
    ordered = np.sort(others)
    first, last = np.searchsorted(ordered, [rows - reach, rows + reach + 1])
    kept: Rows = rows[first == last]
    return kept
