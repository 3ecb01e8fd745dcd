"""The losses and metrics of every output, as values for each row."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self, SupportsIndex

from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace
from xpnet.losses import Crossentropy, Loss
from xpnet.measures.base import Direction, Measure, Targets, units_of
from xpnet.measures.endings import Link, is_log_softmax, is_raw, split_link
from xpnet.metrics.base import Metric, PooledMetric
from xpnet.training.outputs import Output, chances, reading


@dataclass(frozen=True)
class Goal:
    """How one output is trained and judged."""

    name: str
    loss: Loss
    weight: float
    metrics: Sequence[Measure]
    weighted_metrics: Sequence[Measure]
    indexable: set[Output] = field(default_factory=set, compare=False)
    """The outputs on which every measure has been seen to take class indices."""

    @property
    def measures(self) -> list[Measure]:
        return [self.loss, *self.metrics, *self.weighted_metrics]

    def expected(self, measure: Measure, output: Output) -> Targets:
        """Say what one of `measures` needs of targets shaped like the output."""
        return measure.expects(output.units, self.link_for(measure, output.link, output.units))

    def link_for(self, measure: Measure, link: Link | None, units: int) -> Link | None:
        """Return the link that the loss implies if `measure` reads one, else the model's."""
        reads = isinstance(measure, PooledMetric | Crossentropy)
        return reading(link, units, self.loss) if reads else link


@dataclass(frozen=True)
class Score:
    """One metric of one output, under its name in the logs."""

    name: str
    loss_name: str
    output: int
    metric: Measure
    weighted: bool

    @property
    def tallied(self) -> bool:
        """Whether it is finished on the host, and is not a plain mean over rows."""
        return self.weighted or isinstance(self.metric, PooledMetric)


class Objective:
    """The weighted sum of each output's loss, and the other numbers to report."""

    def __init__(self, goals: Sequence[Goal]) -> None:
        self.goals = goals
        self.scores: list[Score] = []
        losses = ["loss"]
        for index, goal in enumerate(goals):
            prefix = f"{goal.name}_" if len(goals) > 1 else ""
            if prefix:
                losses.append(f"{prefix}loss")
            plain = [metric.name for metric in goal.metrics]
            for weighted, metrics in ((False, goal.metrics), (True, goal.weighted_metrics)):
                for metric in metrics:
                    mark = "weighted_" if weighted and metric.name in plain else ""
                    name = prefix + mark + metric.name
                    self.scores.append(Score(name, losses[-1], index, metric, weighted))
        self.names = losses + [score.name for score in self.scores]
        self.means = losses + [score.name for score in self.scores if not score.tallied]
        if twice := {name for name in self.names if self.names.count(name) > 1}:
            raise ValueError(f"Two scores are named {min(twice)!r}. Give one another name.")

    def directions(self) -> dict[str, Direction]:
        """Say for each of `names` whether the lowest or the highest value is best."""
        declared = {score.name: score.metric.direction for score in self.scores}
        for name, direction in declared.items():
            if direction not in ("min", "max", None):
                raise ValueError(f"The direction of {name!r} is 'min' or 'max', not {direction!r}.")
        return {name: declared.get(name, "min") for name in self.names}

    def rows(
        self,
        columns: Sequence[Array],
        outputs: Sequence[Array],
        named: Sequence[bool],
        penalty: Array | None,
        training: bool,
    ) -> tuple[list[Array], list[Array]]:
        """Return a vector for each of `means`, and what the tallies of the other scores take in.

        `columns` holds each output's targets, and then perhaps each output's weights. `named` says
        which outputs have `classes`.
        """
        xp, count = array_namespace(), len(self.goals)
        outputs = [xp.astype(y, xp.float32) for y in outputs]
        weights = columns[count:] or [None] * count
        losses = [
            goal.loss.rows(*arrays)
            for goal, *arrays in zip(self.goals, columns[:count], outputs, weights, strict=True)
        ]
        terms = [
            loss if goal.weight == 1 else goal.weight * loss
            for goal, loss in zip(self.goals, losses, strict=True)
        ]
        total = functools.reduce(operator.add, terms if penalty is None else [*terms, penalty])
        means, observed = [total, *(losses if count > 1 else ())], []
        for score in self.scores:
            i, metric = score.output, score.metric
            seen, link = _as_seen_by(metric, self.goals[i], outputs[i], named[i])
            if not score.tallied:
                values = metric.rows(columns[i], seen)
                # A row of NaN would pass for class 0. In training, its loss stops `fit`.
                means.append(values if training else xp.where(xp.isnan(losses[i]), xp.nan, values))
            elif score.weighted:
                each = xp.ones_like(total) if weights[i] is None else xp.asarray(weights[i])
                observed += [*metric.observe(columns[i], seen, link, each.ndim), each]
            else:
                observed += metric.observe(columns[i], seen, link, 1)
        return means, observed


def _as_seen_by(
    metric: Measure, goal: Goal, y_pred: Array, named: bool
) -> tuple[Array, Link | None]:
    """Return the output, as probabilities if the metric wants those, and its link."""
    units = units_of(y_pred)
    link = goal.link_for(metric, split_link(y_pred)[0], units)
    wanted = isinstance(metric, Metric) and metric.wants_probabilities(units, link)
    if isinstance(goal.loss, Crossentropy):
        # These scores must not depend on whether the model applies its softmax or sigmoid itself.
        guesses = isinstance(metric, Crossentropy) and metric.from_logits is None
        wanted |= not metric.takes_indices or (
            guesses and is_raw(y_pred) and not is_log_softmax(y_pred)
        )
    if wanted:
        y_pred = chances(y_pred, goal.loss, named, f"The metric {metric.name!r}")
    return y_pred, link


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
