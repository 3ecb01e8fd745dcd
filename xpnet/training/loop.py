"""The epoch loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xpnet.callbacks import CallbackList, Logs
from xpnet.errors import DivergenceError
from xpnet.graph.program import Rows
from xpnet.training.progress import Progress
from xpnet.training.sweeps import Table
from xpnet.training.trainer import Trainer


@dataclass
class Loop:
    """One call of `fit`. `order` gives the rows in the order of the next epoch."""

    model: Any
    trainer: Trainer
    training: Table
    validation: Table | None
    order: Callable[[Rows], Rows]
    epochs: range
    batch_size: int
    validation_batch_size: int | None
    callbacks: CallbackList
    verbose: int

    @property
    def steps(self) -> int:
        return -(-len(self.training.rows) // self.batch_size)

    def run(self) -> None:
        self.callbacks.share(
            {"epochs": self.epochs.stop, "steps": self.steps, "verbose": self.verbose}
        )
        self.model.optimizer.plan(self.epochs, self.steps)
        self.model.stop_training = False
        self.callbacks.notify("on_train_begin", {})
        logs: Logs = {}
        for epoch in self.epochs:
            if self.model.stop_training:
                break
            self.callbacks.notify("on_epoch_begin", epoch, {})
            title = f"Epoch {epoch + 1}/{self.epochs.stop}"
            with Progress(title, self.steps, self.verbose) as progress:
                try:
                    with self.trainer.exclusive():
                        logs = self._train(progress)
                        if self.model.optimizer.pending:
                            self.model.optimizer.flush(self.model.trainable_weights)
                except DivergenceError as error:
                    raise DivergenceError(f"{title}: {error}") from None
                logs |= self._validate()
            progress.finish(logs)
            self.callbacks.notify("on_epoch_end", epoch, logs)
        self.trainer.check_weights(self.model.backend)
        self.callbacks.notify("on_train_end", logs)

    def _train(self, progress: Progress) -> Logs:
        table = Table(self.training.columns, self.order(self.training.rows))
        stepwise = self.callbacks.watches_batches
        logs: Logs = {}
        if stepwise:
            self.callbacks.notify("on_train_batch_begin", 0, {})
        for steps, logs in self.trainer.train(table, self.batch_size, self.model.backend, stepwise):
            progress.update(steps, logs)
            if stepwise:
                self.callbacks.notify("on_train_batch_end", steps - 1, dict(logs))
                if self.model.stop_training:
                    return self.trainer.scores()
                if steps < self.steps:
                    self.callbacks.notify("on_train_batch_begin", steps, {})
        return logs

    def _validate(self) -> Logs:
        if self.validation is None:
            return {}
        scores = self.trainer.score(self.validation, self.validation_batch_size, self.model.backend)
        return {f"val_{name}": value for name, value in scores.items()}
