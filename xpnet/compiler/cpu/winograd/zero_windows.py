"""Keeping the result of a window that holds only zeros exactly zero.

Transforms would leave rounding noise from the rest of the patch there. With the zero bias that a
layer starts with, that noise would switch ReLUs on all over an image's black background.
"""

import itertools
from collections.abc import Sequence

from xpnet.compiler.cpu.ir import BOOL, INT64, Condition, Flag, Index, Int, Pointer, dot
from xpnet.compiler.cpu.stage import Stage
from xpnet.compiler.cpu.vectors import Register, Vector, load
from xpnet.compiler.cpu.winograd.patches import Locate, Patches
from xpnet.compiler.kernels import Buffer


class ZeroWindows:
    """A word for each patch of a block, with a bit for each position that may be other than 0."""

    def __init__(self, stage: Stage, patches: Patches, block: int) -> None:
        self._stage, self._patches, self._words = stage, patches, stage.scratch(block, INT64)
        self._strides = Buffer(patches.positions, INT64).view(patches.shape).strides
        self._taps = [n - m + 1 for n, m in zip(patches.shape, patches.results, strict=True)]

    def look(self, patch: Int, source: Locate, channels: int) -> None:
        stage, word = self._stage, self._words + patch
        # Every window holds one of these few positions, and usually none of them is all zeros.
        sides = zip(self._taps, self._patches.results, strict=True)
        probes = ([min(n, m - 1) for n in range(r - 1, m + r - 1, r)] for r, m in sides)
        filled: Condition = True
        for index in itertools.product(*probes):
            filled = filled & self._filled(source(index), min(channels, 2 * stage.target.lanes()))
        stage.statement(f"store i64 -1, ptr {word.name}")
        with stage.when(~filled if isinstance(filled, Flag) else not filled):
            for place in stage.nest(self._patches.shape):
                with stage.when(~self._filled(source(place), channels)):
                    bit = Index(stage, "1").apply("shl", dot(place, self._strides))
                    stage.statement(f"store i64 {word.index().apply('xor', bit)}, ptr {word.name}")

    def sees_values(self, patch: Int, result: Sequence[Int]) -> Flag:
        """Tell whether the window of a patch's result may hold anything but zeros."""
        taps = itertools.product(*map(range, self._taps))
        window = sum(1 << sum(map(int.__mul__, tap, self._strides)) for tap in taps)
        bits = (self._words + patch).index().apply("lshr", dot(result, self._strides))
        return Flag(self._stage, bits.apply("and", window).apply("icmp ne", 0).name)

    def _filled(self, pixel: Pointer, channels: int) -> Flag:
        stage, lanes = self._stage, self._stage.target.lanes()
        found = Register(Vector.constant(stage, 0, BOOL, lanes))
        for column, part in stage.columns(channels, lanes, unroll=4, literal=True):
            found.set(found.get() | load(pixel + column, part).cast(BOOL))
        bits = stage.value(f"bitcast {found.get()} to i{lanes}")
        return Flag(stage, stage.value(f"icmp ne i{lanes} {bits}, 0"))
