"""Cutting images into patches, and transforming a patch along each axis."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xpnet.compiler.cpu.ir import Condition, Int, Pointer, dot, unravel
from xpnet.compiler.cpu.stage import CACHE_LINE, Stage
from xpnet.compiler.cpu.vectors import Vector, load, store
from xpnet.compiler.cpu.winograd.matrices import POINTS, Matrix, Transforms, multiply, transforms
from xpnet.compiler.kernels import Buffer, Storage, View
from xpnet.compiler.rounding import ceil_div
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Shape, Windows

FLOAT = np.dtype("float32")
TRANSFORM_CYCLES = 3.5  # For a vector at one position of a patch.
STREAM_CYCLES = 6  # For a cache line from beyond the second level.
_LEAST_CHANNELS = 16  # Few channels are usually raw data, whose outliers should stay local.
_MOST_POSITIONS = 64
_PREFETCHED = 64  # Channels.

Locate = Callable[[Sequence[Int]], Pointer]


class Patches(NamedTuple):
    """The patches that cover one phase's results. `grid` counts images, then patches by axis."""

    axes: list[Transforms]
    grid: Shape
    strides: Shape

    @property
    def phases(self) -> int:
        return math.prod(self.strides)

    @property
    def taps(self) -> Shape:
        """The size of a phase's kernel. Some phases may lack their last taps."""
        return tuple(axis.kernel.shape[1] for axis in self.axes)

    @property
    def shape(self) -> Shape:
        return tuple(len(axis.patch) for axis in self.axes)

    @property
    def results(self) -> Shape:
        return tuple(len(axis.result) for axis in self.axes)

    @property
    def positions(self) -> int:
        return math.prod(self.shape)

    @property
    def total(self) -> int:
        return math.prod(self.grid)

    @property
    def lead(self) -> int:
        """How far along the first axis to prefetch: the next row of patches, or a few patches."""
        return self.results[0] * (1 if len(self.axes) > 1 else 4)

    def corner(self, number: Int) -> list[Int]:
        """Return a patch's image and first result."""
        steps = (1, *self.results)
        return [n * step for n, step in zip(unravel(number, self.grid), steps, strict=True)]


def possible_patches(root: Node, kernel: Shape, results: Shape) -> Iterator[Patches]:
    """Yield each way to cut up a convolution, given the shapes of its kernel and of one phase."""
    # Not even in its last digit may a causal convolution's past depend on its future.
    plain = all(
        w.dilation == 1 and w.stride <= w.size and (w.after or not w.before) for w in root.param
    )
    if root.dtype != FLOAT or not plain or min(kernel[-2:]) < _LEAST_CHANNELS:
        return
    # Patches of 5 round worse than those of 6. They are for the few taps that a stride leaves.
    sizes = [size for size in POINTS if size != 5 or any(w.stride > 1 for w in root.param)]
    options = [
        [transforms(size, taps) for size in sizes if size > taps > 1 or size == taps == 1]
        for taps in (ceil_div(w.size, w.stride) for w in root.param)
    ]
    for axes in itertools.product(*options):
        grid = (ceil_div(n, len(axis.result)) for axis, n in zip(axes, results[1:], strict=False))
        patches = Patches(list(axes), (results[0], *grid), tuple(w.stride for w in root.param))
        if 1 < patches.positions <= (8 if 8 in patches.shape else _MOST_POSITIONS):
            yield patches


class Planes(NamedTuple):
    """A run of floats for each position of a patch, `stride` apart in row-major order."""

    start: Pointer
    stride: int

    @classmethod
    def reserve(cls, stage: Stage, count: int, size: int) -> "Planes":
        """Take scratch memory. An odd number of lines apart, runs do not compete for cache sets."""
        line = CACHE_LINE // FLOAT.itemsize
        stride = (ceil_div(size, line) | 1) * line
        return cls(stage.scratch(count * stride, FLOAT), stride)

    def laid_out(self, shape: Sequence[int], offset: Int = 0) -> Locate:
        """Locate the positions of `shape`, `offset` floats into their runs."""
        start = self.start + offset
        strides = [self.stride * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return lambda index: start + dot(index, strides)

    def at(self, position: Int, row: Int, row_length: int = 1) -> Pointer:
        """Point to a row in one position's run."""
        return self.start + (position * self.stride + row * row_length)


def zero_row(stage: Stage, length: int) -> Pointer:
    return stage.pointer(Buffer(length, FLOAT, Storage.CONSTANT, np.zeros(length, FLOAT)))


def interleaved(index: Sequence[Int], strides: Sequence[int], phase: Sequence[Int]) -> list[Int]:
    """Turn an index in one phase into an index in the whole kernel or image."""
    return [n * stride + at for n, stride, at in zip(index, strides, phase, strict=True)]


def in_phase(whole: Locate, strides: Sequence[int], phase: Sequence[Int]) -> Locate:
    return lambda index: whole(interleaved(index, strides, phase))


def is_tap(tap: Sequence[Int], windows: Windows) -> Condition:
    """Tell whether an interleaved tap lies inside the kernel."""
    inside: Condition = True
    for at, window in zip(tap, windows, strict=True):
        inside = inside & (window.size % window.stride == 0 or at < window.size)
    return inside


def in_image(
    stage: Stage,
    images: View,
    corner: Sequence[Int],
    shifts: Sequence[int],
    channel: Int,
    lead: int,
) -> Locate:
    """Locate the positions from `corner` on. Those beyond the image read zeros."""
    nothing = zero_row(stage, images.shape[-1])
    lengths = [stage.size(n, ("length", images, axis)) for axis, n in enumerate(images.shape[1:-1])]

    def locate(index: Sequence[Int]) -> Pointer:
        position = [n + at - shift for n, at, shift in zip(index, corner[1:], shifts, strict=True)]
        inside: Condition = True
        for at, shift, length in zip(position, shifts, lengths, strict=True):
            inside = inside & (shift <= 0 or at >= 0) & (at < length)
        later = [corner[0], position[0] + lead, *position[1:], channel]
        stage.prefetch([images], later, min(_PREFETCHED, images.shape[-1]))
        return stage.address(images, [corner[0], *position, channel]).unless(inside, nothing)

    return locate


def transform(
    stage: Stage,
    matrices: Sequence[Matrix],
    source: Locate,
    sink: Locate,
    channels: int,
    observe: Callable[[list[Vector]], None] | None = None,
) -> None:
    """Multiply by a matrix along each axis. The sink has room for whole vectors of channels.

    `observe` is given the vectors that are read from the source.
    """
    lanes, shape = stage.target.lanes(), [matrix.shape[1] for matrix in matrices]
    passes = [(axis, matrix) for axis, matrix in enumerate(matrices) if matrix.size > 1]
    for done, (axis, matrix) in enumerate(passes, start=1):
        shape[axis], into = len(matrix), sink
        if done < len(passes):
            into = Planes.reserve(stage, math.prod(shape), channels).laid_out(shape)
        for rest in stage.nest([*shape[:axis], *shape[axis + 1 :]]):
            inputs, outputs = (
                [locate([*rest[:axis], n, *rest[axis:]]) for n in range(count)]
                for locate, count in zip((source, into), matrix.shape[::-1], strict=True)
            )
            for column, part in stage.columns(channels, lanes, unroll=2, literal=True):
                vectors = [load(at + column, part) for at in inputs]
                if observe and done == 1:
                    observe(vectors)
                for at, vector in zip(outputs, multiply(matrix, vectors), strict=True):
                    store(vector, at + column)
        source = into
