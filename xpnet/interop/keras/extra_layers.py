"""Layers for what Keras models do and `xpnet.layers` does not."""

from collections.abc import Sequence
from typing import Any, Unpack

import array_api_compat as compat
import numpy as np

from xpnet._base.arguments import integer
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import feature_axis

_LONGEST = 2**16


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


ADDITIONS = {kind.__name__: kind for kind in (GetItem, Stack, Resizing)}
