"""The logs of a user's own step: what it returns for each batch, and that over a whole pass."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from xpnet.backends import Array, is_array, to_numpy
from xpnet.callbacks import Logs
from xpnet.errors import ShapeError
from xpnet.graph.nodes import ancestors
from xpnet.graph.primitives import Primitive
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import value_of
from xpnet.measures.base import Measure, state_of, take_in
from xpnet.measures.deferred import DeferredResult, Update
from xpnet.measures.tallies import add_in_order


class _Observed(NamedTuple):
    """One update of a pooled metric, by the number of a step's outputs that hold it."""

    metric: Measure
    arrays: int
    weighted: bool


@dataclass(frozen=True)
class Report:
    """What the outputs of a traced step mean: a vector of numbers, and then observations."""

    entries: Mapping[str, Literal["batch", "running"] | Measure]
    """By name: a number about one batch, a metric's result so far, or a pooled metric."""
    observed: Sequence[_Observed]

    @classmethod
    def of(
        cls, logs: Mapping[str, Any], updates: Sequence[Update], metrics: Sequence[Measure]
    ) -> tuple["Report", list[Array]]:
        """Read the flattened logs of a step that is traced. Also return the outputs to keep."""
        xp, kept = array_namespace(), {v for metric in metrics for v in state_of(metric)}
        entries: dict[str, Any] = {}
        numbers = []
        for name, value in logs.items():
            if isinstance(value, DeferredResult):
                entries[name] = value.metric
                continue
            value = value_of(value)
            if not (is_array(value) or isinstance(value, int | float)):
                raise TypeError(f"The logs must hold numbers, but {name!r} is {value!r}.")
            value = xp.astype(xp.asarray(value), xp.float32)
            reads = (x.param for x in ancestors([value.node]) if x.op is Primitive.READ)
            entries[name] = "batch" if kept.isdisjoint(reads) else "running"
            if entries[name] == "running" and value.size != 1:
                raise ShapeError(
                    f"The result {name!r} has shape {value.shape}, but logs hold single numbers. "
                    "Return a dict with a name for each."
                )
            numbers.append(xp.mean(value))
        observed = [_Observed(m, len(arrays), w is not None) for m, arrays, w in updates]
        outputs = [x for _, arrays, w in updates for x in (*arrays, w) if x is not None]
        return cls(entries, observed), [xp.stack(numbers or [xp.zeros(())]), *outputs]


def flattened(logs: Mapping[str, Any]) -> dict[str, Any]:
    """Return each value by its name. A metric's result may itself be a dict.

    A name that several such dicts share gets each one's own name in front.
    """
    inner = {name: flattened(x) for name, x in logs.items() if isinstance(x, Mapping)}
    uses = collections.Counter(key for each in inner.values() for key in each)
    found: dict[str, Any] = {}
    for name, value in logs.items():
        if name in inner:
            found |= {f"{name}_{k}" if uses[k] > 1 else k: v for k, v in inner[name].items()}
        else:
            found[str(name)] = value
    return found


class StepLogs:
    """The logs of one pass over the rows, for which `metrics` keep their state.

    A metric's result stands as the last step gave it. Any other number is averaged over the rows.
    """

    def __init__(self, metrics: Sequence[Measure]) -> None:
        self._metrics = metrics
        self._pooled: dict[str, Measure] = {}
        self._sums: dict[str, tuple[float, int]] = {}
        self._names: list[str] = []
        self._final: Logs | None = None  # Validation goes on to use the same metrics.

    def add(self, report: Report, outputs: Sequence[Array], rows: int) -> None:
        """Take in the outputs of steps of so many `rows` each, stacked by step."""
        numbers, *arrays = map(to_numpy, outputs)
        columns, steps = iter(numbers.astype(np.float64).T), len(numbers)
        self._names, self._final = list(dict.fromkeys([*self._names, *report.entries])), None
        for name, kind in report.entries.items():
            if isinstance(kind, Measure):
                self._pooled[name] = kind
            elif kind == "running":
                self._sums[name] = float(next(columns)[-1]), 1
            else:
                total, count = self._sums.get(name, (0.0, 0))
                self._sums[name] = add_in_order(total, next(columns) * rows), count + steps * rows
        for step in range(steps if arrays else 0):  # One by one, so that rounding never varies.
            supply = (array[step] for array in arrays)
            for metric, count, weighted in report.observed:
                observed = [next(supply) for _ in range(count)]
                take_in(metric, observed, next(supply) if weighted else None)

    def logs(self, complete: bool = True) -> Logs:
        """Return the logs. Unless `complete`, leave out those that take a sort of all rows."""
        if self._final is not None:
            return dict(self._final)
        found: dict[str, Any] = {}
        for name in self._names:
            if name in self._sums:
                found[name] = self._sums[name][0] / self._sums[name][1]
            elif complete or self._pooled[name].tally().running:
                found[name] = self._pooled[name].result()
        found = {name: float(value) for name, value in flattened(found).items()}
        self._final = dict(found) if complete else None
        return found

    def get_state(self) -> dict[str, Any]:
        return {
            "metrics": [metric.get_state() for metric in self._metrics],
            "pooled": {name: self._metrics.index(each) for name, each in self._pooled.items()},
            "sums": self._sums,
            "names": self._names,
            "final": self._final,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        for metric, saved in zip(self._metrics, state["metrics"], strict=True):
            metric.set_state(saved)
        self._pooled = {name: self._metrics[place] for name, place in state["pooled"].items()}
        self._sums, self._names, self._final = state["sums"], state["names"], state["final"]
