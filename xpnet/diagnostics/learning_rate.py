"""Finding a learning rate by raising it until the loss blows up."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnet._base.arguments import integer, positive
from xpnet._base.extras import need
from xpnet.callbacks import Callback, Logs
from xpnet.diagnostics.layers import TrainingSample
from xpnet.errors import DivergenceError
from xpnet.layers.internals import is_stateful
from xpnet.measures.tallies import Host
from xpnet.network.examples import RawData
from xpnet.network.network import Network

_SMOOTHING = 0.02  # The width of the bell curve, as a share of the steps.
_ROWS = 128
_FLOOR = 0.02  # Below this share of the first loss, a further fall counts for little.


@dataclass(frozen=True, eq=False, repr=False)
class RateSearch:
    """The loss after one step at each of the rising `rates`, and the rate to train with."""

    rates: Host
    losses: Host
    smoothed: Host
    suggestion: float

    def __float__(self) -> float:
        return self.suggestion

    def __repr__(self) -> str:
        return f"<RateSearch suggesting {self.suggestion:g}>"

    def plot(self, ax: Any = None) -> Any:
        """Draw the loss against the rate, and return the Matplotlib figure.

        Args:
            ax: The Matplotlib axes to draw on. By default there is a new figure.
        """
        return need("xpnet.plots", "plot").learning_rate(self, ax=ax)


class _Ramp(Callback):
    """Raises the rate after each step. The loss is always of the same rows, so it is smooth."""

    def __init__(self, rates: Host, measure: Callable[[], Any]) -> None:
        self.rates, self.measure = rates, measure
        self.start = float(measure())
        self.ceiling = self.start + 3 * abs(self.start)
        self.losses: list[float] = []

    def on_train_batch_begin(self, batch: int, logs: Logs) -> None:
        self.model.optimizer.learning_rate = float(self.rates[len(self.losses)])

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self.losses.append(float(self.measure()))
        blown = not self.losses[-1] <= self.ceiling
        self.model.stop_training = blown or len(self.losses) == len(self.rates)


def search(
    network: Network,
    fit: Callable[..., object],
    given: RawData,
    *,
    low: float,
    high: float,
    steps: int,
    batch_size: int,
) -> RateSearch:
    """Train a model for some steps at rates from low to high, with its method `fit`."""
    if positive(low, "low") >= positive(high, "high"):
        raise ValueError(f"low must be below high, but they are {low:g} and {high:g}.")
    rates = np.geomspace(low, high, integer(steps, "steps", 10))
    sample = TrainingSample(network, given, _ROWS)
    ramp = _Ramp(rates, sample.program(sample.loss))
    network.optimizer.use_ema, network.optimizer.learning_rate = False, low
    with contextlib.suppress(DivergenceError):
        weights = {"sample_weight": given.sample_weight, "class_weight": given.class_weight}
        options = {"callbacks": ramp, "verbose": 0, "shuffle": not is_stateful(network.layer)}
        fit(given.x, given.y, batch_size, steps, **options, **weights)
    losses, places = np.array(ramp.losses), np.arange(len(ramp.losses))
    bells = np.exp(-0.5 * (np.subtract.outer(places, places) / (_SMOOTHING * steps)) ** 2)
    smoothed = bells @ np.fmin(losses, ramp.ceiling) / bells.sum(axis=1)
    if not smoothed.min(initial=np.inf) < ramp.start:
        raise DivergenceError(
            f"The loss of {ramp.start:g} fell at no rate from {low:g} to "
            f"{rates[places.max(initial=0)]:g}. Scale inputs and targets to about 1, or lower low=."
        )
    suggestion = rates[_bottom(ramp.start, losses, smoothed)] / 2
    return RateSearch(rates[places], losses, smoothed, float(f"{suggestion:.1e}"))


def _bottom(start: float, losses: Host, smoothed: Host) -> int:
    """Return the first step by which the loss has made 95% of its fall, on a log scale if it can.

    What follows a relapse does not count. A network whose units were killed by one large step may
    go on to fit its biases, at rates that a fresh one would not survive.
    """
    fallen = start - np.fmin.accumulate(losses)
    relapsed = (fallen > 0.2 * abs(start)) & ~(start - losses > 0.5 * fallen)
    steady = smoothed[: relapsed.argmax() if relapsed.any() else None]
    if steady.min() > 0:  # A loss falls by factors, so its last tenth is much of the way.
        steady, start = np.log(steady + _FLOOR * start), np.log(start + _FLOOR * start)
    return int(np.argmax(steady <= steady.min() + 0.05 * abs(start - steady.min())))
