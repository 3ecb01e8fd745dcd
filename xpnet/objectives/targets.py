"""Checking targets against an output, its loss and its metrics, before any step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpnet._base.tracebacks import warn
from xpnet.backends import Array, dtype_of, to_numpy
from xpnet.backends.cupy_arrays import off_the_gpu
from xpnet.data import arrays, labels
from xpnet.errors import DataError, ShapeError
from xpnet.losses import Crossentropy, Hinge, Tversky
from xpnet.measures.base import (
    SEVERAL_LABELS,
    Measure,
    Targets,
    ignored_by,
    lacks_one_class,
    takes_any_targets,
)
from xpnet.measures.pairing import holds_indices, one_hots, same_but_for_last_axis
from xpnet.metrics import Accuracy
from xpnet.objectives.head import OutputHead
from xpnet.objectives.objective import OutputObjective, expected_targets

Fault = Callable[[Any, Array], Array]
"""Takes a namespace and targets, and marks those that are wrong."""


def find_classes(y: Array, head: OutputHead, what: str) -> list[Any] | None:
    """Return the sorted names in `y`, if it holds names."""
    if not labels.is_text(y):
        return None
    if head.loss and head.is_regression:
        raise DataError(
            f"{what} holds text, but {head.loss.name!r} needs numbers. Convert it to floats, or "
            "use loss='crossentropy' for class names."
        )
    names: list[Any] = np.unique(labels.as_text(y, what)).tolist()
    if len(names) == 1:
        raise DataError(
            f"Every row of {what} is {names[0]!r}. Add rows of other classes, or name them all in "
            "the model's classes=[...]."
        )
    head.check_classes(names)
    return names


def from_indices(
    y: Array, names: Sequence[Any], head: OutputHead, what: str
) -> tuple[Array, list[Any]]:
    """Return the labels that `y` indexes in `names`, and the model's `classes`, or else `names`."""
    names, classes = np.asarray(off_the_gpu(names)).tolist(), head.classes
    if classes is None:
        head.check_classes(classes := labels.as_classes(names))
    if not labels.is_text(y) and y.ndim <= len(head.shape):
        indices = labels.to_indices(y, None, len(names), what)
        if isinstance(names[0], str) and not isinstance(classes[0], str):
            names = [{str(each): each for each in classes}.get(name, name) for name in names]
        same = names == list(classes) and isinstance(names[0], str)
        y = indices if same else np.asarray(names)[indices]
    elif not labels.is_text(y) and names != list(classes):
        raise DataError(
            f"{what} has the classes {labels.listed(names)}, but the model has "
            f"{labels.listed(classes)}. Give it one class index a row."
        )
    return y, list(classes)


def encode(y: Array, head: OutputHead, objective: OutputObjective, what: str) -> Array:
    """Return `y` as a column to train on: int32 class indices, or numbers as they are stored."""
    shape, classes, text = (y.shape[0], *head.shape), head.classes, labels.is_text(y)
    built_in = [measure for measure in objective.measures if not takes_any_targets(measure)]
    free, alike = takes_any_targets(objective.loss), same_but_for_last_axis(y.shape, shape)
    whole = text or dtype_of(y).kind != "f"
    if free:
        whole = text or any(m.takes_indices for m in built_in) or (whole and _are_labels(y, head))
    elif isinstance(objective.loss, Crossentropy | Hinge | Tversky):
        whole = True
    if whole and holds_indices(y.shape, shape) and objective.loss.takes_indices:
        for measure in built_in:
            if not measure.takes_indices:
                raise ShapeError(
                    f"{measure.name!r} cannot score class labels. Drop it, or one-hot them."
                )
        indices = _as_indices(y, head, objective, built_in, what)
        as_given = len(built_in) < len(objective.measures) and not text
        return indices if as_given else indices.reshape(shape[:-1])
    if free and not (alike or text):
        if built_in:
            raise ShapeError(
                f"{what} has shape {tuple(y.shape)} and the output {head.name!r} has shape "
                f"{shape}, which {built_in[0].name!r} cannot compare. Drop that metric, or write "
                "a function f(y_true, y_pred) that picks the columns for it."
            )
        arrays.check_fits(y := arrays.as_numbers(y, what), what)
        return y
    if not alike:
        fix = f"Give the last layer one unit for each column of {what}; for class labels, one for "
        fix += "each class, with loss='crossentropy'."
        if len(shape) > max(2, y.ndim):
            fix = "For one result a row, put Flatten or global pooling before the last layer."
        raise ShapeError(
            f"{what} has shape {tuple(y.shape)}, but the output {head.name!r} has shape {shape}, "
            f"and the loss is {objective.loss.name!r}. {fix}"
        )
    if labels.is_text(y) or (head.units == 1 and are_numbers(classes)):
        if head.units > 1:
            raise DataError(f"{what} must hold one name for each row, not shape {tuple(y.shape)}.")
        return labels.to_indices(y, classes, 2, what)
    y = arrays.as_numbers(y, what)
    arrays.check_fits(y, what)
    if expected_targets(objective.loss, head) == "signs":
        y = _from_signs(y, objective.loss, what)
    for measure in objective.measures:
        _check_values(y, expected_targets(measure, head), measure, what)
    if head.is_regression and np.isfinite(head.bounds[0]):
        low, high = arrays.bounds(y)
        if low < head.bounds[0] or high > head.bounds[1]:
            warn(
                f"{what} runs from {low:g} to {high:g}, but the last activation of {head.name!r} "
                f"only gives {head.bounds[0]:g} to {head.bounds[1]:g}. Remove it, or rescale."
            )
    return y


def strata(column: Array, head: OutputHead, objective: OutputObjective) -> Any:
    """Return each row's class on the host, if the encoded `column` has one."""
    if len(head.shape) > 1:
        return None
    if not same_but_for_last_axis(column.shape, shape := (column.shape[0], *head.shape)):
        if dtype_of(column).kind == "f" or not holds_indices(column.shape, shape):
            return None
        indices = to_numpy(column).reshape(-1)
        return indices if indices.max() < head.units else None
    if {expected_targets(measure, head) for measure in objective.measures} <= {"numbers", "counts"}:
        return None
    values = to_numpy(column).reshape(column.shape[0], -1)
    return values[:, 0] > 0.5 if head.units == 1 else values.argmax(axis=1)


def has_several_labels(column: Array, head: OutputHead) -> bool | None:
    """Tell whether any encoded row has several labels, or none. `None` if the loss rules it out."""
    if not head.allows_several_labels:
        return None
    return column.shape[1:] == head.shape and arrays.find(column, lacks_one_class) is not None


def _are_labels(y: Array, head: OutputHead) -> bool:
    """Tell whether integers for a user's loss must be checked as class labels.

    They may be counts, or hold marks such as -1 and 255. But labels that are numbered from 1, and
    made one-hot, would silently lose their last class. Those that are all in range get the dtype of
    class indices, which checkpoints compare.
    """
    if head.classes is not None or not holds_indices(y.shape, (y.shape[0], *head.shape)):
        return head.classes is not None
    assert head.loss is not None
    low, high = arrays.bounds(y)
    if high == head.units:
        return one_hots(head.loss.call, head.shape)
    return bool(low >= 0 and high < head.units)


def _as_indices(
    y: Array, head: OutputHead, objective: OutputObjective, built_in: Sequence[Measure], what: str
) -> Array:
    """Return checked class indices. The label that the loss ignores stays as it is."""
    ignored = ignored_by(objective.loss)
    if ignored is None or 0 <= ignored < head.class_count or labels.is_text(y):
        return labels.to_indices(y, head.classes, head.class_count, what)
    for measure in built_in:
        if ignored_by(measure) != ignored and not isinstance(measure, Accuracy):
            raise ValueError(
                f"The loss ignores the label {ignored}, but {measure.name!r} cannot. Give those "
                "cases a sample_weight of 0, and compile with weighted_metrics=[...]."
            )
    y = to_numpy(y)
    first = head.classes[0] if head.classes and are_numbers(head.classes) else 0
    indices = labels.to_indices(
        np.where(y == ignored, first, y), head.classes, head.class_count, what
    )
    return np.where(y == ignored, np.int32(ignored), indices)


def _from_signs(y: Array, loss: Measure, what: str) -> Array:
    """Return targets of -1 and 1 as 0 and 1, which metrics and class weights understand too."""
    no = -1 if arrays.bounds(y)[0] < 0 else 0
    if bad := arrays.find(y, lambda xp, v: (v != no) & (v != 1)):
        raise DataError(
            f"{what} holds {bad[1]} at {bad[0]}, but {loss.name!r} needs targets of -1 and 1, or "
            "of 0 and 1. For more classes, give the last layer one unit for each."
        )
    return (to_numpy(y) > 0).view(np.uint8)


def _negative(xp: Any, y: Array) -> Array:
    return y < 0


def _outside_0_to_1(xp: Any, y: Array) -> Array:
    return (y < 0) | (y > 1)


def sums_off_one(xp: Any, rows: Array) -> Array:
    return xp.abs(xp.sum(xp.astype(rows, xp.float32), axis=-1) - 1) > 0.01


FAULTS: dict[Targets, list[Fault]] = {
    "numbers": [],
    "signs": [],
    "counts": [_negative],
    "probabilities": [_outside_0_to_1],
    "distributions": [_outside_0_to_1, sums_off_one],
    "one class": [lacks_one_class],
}
_COMPLAINTS: dict[Fault, str] = {
    _negative: "{what} holds {value} at {place}, but {name!r} needs counts.",
    _outside_0_to_1: (
        "{what} holds {value} at {place}, but {name!r} needs targets from 0 to 1 here. For two "
        "classes use 0 and 1, or list both in the model's classes=[...]; for more, give the last "
        "layer one unit for each. To predict a quantity, use loss='mse' and metrics=['mae']."
    ),
    sums_off_one: (
        "In {what}, {place} sums to {total:g}, but {name!r} needs one-hot rows or probabilities "
        "that sum to 1. If a row can have several labels, or none, use "
        "loss='binary_crossentropy'."
    ),
    lacks_one_class: (
        "In {what}, {place} marks several classes, or none, but {name!r} needs one. "
        f"{SEVERAL_LABELS}."
    ),
}


def _check_values(y: Array, expected: Targets, measure: Measure, what: str) -> None:
    for fault in FAULTS[expected]:
        if fault is _outside_0_to_1 and not fault(np, np.array(arrays.bounds(y))).any():
            continue  # That is quicker than a search.
        if bad := arrays.find(y, fault):
            facts = {"place": bad[0], "value": bad[1], "total": bad[1].sum()}
            raise DataError(_COMPLAINTS[fault].format(what=what, name=measure.name, **facts))


def are_numbers(classes: Sequence[Any] | None) -> bool:
    """Tell whether labels that are numbers have to be looked up among the classes."""
    return classes is not None and not isinstance(classes[0], str)
