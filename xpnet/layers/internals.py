"""What xpnet keeps for each layer, and how it walks, builds and calls layers.

All of it lives in one object, in the layer's attribute `_xpnet`. A subclass of Layer can therefore
use any other private name.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import reprlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from xpnet._base.arguments import flag
from xpnet.backends import NUMPY, Backend, backend_of, get_backend, is_array, use_backend
from xpnet.errors import TraceError, XpnetError
from xpnet.graph import attached, recording
from xpnet.graph.tracing import Spec, leaves, map_leaves
from xpnet.graph.variable import Variable
from xpnet.layers import added_losses, masks, precision
from xpnet.layers.arguments import build_arguments, with_batch
from xpnet.layers.symbols import CallSite, declared_batch, shapes_of, symbols_in, trial_inputs
from xpnet.ops.dispatch import home
from xpnet.random import SeedGenerator
from xpnet.regularizers import Penalty
from xpnet.storage.composites import is_ours
from xpnet.storage.recorded import Recorded, still_constructing
from xpnet.storage.state import Stateful

if TYPE_CHECKING:
    from xpnet.layers.base import Layer

T = TypeVar("T")
Observer = Callable[[str, "Layer", Any], None]

_BUILD_NO_WEIGHTS = ("xpnet.layers.base", "xpnet.layers.noise", "xpnet.models.model")


class _Frame(NamedTuple):
    """What a layer's call hands down to the layers that it calls."""

    prefix: str
    training: bool | None  # With None, each `call` goes by its own default.
    backend: Backend
    called: dict[Layer, None]  # The layers run so far inside the outermost.


_frame: contextvars.ContextVar[_Frame | None] = contextvars.ContextVar("layer", default=None)
_observers: contextvars.ContextVar[tuple[Observer, ...]]
_observers = contextvars.ContextVar("observers", default=())


def internals(layer: Layer) -> Internals:
    """Return what xpnet keeps for a layer."""
    found: Internals = vars(layer)["_xpnet"]
    return found


def all_layers(layer: Layer) -> list[Layer]:
    """List a layer and every layer inside it, each once."""
    found: dict[Layer, None] = {}

    pending = [layer]
    while pending:
        if (current := pending.pop()) not in found:
            found[current] = None
            pending += reversed(internals(current).sublayers())
    return list(found)


def held(layer: Layer, kind: type[T], of_models: bool = True) -> list[T]:
    """List the objects of a kind in the attributes of a layer and of those inside it.

    Unless `of_models`, the models inside it keep theirs to themselves, though their layers do not.
    """
    found: dict[int, T] = {}
    seen, pending = set(), [layer]
    while pending:
        if (current := pending.pop()) not in seen:
            seen.add(current)
            own = internals(current).contents()
            if of_models or current is layer or type(internals(current)) is Internals:
                found |= {id(each): each for each in own if isinstance(each, kind)}
            pending += reversed(_layers_among(own))
    return list(found.values())


def _layers_among(values: list[Any]) -> list[Layer]:
    found: list[Any] = [x for x in values if isinstance(x, Recorded) and "_xpnet" in vars(x)]
    return list(dict.fromkeys(found))


def is_enclosed() -> bool:
    """Tell whether a layer called now would be inside another layer, or in a trace."""
    return bool(_frame.get() or recording.current())


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Tell `observer` the path, the layer and the result of each call inside the outermost."""
    token = _observers.set((*_observers.get(), observer))
    try:
        yield
    finally:
        _observers.reset(token)


def is_stateful(outer: Layer) -> bool:
    """Tell whether any layer inside carries states from one batch to the next, or will."""
    with recording.recording(None):
        return any(layer.__xpnet_stateful__() for layer in all_layers(outer))


class Internals(recording.Watched):
    """One layer's bookkeeping. It refers to the layer weakly, so that the two form no cycle."""

    built_with: tuple[list[Any], dict[str, Any]] | None = None
    """The arguments that `build` got, unless they were `built_for` alone."""
    carried: Sequence[Variable] = ()
    """Those of `state_variables` that take each row's state from one batch to the next."""

    def __init__(self, layer: Layer) -> None:
        self._layer = weakref.ref(layer)
        self.trainable = True
        self.added_weights: list[Variable] = []
        self.optional_weights: list[Variable] = []
        """Those of them that release 0.1.0 kept as constants, so that its files lack them."""
        self.former_weights: dict[str, tuple[tuple[int, ...], Callable[[Layer, Any], None]]] = {}
        """The shape and the setter of each constant that it kept as a weight, by that name."""
        self.state_variables: list[Variable] = []
        self.regularizers: dict[Variable, Penalty | str | None] = {}
        """A weight's regularizer, or the name of the attribute that holds it."""
        self.built_for: Any = None
        """The input shape that the layer was built for."""
        self.first_call: CallSite | None = None
        self.learned: Stateful | None = None
        """What the layer has learned from data, if any of that is outside its Variables."""

    @property
    def layer(self) -> Layer:
        layer = self._layer()
        assert layer is not None
        return layer

    def __getstate__(self) -> dict[str, Any]:
        # A call leads to every layer before it. A model that is copied puts its own calls back.
        first = None if self.first_call and self.first_call.sources else self.first_call
        return vars(self) | {"_layer": self.layer, "first_call": first}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _layer=weakref.ref(layer := state["_layer"]))
        # A model in the same pickle may have restored and wired the layer already.
        self.first_call = self.first_call or internals(layer).first_call

    # What the layer holds

    def takes_text(self, place: int | str) -> bool:
        """Tell whether the input with this position or key is known to be text."""
        return False

    def wired_layers(self) -> Sequence[Layer]:
        """Return the layers that it holds other than in attributes. Only a model has any."""
        return ()

    def contents(self) -> list[Any]:
        """List its wired layers and all in its attributes, also inside lists, tuples and dicts."""
        return leaves([self.wired_layers() if v is self else v for v in vars(self.layer).values()])

    def sublayers(self) -> list[Layer]:
        """Find the layers among its `contents`."""
        return _layers_among(self.contents())

    def own_weights(self) -> list[Variable]:
        """Return its weights without those of its sublayers. Some may be listed twice."""
        found, state = (
            leaves([self.added_weights, *vars(self.layer).values()]),
            self.state_variables,
        )
        return [leaf for leaf in found if isinstance(leaf, Variable) and leaf not in state]

    def own_state(self) -> list[Variable]:
        """Return its Variables that are no weights, with those of its SeedGenerators."""
        found = leaves([*vars(self.layer).values()])
        return [*self.state_variables, *(x.state for x in found if isinstance(x, SeedGenerator))]

    def move_own(self, backend: Backend) -> None:
        """Move its Variables, but not those of its sublayers."""
        for variable in (*self.own_weights(), *self.own_state()):
            variable.move(backend)

    @contextlib.contextmanager
    def undone_on_error(self, needed: bool = True) -> Iterator[None]:
        """If the block fails, give the layer and those inside it their attributes back."""
        with recording.recording(None):
            layers = all_layers(self.layer) if needed else []
            before = [(owner, dict(vars(owner))) for x in layers for owner in (x, internals(x))]
        values = (value for _, attributes in before for value in attributes.values())
        contents = [(value, value.copy()) for value in values if isinstance(value, list | dict)]
        try:
            yield
        except BaseException:
            for container, content in contents:  # A `build` may have added to them.
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(content)
            for owner, attributes in before:
                for name in vars(owner).keys() - attributes.keys():
                    delattr(owner, name)
                for name, value in attributes.items():  # They have been checked before.
                    recording.Watched.__setattr__(owner, name, value)
            raise

    # Building and calling

    def building(self) -> contextlib.AbstractContextManager[None]:
        """Return the context that `build` runs in."""
        return still_constructing(self.layer)

    def ensure_built(self, inputs: Any, /, *args: Any, **kwargs: Any) -> None:
        """Run `build` for these inputs, unless it has run."""
        if not (layer := self.layer).built:
            frame = _frame.get()
            with use_backend(frame and frame.backend):
                shapes, named = build_arguments(layer, (inputs, *args), kwargs)
                shapes, named = self.with_batch((shapes, named), inputs)
                layer.build(*shapes, **named)

    def with_batch(self, shapes: Any, inputs: Any) -> Any:
        """Put the batch size into the shapes to build for, if a stateful layer needs it."""
        return with_batch(shapes, _batch_size(inputs)) if is_stateful(self.layer) else shapes

    def home(self, inputs: Any) -> Backend:
        """Return where the layer computes when no other layer encloses it."""
        if weights := self.layer.weights:
            return weights[0].backend
        state = recording.current()
        given = state.home() if state else backend_of(leaves(inputs)[0])
        return get_backend() if given is NUMPY else given

    def invoke(self, inputs: Any, args: Any, kwargs: Any, training: bool | None) -> Any:
        """Check the inputs, build if need be, and run `call` on real or traced arrays."""
        layer, outermost = self.layer, _frame.get() is None
        with self.entered(inputs, training) as frame, precision.remembering():
            if "mask" in kwargs:
                (inputs, *args), kwargs = masks.with_given_mask(layer, (inputs, *args), kwargs)
            inputs = layer.__xpnet_accept__(inputs)
            self.ensure_built(inputs, *args, **kwargs)
            if (default := _default_training(type(layer).call)) is not None:
                mode = default if frame.training is None else frame.training
                kwargs = kwargs | {"training": mode}
            if not is_ours(type(layer).call):
                recording.note_users_code()
            elif not is_ours(vars(layer).get("activation", layer)):
                recording.note_possible_mixing()
            if outermost and (earlier := added_losses.by_layer()):
                for each in all_layers(layer):
                    earlier.pop(each, None)
            incoming = None
            if attached.any_masks() or (kwargs and any(key.endswith("mask") for key in kwargs)):
                incoming = masks.hand_in(layer, (inputs, *args), kwargs := dict(kwargs))
            result = layer.call(inputs, *args, **kwargs)
            if incoming or attached.any_masks() or masks.may_begin(layer):
                result = masks.hand_out(self, inputs, incoming or masks.Incoming(), result)
            if (regularizer := layer.activity_regularizer) is not None:
                added_losses.add_activity(layer, regularizer, result)
            if outermost:
                self._check_holds(frame.called)
            else:
                frame.called[layer] = None
                for observer in _observers.get():
                    observer(frame.prefix[:-1], layer, _as_observed(result))
            return precision.single_precision(result)

    @contextlib.contextmanager
    def entered(self, inputs: Any, training: bool | None) -> Iterator[_Frame]:
        """Mark graph nodes and errors with the layer's path."""
        layer, outer = self.layer, _frame.get() or _Frame("", None, self.home(inputs), {})
        path = outer.prefix + layer.name
        if training is None and not outer.prefix and _has_parameters(layer):
            training = False  # So `model(x)` predicts, even if the model begins with augmentation.
        frame = _Frame(
            f"{path}/",
            outer.training if training is None else flag(training, "training"),
            outer.backend,
            outer.called,
        )
        token, before = _frame.set(frame), home.set(frame.backend)
        try:
            with recording.origin(path):
                yield frame
        except Exception as error:
            _blame(error, f"{type(layer).__name__} {path!r}", inputs)
            raise
        finally:
            _frame.reset(token)
            home.reset(before)

    def _check_holds(self, called: Iterable[Layer]) -> None:
        """Refuse to have computed with a layer that training and `get_weights` would miss."""
        with recording.recording(None):
            held = set(all_layers(self.layer))
            for layer in called:
                if layer not in held and layer.trainable_weights:
                    raise TraceError(
                        f"it calls {layer!r} without holding it, so that layer would never be "
                        "trained. Make layers in `__init__` or `build`, not in `call`, and keep "
                        "each in an attribute, a list or a dict."
                    )


@functools.cache
def _default_training(call: Callable[..., Any]) -> bool | None:
    """Return whether `training` is true by default, or `None` if `call` has no such argument."""
    found = inspect.signature(call).parameters.get("training")
    return None if found is None else found.default is True


def _as_observed(result: Any) -> Any:
    """Leave only the shapes of arrays that exist only within a step of a loop."""
    if (state := recording.current()) and state.loops:
        return map_leaves(lambda x: Spec.of(x) if is_array(x) else x, result)
    return result


def _batch_size(inputs: Any) -> int | None:
    """Return the number of rows that symbols were declared with, or that arrays have."""
    if (symbols := symbols_in(inputs) or trial_inputs()) is not None:
        return declared_batch(symbols)
    return int(leaves(inputs)[0].shape[0])


def _has_parameters(outer: Layer) -> bool:
    """Tell whether any layer inside has weights that gradients can train, or may yet make some."""
    with recording.recording(None):
        return any(
            any(weight.trainable for weight in internals(layer).own_weights())
            or not (layer.built or type(layer).build.__module__ in _BUILD_NO_WEIGHTS)
            for layer in all_layers(outer)
        )


def _blame(error: Exception, layer: str, inputs: Any) -> None:
    """Name the innermost layer that an error passed through."""
    if vars(error).setdefault("layer", layer) is not layer:
        return
    shapes = reprlib.repr(shapes_of(inputs))
    if isinstance(error, XpnetError):
        error.args = (f"{layer}, given shape {shapes}: {error}",)
    else:
        error.add_note(f"Raised in {layer}, given shape {shapes}.")
