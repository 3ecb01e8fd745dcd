"""The losses and metrics of every output, as values for each row."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, SupportsIndex

from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace
from xpnet.losses import Loss
from xpnet.measures import Direction, Measure, units_of
from xpnet.metrics import Metric
from xpnet.training.outputs import chances


@dataclass(frozen=True)
class Goal:
    """How one output is trained and judged."""

    name: str
    loss: Loss
    weight: float
    metrics: Sequence[Measure]


class Objective:
    """The weighted sum of each output's loss, and the other numbers to report."""

    def __init__(self, goals: Sequence[Goal]) -> None:
        self.goals = goals
        self.names = ["loss"]
        several = len(goals) > 1
        if several:
            self.names += [f"{goal.name}_loss" for goal in goals]
        for goal in goals:
            self.names += [f"{goal.name}_{m.name}" if several else m.name for m in goal.metrics]
        if twice := {name for name in self.names if self.names.count(name) > 1}:
            raise ValueError(f"Two scores are named {min(twice)!r}. Give one another name.")
        self.directions: dict[str, Direction] = dict.fromkeys(self.names, "min")
        for goal in goals:
            for m in goal.metrics:
                self.directions[f"{goal.name}_{m.name}" if several else m.name] = m.direction

    def rows(
        self,
        targets: Sequence[Array],
        outputs: Sequence[Array],
        named: Sequence[bool],
        training: bool,
    ) -> list[Array]:
        """Return a vector for each of `names`. `named` says which outputs have `classes`."""
        losses, weighted, scores = [], [], []
        for goal, y_true, y_pred, has_classes in zip(
            self.goals, targets, outputs, named, strict=True
        ):
            xp = array_namespace(y_pred)
            y_pred = xp.astype(y_pred, "float32")
            losses.append(goal.loss.rows(y_true, y_pred))
            weighted.append(losses[-1] if goal.weight == 1 else goal.weight * losses[-1])
            for metric in goal.metrics:
                seen = y_pred
                if isinstance(metric, Metric) and metric.wants_probabilities(units_of(y_pred)):
                    seen = chances(y_pred, goal.loss, has_classes, f"The metric {metric.name!r}")
                values = metric.rows(y_true, seen)
                # A row of NaN would pass for class 0. In training, its loss stops `fit`.
                scores.append(
                    values if training else xp.where(xp.isnan(losses[-1]), xp.nan, values)
                )
        total = functools.reduce(operator.add, weighted)
        return [total, *(losses if len(losses) > 1 else ()), *scores]


class Scores(tuple[float, ...]):
    """The loss, then each metric. It unpacks like a tuple, and also indexes by name."""

    names: tuple[str, ...]

    @classmethod
    def of(cls, scores: dict[str, float]) -> Self:
        self = cls(scores.values())
        self.names = tuple(scores)
        return self

    def __getitem__(self, key: SupportsIndex | slice | str) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self.names:
            raise KeyError(f"There is no score {key!r}, only {', '.join(self.names)}.")
        return self[self.names.index(key)]

    def __float__(self) -> float:
        if len(self) > 1:
            raise TypeError(f"{self!r} is several numbers. Pick one, as in scores['loss'].")
        return float(self[0])

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if spec else repr(self)

    def __repr__(self) -> str:
        pairs = zip(self.names, self, strict=True)
        return f"Scores({', '.join(f'{name}={value:.6g}' for name, value in pairs)})"
