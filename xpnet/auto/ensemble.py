"""Training a few small networks side by side, each validated on a different fold of the rows."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xpnet import layers, optimizers
from xpnet.auto import budget, linear
from xpnet.auto.blending import Blend, best_blend, best_line
from xpnet.auto.table_models import Size, TablePlan, bin_edges, binned_columns
from xpnet.auto.targets import are_amounts
from xpnet.backends import Backend, to_numpy, use_backend
from xpnet.callbacks import Callback, History, Logs
from xpnet.data import arrays
from xpnet.data.encoding import TableEncoder
from xpnet.data.tables import Table
from xpnet.graph.program import Rows
from xpnet.models import Model
from xpnet.training.progress import describe

_EPOCHS_A_LINE = 20
_NO_GAIN = 1e-4
_OVERSHOOT = 1.5
_FOLDS = 5
_FOLD_ROWS = 1500
_ROWS_FOR_BINS = 50_000


class Stopping(Callback):
    """End with the weights from half as many epochs again as gave the least validation loss.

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
        wanted = min(math.ceil(_OVERSHOOT * self.best_epochs), self.params["epochs"])
        if done == wanted:
            self.weights, self.kept_epochs = self.model.get_weights(), done
        self.model.stop_training = done >= max(wanted, self.best_epochs + self.patience)

    def on_train_end(self, logs: Logs) -> None:
        self.model.set_weights(self.weights)


class Report(Callback):
    """Print the losses of every twentieth epoch. An epoch takes only milliseconds."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if epoch == 0 or (epoch + 1) % _EPOCHS_A_LINE == 0:
            losses: Logs = {name: logs[name] for name in ("loss", "val_loss") if name in logs}
            print(f"Epoch {epoch + 1} - {describe(losses)}", file=sys.stderr, flush=True)


class Hyperparameters(NamedTuple):
    """What validation chose."""

    epochs: int
    blend: Blend
    penalty: float
    """The linear model's L2 penalty."""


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
        self._encoder, self._table, self._settings = encoder, table, settings
        self._classes, self._outputs = classes, len(classes or y.T)
        self._y, self._weights = y, np.ones(len(y), np.float32)
        if not classes:
            self._centre, self._amounts = y.mean(axis=0), are_amounts(y)
            self._scale = np.where(np.ptp(y, axis=0), y.std(axis=0), 1.0)
            self._y = ((y - self._centre) / self._scale).astype(np.float32)
        elif settings.class_weight is not None:
            self._weights *= settings.class_weight[y] / settings.class_weight[y].mean()
        numbers, used = _survey(encoder, table)
        columns = binned_columns(numbers)
        shape = encoder.width, len(columns), self._outputs
        size = Size.of(settings.rows, *shape)
        if settings.max_bytes:
            size = budget.fitting_size(size, encoder, len(columns), classes, settings.max_bytes)
        self._plan = plan = TablePlan.of(
            settings.rows, encoder.width, self._outputs, size.weights(*shape), not classes
        )
        edges = bin_edges(numbers, columns, size.bins)
        with use_backend(settings.backend):
            self._inputs = layers.Input((encoder.width,), name="encoded")
            self._layer = layer = layers.MLPEnsemble(
                self._outputs, size.members, size.hidden, edges, plan.dropout, name="members"
            )
            self._members = Model(self._inputs, layer(self._inputs), backend=settings.backend)
        # Training never moves the weights of an input that is always 0, so they must be 0 too.
        layer.kernels[0].assign(layer.kernels[0].numpy() * used[:, None])
        self._members.preprocessing = encoder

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
        rows, stopping = np.flatnonzero(folds.any(axis=0)), Stopping(self._plan.patience)
        unseen, validation = folds[:, rows], self._table.take(rows)
        history = self._fit(
            ~folds,
            epochs or self._plan.epochs,
            [] if epochs else [stopping],
            verbose,
            checkpoint,
            (validation, *self._targets(rows, unseen)),
        )
        history.history = {name: history.history[name] for name in ("loss", "val_loss")}
        of_networks = to_numpy(self._members.predict(validation)).T * (unseen / unseen.sum(axis=0))
        penalty, line, of_line = 0.0, None, None
        if self._plan.linear:
            x = self._encoded()
            penalty, line, of_line = best_line(x, self._y, self._outputs, self._weights, folds)
            of_line = of_line[:, rows]
        blend = best_blend(of_networks.sum(axis=1), of_line, self._y[rows], self._weights[rows])
        model = self._blended(blend, line)
        model.history = history
        return model, history, Hyperparameters(epochs or stopping.kept_epochs, blend, penalty)

    def train(self, chosen: Hyperparameters, checkpoint: Path | None, verbose: int) -> Model:
        """Train on every row, as a search has chosen."""
        line = None
        if chosen.blend.networks.any():
            every = np.ones((self._layer.members, len(self._y)), bool)
            self._fit(every, chosen.epochs, [], verbose, checkpoint)
        if chosen.blend.line.any():
            x, penalties = self._encoded(), [p for p in linear.PENALTIES if p >= chosen.penalty]
            *_, line = linear.path(x, self._y, self._outputs, self._weights[None], penalties)
        return self._blended(chosen.blend, line)

    def _folds(self, y: NDArray[Any], seed: int) -> NDArray[np.bool_]:
        """Mark each member's validation rows. Classes keep their shares."""
        order, members = np.random.default_rng(seed).permutation(len(y)), self._layer.members
        if self._classes:
            order = order[np.argsort(y[order], kind="stable")]
        folds, count = np.empty(len(y), int), max(_FOLDS, members, len(y) // _FOLD_ROWS)
        folds[order] = np.arange(len(y)) % count
        return np.asarray(folds == np.arange(members)[:, None] % len(y))

    def _targets(self, rows: NDArray[Any], included: NDArray[np.bool_]) -> tuple[Any, Any]:
        """Return each member's targets, and weights that make its loss a mean over its rows."""
        weights = included / included.mean(axis=1, keepdims=True) * self._weights[rows]
        y = np.repeat(self._y[rows][:, None], len(included), axis=1)
        return y, weights.T.astype(np.float32, order="C")

    def _encoded(self) -> NDArray[Any]:
        return np.asarray(self._encoder.transform(self._encoder.numbers(self._table)))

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
        self._members.compile(optimizer, "crossentropy" if self._classes else "mse")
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
            distributed=self._settings.distributed,
        )

    def _blended(self, blend: Blend, line: linear.Line | None) -> Model:
        """Return the finished model, without a part that the blend gives no weight."""
        parts, backend, classes = [], self._settings.backend, self._classes
        with use_backend(backend):
            if blend.networks.any():
                for weight in self._layer.kernels[-1], self._layer.biases[-1]:
                    weight.assign(weight.numpy() * blend.networks.astype(np.float32))
                mean = layers.GlobalAveragePooling1D(name="mean")
                parts.append(mean(self._layer(self._inputs)))
            if line and blend.line.any():
                dense = layers.Dense(self._outputs, name="line")
                parts.append(dense(self._inputs))
                dense.set_weights([each.mean(axis=1).T * blend.line for each in line])
            y = layers.Add(name="average")(parts)
            if not classes:
                y = layers.Rescaling(self._scale.tolist(), self._centre.tolist(), name="target")(y)
                y = layers.ReLU(name="floor")(y) if self._amounts else y
            model = Model(self._inputs, y, name="table", classes=classes, backend=backend)
        model.preprocessing = self._encoder
        loss, metric = ("crossentropy", "accuracy") if classes else ("mse", "r2_score")
        model.compile("adam", loss, [metric])
        return model


def _survey(encoder: TableEncoder, table: Table) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return the scaled numbers of evenly spaced rows, and mark the inputs that are ever not 0."""
    step, used = -(-len(table) // _ROWS_FOR_BINS), np.zeros(encoder.width, bool)
    numbers, columns = [], encoder.blocks.get("linear", slice(0))
    for _, block in arrays.blocks(encoder.numbers(table)):
        x = np.asarray(encoder.transform(block))
        used |= x.any(axis=0)
        numbers.append(x[::step, columns].copy())
    return np.concatenate(numbers), used
