"""Turning what users pass into columns of rows, and checking their values without a copy."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from xpnet.backends import Array, backend_of, dtype_of, is_array, to_numpy
from xpnet.data import mapped
from xpnet.data.lazy import LazyRows
from xpnet.errors import DataError
from xpnet.graph.program import Rows
from xpnet.graph.tracer import array_namespace

_HOST_BLOCK = 2**16  # Elements: a second look at a block finds it in the cache.
_LARGE_BLOCK = 2**26  # For a GPU.
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def as_array(value: Any, what: str) -> Array:
    """Return an array with at least one row, of any dtype, on the backend where it already is."""
    if "numpy.ma" in sys.modules and np.ma.is_masked(value):  # Importing it is slow.
        raise DataError(f"{what} has masked values. Fill them in, or drop their rows.")
    if isinstance(value, LazyRows):
        array: Array = value
    elif isinstance(value, np.ndarray) or not is_array(value):
        if hasattr(value, "toarray"):
            raise DataError(f"{what} is sparse. Convert it with .toarray().")
        try:
            array = _joined(value)
        except ValueError as error:
            raise DataError(f"The rows of {what} must all have the same shape: {error}") from error
    elif compat.is_array_api_obj(value):
        array = value
    else:  # It offers only DLPack, so NumPy or CuPy has to look at it.
        array = backend_of(value).asarray(value)
    if array.ndim == 0:
        kind = "None" if value is None else f"a {type(value).__name__}"
        raise DataError(f"{what} must be an array with one row for each example, not {kind}.")
    if 0 in array.shape:
        raise DataError(f"{what} is empty: its shape is {tuple(array.shape)}.")
    return array


def _joined(rows: Any) -> Array:
    """Make one array of rows. Those of CuPy stay on their GPU."""
    if type(rows).__module__.startswith("polars.dataframe") and rows.width:
        # Polars would do this on its threads, which a forked process lacks.
        columns = [
            np.array(x.to_list(), object) if x.dtype.is_temporal() else np.asarray(x)
            for x in rows.get_columns()
        ]
        return np.stack([x.astype(object) if x.dtype.kind == "U" else x for x in columns], axis=1)
    first = rows[0] if isinstance(rows, list | tuple) and rows else None
    if not compat.is_cupy_array(first):
        return to_numpy(rows) if isinstance(rows, list | tuple) else np.asarray(rows)
    backend = backend_of(first)
    with backend.scope():
        return backend.xp.stack(list(map(backend.asarray, rows)))


def as_numbers(array: Array, what: str) -> Array:
    """Return `array` in a dtype that graphs hold, copying it only if it has another."""
    host = isinstance(array, np.ndarray)
    if host and array.dtype.kind == "O":
        try:
            return np.where(np.equal(array, np.array(None)), np.nan, array).astype(np.float64)
        except (TypeError, ValueError, OverflowError):
            if not (bad := find(array, lambda xp, rows: _no_numbers(rows))):
                raise
            raise DataError(
                f"{what} must hold only numbers, but has {bad.value.item()!r} at "
                f"{bad.place}. Encode text and dates as numbers, and fill in missing values."
            ) from None
    dtype = dtype_of(array)
    if dtype.kind not in "biuf":
        raise DataError(f"{what} must hold real numbers, not {dtype}. Encode it as numbers first.")
    if isinstance(array, LazyRows):
        return _NumericRows(array, what)
    if dtype.kind == "b":  # Pillow stores True as the byte 255, which a view or a cast may keep.
        if host and bounds(array.view(np.uint8))[1] <= 1:
            return array.view(np.uint8)
        with (backend := backend_of(array)).scope():
            return backend.asarray(backend.asarray(array, np.uint8) != 0, np.uint8)
    if dtype.kind == "f" and dtype.itemsize not in (4, 8):
        return backend_of(array).asarray(array, np.float32 if dtype.itemsize < 4 else np.float64)
    return array


def as_inputs(array: Array, what: str) -> Array:
    """Like `as_numbers`, but a large file of float16 or booleans is converted as it is read."""
    if mapped.large_map(array) and array.dtype in (np.float16, np.bool):
        check_fits(array, what)
        return _NumericRows(array, what)
    return as_numbers(array, what)


class _NumericRows(LazyRows):
    """Rows that are converted and checked as they are read."""

    def __init__(self, source: Array, what: str) -> None:
        self.__source, self.__what, self.shape = source, what, tuple(source.shape)
        self.dtype = dtype_of(as_numbers(np.zeros(1, source.dtype), what))
        self.__xpnet_reach__ = getattr(source, "__xpnet_reach__", None)

    def take(self, rows: Rows) -> np.ndarray[Any, Any]:
        block: np.ndarray[Any, Any] = as_numbers(take(self.__source, rows), self.__what)
        if self.dtype.kind == "f" and not _surely_finite(block):
            for row, values in zip(rows, block, strict=True):
                check_fits(values[None], self.__what, first_row=row)
        return block

    def identity(self) -> object:
        return self.__source.identity() if isinstance(self.__source, LazyRows) else self.__source

    def whole(self) -> np.ndarray[Any, Any] | None:
        found = self.__source.whole() if isinstance(self.__source, LazyRows) else None
        return found if found is not None and found.dtype == self.dtype else None


def take(column: Array, rows: Rows) -> Array:
    """Return some rows of any column."""
    if isinstance(column, LazyRows):
        block, shape = np.asarray(column.take(rows)), (len(rows), *column.shape[1:])
        if (block.shape, block.dtype) != (shape, column.dtype):
            raise DataError(
                f"{type(column).__name__}.take gave {block.dtype}{list(block.shape)}, but its "
                f"dtype and shape promise {np.dtype(column.dtype)}{list(shape)}."
            )
        return block
    if mapping := mapped.large_map(column):
        return mapped.gather(mapping, column, rows)
    backend = backend_of(column)
    with backend.scope():
        return backend.xp.take(column, backend.asarray(rows), axis=0)


def _is_no_number(value: Any) -> bool:
    try:
        float(0 if value is None else value)
    except (TypeError, ValueError, OverflowError):
        return True
    return False


_no_numbers = np.vectorize(_is_no_number, otypes=[bool])


def count_rows(columns: Mapping[str, Array]) -> int:
    """Return the number of rows that all `columns` have."""
    lengths = {what: int(column.shape[0]) for what, column in columns.items()}
    if len(set(lengths.values())) > 1:
        found = " and ".join(f"{what} has {count}" for what, count in lengths.items())
        raise DataError(f"Every array needs one row for each example, but {found} rows.")
    return next(iter(lengths.values()))


def blocks(array: Array, size: int | None = None) -> Iterator[tuple[int, Array]]:
    """Yield the first row's number and a view, for runs of rows of bounded size."""
    size = size or (_HOST_BLOCK if isinstance(array, np.ndarray) else _LARGE_BLOCK)
    rows, step = array.shape[0], max(1, size // math.prod(array.shape[1:]))
    mapping, released = mapped.large_map(array), 0
    for start in range(0, rows, step):
        stop = min(start + step, rows)
        yield start, array[start:stop, ...]
        if mapping and (stop == rows or stop - released >= 64 * step):
            mapped.release(mapping, array[released:stop])
            released = stop


def bounds(array: Array) -> tuple[float, float]:
    """Return the least and the greatest value."""
    if mapped.large_map(array):
        ends = np.array([(block.min(), block.max()) for _, block in blocks(array)])
        return float(ends.min()), float(ends.max())
    if isinstance(array, np.ndarray):
        return float(array.min()), float(array.max())
    backend = backend_of(array)
    with backend.scope():
        low, high = to_numpy(backend.xp.stack([backend.xp.min(array), backend.xp.max(array)]))
    return float(low), float(high)  # One copy to the host is one wait for a GPU.


class Found(NamedTuple):
    """A bad value, and its place in words, such as "row 3, column 1"."""

    place: str
    value: Any


def find(array: Array, is_bad: Callable[[Any, Array], Array], first_row: int = 0) -> Found | None:
    """Return the place and value of the first element, or vector, that `is_bad(xp, rows)` marks."""
    backend = backend_of(array)
    with backend.scope():
        for start, block in blocks(array):
            bad = is_bad(backend.xp, block)
            if backend.xp.any(bad):
                row, *rest = map(int, np.unravel_index(np.argmax(to_numpy(bad)), bad.shape))
                within = f", column {rest[0]}" if len(rest) == 1 else f", position {tuple(rest)}"
                value = to_numpy(block[row, *rest, ...])
                return Found(f"row {first_row + start + row}{within if rest else ''}", value)
    return None


def check_fits(array: Array, what: str, dtype: Any = np.float32, first_row: int = 0) -> None:
    """Refuse values that a cast to `dtype` would not keep, such as NaN, infinity and 1e39."""
    source, dtype = dtype_of(array), np.dtype(dtype)
    if isinstance(array, LazyRows):  # Floats are checked as they are read.
        if dtype.kind != "f" and not np.can_cast(source, dtype):
            raise DataError(f"{what} has the dtype {source}, but its Input takes {dtype}.")
        return
    if mapped.is_mapped(array):
        part = mapped.rows_to_check(array)
        array, first_row = array[part], first_row + part.start
    if dtype.kind == "f":
        if source.kind != "f" or _surely_finite(array):
            return
        bad = find(array, lambda xp, rows: ~(xp.abs(rows) <= _limit(source)), first_row)
        fix = "Fill in, rescale or drop such values."
    else:
        if np.can_cast(source, dtype):
            return
        bad = find(array, lambda xp, rows: _changed_by_cast(xp, rows, dtype), first_row)
        fix = "Correct it, or give the Input another dtype."
    if bad:
        raise DataError(
            f"{what} holds {bad.value} at {bad.place}, which is no {dtype} number. {fix}"
        )


def unfit_rows(batch: Array, dtype: Any) -> Array:
    """Mark the rows of a traced batch that `check_fits` would refuse."""
    xp, source, dtype = array_namespace(batch), dtype_of(batch), np.dtype(dtype)
    if source.kind != "f" if dtype.kind == "f" else np.can_cast(source, dtype):
        return xp.zeros(batch.shape[0], dtype=xp.bool)
    rows = xp.reshape(batch, (batch.shape[0], -1))
    if dtype.kind == "f":
        return ~xp.all(xp.abs(rows) <= _limit(source), axis=1)
    return xp.any(_changed_by_cast(xp, rows, dtype), axis=1)


def _limit(dtype: np.dtype[Any]) -> float:
    return _FLOAT32_MAX if dtype.itemsize > 2 else float(np.finfo(dtype).max)


def _changed_by_cast(xp: Any, rows: Array, dtype: np.dtype[Any]) -> Array:
    cast = xp.astype(rows, getattr(xp, dtype.name))
    return xp.astype(cast, rows.dtype) != rows


def _surely_finite(array: Array) -> bool:
    """Make one fast pass. Huge values can fail it and still be fine."""
    if not isinstance(array, np.ndarray):
        low, high = bounds(array)
        return low >= -_FLOAT32_MAX and high <= _FLOAT32_MAX
    if array.flags.f_contiguous:
        array = array.T
    if mapped.large_map(array):
        return all(_block_is_finite(block) for _, block in blocks(array))
    return _block_is_finite(array)


def _block_is_finite(array: np.ndarray[Any, Any]) -> bool:
    if array.dtype == np.float32 and array.flags.c_contiguous and array.flags.aligned:
        return math.isfinite(np.vdot(array, array))
    limit = _limit(array.dtype)
    return all(b.min() >= -limit and b.max() <= limit for _, b in blocks(array))
