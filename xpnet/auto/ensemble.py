"""Training a few small networks side by side, each validated on rows that it is spared."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xpnet import layers, optimizers
from xpnet.auto import linear
from xpnet.auto.plan import Plan
from xpnet.backends import Backend, use_backend
from xpnet.callbacks import Callback, History, Logs
from xpnet.data import arrays
from xpnet.data.encoding import TableEncoder
from xpnet.data.tables import Table
from xpnet.models import Model, Sequential
from xpnet.training.progress import describe

_FOLDS = 5
_FOLD_ROWS = 1500
_EPOCHS_A_LINE = 20
_NO_GAIN = 1e-4
_CLEARLY = 0.85  # The average of the members does better than each of them is seen to.


class Choice(NamedTuple):
    """How long the networks train, and the penalty of a linear classifier if that beat them."""

    epochs: int
    penalty: float | None = None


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
        self._plan, self._encoder, self._table, self._y = plan, encoder, table, y
        self._classes, self._loss = classes, "crossentropy" if classes else "mse"
        with use_backend(backend):
            inputs = layers.Input((encoder.width,), name="encoded")
            used, members = _ever_nonzero(encoder, table), []
            for name in (f"member{number + 1}" for number in range(plan.members)):
                hidden = _mlp(plan, inputs, used, name)
                if classes:
                    members.append(layers.Dense(len(classes), name=name)(hidden))
                else:
                    members.append(_with_line(inputs, hidden, y.shape[1], name))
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
    ) -> tuple[Model, History, Choice]:
        """Train until validation stops improving, or for `epochs`. Also return what it chose."""
        spared = self._folds(seed)
        rows = np.flatnonzero(spared.any(axis=0))
        validation = self._table.take(rows), *self._targets(rows, spared[:, rows])
        stopping = _Stopping(self._plan.patience)
        found = self._fit(
            ~spared,
            epochs or self._plan.epochs,
            [] if epochs else [stopping],
            verbose,
            checkpoint,
            validation,
        )
        found.history = {name: found.history[name] for name in ("loss", "val_loss")}
        choice, model = Choice(epochs or stopping.kept_epochs), self._model
        if self._classes and self._plan.linear and not epochs:
            loss, penalty = linear.best_logistic(
                self._encoded(), self._y, len(self._classes), spared
            )
            if loss < _CLEARLY * stopping.least:
                choice, model = Choice(choice.epochs, penalty), self._logistic(penalty)
        return self._finished(model, found), found, choice

    def train(self, choice: Choice, checkpoint: Path | None, verbose: int) -> Model:
        """Train on every row, as a search has chosen."""
        if choice.penalty is not None:
            return self._finished(self._logistic(choice.penalty), None)
        self._fit(
            np.ones((self._plan.members, len(self._y)), bool),
            choice.epochs,
            [],
            verbose,
            checkpoint,
        )
        return self._finished(self._model, None)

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

    def _encoded(self) -> NDArray[Any]:
        return np.asarray(self._encoder.transform(self._encoder.numbers(self._table)))

    def _logistic(self, penalty: float) -> Model:
        """Return a linear classifier in the ensemble's place."""
        count, backend = len(self._classes or ()), self._model.backend
        stack = [
            layers.Input((self._encoder.width,), name="encoded"),
            layers.Dense(count, name="line"),
        ]
        model = Sequential(stack, name="table", classes=self._classes, backend=backend)
        model.preprocessing = self._encoder
        model.set_weights(*linear.logistic(self._encoded(), self._y, count, [penalty]))
        return model

    def _start_linear(self, counted: NDArray[np.bool_]) -> None:
        """Begin each member as the best linear fit to its rows."""
        x = self._encoded()
        for number, rows in enumerate(counted, 1):
            self._members.get_layer(f"member{number}_line").set_weights(
                linear.ridge(x[rows], self._y[rows])
            )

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
        if plan.linear and not self._classes:
            self._start_linear(counted)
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
            checkpoint=checkpoint,
        )

    def _finished(self, model: Model, history: History | None) -> Model:
        model.compile("adam", self._loss, ["accuracy" if self._classes else "r2_score"])
        model.history = history
        return model


def _mlp(plan: Plan, inputs: Any, used: NDArray[np.bool_], name: str) -> Any:
    """Return one member's last hidden layer."""
    x = _dropped(inputs, plan.input_dropout, f"{name}_dropout0")
    for depth, width in enumerate(plan.hidden, 1):
        dense = layers.Dense(width, "relu", name=f"{name}_hidden{depth}")
        x = _dropped(dense(x), plan.dropout, f"{name}_dropout{depth}")
        if depth == 1:  # Training never moves the weights of a constant input, so they must be 0.
            dense.kernel.assign(dense.kernel.numpy() * used[:, None])
    return x


def _dropped(x: Any, rate: float, name: str) -> Any:
    return layers.Dropout(rate, name=name)(x) if rate else x


def _with_line(inputs: Any, hidden: Any, units: int, name: str) -> Any:
    """Add an MLP to a linear model, which carries trends on past the training rows."""
    curve = layers.Dense(units, use_bias=False, kernel_initializer="zeros", name=f"{name}_curve")
    line = layers.Dense(units, kernel_initializer="zeros", name=f"{name}_line")
    return layers.Add(name=name)([curve(hidden), line(inputs)])


def _ever_nonzero(encoder: TableEncoder, table: Table) -> NDArray[np.bool_]:
    blocks = arrays.blocks(encoder.numbers(table))
    return np.asarray(np.any([encoder.transform(block).any(axis=0) for _, block in blocks], axis=0))


class _Stopping(Callback):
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


class _Report(Callback):
    """Epochs take milliseconds, so only some get a line."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if epoch == 0 or (epoch + 1) % _EPOCHS_A_LINE == 0:
            losses = {name: logs[name] for name in ("loss", "val_loss") if name in logs}
            print(f"Epoch {epoch + 1} - {describe(losses)}", file=sys.stderr, flush=True)
