"""The training step as one graph, running it over many batches, and scoring."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from xpnet._base.tracebacks import warn
from xpnet.backends import Array, Backend, to_numpy
from xpnet.callbacks import Logs
from xpnet.compiled import FunctionCache
from xpnet.errors import DivergenceError
from xpnet.graph.program import Program, Rows
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable
from xpnet.layers import Layer
from xpnet.objectives.objective import Objective
from xpnet.objectives.tracker import ScoreTracker
from xpnet.optimizers import Optimizer
from xpnet.training import rollback
from xpnet.training.batches import Pace, RowFunction
from xpnet.training.device_checks import BatchCheck
from xpnet.training.loaders import Position
from xpnet.training.samples import Samples
from xpnet.training.strategy import LOCAL, Strategy
from xpnet.transforms import grad


class ScoredNetwork(Protocol):
    """What a trainer needs of a model."""

    optimizer: Optimizer
    cache: FunctionCache

    @property
    def layer(self) -> Layer: ...

    @property
    def backend(self) -> Backend: ...

    def row_scores(self, batch: Sequence[Array], training: bool) -> tuple[list[Array], list[Array]]:
        """Run the model on a traced batch, and return what `Objective.rows` does."""


@dataclass
class Epoch:
    """How far training has come in one epoch, or in a lone step, which has no `number`."""

    number: int | None
    scores: ScoreTracker
    steps: int = 0
    rows: int = 0
    finished: bool = False
    totals: Sequence[Array] = ()
    """The values of the trainer's running sums to go on from, in an epoch that is resumed."""

    @property
    def position(self) -> Position:
        return Position(self.number, self.steps, self.rows)


class RunningSums:
    """Running sums in float32, compensated (Kahan) to stay accurate over millions of steps."""

    def __init__(self, count: int) -> None:
        self._zeros = np.zeros(count, np.float32)
        self.sums = Variable(self._zeros, trainable=False, name="totals")
        self.excess = Variable(self._zeros, trainable=False, name="totals_excess")
        self.variables = self.sums, self.excess

    def reset(self, backend: Backend, values: Sequence[Array] = ()) -> None:
        for variable, value in zip(self.variables, values or [self._zeros] * 2, strict=True):
            variable.move(backend)
            variable.store(backend.asarray(value))

    def read(self) -> list[float]:
        """Return the sums, which waits for a GPU."""
        sums: list[float] = to_numpy(self.sums.storage).tolist()
        return sums

    def add(self, values: Array) -> None:
        old, values = self.sums.value, values - self.excess.value
        new = old + values
        self.excess.assign((new - old) - values)
        self.sums.assign(new)


class Trainer:
    """Trains and scores a network under one objective."""

    def __init__(self, network: ScoredNetwork, objective: Objective) -> None:
        self._network, self.objective = network, objective
        # The last sum counts the steps until one is not finite.
        self._sums = RunningSums(len(objective.means) + 1)
        self._rollback = rollback.Rollback(self._sums.variables)
        self._lock, self._busy = threading.RLock(), False

    # The step

    def program(
        self,
        samples: Samples,
        rows: int,
        strategy: Strategy = LOCAL,
        check: BatchCheck | None = None,
    ) -> Program:
        """Return the step for a batch of so many `rows`, of which this process has its share."""
        network, specs = self._network, samples.specs(strategy.share_of(rows))
        step = functools.partial(self._step, strategy, rows)
        step = functools.partial(check.around, step) if check else step
        key = self.objective, "train", strategy, rows, check
        return network.cache.compile(key, step, specs, network.backend).program

    def forward(self, columns: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """Trace the forward pass of a training step."""
        return self._network.row_scores(columns, True)

    def _step(self, strategy: Strategy, rows: int, *columns: Array) -> list[Array]:
        """Trace one step: the loss, its gradient, the update, and the sums for the logs."""
        xp, network = array_namespace(), self._network
        weights = network.layer.trainable_weights
        strategy.begin_step(self.forward, columns, rows, network.backend)

        def loss() -> tuple[Array, Any]:
            means, observed = self.forward(columns)
            sums = list(map(strategy.sum_rows, means))
            return sums[0] * (1 / rows), (sums, observed)

        gradients, (sums, observed) = grad(loss, wrt=weights, has_aux=True)()
        both = strategy.all_reduce([*gradients, *sums])
        gradients, sums = both[: len(weights)], both[len(weights) :]
        if weights:
            network.optimizer.apply(gradients, weights, rows=rows)
        else:
            warn(f"{network.layer!r} has no trainable weights, so training changes none.")
        finite = xp.isfinite(self._sums.sums.value[0] + sums[0])
        self._sums.add(xp.stack([*sums, xp.astype(finite, xp.float32)]))
        return list(observed)

    # Taking steps

    def new_epoch(self, number: int | None = None) -> Epoch:
        return Epoch(number, ScoreTracker(self.objective))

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
                with network.optimizer.training(network.layer):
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
    ) -> int:
        """Take steps for a short while, on the rows from `start` on. Return how many they used."""
        left = len(samples.rows) - start
        whole = samples.whole_batch or min(batch_size, left)
        program, size = self.program(samples, whole, strategy), strategy.share_of(whole)
        pace = Pace(program)
        count = 1 if one_step else min(pace.steps, left // size)
        count, due = strategy.agree_on_run(program, epoch.steps, whole, count, self._rollback.due)
        self._rollback.before(program, epoch.number, epoch.steps, due)
        rows: Rows = samples.rows[start : start + count * size].reshape(count, size)
        with pace.sweep(samples.columns, rows) as observed:
            totals = self._sums.read()
            self._check_loss(epoch, samples, rows, totals, strategy)
            observed[:] = strategy.collect(observed, whole)
            self._record(epoch, count, whole, observed, totals)
        return rows.size

    def train_once(self, samples: Samples, check: BatchCheck | None = None) -> Logs:
        """Take one step on the whole of the columns, and return its scores.

        With a `check`, they have yet to be checked. A suspect batch gives no step or scores.
        """
        with self.exclusive(epoch := self.new_epoch()):
            program = self.program(samples, len(samples.rows), LOCAL, check)
            self._rollback.before(program, None, 0, self._rollback.due)
            observed = [each[None, ...] for each in program(*samples.columns)]
            totals = self._sums.read()
            if check and not totals[-1]:  # No finite step was counted.
                if math.isfinite(totals[0]):
                    return {}
                with self._network.backend.scope():
                    samples = Samples(check.encode(samples.columns), samples.rows)
            self._check_loss(epoch, samples, samples.rows[None], totals, LOCAL)
            self._record(epoch, 1, len(samples.rows), observed, totals)
        return epoch.scores.logs()

    def _record(
        self, epoch: Epoch, steps: int, rows: int, observed: list[Array], totals: list[float]
    ) -> None:
        """Add some `steps` of so many `rows` each to the epoch."""
        epoch.scores.add(observed, leading=2)
        epoch.steps += steps
        epoch.rows += steps * rows
        epoch.scores.set_sums(totals[:-1], epoch.rows)
        self._rollback.after(steps, totals[0] / epoch.rows)

    def epoch_state(self, epoch: Epoch) -> dict[str, Any]:
        """Return the epoch under way as plain data."""
        totals = [variable.numpy() for variable in self._sums.variables]
        counts = {"steps": epoch.steps, "rows": epoch.rows, "finished": epoch.finished}
        # Checkpoints hold these keys, so they cannot be renamed.
        return {"ledger": epoch.scores.get_state(), "totals": totals, **counts}

    def resumed_epoch(self, number: int, state: dict[str, Any]) -> Epoch:
        """Return the epoch that `epoch_state` described."""
        scores = ScoreTracker(self.objective)
        scores.set_state(state["ledger"])
        return Epoch(number, scores, *(state[k] for k in ("steps", "rows", "finished", "totals")))

    # Scoring

    def score(
        self,
        blocks: Iterable[Samples],
        batch_size: int | None,
        strategy: Strategy = LOCAL,
        pause: Callable[[], object] = lambda: None,
    ) -> Logs:
        """Return each score over the rows, in inference mode. Call `pause` now and then."""
        count, scores = len(self.objective.means), ScoreTracker(self.objective)
        sums, rows, function = [0.0] * count, 0, self._scoring()
        for samples in blocks:
            rows += len(samples.rows)
            for part in strategy.map_rows(function, samples, batch_size):
                sums = list(map(_added, sums, part[:count]))
                scores.add(part[count:])
                pause()
        scores.set_sums(sums, rows)
        return scores.logs()

    def _scoring(self) -> RowFunction:
        network = self._network

        def scores(*columns: Array) -> list[Array]:
            means, observed = network.row_scores(columns, False)
            return means + observed

        return RowFunction(network.cache, (self.objective, "score"), scores, network.backend)

    # Divergence

    def check_weights(self) -> None:
        """Notice a last step that ruined the weights. Any earlier one shows in the next loss."""
        with self._lock:
            if (weight := rollback.first_not_finite(self._network.layer.trainable_weights)) is None:
                return
            with contextlib.nullcontext() if self._busy else self.exclusive(self.new_epoch()):
                message = f"The last step left NaN or infinity in the weight {weight.name!r}."
                message += self._go_back()
                cause = rollback.cause_in_gradient(self._network.optimizer.learning_rate)
                raise DivergenceError(f"{message} {cause}")

    def drop_rollback(self) -> None:
        """Free the copy that a divergence would go back to."""
        with self._lock:
            if not self._busy:
                self._rollback = rollback.Rollback(self._sums.variables)

    def _check_loss(
        self, epoch: Epoch, samples: Samples, rows: Rows, totals: list[float], strategy: Strategy
    ) -> None:
        """If the steps on `rows` diverged, go back, and try that batch again to find the cause."""
        if math.isfinite(totals[0]):
            return
        index = min(max(int(totals[-1]) - epoch.steps, 0), len(rows) - 1)
        at = "in this step" if epoch.number is None else f"at step {epoch.steps + index + 1}"
        message = f"The loss stopped being finite {at}.{self._go_back()}"
        batch = Samples(samples.columns, np.sort(rows[index])).as_one_batch()
        losses = np.concatenate([to_numpy(part[0]) for part in self._scoring().map(batch, None)])
        numbers = batch.rows if samples.origins is None else samples.origins[batch.rows]
        every = strategy.gather((numbers, losses), "looking into a divergence")
        numbers, losses = map(np.concatenate, zip(*every, strict=True))
        cause = rollback.cause_in_loss(numbers, losses, self._network.optimizer.learning_rate)
        raise DivergenceError(f"{message} {cause}")

    def _go_back(self) -> str:
        if not self._rollback.restore():
            return ""
        used, self._rollback = self._rollback, rollback.Rollback(self._sums.variables)
        return rollback.describe_restore(used)


def _added(total: float, values: Array) -> float:
    """Add one value after another, so that it does not matter how many come at once."""
    terms = to_numpy(values).astype(np.float64)
    terms[0] += total
    return float(np.add.accumulate(terms)[-1])
