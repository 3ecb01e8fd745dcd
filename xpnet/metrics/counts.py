"""Each class's hits, guesses and true rows, from which precision, recall and F-scores follow."""

from typing import Literal, TypeAlias

import numpy as np

from xpnet.measures.tallies import Host, Tally

Average: TypeAlias = Literal["macro", "micro", "weighted"]


class Counts(Tally):
    """Finishes as the F-score for `beta`: precision at 0, F1 at 1, and recall at infinity."""

    def __init__(self, beta: float = 1.0, average: Average = "macro", classes: int = 0) -> None:
        self.beta, self.average = beta, average
        self.table = np.zeros((3, classes))  # Hits, guesses and true rows.
        self.rivals = True

    def update(self, arrays: list[Host], weights: Host | None) -> None:
        """Take the truth and the guesses: a column of class indices, or a flag for each label."""
        truth, guess = arrays
        self.rivals = truth.dtype.kind != "b"
        if self.rivals:
            truth, guess = truth[:, 0], guess[:, 0]
            size = max(self.table.shape[1], truth.max() + 1, guess.max() + 1)
            right = truth == guess if weights is None else (truth == guess) * weights
            pairs = (truth, right), (guess, weights), (truth, weights)
            new = np.array([np.bincount(indices, w, size) for indices, w in pairs], np.float64)
        else:
            each = np.ones(len(truth)) if weights is None else weights
            new = np.array([np.einsum("i,ij", each, f) for f in (truth & guess, guess, truth)])
        new[:, : self.table.shape[1]] += self.table
        self.table = new

    def each(self, beta: float) -> Host:
        """Return each class's score, which is 0 where it is undefined."""
        return _f_score(self.table, beta)

    def mean(self, beta: float, average: Average) -> float:
        """Return the classes' average. As in scikit-learn, rivals that never occur are left out."""
        if average == "micro":
            return float(_f_score(self.table.sum(axis=1, keepdims=True), beta)[0])
        occurs = self.table.any(axis=0) | (not self.rivals)
        shares = self.table[2] if average == "weighted" else occurs
        return float((self.each(beta) * shares).sum() / (shares.sum() or 1))

    def result(self) -> float:
        return self.mean(self.beta, self.average)


def _f_score(table: Host, beta: float) -> Host:
    hits, guesses, true = table
    share = 1 / (1 + beta * beta)
    whole = share * guesses + (1 - share) * true
    return np.asarray(hits / np.where(whole > 0, whole, 1))
