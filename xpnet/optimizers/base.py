"""The base of optimizers: it owns the Variables, so that a subclass is only its equations."""

import contextlib
import difflib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypedDict

from xpnet._base.arguments import flag, integer, number, positive
from xpnet._base.interrupts import uninterrupted
from xpnet._base.porting import Absent
from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array, Backend
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable
from xpnet.optimizers.accumulation import Accumulator
from xpnet.optimizers.averaging import Averages
from xpnet.optimizers.clipping import LEAST_NORM, clip_by_global_norm
from xpnet.optimizers.state import Changes, Pairs, beside, number_in, restored, scalar
from xpnet.schedules import FiniteSchedule, Schedule, check_schedule, value_at
from xpnet.storage.checked import Check, Checked, fraction, optional, size

Rate = float | Schedule


class GradientOptions(TypedDict, total=False):
    """The arguments that every optimizer takes, apart from `weight_decay`."""

    global_clipnorm: float | None
    clipvalue: float | None
    gradient_accumulation_steps: int | None
    use_ema: bool
    ema_momentum: float


class Options(GradientOptions, total=False):
    """The arguments that every optimizer takes."""

    weight_decay: float | None


class Optimizer(Checked):
    """Subclasses name their state in `slots`, and define one weight's `update`.

    Gradients are averaged over `gradient_accumulation_steps` batches, then limited to `clipvalue`
    in each element and to `global_clipnorm` all together. `weight_decay` is decoupled: each update
    first multiplies a weight by `1 - learning_rate * weight_decay`. `use_ema` keeps moving
    averages of the weights, which a model holds whenever it is not training.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "weight_decay": lambda value, what: 0.0 if value is None else size(value, what),
        "global_clipnorm": optional(functools.partial(number, low=LEAST_NORM, below=1e38)),
        "clipvalue": optional(functools.partial(number, low=1e-30, below=1e38)),
        "gradient_accumulation_steps": optional(integer),
        "use_ema": flag,
        "ema_momentum": fraction,
    }
    lr = Absent()

    def __init__(
        self,
        learning_rate: Rate,
        *,
        weight_decay: float | None = None,
        global_clipnorm: float | None = None,
        clipvalue: float | None = None,
        gradient_accumulation_steps: int | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        clipnorm: None = None,
    ) -> None:
        if clipnorm is not None:
            raise _per_tensor(clipnorm)
        self.weight_decay = weight_decay
        self.global_clipnorm, self.clipvalue = global_clipnorm, clipvalue
        self.gradient_accumulation_steps = gradient_accumulation_steps
        self.use_ema, self.ema_momentum = use_ema, ema_momentum
        self._rate = scalar("learning_rate", "float32")  # With a schedule, a factor on it.
        self._iterations = scalar("iterations")
        self._state: dict[Variable, dict[str, Variable]] = {}
        # Each weight counts its own updates. Those that were never trained apart share a clock.
        self._clocks: dict[Variable, Variable] = {}
        self._accumulator, self._averages = Accumulator(), Averages()
        self.learning_rate = learning_rate

    def __setattr__(self, name: str, value: Any) -> None:
        close = name == "lr" or difflib.get_close_matches(name, ["learning_rate"], cutoff=0.9)
        if close and name != "learning_rate":
            raise AttributeError(f"An optimizer has no {name!r}. Assign to learning_rate.")
        if name == "clipnorm":
            raise _per_tensor(value)
        super().__setattr__(name, value)

    @property
    def learning_rate(self) -> float:
        """The rate of the next update. A number or a schedule assigned to it replaces either."""
        if self._schedule is None:
            return self._rate_as_given
        return self._rate_as_given * max(value_at(self._schedule, self.iterations), 0.0)

    @learning_rate.setter
    def learning_rate(self, rate: Rate) -> None:
        if callable(rate):
            check_schedule(rate)
        self._set_rate(1.0 if callable(rate) else rate)
        self._schedule = rate if callable(rate) else None

    @property
    def schedule(self) -> Schedule | None:
        """The schedule that was given as `learning_rate`, if any."""
        return self._schedule

    def scale_learning_rate(self, factor: float) -> None:
        """Multiply the rate from now on. A schedule keeps its shape, and nothing is compiled."""
        self._set_rate(self._rate_as_given * positive(factor, "factor"))

    def plan(self, epochs: range, batches: int, begun_at: int | None = None) -> None:
        """Stretch a schedule of no given length over a `fit` of these epochs, counted from 0.

        A fit that resumes gives `begun_at`, the `iterations` at which it first began.
        """
        if epochs and isinstance(self._schedule, FiniteSchedule):
            updates = -(-batches // (self.gradient_accumulation_steps or 1))
            first = self.iterations if begun_at is None else begun_at
            self._schedule.span(first - epochs.start * updates, epochs.stop * updates)

    def _set_rate(self, rate: float) -> None:
        self._rate_as_given = size(rate, "learning_rate")
        self._rate.assign(self._rate_as_given)

    @property
    def iterations(self) -> int:
        """How many updates have been made. Batches that only accumulate do not count."""
        return int(self._iterations.numpy())

    @property
    def pending(self) -> int:
        """How many batches have accumulated since the last update."""
        return int(self._accumulator.batches.numpy()) if self._accumulator.sums else 0

    @property
    def variables(self) -> list[Variable]:
        """All of the optimizer's state."""
        slots = [slot for state in self._state.values() for slot in state.values()]
        extras = [*self._accumulator.variables, *self._averages.variables]
        clocks = dict.fromkeys(self._clocks.values())
        return [self._iterations, self._rate, *clocks, *slots, *extras]

    def get_state(self, weights: Sequence[Variable]) -> dict[str, Any]:
        """Return the state for these weights as dicts and lists of numbers and Variables."""
        clocks = list(dict.fromkeys(self._clocks[w] for w in weights if w in self._clocks))
        return {
            "rate": self._rate_as_given,
            "scheduled": self._schedule is not None,
            "span": self._schedule._span if isinstance(self._schedule, FiniteSchedule) else None,
            "iterations": self.iterations,
            "clocks": [number_in(clock) for clock in clocks],
            "weights": [
                {
                    "clock": clocks.index(self._clocks[weight]),
                    "slots": dict(self._state[weight]),
                    "average": self._averages.get_state(weight),
                }
                if weight in self._state
                else None
                for weight in weights
            ],
            "accumulated": self._accumulator.get_state(weights),
        }

    def set_state(self, state: dict[str, Any], weights: Sequence[Variable]) -> None:
        """Replace all state with that from `get_state`, taking over the NumPy arrays in it."""
        if state["scheduled"] and self._schedule is None:
            raise ValueError("The state is of an optimizer with a schedule, and this has none.")
        pairs = [(w, entry) for w, entry in zip(weights, state["weights"], strict=True) if entry]
        clocks = [scalar("step") for _ in state["clocks"]]
        for clock, count in zip(clocks, state["clocks"], strict=True):
            clock.assign(integer(count, "A count of updates", 0))
        slots = {w: {k: restored(a, w, k) for k, a in e["slots"].items()} for w, e in pairs}
        accumulator, averages = Accumulator(), Averages()
        accumulator.set_state(state["accumulated"], weights)
        for weight, entry in pairs:
            if entry["average"]:
                averages.set_state(entry["average"], weight)
        self._clocks = {weight: clocks[entry["clock"]] for weight, entry in pairs}
        self._state, self._accumulator, self._averages = slots, accumulator, averages
        self._iterations.assign(integer(state["iterations"], "iterations", 0))
        self._set_rate(state["rate"])
        if not state["scheduled"]:
            self._schedule = None
        elif state["span"] and isinstance(self._schedule, FiniteSchedule):
            first, count = map(int, state["span"])
            self._schedule._span = first, count
        if weights:
            self.move(weights[0].backend)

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
            self._assign_clocks(weights)
            for weight in weights:
                state = self._state.setdefault(weight, {})
                state |= {slot: beside(weight, slot) for slot in self.slots() if slot not in state}
            if (self.gradient_accumulation_steps or 1) > 1:
                self._accumulator.build(weights)
            if self.use_ema:
                self._averages.build(weights)
            self.move(weights[0].backend)

    def _assign_clocks(self, weights: Sequence[Variable]) -> None:
        """Give `weights` clocks that no other weight has."""
        chosen = set(weights)
        shared = {None, *(clock for weight, clock in self._clocks.items() if weight not in chosen)}
        leaving = {w: old for w in weights if (old := self._clocks.get(w)) in shared}
        clocks = {old: scalar("step") for old in leaving.values()}
        for old, clock in clocks.items():
            if old is not None:
                clock.assign(old.numpy())
        if leaving:  # A new dict, so that steps compiled with the old clocks are traced again.
            self._clocks = self._clocks | {w: clocks[old] for w, old in leaving.items()}

    def move(self, backend: Backend) -> None:
        """Move the state to another backend."""
        for variable in self.variables:
            variable.move(backend)

    @entry_point
    def apply_gradients(
        self, gradients_and_weights: Iterable[tuple[Array, Variable]], *, rows: int = 1
    ) -> None:
        """Take one step, eagerly or inside `xpnet.jit`.

        `rows` is the size of the batch, by which accumulation weights its gradients.
        """
        pairs, rows = list(gradients_and_weights), integer(rows, "rows")
        weights = _checked_weights(pairs)
        self.build(weights)
        backend = weights[0].backend
        with backend.scope():
            if recording.current() is None:
                pairs = [(backend.asarray(g, weight.dtype), weight) for g, weight in pairs]
            limit = self.gradient_accumulation_steps or 1
            _assign(self._accumulated(pairs, rows, limit) if limit > 1 else self._changes(pairs))

    def apply(
        self, gradients: Sequence[Array], weights: Sequence[Variable], *, rows: int = 1
    ) -> None:
        """Take one step, given gradients and weights as two lists."""
        self.apply_gradients(zip(gradients, weights, strict=True), rows=rows)

    def flush(self, weights: Sequence[Variable]) -> None:
        """Update `weights` now with the batches that are pending, as `fit` does after an epoch."""
        if not self.pending:
            return
        with self._rate.backend.scope():
            means, changes = self._accumulator.drain(weights)
            if means:
                self.build([weight for _, weight in means])
                changes |= self._changes(means)
            _assign(changes)

    @contextlib.contextmanager
    def training(self, model: Any) -> Iterator[None]:
        """With `use_ema`, give `model` its trained weights in the block, and the averages after."""
        if isinstance(self._schedule, FiniteSchedule):
            self._schedule.warn_if_spent(self.iterations)
        if self._averages:
            with uninterrupted():
                if self.use_ema:
                    self._averages.swap_out(model.trainable_weights)
                else:
                    self._averages.forget()
        try:
            yield
        finally:
            if self.use_ema:
                with uninterrupted():
                    self._averages.swap_in(model.trainable_weights)

    def _accumulated(self, pairs: Pairs, rows: int, limit: int) -> Changes:
        means, due, changes = self._accumulator.add(pairs, rows, limit)
        xp = array_namespace(due)
        return changes | {v: xp.where(due, new, v.value) for v, new in self._changes(means).items()}

    def _changes(self, pairs: Pairs) -> Changes:
        rate, weights = self._scheduled_rate(), [weight for _, weight in pairs]
        xp = array_namespace(rate)
        clocks = dict.fromkeys(self._clocks[weight] for weight in weights)
        changes = {counter: counter.value + 1 for counter in (self._iterations, *clocks)}
        factors = {c: self.factors(rate, xp.astype(changes[c], xp.float32)) for c in clocks}
        shrink = rate * self.weight_decay
        for gradient, weight in zip(self._clipped([g for g, _ in pairs]), weights, strict=True):
            slots, value = [self._state[weight][slot] for slot in self.slots()], weight.value
            if self.weight_decay:
                value = value - shrink * value
            old = [slot.value for slot in slots]
            changes[weight], new = self.update(value, gradient, old, factors[self._clocks[weight]])
            changes.update(zip(slots, new, strict=True))
        if self.use_ema:
            changes |= self._averages.add({w: changes[w] for w in weights}, self.ema_momentum)
        return changes

    def _scheduled_rate(self) -> Array:
        rate = self._rate.value
        if self._schedule is None:
            return rate
        xp = array_namespace(rate)
        scheduled = rate * self._schedule(xp.astype(self._iterations.value, xp.float32))
        # A line that runs on past zero would otherwise climb the loss.
        return xp.maximum(xp.astype(scheduled, xp.float32), xp.zeros_like(rate))

    def _clipped(self, gradients: list[Array]) -> list[Array]:
        if (limit := self.clipvalue) is not None:
            gradients = [array_namespace(g).clip(g, -limit, limit) for g in gradients]
        if self.global_clipnorm is not None:
            gradients = clip_by_global_norm(gradients, self.global_clipnorm)
        return gradients


def _assign(changes: Changes) -> None:
    with uninterrupted(recording.current() is None):
        for variable, value in changes.items():
            variable.assign(value)


def _per_tensor(limit: Any) -> ValueError:
    return ValueError(
        "clipnorm would clip each tensor apart, which changes the gradient's direction. "
        f"Use global_clipnorm={limit!r}, which scales all of them by one factor."
    )


def _checked_weights(pairs: Pairs) -> list[Variable]:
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
