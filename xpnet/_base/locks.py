"""Locks that a forked child never finds taken."""

import os
import threading


def fork_safe_lock(reentrant: bool = False) -> "threading.Lock | threading.RLock":
    """Return a lock that `os.fork` waits for."""
    lock = threading.RLock() if reentrant else threading.Lock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


class ProcessLocks:
    """A re-entrant lock for each process, so a fork need not wait. It dies with its owner."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def mine(self) -> "threading.RLock":
        return self._locks.setdefault(os.getpid(), threading.RLock())
