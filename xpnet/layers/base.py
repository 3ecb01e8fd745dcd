"""The base of every layer."""

from __future__ import annotations

import copy
import functools
import math
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypedDict

import numpy as np

from xpnet import constraints, initializers, regularizers
from xpnet._base.arguments import flag, label
from xpnet._base.attributes import assignable_property
from xpnet._base.interrupts import uninterrupted
from xpnet._base.porting import unknown_argument
from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array, Backend, backend_of, is_array
from xpnet.backends.cupy_arrays import off_the_gpu
from xpnet.data.eager_array import like_inputs
from xpnet.graph import attached, recording, tf_graphs
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Spec, leaves, map_leaves
from xpnet.graph.variable import Variable
from xpnet.layers import added_losses, masks, precision
from xpnet.layers.arguments import as_shape, take_first_argument
from xpnet.layers.checks import one_array
from xpnet.layers.internals import Internals, all_layers, held, internals, is_enclosed
from xpnet.layers.naming import next_name, stem
from xpnet.layers.strings import STRING, Strings
from xpnet.layers.symbols import Call, CallSite, OpenShape, connect, shapes_of, symbols_in
from xpnet.layers.weights import checked_values, new_variable, penalty_of
from xpnet.metrics import Metric
from xpnet.storage import rebuilding
from xpnet.storage.checked import Checked, Checks, assigned_settings, checks_of
from xpnet.storage.composites import is_ours
from xpnet.storage.configs import given_arguments


class LayerOptions(TypedDict, total=False):
    """The arguments that every layer takes."""

    name: str | None
    trainable: bool
    activity_regularizer: regularizers.RegularizerLike
    input_shape: Sequence[int | None] | None
    input_dim: int | None


# Arguments of Keras's layers, with the values that describe what xpnet does anyway.
_ANYWAY: dict[str, tuple[Any, ...]] = {
    "data_format": (None, "channels_last"),
    "dtype": (None, "float32", np.float32, np.dtype(np.float32)),
}


class Layer(Checked, extensible=True):
    """A computation with weights. Subclasses define `call`, and make weights in `build`.

    `call(x)` or `call(x, training=False)` computes forwards only, with
    `xp = xpnet.array_namespace(x)`. Gradients, output shapes and compiled code come from tracing
    it. Variables and layers are found in its attributes, also inside lists, tuples and dicts.

    Args:
        name: What summaries and errors call it. By default it is made from the class's name.
        trainable: Whether training changes its weights.
        activity_regularizer: A penalty on the layer's output: a name, a regularizer or a function.
            It is divided by the number of rows, and added to the loss.
        input_shape: One row's shape, in place of an `Input` in a Sequential.
        input_dim: The same for flat rows.
        **unknown: Arguments of Keras's layers, which are accepted where they change nothing.

    Examples:
        >>> class Scale(xpnet.Layer):
        ...     def build(self, input_shape):
        ...         self.gain = self.add_weight(input_shape[-1:], "ones")
        ...
        ...     def call(self, x):
        ...         return x * self.gain.value
        >>> Scale()(np.ones((2, 3))).shape
        (2, 3)
    """

    checks: ClassVar[Checks] = {
        "name": label,
        "activity_regularizer": lambda value, _: regularizers.get(value),
    }
    name: str
    built = False
    supports_masking = False
    """Whether its output gets the mask from `compute_mask`. Defining that method sets this."""
    reads_masks = True
    """Whether `call` is handed the masks that it has arguments for."""
    dtype = compute_dtype = variable_dtype = "float32"
    declared_shape: OpenShape | None = None
    activity_regularizer: Any = None
    autograph_info__ = None  # As `entry_point` marks a function.
    _xpnet: Internals
    __xpnet_internals__: ClassVar[type[Internals]] = Internals
    __xpnet_unsaved__ = frozenset({"name", "built"})

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Here and not in __init__, which a subclass may forget to call.
        self = super().__new__(cls)
        self._xpnet = cls.__xpnet_internals__(self)
        self.name = stem(cls) if kwargs.get("name") else next_name(cls)
        return self

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"name": self.name}  # A copy uses up no automatic name.

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self), name=self.name)
        own = internals(twin)
        own.__setstate__(self._xpnet.__getstate__() | {"_layer": twin})
        vars(twin).clear()
        vars(twin).update(vars(self), _xpnet=own)
        return twin

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        activity_regularizer: regularizers.RegularizerLike = None,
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
        if activity_regularizer is not None:
            self.activity_regularizer = activity_regularizer
        if input_shape is not None or input_dim is not None:
            self.declared_shape = (input_dim,) if input_shape is None else input_shape  # type: ignore[assignment]

    def __init_subclass__(cls) -> None:
        if "build" in vars(cls):
            cls.build = _building(cls.build)  # type: ignore[method-assign]
        if masks.decides_masks(cls) and "supports_masking" not in vars(cls):
            cls.supports_masking = True

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def build(self, input_shape: Any) -> None:
        """Make the weights. It runs once, before the first call.

        For `call(query, value)`, a subclass may define `build(query_shape, value_shape)`.

        Args:
            input_shape: The input's shape with `None` for the batch, or a list or dict of shapes.
        """
        self.built = True

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the layer's output.

        Args:
            *args: The input, and whatever else the layer is called with.
            **kwargs: Further arguments. One named `training` says whether this is a training step.
                One named `mask` gets the input's mask, and `value_mask` that of `value`.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method `call(self, x)`.")

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """Return the output's mask or `None`, or a list of those for several outputs.

        A mask is true for the steps that count. It has its array's first axes: `(batch, steps)`.

        Args:
            inputs: The first argument of `call`.
            mask: The mask of `inputs` or `None`, or a list or dict of those.
        """
        return mask

    @entry_point
    def __call__(
        self, inputs: Any = ..., *args: Any, training: bool | None = None, **kwargs: Any
    ) -> Any:
        """Run on real or traced arrays, or wire the layer to symbols from `xpnet.Input`.

        Args:
            inputs: An array or a symbol, or a list or dict of them. It may also go by the name of
                the first argument of `call`.
            *args: Passed on to `call`.
            training: By default that of the enclosing layer, and otherwise false. If nothing in
                the outermost layer has parameters, each `call` goes by its own default, which is
                true for augmentation.
            **kwargs: Passed on to `call`. If that takes no `mask`, one becomes that of `inputs`.
        """
        if inputs is ...:
            inputs = take_first_argument(self, kwargs)
        if isinstance(inputs, Layer):
            raise TypeError(
                f"{self!r} takes arrays, or what xpnet.Input and layers called on it return, not "
                f"{inputs!r}. Call each layer on the one before, as in x = layers.Dense(10)(x)."
            )
        if tf_graphs.is_symbolic(inputs):
            return tf_graphs.deferred(lambda x: self(x, *args, training=training, **kwargs), inputs)
        own = self._xpnet
        with own.undone_on_error(not self.built):
            if symbols_in(inputs):
                with own.entered(inputs, training):
                    own.ensure_built(inputs, *args, **kwargs)
                call = connect(self, ((inputs, *args), kwargs | {"training": bool(training)}))
                call.arguments[1]["training"] = training  # Only finding shapes needs no draws.
                own.first_call = own.first_call or call.site
                return call.result
            if is_enclosed():
                return own.invoke(inputs, args, kwargs, training)
            given, inputs = inputs, as_arrays(inputs)
            caller, home = backend_of(leaves(inputs)[0]), own.home(inputs)
            with home.scope():
                result = own.invoke(_moved(inputs, home), args, kwargs, training)
            return attached.carry(result, like_inputs(_moved(result, caller), given))

    # Wiring

    @property
    def input(self) -> Any:
        """The symbols that this layer was first called on."""
        return _first_call(self).arguments[0][0]

    @property
    def output(self) -> Any:
        """The symbols that this layer first returned, to build another Model on."""
        return _first_call(self).result

    @property
    def input_shape(self) -> Any:
        """The shape of each of `input`, with `None` for the batch."""
        return shapes_of(self.input)

    @property
    def output_shape(self) -> Any:
        """The shape of each of `output`, with `None` for the batch."""
        return shapes_of(self.output)

    @entry_point
    def compute_output_shape(self, input_shape: Any) -> Any:
        """Return the output's shape, or a list or dict of them. Subclasses need not define it.

        Args:
            input_shape: The input's shape with the batch first, or a list or dict of shapes.
        """
        shapes: list[OpenShape] = []
        source: Any = types.SimpleNamespace(name=self.name, batch_size=1)  # In place of an Input.

        def symbols(given: Any, place: Any = 0) -> Any:
            if isinstance(given, dict):
                return {key: symbols(each, key) for key, each in given.items()}
            if any(isinstance(each, tuple | list | dict) for each in given):
                return [symbols(each, number) for number, each in enumerate(given)]
            shapes.append(tuple(given))
            shape: OpenShape = (None, *given[1:])
            dtype = STRING if self._xpnet.takes_text(place) else np.dtype("float32")
            return Call(source, CallSite(((), {}), Spec(shape, dtype))).result

        def shape_of(x: Any) -> OpenShape:
            return (shapes[0][0], *x.shape[1:]) if x.shape[:1] == (None,) else x.shape

        # A copy with blank weights is built in its place, which uses up no seed.
        with recording.recording(None), rebuilding.within(rebuilding.Allowance(2**62, 2**62)):
            is_built = all(each.built for each in all_layers(self))
            layer, inputs = self if is_built else copy.deepcopy(self), symbols(input_shape)
            internals(layer).ensure_built(inputs)
            return map_leaves(shape_of, connect(layer, ((inputs,), {})).result)

    def get_config(self) -> dict[str, Any]:
        """Return the name and the constructor's arguments, or what was assigned in their place.

        Saving a model does not use this.
        """
        config, settings = given_arguments(self), checks_of(type(self))
        assigned = assigned_settings(self)
        for name in config.keys() & settings.keys():
            held = vars(self).get(name, config[name])
            if name in assigned or isinstance(held, tuple):  # Such as kernel_size=(5, 5) for 5.
                config[name] = held
        return config | {"name": self.name, "trainable": self.trainable}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Make a new, unbuilt layer.

        Args:
            config: What `get_config` returned.
        """
        return cls(**config)

    # Weights

    @entry_point
    def add_weight(
        self,
        shape: Sequence[int] | None = (),
        initializer: initializers.InitializerLike | None = None,
        dtype: Any = "float32",
        trainable: bool = True,
        *,
        regularizer: regularizers.RegularizerLike = None,
        constraint: constraints.ConstraintLike = None,
        name: str | None = None,
    ) -> Variable:
        """Make a weight, in `__init__` or `build`. Read it with `.value`.

        Args:
            shape: A tuple of lengths.
            initializer: A name, or a function from a shape to the first values. By default
                floats start from "glorot_uniform", and other types from zeros.
            dtype: The type of its elements.
            trainable: Whether its gradient changes it. If not, `call` may `.assign` it.
            regularizer: A name, or a function from the weight to a penalty on the loss.
            constraint: A name, or a function that gives the weight its value after each update.
            name: What errors and saved files call it.
        """
        own = self._xpnet
        name = name or f"weight_{len(own.added_weights)}"
        weight = new_variable(self, shape, initializer, dtype, trainable, name)
        weight.constraint = constraints.get(constraint)
        own.regularizers = {**own.regularizers, weight: regularizers.get(regularizer)}
        own.added_weights = sorted([*own.added_weights, weight], key=lambda w: not w.trainable)
        return weight

    def add_state(
        self,
        shape: Sequence[int] = (),
        initializer: initializers.InitializerLike = "zeros",
        dtype: Any = "float32",
        *,
        name: str = "state",
    ) -> Variable:
        """Make a Variable for bookkeeping. It is saved, but is not among `weights`.

        Args:
            shape: A tuple of lengths.
            initializer: A name, or a function from a shape to the first values.
            dtype: The type of its elements.
            name: What errors and saved files call it.
        """
        variable = new_variable(self, shape, initializer, dtype, False, name)
        self._xpnet.state_variables = [*self._xpnet.state_variables, variable]
        return variable

    @property
    def trainable(self) -> bool:
        """Whether training changes this layer. Assigning it also sets every layer inside."""
        return self._xpnet.trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        value = flag(value, "trainable")
        for layer in all_layers(self):
            internals(layer).trainable = value

    @property
    def weights(self) -> list[Variable]:
        """Every weight, once each. Within a layer, those made trainable come first, as in Keras."""
        found = (w for layer in all_layers(self) for w in internals(layer).own_weights())
        return list(dict.fromkeys(found))

    @property
    def trainable_weights(self) -> list[Variable]:
        """The weights that training changes by their gradient."""
        unfrozen = (layer for layer in all_layers(self) if layer.trainable)
        found = (w for layer in unfrozen for w in internals(layer).own_weights())
        return [w for w in dict.fromkeys(found) if w.trainable and w.dtype.kind == "f"]

    trainable_variables = trainable_weights

    @property
    def non_trainable_weights(self) -> list[Variable]:
        """The frozen weights, and those that layers update themselves."""
        trainable = set(self.trainable_weights)
        return [weight for weight in self.weights if weight not in trainable]

    @assignable_property
    def variables(self) -> list[Variable]:
        """The `weights`, and then the state that is no weight, such as that of random draws."""
        state = (v for layer in all_layers(self) for v in internals(layer).own_state())
        return list(dict.fromkeys([*self.weights, *state]))

    @assignable_property
    def non_trainable_variables(self) -> list[Variable]:
        """Those of `variables` that are not among `trainable_weights`."""
        trainable = set(self.trainable_weights)
        return [variable for variable in self.variables if variable not in trainable]

    def get_weights(self) -> list[np.ndarray[Any, Any]]:
        """Return a NumPy copy of each of `weights`."""
        return [weight.numpy() for weight in self.weights]

    @entry_point
    def set_weights(self, weights: Sequence[Array]) -> None:
        """Replace each of `weights`. If any array does not fit, none is used.

        Args:
            weights: Arrays in the order and the layout of `get_weights()`.
        """
        values = checked_values(self, weights)
        with uninterrupted():
            for weight, array in values.items():
                weight.assign(array)
            for layer in all_layers(self):
                layer.__xpnet_weights_set__()

    @entry_point
    def count_params(self) -> int:
        """Count the numbers in `weights`."""
        if not self.built:
            raise ValueError(
                f"{self!r} has no weights yet, as its input's shape is unknown. Start the model "
                "with xpnet.Input(shape), or call it on data first."
            )
        return sum(math.prod(weight.shape) for weight in self.weights)

    # Terms of the loss

    @entry_point
    def add_loss(self, loss: Any) -> None:
        """Add a term to the loss that `fit` minimizes. Use it in `call`.

        Args:
            loss: An array, or a list of them. All of its values are summed, so take the mean over
                the rows first.

        Examples:
            >>> class Sparse(xpnet.Layer):
            ...     def call(self, x):
            ...         self.add_loss(0.5 * xpnet.ops.mean(abs(x)))
            ...         return x
            >>> layer = Sparse()
            >>> _ = layer(np.ones((2, 3)))
            >>> [float(term) for term in layer.losses]
            [0.5]
        """
        if not (self.built and is_enclosed()):
            raise TypeError(
                f"add_loss works only in `call`, as the next call of {self!r} would forget the "
                "term. Put the computation in a layer's `call`, and use self.add_loss there."
            )
        added_losses.add(self, loss)

    @assignable_property
    def losses(self) -> list[Array]:
        """What the layers inside added in the last call, then each trainable weight's penalty."""
        return _loss_terms(self)

    @assignable_property
    def metrics(self) -> list[Any]:
        """The metrics in the attributes of this layer and those inside it. `fit` logs them."""
        return held(self, Metric)

    def penalty(self) -> Array | None:
        """Sum all of `losses`, if there are any. A training loop adds this to its loss."""
        terms = list(map(_total, _loss_terms(self)))
        return functools.reduce(operator.add, terms) if terms else None

    # Hooks, which xpnet's own layers override

    def __xpnet_accept__(self, inputs: Any) -> Any:
        """Check the inputs, and return them as `call` should see them. Floats become float32."""
        return precision.single_precision(inputs)

    def __xpnet_begins_masks__(self) -> bool:
        """Tell whether to ask `compute_mask` even if the inputs have no mask."""
        return not is_ours(type(self).compute_mask)

    def __xpnet_namesake__(self) -> Any:
        """Return the class or the function that automatic names are made from."""
        return type(self)

    def __xpnet_check_ready__(self) -> None:
        """Raise if the layer cannot take data yet."""

    def __xpnet_stateful__(self) -> bool:
        """Tell whether it carries states between batches. `build` is then told their size."""
        return False

    def __xpnet_variances__(self) -> list[Variable]:
        """Return the weights of this layer's own that cannot be negative."""
        return []

    def __xpnet_weights_set__(self) -> None:
        """React to new weights, set on this layer or on one that holds it."""

    def __xpnet_holdings__(self) -> tuple[list[Variable], list[Any]]:
        own = self._xpnet
        return [*own.own_weights(), *own.state_variables], own.sublayers()


def as_float(x: Array) -> Array:
    """Return one array as float32."""
    return precision.cast(one_array(x), np.float32)


def as_arrays(inputs: Any) -> Any:
    """Turn lists of numbers and data frames into arrays, but keep lists and dicts of arrays."""
    if isinstance(inputs, dict):
        return {key: as_arrays(value) for key, value in inputs.items()}
    if isinstance(inputs, list | tuple) and any(getattr(x, "ndim", 0) for x in leaves(inputs)):
        return [as_arrays(value) for value in inputs]
    ready = is_array(inputs) or isinstance(inputs, Strings)
    return inputs if ready else np.asarray(off_the_gpu(inputs))


def _loss_terms(outer: Layer) -> list[Array]:
    layers, trainable = all_layers(outer), set(outer.trainable_weights)
    terms = [term for layer in layers for term in added_losses.terms_of(layer)]
    for layer in layers:
        for weight, entry in internals(layer).regularizers.items():
            given = getattr(layer, entry) if isinstance(entry, str) else entry
            if weight in trainable and (regularizer := regularizers.get(given)):
                terms.append(penalty_of(weight, regularizer))
    return terms


def _total(term: Array) -> Array:
    if not is_array(term):
        return term
    term = as_float(term)
    return array_namespace(term).sum(term) if term.ndim else term


def _moved(tree: Any, backend: Backend) -> Any:
    return attached.carry(
        tree, map_leaves(lambda x: backend.asarray(x) if is_array(x) else x, tree)
    )


def _first_call(layer: Layer) -> Call:
    if (site := internals(layer).first_call) is None:
        raise AttributeError(f"{layer!r} is not wired to an xpnet.Input yet.")
    return Call(layer, site)


def _building(build: Callable[..., None]) -> Callable[..., None]:
    """Make a `build` method run once, on real arrays, and leave no weights behind if it fails."""

    @functools.wraps(build)
    def run(layer: Layer, /, *shapes: Any, **named: Any) -> None:
        if layer.built:
            return
        own, shapes = internals(layer), tuple(map(as_shape, shapes))
        with recording.recording(None), own.undone_on_error(), own.building():
            build(layer, *shapes, **named)
            if not layer.trainable:
                layer.trainable = False  # Reaches the layers that `build` made.
            layer.built, own.built_for = True, next(iter([*shapes, *named.values()]), None)
            is_usual = len(shapes) == 1 and not named and own.built_for is not None
            own.built_with = None if is_usual else (list(shapes), named)

    return entry_point(run)
