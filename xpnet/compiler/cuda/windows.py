"""Which pixels a sliding window connects, as expressions over unsigned indices.

A position before an image's start wraps around to a huge one, so one comparison checks both ends.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from xpnet.compiler.cuda.code import digits
from xpnet.compiler.rounding import ceil_div
from xpnet.graph.primitives import Shape, Windows


class Pixel(NamedTuple):
    """A row-major position among a batch's pixels, which exists only if `real` holds."""

    number: str
    real: str


def row_major(places: Sequence[str], lengths: Sequence[int]) -> str:
    terms = (f"{place} * {math.prod(lengths[axis + 1 :])}" for axis, place in enumerate(places))
    return f"({' + '.join(terms)})"


def _pixel(places: Sequence[str], images: Shape, tests: Sequence[str]) -> Pixel:
    return Pixel(row_major(places, images[:-1]), " & ".join(f"({t})" for t in tests) or "true")


def source(windows: Windows, inputs: Shape, outputs: Shape, output: str, tap: str) -> Pixel:
    """Return the input pixel that a tap of an output pixel reads."""
    image, *space = digits(output, outputs[:-1])
    taps = digits(tap, [window.size for window in windows])
    places, tests = [image], []
    for window, o, t, length in zip(windows, space, taps, inputs[1:-1], strict=True):
        places.append(f"Index({o} * {window.stride} + {t} * {window.dilation} - {window.before})")
        if window.before or window.after:
            tests.append(f"{places[-1]} < {length}")
    return _pixel(places, inputs, tests)


def overlaps(windows: Windows) -> list[int]:
    """Return, for each axis, the most windows that cover one position."""
    return [ceil_div(window.span, window.stride) for window in windows]


def covering_pixel(
    windows: Windows, inputs: Shape, outputs: Shape, pixel: str, which: str
) -> tuple[Pixel, str]:
    """Return one of the `overlaps` output pixels that may read an input pixel, and its tap."""
    image, *space = digits(pixel, inputs[:-1])
    backs = digits(which, overlaps(windows))
    places, taps, tests = [image], [], []
    for window, i, back, length in zip(windows, space, backs, outputs[1:-1], strict=True):
        padded = f"Index({i} + {window.before})"
        reach = f"({padded} % {window.stride} + {back} * {window.stride})"
        places.append(f"Index({padded} / {window.stride} - {back})")
        taps.append(f"({reach} / {window.dilation})")
        tests += [f"{places[-1]} < {length}", f"{reach} < {window.span}"]
        tests.append(f"{reach} % {window.dilation} == 0")
    return _pixel(places, outputs, tests), row_major(taps, [window.size for window in windows])
