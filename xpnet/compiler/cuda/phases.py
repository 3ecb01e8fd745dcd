"""Splitting a strided convolution's input gradient into convolutions of stride 1.

With stride `s`, a tap reaches only every `s`th input position. Positions with the same remainder
form a phase, and all use the same taps. A product over those taps alone multiplies no zeros.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xpnet.compiler.kernels import Kernel, View
from xpnet.graph.primitives import Window


class Phases(NamedTuple):
    """Along one axis, `number` neighbouring phases of the same shape, which share their code.

    Phase `p` has the input positions `positions + p`, and the kernel's taps `taps + p`, last first.
    It is the convolution of the output's gradient with those taps, sliding as `window` says.
    """

    positions: range
    taps: range
    window: Window
    number: int = 1

    def continued_by(self, other: "Phases") -> bool:
        alike = (len(self.positions), self.window) == (len(other.positions), other.window)
        return alike and (not self.taps or other.taps.start == self.taps.start + self.number)


def _phase(window: Window, positions: range, outputs: int) -> Phases:
    stride, dilation, padded = window.stride, window.dilation, positions.start + window.before
    step = stride // math.gcd(stride, dilation)
    first = next((t for t in range(step) if (padded - t * dilation) % stride == 0), window.size)
    taps = range(first, window.size, step)[::-1]
    if not taps:
        return Phases(positions, taps, Window(0))
    dense = Window(len(taps), 1, step * dilation // stride, (taps[0] * dilation - padded) // stride)
    after = len(positions) + dense.span - 1 - dense.before - outputs
    return Phases(positions, taps, dense._replace(after=after))


def _along(window: Window, length: int, outputs: int) -> list[Phases]:
    found: list[Phases] = []
    for start in range(min(window.stride, length)):
        phase = _phase(window, range(start, length, window.stride), outputs)
        if found and found[-1].continued_by(phase):
            found[-1] = found[-1]._replace(number=found[-1].number + 1)
        else:
            found.append(phase)
    return found


def split(kernel: Kernel) -> Iterator[tuple[Kernel, Sequence[Phases]]]:
    """Yield the parts of a kernel whose root is CONV_INPUT_GRAD, with the phases of each axis.

    A part has the axes `(*phases, batch, *positions, channels)`, less any phases of length 1.
    """
    axes = map(_along, kernel.roots[0].param, kernel.shape[1:-1], kernel.operands[0].shape[1:-1])
    for phases in itertools.product(*axes):
        yield _part(kernel, phases), phases


def _part(kernel: Kernel, phases: Sequence[Phases]) -> Kernel:
    batch, *_, channels = kernel.shape
    spans = [range(batch), *(each.positions for each in phases), range(channels)]
    several = {axis: each.number for axis, each in enumerate(phases, 1) if each.number > 1}
    shape = (*several.values(), *map(len, spans))

    def part_of(view: View) -> View:
        first = view.slice(spans)
        strides = [*(view.strides[axis] for axis in several), *first.strides]
        return View.of(view.buffer, shape, strides, first.offset)

    return kernel.mapped(shape, part_of)
