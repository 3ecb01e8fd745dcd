"""The basic layers: Dense, with what it shares with convolutions, and those without weights."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Unpack

from xpnet import activations, constraints, initializers, ops, regularizers
from xpnet._base.arguments import flag, integer, number, takes
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph import attached, recording
from xpnet.graph.tracer import array_namespace
from xpnet.layers import added_losses, masks
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import (
    as_activation,
    check_rank,
    fixed_once_built,
    not_a_setting,
    weight_checks,
)
from xpnet.layers.symbols import OpenShape
from xpnet.layers.weights import add_configured
from xpnet.storage.checked import (
    Checks,
    finite,
    optional,
)


class ProjectionOptions(LayerOptions, total=False):
    """The arguments that Dense and every convolution take."""

    activation: activations.ActivationLike
    use_bias: bool
    bias_initializer: initializers.InitializerLike
    bias_regularizer: regularizers.RegularizerLike
    bias_constraint: constraints.ConstraintLike


class Projection(Layer):
    """The part that Dense and convolutions share: a bias and an activation after their product."""

    activation: Any  # Is assigned an `ActivationLike`, and holds a function.
    checks: ClassVar[Checks] = {
        "activation": as_activation,
        "use_bias": fixed_once_built(flag),
        **weight_checks("bias"),
    }

    def __init__(
        self,
        activation: activations.ActivationLike = None,
        use_bias: bool = True,
        bias_initializer: initializers.InitializerLike = "zeros",
        bias_regularizer: regularizers.RegularizerLike = None,
        bias_constraint: constraints.ConstraintLike = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.activation = activation
        self.use_bias = use_bias
        self.bias_initializer, self.bias_regularizer = bias_initializer, bias_regularizer
        self.bias_constraint = bias_constraint

    def __xpnet_add_bias__(self, units: int) -> None:
        self.bias = add_configured(self, "bias", (units,)) if self.use_bias else None


def bias_and_activation(layer: Projection, y: Array) -> Array:
    """Add the layer's bias to `y`, if it has one, and apply its activation."""
    return layer.activation(y if layer.bias is None else y + layer.bias.value)


class Dense(Projection):
    """Map `(..., features)` to `(..., units)`: `activation(x @ kernel + bias)`.

    Args:
        units: The length of the output's last axis.
        activation: A function, or the name of one in `xpnet.activations`. `None` changes nothing.
        use_bias: Whether to add a learned bias.
        kernel_initializer: Gives the first values of the kernel: a name, an initializer or a
            function.
        bias_initializer: Gives the first values of the bias: a name, an initializer or a function.
        kernel_regularizer: A penalty on the kernel: a name, a regularizer, a function or `None`.
        bias_regularizer: A penalty on the bias: a name, a regularizer, a function or `None`.
        kernel_constraint: A limit on the kernel: a name, a constraint, a function or `None`.
        bias_constraint: A limit on the bias: a name, a constraint, a function or `None`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.

    Examples:
        >>> layer = xpnet.layers.Dense(3, activation="relu")
        >>> layer(np.ones((2, 5))).shape
        (2, 3)
        >>> layer.kernel.shape
        (5, 3)
    """

    supports_masking = True
    checks: ClassVar[Checks] = {"units": fixed_once_built(integer), **weight_checks("kernel")}

    def __init__(
        self,
        units: int,
        activation: activations.ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: initializers.InitializerLike = "glorot_uniform",
        bias_initializer: initializers.InitializerLike = "zeros",
        kernel_regularizer: regularizers.RegularizerLike = None,
        bias_regularizer: regularizers.RegularizerLike = None,
        *,
        kernel_constraint: constraints.ConstraintLike = None,
        bias_constraint: constraints.ConstraintLike = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        bias = use_bias, bias_initializer, bias_regularizer, bias_constraint
        super().__init__(activation, *bias, **options)
        self.kernel_initializer, self.kernel_regularizer = kernel_initializer, kernel_regularizer
        self.kernel_constraint, self.units = kernel_constraint, units

    def build(self, input_shape: OpenShape) -> None:
        check_rank(input_shape, "(batch, ..., features)", at_least=2)
        self.kernel = add_configured(self, "kernel", (input_shape[-1], self.units))
        self.__xpnet_add_bias__(self.units)

    def call(self, x: Array) -> Array:
        x, features = as_float(x), self.kernel.shape[0]
        if x.shape[-1] != features:
            raise ShapeError(f"it was built for {features} features, not {x.shape[-1]}.")
        return bias_and_activation(self, array_namespace(x).matmul(x, self.kernel.value))


class Identity(Layer):
    """Pass the input on.

    The arguments are those of `Layer`.
    """

    supports_masking = True

    def call(self, x: Any) -> Any:
        return x


class Masking(Layer):
    """Mask the steps whose features all equal `mask_value`, and set those to 0.

    Later layers, losses and metrics leave such steps out. Steps that are masked already stay so.

    Args:
        mask_value: The number that the sequences are padded with.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.

    Examples:
        >>> steps = xpnet.layers.Masking(-1)(np.array([[[2.0], [4.0], [-1.0]]]))
        >>> xpnet.layers.GlobalAveragePooling1D()(steps).tolist()
        [[3.0]]
    """

    checks: ClassVar[Checks] = {"mask_value": finite}

    def __init__(self, mask_value: float = 0.0, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.mask_value = mask_value

    def call(self, x: Array) -> Array:
        check_rank((x := as_float(x)).shape, "(batch, steps, features)", at_least=2)
        mask = self.compute_mask(x)
        if self.reads_masks and (earlier := attached.mask_of(x)) is not None:
            mask = mask & attached.spread(earlier, mask)
        return attached.attach(attached.filled(x, mask, 0.0), mask)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return ops.any(ops.not_equal(inputs, self.mask_value), axis=-1)


class ActivityRegularization(Layer):
    """Pass the input on, and add `l1 * sum(|x|) + l2 * sum(x ** 2)` for a mean row to the loss.

    Args:
        l1: The factor on the sum of absolute values, at least 0.
        l2: The factor on the sum of squares, at least 0.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    supports_masking = True
    checks: ClassVar[Checks] = {"l1": number, "l2": number}

    def __init__(self, l1: float = 0.0, l2: float = 0.0, **options: Unpack[LayerOptions]) -> None:
        super().__init__(**options)
        self.l1, self.l2 = l1, l2

    def call(self, x: Array) -> Array:
        added_losses.add_activity(self, regularizers.L1L2(self.l1, self.l2), x)
        return x


def _as_function(function: Any, what: str) -> Any:
    if not callable(function):
        raise TypeError(f"Lambda takes a function, such as lambda x: x * 2, not {function!r}.")
    return function


class Lambda(Layer):
    """Apply `function(x, **arguments)`, which is Array API code without weights of its own.

    Args:
        function: Takes the layer's input and returns its output. If it has an argument
            `training`, that says whether this is a training step. One named `mask` gets the
            input's mask.
        output_shape: Changes nothing, as tracing finds the shape.
        mask: Takes the input and its mask, and returns the output's mask.
        arguments: Further keyword arguments for `function`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {
        "function": _as_function,
        "arguments": lambda value, _: dict(value or {}),
        "output_shape": not_a_setting("Tracing finds the shape."),
        "mask": optional(_as_function),
    }
    mask: Callable[[Any, Any], Any] | None = None
    __xpnet_later__ = frozenset({"mask"})

    def __init__(
        self,
        function: Callable[..., Any],
        output_shape: Any = None,
        mask: Callable[[Any, Any], Any] | None = None,
        *,
        arguments: Mapping[str, Any] | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.function = function
        if mask is not None:  # Earlier checkpoints of subclasses lack the attribute.
            self.mask = mask
        self.arguments: Any = arguments

    def call(self, x: Any, training: bool = False) -> Any:
        recording.note_users_code()
        mode: dict[str, Any] = {"training": training} if takes(self.function, "training") else {}
        if takes(self.function, "mask"):
            # Without a mask, the function's own default stands.
            mask, declared = masks.masks_of(x), inspect.signature(self.function).parameters["mask"]
            mode |= {"mask": mask} if mask is not None or declared.default is declared.empty else {}
        return self.function(x, **mode | self.arguments)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if callable(self.mask):
            return self.mask(inputs, mask)
        if mask is not None and not takes(self.function, "mask"):
            masks.note_dropped(self)
        return None

    def __xpnet_begins_masks__(self) -> bool:
        return self.mask is not None or super().__xpnet_begins_masks__()
