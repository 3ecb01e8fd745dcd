"""Ending training when it no longer helps."""

import functools
from typing import Any, ClassVar

from xpnet._base.arguments import flag, integer
from xpnet.callbacks.base import Callback, Logs
from xpnet.callbacks.monitoring import Monitor, announce, monitored_value
from xpnet.storage.checked import Checks, finite, optional


class EarlyStopping(Monitor):
    """Stop training once a score no longer improves.

    Afterwards it has `best`, `best_epoch` and `stopped_epoch`, which is 0 if it never stopped.

    Args:
        monitor: The name of the score to follow, such as "val_loss" or "val_accuracy".
        min_delta: A score improves only if it beats the best by more than this.
        patience: Stop after this many epochs without improvement. 0 acts like 1.
        verbose: 1 prints a line when the callback acts, and 0 does not. `None` follows `fit`.
        mode: "min" if the score should fall, "max" if it should rise, or "auto" to ask the loss or
            the metric.
        baseline: If given, an improvement renews the patience only if it beats this too.
        restore_best_weights: Whether `fit` ends with the weights and statistics of `best_epoch`,
            whether or not it stopped early.
        start_from_epoch: Epochs before this one, counted from 0, are ignored.

    Examples:
        >>> model = xpnet.Sequential([xpnet.layers.Dense(1)])
        >>> model.compile("sgd", "mse", jit=False)
        >>> stopping = xpnet.callbacks.EarlyStopping("loss", min_delta=100, patience=2)
        >>> x, y = np.eye(4), np.arange(4.0)
        >>> model.fit(x, y, epochs=9, callbacks=[stopping], verbose=0).epoch
        [0, 1, 2]
    """

    checks: ClassVar[Checks] = {
        "baseline": optional(finite),
        "restore_best_weights": flag,
        "start_from_epoch": functools.partial(integer, minimum=0),
    }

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
        self.baseline, self.start_from_epoch = baseline, start_from_epoch
        self.restore_best_weights = restore_best_weights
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


class TerminateOnNaN(Callback):
    """Accepted for Keras's sake. `fit` always stops at a loss that is NaN, by `DivergenceError`."""
