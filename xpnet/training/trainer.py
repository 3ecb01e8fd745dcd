"""The training step as one graph, and scoring."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from xpnet.backends import Array, Backend, to_numpy
from xpnet.callbacks import Logs
from xpnet.errors import DivergenceError, warn
from xpnet.graph.program import Rows
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable
from xpnet.training.ledger import Ledger
from xpnet.training.objective import Objective
from xpnet.training.sweeps import Pace, Table, map_rows
from xpnet.transforms import Programs, grad


class Totals:
    """Running sums in float32, compensated (Kahan) to stay accurate over millions of steps."""

    def __init__(self, count: int) -> None:
        self._zeros = np.zeros(count, np.float32)
        self.sums = Variable(self._zeros, trainable=False, name="totals")
        self.excess = Variable(self._zeros, trainable=False, name="totals_excess")

    def reset(self, backend: Backend) -> None:
        for variable in (self.sums, self.excess):
            variable.move(backend)
            variable.assign(self._zeros)

    def add(self, values: Array) -> None:
        old, values = self.sums.value, values - self.excess.value
        new = old + values
        self.excess.assign((new - old) - values)
        self.sums.assign(new)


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
        self._ledger = Ledger(objective)
        # The last total counts the steps until one is not finite.
        self._totals = Totals(len(objective.means) + 1)
        self._lock, self._busy = threading.RLock(), False

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold the totals and the weights for one call of `train`. Other threads wait."""
        with self._lock:
            if self._busy:
                raise RuntimeError(
                    "A batch hook cannot train the model that is in the middle of an epoch. Use "
                    "on_epoch_end, or write a loop around train_on_batch."
                )
            try:
                self._busy = True
                with self._model.optimizer.training(self._model):
                    yield
            finally:
                # An AUC's ledger holds every output of the pass.
                self._busy, self._ledger = False, Ledger(self._objective)

    def train(
        self, table: Table, batch_size: int, backend: Backend, stepwise: bool = False
    ) -> Iterator[tuple[int, Logs]]:
        """Take one pass over the rows, now and then yielding the steps and the scores so far."""
        self._totals.reset(backend)
        self._ledger = ledger = Ledger(self._objective)
        done = steps = 0
        while done < len(table.rows):
            size = min(batch_size, len(table.rows) - done)
            _, program = self._programs.get((self, "train"), self._step, table.specs(size), backend)
            pace = Pace(program)
            count = 1 if stepwise else min(pace.steps, (len(table.rows) - done) // size)
            rows: Rows = table.rows[done : done + count * size].reshape(count, size)
            stacked = program.sweep(table.columns, rows)
            *sums, finite_steps = self._totals.sums.numpy().tolist()  # Waits for a GPU.
            ledger.add(stacked)
            pace.finished(count, stacked)
            done, steps = done + rows.size, steps + count
            if not np.isfinite(sums[0]):
                raise self._diverged(
                    f"The loss stopped being finite at step {int(finite_steps) + 1}, and the "
                    "weights may be ruined."
                )
            ledger.set_sums(sums, done)
            yield steps, ledger.logs(complete=done == len(table.rows))

    def scores(self) -> Logs:
        """Return every score of a pass of `train` that was cut short."""
        return self._ledger.logs()

    def check_weights(self, backend: Backend) -> None:
        """Notice a last step that ruined the weights. Any earlier one shows in the next loss."""
        xp, weights = backend.xp, self._model.trainable_weights
        with backend.scope():
            finite = [xp.all(xp.isfinite(backend.asarray(w.storage))) for w in weights]
            if finite and not (flags := to_numpy(xp.stack(finite))).all():
                name = weights[flags.argmin()].name
                raise self._diverged(f"The last step left NaN or infinity in the weight {name!r}.")

    def _diverged(self, what: str) -> DivergenceError:
        return DivergenceError(
            f"{what} Rebuild the model with a learning rate below "
            f"{self._model.optimizer.learning_rate:g}, scale inputs and targets to about 1, or "
            "look for a log, a root or a division of zero in your own layer or loss."
        )

    def score(self, table: Table, batch_size: int | None, backend: Backend) -> Logs:
        """Return each score over the rows, in inference mode."""
        count, ledger = len(self._objective.means), Ledger(self._objective)
        sums = np.zeros(count)
        for part in map_rows(
            self._programs, (self, "score"), self._rows, table, backend, batch_size
        ):
            sums += [to_numpy(values).sum(dtype=np.float64) for values in part[:count]]
            ledger.add(part[count:])
        ledger.set_sums(sums.tolist(), len(table.rows))
        return ledger.logs()

    def _rows(self, *columns: Array) -> list[Array]:
        means, observed = self._measure(columns, False)
        return means + observed

    def _step(self, *columns: Array) -> list[Array]:
        xp, weights = array_namespace(), self._model.trainable_weights

        def loss() -> tuple[Array, Any]:
            means, observed = self._measure(columns, True)
            sums = [xp.sum(values) for values in means]
            return sums[0] * (1 / columns[0].shape[0]), (sums, observed)

        gradients, (sums, observed) = grad(loss, wrt=weights, has_aux=True)()
        if weights:
            self._model.optimizer.apply(gradients, weights, rows=columns[0].shape[0])
        else:
            warn(f"{self._model!r} has no trainable weights, so training changes none.")
        finite = xp.isfinite(self._totals.sums.value[0] + sums[0])
        self._totals.add(xp.stack([*sums, xp.astype(finite, xp.float32)]))
        return list(observed)
