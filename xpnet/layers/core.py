"""Dense, and what it shares with convolutions."""

from typing import Unpack

from xpnet import activations, initializers, regularizers
from xpnet._base.arguments import flag, integer
from xpnet.backends import Array
from xpnet.errors import ShapeError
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
