"""What a layer owns: weights, other state, and layers of its own."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from xpnet import initializers, regularizers
from xpnet._base.arguments import flag
from xpnet._base.interrupts import uninterrupted
from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array, Backend, get_backend, to_numpy
from xpnet.errors import DataError, ShapeError, TraceError
from xpnet.graph import recording
from xpnet.graph.tracing import leaves
from xpnet.graph.variable import Variable
from xpnet.storage import rebuilding
from xpnet.storage.checked import Checked


class Weighted(Checked, extensible=True):
    """Finds Variables and inner layers in its attributes, also inside lists, tuples and dicts."""

    name: str
    _weights: list[Variable]
    _state: list[Variable]
    _trainable: bool
    # A weight's regularizer, or the name of the attribute that holds it.
    _regularizers: dict[Variable, regularizers.Regularizer | str | None]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Here and not in __init__, which a subclass may forget to call.
        self = super().__new__(cls)
        self._weights, self._state, self._regularizers, self._trainable = [], [], {}, True
        return self

    @entry_point
    def add_weight(
        self,
        shape: Sequence[int] = (),
        initializer: initializers.InitializerLike = "glorot_uniform",
        dtype: Any = "float32",
        trainable: bool = True,
        *,
        regularizer: regularizers.RegularizerLike = None,
        name: str | None = None,
    ) -> Variable:
        """Make a weight. Read it with `.value`; `call` may `.assign` one that is not trainable."""
        name = name or f"weight_{len(self._weights)}"
        weight = self._variable(shape, initializer, dtype, trainable, name)
        self._regularizers = {**self._regularizers, weight: regularizers.get(regularizer)}
        self._weights = sorted([*self._weights, weight], key=lambda each: not each.trainable)
        return weight

    def _add_configured(self, role: str, shape: Sequence[int], name: str | None = None) -> Variable:
        """Make the weight for a role. Assigning `<role>_regularizer` later still takes effect."""
        weight = self.add_weight(shape, getattr(self, f"{role}_initializer"), name=name or role)
        self._regularizers[weight] = f"{role}_regularizer"
        return weight

    def add_state(
        self,
        shape: Sequence[int] = (),
        initializer: initializers.InitializerLike = "zeros",
        dtype: Any = "float32",
        *,
        name: str = "state",
    ) -> Variable:
        """Make a Variable for bookkeeping, which `weights` and `get_weights` leave out."""
        self._state = [*self._state, self._variable(shape, initializer, dtype, False, name)]
        return self._state[-1]

    def _variable(
        self,
        shape: Sequence[int],
        initializer: initializers.InitializerLike,
        dtype: Any,
        trainable: bool,
        name: str,
    ) -> Variable:
        if recording.current() is not None:
            raise TypeError(f"The weight {name!r} must be made in `build`, not in `call`.")
        if isinstance(shape, int | str):
            raise TypeError(
                f"A weight's shape comes first, as a tuple such as (4,), not {shape!r}."
            )
        shape = tuple(shape)
        if any(length is None for length in shape):
            raise ShapeError(
                f"the weight {name!r} would have shape {shape}. Give the Input a fixed length on "
                "that axis, or remove the axis with global pooling."
            )
        path = f"{self.name}/{name}"
        if allowance := rebuilding.current():
            return allowance.blank(shape, dtype, trainable, path)
        values = initializers.get(initializer)(shape)
        if (found := tuple(to_numpy(values).shape)) != shape:
            raise ShapeError(f"the initializer of {name!r} gave shape {found}, not {shape}.")
        made = Variable(values, dtype=dtype, trainable=trainable, name=path, backend=get_backend())
        if trainable and not np.isfinite(made.numpy()).all():
            raise DataError(f"the initializer of {name!r} gave NaN or infinity as {made.dtype}.")
        return made

    def _children(self) -> list[Any]:
        found = leaves(list(vars(self).values()))
        return list(dict.fromkeys(leaf for leaf in found if isinstance(leaf, Weighted)))

    def _holdings(self) -> tuple[list[Variable], list[Any]]:
        return [*self._own_weights(), *self._state], self._children()

    def _family(self, seen: set[Weighted] | None = None) -> Iterator[Weighted]:
        """Yield this layer and every layer inside it, each once."""
        seen = set() if seen is None else seen
        if self not in seen:
            seen.add(self)
            yield self
            for child in self._children():
                yield from child._family(seen)

    @contextlib.contextmanager
    def _undone_on_error(self, needed: bool = True) -> Iterator[None]:
        """If the block fails, give this layer and those inside it their attributes back."""
        with recording.recording(None):
            before = {layer: dict(vars(layer)) for layer in self._family()} if needed else {}
        values = (value for attributes in before.values() for value in attributes.values())
        contents = [(value, value.copy()) for value in values if isinstance(value, list | dict)]
        try:
            yield
        except BaseException:
            for container, content in contents:  # A `build` may have added to them.
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(content)
            for layer, attributes in before.items():
                for name in vars(layer).keys() - attributes.keys():
                    delattr(layer, name)
                for name, value in attributes.items():
                    setattr(layer, name, value)
            raise

    def _own_weights(self) -> list[Variable]:
        found = leaves([self._weights, *vars(self).values()])
        return [leaf for leaf in found if isinstance(leaf, Variable) and leaf not in self._state]

    def _check_holds(self, called: Iterable[Weighted]) -> None:
        """Refuse to have computed with a layer that training and `get_weights` would miss."""
        with recording.recording(None):
            family = set(self._family())
            for layer in called:
                if layer not in family and layer.trainable_weights:
                    raise TraceError(
                        f"it calls {layer!r} without holding it, so that layer would never be "
                        "trained. Make layers in `__init__` or `build`, not in `call`, and keep "
                        "each in an attribute, a list or a dict."
                    )

    def _variances(self) -> list[Variable]:
        """Return the weights of this layer's own that cannot be negative."""
        return []

    def _after_set_weights(self) -> None:
        """React to new weights, set on this layer or on one that holds it."""

    def _move_own(self, backend: Backend) -> None:
        for variable in (*self._own_weights(), *self._state):
            variable.move(backend)

    @property
    def trainable(self) -> bool:
        """Whether training changes this layer. Assigning it also sets every layer inside."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        value = flag(value, "trainable")
        for layer in self._family():
            layer._trainable = value

    @property
    def weights(self) -> list[Variable]:
        """Every weight, once each. Within a layer, those made trainable come first, as in Keras."""
        return list(dict.fromkeys(w for layer in self._family() for w in layer._own_weights()))

    @property
    def trainable_weights(self) -> list[Variable]:
        """The weights that training changes by their gradient."""
        found = (w for layer in self._family() if layer.trainable for w in layer._own_weights())
        return [w for w in dict.fromkeys(found) if w.trainable and w.dtype.kind == "f"]

    trainable_variables = trainable_weights

    @property
    def non_trainable_weights(self) -> list[Variable]:
        """The frozen weights, and those that layers update themselves."""
        trainable = set(self.trainable_weights)
        return [weight for weight in self.weights if weight not in trainable]

    def penalty(self) -> Array | None:
        """Sum the regularizers of the trainable weights inside, once each, if there are any."""
        trainable, terms = set(self.trainable_weights), []
        for layer in self._family():
            for weight, entry in layer._regularizers.items():
                given = getattr(layer, entry) if isinstance(entry, str) else entry
                if weight in trainable and (regularizer := regularizers.get(given)):
                    terms.append(_penalty_of(weight, regularizer))
        return functools.reduce(operator.add, terms) if terms else None

    def get_weights(self) -> list[np.ndarray[Any, Any]]:
        """Return a NumPy copy of each of `weights`."""
        return [weight.numpy() for weight in self.weights]

    @entry_point
    def set_weights(self, weights: Sequence[Array]) -> None:
        """Replace each of `weights`. If any array does not fit, none is used."""
        mine = self.weights
        if len(weights) != len(mine):
            unbuilt = "" if mine else " Weights are made once the input's shape is known."
            raise ShapeError(f"{self!r} has {len(mine)} weights, not {len(weights)}.{unbuilt}")
        with np.errstate(over="ignore"):
            arrays = [to_numpy(new).astype(w.dtype) for w, new in zip(mine, weights, strict=True)]
        variances = {weight for layer in self._family() for weight in layer._variances()}
        for weight, array in zip(mine, arrays, strict=True):
            if array.shape != weight.shape:
                raise ShapeError(
                    f"The weight {weight.name!r} has shape {weight.shape}, not {array.shape}. "
                    "Pass arrays in the order and layout of get_weights()."
                )
            if not np.isfinite(array).all():
                raise DataError(f"The new value of {weight.name!r} holds NaN or infinity.")
            if weight in variances and (array < 0).any():
                raise DataError(
                    f"The variance {weight.name!r} cannot be negative. Pass arrays in the order of "
                    "get_weights()."
                )
        with uninterrupted():
            for weight, array in zip(mine, arrays, strict=True):
                weight.assign(array)
            for layer in self._family():
                layer._after_set_weights()


def _penalty_of(weight: Variable, regularizer: regularizers.Regularizer) -> Array:
    with weight.backend.scope():
        penalty = regularizer(weight.value)
    if shape := tuple(getattr(penalty, "shape", ())):
        raise ShapeError(
            f"The regularizer of {weight.name!r} gave shape {shape}. Sum it to one number."
        )
    return penalty
