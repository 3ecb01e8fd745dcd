"""The epoch loop."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from xpnet.callbacks import CallbackList, Logs
from xpnet.errors import DivergenceError
from xpnet.graph.variable import Variable
from xpnet.training.loaders import Loader
from xpnet.training.progress import Progress
from xpnet.training.strategy import Strategy, Trainable
from xpnet.training.trainer import Epoch, Trainer


class Checkpointer(Protocol):
    """Saves and restores a loop's state."""

    def begin(self, loop: "Loop") -> None:
        """Call `loop.begin`, and bring it to where an earlier run got."""

    def save(self, loop: "Loop") -> None:
        """Keep the state at the end of an epoch."""

    def pause(self, loop: "Loop") -> None:
        """Keep the state within an epoch if it is time to, and act on any signal."""


@dataclass
class Loop:
    """One call of `fit`."""

    model: Trainable
    trainer: Trainer
    training: Loader
    validation: Loader | None
    epochs: range
    callbacks: CallbackList
    verbose: int
    strategy: Strategy
    checkpoint: Checkpointer | None = None
    variables: Sequence[Variable] = ()
    """What the steps change outside the model."""
    validates: Callable[[int], bool] = lambda epoch: True
    """Whether the epoch of this number, counted from 1, ends with validation."""

    epoch: int = field(init=False)
    """The epoch under way, or else the next."""
    current: Epoch | None = None
    """How far the epoch under way has come."""
    logs: Logs = field(default_factory=dict)
    """Those of the last finished epoch."""
    names: Sequence[str] = field(init=False)
    """Those of the scores at the start. A model's own step may log others later."""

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
        self.epoch, self.names = self.epochs.start, self.model.metrics_names
        try:
            self.trainer.drop_rollback()
            if self.checkpoint:
                self.checkpoint.begin(self)
            else:
                self.begin()
            self._agree_to_stop()
            while not self.finished:
                self._run_epoch()
            self.trainer.check_weights()
        finally:
            self.trainer.drop_rollback()
        self.callbacks.notify("on_train_end", self.logs)
        self.strategy.check_weights_agree(self.model)

    def begin(self) -> None:
        """Do what comes before the first epoch."""
        steps = self.training.steps
        self.callbacks.share({"epochs": self.epochs.stop, "steps": steps, "verbose": self.verbose})
        if steps is not None:
            self.plan(steps)
        self.model.stop_training = False
        self.callbacks.notify("on_train_begin", {})

    def plan(self, steps: int, begun_at: Sequence[int] = ()) -> None:
        """Place each optimizer's schedule. `begun_at` has the held ones' first iterations."""
        step = self.trainer.step
        starts = dict(zip(step.held_optimizers(), begun_at, strict=False))
        for optimizer, updates in step.optimizers.items():
            optimizer.plan(self.epochs, steps * updates, starts.get(optimizer))

    def get_state(self) -> dict[str, Any]:
        """Return how far the loop has come, as plain data."""
        current = self.current and self.trainer.epoch_state(self.current)
        state = {"epoch": self.epoch, "current": current, "logs": self.logs, "names": self.names}
        return state | {"variables": [variable.numpy() for variable in self.variables]}

    def set_state(self, state: dict[str, Any]) -> None:
        """Go on from `get_state`."""
        self.epoch, self.logs = state["epoch"], state["logs"]
        for variable, value in zip(self.variables, state.get("variables", ()), strict=True):
            variable.assign(value)
        self.current = state["current"] and self.trainer.resumed_epoch(self.epoch, state["current"])
        # Scores carry the names of outputs, and automatic ones depend on the models made before.
        pairs = zip(state["names"], self.names, strict=True)
        names = {f"{p}{old}": f"{p}{new}" for old, new in pairs for p in ("", "val_")}
        history = self.model.history
        self.logs = {names.get(name, name): value for name, value in self.logs.items()}
        assert history is not None
        history.history = {names.get(name, name): row for name, row in history.history.items()}

    def _run_epoch(self) -> None:
        if self.current is None:
            self.callbacks.notify("on_epoch_begin", self.epoch, {})
            self.current = self.trainer.new_epoch(self.epoch)
        title = f"Epoch {self.epoch + 1}/{self.epochs.stop}"
        with Progress(title, self.training.steps, self.verbose) as progress:
            try:
                if not self.current.finished:
                    self._train(self.current, progress)
                if self.checkpoint:
                    self.trainer.check_weights()
            except DivergenceError as error:
                raise DivergenceError(f"{title}: {error}") from None
            self.logs = self.current.scores.logs() | self._validate()
        progress.finish(self.logs)
        self.callbacks.notify("on_epoch_end", self.epoch, self.logs)
        self.epoch, self.current = self.epoch + 1, None
        self._agree_to_stop()
        self.strategy.check_weights_agree(self.model)
        if self.checkpoint:
            self.checkpoint.save(self)

    def _train(self, current: Epoch, progress: Progress) -> None:
        with self.trainer.exclusive(current):
            self._take_steps(current, progress)
            for optimizer in self.trainer.step.optimizers:
                if optimizer.pending:
                    optimizer.flush(self.model.trainable_weights)
        current.finished = True

    def _take_steps(self, current: Epoch, progress: Progress) -> None:
        stepwise = self.strategy.any(self.callbacks.watches("train"), "starting an epoch")
        loader = self.training
        with contextlib.closing(loader.remaining(current.position)) as blocks:
            for samples in blocks:
                done, size = 0, loader.batch_size or len(samples.rows)
                while done < len(samples.rows):
                    if stepwise:
                        self.callbacks.notify("on_train_batch_begin", current.steps, {})
                    done += self.trainer.train(
                        current, samples, done, size, self.strategy, stepwise, loader.usual_rows
                    )
                    if stepwise or self.verbose == 1:
                        logs = current.scores.logs(stepwise and current.steps == loader.steps)
                        progress.update(current.steps, logs)
                    if stepwise:
                        self.callbacks.notify("on_train_batch_end", current.steps - 1, dict(logs))
                        if self._agree_to_stop():
                            return
                    self._pause()

    def _validate(self) -> Logs:
        if self.validation is None or not self.validates(self.epoch + 1):
            return {}
        with contextlib.closing(self.validation.blocks()) as blocks:
            size, hooks = self.validation.batch_size, self.callbacks
            scores = self.trainer.score(blocks, size, hooks, self.strategy, self._pause, aside=True)
        return {f"val_{name}": value for name, value in scores.items()}

    def _agree_to_stop(self) -> bool:
        """Stop on every rank if a callback has asked for that on any."""
        stop = self.strategy.any(self.model.stop_training, "done with callbacks")
        if stop and not self.model.stop_training:
            self.model.stop_training = True
        return stop

    def _pause(self) -> None:
        if self.checkpoint:
            self.checkpoint.pause(self)
