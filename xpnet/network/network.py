"""Everything that xpnet keeps for a model."""

import contextlib
import copy
import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeGuard, cast

from xpnet.backends import NUMPY, Array, Backend, BackendLike, get_backend, use_backend
from xpnet.compiled import FunctionCache
from xpnet.compiler import Jit
from xpnet.data.preprocessing import Preprocessing
from xpnet.errors import ShapeError
from xpnet.graph import attached, recording
from xpnet.graph.tracing import Spec, leaves, trace
from xpnet.layers import Input, Layer
from xpnet.layers.internals import Internals, all_layers, held, internals, observing
from xpnet.layers.stateful import fixed_batch
from xpnet.layers.strings import STRING, Strings
from xpnet.layers.symbols import Symbol, shapes_of, trace_open
from xpnet.layers.text import reads_text
from xpnet.losses import Loss
from xpnet.measures import deferred
from xpnet.measures.base import Measure, state_of
from xpnet.measures.endings import split_link
from xpnet.network.compiled_scores import CompiledScores
from xpnet.network.learned import Learned, PixelScale
from xpnet.network.own_methods import OwnMethods
from xpnet.network.settings import CompileSettings
from xpnet.network.text_inputs import TextInput
from xpnet.network.wiring import Wiring
from xpnet.objectives.head import OutputHead
from xpnet.objectives.objective import Objective
from xpnet.optimizers import Optimizer
from xpnet.random import active_stream
from xpnet.storage import rebuilding
from xpnet.training.built_in_step import BuiltInStep
from xpnet.training.own_step import OwnStep
from xpnet.training.trainer import Trainer

first_use = threading.RLock()  # Several threads may make a model's first prediction.


class Signature(NamedTuple):
    """What one trace in inference mode shows about a model."""

    heads: list[OutputHead]
    layers: list[Layer]
    """The layers that ran, and that have something to check before they take data."""
    takes_ids: bool
    """Whether a layer ran that refuses some ids, as an Embedding does."""
    logits_in_training: list[str]
    """The outputs that give probabilities, but would be read as logits in a training step."""
    assumptions: recording.Assumptions
    fixed_batch: int | None = None
    """How many rows the stateful layers that ran keep states for."""
    masked: Sequence[int] = ()
    """The positions of the outputs that have a mask."""


def network_of(model: Layer) -> "Network":
    """Return the parts of a Model."""
    network = internals(model)
    assert isinstance(network, Network)
    return network


def is_model(thing: object) -> TypeGuard[Layer]:
    """Tell a Model from other layers and objects."""
    return isinstance(thing, Layer) and isinstance(internals(thing), Network)


class Network(Internals):
    """The parts of one model, which is its `layer`. None of them refers back to the model."""

    learned: Learned
    augment: Callable[[Sequence[Array]], Sequence[Array]] | None = None
    """What the running `fit` does to the columns of each training batch."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer)
        self.wiring: Wiring | None = None
        """`None` until the input's shape is known."""
        self.stack: list[Layer] | None = None
        """The layers of a Sequential."""
        self.preprocessing: Preprocessing | None = None
        self.accepts_nan = False
        """Whether the layers themselves take NaN as a missing value."""
        self.learned = Learned()
        self.optimizer: Optimizer = None  # type: ignore[assignment]
        """`None` until `compile`, as are the `settings`."""
        self.settings: CompileSettings | None = None
        self.cache = FunctionCache()
        self.running_fits = 0
        self._objective: Objective | None = None
        self._trainer: Trainer | None = None
        self._scores: CompiledScores | None = None
        self._backend_is_chosen = False

    def start(self, backend: BackendLike) -> None:
        """Do what has to wait for the constructor's arguments."""
        self.backend, self._backend_is_chosen = get_backend(backend), backend is not None
        self.learned.start(self.backend)
        # A subclass's layers are listed in the order of its attributes, and the wired ones here.
        # The constructor's arguments stay after the wiring, which has to be copied first.
        attributes = vars(self.layer)
        for name in sorted(name for name in attributes if name.startswith("_xpnet")):
            attributes[name] = attributes.pop(name)

    def __getstate__(self) -> dict[str, Any]:
        # With the wiring first, copying never recurses along the whole network.
        state = {"wiring": self.wiring} | super().__getstate__()
        # Even a shallow copy has its own classes and programs.
        own = {"learned": copy.copy(self.learned), "cache": FunctionCache(self.cache.jit)}
        fresh = dict.fromkeys(("_objective", "_trainer", "_scores", "augment"))
        return state | own | fresh | {"running_fits": 0}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for call in self.wiring.calls if self.wiring else ():
            inner = internals(call.layer)
            inner.first_call = inner.first_call or call.site

    # The backend

    @functools.cached_property
    def backend(self) -> Backend:  # Hidden by the attribute that `start` sets.
        raise TypeError(f"{type(self.layer).__name__}.__init__ must first call super().__init__().")

    def move(self, backend: Backend) -> None:
        """Take the model, with the models inside it, to another backend."""
        for layer in all_layers(self.layer):
            (inner := internals(layer)).move_own(backend)
            if isinstance(inner, Network) and inner.backend != backend:
                inner.backend = backend
        self._move_held(backend)
        self._backend_is_chosen = True

    def _move_held(self, backend: Backend) -> None:
        """Move the optimizers and the metrics that are in attributes."""
        states = [optimizer.variables for optimizer in self.held_optimizers()]
        for variable in leaves([*states, *map(state_of, held(self.layer, Measure))]):
            variable.move(backend)

    def move_own(self, backend: Backend) -> None:
        super().move_own(backend)
        self.learned.stream.state.move(backend)
        if self.optimizer is not None:
            self.optimizer.move(backend)

    def adopt(self, layers: Sequence[Layer]) -> None:
        """Bring layers to the chosen backend. With none chosen, follow those that have one."""
        homes = [weight.backend for layer in layers for weight in layer.weights]
        homes += [network_of(layer).backend for layer in layers if is_model(layer)]
        if self._backend_is_chosen:
            if any(home != self.backend for home in homes):
                self.move(self.backend)
        elif unusual := [home for home in (self.backend, *homes) if home != get_backend()]:
            self.move(unusual[0])

    def home(self, inputs: Any) -> Backend:
        # `close`, or a model that shares them, may have taken some weights elsewhere.
        backend = self.backend
        with recording.recording(None):
            for layer in all_layers(self.layer):
                internals(layer).move_own(backend)
        return backend

    def close(self) -> None:
        """Move the Variables to the host, and drop the compiled code."""
        for layer in all_layers(self.layer):
            (inner := internals(layer)).move_own(NUMPY)
            if isinstance(inner, Network):
                inner.cache.clear()
        self._move_held(NUMPY)
        self._trainer = self._scores = None

    # The wiring

    def wired_layers(self) -> Sequence[Layer]:
        return [*(self.stack or ()), *(self.wiring.layers if self.wiring else ())]

    def rewire(self, wiring: Wiring | None) -> None:
        """Replace the wiring. The losses and metrics are then shared out again."""
        self.wiring, self._objective = wiring, None
        if wiring and (wiring.opaque or self.stack is not None):
            wiring.inputs.inferred = isinstance(wiring.inputs.structure, dict)
        if not self.takes_any_data:
            self._trainer = None

    def wire(self, inputs: Any, outputs: Any) -> None:
        """Become the model that leads from some symbols to others."""
        self.rewire(Wiring.between(inputs, outputs))
        self.layer.built = True

    def connect(self, inputs: Any) -> None:
        """Find the outputs of a model that was made without them."""
        if self.stack is None:
            self.rewire(Wiring.around(self.layer, inputs))
        else:
            self.wire(inputs, self.layer.call(inputs))

    def connect_for(self, input_shape: Any) -> None:
        """Connect the model to new Inputs of this shape, unless it has inputs."""
        if self.wiring is None:
            with recording.recording(None), use_backend(self.backend), self.undone_on_error():
                self.connect(_inputs_for(input_shape, "string" if self.takes_text(0) else None))

    def wired(self) -> Wiring:
        """Return the wiring, or raise if the input's shape is not known yet."""
        if self.wiring is None and self.built_for is not None:
            self.connect_for(self.built_for)
        if self.wiring is None:
            raise ValueError(
                f"{self.layer!r} does not know its input's shape yet. Start it with "
                "xpnet.Input(shape), or call fit, predict or build first."
            )
        return self.wiring

    def raw_inputs(self) -> list[Symbol]:
        """Describe the arrays that `forward` takes: the inputs, before any preprocessing."""
        if (preprocessing := self.preprocessing) is None:
            texts, symbols = self.text_inputs(), self.wired().inputs.symbols
            return [texts[n].as_symbol() if n in texts else x for n, x in enumerate(symbols)]
        if self.wiring is None:
            self.connect_for(encoded_shape(preprocessing))
        first = self.wired().inputs.symbols[0]
        return [
            dataclasses.replace(
                first, shape=(None, *preprocessing.shape), dtype=preprocessing.dtype
            )
        ]

    def takes_text(self, place: int | str) -> bool:
        if self.wiring is None:
            return bool(self.stack and reads_text(self.stack[0]))
        ports = self.wiring.inputs
        texts = (n for n, symbol in enumerate(ports.symbols) if symbol.dtype == STRING)
        return any(place in (n, ports.names[n]) for n in texts)

    def text_inputs(self) -> dict[int, TextInput]:
        """Return the string inputs by position. A trace shows which layers read each."""
        if not (ports := self.wired().inputs).has_text:
            return {}
        found: dict[int, TextInput] | None = self.cache.recall("text inputs")
        if found is None:
            found = {}

            def note(*batch: Any) -> None:
                with self._sparing_metrics():
                    self.layer(ports.pack(batch), training=False)
                for n, x in enumerate(batch):
                    if isinstance(x, Strings):
                        found[n] = TextInput(self.wired().inputs.symbols[n], list(x.readers))

            with first_use, recording.recording(None):
                (traced,) = trace_open(note, ports.symbols)
            self.cache.remember("text inputs", found, traced.assumptions)
        return found

    def with_strings(self, batch: Sequence[Array]) -> list[Any]:
        """Replace the column of each string input with what stands for its text."""
        texts = self.text_inputs() if self.wiring else {}
        return [texts[n].strings(x) if n in texts else x for n, x in enumerate(batch)]

    def has_own(self, method: str) -> bool:
        """Tell whether a subclass has replaced this method of Model and Sequential."""
        found = vars(self.layer).get(method) or getattr(type(self.layer), method)
        return not str(getattr(found, "__module__", "")).startswith("xpnet.models.")

    @property
    def is_called(self) -> bool:
        """Whether the model itself is ever called. A step of its own may call only its parts."""
        has_input = self.wiring is not None or self.built_for is not None
        return has_input or not self.has_own("train_step")

    # Being called

    def building(self) -> contextlib.AbstractContextManager[None]:
        return super().building() if self.has_own("build") else contextlib.nullcontext()

    def ensure_built(self, inputs: Any, /, *args: Any, **kwargs: Any) -> None:
        if self.has_own("build"):
            super().ensure_built(inputs, *args, **kwargs)
        if not self.layer.built:
            self.layer.built, self.built_for = True, self.with_batch(shapes_of(inputs), inputs)

    def invoke(self, inputs: Any, args: Any, kwargs: Any, training: bool | None) -> Any:
        if allowance := rebuilding.current():
            allowance.spend(1 + len(self.stack or (self.wiring.calls if self.wiring else ())))
        with self.drawing():
            return super().invoke(inputs, args, kwargs, training)

    def drawing(self) -> contextlib.AbstractContextManager[None]:
        """Make random draws come from the outermost model's stream."""
        return (active_stream() or self.learned.stream).active()

    def forward(self, batch: Sequence[Array], training: bool) -> list[Array]:
        """Run the preprocessing and the layers on arrays that are shaped like `raw_inputs`."""
        if self.preprocessing is not None:
            batch = list(map(self.preprocessing.transform, batch))
        inputs = dict(zip(self.wired().inputs.names, self.with_strings(batch), strict=True))
        with self._sparing_metrics():
            return leaves(self.layer(inputs, training=training))

    @contextlib.contextmanager
    def _sparing_metrics(self) -> Iterator[None]:
        """Drop what a traced block adds to the layers' metrics, which only steps are to feed."""
        with deferred.collecting():
            yield
        if (state := recording.current()) and state.values:
            with recording.recording(None):
                variables = [v for each in held(self.layer, Measure) for v in state_of(each)]
            state.values.update({v: state.reads[v] for v in variables if v in state.values})

    # The outputs

    def classes_by_output(self) -> list[Sequence[Any] | None]:
        """Return each output's class labels, if it has any."""
        ports, classes = self.wired().outputs, self.learned.classes
        if isinstance(classes, dict):
            return ports.by_name(classes, "classes", None)
        if classes is not None and len(ports.names) > 1:
            raise ValueError(f"With the outputs {ports.names}, classes must be a dict by name.")
        return [classes] * len(ports.names)

    def heads_of(
        self, outputs: Sequence[Array], objective: Objective | None = None
    ) -> list[OutputHead]:
        """Say what traced outputs mean, under `objective` or else the model's own."""
        objective = objective or (self.objective if self.settings else None)
        losses: list[Loss | None] = [None] * len(outputs)
        if objective:
            losses = [each.loss for each in objective.per_output]
        names = self.wired().outputs.names
        return list(map(OutputHead.of, names, outputs, losses, self.classes_by_output()))

    def signature(self, columns: Sequence[Array] | None = None) -> Signature:
        """Describe the model on inputs like these, or else on the declared ones."""
        rows = [tuple(each.shape[1:]) for each in columns or self.raw_inputs()]
        found: Signature | None = self.cache.recall(key := ("signature", *rows))
        if found is None:
            found = self._trace_signature(rows)
            self.cache.remember(key, found, found.assumptions)
        return found

    def _trace_signature(
        self, rows: Sequence[Any], objective: Objective | None = None
    ) -> Signature:
        pairs = zip(self.raw_inputs(), rows, strict=True)
        symbols = [dataclasses.replace(symbol, shape=(None, *row)) for symbol, row in pairs]
        ran: dict[Layer, None] = {}
        implied: set[str] = set()
        masked: list[int] = []

        def describe(*batch: Array) -> list[OutputHead]:
            with observing(lambda path, layer, result: ran.setdefault(layer)):
                outputs = self.forward(batch, False)
            for name, y in zip(self.wired().outputs.names, outputs, strict=True):
                if y.shape[:1] != batch[0].shape[:1]:
                    raise ShapeError(
                        f"The output {name!r} has shape {y.shape} for {batch[0].shape[0]} rows. "
                        "Each layer must keep the first axis, with one row for each example."
                    )
            masked[:] = [i for i, y in enumerate(outputs) if attached.mask_of(y) is not None]
            heads = self.heads_of(outputs, objective)
            for head, y in zip(heads, outputs, strict=True):
                head.check_classes(head.classes)
                if head.link and head.loss and not split_link(y)[0]:
                    implied.add(head.name)
                if objective and head.loss:
                    head.loss.check_ending(y)
            return heads

        def in_training(*batch: Array) -> list[str]:
            heads = self.heads_of(self.forward(batch, True), objective)
            return [head.name for head in heads if head.name in implied and head.kind == "logits"]

        with first_use:
            (traced,) = trace_open(describe, symbols)
            changing = trace_open(in_training, symbols)[0].result if implied else []
        plain = Layer.__xpnet_check_ready__
        checked = [layer for layer in ran if type(layer).__xpnet_check_ready__ is not plain]
        takes_ids = any(hasattr(layer, "__xpnet_knows__") for layer in ran)
        return Signature(
            traced.result,
            checked,
            takes_ids,
            changing,
            traced.assumptions,
            fixed_batch(ran),
            masked,
        )

    # Training

    @contextlib.contextmanager
    def fit_running(self) -> Iterator[None]:
        """Count the block among the `running_fits`."""
        self.running_fits += 1
        try:
            yield
        finally:
            self.running_fits -= 1

    @contextlib.contextmanager
    def augmented(self, augment: Callable[..., Sequence[Array]] | None) -> Iterator[None]:
        """Apply `augment` to the training batches within the block."""
        outer, self.augment = self.augment, augment
        try:
            yield
        finally:
            self.augment = outer

    def note_pixel_scale(self, scale: PixelScale) -> None:
        """Keep the scale of the training data, for `predict` to compare its own with."""
        if scale != self.learned.pixel_scale:
            self.learned.pixel_scale = scale
            self.cache.forget_notes()

    def check_settings(self, settings: CompileSettings) -> None:
        """Raise now what the losses would say about the outputs, if those are known."""
        if self.wiring is not None and not self._is_unchecked(settings):
            rows = [symbol.shape[1:] for symbol in self.raw_inputs()]
            self._trace_signature(rows, settings.objective(self.wiring.outputs))

    def configure(
        self, optimizer: Optimizer | None, settings: CompileSettings | None, jit: Jit
    ) -> None:
        """Replace what `compile` chose."""
        self.optimizer, self.settings = cast(Optimizer, optimizer), settings
        self._objective = self._trainer = self._scores = None
        self.cache = FunctionCache(jit)

    def require_settings(self) -> CompileSettings:
        """Return what `compile` chose, or raise if it has not been called."""
        if self.settings is None:
            raise ValueError(
                f"{self.layer!r} has no loss yet. First call "
                "model.compile(optimizer='adam', loss='crossentropy'), or loss='mse' for numbers."
            )
        return self.settings

    @property
    def takes_any_data(self) -> bool:
        """Whether the model's own code says what x and y mean, and not its compiled losses."""
        return self.settings is not None and self._is_unchecked(self.settings)

    def _is_unchecked(self, settings: CompileSettings) -> bool:
        own = self.has_own("train_step") or self.has_own("compute_loss")
        return own or not settings.has_every_loss

    @property
    def objective(self) -> Objective:
        """The compiled losses and metrics, shared out among the present outputs."""
        if self._objective is None:
            with first_use, recording.recording(None):  # Its making is no part of any trace.
                objective = self.require_settings().objective(self.wired().outputs)
                self._objective = self._objective or objective
        return self._objective

    @property
    def scores(self) -> CompiledScores:
        """The same for the model's public steps, in which metrics keep their own state."""
        if self._scores is None:
            self.require_settings()
            with first_use, recording.recording(None):
                self._scores = self._scores or CompiledScores(weakref.proxy(self))
        return self._scores

    @property
    def trainer(self) -> Trainer:
        """The trainer for the present outputs and compile settings."""
        if self._trainer is None:
            with first_use, recording.recording(None):
                own = OwnMethods(me := weakref.proxy(self))
                step = OwnStep(me, own) if own.are_needed() else BuiltInStep(me, self.objective)
                self._trainer = self._trainer or Trainer(me, step)
        return self._trainer

    def review_step(self) -> None:
        """Give up the built-in step if a method or a metric has been assigned since it was made."""
        trainer = None if self.running_fits else self._trainer
        if trainer and not trainer.step.keeps_state and OwnMethods(self).are_needed():
            self._trainer = None

    def held_optimizers(self) -> list[Optimizer]:
        """List its own optimizer, those of the models inside it, and those in attributes."""
        models = (network_of(layer) for layer in all_layers(self.layer) if is_model(layer))
        found = [*(model.optimizer for model in models), *held(self.layer, Optimizer)]
        return [optimizer for optimizer in dict.fromkeys(found) if optimizer is not None]

    def row_scores(self, batch: Sequence[Array], training: bool) -> tuple[list[Array], list[Array]]:
        """Run the model on traced inputs, targets and weights, and score each row."""
        count = len(self.wired().inputs.names)
        with self.drawing():
            batch = self.augment(batch) if training and self.augment else batch
            outputs = self.forward(batch[:count], training)
            heads, penalty = self.heads_of(outputs), self.layer.penalty()
            return self.objective.rows(batch[count:], outputs, heads, penalty, training)

    def unbuilt_on_error(self) -> contextlib.AbstractContextManager[None]:
        """If the block builds the model for data that it then refuses, undo that."""
        return self.undone_on_error(self.wiring is None)


def encoded_shape(preprocessing: Preprocessing) -> tuple[Any, ...]:
    """Return the shape of what a preprocessing hands to the layers."""
    return None, *trace(
        preprocessing.transform, [Spec((2, *preprocessing.shape), preprocessing.dtype)]
    ).result.shape[1:]


def _inputs_for(shapes: Any, dtype: Any) -> Any:
    """Make an Input for a shape or a `Spec`, or for each in a list or dict."""

    def one(given: Any, name: str | None = None) -> Symbol:
        shape, kind = given if isinstance(given, Spec) else (given, dtype)
        rows = shape[0] if shape and isinstance(shape[0], int) and shape[0] > 0 else None
        return Input(shape[1:], rows, kind, name=name)

    if isinstance(shapes, dict):
        return {name: one(shape, name) for name, shape in shapes.items()}
    if isinstance(shapes, Spec):
        return one(shapes)
    if isinstance(shapes[0], tuple | list):
        return list(map(one, shapes))
    return one(shapes if shapes[1:] else (None, 1))
