"""Pooling, written once for any number of spatial axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Unpack

from xpnet import ops
from xpnet._base.arguments import choose, flag, integers
from xpnet.backends import Array
from xpnet.graph.attached import filled, spread
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import check_images, per_axis
from xpnet.layers.masks import checked_mask
from xpnet.storage.checked import (
    Checks,
    OwnerCheck,
    setting_name,
)


def _as_padding(layer: "_Pooling", name: str, padding: Any) -> str | tuple[int, ...]:
    if isinstance(padding, str):
        return choose(padding.lower(), {"valid": "valid", "same": "same"}, name)
    return integers(padding, layer.rank, setting_name(layer, name), minimum=0)


class _Pooling(Layer):
    """Reduces each window of each channel with `pool`."""

    rank: ClassVar[int]
    pool: ClassVar[Callable[..., Array]]
    checks: ClassVar[Checks] = {
        "pool_size": per_axis(),
        "strides": per_axis(allow_none=True),
        "padding": OwnerCheck(_as_padding),
        "ceil_mode": flag,
    }

    def __init__(
        self,
        pool_size: int | Sequence[int] = 2,
        strides: int | Sequence[int] | None = None,
        padding: str | int | Sequence[int] = "valid",
        *,
        ceil_mode: bool = False,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.pool_size, self.strides = pool_size, strides
        self.padding, self.ceil_mode = padding, ceil_mode

    def call(self, x: Array) -> Array:
        x = as_float(x)
        check_images(x.shape, self.rank)
        window = self.pool_size, self.strides, self.padding
        return type(self).pool(x, *window, ceil_mode=self.ceil_mode)


class _GlobalPooling(Layer):
    """Reduces each channel over the steps that are not masked. With none, the result is 0."""

    rank: ClassVar[int]
    reduction: ClassVar[str]
    checks: ClassVar[Checks] = {"keepdims": flag}

    def __init__(self, *, keepdims: bool = False, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.keepdims = keepdims

    def call(self, x: Array, mask: Array | None = None) -> Array:
        x = as_float(x)
        check_images(x.shape, self.rank)
        xp = array_namespace(x)
        over = {"axis": tuple(range(1, self.rank + 1)), "keepdims": self.keepdims}
        if mask is None:
            return getattr(xp, self.reduction)(x, **over)
        mask = checked_mask(mask, x)
        share = xp.mean(xp.astype(spread(mask, x), x.dtype), **over)
        if self.reduction == "max":
            return xp.where(share > 0, xp.max(filled(x, mask, -math.inf), **over), 0.0)
        return xp.mean(filled(x, mask, 0.0), **over) / xp.where(share > 0, share, 1.0)

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None


class MaxPooling(_Pooling):
    """Take each window's maximum. Padding never wins, and the first maximum gets the gradient.

    Args:
        pool_size: The window's length: one integer, or one for each spatial axis.
        strides: The step between windows, given likewise. `None` means `pool_size`.
        padding: "valid", "same", or the width to add on each side: one integer, or one for each
            spatial axis.
        ceil_mode: Whether to keep a last window that hangs over the edge, unless it would hold only
            padding.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    pool = ops.max_pool


class AveragePooling(_Pooling):
    """Take each window's mean. Padding does not count.

    Args:
        pool_size: The window's length: one integer, or one for each spatial axis.
        strides: The step between windows, given likewise. `None` means `pool_size`.
        padding: "valid", "same", or the width to add on each side: one integer, or one for each
            spatial axis.
        ceil_mode: Whether to keep a last window that hangs over the edge, unless it would hold only
            padding.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    pool = ops.average_pool


class GlobalMaxPooling(_GlobalPooling):
    """Take each channel's maximum over the whole image. Equal maxima share the gradient.

    Args:
        keepdims: Whether the spatial axes stay, with length 1. If not, the output is `(batch,
            channels)`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    reduction = "max"


class GlobalAveragePooling(_GlobalPooling):
    """Average each channel over the whole image.

    Args:
        keepdims: Whether the spatial axes stay, with length 1. If not, the output is `(batch,
            channels)`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    reduction = "mean"


class MaxPooling1D(MaxPooling):
    """`MaxPooling` over `(batch, steps, channels)`.

    The arguments are those of `MaxPooling`.
    """

    rank = 1


class MaxPooling2D(MaxPooling):
    """`MaxPooling` over `(batch, height, width, channels)`.

    The arguments are those of `MaxPooling`.
    """

    rank = 2


class MaxPooling3D(MaxPooling):
    """`MaxPooling` over `(batch, depth, height, width, channels)`.

    The arguments are those of `MaxPooling`.
    """

    rank = 3


class AveragePooling1D(AveragePooling):
    """`AveragePooling` over `(batch, steps, channels)`.

    The arguments are those of `AveragePooling`.
    """

    rank = 1


class AveragePooling2D(AveragePooling):
    """`AveragePooling` over `(batch, height, width, channels)`.

    The arguments are those of `AveragePooling`.
    """

    rank = 2


class AveragePooling3D(AveragePooling):
    """`AveragePooling` over `(batch, depth, height, width, channels)`.

    The arguments are those of `AveragePooling`.
    """

    rank = 3


class GlobalMaxPooling1D(GlobalMaxPooling):
    """`GlobalMaxPooling` over `(batch, steps, channels)`.

    The arguments are those of `GlobalMaxPooling`.
    """

    rank = 1


class GlobalMaxPooling2D(GlobalMaxPooling):
    """`GlobalMaxPooling` over `(batch, height, width, channels)`.

    The arguments are those of `GlobalMaxPooling`.
    """

    rank = 2


class GlobalMaxPooling3D(GlobalMaxPooling):
    """`GlobalMaxPooling` over `(batch, depth, height, width, channels)`.

    The arguments are those of `GlobalMaxPooling`.
    """

    rank = 3


class GlobalAveragePooling1D(GlobalAveragePooling):
    """`GlobalAveragePooling` over `(batch, steps, channels)`.

    The arguments are those of `GlobalAveragePooling`.
    """

    rank = 1


class GlobalAveragePooling2D(GlobalAveragePooling):
    """`GlobalAveragePooling` over `(batch, height, width, channels)`.

    The arguments are those of `GlobalAveragePooling`.
    """

    rank = 2


class GlobalAveragePooling3D(GlobalAveragePooling):
    """`GlobalAveragePooling` over `(batch, depth, height, width, channels)`.

    The arguments are those of `GlobalAveragePooling`.
    """

    rank = 3
