"""A Dense layer over any axes, which an equation names."""

import math
import re
from collections.abc import Sequence
from typing import Any, ClassVar, Unpack

import numpy as np

from xpnet import activations, constraints, initializers, ops, regularizers
from xpnet._base.arguments import integer
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import as_activation, check_rank, fixed_once_built, weight_checks
from xpnet.layers.masks import note_dropped
from xpnet.layers.symbols import OpenShape
from xpnet.layers.weights import add_configured
from xpnet.storage.checked import Checks, optional

_FORMS = ("{0},{0}->{0}", r"\.\.\.{0},{0}->\.\.\.{0}", r"{0}\.\.\.,{0}->{0}\.\.\.")
_WORD = "[a-zA-Z]+"


def _as_equation(equation: Any, what: str) -> str:
    text = str(equation).replace(" ", "")
    if not any(re.fullmatch(form.format(_WORD), text) for form in _FORMS):
        raise ValueError(
            f'{what} has the form "ab,bc->ac", "...b,bc->...c" or "ab...,bc->ac...", not '
            f"{equation!r}."
        )
    return text


def _as_lengths(shape: Any, what: str) -> tuple[int | None, ...]:
    given = shape if isinstance(shape, tuple | list) else (shape,)
    return tuple(n if n is None else integer(n, f"Each length in {what}") for n in given)


def _as_letters(letters: Any, what: str) -> str:
    if not isinstance(letters, str) or not letters or len({*letters}) < len(letters):
        raise ValueError(f'{what} has one letter for each axis, such as "de", not {letters!r}.')
    return letters


class EinsumDense(Layer):
    """Compute `activation(ops.einsum(equation, x, kernel) + bias)`.

    Args:
        equation: Letters for the axes of the input, the kernel and the output, as in
            "abc,cde->abde". Input and output may both begin with `...`, or both end with it.
        output_shape: The output's lengths, without the batch and the axes of `...`. `None` stands
            for a length that the input decides.
        activation: A function, or the name of one in `xpnet.activations`. `None` changes nothing.
        bias_axes: The letters of the output's axes along which the bias varies, if there is one.
        kernel_initializer: Gives the first values of the kernel: a name, an initializer or a
            function.
        bias_initializer: Gives the first values of the bias: a name, an initializer or a function.
        kernel_regularizer: A penalty on the kernel: a name, a regularizer, a function or `None`.
        bias_regularizer: A penalty on the bias: a name, a regularizer, a function or `None`.
        kernel_constraint: A limit on the kernel: a name, a constraint, a function or `None`.
        bias_constraint: A limit on the bias: a name, a constraint, a function or `None`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.

    Examples:
        >>> layer = xpnet.layers.EinsumDense("abc,cde->abde", (None, 4, 8), bias_axes="de")
        >>> layer(np.ones((2, 10, 3))).shape, layer.kernel.shape
        ((2, 10, 4, 8), (3, 4, 8))
    """

    checks: ClassVar[Checks] = {
        "equation": fixed_once_built(_as_equation),
        "partial_output_shape": fixed_once_built(_as_lengths),
        "bias_axes": fixed_once_built(optional(_as_letters)),
        "activation": as_activation,
        **weight_checks("kernel"),
        **weight_checks("bias"),
    }

    def __init__(
        self,
        equation: str,
        output_shape: int | Sequence[int | None],
        activation: activations.ActivationLike = None,
        bias_axes: str | None = None,
        kernel_initializer: initializers.InitializerLike = "glorot_uniform",
        bias_initializer: initializers.InitializerLike = "zeros",
        kernel_regularizer: regularizers.RegularizerLike = None,
        bias_regularizer: regularizers.RegularizerLike = None,
        kernel_constraint: constraints.ConstraintLike = None,
        bias_constraint: constraints.ConstraintLike = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.equation, self.bias_axes = equation, bias_axes
        self.partial_output_shape: Any = output_shape
        self.activation: Any = activation
        self.kernel_initializer, self.bias_initializer = kernel_initializer, bias_initializer
        self.kernel_regularizer, self.bias_regularizer = kernel_regularizer, bias_regularizer
        self.kernel_constraint, self.bias_constraint = kernel_constraint, bias_constraint

    def build(self, input_shape: OpenShape) -> None:
        given, kernel, output = re.findall(_WORD, self.equation)
        leads, trails = self.equation.startswith("..."), self.equation.endswith("...")
        most = 64 if leads or trails else len(given)
        check_rank(input_shape, f"{self.equation.partition(',')[0]!r}", len(given) + leads, most)
        lengths = dict(
            zip(given, input_shape[-len(given) :] if leads else input_shape, strict=False)
        )
        named = output if leads else output[1:]
        if len(named) != len(self.partial_output_shape):
            raise ShapeError(
                f"output_shape={self.partial_output_shape} needs one length for each of {named!r}."
            )
        for letter, length in zip(named, self.partial_output_shape, strict=True):
            if lengths.get(letter) is None:
                lengths[letter] = length
            elif length not in (None, lengths[letter]):
                raise ShapeError(f"output_shape gives {length} for its axis {letter!r}.")
        for letters, among in (
            (output, given + kernel),
            (kernel, given + output),
            (self.bias_axes or "", output),
        ):
            if odd := {*letters} - {*among}:
                raise ShapeError(
                    f"the axis {min(odd)!r} is not among {among!r} of {self.equation!r}."
                )
        shape = tuple(lengths[letter] for letter in kernel)
        first = _with_fans(self.kernel_initializer, [letter in output for letter in kernel])
        self.kernel = add_configured(self, "kernel", shape, initializer=first)
        self.bias = None
        if self.bias_axes:
            last = output[min(map(output.index, self.bias_axes)) :]
            shape = tuple(lengths[letter] if letter in self.bias_axes else 1 for letter in last)
            elided = (1,) * (len(input_shape) - len(given)) if trails else ()
            self.bias = add_configured(self, "bias", shape + elided)

    def call(self, x: Array) -> Array:
        y = ops.einsum(self.equation, as_float(x), self.kernel.value)
        return self.activation(y if self.bias is None else y + self.bias.value)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        given, _, output = re.split(",|->", self.equation)
        elided = "." * (inputs.ndim - len(given.strip(".")))
        given, output = (letters.replace("...", elided) for letters in (given, output))
        if mask is None or given[: mask.ndim] == output[:-1][: mask.ndim]:
            return mask
        note_dropped(self)
        return None


def _with_fans(initializer: Any, is_output: list[bool]) -> Any:
    """Make a scaled initializer count the summed axes as inputs, and the others as outputs."""
    if not isinstance(initializer, initializers.VarianceScaling):
        return initializer

    def draw(shape: tuple[int, ...]) -> Array:
        order = np.argsort(is_output, kind="stable")
        lengths, summed = [shape[axis] for axis in order], is_output.count(False)
        matrix = initializer((math.prod(lengths[:summed]), math.prod(lengths[summed:])))
        return matrix.reshape(lengths).transpose(np.argsort(order))

    return draw
