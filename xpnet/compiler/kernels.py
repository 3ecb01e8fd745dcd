"""What the fuser hands to a code generator: kernels that read and write views of buffers."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from xpnet.graph.nodes import DType, Node
from xpnet.graph.primitives import Shape
from xpnet.graph.timing import Work


class Storage(enum.Enum):
    """Where a buffer lives, and so what its `source` is."""

    ARENA = enum.auto()  # none
    INPUT = enum.auto()  # its position among the inputs
    OUTPUT = enum.auto()  # its position among the outputs
    VARIABLE = enum.auto()  # the Variable
    CONSTANT = enum.auto()  # a contiguous NumPy array
    IOTA = enum.auto()  # none, and no memory either: each element equals its offset
    TRACK = enum.auto()  # in a loop's body: the Track


@dataclass(eq=False)
class Buffer:
    """A run of `size` elements. An `invariant` one changes only when the weights do."""

    size: int
    dtype: DType
    storage: Storage = Storage.ARENA
    source: Any = None
    invariant: bool = False
    far: bool = False  # Whether it comes from beyond the caches, however small it is.

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def view(self, shape: Shape) -> View:
        """Return the row-major view of this buffer."""
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return View.of(self, shape, strides)


@dataclass(frozen=True)
class View:
    """Element `index` is at `offset + index . strides`. An axis of length 1 has stride 0."""

    buffer: Buffer
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(
        cls, buffer: Buffer, shape: Sequence[int], strides: Sequence[int], offset: int = 0
    ) -> View:
        pairs = zip(shape, strides, strict=True)
        return cls(buffer, tuple(shape), tuple(0 if n == 1 else s for n, s in pairs), offset)

    @classmethod
    def fresh(cls, shape: Shape, dtype: DType) -> View:
        """Return the row-major view of a new temporary buffer."""
        return Buffer(math.prod(shape), dtype).view(shape)

    @property
    def contiguous(self) -> bool:
        return self.strides == self.buffer.view(self.shape).strides

    @property
    def elements(self) -> int:
        """How many different elements it reads."""
        return math.prod(n for n, stride in zip(self.shape, self.strides, strict=True) if stride)

    def broadcast(self, shape: Shape) -> View:
        return dataclasses.replace(self, shape=shape)

    def transpose(self, order: Sequence[int]) -> View:
        shape, strides = ([values[axis] for axis in order] for values in (self.shape, self.strides))
        return View.of(self.buffer, shape, strides, self.offset)

    def slice(self, spans: Sequence[range]) -> View:
        pairs = list(zip(spans, self.strides, strict=True))
        offset = self.offset + sum(span.start * stride for span, stride in pairs)
        strides = [span.step * stride for span, stride in pairs]
        return View.of(self.buffer, [len(span) for span in spans], strides, offset)

    def reshape(self, shape: Shape) -> View | None:
        """Return the view of this shape, or `None` if only a copy can have it."""
        runs = merged_axes(self.shape, [self.strides])
        strides: list[int] = []
        left = stride = 1
        for length in reversed(shape):
            if left == 1 and length > 1:
                left, (stride,) = runs.pop()
            if left % length:
                return None
            strides.append(stride)
            left, stride = left // length, stride * length
        return View.of(self.buffer, shape, strides[::-1], self.offset)


@dataclass(frozen=True)
class Track:
    """Where each step of a loop has an array: in slots like `view` that lie `stride` apart.

    The step at position `p` uses slot `p + ahead`. If the track `wraps`, two slots take turns.
    """

    view: View
    stride: int = 0
    ahead: int = 0
    wraps: bool = False

    @classmethod
    def along(cls, sequence: View) -> Track:
        """Return the track along an array's first axis."""
        one = View(sequence.buffer, sequence.shape[1:], sequence.strides[1:], sequence.offset)
        return cls(one, sequence.strides[0])

    def at(self, position: int) -> View:
        slot = (position + self.ahead) % 2 if self.wraps else position + self.ahead
        return dataclasses.replace(self.view, offset=self.view.offset + slot * self.stride)


def merged_axes(shape: Shape, strides: Sequence[Sequence[int]]) -> list[tuple[int, list[int]]]:
    """Join neighbouring axes that every one of `strides` steps through evenly.

    Return each remaining axis's length and strides. Axes of length 1 vanish.
    """
    axes: list[tuple[int, list[int]]] = []
    for axis, length in enumerate(shape):
        steps = [each[axis] for each in strides]
        if length == 1:
            continue
        if axes and axes[-1][1] == [step * length for step in steps]:
            length *= axes.pop()[0]
        axes.append((length, steps))
    return axes


@dataclass(eq=False, repr=False)
class Kernel:
    """One pass over `shape`. For each element, in this order, it:

    1. computes its `roots`, if it has any, from `operands`. A root is a contraction, a pooling
       primitive, TAKE or SCATTER_ADD. Only MAX_POOL and its POOL_ARGMAX share a kernel. Operands
       are contiguous, except those of MATMUL;
    2. reads `loads`;
    3. computes `body`, elementwise nodes whose operands are roots, loads or earlier in `body`;
    4. writes `stores`, any of which may be the very view of a load;
    5. adds to `reductions` over `axes`, if it has no root. Their views have stride 0 along `axes`.

    Every view but the operands has the kernel's shape. `after` holds the kernels that must have
    finished before this one starts. An empty one among them never runs: it stands for its own
    `after`, the writers of one CONCAT.

    A kernel whose root is a SCAN does nothing else. Its `operands` and `stores` are the whole
    arrays that it reads and writes. It has a `Track` for each input of its body and then for each
    output, or `None` for an output that lies on another's track. `fuse_step` gives its kernels.
    """

    shape: Shape
    roots: list[Node] = field(default_factory=list)
    operands: list[View] = field(default_factory=list)
    loads: dict[Node, View] = field(default_factory=dict)
    body: dict[Node, None] = field(default_factory=dict)  # An ordered set.
    stores: list[tuple[Node, View]] = field(default_factory=list)
    axes: tuple[int, ...] = ()
    reductions: list[tuple[Node, View]] = field(default_factory=list)
    after: dict[Kernel, None] = field(default_factory=dict)
    tracks: list[Track | None] = field(default_factory=list)

    def __contains__(self, node: Node) -> bool:
        return node in self.body or node in self.loads or node in self.roots

    def __repr__(self) -> str:
        steps = [*self.roots, *self.body, *(node for node, _ in self.reductions)]
        names = " ".join(node.op.name.lower() for node in steps) or "copy"
        return f"<{list(self.shape)} {names}; {len(self.loads)} loads, {len(self.stores)} stores>"

    def work(self) -> Work:
        """Describe it for a profile."""
        written = (node for node, _ in (*self.reductions, *self.stores))
        return Work.of([*self.roots, *self.body, *written])

    def reads(self) -> list[View]:
        return [*self.operands, *self.loads.values()]

    def writes(self) -> list[View]:
        return [view for _, view in (*self.stores, *self.reductions)]

    def flattened(self) -> Kernel:
        """Return the same rootless kernel with as few axes as its views allow, but at least one."""
        views = list(dict.fromkeys([*self.loads.values(), *self.writes()]))
        axes = merged_axes(self.shape, [view.strides for view in views]) or [(1, [0] * len(views))]
        shape = tuple(length for length, _ in axes)
        strides = dict(zip(views, zip(*(steps for _, steps in axes), strict=True), strict=True))
        flat = self.mapped(shape, lambda view: View(view.buffer, shape, strides[view], view.offset))
        if self.reductions:
            steps = flat.reductions[0][1].strides
            flat.axes = tuple(axis for axis, step in enumerate(steps) if not step)
        return flat

    def reshaped(self, shape: Shape) -> Kernel | None:
        """Return this kernel over another shape of equal size, if all its views can have it."""
        views = {view: view.reshape(shape) for view in (*self.loads.values(), *self.writes())}
        possible = {view: new for view, new in views.items() if new}
        return self.mapped(shape, possible.__getitem__) if len(possible) == len(views) else None

    def mapped(self, shape: Shape, change: Callable[[View], View]) -> Kernel:
        """Return this kernel over another shape, changing every view but its operands."""
        return dataclasses.replace(
            self,
            shape=shape,
            loads={node: change(view) for node, view in self.loads.items()},
            stores=[(node, change(view)) for node, view in self.stores],
            reductions=[(node, change(view)) for node, view in self.reductions],
        )
