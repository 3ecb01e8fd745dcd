"""The training step as one graph, and scoring."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnet._base.tracebacks import warn
from xpnet.backends import Array, to_numpy
from xpnet.backends.ranks import ALONE, Ranks
from xpnet.callbacks import Logs
from xpnet.errors import DivergenceError
from xpnet.graph.program import Program, Rows
from xpnet.graph.sharding import Shard
from xpnet.graph.tracer import array_namespace
from xpnet.training import divergence, mixing, rowwise, sharing
from xpnet.training.guard import Guard
from xpnet.training.ledger import Ledger
from xpnet.training.objective import Objective
from xpnet.training.rollback import Rollback, first_not_finite
from xpnet.training.sweeps import Pace, Table, map_rows
from xpnet.training.totals import Totals
from xpnet.transforms import Programs, grad


@dataclass
class Pass:
    """How far training has come in one epoch, or in a lone step, which has no `epoch`."""

    epoch: int | None
    ledger: Ledger
    steps: int = 0
    rows: int = 0
    finished: bool = False
    totals: Sequence[Array] = ()
    """The values of `Totals.variables` to go on from, in a pass that is resumed."""


class Trainer:
    """Trains `model` on `measure(columns, training)`, which gives the objective's `rows`."""

    def __init__(
        self,
        model: Any,
        measure: Callable[[Sequence[Array], bool], tuple[list[Array], list[Array]]],
        objective: Objective,
        programs: Programs,
    ) -> None:
        self._model, self._measure = model, measure
        self._objective, self._programs = objective, programs
        # The last total counts the steps until one is not finite.
        self._totals = Totals(len(objective.means) + 1)
        self._rollback = Rollback(self._totals.variables)
        self._lock, self._busy = threading.RLock(), False

    def new_pass(self, epoch: int | None = None) -> Pass:
        return Pass(epoch, Ledger(self._objective))

    def state_of(self, current: Pass) -> dict[str, Any]:
        """Return the pass under way as plain data."""
        totals = [variable.numpy() for variable in self._totals.variables]
        counts = {"steps": current.steps, "rows": current.rows, "finished": current.finished}
        return {"ledger": current.ledger.get_state(), "totals": totals, **counts}

    def pass_from(self, epoch: int, state: dict[str, Any]) -> Pass:
        """Return the pass that `state_of` described."""
        ledger = Ledger(self._objective)
        ledger.set_state(state["ledger"])
        return Pass(epoch, ledger, *(state[k] for k in ("steps", "rows", "finished", "totals")))

    def forget(self) -> None:
        """Drop the copy that a divergence would go back to."""
        with self._lock:
            if not self._busy:
                self._rollback = Rollback(self._totals.variables)

    @contextlib.contextmanager
    def exclusive(self, current: Pass) -> Iterator[None]:
        """Hold the totals and the weights for the steps of one pass. Other threads wait."""
        with self._lock:
            if self._busy:
                raise RuntimeError(
                    "A batch hook cannot train the model that is in the middle of an epoch. Use "
                    "on_epoch_end, or write a loop around train_on_batch."
                )
            try:
                self._busy = True
                self._totals.reset(self._model.backend, current.totals)
                with self._model.optimizer.training(self._model):
                    yield
            finally:
                self._busy = False

    def program(self, table: Table, batch_size: int, guard: Guard | None = None) -> Program:
        """Return the step for such a batch."""
        specs, backend = table.specs(batch_size), self._model.backend
        step = functools.partial(self._step, table.shard)
        step = functools.partial(guard.around, step) if guard else step
        return self._programs.get((self, "train", table.shard, guard), step, specs, backend)[1]

    def check_sharing(self, table: Table) -> None:
        """Refuse a model whose batches cannot be divided among ranks."""
        mixing.refuse_mixing(self._in_training, table, self._model.backend)

    def train(
        self, current: Pass, table: Table, start: int, batch_size: int, one_step: bool = False
    ) -> int:
        """Take steps for a short while, on the rows from `start` on. Return how many they used."""
        left, shard = len(table.rows) - start, table.shard
        size = shard.width if shard else min(batch_size, left)
        program = self.program(table, size)
        count, due = 1 if one_step else min(Pace(program).steps, left // size), self._rollback.due
        if shard:
            count, due = sharing.agreed_run(shard, program, current.steps, count, due)
        self._rollback.before(program, current.epoch, current.steps, due)
        pace = Pace(program)
        rows: Rows = table.rows[start : start + count * size].reshape(count, size)
        stacked = program.sweep(table.columns, rows)
        pace.finished(count, self._record(current, table, rows, stacked, self._totals.read()))
        return rows.size

    def step(self, table: Table, guard: Guard | None = None) -> Logs:
        """Take one step on the whole of a table's columns, which is a pass of its own.

        With a `guard`, they have yet to be checked, and doubts change nothing and give no logs.
        """
        with self.exclusive(current := self.new_pass()):
            program = self.program(table, len(table.rows), guard)
            self._rollback.before(program, None, 0, self._rollback.due)
            stacked = [each[None, ...] for each in program(*table.columns)]
            totals = self._totals.read()
            if guard and not totals[-1]:  # No finite step was counted.
                if math.isfinite(totals[0]):
                    return {}
                with self._model.backend.scope():
                    table = Table(guard.encode(table.columns), table.rows)
            self._record(current, table, table.rows[None], stacked, totals)
        return current.ledger.logs()

    def _record(
        self, current: Pass, table: Table, rows: Rows, stacked: list[Array], totals: list[float]
    ) -> list[Array]:
        """Add the steps just taken on `rows` to the pass. Return their whole batches' results."""
        (count, size), shard, (*sums, finite_steps) = rows.shape, table.shard, totals
        if not math.isfinite(sums[0]):
            index = min(max(int(finite_steps) - current.steps, 0), count - 1)
            batch = Table(table.columns, np.sort(rows[index]), table.origins, shard)
            raise self._loss_diverged(current, current.steps + index + 1, batch)
        stacked = sharing.whole_batches(shard, stacked) if shard else stacked
        current.ledger.add(stacked, leading=2)
        current.steps += count
        current.rows += count * (shard.rows if shard else size)
        current.ledger.set_sums(sums, current.rows)
        self._rollback.after(count, sums[0] / current.rows)
        return stacked

    def check_weights(self) -> None:
        """Notice a last step that ruined the weights. Any earlier one shows in the next loss."""
        with self._lock:
            if (weight := first_not_finite(self._model.trainable_weights)) is None:
                return
            with contextlib.nullcontext() if self._busy else self.exclusive(self.new_pass()):
                message = f"The last step left NaN or infinity in the weight {weight.name!r}."
                message += self._go_back()
                cause = divergence.cause_in_gradient(self._model.optimizer.learning_rate)
                raise DivergenceError(f"{message} {cause}")

    def _loss_diverged(self, current: Pass, step: int, batch: Table) -> DivergenceError:
        """Go back to finite weights, and try the batch on them to find the likely cause."""
        at = "in this step" if current.epoch is None else f"at step {step}"
        message = f"The loss stopped being finite {at}.{self._go_back()}"
        losses = np.concatenate([to_numpy(part[0]) for part in self._scored(batch, None)])
        cause = divergence.cause_in_loss(batch, losses, self._model.optimizer.learning_rate)
        return DivergenceError(f"{message} {cause}")

    def _go_back(self) -> str:
        if not self._rollback.restore():
            return ""
        used, self._rollback = self._rollback, Rollback(self._totals.variables)
        return divergence.restored(used)

    def score(
        self,
        tables: Iterable[Table],
        batch_size: int | None,
        pause: Callable[[], object] = lambda: None,
        ranks: Ranks = ALONE,
    ) -> Logs:
        """Return each score over the rows, in inference mode. Call `pause` now and then."""
        count, ledger = len(self._objective.means), Ledger(self._objective)
        sums, rows = [0.0] * count, 0
        scored = functools.partial(self._scored, batch_size=batch_size)
        for table in tables:
            rows += len(table.rows)
            parts = (
                sharing.mapped_together(scored, table, ranks) if ranks.size > 1 else scored(table)
            )
            for part in parts:
                sums = list(map(_added, sums, part[:count]))
                ledger.add(part[count:])
                pause()
        ledger.set_sums(sums, rows)
        return ledger.logs()

    def _scored(self, table: Table, batch_size: int | None) -> Iterator[list[Array]]:
        backend = self._model.backend
        return map_rows(self._programs, (self, "score"), self._rows, table, backend, batch_size)

    def _rows(self, *columns: Array) -> list[Array]:
        means, observed = self._measure(columns, False)
        return means + observed

    def _in_training(self, columns: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        return self._measure(columns, True)

    def _step(self, shard: Shard | None, *columns: Array) -> list[Array]:
        xp, weights = array_namespace(), self._model.trainable_weights
        rows, total = (shard.rows, shard.own_sum) if shard else (columns[0].shape[0], xp.sum)
        if shard:
            mixing.refuse_branching(self._in_training, columns, shard)
            rowwise.enter(shard, self._in_training, columns)

        def loss() -> tuple[Array, Any]:
            means, observed = self._in_training(columns)
            sums = [total(values) for values in means]
            return sums[0] * (1 / rows), (sums, observed)

        gradients, (sums, observed) = grad(loss, wrt=weights, has_aux=True)()
        if shard:
            both = shard.all_reduce_flat([*gradients, *sums])
            gradients, sums = both[: len(weights)], both[len(weights) :]
        if weights:
            self._model.optimizer.apply(gradients, weights, rows=rows)
        else:
            warn(f"{self._model!r} has no trainable weights, so training changes none.")
        finite = xp.isfinite(self._totals.sums.value[0] + sums[0])
        self._totals.add(xp.stack([*sums, xp.astype(finite, xp.float32)]))
        return list(observed)


def _added(total: float, values: Array) -> float:
    """Add one value after another, so that it does not matter how many come at once."""
    terms = to_numpy(values).astype(np.float64)
    terms[0] += total
    return float(np.add.accumulate(terms)[-1])
