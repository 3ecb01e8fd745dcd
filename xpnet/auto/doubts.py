"""Reasons not to take a score at its word, in sentences for the user."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet.data.tables.options import option
from xpnet.data.tables.table import Table, some

_ROUGH_BELOW = 100


def of_scores(
    scores: Mapping[str, float], baseline: Mapping[str, float], count: int, unit: str
) -> list[str]:
    """Tell of scores that rest on few `unit`, or that flatter the model."""
    notes, name = [], next(iter(scores))
    if count < _ROUGH_BELOW:
        notes.append(f"With only {count} held-out {unit}, the scores are rough.")
    if scores[name] - scores.get("balanced_accuracy", np.inf) > 0.15:
        notes.append(
            "The accuracy is mostly that of the common classes. With every class counting the "
            f"same, it is {scores['balanced_accuracy']:.3f}."
        )
    elif scores[name] <= max(baseline[name], 0):
        notes.append("The model does no better than one that always gives the same answer.")
    return notes


def of_classes(classes: Sequence[Any], held: NDArray[Any]) -> list[str]:
    """Tell of classes whose index is not among the `held` ones."""
    absent = [classes[index] for index in np.setdiff1d(np.arange(len(classes)), held)]
    note = f"The scores say nothing of classes that had none held out: {some(absent)}."
    return [note] if absent else []


def of_outliers(table: Table, y: NDArray[Any], targets: Sequence[str]) -> list[str]:
    """Tell of a few targets that outweigh all others, as a code for "unknown" would."""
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
