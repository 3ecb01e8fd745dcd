"""Training a few small networks side by side, each validated on a different fold of the rows."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xpnet import layers, optimizers
from xpnet.auto import linear
from xpnet.auto.table_models import TablePlan, classifier, regressor
from xpnet.auto.targets import are_amounts
from xpnet.backends import Backend, use_backend
from xpnet.callbacks import Callback, History, Logs
from xpnet.data import arrays
from xpnet.data.encoding import TableEncoder
from xpnet.data.tables import Table
from xpnet.graph.program import Rows
from xpnet.models import Model, Sequential
from xpnet.training.progress import describe

_EPOCHS_A_LINE = 20
_NO_GAIN = 1e-4
_FOLDS = 5
_FOLD_ROWS = 1500
# A linear model must get below this share of the members' loss, as their average beats each one.
_LINEAR_MARGIN = 0.85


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
    """Print the losses of every twentieth epoch. An epoch takes only milliseconds."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if epoch == 0 or (epoch + 1) % _EPOCHS_A_LINE == 0:
            losses: Logs = {name: logs[name] for name in ("loss", "val_loss") if name in logs}
            print(f"Epoch {epoch + 1} - {describe(losses)}", file=sys.stderr, flush=True)


class Hyperparameters(NamedTuple):
    """The hyperparameters that validation chose."""

    epochs: int
    penalty: float | None = None
    """The L2 penalty of a linear classifier, if that beat the networks."""
    network_share: Any = 1.0
    """For each target of a regression, the networks' share beside that of a linear fit."""


class Settings(NamedTuple):
    """What the run that is scored and the final one have in common."""

    rows: int
    """The number of rows that are not held out, for which both are planned."""
    backend: Backend
    distributed: bool = False
    class_weight: NDArray[np.float64] | None = None
    max_bytes: int | None = None
    """The most that the model may take as C."""


class Ensemble:
    """Fresh networks for a table. `y` holds indices into `classes`, or a column for each target."""

    def __init__(
        self,
        encoder: TableEncoder,
        table: Table,
        y: NDArray[Any],
        classes: Sequence[Any] | None,
        settings: Settings,
    ) -> None:
        self._distributed, backend = settings.distributed, settings.backend
        self._class_weight = settings.class_weight
        plan = TablePlan.of(settings.rows, encoder.width, len(classes or y.T), not classes)
        self._plan, self._encoder, self._table, self._y = plan, encoder, table, y
        self._classes, self._loss = classes, "crossentropy" if classes else "mse"
        with use_backend(backend):
            inputs = layers.Input((encoder.width,), name="encoded")
            make, units = (classifier, len(classes)) if classes else (regressor, y.shape[1])
            used = _ever_nonzero(encoder, table)
            members = [make(plan, inputs, used, units, name) for name in _names(plan)]
            output = layers.Average(name="average")(members)
            if not classes:
                centre, scale = y.mean(axis=0), np.where(np.ptp(y, axis=0), y.std(axis=0), 1.0)
                self._y = ((y - centre) / scale).astype(np.float32)
                output = layers.Rescaling(scale.tolist(), centre.tolist(), name="target")(output)
                output = layers.ReLU(name="floor")(output) if are_amounts(y) else output
            self._members = Model(inputs, members, name="members", backend=backend)
            self._model = Model(inputs, output, name="table", classes=classes, backend=backend)
        self._members.preprocessing = self._model.preprocessing = encoder

    def search(
        self,
        first: Rows,
        later: NDArray[np.bool_] | None,
        epochs: int | None,
        seed: int,
        checkpoint: Path | None,
        verbose: int,
    ) -> tuple[Model, History, Hyperparameters]:
        """Train until validation stops improving, or for `epochs`. Also return what it chose.

        Rows with the same entry in `first` are duplicates or a group, and stay in the same fold.
        If `later` marks some rows, those alone are validated on.
        """
        _, originals, copies = np.unique(first, return_index=True, return_inverse=True)
        folds = self._folds(self._y[originals], seed)[:, copies]
        folds = folds if later is None else np.broadcast_to(later, folds.shape)
        rows = np.flatnonzero(folds.any(axis=0))
        validation = self._table.take(rows), *self._targets(rows, folds[:, rows])
        stopping, ridges = Stopping(self._plan.patience), self._ridges(~folds)
        self._blend(ridges, 0.0)
        found = self._fit(
            ~folds,
            epochs or self._plan.epochs,
            [] if epochs else [stopping],
            verbose,
            checkpoint,
            validation,
        )
        found.history = {name: found.history[name] for name in ("loss", "val_loss")}
        chosen, model = Hyperparameters(epochs or stopping.kept_epochs), self._model
        if ridges:
            chosen = chosen._replace(network_share=self._best_network_share(ridges, folds))
            self._blend(ridges, chosen.network_share)
        elif self._classes and self._plan.linear and not epochs:
            x, count = self._encoded(), len(self._classes)
            loss, penalty = linear.best_logistic(x, self._y, count, folds)
            if loss < _LINEAR_MARGIN * stopping.least:
                chosen, model = chosen._replace(penalty=penalty), self._logistic(penalty)
        return self._finished(model, found), found, chosen

    def train(self, chosen: Hyperparameters, checkpoint: Path | None, verbose: int) -> Model:
        """Train on every row, as a search has chosen."""
        if chosen.penalty is not None:
            return self._finished(self._logistic(chosen.penalty), None)
        every = np.ones((self._plan.members, len(self._y)), bool)
        ridges = self._ridges(every[:1]) * len(every)
        self._blend(ridges, 0.0)
        self._fit(every, chosen.epochs, [], verbose, checkpoint)
        self._blend(ridges, chosen.network_share)
        return self._finished(self._model, None)

    def _folds(self, y: NDArray[Any], seed: int) -> NDArray[np.bool_]:
        """Mark each member's validation rows. No row is two members', and classes keep shares."""
        order = np.random.default_rng(seed).permutation(len(y))
        if self._classes:
            order = order[np.argsort(y[order], kind="stable")]
        folds = np.empty(len(order), int)
        folds[order] = np.arange(len(order)) % max(_FOLDS, len(order) // _FOLD_ROWS)
        return np.asarray(folds == np.arange(self._plan.members)[:, None])

    def _targets(self, rows: NDArray[Any], included: NDArray[np.bool_]) -> tuple[Any, Any]:
        """Return each member's targets, and weights that make its loss a mean over its rows."""
        weights = (included / included.mean(axis=1, keepdims=True)).astype(np.float32)
        if self._class_weight is not None:
            weights *= self._class_weight[self._y[rows]]
        return [self._y[rows]] * len(included), list(weights)

    def _encoded(self) -> NDArray[Any]:
        return np.asarray(self._encoder.transform(self._encoder.numbers(self._table)))

    def _logistic(self, penalty: float) -> Model:
        """Return a linear classifier in the ensemble's place."""
        count, backend = len(self._classes or ()), self._model.backend
        stack: list[Any] = [
            layers.Input((self._encoder.width,), name="encoded"),
            layers.Dense(count, name="line"),
        ]
        model = Sequential(stack, name="table", classes=self._classes, backend=backend)
        model.preprocessing = self._encoder
        model.set_weights(*linear.logistic(self._encoded(), self._y, count, [penalty]))
        return model

    def _ridges(self, included: NDArray[np.bool_]) -> list[Any]:
        """Return the best linear fit to each member's rows, if the plan has room for that."""
        if self._classes or not self._plan.linear:
            return []
        x = self._encoded()
        return [linear.ridge(x[rows], self._y[rows]) for rows in included]

    def _best_network_share(self, ridges: list[Any], folds: NDArray[np.bool_]) -> Any:
        """Return for each target the share of the way from ridge to network that validates best."""
        x, networks = self._encoded(), np.array(self._members.predict(self._table))
        lines = np.array([x @ kernel + bias for kernel, bias in ridges])
        change, wanted = (networks - lines)[folds], (self._y - lines)[folds]
        return np.clip((change * wanted).sum(axis=0) / ((change**2).sum(axis=0) + 1e-30), 0, 1)

    def _blend(self, ridges: list[Any], network_share: Any) -> None:
        """Make each member `network_share` times itself, plus the rest times its linear fit."""
        for name, ridge in zip(_names(self._plan), ridges, strict=False):
            curve, line = (self._members.get_layer(f"{name}_{part}") for part in ("curve", "line"))
            curve.set_weights([network_share * curve.get_weights()[0]])
            pairs = zip(line.get_weights(), ridge, strict=True)
            line.set_weights(
                [network_share * own + (1 - network_share) * fitted for own, fitted in pairs]
            )

    def _fit(
        self,
        included: NDArray[np.bool_],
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
        y, weights = self._targets(rows, included[:, rows] & (np.arange(len(rows)) < count))
        return self._members.fit(
            self._table.take(rows),
            y,
            sample_weight=weights,
            epochs=epochs,
            batch_size=plan.batch_size,
            validation_data=validation,
            callbacks=[*callbacks, Report()] if verbose else callbacks,
            verbose=0,
            checkpoint=checkpoint,
            distributed=self._distributed,
        )

    def _finished(self, model: Model, history: History | None) -> Model:
        model.compile("adam", self._loss, ["accuracy" if self._classes else "r2_score"])
        model.history = history
        return model


def _names(plan: TablePlan) -> list[str]:
    return [f"member{number + 1}" for number in range(plan.members)]


def _ever_nonzero(encoder: TableEncoder, table: Table) -> NDArray[np.bool_]:
    blocks = arrays.blocks(encoder.numbers(table))
    return np.asarray(np.any([encoder.transform(block).any(axis=0) for _, block in blocks], axis=0))
