"""A table's network and how to train it, chosen from shapes alone so that a seed repeats."""

import itertools
import math
from dataclasses import dataclass
from typing import Self

_WORK = 2e11  # Floating-point operations in one run over the epochs: a few seconds on one core.
_UPDATE = 200  # What updating one weight costs, in the same unit.
_HIDDEN = (128, 64)


@dataclass(frozen=True)
class Plan:
    """`members` small networks are trained side by side, and their outputs averaged."""

    members: int
    hidden: tuple[int, ...]
    input_dropout: float
    dropout: float
    linear: bool
    """Whether the table is small enough to fit linear models exactly."""
    batch_size: int
    learning_rate: float
    weight_decay: float
    averaged_steps: int
    """About how many of the latest steps' weights are averaged."""
    epochs: int
    patience: int

    @classmethod
    def of(cls, rows: int, inputs: int, outputs: int, regression: bool) -> Self:
        """Plan for training rows that are encoded into `inputs` columns."""
        batch_size = min(512, max(32, 2 ** round(math.log2(rows) / 2)))
        members, steps = 5 if rows < 4000 else 2, -(-rows // batch_size)
        weights = sum(a * b for a, b in itertools.pairwise((inputs, *_HIDDEN, outputs)))
        epoch_work = members * weights * (6 * rows + _UPDATE * steps)
        descent = 0 if regression else 1200 * outputs * (min(rows, inputs) + 200)
        linear_work = members * rows * (10 * inputs * min(rows, inputs) + descent)
        return cls(
            members=members,
            hidden=_HIDDEN,
            # With few rows for each input, a classifier would lean on chance differences.
            input_dropout=0.0 if regression else round(min(0.1, inputs / rows / 3), 2),
            dropout=0.2 if regression else 0.0,
            linear=linear_work < _WORK / 5,
            batch_size=batch_size,
            learning_rate=0.002 * math.sqrt(batch_size / 32),
            weight_decay=0.05,
            averaged_steps=min(500, 4 * steps),
            epochs=min(200, max(5, int(_WORK / epoch_work))),
            patience=max(10, min(40, 400 // steps)),
        )
