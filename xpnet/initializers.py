"""Initial weights. They are drawn on the host, so every backend starts from the same ones.

Any function from a shape to an array can be an initializer. If it has an argument `dtype`, it is
given the weight's. Those here return a NumPy array.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np

from xpnet._base.arguments import also_named, choose, number, positive, snake_case
from xpnet.backends import Array, to_numpy
from xpnet.errors import ShapeError
from xpnet.graph.primitives import Shape
from xpnet.random import next_seed
from xpnet.storage.checked import (
    Checked,
    Checks,
    OwnerCheck,
    finite,
    one_of,
    optional_seed,
    setting_name,
)
from xpnet.storage.configs import Configurable, from_description, serialize

__all__ = [
    "Constant",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Identity",
    "Initializer",
    "LecunNormal",
    "LecunUniform",
    "Ones",
    "Orthogonal",
    "RandomNormal",
    "RandomUniform",
    "TruncatedNormal",
    "VarianceScaling",
    "Zeros",
    "deserialize",
    "get",
    "serialize",
]

InitializerFunction: TypeAlias = Callable[..., Array]
InitializerLike: TypeAlias = str | Mapping[str, Any] | InitializerFunction

_TRUNCATED_STD = 0.87962566103423978  # Of a standard normal cut off at -2 and 2.


class Initializer(Checked, Configurable, extensible=True):
    """The base of initializers. Subclasses define `__call__(shape, dtype)`, and return an array."""

    def __call__(self, shape: Shape, dtype: Any = None) -> Array:
        raise NotImplementedError(
            f"{type(self).__name__} needs a method `__call__(self, shape, dtype=None)`."
        )


class Zeros(Initializer):
    """All zeros."""

    def __call__(self, shape: Shape, dtype: Any = None) -> Array:
        return np.zeros(shape, dtype or "float32")


class Ones(Initializer):
    """All ones."""

    def __call__(self, shape: Shape, dtype: Any = None) -> Array:
        return np.ones(shape, dtype or "float32")


def _as_constant(value: Any, what: str) -> Array:
    array = to_numpy(value).copy()
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"Constant needs finite numbers, not {value!r}.")
    return array


class Constant(Initializer):
    """One number everywhere, or an array that broadcasts to the weight's shape.

    Args:
        value: The number or the array. All of it must be finite.
    """

    checks: ClassVar[Checks] = {"value": _as_constant}

    def __init__(self, value: Any = 0.0) -> None:
        self.value = value

    def __call__(self, shape: Shape, dtype: Any = None) -> Array:
        try:
            return np.broadcast_to(self.value, shape).astype(dtype or "float32")
        except ValueError:
            raise ShapeError(
                f"a Constant of shape {self.value.shape} cannot fill a weight of shape {shape}."
            ) from None


class Identity(Initializer):
    """`gain` on the diagonal of a matrix, and zeros elsewhere.

    Args:
        gain: The value on the diagonal.
    """

    checks: ClassVar[Checks] = {"gain": finite}

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = gain

    def __call__(self, shape: Shape, dtype: Any = None) -> Array:
        if len(shape) != 2:
            raise ShapeError(f"Identity needs a weight of two axes, not shape {shape}.")
        return (self.gain * np.eye(shape[0], shape[1])).astype(dtype or "float32")


class _Random(Initializer):
    """With a `seed`, every call draws the same values. Without one, they follow `xpnet.seed`."""

    checks: ClassVar[Checks] = {"seed": optional_seed}

    def __init__(self, seed: int | None = None) -> None:
        self.seed = seed


def _generator(seed: int | None) -> "np.random.Generator":
    return np.random.default_rng(next_seed() if seed is None else seed)


class RandomNormal(_Random):
    """Normal with a fixed spread.

    Args:
        mean: The mean of the values.
        stddev: Their standard deviation.
        seed: With a seed, every call draws the same values. With `None` they follow `xpnet.seed`.
    """

    checks: ClassVar[Checks] = {"mean": finite, "stddev": number}

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> None:
        super().__init__(seed)
        self.mean, self.stddev = mean, stddev

    def __call__(self, shape: Shape, dtype: Any = None) -> Array:
        return (
            _generator(self.seed).normal(self.mean, self.stddev, shape).astype(dtype or "float32")
        )


class TruncatedNormal(RandomNormal):
    """Normal, with values more than two `stddev` from the mean drawn again.

    Args:
        mean: The mean of the values.
        stddev: The standard deviation before the tails are cut off.
        seed: With a seed, every call draws the same values. With `None` they follow `xpnet.seed`.
    """

    def __call__(self, shape: Shape, dtype: Any = None) -> Array:
        return (self.mean + self.stddev * _truncated(_generator(self.seed), shape)).astype(
            dtype or "float32"
        )


def _truncated(rng: "np.random.Generator", shape: Shape) -> Array:
    values = rng.standard_normal(shape)
    while (outside := np.abs(values) > 2).any():
        values[outside] = rng.standard_normal(outside.sum())
    return values


class Orthogonal(_Random):
    """`gain` times a random matrix with orthonormal columns, or rows if it is wide.

    All axes but the last make up the rows: Saxe and others (2014).

    Args:
        gain: The factor on the matrix.
        seed: With a seed, every call draws the same values. With `None` they follow `xpnet.seed`.
    """

    checks: ClassVar[Checks] = {"gain": finite}

    def __init__(self, gain: float = 1.0, seed: int | None = None) -> None:
        super().__init__(seed)
        self.gain = gain

    def __call__(self, shape: Shape, dtype: Any = None) -> Array:
        if len(shape) < 2:
            raise ShapeError(f"Orthogonal needs a weight of two axes or more, not shape {shape}.")
        sides = math.prod(shape[:-1]), shape[-1]
        q, r = np.linalg.qr(_generator(self.seed).standard_normal((max(sides), min(sides))))
        q *= self.gain * np.sign(np.diag(r))  # QR alone favours some signs.
        return (q if q.shape == sides else q.T).reshape(shape).astype(dtype or "float32")


def _bound(initializer: "RandomUniform", name: str, value: Any) -> float:
    """Check one bound against the other, which the constructor may not have assigned yet."""
    what = setting_name(initializer, name)
    if name == "maxval":
        return number(value, what, low=initializer.minval)
    if (low := finite(value, what)) > (high := getattr(initializer, "maxval", math.inf)):
        raise ValueError(f"{what} must be at most its maxval, {high:g}, not {value!r}.")
    return low


class RandomUniform(_Random):
    """Uniform between fixed bounds.

    Args:
        minval: The lower bound.
        maxval: The upper bound, at least `minval`.
        seed: With a seed, every call draws the same values. With `None` they follow `xpnet.seed`.
    """

    checks: ClassVar[Checks] = {"minval": OwnerCheck(_bound), "maxval": OwnerCheck(_bound)}

    def __init__(
        self, minval: float = -0.05, maxval: float = 0.05, seed: int | None = None
    ) -> None:
        super().__init__(seed)
        self.minval, self.maxval = minval, maxval

    def __call__(self, shape: Shape, dtype: Any = None) -> Array:
        return (
            _generator(self.seed)
            .uniform(self.minval, self.maxval, shape)
            .astype(dtype or "float32")
        )


_INPUT_SHARES = {"fan_in": 1.0, "fan_out": 0.0, "fan_avg": 0.5}
_DRAWS: dict[str, Callable[["np.random.Generator", float, Shape], Array]] = {
    "truncated_normal": lambda rng, std, shape: _truncated(rng, shape) * (std / _TRUNCATED_STD),
    "untruncated_normal": lambda rng, std, shape: rng.normal(0, std, shape),
    "uniform": lambda rng, std, shape: rng.uniform(-math.sqrt(3) * std, math.sqrt(3) * std, shape),
}


class VarianceScaling(_Random):
    """Variance `scale / n`, where `mode` makes `n` a unit's inputs, its outputs or their mean.

    Args:
        scale: A positive factor on the variance.
        mode: "fan_in" for the number of inputs, "fan_out" for that of outputs, or "fan_avg" for
            their mean.
        distribution: "truncated_normal", "untruncated_normal" or "uniform". Each has the same
            variance.
        seed: With a seed, every call draws the same values. With `None` they follow `xpnet.seed`.
    """

    checks: ClassVar[Checks] = {
        "scale": positive,
        "mode": one_of(_INPUT_SHARES),
        "distribution": one_of(_DRAWS),
    }

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.scale, self.mode, self.distribution = scale, mode, distribution

    def __call__(self, shape: Shape, dtype: Any = None) -> Array:
        *window, inputs, outputs = shape if len(shape) > 1 else (math.prod(shape),) * 2
        share = _INPUT_SHARES[self.mode]
        fan = math.prod(window) * (share * inputs + (1 - share) * outputs)
        draw = _DRAWS[self.distribution]
        return draw(_generator(self.seed), math.sqrt(self.scale / fan), shape).astype(
            dtype or "float32"
        )


class _Preset(VarianceScaling):
    settings: ClassVar[tuple[float, str, str]]

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(*self.settings, seed)


class GlorotUniform(_Preset):
    """Uniform with variance `2 / (fan_in + fan_out)`: Glorot and Bengio (2010).

    Args:
        seed: With a seed, every call draws the same values. With `None` they follow `xpnet.seed`.
    """

    settings = 1, "fan_avg", "uniform"


class GlorotNormal(_Preset):
    """Truncated normal with variance `2 / (fan_in + fan_out)`.

    Args:
        seed: With a seed, every call draws the same values. With `None` they follow `xpnet.seed`.
    """

    settings = 1, "fan_avg", "truncated_normal"


class HeUniform(_Preset):
    """Uniform with variance `2 / fan_in`, which suits ReLU: He and others (2015).

    Args:
        seed: With a seed, every call draws the same values. With `None` they follow `xpnet.seed`.
    """

    settings = 2, "fan_in", "uniform"


class HeNormal(_Preset):
    """Truncated normal with variance `2 / fan_in`.

    Args:
        seed: With a seed, every call draws the same values. With `None` they follow `xpnet.seed`.
    """

    settings = 2, "fan_in", "truncated_normal"


class LecunUniform(_Preset):
    """Uniform with variance `1 / fan_in`: LeCun and others (1998).

    Args:
        seed: With a seed, every call draws the same values. With `None` they follow `xpnet.seed`.
    """

    settings = 1, "fan_in", "uniform"


class LecunNormal(_Preset):
    """Truncated normal with variance `1 / fan_in`, which suits SELU.

    Args:
        seed: With a seed, every call draws the same values. With `None` they follow `xpnet.seed`.
    """

    settings = 1, "fan_in", "truncated_normal"


# Keras has these spellings too.
glorot_normal, he_normal, lecun_normal = GlorotNormal, HeNormal, LecunNormal
glorot_uniform, he_uniform, lecun_uniform = GlorotUniform, HeUniform, LecunUniform
random_normal, random_uniform, truncated_normal = RandomNormal, RandomUniform, TruncatedNormal
zeros, ones, constant, identity = Zeros, Ones, Constant, Identity
IdentityInitializer, OrthogonalInitializer = Identity, Orthogonal
orthogonal, variance_scaling = Orthogonal, VarianceScaling

_NAMED: dict[str, Callable[[], Initializer]] = {
    snake_case(name): globals()[name]
    for name in __all__
    if name[0].isupper() and name != "Initializer"
}
_NAMED |= {"uniform": RandomUniform, "normal": RandomNormal}


@also_named(initializer="identifier")
def get(identifier: InitializerLike | None) -> Any:
    """Return the initializer for a name, such as "he_normal".

    Args:
        identifier: The name of a class in this module, also in snake case, or what `serialize`
            returned. A class is called without arguments. A function, an initializer or `None` is
            returned as it is.
    """
    found = from_description(Initializer, identifier)
    found = found() if isinstance(found, type) else found
    if found is None or callable(found):
        return found
    return choose(snake_case(str(found)), _NAMED, "initializer")()


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Make an initializer again.

    Args:
        config: What `serialize` returned.
        custom_objects: Your own classes by name, unless they derive from `Initializer`.
    """
    return get(from_description(Initializer, config, custom_objects))
