"""The helpers that Keras scripts take from `keras.utils`."""

import random
from typing import TYPE_CHECKING, Any

import numpy as np

from xpnet._base.arguments import integer
from xpnet._base.porting import missing_from
from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array, backend_of
from xpnet.backends.cupy_arrays import first_cupy_array, off_the_gpu
from xpnet.errors import DataError
from xpnet.models.loading import register_keras_serializable
from xpnet.random import seed as seed_xpnet

__all__ = ["register_keras_serializable", "set_random_seed", "to_categorical"]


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


def set_random_seed(seed: int) -> None:
    """Seed xpnet, and the shared generators of Python and NumPy.

    Args:
        seed: A whole number, as for `xpnet.seed`.
    """
    seed_xpnet(seed)
    random.seed(int(seed))
    np.random.seed(seed % 2**32)


if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())
