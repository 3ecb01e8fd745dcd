"""Moving averages of the weights, which the model holds while it is not training.

Averaged weights give other activations than the latest ones, so the statistics that layers gather
of those, as BatchNormalization does, are averaged over the same updates. That comes close to
computing them anew, and needs no data.
"""

import weakref
from collections.abc import Collection, Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnet.backends import Array
from xpnet.graph.recording import Watched
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable
from xpnet.layers import BatchNormalization, Layer
from xpnet.layers.internals import all_layers, internals
from xpnet.optimizers.state import (
    Changes,
    constrained,
    flush_to_zero,
    new_slot,
    number_in,
    restored_slot,
    scalar,
)
from xpnet.storage.composites import is_ours


class _Average(NamedTuple):
    mean: Variable
    mass: Variable  # 1 - momentum**updates. Dividing by it leaves the initial weights no share.
    trained: Variable  # The weight as training left it, while the mean is in its place.


def mean_age(momentum: float) -> float:
    """Return how many steps old the values in a moving average are, on average."""
    return momentum / (1 - momentum)


def _statistics(
    layer: Layer, trained: Collection[Variable], updated: Container[Variable]
) -> Iterator[tuple[Variable, float]]:
    """Yield what a layer updates itself while those weights train, and its age in batches."""
    normalizes = isinstance(layer, BatchNormalization)
    if not layer.trainable or (not normalizes and is_ours(type(layer).call)):
        return
    own = [weight for weight in internals(layer).own_weights() if weight.dtype.kind == "f"]
    learned = [weight in trained for weight in own if weight.trainable]
    if any(learned) or not learned:  # Otherwise its weights are not this optimizer's.
        ages = {weight: 0.0 for weight in own if not weight.trainable and weight in updated}
        if isinstance(layer, BatchNormalization) and layer.built:
            ages |= dict.fromkeys(
                [layer.moving_mean, layer.moving_variance], mean_age(layer.momentum)
            )
        yield from ages.items()


class TrainedModels(Watched):
    """The models that an optimizer has trained. It keeps none alive, and a copy knows none."""

    def __init__(self) -> None:
        self._models: list[weakref.ref[Layer]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainedModels, ()

    def add(self, model: object) -> None:
        if isinstance(model, Layer) and weakref.ref(model) not in self._models:
            self._models = [*(each for each in self._models if each()), weakref.ref(model)]

    def statistics(
        self, weights: Sequence[Variable], updated: Container[Variable]
    ) -> dict[Variable, float]:
        """Return the statistics that go with these weights, each with its age in batches.

        Those of users' layers count if they are among the Variables that the step has `updated`.
        """
        trained, models = set(weights), [each() for each in self._models]
        return {
            statistic: age
            for model in models
            if model is not None
            for layer in all_layers(model)
            for statistic, age in _statistics(layer, trained, updated)
        }


class Averages:
    """A debiased exponential moving average of each weight's values after its updates."""

    def __init__(self) -> None:
        self._averages: dict[Variable, _Average] = {}
        self._in_place: set[Variable] = set()

    def __bool__(self) -> bool:
        return bool(self._averages)

    def __iter__(self) -> Iterator[Variable]:
        return iter(self._averages)

    def __contains__(self, weight: Variable) -> bool:
        return weight in self._averages

    @property
    def variables(self) -> list[Variable]:
        return [variable for average in self._averages.values() for variable in average]

    def mean_of(self, weight: Variable) -> Variable:
        return self._averages[weight].mean

    def build(self, weights: Sequence[Variable]) -> None:
        for weight in weights:
            # A layer may start a running maximum at minus infinity, whose average would be NaN.
            if weight not in self and (weight.trainable or np.isfinite(weight.numpy()).all()):
                self._make(weight)

    def _make(self, weight: Variable) -> None:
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
        self._make(weight)
        average = self._averages[weight]._replace(
            mean=restored_slot(state["mean"], weight, "average")
        )
        average.mass.assign(state["mass"])
        if state["trained"] is not None:
            average = average._replace(trained=restored_slot(state["trained"], weight, "trained"))
            self._in_place.add(weight)
        self._averages[weight] = average

    def add(self, weights: Changes, momentum: float, lag: float = 0.0) -> Changes:
        """Return the state after taking in these new values of the weights.

        Values that are themselves an average, `lag` updates old, get that much less momentum. At
        first such an average covers all updates already, so it is copied until it is that old.
        """
        unused = 0.0  # The mass of the updates that only copy.
        if lag:
            age = mean_age(momentum) - lag
            momentum = age / (1 + age)
            # A debiased average of n updates is about n / 2 old, so it takes 2 * lag to age fully.
            # The mass counts those updates. After 4 * age it is within 2% of 1, and would soon be
            # too close for float32 to divide by the rest.
            copies = min(2 * lag, 4 * age)
            unused = 1 - momentum**copies
        changes = {}
        for weight, value in weights.items():
            mean, mass, _ = self._averages[weight]
            changes[mass] = mass.value * momentum + (1 - momentum)
            total = changes[mass]
            if unused:
                total = array_namespace(total).clip((total - unused) / (1 - unused), 1 - momentum)
            old, share = mean.value, (1 - momentum) / total
            changes[mean] = flush_to_zero(old + share * (value - old))
        return changes

    def swap_in(self, weights: Sequence[Variable]) -> None:
        """Put the averages in the weights' place, and set the trained values aside."""
        for weight in weights:
            average = self._averages.get(weight)
            if average and average.mass.numpy() and not self._holds_mean(weight):
                average.trained.assign(weight.storage)
                weight.assign(self._allowed_mean(weight))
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
        backend = weight.backend
        with backend.scope():
            same = backend.asarray(weight.storage) == self._allowed_mean(weight)
            return bool(backend.xp.all(same))

    def _allowed_mean(self, weight: Variable) -> Array:
        """A mean of allowed values need not be allowed: that of unit vectors is too short."""
        with weight.backend.scope():
            return constrained(weight, weight.backend.asarray(self.mean_of(weight).storage))
