"""Layers that bring raw inputs to a scale that trains well."""

import itertools
import math
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Unpack

import array_api_compat as compat
import numpy as np

from xpnet._base.arguments import flag
from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array, dtype_of, to_numpy
from xpnet.data import arrays, tf_data
from xpnet.data.frames import Header, header_of
from xpnet.data.streams import inputs_of, is_source
from xpnet.errors import DataError, ShapeError
from xpnet.graph import recording
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable
from xpnet.layers import precision
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import (
    as_axes,
    broadcast_along,
    check_rank,
    feature_axes,
    fixed_once_built,
    one_array,
)
from xpnet.layers.symbols import OpenShape
from xpnet.storage.checked import Checks
from xpnet.storage.state import assign_changed

_BLOCK = 2**18  # Elements that `adapt` holds in float64 at a time.
_ADAPT = (
    "has no mean and variance yet. Call its adapt(x_train) first, or give it mean= and variance=."
)


def _as_floats(given: Any, what: str) -> Any:
    """Return one number as a float, or several as a list."""
    return _numbers(given, what, np.float32).tolist()


def _as_statistic(value: Any, what: str) -> Variable:
    """Refuse numbers in place of the Variable that holds them."""
    if not isinstance(value, Variable):
        raise ValueError(
            f"{what} is a Variable that the layer makes, and cannot become {reprlib.repr(value)}. "
            "Call adapt(x_train), or make a new layer with mean= and variance=."
        )
    return value


class Rescaling(Layer):
    """Return `x * scale + offset`.

    Args:
        scale: The factor: one number, or one for each channel.
        offset: What is added afterwards: one number, or one for each channel.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    supports_masking = True
    checks: ClassVar[Checks] = {"scale": _as_floats, "offset": _as_floats}

    def __init__(
        self,
        scale: float | Sequence[float],
        offset: float | Sequence[float] = 0.0,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.scale, self.offset = scale, offset

    def call(self, x: Array) -> Array:
        x = as_float(x)
        xp, device, row = array_namespace(x), compat.device(x), (1, *x.shape[1:])
        for shape in map(np.shape, (self.scale, self.offset)):
            pairs = zip(shape[::-1], row[::-1], strict=False)
            if len(shape) > x.ndim or any(n not in (1, length) for n, length in pairs):
                raise ShapeError("scale and offset are each one number, or one for each channel.")
        y = x * xp.asarray(self.scale, dtype=x.dtype, device=device)
        if np.any(self.offset):
            y = y + xp.asarray(self.offset, dtype=x.dtype, device=device)
        return y


class Adaptation(recording.Watched):
    """What a Normalization knows of its data, beyond the statistics themselves."""

    def __init__(self, adapted: bool) -> None:
        self.adapted = adapted
        """If not, the weights may still have been assigned one by one."""
        self.header: Header = None
        """The columns of the data frame that it was adapted to."""

    def get_state(self) -> dict[str, Any]:
        return {"adapted": self.adapted, "header": self.header}

    def set_state(self, state: dict[str, Any]) -> None:
        assign_changed(self, {"adapted": bool(state["adapted"]), "header": state["header"]})


class Normalization(Layer):
    """Standardise with a mean and a variance for each position along `axis`, or one for `None`.

    They are given, or found by `adapt`. The sums are done in float64 on the data as it came, so
    timestamps keep their last digits. A feature that never varied is only shifted.

    Data is refused until there are statistics. Only inside `xpnet.jit` and `xpnet.grad`, which
    cannot raise on a value, does it give NaN.

    Args:
        axis: The axis or axes whose positions each get their own statistics. `None` keeps one mean
            and one variance for everything.
        mean: A known mean: one number, or one for each position. Leave it out to use `adapt`.
        variance: A known variance, which is given together with `mean`.
        invert: Whether to undo the standardisation: `x * sqrt(variance) + mean`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.

    Examples:
        >>> layer = xpnet.layers.Normalization()
        >>> layer.adapt(np.array([[0.0, 10.0], [2.0, 30.0]]))
        >>> layer(np.array([[2.0, 0.0]])).tolist()
        [[1.0, -2.0]]
    """

    supports_masking = True
    checks: ClassVar[Checks] = {
        "axis": fixed_once_built(as_axes),
        "invert": flag,
        "mean": _as_statistic,
        "variance": _as_statistic,
    }

    def __init__(
        self,
        axis: int | Sequence[int] | None = -1,
        mean: Any = None,
        variance: Any = None,
        invert: bool = False,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.axis: Any = axis
        self.invert = invert
        if (mean is None) != (variance is None):
            raise ValueError(
                "Give Normalization both mean and variance, or neither and call adapt."
            )
        self.__given = None
        self._xpnet.learned = self.__adaptation = Adaptation(adapted=mean is not None)
        if mean is not None:
            what = "Normalization's mean and variance"
            self.__given = [_numbers(values, what, np.float64) for values in (mean, variance)]
            if (self.__given[1] < 0).any():
                raise ValueError(f"Normalization's variance must be at least 0, not {variance!r}.")

    def build(self, input_shape: OpenShape) -> None:
        check_rank(input_shape, "(batch, ..., features)", at_least=2)
        shape = self.__statistics_shape(input_shape)
        if self.__given is None:
            self.mean = self.add_weight(shape, "zeros", "float64", False, name="mean")
            self.variance = self.add_weight(shape, "ones", "float64", False, name="variance")
            self.count = self.add_weight((), "zeros", "float64", False, name="count")
            return
        self.mean = self.add_state(shape, dtype="float64", name="mean")
        self.variance = self.add_state(shape, dtype="float64", name="variance")
        for variable, values in zip((self.mean, self.variance), self.__given, strict=True):
            if values.size > 1 and values.squeeze().shape != tuple(n for n in shape if n > 1):
                raise ShapeError(f"mean and variance need shape {shape}, not {values.shape}.")
            variable.assign(np.resize(values, shape))

    @entry_point
    def adapt(self, data: Any) -> None:
        """Take the mean and the variance from `data`, which should hold training rows only.

        Args:
            data: An array or a data frame, with rows like the layer's inputs. It is read in blocks.
                Or else a source of batches, as for `predict`.
        """
        if self.__given is not None:
            raise ValueError(f"{self!r} was given its mean and variance. Leave them out to adapt.")
        blocks = inputs_of(tf_data.batched(data), 1, "data") if is_source(data) else [data]
        parts = map(self.__checked, blocks)
        first = next(parts)
        self.set_weights(_moments(first, parts, self.__checked_axes(first.shape)))
        self.__adaptation.header = header_of(data)

    def __checked(self, data: Any) -> Array:
        """Return rows to adapt to as an array, and build the layer for them."""
        data = arrays.as_numbers(arrays.as_array(data, "data"), "data")
        arrays.check_fits(data, "data")
        one_channel = self.built and self._xpnet.built_for[data.ndim :] == (1,)
        data = data[..., None] if data.ndim == 1 or one_channel else data
        with self._xpnet.entered(data, False):
            self._xpnet.ensure_built(data)
            self.__checked_axes(data.shape)
        return data

    def call(self, x: Array) -> Array:
        x = precision.exact(one_array(x))
        xp, axes = array_namespace(x), self.__checked_axes(x.shape)
        mean, variance = (
            broadcast_along(v.value, axes, x.ndim) for v in (self.mean, self.variance)
        )
        scale = xp.sqrt(xp.where(variance > 0, variance, xp.ones_like(variance)))
        if not self.__adaptation.adapted:
            if recording.current() is None and self.__is_blank():
                raise DataError(f"it {_ADAPT}")
            scale = xp.where(self.__is_blank(), xp.full_like(scale, math.nan), scale)
        x = xp.astype(x, mean.dtype)
        return xp.astype(x * scale + mean if self.invert else (x - mean) * (1 / scale), xp.float32)

    def __xpnet_check_ready__(self) -> None:
        """Refuse to take a model's inputs without statistics."""
        if self.built and not self.__adaptation.adapted and self.__is_blank():
            raise DataError(f"{self!r} {_ADAPT}")

    def __is_blank(self) -> Array:
        """Tell whether the weights are the initial ones. Keras leaves `count` at 0 in `adapt`."""
        with self.mean.backend.scope():
            mean, variance = self.mean.value, self.variance.value
            return array_namespace(mean).all(
                (mean == 0) & (variance == 1) & (self.count.value == 0)
            )

    def __xpnet_variances__(self) -> list[Variable]:
        return [self.variance] if self.built else []

    def __xpnet_weights_set__(self) -> None:
        if self.built and self.__given is None:
            self.__adaptation.adapted = not self.__is_blank()

    def __statistics_shape(self, shape: OpenShape) -> OpenShape:
        return tuple(shape[axis] for axis in feature_axes(self.axis, len(shape)))

    def __checked_axes(self, shape: OpenShape) -> tuple[int, ...]:
        if self.__statistics_shape(shape) != self.mean.shape:
            raise ShapeError(
                f"it holds statistics of shape {self.mean.shape} for axis={self.axis}. Adapt it "
                "to data of the shape that it is called on."
            )
        return feature_axes(self.axis, len(shape))


def _numbers(given: Any, what: str, dtype: Any) -> Array:
    """Return an argument as float64 values, each of which is finite as `dtype`."""
    values = to_numpy(given)
    if values.dtype.kind in "biuf" and values.size:
        values = values.astype(float)
        if (np.abs(values) <= float(np.finfo(dtype).max)).all():
            return values
    raise ValueError(f"{what} must be finite {np.dtype(dtype)} numbers, not {given!r}.")


def _moments(data: Array, more: Iterable[Array], kept: tuple[int, ...]) -> list[Any]:
    """Return the mean, the variance and the count, merging blocks as Chan and others (1979)."""
    shape = tuple(data.shape[axis] for axis in kept)
    count, origin = 0, None
    mean, squares = np.zeros((2, math.prod(shape), 1))
    blocks = (arrays.blocks(part, _BLOCK) for part in itertools.chain([data], more))
    for _, block in itertools.chain.from_iterable(blocks):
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
    mean, variance = origin + mean, squares / count
    if (dtype := dtype_of(data)) in ("float32", "float64"):  # 0.3 and 0.1 + 0.2 are one value.
        variance[np.sqrt(variance) <= np.finfo(dtype).eps * np.abs(mean)] = 0
    return [mean.reshape(shape), variance.reshape(shape), np.array(count)]
