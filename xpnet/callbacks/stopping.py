"""Ending training when it no longer helps."""

import math
from typing import Any

from xpnet._base.arguments import flag, integer, number
from xpnet.callbacks.base import Logs
from xpnet.callbacks.monitoring import Monitor, announce, monitored_value


class EarlyStopping(Monitor):
    """Stop once `monitor` has gone `patience` epochs without improving by more than `min_delta`.

    An improvement that does not beat `baseline` buys no more time. `restore_best_weights` ends
    `fit` with the weights and statistics of `best_epoch`, whether or not it stopped early.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0.0,
        patience: int = 0,
        verbose: int | None = None,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta, patience, verbose)
        self.baseline = None if baseline is None else number(baseline, "baseline", -math.inf)
        self.restore_best_weights = flag(restore_best_weights, "restore_best_weights")
        self.start_from_epoch = integer(start_from_epoch, "start_from_epoch", 0)
        self.__reset()

    def __reset(self) -> None:
        self.stopped_epoch = 0
        self.best_epoch: int | None = None
        self.best_weights: list[Any] | None = None

    def on_train_begin(self, logs: Logs) -> None:
        super().on_train_begin(logs)
        self.__reset()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        value = monitored_value(self, logs)
        if epoch < self.start_from_epoch:
            return
        self.wait += 1
        if self.__xpnet_is_better__(value, self.best):
            self.best, self.best_epoch = value, epoch
            if self.restore_best_weights:
                self.best_weights = self.model.get_weights()
            if self.__xpnet_is_better__(value, self.baseline):
                self.wait = 0
        elif self.wait >= self.patience:
            self.stopped_epoch, self.model.stop_training = epoch, True
            announce(self, f"Epoch {epoch + 1}: stopping, as {self.monitor} no longer improves.")

    def on_train_end(self, logs: Logs) -> None:
        if self.best_weights is not None and self.best_epoch is not None:
            self.model.set_weights(self.best_weights)
            announce(self, f"Restored the weights of epoch {self.best_epoch + 1}.")
