"""Training a few small networks side by side, each validated on rows that it is spared."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet import layers, optimizers
from xpnet.auto.plan import Plan
from xpnet.backends import Backend, use_backend
from xpnet.callbacks import Callback, EarlyStopping, History, Logs
from xpnet.data import arrays
from xpnet.data.encoding import TableEncoder
from xpnet.data.tables import Table
from xpnet.models import Model
from xpnet.training.progress import describe

_FOLDS = 5
_FOLD_ROWS = 1500
_EPOCHS_A_LINE = 10


class Ensemble:
    """Fresh networks for a table. `y` holds indices into `classes`, or a column for each target."""

    def __init__(
        self,
        plan: Plan,
        encoder: TableEncoder,
        table: Table,
        y: NDArray[Any],
        classes: Sequence[Any] | None,
        backend: Backend,
    ) -> None:
        self._plan, self._table, self._y = plan, table, y
        self._classes, self._loss = classes, "crossentropy" if classes else "mse"
        with use_backend(backend):
            inputs = layers.Input((encoder.width,), name="encoded")
            units, used = len(classes) if classes else y.shape[1], _ever_nonzero(encoder, table)
            members = [_member(plan, inputs, used, units, n + 1) for n in range(plan.members)]
            output = layers.Average(name="average")(members)
            if not classes:
                centre, scale = y.mean(axis=0), np.where(np.ptp(y, axis=0), y.std(axis=0), 1.0)
                self._y = ((y - centre) / scale).astype(np.float32)
                output = layers.Rescaling(scale.tolist(), centre.tolist(), name="target")(output)
            self._members = Model(inputs, members, name="members", backend=backend)
            self._model = Model(inputs, output, name="table", classes=classes, backend=backend)
        self._members.preprocessing = self._model.preprocessing = encoder

    def search(
        self, epochs: int | None, seed: int, checkpoint: Path | None, verbose: int
    ) -> tuple[Model, History, int]:
        """Train until validation stops improving, or for `epochs`. Also return the epochs kept."""
        spared = self._folds(seed)
        rows = np.flatnonzero(spared.any(axis=0))
        validation = self._table.take(rows), *self._targets(rows, spared[:, rows])
        stopping = EarlyStopping(
            min_delta=1e-5, patience=self._plan.patience, restore_best_weights=True
        )
        found = self._fit(
            ~spared,
            epochs or self._plan.epochs,
            [] if epochs else [stopping],
            verbose,
            checkpoint,
            validation,
        )
        found.history = {name: found.history[name] for name in ("loss", "val_loss")}
        return self._finished(found), found, epochs or (stopping.best_epoch or 0) + 1

    def train(self, epochs: int, checkpoint: Path | None, verbose: int) -> Model:
        """Train every member on every row."""
        self._fit(
            np.ones((self._plan.members, len(self._y)), bool), epochs, [], verbose, checkpoint
        )
        return self._finished(None)

    def _folds(self, seed: int) -> NDArray[np.bool_]:
        """Mark each member's validation rows. No row is two members', and classes keep shares."""
        order = np.random.default_rng(seed).permutation(len(self._y))
        if self._classes:
            order = order[np.argsort(self._y[order], kind="stable")]
        folds = np.empty(len(order), int)
        folds[order] = np.arange(len(order)) % max(_FOLDS, len(order) // _FOLD_ROWS)
        return np.asarray(folds == np.arange(self._plan.members)[:, None])

    def _targets(self, rows: NDArray[Any], counted: NDArray[np.bool_]) -> tuple[Any, Any]:
        """Return each member's targets, and weights that make its loss a mean over its rows."""
        weights = (counted / counted.mean(axis=1, keepdims=True)).astype(np.float32)
        return [self._y[rows]] * len(counted), list(weights)

    def _fit(
        self,
        counted: NDArray[np.bool_],
        epochs: int,
        callbacks: list[Callback],
        verbose: int,
        checkpoint: Path | None,
        validation: tuple[Any, ...] | None = None,
    ) -> History:
        plan, count = self._plan, len(self._y)
        optimizer = optimizers.AdamW(
            plan.learning_rate,
            weight_decay=plan.weight_decay,
            use_ema=True,
            ema_momentum=1 - 1 / plan.averaged_steps,
        )
        self._members.compile(optimizer, self._loss, loss_weights=1 / plan.members)
        # Rows without weight fill the last batch, so that one compiled step serves all.
        rows = np.resize(np.arange(count), count + -count % plan.batch_size)
        y, weights = self._targets(rows, counted[:, rows] & (np.arange(len(rows)) < count))
        return self._members.fit(
            self._table.take(rows),
            y,
            sample_weight=weights,
            epochs=epochs,
            batch_size=plan.batch_size,
            validation_data=validation,
            callbacks=[*callbacks, _Report()] if verbose else callbacks,
            verbose=0,
            **({"checkpoint": checkpoint} if checkpoint else {}),
        )

    def _finished(self, history: History | None) -> Model:
        self._model.compile("adam", self._loss, ["accuracy" if self._classes else "r2_score"])
        self._model.history = history
        return self._model


def _member(plan: Plan, inputs: Any, used: NDArray[np.bool_], units: int, number: int) -> Any:
    """Make an MLP beside a linear model, which carries trends on past the training rows."""
    x, name = inputs, f"member{number}"
    for depth, width in enumerate(plan.hidden, 1):
        dense = layers.Dense(width, "relu", name=f"{name}_hidden{depth}")
        x = layers.Dropout(plan.dropout, name=f"{name}_dropout{depth}")(dense(x))
        if depth == 1:  # Training never moves the weights of a constant input, so they must be 0.
            dense.kernel.assign(dense.kernel.numpy() * used[:, None])
    curve = layers.Dense(units, kernel_initializer="zeros", name=f"{name}_output")(x)
    line = layers.Dense(units, use_bias=False, kernel_initializer="zeros", name=f"{name}_linear")
    return layers.Add(name=name)([curve, line(inputs)])


def _ever_nonzero(encoder: TableEncoder, table: Table) -> NDArray[np.bool_]:
    blocks = arrays.blocks(encoder.numbers(table))
    return np.asarray(np.any([encoder.transform(block).any(axis=0) for _, block in blocks], axis=0))


class _Report(Callback):
    """Epochs take milliseconds, so only some get a line."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if epoch == 0 or (epoch + 1) % _EPOCHS_A_LINE == 0:
            losses = {name: logs[name] for name in ("loss", "val_loss") if name in logs}
            print(f"Epoch {epoch + 1} - {describe(losses)}", file=sys.stderr, flush=True)
