"""Writing a kernel's source: lines, names, and the addresses of views."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from xpnet.compiler.cuda.instructions import c_type, instruction, literal
from xpnet.compiler.kernels import Buffer, Kernel, Storage, Track, View, merged_axes
from xpnet.graph.nodes import Node

THREADS = 256
"""In every block, so that any tasks can share a launch."""

VECTOR = 4
"""The elements that a thread handles at once, where lengths allow it."""


def digits(index: str, lengths: Sequence[int]) -> list[str]:
    """Split a row-major position into one for each axis."""
    found = []
    for axis, length in enumerate(lengths):
        inner = math.prod(lengths[axis + 1 :])
        text = f"({index})" + (f" / {inner}" if inner > 1 else "")
        found.append("0" if length == 1 else f"({text} % {length})" if axis else f"({text})")
    return found


def width_for(*counts: int) -> int:
    """Return the vector width that divides all of `counts`."""
    return 1 if any(count % VECTOR for count in counts) else VECTOR


def alignment(view: View) -> int:
    """Return a number that divides a view's offset in its memory, in each step of a loop."""
    if view.buffer.storage is not Storage.TRACK:
        return view.offset
    track: Track = view.buffer.source
    return math.gcd(view.offset, track.stride, alignment(track.view))


class Address(NamedTuple):
    """Neighbouring elements, `step` apart from `offset`. If `aligned`, 4 divides the offset."""

    buffer: Buffer
    offset: str
    step: int = 1
    aligned: bool = True


class Position(NamedTuple):
    """Variables that each count through some of a view's axes. Vectors run along the last."""

    variables: Mapping[str, Sequence[int]]

    def _runs(self, view: View) -> list[list[tuple[int, int]]]:
        return [
            [
                (length, stride)
                for length, (stride,) in merged_axes(
                    tuple(view.shape[axis] for axis in axes), [[view.strides[a] for a in axes]]
                )
            ]
            or [(1, 0)]
            for axes in self.variables.values()
        ]

    def width(self, views: Sequence[View]) -> int:
        """Return how many neighbours are evenly spaced in each of `views`."""
        return width_for(*(self._runs(view)[-1][-1][0] for view in views))

    def address(self, view: View) -> Address:
        terms, strides = [str(view.offset)], []
        for name, runs in zip(self.variables, self._runs(view), strict=True):
            places = digits(name, [length for length, _ in runs])
            terms += [f"{place} * {s}" for place, (_, s) in zip(places, runs, strict=True) if s]
            strides += [stride for _, stride in runs]
        aligned = width_for(alignment(view), *strides[:-1]) > 1
        return Address(view.buffer, " + ".join(terms), strides[-1], aligned)


class CudaCode:
    """The body of a kernel. `arrays` names the buffers that it turned out to use."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.arrays: dict[Buffer, str] = {}
        self._numbers = itertools.count()
        self._depth = 1

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextlib.contextmanager
    def block(self, head: str = "", tail: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}" + tail)

    def let(self, value: str, kind: str = "const auto") -> str:
        """Declare a new variable and return its name."""
        name = f"v{next(self._numbers)}"
        self.line(f"{kind} {name} = {value};")
        return name

    def array(self, buffer: Buffer) -> str:
        return self.arrays.setdefault(buffer, f"a{len(self.arrays)}")

    def element(self, view: View, position: str) -> str:
        """Spell one element of a contiguous view."""
        return f"{self.array(view.buffer)}.at<1>({view.offset} + {position})[0]"

    def load(self, address: Address, width: int) -> str:
        """Read a vector and return its name."""
        buffer, offset, step, aligned = address
        if buffer.storage is Storage.IOTA:
            return self.let(f"iota<{width}>({offset}, {step})")
        if buffer.storage is Storage.CONSTANT and buffer.size == 1:
            return self.let(f"splat<{width}>({literal(buffer.source, buffer.dtype)})")
        if step == 1 and aligned:
            return self.let(f"{self.array(buffer)}.at<{width}>({offset})")
        return self.let(f"{self.array(buffer)}.gather<{width}>({offset}, {step})")

    def store(self, address: Address, width: int, vector: str) -> None:
        buffer, offset, step, aligned = address
        if step == 1 and aligned:
            self.line(f"{self.array(buffer)}.at<{width}>({offset}) = {vector};")
        else:
            self.line(f"{self.array(buffer)}.scatter<{width}>({offset}, {step}, {vector});")

    def elements(
        self, kernel: Kernel, position: Position, width: int, roots: Sequence[str] = ()
    ) -> dict[Node, str]:
        """Write a kernel's loads, body and stores for one vector, and name each node's values."""
        vectors = dict(zip(kernel.roots, roots, strict=True))
        for node, view in kernel.loads.items():
            vectors[node] = self.load(position.address(view), width)
        for node in kernel.body:
            vectors[node] = self.let("{}", f"Vec<{c_type(node.dtype)}, {width}>")
            value = instruction(node.op, node.dtype, [f"{vectors[x]}[j]" for x in node.operands])
            self.line(f"EACH(j, {width}) {vectors[node]}[j] = {value};")
        for node, view in kernel.stores:
            self.store(position.address(view), width, vectors[node])
        return vectors
