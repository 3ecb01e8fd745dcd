"""The scores of one pass over the rows."""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet.backends import Array, to_numpy
from xpnet.callbacks import Logs
from xpnet.measures.tallies import Host, Tally, add_in_order
from xpnet.objectives.objective import Objective

_GROUP_ROWS = 2**12
_GROUP_ELEMENTS = 2**18


class ScoreTracker:
    """Joins the sums of the plain means with a tally for each other score.

    How many rows arrive at once depends on timing. Tallies get them in groups of a fixed size, so
    that their rounding does not.
    """

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._tallies = [(s, s.metric.tally()) for s in objective.metrics if s.tallied]
        self._waiting: list[Host] = []
        self._arrays = sum(tally.arrays + score.weighted for score, tally in self._tallies)
        self._terms: Host | None = None  # Their sums, if the outputs have masks.
        self.means: Logs = {}
        self._sums, self._rows = [0.0] * len(objective.means), 0

    def add_rows(self, arrays: Sequence[Array]) -> None:
        """Take in both lists of `Objective.rows`, joined, for some rows that are being scored."""
        self._sums = list(map(add_in_order, self._sums, arrays))
        self._rows += arrays[0].shape[0]
        self.add(arrays[len(self._sums) :])
        self.set_sums(self._sums, self._rows)

    def add(self, observed: Sequence[Array], leading: int = 1) -> None:
        """Take in the second list of `Objective.rows`, whose `leading` axes count the rows."""
        if not observed:
            return
        arrays = [to_numpy(array).reshape(-1, *array.shape[leading:]) for array in observed]
        if len(arrays) > self._arrays:
            terms = arrays.pop().astype(np.float64)
            terms[0] += 0 if self._terms is None else self._terms
            self._terms = np.add.accumulate(terms)[-1]
            if not arrays:
                return
        if [a.shape[1:] for a in self._waiting] != [a.shape[1:] for a in arrays]:
            self._tallied(self._waiting, for_good=True)  # Batches may have other lengths.
        else:
            arrays = list(map(np.concatenate, zip(self._waiting, arrays, strict=True)))
        size = min(_GROUP_ROWS, max(1, _GROUP_ELEMENTS // max(a[0].size for a in arrays)))
        whole = len(arrays[0]) // size * size
        for start in range(0, whole, size):
            self._tallied([array[start : start + size] for array in arrays], for_good=True)
        self._waiting = [array[whole:].copy() for array in arrays] if whole < len(arrays[0]) else []

    def set_sums(self, sums: Sequence[float], rows: int) -> None:
        """Note the sum so far of each of the objective's `means`."""
        means = [total / rows for total in sums]
        if self._terms is not None:
            means = self._objective.pooled(self._terms.tolist())
        self.means = dict(zip(self._objective.means, means, strict=True))

    def logs(self, complete: bool = True) -> Logs:
        """Return the scores. Unless `complete`, leave out those that take a sort of all rows."""
        if not self._tallies:
            return dict(self.means)
        tallies = self._tallied(self._waiting, for_good=complete)
        if complete:
            self._waiting = []
        found = self.means | {
            # A row of NaN would pass for class 0.
            score.name: math.nan if math.isnan(self.means[score.loss_name]) else tally.result()
            for (score, _), tally in zip(self._tallies, tallies, strict=True)
            if complete or tally.running
        }
        return {name: found[name] for name in self._objective.names if name in found}

    def get_state(self) -> dict[str, Any]:
        tallies = [vars(tally) for _, tally in self._tallies]
        state = {"means": list(self.means.values()), "waiting": self._waiting, "tallies": tallies}
        return state | {"terms": self._terms}

    def set_state(self, state: dict[str, Any]) -> None:
        self.means = dict(zip(self._objective.means, state["means"], strict=True))
        self._waiting, self._terms = state["waiting"], state.get("terms")
        for (_, tally), attributes in zip(self._tallies, state["tallies"], strict=True):
            vars(tally).update(attributes)

    def _tallied(self, observed: list[Host], for_good: bool) -> list[Tally]:
        """Return the tallies with these rows in them, or else copies of those that are running."""
        supply, found = iter(observed), []
        for score, tally in self._tallies:
            if observed:
                arrays = list(itertools.islice(supply, tally.arrays))
                weights = next(supply) if score.weighted or self._terms is not None else None
                if for_good or tally.running:
                    tally = tally if for_good else copy.deepcopy(tally)
                    tally.add(arrays, weights)
            found.append(tally)
        return found
