"""Learning rates that follow the number of updates, computed inside the compiled step."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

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
    """Subclasses define `rate`. Calling a schedule on a number returns a float."""

    def rate(self, step: Array) -> Array:
        """Return the rate of the update that follows `step` earlier ones, a float32 array."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `rate`.")

    @on_gpu_of_arguments
    def __call__(self, step: Any) -> Any:
        if not is_array(step) or isinstance(step, np.generic):
            return value_at(self.rate, number(step, "step"))
        xp = array_namespace(step)
        return self.rate(xp.astype(step, xp.float32))


class ExponentialDecay(LearningRateSchedule):
    """`initial_learning_rate * decay_rate ** (step / decay_steps)`; `staircase` rounds down."""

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
    """Multiply the rate by `decay_rate` after every `decay_steps` updates."""

    def __init__(
        self, initial_learning_rate: float, decay_steps: int, decay_rate: float = 0.1
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, decay_rate, staircase=True)


class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[i]` up to and including the step `boundaries[i]`, and then the last value."""

    checks: ClassVar[Mapping[str, Check]] = {
        "boundaries": _boundaries,
        "values": lambda values, what: tuple(size(each, f"Each of {what}") for each in values),
    }

    def __init__(self, boundaries: Sequence[int], values: Sequence[float]) -> None:
        self.boundaries, self.values = boundaries, values
        self._check_lengths()

    def _check_lengths(self) -> None:
        if len(self.values) != len(self.boundaries) + 1:
            raise ValueError(
                f"PiecewiseConstantDecay needs {len(self.boundaries) + 1} values, one more than "
                f"its boundaries, not {len(self.values)}."
            )

    def rate(self, step: Array) -> Array:
        self._check_lengths()
        xp = array_namespace(step)
        rate = xp.full_like(step, self.values[0])
        for boundary, value in zip(self.boundaries, self.values[1:], strict=True):
            rate = xp.where(step > boundary, xp.full_like(step, value), rate)
        return rate


class FiniteSchedule(LearningRateSchedule):
    """A curve with an end. If its length is not given, it spans each `fit`."""

    _span: tuple[int, int] | None = None

    @property
    def length(self) -> int | None:
        """The number of steps that was given, if any."""
        raise NotImplementedError

    @property
    def vanishes(self) -> bool:
        """Whether the curve ends at a rate too low to learn with."""
        raise NotImplementedError

    def warn_if_spent(self, step: int) -> None:
        """Warn if training is about to go on past the end, where it would learn nothing."""
        done, length = self._placed(step)
        if done >= length and self.vanishes:
            warn(
                f"{type(self).__name__} has run its {length} steps and stays at a rate of "
                f"{self(step):.1g}, so further training learns next to nothing. Give it more "
                "steps, or assign a new optimizer.learning_rate."
            )

    def span(self, first: int, count: int) -> None:
        """Stretch a curve of no given length over `count` updates, from the step `first`."""
        if self.length is None and self._span != (first, count):
            self._span = first, count

    def _placed(self, step: Array) -> tuple[Array, int]:
        """Return the steps since the curve began, and how many it has."""
        if self.length is not None:
            return step, self.length
        if self._span is None:
            raise ValueError(
                f"{type(self).__name__} takes its length from fit, and none has begun with it. "
                "For any other use, give the number of steps as its second argument."
            )
        return step - self._span[0], self._span[1]


class CosineDecay(FiniteSchedule):
    """An optional straight warm-up, then half a cosine down to `alpha` times the peak.

    The warm-up goes from `initial_learning_rate` to `warmup_target`, and `decay_steps` follow it.
    Without a `warmup_target` it goes from 0 to `initial_learning_rate`. Without `decay_steps`,
    the warm-up and the decay together span each `fit`.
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
        step, length = self._placed(step)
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

    Half a cosine rises from `max_learning_rate / div_factor` during the share `pct_start` of
    `total_steps`. Another falls to that first rate over `final_div_factor`, which then stays.
    Without `total_steps`, the cycle spans each `fit`.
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
        step, length = self._placed(step)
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
