"""Moving averages of the weights, which the model holds while it is not training."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xpnet.graph.variable import Variable
from xpnet.optimizers.state import (
    Changes,
    flush_to_zero,
    new_slot,
    number_in,
    restored_slot,
    scalar,
)


class _Average(NamedTuple):
    mean: Variable
    mass: Variable  # 1 - momentum**updates. Dividing by it leaves the initial weights no share.
    trained: Variable  # The weight as training left it, while the mean is in its place.


class Averages:
    """A debiased exponential moving average of each weight's values after its updates."""

    def __init__(self) -> None:
        self._averages: dict[Variable, _Average] = {}
        self._in_place: set[Variable] = set()

    def __bool__(self) -> bool:
        return bool(self._averages)

    @property
    def variables(self) -> list[Variable]:
        return [variable for average in self._averages.values() for variable in average]

    def build(self, weights: Sequence[Variable]) -> None:
        for weight in weights:
            if weight not in self._averages:
                mass = scalar(f"{weight.name}/average_mass", "float32")
                self._averages[weight] = _Average(
                    new_slot(weight, "average"), mass, new_slot(weight, "trained")
                )

    def get_state(self, weight: Variable) -> dict[str, Any] | None:
        if weight not in self._averages:
            return None
        mean, mass, trained = self._averages[weight]
        aside = trained if weight in self._in_place else None
        return {"mean": mean, "mass": number_in(mass), "trained": aside}

    def set_state(self, state: dict[str, Any], weight: Variable) -> None:
        self.build([weight])
        average = self._averages[weight]._replace(
            mean=restored_slot(state["mean"], weight, "average")
        )
        average.mass.assign(state["mass"])
        if state["trained"] is not None:
            average = average._replace(trained=restored_slot(state["trained"], weight, "trained"))
            self._in_place.add(weight)
        self._averages[weight] = average

    def add(self, weights: Changes, momentum: float) -> Changes:
        """Return the state after taking in these new values of the weights."""
        changes = {}
        for weight, value in weights.items():
            mean, mass, _ = self._averages[weight]
            changes[mass] = mass.value * momentum + (1 - momentum)
            old, share = mean.value, (1 - momentum) / changes[mass]
            changes[mean] = flush_to_zero(old + share * (value - old))
        return changes

    def swap_in(self, weights: Sequence[Variable]) -> None:
        """Put the averages in the weights' place, and set the trained values aside."""
        for weight in weights:
            average = self._averages.get(weight)
            if average and average.mass.numpy() and not self._holds_mean(weight):
                average.trained.assign(weight.storage)
                weight.assign(average.mean.storage)
                self._in_place.add(weight)

    def swap_out(self, weights: Sequence[Variable]) -> None:
        """Bring the trained values back. A weight that was assigned to meanwhile starts afresh."""
        for weight in self._in_place.intersection(weights):
            if self._holds_mean(weight):
                weight.assign(self._averages[weight].trained.storage)
            else:
                self._restart(weight)
            self._in_place.remove(weight)

    def forget(self) -> None:
        """Start every average afresh, and leave the weights as they are."""
        self._in_place.clear()
        for weight in self._averages:
            self._restart(weight)

    def _restart(self, weight: Variable) -> None:
        self._averages[weight].mass.assign(0)
        self._averages[weight].mean.assign(weight.storage)

    def _holds_mean(self, weight: Variable) -> bool:
        if weight not in self._in_place:
            return False
        backend, mean = weight.backend, self._averages[weight].mean
        with backend.scope():
            same = backend.asarray(weight.storage) == backend.asarray(mean.storage)
            return bool(backend.xp.all(same))
