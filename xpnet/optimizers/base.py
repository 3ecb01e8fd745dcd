"""The base of optimizers: it owns the Variables, so that a subclass is only its equations."""

import contextlib
import difflib
import functools
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypedDict

from xpnet._base.arguments import also_named, flag, integer, label, number, positive, snake_case
from xpnet._base.interrupts import uninterrupted
from xpnet._base.porting import Absent, instead_of
from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array, Backend
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.symbolic import rows_in
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable
from xpnet.optimizers.averaging import Averages, TrainedModels, mean_age
from xpnet.optimizers.gradients import LEAST_NORM, Accumulator, clip_by_global_norm
from xpnet.optimizers.state import (
    Changes,
    Pairs,
    constrained,
    new_slot,
    number_in,
    restored_slot,
    scalar,
)
from xpnet.schedules import FiniteSchedule, Schedule, Span, check_schedule, value_at
from xpnet.storage.checked import Check, Checked, fraction, optional, size
from xpnet.storage.configs import Configurable

Rate = float | Schedule


class GradientOptions(TypedDict, total=False):
    """The arguments that every optimizer takes, apart from `weight_decay`."""

    name: str | None
    clipnorm: float | None
    global_clipnorm: float | None
    clipvalue: float | None
    gradient_accumulation_steps: int | None
    use_ema: bool
    ema_momentum: float
    ema_overwrite_frequency: int | None


class Options(GradientOptions, total=False):
    """The arguments that every optimizer takes."""

    weight_decay: float | None


class HasWeights(Protocol):
    """What `Optimizer.training` needs of a model."""

    @property
    def trainable_weights(self) -> Sequence[Variable]:
        """The Variables that training updates."""


class Optimizer(Checked, Configurable):
    """The base of optimizers. Subclasses name their state in `slots`, and define `update`.

    Gradients are first accumulated, then clipped by value, then clipped by norm. After the update,
    a weight passes through its constraint. Each setting is also an attribute, and an assignment is
    checked like the argument.

    Args:
        learning_rate: A number of at least 0, or a schedule: a function of the number of updates.
        weight_decay: Each update first multiplies a weight by `1 - learning_rate * weight_decay`.
            It stays out of the loss and the gradient.
        global_clipnorm: Scales all gradients by one factor, so that their joint norm is at most
            this.
        clipvalue: Limits each element of the gradients to this size.
        gradient_accumulation_steps: Updates once in this many batches, with their mean gradient.
        use_ema: Whether to keep moving averages of the weights, which a model holds whenever it is
            not training. BatchNormalization's statistics are averaged to match.
        ema_momentum: How much of those averages each update keeps, from 0 to below 1.
        ema_overwrite_frequency: Once in this many updates, training goes on from the averages.
        clipnorm: Scales each weight's gradient apart, so that its norm is at most this.
        name: Any label. By default it is made from the class's name.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "weight_decay": lambda value, what: 0.0 if value is None else size(value, what),
        "global_clipnorm": optional(functools.partial(number, low=LEAST_NORM, below=1e38)),
        "clipnorm": optional(functools.partial(number, low=LEAST_NORM, below=1e38)),
        "clipvalue": optional(functools.partial(number, low=1e-30, below=1e38)),
        "gradient_accumulation_steps": optional(integer),
        "use_ema": flag,
        "ema_momentum": fraction,
        "ema_overwrite_frequency": optional(integer),
        "name": label,
    }
    name = "optimizer"
    clipnorm: float | None = None
    ema_overwrite_frequency: int | None = None
    __undecayed_weights: frozenset[Variable] = frozenset()
    __undecayed_names: tuple[str, ...] = ()
    lr, update_step = Absent(), Absent()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "update_step" in vars(cls) and "update" not in vars(cls):
            raise TypeError(
                f"{cls.__name__}.update_step would never be called. {instead_of('update_step')}"
            )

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
        ema_overwrite_frequency: int | None = None,
        clipnorm: float | None = None,
        name: str | None = None,
    ) -> None:
        self.name = snake_case(type(self).__name__) if name is None else name
        self.clipnorm, self.ema_overwrite_frequency = clipnorm, ema_overwrite_frequency
        self.weight_decay = weight_decay
        self.global_clipnorm, self.clipvalue = global_clipnorm, clipvalue
        self.gradient_accumulation_steps = gradient_accumulation_steps
        self.use_ema, self.ema_momentum = use_ema, ema_momentum
        self.__rate = scalar("learning_rate", "float32")  # With a schedule, a factor on it.
        self.__iterations = scalar("iterations")
        self.__skipped = scalar("skipped")  # The updates of the epochs before `initial_epoch`.
        self.__slots: dict[Variable, dict[str, Variable]] = {}
        # Each weight counts its own updates. Those that were never trained apart share a counter.
        self.__counters: dict[Variable, Variable] = {}
        self.__accumulator, self.__averages = Accumulator(), Averages()
        self.__models = TrainedModels()
        self.learning_rate = learning_rate

    def __setattr__(self, name: str, value: Any) -> None:
        close = name == "lr" or difflib.get_close_matches(name, ["learning_rate"], cutoff=0.9)
        if close and name != "learning_rate":
            raise AttributeError(f"An optimizer has no {name!r}. Assign to learning_rate.")
        super().__setattr__(name, value)

    @property
    def learning_rate(self) -> Any:
        """The rate of the next update: a float, or in a traced function an array without axes.

        A number or a schedule that is assigned to it replaces either.
        """
        if recording.current() is not None:
            return self.__scheduled_rate()
        if self.__schedule is None:
            return self.__rate_as_given
        return self.__rate_as_given * max(value_at(self.__schedule, self.__step), 0.0)

    @learning_rate.setter
    def learning_rate(self, rate: Rate) -> None:
        if callable(rate):
            check_schedule(rate)
        self.__set_rate(1.0 if callable(rate) else rate)
        self.__schedule = rate if callable(rate) else None

    @property
    def schedule(self) -> Schedule | None:
        """The schedule that was given as `learning_rate`, if any."""
        return self.__schedule

    def scale_learning_rate(self, factor: float) -> None:
        """Multiply the rate from now on. A schedule keeps its shape, and nothing is compiled.

        Args:
            factor: A number above 0.
        """
        self.__set_rate(self.__rate_as_given * positive(factor, "factor"))

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Spare some weights the decay, in place of any that were named before.

        Args:
            var_list: The weights themselves.
            var_names: Regular expressions, such as "bias", to search for in each weight's name
                after its layer's.
        """
        weights = frozenset(var_list or ())
        names = (var_names,) if isinstance(var_names, str) else tuple(var_names or ())
        if not all(isinstance(weight, Variable) for weight in weights):
            raise TypeError('var_list takes weights. For names, write var_names=["bias"].')
        self.__undecayed_names = tuple(re.compile(name).pattern for name in names)
        self.__undecayed_weights = weights

    def __decays(self, weight: Variable) -> bool:
        name = weight.name.rpartition("/")[2]
        named = any(re.search(pattern, name) for pattern in self.__undecayed_names)
        return not named and weight not in self.__undecayed_weights

    def get_config(self) -> dict[str, Any]:
        """Return the settings as they are now, from which `from_config` makes a fresh optimizer."""
        config = super().get_config()
        if any(p.kind is p.VAR_KEYWORD for p in inspect.signature(type(self)).parameters.values()):
            config |= {name: getattr(self, name) for name in Optimizer.checks}
        if "learning_rate" in config:
            config["learning_rate"] = self.__schedule or self.__rate_as_given
        return config

    def plan(self, epochs: range, batches: int, begun_at: int | None = None) -> None:
        """Place the schedule for a `fit`.

        One of no given length is stretched over the epochs. If no update has been made yet, any
        schedule joins its curve where the epochs before the first would have left it.

        Args:
            epochs: The epochs to run, counted from 0.
            batches: The number of batches in an epoch.
            begun_at: For a fit that resumes, the `iterations` at which it first began.
        """
        if not epochs:
            return
        updates = -(-batches // (self.gradient_accumulation_steps or 1))
        if self.__schedule is not None and not self.iterations:
            self.__skipped.assign(epochs.start * updates)
        if isinstance(self.__schedule, FiniteSchedule):
            first = number_in(self.__skipped) + (self.iterations if begun_at is None else begun_at)
            self.__schedule.span(first - epochs.start * updates, epochs.stop * updates)

    def __set_rate(self, rate: float) -> None:
        self.__rate_as_given = size(rate, "learning_rate")
        self.__rate.assign(self.__rate_as_given)

    @property
    def iterations(self) -> Any:
        """How many updates have been made: an int, or in a traced function an array without axes.

        Batches that only accumulate do not count.
        """
        if recording.current() is not None:
            return self.__iterations.value
        return int(self.__iterations.numpy())

    @property
    def __step(self) -> int:
        """Where the schedule is on its curve."""
        return int(self.iterations + self.__skipped.numpy())

    @property
    def pending(self) -> int:
        """How many batches have accumulated since the last update."""
        return int(self.__accumulator.batches.numpy()) if self.__accumulator.sums else 0

    @property
    def built(self) -> bool:
        """Whether it has state for any weight."""
        return bool(self.__slots)

    @property
    def variables(self) -> list[Variable]:
        """All of the optimizer's state."""
        slots = [slot for state in self.__slots.values() for slot in state.values()]
        extras = [*self.__accumulator.variables, *self.__averages.variables]
        counters = dict.fromkeys(self.__counters.values())
        return [self.__iterations, self.__skipped, self.__rate, *counters, *slots, *extras]

    def get_state(self, weights: Sequence[Variable]) -> dict[str, Any]:
        """Return the state as dicts and lists of numbers and Variables, which are not copied.

        Args:
            weights: The weights whose state to include. The list under `"weights"` has an entry for
                each, which is `None` if the optimizer has no state for it.
        """
        counters = list(dict.fromkeys(self.__counters[w] for w in weights if w in self.__counters))
        clocks: dict[Variable | None, int] = {counter: i for i, counter in enumerate(counters)}
        span = (
            self.__schedule.__xpnet_span__ if isinstance(self.__schedule, FiniteSchedule) else None
        )
        undecayed = self.__undecayed_weights
        return {
            "rate": self.__rate_as_given,
            "scheduled": self.__schedule is not None,
            "span": span and tuple(span),
            "iterations": self.iterations,
            "skipped": number_in(self.__skipped),
            "clocks": [number_in(counter) for counter in counters],
            "weights": [
                {
                    "clock": clocks.get(self.__counters.get(weight)),  # A statistic has none.
                    "slots": dict(self.__slots.get(weight, {})),
                    "average": self.__averages.get_state(weight),
                    "undecayed": weight in undecayed,
                }
                if weight in self.__slots or weight in self.__averages or weight in undecayed
                else None
                for weight in weights
            ],
            "undecayed_names": list(self.__undecayed_names),
            "accumulated": self.__accumulator.get_state(weights),
        }

    def set_state(self, state: dict[str, Any], weights: Sequence[Variable]) -> None:
        """Replace all of the optimizer's state.

        Args:
            state: What `get_state` returned, with a NumPy array in place of each Variable. The
                optimizer may keep those arrays, and write to them.
            weights: The weights that it is for, in the order that `get_state` was given.
        """
        if state["scheduled"] and self.__schedule is None:
            raise ValueError("The state is of an optimizer with a schedule, and this has none.")
        pairs = [(w, entry) for w, entry in zip(weights, state["weights"], strict=True) if entry]
        counters = [scalar("step") for _ in state["clocks"]]
        for counter, count in zip(counters, state["clocks"], strict=True):
            counter.assign(integer(count, "A count of updates", 0))
        trained = [(weight, entry) for weight, entry in pairs if entry["clock"] is not None]
        slots = {w: {k: restored_slot(a, w, k) for k, a in e["slots"].items()} for w, e in trained}
        accumulator, averages = Accumulator(), Averages()
        accumulator.set_state(state["accumulated"], weights)
        for weight, entry in pairs:
            if entry["average"]:
                averages.set_state(entry["average"], weight)
        self.__counters = {weight: counters[entry["clock"]] for weight, entry in trained}
        self.__slots, self.__accumulator, self.__averages = slots, accumulator, averages
        if "undecayed_names" in state:  # Older files lack it.
            undecayed = [weight for weight, entry in pairs if entry["undecayed"]]
            self.exclude_from_weight_decay(undecayed, state["undecayed_names"])
        self.__iterations.assign(integer(state["iterations"], "iterations", 0))
        skipped = state.get("skipped", 0) if self.iterations else 0  # Older files lack it.
        self.__skipped.assign(integer(skipped, "skipped", 0))
        self.__set_rate(state["rate"])
        if not state["scheduled"]:
            self.__schedule = None
        elif state["span"] and isinstance(self.__schedule, FiniteSchedule):
            self.__schedule.__xpnet_span__ = Span(*map(int, state["span"]))
        if weights:
            self.move(weights[0].backend)

    def slots(self) -> Sequence[str]:
        """Name the arrays kept beside each weight. They start as zeros."""
        return ()

    def factors(self, rate: Array, step: Array) -> Any:
        """Compute, once a step, the scalars that `update` needs.

        Args:
            rate: The learning rate, as a float32 array without axes.
            step: The number of this update, counted from 1, as such an array.

        Returns:
            The last argument of `update`. By default it is `rate`.
        """
        return rate

    def update(
        self, weight: Array, gradient: Array, state: Sequence[Array], factors: Any
    ) -> tuple[Array, Sequence[Array]]:
        """Return the new weight and its new state, in the order of `slots`.

        Args:
            weight: The weight's value, after any weight decay.
            gradient: Its gradient, after any accumulation and clipping.
            state: One array for each of `slots`, shaped like the weight.
            factors: What the method `factors` returned.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method `update`.")

    @also_named(weights="variables")
    def build(self, variables: Iterable[Variable]) -> None:
        """Make the state that these weights lack, on their backend. An update does that too.

        Args:
            variables: The Variables that are going to be updated.
        """
        if not (weights := list(variables)):
            return
        statistics = self.__statistics(weights) if self.use_ema else {}
        with recording.recording(None):
            self.__assign_counters(weights)
            for weight in weights:
                state = self.__slots.setdefault(weight, {})
                state |= {
                    slot: new_slot(weight, slot) for slot in self.slots() if slot not in state
                }
            if (self.gradient_accumulation_steps or 1) > 1:
                self.__accumulator.build(weights)
            if self.use_ema:
                self.__averages.build([*weights, *statistics])
            self.move(weights[0].backend)

    def __statistics(self, weights: Sequence[Variable]) -> dict[Variable, float]:
        """Return the statistics to average with these weights, and each one's age in updates."""
        batches, step = self.gradient_accumulation_steps or 1, recording.current()
        updated = {*self.__averages, *(step.values if step else ())}
        return {
            statistic: age / batches
            for statistic, age in self.__models.statistics(weights, updated).items()
            if age / batches < mean_age(self.ema_momentum)  # Otherwise it is old enough as it is.
            and statistic not in self.__slots  # That is a weight which has been frozen.
        }

    def __assign_counters(self, weights: Sequence[Variable]) -> None:
        """Give `weights` counters that no other weight has."""
        chosen = set(weights)
        shared = {
            None,
            *(counter for weight, counter in self.__counters.items() if weight not in chosen),
        }
        leaving = {w: old for w in weights if (old := self.__counters.get(w)) in shared}
        counters = {old: scalar("step") for old in leaving.values()}
        for old, counter in counters.items():
            if old is not None:
                counter.assign(old.numpy())
        if leaving:  # A new dict, so that steps compiled with the old counters are traced again.
            self.__counters = self.__counters | {w: counters[old] for w, old in leaving.items()}

    def move(self, backend: Backend) -> None:
        """Move the state to another backend.

        Args:
            backend: The backend that the weights are on.
        """
        for variable in self.variables:
            variable.move(backend)

    @entry_point
    @also_named(gradients_and_weights="grads_and_vars")
    def apply_gradients(
        self, grads_and_vars: Iterable[tuple[Array, Variable]], *, rows: int = 1
    ) -> None:
        """Take one step, eagerly or inside `xpnet.jit`.

        Args:
            grads_and_vars: Pairs of a gradient and the Variable that it is for.
            rows: The size of the batch, by which accumulation weights its gradients.

        Examples:
            >>> weight = xpnet.Variable([1.0, 2.0])
            >>> xpnet.optimizers.SGD(0.5).apply_gradients([(np.array([1.0, -1.0]), weight)])
            >>> weight.numpy().tolist()
            [0.5, 2.5]
        """
        pairs, rows = list(grads_and_vars), rows if rows_in(rows) else integer(rows, "rows")
        weights = _checked_weights(pairs)
        self.build(weights)
        backend = weights[0].backend
        if state := recording.current():
            state.optimizers.append(self)
        with backend.scope():
            if recording.current() is None:
                pairs = [(backend.asarray(g, weight.dtype), weight) for g, weight in pairs]
            limit = self.gradient_accumulation_steps or 1
            _assign(self.__accumulate(pairs, rows, limit) if limit > 1 else self.__changes(pairs))

    @also_named(gradients="grads", weights="trainable_variables")
    def apply(
        self,
        grads: Sequence[Array],
        trainable_variables: Sequence[Variable] | None = None,
        *,
        rows: int = 1,
    ) -> None:
        """Take one step, given gradients and weights as two lists.

        Args:
            grads: One array for each weight, of its shape.
            trainable_variables: The Variables to update. By default, all that `build` was given.
            rows: The size of the batch, by which accumulation weights its gradients.
        """
        weights = list(self.__slots if trainable_variables is None else trainable_variables)
        if len(grads := list(grads)) != len(weights):
            raise ValueError(
                f"There are {len(grads)} gradients for {len(weights)} weights. Pass the weights "
                "that the gradients were taken by, as in apply(gradients, model.trainable_weights)."
            )
        self.apply_gradients(zip(grads, weights, strict=True), rows=rows)

    def flush(self, weights: Sequence[Variable]) -> None:
        """Make an update now from the `pending` batches, as `fit` does after an epoch.

        Args:
            weights: The Variables to update. What has accumulated for any others is dropped.
        """
        if not self.pending:
            return
        with self.__rate.backend.scope():
            means, changes = self.__accumulator.drain(weights)
            if means:
                self.build([weight for _, weight in means])
                changes |= self.__changes(means)
            _assign(changes)

    @contextlib.contextmanager
    def training(self, model: HasWeights) -> Iterator[None]:
        """Return a context manager to put around a training loop of your own.

        With `use_ema`, the model has its trained weights in the block, and their averages after,
        with statistics to match.

        Args:
            model: The model being trained, or anything else with `trainable_weights`.
        """
        if isinstance(self.__schedule, FiniteSchedule):
            self.__schedule.warn_if_spent(self.__step)
        self.__models.add(model)
        if self.__averages:
            with uninterrupted():
                if self.use_ema:
                    self.__averages.swap_out(self.__averaged(model))
                else:
                    self.__averages.forget()
        try:
            yield
        finally:
            if self.use_ema:
                with uninterrupted():
                    self.__averages.swap_in(self.__averaged(model))

    def finalize_variable_values(self, var_list: Iterable[Variable]) -> None:
        """With `use_ema`, give weights their averages, as the end of a `training` block does.

        Args:
            var_list: The weights. Any that this optimizer has not updated are left alone.
        """
        if self.use_ema:
            with uninterrupted():
                self.__averages.swap_in(list(var_list))

    def __averaged(self, model: HasWeights) -> list[Variable]:
        weights = model.trainable_weights
        # Finding the statistics takes a walk over the layers, for each `train_on_batch`.
        some = any(variable not in self.__slots for variable in self.__averages)
        return [*weights, *(self.__statistics(weights) if some else ())]

    def __accumulate(self, pairs: Pairs, rows: int, limit: int) -> Changes:
        means, due, changes = self.__accumulator.add(pairs, rows, limit)
        xp = array_namespace(due)
        return changes | {
            v: xp.where(due, new, v.value) for v, new in self.__changes(means).items()
        }

    def __changes(self, pairs: Pairs) -> Changes:
        rate, weights = self.__scheduled_rate(), [weight for _, weight in pairs]
        xp = array_namespace(rate)
        counters = dict.fromkeys(self.__counters[weight] for weight in weights)
        changes = {counter: counter.value + 1 for counter in (self.__iterations, *counters)}
        factors = {c: self.factors(rate, xp.astype(changes[c], xp.float32)) for c in counters}
        shrink = rate * self.weight_decay
        for gradient, weight in zip(self.__clipped([g for g, _ in pairs]), weights, strict=True):
            slots, value = [self.__slots[weight][slot] for slot in self.slots()], weight.value
            if self.weight_decay and self.__decays(weight):
                value = value - shrink * value
            old = [slot.value for slot in slots]
            value, new = self.update(value, gradient, old, factors[self.__counters[weight]])
            changes[weight] = constrained(weight, value)
            changes.update(zip(slots, new, strict=True))
        if self.use_ema:
            changes |= self.__averages.add({w: changes[w] for w in weights}, self.ema_momentum)
            if self.ema_overwrite_frequency:
                due = changes[self.__iterations] % self.ema_overwrite_frequency == 0
                for weight in weights:
                    mean = constrained(weight, changes[self.__averages.mean_of(weight)])
                    changes[weight] = xp.where(due, mean, changes[weight])
            for statistic, lag in self.__statistics(weights).items():
                if statistic in self.__averages:
                    value = {statistic: statistic.value}
                    changes |= self.__averages.add(value, self.ema_momentum, lag)
        return changes

    def __scheduled_rate(self) -> Array:
        rate = self.__rate.value
        if self.__schedule is None:
            return rate
        xp = array_namespace(rate)
        step = self.__iterations.value + self.__skipped.value
        scheduled = rate * self.__schedule(xp.astype(step, xp.float32))
        # A line that runs on past zero would otherwise climb the loss.
        return xp.maximum(xp.astype(scheduled, xp.float32), xp.zeros_like(rate))

    def __clipped(self, gradients: list[Array]) -> list[Array]:
        if (limit := self.clipvalue) is not None:
            gradients = [array_namespace(g).clip(g, -limit, limit) for g in gradients]
        if self.clipnorm is not None:
            gradients = [clip_by_global_norm([g], self.clipnorm)[0] for g in gradients]
        if self.global_clipnorm is not None:
            gradients = clip_by_global_norm(gradients, self.global_clipnorm)
        return gradients


def _assign(changes: Changes) -> None:
    with uninterrupted(recording.current() is None):
        for variable, value in changes.items():
            variable.assign(value)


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
