"""Reading a `tf.data.Dataset` through its public methods, without importing TensorFlow."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xpnet.errors import DataError
from xpnet.graph.tracing import leaves, map_leaves

INFINITE = -1
"""The cardinality of a dataset that never ends."""
_VECTORS = 1024


def is_dataset(value: Any) -> bool:
    """Tell a `tf.data.Dataset` from other sources."""
    return hasattr(value, "element_spec") and hasattr(value, "as_numpy_iterator")


def batches_of(dataset: Any) -> Iterator[Any]:
    """Begin a pass that gives NumPy arrays. Refuse a dataset whose shapes show single examples."""
    specs = (spec for spec in leaves(dataset.element_spec) if hasattr(spec, "shape"))
    shapes = [tuple(spec.shape) for spec in specs if spec.shape.rank is not None]
    rows = {shape[0] for shape in shapes if shape}
    if () in shapes or (len(rows) > 1 and None not in rows):
        raise DataError(
            f"The dataset gives single examples, of the shapes {shapes}, and not batches. Pass "
            "dataset.batch(32)."
        )
    return (map_leaves(_with_text, batch) for batch in dataset.as_numpy_iterator())


def batched(given: Any) -> Any:
    """Batch a dataset whose elements are single vectors of one length. Leave all else as it is."""
    shape = getattr(given.element_spec, "shape", None) if is_dataset(given) else None
    vectors = shape is not None and shape.rank == 1 and shape[0] is not None
    return given.batch(_VECTORS) if vectors else given


def _with_text(leaf: Any) -> Any:
    """TensorFlow gives strings, such as the names of classes, as objects of the type `bytes`."""
    is_text = isinstance(leaf, np.ndarray) and leaf.dtype == object
    return np.char.decode(leaf.astype(bytes), "utf-8", "replace") if is_text else leaf
