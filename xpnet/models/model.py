"""The model that users train."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np

from xpnet import optimizers
from xpnet.arguments import choose, flag, integer, number
from xpnet.backends import Array, Backend
from xpnet.callbacks import Callback, CallbackList, History
from xpnet.compiler import Jit, choose_engine
from xpnet.data import arrays, split_rows
from xpnet.data.frames import Header, header_of
from xpnet.errors import DataError
from xpnet.graph.program import Rows
from xpnet.layers.symbols import trace_open
from xpnet.losses import Loss
from xpnet.measures import Direction
from xpnet.models.compiling import Settings
from xpnet.models.ports import Ports
from xpnet.models.predictor import placed, verbosity
from xpnet.models.reporter import Reporter
from xpnet.training import targets
from xpnet.training.loop import Loop
from xpnet.training.objective import Objective, Scores
from xpnet.training.progress import describe
from xpnet.training.sweeps import Table
from xpnet.training.trainer import Trainer
from xpnet.training.weighting import Weighing, by_output
from xpnet.transforms import Programs


class Model(Reporter):
    """The layers that lead from `inputs` to `outputs`, each one symbol or a list or dict of them.

    A subclass may instead keep layers in attributes and define `call`. `classes` labels the
    classes in the order of the output units. `backend` defaults to `xpnet.get_backend()`.
    """

    optimizer: Any = None
    history: History | None = None
    stop_training = False
    _settings: Settings | None = None
    _ready: tuple[Ports, Objective, Trainer] | None = None
    _epochs_shuffled = 0
    _running_fits = 0

    def compile(
        self,
        optimizer: str | optimizers.Optimizer = "adam",
        loss: Any = None,
        metrics: Any = (),
        jit: Jit = "auto",
        *,
        loss_weights: Any = None,
        weighted_metrics: Any = (),
    ) -> None:
        """Choose how to train. With several outputs, settings may be dicts by output name.

        `jit=False` interprets, `True` compiles or raises, and "auto" compiles where it can.
        Sample and class weights count in the loss and in `weighted_metrics`, not in `metrics`.
        """
        if self._running_fits:
            raise RuntimeError(
                "compile cannot change a fit that is running. Assign to model.optimizer, its "
                "learning_rate or a layer's trainable instead: the next step obeys those."
            )
        for hook in ("train_step", "test_step", "compute_loss"):
            if hasattr(self, hook):
                raise TypeError(
                    f"fit would never call {hook}. Write a loop with xpnet.grad instead."
                )
        chosen = optimizers.get(optimizer)
        settings = Settings(loss, metrics, weighted_metrics, loss_weights)
        choose_engine(self.backend, jit)
        if self._ports is not None:
            self._check(settings.objective(self._ports[1]))
        self.optimizer, self._settings, self._ready = chosen, settings, None
        self._programs = Programs(jit)

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        epochs: int = 1,
        batch_size: int | None = 32,
        shuffle: bool = True,
        validation_split: float = 0.0,
        split: Literal["random", "tail"] = "random",
        validation_data: tuple[Any, ...] | None = None,
        validation_batch_size: int | None = None,
        class_weight: Any = None,
        sample_weight: Any = None,
        callbacks: Iterable[Callback] | Callback | None = None,
        initial_epoch: int = 0,
        verbose: Any = "auto",
    ) -> History:
        """Train on the rows of `x` and `y`, continuing from the present weights.

        `validation_split` holds out the same random rows for every model, keeping each class's
        share; with `split="tail"` it holds out the last rows. `verbose` is 0 for silence, 1 for
        progress, and 2 for one line an epoch. Everything is checked before any weight changes.

        `sample_weight` and `class_weight`, a dict by class or "balanced", multiply each row's loss.
        Validation leaves class weights out.
        """
        history, level = History(), verbosity(verbose)
        given = callbacks if isinstance(callbacks, Iterable) else [callbacks] if callbacks else []
        hooks = CallbackList([*given, history])
        span = range(integer(initial_epoch, "initial_epoch", 0), integer(epochs, "epochs", 0))
        size = 32 if batch_size is None else integer(batch_size, "batch_size")
        validation_size = _optional_size(validation_batch_size, "validation_batch_size")
        order: Callable[[Rows], Rows] = self._shuffled if flag(shuffle, "shuffle") else np.asarray
        tail = choose(split, {"random": False, "tail": True}, "split")
        if number(validation_split, "validation_split", below=1) and validation_data is not None:
            raise ValueError("Pass validation_split or validation_data, not both.")
        if validation_data is not None and not _is_data(validation_data):
            raise ValueError("validation_data must be a pair, (x, y), or (x, y, sample_weight).")

        with self._undone_on_error(self._ports is None):
            training, classes = self._table(x, y, learn_classes=True)
            validation = None
            if validation_split:
                training, validation = self._split(training, validation_split, tail)
                validation = self._weighted(validation, classes, sample_weight)
            elif validation_data is not None:
                self._check_headers(validation_data[0], self._headers_in(x), "validation x")
                held_x, held_y, weights, *_ = *validation_data, None
                validation = self._table(held_x, held_y, classes, "validation ")[0]
                validation = self._weighted(validation, classes, weights, prefix="validation ")
            training = self._weighted(training, classes, sample_weight, class_weight)
            training = training.resident(self.backend)
            validation = validation and validation.resident(self.backend)
            hooks.attach(self, validation is not None)

        self._remember(x, training, classes)
        self.history, trainer = history, self._prepared()[2]
        loop = Loop(
            self, trainer, training, validation, order, span, size, validation_size, hooks, level
        )
        self._running_fits += 1
        try:
            loop.run()
        finally:
            self._running_fits -= 1
        return history

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        *,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Return the loss and metrics over all rows. `verbose=1` or 2 also prints them."""
        loud, size = verbosity(verbose) and verbose != "auto", _optional_size(batch_size)
        with self._undone_on_error(self._ports is None):
            table = self._weighted(*self._table(x, y), sample_weight, class_weight)
        logs = self._prepared()[2].score(table.resident(self.backend), size, self.backend)
        if loud:
            print(describe(logs))
        return logs if return_dict else Scores.of(logs)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        *,
        return_dict: bool = False,
    ) -> Any:
        """Take one step. Return the batch's loss before it, with its metrics if there are any."""
        with self._undone_on_error(self._ports is None):
            table, classes = self._table(x, y, learn_classes=True)
            table = self._weighted(table, classes, sample_weight, class_weight)
        self._remember(x, table, classes)
        trainer = self._prepared()[2]
        with trainer.exclusive():
            ((_, logs),) = trainer.train(table, len(table.rows), self.backend)
        return logs if return_dict else Scores.of(logs) if len(logs) > 1 else logs["loss"]

    @property
    def metrics_names(self) -> list[str]:
        """The names of the numbers that `evaluate` returns."""
        return list(self._prepared()[1].names)

    def metric_directions(self) -> dict[str, Direction]:
        """Say for each of `metrics_names` whether "min" or "max" is best; `None` if unknown."""
        return self._prepared()[1].directions()

    def close(self) -> None:
        super().close()
        self._ready = None

    def _move_own(self, backend: Backend) -> None:
        super()._move_own(backend)
        if self.optimizer is not None:
            self.optimizer.move(backend)

    def _losses(self) -> Sequence[Loss | None]:
        if self._settings is None:
            return super()._losses()
        return [goal.loss for goal in self._prepared()[1].goals]

    def _prepared(self) -> tuple[Ports, Objective, Trainer]:
        if self._settings is None:
            raise ValueError(
                f"{self!r} has no loss yet. First call "
                "model.compile(optimizer='adam', loss='crossentropy'), or loss='mse' for numbers."
            )
        ports = self._connected()[1]
        if self._ready is None or self._ready[0] is not ports:
            objective = self._settings.objective(ports)
            trainer = Trainer(
                self, lambda *args: self._measure(objective, *args), objective, self._programs
            )
            self._ready = ports, objective, trainer
        return self._ready

    def _measure(
        self, objective: Objective, batch: Sequence[Array], training: bool
    ) -> tuple[list[Array], list[Array]]:
        count = len(self.inputs)
        named = [classes is not None for classes in self._classes_by_output()]
        with self._drawing():
            outputs = self._forward(batch[:count], training)
            return objective.rows(batch[count:], outputs, named, self.penalty(), training)

    def _check(self, objective: Objective) -> None:
        """Raise now what a built-in loss would say about the model's last layer."""
        self._describe()

        def attempt(*batch: Array) -> None:
            for goal, y in zip(objective.goals, self._forward(batch, False), strict=True):
                goal.loss.check_ending(y)

        trace_open(attempt, self.inputs)

    def _table(
        self, x: Any, y: Any, classes: Any = None, prefix: str = "", *, learn_classes: bool = False
    ) -> tuple[Table, list[Any]]:
        """Check data and change nothing. Also return each output's classes, as `y` shows them."""
        if self._settings is None:
            self._prepared()
        if y is None:
            raise DataError(f"{prefix}y must be an array of targets, not None. Pass x and y apart.")
        inputs, _ = self._input_columns(x, f"{prefix}x")
        ports, objective, _ = self._prepared()
        titles, outputs = ports.titles(f"{prefix}y"), self._describe(inputs)
        given = list(map(arrays.as_array, ports.match(y, f"{prefix}y"), titles))
        count = arrays.count_rows(
            {f"{prefix}x": inputs[0], **dict(zip(titles, given, strict=True))}
        )
        classes = classes or self._classes_by_output()
        if learn_classes:
            classes = [
                known or targets.find_classes(column, output, goal, title)
                for known, column, output, goal, title in zip(
                    classes, given, outputs, objective.goals, titles, strict=True
                )
            ]
        encoded = map(targets.encode, given, outputs, objective.goals, classes, titles)
        columns = [placed(column, self.backend) for column in (*inputs, *encoded)]
        return Table(columns, np.arange(count)), classes

    def _weighted(
        self,
        table: Table,
        classes: list[Any],
        by_sample: Any,
        by_class: Any = None,
        prefix: str = "",
    ) -> Table:
        """Return the table with a column of weights for each output, if there are any weights."""
        if by_sample is None and by_class is None:
            return table
        (ports, objective, _), count = self._prepared(), len(self.inputs)
        given = [
            ports.by_name(by_output(weights, ports.names, what), prefix + what, None)
            for weights, what in ((by_sample, "sample_weight"), (by_class, "class_weight"))
        ]
        outputs, losses = self._describe(table.columns[:count]), [g.loss for g in objective.goals]
        parts = map(Weighing, table.columns[count:], outputs, losses, classes)
        columns = [
            part.weights(samples, kinds, table.rows, title)
            for part, samples, kinds, title in zip(
                parts, *given, ports.titles(f"{prefix}sample_weight"), strict=True
            )
        ]
        return Table([*table.columns, *columns], table.rows)

    def _headers_in(self, x: Any) -> list[Header]:
        return list(map(header_of, self._connected()[0].match(x, "x")))

    def _remember(self, x: Any, table: Table, classes: list[Any]) -> None:
        """Keep the names of the columns and classes, and the kind of labels, that training uses."""
        count, known = len(self.inputs), self._several_labels
        outputs, goals = self._describe(table.columns[:count]), self._prepared()[1].goals
        seen = map(targets.has_several_labels, table.columns[count:], outputs, goals)
        kinds = {
            goal.name: several or known.get(goal.name, False)
            for goal, several in zip(goals, seen, strict=True)
            if several is not None
        }
        if kinds != known:
            self._several_labels = kinds
        if not self._headers and any(headers := self._headers_in(x)):
            self._headers = headers
        if classes != self._classes_by_output():
            found = dict(zip(self._connected()[1].names, classes, strict=True))
            self.classes = classes[0] if len(found) == 1 else {k: v for k, v in found.items() if v}

    def _split(self, table: Table, fraction: float, tail: bool) -> tuple[Table, Table]:
        # No seed of the model's: one that reuses another's layers would validate on their rows.
        strata = None if tail else self._strata(table)
        kept, held = split_rows(len(table.rows), fraction, strata=strata, tail=tail)
        columns = table.resident(self.backend).columns
        return Table(columns, kept), Table(columns, held)

    def _strata(self, table: Table) -> Any:
        """Return each row's class in the first output that has classes."""
        count = len(self.inputs)
        outputs, goals = self._describe(table.columns[:count]), self._prepared()[1].goals
        found = map(targets.strata, table.columns[count:], outputs, goals)
        return next((each for each in found if each is not None), None)

    def _shuffled(self, rows: Rows) -> Rows:
        self._epochs_shuffled += 1
        return np.random.default_rng([self._seed, self._epochs_shuffled]).permutation(rows)


def _optional_size(size: int | None, what: str = "batch_size") -> int | None:
    return None if size is None else integer(size, what)


def _is_data(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) in (2, 3)
