"""Running the training step over many batches, and scoring."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xpnet.backends import Array
from xpnet.callbacks import CallbackList, Logs
from xpnet.calls import may_pad
from xpnet.errors import DivergenceError
from xpnet.graph.first_fault import Fault
from xpnet.graph.program import Rows
from xpnet.graph.tracing import Trace
from xpnet.layers.stateful import states_kept
from xpnet.measures.base import Direction
from xpnet.training import divergence, rollback
from xpnet.training.batches import Pace
from xpnet.training.device_checks import BatchCheck
from xpnet.training.loaders import Loader, Position
from xpnet.training.rollback import Steps
from xpnet.training.samples import Samples
from xpnet.training.step import ScoredNetwork, Scores, Step
from xpnet.training.strategy import LOCAL, Strategy


@dataclass
class Epoch:
    """How far training has come in one epoch, or in a lone step, which has no `number`."""

    number: int | None
    scores: Scores
    steps: int = 0
    rows: int = 0
    finished: bool = False
    totals: Sequence[Array] = ()
    """The values of the trainer's running sums to go on from, in an epoch that is resumed."""

    @property
    def position(self) -> Position:
        return Position(self.number, self.steps, self.rows)


class Trainer:
    """Trains and scores a network by one kind of step."""

    def __init__(self, network: ScoredNetwork, step: Step) -> None:
        self._network, self.step, self._sums = network, step, step.sums
        self._rollback = rollback.Rollback(step.bookkeeping)
        self._lock, self._busy = threading.RLock(), False

    # Taking steps

    def prepare(self, training: Loader, validation: Loader | None = None) -> dict[str, Direction]:
        """Get ready for a `fit`. Name the scores that it will log, and say which way is best."""
        logged: dict[str, Direction] = {}
        for loader, prefix in ((training, ""), (validation, "val_")):
            if loader is not None:
                sample, trains = loader.sample, loader is training
                self.step.prepare(sample, sample.first_rows(loader.batch_size), trains)
                logged |= {prefix + k: best for k, best in self.step.directions(trains).items()}
        return logged

    def new_epoch(self, number: int | None = None) -> Epoch:
        return Epoch(number, self.step.new_scores(True))

    @contextlib.contextmanager
    def exclusive(self, epoch: Epoch) -> Iterator[None]:
        """Hold the sums and the weights for the steps of one epoch. Other threads wait."""
        with self._lock:
            if self._busy:
                raise RuntimeError(
                    "A batch hook cannot train the model that is in the middle of an epoch. Use "
                    "on_epoch_end, or write a loop around train_on_batch."
                )
            try:
                self._busy, network = True, self._network
                self._sums.reset(network.backend, epoch.totals)
                with contextlib.ExitStack() as stack:
                    for optimizer in self.step.optimizers:
                        stack.enter_context(optimizer.training(network.layer))
                    yield
            finally:
                self._busy = False

    def train(
        self,
        epoch: Epoch,
        samples: Samples,
        start: int,
        batch_size: int,
        strategy: Strategy,
        one_step: bool,
        usual_rows: int | None,
    ) -> int:
        """Take steps for a short while, on the rows from `start` on. Return how many they used.

        A batch of any size but `usual_rows` may be padded, to share a program with other sizes.
        """
        left, network = len(samples.rows) - start, self._network
        whole = samples.whole_batch or min(batch_size, left)
        lone = strategy is LOCAL and whole != usual_rows
        if lone and may_pad(network.cache, network.backend, whole):
            rows: Rows = samples.rows[None, start : start + whole]
            steps = Steps(samples.columns, rows, whole, LOCAL, None, True, samples.layout)
            self._train_alone(epoch, samples, steps)
            return whole
        traced, program = self.step.compiled(samples, whole, strategy)
        size, pace = strategy.share_of(whole), Pace(program)
        count = 1 if one_step else min(pace.steps, left // size)
        count, due = strategy.agree_on_run(program, epoch.steps, whole, count, self._rollback.due)
        rows = samples.rows[start : start + count * size].reshape(count, size)
        steps = Steps(samples.columns, rows, whole, strategy, layout=samples.layout)
        self._rollback.before(program, steps, epoch.number, epoch.steps, due)
        with pace.sweep(samples.columns, rows) as observed:
            totals = self._sums.read()
            self._check_loss(epoch, samples, rows, totals, strategy)
            self._record(epoch, traced, count, whole, observed, totals)
        return rows.size

    def train_once(self, samples: Samples, check: BatchCheck | None = None) -> Logs:
        """Take one step on the whole of the columns, and return its scores.

        With a `check`, they have yet to be checked. A suspect batch gives no step or scores.
        """
        rows = len(samples.rows)
        steps = Steps(samples.columns, samples.rows[None], rows, LOCAL, check, True, samples.layout)
        self.step.prepare(samples, rows, True)
        with self.exclusive(epoch := self.new_epoch()):
            self._train_alone(epoch, samples, steps, samples.columns)
        return epoch.scores.logs() if epoch.steps else {}

    def _train_alone(
        self, epoch: Epoch, samples: Samples, steps: Steps, batch: Sequence[Array] = ()
    ) -> None:
        call, check = self.step.alone(samples, steps.whole, steps.check), steps.check
        self._rollback.before(call.program, steps, epoch.number, epoch.steps, self._rollback.due)
        observed = [each[None, ...] for each in call.outputs(batch or steps.first_batch())]
        totals = self._sums.read()
        if check and not totals[-1]:  # No finite step was counted.
            if math.isfinite(totals[0]):
                return
            with self._network.backend.scope():
                samples = Samples(check.encode(samples.columns), samples.rows)
        self._check_loss(epoch, samples, steps.rows, totals, LOCAL)
        self._record(epoch, call.trace, 1, steps.whole, observed, totals)

    def _record(
        self,
        epoch: Epoch,
        traced: Trace,
        steps: int,
        rows: int,
        observed: list[Array],
        totals: list[float],
    ) -> None:
        """Add some `steps` of so many `rows` each to the epoch."""
        epoch.steps += steps
        epoch.rows += steps * rows
        self.step.record(epoch.scores, traced, observed, rows, [*totals[:-1], epoch.rows])
        self._rollback.after(steps, totals[0] / epoch.rows)

    def epoch_state(self, epoch: Epoch) -> dict[str, Any]:
        """Return the epoch under way as plain data."""
        totals = [variable.numpy() for variable in self._sums.variables]
        counts = {"steps": epoch.steps, "rows": epoch.rows, "finished": epoch.finished}
        # Checkpoints hold these keys, so they cannot be renamed.
        return {"ledger": epoch.scores.get_state(), "totals": totals, **counts}

    def resumed_epoch(self, number: int, state: dict[str, Any]) -> Epoch:
        """Return the epoch that `epoch_state` described."""
        scores = self.step.new_scores(True)
        scores.set_state(state["ledger"])
        return Epoch(number, scores, *(state[k] for k in ("steps", "rows", "finished", "totals")))

    # Scoring

    def score(
        self,
        blocks: Iterable[Samples],
        batch_size: int | None,
        hooks: CallbackList,
        strategy: Strategy = LOCAL,
        pause: Callable[[], object] = lambda: None,
        aside: bool = False,
    ) -> Logs:
        """Return each score over the rows, in inference mode. Call `pause` now and then.

        The step has been prepared for these rows. A pass `aside` from training leaves the states
        of stateful layers as training had them.
        """
        kept = states_kept(self._network.layer) if aside else contextlib.nullcontext()
        with self._scoring(), kept:
            scores = self.step.new_scores(False)
            hooks.begin(self._network.layer, "test")
            if stepwise := strategy.any(hooks.watches("test"), "starting to validate"):
                blocks = (batch for samples in blocks for batch in samples.batches(batch_size))
            for number, samples in enumerate(blocks):
                if stepwise:
                    hooks.notify("on_test_batch_begin", number, {})
                for unchanged in self.step.score(scores, samples, batch_size, strategy):
                    if unchanged:  # Otherwise a run that resumes would make its draws again.
                        pause()
                if stepwise:
                    hooks.notify("on_test_batch_end", number, scores.logs(False))
                    if strategy.any(hooks.stopping("test"), "validating"):
                        break
            logs = scores.logs()
        hooks.notify("on_test_end", logs)
        return logs

    @contextlib.contextmanager
    def _scoring(self) -> Iterator[None]:
        """Have the metrics for the block. A batch hook may evaluate in the middle of an epoch."""
        with self._lock if self.step.keeps_state else contextlib.nullcontext():
            held = self.step.held_metrics() if self._busy else ()
            states = [metric.get_state() for metric in held]
            try:
                yield
            finally:
                for metric, state in zip(held, states, strict=True):
                    metric.set_state(state)

    # Divergence

    def check_weights(self) -> None:
        """Notice a last step that ruined the weights. Any earlier one shows in the next loss."""
        with self._lock:
            if (weight := rollback.first_not_finite(self._network.layer.trainable_weights)) is None:
                return
            with contextlib.nullcontext() if self._busy else self.exclusive(self.new_epoch()):
                message = f"The last step left NaN or infinity in the weight {weight.name!r}."
                restored, fault = self._go_back()
                cause = divergence.explain(fault, self._rate())
                raise DivergenceError(f"{message}{restored} {cause}")

    def drop_rollback(self) -> None:
        """Free the copy that a divergence would go back to."""
        with self._lock:
            if not self._busy:
                self._rollback = rollback.Rollback(self.step.bookkeeping)

    def _check_loss(
        self, epoch: Epoch, samples: Samples, rows: Rows, totals: list[float], strategy: Strategy
    ) -> None:
        """If the steps on `rows` diverged, go back, and try that batch again to find the cause."""
        if math.isfinite(totals[0]):
            return
        index = min(max(int(totals[-1]) - epoch.steps, 0), len(rows) - 1)
        at = "in this step" if epoch.number is None else f"at step {epoch.steps + index + 1}"
        restored, fault = self._go_back(index)
        batch = strategy.whole_batch(replace(samples, rows=rows[index]))
        batch, row = replace(batch, rows=np.sort(batch.rows)).as_one_batch(), None
        if (losses := self.step.row_losses(batch)) is not None:
            numbers = batch.rows if batch.origins is None else batch.origins[batch.rows]
            row = divergence.row_at_fault(numbers, losses)
        cause = divergence.explain(fault, self._rate(), row)
        raise DivergenceError(f"The loss stopped being finite {at}.{restored} {cause}")

    def _rate(self) -> float:
        return max((optimizer.learning_rate for optimizer in self.step.optimizers), default=1.0)

    def _go_back(self, index: int = -1) -> tuple[str, Fault | None]:
        """Restore the last good weights. Return words for that, and what went wrong later."""
        used, self._rollback = self._rollback, rollback.Rollback(self.step.bookkeeping)
        if not used.restore():
            return "", None
        return rollback.describe_restore(used), divergence.find_fault(self.step, used, index)
