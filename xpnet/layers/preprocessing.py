"""Layers that bring raw inputs to a scale that trains well."""

import math
from collections.abc import Sequence
from typing import Any, Unpack

import array_api_compat as compat
import numpy as np

from xpnet.arguments import flag
from xpnet.backends import Array, to_numpy
from xpnet.data import arrays
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers import precision
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import as_axes, check_rank, feature_axes, one_array, spread
from xpnet.layers.symbols import OpenShape

_BLOCK = 2**18  # Elements that `adapt` holds in float64 at a time.


class Rescaling(Layer):
    """Return `x * scale + offset`. Each is one number, or one for each channel."""

    def __init__(
        self,
        scale: float | Sequence[float],
        offset: float | Sequence[float] = 0.0,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        if not (np.isfinite(scale).all() and np.isfinite(offset).all()):
            raise ValueError(f"Rescaling needs finite numbers, not {scale!r} and {offset!r}.")
        self.scale = np.asarray(scale, float).tolist()
        self.offset = np.asarray(offset, float).tolist()

    def call(self, x: Array) -> Array:
        x = as_float(x)
        xp, device = array_namespace(x), compat.device(x)
        y = x * xp.asarray(self.scale, dtype=x.dtype, device=device)
        if np.any(self.offset):
            y = y + xp.asarray(self.offset, dtype=x.dtype, device=device)
        if y.shape != x.shape:
            raise ShapeError("scale and offset must each be one number, or one for each channel.")
        return y


class Normalization(Layer):
    """Standardise with a mean and a variance for each position along `axis`, or one for `None`.

    They are given, or found by `adapt`. The sums are done in float64 on the data as it came, so
    timestamps keep their last digits. A feature that never varied is only shifted.
    """

    def __init__(
        self,
        axis: int | Sequence[int] | None = -1,
        mean: Any = None,
        variance: Any = None,
        invert: bool = False,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.axis, self.invert = as_axes(axis, "axis"), flag(invert, "invert")
        if (mean is None) != (variance is None):
            raise ValueError(
                "Give Normalization both mean and variance, or neither and call adapt."
            )
        self._given = None if mean is None else [np.array(v, float) for v in (mean, variance)]
        if self._given and (
            not all(np.isfinite(v).all() for v in self._given) or (self._given[1] < 0).any()
        ):
            raise ValueError("Normalization needs a finite mean, and a variance of at least 0.")

    def build(self, input_shape: OpenShape) -> None:
        check_rank(input_shape, "(batch, ..., features)", at_least=2)
        shape = self._kept(input_shape)
        if self._given is None:
            self.mean = self.add_weight(shape, "zeros", "float64", False, name="mean")
            self.variance = self.add_weight(shape, "ones", "float64", False, name="variance")
            self.count = self.add_weight((), "zeros", "float64", False, name="count")
            return
        self.mean = self.add_state(shape, dtype="float64", name="mean")
        self.variance = self.add_state(shape, dtype="float64", name="variance")
        for variable, values in zip((self.mean, self.variance), self._given, strict=True):
            if values.size > 1 and values.squeeze().shape != tuple(n for n in shape if n > 1):
                raise ShapeError(f"mean and variance need shape {shape}, not {values.shape}.")
            variable.assign(np.resize(values, shape))

    def adapt(self, data: Any) -> None:
        """Take the mean and the variance from `data`, which should hold training rows only."""
        if self._given is not None:
            raise ValueError(f"{self!r} was given its mean and variance. Leave them out to adapt.")
        data = arrays.as_numbers(arrays.as_array(data, "data"), "data")
        arrays.check_fits(data, "data")
        one_channel = self.built and self._built_for[data.ndim :] == (1,)
        data = data[..., None] if data.ndim == 1 or one_channel else data
        with self._entered(data, False):
            self._prepare(data)
            moments = _moments(data, self._axes(data.shape))
        self.set_weights(moments)

    def call(self, x: Array) -> Array:
        x = precision.exact(one_array(x))
        xp, axes = array_namespace(x), self._axes(x.shape)
        mean, variance = (spread(v.value, axes, x.ndim) for v in (self.mean, self.variance))
        scale = xp.sqrt(xp.where(variance > 0, variance, xp.ones_like(variance)))
        x = xp.astype(x, mean.dtype)
        return xp.astype(x * scale + mean if self.invert else (x - mean) * (1 / scale), xp.float32)

    def _kept(self, shape: OpenShape) -> OpenShape:
        return tuple(shape[axis] for axis in feature_axes(self.axis, len(shape)))

    def _axes(self, shape: OpenShape) -> tuple[int, ...]:
        if self._kept(shape) != self.mean.shape:
            raise ShapeError(
                f"it holds statistics of shape {self.mean.shape} for axis={self.axis}. Adapt it "
                "to data of the shape that it is called on."
            )
        return feature_axes(self.axis, len(shape))


def _moments(data: Array, kept: tuple[int, ...]) -> list[Any]:
    """Return the mean, the variance and the count, merging blocks as Chan and others (1979)."""
    shape = tuple(data.shape[axis] for axis in kept)
    count, origin = 0, None
    mean, squares = np.zeros((2, math.prod(shape), 1))
    for _, block in arrays.blocks(data, _BLOCK):
        moved = np.moveaxis(to_numpy(block), kept, range(len(kept)))
        values = np.array(moved, np.float64, order="C").reshape(len(mean), -1)
        if origin is None:  # Measured from its first value, a constant has no variance at all.
            origin = values[:, :1].copy()
        values -= origin
        centre, size = values.mean(axis=1, keepdims=True), values.shape[1]
        values -= centre
        gap, count = centre - mean, count + size
        squares += np.vecdot(values, values)[:, None] + gap**2 * (size * (count - size) / count)
        mean += gap * (size / count)
    return [(origin + mean).reshape(shape), (squares / count).reshape(shape), np.array(count)]
