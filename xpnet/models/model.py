"""The model that users build, train and save. Its methods check arguments and hand the work on."""

import contextlib
import copy
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self, SupportsIndex, cast

from xpnet import optimizers, random
from xpnet._base.arguments import also_named, choose, flag, integer, number
from xpnet._base.attributes import assignable_property
from xpnet._base.porting import Absent
from xpnet._base.tracebacks import entry_point, shorten, warn
from xpnet.backends import Backend, BackendLike, get_backend
from xpnet.callbacks import Callback, CallbackList, History
from xpnet.compiler import Jit, choose_engine
from xpnet.data.batch_parts import unpack_x_y_sample_weight
from xpnet.data.lazy import Labelled
from xpnet.data.mapped import checking_part
from xpnet.data.preprocessing import Preprocessing
from xpnet.data.row_dataset import as_rows
from xpnet.data.streams import first_steps, for_fit, in_row_order
from xpnet.diagnostics import layers as inspection
from xpnet.diagnostics import learning_rate, reports
from xpnet.diagnostics.profile import Profile, profile_prediction, profile_training
from xpnet.diagnostics.summary import show, summarize
from xpnet.distributed.strategy import fitting, strategy_for
from xpnet.graph import tf_graphs
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.layers import RNN, Layer
from xpnet.layers.arguments import take_first_argument
from xpnet.layers.internals import all_layers, is_enclosed, is_stateful
from xpnet.layers.symbols import Symbol, symbols_in
from xpnet.measures.base import Direction
from xpnet.measures.tallies import Host
from xpnet.metrics import reports as class_reports
from xpnet.models import configs
from xpnet.network import default_steps, examples, own_predict, single_step
from xpnet.network.augmenting import Augmentation, read_augmented
from xpnet.network.examples import RawData
from xpnet.network.inputs import as_declared, check_preprocessing, for_direct_call
from xpnet.network.learned import Classes, checked_classes
from xpnet.network.moved_inputs import refuse_moved_inputs
from xpnet.network.network import Network, network_of
from xpnet.network.own_methods import OwnMethods
from xpnet.network.predict import predict, predict_classes
from xpnet.network.settings import CompileSettings
from xpnet.network.wiring import with_layer
from xpnet.objectives.objective import Scores
from xpnet.schedules import FiniteSchedule
from xpnet.serialization import files, pickles, weights
from xpnet.serialization.outline import outline
from xpnet.serialization.state import get_state, outside_of, set_state
from xpnet.storage.atomic import PathLike
from xpnet.storage.composites import is_ours
from xpnet.storage.overwriting import check_model_path
from xpnet.storage.recorded import amend_record, record_of
from xpnet.storage.state import State
from xpnet.training.loaders import Loader, SourceLoader
from xpnet.training.loop import Loop
from xpnet.training.progress import describe, verbosity
from xpnet.training.samples import Samples
from xpnet.training.strategy import Strategy


class Model(Layer):
    """A layer that can be trained, evaluated, asked for predictions and saved.

    Give it the symbols at both ends of some wired layers. Or make a subclass that keeps layers in
    attributes and defines `call`.

    Args:
        inputs: What `xpnet.Input` returned: one symbol, or a list or dict of them.
        outputs: What layers made of those, likewise.
        name: What summaries and errors call it.
        classes: The label of each class, in the order of the output units. With several outputs,
            a dict of such lists by output name.
        backend: Where it computes. By default that is `xpnet.get_backend()`.
        trainable: Whether training changes its weights.

    Examples:
        >>> x = xpnet.Input((4,))
        >>> hidden = xpnet.layers.Dense(8, "relu")(x)
        >>> xpnet.Model(x, xpnet.layers.Dense(1)(hidden)).count_params()
        49
    """

    history: History | None = None
    """What the last `fit` returned."""
    stop_training = False
    """A callback sets this to end `fit`."""
    stop_evaluating = stop_predicting = False
    fit_generator, evaluate_generator, predict_generator = Absent(), Absent(), Absent()
    export, to_json = Absent(), Absent()
    compiled_loss, compiled_metrics = Absent(), Absent()
    _xpnet: Network
    __xpnet_internals__ = Network
    __xpnet_unsaved__ = frozenset(
        {
            "optimizer",
            "history",
            "preprocessing",
            "stop_training",
            "stop_evaluating",
            "stop_predicting",
        }
    )

    def __init__(
        self,
        inputs: Any = None,
        outputs: Any = None,
        *,
        name: str | None = None,
        classes: Classes = None,
        backend: BackendLike = None,
        trainable: bool = True,
    ) -> None:
        super().__init__(name=name)
        network, given = self._xpnet, record_of(self).kwargs
        # Forget the arguments that a file holds in other ways, or must not hold.
        if not network.has_own("__init__"):
            ends = () if inputs is None else map_leaves(lambda symbol: symbol, (inputs, outputs))
            amend_record(self, args=ends, kwargs={})
        elif "backend" in given:
            amend_record(self, kwargs=given | {"backend": None})
        network.start(backend)
        if inputs is not None or outputs is not None:
            network.wire(inputs, outputs)
            network.adopt(self.layers)
        if not trainable:
            self.trainable = False
        if classes is not None:
            self.classes = classes

    # Structure

    @property
    def layers(self) -> list[Layer]:
        """The layers directly inside this model, each once."""
        return self._xpnet.sublayers()

    @entry_point
    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """Return one of `layers`.

        Args:
            name: The layer's name.
            index: Or else its position.
        """
        layers = self.layers
        if (name is None) == (index is None):
            raise ValueError("Pass get_layer either a name or an index.")
        if index is None:
            return choose(name, {layer.name: layer for layer in layers}, "layer")
        if not -len(layers) <= index < len(layers):
            raise ValueError(f"There is no layer {index}: the model has {len(layers)}.")
        return layers[index]

    @property
    def inputs(self) -> list[Symbol]:
        """The symbols that stand for the inputs."""
        return list(self._xpnet.wired().inputs.symbols)

    @property
    def outputs(self) -> list[Symbol]:
        """The symbols that stand for the outputs."""
        return leaves(self.output)

    @property
    def input(self) -> Any:
        """`inputs`, arranged as they were declared."""
        return self._xpnet.wired().inputs.structure

    @property
    def output(self) -> Any:
        """`outputs`, arranged as they were declared."""
        wiring = self._xpnet.wired()
        structure = wiring.outputs.structure
        return with_layer(structure, self) if wiring.opaque else structure

    @property
    def classes(self) -> Any:
        """The label of each class; with several outputs, a dict of such lists by output name."""
        return self._xpnet.learned.classes

    @classes.setter
    def classes(self, classes: Classes) -> None:
        self._xpnet.learned.classes = checked_classes(classes)

    @property
    def preprocessing(self) -> Preprocessing | None:
        """What turns the x of fit, evaluate and predict into the network's input."""
        return self._xpnet.preprocessing

    @preprocessing.setter
    def preprocessing(self, given: Preprocessing | None) -> None:
        if given is not None:
            check_preprocessing(self._xpnet, given)
        self._xpnet.preprocessing = given

    def build(self, input_shape: Any) -> None:
        """Make the weights, unless the model is built already.

        Args:
            input_shape: A shape whose first length is the batch's, or a list or dict of them.
        """
        network = self._xpnet
        # As `super().build(...)`, it must not run the model, which would call that `build` again.
        if network.stack is not None or not network.has_own("build"):
            network.connect_for(input_shape)

    def count_params(self) -> int:
        if not self._xpnet.is_called:
            if not (weights := self.weights):
                raise ValueError(
                    f"{self!r} has no weights yet. Start each model inside it with "
                    "xpnet.Input(shape), or take a step with train_on_batch first."
                )
            return sum(math.prod(weight.shape) for weight in weights)
        if self.built and not all(layer.built for layer in self.layers):
            self._xpnet.wired()
        return super().count_params()

    def get_config(self) -> dict[str, Any]:
        """Describe the layers and their wiring, or give a subclass's own arguments."""
        own = self._xpnet.has_own("__init__")
        return super().get_config() if own else configs.config_of(self._xpnet)

    @classmethod
    @entry_point
    def from_config(
        cls, config: dict[str, Any], custom_objects: Mapping[str, Any] | None = None
    ) -> Self:
        """Make a model with new weights, and no optimizer or loss.

        Args:
            config: What `get_config` returned.
            custom_objects: Classes of layers by name. Those that are defined are found without it.
        """
        if not is_ours(cls.__init__):
            return super().from_config(config)
        model = cls(**configs.arguments_for(cls, config, custom_objects))
        model._xpnet.trainable = config["trainable"]  # The layers have their own.
        return model

    @entry_point
    def __call__(self, inputs: Any = ..., *args: Any, **kwargs: Any) -> Any:
        """Run the bare network, layer by layer, without its preprocessing. NaN is refused.

        Args:
            inputs: Arrays, symbols, or data frames, whose columns match by name.
            *args: Passed on to `call`.
            **kwargs: `training`, and whatever else `call` takes.
        """
        if inputs is ...:
            inputs = take_first_argument(self, kwargs)
        symbolic = symbols_in(inputs) or tf_graphs.is_symbolic(inputs)
        if not (is_enclosed() or symbolic or isinstance(inputs, Layer)):
            inputs = for_direct_call(self._xpnet, inputs)
        return super().__call__(inputs, *args, **kwargs)

    def __xpnet_accept__(self, inputs: Any) -> Any:
        wiring = self._xpnet.wiring
        return as_declared(wiring.inputs, inputs) if wiring else super().__xpnet_accept__(inputs)

    def call(self, inputs: Any) -> Any:
        if (wiring := self._xpnet.wiring) is None or wiring.opaque:
            message = "A Model needs inputs and outputs, or a subclass with a `call` method."
            if self._xpnet.has_own("train_step"):
                message += (
                    " Beside your train_step, validation and evaluate need that or a test_step, "
                    "and predict needs that or a predict_step."
                )
            raise TypeError(message)
        return wiring.run(inputs)

    # The backend

    @property
    def backend(self) -> Backend:
        """Where the weights live and the model computes."""
        return self._xpnet.backend

    @entry_point
    def to(self, backend: BackendLike) -> Self:
        """Move the weights and the optimizer's state, and return the model.

        Args:
            backend: A name such as "cupy", or what `xpnet.get_backend` returned.
        """
        self._xpnet.move(get_backend(backend))
        return self

    def close(self) -> None:
        """Free device memory and compiled code. The weights wait on the host for any next use."""
        self._xpnet.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Training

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
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: Jit = "auto",
    ) -> None:
        """Choose how to train. With several outputs, a setting may be a dict by output name.

        Args:
            optimizer: A name such as "adam", or an optimizer.
            loss: A name such as "crossentropy" or "mse", a loss, or `f(y_true, y_pred)`. Leave it
                out if the model makes its own, by `add_loss`, `compute_loss` or `train_step`.
            metrics: Names, metrics or functions to report. Sample and class weights do not count.
            jit: `False` interprets, `True` compiles or raises, and "auto" compiles where it can.
            loss_weights: What each output's loss is multiplied by in the total.
            weighted_metrics: Metrics in which sample and class weights count, as in the loss.
            run_eagerly: Keras's way to debug a step, which is refused: use `xpnet.debug.print`.
            steps_per_execution: Accepted for Keras's sake. `fit` runs many steps at once.
            jit_compile: Accepted for Keras's sake. `jit` says whether the step is compiled.
        """
        network = self._xpnet
        if network.running_fits:
            raise RuntimeError(
                "compile cannot change a fit that is running. Assign to model.optimizer, its "
                "learning_rate or a layer's trainable instead: the next step obeys those."
            )
        if flag(run_eagerly, "run_eagerly"):
            raise TypeError(
                "A step is always traced, so leave run_eagerly out. To see values inside it, call "
                "xpnet.debug.print(x) there."
            )
        integer(steps_per_execution, "steps_per_execution")
        if jit_compile not in ("auto", None):
            flag(jit_compile, "jit_compile")
        chosen = optimizers.get(optimizer)
        settings = CompileSettings(loss, metrics, weighted_metrics, loss_weights)
        choose_engine(self.backend, jit)
        network.check_settings(settings)
        network.configure(chosen, settings, jit)

    @property
    def optimizer(self) -> optimizers.Optimizer:
        """The optimizer that `compile` chose, or `None`. It may be replaced at any time."""
        return self._xpnet.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: str | optimizers.Optimizer | None) -> None:
        chosen = None if optimizer is None else optimizers.get(optimizer)
        self._xpnet.optimizer = cast(optimizers.Optimizer, chosen)

    @entry_point
    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Iterable[Callback] | Callback | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Sequence[int] = 1,
        *,
        split: Literal["random", "tail"] = "random",
        augment: Layer | Sequence[Layer] | None = None,
        augmented: bool | Mapping[str, bool] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_every: float = 180.0,
        trust_data: bool = False,
        distributed: bool | None = None,
    ) -> History:
        """Train, continuing from the present weights. Arrays are checked before the first step.

        Args:
            x: The inputs: an array or a data frame, or a list or dict of them. Or else an
                `xpnet.data.Labelled`, or a source of `(x, y)` batches that can be read again in
                each epoch.
            y: The targets, unless `x` has them: class indices or names, or rows like the output's.
                A model that makes its own loss takes any arrays here, or none.
            batch_size: The number of rows in each step, by default 32. Leave it out for a source.
            epochs: The epoch to stop at, which is how many to run unless some are done already.
            shuffle: Whether each epoch takes the rows in a new order.
            validation_split: The share of the rows to hold out, and to score after each epoch.
            split: "random" holds out the same rows for every model, keeping each class's share.
                Of overlapping windows it holds out the last, and trains on none that overlaps them.
                "tail" holds out the last rows.
            validation_data: Other rows to score: `(x, y)`, `(x, y, sample_weight)`, a `Labelled`
                or a source of batches.
            validation_batch_size: How many rows are scored at once. By default xpnet chooses, or
                takes `batch_size` if a layer or a loss compares the rows of a batch.
            validation_freq: Validate after every so many epochs, or after those in a list, counted
                from 1.
            class_weight: A dict by class, or "balanced", which multiplies each training row's loss.
            sample_weight: A factor for each row's loss.
            augment: Layers such as `RandomFlip` and `RandomRotation`, which move each training
                image together with the targets and weights that it has for each pixel.
            augmented: Whether the targets move with the images, where xpnet cannot tell or is
                wrong: `True` or `False` for all, or a dict by the name of an output or an input.
            callbacks: Objects from `xpnet.callbacks`, or of your own.
            checkpoint: A folder to save to after each epoch, and on Ctrl-C or SIGTERM. The same
                call then resumes.
            checkpoint_every: The seconds between saves within an epoch.
            trust_data: Whether to resume on a source that never repeats its batches, and so cannot
                be recognised.
            initial_epoch: The number of the first epoch, counted from 0. With an optimizer that has
                made no update, a schedule joins its curve there.
            steps_per_epoch: How many batches make an epoch. Without a `batch_size`, arrays are
                divided into so many.
            validation_steps: How many batches of the validation data are scored.
            distributed: Whether the ranks that `mpiexec` or `srun` started share each batch. Give
                every rank all of the data. Rank 0 alone prints.
            verbose: 0 for silence, 1 or "auto" for progress, and 2 for one line an epoch.

        Returns:
            The scores of each epoch.

        Examples:
            >>> x = np.linspace(-1, 1, 64).reshape(-1, 1)
            >>> model = xpnet.Sequential([xpnet.layers.Dense(1)])
            >>> model.compile(xpnet.optimizers.SGD(0.5), "mse")
            >>> history = model.fit(x, 3 * x, epochs=20, verbose=0)
            >>> history.history["loss"][-1] < 0.001
            True
        """
        network, strategy = self._xpnet, strategy_for(distributed)
        span = range(integer(initial_epoch, "initial_epoch", 0), integer(epochs, "epochs", 0))
        shuffle = flag(shuffle, "shuffle")
        rows = as_rows(x) if y is None and steps_per_epoch is None else None
        if rows and batch_size in (None, 32, rows.size):
            x, y, batch_size, shuffle = rows
        if is_stateful(self):
            _check_stateful_fit(self, shuffle, strategy.size)
            shuffle, split = False, "tail" if split == "random" else split
        steps = _optional_size(steps_per_epoch, "steps_per_epoch")
        held_steps = _optional_size(validation_steps, "validation_steps")
        if held_steps is None and (rows := as_rows(validation_data)) and rows.y is not None:
            validation_data, validation_batch_size = rows[:2], validation_batch_size or rows.size
        if y is None:
            x = for_fit(x, steps, "steps_per_epoch", len(span), shuffle)
        given = RawData(x, y, sample_weight, class_weight)
        validation_data = for_fit(validation_data, held_steps, "validation_steps", len(span))
        held = _held_out(network, validation_split, split, validation_data, checkpoint, strategy)
        size = _optional_size(batch_size)
        validation_size = _optional_size(validation_batch_size, "validation_batch_size")
        every = number(checkpoint_every, "checkpoint_every")
        trust_data, level = flag(trust_data, "trust_data"), verbosity(verbose)
        history, validates = History(), _validation_epochs(validation_freq)
        hooks = _hooks(callbacks, history)
        network.require_settings()

        with fitting(strategy, distributed), contextlib.ExitStack() as stack:
            # If anything in this block is refused, the model stays as it was. Ranks share the work
            # of checking a memory-mapped file.
            with examples.preparing_for(network, x), checking_part(strategy.rank, strategy.size):
                data, unshared = examples.loaders_for(
                    network,
                    given,
                    held,
                    size,
                    validation_size,
                    shuffle,
                    span.start,
                    steps,
                    held_steps,
                )
                for loader in unshared:
                    stack.callback(loader.close)
                if data.loader and size not in (None, 32, count := len(data.samples.rows)):
                    raise ValueError(f"x comes in batches of {count}, so leave batch_size out.")
                loaders = [strategy.shared(loader) for loader in unshared]
                training, validation = loaders[0], loaders[1] if held else None
                scale = examples.advise(
                    network, data, held.x if isinstance(held, RawData) else None
                )
                moves = _augmentation(network, augment, augmented, data.samples)
                stack.enter_context(network.augmented(moves))
                logged = network.trainer.prepare(*unshared)
                if data.loader and training.steps is None:
                    updates = network.trainer.step.optimizers
                    _plan_without_length(updates, span, data.loader, *unshared[1:])
                hooks.attach(self, logged, strategy.taken_by_others)
                facts = {  # Other ranks, and a run that resumes, must have the same.
                    "classes": data.classes,
                    "batch_size": size or 32,
                    "shuffle": shuffle,
                    "initial_epoch": span.start,
                    "validation_split": f"{validation_split:g}"
                    + (" at the tail" if split == "tail" else f" {data.by_time}".rstrip()),
                } | ({"augment": moves.describe()} if moves else {})
                if steps and not data.loader:
                    facts["steps_per_epoch"] = steps
                for_ranks = facts | {
                    "epochs": span.stop,
                    "validation_batch_size": validation_size,
                    "checkpoint": checkpoint is not None,
                    "the engine": choose_engine(self.backend, network.cache.jit).__name__,
                }
                # First, as taking the state of rank 0 replaces the Variables of optimizers.
                outside = outside_of(network, network.trainer.step.changed)
                strategy.join(self, loaders, for_ranks)
                level = 0 if strategy.rank else level
                loop = Loop(
                    self, network.trainer, training, validation, span, hooks, level, strategy
                )
                loop.variables = [*dict.fromkeys([*(moves.variables if moves else ()), *outside])]
                loop.validates = validates
                if checkpoint is not None:
                    from xpnet.training.checkpoint import checkpointing  # filelock is slow to load.

                    for loader in loaders[:1] if validation_split else loaders:
                        facts |= loader.identity()
                    seed = network.learned.seed
                    saving = checkpointing(checkpoint, every, loop, facts, seed, trust_data)
                    loop.checkpoint = stack.enter_context(saving)
            if level and data.by_time:
                print(f"The rows are windows that overlap, so they are split {data.by_time}.")
            examples.learn_from(network, data)
            network.note_pixel_scale(scale)
            self.history = history
            with network.fit_running():
                loop.run()
        return history

    @entry_point
    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Iterable[Callback] | Callback | None = None,
        return_dict: bool = False,
        *,
        class_weight: Any = None,
    ) -> Any:
        """Return the loss and the metrics over all rows.

        Args:
            x: The inputs, as for `fit`.
            y: The targets, as for `fit`.
            batch_size: How many rows are scored at once. By default xpnet chooses, or takes 32 if
                a layer or a loss compares the rows of a batch. Only then does it change the scores.
            verbose: 1 or 2 also prints them.
            sample_weight: A factor for each row's loss.
            class_weight: A dict by class, or "balanced", which multiplies each row's loss.
            steps: How many of a source's batches to score. By default all.
            callbacks: Objects whose `on_test_...` hooks are to run.
            return_dict: Whether to return a dict by name.

        Returns:
            A tuple of the loss and each metric, which can also be indexed by name.
        """
        if y is None and steps is None and (rows := as_rows(x)):
            x, y, batch_size = rows.x, rows.y, batch_size or rows.size
        loud, size = verbosity(verbose) and verbose != "auto", _optional_size(batch_size)
        given = RawData(first_steps(x, steps), y, sample_weight, class_weight)
        logs = examples.score(self._xpnet, given, size, _hooks(callbacks))
        if loud:
            print(describe(logs))
        return logs if return_dict else _scores(self._xpnet, logs)

    @entry_point
    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        *,
        augmented: bool | Mapping[str, bool] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """Take one step. Return the batch's loss before it, with its metrics if there are any.

        Args:
            x: One batch of inputs.
            y: Its targets.
            sample_weight: A factor for each row's loss.
            class_weight: A dict by class, which multiplies each row's loss.
            augmented: `False`, or that in a dict by output name, for targets that stay right when
                the model's own layers move the images.
            return_dict: Whether to return a dict by name.
        """
        self._xpnet.require_settings()
        logs = single_step.train_on_batch(self._xpnet, x, y, sample_weight, class_weight, augmented)
        return logs if return_dict else _batch_scores(self._xpnet, logs)

    @entry_point
    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, *, return_dict: bool = False
    ) -> Any:
        """Score one batch, with the kind of result that `train_on_batch` gives.

        Args:
            x: One batch of inputs.
            y: Its targets.
            sample_weight: A factor for each row's loss.
            return_dict: Whether to return a dict by name.
        """
        logs = examples.score(self._xpnet, RawData(x, y, sample_weight), None, _hooks(None), True)
        return logs if return_dict else _batch_scores(self._xpnet, logs)

    @property
    def metrics_names(self) -> list[str]:
        """The names of the numbers that `evaluate` returns."""
        return list(self.metric_directions())

    def metric_directions(self) -> dict[str, Direction]:
        """Say for each of `metrics_names` whether "min" or "max" is best; `None` if unknown."""
        step = self._xpnet.trainer.step
        return step.directions(True) | step.directions(False)

    def training_optimizers(self) -> list[optimizers.Optimizer]:
        """List the optimizers that a step applies: `optimizer`, or those that `train_step` uses."""
        return list(self._xpnet.trainer.step.optimizers)

    # Steps and scores to override

    def train_step(self, data: Any) -> dict[str, Any]:
        """Train on one batch. Override it to make `fit` train in your own way.

        It is traced and compiled, as a function given to `xpnet.jit` is.

        Args:
            data: `x`, `(x, y)` or `(x, y, sample_weight)`, or one batch of a source as it is.

        Returns:
            The numbers to log, by name. A metric's result is logged as it stands after the last
            step. Any other number is averaged over the epoch.
        """
        return default_steps.train_step(self, data)

    def test_step(self, data: Any) -> dict[str, Any]:
        """Score one batch, for `evaluate` and for validation.

        Args:
            data: As for `train_step`.

        Returns:
            The numbers to log, as for `train_step`.
        """
        return default_steps.test_step(self, data)

    def predict_step(self, data: Any) -> Any:
        """Return what `predict` is to give for one batch: arrays with a row for each of its rows.

        Args:
            data: `x`, which is alone in a tuple if it is a list, or one batch of a source as it is.
        """
        return self(unpack_x_y_sample_weight(data)[0], training=False)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        """Return one batch's loss: by default the compiled loss, plus all of `losses`.

        Args:
            x: The inputs.
            y: The targets.
            y_pred: What the model made of `x`.
            sample_weight: A factor for each row's loss, or `None`.
            training: Whether this is a training step.
        """
        return default_steps.compute_loss(self, y, y_pred, sample_weight)

    def compute_metrics(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None
    ) -> dict[str, Any]:
        """Update the compiled metrics with one batch, and return `get_metrics_result()`.

        Args:
            x: The inputs.
            y: The targets.
            y_pred: What the model made of `x`.
            sample_weight: A weight for each row, or `None`. Only weighted metrics use it.
        """
        self._xpnet.scores.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result()

    @assignable_property
    def loss(self) -> Any:
        """The compiled loss as an object, or `None`. Several keep their list or dict."""
        settings = self._xpnet.settings
        return settings.arguments()["loss"] if settings else None

    @assignable_property
    def metrics(self) -> list[Any]:
        """The loss's running mean, the compiled metrics as one, and the metrics in attributes."""
        return OwnMethods(self._xpnet).listed_metrics()

    def get_metrics_result(self) -> dict[str, Any]:
        """Return the result of each of `metrics`, by name."""
        return default_steps.metrics_result(self)

    def reset_metrics(self) -> None:
        """Reset each of `metrics`. `fit` does so before each epoch and each validation."""
        for metric in OwnMethods(self._xpnet).metrics():
            metric.reset_state()

    def reset_states(self) -> None:
        """Make each stateful layer inside start its next batch afresh."""
        for layer in all_layers(self):
            if isinstance(layer, RNN):
                layer.reset_state()

    reset_state = reset_states

    # Predicting

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Iterable[Callback] | Callback | None = None,
    ) -> Any:
        """Return the last layer's output, as the kind of array that `x` is.

        Args:
            x: The inputs: an array or a data frame, a list or dict of them, or a source of batches.
            batch_size: How many rows go at once. By default xpnet chooses, or takes 32 if a layer
                compares the rows of a batch. Only then does it change the result.
            verbose: Accepted for Keras's sake. Nothing is printed.
            steps: How many of a source's batches to take. By default all.
            callbacks: Objects whose `on_predict_...` hooks are to run.
        """
        try:  # As `entry_point` does, whose extra call would show in the time for one row.
            if verbose != "auto":
                verbosity(verbose)
            if steps is not None:
                x = first_steps(in_row_order(x), steps)
            if callbacks or _predicts_itself(self):
                size = _optional_size(batch_size)
                return own_predict.predict(self._xpnet, x, size, _hooks(callbacks))
            return predict(self._xpnet, "outputs", x, batch_size)
        except Exception as error:
            shorten(error)
            raise error  # Set XPNET_TRACEBACK=full to see xpnet's own frames.

    @entry_point
    def predict_on_batch(self, x: Any, batch_size: int | None = None, verbose: Any = "auto") -> Any:
        """Like `predict`, but a layer that compares rows gets all of `x` as one batch.

        Args:
            x: One batch of inputs.
            batch_size: As for `predict`.
            verbose: As for `predict`.
        """
        verbosity(verbose)
        if _predicts_itself(self):
            return own_predict.predict(self._xpnet, x, batch_size, _hooks(None), one_batch=True)
        return predict(self._xpnet, "outputs", x, batch_size, one_batch=True)

    @entry_point
    def predict_proba(self, x: Any, batch_size: int | None = None, verbose: Any = "auto") -> Any:
        """Return a probability for each output unit: for one unit, that of the second class.

        Args:
            x: The inputs, as for `predict`.
            batch_size: As for `predict`.
            verbose: As for `predict`.
        """
        verbosity(verbose)
        return predict(self._xpnet, "probabilities", x, batch_size)

    @entry_point
    def predict_classes(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        *,
        multi_label: bool | None = None,
    ) -> Any:
        """Return each row's likeliest class: its entry in `classes`, or else its index.

        A model that `xpnet.auto.train` gave a threshold answers by that threshold.

        Beside outputs with classes, that of a regression comes back as from `predict`.

        Args:
            x: The inputs, as for `predict`.
            batch_size: As for `predict`.
            verbose: As for `predict`.
            multi_label: Whether a row can have several labels, and gets an int8 0 or 1 for each
                unit. By default that goes by the training targets, or else by the model's ending.
        """
        several = None if multi_label is None else flag(multi_label, "multi_label")
        verbosity(verbose)
        found = predict_classes(self._xpnet, x, batch_size, several)
        return self._xpnet.wired().outputs.pack(found)

    # Saving

    @entry_point
    @also_named(path="filepath")
    def save(
        self,
        filepath: PathLike,
        *,
        include_optimizer: bool = True,
        partial: bool = False,
        overwrite: bool | None = None,
    ) -> None:
        """Write everything that `xpnet.load` needs to one safetensors file, whole or not at all.

        Args:
            filepath: The file, such as "model.xpnet".
            include_optimizer: Without the optimizer's state the file is smaller, and further
                training starts it afresh.
            partial: Whether to leave out objects that no file can hold. You must then keep them.
            overwrite: By default only an empty file, or one that xpnet wrote, is replaced. `True`
                replaces any, and `False` none.
        """
        options = flag(include_optimizer, "include_optimizer"), flag(partial, "partial")
        check_model_path(filepath, overwrite)
        files.save(self, filepath, *options)

    @entry_point
    @also_named(path="filepath")
    def save_weights(
        self,
        filepath: PathLike,
        *,
        overwrite: bool | None = None,
    ) -> None:
        """Write the weights alone. Unlike `save`, this works whatever the layers hold.

        Args:
            filepath: The file.
            overwrite: As for `save`.
        """
        check_model_path(filepath, overwrite)
        weights.save_weights(self, filepath)

    @entry_point
    @also_named(path="filepath")
    def load_weights(self, filepath: PathLike, skip_mismatch: bool = False) -> None:
        """Take the weights from a file, by position. If any does not fit, none is used.

        Args:
            filepath: A file that `save_weights` or `save` wrote.
            skip_mismatch: Whether to leave, with a warning, each layer whose weights have other
                shapes than the file's, such as a new last layer. The number of weights must match.
        """
        weights.load_weights(self, filepath, flag(skip_mismatch, "skip_mismatch"))

    def get_state(self, *, copy: bool = True) -> State:
        """Return all that training changes, as `(arrays by name, values for JSON)`.

        Args:
            copy: Without a copy, the arrays are good only until the next step.
        """
        return get_state(self._xpnet, copy=copy)

    @entry_point
    def set_state(self, state: State) -> None:
        """Go back to an earlier state.

        Args:
            state: What `get_state` returned, for this model or one that was made in the same way.
        """
        set_state(self._xpnet, state)

    def outline(self) -> dict[str, str]:
        """Describe the layers and the compile settings in text, to compare with another model's."""
        return outline(self._xpnet)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        hooks, kind = ("__reduce__", "__getstate__", "__setstate__"), type(self)
        if any(getattr(kind, name, None) is not getattr(Model, name, None) for name in hooks):
            # A subclass has its own way, which is good only for this release.
            return super().__reduce_ex__(protocol)
        return pickles.reduce_model(self)

    # Diagnostics, none of which changes a weight or uses up a seed

    @entry_point
    def summary(
        self,
        line_length: int | None = None,
        *,
        print_fn: Callable[[Any], object] | None = None,
        expand_nested: bool = False,
        show_trainable: bool = False,
    ) -> None:
        """Print each layer with its output's shape and its number of weights.

        Args:
            line_length: The table's width in characters. Cells that do not fit are wrapped. By
                default it is as wide as they need.
            print_fn: What to call with the text, in place of printing it.
            expand_nested: Whether to list the layers of the models inside this one too.
            show_trainable: Whether to add a column that says which layers are frozen.
        """
        width = None if line_length is None else integer(line_length, "line_length")
        (print_fn or show)(summarize(self._xpnet, width, expand_nested, show_trainable))

    def _repr_html_(self) -> str | None:
        return summarize(self._xpnet).table if self._xpnet.wiring else None

    @entry_point
    def confusion_matrix(
        self, x: Any, y: Any = None, *, sample_weight: Any = None, output: str | None = None
    ) -> class_reports.ConfusionMatrix:
        """Count how often each class is taken for each other. The result prints as a table.

        Args:
            x: The inputs, or a `Labelled`.
            y: The targets of one output.
            sample_weight: How much each row counts.
            output: That output's name, if there are several.
        """
        compared = reports.compare_classes(self._xpnet, x, y, output)
        compared, weights = reports.without_padding(self._xpnet, x, output, compared, sample_weight)
        return class_reports.confusion_matrix(*compared, sample_weight=weights)

    @entry_point
    def classification_report(
        self, x: Any, y: Any = None, *, sample_weight: Any = None, output: str | None = None
    ) -> class_reports.ClassificationReport:
        """Give each class's precision, recall and F1. The result prints as a table.

        Args:
            x: The inputs, or a `Labelled`.
            y: The targets of one output.
            sample_weight: How much each row counts.
            output: That output's name, if there are several.
        """
        compared, multi_label = reports.compare_labels(self._xpnet, x, y, output)
        compared, weights = reports.without_padding(self._xpnet, x, output, compared, sample_weight)
        return class_reports.classification_report(
            *compared, sample_weight=weights, multi_label=multi_label
        )

    @entry_point
    def worst_mistakes(
        self, x: Any, y: Any = None, count: int = 12, *, output: str | None = None
    ) -> list[reports.Mistake]:
        """Return the wrong answers that the model is surest of, or a regression's furthest off.

        Args:
            x: The inputs, or a `Labelled`.
            y: The targets of one output.
            count: How many to return at most.
            output: That output's name, if there are several.
        """
        return reports.worst_mistakes(self._xpnet, x, y, integer(count, "count"), output)

    @entry_point
    def layer_outputs(
        self, x: Any, layers: str | Sequence[str] | None = None, *, rows: Any = None
    ) -> dict[str, Host]:
        """Return what each layer gives in inference, by name.

        Args:
            x: The inputs.
            layers: One name or several; by default, all. A layer of an inner model is named
                "inner/layer", and a layer's second use "layer (2)".
            rows: The numbers of the rows of `x` to use; by default, all.
        """
        return inspection.outputs(self._xpnet, x, layers, rows)

    @entry_point
    def filters(self, layer: str | None = None) -> tuple[str, Host]:
        """Return a layer's name, and its kernel with one filter, or unit, in each row.

        The rows of a Dense layer that reads the model's flattened input have that input's shape.

        Args:
            layer: The layer's name. By default it is the first convolution or Dense layer.
        """
        return inspection.filters(self._xpnet, layer)

    @entry_point
    def layer_statistics(
        self, x: Any, y: Any = None, *, rows: int = 256
    ) -> list[inspection.LayerStatistics]:
        """Describe each layer's output and gradient in a training step.

        Args:
            x: The inputs, as for `fit`.
            y: The targets, as for `fit`.
            rows: How many random rows the step takes.
        """
        sample = inspection.TrainingSample(self._xpnet, RawData(x, y), integer(rows, "rows"))
        return inspection.statistics(self._xpnet, sample)

    @entry_point
    def find_learning_rate(
        self,
        x: Any,
        y: Any = None,
        *,
        batch_size: int = 32,
        low: float = 1e-6,
        high: float = 10.0,
        steps: int = 100,
        sample_weight: Any = None,
        class_weight: Any = None,
    ) -> learning_rate.RateSearch:
        """Train a copy at rising rates, until the loss blows up.

        Args:
            x: The inputs, as for `fit`.
            y: The targets, as for `fit`.
            batch_size: The number of rows in each step.
            low: The first rate.
            high: The last rate.
            steps: How many rates to try, with one step each.
            sample_weight: As for `fit`.
            class_weight: As for `fit`.

        Returns:
            An object with a `suggestion` and a method `plot`.
        """
        given = RawData(x, y, sample_weight, class_weight)
        with random.preserve_state(), copy.deepcopy(self) as trial:
            return learning_rate.search(
                network_of(trial),
                trial.fit,
                given,
                low=low,
                high=high,
                steps=steps,
                batch_size=batch_size,
            )

    @entry_point
    def profile(self, x: Any, y: Any = None, batch_size: int = 32) -> Profile:
        """Time each layer, on a copy of the model. Print the result to see its table.

        Args:
            x: The inputs, of which the first rows are used.
            y: The targets, to time a training step. Without them, a prediction is timed.
            batch_size: How many rows to use.
        """
        size = integer(batch_size, "batch_size")
        with random.preserve_state(), copy.deepcopy(self) as trial:
            if y is None and not isinstance(x, Labelled):
                return profile_prediction(network_of(trial), x, size)
            return profile_training(network_of(trial), x, y, size)


def _held_out(
    network: Network, fraction: float, split: str, data: Any, checkpoint: Any, strategy: Strategy
) -> RawData | examples.Split | None:
    """Read the arguments of `fit` that say what to validate on."""

    def resumes_at_random() -> bool:
        if checkpoint is None:
            return False
        from xpnet.training.checkpoint import facts_in  # filelock is slow to load.

        return facts_in(checkpoint, strategy).get("validation_split") == f"{fraction:g}"

    tail = choose(split, {"random": False, "tail": True}, "split")
    if number(fraction, "validation_split", below=1) and data is not None:
        raise ValueError("Pass validation_split or validation_data, not both.")
    if data is not None:
        return examples.validation_examples(network, data)
    return examples.Split(fraction, tail, resumes_at_random) if fraction else None


def _check_stateful_fit(model: Model, shuffle: bool, ranks: int) -> None:
    if ranks > 1:
        raise ValueError(f"{model!r} is stateful, so it cannot be distributed. Use one process.")
    if shuffle:
        warn(
            f"{model!r} is stateful, so fit keeps the rows in order: each batch goes on from the "
            "one before. Pass shuffle=False."
        )


def _validation_epochs(given: int | Sequence[int]) -> Callable[[int], bool]:
    """Read `validation_freq`."""
    if isinstance(given, Iterable):
        return {integer(epoch, "An epoch in validation_freq") for epoch in given}.__contains__
    every = integer(given, "validation_freq")
    return lambda epoch: not epoch % every


def _hooks(given: Iterable[Callback] | Callback | None, *more: Callback) -> CallbackList:
    return CallbackList([*(given if isinstance(given, Iterable) else [given] * bool(given)), *more])


def _augmentation(network: Network, layers: Any, told: Any, data: Samples) -> Augmentation | None:
    """Read `augment` and `augmented`, and refuse layers that move an image from its target."""
    if network.takes_any_data:
        if layers or told is not None:
            raise ValueError(
                "augment needs a compiled loss for each output, to know what the targets are. Put "
                "the layers in the model, or call them in its train_step."
            )
        return None
    told = read_augmented(network, told)
    refuse_moved_inputs(network, data.columns, told)
    return Augmentation(network, layers, told, data) if layers else None


def _plan_without_length(
    updates: Mapping[optimizers.Optimizer, int],
    epochs: range,
    source: SourceLoader,
    validation: Loader | None = None,
) -> None:
    """Place the schedules for a source that does not say how many batches it has."""
    batches = 0
    for optimizer, count in updates.items():
        schedule = optimizer.schedule
        if isinstance(schedule, FiniteSchedule) and schedule.length is None:
            raise ValueError(
                f"{type(schedule).__name__} takes its length from fit, but x has no len(). Give "
                "the source a __len__, or the schedule a number of steps."
            )
        if schedule is not None and not optimizer.iterations:
            if epochs.start and not batches:
                batches = source.count(validation)
            optimizer.plan(epochs, count * batches)


def _predicts_itself(model: Model) -> bool:
    return type(model).predict_step is not Model.predict_step or "predict_step" in vars(model)


def _optional_size(size: int | None, what: str = "batch_size") -> int | None:
    return None if size is None else integer(size, what)


def _scores(network: Network, logs: dict[str, float]) -> Scores:
    own = network.trainer.step.keeps_state
    return Scores.of(OwnMethods(network).in_order(logs) if own else logs)


def _batch_scores(network: Network, logs: dict[str, float]) -> Scores | float:
    return next(iter(logs.values())) if len(logs) == 1 else _scores(network, logs)
