"""Changing the learning rate between epochs."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import ClassVar

from xpnet._base.arguments import flag, integer, number
from xpnet._base.job import role
from xpnet.callbacks.base import Callback, Forecast, Logs
from xpnet.callbacks.monitoring import Monitor, announce, monitored_value
from xpnet.optimizers import Optimizer
from xpnet.storage.checked import CheckedSettings, Checks


class ReduceLROnPlateau(Monitor):
    """Cut the learning rate whenever a score has stopped improving.

    A schedule goes on, scaled by the cuts so far. Each epoch's rate, before any cut, is logged as
    `learning_rate`.

    Args:
        monitor: The name of the score to follow, such as "val_loss" or "val_accuracy".
        factor: What each cut multiplies the rate by, between 0 and 1.
        patience: Cut after this many epochs without improvement.
        verbose: 1 prints a line when the callback acts, and 0 does not. `None` follows `fit`.
        mode: "min" if the score should fall, "max" if it should rise, or "auto" to ask the loss or
            the metric.
        min_delta: A score improves only if it beats the best by more than this.
        cooldown: The count of epochs resumes this many epochs after a cut.
        min_lr: No cut takes the rate below this, though a schedule may.
    """

    checks: ClassVar[Checks] = {
        "factor": functools.partial(number, low=1e-30, below=1),
        "cooldown": functools.partial(integer, minimum=0),
        "min_lr": number,
    }

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int | None = None,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, min_delta, patience, verbose)
        self.factor, self.cooldown, self.min_lr = factor, cooldown, min_lr
        self.cooldown_counter = 0

    def on_train_begin(self, logs: Logs) -> None:
        super().on_train_begin(logs)
        self.cooldown_counter = 0

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        value, optimizers = monitored_value(self, logs), self.model.training_optimizers()
        _log_rates(optimizers, logs)
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self.__xpnet_is_better__(value, self.best):
            self.best, self.wait = value, 0
        elif not self.cooldown_counter:
            self.wait += 1
            # Rounding may have left the rate a hair above min_lr.
            above = [x for x in optimizers if x.learning_rate > self.min_lr * (1 + 1e-9)]
            if self.wait >= self.patience and above:
                for each in above:
                    each.scale_learning_rate(max(self.factor, self.min_lr / each.learning_rate))
                self.wait, self.cooldown_counter = 0, self.cooldown
                announce(self, f"Epoch {epoch + 1}: learning rate cut to {_rates(optimizers)}.")


def _log_rates(optimizers: Sequence[Optimizer], logs: Logs) -> None:
    for place, optimizer in enumerate(optimizers):
        logs[f"learning_rate_{place}" if place else "learning_rate"] = optimizer.learning_rate


def _rates(optimizers: Sequence[Optimizer]) -> str:
    return " and ".join(f"{optimizer.learning_rate:g}" for optimizer in optimizers)


def _as_schedule(schedule: object, what: str) -> object:
    if not callable(schedule):
        raise TypeError(f"schedule must be a function of (epoch, rate), not {schedule!r}.")
    return schedule


class LearningRateScheduler(Callback, CheckedSettings, extensible=True):
    """Set the learning rate before each epoch, and log it as `learning_rate`.

    It is refused if the optimizer has a schedule of its own.

    Args:
        schedule: A function of `(epoch, rate)` or of `epoch` alone, which returns the new rate.
            Epochs count from 0.
        verbose: 1 prints each epoch's rate.
    """

    checks: ClassVar[Checks] = {"schedule": _as_schedule, "verbose": flag}

    def __init__(self, schedule: Callable[..., float], verbose: int = 0) -> None:
        self.schedule, self.verbose = schedule, verbose

    def check_fit(self, forecast: Forecast) -> None:
        if any(optimizer.schedule is not None for optimizer in self.model.training_optimizers()):
            raise ValueError(
                "LearningRateScheduler would replace the optimizer's own schedule. Drop one."
            )

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        optimizers = self.model.training_optimizers()
        takes_rate = len(inspect.signature(self.schedule).parameters) > 1
        for optimizer in optimizers:
            arguments = (epoch, optimizer.learning_rate) if takes_rate else (epoch,)
            optimizer.learning_rate = self.schedule(*arguments)
        if self.verbose and not role.silent:
            print(f"Epoch {epoch + 1}: learning rate set to {_rates(optimizers)}.")

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        _log_rates(self.model.training_optimizers(), logs)
