"""The scores of one pass over the rows."""

import itertools
import math
from collections.abc import Sequence

from xpnet.backends import Array
from xpnet.callbacks import Logs
from xpnet.training.objective import Objective


class Ledger:
    """Joins the sums of the plain means with a tally for each other score."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._tallies = [(s, s.metric.tally()) for s in objective.scores if s.tallied]
        self._means: Logs = {}

    def add(self, observed: Sequence[Array]) -> None:
        """Take in the second list of `Objective.rows`, for any number of rows."""
        supply = iter(observed)
        for score, tally in self._tallies:
            arrays = list(itertools.islice(supply, tally.arrays))
            tally.add(arrays, next(supply) if score.weighted else None)

    def set_sums(self, sums: Sequence[float], rows: int) -> None:
        """Note the sum so far of each of the objective's `means`."""
        pairs = zip(self._objective.means, sums, strict=True)
        self._means = {name: total / rows for name, total in pairs}

    def logs(self, complete: bool = True) -> Logs:
        """Return the scores. Unless `complete`, leave out those that take a sort of all rows."""
        if not self._tallies:
            return dict(self._means)
        found = self._means | {
            # A row of NaN would pass for class 0.
            score.name: math.nan if math.isnan(self._means[score.loss_name]) else tally.result()
            for score, tally in self._tallies
            if complete or tally.running
        }
        return {name: found[name] for name in self._objective.names if name in found}
