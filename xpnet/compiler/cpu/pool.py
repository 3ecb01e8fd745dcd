"""The pool of workspaces that calls take from, with the prologue's results up to date.

Those results, mostly packed weights, can be several times the size of a model. So concurrent calls
share one copy, and of the programs that read the same Variables only the newest few keep theirs.
"""

import weakref
from dataclasses import dataclass, field

import numpy as np

from xpnet._base.locks import fork_safe_lock
from xpnet.backends.base import aligned_empty
from xpnet.compiler.cpu.workspace import NumpyArray, Workspace, WorkspaceLayout
from xpnet.compiler.kernels import Storage
from xpnet.graph.variable import Versions

_SPARE_BYTES = 2**27  # For the other programs of one model, or room for so many, if that is more:
_SPARE_COPIES = 3

_lock = fork_safe_lock()
_holders: "weakref.WeakKeyDictionary[WorkspacePool, None]" = (
    weakref.WeakKeyDictionary()
)  # Oldest first.


@dataclass
class _Shared:
    """One copy of the prologue's results, and the workspaces that read it."""

    invariant: NumpyArray | None = None
    prepared_for: list[list[int]] | None = None  # The versions of the Variables.
    idle: list[Workspace] = field(default_factory=list)
    made: int = 0


class WorkspacePool:
    """Keeps the workspaces of one program between calls."""

    def __init__(self, layout: WorkspaceLayout) -> None:
        self._layout, self._shared = layout, _Shared()
        self.variables, self.nbytes = layout.variables, layout.invariant.nbytes
        buffers = (buffer for call in layout.prologue for buffer in call.buffers)
        self._versions = Versions({b.source for b in buffers if b.storage is Storage.VARIABLE})

    def acquire(self) -> Workspace:
        """Return a workspace that no other call is using."""
        shared = self._shared
        try:
            space = shared.idle.pop()
        except IndexError:
            return self._prepare()
        # Taking comes before looking, so `_prepare` knows of every call that may be reading.
        if not self._layout.prologue or shared.prepared_for == self._versions.current:
            return space
        shared.idle.append(space)
        return self._prepare()

    @property
    def held_bytes(self) -> int:
        """What the prologue's results and the idle workspaces hold now."""
        shared = self._shared
        results = 0 if shared.invariant is None else self.nbytes
        return results + sum(space.nbytes for space in shared.idle.copy())

    def clear(self) -> None:
        """Free the workspaces. The next call runs the prologue again."""
        self._shared = _Shared()

    def release(self, space: Workspace) -> None:
        """Keep a workspace for a later call."""
        shared = self._shared
        if space.invariant is shared.invariant:
            shared.idle.append(space)

    def _prepare(self) -> Workspace:
        layout = self._layout
        with _lock:
            shared, latest = self._shared, self._versions.snapshot()
            stale = bool(layout.prologue) and shared.prepared_for != latest
            if (
                stale and len(shared.idle) < shared.made
            ):  # Calls under way finish with the old copy.
                shared = self._shared = _Shared()
            if shared.invariant is None:
                self._make_room()
                shared.invariant = aligned_empty((layout.invariant.nbytes,), np.uint8)
            try:
                space = shared.idle.pop()
            except IndexError:
                space = Workspace(layout, shared.invariant)
                shared.made += 1
            if stale:
                loan = space.prologue.enter()
                layout.team.wake(layout.threads)
                layout.team.lead(space.prologue.control)
                space.prologue.leave(loan)
                shared.prepared_for = latest
            return space

    def _make_room(self) -> None:
        """Drop the oldest copies for other batch sizes or outputs of the same model."""
        _holders.pop(self, None)
        if not self.nbytes:
            return
        others = [other for other in _holders if not self.variables.isdisjoint(other.variables)]
        held = sum(other.nbytes for other in others)
        room = max(_SPARE_BYTES, _SPARE_COPIES * max(each.nbytes for each in (*others, self)))
        for other in others:
            if held <= room:
                break
            held -= other.nbytes
            other.clear()
            del _holders[other]
        _holders[self] = None
