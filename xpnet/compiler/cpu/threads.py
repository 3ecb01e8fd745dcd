"""The threads that help with a native call. Each works inside one ctypes function."""

import ctypes
import functools
import os
import queue
import sys
import threading
from typing import Any

import numpy as np

from xpnet._base import job
from xpnet.backends.base import aligned_empty
from xpnet.compiler.cpu.code_cache import load_module
from xpnet.compiler.cpu.driver import WORDS_PER_LINE, Control, driver_text
from xpnet.compiler.cpu.stage import MAX_CHUNKS
from xpnet.compiler.cpu.target import Target

Words = np.ndarray[Any, np.dtype[np.int64]]

_LEAD = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_HELP = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


def address(array: np.ndarray[Any, Any]) -> int:
    """Return where a contiguous array starts, several times faster than `.ctypes` if writable."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except (TypeError, ValueError):
        return array.ctypes.data


def thread_count() -> int:
    """Return XPNET_THREADS, or else the cores this process may use, within OMP_NUM_THREADS."""
    if asked := os.environ.get("XPNET_THREADS"):
        if not (asked.strip().isdecimal() and int(asked) > 0):
            raise ValueError(f"XPNET_THREADS must be a positive whole number, not {asked!r}.")
        return min(int(asked), MAX_CHUNKS)
    cores = job.role.cores or min(len(job.usable_cores()), job.core_quota())
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, (limit.isdecimal() and int(limit)) or MAX_CHUNKS, MAX_CHUNKS)


class Team:
    """The driver's machine code, and up to `size - 1` daemon threads, started when first needed."""

    def __init__(self, target: Target, size: int) -> None:
        self.size = size
        self._library = load_module(driver_text(target), target)
        self.lead = _LEAD(self._library.address("lead"))
        self.run_lane = self._library.address("run_lane")
        self._help = _HELP(self._library.address("help"))
        self._shared = aligned_empty((Control.CURSORS + size * WORDS_PER_LINE,), np.int64)
        self._disband()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._disband)

    def _disband(self) -> None:
        if sys.platform == "win32":
            system, nap = ctypes.windll.kernel32, 1
            functions = system.SwitchToThread, system.Sleep
        else:
            system, nap = ctypes.CDLL(None), 100
            functions = system.sched_yield, system.usleep
        waiting = (ctypes.cast(function, ctypes.c_void_p).value for function in functions)
        self._shared[:] = 0
        self._shared[Control.THREADS : Control.BUSY] = [1, *waiting, nap]
        self._bells: dict[int, queue.SimpleQueue[None]] = {}
        self._asleep = dict.fromkeys(range(1, self.size), True)

    def control(self, stages: Words, moves: Words, scratch_bytes: int, threads: int) -> Words:
        """Describe a program to `lead`, all but where its scratch memory is."""
        words = np.zeros(Control.DONE, np.int64)
        words[: Control.YIELD] = [
            *(stages.ctypes.data, len(stages), moves.ctypes.data, len(moves)),
            *(0, scratch_bytes, 1),
        ]
        words[Control.SHARED : Control.STEPS + 1] = self._shared.ctypes.data, threads, 1
        return words

    def wake(self, threads: int) -> None:
        """Have the helpers of a call with so many threads look for work."""
        for number in range(1, threads) if self._asleep else ():
            if number in self._asleep:
                if number not in self._bells:
                    self._start(number)
                self._bells[number].put(None)

    def _start(self, number: int) -> None:
        bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        if self._bells.setdefault(number, bell) is bell:  # Another caller may have been first.
            try:
                threading.Thread(None, self._serve, "xpnet", (number, bell), daemon=True).start()
            except RuntimeError:  # Python is exiting, or at its limit. The others do this share.
                self._asleep.pop(number, None)

    def _serve(self, number: int, bell: queue.SimpleQueue[None]) -> None:
        while True:
            # A call may have begun while this thread waited for the interpreter's lock.
            if self._shared[Control.BUSY] <= number:
                bell.get()
            self._asleep.pop(number, None)
            while not bell.empty():
                bell.get()
            self._help(address(self._shared), number)
            self._asleep[number] = True


team = functools.cache(Team)
