"""Measuring how far an output of the integer graph is from that of the float one."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from xpnet.graph.primitives import Shape
from xpnet.interop.c.class_changes import ClassChanges
from xpnet.interop.c.column_errors import ColumnErrors
from xpnet.interop.description import OutputMeaning, quote
from xpnet.interop.frozen import Values

Measures: TypeAlias = dict[str, Values]
"""By name, arrays whose last axis has an entry for each column or each class."""

_FEW_VALUES = 64
_LEAST_PROBABILITY_SPREAD = 1e-3
_BUSY = 0.1  # A target that is off its usual value in fewer of the rows hardly ever changes.
_FOLLOWS = 0.75  # An output that follows its target misses it by less of the target's spread.


@dataclasses.dataclass(frozen=True)
class Comparison:
    """One output in int8, against the float model."""

    meaning: OutputMeaning
    errors: tuple[float, ...]
    """For each column, the root mean square difference as a share of its standard deviation."""
    classes: Mapping[Any, tuple[int, int]]
    """For each class that the float model gives: how often int8 does so too, of how many times."""
    events: Mapping[str, tuple[int, int]]
    """The same for what would be classes, where the model does not say that it has any."""

    @property
    def agreement(self) -> dict[Any, float]:
        return {label: same / count for label, (same, count) in self.classes.items()}

    def lines(self, most_classes: int | None = None) -> Iterator[str]:
        """Yield the worst column, and then the classes, the worst first."""
        worst, width = int(np.argmax(self.errors)), len(self.errors)
        where = f", at worst, in {_column(self.meaning, worst, width)}" if width > 1 else ""
        yield f"{quote(self.meaning.name)} is off by {self.errors[worst]:.2%} of its spread{where}"
        agreement = self.agreement
        labels = sorted(agreement, key=agreement.__getitem__)
        for label in labels[:most_classes]:
            same, count = self.classes[label]
            yield f"  {agreement[label]:7.2%} agreement on {quote(label)}: {same:,} of {count:,}"
        if most_classes is not None and len(labels) > most_classes:
            yield f"  The header lists {len(labels) - most_classes:,} more classes, none worse"
        if self.events:
            event, (same, count) = min(self.events.items(), key=lambda e: (e[1][0] / e[1][1], e[1]))
            yield f"  Least agreement is on {event}: {same:,} of {count:,}"


class Yardstick:
    """Learns one output's spread and classes from the float model, and then judges by them.

    Each measure of harm is a sum over the rows with a limit, so it can be added up block by block,
    or estimated from weighted rows.
    """

    def __init__(
        self, meaning: OutputMeaning, shape: Shape, inputs: Sequence[Values], sample: Values
    ) -> None:
        """`shape` is that of a row, and `sample` the flat float output for `inputs`."""
        self._meaning, size = meaning, math.prod(shape)
        # Columns are the last axis, unless the values are few or make one vector.
        last = size if not shape or (size in shape and not meaning.choice) else shape[-1]
        self._width = size if size <= _FEW_VALUES and not meaning.choice else last
        target = _target_of(inputs, sample)
        least = np.full(self._width, _LEAST_PROBABILITY_SPREAD * meaning.from_0_to_1)
        if target is not None:
            spreads = _least_spreads(sample, target).reshape(-1, self._width)
            least = np.maximum(least, _root_mean_square(spreads))
        self._columns = ColumnErrors(sample, least, has_outliers=not meaning.from_0_to_1)
        self._classes, self._events = None, []
        stated = meaning.classes or meaning.choice == "largest"
        if (
            target is not None
            and size > _FEW_VALUES
            and not (stated or np.isin(target, (0, 1)).all())
        ):
            return  # An autoencoder's pixels are no labels, even under binary cross-entropy.
        if meaning.choice:
            self._classes = ClassChanges(meaning.kind, last, meaning.choice == "largest")
        elif meaning.from_0_to_1:
            self._classes = ClassChanges("probabilities", last, largest=False)
            self._events = [f"a value above 0.5 at index {n}" for n in range(last)]
            if last == 1:
                self._events = ["a value up to 0.5", "a value above 0.5"]
        elif meaning.kind == "unknown":
            self._classes = ClassChanges("unknown", last, largest=last > 1)
            self._events = [f"the largest value being at index {n}" for n in range(last)]
            if last == 1:
                self._events = ["a value up to 0", "a value above 0"]

    def observe(self, wanted: Values) -> None:
        """Take in some rows of the float output. All come before any is judged."""
        self._columns.observe(wanted)
        if self._classes:
            self._classes.observe(wanted)

    def harm(self, wanted: Values, got: Values) -> Measures:
        """Return what each row adds to each measure."""
        changes = self._classes.counts(wanted, got) if self._classes else {}
        return {"squares": self._columns.squares(wanted, got), **changes}

    def shares(self, harm: Measures) -> Measures:
        """Divide the measures that have limits by them."""
        changes = self._classes.limits() if self._classes else {}
        limits = {"squares": self._columns.limits(), **changes}
        return {name: harm[name] / limit for name, limit in limits.items()}

    def worst(self, totals: Measures) -> tuple[float, str]:
        """Return the largest share of a limit, and the column or class that has it."""
        name, shares = max(self.shares(totals).items(), key=lambda each: each[1].max())
        place, meaning = int(shares.argmax()) % shares.shape[-1], self._meaning
        if name == "squares":
            part = _column(meaning, place, self._width) if self._width > 1 else "the values"
        elif self._events:
            part = f"the rows with {self._events[place]}"
        else:
            part = f"the class {quote(meaning.classes[place] if meaning.classes else place)}"
        return float(shares.max()), f"{part} in {quote(meaning.name)}"

    def comparison(self, totals: Measures) -> Comparison:
        """Turn the measures of all rows into figures for the user."""
        errors = tuple(self._columns.errors(totals["squares"]).tolist())
        found: dict[Any, tuple[int, int]] = {}
        if self._classes:
            members = self._classes.members
            labels = self._events or self._meaning.classes or range(len(members))
            for label, count, lost in zip(labels, members, totals["lost"], strict=True):
                if count:
                    found[label] = round(count - lost), round(count)
        classes, events = ({}, found) if self._events else (found, {})
        return Comparison(self._meaning, errors, classes, events)


def _column(meaning: OutputMeaning, place: int, width: int) -> str:
    names = meaning.classes if meaning.choice else meaning.targets
    name = f" ({quote(names[place])})" if len(names) == width else ""
    return f"the column at index {place}{name}"


def _target_of(inputs: Sequence[Values], y: Values) -> Values | None:
    """Return the input that an autoencoder's output follows, as it is or divided by 255."""
    for x in (each.reshape(y.shape).astype(float) for each in inputs if each.size == y.size):
        for target in (x, x / 255):
            busy = _varying(target) > _BUSY
            if np.sum(busy & _follows(y, target)) > np.sum(busy) / 2:
                return target
    return None


def _least_spreads(y: Values, target: Values) -> Values:
    """Return spreads by which no value of an autoencoder is judged against its fitting noise."""
    varying, distances = _varying(target), np.abs(target - np.median(target, axis=0))
    # Unlike the standard deviation, this is not swollen by outliers.
    spreads = np.sqrt(varying) * [np.median(d[d > 0]) if d.any() else 0 for d in distances.T]
    usual = _root_mean_square(spreads)
    # Where the target hardly ever changes, a quarter of the model's own error does no harm. If the
    # output does not even follow it, as at the border of an image, it is all noise.
    still = np.minimum(
        usual, np.where(_follows(y, target), 3 * _root_mean_square(y - target), usual)
    )
    # A busy value may really have another, smaller target.
    return np.where(varying > _BUSY, np.minimum(spreads, y.std(axis=0)), still)


def _follows(y: Values, target: Values) -> Values:
    return np.asarray(_root_mean_square(y - target) < _FOLLOWS * target.std(axis=0))


def _varying(target: Values) -> Values:
    """Return the share of the rows that are off each column's usual value."""
    return np.asarray(np.mean(target != np.median(target, axis=0), axis=0))


def _root_mean_square(values: Values) -> Values:
    return np.asarray(np.sqrt(np.mean(values**2, axis=0)))
