"""The networks that learn a table: their hyperparameters and their layers."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from xpnet import layers

_WORK = 2e11  # Floating-point operations in one run over the epochs: a few seconds on one core.
_UPDATE = 200  # What updating one weight costs, in the same unit.
_HIDDEN = (128, 64)


@dataclass(frozen=True)
class TablePlan:
    """`members` small networks are trained side by side, and their outputs averaged.

    The plan follows from the table's shape alone, never from a clock, so a seed repeats.
    """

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


def classifier(plan: TablePlan, inputs: Any, used: NDArray[np.bool_], units: int, name: str) -> Any:
    """Return an MLP's logits. `used` marks the inputs that are ever other than 0."""
    return layers.Dense(units, name=name)(_hidden(plan, inputs, used, name))


def regressor(plan: TablePlan, inputs: Any, used: NDArray[np.bool_], units: int, name: str) -> Any:
    """Add an MLP to a linear model, which carries trends on past the training rows."""
    curve = layers.Dense(units, use_bias=False, kernel_initializer="zeros", name=f"{name}_curve")
    line = layers.Dense(units, kernel_initializer="zeros", name=f"{name}_line")
    return layers.Add(name=name)([curve(_hidden(plan, inputs, used, name)), line(inputs)])


def _hidden(plan: TablePlan, inputs: Any, used: NDArray[np.bool_], name: str) -> Any:
    x = _dropped(inputs, plan.input_dropout, f"{name}_dropout0")
    for depth, width in enumerate(plan.hidden, 1):
        dense = layers.Dense(width, "relu", name=f"{name}_hidden{depth}")
        x = _dropped(dense(x), plan.dropout, f"{name}_dropout{depth}")
        if depth == 1:  # Training never moves the weights of a constant input, so they must be 0.
            dense.kernel.assign(dense.kernel.numpy() * used[:, None])
    return x


def _dropped(x: Any, rate: float, name: str) -> Any:
    return layers.Dropout(rate, name=name)(x) if rate else x
