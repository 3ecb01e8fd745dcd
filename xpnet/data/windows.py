"""Windows of a series: making them without a copy, and recognising those that others made."""

import math
from collections.abc import Iterable, Iterator, Sequence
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
_SAMPLE = 8  # Times the root of the number of rows, so that some 64 pairs are neighbours.
_VARIED = 8  # Different steps in a row. With fewer, as in short padded texts, chance is likely.
_STRIDES = 128
_SHIFTS = 32  # The likeliest are tried. In rows with long blanks, nearly all are likely.
_ODD = 0x2545F4914F6CDD1D  # The base of a hash that can be shifted along a row.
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
    neighbours = (to_numpy(arrays.take(column, np.array([row, row + 1]))) for row in rows)
    first, second = np.stack(list(neighbours), axis=1)
    found = 0
    for axis in range(1, min(column.ndim, 3)):  # Time may also come after the features.
        a, b = (np.moveaxis(x, axis, 1).reshape(pairs, x.shape[axis], -1) for x in (first, second))
        if shift := _shift(a, b) or _shift(b, a):
            found = max(found, (a.shape[1] - 1) // shift)
    return found


def _shift(earlier: NDArray[Any], later: NDArray[Any]) -> int:
    """Return by how many steps windows of shape `(pairs, steps, features)` move on, or 0."""
    starts = (earlier == later[:, :1]).all(axis=2).mean(axis=0)
    likeliest = np.sort(np.argsort(-starts[1:], kind="stable")[:_SHIFTS]) + 1
    # Not if they are equal, or if two values have changed places, as in one-hot rows.
    changes = (earlier != later).sum(axis=(1, 2))
    moved = (changes > 2) | ((earlier[:, 0] != later[:, -1]).any(axis=1) & (changes > 0))
    for shift in likeliest[starts[likeliest] > 0.5]:
        end, start = (x.reshape(len(x), -1) for x in (earlier[:, shift:], later[:, :-shift]))
        same = (end == start).all(axis=1)
        varied = (end != end[:, :1]).any(axis=1) | (end[:, 0] % 1 != 0)
        by_chance = (end == np.roll(start, len(start) // 2, axis=0)).all(axis=1)
        if (same & varied & moved & ~by_chance).sum() >= max(_EVIDENCE, 2 * (~same).sum()):
            return int(shift)
    return 0


def in_time(columns: Sequence[Array]) -> tuple[Rows, int] | None:
    """If the rows are windows that overlap, return them in the order of time, and their reach."""
    if reach := reach_of(columns):
        return np.arange(columns[0].shape[0]), reach
    return next(filter(None, map(_unshuffled, columns)), None)


def _unshuffled(column: Array) -> tuple[Rows, int] | None:
    """Put shuffled windows in order again, by finding the one that goes on from each.

    A random sample shows whether they are windows: far more of its rows then go on from another
    than when one of the two is read backwards, and all parts of a row have much the same mean.
    """
    if isinstance(column, LazyRows) or column.ndim not in (2, 3):
        return None
    count, length = column.shape[0], column.shape[1 if column.shape[1] > 1 else -1]
    if length < 3 or dtype_of(column).kind not in "biuf":
        return None
    size = min(
        count, int(_SAMPLE * count**0.5), 1 + _MOST_BYTES // 32 // math.prod(column.shape[1:])
    )
    rows = np.sort(np.random.default_rng(0).choice(count, size, replace=False))
    values = to_numpy(arrays.take(column, rows))
    sample = _fingerprints(values, length)
    distinct = 1 + np.count_nonzero(np.diff(np.sort(sample, axis=1), axis=1), axis=1)
    sample = sample[distinct >= min(length, _VARIED)]
    found, by_chance = (
        [(shift, len(a)) for shift, a, _ in _links(sample, heads, min(length // 2, _STRIDES))]
        for heads in (sample, sample[:, ::-1])
    )
    if sum(n for _, n in found) < _EVIDENCE + 10 * sum(n for _, n in by_chance):
        return None
    stride = min(shift for shift, n in found if n)
    if not _alike(values.reshape(size, length, -1), stride):
        return None
    steps = np.concatenate([_fingerprints(block, length) for _, block in arrays.blocks(column)])
    after = np.full(count, -1)
    for _, earlier, later in _links(steps, steps, length - 2):
        after[earlier] = later
    order: dict[int, None] = {}
    # Each chain from its start. A series that repeats itself may leave circles, which have none.
    for row in (*np.setdiff1d(np.arange(count), after).tolist(), *range(count)):
        while row >= 0 and row not in order:
            order[row], row = None, int(after[row])
    return np.array(list(order)), (length - 1) // stride


def _alike(rows: NDArray[Any], stride: int) -> bool:
    """Tell whether steps that are `stride` apart have much the same mean over the rows.

    Each step of a series passes through all those places of its windows. Sorted rows, running
    totals and shifted images also go on from one another, but fail this test.
    """
    count, length, _ = rows.shape
    places = rows[:, : length // stride * stride].reshape(count, length // stride, -1)
    means, spread = places.mean(axis=0, dtype=float), places.std(axis=0, dtype=float).max(axis=0)
    allowed = (0.5 + 7 / count**0.5) * spread  # For a trend, and for the sample's chance.
    return not (np.ptp(means, axis=0) > allowed).any()


def _fingerprints(rows: Array, length: int) -> NDArray[np.uint64]:
    """Return a number for each step of each row, which tells steps with other values apart."""
    bits = to_numpy(rows).astype(np.float64).reshape(rows.shape[0], length, -1).view(np.uint64)
    return (bits ^ (bits >> 32)) @ np.cumprod(np.full(bits.shape[2], _ODD, np.uint64))


def _links(ends: NDArray[Any], heads: NDArray[Any], most: int) -> Iterator[tuple[int, Rows, Rows]]:
    """For each shift up to `most`, pair rows whose end is the start of another, once each."""
    length = ends.shape[1]
    powers = np.cumprod(np.r_[1, np.full(length, _ODD)].astype(np.uint64))
    to_end, to_head = (np.cumsum(x * powers[:-1], axis=1) for x in (ends, heads))
    earlier = later = np.arange(len(ends))
    for shift in range(1, most + 1):
        keys = to_end[earlier, -1] - to_end[earlier, shift - 1]
        others = to_head[later, length - shift - 1] * powers[shift]
        _, a, b = np.intersect1d(keys, others, return_indices=True)
        real = earlier[a] != later[b]
        yield shift, earlier[a[real]], later[b[real]]
        earlier, later = np.delete(earlier, a[real]), np.delete(later, b[real])


def apart_from(rows: Rows, others: Rows, reach: int) -> Rows:
    """Return those of some windows that overlap none of the `others`."""
    ordered = np.sort(others)
    first, last = np.searchsorted(ordered, [rows - reach, rows + reach + 1])
    kept: Rows = rows[first == last]
    return kept
