"""Dense, and the layers that work on each element alone."""

import contextlib
from collections.abc import Sequence
from typing import Unpack

import array_api_compat as compat
import numpy as np

from xpnet import activations, initializers, random, regularizers
from xpnet.arguments import flag, integer, number
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import check_rank
from xpnet.layers.symbols import OpenShape


class ProjectionOptions(LayerOptions, total=False):
    """The arguments that Dense and every convolution take."""

    activation: activations.ActivationLike
    use_bias: bool
    bias_initializer: initializers.InitializerLike
    bias_regularizer: regularizers.RegularizerLike


class Projection(Layer):
    """The part that Dense and convolutions share: a bias and an activation after their product."""

    def __init__(
        self,
        activation: activations.ActivationLike = None,
        use_bias: bool = True,
        bias_initializer: initializers.InitializerLike = "zeros",
        bias_regularizer: regularizers.RegularizerLike = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.activation = activations.get(activation)
        self.use_bias = flag(use_bias, "use_bias")
        self._configure("bias", bias_initializer, bias_regularizer)

    def _add_bias(self, units: int) -> None:
        self.bias = self._add_configured("bias", (units,)) if self.use_bias else None

    def _finish(self, y: Array) -> Array:
        return self.activation(y if self.bias is None else y + self.bias.value)


class Dense(Projection):
    """Map `(..., features)` to `(..., units)`: `activation(x @ kernel + bias)`."""

    def __init__(
        self,
        units: int,
        activation: activations.ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: initializers.InitializerLike = "glorot_uniform",
        bias_initializer: initializers.InitializerLike = "zeros",
        kernel_regularizer: regularizers.RegularizerLike = None,
        bias_regularizer: regularizers.RegularizerLike = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(activation, use_bias, bias_initializer, bias_regularizer, **options)
        self._configure("kernel", kernel_initializer, kernel_regularizer)
        self.units = integer(units, "Dense's units")

    def build(self, input_shape: OpenShape) -> None:
        check_rank(input_shape, "(batch, ..., features)", at_least=2)
        self.kernel = self._add_configured("kernel", (input_shape[-1], self.units))
        self._add_bias(self.units)

    def call(self, x: Array) -> Array:
        x, features = as_float(x), self.kernel.shape[0]
        if x.shape[-1] != features:
            raise ShapeError(f"it was built for {features} features, not {x.shape[-1]}.")
        return self._finish(x @ self.kernel.value)


class Activation(Layer):
    """Apply an activation function, given by name or as a function."""

    def __init__(
        self, activation: activations.ActivationLike, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**options)
        self.activation = activations.get(activation)

    def call(self, x: Array) -> Array:
        return self.activation(as_float(x))


class Dropout(Layer):
    """In training, zero each element with probability `rate`, and scale up the rest.

    With a `seed`, its masks depend on nothing else, not even `xpnet.seed`.
    """

    _stream: random.Stream | None = None

    def __init__(
        self, rate: float, *, seed: int | None = None, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**options)
        self.rate = number(rate, "Dropout's rate", below=1)
        self.seed = None if seed is None else integer(seed, "seed", minimum=0)

    def build(self, input_shape: OpenShape) -> None:
        if self.seed is not None:
            self._stream = random.Stream(self.seed)
            self._state = [self._stream.state]

    def call(self, x: Array, training: bool = False) -> Array:
        x = as_float(x)
        if not training or self.rate == 0:
            return x
        xp = array_namespace(x)
        with self._stream.active() if self._stream else contextlib.nullcontext():
            kept = random.bernoulli(x.shape, 1 - self.rate, like=x)
        return xp.where(kept, x * (1 / (1 - self.rate)), xp.zeros_like(x))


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
