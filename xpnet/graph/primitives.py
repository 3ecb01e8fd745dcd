"""The operations that a graph is made of. Everything else is written in terms of them."""

import enum
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

Shape: TypeAlias = tuple[int, ...]


class Primitive(enum.Enum):
    """An operation. Comments give its operands, then the meaning of its node's `param`."""

    # Leaves
    INPUT = enum.auto()  # position among the graph's inputs
    READ = enum.auto()  # a Variable, as it was before the graph ran
    CONSTANT = enum.auto()  # a NumPy array
    IOTA = enum.auto()  # 0, 1, 2, ... in int32

    # Elementwise: operands have the result's shape. Apart from CAST and WHERE's condition they
    # share one dtype. MAXIMUM, MINIMUM and RELU propagate NaN; integers wrap around.
    IDENTITY = enum.auto()
    STOP_GRADIENT = enum.auto()
    CAST = enum.auto()
    NEGATIVE = enum.auto()
    ABS = enum.auto()
    RELU = enum.auto()
    FLOOR = enum.auto()
    SQRT = enum.auto()  # From here to POW: functions of floats, named as in C's <math.h>
    EXP = enum.auto()
    EXPM1 = enum.auto()
    LOG = enum.auto()
    LOG1P = enum.auto()
    TANH = enum.auto()
    ERF = enum.auto()
    SIN = enum.auto()
    COS = enum.auto()
    FMOD = enum.auto()  # exact, and with the first operand's sign
    POW = enum.auto()
    ADD = enum.auto()
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    DIVIDE = enum.auto()  # floats
    FLOOR_DIVIDE = enum.auto()  # integers; dividing by 0 gives 0
    MAXIMUM = enum.auto()
    MINIMUM = enum.auto()
    BITWISE_AND = enum.auto()  # integers and booleans, as are the next two
    BITWISE_OR = enum.auto()
    BITWISE_XOR = enum.auto()
    BITWISE_LEFT_SHIFT = enum.auto()  # by less than the dtype's width, as is the next
    BITWISE_RIGHT_SHIFT = enum.auto()
    EQUAL = enum.auto()
    LESS = enum.auto()
    LESS_EQUAL = enum.auto()
    WHERE = enum.auto()

    # Views: the same elements, differently addressed
    BROADCAST = enum.auto()  # stretches axes of length 1; the rank stays
    RESHAPE = enum.auto()
    TRANSPOSE = enum.auto()  # the order of the axes
    SLICE = enum.auto()  # for each axis, the `range` of positions taken

    # Reductions keep the reduced axes, with length 1
    SUM = enum.auto()  # the axes, ascending
    PROD = enum.auto()
    MAX = enum.auto()
    MIN = enum.auto()

    # Placing and picking
    PAD = enum.auto()  # SLICE's transpose: the `range`s that x fills in an array of zeros
    CONCAT = enum.auto()  # the axis
    TAKE = enum.auto()  # (table, 1-D rows): a row outside the table reads as NaN, or 0 if not float
    SCATTER_ADD = enum.auto()  # (values, 1-D rows): TAKE's transpose; such a row is dropped

    # Contractions. Images are (batch, *space, channels) and kernels (*size, in, out). If `in` is
    # only a share of the channels the convolution is grouped, which `groups` hides from engines.
    MATMUL = enum.auto()  # operands of equal rank, 2 or more, with equal leading axes
    CONV = enum.auto()  # (x, kernel); a Window for each spatial axis, here and below
    CONV_INPUT_GRAD = enum.auto()  # (dy, kernel)
    CONV_KERNEL_GRAD = enum.auto()  # (x, dy)

    # Pooling ignores padding, and every window holds at least one real element.
    MAX_POOL = enum.auto()
    SUM_POOL = enum.auto()
    POOL_ARGMAX = enum.auto()  # the row-major number of each window's first maximum, or first NaN
    UNPOOL = enum.auto()  # (dy, argmax) adds dy at that tap of its window; (dy,) at every tap

    # Loops. No operand or result is without elements, and there is at least one step.
    SCAN = enum.auto()  # (*first carries, *sequences, *captured); the Loop. It is no array.
    RESULT = enum.auto()  # (scan,); which one: the last carries come first, then stacked outputs

    ALL_REDUCE = enum.auto()  # the Ranks, over which the operand is summed

    __hash__ = object.__hash__


def _span(first: Primitive, last: Primitive) -> frozenset[Primitive]:
    return frozenset(op for op in Primitive if first.value <= op.value <= last.value)


LEAVES = _span(Primitive.INPUT, Primitive.IOTA)
ELEMENTWISE = _span(Primitive.IDENTITY, Primitive.WHERE)
MATH_FUNCTIONS = _span(Primitive.SQRT, Primitive.POW)
COMPARISONS = _span(Primitive.EQUAL, Primitive.LESS_EQUAL)
VIEWS = _span(Primitive.BROADCAST, Primitive.SLICE)
REDUCTIONS = _span(Primitive.SUM, Primitive.MIN)
# The elementwise primitive that each reduction repeats.
REDUCERS = {
    Primitive.SUM: Primitive.ADD,
    Primitive.PROD: Primitive.MULTIPLY,
    Primitive.MAX: Primitive.MAXIMUM,
    Primitive.MIN: Primitive.MINIMUM,
}


class Window(NamedTuple):
    """How a kernel or a pool slides along one axis.

    Tap `t` of output position `o` reads input position `o * stride + t * dilation - before`.
    """

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        """The length of input that one window covers."""
        return (self.size - 1) * self.dilation + 1

    def outputs(self, length: int) -> int:
        """Count the windows over an input of this length."""
        return (self.before + length + self.after - self.span) // self.stride + 1

    def source(self, output: int, tap: int) -> int:
        """Return the input position that a tap reads, which may lie in the padding."""
        return output * self.stride + tap * self.dilation - self.before

    def overlap(self, tap: int, length: int) -> tuple[range, range]:
        """Return the outputs for which a tap reads real input, and the positions it reads."""
        first = max(0, -(self.source(0, tap) // self.stride))
        last = min(self.outputs(length) - 1, (length - 1 - self.source(0, tap)) // self.stride)
        if last < first:
            return range(0), range(0)
        sources = range(self.source(first, tap), self.source(last, tap) + 1, self.stride)
        return range(first, last + 1), sources


Windows: TypeAlias = tuple[Window, ...]


def taps(windows: Windows) -> Iterator[tuple[int, ...]]:
    """Yield a window's taps in row-major order."""
    return itertools.product(*(range(window.size) for window in windows))


def count_taps(windows: Windows) -> int:
    """Count a window's taps."""
    return math.prod(window.size for window in windows)


def slid(shape: Shape, windows: Windows, channels: int) -> Shape:
    """Return the shape that sliding `windows` over images of `shape` gives."""
    space = (window.outputs(n) for window, n in zip(windows, shape[1:-1], strict=True))
    return (shape[0], *space, channels)


def as_slice(positions: range) -> slice:
    """Spell a range of valid positions as a slice within the bounds that the standard sets."""
    if not positions:
        return slice(0, 0)
    stop = positions[-1] + (1 if positions.step > 0 else -1)
    return slice(positions.start, None if stop < 0 else stop, positions.step)
