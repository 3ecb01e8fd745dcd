"""The networks that learn a table: their size, and how they are trained."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from xpnet.layers.ensemble import EMBEDDING

_WORK = 2e11  # Floating-point operations in one run over the epochs: a few seconds on one core.
_UPDATE = 200  # What updating one weight costs, in the same unit.
_MOST_WEIGHTS = 160_000
_FEWEST_EPOCHS = 5
_MOST_BINNED = 100
_LINEAR_WORK = 3e7


class Size(NamedTuple):
    """How large an `MLPEnsemble` is."""

    members: int
    hidden: tuple[int, ...]
    bins: int

    @classmethod
    def of(cls, rows: int, inputs: int, binned: int, outputs: int) -> Self:
        """Choose for rows of `inputs` columns, of which `binned` get bins."""
        one = cls(1, (96, min(96, max(32, 16 * -(-outputs // 8)))), 40)
        weights = min(_MOST_WEIGHTS, int(_WORK / (_FEWEST_EPOCHS * 6 * rows)))
        room = weights // one.weights(inputs, binned, outputs)
        return one._replace(members=max(2, min(room, 8 if rows < 4000 else 4)))

    def weights(self, inputs: int, binned: int, outputs: int) -> int:
        """Count the weights of all members, if every binned column has all its bins."""
        widths = itertools.pairwise((inputs, *self.hidden, outputs))
        embedding = binned * EMBEDDING * (self.bins + self.hidden[0]) if self.bins else 0
        return self.members * (inputs + embedding + sum((a + 1) * b for a, b in widths))


class TablePlan(NamedTuple):
    """How to train. It follows from the table's shape alone, not a clock, so a seed repeats."""

    dropout: float
    linear: bool
    """Whether a linear model is quick to fit, and has a chance beside the networks."""
    batch_size: int
    learning_rate: float
    weight_decay: float
    averaged_steps: int
    """About how many of the latest steps' weights are averaged."""
    epochs: int
    patience: int

    @classmethod
    def of(cls, rows: int, inputs: int, outputs: int, weights: int, regression: bool) -> Self:
        """Plan for training rows that are encoded into `inputs` columns."""
        batch_size = min(512, max(32, 2 ** round(math.log2(rows) / 2)))
        steps = -(-rows // batch_size)
        epochs = int(_WORK / (weights * (6 * rows + _UPDATE * steps)))
        quick = rows * (inputs + 100) * (1 + outputs / 8) < _LINEAR_WORK
        # Logits take more and slower steps, and with many rows for each input the networks win.
        promising = regression or (rows * outputs < 100_000 and rows < 5000 + 100 * inputs)
        return cls(
            dropout=0.1 if regression else 0.0,
            linear=quick and promising,
            batch_size=batch_size,
            learning_rate=0.003 * math.sqrt(batch_size / 32),
            weight_decay=0.02,
            averaged_steps=min(1000, 10 * steps),
            epochs=min(200, max(_FEWEST_EPOCHS, epochs)),
            patience=max(10, min(40, 400 // steps)),
        )


def binned_columns(x: NDArray[Any]) -> list[int]:
    """Return the columns of numbers that get bins: those with over two values.

    Many such columns are mostly pixels or spectra, in which a sharp step in one means little.
    """
    found = [place for place, column in enumerate(x.T) if len(np.unique(column)) > 2]
    return found if len(found) <= _MOST_BINNED else []


def bin_edges(x: NDArray[Any], columns: Sequence[int], bins: int) -> list[list[float]]:
    """Return `MLPEnsemble`'s edges, with about equally many rows between neighbours."""
    if not bins or not columns:
        return []
    edges: list[list[float]] = [[] for _ in range(max(columns) + 1)]
    for place in columns:
        # Rounding keeps a bin from being too narrow to divide by.
        values, counts = np.unique(x[:, place].round(5), return_counts=True)
        if len(values) > bins + 1:
            # A common value, such as 0 in a column of amounts, must not use up the others' edges.
            largest = np.sort(counts)[::-1][:bins]
            rest = counts.sum() - np.cumsum(largest) + largest
            shares = np.minimum(counts, (rest / (bins - np.arange(bins))).min())
            ranks = np.cumsum(shares) - shares / 2
            wanted = np.interp(np.linspace(0, shares.sum(), bins + 1), ranks, range(len(values)))
            values = np.unique(values[wanted.round().astype(int)])
        edges[place] = values.tolist() if len(values) > 1 else []
    return edges
