"""Class labels: from names or numbers to the indices that a model trains on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from xpnet._base.arguments import scalar
from xpnet.backends import Array, is_array, to_numpy
from xpnet.data.arrays import as_numbers, find
from xpnet.errors import DataError

Indices: TypeAlias = np.ndarray[Any, Any]


def as_classes(classes: Iterable[Any]) -> list[Any]:
    """Return a list of at least two distinct names, or of distinct numbers."""
    if isinstance(classes, str | set | frozenset | dict) or not isinstance(classes, Iterable):
        raise ValueError(f"classes is a list of names in the order of the units, not {classes!r}.")
    given = to_numpy(classes).tolist() if is_array(classes) else classes
    names = list(map(scalar, given))
    if not any(all(isinstance(name, kind) for name in names) for kind in (str, int | float)):
        raise ValueError(f"classes must be all text or all numbers, not {listed(names)}.")
    if len(set(names)) < max(2, len(names)):
        raise ValueError(f"classes needs two or more distinct names, not {listed(names)}.")
    return names


def listed(names: Sequence[Any]) -> str:
    """Show the first few of `names`."""
    return f"[{', '.join(map(repr, names[:12]))}{', ...' if len(names) > 12 else ''}]"


def is_text(labels: Array) -> bool:
    """Tell whether an array holds any names."""
    if not isinstance(labels, np.ndarray):
        return False
    if labels.dtype.kind == "O":
        return any(isinstance(label, str) for label in labels.flat)
    return labels.dtype.kind in "UST"


def as_text(labels: Indices, what: str) -> Indices:
    """Return names as a NumPy string array, refusing missing ones."""
    if labels.dtype.kind in "OT":
        named = np.vectorize(lambda label: isinstance(label, str), otypes=[bool])
        if bad := find(labels.astype(object), lambda xp, rows: ~named(rows)):
            raise DataError(
                f"{what} holds {bad.value} at {bad.place}, among class names. Label or drop "
                "that row."
            )
        return np.array(labels.tolist())
    return labels.astype(str, copy=False)


def distinct(columns: Mapping[str, Indices]) -> list[Any]:
    """Return the sorted labels that occur in any of `columns`: all names, or all whole numbers."""
    if all(map(is_text, columns.values())):
        return sorted(
            {n for what, y in columns.items() for n in np.unique(as_text(y, what)).tolist()}
        )
    found: set[int] = set()
    for what, column in columns.items():
        values = as_numbers(column, what)
        if bad := find(values, lambda xp, y: ~xp.isfinite(y) | (y != xp.floor(y))):
            raise DataError(
                f"{what} holds {bad.value} at {bad.place}, which is no class. Pass labels, as "
                "predict_classes gives them."
            )
        found.update(map(int, np.unique(values).tolist()))
    return sorted(found)


def to_indices(labels: Array, classes: Sequence[Any] | None, count: int, what: str) -> Indices:
    """Return int32 indices below `count`, on the host.

    Labels of the same kind as `classes`, text or numbers, are looked up in it. Otherwise they are
    indices already.
    """
    text = is_text(labels)
    labels = as_text(labels, what) if text else to_numpy(as_numbers(labels, what))
    if classes is not None and isinstance(classes[0], str) == text:
        return _look_up(labels, classes, what)
    if text:
        raise DataError(
            f"{what} holds names such as {labels.flat[0].item()!r}, and the model's classes have "
            "none. Pass classes=[...] to the model, or give numbers."
        )
    if not (labels.min() >= 0 and labels.max() < count and labels.dtype.kind != "f"):
        bad = find(labels, lambda xp, y: ~((y >= 0) & (y < count) & (y == xp.floor(y))))
        if bad:
            raise DataError(
                f"{what} holds the label {bad.value} at {bad.place}, but the model has {count} "
                f"classes, numbered 0 to {count - 1}. Number the labels from 0, list them in the "
                "model's classes=[...], or change the last layer's units."
            )
    return np.asarray(labels, np.int32)


def _look_up(labels: Indices, classes: Sequence[Any], what: str) -> Indices:
    names = np.asarray(classes)
    order = np.argsort(names).astype(np.int32)
    indices = order[np.searchsorted(names[order], labels).clip(max=len(names) - 1)]
    if (unknown := np.argwhere(names[indices] != labels)).size:
        raise DataError(
            f"{what} holds the label {labels[*unknown[0]].item()!r} at row {unknown[0, 0]}, which "
            f"is not among the model's classes {listed(classes)}."
        )
    return np.asarray(indices)
