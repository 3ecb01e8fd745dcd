"""Sample weights and class weights, as a float32 weight for each row or pixel."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xpnet._base.arguments import number, suggestion
from xpnet.backends import to_numpy
from xpnet.data import arrays
from xpnet.data.labels import Indices, listed
from xpnet.errors import DataError
from xpnet.graph.primitives import Shape
from xpnet.measures.base import weight_shape
from xpnet.measures.tallies import Host


def as_weights(given: Any, output: Shape, what: str = "sample_weight") -> Host:
    """Return checked weights, on the host, for an output of that shape."""
    weights = to_numpy(arrays.as_numbers(arrays.as_array(given, what), what))
    weights = weights.reshape(weight_shape(weights.shape, output, what))
    arrays.check_fits(weights, what)
    if bad := arrays.find(weights, lambda xp, rows: rows < 0):
        raise DataError(f"{what} holds {bad.value} at {bad.place}. Weights must be at least 0.")
    return np.asarray(weights, np.float32)


def balanced(indices: Indices, weights: Host, count: int) -> Host:
    """Return the factor that gives each of `count` classes the same share of the `weights`.

    They broadcast to `indices`, and their sum stays. A class that has no weight gets the factor 0.
    """
    totals = np.bincount(indices.ravel(), np.broadcast_to(weights, indices.shape).ravel(), count)
    share = totals.sum() / max(np.count_nonzero(totals), 1)
    return np.asarray(share / np.where(totals > 0, totals, np.inf))


def class_weights(given: Any, classes: Sequence[Any] | None, count: int) -> Host:
    """Return the weight of each of `count` classes, from a dict by class."""
    if not isinstance(given, Mapping):
        raise ValueError(
            f"class_weight is 'balanced' or a dict such as {{0: 1, 1: 4}}, not {given!r}."
        )
    # Keys are read as labels are: beside names, a number is an index.
    known: dict[Any, int] = {name: i for i, name in enumerate(classes or ())}
    if not classes or isinstance(classes[0], str):
        known |= {i: i for i in range(count)}
    weights = np.ones(count, np.float32)
    seen: dict[int, Any] = {}
    for key, weight in given.items():
        if key not in known:
            names = list(classes or range(count))
            hint = suggestion(str(key), [name for name in names if isinstance(name, str)])
            raise DataError(
                f"class_weight has the key {key!r}, but the classes are {listed(names)}.{hint}"
            )
        if (other := seen.setdefault(known[key], key)) is not key:
            raise DataError(f"class_weight has {other!r} and {key!r}, which are the same class.")
        weights[known[key]] = number(weight, f"class_weight[{key!r}]", below=1e38)
    return weights
