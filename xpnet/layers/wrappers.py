"""Layers that hold another layer and change how it works."""

from typing import Any, ClassVar, Unpack

from xpnet import initializers, ops
from xpnet._base.arguments import integer
from xpnet.backends import Array, is_array
from xpnet.errors import ShapeError
from xpnet.graph import attached
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.graph.variable import Variable
from xpnet.layers.base import Layer, LayerOptions
from xpnet.layers.checks import check_rank, fixed_once_built
from xpnet.layers.masks import checked_mask, either
from xpnet.layers.normalization import unit_vectors
from xpnet.layers.precision import reshaped
from xpnet.storage.checked import Checks

_STEPS = "(batch, steps, ..., features)"


def _as_layer(layer: Any, what: str) -> Layer:
    if not isinstance(layer, Layer):
        raise TypeError(f"{what} must be a layer, such as Dense(10), not {layer!r}.")
    return layer


class Wrapper(Layer):
    """The base of layers that hold one other, as `self.layer`. Subclasses define `call`.

    Args:
        layer: The layer to hold. `build` builds it for the same input.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {"layer": fixed_once_built(_as_layer)}

    def __init__(self, layer: Layer, **options: Unpack[LayerOptions]) -> None:
        self.layer = layer  # First, so that `trainable=False` reaches it.
        super().__init__(**options)

    def build(self, input_shape: Any = None) -> None:
        self.layer.build(input_shape)


class TimeDistributed(Wrapper):
    """Apply a layer to each step of `(batch, steps, ...)`, with the same weights.

    The layer is called once, with a row for each step. So `BatchNormalization` inside it takes its
    statistics over all steps that are not masked.

    Args:
        layer: The layer or model to apply.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.

    Examples:
        >>> frames = np.ones((2, 5, 8, 8, 3))
        >>> xpnet.layers.TimeDistributed(xpnet.layers.Conv2D(4, 3))(frames).shape
        (2, 5, 6, 6, 4)
    """

    supports_masking = True

    def build(self, input_shape: Any = None) -> None:
        if isinstance(input_shape, tuple) and not isinstance(input_shape[0], tuple):
            check_rank(input_shape, _STEPS, at_least=3)
            super().build((None, *input_shape[2:]))

    def call(self, x: Any, mask: Any = None) -> Any:
        parts = leaves(x)
        for part in parts:
            check_rank(part.shape, _STEPS, at_least=3)
            if part.shape[:2] != parts[0].shape[:2]:
                raise ShapeError("its inputs need equally many rows and steps.")
        rows, steps = parts[0].shape[:2]
        masks = [mask] * len(parts) if mask is None or is_array(x) else leaves(mask)
        xp, folded, kept = array_namespace(*parts), [], []
        for part, given in zip(parts, masks, strict=True):
            folded.append(reshaped(part, (rows * steps, *part.shape[2:])))
            if given is not None and (given := checked_mask(given, part)).ndim > 1:
                attached.attach(folded[-1], xp.reshape(given, (rows * steps, *given.shape[2:])))
                kept.append(xp.any(given, axis=tuple(range(2, given.ndim))))

        def unfolded(y: Array) -> Array:
            whole = reshaped(y, (rows, steps, *y.shape[1:]))
            if (inner := attached.mask_of(y)) is None or inner.ndim == 1:
                found = either(kept)
            else:
                found = xp.reshape(inner, (rows, steps, *inner.shape[1:]))
            keeps = self.supports_masking and attached.fits(found, whole)
            return attached.attach(whole, found) if keeps else whole

        supply = iter(folded)
        return map_leaves(unfolded, self.layer(map_leaves(lambda _: next(supply), x)))


class SpectralNormalization(Wrapper):
    """Keep the largest singular value of a layer's kernel at 1: Miyato and others (2018).

    Each call in training first divides the kernel itself by an estimate of that value. All axes
    of the kernel but the last make up the matrix's rows.

    Args:
        layer: A layer with a `kernel` or `embeddings`.
        power_iterations: How many times each such call refines the estimate.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {"power_iterations": integer}

    def __init__(
        self, layer: Layer, power_iterations: int = 1, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(layer, **options)
        self.power_iterations = power_iterations

    @property
    def kernel(self) -> Variable:
        """The weight that is normalized."""
        found = getattr(self.layer, "kernel", getattr(self.layer, "embeddings", None))
        if not isinstance(found, Variable):
            raise TypeError(
                f"SpectralNormalization needs a built layer with a `kernel` or `embeddings`, such "
                f"as Dense or Conv2D, not {self.layer!r}."
            )
        return found

    def build(self, input_shape: Any = None) -> None:
        super().build(input_shape)
        first = initializers.TruncatedNormal(stddev=0.02)
        shape = 1, self.kernel.shape[-1]
        self.vector_u = self.add_weight(shape, first, trainable=False, name="vector_u")

    def call(self, x: Array, training: bool = False) -> Array:
        if training:
            self.__normalize()
        return self.layer(x)

    def __normalize(self) -> None:
        kernel, u = self.kernel.value, self.vector_u.value
        xp, fixed = array_namespace(kernel), ops.stop_gradient(kernel)
        matrix = xp.reshape(fixed, (-1, kernel.shape[-1]))
        for _ in range(self.power_iterations):
            image = unit_vectors(u @ matrix.mT, 1) @ matrix
            u = unit_vectors(image, 1)
        largest = xp.sum(image * u)
        known = largest > 0  # A kernel of zeros has no direction yet.
        self.vector_u.assign(xp.where(known, u, self.vector_u.value))
        scaled = fixed / xp.where(known, largest, xp.ones_like(largest))
        # The optimizer updates the new kernel, so the gradient must be the one by that.
        self.kernel.assign(scaled + (kernel - fixed))
