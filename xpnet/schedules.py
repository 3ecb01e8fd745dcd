"""Learning rates that follow the number of updates, computed inside the compiled step."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from xpnet._base.arguments import flag, integer, number, positive
from xpnet._base.tracebacks import warn
from xpnet.backends import NUMPY, Array, is_array
from xpnet.backends.cupy_arrays import on_gpu_of_arguments
from xpnet.errors import TraceError
from xpnet.graph import recording
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Spec, trace
from xpnet.storage.checked import Check, Checked, fraction, optional, size

__all__ = [
    "CosineDecay",
    "ExponentialDecay",
    "LearningRateSchedule",
    "OneCycle",
    "PiecewiseConstantDecay",
    "StepDecay",
]

Schedule = Callable[[Array], Array]
"""Takes the number of updates so far, as a float32 array without axes, and returns the rate."""

_NEGLIGIBLE = 1e-4  # As a share of a schedule's peak.
_count = functools.partial(integer, minimum=0)


def _share(value: Any, what: str) -> float:
    if number(value, what) > 1:
        raise ValueError(f"{what} must be a number from 0 to 1, not {value!r}.")
    return float(value)


def _boundaries(values: Sequence[int], what: str) -> tuple[int, ...]:
    steps = tuple(_count(value, f"Each of {what}") for value in values)
    if any(a >= b for a, b in itertools.pairwise(steps)):
        raise ValueError(f"{what} must increase, not be {list(steps)}.")
    return steps


class LearningRateSchedule(Checked):
    """The base of schedules. Subclasses define `rate`, and keep their settings in attributes."""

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
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "initial_learning_rate": size,
        "decay_steps": integer,
        "decay_rate": positive,
        "staircase": flag,
    }

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        decay_rate: float,
        staircase: bool = False,
    ) -> None:
        self.initial_learning_rate, self.decay_steps = initial_learning_rate, decay_steps
        self.decay_rate, self.staircase = decay_rate, staircase

    def rate(self, step: Array) -> Array:
        xp = array_namespace(step)
        # The half keeps a multiple of decay_steps on its stair however the division rounds.
        periods = (
            xp.floor((step + 0.5) / self.decay_steps) if self.staircase else step / self.decay_steps
        )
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
        super().__init__(initial_learning_rate, decay_steps, decay_rate, staircase=True)


class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[i]` up to and including the step `boundaries[i]`, and then the last value.

    Args:
        boundaries: The last step of each rate but the final one, in increasing order.
        values: The rates, one more than there are boundaries.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "boundaries": _boundaries,
        "values": lambda values, what: tuple(size(each, f"Each of {what}") for each in values),
    }

    def __init__(self, boundaries: Sequence[int], values: Sequence[float]) -> None:
        self.boundaries, self.values = boundaries, values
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
    def __xpnet_span__(self, span: Span) -> None:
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
        warmup_target: The peak rate. If `None`, the warm-up goes from 0 to `initial_learning_rate`.
        warmup_steps: The number of updates in the warm-up.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "initial_learning_rate": size,
        "decay_steps": optional(integer),
        "alpha": _share,
        "warmup_target": optional(size),
        "warmup_steps": _count,
    }

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int | None = None,
        alpha: float = 0.0,
        *,
        warmup_target: float | None = None,
        warmup_steps: int = 0,
    ) -> None:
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
