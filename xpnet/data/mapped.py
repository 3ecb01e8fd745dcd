"""Reading a large memory-mapped array without keeping its pages."""

import contextlib
import contextvars
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpnet.graph.program import Rows

_LARGE_BYTES = 2**28  # A smaller array is used where it is, like any other.
_WINDOW_BYTES = 2**25
_part = contextvars.ContextVar("part", default=(0, 1))


def is_mapped(array: Any) -> bool:
    """Tell a view of a memory-mapped file, of any size."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


@contextlib.contextmanager
def checking_part(number: int, parts: int) -> Iterator[None]:
    """Within the block, leave the checking of a file's other parts to other processes."""
    token = _part.set((number, parts))
    try:
        yield
    finally:
        _part.reset(token)


def rows_to_check(array: Any) -> slice:
    """Return the rows, at least one, whose values are this process's to check."""
    number, parts = _part.get() if is_mapped(array) else (0, 1)
    start, stop = (array.shape[0] * n // parts for n in (number, number + 1))
    return slice(start, max(stop, start + 1))


def large_map(array: Any) -> mmap.mmap | None:
    """Return the mapping behind a large view of an `np.memmap`, if its pages can be read again."""
    if not isinstance(array, np.ndarray) or array.nbytes <= _LARGE_BYTES:
        return None
    while isinstance(array.base, np.ndarray):
        array = array.base
    shared = isinstance(array, np.memmap) and array.mode != "c"
    return array.base if shared and isinstance(array.base, mmap.mmap) else None


def release(mapping: mmap.mmap, part: np.ndarray[Any, Any]) -> None:
    """Leave the pages of `part` to the system's file cache. Windows sees to that by itself."""
    if hasattr(mapping, "madvise"):
        origin = np.frombuffer(mapping, np.uint8).ctypes.data
        low, high = (address - origin for address in np.lib.array_utils.byte_bounds(part))
        low = max(0, low - low % mmap.PAGESIZE - 2**21)  # A fault also maps the pages around it.
        mapping.madvise(mmap.MADV_DONTNEED, low, high + 2**21 - low)


def gather(mapping: mmap.mmap, array: np.ndarray[Any, Any], rows: Rows) -> np.ndarray[Any, Any]:
    """Return `array[rows]`, reading the file in order, one window at a time."""
    found, order = np.empty((len(rows), *array.shape[1:]), array.dtype), np.argsort(rows)
    windows = rows[order] // max(1, _WINDOW_BYTES * len(array) // array.nbytes)
    for places in np.split(order, np.flatnonzero(np.diff(windows)) + 1):
        wanted = rows[places]
        found[places] = array[wanted]
        release(mapping, array[wanted[0] : wanted[-1] + 1])
    return found
