"""Turning `sample_weight` and `class_weight` into a column of weights for each output."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xpnet.backends import Array, to_numpy
from xpnet.data import arrays, labels
from xpnet.data.weights import as_weights, balanced, class_weights
from xpnet.errors import DataError, ShapeError
from xpnet.graph.attached import spread
from xpnet.graph.program import Rows
from xpnet.measures.base import ignored_by
from xpnet.measures.pairing import holds_indices, same_but_for_last_axis
from xpnet.measures.tallies import Host
from xpnet.objectives.head import OutputHead
from xpnet.objectives.objective import OutputObjective
from xpnet.objectives.targets import encode, find_classes, sums_off_one


def classes_in(y: Array, head: OutputHead, what: str, by_sample: Any) -> list[Any] | None:
    """Find the class names. Labels without weight count only if the output has units for them."""
    try:
        return find_classes(y, head, what)
    except (DataError, ShapeError):
        if (used := _with_weight(y, head, by_sample)) is None or not used.any():
            raise
    return find_classes(to_numpy(y)[used], head, what)


def _with_weight(y: Array, head: OutputHead, by_sample: Any) -> Host | None:
    """Mark the targets that have weight, if there are some without."""
    if by_sample is None:
        return None
    used = as_weights(by_sample, (y.shape[0], *(head.shape or (1,)))) > 0
    return None if used.all() or used.shape != y.shape[: used.ndim] else used


def encode_targets(
    y: Array, head: OutputHead, objective: OutputObjective, what: str, by_sample: Any
) -> Array:
    """Encode targets. Those without weight may be placeholders, such as NaN or the label 255."""
    try:
        return encode(y, head, objective, what)
    except DataError as error:
        if (used := _with_weight(y, head, by_sample)) is None:
            raise
        refusal = str(error)
    filled = np.array(to_numpy(y))
    if used.any():
        filled[~used] = filled[np.unravel_index(used.argmax(), used.shape)]
    else:  # The first class is a valid target for every loss.
        filled[...] = 0
        if filled.shape[1:] == head.shape and head.units > 1:
            filled[..., 0] = 1
    encoded = encode(filled, head, objective, what)
    if objective.metrics:
        raise DataError(
            f"{refusal} That target has a weight of 0, but metrics ignore weights. Compile with "
            "weighted_metrics=[...] in their place."
        )
    return encoded


def row_weights(
    targets: Array,
    head: OutputHead,
    by_sample: Any,
    by_class: Any,
    rows: Rows,
    what: str,
    mask: Any,
) -> Host:
    """Return the product of both kinds of weight, either of which may be `None`.

    Classes are balanced among the `rows`, and among the steps that the output's `mask` keeps.
    """
    shape = (targets.shape[0], *(head.shape or (1,)))
    weights = np.ones(shape[0], "f4") if by_sample is None else as_weights(by_sample, shape, what)
    if by_class is None:
        return weights
    indices = _class_indices(to_numpy(targets), head, shape)
    weights = weights.reshape(weights.shape + (1,) * (indices.ndim - weights.ndim))
    if isinstance(by_class, str) and by_class == "balanced":
        counted = weights if mask is None else weights * spread(mask, weights)
        table = balanced(indices[rows], counted[rows], head.class_count).astype(np.float32)
    else:
        table = class_weights(by_class, head.classes, head.class_count)
    return np.asarray(table[indices] * weights)


def _class_indices(column: Host, head: OutputHead, shape: tuple[int, ...]) -> Host:
    """Return the class of each row, or of each pixel."""
    if holds_indices(column.shape, shape):
        if head.loss and (ignored := ignored_by(head.loss)) is not None:
            column = np.where(column == ignored, np.clip(ignored, 0, shape[-1] - 1), column)
        what = f"With class_weight, the target of {head.name!r}"
        return labels.to_indices(column, None, shape[-1], what).reshape(shape[:-1])
    if not same_but_for_last_axis(column.shape, shape):
        raise DataError(
            f"class_weight needs classes, but the targets of {head.name!r} have shape "
            f"{column.shape} and its output {shape}. Use sample_weight."
        )
    values, exact = column.reshape(shape), head.is_regression
    bad = arrays.find(values, lambda xp, v: (v < 0) | (v > 1) | (exact & (v != 0) & (v != 1)))
    if bad:
        raise DataError(
            f"class_weight needs classes, but the targets of {head.name!r} hold "
            f"{bad.value} at {bad.place}. For a regression, use sample_weight."
        )
    if shape[-1] == 1:
        return (values[..., 0] > 0.5).astype(np.int32)
    if bad := arrays.find(values, sums_off_one):
        raise DataError(
            f"class_weight needs one class a row, but the targets of {head.name!r} sum "
            f"to {bad.value.sum():g} at {bad.place}. For several labels a row, use "
            "xpnet.losses.BinaryCrossentropy(pos_weight=[...]) or sample_weight."
        )
    return np.asarray(values.argmax(axis=-1))


def by_output(given: Any, names: Sequence[str], what: str) -> Mapping[str, Any]:
    """Return weights by output name, from a dict, a list by position, or one entry for all."""
    if given is None:
        return {}
    if what == "class_weight":
        nested = isinstance(given, Mapping) and any(
            isinstance(entry, Mapping | str) for entry in given.values()
        )
        if nested and (len(names) > 1 or names[0] in given):
            return dict(given)
        if len(names) > 1:
            raise ValueError(
                f"With the outputs {list(names)}, class_weight is a dict by output name, such as "
                f"{{{names[0]!r}: {{0: 1, 1: 4}}}}."
            )
    elif isinstance(given, Mapping):
        return given
    elif (
        isinstance(given, list | tuple)
        and len(given) == len(names)
        and all(entry is None or np.ndim(entry) for entry in given)
    ):
        return dict(zip(names, given, strict=True))
    return dict.fromkeys(names, given)
