"""The base of every layer: building on first use, and calling on any kind of array."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import math
import reprlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np

from xpnet._base.arguments import flag, label
from xpnet._base.porting import Absent, unknown_argument
from xpnet._base.tracebacks import entry_point
from xpnet.backends import (
    NUMPY,
    Array,
    Backend,
    backend_of,
    dtype_of,
    get_backend,
    is_array,
    use_backend,
)
from xpnet.backends.cupy_arrays import off_the_gpu
from xpnet.errors import XpnetError
from xpnet.graph import recording
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.layers import precision
from xpnet.layers.checks import one_array
from xpnet.layers.naming import next_name, stem
from xpnet.layers.symbols import Call, OpenShape, connect, symbols_in
from xpnet.layers.weights import Weighted
from xpnet.storage.composites import is_ours


class LayerOptions(TypedDict, total=False):
    """The arguments that every layer takes."""

    name: str | None
    trainable: bool
    input_shape: Sequence[int | None] | None
    input_dim: int | None


class _Frame(NamedTuple):
    """What a layer's call hands down to the layers that it calls."""

    prefix: str
    training: bool
    backend: Backend
    called: dict[Layer, Any]  # Each layer run so far inside the outermost, and its output's shape.


_frame: contextvars.ContextVar[_Frame | None] = contextvars.ContextVar("layer", default=None)
observer: contextvars.ContextVar[Callable[[str, Layer, Any], None] | None]
observer = contextvars.ContextVar("observer", default=None)
"""Is told the path, the layer and the result of each call inside the outermost."""

# Arguments of Keras's layers, with the values that describe what xpnet does anyway.
_ANYWAY: dict[str, tuple[Any, ...]] = {
    "activity_regularizer": (None,),
    "bias_constraint": (None,),
    "data_format": (None, "channels_last"),
    "dtype": (None, "float32", np.float32, np.dtype(np.float32)),
    "kernel_constraint": (None,),
    "mask_zero": (False,),
}


class Layer(Weighted):
    """A computation with weights. Subclasses define `call`, and make weights in `build`.

    `call(x)` or `call(x, training=False)` computes forwards only, with
    `xp = xpnet.array_namespace(x)`. Gradients, output shapes and compiled code come from tracing
    it. `input_shape`, or `input_dim` for flat rows, spares a Sequential its Input.
    """

    built = False
    declared_shape: OpenShape | None = None
    _built_for: Any = None  # The input shape.
    _calls: tuple[Call, ...] = ()
    _unsaved = frozenset({"name", "built"})
    add_loss = Absent()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self.name = stem(cls) if kwargs.get("name") else next_name(cls)
        return self

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"name": self.name}  # A copy uses up no automatic name.

    def __getstate__(self) -> dict[str, Any]:
        # Its calls lead to every layer before it. A model that is copied puts its own back.
        return vars(self) | {"_calls": tuple(call for call in self._calls if not call.sources)}

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: Sequence[int | None] | None = None,
        input_dim: int | None = None,
        **unknown: Any,
    ) -> None:
        if refused := [key for key, value in unknown.items() if value not in _ANYWAY.get(key, ())]:
            raise unknown_argument(type(self), min(refused))
        if name is not None:
            self.name = label(name)
        if not flag(trainable, "trainable"):
            self.trainable = False
        if input_shape is not None or input_dim is not None:
            self.declared_shape = (input_dim,) if input_shape is None else input_shape  # type: ignore[assignment]

    def __init_subclass__(cls) -> None:
        if "build" in vars(cls):
            cls.build = _building(cls.build)  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def build(self, input_shape: Any) -> None:
        """Make the weights. It runs once, with `None` for the batch size."""
        self.built = True

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the layer's output."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `call(self, x)`.")

    @entry_point
    def __call__(self, inputs: Any, *args: Any, training: bool | None = None, **kwargs: Any) -> Any:
        """Run on real or traced arrays, or wire the layer to symbols from `xpnet.Input`.

        `training` defaults to that of the enclosing layer, and otherwise to false.
        """
        if isinstance(inputs, Layer):
            raise TypeError(
                f"{self!r} takes arrays, or what xpnet.Input and layers called on it return, not "
                f"{inputs!r}. Call each layer on the one before, as in x = layers.Dense(10)(x)."
            )
        with self._undone_on_error(not self.built):
            if symbols_in(inputs):
                with self._entered(inputs, training):
                    self._prepare(inputs)
                self._calls += (connect(self, ((inputs, *args), kwargs | {"training": training})),)
                return self._calls[-1].result
            if is_enclosed():
                return self._invoke(inputs, args, kwargs, training)
            inputs = as_arrays(inputs)
            caller, home = backend_of(leaves(inputs)[0]), self._home(inputs)
            with home.scope():
                result = self._invoke(_moved(inputs, home), args, kwargs, training)
            return _moved(result, caller)

    def _invoke(self, inputs: Any, args: Any, kwargs: Any, training: bool | None) -> Any:
        outermost = _frame.get() is None
        with self._entered(inputs, training) as frame, precision.remembering():
            inputs = self._accept(inputs)
            self._prepare(inputs)
            if _takes_training(type(self).call):
                kwargs = kwargs | {"training": frame.training}
            if not is_ours(type(self).call):
                recording.note_users_code()
            result = self.call(inputs, *args, **kwargs)
            if outermost:
                self._check_holds(frame.called)
            else:
                frame.called[self] = shapes_of(result)
                if watch := observer.get():
                    watch(frame.prefix[:-1], self, result)
            return _single_precision(result)

    def _accept(self, inputs: Any) -> Any:
        """Return the inputs as `call` should see them: floats are float32."""
        return _single_precision(inputs)

    def _prepare(self, inputs: Any) -> None:
        if not self.built:
            frame = _frame.get()
            with use_backend(frame and frame.backend):
                self.build(shapes_of(inputs))

    def _home(self, inputs: Any) -> Backend:
        """Return where this layer computes when no other layer encloses it."""
        if weights := self.weights:
            return weights[0].backend
        state = recording.current()
        given = state.home() if state else backend_of(leaves(inputs)[0])
        return get_backend() if given is NUMPY else given

    @contextlib.contextmanager
    def _entered(self, inputs: Any, training: bool | None) -> Iterator[_Frame]:
        """Mark graph nodes and errors with this layer's path."""
        outer = _frame.get() or _Frame("", False, self._home(inputs), {})
        path = outer.prefix + self.name
        frame = _Frame(
            f"{path}/",
            outer.training if training is None else flag(training, "training"),
            outer.backend,
            outer.called,
        )
        token = _frame.set(frame)
        try:
            with recording.origin(path):
                yield frame
        except Exception as error:
            _blame(error, f"{type(self).__name__} {path!r}", inputs)
            raise
        finally:
            _frame.reset(token)

    def _first_call(self) -> Call:
        if not self._calls:
            raise AttributeError(f"{self!r} is not wired to an xpnet.Input yet.")
        return self._calls[0]

    @property
    def input(self) -> Any:
        """The symbols that this layer was first called on."""
        return self._first_call().arguments[0][0]

    @property
    def output(self) -> Any:
        """The symbols that this layer first returned, to build another Model on."""
        return self._first_call().result

    @property
    def input_shape(self) -> Any:
        """The shape of each of `input`, with `None` for the batch."""
        return shapes_of(self.input)

    @property
    def output_shape(self) -> Any:
        """The shape of each of `output`, with `None` for the batch."""
        return shapes_of(self.output)

    def get_config(self) -> dict[str, Any]:
        """Return the name and the constructor's arguments. Saving a model does not use this."""
        given = self._provenance
        by_position = inspect.signature(type(self)).bind_partial(*given.args)
        by_position.apply_defaults()
        parameters = by_position.signature.parameters
        config = {
            name: value
            for name, value in by_position.arguments.items()
            if parameters[name].kind is not inspect.Parameter.VAR_KEYWORD
        }
        return config | given.kwargs | {"name": self.name, "trainable": self.trainable}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Make a new, unbuilt layer from what `get_config` returned."""
        return cls(**config)

    @entry_point
    def count_params(self) -> int:
        """Count the numbers in `weights`."""
        if not self.built:
            raise ValueError(
                f"{self!r} has no weights yet, as its input's shape is unknown. Start the model "
                "with xpnet.Input(shape), or call it on data first."
            )
        return sum(math.prod(weight.shape) for weight in self.weights)


def is_enclosed() -> bool:
    """Tell whether a layer called now would be inside another layer, or in a trace."""
    return bool(_frame.get() or recording.current())


def as_float(x: Array) -> Array:
    """Return one array as float32."""
    return precision.cast(one_array(x), np.float32)


def _single_precision(tree: Any) -> Any:
    return map_leaves(lambda x: as_float(x) if is_array(x) and dtype_of(x).kind == "f" else x, tree)


def shapes_of(tree: Any) -> Any:
    """Replace each array or symbol in `tree` with its shape, with `None` for the batch size."""

    def shape_of(x: Any) -> OpenShape:
        shape = tuple(getattr(x, "shape", ()))
        return (None, *shape[1:]) if len(shape) > 1 else shape

    return map_leaves(shape_of, tree)


def _building(build: Callable[[Any, Any], None]) -> Callable[..., None]:
    """Make a `build` method run once, on real arrays, and leave no weights behind if it fails."""

    @functools.wraps(build)
    def run(layer: Layer, input_shape: Any) -> None:
        if layer.built:
            return
        with recording.recording(None), layer._undone_on_error(), layer._completing():
            build(layer, input_shape)
            if not layer.trainable:
                layer.trainable = False  # Reaches the layers that `build` made.
            layer.built, layer._built_for = True, input_shape

    return entry_point(run)


@functools.cache
def _takes_training(call: Callable[..., Any]) -> bool:
    return "training" in inspect.signature(call).parameters


def as_arrays(inputs: Any) -> Any:
    """Turn lists of numbers and data frames into arrays, but keep lists and dicts of arrays."""
    if isinstance(inputs, dict):
        return {key: as_arrays(value) for key, value in inputs.items()}
    if isinstance(inputs, list | tuple) and any(getattr(x, "ndim", 0) for x in leaves(inputs)):
        return [as_arrays(value) for value in inputs]
    return inputs if is_array(inputs) else np.asarray(off_the_gpu(inputs))


def _moved(tree: Any, backend: Backend) -> Any:
    return map_leaves(lambda x: backend.asarray(x) if is_array(x) else x, tree)


def _blame(error: Exception, layer: str, inputs: Any) -> None:
    """Name the innermost layer that an error passed through."""
    if vars(error).setdefault("layer", layer) is not layer:
        return
    shapes = reprlib.repr(shapes_of(inputs))
    if isinstance(error, XpnetError):
        error.args = (f"{layer}, given shape {shapes}: {error}",)
    else:
        error.add_note(f"Raised in {layer}, given shape {shapes}.")
