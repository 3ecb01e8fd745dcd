"""Encoding, scaling and splitting arrays."""

import numbers
from typing import Any

import numpy as np

from xpnet import ops
from xpnet._base.arguments import flag, integer, number
from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array, backend_of, is_array
from xpnet.backends.cupy_arrays import first_cupy_array, off_the_gpu
from xpnet.data.row_dataset import RowDataset
from xpnet.data.splitting import split_windows
from xpnet.data.streams import is_source
from xpnet.errors import DataError
from xpnet.random import next_seed


@entry_point
def to_categorical(x: Any, num_classes: int | None = None) -> Array:
    """Turn class indices into one-hot rows. `fit` also takes the indices as they are.

    Args:
        x: Whole numbers from 0, in any shape. Of two or more axes, a last one of length 1 is
            dropped.
        num_classes: The length of each one-hot row. By default one more than the largest index.

    Returns:
        A float32 array with a new last axis for the classes: CuPy's for CuPy, and otherwise
        NumPy's.

    Examples:
        >>> xpnet.utils.to_categorical([0, 2]).tolist()
        [[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]]
    """
    labels = np.asarray(off_the_gpu(x))
    if labels.dtype.kind not in "biuf":
        raise DataError(
            f"to_categorical takes class indices, not {labels.dtype} values. Pass names to fit as "
            "they are, with loss='crossentropy'."
        )
    if labels.ndim > 1 and labels.shape[-1] == 1:
        labels = labels[..., 0]
    limit = np.inf if num_classes is None else integer(num_classes, "num_classes")
    wrong = labels[~((labels >= 0) & (labels < limit) & (labels == np.floor(labels)))]
    if wrong.size:
        below = "" if num_classes is None else f" and below num_classes={num_classes}"
        raise DataError(f"Class indices are whole numbers from 0{below}, not {wrong[0]}.")
    units = np.arange(num_classes or int(labels.max(initial=0)) + 1)
    rows, on_gpu = (labels[..., None] == units).astype(np.float32), first_cupy_array(x)
    return rows if on_gpu is None else backend_of(on_gpu).asarray(rows)


@entry_point
def normalize(x: Any, axis: int | None = -1, order: int = 2) -> Array:
    """Divide each vector along an axis by its length. A vector of zeros stays as it is.

    Args:
        x: An array of any library, or a traced one.
        axis: The axis along which the vectors lie.
        order: The norm: 2 for the Euclidean length, or 1 for the sum of the absolute values.

    Examples:
        >>> xpnet.utils.normalize(np.array([[3, 4], [0, 0]])).tolist()
        [[0.6, 0.8], [0.0, 0.0]]
    """
    if is_array(x) and not isinstance(x, np.ndarray):
        return ops.normalize(x, axis=axis, order=order)
    x = np.asarray(x)
    lengths = np.linalg.norm(x, order, axis, keepdims=True)
    return x / np.where(lengths == 0, 1, lengths)


@entry_point
def split_dataset(
    dataset: Any,
    left_size: float | None = None,
    right_size: float | None = None,
    shuffle: bool = False,
    seed: int | None = None,
) -> tuple[RowDataset, RowDataset]:
    """Return the first and the last rows as two datasets. Call `batch` on those made of arrays.

    Args:
        dataset: An array, a tuple, list or dict of arrays, or what `image_dataset_from_directory`
            returned.
        left_size: The first part's number of rows, or its share if that is a float. By default all
            that the second leaves.
        right_size: The same for the second part.
        shuffle: Whether to shuffle the rows first. Windows that overlap are split by time all the
            same, and the first part loses those that overlap the second.
        seed: Fixes that shuffle. With `None` it follows `xpnet.seed`.

    Examples:
        >>> left, right = xpnet.utils.split_dataset(np.arange(10), 0.8)
        >>> len(left), [batch.tolist() for batch in right.batch(32)]
        (8, [[8, 9]])
    """
    if not isinstance(dataset, RowDataset):
        if is_source(dataset):
            raise TypeError(
                f"split_dataset takes arrays, not a {type(dataset).__name__}. Split a "
                "tf.data.Dataset with its take and skip, before any shuffle."
            )
        dataset = RowDataset.of(dataset)
    rows = dataset.rows
    left, right = (
        _rows_in(left_size, len(rows), "left_size"),
        _rows_in(right_size, len(rows), "right_size"),
    )
    if left is None:
        left = len(rows) - (right or 0)
    if right is None:
        right = len(rows) - left
    if min(left, right) < 1 or left + right > len(rows):
        raise ValueError(
            f"{len(rows)} rows cannot be split into {left} and {right}. Give a left_size or a "
            "right_size that leaves rows for both."
        )
    if flag(shuffle, "shuffle"):
        rows = np.random.default_rng(next_seed() if seed is None else seed).permutation(rows)
    if dataset.reach and (np.diff(rows) < 0).any():  # In place of a random split of windows.
        order = np.sort(rows)
        parts = split_windows(order, dataset.reach, right / len(rows), dataset.recordings(order))
        kept, held = (rows[np.isin(rows, part)] for part in parts)
        return dataset.subset(kept[:left]), dataset.subset(held)
    return dataset.subset(rows[:left]), dataset.subset(rows[-right:])


def _rows_in(size: float | None, total: int, what: str) -> int | None:
    if size is None:
        return None
    if isinstance(size, numbers.Integral):
        return integer(size, what)
    return round(number(size, what, below=1) * total)
