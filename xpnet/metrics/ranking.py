"""The exact area under the ROC or precision-recall curve, from a ranking of all rows."""

import math
from typing import Literal

import numpy as np

from xpnet.arguments import choose
from xpnet.backends import Array
from xpnet.links import Link, split_link
from xpnet.losses.crossentropy import log_odds
from xpnet.metrics.base import ClassMetric, true_units
from xpnet.metrics.counts import Average
from xpnet.metrics.fscores import AVERAGES
from xpnet.tallies import Host, Tally


class AUC(ClassMetric):
    """The chance that a positive row outranks a negative one, with a tie counting half.

    `curve="PR"` gives the average precision. With more than two classes, or with several labels,
    each is ranked against the rest, and `average` combines those whose area is defined.
    """

    def __init__(
        self,
        *,
        curve: Literal["ROC", "PR"] = "ROC",
        average: Average = "macro",
        multi_label: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(multi_label, name)
        self.curve = choose(curve, {"ROC": "ROC", "PR": "PR"}, "curve")
        self.average = choose(average, AVERAGES, "average")

    def wants_probabilities(self, units: int, link: Link | None) -> bool:
        return units > 1 and not self.is_multi_label(units, link)

    def observations(self, y_true: Array, y_pred: Array, link: Link | None) -> list[Array]:
        rivals = self.wants_probabilities(y_pred.shape[-1], link)
        # Log-odds rank as probabilities do, and stay apart where those round to 1.
        ending, logits = split_link(y_pred)
        pair = [
            true_units(y_true, y_pred, rivals),
            log_odds(logits) if ending == "softmax" else logits,
        ]
        return [array[..., 1:] for array in pair] if rivals and y_pred.shape[-1] == 2 else pair

    def tally(self) -> Tally:
        return Ranking(self.curve == "ROC", self.average)


class Ranking(Tally):
    """Keeps every case's truth and scores."""

    running = False

    def __init__(self, roc: bool, average: Average) -> None:
        self._roc, self._average = roc, average
        self._parts: list[tuple[Host, Host, Host]] = []

    def update(self, arrays: list[Host], weights: Host | None) -> None:
        truth, scores = arrays
        weights = np.ones(len(truth)) if weights is None else weights
        self._parts.append((truth, scores.copy(), weights))  # The caller may reuse its array.

    def result(self) -> float:
        truth, scores, weights = map(np.concatenate, zip(*self._parts, strict=True))
        if self._average == "micro":
            return self._area(truth.ravel(), scores.ravel(), np.repeat(weights, truth.shape[1]))
        areas = np.array(
            [self._area(t, s, weights) for t, s in zip(truth.T, scores.T, strict=True)]
        )
        defined = ~np.isnan(areas)
        if not defined.any():
            return math.nan
        shares = weights @ truth[:, defined] if self._average == "weighted" else None
        return float(np.average(areas[defined], weights=shares))

    def _area(self, truth: Host, scores: Host, weights: Host) -> float:
        order = np.argsort(-scores)
        scores, weights = scores[order], weights[order]
        positive = weights * np.ascontiguousarray(truth)[order]
        ends = np.flatnonzero(np.append(scores[1:] != scores[:-1], True))  # Of runs of ties.
        hits, false = np.cumsum(positive)[ends], np.cumsum(weights - positive)[ends]
        gains = np.diff(hits, prepend=0)
        if not hits[-1] or (self._roc and not false[-1]):
            return math.nan
        if self._roc:
            outranked = np.diff(false, prepend=0) * (hits - gains / 2)
            return float(outranked.sum() / (hits[-1] * false[-1]))
        return float((gains * hits / np.where(hits > 0, hits + false, 1)).sum() / hits[-1])
