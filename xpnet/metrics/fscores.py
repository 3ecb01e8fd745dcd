"""Precision, recall and F-scores, from counts over all rows."""

import functools
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from xpnet._base.arguments import integer, positive
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.measures.base import Targets, keep_settings
from xpnet.measures.endings import Link
from xpnet.measures.tallies import Host, Tally
from xpnet.metrics.base import Average, ClassMetric, averaging, probability, true_class, true_units
from xpnet.storage.checked import Check, optional


class Counts(Tally):
    """Counts by class, for the F-score of `beta`: precision at 0, F1 at 1, recall at infinity."""

    def __init__(self, beta: float = 1.0, average: Average = "macro", classes: int = 0) -> None:
        self.beta, self.average = beta, average
        self.table = np.zeros(
            (3, classes)
        )  # Each class's true positives, predicted rows and true rows.
        self.rivals = True  # Whether the classes exclude each other. Checkpoints store this name.

    def update(self, arrays: list[Host], weights: Host | None) -> None:
        """Take the truth and the predictions: a column of class indices, or a flag per label."""
        truth, predicted = arrays
        self.rivals = truth.dtype.kind != "b"
        if self.rivals:
            truth, predicted = truth[:, 0], predicted[:, 0]
            size = max(self.table.shape[1], truth.max(initial=0) + 1, predicted.max(initial=0) + 1)
            right = truth == predicted if weights is None else (truth == predicted) * weights
            pairs = (truth, right), (predicted, weights), (truth, weights)
            new = np.array([np.bincount(indices, w, size) for indices, w in pairs], np.float64)
        else:
            each = np.ones(len(truth)) if weights is None else weights
            new = np.array(
                [np.einsum("i,ij", each, f) for f in (truth & predicted, predicted, truth)]
            )
        new[:, : self.table.shape[1]] += self.table
        self.table = new

    def each(self, beta: float) -> Host:
        """Return each class's score, which is 0 where it is undefined."""
        return _f_score(self.table, beta)

    def mean(self, beta: float, average: Average) -> float:
        """Return the average of the classes' scores.

        As in scikit-learn, an exclusive class that occurs in neither the labels nor the
        predictions is left out.
        """
        if average == "micro":
            return float(_f_score(self.table.sum(axis=1, keepdims=True), beta)[0])
        occurs = self.table.any(axis=0) | (not self.rivals)
        shares = self.table[2] if average == "weighted" else occurs
        return float((self.each(beta) * shares).sum() / (shares.sum() or 1))

    def result(self) -> float:
        return self.mean(self.beta, self.average)


def _f_score(table: Host, beta: float) -> Host:
    hits, predicted, true = table
    share = 1 / (1 + beta * beta)
    whole = share * predicted + (1 - share) * true
    return np.asarray(hits / np.where(whole > 0, whole, 1))


class FBetaScore(ClassMetric):
    """The harmonic mean of precision and recall, in which recall counts `beta**2` times.

    By default it scores the second of two classes, and otherwise takes the mean over classes.

    Args:
        average: `"macro"` is the mean over classes, `"weighted"` weighs them by their rows, and
            `"micro"` pools them.
        beta: Above 0. Values above 1 favour recall, and those below favour precision.
        threshold: The probability above which a unit is predicted. `None` means 0.5, or the highest
            unit among classes that exclude each other.
        class_id: The index of one class to score alone. It cannot be combined with `average`.
        multi_label: Whether a row can have several labels. `None` means yes if the model ends in a
            sigmoid or its loss is binary.
        name: The key in logs and scores.
        dtype: `None` or `"float32"`.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "average": optional(averaging),
        "beta": positive,
        "threshold": optional(probability),
        "class_id": optional(functools.partial(integer, minimum=0)),
    }

    def __init__(
        self,
        average: Average | None = None,
        beta: float = 1.0,
        threshold: float | None = None,
        *,
        class_id: int | None = None,
        multi_label: bool | None = None,
        name: str | None = "fbeta_score",
        dtype: Any = None,
    ) -> None:
        super().__init__(multi_label, name, dtype)
        self.average, self.beta = average, beta
        self.threshold, self.class_id = threshold, class_id
        self.__check_average()

    def __check_average(self) -> None:
        """Refuse both together. They may be assigned in either order, so this waits for use."""
        if self.average is not None and self.class_id is not None:
            raise ValueError("class_id scores one class, so there is no average. Pass only one.")

    def wants_probabilities(self, units: int, link: Link | None) -> bool:
        return units == 1 or self.threshold is not None or self.is_multi_label(units, link)

    def observations(self, y_true: Array, y_pred: Array, link: Link | None) -> list[Array]:
        self.__check_average()
        xp, units = array_namespace(y_pred), y_pred.shape[-1]
        indexed = y_true.ndim < y_pred.ndim and not self.multi_label
        labels = self.is_multi_label(units, link) and not indexed
        chosen = self.__scored_class(units, labels)
        if units == 1 or labels or self.threshold is not None:
            truth = true_units(y_true, y_pred, exclusive=units > 1 and not labels)
            pair = [truth, y_pred > (self.threshold or 0.5)]
            if units > 1:
                return pair if chosen is None else [f[..., chosen : chosen + 1] for f in pair]
        else:
            pair = [true_class(y_true, y_pred)[..., None], xp.argmax(y_pred, axis=-1)[..., None]]
        pair = [xp.astype(indices, xp.int32) for indices in pair]
        return pair if chosen is None else [indices == chosen for indices in pair]

    def tally(self) -> Counts:
        return Counts(self.beta, self.average or "macro")

    def __scored_class(self, units: int, labels: bool) -> int | None:
        """Return the class to score alone, if there is one."""
        if self.class_id is None:
            return 1 if units <= 2 and not labels and self.average is None else None
        if units == 1:
            raise ShapeError(
                f"One output unit stands for the second class, which {self.name!r} scores by "
                "default. Leave class_id out."
            )
        if self.class_id >= units:
            raise ShapeError(f"class_id is {self.class_id}, but the classes are 0 to {units - 1}.")
        return self.class_id


class F1Score(FBetaScore):
    """The harmonic mean of precision and recall.

    By default it scores the second of two classes, and otherwise takes the mean over classes.

    Args:
        average: `"macro"` is the mean over classes, `"weighted"` weighs them by their rows, and
            `"micro"` pools them.
        threshold: The probability above which a unit is predicted. `None` means 0.5, or the highest
            unit among classes that exclude each other.
        class_id: The index of one class to score alone. It cannot be combined with `average`.
        multi_label: Whether a row can have several labels. `None` means yes if the model ends in a
            sigmoid or its loss is binary.
        name: The key in logs and scores.
        dtype: `None` or `"float32"`.

    Examples:
        >>> f1 = xpnet.metrics.F1Score()
        >>> f1(np.array([1, 1, 0, 0]), np.array([0.9, 0.2, 0.8, 0.1]))
        0.5
    """

    def __init__(
        self,
        average: Average | None = None,
        threshold: float | None = None,
        *,
        class_id: int | None = None,
        multi_label: bool | None = None,
        name: str | None = "f1_score",
        dtype: Any = None,
    ) -> None:
        super().__init__(
            average,
            1.0,
            threshold,
            class_id=class_id,
            multi_label=multi_label,
            name=name,
            dtype=dtype,
        )


def _fixed(constant: float) -> Check:
    """Make a check for a setting that has only one valid value."""

    def check(value: Any, what: str) -> float:
        if value != constant:
            raise ValueError(f"{what} is always {constant}, not {value!r}. Use FBetaScore.")
        return constant

    return check


class _Limit(FBetaScore):
    """The F-score's limit as `beta` goes to 0 or to infinity, which is precision or recall."""

    checks: ClassVar[Mapping[str, Check]] = {"top_k": optional(integer)}
    top_k: int | None = None

    def __init__(
        self,
        thresholds: float | None = None,
        top_k: int | None = None,
        *,
        average: Average | None = None,
        class_id: int | None = None,
        multi_label: bool | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            average,
            self.beta,
            thresholds,
            class_id=class_id,
            multi_label=multi_label,
            name=name,
            dtype=dtype,
        )
        keep_settings(self, top_k=top_k)

    def observations(self, y_true: Array, y_pred: Array, link: Link | None) -> list[Array]:
        if self.top_k is None:
            return super().observations(y_true, y_pred, link)
        xp, units = array_namespace(y_pred), y_pred.shape[-1]
        if self.top_k >= units or (self.class_id or 0) >= units:
            raise ShapeError(f"top_k and class_id must be below the output's {units} units.")
        predicted = y_pred > xp.sort(y_pred, axis=-1)[..., units - self.top_k - 1, None]
        predicted = predicted & (y_pred > self.threshold) if self.threshold else predicted
        chosen = slice(None) if self.class_id is None else slice(self.class_id, self.class_id + 1)
        return [flags[..., chosen] for flags in (true_units(y_true, y_pred), predicted)]

    def expects(self, units: int, link: Link | None) -> Targets:
        return super().expects(units, link) if self.top_k is None else "probabilities"

    def tally(self) -> Counts:
        return super().tally() if self.top_k is None else Counts(self.beta, self.average or "micro")

    @property
    def thresholds(self) -> float | None:
        """The `threshold`, under the name that the constructor and Keras give it."""
        return self.threshold

    @thresholds.setter
    def thresholds(self, value: float | None) -> None:
        self.threshold = value


class Precision(_Limit):
    """The share of the rows predicted as a class that truly are of it.

    By default it scores the second of two classes, and otherwise takes the mean over classes.

    Args:
        thresholds: The probability above which a unit is predicted. `None` means 0.5, or the
            highest unit among classes that exclude each other.
        top_k: Predicts the units that are above all but the `top_k` highest, and pools the classes.
        average: `"macro"` is the mean over classes, `"weighted"` weighs them by their rows, and
            `"micro"` pools them.
        class_id: The index of one class to score alone. It cannot be combined with `average`.
        multi_label: Whether a row can have several labels. `None` means yes if the model ends in a
            sigmoid or its loss is binary.
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
    """

    beta = 0.0
    checks: ClassVar[Mapping[str, Check]] = {"beta": _fixed(beta)}


class Recall(_Limit):
    """The share of a class's rows that are predicted as that class.

    By default it scores the second of two classes, and otherwise takes the mean over classes.

    Args:
        thresholds: The probability above which a unit is predicted. `None` means 0.5, or the
            highest unit among classes that exclude each other.
        top_k: Predicts the units that are above all but the `top_k` highest, and pools the classes.
        average: `"macro"` is the mean over classes, `"weighted"` weighs them by their rows, and
            `"micro"` pools them.
        class_id: The index of one class to score alone. It cannot be combined with `average`.
        multi_label: Whether a row can have several labels. `None` means yes if the model ends in a
            sigmoid or its loss is binary.
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
    """

    beta = math.inf
    checks: ClassVar[Mapping[str, Check]] = {"beta": _fixed(beta)}
