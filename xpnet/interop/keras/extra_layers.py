"""Layers for what Keras models do and `xpnet.layers` does not.

`from_keras` no longer makes GetItem, Stack and Resizing, but saved models hold them.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Unpack

import array_api_compat as compat
import numpy as np

from xpnet import activations, initializers
from xpnet._base.arguments import integer
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import feature_axis, fixed_once_built
from xpnet.layers.noise import Stochastic, dropped
from xpnet.layers.symbols import OpenShape
from xpnet.storage.checked import Checks, finite, fraction

_LONGEST = 2**16


class LayerScale(Layer):
    """Multiply each channel by a learned factor, as ConvNeXt does.

    Args:
        init_values: The first value of each factor.
        projection_dim: The number of channels.
        **options: What every `Layer` takes, such as `name`.
    """

    checks: ClassVar[Checks] = {"init_values": finite, "projection_dim": fixed_once_built(integer)}

    def __init__(
        self, init_values: float, projection_dim: int, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**options)
        self.init_values, self.projection_dim = init_values, projection_dim

    def build(self, input_shape: OpenShape) -> None:
        first = initializers.Constant(self.init_values)
        self.gamma = self.add_weight((self.projection_dim,), first, name="gamma")

    def call(self, x: Array) -> Array:
        return as_float(x) * self.gamma.value


class StochasticDepth(Stochastic):
    """Dropout of whole rows, which skips a residual branch: Huang and others (2016).

    Args:
        drop_path_rate: The probability of zeroing a row, from 0 to below 1.
        **options: What every `Layer` takes, such as `name`.
    """

    checks: ClassVar[Checks] = {"drop_path_rate": fraction}

    def __init__(self, drop_path_rate: float, **options: Unpack[LayerOptions]) -> None:
        super().__init__(None, **options)
        self.drop_path_rate = drop_path_rate

    def call(self, x: Array, training: bool = False) -> Array:
        x = as_float(x)
        with self.__xpnet_drawing__():
            return dropped(x, self.drop_path_rate * training, (x.shape[0], *[1] * (x.ndim - 1)))


class CustomScaleLayer(Layer):
    """Add `scale` times the second of two arrays to the first, as InceptionResNetV2 does.

    Args:
        scale: The factor on the residual branch.
        **options: What every `Layer` takes, such as `name`.
    """

    checks: ClassVar[Checks] = {"scale": finite}

    def __init__(self, scale: float, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.scale = scale

    def call(self, parts: Sequence[Array]) -> Array:
        shortcut, residual = map(as_float, parts)
        return shortcut + residual * self.scale


class GetItem(Layer):
    """Index each row, as `x[:, *key]` does.

    Args:
        key: The indices after the batch's. Each is a number, `None`, `"..."`, or a slice as
            `[start, stop, step]`.
        **options: What every `Layer` takes, such as `name`.
    """

    def __init__(self, key: Sequence[Any], **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.__key = [slice(*k) if isinstance(k, list) else ... if k == "..." else k for k in key]

    def call(self, x: Array) -> Array:
        return x[:, *self.__key] if ... in self.__key else x[:, *self.__key, ...]


class Stack(Layer):
    """Join a list of arrays along a new axis.

    Args:
        axis: The place of the new axis in the result. It cannot be the batch's.
        **options: What every `Layer` takes, such as `name`.
    """

    def __init__(self, axis: int, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.axis = integer(axis, "axis", minimum=-64)

    def call(self, parts: Sequence[Array]) -> Array:
        return array_namespace(*parts).stack(parts, axis=feature_axis(self.axis, parts[0].ndim + 1))


class Resizing(Layer):
    """Stretch images bilinearly, without antialiasing.

    Args:
        height: The height of the result.
        width: The width of the result.
        **options: What every `Layer` takes, such as `name`.
    """

    def __init__(self, height: int, width: int, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.size = integer(height, "height"), integer(width, "width")
        if max(self.size) > _LONGEST:
            raise ValueError(f"height and width may be at most {_LONGEST:,}, not {self.size}.")

    def call(self, x: Array) -> Array:
        if x.ndim != 4:
            raise ShapeError("it takes images of shape (batch, height, width, channels).")
        x = as_float(x)
        xp, device = array_namespace(x), compat.device(x)
        for axis, new in enumerate(self.size, 1):
            old = x.shape[axis]
            at = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
            low, high = (
                xp.take(x, xp.asarray(end(at).astype("int32"), device=device), axis=axis)
                for end in (np.floor, np.ceil)
            )
            share = (at % 1).reshape(-1, *[1] * (3 - axis))
            x = low + (high - low) * xp.asarray(share, dtype=x.dtype, device=device)
        return x


class SteepHardSigmoid(Layer):
    """Keras 2's `hard_sigmoid`, with a slope of 1/5, which its recurrent layers long had as gates.

    The arguments are those of `Layer`.
    """

    def call(self, x: Array) -> Array:
        return activations.hard_sigmoid(x * (6 / 5))


ADDITIONS = {kind.__name__: kind for kind in (LayerScale, StochasticDepth, CustomScaleLayer)}
