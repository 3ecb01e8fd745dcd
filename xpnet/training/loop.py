"""The epoch loop."""

import contextlib
from dataclasses import dataclass, field
from typing import Any, Protocol

from xpnet.backends.ranks import ALONE, Ranks
from xpnet.callbacks import CallbackList, Logs
from xpnet.errors import DivergenceError
from xpnet.training.agreement import require_same_weights
from xpnet.training.feeds import Feed
from xpnet.training.progress import Progress
from xpnet.training.trainer import Pass, Trainer


class Keeper(Protocol):
    """What makes a loop outlast its process."""

    def begin(self, loop: "Loop") -> None:
        """Call `loop.begin`, and bring it to where an earlier run got."""

    def save(self, loop: "Loop") -> None:
        """Keep the state at the end of an epoch."""

    def pause(self, loop: "Loop") -> None:
        """Keep the state within an epoch if it is time to, and act on any signal."""


@dataclass
class Loop:
    """One call of `fit`."""

    model: Any
    trainer: Trainer
    training: Feed
    validation: Feed | None
    epochs: range
    callbacks: CallbackList
    verbose: int
    ranks: Ranks = ALONE
    keeper: Keeper | None = None

    epoch: int = field(init=False)
    """The epoch under way, or else the next."""
    current: Pass | None = None
    """How far the epoch under way has come."""
    logs: Logs = field(default_factory=dict)
    """Those of the last finished epoch."""

    @property
    def finished(self) -> bool:
        return not self.current and (self.epoch >= self.epochs.stop or self.model.stop_training)

    @property
    def place(self) -> str:
        """Name the last step or epoch that is done."""
        if self.current:
            return f"step {self.current.steps} of epoch {self.epoch + 1}"
        return f"epoch {self.epoch}" if self.epoch else "no step"

    def run(self) -> None:
        self.epoch = self.epochs.start
        try:
            self.trainer.forget()
            if self.keeper:
                self.keeper.begin(self)
            else:
                self.begin()
            self._agree_to_stop()
            while not self.finished:
                self._run_epoch()
            self.trainer.check_weights()
        finally:
            self.trainer.forget()
        self.callbacks.notify("on_train_end", self.logs)
        require_same_weights(self.ranks, self.model)

    def begin(self) -> None:
        """Do what comes before the first epoch."""
        steps = self.training.steps
        self.callbacks.share({"epochs": self.epochs.stop, "steps": steps, "verbose": self.verbose})
        if steps is not None:
            self.model.optimizer.plan(self.epochs, steps)
        self.model.stop_training = False
        self.callbacks.notify("on_train_begin", {})

    def get_state(self) -> dict[str, Any]:
        """Return how far the loop has come, as plain data."""
        current = self.current and self.trainer.state_of(self.current)
        names = self.model.metrics_names
        return {"epoch": self.epoch, "current": current, "logs": self.logs, "names": names}

    def set_state(self, state: dict[str, Any], iterations: int) -> None:
        """Go on from `get_state`, in a fit that first began at these `iterations`."""
        self.epoch, self.logs = state["epoch"], state["logs"]
        self.current = state["current"] and self.trainer.pass_from(self.epoch, state["current"])
        if (steps := self.training.steps) is not None:
            self.model.optimizer.plan(self.epochs, steps, iterations)
        # Scores carry the names of outputs, and automatic ones depend on the models made before.
        pairs = zip(state["names"], self.model.metrics_names, strict=True)
        names = {f"{p}{old}": f"{p}{new}" for old, new in pairs for p in ("", "val_")}
        history = self.model.history
        self.logs = {names.get(name, name): value for name, value in self.logs.items()}
        history.history = {names.get(name, name): row for name, row in history.history.items()}

    def _run_epoch(self) -> None:
        if self.current is None:
            self.callbacks.notify("on_epoch_begin", self.epoch, {})
            self.current = self.trainer.new_pass(self.epoch)
        title = f"Epoch {self.epoch + 1}/{self.epochs.stop}"
        with Progress(title, self.training.steps, self.verbose) as progress:
            try:
                if not self.current.finished:
                    self._train(self.current, progress)
                if self.keeper:
                    self.trainer.check_weights()
            except DivergenceError as error:
                raise DivergenceError(f"{title}: {error}") from None
            self.logs = self.current.ledger.logs() | self._validate()
        progress.finish(self.logs)
        self.callbacks.notify("on_epoch_end", self.epoch, self.logs)
        self.epoch, self.current = self.epoch + 1, None
        self._agree_to_stop()
        require_same_weights(self.ranks, self.model)
        if self.keeper:
            self.keeper.save(self)

    def _train(self, current: Pass, progress: Progress) -> None:
        with self.trainer.exclusive(current):
            self._take_steps(current, progress)
            if self.model.optimizer.pending:
                self.model.optimizer.flush(self.model.trainable_weights)
        current.finished = True

    def _take_steps(self, current: Pass, progress: Progress) -> None:
        stepwise = self.ranks.any(self.callbacks.watches_batches, "starting an epoch")
        feed = self.training
        with contextlib.closing(feed.remaining(current)) as tables:
            for table in tables:
                done, size = 0, feed.batch_size or len(table.rows)
                while done < len(table.rows):
                    if stepwise:
                        self.callbacks.notify("on_train_batch_begin", current.steps, {})
                    done += self.trainer.train(current, table, done, size, stepwise)
                    if stepwise or self.verbose == 1:
                        logs = current.ledger.logs(stepwise and current.steps == feed.steps)
                        progress.update(current.steps, logs)
                    if stepwise:
                        self.callbacks.notify("on_train_batch_end", current.steps - 1, dict(logs))
                        if self._agree_to_stop():
                            return
                    self._pause()

    def _validate(self) -> Logs:
        if self.validation is None:
            return {}
        with contextlib.closing(self.validation.tables()) as tables:
            scores = self.trainer.score(tables, self.validation.batch_size, self._pause, self.ranks)
        return {f"val_{name}": value for name, value in scores.items()}

    def _agree_to_stop(self) -> bool:
        """Stop on every rank if a callback has asked for that on any."""
        stop = self.ranks.any(self.model.stop_training, "done with callbacks")
        if stop and not self.model.stop_training:
            self.model.stop_training = True
        return stop

    def _pause(self) -> None:
        if self.keeper:
            self.keeper.pause(self)
