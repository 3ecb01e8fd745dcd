"""Layers that make images larger or smaller, written once for any number of spatial axes."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias, Unpack

import array_api_compat as compat

from xpnet import ops
from xpnet._base.arguments import integers
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import check_images, one_array, per_axis
from xpnet.layers.precision import rearranged
from xpnet.storage.checked import (
    Checks,
    OwnerCheck,
    one_of,
    setting_name,
)

Margins: TypeAlias = int | Sequence[int | Sequence[int]]

_MOST_PHASES = 4096


def _margins(layer: "ZeroPadding | Cropping", name: str, given: Any) -> tuple[Any, ...]:
    """Return `(before, after)` for each axis. With one axis, a flat pair is those two."""
    rank, what = layer.rank, setting_name(layer, name)
    if not isinstance(given, tuple | list) or (rank == 1 and len(given) == 2):
        given = [given] * rank
    if len(given) != rank:
        raise ValueError(
            f"{what} must be one integer, or an integer or a (before, after) pair for each of "
            f"{rank} axes, not {given!r}."
        )
    return tuple(integers(pair, 2, what, minimum=0) for pair in given)


class ZeroPadding(Layer):
    """Add zeros at both ends of each spatial axis.

    Args:
        padding: One width, a width for each spatial axis, or `(before, after)` for each. In 1D, a
            flat pair is `(before, after)`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    rank: ClassVar[int]
    checks: ClassVar[Checks] = {"padding": OwnerCheck(_margins)}

    def __init__(self, padding: Margins = 1, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.padding: Any = padding

    def call(self, x: Array) -> Array:
        check_images(one_array(x).shape, self.rank)
        return rearranged(functools.partial(ops.pad, pad_width=((0, 0), *self.padding, (0, 0))), x)


class Cropping(Layer):
    """Cut both ends off each spatial axis.

    Args:
        cropping: One width, a width for each spatial axis, or `(before, after)` for each. In 1D, a
            flat pair is `(before, after)`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    rank: ClassVar[int]
    checks: ClassVar[Checks] = {"cropping": OwnerCheck(_margins)}

    def __init__(self, cropping: Margins, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.cropping: Any = cropping

    def call(self, x: Array) -> Array:
        check_images(one_array(x).shape, self.rank)
        sides = zip(self.cropping, x.shape[1:], strict=False)
        kept = [slice(before, length - after) for (before, after), length in sides]
        if any(span.start >= span.stop for span in kept):
            raise ShapeError(f"cropping={self.cropping} leaves nothing. Crop less.")
        return rearranged(lambda x: x[:, *kept, :], x)


def _repeated(x: Array, size: Sequence[int]) -> Array:
    xp, (rows, *space, channels) = array_namespace(x), x.shape
    pairs = list(zip(space, size, strict=True))
    spaced = xp.reshape(x, (rows, *(n for length in space for n in (length, 1)), channels))
    copies = xp.broadcast_to(spaced, (rows, *(n for pair in pairs for n in pair), channels))
    return xp.reshape(copies, (rows, *(length * factor for length, factor in pairs), channels))


def _interpolated(x: Array, size: Sequence[int]) -> Array:
    for axis, factor in reversed(list(enumerate(size, start=1))):
        x = x if factor == 1 else _interpolated_along(x, axis, factor)
    return x


def _interpolated_along(x: Array, axis: int, factor: int) -> Array:
    """Mix each value with its two neighbours. Beyond an edge, the edge's value goes on."""
    if factor > _MOST_PHASES:
        raise ShapeError(f"bilinear interpolation takes a size up to {_MOST_PHASES}, not {factor}.")
    xp, length, lead = array_namespace(x), x.shape[axis], (slice(None),) * axis
    wide = xp.concat([x[*lead, :1, ...], x, x[*lead, -1:, ...]], axis=axis)
    offsets = [(phase + 0.5) / factor - 0.5 for phase in range(factor)]

    def share(step: int) -> Array:
        weights = [max(0.0, 1 - abs(offset - step)) for offset in offsets]
        column = xp.asarray(weights, dtype=x.dtype, device=compat.device(x))
        neighbours = wide[*lead, 1 + step : 1 + step + length, None, ...]
        return neighbours * xp.reshape(column, (factor, *[1] * (x.ndim - axis - 1)))

    mixed = share(-1) + share(0) + share(1)
    return xp.reshape(mixed, (*x.shape[:axis], length * factor, *x.shape[axis + 1 :]))


_INTERPOLATIONS = {"nearest": _repeated, "bilinear": _interpolated}


class UpSampling(Layer):
    """Multiply each length by `size`, repeating values or interpolating between their centres.

    Args:
        size: The factor: one integer, or one for each spatial axis.
        interpolation: "nearest" repeats values, and "bilinear" interpolates.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    rank: ClassVar[int]
    checks: ClassVar[Checks] = {"size": per_axis(), "interpolation": one_of(_INTERPOLATIONS)}

    def __init__(
        self,
        size: int | Sequence[int] = 2,
        *,
        interpolation: str = "nearest",
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.size: Any = size
        self.interpolation = interpolation

    def call(self, x: Array) -> Array:
        x = as_float(x)
        check_images(x.shape, self.rank)
        return _INTERPOLATIONS[self.interpolation](x, self.size)


class ZeroPadding1D(ZeroPadding):
    """`ZeroPadding` over `(batch, steps, channels)`.

    The arguments are those of `ZeroPadding`.
    """

    rank = 1


class ZeroPadding2D(ZeroPadding):
    """`ZeroPadding` over `(batch, height, width, channels)`.

    The arguments are those of `ZeroPadding`.
    """

    rank = 2


class ZeroPadding3D(ZeroPadding):
    """`ZeroPadding` over `(batch, depth, height, width, channels)`.

    The arguments are those of `ZeroPadding`.
    """

    rank = 3


class Cropping1D(Cropping):
    """`Cropping` over `(batch, steps, channels)`.

    The arguments are those of `Cropping`.
    """

    rank = 1


class Cropping2D(Cropping):
    """`Cropping` over `(batch, height, width, channels)`.

    The arguments are those of `Cropping`.
    """

    rank = 2


class Cropping3D(Cropping):
    """`Cropping` over `(batch, depth, height, width, channels)`.

    The arguments are those of `Cropping`.
    """

    rank = 3


class UpSampling1D(UpSampling):
    """`UpSampling` over `(batch, steps, channels)`.

    The arguments are those of `UpSampling`.
    """

    rank = 1


class UpSampling2D(UpSampling):
    """`UpSampling` over `(batch, height, width, channels)`.

    The arguments are those of `UpSampling`.
    """

    rank = 2


class UpSampling3D(UpSampling):
    """`UpSampling` over `(batch, depth, height, width, channels)`.

    The arguments are those of `UpSampling`.
    """

    rank = 3
