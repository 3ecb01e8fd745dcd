"""Following one score from epoch to epoch."""

import functools
import math
from collections.abc import Iterable
from typing import ClassVar

from xpnet._base.arguments import flag, integer, label, number, suggestion
from xpnet._base.job import role
from xpnet.callbacks.base import Callback, Forecast, Logs
from xpnet.storage.checked import CheckedSettings, Checks, one_of, optional

_SIGNS = {"min": 1, "max": -1}


class Monitor(Callback, CheckedSettings, extensible=True):
    """Keeps the `best` value of one score, and how many epochs it has had to `wait` for a better.

    Args:
        monitor: The name of the score to follow, such as "val_loss" or "val_accuracy".
        mode: "min" if the score should fall, "max" if it should rise, or "auto" to ask the loss or
            the metric.
        min_delta: A score improves only if it beats the best by more than this.
        patience: How many epochs without improvement pass before the callback acts.
        verbose: 1 prints a line when the callback acts, and 0 does not. `None` follows `fit`.
    """

    checks: ClassVar[Checks] = {
        "monitor": label,
        "mode": one_of(["auto", *_SIGNS]),
        "min_delta": number,
        "patience": functools.partial(integer, minimum=0),
        "verbose": optional(flag),
    }

    def __init__(
        self, monitor: str, mode: str, min_delta: float, patience: int, verbose: int | None
    ) -> None:
        self.monitor, self.mode = monitor, mode
        self.min_delta, self.patience, self.verbose = min_delta, patience, verbose
        self.best: float | None = None
        self.wait = 0

    def check_fit(self, forecast: Forecast) -> None:
        known = forecast.directions
        if self.monitor not in known and (forecast.complete or self.mode == "auto"):
            raise _missing_score(self, known)
        direction = known[self.monitor] if self.mode == "auto" else self.mode
        if direction is None:
            raise ValueError(
                f"{type(self).__name__} cannot tell whether {self.monitor!r} should fall or rise. "
                "Pass mode='min' or mode='max'."
            )
        self.__sign = _SIGNS[direction]

    def on_train_begin(self, logs: Logs) -> None:
        self.best, self.wait = None, 0

    def __xpnet_is_better__(self, value: float, other: float | None) -> bool:
        """Tell whether `value` beats `other` by more than `min_delta`. NaN never does."""
        if other is None:
            return not math.isnan(value)
        return self.__sign * (other - value) > self.min_delta


def announce(callback: Monitor, message: str) -> None:
    """Print, if the callback is verbose or, by default, if `fit` is."""
    verbose = callback.params["verbose"] if callback.verbose is None else callback.verbose
    if verbose and not role.silent:
        print(message, flush=True)


def monitored_value(callback: Monitor, logs: Logs) -> float:
    """Return the score that the callback follows, or raise an error that says how to get it."""
    if callback.monitor not in logs:
        raise _missing_score(callback, logs)
    return float(logs[callback.monitor])


def _missing_score(callback: Monitor, names: Iterable[str]) -> ValueError:
    monitor, names = callback.monitor, list(names)
    if monitor.startswith("val_") and monitor[4:] in names:
        fix = f"Give fit validation_split or validation_data, or monitor {monitor[4:]!r}."
    else:
        fix = (
            "Add the metric to compile. For a score that your own callback logs, list that "
            f"callback first and pass mode=.{suggestion(monitor, names)}"
        )
    return ValueError(
        f"{type(callback).__name__} monitors {monitor!r}, but this fit reports only "
        f"{', '.join(map(repr, names))}. {fix}"
    )
