"""Judging the rows that int8 moves from one class to another."""

import numpy as np

from xpnet.interop.description import threshold
from xpnet.interop.frozen import Values
from xpnet.objectives.head import Kind

_CHANGED = 0.02  # Of a class's rows, so many may leave or join it, apart from near ties.
_LOST = 0.1  # And so many may leave it, with near ties.
_TIE = 0.1  # In a near tie, two classes' probabilities differ by less than this.
_RARE = 0.1  # A rare class has at most this much of an even share of the rows.
_DISTINCT = 0.3  # And on average it leads by this much, in probability.


class ClassChanges:
    """Limits the rows that leave each class, and those that leave or join it with no near tie.

    Numbers of an unknown kind are read as logits. They may be a regression's, whose rows lie close
    on both sides of any boundary, so their limits are wider.
    """

    def __init__(self, kind: Kind, width: int, largest: bool) -> None:
        """With `largest`, the largest column gives the class. Otherwise each decides its own."""
        self._kind, self._width, self._largest = kind, width, largest
        self._rivals, self._count = width if largest else 2, 0
        self.members, self._leads = np.zeros((2, max(2, width)))

    def observe(self, wanted: Values) -> None:
        """Take in some rows of the float output. All come before any is judged."""
        chosen, leads = self._decide(wanted)
        self._count += wanted.size // self._width
        self.members += chosen.sum(axis=(0, 1))
        self._leads += (leads * chosen).sum(axis=(0, 1))

    def counts(self, wanted: Values, got: Values) -> dict[str, Values]:
        """Return each kind of change, as (rows, classes)."""
        (before, leads), (after, _) = self._decide(wanted), self._decide(got)
        if self._largest:  # The lead is that over the class given instead.
            leads = np.sum(leads * after, axis=2, keepdims=True)
        lost = before & ~after
        changed = ((before != after) & (leads > _TIE)) | (lost & self._rare())
        found = {"lost": lost, "changed": changed, "clearly lost": lost & changed}
        return {name: each.sum(axis=1, dtype=float) for name, each in found.items()}

    def limits(self) -> dict[str, Values]:
        """Return what the `counts` of all rows may add up to, for those that have a limit."""
        lost = _LOST * self.members + 2.5
        if self._kind == "unknown":
            return {"clearly lost": lost, "changed": 2 * lost}
        # Among dozens of classes, a row or two of some class change by chance.
        spare = np.where(self._rare(), 0.1, min(self._rivals / 20, 2.5))
        return {"lost": lost, "changed": _CHANGED * self.members + spare}

    def _rare(self) -> Values:
        """Mark the classes that are rare yet distinct, like alarms. Their near ties count too."""
        few = self.members <= _RARE * self._count / self._rivals
        return np.asarray(few & (self._leads > _DISTINCT * self.members))

    def _decide(self, outputs: Values) -> tuple[Values, Values]:
        """Mark the classes that are given. Also return how far, in probability, each is from a tie.

        For a class that is not given, that is its distance from the one that is.
        """
        y = outputs.astype(float).reshape(len(outputs), -1, self._width)
        scores = self._kind in ("logits", "margins", "unknown")
        with np.errstate(all="ignore"):
            chances = np.exp(y) if self._kind == "log-probabilities" else y
            if scores and self._largest:
                chances = np.exp(y - y.max(axis=2, keepdims=True))
                chances /= chances.sum(axis=2, keepdims=True)
            elif scores:
                chances = 1 / (1 + np.exp(-y))
        chances = np.nan_to_num(chances)
        if self._largest:
            chosen = y.argmax(axis=2, keepdims=True) == np.arange(self._width)
            top = chances.max(axis=2, keepdims=True)
            second = np.where(chosen, -np.inf, chances).max(axis=2, keepdims=True)
            return chosen, top - np.where(chosen, second, chances)
        chosen, leads = y > threshold(self._kind), np.abs(2 * chances - 1)
        return np.concatenate([~chosen, chosen], axis=2) if self._width == 1 else chosen, leads
