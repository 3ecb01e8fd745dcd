"""Reading a `tf.data.Dataset` through its public methods, without importing TensorFlow."""

from collections.abc import Iterator
from typing import Any

from xpnet.errors import DataError
from xpnet.graph.tracing import leaves

INFINITE = -1
"""The cardinality of a dataset that never ends."""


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
    batches: Iterator[Any] = dataset.as_numpy_iterator()
    return batches
