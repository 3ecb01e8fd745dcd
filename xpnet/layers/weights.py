"""Making a layer's Variables, and checking new values for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xpnet import constraints, initializers, regularizers
from xpnet._base.arguments import takes
from xpnet.backends import Array, get_backend, to_numpy
from xpnet.errors import DataError, ShapeError
from xpnet.graph import recording
from xpnet.graph.creation import checked_dtype
from xpnet.graph.variable import Variable
from xpnet.layers.internals import all_layers, internals
from xpnet.storage import rebuilding

if TYPE_CHECKING:
    from xpnet.layers.base import Layer


def new_variable(
    layer: Layer,
    shape: Sequence[int] | None,
    initializer: initializers.InitializerLike | None,
    dtype: Any,
    trainable: bool,
    name: str,
) -> Variable:
    """Make a Variable for `layer`. While a file is being loaded, it is left blank."""
    if recording.current() is not None:
        raise TypeError(f"The weight {name!r} must be made in `build`, not in `call`.")
    if isinstance(shape, int | str):
        raise TypeError(f"A weight's shape comes first, as a tuple such as (4,), not {shape!r}.")
    shape, dtype = (
        () if shape is None else tuple(shape),
        checked_dtype("float32" if dtype is None else dtype),
    )
    if any(length is None for length in shape):
        raise ShapeError(
            f"the weight {name!r} would have shape {shape}. Give the Input a fixed length on "
            "that axis, or remove the axis with global pooling."
        )
    path = f"{layer.name}/{name}"
    if allowance := rebuilding.current():
        return allowance.blank(shape, dtype, trainable, path)
    default = "glorot_uniform" if dtype.kind == "f" else "zeros"
    draw = initializers.get(initializer) or initializers.get(default)
    values = draw(shape, dtype=dtype.name) if takes(draw, "dtype") else draw(shape)
    if (found := tuple(to_numpy(values).shape)) != shape:
        raise ShapeError(f"the initializer of {name!r} gave shape {found}, not {shape}.")
    made = Variable(values, dtype=dtype, trainable=trainable, name=path, backend=get_backend())
    if trainable and not np.isfinite(made.numpy()).all():
        raise DataError(f"the initializer of {name!r} gave NaN or infinity as {made.dtype}.")
    return made


def add_configured(
    layer: Layer, role: str, shape: Sequence[int], name: str | None = None, initializer: Any = None
) -> Variable:
    """Make a weight by the layer's `<role>_initializer`, `_regularizer` and `_constraint`.

    Assigning the regularizer or the constraint later still takes effect.
    """
    initializer = initializer or getattr(layer, f"{role}_initializer")
    weight = layer.add_weight(shape, initializer, name=name or role)
    internals(layer).regularizers[weight] = f"{role}_regularizer"
    weight.constraint = constraints.get(getattr(layer, f"{role}_constraint", None))
    return weight


def checked_values(layer: Layer, weights: Sequence[Array]) -> dict[Variable, Array]:
    """Pair each of a layer's weights with its new value, or raise if any does not fit."""
    mine = layer.weights
    if len(weights) != len(mine):
        unbuilt = "" if mine else " Weights are made once the input's shape is known."
        raise ShapeError(f"{layer!r} has {len(mine)} weights, not {len(weights)}.{unbuilt}")
    with np.errstate(over="ignore"):
        arrays = [to_numpy(new).astype(w.dtype) for w, new in zip(mine, weights, strict=True)]
    variances = {weight for each in all_layers(layer) for weight in each.__xpnet_variances__()}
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
    return dict(zip(mine, arrays, strict=True))


def penalty_of(weight: Variable, regularizer: regularizers.Penalty) -> Array:
    """Return what a regularizer charges for one weight."""
    with weight.backend.scope():
        penalty = regularizer(weight.value)
    if shape := tuple(getattr(penalty, "shape", ())):
        raise ShapeError(
            f"The regularizer of {weight.name!r} gave shape {shape}. Sum it to one number."
        )
    return penalty
