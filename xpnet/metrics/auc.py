"""The exact area under the ROC or precision-recall curve, from a ranking of all rows."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from xpnet._base.arguments import flag, integer
from xpnet.backends import Array
from xpnet.losses.crossentropy import log_odds
from xpnet.measures.base import keep_settings
from xpnet.measures.endings import Link, split_link
from xpnet.measures.tallies import Host, Tally
from xpnet.metrics.base import Average, ClassMetric, averaging, true_units
from xpnet.storage.checked import Check, one_of

_BLOCK = 2**16


class AUC(ClassMetric):
    """The chance that a positive row outranks a negative one, with a tie counting half.

    With more than two classes, or with several labels, each is ranked against the rest. Those whose
    area is undefined are left out of the average.

    Args:
        curve: `"ROC"`, or `"PR"` for the average precision.
        average: `"macro"` is the mean over classes, `"weighted"` weighs them by their rows, and
            `"micro"` pools them.
        multi_label: Whether a row can have several labels. `None` means yes if the model ends in a
            sigmoid or its loss is binary.
        name: The key in logs and scores. By default it is the class's name in snake case.
        from_logits: Whether arrays from outside a model hold logits.
        num_thresholds: Accepted as in Keras. The area is exact, so it changes nothing.
        dtype: `None` or `"float32"`.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "curve": one_of(["ROC", "PR"]),
        "average": averaging,
        "from_logits": flag,
    }
    __xpnet_later__ = ClassMetric.__xpnet_later__ | {"from_logits", "num_thresholds"}
    from_logits = False

    def __init__(
        self,
        *,
        curve: Literal["ROC", "PR"] = "ROC",
        average: Average = "macro",
        multi_label: bool | None = None,
        name: str | None = None,
        dtype: Any = None,
        from_logits: bool = False,
        num_thresholds: int = 200,
    ) -> None:
        super().__init__(multi_label, name, dtype)
        integer(num_thresholds, "num_thresholds", minimum=2)
        keep_settings(self, from_logits=from_logits)
        self.curve = curve
        self.average = average

    def wants_probabilities(self, units: int, link: Link | None) -> bool:
        return units > 1 and not (self.from_logits or self.is_multi_label(units, link))

    def observations(self, y_true: Array, y_pred: Array, link: Link | None) -> list[Array]:
        exclusive = y_pred.shape[-1] > 1 and not self.is_multi_label(y_pred.shape[-1], link)
        # Log-odds rank as probabilities do, and stay apart where those round to 1.
        ending, logits = split_link(y_pred)
        rivals = ending == "softmax" or (exclusive and self.from_logits)
        pair = [
            true_units(y_true, y_pred, exclusive),
            log_odds(logits) if rivals else logits,
        ]
        return [array[..., 1:] for array in pair] if exclusive and y_pred.shape[-1] == 2 else pair

    def tally(self) -> Tally:
        return Ranking(self.curve == "ROC", self.average)


class Ranking(Tally):
    """Keeps every case's truth and scores."""

    running = False

    def __init__(self, roc: bool, average: Average) -> None:
        self._roc, self._average = roc, average
        self._parts: list[tuple[Host, Host]] = []
        self._weights: list[Host | None] = []

    def update(self, arrays: list[Host], weights: Host | None) -> None:
        truth, scores = arrays
        self._parts.append((truth, scores.copy()))  # The caller may reuse its array.
        self._weights.append(weights)

    def result(self) -> float:
        truth, scores, weights = self._joined()
        if self._average == "micro":
            weights = None if weights is None else np.repeat(weights, truth.shape[1])
            truth, scores = truth.reshape(-1, 1), scores.reshape(-1, 1)
        columns = zip(truth.T, scores.T, strict=True)
        areas, sizes = np.array([self._area(t.copy(), s, weights) for t, s in columns]).T
        defined = ~np.isnan(areas)
        if not defined.any():
            return math.nan
        shares = sizes[defined] if self._average == "weighted" else None
        return float(np.average(areas[defined], weights=shares))

    def _joined(self) -> tuple[Host, Host, Host | None]:
        """Return all cases, and keep them in place of their parts."""
        weights = None
        if any(part is not None for part in self._weights):
            pairs = zip(self._parts, self._weights, strict=True)
            weights = np.concatenate([np.ones(len(t)) if w is None else w for (t, _), w in pairs])
        truth, scores = map(np.concatenate, zip(*self._parts, strict=True))
        self._parts, self._weights = [(truth, scores)], [weights]
        return truth, scores, weights

    def _area(self, truth: Host, scores: Host, weights: Host | None) -> tuple[float, float]:
        """Return one class's area, as a mean over its true cases, and their weight."""
        true, false = _SortedScores(truth, scores, weights), _SortedScores(~truth, scores, weights)
        if not true.total or (self._roc and not false.total):
            return math.nan, true.total
        area = 0.0
        for start in range(0, len(true.scores), _BLOCK):
            block = slice(start, start + _BLOCK)
            levels = true.scores[block]
            below = false.below(levels, "left")
            if self._roc:
                heights = (below + false.below(levels, "right")) / (2 * false.total)
            else:
                hits = true.total - true.below(levels, "left")
                heights = hits / np.where(hits > 0, hits + (false.total - below), 1)
            area += (heights if true.weights is None else heights * true.weights[block]).sum()
        return area / true.total, true.total


class _SortedScores:
    """The chosen cases, by rising score. Without weights, they take no memory beyond the scores."""

    def __init__(self, chosen: Host, scores: Host, weights: Host | None) -> None:
        self.scores, self.weights = scores[chosen], None
        if weights is None:
            self.scores.sort()
            self.total = float(len(self.scores))
        else:
            order = np.argsort(self.scores)
            self.scores, self.weights = self.scores[order], weights[chosen][order]
            self._sums = np.append(0, np.cumsum(self.weights))
            self.total = float(self._sums[-1])

    def below(self, levels: Host, side: Literal["left", "right"]) -> Host:
        """Return the weight of the cases under each level. Ties count only on the "right"."""
        counts = np.searchsorted(self.scores, levels, side)
        return np.asarray(counts if self.weights is None else self._sums[counts])
