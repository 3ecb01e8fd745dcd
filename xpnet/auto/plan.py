"""A table's network and how to train it, chosen from shapes alone so that a seed repeats."""

import math
from dataclasses import dataclass
from typing import Self

_WORK = 1.5e11  # Floating-point operations in one run over the epochs: a few seconds on one core.


@dataclass(frozen=True)
class Plan:
    """`members` small networks are trained side by side, and their outputs averaged."""

    members: int
    hidden: tuple[int, ...]
    dropout: float
    batch_size: int
    learning_rate: float
    weight_decay: float
    averaged_steps: float
    """About how many of the latest steps' weights are averaged."""
    epochs: int
    patience: int

    @classmethod
    def of(cls, rows: int, inputs: int, outputs: int) -> Self:
        """Plan for training rows that are encoded into `inputs` columns."""
        batch_size = min(512, max(32, 2 ** round(math.log2(rows) / 2)))
        members, hidden = 5 if rows < 4000 else 2, (128, 64)
        sizes = (inputs, *hidden, outputs)
        weights = sum(a * b for a, b in zip(sizes, sizes[1:], strict=False))
        steps = -(-rows // batch_size)
        return cls(
            members=members,
            hidden=hidden,
            dropout=0.1,
            batch_size=batch_size,
            learning_rate=0.002 * math.sqrt(batch_size / 32),
            weight_decay=0.05,
            averaged_steps=min(500, 4 * steps),
            epochs=min(200, max(5, int(_WORK / (6 * weights * members * rows)))),
            patience=max(10, min(40, 400 // steps)),
        )
