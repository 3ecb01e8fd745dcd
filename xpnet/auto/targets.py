"""Reading a table's target columns: the task, the classes, and rows that have no value."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet._base.text import first_few
from xpnet.auto.result import Task
from xpnet.data.encoding.fields import finite
from xpnet.data.encoding.roles import are_whole, spellings, words_of
from xpnet.data.tables.cells import lines_named
from xpnet.data.tables.options import option
from xpnet.data.tables.table import Table
from xpnet.errors import DataError

_MOST_CLASSES = 1000
_CLASS_WORDS = {"label", "labels", "class", "category", "digit", "letter", "species", "type"}
_COUNT_WORDS = {"count", "counts", "total", "quantity", "qty", "amount", "age"}


def labelled_rows(table: Table, targets: Sequence[str]) -> tuple[Table, list[str]]:
    """Return the rows that have every target, and a note on any others."""
    lacking = np.any([table.is_missing(name) for name in targets], axis=0)
    names = " or ".join(map(repr, targets))
    if lacking.all():
        raise DataError(f"Every row of {table.source} lacks a value for the target {names}.")
    if not lacking.any():
        return table, []
    lines = table.lines[lacking].tolist()
    note = (
        f"Left out {len(lines):,} of {len(table):,} rows of {table.source} for lack of a value "
        f"for {names}: {lines_named(table.unit, lines)}."
    )
    return table.take(~lacking), [note]


def choose_task(table: Table, targets: Sequence[str], task: Task | None) -> tuple[Task, list[str]]:
    """Check the targets for the task that is given, or work one out and say why."""
    for name in targets:
        _check(table, name, numbers=task == "regression" or len(targets) > 1)
    if len(targets) > 1 and task == "classification":
        raise DataError(
            f"Classification takes one target, not {first_few(targets)}. Train on each."
        )
    name, values = targets[0], table[targets[0]]
    if task or len(targets) > 1:
        return task or "regression", []
    if values.dtype == object or len(counts := np.unique(values, return_counts=True)[1]) == 2:
        return "classification", []
    if not are_whole(values):
        return "regression", []
    words = words_of(name)
    named = words[-1] in _CLASS_WORDS and len(counts) <= _MOST_CLASSES
    few = len(counts) <= 10 or (len(counts) <= 20 and counts.min() >= counts.mean() / 3)
    few = few and not _names_a_count(words)
    found: Task = "classification" if (named or few) and counts.mean() >= 3 else "regression"
    taken, other = ("classes", "regression")
    if found == "regression":
        taken, other = "a quantity", "classification"
    if len(counts) > min(_MOST_CLASSES, len(values) / 2):  # Too many to be classes.
        return found, []
    note = f"{name!r} has {len(counts):,} different whole numbers, taken as {taken}."
    return found, [f"{note} If that is wrong, pass {option('task', other)}."]


def classes_of(table: Table, name: str) -> tuple[list[Any], list[str]]:
    """Return the sorted classes in a column, and a note on those with several spellings."""
    values = table[name]
    classes = sorted(spellings(values))
    if len(classes) > min(_MOST_CLASSES, max(2, len(values) / 2)):
        raise DataError(
            f"The target {name!r} of {table.source} has {len(classes):,} different values in "
            f"{len(values):,} rows, such as {first_few(classes, 3)}. Classification needs two "
            f"rows a class on average, and at most {_MOST_CLASSES:,} classes. Choose another "
            "column."
        )
    if values.dtype != object:
        return list(map(int, classes)) if are_whole(values) else classes, []
    if classes == ["False", "True"]:
        return [False, True], []
    merged = sorted({*values.tolist()} - {*classes})
    note = f"Read as other spellings of the classes of {name!r}: {first_few(merged)}."
    return classes, [note] if merged else []


def precision_notes(y: NDArray[np.float64], targets: Sequence[str]) -> list[str]:
    """Return notes on targets whose differences a float32 prediction would blur."""
    blurred = np.spacing(np.abs(y).max(axis=0).astype(np.float32)) > y.std(axis=0) / 10
    return [
        f"{name!r} varies too little for its size: predictions hold about seven digits. Subtract "
        f"{y[0, place]:.7g} from it."
        for place, name in enumerate(targets)
        if blurred[place]
    ]


def outlier_notes(table: Table, y: NDArray[Any], targets: Sequence[str]) -> list[str]:
    """Return notes on targets that outweigh all others, as a code for "unknown" would."""
    notes = []
    for name, values in zip(targets, y.T, strict=True):
        low, middle, high = np.quantile(values, [0.05, 0.5, 0.95])
        row = int(np.abs(values - middle).argmax())
        if high > low and abs(values[row] - middle) > 50 * (high - low):
            notes.append(
                f"{table.where(row, name)} holds {values[row]:.15g}, while nine rows in ten are "
                f"from {low:.4g} to {high:.4g}. Such values rule the training and the scores. If "
                f"it stands for an unknown, pass {option('missing', f'{values[row]:.15g}')}."
            )
    return notes


def are_amounts(y: NDArray[np.float64]) -> bool:
    """Tell whether every target crowds against zero from above, as counts and sales do."""
    crowded = np.quantile(y, 0.25, axis=0) < y.std(axis=0) / 2
    return bool(len(y) >= 50 and y.min() >= 0 and crowded.all())


def quantities(table: Table, targets: Sequence[str]) -> NDArray[np.float64]:
    """Return a regression's targets, with a column for each."""
    for name in targets:
        _require_numbers(table, name)
    return np.stack([finite(table, name) for name in targets], axis=1)


def _names_a_count(words: list[str]) -> bool:
    """Recognise "visit_count" and "n_children", but not a bare "num", which may be any number."""
    leads = len(words) > 1 and words[0] in ("n", "num", "number", "total", "count")
    return leads or words[-1] in _COUNT_WORDS


def _check(table: Table, name: str, numbers: bool) -> None:
    values = table[name]
    if numbers or values.dtype.kind == "M":
        _require_numbers(table, name)
    if values.dtype != object:
        finite(table, name)
    if len(distinct := spellings(values)) == 1:
        (only,) = distinct
        shown = repr(only) if isinstance(only, str) else f"{only:g}"
        raise DataError(
            f"The target {name!r} of {table.source} has only one class or value, {shown}, so there "
            "is nothing to learn. Add rows with other values, or choose another column."
        )


def _require_numbers(table: Table, name: str) -> None:
    if (kind := table.kinds[name]) != "number":
        raise DataError(
            f"{table.where(0, name)} holds the {kind} {str(table[name][0])!r}, but a regression "
            "needs numbers. Convert the column, or choose another target."
        )
