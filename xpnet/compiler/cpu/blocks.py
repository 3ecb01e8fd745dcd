"""The blocks of working memory that all programs share. A call borrows one while it runs.

Blocks come in a few sizes, and the idle ones of each size lie on a shelf. Only the programs that
need that size refer to the shelf, so its blocks are freed with the last of them. A call takes a
block of its own size or any larger one, and a new block replaces a smaller one. So there is about
one block for each concurrent call.

Taking from a list and adding to one are atomic, so borrowing needs no lock.
"""

import weakref
from typing import Any, NamedTuple

import numpy as np

from xpnet._base.locks import fork_safe_lock
from xpnet.backends.base import aligned_empty
from xpnet.compiler.rounding import ceil_div, power_below

_SIZES_PER_DOUBLING = 4

_lock = fork_safe_lock()
_shelves: "list[weakref.ref[Shelf]]" = []  # Smallest first.


class Block(NamedTuple):
    """Uninitialised memory that starts on a cache line."""

    start: int
    memory: np.ndarray[Any, Any]

    @classmethod
    def of(cls, nbytes: int) -> "Block":
        memory = aligned_empty((nbytes,), np.uint8)
        return cls(memory.ctypes.data, memory)


Loan = tuple[Block, list[Block]]  # A block, and the list to put it back in.


class Shelf:
    """The idle blocks of one size."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.idle: list[Block] = []
        self.larger: list[weakref.ref[Shelf]] = []

    def borrow(self) -> Loan:
        """Return a block of at least this size."""
        if self.idle and (block := self.take()):
            return block, self.idle
        for reference in self.larger:
            if (shelf := reference()) and shelf.idle and (block := shelf.take()):
                return block, shelf.idle
        for shelf in reversed(_living()):
            if shelf.nbytes < self.nbytes and shelf.take():
                break
        return Block.of(self.nbytes), self.idle

    def take(self) -> Block | None:
        try:
            return self.idle.pop()
        except IndexError:
            return None


def _living() -> list[Shelf]:
    return [shelf for reference in _shelves if (shelf := reference())]


def shelf_for(nbytes: int) -> Shelf:
    """Return the shelf of the smallest blocks that hold `nbytes`."""
    step = max(1, power_below(nbytes) // _SIZES_PER_DOUBLING)
    nbytes = ceil_div(nbytes, step) * step
    with _lock:
        shelves = {shelf.nbytes: shelf for shelf in _living()}
        if nbytes not in shelves:
            shelves[nbytes] = Shelf(nbytes)
            ordered = [shelves[size] for size in sorted(shelves)]
            _shelves[:] = references = [weakref.ref(shelf) for shelf in ordered]
            for number, shelf in enumerate(ordered, start=1):
                shelf.larger = references[number:]
        return shelves[nbytes]
