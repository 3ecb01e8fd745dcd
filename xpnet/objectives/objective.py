"""The losses and metrics of every output, as values for each row."""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, SupportsIndex

from xpnet.backends import Array
from xpnet.graph.attached import carry, mask_of
from xpnet.graph.tracer import array_namespace
from xpnet.losses import Crossentropy, Loss
from xpnet.measures.base import (
    Direction,
    Measure,
    Targets,
    count_cases,
    mean_beyond,
    note_users_code,
    with_mask,
)
from xpnet.measures.endings import Link
from xpnet.metrics.base import Metric, PooledMetric
from xpnet.objectives.head import OutputHead


@dataclass(frozen=True)
class OutputObjective:
    """How one output is trained and judged."""

    name: str
    loss: Loss
    weight: float
    metrics: Sequence[Measure]
    weighted_metrics: Sequence[Measure]

    @property
    def measures(self) -> list[Measure]:
        return [self.loss, *self.metrics, *self.weighted_metrics]


def expected_targets(measure: Measure, head: OutputHead) -> Targets:
    """Say what a loss or a metric needs of targets that are shaped like the output."""
    return measure.expects(head.units, _link_for(measure, head))


def _link_for(measure: Measure, head: OutputHead) -> Link | None:
    return head.loss_link if isinstance(measure, PooledMetric | Crossentropy) else head.link


@dataclass(frozen=True)
class NamedMetric:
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

    def __init__(self, per_output: Sequence[OutputObjective]) -> None:
        self.per_output = per_output
        self.metrics: list[NamedMetric] = []
        losses = ["loss"]
        for index, output in enumerate(per_output):
            prefix = f"{output.name}_" if len(per_output) > 1 else ""
            if prefix:
                losses.append(f"{prefix}loss")
            plain = [metric.name for metric in output.metrics]
            for weighted, metrics in ((False, output.metrics), (True, output.weighted_metrics)):
                for metric in metrics:
                    mark = "weighted_" if weighted and metric.name in plain else ""
                    name = prefix + mark + metric.name
                    self.metrics.append(NamedMetric(name, losses[-1], index, metric, weighted))
        self.names = losses + [score.name for score in self.metrics]
        self.means = losses + [score.name for score in self.metrics if not score.tallied]
        if twice := {name for name in self.names if self.names.count(name) > 1}:
            raise ValueError(f"Two scores are named {min(twice)!r}. Give one another name.")

    def directions(self) -> dict[str, Direction]:
        """Say for each of `names` whether the lowest or the highest value is best."""
        declared = {score.name: score.metric.direction for score in self.metrics}
        for name, direction in declared.items():
            if direction not in ("min", "max", None):
                raise ValueError(f"The direction of {name!r} is 'min' or 'max', not {direction!r}.")
        return {name: declared.get(name, "min") for name in self.names}

    def rows(
        self,
        columns: Sequence[Array],
        outputs: Sequence[Array],
        heads: Sequence[OutputHead],
        penalty: Array | None,
        training: bool,
    ) -> tuple[list[Array], list[Array]]:
        """Return a vector for each of `means`, and what the tallies of the other scores take in.

        `columns` holds each output's targets, and then perhaps each output's weights. If an output
        has a mask, every tally gets weights, and the second list ends in the terms for `pooled`.
        """
        xp, count = array_namespace(), len(self.per_output)
        for each in self.per_output:
            for measure in each.measures:
                note_users_code(measure)
        outputs = [carry(y, xp.astype(y, xp.float32)) for y in outputs]
        weights = list(map(with_mask, columns[count:] or [None] * count, outputs))
        masked = any(mask_of(y) is not None for y in outputs)
        losses = [
            output.loss.rows(*arrays)
            for output, *arrays in zip(
                self.per_output, columns[:count], outputs, weights, strict=True
            )
        ]
        terms = [
            loss if output.weight == 1 else output.weight * loss
            for output, loss in zip(self.per_output, losses, strict=True)
            if output.weight
        ] or [xp.zeros_like(losses[0])]
        total = functools.reduce(operator.add, terms if penalty is None else [*terms, penalty])
        means, observed = [total, *(losses if count > 1 else ())], []
        for score in self.metrics:
            i, metric = score.output, score.metric
            if not score.tallied:
                seen, kept = _as_seen_by(metric, heads[i], outputs[i]), with_mask(None, outputs[i])
                values = metric.rows(columns[i], seen, *([] if kept is None else [kept]))
                # A row of NaN would pass for class 0. In training, its loss stops `fit`.
                # A weight of 0 hides it from the loss.
                spoiled = losses[i] if weights[i] is None else _nan_by_row(outputs[i]) + losses[i]
                means.append(values if training else xp.where(xp.isnan(spoiled), xp.nan, values))
            elif score.weighted or masked:
                given = weights[i] if score.weighted else with_mask(None, outputs[i])
                each = xp.ones_like(total) if given is None else xp.asarray(given)
                observed += [
                    *observations(metric, heads[i], columns[i], outputs[i], each.ndim),
                    each,
                ]
            else:
                observed += observations(metric, heads[i], columns[i], outputs[i], 1)
        if masked:
            observed.append(self._terms(outputs, losses, means, penalty))
        return means, observed

    def _terms(
        self, outputs: Sequence[Array], losses: list[Array], means: list[Array], penalty: Any
    ) -> Array:
        """Return each row's total and count for the penalty, each loss and each plain metric.

        Batches have different numbers of steps that count, so their means cannot be averaged.
        """
        xp, ones = array_namespace(), array_namespace().ones_like(means[0])
        plain = [(score.metric, score.output) for score in self.metrics if not score.tallied]
        measures = [(output.loss, i) for i, output in enumerate(self.per_output)] + plain
        scores = losses + means[len(means) - len(plain) :]
        pairs = [(ones * (0 if penalty is None else penalty), ones)]
        for (measure, i), values in zip(measures, scores, strict=True):
            mask, count = mask_of(outputs[i]), count_cases(outputs[i])
            if mask is None or (isinstance(measure, Loss) and measure.reduction == "sum"):
                pairs.append((values, ones))
            else:  # A loss has divided by the steps that count, and any other measure by all.
                steps = xp.mean(count) if isinstance(measure, Loss) else math.prod(mask.shape[1:])
                pairs.append((values * steps, count))
        return xp.stack([xp.stack(pair, axis=1) for pair in pairs], axis=1)

    def pooled(self, terms: Sequence[Sequence[float]]) -> list[float]:
        """Return each of `means`, given the sum over all rows of what `_terms` returns."""
        penalty, *scores = (total / (count or 1) for total, count in terms)
        pairs = zip(self.per_output, scores, strict=False)
        loss = penalty + sum(output.weight * score for output, score in pairs if output.weight)
        return [loss, *scores[len(self.per_output) == 1 :]]


def observations(
    metric: Measure, head: OutputHead, y_true: Array, y_pred: Array, ndim: int
) -> list[Array]:
    """Return what `metric.observe` makes of an output, read as its `head` says."""
    return metric.observe(y_true, _as_seen_by(metric, head, y_pred), _link_for(metric, head), ndim)


def _nan_by_row(output: Array) -> Array:
    """Return NaN for each row that holds one, and 0 for the others."""
    xp = array_namespace(output)
    return mean_beyond(xp.where(xp.isnan(output), output, 0.0), 1)


def _as_seen_by(metric: Measure, head: OutputHead, y_pred: Array) -> Array:
    """Return the output, as probabilities if the metric wants those."""
    link = _link_for(metric, head)
    wanted = isinstance(metric, Metric) and metric.wants_probabilities(head.units, link)
    if isinstance(head.loss, Crossentropy):
        # These scores must not depend on whether the model applies its softmax or sigmoid itself.
        guesses = isinstance(metric, Crossentropy) and metric.from_logits is None
        wanted |= not metric.takes_indices or (guesses and head.kind == "logits")
    return (
        carry(y_pred, head.confidences(y_pred, f"The metric {metric.name!r}")) if wanted else y_pred
    )


def _as_number(name: str) -> Callable[..., Any]:
    """Make an operator of `Scores` that is a float's beside a number, and otherwise a tuple's."""

    def apply(self: "Scores", other: Any) -> Any:
        if isinstance(other, numbers.Real) or (isinstance(other, Scores) and len(other) == 1):
            return getattr(float(self), name)(float(other))
        return getattr(tuple, name, lambda *_: NotImplemented)(self, other)

    return apply


class Scores(tuple[float, ...]):
    """The loss, then each metric. It unpacks like a tuple, and also indexes by name.

    A loss with no metrics also works as the number that Keras returns, as in `100 * loss`.
    """

    names: tuple[str, ...]
    __add__, __sub__, __mul__ = map(_as_number, ["__add__", "__sub__", "__mul__"])
    __radd__, __rsub__, __rmul__ = map(_as_number, ["__radd__", "__rsub__", "__rmul__"])
    __truediv__, __pow__ = map(_as_number, ["__truediv__", "__pow__"])
    __lt__, __le__, __gt__, __ge__ = map(_as_number, ["__lt__", "__le__", "__gt__", "__ge__"])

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

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self), digits)

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if spec else repr(self)

    def __repr__(self) -> str:
        pairs = zip(self.names, self, strict=True)
        return f"Scores({', '.join(f'{name}={value:.6g}' for name, value in pairs)})"
