"""From an output to its probabilities and classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet.backends import Array, backend_of, to_numpy
from xpnet.graph.tracer import array_namespace
from xpnet.losses import Hinge, Loss
from xpnet.training.outputs import cannot_tell, chances, probabilities

NO_CLASS = -1
FLAG = "int8"  # Class indices are wider.


def chances_of(name: str, y: Array, loss: Loss | None, has_classes: bool) -> Array:
    """Return a probability for each unit."""
    found = probabilities(y, loss, has_classes)
    if found is None and isinstance(loss, Hinge):
        raise ValueError("A hinge loss trains margins, not probabilities. Use predict.")
    if found is None:
        raise cannot_tell("predict_proba")
    return found


def likeliest(y: Array, loss: Loss | None, has_classes: bool) -> Array:
    """Return the index of each row's class, or `NO_CLASS` for NaN."""
    xp = array_namespace(y)
    if not (has_classes or isinstance(loss, Hinge)) and probabilities(y, loss, False) is None:
        raise cannot_tell("predict_classes")
    if y.ndim > 1 and y.shape[-1] > 1:
        return xp.where(xp.any(xp.isnan(y), axis=-1), NO_CLASS, xp.argmax(y, axis=-1))
    second = xp.astype(chances(y, loss, has_classes, "predict_classes") > 0.5, xp.int32)
    second = xp.where(xp.isnan(y), NO_CLASS, second)
    return second[..., 0] if y.ndim > 1 else second


def flags(y: Array, loss: Loss | None, has_classes: bool) -> Array:
    """Return 0 or 1 for each unit, or `NO_CLASS` for NaN."""
    xp = array_namespace(y)
    likely = xp.astype(chances(y, loss, has_classes, "predict_classes") > 0.5, xp.int32)
    return xp.astype(xp.where(xp.isnan(y), NO_CLASS, likely), FLAG)


def labels(classes: Sequence[Any], indices: Array) -> Array:
    """Look indices up. Only NumPy holds text, so names come back on the host."""
    found = np.asarray(classes)[to_numpy(indices)]
    return found if isinstance(classes[0], str) else backend_of(indices).asarray(found)
