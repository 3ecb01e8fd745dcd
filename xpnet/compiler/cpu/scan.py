"""A loop as one stage, which calls the stages of its body for every step.

A step is too short to share among threads. But the rows of a batch are usually independent, so
each chunk takes a block of rows through all the steps, and no thread waits for another. A block's
temporaries and packed weights lie in the thread's scratch memory, and so stay in its cache.

The code is the same for every loop. It copies the body's words, and moves their addresses along.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from xpnet.compiler.cpu.ir import INT64, Function, Index, Int, Place, Pointer, dot
from xpnet.compiler.cpu.row_blocks import RowBlocks
from xpnet.compiler.cpu.stage import CACHE_LINE, Stage
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.vectors import BYTE
from xpnet.compiler.kernels import Buffer, Kernel, Storage, Track
from xpnet.compiler.memory import plan_memory
from xpnet.compiler.rounding import ceil_div
from xpnet.graph.nodes import Loop

Generate = Callable[[Kernel], Iterator[Stage]]


class Split(Protocol):
    """Work in blocks that never need each other. Each begins at some row and column of a grid."""

    def blocks(self) -> Iterator[tuple[list[Kernel], list[tuple[int, int]]]]:
        """Yield, for each size of block, the kernels of the first, and where all of them begin."""

    def strides(self, buffer: Buffer) -> tuple[int, ...]:
        """Count the elements to the next row and column, in a buffer of those kernels."""


class _Tables(NamedTuple):
    """What the stage reads. Words are counted from the first of their block's."""

    words: list[int | Place | Function]
    starts: list[tuple[int, ...]]  # A word, its bytes by row and column, and 1 if it is in scratch.
    moves: list[tuple[int, int, int]]  # A word, and its change after an even and an odd step.
    calls: list[tuple[int, int]]  # A function's word, which its own words follow, and its chunks.

    def lengths(self) -> list[int]:
        return [len(self.words), len(self.starts), len(self.moves), len(self.calls)]


def scan(kernel: Kernel, step: Sequence[Kernel], generate: Generate, target: Target) -> Stage:
    """Return the stage for a SCAN's kernel, given the kernels of a `step`."""
    loop: Loop = kernel.roots[0].param
    return blockwise(RowBlocks(step, loop), loop.positions, generate, target)


def blockwise(split: Split, positions: range, generate: Generate, target: Target) -> Stage:
    """Return a stage whose chunks each run one block's kernels, at each of a loop's positions."""
    stage, tables, length = Stage(target), _Tables([], [], [], []), len(positions)
    chunks, most_words, most_bytes, inner_bytes = [], 0, 0, 0
    for kernels, firsts in split.blocks():
        parts = [part for each in kernels for part in generate(each)]
        before = tables.lengths()
        most_bytes = max(most_bytes, _add_block(tables, parts, positions, split))
        once, after = sum(part.invariant for part in parts), tables.lengths()
        chunks += [(*first, once, *before, *after) for first in firsts]
        most_words = max(most_words, after[0] - before[0])
        inner_bytes = max(inner_bytes, *(part.scratch_bytes for part in parts))
        stage.cycles += len(firsts) * sum(x.cycles * (x.invariant or length) for x in parts)
    stage.chunks = len(chunks)
    _write(stage, tables, chunks, length, [most_bytes, most_words * INT64.itemsize])
    stage.scratch_bytes += inner_bytes
    return stage


def _add_block(tables: _Tables, parts: list[Stage], positions: range, split: Split) -> int:
    """Add the entries for one size of block, and return the bytes that its temporaries need."""
    parts = sorted(parts, key=lambda part: not part.invariant)
    uses = [[word.buffer for word in part.words if isinstance(word, Place)] for part in parts]
    packed = [buffer for buffers in uses for buffer in buffers if buffer.invariant]
    arena, base = plan_memory([*uses, packed], CACHE_LINE), len(tables.words)
    for part in parts:
        tables.calls.append((len(tables.words) - base, part.chunks))
        for word in (part, *part.words):
            slot = len(tables.words) - base
            if isinstance(word, Place) and word.buffer.storage is Storage.ARENA:
                tables.starts.append((slot, 0, 0, 1))
                word = arena.offsets[word.buffer] + word.offset
            elif isinstance(word, Place) and word.buffer.storage is Storage.IOTA:
                tables.starts.append((slot, *split.strides(word.buffer), 0))
                word = word.offset
            elif isinstance(word, Place) and word.buffer.storage is Storage.TRACK:
                track: Track = word.buffer.source
                first, size = positions[0], word.buffer.dtype.itemsize
                a, b, c = (track.at(first + n * positions.step).offset for n in range(3))
                tables.starts.append((slot, *(n * size for n in split.strides(word.buffer)), 0))
                if track.stride:
                    tables.moves.append((slot, (b - a) * size, (c - b) * size))
                word = Place(track.view.buffer, a * size + word.offset)
            tables.words.append(word)
    return arena.nbytes


def _write(
    stage: Stage, tables: _Tables, chunks: list[tuple[int, ...]], length: int, sizes: list[int]
) -> None:
    def reserve(nbytes: int) -> Pointer:
        """Return what follows so many more bytes of scratch memory."""
        stage.scratch_bytes += ceil_div(nbytes, CACHE_LINE) * CACHE_LINE
        return temporaries + stage.size(stage.scratch_bytes)

    temporaries = Pointer(stage, "%scratch", BYTE)
    words, inner = Pointer(stage, reserve(sizes[0]).name, INT64), reserve(sizes[1])
    row, column, once, *bounds = stage.look_up(chunks, stage.chunk)
    (first, last), starts, moves, calls = zip(bounds[:4], bounds[4:], strict=True)
    given = Pointer(stage, stage.add_word(0), INT64)  # It is set below, once its place is known.
    place = len(stage.words) - 1
    originals = Pointer(stage, "%words", INT64) + (given.index() + first)
    for n in stage.loop(0, last - first):
        (words + n).put((originals + n).index())
    scratch = Index(stage, stage.value("ptrtoint ptr %scratch to i64"))
    for n in stage.loop(*starts):
        slot, *factors = stage.look_up(tables.starts or [(0, 0, 0, 0)], n)
        (words + slot).put((words + slot).index() + dot((row, column, scratch), factors))

    def call(start: Int, stop: Int) -> None:
        for n in stage.loop(start, stop):
            slot, count = stage.look_up(tables.calls, n)
            function = stage.value(f"load ptr, ptr {(words + slot).name}")
            own = (words + slot + 1).name
            for chunk in stage.loop(0, count):
                stage.statement(f"call void {function}(ptr {own}, i64 {chunk}, ptr {inner.name})")

    call(calls[0], calls[0] + once)
    for step in stage.loop(0, stage.size(length)):
        call(calls[0] + once, calls[1])
        for n in stage.loop(*moves):
            slot, even, odd = stage.look_up(tables.moves or [(0, 0, 0)], n)
            (words + slot).put((words + slot).index() + even + (odd - even) * (step % 2))
    stage.words[place] = len(stage.words)
    stage.words += tables.words
