"""Deciding when a table's networks have trained enough, and showing how they do."""

import math
import sys
from typing import Any

from xpnet.callbacks import Callback, Logs
from xpnet.training.progress import describe

_EPOCHS_A_LINE = 20
_NO_GAIN = 1e-4


class Stopping(Callback):
    """End with the weights from twice as many epochs as gave the least validation loss.

    That loss is of single members, which overfit sooner than their average does. Training goes on
    for at least `patience` epochs after the least, in case it has only paused.
    """

    def __init__(self, patience: int) -> None:
        self.patience, self.least, self.best_epochs, self.kept_epochs = patience, math.inf, 1, 0
        self.weights: list[Any] = []

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        done = epoch + 1
        if logs["val_loss"] < self.least - _NO_GAIN:
            self.least, self.best_epochs = logs["val_loss"], done
        if done == min(2 * self.best_epochs, self.params["epochs"]):
            self.weights, self.kept_epochs = self.model.get_weights(), done
        self.model.stop_training = done >= self.best_epochs + max(self.best_epochs, self.patience)

    def on_train_end(self, logs: Logs) -> None:
        self.model.set_weights(self.weights)


class Report(Callback):
    """Epochs take milliseconds, so only some get a line."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if epoch == 0 or (epoch + 1) % _EPOCHS_A_LINE == 0:
            losses: Logs = {name: logs[name] for name in ("loss", "val_loss") if name in logs}
            print(f"Epoch {epoch + 1} - {describe(losses)}", file=sys.stderr, flush=True)
