"""Holding Ctrl-C and SIGTERM back until an update, or a checkpoint, is complete."""

import contextlib
import signal
import threading
from collections.abc import Iterator, Set
from types import FrameType
from typing import Any, Self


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


class Signals:
    """Within the block, a signal waits for `deliver`. A second Ctrl-C does not wait."""

    def __init__(self) -> None:
        self.waiting: list[int] = []
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (None, signal.SIG_IGN):
                    self._handlers[number] = signal.signal(number, self._catch)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if kind is None:
            self.deliver()

    def deliver(self, elsewhere: Set[int] = frozenset()) -> None:
        """Do what the signals would have done. One that would kill the process exits it.

        Those caught `elsewhere`, by other ranks, count as caught here.
        """
        self.waiting += sorted((elsewhere & self._handlers.keys()) - {*self.waiting})
        while self.waiting:
            number = self.waiting.pop(0)
            if not callable(handler := self._handlers[number]):
                raise SystemExit(128 + number)
            handler(number, None)

    def _catch(self, number: int, frame: FrameType | None) -> None:
        if number not in self.waiting:
            self.waiting.append(number)
        elif number == signal.SIGINT:
            self.deliver()
