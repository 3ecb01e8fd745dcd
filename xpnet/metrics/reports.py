"""The confusion matrix and the per-class report, of labels that are names or numbers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnet.backends import to_numpy
from xpnet.data import arrays, labels
from xpnet.data.weights import as_weights
from xpnet.errors import DataError, ShapeError
from xpnet.measures.pairing import same_but_for_last_axis
from xpnet.measures.tallies import Host
from xpnet.metrics.fscores import Counts

_MOST_CLASSES = 5000  # The matrix then takes 200 MB.
_MOST_PRINTED = 30
_WIDEST_HEADER = 80  # Past this, the columns are numbered.
_CORNER = "true \\ predicted"
_BETAS = {"precision": 0.0, "recall": math.inf, "f1": 1.0}


@dataclass(frozen=True, eq=False, repr=False)
class ConfusionMatrix:
    """How often each class was taken for each class. It prints as a table.

    Args:
        counts: `counts[i, j]` rows of `classes[i]` were predicted as `classes[j]`.
        classes: The classes, in the order of the rows and the columns.
    """

    counts: Host
    classes: list[Any]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Host:
        return np.array(self.counts, dtype, copy=copy)

    def __getitem__(self, key: Any) -> Any:
        return self.counts[key]

    def mistakes(self, count: int = 10) -> list[tuple[Any, Any, float]]:
        """Return the commonest mistakes, each as (true class, predicted class, rows).

        Args:
            count: The most mistakes to return.
        """
        true, predicted = np.nonzero(self.counts)
        true, predicted = true[true != predicted], predicted[true != predicted]
        order = np.argsort(-self.counts[true, predicted], kind="stable")[:count]
        return [
            (self.classes[i], self.classes[j], self.counts[i, j].item())
            for i, j in zip(true[order], predicted[order], strict=True)
        ]

    def __repr__(self) -> str:
        if len(self.classes) > _MOST_PRINTED:
            rows = [
                [_printable(a), _printable(b), _format_count(n)] for a, b, n in self.mistakes(20)
            ]
            title = f"The commonest mistakes among {len(self.classes)} classes:\n"
            return title + _table([["true", "predicted", "rows"], *rows])
        names = heads = list(map(_printable, self.classes))
        if len("  ".join([max(_CORNER, *names, key=len), *names])) > _WIDEST_HEADER:
            heads = [str(i) for i in range(len(names))]
            names = [f"{i:>{len(heads[-1])}} {name}" for i, name in enumerate(names)]
        rows = [
            [name, *map(_format_count, row)] for name, row in zip(names, self.counts, strict=True)
        ]
        return _table([[_CORNER, *heads], *rows])


class ClassificationReport(Mapping[Any, dict[str, float]]):
    """Each class's "precision", "recall", "f1" and "support", by its name.

    `averages` holds the same by "macro", "micro" and "weighted". `accuracy` is `None` for labels
    that a row has any number of.

    Args:
        counts: The counts for each class, which `classification_report` makes.
        classes: The classes, in the order of the counts.
    """

    def __init__(self, counts: Counts, classes: Sequence[Any]) -> None:
        hits, _, support = counts.table
        columns = {name: counts.each(beta) for name, beta in _BETAS.items()} | {"support": support}
        self._rows = {
            label: {name: float(column[i]) for name, column in columns.items()}
            for i, label in enumerate(classes)
        }
        self.averages = {
            average: {name: counts.mean(beta, average) for name, beta in _BETAS.items()}
            | {"support": float(support.sum())}
            for average in ("macro", "micro", "weighted")
        }
        self.accuracy = float(hits.sum() / (support.sum() or math.nan)) if counts.rivals else None

    def __getitem__(self, label: Any) -> dict[str, float]:
        return self._rows[label]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        def line(title: str, row: dict[str, float]) -> list[str]:
            return [title, *(f"{row[name]:.4f}" for name in _BETAS), _format_count(row["support"])]

        means = {name: line(f"{name} average", row) for name, row in self.averages.items()}
        if self.accuracy is not None:  # With one class a row, micro averages are the accuracy.
            means["micro"][:3] = "accuracy", "", ""
        rows = [line(_printable(label), row) for label, row in self.items()]
        ending = [means[name] for name in ("micro", "macro", "weighted")]
        return _table([["class", *_BETAS, "support"], *rows, [""] * 5, *ending])


def confusion_matrix(
    y_true: Any, y_pred: Any, classes: Any = None, *, sample_weight: Any = None
) -> ConfusionMatrix:
    """Count each pair of a true and a predicted label.

    Args:
        y_true: The true labels: names or whole numbers.
        y_pred: The predicted labels, as `predict_classes` gives them.
        classes: The classes in the order to show them. Names here also name integer labels. By
            default, the labels that occur, sorted.
        sample_weight: How much each row counts. By default 1.

    Returns:
        A `ConfusionMatrix`, with a row for each true class and a column for each predicted one.

    Examples:
        >>> matrix = xpnet.metrics.confusion_matrix(["cat", "cat", "dog"], ["cat", "dog", "dog"])
        >>> matrix.counts.tolist()
        [[1, 1], [0, 1]]
    """
    (truth, predicted), names, weights = _as_indices(y_true, y_pred, classes, sample_weight)
    if (size := len(names)) > _MOST_CLASSES:
        raise DataError(
            f"A confusion matrix takes up to {_MOST_CLASSES} classes, not {size}. Use "
            "classification_report."
        )
    cells = np.bincount(truth.astype(np.int64) * size + predicted, weights, size * size)
    return ConfusionMatrix(cells.reshape(size, size), names)


def classification_report(
    y_true: Any,
    y_pred: Any,
    classes: Any = None,
    *,
    sample_weight: Any = None,
    multi_label: bool = False,
) -> ClassificationReport:
    """Compute the precision, recall and F1 of each class.

    Args:
        y_true: The true labels: names or whole numbers.
        y_pred: The predicted labels, as `predict_classes` gives them.
        classes: The classes in the order to show them. Names here also name integer labels. By
            default, the labels that occur, sorted.
        sample_weight: How much each row counts. By default 1.
        multi_label: Whether both arrays have a column of 0 and 1 for each class, in place of
            labels.

    Returns:
        A `ClassificationReport`, which prints as a table.

    Examples:
        >>> report = xpnet.metrics.classification_report([0, 0, 1], [0, 1, 1], ["cat", "dog"])
        >>> report["cat"]["recall"]
        0.5
    """
    read = _as_flags if multi_label else _as_indices
    pair, names, weights = read(y_true, y_pred, classes, sample_weight)
    counts = Counts(classes=len(names))
    counts.add([array if multi_label else array[:, None] for array in pair], weights)
    return ClassificationReport(counts, names)


def _as_label_arrays(y_true: Any, y_pred: Any, weights: Any) -> tuple[dict[str, Host], Host | None]:
    pair = {"y_true": y_true, "y_pred": y_pred}
    pair = {what: to_numpy(arrays.as_array(y, what)) for what, y in pair.items()}
    first, second = (y.shape for y in pair.values())
    if not same_but_for_last_axis(first, second):
        raise ShapeError(
            f"y_true has shape {first} and y_pred {second}, but both must hold labels, as "
            "predict_classes gives them."
        )
    return pair, None if weights is None else as_weights(weights, (*min(first, second), 1))


def _as_indices(
    y_true: Any, y_pred: Any, classes: Any, weights: Any
) -> tuple[list[Host], list[Any], Host | None]:
    """Return flat class indices of both arrays, the classes, and a weight for each index."""
    pair, weights = _as_label_arrays(y_true, y_pred, weights)
    names = labels.distinct(pair) if classes is None else labels.as_classes(classes)
    found = [labels.to_indices(y, names, len(names), what).ravel() for what, y in pair.items()]
    if weights is not None:
        weights = np.repeat(weights, len(found[0]) // weights.size)
    return found, names, weights


def _as_flags(
    y_true: Any, y_pred: Any, classes: Any, weights: Any
) -> tuple[list[Host], list[Any], Host | None]:
    """Return both arrays as booleans, the name of each column, and the weights."""
    pair, weights = _as_label_arrays(y_true, y_pred, weights)
    flags = [labels.to_indices(y, None, 2, what) > 0 for what, y in pair.items()]
    shape = flags[0].shape
    names = list(range(shape[-1])) if classes is None else labels.as_classes(classes)
    if any(f.ndim < 2 or f.shape[-1] != len(names) for f in flags):
        raise ShapeError(
            f"Shape {shape} does not have a column for each of {labels.listed(names)}."
        )
    return flags, names, None if weights is None else as_weights(weights, shape)


def _printable(label: Any) -> str:
    """Spell a class so that a terminal acts on none of it."""
    return str(label) if str(label).isprintable() else repr(label)


def _format_count(value: float) -> str:
    return f"{value:.0f}" if value == round(value) else f"{value:.2f}"


def _table(rows: list[list[str]]) -> str:
    """Align the first column on the left and the others on the right."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        others = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        lines.append("  ".join([row[0] + gaps[0], *others]).rstrip())
    return "\n".join(lines)
