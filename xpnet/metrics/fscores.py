"""Precision, recall and F-scores, from counts over all rows."""

import math

from xpnet._base.arguments import choose, integer, positive
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.measures.endings import Link
from xpnet.metrics.base import ClassMetric, probability, true_class, true_units
from xpnet.metrics.counts import Average, Counts

AVERAGES: dict[str, Average] = {"macro": "macro", "micro": "micro", "weighted": "weighted"}


class FBetaScore(ClassMetric):
    """The harmonic mean of precision and recall, in which recall counts `beta**2` times.

    By default it scores the second of two classes, and otherwise takes the mean over classes.
    `average` is "macro", "micro" or "weighted"; `class_id` scores one class alone. Among rival
    classes the guess is the highest unit, unless there is a `threshold`. Whether a row can have
    several labels is read from the model, unless `multi_label` says.
    """

    def __init__(
        self,
        average: Average | None = None,
        beta: float = 1.0,
        threshold: float | None = None,
        *,
        class_id: int | None = None,
        multi_label: bool | None = None,
        name: str | None = "fbeta_score",
    ) -> None:
        super().__init__(multi_label, name)
        if average is not None and class_id is not None:
            raise ValueError("class_id scores one class, so there is no average. Pass only one.")
        self.average = None if average is None else choose(average, AVERAGES, "average")
        self.beta = positive(beta, "beta")
        self.threshold = None if threshold is None else probability(threshold, "threshold")
        self.class_id = None if class_id is None else integer(class_id, "class_id", 0)

    def wants_probabilities(self, units: int, link: Link | None) -> bool:
        return units == 1 or self.threshold is not None or self.is_multi_label(units, link)

    def observations(self, y_true: Array, y_pred: Array, link: Link | None) -> list[Array]:
        xp, units = array_namespace(y_pred), y_pred.shape[-1]
        indexed = y_true.ndim < y_pred.ndim and not self.multi_label
        labels = self.is_multi_label(units, link) and not indexed
        chosen = self._chosen(units, labels)
        if units == 1 or labels or self.threshold is not None:
            truth = true_units(y_true, y_pred, rivals=units > 1 and not labels)
            pair = [truth, y_pred > (self.threshold or 0.5)]
            if units > 1:
                return pair if chosen is None else [f[..., chosen : chosen + 1] for f in pair]
        else:
            pair = [true_class(y_true, y_pred)[..., None], xp.argmax(y_pred, axis=-1)[..., None]]
        pair = [xp.astype(indices, xp.int32) for indices in pair]
        return pair if chosen is None else [indices == chosen for indices in pair]

    def tally(self) -> Counts:
        return Counts(self.beta, self.average or "macro")

    def _chosen(self, units: int, labels: bool) -> int | None:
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
    """The harmonic mean of precision and recall. `FBetaScore` explains the arguments."""

    def __init__(
        self,
        average: Average | None = None,
        threshold: float | None = None,
        *,
        class_id: int | None = None,
        multi_label: bool | None = None,
        name: str | None = "f1_score",
    ) -> None:
        super().__init__(
            average, 1.0, threshold, class_id=class_id, multi_label=multi_label, name=name
        )


class _Limit(FBetaScore):
    """An F-score that heeds one side alone. Keras spells its threshold in the plural."""

    _beta: float

    def __init__(
        self,
        thresholds: float | None = None,
        *,
        average: Average | None = None,
        class_id: int | None = None,
        multi_label: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            average, 1.0, thresholds, class_id=class_id, multi_label=multi_label, name=name
        )
        self.beta = self._beta


class Precision(_Limit):
    """The share of a class's guesses that are right. `FBetaScore` explains the arguments."""

    _beta = 0.0


class Recall(_Limit):
    """The share of a class's rows that are found. `FBetaScore` explains the arguments."""

    _beta = math.inf
