"""Making batches of sequences: padding them to one length, and cutting a series into windows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet._base.arguments import choose, flag, integer
from xpnet._base.tracebacks import entry_point
from xpnet.backends import to_numpy
from xpnet.data import arrays
from xpnet.data.row_dataset import RowDataset
from xpnet.data.windows import Windows
from xpnet.errors import DataError

_AT_START = {"pre": True, "post": False}


@entry_point
def pad_sequences(
    sequences: Iterable[Any],
    maxlen: int | None = None,
    dtype: Any = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> NDArray[Any]:
    """Join sequences of different lengths into one array of shape `(count, maxlen, ...)`.

    Args:
        sequences: Lists or arrays, whose steps all have the same shape.
        maxlen: The length to pad or cut them to. By default that of the longest.
        dtype: The result's dtype, which must be able to hold the values. For strings, `object`.
        padding: Whether to pad before a short sequence, "pre", or after it, "post".
        truncating: Whether to cut off the start of a long sequence, "pre", or its end, "post".
        value: What to pad with.

    Examples:
        >>> xpnet.utils.pad_sequences([[1], [2, 3, 4]], maxlen=2).tolist()
        [[0, 1], [3, 4]]
    """
    before, late = (
        choose(padding, _AT_START, "padding"),
        choose(truncating, _AT_START, "truncating"),
    )
    dtype = np.dtype(dtype)
    wide = object if dtype.kind in "OSU" else None
    rows = [np.asarray(x if isinstance(x, list | tuple) else to_numpy(x), wide) for x in sequences]
    if scalars := [number for number, row in enumerate(rows) if not row.ndim]:
        raise DataError(
            f"pad_sequences takes a list of sequences, but item {scalars[0]} is "
            f"{rows[scalars[0]].item()!r}. Put a single sequence in a list."
        )
    length = max(map(len, rows), default=0) if maxlen is None else integer(maxlen, "maxlen")
    step = next((row.shape[1:] for row in rows if len(row)), ())
    filler = _held(np.asarray(value, wide), dtype, "value")
    result = np.full((len(rows), length, *step), filler, wide or dtype)
    for number, row in enumerate(rows):
        if len(row) and row.shape[1:] != step:
            raise DataError(f"Sequence {number} has steps of shape {row.shape[1:]}, not {step}.")
        if count := len(kept := row[-length:] if late else row[:length]):
            place = slice(length - count, None) if before else slice(count)
            result[number, place] = _held(kept, dtype, f"Sequence {number}")
    return result.astype(dtype, copy=False)


def _held(values: NDArray[Any], dtype: np.dtype[Any], what: str) -> NDArray[Any]:
    """Refuse values that a cast to integers would change, as Keras's default dtype does floats."""
    if dtype.kind not in "iu" or values.dtype == dtype:
        return values
    with np.errstate(invalid="ignore"):
        changed = values != values.astype(dtype) if values.dtype.kind not in "SU" else values
    if changed.any():
        raise DataError(
            f"{what} holds {values[changed.astype(bool)].tolist()[0]!r}, which is no {dtype}. Pass "
            "another dtype, such as dtype='float32', or dtype=object for strings."
        )
    return values


@entry_point
def timeseries_dataset_from_array(
    data: Any,
    targets: Any,
    sequence_length: int,
    sequence_stride: int = 1,
    sampling_rate: int = 1,
    batch_size: int | None = 128,
    shuffle: bool = False,
    seed: int | None = None,
    start_index: int | None = None,
    end_index: int | None = None,
) -> RowDataset:
    """Give batches of sliding windows over a series. Only the windows in use are ever copied.

    Args:
        data: The series: an array or a data frame with a row for each step of time.
        targets: `targets[i]` is the target of the window that starts at step `i`. With `None`,
            the dataset gives windows alone.
        sequence_length: The number of steps in a window.
        sequence_stride: How many steps after one window the next starts.
        sampling_rate: How far apart the steps of one window are.
        batch_size: The number of windows in a batch, or `None` for single windows.
        shuffle: Whether each pass takes the windows in a new order.
        seed: Fixes that order. With `None` it follows `xpnet.seed`.
        start_index: The first step to use.
        end_index: The step before which all windows end.

    Returns:
        A dataset, as from `image_dataset_from_directory`. Whatever splits it does so by time.

    Examples:
        >>> series = np.arange(6)
        >>> ((x, y),) = xpnet.utils.timeseries_dataset_from_array(series, series[3:], 3)
        >>> x.tolist(), y.tolist()
        ([[0, 1, 2], [1, 2, 3], [2, 3, 4]], [3, 4, 5])
    """
    series = to_numpy(arrays.as_array(data, "data"))
    series = arrays.as_numbers(series, "data") if series.dtype == object else series
    length, rate = (
        integer(sequence_length, "sequence_length"),
        integer(sampling_rate, "sampling_rate"),
    )
    stride, start = (
        integer(sequence_stride, "sequence_stride"),
        integer(start_index or 0, "start_index", 0),
    )
    end = len(series) if end_index is None else integer(end_index, "end_index")
    if end > len(series):
        raise DataError(f"end_index={end} is beyond the {len(series)} steps of data.")
    stop = end - (length - 1) * rate
    if targets is not None:
        targets = to_numpy(arrays.as_array(targets, "targets"))
        stop = min(stop, len(targets))
    if not (count := len(range(start, stop, stride))):
        raise DataError(
            f"No window of {length} steps with sampling_rate={rate} fits between the steps {start} "
            f"and {end}{'' if targets is None else f', and has one of the {len(targets)} targets'}."
        )
    x = Windows(np.ascontiguousarray(series[start:end]), count, length, stride, rate)
    dataset = RowDataset.of(x if targets is None else (x, targets[start:stop:stride]))
    dataset = dataset.shuffle(seed=seed) if flag(shuffle, "shuffle") else dataset
    return dataset if batch_size is None else dataset.batch(batch_size)
