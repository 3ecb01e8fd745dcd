"""Locks that a forked child never finds taken."""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def fork_safe_lock(reentrant: bool = False) -> "threading.Lock | threading.RLock":
    """Return a lock that `os.fork` waits for."""
    lock = threading.RLock() if reentrant else threading.Lock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


class cached_property(Generic[T]):
    """A property that is kept once computed, without the lock that `functools` has in 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value


class ProcessLocks:
    """A re-entrant lock for each process, so a fork need not wait. It dies with its owner."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def mine(self) -> "threading.RLock":
        return self._locks.setdefault(os.getpid(), threading.RLock())
