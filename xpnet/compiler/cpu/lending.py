"""Lending workspaces to calls, with the prologue's results up to date.

Those results, mostly packed weights, can be several times the size of a model. So concurrent calls
share one copy, and of the programs that read the same Variables only the newest few keep theirs.
"""

import weakref
from dataclasses import dataclass, field

import numpy as np

from xpnet._base.locks import fork_safe_lock
from xpnet.backends.base import aligned_empty
from xpnet.compiler.cpu.workspace import NumpyArray, Workspace, WorkspaceLayout
from xpnet.graph.variable import writes

_SPARE_BYTES = 2**27  # For the other programs of one model, or room for so many, if that is more:
_SPARE_COPIES = 3

_lock = fork_safe_lock()
_holders: "weakref.WeakKeyDictionary[Lender, None]" = weakref.WeakKeyDictionary()  # Oldest first.


@dataclass
class _Pool:
    """One copy of the prologue's results, and the workspaces that read it."""

    invariant: NumpyArray | None = None
    prepared_for: object = None
    idle: list[Workspace] = field(default_factory=list)
    made: int = 0


class Lender:
    """Keeps the workspaces of one program between calls."""

    def __init__(self, layout: WorkspaceLayout) -> None:
        self._layout, self._pool = layout, _Pool()
        self._variables = set(layout.graph.variables())

    def lend(self) -> Workspace:
        pool = self._pool
        try:
            space = pool.idle.pop()
        except IndexError:
            return self._prepare()
        # Taking comes before looking, so `_prepare` knows of every call that may be reading.
        if pool.prepared_for is writes.latest or not self._layout.prologue:
            return space
        pool.idle.append(space)
        return self._prepare()

    def take_back(self, space: Workspace) -> None:
        pool = self._pool
        if space.invariant is pool.invariant:
            pool.idle.append(space)

    def _prepare(self) -> Workspace:
        layout = self._layout
        with _lock:
            pool, latest = self._pool, writes.latest
            stale = bool(layout.prologue) and pool.prepared_for is not latest
            if stale and len(pool.idle) < pool.made:  # Calls under way finish with the old copy.
                pool = self._pool = _Pool()
            if pool.invariant is None:
                self._make_room()
                pool.invariant = aligned_empty((layout.invariant.nbytes,), np.uint8)
            try:
                space = pool.idle.pop()
            except IndexError:
                space = Workspace(layout, pool.invariant)
                pool.made += 1
            if stale:
                layout.team.wake(layout.threads)
                layout.team.lead(space.prologue.control)
                pool.prepared_for = latest
            return space

    def _make_room(self) -> None:
        """Drop the oldest copies for other batch sizes or outputs of the same model."""
        _holders.pop(self, None)
        others = [other for other in _holders if not self._variables.isdisjoint(other._variables)]
        sizes = [each._layout.invariant.nbytes for each in (*others, self)]
        room = max(_SPARE_BYTES, _SPARE_COPIES * max(sizes))
        for number, other in enumerate(others):
            if sum(sizes[number:-1]) > room:
                other._pool = _Pool()
                del _holders[other]
        _holders[self] = None
