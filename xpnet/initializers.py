"""Initial weights. They are drawn on the host, so every backend starts from the same ones.

Any function from a shape to an array can be an initializer.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import numpy as np

from xpnet.arguments import choose, integer, number, snake_case
from xpnet.backends import Array, to_numpy
from xpnet.errors import ShapeError
from xpnet.graph.primitives import Shape
from xpnet.random import next_seed

__all__ = [
    "Constant",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "LecunNormal",
    "LecunUniform",
    "Ones",
    "Orthogonal",
    "RandomNormal",
    "RandomUniform",
    "TruncatedNormal",
    "Zeros",
    "get",
]

Initializer: TypeAlias = Callable[[Shape], Array]
InitializerLike: TypeAlias = str | Initializer

_TRUNCATED_STD = 0.87962566103423978  # Of a standard normal cut off at -2 and 2.


class Zeros:
    """All zeros."""

    def __call__(self, shape: Shape, dtype: Any = "float32") -> Array:
        return np.zeros(shape, dtype)


class Ones:
    """All ones."""

    def __call__(self, shape: Shape, dtype: Any = "float32") -> Array:
        return np.ones(shape, dtype)


class Constant:
    """One number everywhere, or an array that broadcasts to the weight's shape."""

    def __init__(self, value: Any = 0.0) -> None:
        self.value = to_numpy(value).copy()
        if self.value.dtype.kind not in "biuf" or not np.isfinite(self.value).all():
            raise ValueError(f"Constant needs finite numbers, not {value!r}.")

    def __call__(self, shape: Shape, dtype: Any = "float32") -> Array:
        try:
            return np.broadcast_to(self.value, shape).astype(dtype)
        except ValueError:
            raise ShapeError(
                f"a Constant of shape {self.value.shape} cannot fill a weight of shape {shape}."
            ) from None


class _Random:
    """With a `seed`, every call draws the same values. Without one, they follow `xpnet.seed`."""

    def __init__(self, seed: int | None = None) -> None:
        self.seed = None if seed is None else integer(seed, "seed", minimum=0)

    def _generator(self) -> "np.random.Generator":
        return np.random.default_rng(next_seed() if self.seed is None else self.seed)


class RandomNormal(_Random):
    """Normal with a fixed spread."""

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> None:
        super().__init__(seed)
        self.mean, self.stddev = number(mean, "mean", low=-math.inf), number(stddev, "stddev")

    def __call__(self, shape: Shape, dtype: Any = "float32") -> Array:
        return self._generator().normal(self.mean, self.stddev, shape).astype(dtype)


class TruncatedNormal(RandomNormal):
    """Normal, with values more than two `stddev` from the mean drawn again."""

    def __call__(self, shape: Shape, dtype: Any = "float32") -> Array:
        return (self.mean + self.stddev * _truncated(self._generator(), shape)).astype(dtype)


def _truncated(rng: "np.random.Generator", shape: Shape) -> Array:
    values = rng.standard_normal(shape)
    while (outside := np.abs(values) > 2).any():
        values[outside] = rng.standard_normal(outside.sum())
    return values


class Orthogonal(_Random):
    """`gain` times a random matrix with orthonormal columns, or rows if it is wide.

    All axes but the last make up the rows: Saxe and others (2014).
    """

    def __init__(self, gain: float = 1.0, seed: int | None = None) -> None:
        super().__init__(seed)
        self.gain = number(gain, "gain", low=-math.inf)

    def __call__(self, shape: Shape, dtype: Any = "float32") -> Array:
        if len(shape) < 2:
            raise ShapeError(f"Orthogonal needs a weight of two axes or more, not shape {shape}.")
        sides = math.prod(shape[:-1]), shape[-1]
        q, r = np.linalg.qr(self._generator().standard_normal((max(sides), min(sides))))
        q *= self.gain * np.sign(np.diag(r))  # QR alone favours some signs.
        return (q if q.shape == sides else q.T).reshape(shape).astype(dtype)


class RandomUniform(_Random):
    """Uniform between fixed bounds."""

    def __init__(
        self, minval: float = -0.05, maxval: float = 0.05, seed: int | None = None
    ) -> None:
        super().__init__(seed)
        self.minval = number(minval, "minval", low=-math.inf)
        self.maxval = number(maxval, "maxval", low=self.minval)

    def __call__(self, shape: Shape, dtype: Any = "float32") -> Array:
        return self._generator().uniform(self.minval, self.maxval, shape).astype(dtype)


class _Scaled(_Random):
    """Random values whose variance depends on how many inputs and outputs a unit has."""

    normal: ClassVar[bool] = False

    def variance(self, fan_in: int, fan_out: int) -> float:
        raise NotImplementedError

    def __call__(self, shape: Shape, dtype: Any = "float32") -> Array:
        *window, inputs, outputs = shape if len(shape) > 1 else (math.prod(shape),) * 2
        std = math.sqrt(self.variance(inputs * math.prod(window), outputs * math.prod(window)))
        rng = self._generator()
        if not self.normal:
            limit = math.sqrt(3) * std
            return rng.uniform(-limit, limit, shape).astype(dtype)
        return (_truncated(rng, shape) * (std / _TRUNCATED_STD)).astype(dtype)


class GlorotUniform(_Scaled):
    """Uniform with variance `2 / (fan_in + fan_out)`: Glorot and Bengio (2010)."""

    def variance(self, fan_in: int, fan_out: int) -> float:
        return 2 / (fan_in + fan_out)


class GlorotNormal(GlorotUniform):
    """Truncated normal with variance `2 / (fan_in + fan_out)`."""

    normal = True


class HeUniform(_Scaled):
    """Uniform with variance `2 / fan_in`, which suits ReLU: He and others (2015)."""

    def variance(self, fan_in: int, fan_out: int) -> float:
        return 2 / fan_in


class HeNormal(HeUniform):
    """Truncated normal with variance `2 / fan_in`."""

    normal = True


class LecunUniform(_Scaled):
    """Uniform with variance `1 / fan_in`: LeCun and others (1998)."""

    def variance(self, fan_in: int, fan_out: int) -> float:
        return 1 / fan_in


class LecunNormal(LecunUniform):
    """Truncated normal with variance `1 / fan_in`, which suits SELU."""

    normal = True


_NAMED: dict[str, Callable[[], Initializer]] = {
    snake_case(kind.__name__): kind
    for kind in (
        Zeros,
        Ones,
        RandomNormal,
        RandomUniform,
        GlorotUniform,
        GlorotNormal,
        HeUniform,
        HeNormal,
        LecunUniform,
        LecunNormal,
        TruncatedNormal,
        Orthogonal,
        Constant,
    )
}
_NAMED |= {"uniform": RandomUniform, "normal": RandomNormal}


def get(initializer: InitializerLike) -> Initializer:
    """Return the initializer for a name, such as "he_normal"."""
    if isinstance(initializer, type):
        initializer = initializer()
    if callable(initializer):
        return initializer
    return choose(snake_case(str(initializer)), _NAMED, "initializer")()
