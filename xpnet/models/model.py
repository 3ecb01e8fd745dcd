"""The model that users train."""

import contextlib
import copy
import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from xpnet import optimizers, random
from xpnet._base.arguments import choose, flag, integer, number
from xpnet._base.porting import Absent
from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array, Backend
from xpnet.backends.mpi import MpiRanks, ranks_for
from xpnet.callbacks import Callback, CallbackList, History
from xpnet.compiler import Jit, choose_engine
from xpnet.data.lazy import Labelled
from xpnet.data.mapped import checking_part
from xpnet.data.streams import in_steps
from xpnet.layers.symbols import trace_open
from xpnet.losses import Loss
from xpnet.measures.base import Direction
from xpnet.models import advice, profiling
from xpnet.models.compiling import Settings
from xpnet.models.intake import Examples, Intake, held_out
from xpnet.models.joining import join
from xpnet.models.ports import Ports
from xpnet.models.predictor import verbosity
from xpnet.schedules import FiniteSchedule
from xpnet.training.agreement import fitting
from xpnet.training.loop import Loop
from xpnet.training.objective import Objective, Scores
from xpnet.training.progress import describe
from xpnet.training.trainer import Trainer
from xpnet.transforms import Programs


class Model(Intake):
    """The layers that lead from `inputs` to `outputs`, each one symbol or a list or dict of them.

    A subclass may instead keep layers in attributes and define `call`. `classes` labels the
    classes in the order of the output units. `backend` defaults to `xpnet.get_backend()`.
    """

    optimizer: Any = None
    history: History | None = None
    stop_training = False
    _settings: Settings | None = None
    _ready: tuple[Ports, Objective, Trainer] | None = None
    _running_fits = 0
    fit_generator, evaluate_generator, predict_generator = Absent(), Absent(), Absent()
    export, to_json = Absent(), Absent()

    @entry_point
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

    @entry_point
    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = 32,
        epochs: int = 1,
        *,
        shuffle: bool = True,
        validation_split: float = 0.0,
        split: Literal["random", "tail"] = "random",
        validation_data: Any = None,
        validation_batch_size: int | None = None,
        class_weight: Any = None,
        sample_weight: Any = None,
        callbacks: Iterable[Callback] | Callback | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_every: float = 180.0,
        trust_data: bool = False,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        distributed: bool | None = None,
        verbose: Any = "auto",
    ) -> History:
        """Train on the rows of `x` and `y`, continuing from the present weights.

        `validation_split` holds out the same random rows for every model, keeping each class's
        share; with `split="tail"` it holds out the last rows. `verbose` is 0 for silence, 1 for
        progress, and 2 for one line an epoch. Everything is checked before any weight changes.

        `sample_weight` and `class_weight`, a dict by class or "balanced", multiply each row's loss.
        Validation leaves class weights out. In place of `x` and `y`, pass an `xpnet.data.Labelled`,
        or a source of `(x, y)` batches that can be read again in each epoch.

        `checkpoint` names a folder to save to after each epoch, every `checkpoint_every` seconds
        within one, and on Ctrl-C or SIGTERM. The same call then resumes; `epochs` is the total.
        A source that never repeats its batches cannot be recognised, and needs `trust_data=True`.

        With `distributed=True`, the ranks that `mpiexec` or `srun` started share each batch of
        `batch_size` rows. Give every rank all of the data. Rank 0 alone prints.
        """
        ranks = ranks_for(distributed)
        x = in_steps(x, steps_per_epoch, "steps_per_epoch")
        validation_data = in_steps(validation_data, validation_steps, "validation_steps")
        history, level = History(), verbosity(verbose)
        given = callbacks if isinstance(callbacks, Iterable) else [callbacks] if callbacks else []
        hooks = CallbackList([*given, history])
        span = range(integer(initial_epoch, "initial_epoch", 0), integer(epochs, "epochs", 0))
        size = 32 if batch_size is None else integer(batch_size, "batch_size")
        validation_size = _optional_size(validation_batch_size, "validation_batch_size")
        tail = choose(split, {"random": False, "tail": True}, "split")
        if number(validation_split, "validation_split", below=1) and validation_data is not None:
            raise ValueError("Pass validation_split or validation_data, not both.")
        held: Any = (validation_split, tail) if validation_split else None
        held = held if validation_data is None else held_out(validation_data)
        examples, shuffle = Examples(x, y, sample_weight, class_weight), flag(shuffle, "shuffle")
        if examples.batched and size != 32:
            raise ValueError("x already comes in batches, so leave batch_size out.")
        every = number(checkpoint_every, "checkpoint_every")
        trusting = flag(trust_data, "trust_data")
        self._require_loss()
        facts: dict[str, Any] = {
            "batch_size": size,
            "shuffle": shuffle,
            "initial_epoch": span.start,
        }
        facts |= {"validation_split": f"{validation_split:g}" + " at the tail" * tail}

        with fitting(ranks, distributed), contextlib.ExitStack() as stack:
            with self._learning_from(x), checking_part(ranks.rank, ranks.size):
                sizes = size, validation_size
                seen, training, validation = self._feeds(examples, held, sizes, shuffle, span.start)
                for feed in filter(None, (training, validation)):
                    stack.callback(feed.close)
                self._check_schedule(training.steps)
                self._advise(seen, held.x if isinstance(held, Examples) else None)
                hooks.attach(self, validation is not None, ranks)
                loop = Loop(self, self._prepared()[2], training, validation, span, hooks, level)
                if isinstance(ranks, MpiRanks):
                    more: Any = {"epochs": span.stop, "validation_batch_size": validation_size}
                    more |= {"checkpoint": checkpoint is not None, "classes": seen.classes}
                    join(loop, seen.table, facts | more, ranks)
                if checkpoint is not None:
                    from xpnet.training.checkpoint import Checkpoint  # filelock is slow to import.

                    apart = None if validation_split else loop.validation
                    facts = self._identity(seen, loop.training, apart) | facts
                    keeping = Checkpoint.at(checkpoint, every, loop, facts, trusting)
                    loop.keeper = stack.enter_context(keeping)
            self._remember(seen)
            self.history = history
            self._running_fits += 1
            try:
                loop.run()
            finally:
                self._running_fits -= 1
        return history

    @entry_point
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
        self._require_loss()
        with self._undone_on_error(self._ports is None):
            seen = self._take_in(Examples(x, y, sample_weight, class_weight))
        advice.check_same_scale(self._pixel_scale, x, "x")
        tables = seen.feed.once() if seen.feed else self._feed(seen.table, size).tables()
        with contextlib.closing(tables):
            logs = self._prepared()[2].score(tables, size)
        if loud:
            print(describe(logs))
        return logs if return_dict else Scores.of(logs)

    @entry_point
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
        self._require_loss()
        logs = self._train_once(x, y, sample_weight, class_weight)
        return logs if return_dict else _batch_scores(logs)

    @entry_point
    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, *, return_dict: bool = False
    ) -> Any:
        """`evaluate`, with the kind of result that `train_on_batch` gives."""
        logs = self.evaluate(x, y, sample_weight=sample_weight, return_dict=True)
        return logs if return_dict else _batch_scores(logs)

    @entry_point
    def profile(self, x: Any, y: Any = None, batch_size: int = 32) -> profiling.Profile:
        """Time each layer in a training step on the first rows, or without `y` in a prediction.

        It works on a copy, so the model stays as it is. Print the result to see its table.
        """
        size = integer(batch_size, "batch_size")
        with random.preserve_state(), copy.deepcopy(self) as trial:
            if y is None and not isinstance(x, Labelled):
                return profiling.of_prediction(trial, x, size)
            return profiling.of_training(trial, x, y, size)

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

    def _require_loss(self) -> Settings:
        if self._settings is None:
            raise ValueError(
                f"{self!r} has no loss yet. First call "
                "model.compile(optimizer='adam', loss='crossentropy'), or loss='mse' for numbers."
            )
        return self._settings

    def _prepared(self) -> tuple[Ports, Objective, Trainer]:
        settings, ports = self._require_loss(), self._connected()[1]
        if self._ready is None or self._ready[0] is not ports:
            objective = settings.objective(ports)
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

        trace_open(attempt, self._sources())

    def _check_schedule(self, steps: int | None) -> None:
        schedule = self.optimizer.schedule
        if steps is None and isinstance(schedule, FiniteSchedule) and schedule.length is None:
            raise ValueError(
                f"{type(schedule).__name__} takes its length from fit, but x has no len(). Give "
                "the source a __len__, or the schedule a number of steps."
            )


def _optional_size(size: int | None, what: str = "batch_size") -> int | None:
    return None if size is None else integer(size, what)


def _batch_scores(logs: dict[str, float]) -> Scores | float:
    return Scores.of(logs) if len(logs) > 1 else logs["loss"]
