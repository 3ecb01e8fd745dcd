"""Locks that a forked child never finds taken."""

import os
import threading


def fork_safe_lock() -> "threading.Lock":
    """Return a lock that `os.fork` waits for."""
    lock = threading.Lock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock
