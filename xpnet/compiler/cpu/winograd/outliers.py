"""Keeping a large value out of the results whose windows do not hold it.

The transforms mix a whole patch. Values outside a result's window cancel again, but only to within
rounding, so each result is off by a small share of the patch's products. That would drown a result
next to an outlier, spread a NaN over the patch, and switch ReLUs on over a black background. So a
result that is far smaller than its patch's products is computed again, straight from its window.
For the kernel's gradient, what only results without a gradient read is left out of the patch.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from xpnet.compiler.cpu.ir import BOOL, INT64, Condition, Flag, Index, Int, Pointer, dot
from xpnet.compiler.cpu.microkernel import Depth, Tile
from xpnet.compiler.cpu.stage import Stage
from xpnet.compiler.cpu.vectors import Lanes, Register, Vector, load
from xpnet.compiler.cpu.winograd.patches import FLOAT, Locate, Patches, zero_row
from xpnet.compiler.kernels import Buffer, View
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Windows

# A result stands if it is about this share of its patch's products, which leaves it four digits.
_LEAST_SHARE = 2**-5
# A gradient often varies far more between neighbours, and is only added up with them.
_LEAST_SHARE_OF_GRADIENT = 2**-14


class Noise:
    """Sums the squares of one patch's products, in `width` channels, as they are read."""

    def __init__(self, stage: Stage, root: Node, width: int) -> None:
        self._share = _LEAST_SHARE_OF_GRADIENT if root.gradient_of else _LEAST_SHARE
        self._stage, self._width, self._lanes = stage, width, stage.target.lanes()
        self._squares = Register(Vector.constant(stage, 0, FLOAT, self._lanes))

    def add(self, products: Sequence[Vector]) -> None:
        first, *rest = (x * x for x in products)
        self._squares.set(self._squares.get() + sum(rest, first))

    def drowned(self, results: Locate, shape: Sequence[int]) -> Iterator[list[Int]]:
        """Loop over the results that cannot be trusted. None can if a product was not finite."""
        stage, whole = self._stage, Lanes(self._lanes, self._lanes)
        total = self._squares.get().fold(operator.add).shuffle([0] * self._lanes)
        # If all products are 0, then so are the results, and they stand.
        limit = total * (self._share**2 / self._width) - float(np.finfo(FLOAT).tiny)

        def stands(index: Sequence[Int], channels: int) -> Flag:
            values = (load(results(index) + n, whole) for n in range(0, channels, self._lanes))
            first, *rest = (x * x for x in values)
            return (sum(rest, first) > limit).any()

        # Nearly always the first few channels settle it.
        first, *rest = (stands(index, 1) for index in np.ndindex(*shape))
        with stage.when(~functools.reduce(operator.and_, rest, first)):
            for index in stage.nest(shape):
                with stage.when(~stands(index, self._width)):
                    yield index


def convolve_directly(
    stage: Stage, window: Locate, packed: View, panel: Int, width: int, result: Pointer
) -> None:
    """Compute `width` channels of one result from weights of `(panel, *taps, inputs, columns)`."""
    _, *taps, inputs, columns = packed.shape
    terms, lanes = math.prod(taps) * inputs, stage.target.lanes()
    tile = Tile(stage, FLOAT, 1, width, lanes, padded=True, terms=terms)
    for tap in stage.nest(taps):
        pixel, weights = window(tap), stage.address(packed, [panel, *tap])
        with stage.when(_is_filled(stage, pixel, inputs)):
            tile.multiply(pixel, {0: 0}, weights, [Depth(inputs, 1, columns)])
    tile.save(result, 0)


class UsedPositions:
    """A bit for each position of a patch that some result whose gradient is not 0 has read."""

    def __init__(
        self, stage: Stage, patches: Patches, windows: Windows, phase: Sequence[Int]
    ) -> None:
        self._stage, self._patches, self._bits = stage, patches, stage.scratch(1, INT64)
        self._strides = Buffer(patches.positions, INT64).view(patches.shape).strides
        taps = [
            [len(range(at, w.size, w.stride)) for at, w in zip(each, windows, strict=True)]
            for each in np.ndindex(*patches.strides)
        ]
        self._fewest_taps = taps[-1]
        reach = [np.add(each, patches.results) - 1 for each in taps]
        table = [(self._box(one), self._box(every)) for one, every in zip(taps, reach, strict=True)]
        number = dot(phase, View.fresh(patches.strides, INT64).strides)
        self._window, self._all_windows = stage.look_up(table, number)

    def _box(self, shape: Iterable[int]) -> int:
        """Return the bits of the positions inside `shape`, as a signed number."""
        bits = sum(1 << int(np.dot(index, self._strides)) for index in np.ndindex(*shape))
        return bits - (bits >> 63 << 64)

    def find(self, dy: Locate, channels: int) -> None:
        stage, results, taps = self._stage, self._patches.results, self._fewest_taps
        # The windows of these few results cover the patch, and usually each has a gradient.
        probes = ([*range(0, m - 1, r), m - 1] for r, m in zip(taps, results, strict=True))
        covered: Condition = True
        for index in itertools.product(*probes):
            covered &= _is_filled(stage, dy(index), min(channels, 2 * stage.target.lanes()))
        self._bits.put(self._all_windows)
        with stage.when(~covered if isinstance(covered, Flag) else not covered):
            self._bits.put(0)
            for result in stage.nest(results):
                with stage.when(_is_filled(stage, dy(result), channels)):
                    read = Index(stage, str(self._window)).apply("shl", dot(result, self._strides))
                    self._bits.put(self._bits.index().apply("or", read))

    def only(self, x: Locate, channels: int) -> Locate:
        """Locate the same positions, with zeros for those that are not used."""
        bits, zeros = self._bits.index(), zero_row(self._stage, channels)

        def locate(index: Sequence[Int]) -> Pointer:
            used = bits.apply("lshr", dot(index, self._strides)).apply("and", 1) > 0
            return x(index).unless(used, zeros)

        return locate


def _is_filled(stage: Stage, pixel: Pointer, channels: int) -> Flag:
    """Tell whether any channel of a pixel is other than 0."""
    found = Register(Vector.constant(stage, 0, BOOL, stage.target.lanes()))
    for column, part in stage.columns(channels, stage.target.lanes(), unroll=4, literal=True):
        found.set(found.get() | load(pixel + column, part).cast(BOOL))
    return found.get().any()
