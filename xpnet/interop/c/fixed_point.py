"""Fixed-point arithmetic, written as graph nodes."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from xpnet.compiler.simplify import Rewriter
from xpnet.graph.nodes import DType, Node
from xpnet.graph.primitives import Primitive
from xpnet.interop.c.expressions import CANNOT_OVERFLOW
from xpnet.interop.c.passes import cast, spread


class Grid(NamedTuple):
    """The real numbers `step * q`, for integers `q` of `dtype` from `low` to `high`."""

    step: float
    dtype: DType
    low: int
    high: int

    @classmethod
    def covering(cls, least: float, most: float) -> Self:
        """Span a range with bytes. Zero stays 0, so padding needs no correction."""
        if least >= 0:
            return cls((most or 1.0) / 255, np.dtype("uint8"), 0, 255)
        return cls(max(-least, most) / 127, np.dtype("int8"), -128, 127)

    def nearest(self, values: Any) -> Any:
        return np.clip(np.rint(values / self.step), self.low, self.high).astype(self.dtype)


def rounded_weights(weights: Any, summed: Sequence[int]) -> Any:
    """Round to bytes so that the errors cancel along `summed`: the taps, then the channels.

    Neighbouring inputs are alike and mostly positive, so errors would otherwise add up.
    """
    last = range(-len(summed), 0)
    moved = np.moveaxis(weights, summed, last)
    taps = moved.reshape(-1, math.prod(moved.shape[last.start : -1]), moved.shape[-1])
    sums = taps.sum(axis=1, keepdims=True)
    sums = _rounded_to(sums, np.rint(sums.sum(axis=2, keepdims=True)), axis=2)
    whole = _rounded_to(taps, sums, axis=1).clip(-127, 127).astype("int8")
    return np.ascontiguousarray(np.moveaxis(whole.reshape(moved.shape), last, summed))


def _rounded_to(values: Any, totals: Any, axis: int) -> Any:
    """Round so that the sums come to `totals`. Those nearest to a half go the other way."""
    nearest = np.rint(values)
    short = totals - nearest.sum(axis=axis, keepdims=True)
    turn = np.argsort((nearest - values) * short, axis, kind="stable").argsort(axis)
    return nearest + np.sign(short) * (turn < abs(short))


class Term(NamedTuple):
    """Integers of at most `peak` in size, each of which stands for `scale` times itself."""

    node: Node
    scale: Any
    peak: float


@dataclasses.dataclass(frozen=True)
class Fixed:
    """The real numbers `sum(terms) + offset`, held at 0 or above if `rectified`.

    Scales and offsets are float64 and broadcast. They absorb constant factors and shifts, such
    as a bias and batch normalization, and are rounded once, when the result is stored.
    """

    terms: tuple[Term, ...]
    offset: Any = 0.0
    rectified: bool = False
    grid: Grid | None = None  # Set if this is one term, stored on that grid.

    @classmethod
    def on(cls, grid: Grid, node: Node) -> Self:
        return cls((Term(node, grid.step, max(-grid.low, grid.high)),), grid=grid)

    @property
    def node(self) -> Node:
        return self.terms[0].node

    def times(self, factor: Any) -> "Fixed":
        terms = tuple(term._replace(scale=term.scale * factor) for term in self.terms)
        return Fixed(terms, self.offset * factor)

    def plus(self, other: "Fixed") -> "Fixed":
        return Fixed(self.terms + other.terms, self.offset + other.offset)


class Arithmetic(Rewriter):
    """Makes the nodes that convert between floats and fixed-point numbers."""

    def real(self, value: Fixed, dtype: DType) -> Node:
        parts = [
            self._with(Primitive.MULTIPLY, cast(self, term.node, dtype), term.scale)
            for term in value.terms
        ]
        total = functools.reduce(functools.partial(self.join, Primitive.ADD), parts)
        if np.any(value.offset):
            total = self._with(Primitive.ADD, total, value.offset)
        return self.make(Primitive.RELU, [total], total.shape, dtype) if value.rectified else total

    def rounded(self, x: Node, grid: Grid) -> Fixed:
        """Put floats on a grid of bytes. Once they are positive, a cast rounds them down."""
        x = self._with(Primitive.MULTIPLY, x, 1 / grid.step)
        x = self._clamped(self._with(Primitive.ADD, x, 0.5 - grid.low), 0, grid.high - grid.low)
        if grid.low:
            x = self._with(Primitive.SUBTRACT, cast(self, x, "int32"), -grid.low)
        return Fixed.on(grid, cast(self, x, grid.dtype))

    def regridded(self, value: Fixed, grid: Grid, origin: float = 0.0) -> Fixed:
        """Put `value - origin` on a grid: multiply by 31-bit integers, add, shift and clamp."""
        if value.grid == grid and not origin:
            return value
        # A factor beyond these limits saturates the result anyway.
        factors = [np.clip(term.scale / grid.step, -(2**24), 2**24) for term in value.terms]
        offset = np.clip((value.offset - origin) / grid.step, -(2**56), 2**56) + 0.5
        sizes = [float(np.abs(factor).max()) for factor in factors]
        reach = np.abs(offset).max() + np.dot(sizes, [term.peak for term in value.terms])
        shift = min(30 - math.frexp(max(sizes))[1], 61 - math.frexp(reach)[1], 60)
        parts = [
            self.join(
                Primitive.MULTIPLY,
                cast(self, term.node, "int64"),
                cast(self, self._like(term.node, np.rint(factor * 2.0**shift), "int32"), "int64"),
            )
            for term, factor in zip(value.terms, factors, strict=True)
        ]
        total = functools.reduce(functools.partial(self.join, Primitive.ADD), parts)
        total = self._with(Primitive.ADD, total, np.rint(offset * 2.0**shift))
        total = self._with(Primitive.BITWISE_RIGHT_SHIFT, total, shift)
        low = max(grid.low, round(-origin / grid.step)) if value.rectified else grid.low
        return Fixed.on(grid, cast(self, self._clamped(total, low, grid.high), grid.dtype))

    def join(self, op: Primitive, a: Node, b: Node) -> Node:
        return self.make(op, [a, b], a.shape, a.dtype, CANNOT_OVERFLOW)

    def _clamped(self, x: Node, low: int, high: int) -> Node:
        return self._with(Primitive.MINIMUM, self._with(Primitive.MAXIMUM, x, low), high)

    def _with(self, op: Primitive, x: Node, values: Any) -> Node:
        return self.join(op, x, self._like(x, values, x.dtype))

    def _like(self, x: Node, values: Any, dtype: Any) -> Node:
        return spread(self, np.asarray(values).astype(dtype), x.shape)
