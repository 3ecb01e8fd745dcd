"""The base of optimizers: it owns the Variables, so that a subclass is only its equations."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from xpnet.arguments import number
from xpnet.backends import Array, Backend
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.interrupts import uninterrupted
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable

TINY = 2.0**-120
"""Decaying state is zeroed below this. It would otherwise stay subnormal, which is slow."""


class Optimizer(recording.Watched):
    """Subclasses name their state in `slots`, and define one weight's `update`.

    `weight_decay` is decoupled: each step first multiplies a weight by
    `1 - learning_rate * weight_decay`.
    """

    def __init__(self, learning_rate: float, *, weight_decay: float | None = None) -> None:
        self.weight_decay = number(weight_decay or 0.0, "weight_decay")
        self._rate = Variable(0.0, trainable=False, name="learning_rate")
        self._iterations = _counter("iterations")
        self._state: dict[Variable, dict[str, Variable]] = {}
        # Weights that join later, when they are unfrozen, count their steps from then.
        self._clocks: dict[Variable, Variable] = {}
        self.learning_rate = learning_rate

    def __setattr__(self, name: str, value: Any) -> None:
        close = name == "lr" or difflib.get_close_matches(name, ["learning_rate"], cutoff=0.9)
        if close and name != "learning_rate":
            raise AttributeError(f"An optimizer has no {name!r}. Assign to learning_rate.")
        super().__setattr__(name, value)

    @property
    def learning_rate(self) -> float:
        """The step size. The next step obeys a new one, with nothing compiled again."""
        return self._rate_as_given

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._rate_as_given = number(rate, "learning_rate", below=1e38)
        self._rate.assign(self._rate_as_given)

    @property
    def iterations(self) -> int:
        """How many steps have been taken."""
        return int(self._iterations.numpy())

    @property
    def variables(self) -> list[Variable]:
        """All of the optimizer's state."""
        slots = [slot for state in self._state.values() for slot in state.values()]
        return [self._iterations, self._rate, *dict.fromkeys(self._clocks.values()), *slots]

    def slots(self) -> Sequence[str]:
        """Name the arrays kept beside each weight. They start as zeros."""
        return ()

    def factors(self, rate: Array, step: Array) -> Any:
        """Compute, once a step, the scalars that `update` needs. `step` counts from 1."""
        return rate

    def update(
        self, weight: Array, gradient: Array, state: Sequence[Array], factors: Any
    ) -> tuple[Array, Sequence[Array]]:
        """Return the new weight and its new state, in the order of `slots`."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `update`.")

    def build(self, weights: Sequence[Variable]) -> None:
        """Make the state that these weights lack, on their backend."""
        with recording.recording(None):
            clock = _counter("step")
            for weight in weights:
                self._clocks.setdefault(weight, clock)
                state = self._state.setdefault(weight, {})
                for slot in self.slots():
                    if slot not in state:
                        zeros = np.zeros(weight.shape, weight.dtype)
                        state[slot] = Variable(zeros, trainable=False, name=f"{weight.name}/{slot}")
            self.move(weights[0].backend)

    def move(self, backend: Backend) -> None:
        """Move the state to another backend."""
        for variable in self.variables:
            variable.move(backend)

    def apply_gradients(self, gradients_and_weights: Iterable[tuple[Array, Variable]]) -> None:
        """Take one step, eagerly or inside `xpnet.jit`."""
        pairs = list(gradients_and_weights)
        weights = _checked_weights(pairs)
        self.build(weights)
        backend, eager = weights[0].backend, recording.current() is None
        with backend.scope():
            if eager:
                pairs = [(backend.asarray(g, weight.dtype), weight) for g, weight in pairs]
            changes = self._changes(pairs)
            with uninterrupted(eager):
                for variable, value in changes.items():
                    variable.assign(value)

    def apply(self, gradients: Sequence[Array], weights: Sequence[Variable]) -> None:
        """Take one step, given gradients and weights as two lists."""
        self.apply_gradients(zip(gradients, weights, strict=True))

    def _changes(self, pairs: Sequence[tuple[Array, Variable]]) -> dict[Variable, Array]:
        rate = self._rate.value
        xp = array_namespace(rate)
        clocks = dict.fromkeys(self._clocks[weight] for _, weight in pairs)
        changes = {counter: counter.value + 1 for counter in (self._iterations, *clocks)}
        factors = {c: self.factors(rate, xp.astype(changes[c], xp.float32)) for c in clocks}
        shrink = rate * self.weight_decay
        for gradient, weight in pairs:
            slots, value = [self._state[weight][slot] for slot in self.slots()], weight.value
            if self.weight_decay:
                value = value - shrink * value
            old = [slot.value for slot in slots]
            changes[weight], new = self.update(value, gradient, old, factors[self._clocks[weight]])
            changes.update(zip(slots, new, strict=True))
        return changes


def flushed(state: Array, size: Array) -> Array:
    """Return `state` with zeros where its `size` is below `TINY`."""
    xp = array_namespace(state)
    return xp.where(size < TINY, xp.zeros_like(state), state)


def _counter(name: str) -> Variable:
    return Variable(0, dtype="int32", trainable=False, name=name)


def _checked_weights(pairs: Sequence[tuple[Array, Variable]]) -> list[Variable]:
    weights = [weight for _, weight in pairs]
    if not weights or not all(isinstance(weight, Variable) for weight in weights):
        raise ValueError(
            "apply_gradients takes (gradient, Variable) pairs, such as "
            "zip(gradients, model.trainable_weights). A model has no weights until it is built."
        )
    if len(set(weights)) < len(weights):
        raise ValueError("A weight appears twice. Add its gradients, and pass it once.")
    for gradient, weight in pairs:
        if (shape := tuple(getattr(gradient, "shape", ()))) != weight.shape:
            raise ShapeError(f"{weight!r} cannot take a gradient of shape {shape}.")
    return weights
