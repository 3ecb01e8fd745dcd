"""Keeping Ctrl-C from landing in the middle of an update."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def uninterrupted(needed: bool = True) -> Iterator[None]:
    """Hold Ctrl-C back until the block ends."""
    main = needed and threading.current_thread() is threading.main_thread()
    if not main or not callable(handler := signal.getsignal(signal.SIGINT)):
        yield
        return
    caught = []
    signal.signal(signal.SIGINT, lambda *event: caught.append(event))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught[0])
