"""Learning rates that follow the number of updates, computed inside the compiled step."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from xpnet._base.arguments import flag, integer, label, number, positive
from xpnet._base.tracebacks import warn
from xpnet.backends import NUMPY, Array, is_array
from xpnet.backends.cupy_arrays import on_gpu_of_arguments
from xpnet.errors import TraceError
from xpnet.graph import recording
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Spec, trace
from xpnet.storage.checked import Check, Checked, fraction, optional, share, size
from xpnet.storage.configs import Configurable, from_description, serialize

__all__ = [
    "CosineDecay",
    "CosineDecayRestarts",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LearningRateSchedule",
    "OneCycle",
    "PiecewiseConstantDecay",
    "PolynomialDecay",
    "StepDecay",
    "deserialize",
    "serialize",
]

Schedule = Callable[[Array], Array]
"""Takes the number of updates so far, as a float32 array without axes, and returns the rate."""

_NEGLIGIBLE = 1e-4  # As a share of a schedule's peak.
_count = functools.partial(integer, minimum=0)


def _whole(value: Any) -> Any:
    """Round a float down to the last step that it covers."""
    return math.floor(value) if isinstance(value, float) and math.isfinite(value) else value


def _steps(value: Any, what: str, low: int = 1) -> float:
    """Check a length. It may be a quotient, such as `epochs * rows / batch_size`."""
    steps = number(value, what, low=low)
    return int(steps) if steps.is_integer() else steps


def _periods(step: Array, length: float, whole: bool) -> Array:
    """Count how many times `length` steps have passed."""
    if not whole:
        return step / length
    # The half keeps a multiple of the length on its stair however the division rounds.
    return array_namespace(step).floor((step + (0 if length % 1 else 0.5)) / length)


def _boundaries(values: Sequence[int], what: str) -> tuple[int, ...]:
    steps = tuple(_count(_whole(value), f"Each of {what}") for value in values)
    if any(a >= b for a, b in itertools.pairwise(steps)):
        raise ValueError(f"{what} must increase, not be {list(steps)}.")
    return steps


class LearningRateSchedule(Checked, Configurable):
    """The base of schedules. Subclasses define `rate` or `__call__`. Settings are attributes."""

    checks: ClassVar[Mapping[str, Check]] = {"name": optional(label)}

    def rate(self, step: Array) -> Array:
        """Return the learning rate, as an array. It is traced, so branch with `xp.where`.

        Args:
            step: The number of updates so far, as a float32 array.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method `rate`.")

    @on_gpu_of_arguments
    def __call__(self, step: Any) -> Any:
        """Return the rate: a float for a number, and an array for an array.

        Args:
            step: The number of updates so far.
        """
        if not is_array(step) or isinstance(step, np.generic):
            return value_at(self.rate, number(step, "step"))
        xp = array_namespace(step)
        return self.rate(xp.astype(step, xp.float32))


class ExponentialDecay(LearningRateSchedule):
    """The rate is `initial_learning_rate * decay_rate ** (step / decay_steps)`.

    Args:
        initial_learning_rate: The rate of the first update.
        decay_steps: The number of updates over which the rate changes by `decay_rate`.
        decay_rate: The factor, above 0.
        staircase: Whether to round the exponent down, so that the rate changes in jumps.
        name: Any label.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "initial_learning_rate": size,
        "decay_steps": _steps,
        "decay_rate": positive,
        "staircase": flag,
    }

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        decay_rate: float,
        staircase: bool = False,
        name: str = "ExponentialDecay",
    ) -> None:
        self.name = name
        self.initial_learning_rate, self.decay_steps = initial_learning_rate, decay_steps
        self.decay_rate, self.staircase = decay_rate, staircase

    def rate(self, step: Array) -> Array:
        xp = array_namespace(step)
        periods = _periods(step, self.decay_steps, self.staircase)
        return self.initial_learning_rate * xp.exp(periods * math.log(self.decay_rate))


class StepDecay(ExponentialDecay):
    """Multiply the rate by `decay_rate` after every `decay_steps` updates.

    Args:
        initial_learning_rate: The rate of the first update.
        decay_steps: The number of updates between changes.
        decay_rate: The factor, above 0.

    Examples:
        >>> schedule = xpnet.schedules.StepDecay(0.1, decay_steps=100, decay_rate=0.5)
        >>> [round(schedule(step), 4) for step in (0, 99, 100, 200)]
        [0.1, 0.1, 0.05, 0.025]
    """

    def __init__(
        self, initial_learning_rate: float, decay_steps: int, decay_rate: float = 0.1
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, decay_rate, True, "StepDecay")


class InverseTimeDecay(LearningRateSchedule):
    """The rate is `initial_learning_rate / (1 + decay_rate * step / decay_steps)`.

    Args:
        initial_learning_rate: The rate of the first update.
        decay_steps: The number of updates over which the divisor grows by `decay_rate`.
        decay_rate: That growth, at least 0.
        staircase: Whether to round `step / decay_steps` down, so that the rate changes in jumps.
        name: Any label.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "initial_learning_rate": size,
        "decay_steps": _steps,
        "decay_rate": size,
        "staircase": flag,
    }

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        decay_rate: float,
        staircase: bool = False,
        name: str = "InverseTimeDecay",
    ) -> None:
        self.initial_learning_rate, self.decay_steps = initial_learning_rate, decay_steps
        self.decay_rate, self.staircase, self.name = decay_rate, staircase, name

    def rate(self, step: Array) -> Array:
        periods = _periods(step, self.decay_steps, self.staircase)
        return self.initial_learning_rate / (1 + self.decay_rate * periods)


class PolynomialDecay(LearningRateSchedule):
    """Go from one rate to another as `(1 - step / decay_steps) ** power` goes from 1 to 0.

    Args:
        initial_learning_rate: The rate of the first update.
        decay_steps: The number of updates in the decay.
        end_learning_rate: The rate from then on.
        power: The exponent, above 0. At 1 the decay is a straight line.
        cycle: Whether to lengthen the decay by `decay_steps` whenever it has ended, so that the
            rate jumps up and falls again.
        name: Any label.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "initial_learning_rate": size,
        "decay_steps": _steps,
        "end_learning_rate": size,
        "power": positive,
        "cycle": flag,
    }

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        name: str = "PolynomialDecay",
    ) -> None:
        self.initial_learning_rate, self.decay_steps = initial_learning_rate, decay_steps
        self.end_learning_rate, self.power = end_learning_rate, power
        self.cycle, self.name = cycle, name

    def rate(self, step: Array) -> Array:
        xp, length = array_namespace(step), self.decay_steps
        if self.cycle:
            length *= xp.clip(xp.ceil((step - (0 if length % 1 else 0.5)) / length), 1.0)
        left = xp.clip((length - step) / length, 0.0)
        fall = self.initial_learning_rate - self.end_learning_rate
        return self.end_learning_rate + fall * left**self.power


class CosineDecayRestarts(LearningRateSchedule):
    """Loshchilov and Hutter (2017): half a cosine down to `alpha` times the first rate, repeated.

    Args:
        initial_learning_rate: The rate of the first update.
        first_decay_steps: The number of updates before the first restart.
        t_mul: How many times longer each decay is than the one before, at least 1.
        m_mul: How many times higher above the final rate each decay starts than the one before.
        alpha: The final rate as a share of the first, from 0 to 1.
        name: Any label.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "initial_learning_rate": size,
        "first_decay_steps": _steps,
        "t_mul": functools.partial(number, low=1),
        "m_mul": positive,
        "alpha": share,
    }

    def __init__(
        self,
        initial_learning_rate: float,
        first_decay_steps: int,
        t_mul: float = 2.0,
        m_mul: float = 1.0,
        alpha: float = 0.0,
        name: str = "SGDRDecay",
    ) -> None:
        self.initial_learning_rate = initial_learning_rate
        self.first_decay_steps, self.t_mul, self.m_mul = first_decay_steps, t_mul, m_mul
        self.alpha, self.name = alpha, name

    def rate(self, step: Array) -> Array:
        xp, first, growth = array_namespace(step), self.first_decay_steps, self.t_mul
        if growth == 1:
            restarts = _periods(step, first, whole=True)
            progress = (step - restarts * first) / first
        else:
            # The lengths are a geometric series. The margin keeps a restart's own step after it.
            passed = (step * (1 + 1e-6) + 0.01) / first
            restarts = xp.floor(xp.log1p(passed * (growth - 1)) / math.log(growth))
            stretch = xp.exp(restarts * math.log(growth))
            progress = (step / first - (stretch - 1) / (growth - 1)) / stretch
        height = xp.exp(restarts * math.log(self.m_mul)) * _cosine(1 - self.alpha, 0, progress)
        return self.initial_learning_rate * (self.alpha + height)


class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[i]` up to and including the step `boundaries[i]`, and then the last value.

    Args:
        boundaries: The last step of each rate but the final one, in increasing order.
        values: The rates, one more than there are boundaries.
        name: Any label.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "boundaries": _boundaries,
        "values": lambda values, what: tuple(size(each, f"Each of {what}") for each in values),
    }

    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], name: str = "PiecewiseConstant"
    ) -> None:
        self.boundaries, self.values, self.name = boundaries, values, name
        self.__check_lengths()

    def __check_lengths(self) -> None:
        if len(self.values) != len(self.boundaries) + 1:
            raise ValueError(
                f"PiecewiseConstantDecay needs {len(self.boundaries) + 1} values, one more than "
                f"its boundaries, not {len(self.values)}."
            )

    def rate(self, step: Array) -> Array:
        self.__check_lengths()
        xp = array_namespace(step)
        rate = xp.full_like(step, self.values[0])
        for boundary, value in zip(self.boundaries, self.values[1:], strict=True):
            rate = xp.where(step > boundary, xp.full_like(step, value), rate)
        return rate


class Span(NamedTuple):
    """The updates that a curve is stretched over."""

    first: int
    length: int


class FiniteSchedule(LearningRateSchedule):
    """A curve with an end. If its length is not given, it spans each `fit`."""

    __span: Span | None = None

    @property
    def __xpnet_span__(self) -> Span | None:
        """Where the last `fit` placed the curve. The optimizer saves and restores it."""
        return self.__span

    @__xpnet_span__.setter
    def __xpnet_span__(self, span: Span | None) -> None:
        self.__span = span

    @property
    def length(self) -> int | None:
        """The number of steps that was given, if any."""
        raise NotImplementedError

    @property
    def vanishes(self) -> bool:
        """Whether the curve ends at a rate too low to learn with."""
        raise NotImplementedError

    def warn_if_spent(self, step: int) -> None:
        """Warn if training is about to go on past the end, where it would learn nothing.

        Args:
            step: The number of updates so far.
        """
        done, length = _position(self, step)
        if done >= length and self.vanishes:
            warn(
                f"{type(self).__name__} has run its {length} steps and stays at a rate of "
                f"{self(step):.1g}, so further training learns next to nothing. Give it more "
                "steps, or assign a new optimizer.learning_rate."
            )

    def span(self, first: int, count: int) -> None:
        """Stretch the curve over a range of updates, unless its length was given.

        Args:
            first: The step at which it begins.
            count: How many updates it lasts.
        """
        if self.length is None and self.__span != (first, count):
            self.__span = Span(first, count)


def _position(schedule: FiniteSchedule, step: Array) -> tuple[Array, int]:
    """Return the steps since the curve began, and how many it has."""
    if schedule.length is not None:
        return step, schedule.length
    if (span := schedule.__xpnet_span__) is None:
        raise ValueError(
            f"{type(schedule).__name__} takes its length from fit, and none has begun with it. "
            "For any other use, give the number of steps as its second argument."
        )
    return step - span.first, span.length


class CosineDecay(FiniteSchedule):
    """An optional straight warm-up, then half a cosine down to `alpha` times the peak.

    Args:
        initial_learning_rate: The peak rate or, with a `warmup_target`, the rate that the warm-up
            starts from.
        decay_steps: The number of updates in the decay, which follows the warm-up. If `None`, the
            two together span each `fit`.
        alpha: The final rate as a share of the peak, from 0 to 1.
        name: Any label.
        warmup_target: The peak rate. If `None`, the warm-up goes from 0 to `initial_learning_rate`.
        warmup_steps: The number of updates in the warm-up.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "initial_learning_rate": size,
        "decay_steps": optional(_steps),
        "alpha": share,
        "warmup_target": optional(size),
        "warmup_steps": lambda value, what: _steps(value, what, low=0),
    }

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int | None = None,
        alpha: float = 0.0,
        name: str = "CosineDecay",
        *,
        warmup_target: float | None = None,
        warmup_steps: int = 0,
    ) -> None:
        self.name = name
        self.initial_learning_rate, self.decay_steps = initial_learning_rate, decay_steps
        self.alpha, self.warmup_target, self.warmup_steps = alpha, warmup_target, warmup_steps

    @property
    def length(self) -> int | None:
        return self.decay_steps and self.warmup_steps + self.decay_steps

    @property
    def vanishes(self) -> bool:
        return self.alpha < _NEGLIGIBLE

    def span(self, first: int, count: int) -> None:
        if self.length is None and self.warmup_steps >= count:
            warn(
                f"This fit makes {count} updates, so CosineDecay will not get past its warm-up. "
                f"Lower warmup_steps from {self.warmup_steps}."
            )
        super().span(first, count)

    def rate(self, step: Array) -> Array:
        step, length = _position(self, step)
        start, peak = self.initial_learning_rate, self.warmup_target
        if peak is None:
            start, peak = 0.0, start
        progress = (step - self.warmup_steps) / max(length - self.warmup_steps, 1)
        decay = _cosine(peak, peak * self.alpha, progress)
        if not self.warmup_steps:
            return decay
        warmup = start + (peak - start) / self.warmup_steps * step
        return array_namespace(step).where(step < self.warmup_steps, warmup, decay)


class OneCycle(FiniteSchedule):
    """Smith and Topin (2019), with the rates of PyTorch's `OneCycleLR`. Momentum is not cycled.

    The rate rises along half a cosine, falls along another, and then stays at its last value.

    Args:
        max_learning_rate: The peak rate.
        total_steps: The number of updates in the cycle. If `None`, it spans each `fit`.
        pct_start: The share of the cycle in which the rate rises, from 0 to below 1.
        div_factor: The peak divided by the first rate. At least 1.
        final_div_factor: The first rate divided by the last. Above 0.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "max_learning_rate": size,
        "total_steps": optional(integer),
        "pct_start": fraction,
        "div_factor": functools.partial(number, low=1),
        "final_div_factor": positive,
    }

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int | None = None,
        pct_start: float = 0.3,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
    ) -> None:
        self.max_learning_rate, self.total_steps = max_learning_rate, total_steps
        self.pct_start = pct_start
        self.div_factor, self.final_div_factor = div_factor, final_div_factor

    @property
    def length(self) -> int | None:
        return self.total_steps

    @property
    def vanishes(self) -> bool:
        return 1 / (self.div_factor * self.final_div_factor) < _NEGLIGIBLE

    def rate(self, step: Array) -> Array:
        step, length = _position(self, step)
        peak, top = self.max_learning_rate, max(self.pct_start * length - 1, 0)
        start, falling = peak / self.div_factor, (length - 1 - top) or 1
        fall = _cosine(peak, start / self.final_div_factor, (step - top) / falling)
        if not top:
            return fall
        return array_namespace(step).where(step < top, _cosine(start, peak, step / top), fall)


def _cosine(start: float, end: float, progress: Array) -> Array:
    """Go along half a cosine as `progress` goes from 0 to 1, and stay level outside that."""
    xp = array_namespace(progress)
    # (1 + cos(pi p)) / 2 as a squared sine, which stays accurate as it nears zero.
    root = xp.sin((1 - xp.clip(progress, 0.0, 1.0)) * (math.pi / 2))
    return end + (start - end) * root * root


def value_at(schedule: Schedule, step: float) -> float:
    """Compute one of a schedule's rates on the host."""
    with recording.recording(None), NUMPY.scope():
        return float(schedule(np.asarray(step, np.float32)))


def check_schedule(schedule: Schedule) -> None:
    """Refuse a function that cannot run inside the step, or does not start with a usable rate."""
    if isinstance(schedule, FiniteSchedule) and schedule.length is None:
        return  # It has no rates until a fit begins.
    try:
        trace(schedule, [Spec((), np.dtype("float32"))])
        first = value_at(schedule, 0)
    except (TypeError, ValueError) as error:
        raise TraceError(
            "A schedule takes the step as an array and returns one rate, computed with operators "
            "and xpnet.array_namespace(step). For plain Python once an epoch, use "
            f"callbacks.LearningRateScheduler. {schedule!r} failed with: {error}"
        ) from error
    size(first, "A schedule's first learning_rate")


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Make a schedule again.

    Args:
        config: What `serialize` returned.
        custom_objects: Your own classes by name, unless they derive from `LearningRateSchedule`.
    """
    return from_description(LearningRateSchedule, config, custom_objects)
