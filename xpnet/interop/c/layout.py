"""Where every buffer is in the C program: in `weights`, in `arena`, or behind an argument."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from xpnet.compiler.fuse import fuse_step
from xpnet.compiler.kernels import Buffer, Kernel, Storage, Track, View
from xpnet.compiler.memory import plan_memory
from xpnet.compiler.rounding import ceil_div
from xpnet.interop.c.expressions import c_type, literal, tag
from xpnet.interop.frozen import Values

_MOST_ELEMENTS = 2**31 - 1  # Loops count in int32_t.


class Layout:
    """Names elements. One struct and one union hold everything, so their sizes are exact."""

    step = 0  # The number of the step being written, after which new constants are named.

    def __init__(
        self, kernels: Sequence[Kernel], inputs: Sequence[str], outputs: Sequence[str]
    ) -> None:
        self.bodies: dict[Kernel, list[Kernel]] = {}  # The kernels of one step of each loop.
        self.positions: dict[Kernel, str] = {}  # The variable of each loop that is being written.
        self._loops: dict[Buffer, Kernel] = {}
        steps = list(self._buffers(kernels))
        dtypes = {b.dtype for step in steps for b in step if b.storage is Storage.ARENA}
        self._dtypes = sorted(dtypes, key=tag)
        self._arena = plan_memory(steps, max((dtype.itemsize for dtype in dtypes), default=1))
        if self._arena.nbytes > _MOST_ELEMENTS:
            raise ValueError(
                f"One row needs {self._arena.nbytes:,} bytes of working memory, and C export "
                "handles up to 2 GB. Use a smaller input."
            )
        self._arguments = {Storage.INPUT: inputs, Storage.OUTPUT: outputs}
        self._members: dict[Hashable, tuple[str, Values]] = {}
        self._names: dict[Buffer, str] = {}

    def _buffers(self, kernels: Sequence[Kernel]) -> Iterator[list[Buffer]]:
        """Yield the buffers that each kernel uses. A loop's own stay in use around its body's."""
        for kernel in kernels:
            yield (buffers := _used_by(kernel))
            if kernel.tracks:
                body = self.bodies[kernel] = fuse_step(kernel, tiny=0)
                self._loops |= {buffer: kernel for inner in body for buffer in _used_by(inner)}
                yield from [*self._buffers(body), buffers]

    @property
    def ram_bytes(self) -> int:
        return self._arena.nbytes

    @property
    def weight_bytes(self) -> int:
        arrays = [values for _, values in self._members.values()]
        alignment = max((values.itemsize for values in arrays), default=1)
        return ceil_div(sum(values.nbytes for values in arrays), alignment) * alignment

    def argument(self, buffer: Buffer) -> str | None:
        """Return the name of the argument that points to a buffer, if one does."""
        names = self._arguments.get(buffer.storage)
        return names[buffer.source] if names else None

    def element(self, view: View, index: Sequence[str]) -> str:
        """Spell the element of a view at one variable, or "0", for each axis."""
        buffer, offset = view.buffer, view.offset
        if buffer.storage is Storage.TRACK:
            track, position = buffer.source, self.positions[self._loops[buffer]]
            slot = f"({position} + 1)" if track.ahead else position
            return self.element(_slots(view), [f"({slot} % 2)" if track.wraps else slot, *index])
        if buffer.storage is Storage.ARENA:
            # C lets memory change its type only if each access names the union.
            name = f"arena.{tag(buffer.dtype)}"
            offset += self._arena.offsets[buffer] // buffer.dtype.itemsize
        elif buffer.storage is not Storage.CONSTANT:
            name = self.argument(buffer) or ""
        elif view.elements == 1:
            return literal(buffer.source.flat[offset].item(), buffer.dtype)
        else:
            name = self._member(buffer)
        return f"{name}[{linear(offset, list(zip(index, view.strides, strict=True)))}]"

    def declarations(self) -> Iterator[str]:
        # Widest first, so that no padding comes between the members.
        members = sorted(self._members.values(), key=lambda member: -member[1].itemsize)
        if members:
            yield "static const struct {"
            for name, values in members:
                shape = "x".join(str(n) for n in values.shape if n > 1)
                yield f"    {c_type(values.dtype)} {name}[{values.size}]; /* {shape} */"
            yield "} weights = {"
            for name, values in members:
                yield f"    .{name} = {{"
                yield from _rows(values)
                yield "    },"
            yield "};\n"
        if self._dtypes:
            yield "/* Intermediate results. Those that are not needed together share memory. */"
            yield "static union {"
            for dtype in self._dtypes:
                yield f"    {c_type(dtype)} {tag(dtype)}[{self.ram_bytes // dtype.itemsize}];"
            yield "} arena;\n"

    def _member(self, buffer: Buffer) -> str:
        if buffer not in self._names:
            key = buffer.dtype, buffer.source.tobytes()
            name = f"step{self.step}_{len(self._members)}"
            self._names[buffer], _ = self._members.setdefault(key, (name, buffer.source))
        return f"weights.{self._names[buffer]}"


def _used_by(kernel: Kernel) -> list[Buffer]:
    return [view.buffer for view in (*kernel.reads(), *kernel.writes())]


def _slots(view: View) -> View:
    """Return a view on a track as the loop around it sees it, with two slots along a new axis."""
    track: Track = view.buffer.source
    strides, offset = (track.stride, *view.strides), track.view.offset + view.offset
    return View(track.view.buffer, (2, *view.shape), strides, offset)


def stored_by(view: View, axis: int) -> View:
    """Store a constant with `axis` outermost, so that the loops over the others read in order."""
    while view.buffer.storage is Storage.TRACK and not view.buffer.source.stride:
        view = Track.along(_slots(view)).view
    buffer = view.buffer
    if buffer.storage is not Storage.CONSTANT or not view.elements == buffer.size > 1:
        return view
    axis %= len(view.shape)
    order = [axis, *(other for other in range(len(view.shape)) if other != axis)]
    moved = view.transpose(order)
    lengths = [n if stride else 1 for n, stride in zip(moved.shape, moved.strides, strict=True)]
    strides = [stride * buffer.dtype.itemsize for stride in moved.strides]
    flat = buffer.source.reshape(-1)[moved.offset :]
    values = np.lib.stride_tricks.as_strided(flat, lengths, strides).copy()
    stored = Buffer(buffer.size, buffer.dtype, Storage.CONSTANT, values).view(values.shape)
    return stored.broadcast(moved.shape).transpose(np.argsort(order).tolist())


def linear(offset: int, terms: Sequence[tuple[str, int]]) -> str:
    """Spell `offset` plus each variable times its factor."""
    parts = [
        f"{'-' * (factor < 0)}{name}" + (f" * {abs(factor)}" if abs(factor) != 1 else "")
        for name, factor in terms
        if factor and name != "0"
    ]
    return " + ".join([*parts, str(offset)] if offset or not parts else parts).replace("+ -", "- ")


def _rows(values: Values) -> Iterator[str]:
    flat, width = values.reshape(-1), {1: 15, 2: 11, 4: 5, 8: 3}[values.itemsize]
    for start in range(0, flat.size, width):
        numbers = flat[start : start + width].tolist()
        yield " " * 8 + ", ".join([literal(number, values.dtype) for number in numbers]) + ","
