"""Measuring how far an output of the integer graph is from that of the float one."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from xpnet.graph.primitives import Shape
from xpnet.interop.description import OutputMeaning, quote, threshold
from xpnet.interop.frozen import Values

TOLERANCE = 0.08
"""The error that a column may have, as a share of its spread."""
_CHANGED = 0.02  # Of a class's rows, so many may leave or join it, apart from near ties.
_LOST = 0.1  # And so many may leave it, with near ties.
_TIE = 0.1  # In a near tie, two classes' probabilities differ by less than this.
_RARE = 0.1  # A rare class has at most this much of an even share of the rows.
_DISTINCT = 0.3  # And on average it leads by this much, in probability.
_LEAST_PROBABILITY_SPREAD = 1e-3
_FEW_VALUES = 64
# For normal numbers, in standard deviations: the median size, and the range of the middle 80%.
_MEDIAN_SIZE, _MIDDLE_RANGE = 0.6745, 2.563


@dataclasses.dataclass(frozen=True)
class Comparison:
    """One output in int8, against the float model."""

    meaning: OutputMeaning
    errors: tuple[float, ...]
    """For each column, the root mean square difference as a share of its standard deviation."""
    classes: Mapping[Any, tuple[int, int]]
    """For each class that the float model gives: how often int8 does so too, of how many times."""

    @property
    def agreement(self) -> dict[Any, float]:
        return {label: same / count for label, (same, count) in self.classes.items()}

    def lines(self, most_classes: int | None = None) -> Iterator[str]:
        """Yield the worst column, and then the classes, the worst first."""
        meaning, worst = self.meaning, int(np.argmax(self.errors))
        names = meaning.classes if meaning.choice else meaning.targets
        column = quote(names[worst]) if len(names) == len(self.errors) else worst
        where = f" in its worst column, {column}" if len(self.errors) > 1 else ""
        yield f"{quote(meaning.name)} is off by {self.errors[worst]:.2%} of its spread{where}"
        agreement = self.agreement
        labels = sorted(agreement, key=agreement.__getitem__)
        for label in labels[:most_classes]:
            same, count = self.classes[label]
            yield f"  {agreement[label]:7.2%} agreement on {quote(label)}: {same:,} of {count:,}"
        if most_classes is not None and len(labels) > most_classes:
            yield f"  The header lists {len(labels) - most_classes:,} more classes, none worse"


class Yardstick:
    """Learns one output's spread and classes from the float model, and then judges by them.

    Each measure of harm is a sum over the rows with a limit, so it can be added up block by block,
    or estimated from weighted rows. For each column, the measures are the squared error and the
    number of errors that are large for a typical row, which an outlier's spread would hide. For
    each class, they are the rows that leave it, and those that leave or join it with no near tie.
    """

    def __init__(self, meaning: OutputMeaning, shape: Shape, sample: Values) -> None:
        self._meaning, size = meaning, math.prod(shape)
        # Columns are the last axis, unless the values are few or make one vector.
        apart = not meaning.choice and (size <= _FEW_VALUES or size in shape)
        self._width = size if apart else math.prod(shape[-1:])
        self._classes = 0 if not meaning.choice else max(2, self._width)
        self._rivals = self._classes if meaning.choice == "largest" else 2
        values = self._finite(sample).reshape(-1, self._width)
        low, self._centre, high = np.quantile(values, [0.1, 0.5, 0.9], axis=0)
        # Between 0 and 1 there are no outliers. Scores have their classes to guard them as well.
        leeway = np.inf if meaning.from_0_to_1 else 2 if meaning.choice else 1
        self._typical = leeway * np.where(high > low, high - low, np.inf) / _MIDDLE_RANGE
        # Where most rows have one value, such as 0, the others are judged against their own size.
        self._sparse = (high == low) & (not meaning.from_0_to_1)
        self._count = 0
        self._sums, self._squares, self._varying = np.zeros((3, self._width))
        self._members, self._leads = np.zeros((2, self._classes))

    def observe(self, wanted: Values) -> None:
        """Take in some rows of the float output. All come before any is judged."""
        offsets = (self._finite(wanted) - self._centre).reshape(-1, self._width)
        self._count += len(offsets)
        self._sums += offsets.sum(axis=0)
        self._squares += np.square(offsets).sum(axis=0)
        self._varying += np.count_nonzero(offsets, axis=0)
        if self._classes:
            chosen, leads = self._decide(wanted)
            self._members += chosen.sum(axis=(0, 1))
            self._leads += (leads * chosen).sum(axis=(0, 1))

    def harm(self, wanted: Values, got: Values) -> Values:
        """Return what each row adds to each measure."""
        with np.errstate(all="ignore"):
            errors = np.where(np.isfinite(wanted), np.abs(got.astype(float) - wanted), 0)
        errors = np.nan_to_num(errors, nan=1e100, posinf=1e100).reshape(len(got), -1, self._width)
        large = errors > _MEDIAN_SIZE * self._tolerated(self._typical)
        if self._sparse.any():
            sizes = np.abs(self._finite(wanted) - self._centre)
            large |= self._sparse & (sizes > 0) & (errors > 2 * TOLERANCE * sizes)
        measures = [errors**2, large]
        if self._classes:
            (before, leads), (after, _) = self._decide(wanted), self._decide(got)
            changed = before != after
            if self._meaning.choice == "largest":  # The lead is that over the class given instead.
                leads = np.sum(leads * after, axis=2, keepdims=True)
            clear = changed & (leads > _TIE)
            measures += [changed & before, clear | (changed & before & self._rare())]
        return np.concatenate([each.sum(axis=1, dtype=float) for each in measures], axis=1)

    def limits(self) -> Values:
        """Return what each measure may add up to."""
        squares = self._count * self._tolerated(self._spreads()) ** 2
        judged, members = np.where(self._sparse, self._varying + 1, self._count), self._members
        most = judged / 2 + np.sqrt(judged * math.log(2 * self._width) / 2)  # Beyond chance.
        # Among dozens of classes, a row or two of some class change by chance.
        spare = np.where(self._rare(), 0.1, min(self._rivals / 20, 2.5))
        return np.concatenate([squares, most, _LOST * members + 2.5, _CHANGED * members + spare])

    def comparison(self, totals: Values) -> Comparison:
        """Turn the measures of all rows into figures for the user."""
        errors = np.sqrt(totals[: self._width] / self._count) / self._spreads()
        labels = self._meaning.classes or range(self._classes)
        lost = totals[2 * self._width :][: self._classes]
        classes = {
            label: (round(count - gone), round(count))
            for label, count, gone in zip(
                labels, self._members.tolist(), lost.tolist(), strict=True
            )
            if count
        }
        return Comparison(self._meaning, tuple(errors.tolist()), classes)

    def _rare(self) -> Values:
        """Mark the classes that are rare yet distinct, like alarms. Their near ties count too."""
        few = self._members <= _RARE * self._count / self._rivals
        return np.asarray(few & (self._leads > _DISTINCT * self._members))

    def _finite(self, values: Values) -> Values:
        """Return (rows, positions, columns). Masked logits, which are infinite, count as 0."""
        finite = np.where(np.isfinite(values), values, 0)
        return finite.astype(float).reshape(len(values), -1, self._width)

    def _spreads(self) -> Values:
        """Return each column's standard deviation. A constant one has its size, or the others'."""
        offsets = self._sums / self._count
        spreads = np.sqrt(np.maximum(self._squares / self._count - offsets**2, 0))
        if self._meaning.from_0_to_1:
            return np.asarray(np.maximum(spreads, _LEAST_PROBABILITY_SPREAD))
        spreads = np.where(spreads > 0, spreads, np.abs(self._centre))
        return np.where(spreads > 0, spreads, spreads.max() or 1.0)

    def _tolerated(self, spreads: Values) -> Values:
        """Return the error that each column may have.

        Among many columns with few values each, some look bad by chance. For n values, the least of
        c spreads is about c ** (-1 / (n - 1)) of the true one, and the largest of c errors is about
        1 + sqrt(log(c) / n) times the true one.
        """
        shrunk = self._width ** (1 / np.maximum(self._varying - 1, 0.5))
        usual = np.sqrt(np.mean(self._spreads() ** 2))
        swollen = 1 + math.sqrt(math.log(self._width) / self._count)
        return np.asarray(TOLERANCE * swollen * np.clip(usual, spreads, spreads * shrunk))

    def _decide(self, outputs: Values) -> tuple[Values, Values]:
        """Mark the classes that are given. Also return how far, in probability, each is from a tie.

        For a class that is not given, that is its distance from the one that is.
        """
        y, kind = outputs.astype(float).reshape(len(outputs), -1, self._width), self._meaning.kind
        scores, largest = (
            kind in ("logits", "margins", "unknown"),
            self._meaning.choice == "largest",
        )
        with np.errstate(all="ignore"):
            chances = np.exp(y) if kind == "log-probabilities" else y
            if scores and largest:
                chances = np.exp(y - y.max(axis=2, keepdims=True))
                chances /= chances.sum(axis=2, keepdims=True)
            elif scores:
                chances = 1 / (1 + np.exp(-y))
        chances = np.nan_to_num(chances)
        if largest:
            chosen = y.argmax(axis=2, keepdims=True) == np.arange(self._width)
            top = chances.max(axis=2, keepdims=True)
            second = np.where(chosen, -np.inf, chances).max(axis=2, keepdims=True)
            return chosen, top - np.where(chosen, second, chances)
        chosen, leads = y > threshold(kind), np.abs(2 * chances - 1)
        return np.concatenate([~chosen, chosen], axis=2) if self._width == 1 else chosen, leads
